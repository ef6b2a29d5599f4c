"""Commands for running unattended: serve, deploy, history and prune."""

import sys
import time
from typing import Any

from sevenlink.cli.command import Arguments, Commands, Outcome
from sevenlink.core.values import count, printable, seconds
from sevenlink.errors import ConfigError


def register(commands: Commands) -> None:
    serving, deploying = commands.add("serve", serve), commands.add("deploy", deploy)
    for command in (serving, deploying):
        command.add_argument("suites", metavar="SUITE", nargs="+", help="a suite file, or a folder with a suite.yaml")
        command.add_argument("--sign-key", metavar="FILE", help="the path of a signing key, where the runs happen")
        command.add_argument("--dask", metavar="ADDRESS", help="run shards on this Dask scheduler, or `local`")
    serving.add_argument("--port", metavar="N", type=int, help="for the local server (default: 4200; 0 for any)")
    deploying.add_argument("--work-pool", metavar="NAME", required=True, help="whose workers run the suites")
    command = commands.add("history", history)
    command.add_argument("suite", metavar="SUITE_NAME")
    command.add_argument("--limit", metavar="N", type=int, default=20, help="the last N runs (default: 20; 0 for all)")
    command = commands.add("prune", prune)
    command.add_argument("--older-than", metavar="AGE", required=True, help="such as 12h or 30d")
    command.add_argument("--dry-run", action="store_true", help="say what would go, and delete nothing")


def serve(arguments: Arguments) -> Outcome:
    """run suites on their schedules and triggers, until stopped"""
    from sevenlink.evidence.signing import signing_key
    from sevenlink.flows.server import lasting_api
    from sevenlink.store.objects import Store
    from sevenlink.suite.file import load_suite

    # What can be refused is refused before a server starts, and not at night.
    for path in arguments.suites:
        load_suite(path)
    signing_key(arguments.sign_key)
    store = Store(arguments.store)
    store.check_writable()
    with lasting_api(arguments.port) as address:
        from sevenlink.flows import deployments

        declared = deployments.declare(arguments.suites, store, arguments.sign_key, arguments.dask)
        served = [each.describe() for each in declared]
        lines = [*_lines(served), f"Prefect's UI is at {address}", "Serving. Ctrl-C stops it."]
        deployments.serve(declared, lambda: print("\n".join(map(printable, lines)), file=sys.stderr, flush=True))
    return Outcome({"ui": address, "deployments": served}, ["Stopped. The schedules are paused."])


def deploy(arguments: Arguments) -> Outcome:
    """register suites' schedules and triggers for a work pool's workers"""
    from sevenlink.flows.server import configured_api
    from sevenlink.store.objects import Folder, store_url

    if not configured_api():
        raise ConfigError("no_prefect_api", "deploy needs a Prefect server: set PREFECT_API_URL, or use `serve`.")
    from sevenlink.flows import deployments

    store = Folder(store_url(arguments.store))  # only the workers need to reach it
    declared = deployments.declare(arguments.suites, store, arguments.sign_key, arguments.dask)
    deployments.deploy(declared, arguments.work_pool)
    deployed = [each.describe() for each in declared]
    advice = f"To start a worker: prefect worker start --pool {arguments.work_pool}"
    return Outcome({"work_pool": arguments.work_pool, "deployments": deployed}, [*_lines(deployed), advice])


def _lines(described: list[dict[str, Any]]) -> list[str]:
    lines = []
    for each in described:
        starts = [f"on {event}" for event in each["triggers"]]
        if schedule := each["schedule"]:
            starts.insert(0, f'at "{schedule["cron"]}" ({schedule["timezone"]})')
        lines.append(f"{each['deployment']} runs {', '.join(starts) or 'only when asked'}")
        lines += [f"  Note: its {name} was {value}, which this replaces." for name, value in each["replaces"].items()]
    return [*lines, f"The store is {described[0]['parameters']['store']}"]


def history(arguments: Arguments) -> Outcome:
    """show a suite's metrics over time, and what changed between its runs"""
    from sevenlink.report.history import history_lines
    from sevenlink.runs.history import history
    from sevenlink.store.objects import Store

    if arguments.limit < 0:
        raise ConfigError("usage", "--limit cannot be negative")
    points = history(Store(arguments.store), arguments.suite, arguments.limit or None)
    return Outcome({"suite": arguments.suite, "runs": points}, history_lines(points))


def prune(arguments: Arguments) -> Outcome:
    """free old cache, and never evidence"""
    from sevenlink.store.objects import Store
    from sevenlink.store.pruning import prune

    try:
        age = seconds(arguments.older_than)
        if age and not arguments.older_than.strip()[-1].isalpha():  # 30 could well mean days, and would be seconds
            raise ValueError(f"give {arguments.older_than} a unit, as in 30d or 12h")
    except ValueError as error:
        raise ConfigError("usage", f"--older-than: {error}") from None
    pruned = prune(Store(arguments.store), time.time() - age, dry=arguments.dry_run)
    line = (
        f"{'Would free' if arguments.dry_run else 'Freed'} {pruned.bytes / 1e6:,.1f} MB of cache in "
        f"{count(pruned.objects, 'object')}, leaving {pruned.kept_bytes / 1e6:,.1f} MB in {pruned.kept_objects:,}."
    )
    return Outcome(pruned._asdict() | {"dry_run": arguments.dry_run}, [line])
