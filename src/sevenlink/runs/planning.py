"""Reads a dry run: which links would run, why, and how many calls that is. Quotas are checked on the same count."""

from collections.abc import Iterator, Mapping
from typing import Any

from sevenlink.calls.stage import NOT_RUN
from sevenlink.core.values import count
from sevenlink.engine.job import Job
from sevenlink.engine.state import RunState
from sevenlink.errors import ConfigError
from sevenlink.records.spec import Spec
from sevenlink.store import case_cache, register
from sevenlink.store.nodes import Node, records_of
from sevenlink.store.objects import Store
from sevenlink.suite.models import Quota
from sevenlink.vocabulary import LINKS

COVERAGE = (
    "Fingerprints cover the suite's settings, your own modules, the packages that they load, and the files and "
    "environment variables that Python code reads. What native code, another process or a server reads is only "
    "spot-checked: name it in depends_on."
)


def needed(job: Job, nodes: Mapping[str, Node]) -> dict[str, int]:
    """The calls that a dry run left undone. Evaluators' are an upper bound while outputs are unknown."""
    system = nodes["observe"].facts["errors"].get(NOT_RUN, 0)
    counts = {name: each["not_run"] for name, each in nodes["measure"].facts["counts"].items()}
    paid = system * any(stage.paid for stage in job.stages.values())
    return {
        "system": system,
        "evaluators": sum(counts.values()),
        "paid": paid + sum(n for name, n in counts.items() if job.scorers[name].paid),
    }


def check_quota(store: Store, suite: str, quota: Quota, paid: int, so_far: int = 0) -> None:
    """`so_far` are the calls that this run has made, and that the month has counted."""
    if quota.calls_per_run is not None and so_far + paid > quota.calls_per_run:
        raise ConfigError(
            "quota_calls_per_run",
            f"the run would make {count(so_far + paid, 'call')}, and quota.calls_per_run is {quota.calls_per_run:,}",
        )
    if (
        quota.calls_per_month is not None
        and paid
        and paid + (used := case_cache.calls_this_month(store, suite)) > quota.calls_per_month
    ):
        message = (
            f"the run would make {count(paid, 'call')} on top of this month's {used:,}, "
            f"and quota.calls_per_month is {quota.calls_per_month:,}"
        )
        raise ConfigError("quota_calls_per_month", message)


def plan(job: Job, spec: Spec, state: RunState, nodes: Mapping[str, Node]) -> dict[str, Any]:
    from sevenlink.analysis.outlook import outlook
    from sevenlink.analysis.scores import Scores

    before = {node["link"]: node for node in register.previous(job.store, job.name, job.variant).get("nodes", [])}
    links, todo = [], needed(job, nodes)
    for link in LINKS:
        node = nodes.get(link)
        if link == "bundle":
            why = ["it is written for every run"]
        elif node is None:
            why = ["the scores may change"]
        else:
            why = [] if node.cached else _why(state, node.describe(), before.get(link))
        links.append({"link": link, "key": node and node.key, "cached": bool(node and node.cached), "why": why})
    return {
        "suite": job.name,
        "variant": job.variant,
        "cases": len(job.given["cases"]),
        "links": links,
        "calls": {
            party: {"made": todo[party], **{each: state.calls[party][each] for each in ("reused", "checked")}}
            for party in ("system", "evaluators")
        },
        "rules": outlook(Scores(spec, {**job.given, **records_of(nodes.values())})),
        "warnings": state.warnings,
        "coverage": COVERAGE,
    }


def _why(state: RunState, now: dict[str, Any], then: dict[str, Any] | None) -> list[str]:
    stale = sorted(state.stale[now["link"]])
    if then is None:
        return stale or ["no run of this suite has finished it in this store"]
    old, new = (dict(_leaves(node["config"])) for node in (then, now))
    why = [f"{name} changed" for name in sorted(old.keys() | new.keys()) if old.get(name) != new.get(name)]
    inputs = [
        name
        for name in now["inputs"].keys() | then["inputs"].keys()
        if now["inputs"].get(name) != then["inputs"].get(name)
    ]
    why += ["the cases changed" if name == "cases" else f"the {name} record changes" for name in sorted(inputs)]
    if missing := sum(then["facts"].get("errors", {}).values()):
        why.append(f"{count(missing, 'case')} had no output last time")
    return [*stale, *why] or ["some results were missing last time, or are no longer in the cache"]


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        value = {
            item.get("id") or item.get("name") or item.get("criterion") or str(i): item for i, item in enumerate(value)
        }
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, f"{name} {key}".strip())
    else:
        yield name, value
