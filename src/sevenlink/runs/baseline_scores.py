"""Prepare a baseline's scores and outputs for comparison with a job whose cases and evaluators may have changed."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from sevenlink.analysis.facts import CONTENT
from sevenlink.calls.stage import Args, CallError, Stage
from sevenlink.core.values import as_text, digest, loads
from sevenlink.engine.job import Given, Job
from sevenlink.errors import ConfigError
from sevenlink.evaluators import AnyEvaluator, reading
from sevenlink.evaluators.base import Evaluator
from sevenlink.evidence.bundle import Bundle
from sevenlink.records.metrics import USAGE_SOURCES
from sevenlink.records.record import MARK, Record, Records, masked_rows, replicates_in
from sevenlink.records.schemas import SCHEMAS
from sevenlink.records.spec import Baseline, Criterion, Spec
from sevenlink.suite.cases import id_from
from sevenlink.usercode.project import Project

_CASE_COLUMNS = SCHEMAS["cases"].names


def baseline_criteria(job: Job, criteria: tuple[Criterion, ...], records: Records) -> tuple[Criterion, ...]:
    """Return the baseline's criteria, marked as equal to the job's where an evaluator's upgrade changed no score.

    `criteria` and `records` are the baseline's. Its outputs are scored again where the job has a newer version of the
    same built-in evaluator. A criterion is marked by giving it today's fingerprint, so that the two runs' scores can be
    compared.
    """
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

    They come from the job's suite. A job that decides again on a stored run has only the settings in that run's bundle,
    from which an evaluator can be rebuilt unless it needs a model, the user's code or a secret.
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
    """Return a stored run's criterion, updated to today's version of its evaluator if that gives the same scores.

    The stored outputs in `records` are scored again to find out, and the update sets the criterion's fingerprint. Only
    an earlier version of the same built-in evaluator is updated; any other criterion is returned unchanged.
    """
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


def paired_with_run(job: Job, baseline: Bundle) -> Job:
    """Return the job with the scores of the stored run in the bundle `baseline` as its baseline."""
    records = score_records(baseline)
    criteria = baseline_criteria(job, baseline.spec().criteria, records)
    is_from_file = "source" in job.provenance or "source" in baseline.statement()["predicate"]
    return compared_with(job, baseline.summary().run_id, criteria, records, is_from_file=is_from_file)


def score_records(bundle: Bundle) -> dict[str, Record]:
    """Return those of a bundle's records from which metrics are computed: cases, outputs, transcripts and scores."""
    return bundle.records("cases", "observe", "transcript", "measure")


def compared_with(job: Job, name: str, criteria: tuple[Criterion, ...], records: Records, *, is_from_file: bool) -> Job:
    """Return the job with a baseline called `name`, which consists of the given criteria and records.

    Any earlier baseline and anchor (the second, older baseline) are dropped. If there is a pairwise judge, the
    baseline's outputs are added for it. `is_from_file` says that the scores of either side were imported from a file,
    so the baseline's missing inputs and expected values are filled in from the job's cases.
    """
    if is_from_file:
        records = {**records, "cases": Record.write("cases", _filled_in(records["cases"], job.all_cases))}
    spec, record = _baseline_scores(job.spec, criteria, records)
    given = replace(job.given, new_outputs=None, anchor=None)  # they belong to the job's previous baseline
    compared = replace(job, spec=spec, given=given, earlier_outputs=records["observe"], baseline_records=records)
    compared = compared.adding(
        given=Given(baseline=record), about={"baseline": name, "baseline_name": None, "anchor": None}
    )
    if job.suite is None:
        compared = compared.with_baseline_spec(cannot_put_back=True)
    if not any(each.is_pairwise for each in spec.criteria):
        return compared

    return with_baseline_outputs(compared, job, records)


def _filled_in(baseline_cases: Record, cases: Record) -> Iterator[tuple[Any, ...]]:
    """Yield the baseline's case rows, with missing inputs and expected values copied from the candidate's `cases`.

    An imported file may lack these values, or hold the number 7 as the text "7". Its cases would then not match the
    candidate's. So the candidate's value is used wherever the two values may be the same. Where they really differ, the
    baseline's value is kept. The rows have no metadata, group or recorded output.
    """
    ours = {case_id: content for case_id, *content in cases.rows("case_id", "input", "expected")}
    for case_id, *content in baseline_cases.rows("case_id", "input", "expected"):
        agreed = (a if _may_be_same(a, b) else b for a, b in zip(ours.get(case_id, content), content))
        yield case_id, *agreed, None, None, None


def _may_be_same(ours: str | None, theirs: str | None) -> bool:
    """Return whether two JSON values of a case may be the same value.

    A missing value matches anything, since a file need not repeat inputs or expected values. Values are compared as
    text, since that is how a spreadsheet holds them.
    """
    if ours == theirs or ours in (None, "null") or theirs in (None, "null"):
        return True
    return as_text(loads(ours or "")) == as_text(loads(theirs or ""))


def _baseline_scores(
    spec: Spec, criteria: tuple[Criterion, ...], records: Records, left_out: Collection[str] = ()
) -> tuple[Spec, Record]:
    """Return the spec with the baseline added, and a record of the baseline's values that the metrics need.

    `criteria` and `records` are the baseline's. The criteria named in `left_out` get no values, and so count as not
    measured in the baseline.
    """
    from sevenlink.analysis.compare import baseline_record
    from sevenlink.analysis.scores import Scores

    known = {*USAGE_SOURCES, *(criterion.name for criterion in criteria)}.difference(left_out)
    sources = {metric.source for metric in spec.all_metrics().values()} & known
    record = baseline_record(Scores(Spec(criteria=criteria), records), sources)
    rounds = replicates_in(records) if spec.policy.scope == "suite" else None
    baseline = Baseline(criteria=criteria, rounds=rounds, pairing=2, has_ids_from_inputs=_has_ids_from_inputs(records))
    review = spec.baseline_review.model_copy(update={"not_run": None})
    return spec.model_copy(update={"baseline": baseline, "baseline_review": review}), record


def _has_ids_from_inputs(records: Records) -> bool:
    case_id, input_json = next(records["cases"].rows("case_id", "input"))
    return bool(case_id == id_from(input_json, 1))


def scored_alike(job: Job) -> Job:
    """Return the job with its baseline marked as having been scored by the same evaluators as the candidate."""
    return job.with_baseline_spec(is_scored_alike=True)


def needs_scoring_again(job: Job) -> bool:
    """Return whether a stored baseline was scored with other evaluators, expected values or metadata than today's.

    Pairwise judges are not compared, nor are cases that only one side has. The result is False if the job has no stored
    baseline, or one with imported scores.
    """
    stored, baseline = job.stored_baseline, job.spec.baseline
    if stored is None or baseline is None or any(each.is_imported for each in stored.criteria):
        return False
    if not all(each in baseline.criteria for each in job.spec.criteria if not each.is_pairwise):
        return True
    if stored.records["cases"].sha256 == job.all_cases.sha256:
        return False
    today = {row[0]: hash(row) for row in job.all_cases.rows("case_id", "expected", "metadata")}
    rows = stored.records["cases"].rows("case_id", "expected", "metadata")
    return any(today.get(row[0], hash(row)) != hash(row) for row in rows)


def has_masks(stored: Records) -> bool:
    """Return whether a secret was masked in a stored run's outputs or transcripts, so that they cannot be scored."""
    return any(masked_rows(stored[name]) for name in ("observe", "transcript") if name in stored)


def with_new_scores(job: Job, records: Records) -> Job:
    """Return the job with its baseline's scores replaced by those in `records`, which today's evaluators gave.

    If all of the baseline's outputs now get a criterion's worst score and did not before, their format probably does
    not suit the new evaluator. Any candidate would beat them, so that criterion counts as not measured in the baseline.
    """
    from sevenlink.analysis.scores import Scores

    assert job.stored_baseline and job.spec.baseline
    then, now = (
        Scores(Spec(criteria=criteria), each)
        for criteria, each in (
            (job.stored_baseline.criteria, job.stored_baseline.records),
            (job.spec.criteria, records),
        )
    )

    def is_all_worst(scores: Scores, criterion: Criterion) -> bool:
        series = scores.series(criterion.name)
        seen = series.values[series.values == series.values]
        return bool(len(seen) and (seen == series.bounds[criterion.lower_is_better]).all())

    unreadable = {each.name for each in job.spec.criteria if is_all_worst(now, each)}
    unreadable -= {each.name for each in then.spec.criteria if is_all_worst(then, each)}
    _, record = _baseline_scores(job.spec, job.spec.criteria, records, unreadable)
    rescored = replace(job, baseline_records=records).adding(given=Given(baseline=record))
    rescored = scored_alike(rescored.with_baseline_spec(criteria=job.spec.criteria))
    return rescored if job.given.baseline_outputs is None else with_baseline_outputs(rescored, job, records)


def with_baseline_outputs(job: Job, earlier: Job, baseline: Records) -> Job:
    """Return the job with the outputs in `baseline` added, for a pairwise judge to compare with the candidate's.

    A job that decides on stored scores gets no outputs, because it cannot call the judge again. Its stored pairwise
    scores hold only for the baseline that the judge saw. `earlier` is the job as it was before the new baseline was
    set, so it has that baseline. If the new baseline is a different one, it is marked `is_not_judged`.
    """
    if job.suite:
        return job.adding(given=Given(baseline_outputs=_paired(job.cases, job.suite.replicates, baseline)))
    before, now = earlier.spec.baseline, job.spec.baseline
    if now is None or (before and not before.is_not_judged and earlier.about["baseline"] == job.about["baseline"]):
        return job
    return job.with_baseline_spec(is_not_judged=True)


def _paired(cases: Record, replicates: int, baseline: Records) -> Record:
    """Return a record that gives, for each of the run's cases and replicates, the baseline's output for that case.

    A case is matched by its id and content, and one with no match gets None. If the baseline has fewer replicates than
    the run, its outputs are used in rotation.
    """

    def keys(record: Record) -> Iterator[tuple[str, str]]:
        return zip((case_id for (case_id,) in record.rows("case_id")), CONTENT.of(record).to_pylist())

    places = {key: place for place, key in enumerate(keys(baseline["cases"]))}
    outputs = baseline["observe"].table("output")["output"]
    each = len(outputs) // len(baseline["cases"])
    rows = (
        (key[0], replicate, outputs[places[key] * each + replicate % each].as_py() if key in places else None)
        for key in keys(cases)
        for replicate in range(replicates)
    )
    return Record.write("baseline_outputs", rows)


def _input_key(text: str) -> str:
    return digest(loads(text)) if "{" in text else text  # the order of an object's keys does not count


def with_todays_cases(stored: Records, cases: Record) -> dict[str, Record]:
    """Return a stored run's cases, outputs and transcripts, prepared to be scored again against today's dataset.

    `stored` has that run's records, and `cases` are today's. A case whose id and input are unchanged gets today's
    expected value and metadata. The outputs of any other case are marked as unusable, and so is an output in which a
    secret was masked.
    """
    today = {row[0]: row for row in cases.rows(*_CASE_COLUMNS[:-1])}
    is_kept = bytearray()

    def case_rows() -> Iterator[tuple[Any, ...]]:
        for row in stored["cases"].rows(*_CASE_COLUMNS[:-1]):
            now = today.get(row[0])
            is_kept.append(now is not None and (now[1] == row[1] or _input_key(now[1]) == _input_key(row[1])))
            yield now if now and is_kept[-1] else row

    records = {"cases": Record.write("cases", case_rows())}
    replicates = len(stored["observe"]) // len(is_kept)

    def observations() -> Iterator[tuple[Any, ...]]:
        told = stored["transcript"].rows(MARK) if "transcript" in stored else repeat((None,))
        for number, (row, (is_masked,)) in enumerate(zip(stored["observe"].rows(*SCHEMAS["observe"].names), told)):
            is_usable = (
                is_kept[number // replicates] and not is_masked and not row[SCHEMAS["observe"].names.index(MARK)]
            )
            yield row if is_usable else (*row[:2], None, None, "unusable", "the stored output cannot be scored again")

    records["observe"] = Record.write("observe", map(_padded("observe"), observations()))
    if "transcript" in stored:
        records["transcript"] = Record.write("transcript", stored["transcript"].rows(*SCHEMAS["transcript"].names))
    return records


def with_cases_put_back(cases: Record, stored: Record) -> tuple[Record, set[str]]:
    """Return today's cases plus the `stored` cases that have since been removed, and the ids of the restored cases.

    A case whose input has changed is also restored to its stored form.
    """
    today = dict(cases.rows("case_id", "input"))
    gone = {
        row[0]: row
        for row in stored.rows(*_CASE_COLUMNS)
        if row[1] not in (None, today.get(row[0]))
        and (row[0] not in today or _input_key(row[1]) != _input_key(today[row[0]]))
    }
    if not gone:
        return cases, set()
    kept = (row for row in cases.rows(*_CASE_COLUMNS) if row[0] not in gone)
    return Record.write("cases", chain(kept, gone.values())), set(gone)


def has_former_cases(cases: Record, today: Record) -> bool:
    """Return whether any of `cases` is not among today's, or has changed in any way."""
    if cases.sha256 == today.sha256:
        return False
    return not set(map(hash, today.rows(*_CASE_COLUMNS))).issuperset(map(hash, cases.rows(*_CASE_COLUMNS)))


def _padded(name: str) -> Any:
    width = len(SCHEMAS[name])
    return lambda row: (*row, *[None] * (width - len(row)))


def with_recorded_outputs(cases: Record, source: Record) -> tuple[Record, int]:
    """Return `cases` with the recorded outputs of the cases in `source`, and the number of cases with no match.

    Cases match if they have the same id and input. A case with no match loses any recorded output that it had.
    """
    known = {(case_id, _input_key(text)): value for case_id, text, value in source.rows("case_id", "input", "recorded")}
    lacking = sum((case_id, _input_key(text)) not in known for case_id, text in cases.rows("case_id", "input"))
    rows = ((*row, known.get((row[0], _input_key(row[1])))) for row in cases.rows(*_CASE_COLUMNS[:-1]))
    return Record.write("cases", rows), lacking
