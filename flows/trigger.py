"""Start a deployment, and wait for its result. Only the Prefect API is used."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import ObjectNotFound
from prefect.settings import temporary_settings
from prefect.states import Cancelling

from sevenlink.core.values import timespan
from sevenlink.engine.provenance import requester
from sevenlink.errors import ConfigError, EvidenceError, RunIncomplete, nearest
from sevenlink.flows import events
from sevenlink.flows.events import REQUESTED_BY
from sevenlink.flows.git_checkout import callers_commit, clone_step
from sevenlink.summary import Summary
from sevenlink.vocabulary import EXIT_CONFIG, Status

_FIRST_POLL_S, _LONGEST_POLL_S = 0.5, 5.0
_QUICK_REQUESTS: dict[Any, object] = {"client.max_retries": 0, "api.request_timeout": 20}  # polling is its own retry


def start(name: str, parameters: dict[str, Any], *, is_awaited: bool) -> FlowRun:
    """Create and return a flow run of the deployed suite `name`. Raise ConfigError if Prefect cannot start it.

    A `system_config` in `parameters` is merged into the deployment's own. With `is_awaited`, the flow run gets a tag
    that makes it store its result for `wait` to fetch. If workers clone the project and `system_version` is a commit
    here, its full hash is passed too. If workers do not clone the project, a `ref` raises ConfigError.
    """
    try:
        with get_client(sync_client=True) as client:
            deployment = _deployment(client, name.removeprefix("evaluate/"))
            if clone_step(deployment.pull_steps) is not None:
                version, suite = parameters.get("system_version", ""), deployment.parameters.get("suite", "")
                if commit := callers_commit(version, suite):
                    parameters = parameters | {"version_commit": commit}
            elif "ref" in parameters:
                raise ConfigError("not_from_git", f"--ref needs a deployment made with --git, which {name} is not")
            if "system_config" in parameters:
                merged = (deployment.parameters.get("system_config") or {}) | parameters["system_config"]
                parameters = parameters | {"system_config": merged}
            tags = [events.AWAITED] if is_awaited else []
            return client.create_flow_run_from_deployment(
                deployment.id, parameters=parameters, tags=tags, labels={REQUESTED_BY: requester()}
            )
    except httpx.HTTPError as error:
        cause = error.response.text if isinstance(error, httpx.HTTPStatusError) else repr(error)
        raise ConfigError("prefect_unreachable", f"Prefect did not start {name}: {cause}") from None


def _deployment(client: SyncPrefectClient, name: str) -> DeploymentResponse:
    known = client.read_deployments(flow_filter=FlowFilter.model_validate({"name": {"any_": ["evaluate"]}}))
    if found := next((each for each in known if each.name == name), None):
        return found
    with suppress(ObjectNotFound, ValueError):  # the list above is only the first page
        return client.read_deployment_by_name(f"evaluate/{name}")
    advice = nearest(name, [each.name for each in known])
    raise ConfigError("deployment_not_found", f"Prefect has no deployment of a suite {name!r}. {advice}")


def wait(run: FlowRun, timeout_s: float, on_state: Callable[[str], None], deadline: float | None = None) -> Summary:
    """Poll a flow run until it ends, and return its summary. `on_state` is called with the name of each new state.

    On a timeout (which raises RunIncomplete) or Ctrl-C the flow run is cancelled, so that it spends no money when
    nobody is waiting. A `deadline` on the monotonic clock replaces `timeout_s`, so that several waits can share one
    limit.
    """
    deadline, pause, shown, trouble = deadline or time.monotonic() + timeout_s, _FIRST_POLL_S, None, None
    with temporary_settings(_QUICK_REQUESTS), get_client(sync_client=True) as client:
        try:
            while True:
                try:
                    run, trouble = client.read_flow_run(run.id), None
                    if run.state and run.state.is_final():
                        return _result(run, events.take_result(client, run))
                except httpx.HTTPError as error:  # the run goes on while the API restarts
                    trouble = type(error).__name__
                except ObjectNotFound:
                    raise RunIncomplete("flow_run_deleted", f"the flow run {run.id} was deleted in Prefect") from None
                if run.state_name != shown:
                    shown = run.state_name or ""
                    on_state(shown)
                if (left := deadline - time.monotonic()) <= 0:
                    raise _timed_out(run, timeout_s, trouble, _cancel(client, run))
                time.sleep(min(pause, left))
                pause = min(1.05 * pause, _LONGEST_POLL_S)
        except KeyboardInterrupt:
            _cancel(client, run)
            raise


def cancel_all(runs: Iterable[FlowRun]) -> None:
    with temporary_settings(_QUICK_REQUESTS), get_client(sync_client=True) as client:
        for run in runs:
            _cancel(client, run)


def _cancel(client: SyncPrefectClient, run: FlowRun) -> bool:
    """Ask Prefect to cancel the flow run, and return whether the request got through.

    The state is set to Cancelling, because a worker that has just taken a Cancelled run would still start it. The
    server itself moves a run that no worker has to Cancelled.
    """
    with suppress(httpx.HTTPError, ObjectNotFound):
        client.set_flow_run_state(run.id, Cancelling(message="`sevenlink trigger` stopped waiting."))
        return True
    return False


def _timed_out(run: FlowRun, timeout_s: float, trouble: str | None, is_cancelled: bool) -> RunIncomplete:
    within = f"within {timespan(timeout_s)} (--timeout)"
    fate = f"The flow run {run.id} {'was' if is_cancelled else 'could not be'} cancelled."
    if trouble:
        return RunIncomplete("prefect_unreachable", f"the Prefect API did not answer {within}: {trouble}. {fate}")
    if run.state and run.state.is_scheduled() and run.state_name != "AwaitingConcurrencySlot":
        runner = f"a worker of the pool {run.work_pool_name}" if run.work_pool_name else "`sevenlink serve`"
        return RunIncomplete("no_worker", f"nothing took the run {within}. Check that {runner} is running. {fate}")
    return RunIncomplete("timeout", f"the run did not end {within}, and was {run.state_name}. {fate}")


def _result(run: FlowRun, given: dict[str, Any] | None) -> Summary:
    """Return the summary in `given`, the result that a finished flow run stored, or raise the error in it.

    Raise RunIncomplete if there is no result, or if the flow run crashed or was cancelled after it stored a decision.
    """
    assert run.state
    if given and "error" in given:
        raise (ConfigError if given["exit_code"] == EXIT_CONFIG else EvidenceError)(**given["error"])
    is_cut_short = run.state.is_crashed() or run.state.is_cancelled()
    if given and not (is_cut_short and given["status"] == Status.COMPLETE):
        return Summary.model_validate(given)
    said = f"the flow run {run.id} is {run.state.name}" + (f": {run.state.message}" if run.state.message else "")
    if is_cut_short:
        raise RunIncomplete("crashed" if run.state.is_crashed() else "cancelled", said)
    raise RunIncomplete("no_result", f"{said}. It left no result; the worker's Sevenlink may be older than this one.")
