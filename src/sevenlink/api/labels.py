"""Gives people the outputs that a model judge scored, stores their labels, and measures the judge against them.

The `**access` of each function is passed to `open_judged`. It names the store, the signing key and the trusted keys.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from sevenlink.api.stored_runs import open_run
from sevenlink.engine.state import Progress
from sevenlink.errors import ConfigError
from sevenlink.evidence.trust import trusting
from sevenlink.labels import desk, exchange, sampling, status, validating
from sevenlink.labels.desk import Desk, Said
from sevenlink.labels.outputs import Judged
from sevenlink.store.objects import Store
from sevenlink.suite.file import load_policy


def open_judged(
    reference: str,
    criterion: str,
    *,
    store: str | None = None,
    sign_key: str | None = None,
    trust: Sequence[str] | None = None,
    signs_verdicts: bool = False,
) -> Judged:
    """Open a stored run's outputs and verdicts for one criterion that a model judge scored.

    With `sign_key`, the returned object signs the labels and validations that it stores, and reads only signed ones.

    The run itself need not be signed for labelling, because people see for themselves the outputs that they label. Set
    `signs_verdicts` if you will sign something that relies on the run's verdicts, such as a validation. A trusted key
    must then have signed the run.
    """
    plain = Store(store)
    sealed = trusting(plain, sign_key, trust)
    return Judged(sealed, *open_run(sealed if signs_verdicts else plain, reference), criterion)


def check_signing(*, store: str | None, sign_key: str | None, trust: Sequence[str] | None) -> None:
    """Raise an error if the signing key or the trusted keys cannot be used, so that no one labels in vain."""
    trusting(Store(store), sign_key, trust)


def label_author(name: str | None) -> str | None:
    """Return a person's name in the form in which it is stored with their labels. Raise an error if it is not valid."""
    return exchange.author(name)


def export_labels(
    reference: str,
    criterion: str,
    out: Path,
    *,
    sample: int,
    seed: int,
    overlap: float = 0,
    by: str | None = None,
    **access: Any,
) -> dict[str, Any]:
    """Draw a random sample of a run's outputs, and write it to the CSV file `out` for people to label.

    `sample` is the number of outputs, `overlap` is the share of them that two people should label, and `by` is the
    person who will label the file. Return a description of the export.
    """
    _check_draw(sample, overlap)
    judged = open_judged(reference, criterion, **access)
    return exchange.export_sample(judged, out, sample, seed, overlap, label_author(by))


def _check_draw(size: int, overlap: float) -> None:
    if size < 1:
        raise ConfigError("usage", "--sample must be at least 1")
    if not 0 <= overlap <= 1:
        raise ConfigError("usage", "--overlap is a share from 0 to 1, such as 0.2 for 20%")


def draw_sample(
    reference: str, criterion: str, *, size: int = 200, seed: int = 0, overlap: float = 0, **access: Any
) -> dict[str, Any]:
    """Draw a random sample of a run's outputs for people to label, and save it in the store without writing a file.

    `overlap` is the share that two people should label. The result describes the sample, and has its name under
    `sample`.
    """
    _check_draw(size, overlap)
    judged = open_judged(reference, criterion, **access)
    sample = sampling.draw(judged, size, seed)
    drawn = {"sample": sample.save(judged, overlap), "drawn": len(sample.to_label)}
    return judged.describe() | drawn | sample.describe(size)


def open_sample(reference: str, criterion: str, sample: str | None = None, **access: Any) -> Desk:
    """Open a saved sample of a run's outputs, by default the latest, for a person to label one output at a time."""
    return Desk(open_judged(reference, criterion, **access), sample)


def import_labels(
    reference: str,
    criterion: str,
    file: Path,
    reading: dict[str, Any],
    *,
    by: str | None = None,
    settles: bool = False,
    **access: Any,
) -> dict[str, Any]:
    """Read people's labels of a run's outputs from a file, save them in the store, and return counts of what changed.

    `reading` holds the settings of `read_table`, such as `encoding`. `by` is who gave the labels. With `settles`, the
    labels are the final labels for outputs on which people disagreed.
    """
    judged = open_judged(reference, criterion, **access)
    return exchange.import_labels(judged, file, reading, label_author(by), settles=settles)


def label_status(reference: str, criterion: str, **access: Any) -> dict[str, Any]:
    """Return how far each sample of a run's outputs has been labelled, and the outputs on which people disagree."""
    return status.status(open_judged(reference, criterion, **access))


def settle_label(
    reference: str, criterion: str, item: str, label: str, *, note: str | None, by: str | None, **access: Any
) -> None:
    """Store the final label of an output on which people disagree. `item` is from the `disputes` of `label_status`."""
    desk.settle(open_judged(reference, criterion, **access), item, Said(label, note), label_author(by))


def validate_judge(
    reference: str,
    criterion: str,
    *,
    policy: str | None = None,
    this_run_only: bool = False,
    progress: Callable[[Progress], None] = lambda _: None,
    save: bool = True,
    **access: Any,
) -> dict[str, Any]:
    """Measure how well a model judge agrees with people's labels, store that validation, and return its figures.

    `policy` is a file that sets the agreement required. Labels of other runs' outputs count too, which may call the
    judge, unless `this_run_only` is set. With `save=False` nothing is stored, so no run uses the figures.
    """
    judged = open_judged(reference, criterion, signs_verdicts=save, **access)
    spec = load_policy(policy, judged.spec) if policy else judged.spec

    def other_run(run_id: str) -> Judged:
        return open_judged(run_id, criterion, store=access.get("store"))

    return validating.validate(judged, spec, progress, other_run, this_run_only=this_run_only, save=save)


def try_rubric(
    reference: str,
    criterion: str,
    rubric: str | None,
    *,
    this_run_only: bool = False,
    progress: Callable[[Progress], None] = lambda _: None,
    **access: Any,
) -> dict[str, Any]:
    """Return the outputs on which a judge disagrees with people's labels.

    With an edited `rubric`, the judge is asked again, and the result also says which verdicts became right or wrong.
    `rubric` is the text, not a path. Labels of other runs' outputs count too, unless `this_run_only` is set. Which
    disagreements were shown is stored, so that a later validation can allow for tuning on them.
    """
    judged = open_judged(reference, criterion, **access)
    return validating.try_rubric(judged, rubric, progress, this_run_only=this_run_only)
