"""What a flow run gives those who watch it: tags, the app's log lines, the bundle, and its result for `trigger`."""

import json
import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import copy_context
from typing import Any

import httpx
from prefect import flow_engine, get_client, get_run_logger
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import ArtifactSort
from prefect.concurrency._leases import maintain_concurrency_lease
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound

from sevenlink.core import content
from sevenlink.core.secrets import redact
from sevenlink.core.values import clip, storable
from sevenlink.engine.job import Job
from sevenlink.flows import events
from sevenlink.usercode.places import is_own_code

REQUESTED_BY = "sevenlink.requested-by"  # the label in which `trigger` says who asked

_MOST_LINES, _LONGEST_LINE = 1000, 4000

AWAITED = "sevenlink-awaited"  # the tag of a flow run that someone waits for

_KEY = "sevenlink-answer"


def outlive_lost_leases(flow: object) -> None:
    """Let deployed runs of `flow` go on when their concurrency lease cannot be renewed.

    A server keeps leases in memory by default, so a restart loses them, and Prefect's engine then kills the run. It
    has no setting for that. The run's slot is in the database, so it stays taken, and is freed when the run ends.
    """

    def maintain(*arguments: Any, **options: Any) -> AbstractContextManager[None]:
        context = FlowRunContext.get()
        if context and getattr(context.flow, "fn", None) is getattr(flow, "fn", flow):
            options |= {"raise_on_lease_renewal_failure": False, "suppress_warnings": True}
        return maintain_concurrency_lease(*arguments, **options)

    flow_engine.maintain_concurrency_lease = maintain  # type: ignore[attr-defined,assignment]


def requested_by() -> str | None:
    """Return who or what started the current deployed run, as far as Prefect knows, or None if it is not deployed."""
    run = events.flow_run()
    if not run.deployment_id:
        return None
    creator = run.created_by and f"{run.created_by.type} {run.created_by.display_value}"
    named = run.labels.get(REQUESTED_BY) or ("the schedule" if run.auto_scheduled else creator or "Prefect's API")
    return clip(storable(redact(str(named))), 300)


def tag(job: Job) -> None:
    """Tag the current flow run with its suite and system version, so that Prefect's UI can filter by them."""
    run, version = events.flow_run(), job.about.get("system_version")
    tags = [f"suite:{job.name}", *([f"version:{version}"] if version else [])]
    with suppress(httpx.HTTPError):
        get_client(sync_client=True).update_flow_run(run.id, tags=sorted({*run.tags, *map(redact, tags)}))


class _Forwarder(logging.Handler):
    """Sends what users' own modules log to the flow run's log, with secrets masked. Libraries' lines stay out."""

    def __init__(self) -> None:
        super().__init__()
        self._logger, self._context, self._sent = get_run_logger(), copy_context(), 0

    def emit(self, record: logging.LogRecord) -> None:
        if not is_own_code(record.pathname) or self._sent > _MOST_LINES:
            return
        self._sent += 1
        with suppress(Exception):  # a log line must not fail a case
            line = clip(storable(redact(f"{record.name}: {self.format(record)}")), _LONGEST_LINE)
            if self._sent > _MOST_LINES:
                line = f"The app has logged {_MOST_LINES:,} lines. Its later ones are not sent to Prefect."
            self._context.copy().run(self._logger.log, record.levelno, "%s", line)


def _mask(record: logging.LogRecord) -> bool:
    """Mask the secrets in one of the app's log records, before a handler such as a worker's console prints it."""
    if is_own_code(record.pathname):
        with suppress(Exception):  # the handler reports a line that cannot be formatted
            record.msg, record.args = redact(logging.Formatter().format(record)), None
            record.exc_info = record.exc_text = record.stack_info = None
    return True


@contextmanager
def app_log() -> Iterator[None]:
    """Forward the app's log lines from INFO up, unless the content of cases is withheld, since a line can quote one.

    The root logger's own handlers are held at its former level, so they print no more than they did, and masked.
    """
    if content.is_withheld():
        yield
        return
    root, forwarder = logging.getLogger(), _Forwarder()
    level, levels = root.level, {handler: handler.level for handler in root.handlers}
    for handler in levels:
        handler.setLevel(max(handler.level, level))
        handler.addFilter(_mask)
    root.setLevel(min(level, logging.INFO))
    root.addHandler(forwarder)
    try:
        yield
    finally:
        root.removeHandler(forwarder)
        root.setLevel(level)
        for handler, before in levels.items():
            handler.setLevel(before)
            handler.removeFilter(_mask)


def leave(run: FlowRun, answer: dict[str, Any]) -> None:
    """Store the answer as an artifact, if someone waits for the flow run. `answer` is what `run --json` would print."""
    if AWAITED in run.tags:
        # As text, since PostgreSQL would sort the keys of an object.
        artifact = ArtifactCreate(key=_KEY, type="result", data={"json": json.dumps(answer)}, flow_run_id=run.id)
        with suppress(httpx.HTTPError):  # whoever waits then exits 5
            get_client(sync_client=True).create_artifact(artifact)


def take(client: SyncPrefectClient, run: FlowRun) -> dict[str, Any] | None:
    """Return the answer that a flow run left, and delete it from Prefect, since a summary can quote cases."""
    wanted = ArtifactFilter.model_validate({"key": {"any_": [_KEY]}, "flow_run_id": {"any_": [run.id]}})
    for artifact in client.read_artifacts(artifact_filter=wanted, sort=ArtifactSort.CREATED_DESC, limit=1):
        with suppress(httpx.HTTPError, ObjectNotFound):
            client.delete_artifact(artifact.id)
        if isinstance(artifact.data, dict):
            return dict(json.loads(artifact.data["json"]))
    return None
