"""Stores people's labels of outputs, with the samples that were drawn for labelling.

Labels are evidence, so pruning the cache never deletes them.
"""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any
from weakref import WeakKeyDictionary

from sevenlink.errors import EvidenceError
from sevenlink.records.record import Record
from sevenlink.records.spec import Criterion
from sevenlink.store.objects import Store, slug, stamp, stamped

# A row of the labels record.
Label = dict[str, Any]


# The rows of each label file that was read through an open store. A file's name holds its digest, so it never changes.
_READ: WeakKeyDictionary[Store, dict[str, list[Label]]] = WeakKeyDictionary()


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
        """Add a label of this output. The label must be newer than all those added before.

        An ordinary label replaces its author's earlier label. A label with `settles` set replaces the label that last
        settled a disagreement. If the row's `label` is None, the replaced label is simply withdrawn. A grade is turned
        into pass or fail by the criterion's current pass mark.
        """
        if _is_grade_of(self.criterion, row):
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
        """Return the part of a label on which two people must match to agree.

        That is the preferred output for a pairwise criterion, and otherwise pass or fail.
        """
        return row["score"] if self.criterion.is_pairwise else row["label"]

    @property
    def counted(self) -> list[Label]:
        """Return the labels of this output that count. Ordinarily that is each person's newest label.

        Once a disagreement is settled, the settling label replaces all the labels before it. A person's later label
        counts beside it only if the person is new to this output or has changed their answer.
        """
        if self.settlement is None:
            return list(self.by_person.values())
        return [*(row for person, row in self.by_person.items() if person in self._since_settlement), self.settlement]

    @property
    def people_differ(self) -> bool:
        """Return whether people gave this output different labels, even if the disagreement has been settled."""
        return len({self.side(row) for row in (*self.by_person.values(), *self.counted)}) > 1

    def label(self) -> Label:
        """Combine people's labels of this output into one row, with their notes joined and their grades averaged.

        The row's `label` is None if every label was withdrawn, or if people disagree. Only in the second case is its
        `is_unsettled` true. Only the labels in `counted` are used, so a settled disagreement has the label that settled
        it.
        """
        counted = self.counted
        is_unsettled = len({self.side(row) for row in counted}) > 1
        if is_unsettled or not counted:
            return self.newest | {"label": None, "score": None, "is_unsettled": is_unsettled}
        notes = dict.fromkeys(row["note"] for row in counted if row["note"])
        found = counted[-1] | {"note": "\n".join(notes) or None, "is_unsettled": False}
        grades = [row for row in counted if _is_grade_of(self.criterion, row)]
        if len(counted) > 1 and grades:
            found |= {"score": fmean(row["score"] for row in grades), "scale": grades[0]["scale"]}
        return found


def write_checked(store: Store, folder: str, tag: str, record: Record) -> None:
    """Write a record to `folder`, in a file named by the current time, `tag` and the record's SHA-256.

    `read_checked` uses that SHA-256 to detect damage.
    """
    store.write(f"{folder}/{stamp()}.{tag}.{record.sha256}.parquet", record.open())


def read_checked(store: Store, path: str, name: str, remedy: str) -> list[dict[str, Any]]:
    record = Record(store.fetch(path), name)
    if record.sha256 not in path:
        raise EvidenceError("damaged", f"{store.url(path)} is damaged. {remedy}")
    return record.dicts()


def is_given(label: Label) -> bool:
    return label["label"] is not None or bool(label["is_unsettled"])


class Labels:
    """Reads and writes people's labels, and the samples drawn for labelling, for one criterion of one suite.

    They are shared by all judges and runs of that criterion.
    """

    def __init__(self, store: Store, suite_slug: str, criterion: Criterion) -> None:
        self._store, self._criterion = store, criterion
        self._labels, self._samples = (
            f"labels/{suite_slug}/{slug(criterion.name)}/{part}" for part in ("given", "drawn")
        )

    def add(self, run_id: str, rows: Iterable[dict[str, Any]]) -> None:
        write_checked(self._store, self._labels, run_id, Record.of("labels", rows))

    def answers(self) -> dict[str, Answers]:
        """Return everyone's labels of each labelled output, by the digest of the content that was labelled."""
        remedy, read = "Restore it, or delete it and import that label file again.", _READ.setdefault(self._store, {})
        paths = [f"{self._labels}/{name}" for name in self.imports()]  # the viewer writes one for each label
        unread = [path for path in paths if path not in read]
        with ThreadPoolExecutor(1 if self._store.is_local else 16) as pool:
            read.update(zip(unread, pool.map(lambda path: read_checked(self._store, path, "labels", remedy), unread)))
        found: dict[str, Answers] = {}
        for row in (row for path in paths for row in read[path]):
            found.setdefault(row["content"], Answers(self._criterion, row)).add(row)
        return found

    def latest(self) -> dict[str, Label]:
        """Return one combined label for each labelled output, by the digest of the content that was labelled.

        A row's `label` is None if the labels were withdrawn, or if people disagree, in which case `is_unsettled` is
        true.
        """
        return {content: answers.label() for content, answers in self.answers().items()}

    def current(self) -> dict[str, Label]:
        """Return one combined label for each output, by the digest of its content, leaving out withdrawn labels.

        An output on which people disagree is included, with `label` None and `is_unsettled` true.
        """
        return {content: row for content, row in self.latest().items() if is_given(row)}

    def imports(self) -> list[str]:
        return self._store.names(self._labels)

    def runs_labelled_after(self, moment: float) -> list[str]:
        """Return the ids of the runs whose outputs got a label after this time, in seconds since 1970."""
        return sorted({name.split(".")[1] for name in self.imports() if stamped(name) > moment})

    def add_sample(self, run_id: str, outputs: dict[str, str], draw: dict[str, Any]) -> str:
        """Store a sample that was drawn for labelling, and return its name.

        `outputs` maps the digest of each output that is to be labelled to its case id. `draw` has further fields to
        store, which say how the sample was drawn.
        """
        name = f"{stamp()}.{run_id}"
        self._store.write_json(f"{self._samples}/{name}.json", {"run_id": run_id, "outputs": outputs, **draw})
        return name

    def samples(self) -> list[dict[str, Any]]:
        """Return the stored samples, oldest first, each as the fields that `add_sample` stored and its `name`.

        Samples of format 1 have no `population` and no `members`.
        """
        return [
            self._store.read_json(f"{self._samples}/{name}") | {"name": name.removesuffix(".json")}
            for name in self._store.names(self._samples)
        ]


def _is_grade_of(criterion: Criterion, row: Mapping[str, Any]) -> bool:
    """Return whether a stored label has a grade on the criterion's present scale."""
    return row["score"] is not None and tuple(row["scale"]) == criterion.range
