"""Rows by number, written in any order, in memory while they are few and in a temporary file after that."""

import marshal
import tempfile
import threading
import weakref
from array import array
from typing import IO, Any

from sevenlink.core.limits import MB

_IN_MEMORY = 128 * MB  # enough for a million short rows, which read far more slowly from a file


class Spool:
    def __init__(self) -> None:
        self._memory, self._in_memory = bytearray(), 0
        self._file: IO[bytes] | None = None
        self._lock, self._end = threading.Lock(), 0
        self._starts, self._sizes = array("q"), array("q")

    def __len__(self) -> int:
        return len(self._sizes)

    def reserve(self, length: int) -> None:
        self._starts, self._sizes = array("q", bytes(8 * length)), array("q", bytes(8 * length))

    def append(self, row: tuple[Any, ...]) -> None:
        self._starts.append(0)
        self._sizes.append(0)
        self.put(-1, row)

    def has(self, number: int) -> bool:
        return self._sizes[number] > 0

    def put(self, number: int, row: tuple[Any, ...]) -> None:
        """`row` is a plain tuple."""
        data = marshal.dumps(row, 2)
        self._starts[number], self._sizes[number] = self._end, len(data)
        if self._end < _IN_MEMORY:
            self._memory += data
            self._in_memory = self._end = self._end + len(data)
            return
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._file.seek(self._end - self._in_memory)
        if self._file.write(data) != len(data):
            raise OSError("no space left for temporary files")
        self._end += len(data)

    def get(self, number: int) -> Any:
        """The row, or None. Threads may share it once all rows are written."""
        start, size = self._starts[number], self._sizes[number]
        if not size:
            return None
        if self._file is None or start < self._in_memory:
            return marshal.loads(self._memory[start : start + size])
        with self._lock:
            self._file.seek(start - self._in_memory)
            return marshal.loads(self._file.read(size))
