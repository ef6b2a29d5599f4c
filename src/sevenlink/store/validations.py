"""Stores judges' validations, each of which pairs people's labels with a judge's verdicts.

A validation belongs to one judge's fingerprint, so a new rubric or model has none. Validations are evidence, so pruning
the cache never deletes them.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from sevenlink.core.display import count
from sevenlink.core.values import digest, loads
from sevenlink.records.record import Record
from sevenlink.records.spec import Criterion
from sevenlink.store.labels import Label, Labels, is_given, read_checked, write_checked
from sevenlink.store.objects import Store, slug, stamped

_PAIR_WORDS = {1: "win", 0.75: "win and tie", 0.5: "tie", 0.25: "loss and tie", 0: "loss"}

_QUOTED = ("input", "expected", "context", "output", "note")
_FROM_THE_LABEL = ("label", "label_score", "is_unsettled", "run_id", *_QUOTED)
_UNSETTLED = "people disagree on it, and have not settled that"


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
