"""`sevenlink serve`"""

import sys
from typing import Any

from sevenlink import api
from sevenlink.cli.command import SUITE_HELP, Arguments, Commands, Outcome
from sevenlink.core.values import printable


def register(commands: Commands) -> None:
    command = commands.add("serve", serve)
    command.add_argument("suites", metavar="SUITE", nargs="+", help=SUITE_HELP)
    command.add_argument("--sign-key", metavar="FILE", help="the path of a signing key, where the runs happen")
    command.add_argument("--dask", metavar="ADDRESS", help="run shards on this Dask scheduler, or `local`")
    command.add_argument("--port", metavar="N", type=int, help="for the local server (default: 4200; 0 for any)")
    command.add_argument("--replace", action="store_true", help="replace a deployment even if that removes pull steps")


def serve(arguments: Arguments) -> Outcome:
    """run suites on their schedules and triggers, until stopped"""
    address, served = api.serve(
        arguments.suites,
        store=arguments.store,
        sign_key=arguments.sign_key,
        dask=arguments.dask,
        port=arguments.port,
        replace=arguments.replace,
        on_ready=_announce,
    )
    return Outcome({"ui": address, "deployments": served}, ["Stopped. The schedules are paused."])


def _announce(address: str, served: list[dict[str, Any]]) -> None:
    from sevenlink.report.deployments import deployment_lines

    lines = [*deployment_lines(served), f"Prefect's UI is at {address}", "Serving. Ctrl-C stops it."]
    print("\n".join(map(printable, lines)), file=sys.stderr, flush=True)
