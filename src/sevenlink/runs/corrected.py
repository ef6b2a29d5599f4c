"""Lets a stored run still serve after one of its evaluators was corrected, where the correction changes no score."""

from sevenlink.calls.stage import Args, CallError, Stage
from sevenlink.core.values import digest
from sevenlink.evaluators import reading
from sevenlink.evaluators.base import Evaluator
from sevenlink.records.record import Records
from sevenlink.records.spec import Criterion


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
