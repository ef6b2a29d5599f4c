"""Define the Prefect flow that deployments run. Its entry point is sevenlink.flows.evaluate:evaluate."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from prefect import flow, get_client, get_run_logger
from prefect.client.schemas.objects import State
from prefect.client.schemas.responses import DeploymentResponse
from prefect.states import Failed

from sevenlink.core.display import printable
from sevenlink.core.values import seconds
from sevenlink.engine.job import Options
from sevenlink.errors import ConfigError, SevenlinkError, error_result
from sevenlink.flows import chain, events
from sevenlink.flows.cluster import executor_for
from sevenlink.flows.dry_run import checked_job
from sevenlink.flows.git_checkout import check_out, fetch_for_baseline
from sevenlink.flows.prefect_runner import run_in_flow
from sevenlink.runs.attempt import attempt_noted
from sevenlink.suite.file import load_suite
from sevenlink.suite.models import Suite
from sevenlink.summary import Summary

_RETRIED_REASONS = ("store_unavailable", "store_unreachable", "store_unwritable")
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 2, 30


@flow(name="evaluate", persist_result=False)
def evaluate(
    suite: str,
    store: str | None = None,
    system_version: str | int | None = None,
    system_config: dict[str, Any] | None = None,
    baseline: str | None = None,
    fresh: bool = False,
    sign_key: str | None = None,
    dask: str | None = None,
    event: dict[str, str] | None = None,
    ref: str | None = None,
    fail_on_block: bool = False,
    store_wait: str = "10m",
    version_commit: str | None = None,
    trust: list[str] | None = None,
) -> State[Any]:
    """Take a suite through the seven links.

    Args:
        suite: The path of the suite file, where the flow runs.
        store: A folder or fsspec URL. The default is SEVENLINK_STORE where the flow runs.
        system_version: In place of the suite's system.version. Quote one like "2.10", which as a number would be 2.1.
        system_config: Values to set in the suite's system.config. Prefect stores them, so give no secret.
        baseline: git:REF, variant:NAME, last-allowed, a named baseline or a run.
        fresh: Observe every case again.
        sign_key: The path of a signing key, never its text. The default is SEVENLINK_SIGN_KEY where the flow runs.
        dask: The address of a Dask scheduler, or `local`.
        event: The name and id of the event that started the run. A trigger fills it in.
        ref: The commit, branch or tag to evaluate, where workers clone the project.
        fail_on_block: A BLOCK fails the flow run, so that `prefect deployment run --watch` exits 1.
        store_wait: How long a deployed run waits, in all, for a store that is unavailable.
        version_commit: The commit that system_version names in the caller's checkout. `sevenlink trigger` fills it in.
        trust: Public keys whose signatures a signed run takes, besides its own. The default is SEVENLINK_TRUST.
    """
    name, started = suite, events.flow_run()
    version = None if system_version is None else str(system_version)
    if started.deployment_id:
        events.omit_tracebacks_of_states()
    with events.heartbeats() if started.deployment_id else nullcontext():
        try:
            deployment = _deployment()
            name = deployment.name if deployment else suite
            origin = _origin(deployment, event, ref)
            options = Options(fresh, baseline, sign_key, not_before=_scheduled_time(), origin=origin, dask=dask)
            options = replace(options, trust=tuple(trust or ()), requested_by=events.requested_by())
            with attempt_noted(suite, store, version, None, system_config, ref=ref):
                if version == "":
                    source = f"the event {event.get('name')} has nothing at `version_from`" if event else "it is empty"
                    raise ConfigError("bad_parameter", f"there is no system_version to evaluate: {source}")
                check_out(deployment.pull_steps if deployment else None, suite, store, ref, version, version_commit)
                declared = load_suite(suite)
                name, wait_s = declared.name, _seconds(store_wait) if deployment else 0
                fetch_for_baseline(deployment.pull_steps if deployment else None, baseline or declared.baseline)
                summary = _run(declared, store, options, version, system_config, wait_s)
        except Exception as error:
            return _refused(name, error)
        events.store_result(started, summary.model_dump(mode="json"))
        events.publish(summary)
        return events.final_state(summary, fail_on_block=fail_on_block)


events.outlive_lost_leases(evaluate)


def _deployment() -> DeploymentResponse | None:
    deployment_id = events.flow_run().deployment_id
    return get_client(sync_client=True).read_deployment(deployment_id) if deployment_id else None


def _run(
    suite: Suite,
    store: str | None,
    options: Options,
    version: str | None,
    config: dict[str, Any] | None,
    store_wait_s: float,
) -> Summary:
    resuming = options
    if options.fresh and suite.system.max_age is None:  # what an earlier attempt observed is fresh too
        resuming = replace(options, fresh=False, not_before=time.time())

    def attempt(has_run: bool) -> Summary:
        job = checked_job(suite, store, resuming if has_run else options, version, config)
        get_client(sync_client=True).set_flow_run_name(events.flow_run().id, events.run_name(job))
        with executor_for(job, as_tasks=True) as executor:
            return run_in_flow(job, chain.evaluate, executor)

    return with_store_retries(attempt, store_wait_s, get_run_logger().warning)


def _seconds(store_wait: str) -> float:
    try:
        return seconds(store_wait)
    except ValueError as error:
        raise ConfigError("bad_parameter", f"store_wait: {error}") from None


def _refused(name: str, error: Exception) -> State[Any]:
    """Report the error that kept the suite `name` from running, and return Prefect's Failed state.

    The error is logged, stored for a waiting `sevenlink trigger`, and sent as the event `sevenlink.run.errored`.
    """
    reason, message = error.reason if isinstance(error, SevenlinkError) else "crashed", events.error_message(error)
    result = error_result(error, reason, message)
    events.store_result(events.flow_run(), result)
    events.announce(
        events.ERRORED, name, {"suite": name, "reason": reason, "headline": message, "exit_code": result["exit_code"]}
    )
    get_run_logger().error("%s", printable(message))
    return Failed(message=message)


def _scheduled_time() -> float | None:
    """Return the time at which a scheduled run was due, or None for any other run.

    A retry keeps the same time, and so reuses the calls of the first attempt.
    """
    started = events.flow_run()
    return started.expected_start_time.timestamp() if started.auto_scheduled and started.expected_start_time else None


def _origin(deployment: DeploymentResponse | None, event: dict[str, str] | None, ref: str | None) -> dict[str, Any]:
    started, origin = events.flow_run(), dict[str, Any]()
    if deployment:
        origin |= {"deployment": deployment.name, "deployment_id": str(deployment.id)}
    if ref is not None:
        origin["ref"] = ref
    if started.auto_scheduled and started.expected_start_time:
        origin["trigger"] = {"type": "schedule", "due_at": started.expected_start_time.isoformat()}
    elif event:
        origin["trigger"] = {"type": "event", "event": event.get("name"), "event_id": event.get("id")}
    return origin


def with_store_retries(attempt: Callable[[bool], Summary], wait_s: float, log: Callable[[str], None]) -> Summary:
    """Call `attempt`, retry it with growing pauses while the store is unavailable, and return its last summary.

    The pauses add up to at most `wait_s`; after that the last error is raised, or the last summary returned. `attempt`
    is passed True if an earlier attempt returned a summary, so that it can resume from the cache. Prefect's own retries
    are not used, since they would repeat a flow run after any failure.
    """
    pause, has_run = _FIRST_PAUSE_S, False
    while True:
        try:
            summary, has_run = attempt(has_run), True
        except SevenlinkError as error:
            if error.reason not in _RETRIED_REASONS or pause > wait_s or _is_lasting(error):
                raise
            problem = error.message
        else:
            if summary.reason not in _RETRIED_REASONS or pause > wait_s:
                return summary
            problem = summary.message or ""
        log(f"The store is unavailable; trying again in {pause} s. {problem}")
        time.sleep(pause)
        wait_s, pause = wait_s - pause, min(2 * pause, _LONGEST_PAUSE_S)


def _is_lasting(error: BaseException | None) -> bool:
    """Return whether the error shows that the store's credentials or path are wrong, which no retry would cure."""
    while error is not None:
        if isinstance(error, PermissionError | FileNotFoundError | NotADirectoryError):
            return True
        error = error.__cause__ or error.__context__
    return False
