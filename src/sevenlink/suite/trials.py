"""Group a dataset's rows into cases, where `dataset.replicate` says that each row is one recorded trial of a case."""

import hashlib
import pickle
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from sevenlink.core import limits
from sevenlink.core.display import clip, count
from sevenlink.core.values import digest, loads
from sevenlink.errors import ConfigError
from sevenlink.readers.tables import as_id
from sevenlink.records.record import Record

Row = dict[str, Any]
Pick = Callable[[Row], Any]


class CaseRow(Row):
    """The row of a case's first trial. `trials` lists what each trial recorded, with None for a missing trial."""

    trials: list[Any]


class Trials:
    """Groups the rows of a dataset into cases, where each row is one recorded trial of a case."""

    def __init__(
        self, name: str, trial_of: Pick | None, recorded_of: Pick, fields: Mapping[str, Pick], blank: str | None
    ) -> None:
        """Set up the grouping with functions that each read one value from a row. `name` names the dataset in errors.

        `trial_of` reads the trial's label. Without it, a case's trials are numbered by their order. `recorded_of` reads
        the recorded output, and `fields` has a function for the id and for each other field that a case's trials share.
        `blank` is the value of an empty cell.
        """
        self._name, self._trial_of, self._recorded_of, self._fields = name, trial_of, recorded_of, fields
        self._blank = blank
        self._labels: set[str] = set()
        self.warnings: list[str] = []

    def gather(self, rows: Iterable[tuple[int, Row]]) -> Iterator[tuple[int, Row]]:
        """Group numbered rows by case, and yield the number of each case's first trial with a `CaseRow` for the case.

        Rows belong together if they have the same id or, without one, the same input. A case's trials are ordered by
        their labels, and padded with None to the same number for every case. Raise ConfigError if a case's rows differ
        in another of its fields, or if a trial's label is missing or repeated. Rows are kept in a temporary file
        meanwhile, to save memory.
        """
        cases: dict[str | bytes, dict[str, tuple[int, int]]] = {}  # per trial, its row's number and place in the file
        shared: dict[str | bytes, tuple[int, dict[str, bytes]]] = {}
        with tempfile.TemporaryFile() as file:
            for number, row in rows:
                digests = {name: _digest(pick(row)) for name, pick in self._fields.items() if name != "id"}
                key = as_id(self._fields["id"](row)) or digests["input"]
                first, theirs = shared.setdefault(key, (number, digests))
                if differing := [name for name in digests if digests[name] != theirs[name]]:
                    advice = "What differs between trials goes under `recorded`"
                    raise self._bad(
                        f"rows {first} and {number} are trials of one case, but their {differing[0]} differs. {advice}"
                    )
                self._add(cases.setdefault(key, {}), number, row, file.tell())
                pickle.dump(row, file)
            most = self._most_trials([len(trials) for trials in cases.values()])
            for trials in cases.values():
                recorded, places = [], [trials[label] for label in sorted(trials, key=_natural_order)]
                for _, start in reversed(places):
                    file.seek(start)
                    row = pickle.load(file)
                    value = self._recorded_of(row)
                    recorded.append(None if value == self._blank else value)
                case = CaseRow(row)
                case.trials = [*reversed(recorded), *[None] * (most - len(places))]
                yield places[0][0], case

    def _add(self, trials: dict[str, tuple[int, int]], number: int, row: Row, start: int) -> None:
        label = as_id(self._trial_of(row)) if self._trial_of else str(len(trials))
        if label is None:
            raise self._bad(
                f"row {number} has no trial (dataset.replicate). Its columns are {clip(', '.join(row), 200)}. "
                'To number the trials by their order, write `replicate: "#"`'
            )
        if label in trials:
            advice = "`dataset.id` must name the case, and `dataset.replicate` its trial"
            raise self._bad(
                f"rows {trials[label][0]} and {number} are both trial {clip(label, 40)!r} of one case. {advice}"
            )
        if len(trials) == limits.TRIALS:
            raise self._bad(f"the case of row {number} has more than {limits.TRIALS:,} trials, which is the limit")
        trials[label] = number, start
        self._labels.add(label)

    def _most_trials(self, sizes: list[int]) -> int:
        """Return the largest number of trials that any case has, given each case's number in `sizes`.

        Add a warning if some cases have fewer, and raise ConfigError if the numbers suggest a wrong id column: over 99%
        of trials would be missing, or every case has one trial although the trials' labels differ.
        """
        most = max(sizes, default=1)
        if most * len(sizes) > limits.TRIALS + 100 * sum(sizes):
            raise self._bad(f"one case has {most} trials, and most have so few that over 99% would be missing")
        if most == 1 and len(self._labels) > 1:
            raise self._bad(
                "every case has one trial, though the trials differ, so each would count as a case. "
                "`dataset.id` must name the case that its trials share"
            )
        if short := sum(size < most for size in sizes):
            self.warnings.append(f"{count(short, 'case')} with fewer than {most} trials: the others count as missing.")
        return most

    def _bad(self, problem: str) -> ConfigError:
        return ConfigError("bad_trials", f"{self._name}: {problem}.")


def trials_in(cases: Record) -> int:
    """Return the number of recorded trials per case, including missing ones. All cases have the same number."""
    return len(loads(cases.part(0, 1, "recorded")["recorded"][0].as_py()))


def _digest(value: Any) -> bytes:
    return hashlib.blake2b(digest(value).encode(), digest_size=16).digest()


def _natural_order(label: str) -> list[tuple[int, str]]:
    """Return a sort key that orders digits as numbers, so that trial 10 comes after trial 9."""
    return [(len(part), part) if part.isdecimal() else (0, part) for part in re.split(r"(\d+)", label)]
