"""`sevenlink cases`"""

from sevenlink import api
from sevenlink.cli.command import RUN_HELP, Arguments, Commands, Outcome
from sevenlink.core.values import count


def register(commands: Commands) -> None:
    command = commands.group("cases", "turn a run's cases into a dataset").add("export", export_cases)
    command.add_argument("run", metavar="RUN", help=RUN_HELP)
    command.add_argument("--failures", action="store_true", help="only the cases that failed a criterion")
    command.add_argument("--out", metavar="FILE", required=True, help="the JSONL file to write; it must not exist")


def export_cases(arguments: Arguments) -> Outcome:
    """write a run's cases as a dataset, such as a regression set from traces"""
    done = api.export_cases(arguments.run, arguments.out, store=arguments.store, failures=arguments.failures)
    lines = [f"Wrote {count(done['cases'], 'case')} of run {done['run_id']} to {done['file']}."]
    return Outcome(done, lines + [f"Note: {warning}" for warning in done["warnings"]])
