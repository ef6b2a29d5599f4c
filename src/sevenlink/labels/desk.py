"""Lets several people label one sample of outputs, one output at a time, as they do in the viewer."""

import threading
import time
from collections import defaultdict
from typing import Any, NamedTuple

from sevenlink.core.display import count
from sevenlink.core.values import loads, storable
from sevenlink.errors import ConfigError
from sevenlink.labels.exchange import label_row
from sevenlink.labels.outputs import Judged, Output
from sevenlink.labels.sheet import Grades, as_written
from sevenlink.store.labels import Answers, Label

Person = str | None
_HELD_S = 600  # how long an output that one person is looking at is not offered to another


class Said(NamedTuple):
    """One person's label of an output, in the form in which they would type it, together with their note."""

    label: str
    note: str | None = None


class Desk:
    """A sample of outputs that is open for people to label. The outputs are numbered from 1, in the order drawn.

    The labels are held in memory, so that giving a label takes a single write, however many there are. This class never
    reveals the judge's verdicts, and shows a person only their own labels.
    """

    def __init__(self, judged: Judged, name: str | None) -> None:
        drawn = [each for each in judged.labels.samples() if each["outputs"]]
        samples = [each for each in drawn if (each["name"] == name if name else each["run_id"] == judged.run_id)]
        if not samples:
            raise ConfigError("no_such_sample", f"no such sample was drawn for {judged.criterion.name}. Draw one first")
        sample = samples[-1]
        self.judged, self.name, self._twice = judged, sample["name"], set(sample.get("twice", ()))
        self._contents = [each for each in sample.get("members", sample["outputs"]) if each in sample["outputs"]]
        self._outputs = judged.find(self._contents)
        self._answers: dict[str, Answers] = {}
        self._written: list[Label] = []
        self._held: dict[Person, tuple[int, float]] = {}
        self._replaced: dict[Person, list[tuple[int, Said | None]]] = defaultdict(list)
        self._lock, self.refreshed_at = threading.Lock(), 0.0
        self.refresh()

    def __len__(self) -> int:
        return len(self._contents)

    def refresh(self) -> None:
        """Read the labels again from the store, to pick up those from other processes.

        Labelling can go on meanwhile.
        """
        self.refreshed_at, known = time.monotonic(), len(self._written)
        answers = self.judged.labels.answers()
        with self._lock:
            self._answers = answers
            for row in self._written[known:]:
                self._take(row)

    def _take(self, row: Label) -> None:
        self._answers.setdefault(row["content"], Answers(self.judged.criterion, row)).add(row)

    def _output(self, number: int) -> Output:
        if not 1 <= number <= len(self):
            raise ConfigError("no_such_output", f"The sample has {count(len(self), 'output')}, and no number {number}.")
        return self._outputs[number - 1]

    def item(self, number: int) -> dict[str, Any]:
        """Return the case id of the sample's output with this number, and the texts that the judge was shown.

        The texts are parsed from JSON, and keyed by names such as "input" and "output".
        """
        output = self._output(number)
        return {"case_id": output.case_id, **{part: loads(text) for part, text in output.shown.items()}}

    def _people(self, number: int) -> dict[Person, Label]:
        answers = self._answers.get(self._contents[number - 1])
        return answers.by_person if answers else {}

    def said(self, number: int, by: Person) -> Said | None:
        output = self._output(number)
        row = self._people(number).get(by)
        return Said(as_written(row, output), row["note"]) if row else None

    def wants(self, number: int) -> int:
        """Return how many more people must label the output with this number, which counts from 1.

        An output needs one person's label, or two people's if it was chosen for a second opinion.
        """
        return max(1 + (self._contents[number - 1] in self._twice) - len(self._people(number)), 0)

    def progress(self, by: Person) -> dict[str, int]:
        people = [self._people(number) for number in range(1, len(self) + 1)]
        seconds = sum(len(each) > 1 for content, each in zip(self._contents, people) if content in self._twice)
        counts = {"labelled": sum(map(bool, people)), "own": sum(by in each for each in people)}
        return counts | {"twice": len(self._twice), "labelled_twice": seconds}

    def look(self, number: int, by: Person) -> None:
        """Record that the person `by` is viewing this output, so that others are offered other outputs first."""
        self._held[by] = number, time.monotonic()

    def next_for(self, by: Person, after: int | None = None) -> int | None:
        """Return the number of the next output that needs this person's label, or None if there is none.

        The search starts after the number `after`, or else where the person stopped. Outputs that other people are
        looking at come last. They are still offered, or an idle page could keep the sample from being finished.
        """
        held = [
            at
            for person, (at, since) in list(self._held.items())
            if person != by and time.monotonic() - since < _HELD_S
        ]
        if after is None:
            after = self._place(by)
        order = [*range(after + 1, len(self) + 1), *range(1, min(after, len(self)) + 1)]
        wanting = [number for number in order if self.wants(number) and by not in self._people(number)]
        return next((each for each in wanting if self.wants(each) > held.count(each)), wanting[0] if wanting else None)

    def _place(self, by: Person) -> int:
        """Return the number after which to look for a person's next output to label, or 0 to start at the beginning.

        The search resumes at the output that the person last viewed, or else after the highest one that they labelled.
        A newcomer to a partly labelled sample starts in the middle of the unlabelled outputs, away from the other
        people.
        """
        if by in self._held:
            return self._held[by][0] - 1
        numbers = range(1, len(self) + 1)
        own = [number for number in numbers if by in self._people(number)]
        left = [number for number in numbers if not self._people(number)]
        if own or len(left) in (0, len(self)):
            return max(own, default=0)
        return left[len(left) // 2] - 1

    def give(self, number: int, label: str | None, note: str | None = None, by: Person = None) -> None:
        """Store a person's label of an output, given as text such as "pass".

        If `label` is None, withdraw their label. The change is remembered for `undo`. Nothing is stored if the label
        and the note are the same as before.
        """
        before, said = self.said(number, by), None if label is None else Said(label, note)
        if said != before:
            self._store(number, said, by)
            self._replaced[by].append((number, before))

    def undo(self, by: Person) -> int | None:
        """Revert this person's last change of a label, and return that output's number, or None if there was none."""
        if not self._replaced[by]:
            return None
        number, before = self._replaced[by][-1]
        self._store(number, before, by)
        self._replaced[by].pop()
        return number

    def last_changed(self, by: Person) -> int | None:
        return self._replaced[by][-1][0] if self._replaced[by] else None

    def _store(self, number: int, said: Said | None, by: Person) -> None:
        row = typed_label(self.judged, self._output(number), said, drawn=True) | {"by": by}
        with self._lock:
            self.judged.labels.add(self.judged.run_id, [row])
            self._written.append(row)
            self._take(row)


def typed_label(judged: Judged, output: Output, said: Said | None, *, drawn: bool) -> Label:
    """Build the row of the labels record for a label that a person typed, or raise ConfigError if it is not valid.

    If `said` is None, the row withdraws the person's label. `drawn` says whether the output is part of a random sample.
    """
    grades, fields = Grades.of(judged.criterion, set()), dict.fromkeys(("label", "score", "scale"))
    if said is not None:
        try:
            fields = grades.fields(grades.read(said.label), output)
        except ValueError as error:
            raise ConfigError("bad_labels", f"{error}. Nothing was stored.") from None
    return label_row(judged, output, fields, storable(said.note) if said and said.note else None, drawn=drawn)


def settle(judged: Judged, item: str, said: Said, by: str | None) -> None:
    """Store the label that settles people's disagreement on the output whose content digest is `item`.

    Raises ConfigError if people do not disagree on that output.
    """
    answers = judged.labels.answers().get(item)
    if answers is None or not answers.people_differ:
        raise ConfigError("no_such_output", "People do not disagree on that output. Nothing was stored.")
    (output,) = judged.find([item])
    row = typed_label(judged, output, said, drawn=answers.newest["drawn"])
    judged.labels.add(judged.run_id, [row | {"by": by, "settles": True}])
