"""Start a deployed suite, and wait for its decision."""

from collections.abc import Callable
from typing import Any

from sevenlink.core.secrets import without_credentials
from sevenlink.core.values import seconds
from sevenlink.errors import ConfigError
from sevenlink.flows.server import configured_api
from sevenlink.summary import Summary


def trigger(
    name: str,
    *,
    system_version: str | None = None,
    system_config: dict[str, Any] | None = None,
    ref: str | None = None,
    timeout: str = "1h",
    wait: bool = True,
    report: Callable[[str], None] = lambda _: None,
) -> Summary | str:
    """The run's summary or, without `wait`, the flow run's id. `report` is told what becomes of the flow run."""
    try:
        timeout_s = seconds(timeout)
    except ValueError as error:
        raise ConfigError("usage", f"--timeout: {error}") from None
    _refuse_secrets("--set", system_config)
    if not configured_api():
        raise ConfigError("no_prefect_api", "trigger needs the Prefect server of the deployment: set PREFECT_API_URL.")
    from sevenlink.flows import trigger as flow_runs

    given = {"system_version": system_version, "system_config": system_config, "ref": ref}
    run = flow_runs.start(name, {key: value for key, value in given.items() if value is not None}, is_awaited=wait)
    if not wait:
        return str(run.id)
    summary = flow_runs.wait(run, timeout_s, lambda state: report(f"The flow run {run.id} is {state}."))
    if summary.commit:
        report(f"It ran at the commit {summary.commit}{', with uncommitted changes' if summary.dirty else ''}.")
    return summary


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
