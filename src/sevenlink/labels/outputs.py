"""Reads the outputs of a run that people can label.

People are shown exactly what the judge was shown.
"""

from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import chain, repeat
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from sevenlink.analysis.scores import Scores
from sevenlink.calls.stage import Args
from sevenlink.core.display import clip
from sevenlink.core.values import digest, dumps, loads
from sevenlink.errors import ConfigError, RunIncomplete, nearest
from sevenlink.evaluators import AnyEvaluator
from sevenlink.evaluators.base import Evaluator
from sevenlink.evaluators.reading import jobs
from sevenlink.evidence.bundle import Bundle
from sevenlink.records.record import Records, replicates_in
from sevenlink.records.spec import Criterion
from sevenlink.store.labels import Labels
from sevenlink.store.objects import Store, slug
from sevenlink.summary import Summary
from sevenlink.vocabulary import Status

PARTS = ("output", "expected", "input", "context")
"""The parts of a labelled item, in the order that a judge takes them. A pair's `context` is the baseline's output."""


class Output(NamedTuple):
    """One output of a run that people can label, with everything that the judge saw."""

    slot: int  # its row in the observe record
    case_id: str
    group_id: str | None
    parts: Args  # as JSON text
    is_first: bool | None = None  # of a pair, whether people are shown this run's output as A
    stands_for: tuple[str, ...] = ()  # what tells apart imported scores that came without their outputs

    @property
    def content(self) -> str:
        """The digest under which this output's label is stored. It covers output, input, expected value and context.

        The digest does not depend on the judge. It ordinarily does not depend on the case id either. The exception is
        an import of scores without outputs, where the case id and the digest of the scores are included.
        """
        return digest([*map(loads, self.parts), *self.stands_for])

    @property
    def shown(self) -> dict[str, str]:
        """The parts that people are shown, such as the input and the output, as JSON text by the name of their column.

        A pair's outputs are called A and B, to hide which run gave which.
        """
        parts = dict(zip(PARTS, self.parts))
        if self.is_first is None:
            return parts
        ours, theirs = parts.pop("output"), parts.pop("context")
        return parts | {"output_a": ours if self.is_first else theirs, "output_b": theirs if self.is_first else ours}


class _Imported(Evaluator):
    """Stands in for another tool's judge, which is assumed to have seen the whole input, expected value and output."""

    type: str = "imported"

    @property
    def parts_read(self) -> tuple[str, ...]:
        return ("input",)


def declared_judge(suite: Any, criterion: str) -> Evaluator | None:
    """Rebuild a criterion's judge from the suite stored in a bundle.

    Return None for an imported run, which has no suite and so no judge to call.
    """
    if suite is None:
        return None
    adapter: TypeAdapter[Evaluator] = TypeAdapter(AnyEvaluator)
    return adapter.validate_python(next(each for each in suite["evaluators"] if each["criterion"] == criterion))


def outputs_of(judge: Evaluator | None, criterion: Criterion, records: Records, statuses: Any) -> Iterator[Output]:
    """Yield every output that people can label for this criterion, whether or not the judge gave a verdict on it.

    An output is skipped if the criterion excludes it, or if the judge has nothing to read, as when the system failed.
    `statuses` is an Arrow column with the status of each output's score for this criterion.

    `judge` is None for an imported run. In such a run, null outputs are skipped too. But if the import has only scores,
    so that every output is null, they are yielded.
    """
    replicates = replicates_in(records)
    cases = chain.from_iterable(repeat(case, replicates) for case in records["cases"].rows("case_id", "group_id"))
    is_bare = judge is None and all(text in (None, "null") for (text,) in records["observe"].rows("output"))
    # An output without the judged field counts in the judge's rate as a failure, so people see it too: as empty.
    shown = jobs(judge or _Imported(criterion=criterion.name), records, bytearray(), absent_as_null=True)
    for slot, ((case_id, group_id), status, parts) in enumerate(zip(cases, statuses.to_pylist(), shown)):
        if status == "excluded" or not parts:
            continue
        output = Output(slot, case_id, group_id, parts)
        if criterion.is_pairwise:
            yield output._replace(is_first=int(digest(["order", output.content])[0], 16) < 8)
        elif is_bare:  # nothing shows that another file's outputs are the same, so a label is of these scores alone
            text = dumps(f"(replicate {slot % replicates})") if replicates > 1 else "null"
            yield output._replace(parts=(text, *parts[1:]), stands_for=(case_id, records["measure"].sha256))
        elif judge or parts[0] != "null":
            yield output


class Judged:
    """Gives access to the outputs, scores and labels of one judged criterion in a COMPLETE run."""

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
        self.criterion, self.labels = judges[criterion], Labels(store, slug(self.suite), judges[criterion])

    @cached_property
    def evaluator(self) -> Evaluator | None:
        return declared_judge(self.bundle.document("suite") if self.bundle.has("suite") else None, self.criterion.name)

    @cached_property
    def scores(self) -> Scores:
        return Scores(self.spec, self.bundle.records("cases", "observe", "transcript", "measure", "baseline_outputs"))

    def outputs(self) -> Iterator[Output]:
        statuses = self.scores.measured(self.criterion, "status")["status"]
        return outputs_of(self.evaluator, self.criterion, self.scores.records, statuses)

    def wholly_labelled(self, labelled: Collection[str]) -> set[str]:
        """Return the digests of all of the run's outputs if every one is in `labelled`, and otherwise an empty set.

        When every output has a label, nobody can have picked which to label, so the labels count as a random sample.
        """
        contents = set[str]()
        for output in self.outputs():
            if (content := output.content) not in labelled:
                return set()
            contents.add(content)
        return contents

    def measure_facts(self) -> dict[str, Any]:
        """Return what the run recorded about its scoring, such as the files read and the models that replied."""
        nodes = self.bundle.statement()["predicate"]["nodes"]
        return next((node["facts"] for node in nodes if node["link"] == "measure"), {})

    def find(self, contents: list[str]) -> list[Output]:
        """Return, for each of these content digests in turn, the run's first output that has that digest.

        Raises ConfigError if the run has no output with one of the digests.
        """
        found, wanted = dict[str, Output](), set(contents)
        for output in self.outputs() if wanted else ():
            content = output.content
            if content in wanted:
                found.setdefault(content, output)
                if len(found) == len(wanted):
                    return [found[each] for each in contents]
        if wanted:
            absent = clip(min(wanted - found.keys()), 70)
            raise ConfigError("no_such_output", f"run {self.run_id} has no output {absent!r} to label")
        return []

    @property
    def rubric(self) -> str | None:
        return getattr(self.evaluator, "rubric", None)

    def describe(self) -> dict[str, Any]:
        return {"run_id": self.run_id, "suite": self.suite, "criterion": self.criterion.name}
