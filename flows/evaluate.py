"""The flow that deployments run: sevenlink.flows.evaluate:evaluate."""

from typing import Any

from prefect import flow, get_client
from prefect.client.schemas.objects import State
from prefect.states import Failed

from sevenlink.engine.job import Options
from sevenlink.errors import ConfigError, SevenlinkError, nearest
from sevenlink.flows import chain, events
from sevenlink.flows.cluster import executor_for
from sevenlink.flows.dry_run import checked_job
from sevenlink.flows.flow_body import run_in_flow
from sevenlink.suite.file import load_suite
from sevenlink.vocabulary import EXIT_CONFIG, EXIT_NO_EVIDENCE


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
) -> State[Any]:
    """Take a suite through the seven links.

    Args:
        suite: The path of the suite file, where the flow runs.
        store: A folder or fsspec URL. The default is SEVENLINK_STORE where the flow runs.
        system_version: In place of the suite's system.version. Quote one like "2.10", which as a number would be 2.1.
        system_config: Values to set in the suite's system.config. Prefect stores them, so give no secret.
        baseline: A run, a named baseline, or last-allowed.
        fresh: Observe every case again.
        sign_key: The path of a signing key, never its text. The default is SEVENLINK_SIGN_KEY where the flow runs.
        dask: The address of a Dask scheduler, or `local`.
        event: The name and id of the event that started the run. A trigger fills it in.
    """
    name = suite
    try:
        options = Options(fresh, baseline, sign_key, not_before=_scheduled_time(), origin=_origin(event), dask=dask)
        name = options.origin.get("deployment", suite)
        declared = load_suite(suite)
        name = declared.name
        if system_version == "":
            source = f"the event {event.get('name')} has nothing at `version_from`" if event else "it is empty"
            raise ConfigError("bad_parameter", f"there is no system_version to evaluate: {source}")
        version = None if system_version is None else str(system_version)
        job = checked_job(declared.asked(version, system_config), store, options)
        for key in system_config or ():
            if (known := declared.system.config) and key not in known:
                warning = f"config.{key} was set from outside, and the suite does not declare it. {nearest(key, known)}"
                job = job.adding(warnings=[warning])
        get_client(sync_client=True).set_flow_run_name(events.flow_run().id, events.run_name(job))
        with executor_for(job, as_tasks=True) as executor:
            summary = run_in_flow(job, chain.evaluate, executor)
    except Exception as error:  # nobody reads an exit code here, so a refusal must raise the alarm too
        payload = {
            "suite": name,
            "reason": error.reason if isinstance(error, SevenlinkError) else "crashed",
            "headline": events.error_message(error),
            "exit_code": EXIT_CONFIG if isinstance(error, ConfigError) else EXIT_NO_EVIDENCE,
        }
        events.announce(events.ERRORED, name, payload)
        return Failed(message=events.error_message(error))
    events.publish(summary)
    return events.final_state(summary)


def _scheduled_time() -> float | None:
    """When a scheduled run was due. A retry of it keeps that moment, and so resumes."""
    started = events.flow_run()
    return started.expected_start_time.timestamp() if started.auto_scheduled and started.expected_start_time else None


def _origin(event: dict[str, str] | None) -> dict[str, Any]:
    started, origin = events.flow_run(), dict[str, Any]()
    if started.deployment_id:
        origin["deployment"] = get_client(sync_client=True).read_deployment(started.deployment_id).name
        origin["deployment_id"] = str(started.deployment_id)
    if started.auto_scheduled and started.expected_start_time:
        origin["trigger"] = {"type": "schedule", "due_at": started.expected_start_time.isoformat()}
    elif event:
        origin["trigger"] = {"type": "event", "event": event.get("name"), "event_id": event.get("id")}
    return origin
