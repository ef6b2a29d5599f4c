"""Hold many rows in bounded memory, by moving the later ones to a temporary file."""

import marshal
import tempfile
import threading
import weakref
from array import array
from collections.abc import Callable
from typing import IO, Any

from sevenlink.core.limits import MB

_AS_THEY_ARE, _ROW_BYTES = 48 * MB, 300  # what a row takes besides its text
_IN_MEMORY = 128 * MB  # enough for a million short rows, which read far more slowly from a file


class Spool:
    """A list of rows that can be filled in any order.

    The first rows stay Python objects, later ones are packed as bytes in memory, and the rest go to a temporary file.
    """

    def __init__(self, restore: Callable[[tuple[Any, ...]], Any] = tuple) -> None:
        self._restore, self._room = restore, _AS_THEY_ARE
        self._rows: list[Any] = []  # a packed row is represented by its index in `_ends`
        self._memory = bytearray()
        self._file: IO[bytes] | None = None
        self._lock, self._ends = threading.Lock(), array("q", [0])

    def __len__(self) -> int:
        return len(self._rows)

    def reserve(self, length: int) -> None:
        self._rows = [None] * length

    def append(self, row: tuple[Any, ...], characters: int) -> None:
        self._rows.append(None)
        self.put(-1, row, characters)

    def has(self, number: int) -> bool:
        return self._rows[number] is not None

    def remove(self, number: int) -> None:
        self._rows[number] = None

    def absent(self) -> list[int]:
        return [number for number, row in enumerate(self._rows) if row is None]

    def put(self, number: int, row: tuple[Any, ...], characters: int) -> None:
        self._room -= characters + _ROW_BYTES
        if self._room > 0:
            self._rows[number] = row
            return
        data, start = marshal.dumps(row[:], 2), self._ends[-1]
        self._rows[number] = len(self._ends) - 1
        self._ends.append(start + len(data))
        if start < _IN_MEMORY:
            self._memory += data
            return
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._file.seek(start - len(self._memory))
        if self._file.write(data) != len(data):
            raise OSError("no space left for temporary files")

    def get(self, number: int) -> Any:
        """Return the row with this number, or None. Several threads may call this once all rows are written."""
        row = self._rows[number]
        if type(row) is not int:
            return row
        start, end = self._ends[row], self._ends[row + 1]
        if self._file is None or start < len(self._memory):
            return self._restore(marshal.loads(self._memory[start:end]))
        with self._lock:
            self._file.seek(start - len(self._memory))
            return self._restore(marshal.loads(self._file.read(end - start)))
