"""Run suites on their schedules and triggers: in this process, or on a work pool's workers."""

import os
from collections.abc import Callable
from typing import Any

from sevenlink.errors import ConfigError
from sevenlink.evidence.keys import signing_key
from sevenlink.flows.server import configured_api, lasting_api
from sevenlink.runs.deploy_checks import Repository, locate
from sevenlink.store.objects import Folder, Store, store_url


def serve(
    suites: list[str],
    *,
    store: str | None = None,
    sign_key: str | None = None,
    dask: str | None = None,
    port: int | None = None,
    replace: bool = False,
    on_ready: Callable[[str, list[dict[str, Any]]], None],
) -> tuple[str, list[dict[str, Any]]]:
    """Serve until stopped. Returns the UI's address and the deployments, which `on_ready` is given at the start."""
    # What can be refused is refused before a server starts, and not at night.
    located = locate(suites, None, check=False)
    signing_key(sign_key)
    opened = Store(store)
    opened.check_writable()
    with lasting_api(port) as address:
        from sevenlink.flows import deployments

        declared = deployments.declare(located, opened, sign_key, dask, replace=replace)
        served = deployments.serve(declared, lambda described: on_ready(address, described))
    return address, served


def deploy(
    suites: list[str],
    work_pool: str,
    *,
    store: str | None = None,
    sign_key: str | None = None,
    dask: str | None = None,
    git: str | None = None,
    branch: str | None = None,
    tag: str | None = None,
    check: bool = True,
    replace: bool = False,
) -> list[dict[str, Any]]:
    repository = Repository.of(git, branch, tag)
    if not configured_api():
        raise ConfigError("no_prefect_api", "deploy needs a Prefect server: set PREFECT_API_URL, or use `serve`.")
    from sevenlink.flows import deployments

    # Only the workers need to reach the store. Those that clone have no folder of ours to fall back on.
    is_left_to_workers = repository and not (store or os.environ.get("SEVENLINK_STORE"))
    folder = None if is_left_to_workers else Folder(store_url(store))
    located = locate(suites, repository, check=check)
    declared = deployments.declare(located, folder, sign_key, dask, repository, replace=replace)
    return deployments.deploy(declared, work_pool)
