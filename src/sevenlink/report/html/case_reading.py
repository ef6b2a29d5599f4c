"""Reads what a page shows about some cases of a run: their inputs, outputs and scores, and the baseline's outputs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from sevenlink.analysis.scores import Scores
from sevenlink.records.order import only_cases
from sevenlink.records.record import Record, Records, Row, take
from sevenlink.records.schemas import ARMS
from sevenlink.report.html.case_index import CaseIndex, Filter

_OBSERVED = ("output", "stages", "error_kind", "error", "latency_ms", "input_tokens", "output_tokens")
_MEASURED = ("criterion", "status", "score", "passed", "code", "reason")


@dataclass
class Observation:
    """The output, scores and transcript of one replicate (repeated attempt) of a case.

    It also holds outputs to compare with. `baseline` is the baseline's output. `arms` is filled only for a diagnosis
    that ran the case again: `arms["treatment"]` is the output with a change to the system, and `arms["control"]` is the
    output without that change.
    """

    # The replicate's row of the observe record.
    seen: Row
    # The replicate's rows of the measure record, one per criterion.
    scores: list[Row] = field(default_factory=list)
    transcript: list[dict[str, Any]] | None = None
    baseline: Row | None = None  # the baseline's output or error, where it is known
    baseline_transcript: list[dict[str, Any]] | None = None
    arms: dict[str, Row] = field(default_factory=dict)


@dataclass
class Case:
    """Everything that a page shows about one case."""

    position: int
    case_id: str
    input: Any
    expected: Any
    metadata: Any
    group_id: str | None
    outcomes: list[str]
    changes: dict[str, str]  # better or worse, by criterion
    factors: list[Filter]
    slices: list[str]
    observations: list[Observation] = field(default_factory=list)
    baseline_scores: dict[str, float] = field(default_factory=dict)  # by criterion, the mean of its replicates
    # The baseline's input and expected value, if they differ from this run's.
    baseline_asked: Row | None = None


def read_cases(index: CaseIndex, positions: Sequence[int], baseline: Records | None = None) -> list[Case]:
    """Read the cases at the given positions, with their outputs, scores and baseline outputs.

    `baseline` holds the baseline run's `cases`, `observe` and `transcript`. Without it, the copies of its outputs
    that this run stored are used.
    """
    positions, records = [int(each) for each in positions], index.records
    given = take(records["cases"], positions, ("input", "expected", "metadata", "group_id"))
    cases = [
        Case(
            position,
            index.scores.ids[position].as_py(),
            outcomes=index.outcomes_of(position),
            changes={name: change for name in index.criteria for change in index.changes_of(position, name)},
            factors=index.factors_of(position),
            slices=index.slices_of(position),
            **row,
        )
        for position, row in zip(positions, given)
    ]
    if cases and index.replicates:
        _add_observations(index, cases, has_baseline=baseline is not None)
        if baseline is not None:
            _add_baseline(cases, baseline)
        else:
            for observation, row in _paired_with_rows(cases, records.get("earlier_outputs"), ("output",)):
                observation.baseline = row
        if "baseline" in records:
            _add_baseline_scores(cases, records["baseline"])
        for arm in ARMS:
            _add_arm(index, cases, arm)
    return cases


def _add_arm(index: CaseIndex, cases: list[Case], arm: str) -> None:
    """Add to `cases` the outputs that a diagnosis got when it ran them again, and whether those outputs passed.

    A diagnosis reruns cases in two ways, called arms. The arm "treatment" changes the system, for example by giving it
    the relevant passages. The arm "control" leaves the system as it is. `arm` says which one to read.

    Each replicate gets its row of that rerun in `observation.arms[arm]`, with the key `passed` added if the rerun was
    scored. A case that was not rerun is left unchanged.
    """
    for observation, row in _paired_with_rows(cases, index.records.get(f"{arm}_observe")):
        observation.arms[arm] = row
    if f"{arm}_measure" not in index.records:
        return
    measure = index.records[f"{arm}_measure"]
    tried = only_cases(index.records["cases"], {case_id for (case_id,) in measure.rows("case_id")})
    scores = Scores(index.spec, {"cases": tried, "measure": measure})
    passed = dict(zip(scores.ids.to_pylist(), scores.series(index.spec.criteria[0].name).passed))
    for case in (each for each in cases if each.case_id in passed):
        for at, observation in enumerate(case.observations):
            verdict = passed[case.case_id][at % len(passed[case.case_id])]
            observation.arms.get(arm, {})["passed"] = None if verdict != verdict else bool(verdict)


def _add_observations(index: CaseIndex, cases: list[Case], *, has_baseline: bool) -> None:
    records, replicates = index.records, index.replicates
    slots = [case.position * replicates + replicate for case in cases for replicate in range(replicates)]
    observations = [Observation(row) for row in take(records["observe"], slots, _OBSERVED)]
    if index.criteria:
        rows = [at * index.size * replicates + slot for at in range(len(index.criteria)) for slot in slots]
        verdicts = {name: index.scores.outcomes(name) for name in index.criteria}
        overrulings = {name: index.scores.overrulings(name) for name in index.criteria}
        for at, row in enumerate(take(records["measure"], rows, _MEASURED)):
            # The series knows the criterion's pass mark, and whether lower is better.
            series, overruling = verdicts[row["criterion"]], overrulings[row["criterion"]].get(slots[at % len(slots)])
            if overruling:
                judged = f" The judge said: {row['reason']}" if row["reason"] else ""
                row |= overruling | {"reason": overruling["reason"] + judged}
            passed = series.passed.ravel()[slots[at % len(slots)]]
            verdict = {"passed": None if passed != passed else bool(passed), "is_binary": series.binary}
            if index.has_verdict or row["status"] != "observed":
                observations[at % len(slots)].scores.append(row | verdict)
    if "transcript" in records:
        for observation, row in zip(observations, take(records["transcript"], slots, ("messages",))):
            observation.transcript = row["messages"]
    if "baseline_outputs" in records and not has_baseline:
        for observation, row in zip(observations, take(records["baseline_outputs"], slots, ("output",))):
            observation.baseline = None if row["output"] is None else row
    for at, case in enumerate(cases):
        case.observations = observations[at * replicates : (at + 1) * replicates]


def _rows_of(cases: list[Case], table: Any) -> dict[str, list[int]]:
    """Return {case id: the numbers of its rows in an Arrow table}, leaving out those of `cases` that have no row."""
    ids, rows = table["case_id"], dict[str, list[int]]()
    found = pc.indices_nonzero(pc.is_in(ids, pa.array([case.case_id for case in cases], pa.string())))
    for row, case_id in zip(found.to_pylist(), ids.take(found).to_pylist()):
        rows.setdefault(case_id, []).append(row)
    return rows


def _paired_with_rows(
    cases: list[Case], observe: Record | None, columns: Sequence[str] = ("output", "error_kind", "error")
) -> Iterator[tuple[Observation, Row]]:
    """Yield each replicate of the cases with the matching row of `observe`, a record of another run's outputs.

    A row holds only `columns`. If the other run has fewer replicates, its rows are repeated. Cases that it lacks are
    skipped, and nothing is yielded if `observe` is None.
    """
    if observe is None or not len(observe):
        return
    rows = _rows_of(cases, observe.table("case_id"))
    pairs = [
        (observation, own[at % len(own)])
        for case in cases
        if (own := rows.get(case.case_id))
        for at, observation in enumerate(case.observations)
    ]
    theirs = take(observe, [row for _, row in pairs], columns)
    yield from zip((observation for observation, _ in pairs), theirs)


def _add_baseline(cases: list[Case], baseline: Records) -> None:
    for observation, row in _paired_with_rows(cases, baseline.get("observe")):
        observation.baseline = row
    for observation, row in _paired_with_rows(cases, baseline.get("transcript"), ("messages",)):
        observation.baseline_transcript = row["messages"]
    rows = _rows_of(cases, baseline["cases"].table("case_id"))
    shared = [case for case in cases if case.case_id in rows]
    for case, asked in zip(
        shared, take(baseline["cases"], [rows[c.case_id][0] for c in shared], ("input", "expected"))
    ):
        if any(asked[part] != getattr(case, part) for part in ("input", "expected")):
            case.baseline_asked = asked


def _add_baseline_scores(cases: list[Case], record: Record) -> None:
    by_id = {case.case_id: case for case in cases}
    rows = [row for own in _rows_of(cases, record.table("case_id")).values() for row in own]
    for row in take(record, rows, ("source", "case_id", "values")):
        if row["values"] and None not in row["values"]:
            by_id[row["case_id"]].baseline_scores[row["source"]] = fmean(row["values"])


class Glimpse(NamedTuple):
    """The few fields of a case that are shown in one row of a list of cases."""

    case_id: str
    input: Any
    expected: Any
    # The case's outcomes, and its changes against the baseline.
    tags: list[str]
    output: Any = None
    error: str | None = None


def read_glimpses(index: CaseIndex, positions: Iterable[int], wanted: Filter) -> list[Glimpse]:
    """Read the few fields that a list of cases shows, for the cases at the given positions.

    `wanted` is the list's filter, but no case is filtered out here. If it names a criterion, a case's tags (such as
    "failed" or "worse") are for that criterion alone. It also decides which replicate's output is shown (see
    `CaseIndex.replicate_to_show`).
    """
    chosen = [int(each) for each in positions]
    given = take(index.records["cases"], chosen, ("case_id", "input", "expected"))
    tags = [index.outcomes_of(each, wanted.criterion) + index.changes_of(each, wanted.criterion) for each in chosen]
    found = [Glimpse(**row, tags=own) for row, own in zip(given, tags)]
    if not index.replicates:
        return found
    slots = [each * index.replicates + index.replicate_to_show(each, wanted) for each in chosen]
    return [
        each._replace(**row) for each, row in zip(found, take(index.records["observe"], slots, ("output", "error")))
    ]
