"""Turn suites into Prefect deployments, and serve or register them."""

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
from prefect.runner.storage import GitRepository
from prefect.types.entrypoint import EntrypointType

from sevenlink.core.secrets import public_url
from sevenlink.errors import ConfigError, nearest
from sevenlink.evidence.keys import public_keys, public_pem
from sevenlink.flows.cluster import LOCAL
from sevenlink.flows.evaluate import evaluate
from sevenlink.flows.git_checkout import clone_step
from sevenlink.runs.deploy_checks import Located, Repository
from sevenlink.store.objects import Folder, slug
from sevenlink.suite.models import Suite, Trigger

_OUR_CLONE_INPUTS = {"repository", "branch", "clone_directory_name"}


def event_trigger(suite: Suite, trigger: Trigger) -> DeploymentEventTrigger:
    """Convert a suite's trigger to a Prefect trigger, with templates that fill in the run's parameters.

    The event supplies only `event`, `system_version` and `system_config`, so it cannot choose code, paths or the store.
    """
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
    """Convert a dotted path in a Prefect event to a Jinja expression.

    `payload.a.b` becomes `event.payload["a"]["b"]`. But `resource.a.b` becomes `event.resource["a.b"]`, because a
    resource is a flat mapping whose keys contain dots.
    """
    root, _, rest = path.partition(".")
    keys = [rest] if root == "resource" else rest.split(".") if rest else []
    return f"event.{root}" + "".join(f"[{int(key) if key.isdecimal() else json.dumps(key)}]" for key in keys)


def _text(expression: str) -> dict[str, Any]:
    """Return a Prefect template that renders the expression as text, which is empty if the value is missing or null."""
    return {"__prefect_kind": "jinja", "template": f"{{{{ {expression} if {expression} is not none }}}}"}


def _json(expression: str) -> dict[str, Any]:
    return {
        "__prefect_kind": "json",
        "value": {"__prefect_kind": "jinja", "template": f"{{{{ {expression} | tojson }}}}"},
    }


class Declared(NamedTuple):
    """A suite's deployment before it is registered, with any deployment that Prefect already has under its name."""

    suite: Suite
    deployment: RunnerDeployment
    repository: Repository | None
    known: DeploymentResponse | None  # what Prefect has under this name so far
    earlier_events: set[str]
    warnings: tuple[str, ...]

    def describe(self) -> dict[str, Any]:
        earlier = (self.known and self.known.parameters) or {}
        return {
            "deployment": self.deployment.full_name,
            "schedule": self.suite.schedule and self.suite.schedule.model_dump(),
            "triggers": [trigger.event for trigger in self.suite.triggers],
            "parameters": self.deployment.parameters,
            "git": self.repository and self.repository._asdict(),
            "replaces": {name: was for name, was in earlier.items() if was != self.deployment.parameters.get(name)},
            "warnings": list(self.warnings),
        }


def declare(
    suites: Sequence[Located],
    store: Folder | None,
    sign_key: str | None,
    dask: str | None,
    repository: Repository | None = None,
    *,
    replace: bool = False,
    trust: Sequence[str] = (),
) -> list[Declared]:
    """Build a Prefect deployment for each suite, without registering it.

    Prefect stores a deployment's parameters, so ConfigError is raised for a store URL with credentials or a private
    key's text. It is also raised for two suites of one name and, without `replace`, if an existing deployment would
    lose its pull steps. `store`, `sign_key` (a path) and `dask` become parameters of every deployment. `repository` is
    what workers clone, and `trust` has the public keys that runs are to accept.
    """
    if store and public_url(store.location) != store.location:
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
    shared = {"store": store and store.location, "sign_key": sign_key and str(Path(sign_key).absolute()), "dask": dask}
    trusted = [public_pem(key) for key in public_keys(trust)]  # as text, so that workers need no such files
    declared: dict[str, Declared] = {}
    for suite, path, warnings in suites:
        if suite.name in declared:
            raise ConfigError("duplicate_suite", f"{path}: another of these suites is also named {suite.name!r}")
        deployment = RunnerDeployment.from_flow(
            evaluate,
            suite.name,
            schedules=_schedules(suite, path),
            triggers=[event_trigger(suite, trigger) for trigger in suite.triggers],
            parameters={"suite": path}
            | {name: value for name, value in (shared | {"trust": trusted}).items() if value},
            concurrency_limit=1,
            paused=False,
            description=f"Evaluates the suite {suite.name}.",
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        if repository:  # a folder per suite, since a run moves its clone to its own ref, and workers may keep clones
            deployment.storage = GitRepository(
                repository.url, name=f"sevenlink-{slug(suite.name)}", branch=repository.branch
            )
        if known := _known(deployment):
            warnings += tuple(_lost_pull_steps(known, repository, replace))
        declared[suite.name] = Declared(suite, deployment, repository, known, _trigger_events(known), warnings)
    return list(declared.values())


def _lost_pull_steps(known: DeploymentResponse, repository: Repository | None, replace: bool) -> list[str]:
    """Return warnings about the pull steps (a worker's set-up commands) that redeploying `known` would replace.

    A plain `git clone` step may always be replaced by a clone of `repository`. Any other loss raises ConfigError unless
    `replace` is set, since the steps may supply credentials or packages.
    """
    if not (steps := known.pull_steps):
        return []
    clone = {name: value for name, value in (clone_step(steps) or {}).items() if value}
    if repository and len(steps) == 1 and clone and clone.keys() <= _OUR_CLONE_INPUTS:
        url, branch = clone["repository"], clone.get("branch")
        was = f"It was cloned from {public_url(url)} ({branch or 'its default branch'}), which this replaces."
        return [] if (url, branch) == repository else [was]
    names = ", ".join(name.rpartition(".")[2] for step in steps for name in step)
    if not replace:
        keep = "Deploy it the way that it was made" + ("" if repository else ", such as with `deploy --git URL`")
        raise ConfigError(
            "has_pull_steps",
            f"evaluate/{known.name} has pull steps ({names}), which this would remove. {keep}; or add --replace.",
        )
    return [f"Its pull steps ({names}) are removed."]


def _trigger_events(known: DeploymentResponse | None) -> set[str]:
    """Return the names of the events that now start a deployment, through its own triggers or any other automation.

    The set is empty if `known` is None, which means that the deployment does not exist yet.
    """
    if known is None:
        return set()
    with get_client(sync_client=True) as client:
        automations = client.read_resource_related_automations(f"prefect.deployment.{known.id}")
    return {event for each in automations for event in getattr(each.trigger, "expect", None) or [each.name]}


def _describe(registered: Declared) -> dict[str, Any]:
    """Describe a deployment after it was registered, with a warning for each trigger or schedule that it lost.

    Prefect does not say which automations are a deployment's own, so the losses can be seen only afterwards.
    """
    known, described = registered.known, registered.describe()
    lost = [f"trigger on {event}" for event in sorted(registered.earlier_events - _trigger_events(known))]
    if known and known.schedules and not registered.suite.schedule:
        lost.append("schedule")
    described["warnings"] += [f"Its {each} is removed, since the suite does not declare it." for each in lost]
    return described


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


def _known(deployment: RunnerDeployment) -> DeploymentResponse | None:
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        return client.read_deployment_by_name(deployment.full_name)
    return None


def _drop_schedules(declared: Sequence[Declared]) -> None:
    """Delete the schedules of deployments whose suite no longer declares one, which Prefect would otherwise keep."""
    with get_client(sync_client=True) as client:
        for each in declared:
            if each.known and not each.deployment.schedules:
                for schedule in each.known.schedules:
                    client.delete_deployment_schedule(each.known.id, schedule.id)


def deploy(declared: Sequence[Declared], work_pool: str) -> list[dict[str, Any]]:
    """Register the deployments for an existing work pool, and return a description of each.

    A schedule that a suite no longer declares is deleted. Raise ConfigError if there is no such work pool.
    """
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
    return [_describe(each) for each in declared]


def serve(declared: Sequence[Declared], ready: Callable[[list[dict[str, Any]]], None]) -> list[dict[str, Any]]:
    """Register the deployments and execute their flow runs on this machine, until SIGINT or SIGTERM.

    Once they are registered, `ready` is called with a description of each, and the same list is returned at the end.
    Each flow run gets a process of its own. Stopping pauses the schedules. A schedule that a suite no longer declares
    is deleted.
    """
    served: list[dict[str, Any]] = []

    async def main() -> None:
        runner = Runner(name="sevenlink")
        for each in declared:
            await runner.aadd_deployment(each.deployment)
        served.extend(map(_describe, declared))
        ready(served)
        await runner.start()

    _drop_schedules(declared)
    with suppress(KeyboardInterrupt):
        asyncio.run(main())
    return served
