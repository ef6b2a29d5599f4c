"""Stores what is known about judges: people's labels, the samples drawn for labelling, and judges' validations.

Labels and validations are evidence, so pruning the cache never deletes them. This module also stores the later checks
of whether a judge has changed, and which labels were shown while a rubric was edited. Those last two hold only digests
and counts, and no content.
"""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from sevenlink.core.display import count
from sevenlink.core.values import digest, loads
from sevenlink.errors import EvidenceError
from sevenlink.records.record import Record
from sevenlink.records.spec import Criterion
from sevenlink.store.objects import Store, slug, stamp, stamped

_PAIR_WORDS = {1: "win", 0.75: "win and tie", 0.5: "tie", 0.25: "loss and tie", 0: "loss"}

# A row of the labels record.
Label = dict[str, Any]

_QUOTED = ("input", "expected", "context", "output", "note")
_FROM_THE_LABEL = ("label", "label_score", "is_unsettled", "run_id", *_QUOTED)
_UNSETTLED = "people disagree on it, and have not settled that"

# The rows of each label file that was read through an open store. A file's name holds its digest, so it never changes.
_READ: WeakKeyDictionary[Store, dict[str, list[Label]]] = WeakKeyDictionary()


def disagrees(row: Mapping[str, Any]) -> bool:
    if row["label_score"] is not None:
        return row["label_score"] != 0.5 and row["verdict_score"] not in (None, row["label_score"])
    return row["label"] is not None and row["verdict"] not in (None, row["label"])


def disagreement(row: Mapping[str, Any]) -> dict[str, Any]:
    """Turn a row of a judge's validation into a form for display.

    The result has the input and output that were judged, people's note and the judge's reason. It gives people's
    `label` and the judge's `verdict` as words, such as "pass" or "tie".
    """
    found = {name: row.get(name) for name in ("case_id", "run_id", "note", "reason")}
    found |= {name: loads(row[name] or "null") for name in ("input", "expected", "output")}
    context = loads(row["context"] or "null")
    if row["label_score"] is None:
        words = {True: "pass", False: "fail", None: "no verdict"}
        return found | {"context": context, "label": words[row["label"]], "verdict": words[row["verdict"]]}
    sides = {name: _PAIR_WORDS.get(row[f"{name}_score"], "no verdict") for name in ("label", "verdict")}
    return found | {"baseline_output": context} | sides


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
        grades = [row for row in counted if row["score"] is not None and tuple(row["scale"]) == self.criterion.range]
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


# Judges' validations. Each belongs to one judge's fingerprint, so a new rubric or model has none.


def _folder(criterion: Criterion) -> str:
    """Return the folder of a judge's validations.

    It depends on the pass mark and direction too, since those turn a score into the verdict that was validated.
    """
    return f"validations/{digest([criterion.fingerprint, criterion.pass_at, criterion.lower_is_better])[:32]}"


def save_validation(store: Store, suite: str, criterion: Criterion, record: Record) -> None:
    write_checked(store, _folder(criterion), slug(suite), record)


def _newest(store: Store, suite: str, criterion: Criterion) -> str | None:
    """Return the file name of a judge's newest validation, or None if there is none.

    A validation made for `suite` is preferred. If there is none, another suite's validation of the same judge is used.
    An imported criterion never uses another suite's validation, because its judge cannot be identified for certain.
    """
    every = store.names(_folder(criterion))
    own = [file for file in every if f".{slug(suite)}." in file]
    # Another tool's file may not say enough of its judge to tell it from that of another suite.
    return max(own if own or criterion.is_imported else every, default=None)


def validated_at(store: Store, suite: str, criterion: Criterion) -> float:
    return stamped(_newest(store, suite, criterion) or "")


def load_validation(
    store: Store, suite: str, criteria: Iterable[Criterion], warn: Callable[[str], None]
) -> Record | None:
    """Return one record with the newest validation of each judge among `criteria`, or None if no judge has one.

    A validation pairs people's labels with the judge's verdicts. The labels are brought up to date. `warn` is called if
    they were changed or added to since the validation.
    """
    pairs = [pair for each in criteria if each.judge for pair in validated_labels(store, suite, each, warn)]
    return validation_record(pairs) if pairs else None


def validated_labels(
    store: Store, suite: str, criterion: Criterion, warn: Callable[[str], None] = lambda _: None
) -> list[Label]:
    """Return the rows of a judge's newest validation, or `[]` if it has none. A row pairs a label with a verdict.

    The judge's verdicts are returned as the validation stored them. People's labels are brought up to date. A row whose
    label was withdrawn is dropped. A row on which people disagree counts against the judge (see `bounded`). `warn` is
    called if labels were changed or added since the validation.

    A suite without a validation may use another suite's validation of the same judge. Every row then has `drawn` set to
    false, because another suite's outputs are not a random sample of this suite's outputs.
    """
    file = _newest(store, suite, criterion)
    if file is None:
        return []
    name, source = criterion.name, file.split(".")[1]
    pairs = read_checked(store, f"{_folder(criterion)}/{file}", "validation", "Run `sevenlink judges validate` again.")
    # Take the labels that the validation was made from, and let this criterion's own labels override them.
    places = dict.fromkeys([(source, pairs[0]["criterion"]), (slug(suite), name)])
    holders = [Labels(store, place, criterion.model_copy(update={"name": called})) for place, called in places]
    now = {content: row | said(row, criterion) for holder in holders for content, row in holder.latest().items()}
    updated = []
    for pair in pairs:
        label = now.get(pair["content"], {})
        is_drawn = pair["drawn"] and source == slug(suite)  # another suite's outputs are no sample of this one's
        current = {field: label[field] for field in _FROM_THE_LABEL if field in label}
        updated.append(pair | {"criterion": name, "is_unsettled": False, "drawn": is_drawn} | current)
    changed = sum(
        any(old[field] != new[field] for field in ("label", "label_score")) for old, new in zip(pairs, updated)
    )
    if changed:
        warn(f"Reversed since the judge of {name} was validated: {count(changed, 'label')}. The new ones count.")
    newest = max((stamped(each) for holder in holders for each in holder.imports()), default=0)
    given = {content for content, label in now.items() if is_given(label)}
    if newest > stamped(file) and given - {pair["content"] for pair in pairs}:
        warn(f"More labels for {name} came in after its judge was validated. To measure it by them: `judges validate`.")
    return [bounded(pair, criterion) for pair in updated if is_given(pair)]


def said(label: Label, criterion: Criterion) -> Label:
    """Return the fields `label` and `label_score` that a stored label has in a row of a judge's validation.

    For a pairwise criterion, `label_score` says which of the two outputs people preferred. Otherwise it is None.
    """
    return {"label": label["label"], "label_score": label["score"] if criterion.is_pairwise else None}


def bounded(pair: Label, criterion: Criterion) -> Label:
    """Return a row of a judge's validation, changed to count against the judge if people disagree on its label.

    In such a row, the label is set to the opposite of the judge's verdict. The verdict is then removed, so that it
    counts as missing. Dropping these hard cases instead would make the judge look better than it is. Any other row is
    returned unchanged.
    """
    if not pair["is_unsettled"]:
        return pair
    label = not pair["verdict"]
    score = float(label) if criterion.is_pairwise else None
    return pair | {"label": label, "label_score": score, "verdict": None, "verdict_score": None, "reason": _UNSETTLED}


def validation_record(pairs: Iterable[Label]) -> Record:
    """Build the record of a judge's validation from pairs of people's labels and the judge's verdicts.

    The texts (input, expected value, context, output and people's note) are kept only in rows where the judge disagrees
    with people.
    """
    unquoted = dict.fromkeys(_QUOTED)
    return Record.of("validation", (pair if disagrees(pair) else pair | unquoted for pair in pairs))


class Checks(NamedTuple):
    """The times at which a judge was checked for having changed since it was validated.

    Each time is in seconds since 1970, and is 0 if there was no such check.
    """

    last: float
    changed: float  # when it was last found to have changed
    unchanged_before: float  # the last check before that one
    unanswered: float  # when a check was last tried and the judge gave no answer


def _checks_folder(criterion: Criterion) -> str:
    return f"judges/checks/{digest(criterion.fingerprint)[:32]}"


def save_check(store: Store, criterion: Criterion, outcome: str, about: dict[str, Any]) -> None:
    """Store the outcome of checking whether a judge has changed since it was validated, with the details in `about`.

    `outcome` is "changed", "unchanged", or "unchecked" if the judge gave no answer.
    """
    store.write_json(f"{_checks_folder(criterion)}/{stamp()}.{outcome}.json", about)


def checks_of(store: Store, criterion: Criterion) -> Checks:
    names = store.names(_checks_folder(criterion))
    changed = max((stamped(name) for name in names if name.endswith(".changed.json")), default=0.0)
    unchanged = [stamped(name) for name in names if name.endswith(".unchanged.json")]
    before = max((moment for moment in unchanged if moment < changed), default=0.0)
    unanswered = max((stamped(name) for name in names if name.endswith(".unchecked.json")), default=0.0)
    return Checks(max([changed, *unchanged]), changed, before, unanswered)


def _shown_folder(suite: str, criterion: Criterion) -> str:
    return f"judges/shown/{slug(suite)}/{slug(criterion.name)}"


def save_shown(
    store: Store, suite: str, criterion: Criterion, rubric: str, labels: Iterable[str], disagreements: Iterable[str]
) -> None:
    """Record that a rubric was tried on these labels, and which of them the user was shown as disagreements.

    A rubric that is written afterwards may be tuned to those outputs, so its validation must allow for that. `labels`
    and `disagreements` are the content digests of the labelled outputs.
    """
    shown = {"labels": sorted(labels), "disagreements": sorted(disagreements)}
    store.write_json(f"{_shown_folder(suite, criterion)}/{digest(rubric)[:32]}.{digest(shown)[:32]}.json", shown)


def shown_under_other_rubrics(store: Store, suite: str, criterion: Criterion, rubric: str) -> tuple[set[str], set[str]]:
    """Return the labels on which any rubric other than `rubric` was tried, and those that were shown as disagreements.

    Both are sets of the digests that `save_shown` stored.
    """
    folder, labels, disagreements = _shown_folder(suite, criterion), set[str](), set[str]()
    for name in store.names(folder):
        if not name.startswith(digest(rubric)[:32]):
            shown = store.read_json(f"{folder}/{name}")
            labels.update(shown["labels"])
            disagreements.update(shown["disagreements"])
    return labels, disagreements
