"""Frees old cache. Evidence, baselines, validations and the count of calls are outside `cache/`, and never touched."""

import re
from collections.abc import Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from sevenlink.errors import EvidenceError
from sevenlink.store import register
from sevenlink.store.objects import Store, stamped
from sevenlink.vocabulary import Status


class Pruned(NamedTuple):
    objects: int
    bytes: int
    kept_objects: int
    kept_bytes: int


def prune(
    store: Store, before: float, *, dry: bool = False, of_runs: Set[str] = frozenset(), sparing: Set[str] = frozenset()
) -> Pruned:
    """Delete the cache objects that were written before the time `before`, or by the runs `of_runs`.

    Those of the runs in `sparing`, and of runs that are still running, stay.
    """
    sizes = store.sizes("cache") if store.exists else {}
    spared = _living(store) | sparing  # after the listing, so that every listed object's run is in the register
    # Each system's newest stale-before time stays: without it, observations declared stale could be reused.
    stale_marks = {path.rpartition("/")[0]: path for path in sorted(sizes) if path.startswith("floors/")}

    def goes(path: str) -> bool:
        parts = re.split(r"[-./]", path)
        is_due = 0 < stamped(path.rpartition("/")[2]) < before or not of_runs.isdisjoint(parts)
        return is_due and spared.isdisjoint(parts)

    old = list(filter(goes, sizes.keys() - stale_marks.values()))
    if not dry:
        for are_markers in (True, False):  # markers first, so that no node is left looking damaged
            with ThreadPoolExecutor(16) as pool:
                list(pool.map(store.delete, [f"cache/{path}" for path in old if path.endswith(".json") == are_markers]))
    freed = sum(sizes[path] for path in old)
    return Pruned(len(old), freed, len(sizes) - len(old), sum(sizes.values()) - freed)


def _living(store: Store) -> set[str]:
    ids = set()
    for entry in register.entries(store, kinds=None):
        with suppress(EvidenceError):
            if not entry.finished and register.read(store, entry)["summary"]["status"] == Status.RUNNING:
                ids.add(entry.id)
    return ids
