"""Work out which links a run would execute, why, and how many calls they would make, without making any call.

The input is a dry run, which goes through the links using only the cache. `sevenlink plan` prints the result, and the
check of quotas uses the same count of calls.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from sevenlink.calls.stage import NOT_RUN, Stage
from sevenlink.core.values import count
from sevenlink.engine.job import Job
from sevenlink.engine.state import RunState
from sevenlink.records.spec import Spec
from sevenlink.store import register
from sevenlink.store.nodes import Node, NodeFacts, records_of
from sevenlink.vocabulary import LINKS

COVERAGE = (
    "Results of your code are reused only if its settings, the project's files, the packages and the environment are "
    "unchanged, the code is self-contained or the suite gives max_age, and they are younger than max_age (12h)."
)


def needed(job: Job, nodes: Mapping[str, Node]) -> dict[str, int]:
    """Return how many system, evaluator and paid calls the real run would make, given a dry run's nodes.

    The count for evaluators is an upper bound while some outputs are unknown.
    """
    observed, measured = nodes["observe"].facts, nodes["measure"].facts
    return {
        "system": observed["errors"].get(NOT_RUN, 0),
        "evaluators": sum(each["not_run"] for each in measured["counts"].values()),
        "paid": paid_calls(job.stages, observed, job.scorers, measured),
    }


def paid_calls(
    stages: Mapping[str, Stage], observed: NodeFacts, scorers: Mapping[str, Stage], measured: NodeFacts
) -> int:
    """Return how many calls a real run would make that count against the suite's quota.

    `observed` and `measured` come from a dry run, and say how many calls the cache could not answer.
    """
    system = observed["errors"].get(NOT_RUN, 0) if any(stage.paid for stage in stages.values()) else 0
    return system + sum(each["not_run"] for name, each in measured["counts"].items() if scorers[name].paid)


def plan(
    job: Job, spec: Spec, state: RunState, nodes: Mapping[str, Node], of_baseline: Mapping[str, int]
) -> dict[str, Any]:
    """Return the JSON of `sevenlink plan`, from the nodes and the state of a dry run.

    `of_baseline` holds the calls that the baseline needs, as `needed` counts them.
    """
    from sevenlink.analysis.feasibility import feasibility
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
        "cases": len(job.cases),
        "rounds": job.spec.rounds and job.spec.rounds.made,
        "links": links,
        "calls": {
            party: {"made": todo[party], **{each: state.calls[party][each] for each in ("reused", "checked")}}
            for party in ("system", "evaluators")
        },
        "baseline": job.about.get("baseline_name") or job.about.get("baseline"),
        "baseline_calls": {party: of_baseline.get(party, 0) for party in ("system", "evaluators")},
        "estimate": _estimate(before, nodes, of_baseline.get("system", 0)),
        "rules": feasibility(Scores(spec, {**job.given.records(), **records_of(nodes.values())})),
        "warnings": state.warnings,
        "coverage": COVERAGE,
    }


def _estimate(before: Mapping[str, Any], nodes: Mapping[str, Node], of_baseline: int) -> dict[str, float] | None:
    """Estimate the tokens and cost of the calls that a run would make, from the averages of the suite's last run.

    The result is None if the last run reported no usage. Model calls that would be replayed for free are included,
    because only a real run can tell which those are.
    """
    observed, measured = (before.get(link, {}).get("facts", {}) for link in ("observe", "measure"))
    answers = sum(observed.get("first_made_by", {}).values())
    todo = nodes["observe"].facts["errors"].get(NOT_RUN, 0) + of_baseline
    parts = [(todo, observed.get("tokens", 0) / answers, observed.get("cost", 0) / answers)] if answers else []
    counts = nodes["measure"].facts["counts"]
    means = measured.get("means", {})
    parts += [(counts[name]["not_run"], tokens, cost) for name, (tokens, cost) in means.items() if name in counts]
    if not any(tokens or cost for _, tokens, cost in parts):
        return None
    return {
        "tokens": round(sum(calls * tokens for calls, tokens, _ in parts)),
        "cost": sum(calls * cost for calls, _, cost in parts),
    }


def _why(state: RunState, now: dict[str, Any], then: dict[str, Any] | None) -> list[str]:
    stale = [
        why if now["link"] == "observe" else f"{owner[0].lower()}{owner[1:]}: {why}"
        for owner, why in state.stale[now["link"]].items()
    ]
    if then is None:
        return stale or ["no run of this suite has finished it in this store"]
    old, new = (dict(_leaves(node["config"])) for node in (then, now))
    differing = [name for name in sorted(old.keys() | new.keys()) if old.get(name) != new.get(name)]
    why = [f"{name} changed" for name in differing if not any(name.partition(" ")[2] in each for each in stale)]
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
