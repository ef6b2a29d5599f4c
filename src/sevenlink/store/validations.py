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


def load_validation(
    store: Store, suite: str, criteria: Iterable[Criterion], warn: Callable[[str], None]
) -> Record | None:
    """Each judge's newest validation, with the labels as they are now. The suite's own goes before any other."""
    rows = []
    for criterion in (each for each in criteria if each.judge):
        folder, name = _folder(criterion), criterion.name
        every = store.names(folder)
        own = [file for file in every if f".{slug(suite)}." in file]
        # Another tool's file may not say enough of its judge to tell it from that of another suite.
        if not (files := own if own or criterion.is_imported else every):
            continue
        source = files[-1].split(".")[1]
        if not own:
            warn(f"The judge of {name} was validated on the labels of another suite, {source}.")
        pairs = read_checked(store, f"{folder}/{files[-1]}", "Run `sevenlink judges validate` again.")
        # The labels that it was made from, and over them this criterion's, where those are others.
        places = dict.fromkeys([(source, pairs[0]["criterion"]), (slug(suite), name)])
        holders = [Labels(store, *place) for place in places]
        now = {content: row["label"] for holder in holders for content, row in holder.current().items()}
        if changed := sum(now.get(pair["content"], pair["label"]) != pair["label"] for pair in pairs):
            warn(f"Reversed since the judge of {name} was validated: {count(changed, 'label')}. The new ones count.")
        newest = max((stamped(file) for holder in holders for file in holder.imports()), default=0)
        if newest > stamped(files[-1]) and now.keys() - {pair["content"] for pair in pairs}:
            warn(f"More labels for {name} came in after its judge was validated. They count after `judges validate`.")
        warn_of_chosen(pairs, name, warn)
        rows += [pair | {"criterion": name, "label": now.get(pair["content"], pair["label"])} for pair in pairs]
    return Record.of("validation", rows) if rows else None


def warn_of_chosen(pairs: list[dict[str, Any]], criterion: str, warn: Callable[[str], None]) -> None:
    if chosen := sum(not pair["drawn"] for pair in pairs):
        warn(
            f"Not from a drawn sample: {count(chosen, 'label')} of {criterion}. The judge's measured errors hold "
            "only if those outputs were chosen without regard to its verdict."
        )
