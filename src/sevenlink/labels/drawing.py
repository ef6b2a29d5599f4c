"""Random samples of a run's outputs: drawing one, and telling which of them stand for a run."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from sevenlink.core.values import count, digest
from sevenlink.errors import ConfigError
from sevenlink.labels.outputs import Judged, Output


def population_of(contents: Iterable[str]) -> str:
    return digest(sorted(set(contents)))


class Draw(NamedTuple):
    population: str
    size: int  # of the population
    seed: int
    members: list[str]
    to_label: list[Output]  # the members that have no label yet
    already_labelled: int  # in the population

    def save(self, judged: Judged) -> str:
        """Returns its name."""
        drawn = {"population": self.population, "size": self.size, "seed": self.seed, "members": self.members}
        return judged.labels.add_sample(judged.run_id, {each.content: each.case_id for each in self.to_label}, drawn)

    def describe(self, wanted: int) -> dict[str, Any]:
        few = f"The run has only {count(len(self.to_label), 'distinct output')} without a label."
        counts = {"already_labelled": self.already_labelled, "population": self.size, "members": len(self.members)}
        return counts | {"seed": self.seed, "warnings": [few] if len(self.to_label) < wanted else []}


def draw(judged: Judged, size: int, seed: int) -> Draw:
    """Go through all the outputs in a random order, until `size` without a label have come up.

    Those with a label are members too, or the sample would hold only what has changed. The order depends on the whole
    population, so that outputs which were labelled, and left alone for being good, do not come first again.
    """
    labelled, contents = judged.labels.current().keys(), {output.content for output in judged.outputs()}
    population, members, wanted = population_of(contents), list[str](), dict[str, Output | None]()
    for content in sorted(contents, key=lambda content: digest([seed, population, content])):
        if len(wanted) == size:
            break
        members.append(content)
        if content not in labelled:
            wanted[content] = None
    if not wanted:
        why = "every output has a label already" if contents else "it holds no outputs to show"
        raise ConfigError("nothing_to_label", f"run {judged.run_id} has nothing to label: {why}")
    for output in judged.outputs():
        if (content := output.content) in wanted:
            wanted[content] = wanted[content] or output
    to_label = [output for output in wanted.values() if output]
    return Draw(population, len(contents), seed, members, to_label, len(contents & labelled))


def members_of(samples: Iterable[dict[str, Any]], labelled: Collection[str]) -> set[str]:
    """The members of those samples of one population on which people have worked, blanks and all.

    A sample that was set aside for another has no label but those that the other explains, and is left out.
    """
    members: set[str] = set()
    for sample in sorted(samples, key=lambda each: sum(content not in labelled for content in each["members"])):
        if not sample["outputs"] or any(each in labelled and each not in members for each in sample["outputs"]):
            members.update(sample["members"])
    return members


def note_census(judged: Judged, contents: set[str], labelled: Collection[str]) -> None:
    """Where every output has a label, it does not matter how they were chosen."""
    if contents and all(content in labelled for content in contents):
        population = population_of(contents)
        own = [each for each in judged.labels.samples() if each.get("population") == population]
        if members_of(own, labelled) != contents:
            Draw(population, len(contents), 0, sorted(contents), [], len(contents)).save(judged)
