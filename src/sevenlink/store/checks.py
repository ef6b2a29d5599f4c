"""Which runs' cached answers are known to stand in which surroundings: they were made there, or spot-checked there."""

import sys
from contextlib import suppress

from sevenlink.errors import EvidenceError
from sevenlink.store.objects import Store, stamp

MADE_HERE = sys.maxsize
_MOST_RUNS = 200


class Checks:
    """Those of one stage. `sampled` gives, per run, the size of the sample that its answers have passed."""

    def __init__(self, store: Store, scope: str, surroundings: str) -> None:
        self._store, self._folder = store, f"cache/checks/{scope[:32]}"
        names = store.names(self._folder)
        self.earlier = len(names)  # in any surroundings
        self.sampled: dict[str, int] = {}
        self.is_noisy = False
        if here := [name for name in names if name.endswith(f".{surroundings}")]:
            with suppress(FileNotFoundError, EvidenceError, KeyError, TypeError, ValueError):  # it costs a check
                noted = store.read_json(f"{self._folder}/{here[-1]}")
                self.sampled = {run: int(size) for run, size in dict(noted["sampled"]).items()}
                self.is_noisy = bool(noted["is_noisy"])
        self._saved = (surroundings, dict(self.sampled))

    def save(self, run_id: str, surroundings: str) -> None:
        if self.sampled and (surroundings, self.sampled) != self._saved:
            noted = {"sampled": dict(list(self.sampled.items())[-_MOST_RUNS:]), "is_noisy": self.is_noisy}
            self._store.write_json(f"{self._folder}/{stamp()}-{run_id}.{surroundings}", noted)
