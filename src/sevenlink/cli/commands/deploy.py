"""`sevenlink deploy`"""

from sevenlink import api
from sevenlink.cli.command import SUITE_HELP, Arguments, Commands, Outcome


def register(commands: Commands) -> None:
    command = commands.add("deploy", deploy)
    command.add_argument("suites", metavar="SUITE", nargs="+", help=SUITE_HELP)
    command.add_argument("--sign-key", metavar="FILE", help="the path of a signing key, where the runs happen")
    command.add_argument("--dask", metavar="ADDRESS", help="run shards on this Dask scheduler, or `local`")
    command.add_argument("--work-pool", metavar="NAME", required=True, help="whose workers run the suites")
    command.add_argument("--git", metavar="URL", help="workers clone this repository for each run")
    command.add_argument("--branch", metavar="B", help="the branch to clone (default: the repository's own default)")
    command.add_argument("--tag", metavar="T", help="a git tag to clone, in place of a branch")
    command.add_argument("--no-check", action="store_true", help="do not clone, read the dataset or import the code")
    command.add_argument("--replace", action="store_true", help="replace a deployment even if that removes pull steps")


def deploy(arguments: Arguments) -> Outcome:
    """register suites' schedules and triggers for a work pool's workers"""
    from sevenlink.report.deployments import deployment_lines

    deployed = api.deploy(
        arguments.suites,
        arguments.work_pool,
        store=arguments.store,
        sign_key=arguments.sign_key,
        dask=arguments.dask,
        git=arguments.git,
        branch=arguments.branch,
        tag=arguments.tag,
        check=not arguments.no_check,
        replace=arguments.replace,
    )
    advice = f"To start a worker: prefect worker start --pool {arguments.work_pool}"
    return Outcome({"work_pool": arguments.work_pool, "deployments": deployed}, [*deployment_lines(deployed), advice])
