"""Run suites on their schedules and triggers: in this process, or on a work pool's workers."""

from collections.abc import Callable
from typing import Any

from sevenlink.errors import ConfigError
from sevenlink.evidence.signing import signing_key
from sevenlink.flows.server import configured_api, lasting_api
from sevenlink.store.objects import Folder, Store, store_url
from sevenlink.suite.file import load_suite


def serve(
    suites: list[str],
    *,
    store: str | None = None,
    sign_key: str | None = None,
    dask: str | None = None,
    port: int | None = None,
    on_ready: Callable[[str, list[dict[str, Any]]], None],
) -> tuple[str, list[dict[str, Any]]]:
    """Serve until stopped. Returns the UI's address and the deployments, which `on_ready` is given at the start."""
    # What can be refused is refused before a server starts, and not at night.
    for path in suites:
        load_suite(path)
    signing_key(sign_key)
    opened = Store(store)
    opened.check_writable()
    with lasting_api(port) as address:
        from sevenlink.flows import deployments

        declared = deployments.declare(suites, opened, sign_key, dask)
        served = [each.describe() for each in declared]
        deployments.serve(declared, lambda: on_ready(address, served))
    return address, served


def deploy(
    suites: list[str], work_pool: str, *, store: str | None = None, sign_key: str | None = None, dask: str | None = None
) -> list[dict[str, Any]]:
    if not configured_api():
        raise ConfigError("no_prefect_api", "deploy needs a Prefect server: set PREFECT_API_URL, or use `serve`.")
    from sevenlink.flows import deployments

    folder = Folder(store_url(store))  # only the workers need to reach it
    declared = deployments.declare(suites, folder, sign_key, dask)
    deployments.deploy(declared, work_pool)
    return [each.describe() for each in declared]
