"""`sevenlink gate`"""

from sevenlink import api
from sevenlink.cli.command import RUN_HELP, Arguments, Commands, Outcome
from sevenlink.cli.result_files import add_outputs, outcome


def register(commands: Commands) -> None:
    command = commands.add("gate", gate)
    command.add_argument("run", metavar="RUN", nargs="?", help=RUN_HELP)
    command.add_argument(
        "--system-version", metavar="V", help="in place of RUN: the newest run of this version; exit 5 if there is none"
    )
    command.set_defaults(run_references=())
    command.add_argument("--policy", metavar="FILE", help="decide again under this policy")
    add_outputs(command)


def gate(arguments: Arguments) -> Outcome:
    """exit on a stored run's gate, without running anything"""
    summary = api.gate_chosen(
        arguments.run,
        store=arguments.store,
        suite=arguments.suite,
        system_version=arguments.system_version,
        variant=arguments.variant,
        policy=arguments.policy,
        sign_key=arguments.sign_key,
    )
    return outcome(summary, arguments)
