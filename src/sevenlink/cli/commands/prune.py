"""`sevenlink prune`"""

from sevenlink import api
from sevenlink.cli.command import Arguments, Commands, Outcome
from sevenlink.core.values import count


def register(commands: Commands) -> None:
    command = commands.add("prune", prune)
    command.add_argument("--older-than", metavar="AGE", required=True, help="such as 12h or 30d")
    command.add_argument("--dry-run", action="store_true", help="say what would go, and delete nothing")


def prune(arguments: Arguments) -> Outcome:
    """free old cache, and never evidence"""
    pruned = api.prune(arguments.older_than, store=arguments.store, dry_run=arguments.dry_run)
    line = (
        f"{'Would free' if arguments.dry_run else 'Freed'} {pruned.bytes / 1e6:,.1f} MB of cache in "
        f"{count(pruned.objects, 'object')}, leaving {pruned.kept_bytes / 1e6:,.1f} MB in {pruned.kept_objects:,}."
    )
    return Outcome(pruned._asdict() | {"dry_run": arguments.dry_run}, [line])
