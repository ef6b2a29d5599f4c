"""Hand a judge's outputs to people, and take their labels back."""

from pathlib import Path
from typing import Any

from sevenlink.api.stored_runs import open_run
from sevenlink.errors import ConfigError
from sevenlink.labels import exchange
from sevenlink.labels.outputs import Judged
from sevenlink.store.objects import Store


def export_labels(
    reference: str, criterion: str, out: Path, *, store: str | None = None, sample: int, seed: int
) -> dict[str, Any]:
    if sample < 1:
        raise ConfigError("usage", "--sample must be at least 1")
    return exchange.export_sample(open_judged(store, reference, criterion), out, sample, seed)


def import_labels(
    reference: str,
    criterion: str,
    file: Path,
    *,
    store: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    sheet: str | None = None,
) -> dict[str, Any]:
    options = {"encoding": encoding, "delimiter": delimiter, "sheet": sheet}
    return exchange.import_labels(open_judged(store, reference, criterion), file, options)


def open_judged(store: str | None, reference: str, criterion: str) -> Judged:
    opened = Store(store)
    return Judged(opened, *open_run(opened, reference), criterion)
