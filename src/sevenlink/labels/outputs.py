"""Reads the outputs of a run that people can label, and draws random samples of them.

People are shown exactly what the judge was shown.
"""

import math
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import chain, repeat
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from sevenlink.analysis.scores import Scores
from sevenlink.calls.stage import Args
from sevenlink.core.display import clip, count
from sevenlink.core.values import digest, dumps, loads
from sevenlink.errors import ConfigError, RunIncomplete, nearest
from sevenlink.evaluators import AnyEvaluator
from sevenlink.evaluators.base import Evaluator
from sevenlink.evaluators.reading import jobs
from sevenlink.evidence.bundle import Bundle
from sevenlink.records.record import Records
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
    replicates = len(records["observe"]) // len(records["cases"])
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


# Random samples of a run's outputs: drawing a sample, and deciding which samples represent a run.


def population_of(contents: Iterable[str]) -> str:
    """Return a digest that identifies a set of outputs, given their content digests."""
    return digest(sorted(set(contents)))


class Draw(NamedTuple):
    """A random sample of a run's outputs, identified by their content digests."""

    population: str
    size: int  # of the population
    seed: int
    members: list[str]
    to_label: list[Output]  # the members that have no label yet
    already_labelled: int  # in the population

    def save(self, judged: Judged, overlap: float = 0, by: str | None = None) -> str:
        """Store this sample of outputs, and return its name.

        `overlap` is the share of the outputs that two people should label, and those are spread evenly through the
        sample. `by` is the person who gets the sample as a file.
        """
        drawn = {"population": self.population, "size": self.size, "seed": self.seed, "members": self.members, "by": by}
        due = [math.ceil(round(overlap * number, 9)) for number in range(len(self.to_label) + 1)]
        drawn["twice"] = [each.content for each, a, b in zip(self.to_label, due, due[1:]) if b > a]
        return judged.labels.add_sample(judged.run_id, {each.content: each.case_id for each in self.to_label}, drawn)

    def describe(self, wanted: int) -> dict[str, Any]:
        few = f"The run has only {count(len(self.to_label), 'distinct output')} without a label."
        counts = {"already_labelled": self.already_labelled, "population": self.size, "members": len(self.members)}
        return counts | {"seed": self.seed, "warnings": [few] if len(self.to_label) < wanted else []}


def draw(judged: Judged, size: int, seed: int, *, may_be_empty: bool = False, taken: Collection[str] = ()) -> Draw:
    """Draw a random sample of a run's outputs that includes up to `size` unlabelled outputs. The sample is not stored.

    The outputs are shuffled, and then taken in turn until `size` unlabelled ones have been taken. Labelled outputs that
    come up on the way join the sample too. Without them the sample would be biased towards outputs that have changed
    since an earlier run was labelled.

    The shuffle depends on `seed` and on all of the run's outputs, so a run with other outputs gets another order.
    `taken` has the digests of outputs to skip, because other people are labelling them. Raises ConfigError if nothing
    is left to label, unless `may_be_empty`.
    """
    labelled, contents = judged.labels.current().keys(), {output.content for output in judged.outputs()}
    population, members, wanted = population_of(contents), list[str](), list[str]()
    for content in sorted(contents - set(taken), key=lambda content: digest([seed, population, content])):
        if len(wanted) == size:
            break
        members.append(content)
        if content not in labelled:
            wanted.append(content)
    if not wanted and not may_be_empty:
        why = "every output has a label already" if contents else "it holds no outputs to show"
        if contents - labelled:
            why = "the outputs without a label are in other people's files. To get those too, leave out --by"
        raise ConfigError("nothing_to_label", f"run {judged.run_id} has nothing to label: {why}")
    return Draw(population, len(contents), seed, members, judged.find(wanted), len(contents & labelled))


def members_of(samples: Iterable[dict[str, Any]], labelled: Collection[str]) -> set[str]:
    """Return the digests of all outputs, labelled or not, in the samples that people have started to label.

    `labelled` has the digests of the labelled outputs. All `samples` must have been drawn from the same set of outputs.

    Samples can overlap, so a label in a sample does not prove that anyone worked on that sample. The samples are
    therefore visited in order, starting with the one that lacks the fewest labels. A sample counts as started if it
    asked for a label that has been given, and that output is in no sample counted before. A sample that asked for no
    new label always counts.
    """
    members: set[str] = set()
    for sample in sorted(samples, key=lambda each: sum(content not in labelled for content in each["members"])):
        if not sample["outputs"] or any(each in labelled and each not in members for each in sample["outputs"]):
            members.update(sample["members"])
    return members
