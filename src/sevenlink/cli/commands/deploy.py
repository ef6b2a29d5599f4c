"""`sevenlink deploy`"""

from sevenlink import api
from sevenlink.cli.command import SUITE_HELP, Arguments, Commands, Outcome


def register(commands: Commands) -> None:
    command = commands.add("deploy", deploy)
    command.add_argument("suites", metavar="SUITE", nargs="+", help=SUITE_HELP)
    command.add_argument("--sign-key", metavar="FILE", help="the path of a signing key, where the runs happen")
    command.add_argument("--dask", metavar="ADDRESS", help="run shards on this Dask scheduler, or `local`")
    command.add_argument("--work-pool", metavar="NAME", required=True, help="whose workers run the suites")


def deploy(arguments: Arguments) -> Outcome:
    """register suites' schedules and triggers for a work pool's workers"""
    from sevenlink.report.deployments import deployment_lines

    deployed = api.deploy(
        arguments.suites, arguments.work_pool, store=arguments.store, sign_key=arguments.sign_key, dask=arguments.dask
    )
    advice = f"To start a worker: prefect worker start --pool {arguments.work_pool}"
    return Outcome({"work_pool": arguments.work_pool, "deployments": deployed}, [*deployment_lines(deployed), advice])
