"""A table's rows in a temporary file, so that an import's memory does not grow with their text."""

import marshal
import tempfile
import weakref
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

Row = dict[str, Any]
_Item = TypeVar("_Item")


class SpooledRows:
    def __init__(self, rows: Iterable[tuple[int, Row]]) -> None:
        self.numbers = array("q")  # of each row, as the user sees it
        self.columns: dict[str, None] = {}  # in the order in which they first appear
        self._file, self._offsets = tempfile.TemporaryFile(), array("q", [0])  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for number, row in rows:
            if not row.keys() <= self.columns.keys():
                self.columns |= dict.fromkeys(row)
            self.numbers.append(number)
            self._offsets.append(self._offsets[-1] + self._file.write(marshal.dumps(row)))

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, at: int) -> Row:
        self._file.seek(start := self._offsets[at])
        row: Row = marshal.loads(self._file.read(self._offsets[at + 1] - start))
        return row

    def __iter__(self) -> Iterator[Row]:
        return map(self.__getitem__, range(len(self)))


class MadeOnDemand(Sequence[_Item]):
    """A list whose items are made anew whenever they are read."""

    def __init__(self, length: int, make: Callable[[int], _Item]) -> None:
        self._positions, self._make = range(length), make

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, at: Any) -> Any:
        return list(map(self._make, self._positions[at])) if isinstance(at, slice) else self._make(self._positions[at])

    def __iter__(self) -> Iterator[_Item]:
        return map(self._make, self._positions)
