"""Prepare a diagnosis that puts a run's changes back, and search for the changes without which its cases recover."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sevenlink.analysis.compare import Pairs
from sevenlink.analysis.interventions import rows_of
from sevenlink.analysis.reverts import REVERT, PutBack
from sevenlink.analysis.scores import Scores
from sevenlink.core.git import GitError, git, resolved
from sevenlink.engine.job import GitBaseline, Job, Options
from sevenlink.errors import ConfigError
from sevenlink.evidence.bundle import Bundle
from sevenlink.records.record import Record
from sevenlink.records.spec import Criterion
from sevenlink.runs.diagnosis import diagnosis_job, selected, suite_as_run
from sevenlink.runs.git_baseline import PREFIX
from sevenlink.store import register
from sevenlink.store.objects import Store
from sevenlink.summary import Change


@dataclass(frozen=True)
class Reverting:
    """What a `revert` needs of its run, besides the job."""

    baseline: GitBaseline
    all_cases: Record
    replicates: int
    midway: dict[str, float]  # by case that got worse, the score halfway between the run's and the baseline's
    read: list[Change]  # the changes that the system is known to have read


def prepare_revert(
    store: Store, bundle: Bundle, criterion: str | None, file: str | None, options: Options
) -> tuple[Job, Reverting]:
    """Return the job that runs again the cases that got worse. By default the criterion is the one with the most."""
    summary, spec = bundle.summary(), bundle.spec()
    if not (summary.baseline and (summary.baseline_name or "").startswith(PREFIX)):
        advice = "Run the suite with --baseline git:main, and diagnose that run."
        raise ConfigError("no_git_baseline", f"run {summary.run_id} was not compared with a commit. {advice}")
    chosen, worse = _worse(bundle, criterion)
    suite, project = suite_as_run(store, bundle, chosen, file)
    if suite.system.recorded:
        raise ConfigError(
            "untestable", "the outputs of a `recorded` system cannot be made again with a change put back"
        )
    commit = register.read(store, register.find(store, summary.baseline))["summary"]["commit"]
    try:
        top = Path(git(suite.root, "rev-parse", "--show-toplevel")).resolve()
    except GitError as error:
        raise ConfigError("not_in_git", f"revert needs the suite in a git checkout: {error}") from None
    if not (commit and resolved(top, commit)):
        raise ConfigError("ref_not_found", f"the repository lacks the baseline's commit {commit}. Fetch it.")

    scores = Scores(spec, {name: bundle.record(name) for name in ("cases", "measure", "baseline")})
    sides = Pairs(scores).sides(spec.all_metrics()[chosen.name], slice(None))
    assert sides
    ours, theirs, paired = sides
    means = zip(scores.named(paired), (ours.values.mean(axis=1) + theirs.values.mean(axis=1)) / 2)
    midway = {case_id: float(mean) for case_id, mean in means if case_id in worse}
    counts = {"eligible": int(ours.eligible.sum()), "missing": int((ours.eligible & ~ours.complete).sum())}
    given = selected(bundle, chosen, worse, {"run_id": summary.run_id, "kind": REVERT, **counts})
    job = diagnosis_job(store, bundle, suite, chosen, replace(options, variant=summary.variant), given)
    job = replace(job, scorers={each.criterion: each.scorer(project) for each in suite.evaluators})
    replicates = spec.rounds.replicates if spec.rounds else suite.replicates
    baseline = GitBaseline(summary.baseline_name or "", top, commit)
    return job, Reverting(baseline, bundle.record("cases"), replicates, midway, summary.changes[: summary.changes_read])


def _worse(bundle: Bundle, name: str | None) -> tuple[Criterion, set[str]]:
    rows = bundle.record("compare").rows("id", "slice", "regressed")
    regressed = {metric: ids for metric, part, ids in rows if part is None and ids}
    criteria = [each for each in bundle.spec().criteria if each.name in regressed and name in (None, each.name)]
    if not criteria:
        where = f" in {name}" if name else ""
        raise ConfigError("nothing_worse", f"no case scored worse{where} than in the baseline, so none can recover")
    chosen = max(criteria, key=lambda each: len(regressed[each.name]))
    return chosen, set(regressed[chosen.name])


def recoveries(job: Job, reverting: Reverting, cases: Record, measure: Record) -> dict[str, bool | None]:
    """Return whether each case regained more than half of what it lost, or None where it was not measured."""
    (criterion,), scores = job.spec.criteria, Scores(job.spec, {"cases": cases, "measure": measure})
    means, sign = scores.series(criterion.name).values.mean(axis=1), -1 if criterion.lower_is_better else 1
    return {
        case_id: None if np.isnan(mean) else bool(sign * (mean - reverting.midway[case_id]) > 0)
        for case_id, mean in zip(scores.ids.to_pylist(), means)
    }


def only(job: Job, case_ids: list[str]) -> Record:
    return rows_of(job.cases, "cases", set(case_ids))


Recovered = Callable[[PutBack, list[str]], list[str]]
"""Puts the changes back, and returns those of the cases that recover."""


def search(changes: PutBack, cases: list[str], recovered: Recovered) -> Iterator[tuple[PutBack, list[str]]]:
    """Yield smallest sets of changes, each with the cases that recover once it is put back.

    The changes are halved on one case alone, and only the set that this finds is tried on the others.
    """

    def put_back(some: PutBack, cases: list[str]) -> list[str]:
        return recovered(tuple(each for each in changes if each in some), cases) if cases else []

    def smallest(fixed: PutBack, pool: PutBack, cases: list[str]) -> Iterator[tuple[PutBack, list[str]]]:
        """Narrow `pool` for cases that recover with it and `fixed`, and not with `fixed` alone."""
        if cases and len(pool) == 1:
            yield pool, cases
        if not cases or len(pool) == 1:
            return
        first, second = pool[: len(pool) // 2], pool[len(pool) // 2 :]
        for half in (first, second):
            found = put_back(fixed + half, cases)
            yield from smallest(fixed, half, found)
            cases = _without(cases, found)
        for of_first, some in smallest(fixed + second, first, cases):
            yield from ((of_first + of_second, each) for of_second, each in smallest(fixed + of_first, second, some))

    left = put_back(changes, cases)
    while left:
        ((likely, _),) = smallest((), changes, left[:1])
        found = [left[0], *put_back(likely, left[1:])]
        yield from ((tuple(each for each in changes if each in some), ids) for some, ids in smallest((), likely, found))
        left = _without(left, found)


def _without(cases: list[str], others: list[str]) -> list[str]:
    gone = set(others)
    return [each for each in cases if each not in gone]
