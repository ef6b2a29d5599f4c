"""What every importer is given, and the one neutral form in which it answers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, BinaryIO, Literal

from sevenlink.errors import ConfigError
from sevenlink.readers import files
from sevenlink.readers.tables import Table, read_table
from sevenlink.records.spec import Criterion

Range = tuple[float, float]

TABLE = "table"  # the tool of a file that is no tool's own


@dataclass(frozen=True)
class Options:
    id: str | None = None
    scores: Sequence[str] = ()
    group: str | None = None
    replicate: str | None = None
    ranges: Mapping[str | None, Range] = field(default_factory=dict)  # by criterion; None stands for all the rest
    lower_is_better: Sequence[str] = ()
    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None


@dataclass
class Source:
    file: BinaryIO
    name: str
    options: Options

    def table(self, wanted: Sequence[str]) -> Table:
        given = self.options
        return read_table(
            self.file, self.name, wanted=wanted, encoding=given.encoding, delimiter=given.delimiter, sheet=given.sheet
        )

    @cached_property
    def first_keys(self) -> set[str]:
        """The keys of the first row, if this is JSONL."""
        first = next(self.table([]).rows, None) if self.name.lower().endswith(".jsonl") else None
        return set(first[1]) if first else set()

    @cached_property
    def document(self) -> dict[str, Any]:
        """The file's content if it is one JSON object, else nothing."""
        self.file.seek(0)
        head = self.file.read(1 << 20).replace(b"\0", b"")
        is_rows = re.match(rb"[^{]*\[", head) or re.search(rb"\}\s*\n\{", head)  # an array, or an object a line
        if is_rows or not self.name.lower().endswith(".json"):
            return {}
        content = files.read_document(self.file, self.name, self.options.encoding)[0]
        return content if isinstance(content, dict) else {}


@dataclass(slots=True)
class Trial:
    """One replicate of one case. A score is a number, or else the cause for which it is missing."""

    scores: dict[str, float | str] = field(default_factory=dict)
    output: Any = None
    error: str | None = None
    latency_ms: float | None = None
    reasons: dict[str, str] | None = None  # by score, as the tool explains it


@dataclass(slots=True)
class Case:
    id: str
    input: Any = None
    expected: Any = None
    metadata: dict[str, Any] = field(default_factory=dict)
    group_id: str | None = None
    trials: list[Trial] = field(default_factory=list)


@dataclass
class Results:
    """A tool's per-case results. Once loaded, every case has the same number of trials."""

    tool: str
    name: str
    cases: list[Case] = field(default_factory=list)
    ranges: dict[str, Range] = field(default_factory=dict)  # by score, where the tool's format says so
    judges: dict[str, set[str]] = field(default_factory=dict)  # by score that a model gave, what is known of the model
    criteria: list[Criterion] = field(default_factory=list)  # once they are settled
    status: Literal["COMPLETE", "PARTIAL", "CANCELLED", "RUN_ERROR"] = "COMPLETE"
    reason: str | None = None
    assumptions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    source: str = ""
    sha256: str = ""


def refusal(where: str, cause: str) -> ConfigError:
    return ConfigError("bad_import", f"{where}: {cause}")
