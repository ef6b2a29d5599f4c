"""The outputs of a run as its judge saw them, which is also how people are shown them."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, repeat
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from sevenlink.analysis.scores import Scores
from sevenlink.calls.stage import Args
from sevenlink.core.values import digest, loads
from sevenlink.errors import ConfigError, RunIncomplete, nearest
from sevenlink.evaluators import AnyEvaluator
from sevenlink.evaluators.base import Evaluator
from sevenlink.evaluators.reading import jobs
from sevenlink.evidence.bundle import Bundle
from sevenlink.store.labels import Labels
from sevenlink.store.objects import Store, slug
from sevenlink.summary import Summary
from sevenlink.vocabulary import Status

PARTS = ("output", "expected", "input", "context")
"""What a label is about, in the order in which a judge takes them."""


class Output(NamedTuple):
    slot: int  # its row in the observe record
    case_id: str
    group_id: str | None
    parts: Args  # as JSON text

    @property
    def content(self) -> str:
        """What a label is bound to. No id and no judge is part of it."""
        return digest([loads(part) for part in self.parts])


class _Imported(Evaluator):
    """Another tool's judge, which is taken to have seen the whole input, expected value and output."""

    type: str = "imported"

    @property
    def parts_read(self) -> tuple[str, ...]:
        return ("input",)


class Judged:
    """One judged criterion of a COMPLETE run."""

    def __init__(self, store: Store, summary: Summary, bundle: Bundle | None, criterion: str) -> None:
        if bundle is None or summary.status != Status.COMPLETE:
            raise RunIncomplete("incomplete", f"run {summary.run_id} is {summary.status}; name a COMPLETE run")
        if summary.kind == "diagnosis":
            raise ConfigError("not_a_run", f"{summary.run_id} is a diagnosis; name its run, {summary.parent}")
        self.store, self.run_id, self.suite = store, summary.run_id, summary.suite
        self.bundle, self.spec = bundle, bundle.spec()
        judges = {each.name: each for each in self.spec.criteria if each.judge}
        if criterion not in judges:
            raise ConfigError(
                "no_such_judge", f"run {self.run_id} has no judge named {criterion!r}. {nearest(criterion, judges)}"
            )
        self.criterion, self.labels = judges[criterion], Labels(store, slug(self.suite), criterion)

    @cached_property
    def evaluator(self) -> Evaluator | None:
        """The judge as the run declared it. The scores of an imported run have none that we could call."""
        if not self.bundle.has("suite"):
            return None
        declared = self.bundle.document("suite")["evaluators"]
        adapter: TypeAdapter[Evaluator] = TypeAdapter(AnyEvaluator)
        return adapter.validate_python(next(each for each in declared if each["criterion"] == self.criterion.name))

    @cached_property
    def scores(self) -> Scores:
        return Scores(self.spec, {name: self.bundle.record(name) for name in ("cases", "measure")})

    def outputs(self) -> Iterator[Output]:
        """Every eligible output, whatever the judge said of it and whether or not it said anything."""
        records = {name: self.bundle.record(name) for name in ("cases", "observe")}
        replicates = len(records["observe"]) // len(records["cases"])
        per_case = zip(records["cases"].rows("case_id", "group_id"), self.scores.series(self.criterion.name).eligible)
        per_slot = chain.from_iterable(repeat(case, replicates) for case in per_case)
        # An output without the judged field counts in the judge's rate as a failure, so people see it too: as empty.
        shown = jobs(
            self.evaluator or _Imported(criterion=self.criterion.name), records, bytearray(), absent_as_null=True
        )
        for slot, ((case, is_eligible), parts) in enumerate(zip(per_slot, shown)):
            if is_eligible and parts and (self.evaluator or parts[0] != "null"):
                yield Output(slot, case[0], case[1], parts)

    def describe(self) -> dict[str, Any]:
        return {"run_id": self.run_id, "suite": self.suite, "criterion": self.criterion.name}
