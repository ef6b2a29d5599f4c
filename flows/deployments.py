"""Suites as Prefect deployments: served from this process, or registered for a work pool's workers."""

import asyncio
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from prefect import get_client
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.events import DeploymentEventTrigger
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.types.entrypoint import EntrypointType

from sevenlink.core.secrets import public_url
from sevenlink.errors import ConfigError, nearest
from sevenlink.flows.cluster import LOCAL
from sevenlink.flows.evaluate import evaluate
from sevenlink.store.objects import Folder
from sevenlink.suite.deployment import Trigger
from sevenlink.suite.file import load_suite
from sevenlink.suite.models import Suite


class Declared(NamedTuple):
    suite: Suite
    deployment: RunnerDeployment
    known: DeploymentResponse | None  # what Prefect has under this name so far

    def describe(self) -> dict[str, Any]:
        earlier = (self.known and self.known.parameters) or {}
        return {
            "deployment": self.deployment.full_name,
            "schedule": self.suite.schedule and self.suite.schedule.model_dump(),
            "triggers": [trigger.event for trigger in self.suite.triggers],
            "parameters": self.deployment.parameters,
            "replaces": {name: was for name, was in earlier.items() if was != self.deployment.parameters.get(name)},
        }


def declare(paths: Sequence[str], store: Folder, sign_key: str | None, dask: str | None) -> list[Declared]:
    """A deployment per suite, not yet registered. Its parameters are references, and hold no secret."""
    if public_url(store.location) != store.location:
        raise ConfigError(
            "secret_in_store_url",
            "Prefect would keep the store's URL, which has credentials or a query. Give those in the environment.",
        )
    if sign_key and "PRIVATE KEY" in sign_key:
        raise ConfigError(
            "bad_key", "Prefect would keep the key's text. Give its path, or set SEVENLINK_SIGN_KEY where runs happen."
        )
    if dask and dask != LOCAL and ":" not in dask:
        raise ConfigError("usage", f"--dask takes `{LOCAL}` or an address such as tcp://scheduler:8786, not {dask!r}")
    shared = {"store": store.location, "sign_key": sign_key and str(Path(sign_key).absolute()), "dask": dask}
    declared: dict[str, Declared] = {}
    for path in paths:
        suite = load_suite(path)
        if suite.name in declared:
            raise ConfigError("duplicate_suite", f"{path}: another of these suites is also named {suite.name!r}")
        parameters = {"suite": str(Path(path).absolute())} | {name: value for name, value in shared.items() if value}
        deployment = RunnerDeployment.from_flow(
            evaluate,
            suite.name,
            schedules=_schedules(suite, path),
            triggers=[_trigger(suite, trigger) for trigger in suite.triggers],
            parameters=parameters,
            concurrency_limit=1,
            paused=False,
            description=f"Evaluates the suite {suite.name}.",
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        declared[suite.name] = Declared(suite, deployment, _known(deployment))
    return list(declared.values())


def _schedules(suite: Suite, path: str) -> list[Any]:
    if suite.schedule is None:
        return []
    try:
        return [CronSchedule(cron=suite.schedule.cron, timezone=suite.schedule.timezone)]
    except ValueError:
        raise ConfigError(
            "invalid_suite",
            f'{path}: schedule.cron: Prefect cannot read {suite.schedule.cron!r}. Write it like "0 2 * * *".',
        ) from None


def _trigger(suite: Suite, trigger: Trigger) -> DeploymentEventTrigger:
    """The event fills in these three parameters and no other, so it cannot choose code, paths or the store."""
    parameters: dict[str, Any] = {"event": {"name": _text("event.event"), "id": _text("event.id")}}
    if trigger.version_from:
        parameters["system_version"] = _text(_lookup(trigger.version_from))
    if isinstance(trigger.config_from, str):
        parameters["system_config"] = _json(f"{_lookup(trigger.config_from)} | default(none)")
    elif trigger.config_from:
        pairs = ", ".join(f"[{json.dumps(name)}, {_lookup(path)}]" for name, path in trigger.config_from.items())
        parameters["system_config"] = _json(f"dict([{pairs}] | selectattr(1, 'defined'))")
    return DeploymentEventTrigger(
        name=f"Evaluate {suite.name} on {trigger.event}",
        expect={trigger.event},
        match=dict(trigger.match),
        parameters=parameters,
    )


def _lookup(path: str) -> str:
    """A path in the event as a Jinja expression. A resource's labels are flat, and have dots of their own."""
    root, _, rest = path.partition(".")
    keys = [rest] if root == "resource" else rest.split(".") if rest else []
    return f"event.{root}" + "".join(f"[{int(key) if key.isdecimal() else json.dumps(key)}]" for key in keys)


def _text(expression: str) -> dict[str, Any]:
    """Empty where the event has no such value, or null."""
    return {"__prefect_kind": "jinja", "template": f"{{{{ {expression} if {expression} is not none }}}}"}


def _json(expression: str) -> dict[str, Any]:
    return {
        "__prefect_kind": "json",
        "value": {"__prefect_kind": "jinja", "template": f"{{{{ {expression} | tojson }}}}"},
    }


def _known(deployment: RunnerDeployment) -> DeploymentResponse | None:
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        return client.read_deployment_by_name(deployment.full_name)
    return None


def _drop_schedules(declared: Sequence[Declared]) -> None:
    """Prefect keeps a deployment's schedules when an update has none, but the suite file is the authority."""
    with get_client(sync_client=True) as client:
        for _, deployment, known in declared:
            if known and not deployment.schedules:
                for schedule in known.schedules:
                    client.delete_deployment_schedule(known.id, schedule.id)


def deploy(declared: Sequence[Declared], work_pool: str) -> None:
    with get_client(sync_client=True) as client:
        try:
            client.read_work_pool(work_pool)
        except ObjectNotFound:
            raise ConfigError(
                "work_pool_not_found",
                f"Prefect has no work pool {work_pool!r}. "
                f"{nearest(work_pool, [pool.name for pool in client.read_work_pools()])} "
                f"To make it: prefect work-pool create {work_pool} --type process",
            ) from None
    _drop_schedules(declared)
    for each in declared:
        each.deployment.apply(work_pool_name=work_pool, _sync=True)  # type: ignore[call-arg]


def serve(declared: Sequence[Declared], ready: Callable[[], None]) -> None:
    """Run what falls due, each run in a process of its own, until SIGINT or SIGTERM. That pauses the schedules."""

    async def main() -> None:
        runner = Runner(name="sevenlink")
        for each in declared:
            await runner.aadd_deployment(each.deployment)
        ready()
        await runner.start()

    _drop_schedules(declared)
    with suppress(KeyboardInterrupt):
        asyncio.run(main())
