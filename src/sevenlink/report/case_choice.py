"""Chooses the cases that the HTML report holds, and reads them a few at a time."""

from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sevenlink.analysis.scores import Indexes
from sevenlink.report.case_index import CHANGES, OUTCOMES, CaseIndex, Filter
from sevenlink.report.case_reading import Case, read_cases
from sevenlink.report.judge_view import disagreements
from sevenlink.summary import Summary

T = TypeVar("T")

EXAMPLES = 5  # of each factor

_MOST = {"failed": 500, "missing": 300, "worse": 200}  # cases of each kind
_OTHERS = 100
_ROW_GROUPS = 4  # so much of a record's text is in memory at once
_GOLDEN = np.uint32(2**32 * (5**0.5 - 1) / 2)  # of a full turn, at which these numbers wrap round


def chosen(summary: Summary, index: CaseIndex) -> list[int]:
    """Positions, in the order in which they get room: what the page names, what went wrong, and then the rest."""
    named = [each.case_ids[:EXAMPLES] for each in summary.factors if each.kind != "slice"]
    named += [[each["case_id"] for each in own[:_OTHERS]] for own in disagreements(index.records).values()]
    examples = index.positions_of(pa.array(_in_turn(named)[: _MOST["failed"]], pa.string())).drop_null()
    filters = {each: Filter(change=each) for each in CHANGES} | {each: Filter(outcome=each) for each in OUTCOMES}
    kinds = {kind: _spread(index.positions(each), _MOST.get(kind, _OTHERS)) for kind, each in filters.items()}
    few = _in_turn(each[:EXAMPLES] for each in kinds.values())
    troubled = _in_turn(kinds[kind] for kind in _MOST)
    return list(dict.fromkeys([*examples.to_pylist(), *few, *troubled, *_in_turn(kinds.values())]))


def _in_turn(groups: Iterable[list[T]]) -> list[T]:
    """One of each group, then another of each."""
    return list(dict.fromkeys(each for turn in zip_longest(*groups) for each in turn if each is not None))


def _spread(positions: Indexes, most: int) -> list[int]:
    """However few of these are taken from the start, they cover the dataset, which may be sorted by slice."""
    turns = np.arange(len(positions), dtype=np.uint32) * _GOLDEN
    first = np.argpartition(turns, most)[:most] if most < len(turns) else np.arange(len(turns))
    return list(positions[first[np.argsort(turns[first])]].tolist())


def in_portions(index: CaseIndex, positions: list[int]) -> Iterator[Case]:
    """A row group has a limit in bytes, so the more a record has, the fewer cases are read at once."""
    groups = max(pq.ParquetFile(record.open()).num_row_groups for record in index.records.values())
    size = max(_ROW_GROUPS * index.size // (groups or 1), 1)
    for start in range(0, len(positions), size):
        yield from read_cases(index, positions[start : start + size])
