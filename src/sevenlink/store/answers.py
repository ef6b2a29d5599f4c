"""Combines what several people said of one output into the label that counts."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from sevenlink.records.spec import Criterion

Label = dict[str, Any]
"""A row of the labels record."""


@dataclass
class Answers:
    """Each person's newest label of one output, and the label that settled their disagreement, if there is one.

    Labels without an author count as those of one person, whose name is None.
    """

    criterion: Criterion
    newest: Label
    by_person: dict[str | None, Label] = field(default_factory=dict)
    settlement: Label | None = None
    _since_settlement: set[str | None] = field(default_factory=set)

    def add(self, row: Label) -> None:
        """Take in a label that is newer than all so far. A row whose `label` is None withdraws its author's label."""
        if row["score"] is not None and tuple(row["scale"]) == self.criterion.range:
            row = row | {"label": self.criterion.reaches_mark(row["score"])}
        self.newest, person = row, row["by"]
        if row["settles"]:
            self.settlement, self._since_settlement = None if row["label"] is None else row, set()
        elif row["label"] is None:
            self.by_person.pop(person, None)
            self._since_settlement.discard(person)
        else:
            earlier = self.by_person.get(person)
            if earlier is None or self.side(earlier) != self.side(row):
                self._since_settlement.add(person)
            self.by_person[person] = row

    def side(self, row: Label) -> Any:
        """Return what two labels must share to agree: the preference in a pair, and otherwise pass or fail."""
        return row["score"] if self.criterion.is_pairwise else row["label"]

    @property
    def counted(self) -> list[Label]:
        """The labels that count. A settlement outranks the labels before it, but a later one can dispute it."""
        if self.settlement is None:
            return list(self.by_person.values())
        return [*(row for person, row in self.by_person.items() if person in self._since_settlement), self.settlement]

    @property
    def people_differ(self) -> bool:
        """Whether people gave different labels, be that settled or not."""
        return len({self.side(row) for row in (*self.by_person.values(), *self.counted)}) > 1

    def label(self) -> Label:
        """Return the label that counts. Its `label` is None if all were withdrawn, or if it `is_unsettled`."""
        counted = self.counted
        is_unsettled = len({self.side(row) for row in counted}) > 1
        if is_unsettled or not counted:
            return self.newest | {"label": None, "score": None, "is_unsettled": is_unsettled}
        notes = dict.fromkeys(row["note"] for row in counted if row["note"])
        found = counted[-1] | {"note": "\n".join(notes) or None, "is_unsettled": False}
        grades = [row for row in counted if row["score"] is not None and tuple(row["scale"]) == self.criterion.range]
        if len(counted) > 1 and grades:
            found |= {"score": fmean(row["score"] for row in grades), "scale": grades[0]["scale"]}
        return found
