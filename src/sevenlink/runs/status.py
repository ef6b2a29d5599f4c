"""Report each suite's last attempt to run, and when its schedule is next due. No bundle is read."""

import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from sevenlink.core.values import timestamp
from sevenlink.errors import EvidenceError
from sevenlink.store import choosing, register
from sevenlink.store.objects import Store, slug, stamped
from sevenlink.vocabulary import Action, Status

GRACE_S = 300  # how long a scheduled run may take to start before it is overdue

_FROM_SUMMARY = ("run_id", "status", "reason", "action", "system_version", "commit", "dirty", "stopped_early", "rounds")
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@dataclass(frozen=True)
class SuiteStatus:
    """One row of `sevenlink status`: a suite's last attempt to run, and when its next run is due."""

    suite: str
    run_id: str | None = None  # None if the last attempt left no run in the store
    status: str | None = None  # None if there has been no attempt
    reason: str | None = None
    action: str | None = None
    system_version: str | None = None
    commit: str | None = None
    dirty: bool | None = None
    started: float | None = None
    due: float | None = None
    overdue: bool = False
    blocked_by_errors: bool = False
    stopped_early: dict[str, int] | None = None
    rounds: int | None = None

    @property
    def is_incomplete(self) -> bool:
        return self.status not in (None, Status.COMPLETE, Status.RUNNING)

    def data(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("suite", *_FROM_SUMMARY, "overdue", "blocked_by_errors")} | {
            "started_at": self.started and timestamp(self.started),
            "age_s": self.started and round(time.time() - self.started),
            "next_due": self.due and timestamp(self.due),
        }


class Deployed(NamedTuple):
    """The schedule and the last failure of a deployed suite, as Prefect reports them."""

    suite: str
    has_schedule: bool
    due: float | None  # when the first waiting flow run is due
    is_late: bool
    failure: SuiteStatus | None  # its last flow run, if that gave no decision; `started` is when it ended


def suite_statuses(store: Store, deployed: Iterable[Deployed] = (), variant: str | None = None) -> list[SuiteStatus]:
    """Return a row of `sevenlink status` for each suite.

    A row describes the suite's last run or, if it is newer, an attempt that is still starting or that failed before it
    ran. `deployed` adds the schedules and failures that Prefect reports.
    """
    newest = choosing.newest_per_suite(store, variant)
    with ThreadPoolExecutor(16) as pool:
        rows = dict(zip(newest, pool.map(lambda entry: _last_run(store, entry), newest.values())))
    for attempt in reversed(register.listed_attempts(store, None, variant)):
        is_last = attempt.suite not in newest or attempt.stamp > newest[attempt.suite].stamp
        facts = register.read_attempt(store, attempt) if is_last else {}
        if facts:
            is_starting = facts["reason"] == register.STARTING
            status, reason = (Status.RUNNING, None) if is_starting else (Status.RUN_ERROR, facts["reason"])
            tried = SuiteStatus(facts["suite"], None, status, reason, None, facts["system_version"])
            rows[attempt.suite] = _after(rows.get(attempt.suite), replace(tried, started=stamped(attempt.stamp)))
    for known in deployed:
        rows[slug(known.suite)] = _as_deployed(rows.get(slug(known.suite)) or SuiteStatus(known.suite), known)
    return sorted(rows.values(), key=lambda row: row.suite)


def _after(row: SuiteStatus | None, failure: SuiteStatus) -> SuiteStatus:
    return replace(failure, due=row.due, overdue=row.overdue) if row else failure


def _last_run(store: Store, entry: register.Entry) -> SuiteStatus:
    started = stamped(entry.stamp)
    try:
        record = register.read(store, entry)
    except EvidenceError as error:
        return SuiteStatus(entry.suite, entry.id, Status.RUN_ERROR, error.reason, started=started)
    summary = record["summary"]
    row = SuiteStatus(summary["suite"], **{name: summary.get(name) for name in _FROM_SUMMARY}, started=started)
    if row.action == Action.BLOCK and any(each.get("missing") for each in summary["decisions"]):
        from sevenlink.summary import Summary

        row = replace(row, blocked_by_errors=Summary.model_validate(summary).is_blocked_by_errors)
    schedule = (record if entry.finished else register.previous(store, row.suite)).get("schedule")
    due = _next_due(schedule, started) if schedule and not entry.variant else None
    if not schedule or due is None:
        return row
    grace = min(GRACE_S, (_next_due(schedule, due) or float("inf")) - due)
    return replace(row, due=due, overdue=row.status != Status.RUNNING and time.time() > due + grace)


def _next_due(schedule: dict[str, str], after: float) -> float | None:
    from cronsim import CronSim, CronSimError

    expression = _SHORTHANDS.get(schedule["cron"].lower(), schedule["cron"])
    with suppress(CronSimError, StopIteration):
        return next(CronSim(expression, datetime.fromtimestamp(after, ZoneInfo(schedule["timezone"])))).timestamp()
    return None


def _as_deployed(row: SuiteStatus, known: Deployed) -> SuiteStatus:
    """Return a suite's status, updated with the last failure and the next due time that Prefect reports.

    Prefect also knows of runs that failed before they reached the store. A paused schedule has no waiting run in
    Prefect, so the status then keeps the due time that was worked out from the store.
    """
    failure = known.failure
    if failure and not row.is_incomplete and (failure.started or 0) > (row.started or 0):
        has_died = row.status == Status.RUNNING and failure.reason == "flow_run_crashed"
        row = replace(row, status=Status.PARTIAL, reason=failure.reason) if has_died else _after(row, failure)
    if known.due is not None or not known.has_schedule:
        return replace(row, due=known.due, overdue=known.is_late)
    return row
