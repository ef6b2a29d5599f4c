"""Checks a bundle's observations, transcripts and scores row by row.

Outputs are scored again if that needs no user code and no judge.
"""

from collections.abc import Callable, Iterator
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

from sevenlink.calls.stage import NOT_RUN, CallError, Details
from sevenlink.core import limits
from sevenlink.core.display import clip, count
from sevenlink.core.secrets import MASK
from sevenlink.evaluators.base import Evaluator
from sevenlink.evaluators.reading import ABSENT, CALLED, jobs, uncalled
from sevenlink.records.record import Record, Records, masked_rows, present
from sevenlink.records.schemas import ARMS
from sevenlink.records.spec import Criterion
from sevenlink.systems.recorded import RecordedSystem, per_replicate
from sevenlink.systems.results import details_of, transcript_of
from sevenlink.verify.contents import SUITE, Contents, path_of, stated_version
from sevenlink.vocabulary import Status

_PREFIXES = ("", *(f"{arm}_" for arm in ARMS))  # a diagnosis observes and measures some cases twice more
_SLOW_BYTES = 256 * 1024

_REPLAYED = ("output", "input_tokens", "output_tokens", "cost", "latency_ms")


class _Slot(NamedTuple):
    case_id: str
    replicate: int
    output: str | None
    error_kind: str | None
    masked: bool | None

    def __str__(self) -> str:
        return f"case {clip(self.case_id, 60)!r}" + (f", replicate {self.replicate}" if self.replicate else "")


class _Score(NamedTuple):
    status: str
    score: float | None
    passed: bool | None
    code: str | None
    reason: str | None = None


def check_scores(contents: Contents) -> None:
    ids = contents.records["cases"].table("case_id")["case_id"]
    contents.require(len(ids.drop_null().unique()) == len(ids), path_of("cases"), "its case ids are not unique")
    for arm in _PREFIXES:
        if f"{arm}observe" in contents.records:
            _check_outputs(contents, f"{arm}observe")
        check_transcripts(contents, arm)
        if f"{arm}measure" in contents.records:
            check_measure(contents, f"{arm}observe", f"{arm}measure")
    if "measure" not in contents.records:
        return
    evaluators = _evaluators(contents)
    masked = masked_rows(contents.records["observe"])
    for criterion in contents.spec.criteria:
        if (evaluator := evaluators.get(criterion.name)) and evaluator.is_recomputable:
            if masked < len(contents.records["observe"]):
                contents.recomputed.append(f"the scores of {criterion.name} ({criterion.type})")
            if masked:
                contents.not_recomputed.append(f"the scores of {criterion.name} for {_masked_cases(contents, masked)}")
        else:
            origin = evaluator.origin if evaluator else "imported"
            contents.not_recomputed.append(f"the scores of {criterion.name} ({origin})")


def _masked_cases(contents: Contents, masked: int) -> str:
    ids = dict.fromkeys(case_id for case_id, mark in contents.records["observe"].rows("case_id", "masked") if mark)
    return f"{count(masked, 'output')} in which a secret is masked ({clip(', '.join(islice(ids, 20)), 80)})"


def _evaluators(contents: Contents) -> dict[str, Evaluator]:
    return {each.criterion: each for each in contents.suite.evaluators} if contents.suite else {}


def _slots(contents: Contents, name: str) -> Iterator[_Slot]:
    """Yield the rows of a record of observations, and check that there is one for each case and replicate, in order.

    The record `observe` must cover all cases. The control and treatment of a diagnosis may cover only some.
    """
    observed, cases = contents.records[name], contents.records["cases"]
    chosen = None if name == "observe" else set(observed.table("case_id")["case_id"].to_pylist())
    size = len(cases) if chosen is None else len(chosen)
    replicates = contents.suite.replicates if contents.suite else max(len(observed) // max(size, 1), 1)
    if contents.suite and contents.suite.gate.scope == "suite":  # the run chose how many rounds to make
        most = contents.suite.gate.max_rounds
        replicates = max(replicates, min(len(observed) // max(size, 1), most))
    contents.same(path_of(name), "the number of rows", len(observed), size * replicates, "its cases make")
    rows = observed.rows("case_id", "replicate", "output", "error_kind", "masked")
    for (case_id,) in cases.rows("case_id"):
        for replicate, row in enumerate(islice(rows, replicates if chosen is None or case_id in chosen else 0)):
            if row[:2] != (case_id, replicate):
                contents.same(path_of(name), "the next row", row[:2], (case_id, replicate), "the cases call for")
            yield _Slot._make(row)
    contents.require(next(rows, None) is None, path_of(name), "it has rows of cases that the bundle lacks")


def _check_outputs(contents: Contents, name: str) -> None:
    for mark, *texts in contents.records[name].rows("masked", "output", "stages", "error"):
        if mark is not None and not (mark and any(MASK in (text or "") for text in texts)):
            raise contents.wrong(path_of(name), "a row is marked as masked, and holds no mask")
    for slot in _slots(contents, name):
        if (slot.output is None) == (slot.error_kind is None):
            raise contents.wrong(path_of(name), f"{slot} must have either an output or an error")
    if name == "observe":
        check_recorded(contents)


def _read_by(contents: Contents, observed: str) -> Records:
    """Return the records that the evaluators read when they scored the outputs in the record `observed`.

    For the control or treatment of a diagnosis, the cases are limited to those that it ran.
    """
    if observed == "observe":
        return contents.records
    chosen = set(contents.records[observed].table("case_id")["case_id"].to_pylist())
    cases = (row for batch in contents.records["cases"].batches() for row in batch.to_pylist())
    return {
        "cases": Record.of("cases", (row for row in cases if row["case_id"] in chosen)),
        "observe": contents.records[observed],
        **present(transcript=contents.records.get(observed.replace("observe", "transcript"))),
    }


def check_measure(contents: Contents, observed: str, name: str) -> None:
    """Check that the record `name` has the right score for each criterion and each output in the record `observed`.

    Outputs are scored again where that is possible. Other scores are only checked for being well formed.
    """
    path, criteria, evaluators = path_of(name), contents.spec.criteria, _evaluators(contents)
    size = len(contents.records[observed]) * len(criteria)
    contents.same(path, "the number of rows", len(contents.records[name]), size, "observations and criteria make")
    rows = contents.records[name].rows("case_id", "replicate", "criterion", *_Score._fields)
    records = _read_by(contents, observed)
    for criterion in criteria:
        contents.require(not evaluators or criterion.name in evaluators, SUITE, f"it lacks {criterion.name}")
        scorer = _Scorer(contents, evaluators[criterion.name], records) if evaluators else None
        for slot, row in zip(_slots(contents, observed), rows):
            place = (slot.case_id, slot.replicate, criterion.name)
            if row[:3] != place:
                contents.same(path, "the next row", row[:3], place, "the observations call for")
            found = _Score._make(row[3:])
            wanted = scorer.score(slot, found) if scorer else None
            if wanted is None:
                if not _is_coherent(found, criterion, may_exclude=scorer is None):
                    raise contents.wrong(path, f"{slot}, {criterion.name}: its status, score and verdict do not fit")
            elif found != wanted:
                wording = {"reason": wanted.reason or found.reason}
                rest = [each._asdict() | wording for each in (found, wanted)]
                contents.same(path, f"{slot}, {criterion.name}", rest[0], rest[1], "scoring again gives")
                if wording["reason"] != found.reason:
                    contents.reworded(path)


def _is_coherent(found: _Score, criterion: Criterion, *, may_exclude: bool) -> bool:
    if found.status != "observed":
        known = found.status == "missing" or (may_exclude and found.status == "excluded")
        return known and found.score is None and found.passed is None
    if found.score is None or found.score != found.score:
        return False
    return found.passed is None or criterion.range is not None or found.score == found.passed


class _Scorer:
    """Scores stored outputs again with one evaluator, so that the stored scores can be compared with the results."""

    def __init__(self, contents: Contents, evaluator: Evaluator, records: Records) -> None:
        self.contents, self.evaluator, self.outcomes = contents, evaluator, bytearray()
        version = stated_version(contents.nodes, evaluator.type, evaluator.criterion)
        if evaluator.is_recomputable and version not in (None, evaluator.version):
            raise contents.unknown_evaluator(evaluator, version)
        self.call: Callable[..., Any] | None = contents.stage(evaluator).call if evaluator.is_recomputable else None
        self.jobs = jobs(evaluator, records, self.outcomes)
        self.stopped = contents.summary.status != Status.COMPLETE
        self.slow = f"scoring with {evaluator.criterion} took longer than the limit for one output"

    def score(self, slot: _Slot, stored: _Score) -> _Score | None:
        """Return the score that the next observation, `slot`, must have, or None if that score cannot be computed here.

        Scores cannot be computed for users' own evaluators, for judges, or for outputs in which a secret was masked. If
        the `stored` score says that the evaluator timed out, that is accepted without trying again. Call this once for
        each observation, in order. The result is also None for an output that a stopped run never came to score.
        """
        job = next(self.jobs)
        if self.outcomes[-1] in (CALLED, ABSENT) and (slot.masked or (job and any(MASK in part for part in job[4:]))):
            return None  # it was scored as it came, before its secrets were masked
        if job is None:
            return _Score(*uncalled(self.evaluator, self.outcomes[-1], slot.error_kind)[:4])
        if self.call is None or (self.stopped and stored.code == f"evaluator_{NOT_RUN}"):
            return None
        if stored.code == "evaluator_timeout":  # it would take as long again
            note = f"the scores of {self.evaluator.criterion} that timed out"
            if note not in self.contents.not_recomputed:
                self.contents.not_recomputed.append(note)
            return _Score("missing", None, None, stored.code)
        self.contents.allow(limits.RESCORE_CPU_S * (1 + sum(map(len, job)) / _SLOW_BYTES), self.slow)
        try:
            answer = self.call(*job)
        except MemoryError:
            raise
        except Exception:  # as in a run, an evaluator that breaks leaves its case missing
            return _Score("missing", None, None, stored.code)
        finally:
            self.contents.allow(0, "")
        return _Score("observed", answer.score, answer.passed, answer.code, answer.text)


# Checks of observations against transcripts, and against the values recorded in the cases.


def check_transcripts(contents: Contents, arm: str) -> None:
    """Check that each observation has a transcript whose counts of turns and tool calls match its messages.

    `arm` is the prefix of the records' names: "" for a run, or "control_" or "treatment_" for a diagnosis. Nothing is
    checked if the bundle has no such record of transcripts. The counts of a transcript in which a secret was masked are
    not checked.
    """
    if (record := contents.records.get(f"{arm}transcript")) is None:
        return
    path, observed = path_of(f"{arm}transcript"), contents.records.get(f"{arm}observe")
    is_aligned = observed is not None and len(observed) == len(record)
    if not is_aligned or record.table("case_id", "replicate") != observed.table("case_id", "replicate"):  # type: ignore[union-attr]
        raise contents.wrong(path, "its rows are not those of the observations")
    for case_id, messages, calls, turns, mark in record.rows("case_id", "messages", "tool_calls", "turns", "masked"):
        place = f"case {clip(case_id, 60)!r}"
        if mark is not None:
            contents.require(mark and MASK in (messages or ""), path, "a row is marked as masked, and holds no mask")
            continue
        try:
            wanted = details_of(transcript_of(messages))
        except CallError as error:
            raise contents.wrong(path, f"{place}: {error}") from None
        found = {"turns": turns, "tool_calls": calls or 0}
        counted = {"turns": wanted.turns, "tool_calls": wanted.tool_calls or 0}
        if found != counted:
            contents.same(path, place, found, counted, "its messages give")


def check_recorded(contents: Contents) -> None:
    """If the run's system replays outputs recorded in the dataset, check that the observations equal those.

    Tokens, cost, latency and messages are compared too. Rows without an output and values with a masked secret are
    skipped.
    """
    if contents.suite is None or "recorded" not in contents.suite.system or "observe" not in contents.records:
        return
    kind, records = RecordedSystem.model_validate(contents.suite.system["recorded"]), contents.records
    has_trials = bool(contents.bundle.document("suite").get("dataset", {}).get("replicate"))
    recorded = chain.from_iterable(
        per_replicate(text, contents.suite.replicates, has_trials=has_trials)
        for (text,) in records["cases"].rows("recorded")
    )
    transcripts: Iterator[tuple[Any, ...]] = repeat((None,))
    if "transcript" in records:
        transcripts = records["transcript"].rows("messages")
    for (case_id, *found), (messages,), text in zip(
        records["observe"].rows("case_id", *_REPLAYED), transcripts, recorded
    ):
        if found[0] is None or (found[0] == text and isinstance(kind.recorded_field, str)):
            continue
        place = f"case {clip(case_id, 60)!r}"
        try:
            answer = kind.replay(text)
        except CallError as error:
            raise contents.wrong(path_of("observe"), f"{place} has an output, though {error}") from None
        details = Details.unpacked(answer.details)
        wanted = (answer.text, answer.input_tokens, answer.output_tokens, answer.cost, details.latency_ms)
        for name, stored, value in zip((*_REPLAYED, "messages"), (*found, messages), (*wanted, details.messages)):
            if stored != value and MASK not in str(stored):
                path = path_of("transcript" if name == "messages" else "observe")
                contents.same(path, f"{place}: {name}", stored, value, "the cases record")
