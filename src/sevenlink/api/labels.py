"""Hand a judge's outputs to people, take their labels back, and measure the judge against those labels."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from sevenlink.api.stored_runs import open_run
from sevenlink.engine.state import Progress
from sevenlink.errors import ConfigError
from sevenlink.labels import exchange, outputs, validating
from sevenlink.labels.outputs import Judged
from sevenlink.store.objects import Store
from sevenlink.suite.file import load_policy


def export_labels(
    reference: str, criterion: str, out: Path, *, store: str | None = None, sample: int, seed: int
) -> dict[str, Any]:
    return exchange.export_sample(open_judged(store, reference, criterion), out, _checked(sample), seed)


def _checked(size: int) -> int:
    if size < 1:
        raise ConfigError("usage", "--sample must be at least 1")
    return size


def draw_sample(
    reference: str, criterion: str, *, store: str | None = None, size: int = 200, seed: int = 0
) -> dict[str, Any]:
    """Draw and save a sample for labelling as `export_labels` does, but write no file.

    The result has the sample's name under `sample`.
    """
    judged = open_judged(store, reference, criterion)
    sample = outputs.draw(judged, _checked(size), seed)
    return judged.describe() | {"sample": sample.save(judged), "drawn": len(sample.to_label), **sample.describe(size)}


def sample_members(
    reference: str, criterion: str, sample: str | None = None, *, store: str | None = None
) -> dict[str, Any]:
    """Return the outputs of a sample with their labels so far, and without the judge's verdicts.

    The default is the run's latest sample.
    """
    return exchange.members(open_judged(store, reference, criterion), sample)


def store_label(
    reference: str, criterion: str, item: str, label: str, *, note: str | None = None, store: str | None = None
) -> dict[str, Any]:
    """Store a person's label of one output, written as it would be in a file of labels.

    To undo this, store the result's `previous` label again or, if there is none, call `withdraw_label`.
    """
    return exchange.store(open_judged(store, reference, criterion), item, label, note)


def withdraw_label(reference: str, criterion: str, item: str, *, store: str | None = None) -> dict[str, Any]:
    return exchange.store(open_judged(store, reference, criterion), item, None, None)


def import_labels(
    reference: str,
    criterion: str,
    file: Path,
    *,
    store: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Store the labels in a file. `options` are the settings of `read_table`, such as `encoding`."""
    return exchange.import_labels(open_judged(store, reference, criterion), file, options)


def open_judged(store: str | None, reference: str, criterion: str) -> Judged:
    opened = Store(store)
    return Judged(opened, *open_run(opened, reference), criterion)


def validate_judge(
    reference: str,
    criterion: str,
    *,
    store: str | None = None,
    policy: str | None = None,
    this_run_only: bool = False,
    progress: Callable[[Progress], None] = lambda _: None,
    save: bool = True,
) -> dict[str, Any]:
    """Measure how well a judge agrees with people's labels.

    Without `save`, the figures are only returned, and no run uses them.
    """
    judged = open_judged(store, reference, criterion)
    spec = load_policy(policy, judged.spec) if policy else judged.spec
    return validating.validate(judged, spec, progress, this_run_only=this_run_only, save=save)
