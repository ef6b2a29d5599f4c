"""`sevenlink history`"""

from sevenlink import api
from sevenlink.cli.command import Arguments, Commands, Outcome


def register(commands: Commands) -> None:
    command = commands.add("history", history)
    command.add_argument("suite", metavar="SUITE_NAME", help="the name of a suite")
    command.add_argument("--variant", metavar="NAME", help="this variant's history, in place of the suite's own")
    command.add_argument("--limit", metavar="N", type=int, default=20, help="the last N runs (default: 20; 0 for all)")


def history(arguments: Arguments) -> Outcome:
    """show a suite's metrics over time, and what changed between its runs"""
    from sevenlink.report.history import history_lines

    points = api.suite_history(arguments.suite, store=arguments.store, limit=arguments.limit, variant=arguments.variant)
    return Outcome({"suite": arguments.suite, "runs": points}, history_lines(points))
