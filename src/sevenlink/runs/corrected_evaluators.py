"""Let a stored run's scores still serve after an evaluator was corrected, if the correction changes none of them."""

import os
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from sevenlink.calls.stage import Args, CallError, Stage
from sevenlink.core.values import digest
from sevenlink.engine.job import Job
from sevenlink.errors import ConfigError
from sevenlink.evaluators import AnyEvaluator, reading
from sevenlink.evaluators.base import Evaluator
from sevenlink.records.record import Records
from sevenlink.records.spec import Criterion
from sevenlink.usercode.project import Project


def baseline_criteria(job: Job, criteria: tuple[Criterion, ...], records: Records) -> tuple[Criterion, ...]:
    """Return the baseline's criteria, updated to the job's evaluator versions wherever that changes no score."""
    ours = {each.name: each.fingerprint for each in job.spec.criteria}

    def forward(criterion: Criterion) -> Criterion:
        if ours.get(criterion.name, criterion.fingerprint) == criterion.fingerprint:
            return criterion
        found = _scorer(job, criterion.name)
        is_ours = found and found[1].scope == ours[criterion.name]  # a stored run may be of an earlier version too
        return brought_forward(criterion, *found, records) if found and is_ours else criterion

    return tuple(map(forward, criteria))


def _scorer(job: Job, name: str) -> tuple[Evaluator, Stage] | None:
    """Return the evaluator and the scoring stage of the named criterion, or None if they are not available.

    They come from the job's suite or, if the job decides again on a stored run, from the suite in that run's bundle.
    """
    if job.suite and name in job.scorers:
        return next(each for each in job.suite.evaluators if each.criterion == name), job.scorers[name]
    for settings in job.documents.get("suite", {}).get("evaluators", ()):
        if settings.get("criterion") == name:
            with suppress(ValidationError, ConfigError):
                evaluator: Evaluator = TypeAdapter(AnyEvaluator).validate_python(settings)
                return (evaluator, evaluator.stage(Project(Path(os.devnull)))) if evaluator.is_recomputable else None
    return None


def brought_forward(criterion: Criterion, evaluator: Evaluator, stage: Stage, records: Records) -> Criterion:
    """Give a stored criterion today's fingerprint, if only the evaluator's version differs and no score changes."""
    earlier = {digest(stage.parts | {"evaluator version": version}) for version in range(1, evaluator.version)}
    if not evaluator.is_recomputable or criterion.fingerprint not in earlier:
        return criterion
    rows = (row[1:] for row in records["measure"].rows("criterion", "status", "score") if row[0] == criterion.name)
    outcomes = bytearray()
    for job, stored in zip(reading.jobs(evaluator, records, outcomes), rows):
        if stored != (_scored(stage, job) if job else reading.uncalled(evaluator, outcomes[-1])[:2]):
            return criterion
    return criterion.model_copy(update={"fingerprint": stage.scope})


def _scored(stage: Stage, job: Args) -> tuple[str, float | None]:
    try:
        return "observed", stage.call(*job).score
    except (CallError, RecursionError):
        return "missing", None
