"""A file's results as the cases, observe and measure nodes of a run."""

from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import Any

from sevenlink.calls.stage import CallError, output
from sevenlink.core import limits
from sevenlink.core.values import clip, count, dumps, storable
from sevenlink.importers.results import Results
from sevenlink.readers.files import too_large
from sevenlink.records.record import Record
from sevenlink.records.spec import Criterion
from sevenlink.store.nodes import Node, ScoreCounts

VERSION = 1
_REASON = 2000  # characters
_NO_USAGE = (None,) * 5


def imported_nodes(results: Results, run_id: str) -> dict[str, Node]:
    """The cases and, as far as the file goes, the observe and measure nodes. It may add to the results' warnings."""
    rows, nodes = _Rows(results), dict[str, Node]()
    makers = {"cases": rows.cases}
    if results.cases:
        makers["observe"] = rows.observe
    if results.criteria:
        makers["measure"] = rows.measure
    for link, make in makers.items():
        inputs = {name: node.records[name] for name, node in nodes.items()}
        node = nodes[link] = Node(link, VERSION, {"tool": results.tool, "sha256": results.sha256}, inputs)
        node.records, node.made_by = {link: Record.write(link, make())}, run_id
        node.facts = {"counts": rows.counts} if link == "measure" else {}
    return nodes


class _Rows:
    """A file's results as the rows of three records, to be written in the order cases, observe, measure."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.errors: dict[tuple[str, int], tuple[str, str]] = {}  # kind and message, by case and replicate
        self.reasons: dict[tuple[str, int], dict[str, str]] = {}  # by case and replicate, then by score
        self.ids: list[str] = []
        self.counts: dict[str, ScoreCounts] = {}

    def cases(self) -> Iterator[tuple[Any, ...]]:
        for case in self.results.cases:
            values = (
                "null" if case.input is None else dumps(case.input),
                None if case.expected in (None, "") else dumps(case.expected),
                dumps(case.metadata) if case.metadata else None,
            )
            if sum(len(text) for text in values if text) > limits.CASE_BYTES:
                raise too_large(self.results.source, f"the case {clip(case.id, 40)!r}", limits.CASE_BYTES)
            self.ids.append(storable(case.id))
            yield self.ids[-1], *values, case.group_id and storable(case.group_id), None

    def observe(self) -> Iterator[tuple[Any, ...]]:
        for case in self.results.cases:
            for replicate, trial in enumerate(case.trials):
                slot = (storable(case.id), replicate)
                if trial.reasons:
                    self.reasons[slot] = trial.reasons
                try:
                    if trial.error is not None:
                        raise CallError("imported_error", storable(clip(trial.error, _REASON)))
                    outcome: tuple[str | None, ...] = (output(trial.output), None, None, None)
                except CallError as error:
                    self.errors[slot] = (error.kind, str(error))
                    outcome = (None, None, *self.errors[slot])
                yield *slot, *outcome, 1, trial.latency_ms, *_NO_USAGE

    def measure(self) -> Iterator[tuple[Any, ...]]:
        for criterion in self.results.criteria:
            name, causes, values = criterion.name, Counter[str](), self.results.columns[criterion.name]
            eligible = len(values)
            for slot, value in zip(product(self.ids, range(eligible // len(self.ids))), values):
                if missing := self._missing(slot, value, criterion):
                    causes[missing[0]] += 1
                    yield *slot, name, "missing", None, None, *missing, *_NO_USAGE
                else:
                    passed = None if criterion.range else value == 1
                    reason = self.reasons[slot].get(name) if slot in self.reasons else None
                    why = storable(clip(str(reason), _REASON)) if reason else None
                    yield *slot, name, "observed", value, passed, None, why, *_NO_USAGE
            cause = f"{self.results.source} has no usable score for it"
            self.counts[name] = {"eligible": eligible, "scored": eligible - causes.total(), "cause": cause}
            if outside := causes["out_of_range"]:
                note = f"{name} is outside its range in {count(outside, 'row')}, taken as missing. Check --range."
                self.results.warnings.append(f"{self.results.source}: {note}")

    def _missing(self, slot: tuple[str, int], value: float | str, criterion: Criterion) -> tuple[str, str] | None:
        """The code and the reason, if the score cannot be used."""
        if error := self.errors.get(slot):
            return f"system_{error[0]}", error[1]
        if isinstance(value, str):
            return "no_score", storable(value)
        if criterion.range and not criterion.range[0] <= value <= criterion.range[1]:
            return "out_of_range", f"{value:g} is outside [{criterion.range[0]:g}, {criterion.range[1]:g}]"
        return None
