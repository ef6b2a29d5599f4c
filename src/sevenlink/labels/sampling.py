"""Draws random samples of a run's outputs for people to label."""

import math
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from sevenlink.core.display import count
from sevenlink.core.values import digest
from sevenlink.errors import ConfigError
from sevenlink.labels.outputs import Judged, Output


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
