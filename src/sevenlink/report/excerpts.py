"""Chooses the cases that the HTML report lists, and cuts their values to size as they are read."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import chain, islice, repeat, zip_longest
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sevenlink.analysis.scores import Scores
from sevenlink.core.values import clip
from sevenlink.evidence.browse import Row, take, troubles
from sevenlink.records.record import Record, Records, to_rows
from sevenlink.records.spec import Spec
from sevenlink.report.markup import Html
from sevenlink.report.transcript import faults_in, transcript_html
from sevenlink.summary import Summary
from sevenlink.vocabulary import Status

MOST = {"failure": 500, "missing": 300, "regressed": 200, "improved": 100}  # cases per list
VERDICTS = 6  # per case

_FIELDS = 12  # of an object; one with more is shown as JSON
_CHARACTERS = 400_000  # for each kind of value, shared among the cases
_NARROWEST, _WIDEST = 300, 5000
_VALUES = ("input", "expected", "metadata", "output", "stages", "reasoning")
_ARMS = ("control", "treatment")  # of a diagnosis


class Field(NamedTuple):
    key: str | None
    text: str
    cut: int  # how many characters were left out


@dataclass
class Excerpt:
    position: int
    replicate: int = 0
    scores: list[int] = field(default_factory=list)  # the rows of the measure record that put it in its list
    moves: list[Row] = field(default_factory=list)  # for each of those, a flipped case's score then and now
    case_id: str = ""
    labels: list[str] = field(default_factory=list)
    verdicts: list[Row] = field(default_factory=list)
    values: dict[str, list[Field]] = field(default_factory=dict)
    transcript: Html | None = None


class Selection(NamedTuple):
    cases: list[Excerpt]
    total: int


def select(summary: Summary, spec: Spec, records: Records) -> dict[str, Selection]:
    """Per list, its first cases; and among them those that the factors name, so that each factor has examples."""
    if "observe" not in records or not len(records["observe"]):
        return {}
    scores = Scores(spec, records)
    if summary.status != Status.COMPLETE:
        kinds = ["missing"]
    else:
        kinds = [kind for kind in ("failure", "missing") if any(each.kind == kind for each in summary.factors)]
        kinds = ["failure"] if summary.kind == "diagnosis" else kinds  # what it counts apart failed in the run too
    lists = {kind: _troubled(scores, summary, kind) for kind in kinds}
    if "compare" in records and summary.kind != "diagnosis":
        lists |= {kind: _flipped(scores, kind) for kind in ("regressed", "improved")}
    if cases := [case for each in lists.values() for case in each.cases]:
        _read(scores, cases)
    return lists


def _in_turn(groups: Iterable[list[str]], most: int) -> list[str]:
    """One of each group, then another of each."""
    return list(dict.fromkeys(each for turn in zip_longest(*groups) for each in turn if each is not None))[:most]


def _positions(scores: Scores, ids: list[str]) -> list[int]:
    return list(pc.indices_nonzero(pc.is_in(scores.ids, pa.array(ids, pa.string()))).to_pylist()) if ids else []


def _troubled(scores: Scores, summary: Summary, kind: str) -> Selection:
    cells = troubles(scores, kind)
    found = np.flatnonzero(cells.any(axis=(0, 2)))
    chosen = found[: MOST[kind]].tolist()
    if len(found) > len(chosen):
        named = _in_turn((each.case_ids for each in summary.factors if each.kind == kind), MOST[kind])
        examples = np.intersect1d(_positions(scores, named), found).astype(int).tolist()
        chosen = list(islice(dict.fromkeys([*examples, *chosen]), MOST[kind]))
    cases = []
    for position in chosen:
        replicate = int(cells[:, position].any(axis=0).argmax())
        criteria = np.flatnonzero(cells[:, position, replicate]).tolist()
        rows = [(criterion * scores.cases + position) * cells.shape[2] + replicate for criterion in criteria]
        cases.append(Excerpt(position, replicate, rows))
    return Selection(cases, len(found))


def _flipped(scores: Scores, kind: str) -> Selection:
    """Cases whose score moved. Latency and cost move in every case, so only criteria count."""
    criteria = [criterion.name for criterion in scores.spec.criteria]
    table = scores.records["compare"].table("id", "slice", kind)
    table = table.filter(pc.and_(table["slice"].is_null(), pc.is_in(table["id"], pa.array(criteria, pa.string()))))
    moved = {metric.as_py(): ids.values for metric, ids in zip(table["id"], table[kind]) if ids.is_valid}
    named = _in_turn((ids[: MOST[kind]].to_pylist() for ids in moved.values()), MOST[kind])
    cases = [Excerpt(position) for position in _positions(scores, named)]
    if not cases:
        return Selection([], 0)
    chosen = scores.ids.take(pa.array([case.position for case in cases], pa.int64()))
    replicates = len(scores.records["observe"]) // scores.cases
    baseline = scores.records["baseline"].table("source", "case_id", "values")
    earlier = {(source, case_id): values for source, case_id, values in to_rows(_among(baseline, chosen))}
    for metric, ids in moved.items():
        hits = set(ids.filter(pc.is_in(ids, chosen)).to_pylist())
        for case, case_id in zip(cases, chosen.to_pylist()):
            if case_id in hits:
                now = scores.series(metric).values[case.position].tolist()
                case.scores.append((criteria.index(metric) * scores.cases + case.position) * replicates)
                case.moves.append({"was": fmean(earlier[metric, case_id]), "now": fmean(now)})
    return Selection(cases, pc.count_distinct(pc.list_flatten(table[kind])).as_py())


def _among(table: Any, case_ids: Any) -> Any:
    return table.filter(pc.is_in(table["case_id"], case_ids))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _fields(value: Any, width: int) -> list[Field]:
    if value is None:
        return []
    parts = value if isinstance(value, dict) and 0 < len(value) <= _FIELDS else {None: value}
    texts = {key: _text(each) for key, each in parts.items()}
    share = width // (sum(len(text) > width // _FIELDS for text in texts.values()) or 1)
    return [Field(key and clip(key, 60), text[:share], max(len(text) - share, 0)) for key, text in texts.items()]


def _read(scores: Scores, cases: list[Excerpt]) -> None:
    records, width = scores.records, min(max(_CHARACTERS // len(cases), _NARROWEST), _WIDEST)
    replicates = len(records["observe"]) // scores.cases

    def cut(row: Row) -> Row:
        row["reasoning"] = (row.get("stages") or {}).get("reasoning")  # a chat model's, kept apart from its answer
        if row.get("stages"):  # the passages that a RAG system's generator was given
            row["stages"] = {str(each["doc_id"]): each["text"] for each in row["stages"].get("context", [])} or None
        reasons = {key: clip(row[key], min(width, 600)) for key in ("reason", "error") if row.get(key)}
        return row | reasons | {key: _fields(row[key], width) for key in _VALUES if key in row}

    given = take(records["cases"], [c.position for c in cases], ("case_id", "input", "expected", "metadata"), cut)
    slots = [case.position * replicates + case.replicate for case in cases]
    observed = take(records["observe"], slots, ("output", "stages", "error_kind", "error"), cut)
    for case, row, seen in zip(cases, given, observed):
        case.case_id, case.labels = row["case_id"], ([f"replicate {case.replicate}"] if replicates > 1 else [])
        case.values = {key: row[key] for key in ("metadata", "input", "expected")}
        case.values |= {"context": seen["stages"], "reasoning": seen["reasoning"], "output": seen["output"]}
        case.verdicts = [{"code": f"system_{seen['error_kind']}", "reason": seen["error"]}]
    if "measure" in records:
        rows = [row for case in cases for row in case.scores[:VERDICTS]]
        verdicts = iter(take(records["measure"], rows, ("criterion", "score", "code", "reason"), cut))
        for case in cases:
            own = islice(verdicts, min(len(case.scores), VERDICTS))
            case.verdicts = [verdict | move for verdict, move in zip(own, chain(case.moves, repeat({})))]
    if "transcript" in records:
        _read_transcripts(records["transcript"], cases, slots)
    if "intervention" in records:
        _read_diagnosis(records, cases, replicates, cut)


def _read_transcripts(record: Record, cases: list[Excerpt], slots: list[int]) -> None:
    """Each is cut to size as it is read. A case can be in several lists, and has the faults of all."""
    scores: dict[tuple[str, int], list[Row]] = {}
    for case in cases:
        scores.setdefault((case.case_id, case.replicate), []).extend(
            each for each in case.verdicts if "criterion" in each
        )
    most, width = (60, 600) if len(cases) <= 40 else (16, 240)

    def rendered(row: Row) -> Row:
        faults = faults_in(scores[row["case_id"], row["replicate"]])
        return {"html": row["messages"] and transcript_html(row["messages"], faults, width=width, most=most)}

    for case, row in zip(cases, take(record, slots, ("case_id", "replicate", "messages"), rendered)):
        case.transcript = row["html"]


def _read_diagnosis(records: Records, cases: list[Excerpt], replicates: int, cut: Callable[[Row], Row]) -> None:
    """Each case's factor, and its outputs in the control and the treatment."""
    groups = records["diagnose"].rows("factor", "case_ids") if "diagnose" in records else ()
    factors = {case_id: factor for factor, case_ids in groups for case_id in case_ids or ()}
    for case in cases:
        case.labels += [factors[case.case_id]] if case.case_id in factors else []
    for arm in _ARMS:
        if (record := records.get(f"{arm}_observe")) is not None:
            starts = {
                case_id: i * replicates
                for i, (case_id,) in enumerate(islice(record.rows("case_id"), 0, None, replicates))
            }
            again = [case for case in cases if case.case_id in starts]
            rows = [starts[case.case_id] + case.replicate for case in again]
            for case, seen in zip(again, take(record, rows, ("output",), cut)):
                case.values[f"{arm} output"] = seen["output"]
