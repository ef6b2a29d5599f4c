"""Commands that check evidence or vouch for it: verify, audit, signoff and keygen."""

import argparse

from sevenlink.cli.command import RUN_HELP, Arguments, Commands, Outcome
from sevenlink.errors import ConfigError


def register(commands: Commands) -> None:
    command = commands.add("verify", verify)
    command.add_argument("target", metavar="BUNDLE_URL", help=f"a bundle's folder; or a run: {RUN_HELP}")
    _add_keys(command)
    command = commands.add("audit", audit)
    _add_keys(command)
    command.add_argument("--suite", metavar="NAME", help="only this suite's runs")
    command.add_argument("--since", metavar="DATE", help="only runs from this date or time (UTC), or age, such as 7d")
    command.add_argument("--until", metavar="DATE", help="only runs up to and including this date, time or age")
    command.add_argument("--csv", action="store_true", help="print CSV")
    command = commands.add("signoff", signoff)
    command.add_argument("run", metavar="RUN", help=RUN_HELP)
    command.add_argument("--by", metavar="NAME", required=True, help="who answers for the release")
    command.add_argument("--reason", metavar="TEXT", required=True, help="why it may go ahead")
    command.add_argument("--sign-key", metavar="FILE", help="sign with this key (default: SEVENLINK_SIGN_KEY)")
    command = commands.add("keygen", keygen)
    command.add_argument("--out", metavar="PREFIX", required=True, help="write PREFIX.key and PREFIX.pub")


def _add_keys(command: argparse.ArgumentParser) -> None:
    for flag, purpose in (
        ("--public-key", "require a signature by this key; repeat for several"),
        ("--signoff-key", "count only sign-offs by this public key; repeat for several (default: each --public-key)"),
    ):
        command.add_argument(flag, metavar="FILE", action="append", help=purpose)


def verify(arguments: Arguments) -> Outcome:
    """check a bundle, and recompute its scores, intervals and decisions"""
    from sevenlink.verify import audit, views

    found = audit.verify(arguments.target, arguments.store, arguments.public_key, arguments.signoff_key)
    return Outcome(found.model_dump(), views.verification_lines(found), found.exit_code)


def audit(arguments: Arguments) -> Outcome:
    """verify every bundle in the store, writing nothing"""
    from sevenlink.store.objects import Store
    from sevenlink.verify import audit, views

    if arguments.csv and arguments.json:
        raise ConfigError("usage", "give either --csv or --json")
    filters = arguments.suite, arguments.since, arguments.until
    found = audit.audit(Store(arguments.store), arguments.public_key, *filters, arguments.signoff_key)
    return Outcome(found.data(), (views.csv_lines if arguments.csv else views.audit_lines)(found), found.exit_code)


def signoff(arguments: Arguments) -> Outcome:
    """release a run on a person's word; its decisions stay as they are"""
    from sevenlink import api
    from sevenlink.report.text import wrap
    from sevenlink.store.objects import Store

    summary = api.signoff(Store(arguments.store), arguments.run, arguments.by, arguments.reason, arguments.sign_key)
    given = summary.signoffs[-1]
    signed = f"signed with the key {given['key_id']:.16}" if given["key_id"] else "unsigned"
    text = (
        f"Run {summary.run_id} of {summary.suite} is signed off by {given['by']} ({signed}). "
        f"Its policy gave {given['action_before']}; `gate` gives {summary.action}, with the same decisions."
    )
    notes = [line for warning in summary.warnings for line in wrap(warning, "Note: ")]
    return Outcome(summary.model_dump(mode="json"), [*wrap(text), *notes])


def keygen(arguments: Arguments) -> Outcome:
    """make a key pair for signing bundles and sign-offs"""
    from sevenlink.evidence.signing import generate

    made = generate(arguments.out)
    lines = [
        f"Private key: {made['private_key']}  Keep it secret, and out of version control.",
        f"Public key:  {made['public_key']}  Give it to auditors, apart from any bundle.",
        f"Key id:      {made['key_id']}",
    ]
    return Outcome(made, lines)
