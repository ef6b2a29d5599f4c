"""`sevenlink rank`"""

from sevenlink import api
from sevenlink.cli.command import RUN_HELP, Arguments, Commands, Outcome
from sevenlink.cli.reading_flags import add_reading, reading
from sevenlink.cli.result_files import add_no_content

METRIC_HELP = "the metric to rank by (default: the first one of a criterion that a rule names, or the first criterion)"


def register(commands: Commands) -> None:
    command = commands.add("rank", rank)
    command.add_argument("systems", metavar="RUN|FILE", nargs="+", help=f"a file of results, or a run: {RUN_HELP}")
    command.add_argument("--system", metavar="COLUMN", help="in a table of several systems, the column that names them")
    command.add_argument("--metric", metavar="ID", help=METRIC_HELP)
    add_reading(command)
    add_no_content(command)


def rank(arguments: Arguments) -> Outcome:
    """rank runs, files of results or the systems of one table, and say which could be the best"""
    from sevenlink.report.ranking import ranking_lines

    ranking = api.rank(
        arguments.systems, reading(arguments), store=arguments.store, system=arguments.system, metric=arguments.metric
    )
    return Outcome(ranking.model_dump(mode="json"), ranking_lines(ranking))
