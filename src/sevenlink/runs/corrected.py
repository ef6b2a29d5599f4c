"""Lets a stored run still serve after one of its evaluators was corrected, where the correction changes no score."""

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
from sevenlink.usercode.code import Project


def baseline_criteria(job: Job, criteria: tuple[Criterion, ...], records: Records) -> tuple[Criterion, ...]:
    """The baseline's criteria, brought forward to the job's evaluators where they can be."""
    ours = {each.name: each.fingerprint for each in job.spec.criteria}

    def forward(criterion: Criterion) -> Criterion:
        if ours.get(criterion.name, criterion.fingerprint) == criterion.fingerprint:
            return criterion
        found = _scorer(job, criterion.name)
        is_ours = found and found[1].scope == ours[criterion.name]  # a stored run may be of an earlier version too
        return brought_forward(criterion, *found, records) if found and is_ours else criterion

    return tuple(map(forward, criteria))


def _scorer(job: Job, name: str) -> tuple[Evaluator, Stage] | None:
    """From the job's suite or, where it decides again on a stored run, from the suite in that run's bundle."""
    if job.suite and name in job.scorers:
        return next(each for each in job.suite.evaluators if each.criterion == name), job.scorers[name]
    for settings in job.documents.get("suite", {}).get("evaluators", ()):
        if settings.get("criterion") == name:
            with suppress(ValidationError, ConfigError):
                evaluator: Evaluator = TypeAdapter(AnyEvaluator).validate_python(settings)
                return (evaluator, evaluator.stage(Project(Path(os.devnull)))) if evaluator.is_recomputable else None
    return None


def brought_forward(criterion: Criterion, evaluator: Evaluator, stage: Stage, records: Records) -> Criterion:
    """The run's criterion under today's fingerprint, if only the version differs and every score is still the same."""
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
