"""Stores the history of a judge, which says how far its validation can be trusted.

The history has the checks of whether the judge has changed, and the labels that were shown while its rubric was edited.
It holds only digests and counts, and no content.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from sevenlink.core.values import digest
from sevenlink.records.spec import Criterion
from sevenlink.store.objects import Store, slug, stamp, stamped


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
