"""`sevenlink baseline`"""

from sevenlink import api
from sevenlink.cli.command import RUN_HELP, Arguments, Commands, Outcome


def register(commands: Commands) -> None:
    command = commands.group("baseline", "name a run, to compare later ones with").add("set", set_baseline)
    command.add_argument("name", metavar="NAME")
    command.add_argument("run", metavar="RUN", help=RUN_HELP)


def set_baseline(arguments: Arguments) -> Outcome:
    """give a COMPLETE run a name, or move the name to it"""
    run_id = api.set_baseline(arguments.name, arguments.run, store=arguments.store)
    return Outcome({"name": arguments.name, "run_id": run_id}, [f"The baseline {arguments.name} is now run {run_id}."])
