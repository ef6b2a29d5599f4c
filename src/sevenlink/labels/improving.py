"""Tries an edited rubric on people's labels, and keeps the labels that it was tuned on from vouching for it."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from sevenlink.analysis.judges.validation import Validation
from sevenlink.core import limits
from sevenlink.engine.state import Progress, RunState
from sevenlink.errors import ConfigError
from sevenlink.evaluators.judge import WithRubric
from sevenlink.labels.asking import judge_labels
from sevenlink.labels.outputs import Judged
from sevenlink.labels.validating import pairs_of, spent
from sevenlink.records.disagreement import disagreement, disagrees
from sevenlink.store.answers import Label
from sevenlink.store.judge_history import save_shown
from sevenlink.store.labels import bounded, validation_record


def try_rubric(
    judged: Judged, rubric: str | None, progress: Callable[[Progress], None], *, this_run_only: bool
) -> dict[str, Any]:
    """Return every disagreement whole and, given an edited `rubric`, what that fixes and breaks on the same labels.

    No validation is stored.
    """
    state, criterion, judge = RunState(), judged.criterion, judged.evaluator
    state.listeners.append(progress)
    if rubric is not None:
        if not isinstance(judge, WithRubric):
            raise ConfigError("no_rubric", f"the judge of {criterion.name} has no rubric of yours to edit")
        rubric = rubric.replace("\r\n", "\n").strip()
        if not rubric or len(rubric.encode(errors="replace")) > limits.SUITE_BYTES:
            raise ConfigError(
                "bad_rubric", f"a rubric needs some text, and at most {limits.SUITE_BYTES // limits.MB} MB"
            )
    before = pairs_of(judged, state, this_run_only=this_run_only).rows
    before = [pair for pair in before if not pair["is_unsettled"]]
    if not before:
        raise ConfigError(
            "no_labels", f"there are no labels of {criterion.name} to try a rubric on. Label a sample first"
        )
    tried, after = {judged.rubric: before}, before
    if rubric is not None and judge:
        edited = judge.model_copy(update={"rubric_text": rubric})
        after = tried[rubric] = judge_labels(judged, edited, state, before, "The edited rubric was not tried.")
    for text, pairs in tried.items():
        if text:
            shown = (pair["content"] for pair in pairs if disagrees(pair))
            save_shown(judged.store, judged.suite, criterion, text, (pair["content"] for pair in pairs), shown)
    changes = list(zip(before, after))
    return judged.describe() | {
        "labels": len(before),
        "is_edited": rubric is not None,
        "confidence_level": judged.spec.confidence_level,
        "before": _agreement(judged, before),
        "after": _agreement(judged, after),
        "fixed": [disagreement(new) for old, new in changes if _agrees(new) and not _agrees(old)],
        "broke": [disagreement(new) for old, new in changes if _agrees(old) and not _agrees(new)],
        "disagreements": [disagreement(new) for old, new in changes if disagrees(new) and not _agrees(old)],
        **spent(state),
    }


def _agrees(pair: Label) -> bool:
    return pair["verdict"] is not None and not disagrees(pair)


def _agreement(judged: Judged, pairs: list[Label]) -> dict[str, Any]:
    record = validation_record(bounded(pair, judged.criterion) for pair in pairs)
    return asdict(Validation(record, judged.criterion.name).agreement(judged.spec.whole_alpha).agreement)
