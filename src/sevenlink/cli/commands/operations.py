"""The commands that run suites unattended, and keep the store small."""

import sys
from argparse import ArgumentParser
from typing import Any

from sevenlink import api
from sevenlink.cli.command import SUITE_HELP, Arguments, Commands, Outcome, tell
from sevenlink.cli.flags import add_dask, add_system_flags, add_trust, system_flags
from sevenlink.cli.result_files import add_files, outcome
from sevenlink.core.display import count, printable
from sevenlink.errors import ConfigError


def _add_what_to_run(command: ArgumentParser) -> None:
    command.add_argument("suites", metavar="SUITE", nargs="+", help=SUITE_HELP)
    command.add_argument("--sign-key", metavar="FILE", help="the path of a signing key, where the runs happen")
    add_trust(command)
    add_dask(command)


def register_serve(commands: Commands) -> None:
    command = commands.add("serve", serve)
    _add_what_to_run(command)
    command.add_argument("--port", metavar="N", type=int, help="for the local server (default: 4200; 0 for any)")
    command.add_argument("--replace", action="store_true", help="replace a deployment even if that removes pull steps")


def serve(arguments: Arguments) -> Outcome:
    """run suites on their schedules and triggers, until stopped"""
    address, served = api.serve(
        arguments.suites,
        store=arguments.store,
        sign_key=arguments.sign_key,
        trust=arguments.trust,
        dask=arguments.dask,
        port=arguments.port,
        replace=arguments.replace,
        on_ready=_announce,
    )
    return Outcome({"ui": address, "deployments": served}, ["Stopped. The schedules are paused."])


def _announce(address: str, served: list[dict[str, Any]]) -> None:
    from sevenlink.report.text.listings import deployment_lines

    lines = [*deployment_lines(served), f"Prefect's UI is at {address}", "Serving. Ctrl-C stops it."]
    print("\n".join(map(printable, lines)), file=sys.stderr, flush=True)


def register_deploy(commands: Commands) -> None:
    command = commands.add("deploy", deploy)
    _add_what_to_run(command)
    command.add_argument("--work-pool", metavar="NAME", required=True, help="whose workers run the suites")
    command.add_argument("--git", metavar="URL", help="workers clone this repository for each run")
    command.add_argument("--branch", metavar="B", help="the branch to clone (default: the repository's own default)")
    command.add_argument("--tag", metavar="T", help="a git tag to clone, in place of a branch")
    command.add_argument("--no-check", action="store_true", help="do not clone, read the dataset or import the code")
    command.add_argument("--replace", action="store_true", help="replace a deployment even if that removes pull steps")


def deploy(arguments: Arguments) -> Outcome:
    """register suites' schedules and triggers for a work pool's workers"""
    from sevenlink.report.text.listings import deployment_lines

    deployed = api.deploy(
        arguments.suites,
        arguments.work_pool,
        store=arguments.store,
        sign_key=arguments.sign_key,
        trust=arguments.trust,
        dask=arguments.dask,
        git=arguments.git,
        branch=arguments.branch,
        tag=arguments.tag,
        check=not arguments.no_check,
        replace=arguments.replace,
    )
    advice = f"To start a worker: prefect worker start --pool {arguments.work_pool}"
    return Outcome({"work_pool": arguments.work_pool, "deployments": deployed}, [*deployment_lines(deployed), advice])


def register_trigger(commands: Commands) -> None:
    command = commands.add("trigger", trigger)
    command.add_argument("name", metavar="NAME", help="the name of a suite that is deployed or served")
    add_system_flags(command)
    command.add_argument("--ref", metavar="REF", help="the commit, branch or tag to evaluate, after deploy --git")
    command.add_argument("--baseline", metavar="RUN", help="as for run; `git:REF` is read in the worker's checkout")
    command.add_argument(
        "--timeout", metavar="AGE", default="1h", help="then cancel the run and exit 5, such as 90s (default: 1h)"
    )
    command.add_argument("--no-wait", action="store_true", help="only start the run, and exit 0")
    add_files(command)


def trigger(arguments: Arguments) -> Outcome:
    """run a deployed suite, wait, and exit on its gate"""
    if arguments.store:
        raise ConfigError("usage", "trigger takes no --store: the run uses that of its deployment")
    if arguments.no_wait and arguments.report_files:
        raise ConfigError("usage", "with --no-wait there is no result for --junit or --summary")
    result = api.trigger(
        arguments.name,
        ref=arguments.ref,
        baseline=arguments.baseline,
        timeout=arguments.timeout,
        wait=not arguments.no_wait,
        report=tell,
        **system_flags(arguments),
    )
    if isinstance(result, str):
        started = {"deployment": f"evaluate/{arguments.name.removeprefix('evaluate/')}", "flow_run_id": result}
        return Outcome(started, [f"Started the flow run {result}. Nothing is decided yet."])
    return outcome(result, arguments)


def register_prune(commands: Commands) -> None:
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
