"""Exports a sample for people to label, and stores the labels in the file that comes back.

A file is imported either whole or not at all.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sevenlink.core import limits
from sevenlink.core.display import clip, count
from sevenlink.core.values import storable
from sevenlink.errors import ConfigError
from sevenlink.labels import sheet
from sevenlink.labels.outputs import PARTS, Judged, Output
from sevenlink.labels.sampling import draw
from sevenlink.labels.sheet import Grades
from sevenlink.store.validations import said

LabelsByContent = dict[str, dict[str, Any]]
"""Labels, keyed by the content digest of the labelled output."""


def export_sample(judged: Judged, path: Path, size: int, seed: int, overlap: float, by: str | None) -> dict[str, Any]:
    """Draw and store a sample of unlabelled outputs, write it to a label file, and return a report.

    The file has up to `size` outputs. `overlap` is the share of the newly drawn outputs that two people should label.

    `by` names the person who will label the file. If it is given, the file starts with the outputs that need a second
    opinion from that person. The rest of the file avoids outputs that other people are still labelling.
    """
    awaiting, taken = _shared_out(judged, by) if by else ([], set[str]())
    seconds = judged.find(awaiting[:size])
    sample = draw(judged, size - len(seconds), seed, may_be_empty=bool(seconds), taken=taken)
    outputs = [*seconds, *sample.to_label]
    sheet.write(path, outputs)
    if sample.to_label:
        sample.save(judged, overlap, by)
    found: dict[str, Any] = sample.describe(size - len(seconds)) | {"by": by, "second_opinions": len(seconds)}
    cut = sum(any(sheet.is_long(sheet.text_of(part)) for part in output.parts) for output in outputs)
    if cut:
        whole = f"sevenlink inspect {judged.run_id} --case ID --json"
        found["warnings"].append(
            f"In {count(cut, 'row')} a text is too long for a cell and lacks its middle. See: {whole}"
        )
    wanted = Grades.of(judged.criterion, set()).wanted
    return judged.describe() | {"file": str(path), "exported": len(outputs), "label_with": wanted, **found}


def _shared_out(judged: Judged, by: str) -> tuple[list[str], set[str]]:
    """Return the outputs that need a second opinion from the person `by`, and the outputs that others are labelling.

    Both are given as content digests. Someone else is labelling an output if it is in a sample that was exported for
    them, and that sample is not fully labelled yet.

    Such an output is treated as if its first label had arrived. So Bob can be asked for a second opinion on an output
    in Ann's file before Ann returns that file.
    """
    people = {content: set(answers.by_person) for content, answers in judged.labels.answers().items()}
    samples = [sample for sample in judged.labels.samples() if sample["run_id"] == judged.run_id]
    theirs = [
        sample
        for sample in samples
        if sample.get("by") not in (None, by) and not all(people.get(content) for content in sample["outputs"])
    ]
    for sample in theirs:
        for content in sample["outputs"]:
            people[content] = people.get(content) or {sample["by"]}
    twice = dict.fromkeys(content for sample in samples for content in sample.get("twice", ()))
    awaiting = [content for content in twice if len(people.get(content, ())) == 1 and by not in people[content]]
    return awaiting, {content for sample in theirs for content in sample["members"]}


def author(name: str | None) -> str | None:
    """Return a person's name with its spaces and Unicode normalised, as it is stored with labels, or None for None.

    Raises ConfigError if the name is empty or too long.
    """
    if name is None:
        return None
    name = " ".join(unicodedata.normalize("NFC", name).split())
    if not 0 < len(name) <= limits.NAME_CHARACTERS:
        raise ConfigError("bad_name", f"a name needs from 1 to {limits.NAME_CHARACTERS} characters")
    return storable(name)


def label_row(judged: Judged, output: Output, said: dict[str, Any], note: str | None, *, drawn: bool) -> dict[str, Any]:
    """Build the row of the labels record that stores one label with the output that it is about.

    `said` has the columns `label`, `score` and `scale`, and `drawn` says whether the output is part of a random sample.
    The caller fills in `by` and `settles`.
    """
    about = {"content": output.content, "case_id": output.case_id, "group_id": output.group_id}
    given = {"note": note, "drawn": drawn, "run_id": judged.run_id, "by": None, "settles": None}
    return about | dict(zip(PARTS, output.parts)) | said | given


def import_labels(
    judged: Judged, path: Path, options: dict[str, Any], by: str | None, *, settles: bool
) -> dict[str, Any]:
    """Store the labels in a file as those of one person, and return a report. If a row has a problem, none is stored.

    With `settles`, the file's labels settle disagreements: they replace what people have said of these outputs so far.
    Rows with a blank label are skipped, but a file without any label is an error. `options` go to the table reader.
    """
    every, grades, warnings = sheet.read(path, options, judged.criterion)
    rows = [row for row in every if row.label is not None]
    if not rows:
        raise ConfigError(
            "no_labels", f"{path} holds no label. Write {grades.wanted} in its `label` column, and save it."
        )
    samples, finder = judged.labels.samples(), _OutputFinder(judged, rows)
    drawn = {content for sample in samples for content in sample["outputs"]}
    labels: LabelsByContent = {}
    first: dict[str, tuple[sheet.Row, dict[str, Any]]] = {}
    problems, unmatched = [], []
    for row in rows:
        try:
            outputs = finder.find(row)
        except LookupError as error:
            unmatched.append(f"row {row.number}: {error}")
            continue
        for content, output in outputs.items():
            fields = grades.fields(False if row.label is None else row.label, output)
            earlier, fields_earlier = first.setdefault(content, (row, fields))
            if fields_earlier != fields:
                problems.append(f"rows {earlier.number} and {row.number}: the same output has two labels. Keep one")
            if output.is_first is not None and content not in drawn and not sheet.has_outputs(row.shown):
                problems.append(f"row {row.number}: nothing says which output is A. Add columns output_a and output_b")
            labels[content] = label_row(judged, output, fields, row.note or earlier.note, drawn=content in drawn)
    sheet.refuse(path, unmatched, _advice(judged, samples, rows[0]))
    sheet.refuse(path, problems)
    before = judged.labels.current()
    if not sheet.has_outputs(rows[0].shown):
        _check_ids_alone(path, labels, before, samples)
    scores = {label["score"] for label in labels.values()} - {None}
    if scores and scores <= {0, 1} and judged.criterion.range != (0, 1):
        if 0 in scores and judged.criterion.reaches_mark(0):
            cause = "on the judge's scale the grade 0 passes, but here 1 and 0 could mean pass and fail"
            raise ConfigError("bad_labels", f"{path}: {cause}. Nothing was imported. Write pass and fail.")
        warnings.append(
            "1 and 0 were read as grades on the judge's scale. If they mean pass and fail, write those words."
        )
    drawn |= judged.wholly_labelled(labels.keys() | before.keys())
    own = {content: answers.by_person.get(by) for content, answers in judged.labels.answers().items()}
    stored = (label | {"by": by, "settles": settles, "drawn": content in drawn} for content, label in labels.items())
    judged.labels.add(judged.run_id, stored)
    replaced = before if settles else {content: label for content, label in own.items() if label}
    again = [
        (said(labels[content], judged.criterion), said(replaced[content], judged.criterion))
        for content in labels.keys() & replaced
    ]
    return judged.describe() | {
        "imported": len(rows),
        "blank": len(every) - len(rows),
        "outputs": len(labels),
        "drawn": len(labels.keys() & drawn),
        "replaced": len(again),
        "reversed": sum(new != old for new, old in again),
        "by": by,
        "unsettled": sum(label["is_unsettled"] for label in judged.labels.current().values()),
        "total": len(labels.keys() | before.keys()),
        "warnings": warnings,
    }


def _check_ids_alone(
    path: Path, labels: LabelsByContent, before: LabelsByContent, samples: list[dict[str, Any]]
) -> None:
    """Raise ConfigError if a label file that has case ids but no outputs seems to be about another run.

    `labels` are the file's labels, and `before` are the labels that are stored already. A case in the file is suspect
    if its output in this run was never drawn for labelling and has no stored label. The file is refused in two
    situations:

    - One of the `samples` contains all of the file's cases, and awaits a label for another output of a suspect case.
    - The file labels a suspect case as a pass, and another output of that case is already labelled as a pass.
    """
    ids = {label["case_id"] for label in labels.values()}
    new = {label["case_id"] for content, label in labels.items() if content not in before and not label["drawn"]}
    for sample in samples:
        waiting = {case_id for content, case_id in sample["outputs"].items() if content not in before}
        changed = new & waiting
        if ids <= set(sample["outputs"].values()) and changed:
            raise ConfigError(
                "bad_labels",
                f"{path}: these cases were drawn from run {sample['run_id']}, where {min(changed)!r} had another "
                "output. Nothing was imported. Name that run with --run, or add an `output` column.",
            )
    passed = {label["case_id"] for label in labels.values() if label["label"]}
    if changed := new & passed & {label["case_id"] for label in before.values() if label["label"]}:
        raise ConfigError(
            "bad_labels",
            f"{path}: it passes {min(changed)!r}, which was passed before with another output, so it may be of an "
            "earlier run. Nothing was imported. Add an `output` column, or label a file from `labels export`.",
        )


def _advice(judged: Judged, samples: list[dict[str, Any]], row: sheet.Row) -> str:
    advice = []
    if others := [sample["run_id"] for sample in samples if sample["run_id"] != judged.run_id]:
        advice.append(f"If the file is from another run, name that one: a sample was drawn from --run {others[-1]}.")
    if row.shown:
        columns = ", ".join(row.shown)
        advice.append(f"If only saving altered the text, delete these columns to match by case_id alone: {columns}.")
    return " ".join(advice)


def _unpadded(case_id: str) -> str:
    """Strip leading zeros and ".0" from a numeric id, because spreadsheets and data frames turn 007 into 7 or 7.0."""
    digits = case_id.removesuffix(".0")
    return digits.lstrip("0") or "0" if digits.isdecimal() else case_id


class _OutputFinder:
    """Finds the run's output that a row of a label file refers to. The row's texts must match those of the run."""

    def __init__(self, judged: Judged, rows: list[sheet.Row]) -> None:
        self._run_id, self._columns = judged.run_id, list(rows[0].shown)
        self._by_id: dict[str, list[Output]] = defaultdict(list)
        self._by_text: dict[tuple[str, ...], list[Output]] = defaultdict(list)
        ids = {_unpadded(row.case_id) for row in rows}
        # If a spreadsheet has turned an id into a date or a rounded number, the row is matched by its texts instead.
        texts = {
            tuple(row.shown.values())
            for row in rows
            if "input" in row.shown and sheet.has_outputs(row.shown) and sheet.RETYPED.fullmatch(row.case_id)
        }
        for output in self._in_both_orders(judged.outputs()):
            case_id = _unpadded(sheet.plain(output.case_id))
            if case_id in ids:
                self._by_id[case_id].append(output)
            if texts and sheet.RETYPED.fullmatch(case_id) and (text := self._shown(output)) in texts:
                self._by_text[text].append(output)

    def _in_both_orders(self, outputs: Iterator[Output]) -> Iterator[Output]:
        """Yield the outputs that a label file's rows may match.

        If the file shows both outputs of a pair, each pair is yielded in both orders, since A and B may be swapped.
        """
        for output in outputs:
            if output.is_first is not None and sheet.has_outputs(self._columns):
                yield output._replace(is_first=not output.is_first)
            yield output

    def _shown(self, output: Output) -> tuple[str, ...]:
        cells = sheet.cells(output)
        return tuple(sheet.plain(cells[name]) for name in self._columns)

    def find(self, row: sheet.Row) -> dict[str, Output]:
        """Return the outputs that match a row, keyed by content digest, or raise LookupError.

        Several match only if they differ in something that a cell cannot show, such as outer spaces. If the file has no
        column of outputs, several matches raise LookupError too.
        """
        text, case = tuple(row.shown.values()), f"the case {clip(row.case_id, 60)!r}"
        named = self._by_id.get(_unpadded(row.case_id), [])
        same = [output for output in named if self._shown(output) == text] or self._by_text.get(text, [])
        exact = [output for output in same if sheet.plain(output.case_id) == row.case_id]
        found = {output.content: output for output in exact or same}
        if not found and not named:
            raise LookupError(f"run {self._run_id} has no output for {case}")
        if not found:
            column = next(name for name, a, b in zip(self._columns, text, self._shown(named[0])) if a != b)
            raise LookupError(f"the {column} is not the one that {case} has in run {self._run_id}")
        if len(found) > 1 and not sheet.has_outputs(self._columns):
            raise LookupError(f"{case} has {len(found)} different outputs. Add an `output` column to say which")
        return found
