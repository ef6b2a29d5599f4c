"""Stores what happened to a judge since it was validated: checks of whether it changed, and rubrics that were tried.

These objects hold digests and counts, and no content.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from sevenlink.core.values import digest
from sevenlink.records.spec import Criterion
from sevenlink.store.objects import Store, slug, stamp, stamped


class Checks(NamedTuple):
    """The times of a judge's checks, in seconds since 1970, or 0 where there was none."""

    last: float
    changed: float  # when it was last found to have changed
    unchanged_before: float  # the last check before that one
    unanswered: float  # when it was last asked in vain, which is no check


def _checks_folder(criterion: Criterion) -> str:
    return f"judges/checks/{digest(criterion.fingerprint)[:32]}"


def save_check(store: Store, criterion: Criterion, outcome: str, about: dict[str, Any]) -> None:
    """Store the outcome of a check: changed, unchanged or unchecked."""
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
    """Note that a rubric was set against these labels, and which of them were shown as disagreements."""
    shown = {"labels": sorted(labels), "disagreements": sorted(disagreements)}
    store.write_json(f"{_shown_folder(suite, criterion)}/{digest(rubric)[:32]}.{digest(shown)[:32]}.json", shown)


def shown_under_other_rubrics(store: Store, suite: str, criterion: Criterion, rubric: str) -> tuple[set[str], set[str]]:
    """Return the labels that other rubrics were tested on, and those of them that were shown as disagreements."""
    folder, labels, disagreements = _shown_folder(suite, criterion), set[str](), set[str]()
    for name in store.names(folder):
        if not name.startswith(digest(rubric)[:32]):
            shown = store.read_json(f"{folder}/{name}")
            labels.update(shown["labels"])
            disagreements.update(shown["disagreements"])
    return labels, disagreements
