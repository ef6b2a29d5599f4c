"""Run suites on their schedules and triggers, here or on a work pool, and start a deployed suite on demand."""

import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sevenlink.core.secrets import without_credentials
from sevenlink.core.values import seconds
from sevenlink.errors import ConfigError, SevenlinkError
from sevenlink.evidence.keys import signing_key
from sevenlink.flows.server import configured_api, lasting_api
from sevenlink.store.objects import Folder, Store, store_url
from sevenlink.summary import Summary


def serve(
    suites: list[str],
    *,
    store: str | None = None,
    sign_key: str | None = None,
    trust: Sequence[str] = (),
    dask: str | None = None,
    port: int | None = None,
    replace: bool = False,
    on_ready: Callable[[str, list[dict[str, Any]]], None],
) -> tuple[str, list[dict[str, Any]]]:
    """Run the suites on their schedules and triggers until stopped. Return Prefect's UI address and the deployments.

    `on_ready` is called with the same two values when serving starts. `port` is for the local Prefect server, and
    `dask` is the Dask scheduler that runs use. `replace` allows replacing an existing deployment even if it loses its
    Prefect pull steps.
    """
    # Check the suites, the key and the store now, so that a mistake does not first show in a scheduled run.
    from sevenlink.runs.deploy_checks import locate

    located = locate(suites, None, check=False)
    signing_key(sign_key)
    opened = Store(store)
    opened.check_writable()
    with lasting_api(port) as address:
        from sevenlink.flows import deployments

        declared = deployments.declare(located, opened, sign_key, dask, replace=replace, trust=trust)
        served = deployments.serve(declared, lambda described: on_ready(address, described))
    return address, served


def deploy(
    suites: list[str],
    work_pool: str,
    *,
    store: str | None = None,
    sign_key: str | None = None,
    trust: Sequence[str] = (),
    dask: str | None = None,
    git: str | None = None,
    branch: str | None = None,
    tag: str | None = None,
    check: bool = True,
    replace: bool = False,
) -> list[dict[str, Any]]:
    """Register the suites as deployments of a Prefect work pool, and return a description of each.

    With `git`, workers clone that repository for each run, at the git `branch` or `tag`. With `check`, each suite's
    dataset and code are first tested for loading. `replace` allows replacing an existing deployment even if it loses
    its Prefect pull steps. Raise ConfigError if no Prefect server is configured.
    """
    from sevenlink.runs.deploy_checks import Repository, locate

    repository = Repository.of(git, branch, tag)
    if not configured_api():
        raise ConfigError("no_prefect_api", "deploy needs a Prefect server: set PREFECT_API_URL, or use `serve`.")
    from sevenlink.flows import deployments

    # Only the workers need to reach the store. Workers that clone a repository cannot use this machine's default store.
    is_left_to_workers = repository and not (store or os.environ.get("SEVENLINK_STORE"))
    folder = None if is_left_to_workers else Folder(store_url(store))
    located = locate(suites, repository, check=check)
    declared = deployments.declare(located, folder, sign_key, dask, repository, replace=replace, trust=trust)
    return deployments.deploy(declared, work_pool)


def trigger(
    name: str,
    *,
    system_version: str | None = None,
    system_config: dict[str, Any] | None = None,
    ref: str | None = None,
    baseline: str | None = None,
    timeout: str = "1h",
    wait: bool = True,
    report: Callable[[str], None] = lambda _: None,
) -> Summary | str:
    """Start a deployed suite, and return the run's summary or, without `wait`, the id of the Prefect flow run.

    `ref` is the git commit, branch or tag to evaluate. A run that is waited for is cancelled after `timeout`. `report`
    is called with a message whenever the flow run changes state, and at the end with the commit that it ran at.
    """
    timeout_s, parameters = _timeout_and_parameters(system_version, system_config, ref, timeout)
    from sevenlink.flows import trigger as flow_runs

    run = flow_runs.start(name, parameters | ({"baseline": baseline} if baseline else {}), is_awaited=wait)
    if not wait:
        return str(run.id)
    summary = flow_runs.wait(run, timeout_s, lambda state: report(f"The flow run {run.id} is {state}."))
    if summary.commit:
        report(f"It ran at the commit {summary.commit}{', with uncommitted changes' if summary.dirty else ''}.")
    return summary


def trigger_all(
    names: Sequence[str],
    system_version: str,
    system_config: dict[str, Any] | None,
    ref: str | None,
    timeout: str,
    report: Callable[[str], None],
) -> dict[str, Summary | SevenlinkError]:
    """Start several deployed suites at once, wait for them, and return each one's summary or error by name.

    `ref` is the git commit, branch or tag to evaluate. All the runs share one `timeout`. `report` gets a message at
    each change of state. Ctrl-C cancels the unfinished runs.
    """
    timeout_s, parameters = _timeout_and_parameters(system_version, system_config, ref, timeout)
    from sevenlink.flows import trigger as flow_runs

    outcomes, runs = dict[str, Summary | SevenlinkError](), {}
    try:
        for name in names:
            try:
                runs[name] = flow_runs.start(name, parameters, is_awaited=True)
            except SevenlinkError as error:
                outcomes[name] = error
        deadline = time.monotonic() + timeout_s
        for name, run in runs.items():
            try:
                on_state = partial(_report_state, report, name)
                outcomes[name] = flow_runs.wait(run, timeout_s, on_state, deadline)
            except SevenlinkError as error:
                outcomes[name] = error
    except KeyboardInterrupt:
        flow_runs.cancel_all(run for name, run in runs.items() if name not in outcomes)
        raise
    return outcomes


def _report_state(report: Callable[[str], None], name: str, state: str) -> None:
    report(f"The flow run of {name} is {state}.")


def _timeout_and_parameters(
    system_version: str | None, system_config: dict[str, Any] | None, ref: str | None, timeout: str
) -> tuple[float, dict[str, Any]]:
    """Return the time-out in seconds and the parameters for a triggered flow run, leaving out those that are None.

    Raise ConfigError if the time-out is invalid, `system_config` holds a credential, or no Prefect server is
    configured.
    """
    try:
        timeout_s = seconds(timeout)
    except ValueError as error:
        raise ConfigError("usage", f"--timeout: {error}") from None
    _refuse_secrets("--set", system_config)
    if not configured_api():
        raise ConfigError("no_prefect_api", "trigger needs the Prefect server of the deployment: set PREFECT_API_URL.")
    given = {"system_version": system_version, "system_config": system_config, "ref": ref}
    return timeout_s, {key: value for key, value in given.items() if value is not None}


def _refuse_secrets(name: str, value: Any) -> None:
    if isinstance(value, dict):
        for key, item in value.items():
            _refuse_secrets(key, item)
    elif isinstance(value, list):
        for item in value:
            _refuse_secrets(name, item)
    elif isinstance(value, str) and without_credentials(name, value) != value:
        raise ConfigError(
            "secret_in_parameter",
            f"--set {name} holds a credential, and Prefect would keep it. "
            "Write ${NAME} in the suite, and set that variable on the worker.",
        )
