"""`sevenlink baseline`"""

from sevenlink import api
from sevenlink.cli.command import RUN_HELP, Arguments, Commands, Outcome
from sevenlink.vocabulary import EXIT_NO_EVIDENCE


def register(commands: Commands) -> None:
    group = commands.group("baseline", "name a run, to compare later ones with")
    command = group.add("set", set_baseline)
    command.add_argument("name", metavar="NAME", help="such as main; each suite has its own names")
    command.add_argument("run", metavar="RUN", help=RUN_HELP)
    command.add_argument("--suite", metavar="NAME", help="read `latest`, or a baseline's name, within this suite")
    command.add_argument("--by", metavar="NAME", help="who moves the baseline")
    command.add_argument("--reason", metavar="TEXT", help="why")
    command.add_argument("--sign-key", metavar="FILE", help="sign with this key (default: SEVENLINK_SIGN_KEY)")

    command = group.add("log", baseline_log)
    command.add_argument("name", metavar="NAME", nargs="?", help="only this baseline's moves")
    command.add_argument("--suite", metavar="NAME", help="only this suite's")
    command.add_argument(
        "--public-key", metavar="FILE", action="append", help="exit 5 unless such a key signed each move; repeatable"
    )


def set_baseline(arguments: Arguments) -> Outcome:
    """give a COMPLETE run a name, or move the name to it"""
    run_id = api.set_baseline(
        arguments.name,
        arguments.run,
        store=arguments.store,
        suite=arguments.suite,
        by=arguments.by,
        reason=arguments.reason,
        sign_key=arguments.sign_key,
    )
    return Outcome({"name": arguments.name, "run_id": run_id}, [f"The baseline {arguments.name} is now run {run_id}."])


def baseline_log(arguments: Arguments) -> Outcome:
    """list who moved each baseline, when and why, newest first"""
    from sevenlink.report.baselines import log_lines

    rows = api.baseline_log(
        arguments.name, store=arguments.store, suite=arguments.suite, public_key=arguments.public_key
    )
    return Outcome(rows, log_lines(rows), EXIT_NO_EVIDENCE if any(row["problem"] for row in rows) else 0)
