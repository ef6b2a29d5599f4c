"""Converts a dataset with `format: traces` into ordinary rows for the reader of cases."""

import tempfile
from collections.abc import Callable
from typing import IO, Any

from sevenlink.core import limits
from sevenlink.core.values import dumps, seconds
from sevenlink.errors import ConfigError
from sevenlink.readers.files import too_deep
from sevenlink.readers.traces.cases import OF_THE_SYSTEM
from sevenlink.readers.traces.dataset import trace_rows
from sevenlink.suite.models import Suite, column_paths


def traces_as_rows(suite: Suite, url: str, warn: Callable[[str], None]) -> IO[bytes]:
    """Return a temporary JSONL file with a row for each trace. An unusable trace becomes a row with an error."""
    dataset, file = suite.dataset, tempfile.TemporaryFile()  # noqa: SIM115
    for key in ("id", "input", "expected", "metadata", "group_id"):
        for path in column_paths(getattr(dataset, key) or []):
            if path.replace("[", ".").partition(".")[0] in OF_THE_SYSTEM:
                why = "it tells how the system did, so rules could select on it, and a failing system would shrink them"
                raise ConfigError("invalid_suite", f"dataset.{key} cannot be taken from a trace's {path}: {why}")
    since_s = None if dataset.since is None else seconds(dataset.since)
    for row in trace_rows(url, since_s=since_s, sample=dataset.sample, seed=suite.seed, warn=warn):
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
