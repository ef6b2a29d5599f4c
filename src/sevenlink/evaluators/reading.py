"""Gathers the arguments with which an evaluator scores each output, and says why an output is not scored."""

from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any, NamedTuple

from sevenlink.calls.stage import Args, CallError
from sevenlink.core.values import ABSENT as NO_VALUE
from sevenlink.core.values import Remembered, as_text, digest, loads, lookup
from sevenlink.evaluators.base import Evaluator
from sevenlink.records.record import Records
from sevenlink.records.where import matching, show_where

CALLED, EXCLUDED, UNOBSERVED, ABSENT, NOT_SELECTED, NO_BASELINE, UNPAIRED, IDENTICAL, NO_TRANSCRIPT = range(9)
"""The possible outcomes of an observation.

CALLED: the evaluator scores it. EXCLUDED: its case has no expected value. UNOBSERVED: the system gave no output.
ABSENT: the output lacks the evaluator's `field`. NOT_SELECTED: the case is outside the evaluator's `where`.
NO_BASELINE, UNPAIRED and IDENTICAL: the evaluator reads the baseline, but the run has none, the baseline has no output
for the case, or both outputs are the same. NO_TRANSCRIPT: the evaluator reads the transcript, and there is none.
"""

FIELD_ABSENT = "FIELD_ABSENT"

PARTS = {
    "output": ("observe", "output"),
    "expected": ("cases", "expected"),
    "input": ("cases", "input"),
    "stages": ("observe", "stages"),
    "metadata": ("cases", "metadata"),
    "transcript": ("transcript", "messages"),
    "baseline": ("baseline_outputs", "output"),
}
"""The record and column of each value that an evaluator can read. A record other than `cases` has a row per
observation.

The first four are the arguments of `Evaluator.reads`. A further part follows what that gives, and only for an
evaluator that names it in `parts_read`, so that a new part changes no case key that exists. A label holds four parts,
so whatever else a judge reads takes the place of `stages`: see `Evaluator.fourth_part` and `gathered`.
"""
FIRST_PARTS, FURTHER_PARTS = tuple(PARTS)[:4], tuple(part for part in list(PARTS)[4:] if part != "baseline")


class Uncalled(NamedTuple):
    """The status, score and reason that are recorded for an output that is not passed to the evaluator."""

    status: str
    score: float | None
    passed: bool | None
    code: str | None
    reason: str | None


def jobs(
    evaluator: Evaluator, records: Records, outcomes: bytearray, *, absent_as_null: bool = False
) -> Iterator[Args | None]:
    """Yield the evaluator's arguments for each observation (one replicate of one case), or None if it is not scored.

    For each observation, a code that says whether it is scored or why not, such as CALLED or EXCLUDED, is appended to
    `outcomes`. With `absent_as_null`, an output that lacks the evaluator's field still gets the code ABSENT, but its
    arguments are yielded as if the field were null. The caller passes `outcomes` empty, and `records` are the run's
    cases, outputs and transcripts.
    """
    size, reads = len(records["observe"]), {"output", "expected", *evaluator.parts_read}
    replicates = size // max(len(records["cases"]), 1)

    def per_observation(per_case: Iterator[Any]) -> Iterator[Any]:
        return per_case if replicates == 1 else chain.from_iterable(repeat(each, replicates) for each in per_case)

    def column(part: str) -> Iterator[str | None]:
        record, name = PARTS[part]
        if part not in reads or record not in records:
            return repeat(None, size)
        values = chain.from_iterable(batch[name].to_pylist() for batch in records[record].batches(name))
        return per_observation(values) if record == "cases" else values

    fourth = evaluator.fourth_part
    further = {part: column(part) for part in FURTHER_PARTS if part in reads and part != fourth}
    selected = per_observation(matching(evaluator.where, records["cases"]))
    excludes = evaluator.if_no_expected == "exclude"
    is_pairwise = "baseline" in reads
    first, may_lack = (*FIRST_PARTS[:3], fourth), _partial_transcripts(evaluator, records)
    expected_of, job_of = Remembered(evaluator.expected), Remembered(evaluator.reads)
    rest = zip(*further.values()) if further else repeat(())
    for is_selected, output, whole_expected, given, stages, more in zip(selected, *map(column, first), rest):
        job = None
        if not is_selected:
            outcomes.append(NOT_SELECTED)
        elif (expected := expected_of[whole_expected,]) is None and excludes:
            outcomes.append(EXCLUDED)
        elif is_pairwise and "baseline_outputs" not in records:
            outcomes.append(NO_BASELINE)
        elif output is None:
            outcomes.append(UNOBSERVED)
        elif may_lack and _is_unscorable(evaluator, may_lack[len(outcomes)], expected):
            outcomes.append(NO_TRANSCRIPT)
        elif is_pairwise and stages is None:
            outcomes.append(UNPAIRED)
        else:
            job = job_of[output, expected, given, stages]
            outcomes.append(CALLED if job else ABSENT)
            if absent_as_null and not job:
                job = evaluator.model_copy(update={"field": None}).reads("null", expected, given, stages)
                if is_pairwise and job:  # the baseline's side is narrowed to the field all the same
                    job = (*job[:3], (evaluator.reads(stages or "null", None, None, None) or ("null",))[0])
            elif is_pairwise and job and digest(loads(job[0])) == digest(loads(job[3])):
                job, outcomes[-1] = None, IDENTICAL
        if job and more:
            job = evaluator.with_further(job, {name: part or "null" for name, part in zip(further, more)})
        yield job


def gathered(job: Args, fourth: str | None, further: dict[str, str]) -> Args:
    """Return four arguments: the first three of `job`, and one JSON object that holds the `further` values by name.

    The values in `further` are JSON text already. If `fourth` is a name, the object also holds the job's fourth
    argument under that name. If it is None, that argument is dropped.
    """
    parts = ({fourth: job[3]} if fourth else {}) | further
    return *job[:3], "{" + ",".join(f'"{name}":{text}' for name, text in parts.items()) + "}"


def find_passages(field: str | None, output: str, input_json: str | None, stages: str | None) -> list[Any] | None:
    """Return the passages that a case's output was based on, or None if none are found.

    With `field`, they are looked up at that path in the output, and then in the input. Without it, they are the context
    of a `rag` system, from `stages`.
    """
    holders = (output, input_json) if field else (stages,)
    found = (lookup(loads(holder), field or "context") for holder in holders if holder)
    context = next((each for each in found if each is not NO_VALUE and each is not None), None)
    return context if context is None or isinstance(context, list) else [context]


def passage_text(item: Any, *, with_id: bool = False) -> str:
    if isinstance(item, dict) and {"doc_id", "text"} <= item.keys():
        return f"[{item['doc_id']}] {item['text']}" if with_id else as_text(item["text"])
    return as_text(item)


def required_passages(passages: Any, field: str | None) -> Any:
    """Return `passages` unchanged. If it is None, raise a CallError that says that `field` was not found.

    `field` is the evaluator's `context_field`, and serves only for that message.
    """
    if passages is None:
        raise CallError("no_context", f"neither the output nor the input has {field!r} (context_field)")
    return passages


def _partial_transcripts(evaluator: Evaluator, records: Records) -> list[str | None]:
    """Return a list with an item for each observation, which is None if its transcript is complete.

    For an incomplete transcript, the item is its messages as JSON, or "" if there are none. The list is empty if the
    evaluator needs no transcript, or all are complete. For an evaluator of tool calls, complete means that every tool
    call is shown, and for the others that every turn is.
    """
    if not evaluator.needs_transcript:
        return []
    if "transcript" not in records:
        return [""] * len(records["observe"])
    counted = "tool_calls" if evaluator.needs_tool_calls else "turns"
    lacks = list(records["transcript"].table(counted)[counted].is_null().to_pylist())
    if not any(lacks):
        return []
    rows = zip(lacks, records["transcript"].rows("messages"))
    return [(messages or "") if is_partial else None for is_partial, (messages,) in rows]


def _is_unscorable(evaluator: Evaluator, partial: str | None, expected: str | None) -> bool:
    """Return whether a transcript cannot be scored, because it is incomplete and does not already show a failure.

    `partial` is None for a complete transcript, "" for a missing one, and otherwise the incomplete one as JSON.
    `expected` is the case's expected value as JSON.
    """
    return partial is not None and not (partial and evaluator.surely_fails(partial, expected))


def eligible(outcomes: bytearray) -> int:
    """Count the observations to which the evaluator applies, whether or not they could be scored."""
    return len(outcomes) - sum(map(outcomes.count, (EXCLUDED, NOT_SELECTED, NO_BASELINE)))


def uncalled(evaluator: Evaluator, outcome: int, error_kind: str | None = None, error: str | None = None) -> Uncalled:
    """Return the status, score and reason to record for an observation that was not passed to the evaluator.

    `outcome` is the code that says why, such as EXCLUDED. Most outcomes are recorded as missing or excluded, with no
    score. An output that is identical to the baseline's scores 0.5, and one that lacks the evaluator's `field` gets the
    worst score. `error_kind` and `error` describe the system's error, if there was one.
    """
    if outcome == UNOBSERVED:
        return Uncalled("missing", None, None, f"system_{error_kind}", error)
    if outcome == EXCLUDED:
        return Uncalled("excluded", None, None, "no_expected", "the case has no expected value")
    if outcome == NOT_SELECTED:
        return Uncalled("excluded", None, None, "where", f"only for cases where {show_where(evaluator.where)}")
    if outcome == NO_BASELINE:
        return Uncalled("excluded", None, None, "no_baseline", "the run has no baseline to compare with")
    if outcome == UNPAIRED:
        return Uncalled("missing", None, None, "no_baseline_output", "the baseline has no output for this case")
    if outcome == NO_TRANSCRIPT:
        reason = "the system reported no messages for this case, or they may lack a tool call or a turn"
        return Uncalled("missing", None, None, "no_transcript", reason)
    if outcome == IDENTICAL:
        return Uncalled("observed", 0.5, None, "IDENTICAL", "the baseline's output is the same")
    worst = (evaluator.bounds or (0.0, 1.0))[evaluator.lower_is_better]
    passed = None if evaluator.bounds else bool(worst)
    return Uncalled("observed", worst, passed, FIELD_ABSENT, f"the output has no field {evaluator.field!r}")
