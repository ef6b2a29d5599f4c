"""Reads files of traces as the rows of a dataset. A trace's spans may lie in any of the files, in any order."""

import gzip
import marshal
import re
import sqlite3
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from hashlib import blake2b
from itertools import chain
from typing import Any, BinaryIO, cast

from sevenlink.core import limits
from sevenlink.core.secrets import public_url, redact, reveal_url
from sevenlink.core.values import count, storable, timestamp
from sevenlink.errors import ConfigError
from sevenlink.readers import files
from sevenlink.readers.traces import langfuse, otel
from sevenlink.readers.traces.cases import as_case
from sevenlink.readers.traces.spans import CUT, Span

_FORMS = "OTLP JSON, Jaeger's JSON, spans of the OpenTelemetry SDK, nor traces or observations from Langfuse"
_DAMAGE = (LookupError, TypeError, ValueError, AttributeError, OverflowError, OSError, EOFError, zlib.error)


def trace_rows(
    pattern: str, *, since_s: float | None, sample: int | None, seed: int, warn: Callable[[str], None]
) -> Iterator[dict[str, Any]]:
    """Yield a row per trace, oldest first.

    Spans wait in a temporary database, so that memory holds one trace at a time.
    """
    name, causes, pages = public_url(pattern), Counter[str](), _Pages()
    with closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE spans (trace TEXT, id TEXT, start REAL, span BLOB, UNIQUE (trace, id))")
        for url in _matching(pattern):
            # Exporters may repeat a span.
            database.executemany("INSERT OR REPLACE INTO spans VALUES (?, ?, ?, ?)", _spans(url, pages, warn))
        traces = database.execute("SELECT min(nullif(start, 0)), trace FROM spans GROUP BY trace").fetchall()
        chosen = _chosen(name, traces, since_s, sample, seed)
        if pages.cuts:
            warn(f"{name} goes on in a next page, which is not among the files. Its traces are left out.")
        for _, trace_id in chosen:
            spans, size = _first_spans(database, trace_id)
            spans[0].attributes[CUT] = pages.may_cut(spans)
            row, lacks = as_case(spans, size)
            causes.update(lacks)
            yield row
    for lack, number in causes.items():
        warn(f"{name}: {number:,} of {count(len(chosen), 'trace')} {lack}.")


class _Pages:
    """Notes where the pages of an API end, to find the traces that go on in a page that was not saved."""

    def __init__(self) -> None:
        self._last_spans: list[Span] = []  # of the pages that have a next one
        self._has_last_page = False

    def note(self, document: Any, spans: list[Span]) -> None:
        if not isinstance(document, dict) or not isinstance(document.get("data"), list):
            return
        meta = document.get("meta") or {}
        has_more = document.get("next_cursor") or document.get("has_more") or meta.get("cursor")
        if not (has_more or (meta.get("page") or 0) < (meta.get("totalPages") or 0)):
            self._has_last_page = True
        elif len(spans) == len(document["data"]):  # otherwise each item is a whole trace
            self._last_spans += spans[-1:]

    @property
    def cuts(self) -> list[Span]:
        return [] if self._has_last_page else self._last_spans

    def may_cut(self, spans: list[Span]) -> bool:
        """Return whether the trace was running at the time at which a page ends."""
        start, end = min(span.start_ns for span in spans), max(span.end_ns for span in spans)
        return any(start <= last.start_ns <= end or last.trace_id == spans[0].trace_id for last in self.cuts)


def _stored(span: Span) -> tuple[str, str, float, bytes]:
    if not (0 <= span.start_ns < 2**64 and abs(span.end_ns) < 2**64):
        span = span._replace(start_ns=0, end_ns=0)  # no time that OTLP can hold, so none
    return storable(span.trace_id), storable(span.id), span.start_ns / 1e9, marshal.dumps(tuple(span))


def _first_spans(database: sqlite3.Connection, trace_id: str) -> tuple[list[Span], int]:
    """Load a trace's spans, and return them with their size in bytes. Loading stops at the first span past a limit."""
    spans, size = list[Span](), 0
    for (stored,) in database.execute("SELECT span FROM spans WHERE trace = ? ORDER BY start", [trace_id]):
        spans.append(Span._make(marshal.loads(stored)))
        size += len(stored)
        if size > limits.TRACE_BYTES or len(spans) > limits.TRACE_SPANS:
            break
    return spans, size


def _chosen(name: str, traces: list[Any], since_s: float | None, sample: int | None, seed: int) -> list[Any]:
    """Select the recent traces, sample them, and sort them by time.

    Only time and id are used, never how a trace ended. A trace without a time counts as recent.
    """
    if not traces:
        raise ConfigError("empty_dataset", f"{name} holds no span")
    earliest = time.time() - since_s if since_s is not None else 0
    recent = [each for each in traces if each[0] is None or each[0] >= earliest]
    if not recent:
        newest = timestamp(max(start for start, *_ in traces))
        raise ConfigError("empty_dataset", f"{name} has no trace within `since`: its newest began at {newest}")
    if sample is not None:
        recent = sorted(recent, key=lambda each: blake2b(f"{seed} {each[1]}".encode(), digest_size=8).digest())[:sample]
    return sorted(recent, key=lambda each: (each[0] or 0, each[1]))


def _matching(pattern: str) -> list[str]:
    """Return the non-empty files that a glob pattern matches or a folder holds."""
    if pattern.startswith(("http://", "https://")):
        return [pattern]
    from fsspec.core import url_to_fs

    try:
        filesystem, path = url_to_fs(reveal_url(pattern) if "://" in pattern else pattern)
        found = filesystem.find(path, detail=True) or filesystem.glob(path, detail=True)
    except Exception as error:  # each file system has exceptions of its own
        raise ConfigError("dataset_unreadable", redact(f"cannot list {public_url(pattern)}: {error}")) from None
    paths = sorted(each for each, about in found.items() if about["type"] != "directory" and about["size"])
    paths = [each for each in paths if each == path or not each.rpartition("/")[2].startswith(".")]
    if not paths:
        raise ConfigError("dataset_unreadable", f"no file with content matches {public_url(pattern)}")
    return [filesystem.unstrip_protocol(each) if "://" in pattern else each for each in paths]


def _spans(url: str, pages: _Pages, warn: Callable[[str], None]) -> Iterator[tuple[str, str, float, bytes]]:
    name = public_url(url)
    with files.fetch(url, "dataset_unreadable") as file:
        unpacked = cast(BinaryIO, gzip.GzipFile(fileobj=file, mode="rb")) if name.endswith(".gz") else file
        try:
            for where, document in _documents(unpacked, name):
                spans = list(_spans_in(document, where, warn))
                pages.note(document, spans)
                yield from map(_stored, spans)
        except UnicodeError as error:
            raise ConfigError("bad_encoding", f"{name} cannot be read as text: {error}. Save it as UTF-8.") from None
        except _DAMAGE as error:
            raise ConfigError("bad_traces", f"{name} is damaged, or no file of traces ({error!r:.200})") from None


def _documents(file: BinaryIO, name: str) -> Iterator[tuple[str, Any]]:
    """Yield each JSON document in a file, with its location for errors.

    The file holds one document, or one per line.
    """
    stream = files.open_text(file, name)
    lines = enumerate(iter(lambda: stream.readline(limits.DOCUMENT_BYTES + 1), ""), 1)
    for number, line in ((number, line.strip()) for number, line in lines if not line.isspace()):
        if len(line) > limits.DOCUMENT_BYTES:
            raise files.too_large(f"{name}, line {number}", "the line", limits.DOCUMENT_BYTES)
        if line[0] + line[-1] not in ("{}", "[]") and line[0] in "{[" and len(line) < 200:  # it spans several lines
            rest = stream.read(limits.DOCUMENT_BYTES + 1)
            if len(rest) > limits.DOCUMENT_BYTES:
                raise files.too_large(
                    name, "a JSON document (a request a line has no such limit)", limits.DOCUMENT_BYTES
                )
            # The SDK's console exporter prints one indented document after another.
            first, *others = re.split(r"(?<=\n\})\r?\n(?=\{)", "\n" * (number - 1) + f"{line}\n{rest}")
            yield name, files.parse_json(first, name)
            for place, text in enumerate(others, 2):
                yield name, files.parse_json(text, f"{name}, document {place}")
        else:
            yield f"{name}, line {number}", files.parse_json(line, name, number)


def _spans_in(document: Any, where: str, warn: Callable[[str], None]) -> Iterator[Span]:
    if isinstance(document, dict) and isinstance(document.get("data"), list):  # a page of an API
        document = document["data"]
    if isinstance(document, list):
        return chain.from_iterable(_spans_in(each, where, warn) for each in document)
    if isinstance(document, dict):
        groups = otel.resource_spans(document)
        if groups is not None:
            return otel.otlp_spans(groups)
        if otel.is_jaeger(document):
            return otel.jaeger_spans(document)
        if otel.is_sdk_span(document):
            return iter([otel.sdk_span(document)])
        if isinstance(document.get("spans"), list):
            return _spans_in(document["spans"], where, warn)
        if langfuse.is_langfuse(document | (document.get("trace") or {})):
            return langfuse.spans(document)
        if document.keys() <= {"resourceLogs", "resourceMetrics"}:
            warn("Logs and metrics among the traces are not read, nor messages that were recorded as logs.")
            return iter(())
    raise ConfigError("bad_traces", f"{where}: it is neither {_FORMS}")
