"""Reads a dry run: which links would run, why, and how many calls that is. Quotas are checked on the same count."""

from collections.abc import Iterator
from typing import Any

from sevenlink.calls.stage import NOT_RUN
from sevenlink.core.values import count
from sevenlink.engine.run import Run
from sevenlink.errors import ConfigError
from sevenlink.store import case_cache, register
from sevenlink.vocabulary import LINKS

COVERAGE = (
    "Fingerprints cover the suite's settings, your own modules, the versions of the packages that they import, and the "
    "files that Python code reads. They cannot see environment variables or what native code reads: use depends_on."
)


def needed(run: Run) -> dict[str, int]:
    """The calls that a dry run left undone. Evaluators' are an upper bound while outputs are unknown."""
    system = run.nodes["observe"].facts["errors"].get(NOT_RUN, 0)
    counts = {name: each["not_run"] for name, each in run.nodes["measure"].facts["counts"].items()}
    paid = system * any(stage.paid for stage in run.stages.values())
    return {
        "system": system,
        "evaluators": sum(counts.values()),
        "paid": paid + sum(n for name, n in counts.items() if run.scorers[name].paid),
    }


def check_quota(run: Run, paid: int) -> None:
    quota = run.declared().quota
    if quota.calls_per_run is not None and paid > quota.calls_per_run:
        raise ConfigError(
            "quota_calls_per_run",
            f"the run would make {count(paid, 'call')}, and quota.calls_per_run is {quota.calls_per_run:,}",
        )
    if (
        quota.calls_per_month is not None
        and paid
        and paid + (used := case_cache.calls_this_month(run.store, run.name)) > quota.calls_per_month
    ):
        message = (
            f"the run would make {count(paid, 'call')} on top of this month's {used:,}, "
            f"and quota.calls_per_month is {quota.calls_per_month:,}"
        )
        raise ConfigError("quota_calls_per_month", message)


def plan(run: Run) -> dict[str, Any]:
    from sevenlink.analysis.outlook import outlook
    from sevenlink.analysis.scores import Scores

    before = {node["link"]: node for node in register.previous(run.store, run.name).get("nodes", [])}
    links, todo = [], needed(run)
    for link in LINKS:
        node = run.nodes.get(link)
        if link == "bundle":
            why = ["it is written for every run"]
        elif node is None:
            why = ["the scores may change"]
        else:
            why = [] if node.cached else _why(run, node.describe(), before.get(link))
        links.append({"link": link, "key": node and node.key, "cached": bool(node and node.cached), "why": why})
    return {
        "suite": run.name,
        "cases": len(run.given["cases"]),
        "links": links,
        "calls": {
            party: {"made": todo[party], "reused": run.calls[party]["reused"]} for party in ("system", "evaluators")
        },
        "rules": outlook(Scores(run.spec, run.records)),
        "warnings": run.warnings,
        "coverage": COVERAGE,
    }


def _why(run: Run, now: dict[str, Any], then: dict[str, Any] | None) -> list[str]:
    stale = sorted(run.stale[now["link"]])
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
