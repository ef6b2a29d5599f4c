"""Reads a dataset's rows into the table of a run's cases, refusing data that would silently skew a result."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from functools import partial
from operator import attrgetter, methodcaller
from typing import IO, Any, BinaryIO, cast

from sevenlink.calls import attachments
from sevenlink.calls.stage import CallError
from sevenlink.core.display import clip, count, first_few
from sevenlink.core.secrets import public_url
from sevenlink.core.values import ABSENT, dumps, id_of_input, loads, lookup
from sevenlink.errors import ConfigError, nearest
from sevenlink.evaluators.base import Comparing, Evaluator, is_blank
from sevenlink.evaluators.retrieval import Retrieval
from sevenlink.evaluators.searching import Searching
from sevenlink.readers.repeats import Repeats
from sevenlink.readers.tables import BY_ORDER, READING_SETTINGS, as_id, read_table
from sevenlink.records.record import Record
from sevenlink.records.where import case_filter
from sevenlink.suite.models import Columns, Suite, column_paths
from sevenlink.suite.trials import Trials
from sevenlink.systems.recorded import USUAL_COLUMNS
from sevenlink.usercode.project import Project

FIELDS = ("id", "input", "expected", "metadata", "group_id")
_UNQUOTED_LIST = re.compile(r'"\s*[\[{][^,;:]*[,;:].*[\]}]\s*"')  # or an object; in the JSON of a cell


def read_cases(suite: Suite, file: IO[bytes]) -> tuple[Record, list[str]]:
    """Parse the file that `fetch_dataset` returned, and return the table of cases and any warnings.

    Raise ConfigError if the dataset cannot be used.
    """
    dataset, reader = suite.dataset, _Reader(suite)
    file.seek(0)
    options = dataset.model_dump(include=set(READING_SETTINGS))
    name = reader.name if dataset.path and not dataset.format else "the dataset.jsonl"
    table = read_table(cast(BinaryIO, file), name, wanted=reader.wanted, **options)
    record = Record.write("cases", reader.cases(table.rows, table.typed))
    warnings = reader.finish()
    return record, table.warnings + warnings + (reader.trials.warnings if reader.trials else [])


def with_attachments(suite: Suite, project: Project, cases: Record) -> Record:
    """Return the cases with the hashes of their attached files added to their inputs.

    The cases are unchanged if the system attaches nothing. Raise ConfigError for a file that cannot be sent. A
    variant's cases also list the files that the suite's own system attaches, so that the two can be compared.
    """
    systems = filter(None, (suite.system, suite._declared_system))
    found = (each.chat.attacher(each.context(project, suite.seed)) for each in systems if each.chat)
    attachers = list(filter(None, found))

    def rows() -> Iterator[tuple[str | None, ...]]:
        for case_id, text, *rest in cases.rows("case_id", "input", "expected", "metadata", "group_id", "recorded"):
            try:
                files = attachments.digests(project, sorted(name for each in attachers for name in each(text)))
            except CallError as error:
                raise ConfigError(error.kind, f"case {clip(case_id, 60)!r}: {error}.") from None
            if files and not text.startswith("{"):
                advice = "Name its column, as in `input: {image: COLUMN}` under `dataset`, and attach input.image."
                raise ConfigError("bad_attachment", f"`attach` needs an input that has fields. {advice}")
            yield case_id, dumps(loads(text) | {attachments.KEY: files}) if files else text, *rest

    return Record.write("cases", rows()) if attachers else cases


def _without_blanks(pick: Callable[[dict[str, Any]], Any], row: dict[str, Any]) -> dict[str, Any] | None:
    return {name: value for name, value in (pick(row) or {}).items() if value != ""} or None


def id_from(input_json: str, occurrence: int) -> str:
    """Derive a case's id from the hash of its input.

    `occurrence` counts the rows with this input so far, from 1. From the second on, it is appended, as in "-2".
    """
    content = id_of_input(input_json)
    return f"{content}-{occurrence}" if occurrence > 1 else content


def _rows(numbers: list[int]) -> str:
    return f"{'rows' if len(numbers) > 1 else 'row'} {first_few(list(map(str, numbers)), 10)}"


def _forbids(evaluator: Evaluator) -> bool:
    return evaluator.lower_is_better or (isinstance(evaluator, Searching) and evaluator.negate)


def _key_read(evaluator: Evaluator) -> str | None:
    """Return the top-level key of a case's `expected` object that an evaluator reads, or None if it reads all of it.

    The key is the first part of its `expected_field`. Without that setting, a retrieval evaluator reads "relevant".
    """
    if evaluator.expected_field:
        return evaluator.expected_field.partition(".")[0]
    return "relevant" if isinstance(evaluator, Retrieval) else None


def fields_that_matter(suite: Suite) -> list[str]:
    """Return the fields of a case that affect this suite's results, but for which the dataset declares no column.

    The caller refuses a column that looks like a misspelling of such a field. Ignoring that column would skew the
    results without notice. Three fields are considered:

    - `expected` matters if an evaluator is a Python function, or has `if_no_expected: exclude`.
    - `metadata` matters if an evaluator or a rule has a `where`, or if a judge reads the metadata.
    - `group_id` matters unless the dataset says `repeats: independent`.
    """
    matters = {
        "expected": any(each.if_no_expected == "exclude" or each.type == "python" for each in suite.evaluators),
        "metadata": suite.spec().is_limited
        or any(each.judge and "metadata" in each.parts_read for each in suite.evaluators),
        "group_id": suite.dataset.repeats is None,
    }
    return [field for field, does in matters.items() if does and getattr(suite.dataset, field) is None]


class _Reader:
    """Converts a dataset's rows into cases, and collects their problems for `finish` to report."""

    def __init__(self, suite: Suite) -> None:
        self.name = public_url(suite.dataset.path or "the dataset")
        self.declared: dict[str, Columns] = {f: getattr(suite.dataset, f) for f in FIELDS if getattr(suite.dataset, f)}
        if (recorded := suite.system.kind.recorded_field) not in (None, USUAL_COLUMNS):
            self.declared["recorded"] = cast(Columns, recorded)
        self.mapping: dict[str, Columns] = {field: field for field in FIELDS} | self.declared
        if recorded == USUAL_COLUMNS:  # any of which may be absent
            self.mapping["recorded"] = USUAL_COLUMNS
        if suite.dataset.replicate:
            self.mapping["replicate"] = suite.dataset.replicate
        paths = [path for columns in self.mapping.values() for path in column_paths(columns)]
        self.wanted = {*paths, *(path.partition(".")[0] for path in paths)}
        self.evaluators = [(each, *case_filter(each.where)) for each in suite.evaluators if each.needs_expected]
        self.columns: set[str] = set()
        self.found: set[str] = set()  # the dotted paths that some row has
        self.problems: dict[str, list[int]] = defaultdict(list)
        self.ids: dict[str, int] = {}
        self.inputs: dict[int, int] = {}  # how often each input was seen, by its hash
        self.sound: set[str | None] = set()  # short expected values, such as labels, with which nothing is wrong
        self.grouped = 0
        self.is_independent = suite.dataset.repeats is not None
        self.repeats = None if self.is_independent or suite.dataset.format else Repeats()
        self.lacking = dict.fromkeys(FIELDS, 0)  # by field, the cases that have no value for it
        self.matters = fields_that_matter(suite)
        self.trials: Trials | None = None
        self.literal_cells: dict[str, list[int]] = defaultdict(list)  # by criterion
        self.read_keys = {"gold_context", *map(_key_read, suite.evaluators)}

    def _picker(self, columns: Columns) -> Callable[[dict[str, Any]], Any]:
        """Return a function that takes a row and gives its value for `columns`, or None if the row has none.

        One column name or dotted path gives a single value. A list or mapping of them gives a dict of the values
        present.
        """
        if not isinstance(columns, str):
            named = columns.items() if isinstance(columns, dict) else zip(columns, columns)
            pickers = [(name, self._picker(path)) for name, path in named]
            return lambda row: {name: value for name, pick in pickers if (value := pick(row)) is not None} or None
        if "." not in columns and "[" not in columns:
            return methodcaller("get", columns)

        def at_path(row: dict[str, Any]) -> Any:
            if (value := lookup(row, columns)) is ABSENT:
                return None
            self.found.add(columns)
            return value

        return at_path

    def cases(self, rows: Iterable[tuple[int, dict[str, Any]]], typed: bool) -> Iterator[tuple[str | None, ...]]:
        id_of, input_of, expected_of, metadata_of, group_of = (self._picker(self.mapping[field]) for field in FIELDS)
        recorded_of = self._picker(self.mapping["recorded"]) if "recorded" in self.mapping else lambda _: None
        blank = None if typed else ""
        if not typed and isinstance(self.mapping.get("recorded"), dict):
            recorded_of = partial(_without_blanks, recorded_of)
        if "replicate" in self.mapping:
            fields = {field: self._picker(self.mapping[field]) for field in FIELDS}
            trial_of = None if self.mapping["replicate"] == BY_ORDER else self._picker(self.mapping["replicate"])
            self.trials = Trials(self.name, trial_of, recorded_of, fields, blank)
            rows, recorded_of = self.trials.gather(rows), attrgetter("trials")
        for number, row in rows:
            self.columns.update(row)
            given, expected, recorded = input_of(row), expected_of(row), recorded_of(row)
            if given is None or given == blank:
                self.problems["the input is absent"].append(number)
                continue
            try:
                input_json, expected_json = dumps(given), None if is_blank(expected) else dumps(expected)
                recorded_json = None if recorded is None or recorded == blank else dumps(recorded)
                metadata = metadata_of(row)
                metadata_json = None if metadata is None else self._metadata(metadata)
            except ValueError:
                self.problems["a number is too large"].append(number)
                continue
            input_hash = hash(input_json)
            occurrence = self.inputs.get(input_hash, 0) + 1
            self.inputs[input_hash] = occurrence
            case_id = as_id(id_of(row)) or id_from(input_json, occurrence)
            first = self.ids.setdefault(case_id, number)
            if first != number:
                raise ConfigError(
                    "duplicate_id", f"{self.name}: rows {first} and {number} both have the id {case_id!r}"
                )
            if expected_json not in self.sound:
                self._check_expected(expected, expected_json, input_json, metadata_json, number, typed)
            if (group_id := as_id(group_of(row))) is not None:
                self.grouped += 1
            elif self.repeats:
                self.repeats.add(input_json, number)
            self.lacking["expected"] += expected_json is None
            self.lacking["metadata"] += metadata_json is None
            yield case_id, input_json, expected_json, metadata_json, group_id, recorded_json

    def _metadata(self, value: Any) -> str | None:
        if isinstance(value, dict):
            return dumps(value)
        if is_blank(value):
            return None
        if isinstance(value, str) and value.lstrip().startswith("{"):  # an object, typed into a cell
            with suppress(ValueError, RecursionError):
                return dumps(json.loads(value))
        return dumps({str(self.mapping["metadata"]): value})

    def _check_expected(
        self, whole: Any, whole_json: str | None, input_json: str, metadata: str | None, number: int, typed: bool
    ) -> None:
        is_sound = len(whole_json or "") < 256 and len(self.sound) < 4096
        for each, columns, matches in self.evaluators:
            if columns and not matches(
                *map({"input": input_json, "expected": whole_json, "metadata": metadata}.get, columns)
            ):
                is_sound = False  # another case may be selected
                continue
            own = each.expected(whole_json)
            if own is None:
                problem = self._why_absent(each, whole)
            else:
                if not (typed or each.as_written) and isinstance(each, Comparing) and _UNQUOTED_LIST.fullmatch(own):
                    self.literal_cells[each.criterion].append(number)
                    is_sound = False
                problem = each.check_expected(whole if own is whole_json else loads(own))
            if problem:
                path = ".".join(filter(None, ["expected", each.expected_field]))
                self.problems[f"{path}, which {each.criterion} needs, {problem}"].append(number)
                is_sound = False
        if is_sound:
            self.sound.add(whole_json)

    def _why_absent(self, evaluator: Evaluator, whole: Any) -> str | None:
        """Return the error text for a case that lacks the expected value for `evaluator`, or None if that is allowed.

        `whole` is the case's whole expected value. Lacking it is allowed with `if_no_expected: exclude`, unless `whole`
        has a key that looks like a misspelling of the one needed.
        """
        if isinstance(whole, dict) and (wanted := _key_read(evaluator)) and wanted not in whole:
            unread = {key.lower(): key for key in whole if key not in self.read_keys}
            if like := get_close_matches(wanted.lower(), unread, 1, 0.85):
                return f"is absent, and the key {unread[like[0]]!r} is not understood; is it meant to be {wanted!r},"
        if evaluator.if_no_expected == "exclude":
            return None
        if evaluator.type == "exact_match" and lookup(whole, evaluator.expected_field) == []:
            return "lists no answer (if the empty list is the answer, set `literal: true`), so it is empty"
        return "is absent or empty"

    def finish(self) -> list[str]:
        """Raise ConfigError if the dataset cannot be used, and otherwise return the warnings about it."""
        if not self.columns:
            raise ConfigError("empty_dataset", f"{self.name} has no cases")
        for field, columns in ({"input": "input"} | self.declared).items():
            for path in sorted(set(column_paths(columns)) - self.found - self.columns):
                advice = nearest(path, self.columns) + (
                    f" Name the column under dataset.{field}." if field not in self.declared else ""
                )
                raise ConfigError("column_not_found", f"{self.name} has no column {path!r}. {advice}")
        if self.mapping.get("recorded") == USUAL_COLUMNS and not {"output", "messages"} & self.columns:
            advice = "Name one under recorded.field or recorded.messages."
            raise ConfigError("column_not_found", f"{self.name} has no column 'output' or 'messages'. {advice}")
        undeclared = [field for field in FIELDS if field not in self.declared]
        unused = {
            column: get_close_matches(column.lower(), undeclared, 1, 0.75)
            for column in sorted(self.columns - self.wanted)
        }
        hints = [
            f"The column {column!r} is not used; is it meant to be {like[0]!r}?"
            for column, like in unused.items()
            if like
        ]
        for problem, numbers in self.problems.items():
            remedy = ["To leave those cases out, set `if_no_expected: exclude`."] if problem.endswith("empty") else []
            raise ConfigError("bad_cases", " ".join([f"{self.name}: {problem} in {_rows(numbers)}.", *hints, *remedy]))
        self.lacking["group_id"] = len(self.ids) - self.grouped
        for column, like in unused.items():
            if like and like[0] in self.matters and self.lacking[like[0]]:
                advice = f"If so, write `{like[0]}: {column}` under `dataset`. If not, list it in `metadata` there."
                problem = f"the column {column!r} is not used; is it meant to be {like[0]!r}?"
                raise ConfigError("unused_column", f"{self.name}: {problem} {advice}")
        for criterion, numbers in self.literal_cells.items():
            hints.append(
                f"{criterion} takes the expected value in {_rows(numbers)} as one text, brackets and all. "
                'For several references, write them in quotes: ["a", "b"].'
            )
            if any(each.criterion == criterion and _forbids(each) for each, *_ in self.evaluators):
                raise ConfigError("bad_cases", f"{self.name}: {hints[-1]} If it is one, give it `as_written: true`.")
        if self.repeats:
            advice = "Give related cases the same `group_id`, or write `repeats: independent` under `dataset`."
            hints += self.repeats.check(self.name, len(self.ids), advice)
        if 0 < self.grouped < len(self.ids) and not self.is_independent:
            hints.append(
                f"{count(len(self.ids) - self.grouped, 'case')} without a group_id: each is a cluster of its own."
            )
        return hints
