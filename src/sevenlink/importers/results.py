"""Defines the data structures that importers share.

`Source` is the open file that every importer takes, `SpooledRows` holds a table's rows while they are imported, and
`Results` is the common form that each importer returns.
"""

import marshal
import tempfile
import weakref
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, BinaryIO, Literal, TypeVar

from sevenlink.core.values import dumps, id_of_input
from sevenlink.errors import ConfigError
from sevenlink.readers import files
from sevenlink.readers.tables import READING_SETTINGS, Table, read_table
from sevenlink.records.spec import Criterion

Row = dict[str, Any]
_Item = TypeVar("_Item")
Range = tuple[float, float]
Score = float | str  # a number, or else the cause for which it is missing

TABLE = "table"  # the tool of a file that is no tool's own
NO_REPLICATE = "the file lacks this replicate"


@dataclass(frozen=True)
class Options:
    """The user's flags that say how to read a results file."""

    id: str | None = None
    scores: Sequence[str] = ()
    group: str | None = None
    replicate: str | None = None
    ranges: Mapping[str | None, Range] = field(default_factory=dict)  # by criterion; None stands for all the rest
    lower_is_better: Sequence[str] = ()
    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None
    judged: Sequence[str] = ()  # the scores that a model gave
    pass_at: Mapping[str, float] = field(default_factory=dict)  # by criterion
    header_row: int | None = None
    quoting: str | None = None
    array: str | None = None
    on_error: str | None = None  # whether a score beside an `error` is "missing" or "scored"
    same_score: bool = False  # whether the two sides' only scores are one, whatever their names


@dataclass
class Source:
    """An open results file, which importers can read as a table or as one JSON object."""

    file: BinaryIO
    name: str
    options: Options

    def table(self, wanted: Sequence[str]) -> Table:
        settings = {name: getattr(self.options, name) for name in READING_SETTINGS}
        return read_table(self.file, self.name, wanted=wanted, **settings)

    @cached_property
    def first_keys(self) -> set[str]:
        """The keys of the first row if the file is JSONL or a JSON array, and otherwise an empty set."""
        is_rows = self.name.lower().endswith((".jsonl", ".ndjson", ".json")) and not self.document
        first = next(self.table([]).rows, None) if is_rows else None
        return set(first[1]) if first else set()

    @cached_property
    def document(self) -> dict[str, Any]:
        """The file's content if it is one JSON object, and otherwise an empty dict."""
        if not files.is_one_object(self.file, self.name):
            return {}
        content = files.read_document(self.file, self.name, self.options.encoding)
        return content if isinstance(content, dict) else {}


class SpooledRows:
    """Keeps a table's rows in a temporary file, so that an import's memory does not grow with their text."""

    def __init__(self, rows: Iterable[tuple[int, Row]]) -> None:
        self.numbers = array("q")  # of each row, as the user sees it
        self.columns: dict[str, None] = {}  # in the order in which they first appear
        self._file, self._offsets = tempfile.TemporaryFile(), array("q", [0])  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        known, end = self.columns.keys(), 0
        for number, row in rows:
            if not row.keys() <= known:
                self.columns.update(dict.fromkeys(row))
            self.numbers.append(number)
            end += self._file.write(marshal.dumps(row, 2))
            self._offsets.append(end)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, at: int) -> Row:
        start = self._offsets[at]
        self._file.seek(start)
        row: Row = marshal.loads(self._file.read(self._offsets[at + 1] - start))
        return row

    def __iter__(self) -> Iterator[Row]:
        return map(self.__getitem__, range(len(self)))


class MadeOnDemand(Sequence[_Item]):
    """A sequence that stores no items, and calls `make(index)` each time that an item is read."""

    def __init__(self, length: int, make: Callable[[int], _Item]) -> None:
        self._positions, self._make = range(length), make

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, at: Any) -> Any:
        return list(map(self._make, self._positions[at])) if isinstance(at, slice) else self._make(self._positions[at])

    def __iter__(self) -> Iterator[_Item]:
        return map(self._make, self._positions)


@dataclass(slots=True)
class Trial:
    """The imported scores and output of one replicate of one case."""

    scores: dict[str, Score] = field(default_factory=dict)
    output: Any = None
    error: str | None = None
    latency_ms: float | None = None
    reasons: dict[str, str] | None = None  # by score, as the tool explains it


@dataclass(slots=True)
class Case:
    """One imported case, with a trial for each replicate."""

    id: str
    input: Any = None
    expected: Any = None
    metadata: dict[str, Any] = field(default_factory=dict)
    group_id: str | None = None
    trials: list[Trial] = field(default_factory=list)


@dataclass
class Results:
    """The per-case results that were imported from another tool.

    Once `load` has returned them, every case has the same number of trials (replicates).
    """

    tool: str
    name: str
    cases: Sequence[Case] = field(default_factory=list)
    ranges: dict[str, Range] = field(default_factory=dict)  # by score, where the tool's format says so
    judges: dict[str, set[str]] = field(default_factory=dict)  # by score that a model gave, what is known of the model
    criteria: list[Criterion] = field(default_factory=list)  # once they are settled
    status: Literal["COMPLETE", "PARTIAL", "CANCELLED", "RUN_ERROR"] = "COMPLETE"
    reason: str | None = None
    assumptions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    source: str = ""
    sha256: str = ""
    columns: dict[str, list[Score]] = field(default_factory=dict)  # once loaded, each score by case, then replicate
    lower_is_better: set[str] = field(default_factory=set)  # where the tool's format says so
    reducers: Sequence[str] = ()  # how the tool combined a case's replicates, unless by their mean
    is_dated: bool = False  # the file says when its run began or how long it took, so no other run has its bytes


def tell_apart(cases: Sequence[Case]) -> None:
    """Make the cases' ids unique in place by appending -2, -3 and so on to repeats, and group cases by input.

    Groups are set only if some input occurs more than once, and a case without an input is then a group of its own.
    This is for tools that have no unique ids of their own.
    """
    ids, inputs = Counter[str](), [content_id(case.input) for case in cases]
    repeated = {key for key, times in Counter(inputs).items() if times > 1} - {content_id(None)}
    for case, key in zip(cases, inputs):
        ids[case.id] += 1
        if ids[case.id] > 1:
            case.id += f"-{ids[case.id]}"
        if repeated:
            case.group_id = case.id if case.input is None else key


def content_id(value: Any) -> str:
    """Return an id made from a digest of a case's input, the same that a dataset without ids would give it."""
    return id_of_input(dumps(value))


def check_replicates(source: str, counts: Sequence[int]) -> None:
    """Raise ConfigError if padding every case to the largest of the replicate `counts` would make the import huge.

    That happens when one id is repeated by mistake. `source` names the file in the message.
    """
    most = max(counts, default=1)
    if most * len(counts) > 1_000_000 + 10 * sum(counts):
        raise refusal(source, f"one case has {most} replicates and most have far fewer. Check the ids.")


def refusal(where: str, cause: str) -> ConfigError:
    """Build the error that says why a file cannot be imported."""
    return ConfigError("bad_import", f"{where}: {cause}")
