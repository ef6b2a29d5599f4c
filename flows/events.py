"""Tell Prefect about a flow run (progress, events, tags and result), and ask whether it was cancelled."""

import json
import logging
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import copy_context
from pathlib import Path
from typing import Any
from uuid import UUID

import httpx
from prefect import flow_engine, get_client, get_run_logger
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.client.schemas.objects import FlowRun, State, StateType
from prefect.client.schemas.sorting import ArtifactSort
from prefect.concurrency._leases import maintain_concurrency_lease
from prefect.context import FlowRunContext
from prefect.events import emit_event
from prefect.exceptions import CancelledRun, FailedRun, ObjectNotFound
from prefect.states import Cancelled, Completed, Failed

from sevenlink.core.content import printable_message
from sevenlink.core.display import clip, printable
from sevenlink.core.secrets import redact
from sevenlink.core.values import storable
from sevenlink.engine.job import Job
from sevenlink.engine.state import Halt, Progress, RunState
from sevenlink.errors import SevenlinkError
from sevenlink.store.objects import slug
from sevenlink.summary import Summary
from sevenlink.vocabulary import MISSING_CASES, Action, Status

ERRORED = "sevenlink.run.errored"
_MODEL_CHANGED = "sevenlink.model.changed"
_GATE_EVENTS = {
    Action.ALLOW: "sevenlink.gate.allowed",
    Action.WARN: "sevenlink.gate.warned",
    Action.BLOCK: "sevenlink.gate.blocked",
}
_PAYLOAD = {
    *("run_id", "suite", "status", "reason", "action", "exit_code", "headline"),
    *("system_version", "commit", "bundle", "stopped_early", "scope", "rounds"),
}
_POLL_S = 2
_HEARTBEAT_S = 30

REQUESTED_BY = "sevenlink.requested-by"  # the label in which `trigger` says who asked


AWAITED = "sevenlink-awaited"  # the tag of a flow run that someone waits for

_KEY = "sevenlink-answer"


def error_message(error: BaseException) -> str:
    message = str(error) if isinstance(error, SevenlinkError | Halt) else repr(error)
    return storable(redact(printable_message(getattr(error, "reason", "crashed"), message)))


def run_name(job: Job) -> str:
    return f"{slug(job.name)}-{job.id}"


def flow_run() -> FlowRun:
    context = FlowRunContext.get()
    assert context and context.flow_run, "this needs a flow run"
    return context.flow_run


def origin() -> dict[str, Any]:
    """Return the fields that a bundle records about the current flow run: its id, with a manual trigger by default."""
    return {"flow_run_id": str(flow_run().id), "deployment": None, "trigger": {"type": "manual"}}


@contextmanager
def heartbeats() -> Iterator[None]:
    """Send Prefect a heartbeat event for the flow run every 30 seconds, while the `with` block lasts.

    Prefect's own heartbeats come every 180 s unless each worker is configured otherwise. With ours, the automation that
    detects dead runs can use the same short time limit for every deployed run.
    """
    run, over = flow_run(), threading.Event()
    resource = {"prefect.resource.id": f"prefect.flow-run.{run.id}", "prefect.resource.name": run.name}

    def beat() -> None:
        while not over.wait(_HEARTBEAT_S):
            with suppress(Exception):
                emit_event("prefect.flow-run.heartbeat", resource)

    beating = threading.Thread(target=copy_context().run, args=[beat], name="sevenlink-flow-heartbeat", daemon=True)
    beating.start()
    try:
        yield
    finally:
        over.set()
        beating.join(_POLL_S)  # one that came after the final state would look like a run that went silent


def omit_tracebacks_of_states() -> None:
    """Stop Prefect from logging a traceback for a Failed or Cancelled state that a flow returns on purpose.

    On a worker, Prefect raises such a state and logs it as unexpected.
    """
    for name in ("prefect.flow_runs", "prefect.task_runs", "prefect.engine"):
        logging.getLogger(name).addFilter(_is_not_a_raised_state)


def _is_not_a_raised_state(record: logging.LogRecord) -> bool:
    if record.exc_info and record.exc_info[1] is None:  # a task's Failed state, which would print "NoneType: None"
        record.exc_info = None
    return not (record.exc_info and isinstance(record.exc_info[1], FailedRun | CancelledRun))


@contextmanager
def live(state: RunState) -> Iterator[None]:
    """Show a progress bar per stage in Prefect's UI, and stop the run when it is cancelled there.

    A background thread does this, so the run never waits for Prefect.
    """
    latest: dict[str, Progress] = {}
    over = threading.Event()

    def note(progress: Progress) -> None:
        latest[progress.stage] = progress

    def follow() -> None:
        bars: dict[str, tuple[UUID, Progress]] = {}
        is_last = False
        while not is_last:
            is_last = over.wait(_POLL_S)
            with suppress(Exception):
                _draw(bars, list(latest.values()))
                if not is_last and _is_cancelled():
                    state.stop(Status.CANCELLED, "cancelled", "The run was cancelled in Prefect.")

    follower = threading.Thread(target=copy_context().run, args=[follow], name="sevenlink-events", daemon=True)
    state.listeners.append(note)
    follower.start()
    try:
        yield
    finally:
        over.set()
        follower.join(_POLL_S)


def _draw(bars: dict[str, tuple[UUID, Progress]], stages: list[Progress]) -> None:
    client = get_client(sync_client=True)
    for now in stages:
        bar, drawn = bars.get(now.stage, (None, None))
        percent = 100 * now.done / max(now.total, 1)
        text = f"{now.stage}: {now.done:,} of {now.total:,} calls, {now.errors:,} errors, {now.retries:,} retries"
        if bar is None:
            artifact = ArtifactCreate(type="progress", data=percent, description=text, flow_run_id=flow_run().id)
            bar = client.create_artifact(artifact).id
        elif now != drawn:
            client.update_artifact(bar, ArtifactUpdate(data=percent, description=text))
        bars[now.stage] = bar, now


def _is_cancelled() -> bool:
    state = get_client(sync_client=True).read_flow_run(flow_run().id).state_type
    return state in (StateType.CANCELLING, StateType.CANCELLED)


def publish(summary: Summary) -> bool:
    """Send Prefect the run's events, a log line and the Markdown report.

    The events announce the outcome, the bundle and, for an allowed run, a change of model. Return False if the report
    could not be sent because the API is unreachable or has a server error, and otherwise True.
    """
    from sevenlink.report.text.markdown import markdown

    summary = summary.as_printed()
    payload = summary.model_dump(mode="json", include=_PAYLOAD)
    if summary.model_change:  # in the headline, which is what alerts show
        payload["headline"] = f"{summary.headline} {summary.model_change}"
    event = _event_of(summary)
    if event:
        announce(event, summary.suite, payload | ({"reason": MISSING_CASES} if summary.is_blocked_by_errors else {}))
    if summary.model_change and event == _GATE_EVENTS[Action.ALLOW]:  # the other outcomes raise an alert anyway
        announce(_MODEL_CHANGED, summary.suite, payload)
    _announce_bundle(summary)
    get_run_logger().info("%s Evidence: %s", printable(_verdict(summary)), summary.bundle)
    key = f"sevenlink-{summary.kind}-{slug(summary.suite)}".replace("_", "-")
    key += f"-variant-{slug(summary.variant)}".replace("_", "-") if summary.variant else ""
    artifact = ArtifactCreate(key=key, type="markdown", data=markdown(summary), flow_run_id=flow_run().id)
    try:
        get_client(sync_client=True).create_artifact(artifact)
    except httpx.HTTPError as error:
        return isinstance(error, httpx.HTTPStatusError) and error.response.is_client_error
    return True


def _event_of(summary: Summary) -> str | None:
    """Return the name of the Prefect event that announces the run's outcome, or None if no event is sent.

    The error event is for a run that broke, ended partway or was blocked by errors. Any other run with a decision gets
    the event for its release action, such as ALLOW or BLOCK. A cancelled run and a finished diagnosis get no event. A
    variant's run never gets one, so that no automation releases an experiment.
    """
    if summary.variant:
        return None
    if summary.status in (Status.RUN_ERROR, Status.PARTIAL) or (summary.is_blocked_by_errors and summary.kind == "run"):
        return ERRORED
    return _GATE_EVENTS[summary.action] if summary.action and summary.kind == "run" else None


def _announce_bundle(summary: Summary) -> None:
    """Emit the event that makes Prefect list the run's bundle as an asset, if the run has a bundle."""
    if summary.bundle:
        key = summary.bundle if "://" in summary.bundle else Path(summary.bundle).as_uri()
        resource = {"prefect.resource.id": key, "prefect.resource.name": f"{summary.title} {summary.run_id}"}
        about = summary.model_dump(mode="json", include={"run_id", "suite", "status", "action", "system_version"})
        emit_event("prefect.asset.materialization.succeeded", resource, payload=about)


def announce(event: str, suite: str, payload: dict[str, Any]) -> None:
    """Emit a Prefect event about a suite, which automations can act on."""
    resource = {"prefect.resource.id": f"sevenlink.suite.{suite}", "prefect.resource.name": suite}
    emit_event(event, resource, payload=payload)


def final_state(summary: Summary, *, fail_on_block: bool = False) -> State[Any]:
    """Return the Prefect state in which the flow run ends.

    A complete run or diagnosis completes the flow run, even with a BLOCK unless `fail_on_block` is set. A run that did
    not complete is Failed or Cancelled.
    """
    message = _verdict(summary.as_printed())
    if fail_on_block and summary.action == Action.BLOCK:
        return Failed(name="Blocked", message=message)
    if summary.status == Status.COMPLETE:
        return Completed(
            name="Blocked" if summary.action == Action.BLOCK else "Completed", message=message, data=summary
        )
    return (Cancelled if summary.status == Status.CANCELLED else Failed)(message=message)


def _verdict(summary: Summary) -> str:
    return f"{summary.action or summary.status}: {summary.headline or summary.message}"


def outlive_lost_leases(flow: object) -> None:
    """Patch Prefect so that a deployed run of `flow` goes on when its concurrency lease cannot be renewed.

    A server keeps leases in memory by default, so a restart loses them, and Prefect's engine then kills the run. It has
    no setting for that. The run's slot is in the database, so it stays taken, and is freed when the run ends.
    """

    def maintain(*arguments: Any, **options: Any) -> AbstractContextManager[None]:
        context = FlowRunContext.get()
        if context and getattr(context.flow, "fn", None) is getattr(flow, "fn", flow):
            options |= {"raise_on_lease_renewal_failure": False, "suppress_warnings": True}
        return maintain_concurrency_lease(*arguments, **options)

    flow_engine.maintain_concurrency_lease = maintain  # type: ignore[attr-defined,assignment]


def requested_by() -> str | None:
    """Return who or what started the current deployed run, as far as Prefect knows, or None if it is not deployed."""
    run = flow_run()
    if not run.deployment_id:
        return None
    creator = run.created_by and f"{run.created_by.type} {run.created_by.display_value}"
    named = run.labels.get(REQUESTED_BY) or ("the schedule" if run.auto_scheduled else creator or "Prefect's API")
    return clip(storable(redact(str(named))), 300)


def tag(job: Job) -> None:
    """Tag the current flow run with its suite and system version, so that Prefect's UI can filter by them."""
    run, version = flow_run(), job.about.get("system_version")
    tags = [f"suite:{job.name}", *([f"version:{version}"] if version else [])]
    with suppress(httpx.HTTPError):
        get_client(sync_client=True).update_flow_run(run.id, tags=sorted({*run.tags, *map(redact, tags)}))


def store_result(run: FlowRun, answer: dict[str, Any]) -> None:
    """Store a flow run's result as a Prefect artifact, if `sevenlink trigger` is waiting for that run.

    `answer` is what `run --json` would print.
    """
    if AWAITED in run.tags:
        # As text, since PostgreSQL would sort the keys of an object.
        artifact = ArtifactCreate(key=_KEY, type="result", data={"json": json.dumps(answer)}, flow_run_id=run.id)
        with suppress(httpx.HTTPError):  # whoever waits then exits 5
            get_client(sync_client=True).create_artifact(artifact)


def take_result(client: SyncPrefectClient, run: FlowRun) -> dict[str, Any] | None:
    """Return the result that a flow run stored for `sevenlink trigger`, or None if it stored none.

    The artifact is then deleted from Prefect, since a summary can quote cases.
    """
    wanted = ArtifactFilter.model_validate({"key": {"any_": [_KEY]}, "flow_run_id": {"any_": [run.id]}})
    for artifact in client.read_artifacts(artifact_filter=wanted, sort=ArtifactSort.CREATED_DESC, limit=1):
        with suppress(httpx.HTTPError, ObjectNotFound):
            client.delete_artifact(artifact.id)
        if isinstance(artifact.data, dict):
            return dict(json.loads(artifact.data["json"]))
    return None
