"""`sevenlink runs`"""

from sevenlink import api
from sevenlink.cli.command import Arguments, Commands, Outcome


def register(commands: Commands) -> None:
    command = commands.add("runs", list_runs)
    command.add_argument("--suite", metavar="NAME", help="only this suite's")
    command.add_argument("--variant", metavar="NAME", help="only this variant's")
    command.add_argument("--all", action="store_true", help="also comparisons, diagnoses and later decisions")
    command.add_argument(
        "--limit", metavar="N", type=int, default=50, help="at most this many (default: 50; 0 for all)"
    )


def list_runs(arguments: Arguments) -> Outcome:
    """list the runs in the store, newest first"""
    from sevenlink.report.runs import listing_lines

    listing = api.list_runs(
        store=arguments.store,
        suite=arguments.suite,
        all_kinds=arguments.all,
        limit=arguments.limit,
        variant=arguments.variant,
    )
    return Outcome(listing.rows, listing_lines(*listing))
