"""Work out what a run would do, by running its links from the cache alone, with no call and no write (a dry run).

`sevenlink plan` prints which links would run, why, and with how many calls. The check of quotas uses the same count.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sevenlink.calls.stage import NOT_RUN
from sevenlink.core.display import count
from sevenlink.engine import accounting
from sevenlink.engine.caller import NoCalls
from sevenlink.engine.job import Job, Options
from sevenlink.engine.link import Runner
from sevenlink.engine.state import RunState
from sevenlink.flows.baseline import BaselineSide
from sevenlink.flows.steps import Passes, Scored, Steps
from sevenlink.records.spec import Spec
from sevenlink.runs.prepare import after_rounds, possible_rounds, prepare
from sevenlink.runs.refusals import require_checked_out
from sevenlink.store import register
from sevenlink.store.choosing import override_digests
from sevenlink.store.nodes import Node, records_of
from sevenlink.store.objects import Store
from sevenlink.suite.file import as_suite
from sevenlink.suite.models import Suite
from sevenlink.suite.variants import as_variant, overridden
from sevenlink.vocabulary import LINKS

COVERAGE = (
    "Results of your code are reused only if its settings, the project's files, the packages and the environment are "
    "unchanged, the code is self-contained or the suite gives max_age, and they are younger than max_age (12h)."
)


def checked_job(
    suite: Suite | str | Path,
    store: str | Path | None,
    options: Options,
    system_version: str | None = None,
    system_config: Mapping[str, Any] | None = None,
) -> Job:
    """Return the job for a suite, with the variant, version and config applied, after checking it and its quota.

    Neither the system nor any evaluator is called. Raise ConfigError if the suite cannot run, if the version names a
    commit that is not checked out, or if the quota would be exceeded.
    """
    declared = as_suite(suite)
    declared = overridden(as_variant(declared, options.variant), system_version, system_config)
    # A variant's version may be that of a service elsewhere, such as production.
    is_commit = not options.variant and require_checked_out(declared, is_given=system_version is not None)
    job = prepare(declared, Store(store), options)
    job = job.adding(about={"version_is_commit": is_commit, "overrides": override_digests(system_config)})
    job = job.adding(about={"version_is_label": system_version is not None and not is_commit})
    check_quota(job)
    return job


def check_quota(job: Job, count_calls: Callable[[Steps], int] | None = None, *, runner: type[Runner] = Runner) -> None:
    """Raise ConfigError if a job would make more paid calls than its quota allows, as counted by a dry run.

    A job whose calls are not simply those of observe and measure, such as a diagnosis, passes its own `count_calls`.
    That function gets the dry run's steps and returns the number of calls. `runner` is the kind of Runner that makes
    the dry run. No dry run is made if the suite has no quota of calls.
    """
    quota = job.declared().quota
    if quota.settings(exclude={"cases_per_run"}):
        steps = Steps(runner(job, is_dry=True), job, NoCalls())
        accounting.check_quota(job.store, job.name, quota, (count_calls or _paid_calls)(steps))


def _paid_calls(steps: Steps) -> int:
    steps, _, of_baseline = _as_far_as_cached(steps, to_the_end=False)
    return accounting.calls_needed(steps.job, steps.runner.nodes)["paid"] + of_baseline["paid"]


def _as_far_as_cached(first: Steps, *, to_the_end: bool) -> tuple[Steps, Scored, Counter[str]]:
    """Run a job's links from the cache alone, to find out which calls a real run would still have to make.

    `first` has the job and a dry run's Runner. Return the last `Steps` that ran, its scores, and the counts of calls
    that the baseline needs.

    Observe and measure always run. The later links run only if every call was in the cache, and either `to_the_end` is
    true or the job runs in rounds. A round is one call of every case. If a needed round is not fully cached, the calls
    are counted for the greatest number of rounds that the job may make.
    """
    runner, rounds = first.runner, possible_rounds(first.job)
    passes = Passes(runner, first.job, first.executor)
    with BaselineSide(first.job, runner.state) as baseline:

        def score(steps: Steps) -> tuple[Steps, Scored]:
            observed = steps.observe()
            steps = passes.latest = baseline.compared(steps)
            return steps, steps.measure(observed)

        for each in passes if rounds else [first]:
            steps, scored = score(each)
            if any(accounting.calls_needed(steps.job, runner.nodes).values()) or baseline.needed.total():
                if rounds and steps.job.declared().replicates < rounds[-1]:
                    runner.start_over(runner.state.warnings)
                    steps, scored = score(replace(first, job=after_rounds(first.job, rounds[-1])))
                break
            if not (rounds or to_the_end):
                break
            inferred, diagnosed = steps.infer(scored), steps.diagnose(scored)
            steps.recommend(scored, diagnosed, steps.decide(scored, inferred))
    return steps, scored, baseline.needed


def plan(job: Job) -> dict[str, Any]:
    """Make a dry run of the job, and return what a real run would do and why."""
    dry = Runner(job, is_dry=True)
    steps, scored, of_baseline = _as_far_as_cached(Steps(dry, job, NoCalls()), to_the_end=True)
    return _described(steps.job, scored.spec, dry.state, dry.nodes, of_baseline)


def _described(
    job: Job, spec: Spec, state: RunState, nodes: Mapping[str, Node], of_baseline: Mapping[str, int]
) -> dict[str, Any]:
    """Return the JSON of `sevenlink plan`, from the nodes and the state of a dry run.

    `of_baseline` holds the calls that the baseline needs, as `calls_needed` counts them.
    """
    from sevenlink.analysis.feasibility import feasibility
    from sevenlink.analysis.scores import Scores

    before = {node["link"]: node for node in register.previous(job.store, job.name, job.variant).get("nodes", [])}
    links, todo = [], accounting.calls_needed(job, nodes)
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

    `before` has the descriptions of that run's nodes by link, `nodes` are the dry run's, and `of_baseline` is the
    number of calls that the baseline's system needs. The result is None if the last run reported no usage. Model calls
    that would be replayed for free are included, because only a real run can tell which those are.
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
