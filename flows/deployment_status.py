"""Ask Prefect for the schedules and the last failures of deployed suites."""

import time
from datetime import UTC, datetime

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import DeploymentFilter, FlowFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.sorting import FlowRunSort

from sevenlink.errors import ConfigError
from sevenlink.runs.status import GRACE_S, Deployed, SuiteStatus
from sevenlink.store.objects import Store
from sevenlink.vocabulary import Status

_PAGE = 100
_PENDING_S = 3 * GRACE_S  # how long a worker may take to clone the project and start the run


def deployed_suites(store: Store) -> list[Deployed]:
    """Ask Prefect for the schedule and last failure of each deployed suite that uses this store or names no store."""
    flows = FlowFilter.model_validate({"name": {"any_": ["evaluate"]}})
    try:
        with get_client(sync_client=True) as client:
            found: list[DeploymentResponse] = []
            while page := client.read_deployments(flow_filter=flows, limit=_PAGE, offset=len(found)):
                found += page
            ours = [each for each in found if (each.entrypoint or "").startswith("sevenlink.")]
            return [_deployed(client, each) for each in ours if _uses(each, store)]
    except httpx.HTTPError as error:
        raise ConfigError("prefect_unreachable", f"The Prefect API stopped answering: {type(error).__name__}") from None


def _uses(deployment: DeploymentResponse, store: Store) -> bool:
    return str(deployment.parameters.get("store") or store.location).rstrip("/") == store.location


def _deployed(client: SyncPrefectClient, deployment: DeploymentResponse) -> Deployed:
    def first(sort: FlowRunSort, *states: str, **more: object) -> FlowRun | None:
        runs = client.read_flow_runs(
            deployment_filter=DeploymentFilter.model_validate({"id": {"any_": [deployment.id]}}),
            flow_run_filter=FlowRunFilter.model_validate({"state": {"type": {"any_": states}}, **more}),
            sort=sort,
            limit=1,
        )
        return runs[0] if runs else None

    waiting = first(FlowRunSort.EXPECTED_START_TIME_ASC, "SCHEDULED", "PENDING")
    begun = ("RUNNING", "COMPLETED", "FAILED", "CRASHED", "CANCELLED")
    last = first(FlowRunSort.START_TIME_DESC, *begun, expected_start_time={"before_": datetime.now(UTC)})
    due = waiting.expected_start_time.timestamp() if waiting and waiting.expected_start_time else None
    return Deployed(deployment.name, bool(deployment.schedules), due, _is_late(waiting), _failure(deployment, last))


def _is_late(run: FlowRun | None) -> bool:
    """Return whether a waiting flow run should have started by now, or False if `run` is None.

    That is so if Prefect marked it Late because no worker took it, or if a worker took it long ago and it is still
    pending.
    """
    if run is None or run.state is None:
        return False
    is_stuck = run.state.is_pending() and time.time() - run.state.timestamp.timestamp() > _PENDING_S
    return run.state.name == "Late" or is_stuck


def _failure(deployment: DeploymentResponse, run: FlowRun | None) -> SuiteStatus | None:
    state = run and run.state
    if not run or not state or state.is_running() or state.is_completed() or state.name == "Blocked":
        return None
    version = run.parameters.get("system_version")
    return SuiteStatus(
        deployment.name,
        status=Status.CANCELLED if state.is_cancelled() else Status.RUN_ERROR,
        reason=f"flow_run_{state.type.value.lower()}",
        system_version=None if version is None else str(version),
        started=state.timestamp.timestamp(),
    )
