"""Prepares a diagnosis that undoes the changes since the git baseline, and tells which cases recovered."""

from dataclasses import dataclass, replace

import numpy as np

from sevenlink.analysis.compare import Pairs
from sevenlink.analysis.interventions import REVERT
from sevenlink.analysis.scores import Scores
from sevenlink.core.git import GitError, resolved, top_folder
from sevenlink.engine.job import GitBaseline, Job, Options
from sevenlink.errors import ConfigError
from sevenlink.evidence.bundle import Bundle
from sevenlink.records.record import Record
from sevenlink.records.spec import Criterion
from sevenlink.runs.diagnosis import diagnosis_job, selected, suite_as_run
from sevenlink.store import register
from sevenlink.store.objects import Store
from sevenlink.summary import Change
from sevenlink.vocabulary import GIT_PREFIX


@dataclass(frozen=True)
class Reverting:
    """The facts about a run that are needed to undo its changes one by one, in `diagnose --intervention revert`."""

    baseline: GitBaseline
    all_cases: Record
    replicates: int
    midway: dict[str, float]  # for each case that got worse, the score halfway back to the baseline's
    read: list[Change]  # the changes that the system is known to have read


def prepare_revert(
    store: Store, bundle: Bundle, criterion: str | None, file: str | None, options: Options
) -> tuple[Job, Reverting]:
    """Return the job for a diagnosis that undoes changes since the git baseline, and the facts needed to undo them.

    The job has the cases that got worse in `criterion` or, if that is None, in the criterion in which most did. `file`
    names the suite file, if it is not where the run had it. Raise ConfigError if the run was not compared with a commit
    that the repository has, if no case got worse, or if the system is `recorded` or has changed since the run.
    """
    summary, spec = bundle.summary(), bundle.spec()
    if not (summary.baseline and (summary.baseline_name or "").startswith(GIT_PREFIX)):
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
        top = top_folder(suite.root)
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
    """Return, by case id, whether the case's new score regained more than half of what it lost against the baseline.

    `measure` has the new scores of `cases`, and a case's score is the mean of its replicates. The value is None for a
    case that was not measured in every replicate.
    """
    (criterion,), scores = job.spec.criteria, Scores(job.spec, {"cases": cases, "measure": measure})
    means, sign = scores.series(criterion.name).values.mean(axis=1), -1 if criterion.lower_is_better else 1
    return {
        case_id: None if np.isnan(mean) else bool(sign * (mean - reverting.midway[case_id]) > 0)
        for case_id, mean in zip(scores.ids.to_pylist(), means)
    }
