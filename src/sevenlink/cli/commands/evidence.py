"""The commands that check, sign, export and remove evidence."""

from argparse import ArgumentParser
from typing import Any

from sevenlink import api
from sevenlink.cli.command import Arguments, Commands, Outcome
from sevenlink.cli.flags import RUN_HELP, add_keys, add_settings, settings
from sevenlink.errors import ConfigError


def register_verify(commands: Commands) -> None:
    command = commands.add("verify", verify)
    command.add_argument(
        "target", metavar="BUNDLE_URL", help=f"the folder of a bundle or a release; or a run: {RUN_HELP}"
    )
    add_keys(command)


def verify(arguments: Arguments) -> Outcome:
    """check a bundle, and recompute its scores, intervals and decisions"""
    from sevenlink.report.text.evidence import verification_lines

    found = api.verify(
        arguments.target, store=arguments.store, public_keys=arguments.public_key, signoff_keys=arguments.signoff_key
    )
    return Outcome(found.model_dump(), verification_lines(found), found.exit_code)


def register_audit(commands: Commands) -> None:
    command = commands.add("audit", audit)
    command.add_argument("release", metavar="DIR", nargs="?", help="the folder of a release, in place of the store")
    add_keys(command)
    command.add_argument("--suite", metavar="NAME", help="only this suite's runs")
    command.add_argument("--variant", metavar="NAME", help="only this variant's runs")
    command.add_argument("--since", metavar="DATE", help="only runs from this date or time (UTC), or age, such as 7d")
    command.add_argument("--until", metavar="DATE", help="only runs up to and including this date, time or age")
    command.add_argument(
        "--system-version",
        metavar="V",
        help="was this release gated, by which policy, and who signed? Exits 5 if it was not",
    )
    command.add_argument("--strict", action="store_true", help="exit 4 on any finding")
    command.add_argument("--csv", action="store_true", help="print CSV")


def audit(arguments: Arguments) -> Outcome:
    """verify every bundle in the store and their history, writing nothing"""
    from sevenlink.report.text.evidence import audit_lines, csv_lines

    if arguments.csv and arguments.json:
        raise ConfigError("usage", "give either --csv or --json")
    found = api.audit(
        store=arguments.release or arguments.store,
        public_keys=arguments.public_key,
        signoff_keys=arguments.signoff_key,
        suite=arguments.suite,
        since=arguments.since,
        until=arguments.until,
        system_version=arguments.system_version,
        strict=arguments.strict,
        variant=arguments.variant,
    )
    return Outcome(found.data(), (csv_lines if arguments.csv else audit_lines)(found), found.exit_code)


def register_signoff(commands: Commands) -> None:
    command = commands.add("signoff", signoff)
    command.add_argument("run", metavar="RUN", help=RUN_HELP)
    command.add_argument("--by", metavar="NAME", required=True, help="who answers for the release")
    command.add_argument("--reason", metavar="TEXT", required=True, help="why it may go ahead")
    add_settings(command, "`latest` is a run that had this --set; repeatable")
    command.set_defaults(run_references=())
    command.add_argument("--sign-key", metavar="FILE", help="sign with this key (default: SEVENLINK_SIGN_KEY)")


def signoff(arguments: Arguments) -> Outcome:
    """release a run on a person's word; its decisions stay as they are"""
    from sevenlink.report.text.listings import signoff_lines

    summary = api.signoff(
        arguments.run,
        arguments.by,
        arguments.reason,
        store=arguments.store,
        sign_key=arguments.sign_key,
        suite=arguments.suite,
        variant=arguments.variant,
        system_config=settings(arguments),
    )
    return Outcome(summary.model_dump(mode="json"), signoff_lines(summary))


def register_keygen(commands: Commands) -> None:
    command = commands.add("keygen", keygen)
    command.add_argument("--out", metavar="PREFIX", required=True, help="write PREFIX.key and PREFIX.pub")


def keygen(arguments: Arguments) -> Outcome:
    """make a key pair for signing bundles and sign-offs"""
    made = api.keygen(arguments.out)
    lines = [
        f"Private key: {made['private_key']}  Keep it secret, and out of version control.",
        f"Public key:  {made['public_key']}  Give it to auditors, apart from any bundle.",
        f"Key id:      {made['key_id']}",
    ]
    return Outcome(made, lines)


def register_export(commands: Commands) -> None:
    command = commands.add("export", export)
    command.add_argument("run", metavar="RUN", help=RUN_HELP)
    command.add_argument("--out", metavar="DIR", required=True, help="a new or empty folder")
    command.add_argument("--no-content", action="store_true", help="leave out inputs, outputs, reasons and case ids")


def export(arguments: Arguments) -> Outcome:
    """write a run's evidence as a bag that someone else can verify"""
    from sevenlink.report.text.evidence import export_lines

    exported = api.export(arguments.run, arguments.out, store=arguments.store, content=not arguments.no_content)
    return Outcome(exported, export_lines(exported))


def _add_removal_flags(command: ArgumentParser) -> None:
    """Add the flags that `expire` and `erase` share."""
    command.add_argument("--suite", metavar="NAME", help="only this suite's runs")
    command.add_argument("--yes", action="store_true", help="do it; without this, only list what would be removed")
    command.add_argument("--by", metavar="NAME", help="who removes it, for the tombstones")
    command.add_argument("--reason", metavar="TEXT", help="why, for the tombstones")
    command.add_argument("--sign-key", metavar="FILE", help="sign the tombstones (default: SEVENLINK_SIGN_KEY)")


def _removal_options(arguments: Arguments) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("store", "suite", "yes", "by", "reason", "sign_key")}


def register_expire(commands: Commands) -> None:
    command = commands.add("expire", expire)
    command.add_argument("--older-than", metavar="AGE", required=True, help="such as 90d")
    command.add_argument(
        "--content", action="store_true", help="remove only inputs, outputs and reasons, and keep scores"
    )
    _add_removal_flags(command)
    command.add_argument(
        "--old-bundles",
        choices=["remove", "keep"],
        help="with --content, what to do with earlier releases' bundles whose scores hold values of cases",
    )
    command.add_argument("--keep-labels", action="store_true", help="keep the texts that people labelled")
    command.add_argument(
        "--sign-tombstones", action="store_true", help="also sign earlier tombstones that are unsigned"
    )


def expire(arguments: Arguments) -> Outcome:
    """remove old bundles, or their content, but those that baselines need"""
    from sevenlink.report.text.evidence import removal_lines

    done = api.expire(
        arguments.older_than,
        content=arguments.content,
        sign_tombstones=arguments.sign_tombstones,
        old_bundles=arguments.old_bundles,
        keep_labels=arguments.keep_labels,
        **_removal_options(arguments),
    )
    return Outcome(done.data(), removal_lines(done.data(), done.notes, done.steps), done.exit_code)


def register_erase(commands: Commands) -> None:
    command = commands.add("erase", erase)
    sought = command.add_mutually_exclusive_group(required=True)
    sought.add_argument("--case", metavar="ID", help="the case with this id, in every suite unless --suite is given")
    sought.add_argument("--text", metavar="TEXT", help="whatever holds this text, in any letter case")
    _add_removal_flags(command)


def erase(arguments: Arguments) -> Outcome:
    """remove a person's data from bundles, cache, labels and run records"""
    from sevenlink.report.text.evidence import removal_lines

    done = api.erase(case=arguments.case, text=arguments.text, **_removal_options(arguments))
    return Outcome(done.data(), removal_lines(done.data(), done.notes, done.steps), done.exit_code)
