"""Fetches a suite's dataset as one file: from a path, inline rows, a function or traces."""

import tempfile
from collections.abc import Callable
from typing import IO, Any

from sevenlink.core import limits
from sevenlink.core.values import dumps, first_key, seconds
from sevenlink.errors import ConfigError
from sevenlink.readers.files import fetch, too_deep
from sevenlink.records.spec import Doubt
from sevenlink.suite.cases import FIELDS
from sevenlink.suite.models import Suite, column_paths
from sevenlink.usercode.calling import describe
from sevenlink.usercode.project import Project


def fetch_dataset(suite: Suite, project: Project, warn: Callable[[str], None], doubts: list[Doubt]) -> IO[bytes]:
    """Return a temporary file that holds the suite's dataset.

    A dataset file is copied as it is. Inline rows, the rows that a function returns, and traces are written as JSONL.
    The code of such a function is recorded in `project`. If traces were saved in pages and a page is missing, a `Doubt`
    (a reason for a person to review the run) is appended to `doubts`.
    """
    if (path := suite.dataset.path) is not None:
        url = path if "://" in path else str(suite.root / path.replace("\\", "/"))
        if suite.dataset.format is None:
            return fetch(url, "dataset_unreadable")

        return traces_as_rows(suite, url, warn, doubts)
    file = tempfile.TemporaryFile()  # noqa: SIM115
    for number, row in enumerate(_given_rows(suite, project), 1):
        try:
            file.write(dumps(_without_nan(row)).encode() + b"\n")
        except (TypeError, ValueError, RecursionError) as error:
            raise ConfigError("bad_dataset", f"the dataset, row {number}: {error}") from None
    return file


def _without_nan(row: Any) -> Any:
    """Return a row with None in place of each top-level NaN, NaT or NA, which are a data frame's blank cells."""
    if not isinstance(row, dict):
        return row
    scalars = (key for key, value in row.items() if not isinstance(value, str | list | dict))
    return row | {key: None for key in scalars if str(row[key]) in ("nan", "NaT", "<NA>")}


def _given_rows(suite: Suite, project: Project) -> list[Any]:
    if suite.dataset.callable is None:
        return suite.dataset.rows or []
    function, code, _ = Project(suite.root).load(suite.dataset.callable, ())
    project.codes["the dataset"] = code  # it has its own copy of each module, so its reads count for nothing else
    try:
        with code.active(), code.calling():
            return list(function())
    except (Exception, SystemExit) as error:
        raise ConfigError("dataset_unreadable", f"dataset.callable failed: {describe(error)}") from None


def traces_as_rows(suite: Suite, url: str, warn: Callable[[str], None], doubts: list[Doubt]) -> IO[bytes]:
    """Read the traces at `url`, and return a temporary JSONL file with a dataset row for each.

    An unusable trace becomes a row with an error. The dataset's `since` and `sample` limit which traces are read. If a
    page of a paged download is missing, a `Doubt` is appended to `doubts`, unless the dataset says `pages: some`. Raise
    ConfigError if the suite takes a case's field from what the system did, such as its output.
    """
    from sevenlink.readers.traces import trace_rows
    from sevenlink.readers.traces.cases import OF_THE_SYSTEM

    dataset, file = suite.dataset, tempfile.TemporaryFile()  # noqa: SIM115
    for key in FIELDS:
        for path in column_paths(getattr(dataset, key) or []):
            if first_key(path) in OF_THE_SYSTEM:
                why = "it tells how the system did, so rules could select on it, and a failing system would shrink them"
                raise ConfigError("invalid_suite", f"dataset.{key} cannot be taken from a trace's {path}: {why}")
    since_s = None if dataset.since is None else seconds(dataset.since)

    def on_absent_page() -> None:
        if dataset.pages == "all":
            advice = "Save every page or, if these are enough, write `pages: some` under `dataset`."
            message = f"The traces are pages of a longer list, and a page is not among the files. {advice}"
            doubts.append(Doubt(reason="page_absent", message=message))
            if not suite.gate.rules:
                warn(message)

    for row in trace_rows(
        url, since_s=since_s, sample=dataset.sample, seed=suite.seed, warn=warn, on_absent_page=on_absent_page
    ):
        try:
            line = _line(row)
        except (ValueError, RecursionError) as cause:
            error = f"the trace cannot be a case: {cause}"
            kept = {key: row[key] for key in ("id", "group_id", "metadata")}
            line = dumps(kept | {"input": {"trace_id": row["id"]}, "error": error}).encode()
        file.write(line + b"\n")
    return file


def _line(row: dict[str, Any]) -> bytes:
    """Encode a row as JSON. Raise ValueError if it is too large or too deep, or holds a number such as 1e999."""
    text = dumps(row)
    line = text.encode()
    if len(line) >= limits.CASE_BYTES or too_deep(row, text):
        raise ValueError(f"it is over the limit of {limits.CASE_BYTES // limits.MB} MB, or nests too deeply")
    return line
