"""Convert an imported file's results to the records that the observe and measure links would have made."""

from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import Any

from sevenlink.calls.stage import CallError, output
from sevenlink.core import limits
from sevenlink.core.display import clip, count
from sevenlink.core.values import dumps, storable
from sevenlink.importers.results import Case, Results, refusal
from sevenlink.readers.files import too_large
from sevenlink.records.record import Record, RecordWriter
from sevenlink.records.schemas import NO_USAGE
from sevenlink.records.spec import Criterion
from sevenlink.store.nodes import Node, ScoreCounts

VERSION = 1  # of the nodes that are made from a file
_LONGEST_REASON = 2000  # characters


def imported_nodes(results: Results, run_id: str) -> dict[str, Node]:
    """Convert a file's results to the records that a run would have made, and return them as nodes by link name.

    There is always a `cases` node. There are `observe` and `measure` nodes if the file has outputs and scores.
    """
    rows, nodes = _Rows(results), dict[str, Node]()
    with RecordWriter("cases") as cases, RecordWriter("observe") as observe:
        for case in results.cases:  # once only, since each is read from disk
            cases.add([rows.case(case)])
            observe.add(rows.observe(case))
        records = {"cases": cases.finish()} | ({"observe": observe.finish()} if results.cases else {})
    if results.criteria:
        records["measure"] = Record.write("measure", rows.measure())
    for link, record in records.items():
        inputs = {name: node.records[name] for name, node in nodes.items()}
        node = nodes[link] = Node(link, VERSION, {"tool": results.tool, "sha256": results.sha256}, inputs)
        node.records, node.made_by = {link: record}, run_id
        node.facts = {"counts": rows.counts} if link == "measure" else {}
    return nodes


class _Rows:
    """Converts a file's results to the rows of the cases, observe and measure records. Call `measure` last."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.errors: dict[tuple[str, int], tuple[str, str]] = {}  # kind and message, by case and replicate
        self.reasons: dict[tuple[str, int], dict[str, str]] = {}  # by case and replicate, then by score
        self.ids: list[str] = []
        self.counts: dict[str, ScoreCounts] = {}

    def case(self, case: Case) -> tuple[Any, ...]:
        values = (
            "null" if case.input is None else dumps(case.input),
            None if case.expected in (None, "") else dumps(case.expected),
            dumps(case.metadata) if case.metadata else None,
        )
        if sum(map(len, filter(None, values))) > limits.CASE_BYTES:
            raise too_large(self.results.source, f"the case {clip(case.id, 40)!r}", limits.CASE_BYTES)
        self.ids.append(storable(case.id))
        return self.ids[-1], *values, case.group_id and storable(case.group_id), None

    def observe(self, case: Case) -> Iterator[tuple[Any, ...]]:
        for replicate, trial in enumerate(case.trials):
            slot = (storable(case.id), replicate)
            if trial.reasons:
                self.reasons[slot] = trial.reasons
            try:
                if trial.error is not None:
                    raise CallError("imported_error", storable(clip(trial.error, _LONGEST_REASON)))
                outcome: tuple[str | None, ...] = (output(trial.output), None, None, None)
            except CallError as error:
                self.errors[slot] = (error.kind, str(error))
                outcome = (None, None, *self.errors[slot])
            yield *slot, *outcome, 1, trial.latency_ms, *NO_USAGE

    def measure(self) -> Iterator[tuple[Any, ...]]:
        for criterion in self.results.criteria:
            name, causes, values = criterion.name, Counter[str](), self.results.columns[criterion.name]
            eligible = len(values)
            for slot, value in zip(product(self.ids, range(eligible // len(self.ids))), values):
                if missing := self._missing(slot, value, criterion):
                    causes[missing[0]] += 1
                    yield *slot, name, "missing", None, None, *missing, *NO_USAGE
                else:
                    passed = None if criterion.range else value == 1
                    reason = self.reasons[slot].get(name) if slot in self.reasons else None
                    why = storable(clip(str(reason), _LONGEST_REASON)) if reason else None
                    yield *slot, name, "observed", value, passed, None, why, *NO_USAGE
            cause = f"{self.results.source} has no usable score for it"
            self.counts[name] = {"eligible": eligible, "scored": eligible - causes.total(), "cause": cause}
            if outside := causes["out_of_range"]:
                advice = "Widen --range, or leave those scores blank if nothing was measured."
                raise refusal(self.results.source, f"{name} is outside its range in {count(outside, 'row')}. {advice}")

    def _missing(self, slot: tuple[str, int], value: float | str, criterion: Criterion) -> tuple[str, str] | None:
        """Return a reason code and a message if the score cannot be used, and otherwise None.

        `slot` is the case id and replicate. A score cannot be used if the system gave an error there, if it is outside
        the criterion's range, or if `value` is a text, which then says why there is no score.
        """
        if error := self.errors.get(slot):
            return f"system_{error[0]}", error[1]
        if isinstance(value, str):
            return "no_score", storable(value)
        if criterion.range and not criterion.range[0] <= value <= criterion.range[1]:
            return "out_of_range", f"{value:g} is outside [{criterion.range[0]:g}, {criterion.range[1]:g}]"
        return None
