"""Judges' validations. Each belongs to one judge's fingerprint, so a new rubric or model has none."""

from collections.abc import Callable, Iterable
from typing import Any

from sevenlink.core.values import count, digest
from sevenlink.records.record import Record
from sevenlink.records.spec import Criterion
from sevenlink.store.labels import Labels, read_checked, write_checked
from sevenlink.store.objects import Store, slug, stamped


def _folder(criterion: Criterion) -> str:
    """The mark and the direction turn a score into the verdict that was validated."""
    return f"validations/{digest([criterion.fingerprint, criterion.pass_at, criterion.lower_is_better])[:32]}"


def save_validation(store: Store, suite: str, criterion: Criterion, record: Record) -> None:
    write_checked(store, _folder(criterion), slug(suite), record)


def _newest(store: Store, suite: str, criterion: Criterion) -> str | None:
    """The suite's own goes before any other."""
    every = store.names(_folder(criterion))
    own = [file for file in every if f".{slug(suite)}." in file]
    # Another tool's file may not say enough of its judge to tell it from that of another suite.
    return max(own if own or criterion.is_imported else every, default=None)


def validated_at(store: Store, suite: str, criterion: Criterion) -> float:
    return stamped(_newest(store, suite, criterion) or "")


def load_validation(
    store: Store, suite: str, criteria: Iterable[Criterion], warn: Callable[[str], None]
) -> Record | None:
    """Each judge's newest validation, with the labels as they are now."""
    rows = []
    for criterion in (each for each in criteria if each.judge):
        if (file := _newest(store, suite, criterion)) is None:
            continue
        name, source = criterion.name, file.split(".")[1]
        if source != slug(suite):
            warn(f"The judge of {name} was validated on the labels of another suite, {source}.")
        remedy = "Run `sevenlink judges validate` again."
        pairs = read_checked(store, f"{_folder(criterion)}/{file}", "validation", remedy)
        # The labels that it was made from, and over them this criterion's, where those are others.
        places = dict.fromkeys([(source, pairs[0]["criterion"]), (slug(suite), name)])
        holders = [Labels(store, place, criterion.model_copy(update={"name": called})) for place, called in places]
        now = {content: said(row, criterion) for holder in holders for content, row in holder.latest().items()}
        updated = [pair | now.get(pair["content"], {}) for pair in pairs]
        if changed := sum(old != new for old, new in zip(pairs, updated)):
            warn(f"Reversed since the judge of {name} was validated: {count(changed, 'label')}. The new ones count.")
        newest = max((stamped(each) for holder in holders for each in holder.imports()), default=0)
        given = {content for content, each in now.items() if each["label"] is not None}
        if newest > stamped(file) and given - {pair["content"] for pair in pairs}:
            warn(f"More labels for {name} came in after its judge was validated. They count after `judges validate`.")
        kept = [pair | {"criterion": name} for pair in updated if pair["label"] is not None]
        warn_of_chosen(kept, name, warn)
        rows += kept
    return Record.of("validation", rows) if rows else None


def said(label: dict[str, Any], criterion: Criterion) -> dict[str, Any]:
    """What a validation holds of a row of the labels record."""
    return {"label": label["label"], "label_score": label["score"] if criterion.is_pairwise else None}


def warn_of_chosen(pairs: list[dict[str, Any]], criterion: str, warn: Callable[[str], None]) -> None:
    if chosen := sum(not pair["drawn"] for pair in pairs):
        warn(
            f"Not from a drawn sample: {count(chosen, 'label')} of {criterion}. The judge's measured errors hold "
            "only if those outputs were chosen without regard to its verdict."
        )
