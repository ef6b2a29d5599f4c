"""The commands that give the decision on a release."""

import sys

from sevenlink import api
from sevenlink.cli.command import RUN_HELP, SUITE_HELP, Arguments, Commands, Outcome
from sevenlink.cli.flags import add_keys, add_settings, system_flags
from sevenlink.cli.result_files import add_outputs, outcome, write_files
from sevenlink.core.values import printable


def register_gate(commands: Commands) -> None:
    command = commands.add("gate", gate)
    command.add_argument("run", metavar="RUN", nargs="?", help=RUN_HELP)
    command.add_argument(
        "--system-version", metavar="V", help="in place of RUN: the worst of this version's suites; exit 5 if none ran"
    )
    command.add_argument(
        "--suite", metavar="NAME", dest="suites", action="append", help="only this suite answers; repeatable"
    )
    add_settings(command, "only runs that had this --set answer; repeatable")
    command.set_defaults(run_references=())
    command.add_argument("--policy", metavar="FILE", help="decide again under this policy")
    add_keys(command)
    add_outputs(command)


def gate(arguments: Arguments) -> Outcome:
    """exit on a stored run's gate, without running anything"""
    summary = api.gate(
        arguments.run,
        store=arguments.store,
        suites=arguments.suites or (),
        variant=arguments.variant,
        policy=arguments.policy,
        sign_key=arguments.sign_key,
        trust=arguments.trust,
        public_keys=arguments.public_key or (),
        signoff_keys=arguments.signoff_key or (),
        **system_flags(arguments),
    )
    return outcome(summary, arguments)


def register_release(commands: Commands) -> None:
    command = commands.add("release", release)
    command.add_argument("suites", metavar="SUITE", nargs="+", help=f"a suite's name, {SUITE_HELP}; each is required")
    command.add_argument("--system-version", metavar="V", required=True, help="the version to release")
    add_settings(command, "as for run; only runs that had the same answer")
    first = command.add_mutually_exclusive_group()
    for name, purpose in (
        ("run", "run the suites first"),
        ("trigger", "trigger their deployments first, side by side"),
    ):
        first.add_argument(f"--{name}", dest="evaluate", action="store_const", const=name, help=purpose)
    command.add_argument("--out", metavar="DIR", help="write the bundles, a report and a statement to this new folder")
    command.add_argument("--direct", action="store_true", default=None, help="as for run")
    command.add_argument("--ref", metavar="REF", help="as for trigger")
    command.add_argument("--timeout", metavar="AGE", default="1h", help="as for trigger (default: 1h)")
    add_keys(command)
    add_outputs(command)


def release(arguments: Arguments) -> Outcome:
    """give one verdict on a version, from all the suites that it requires"""
    from sevenlink.report.release import release_junit, release_lines, release_markdown

    decided, summaries = api.release(
        arguments.suites,
        store=arguments.store,
        evaluate=arguments.evaluate,
        out=arguments.out,
        direct=arguments.direct,
        ref=arguments.ref,
        timeout=arguments.timeout,
        sign_key=arguments.sign_key,
        trust=arguments.trust,
        public_keys=arguments.public_key or (),
        signoff_keys=arguments.signoff_key or (),
        report=lambda text: print(printable(text), file=sys.stderr, flush=True),
        **system_flags(arguments),
    )
    write_files(arguments, lambda flag: (release_junit if flag == "--junit" else release_markdown)(decided, summaries))
    return Outcome(decided.model_dump(mode="json"), release_lines(decided), decided.exit_code)
