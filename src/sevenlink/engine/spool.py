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
_LONG = 16 * 1024  # a row of so many bytes reads about as quickly from a file


class Spool:
    """A list of rows that can be filled in any order.

    The first rows stay Python objects, later short ones are packed as bytes, and the rest go to a temporary file.
    """

    def __init__(self, restore: Callable[[tuple[Any, ...]], Any] = tuple) -> None:
        self._restore, self._room, self._packed_room = restore, _AS_THEY_ARE, _IN_MEMORY
        self._rows: list[Any] = []  # a row in the file is represented by its index in `_ends`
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
        data = marshal.dumps(row[:], 2)
        if len(data) < _LONG and self._packed_room > 0:
            self._rows[number] = data
            self._packed_room -= len(data)
            return
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._file.seek(self._ends[-1])
        if self._file.write(data) != len(data):
            raise OSError("no space left for temporary files")
        self._rows[number] = len(self._ends) - 1
        self._ends.append(self._ends[-1] + len(data))

    def get(self, number: int) -> Any:
        """Return the row with this number, or None. Several threads may call this once all rows are written."""
        row = self._rows[number]
        if type(row) is int:
            assert self._file
            with self._lock:
                self._file.seek(self._ends[row])
                row = self._file.read(self._ends[row + 1] - self._ends[row])
        return self._restore(marshal.loads(row)) if type(row) is bytes else row
