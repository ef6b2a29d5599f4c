"""Reads files of traces from OpenTelemetry and Langfuse as the rows of a dataset. See docs/reference/transcripts.md.

A trace's spans may lie in any of the files, in any order. `formats` converts their JSON to the `Span` of `spans`, and
`pages` notices missing pages of an API's list. `tree` links the spans of one trace, `content` reads the messages in a
span, `transcripts` joins those messages, and `hidden_calls` checks that no tool call is lost. `cases` makes the row.
"""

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
from typing import Any, BinaryIO, cast

from sevenlink.core import limits
from sevenlink.core.display import count
from sevenlink.core.references import reveal_url
from sevenlink.core.secrets import public_url, redact
from sevenlink.core.values import storable, timestamp
from sevenlink.errors import ConfigError
from sevenlink.readers import files
from sevenlink.readers.traces.cases import as_case
from sevenlink.readers.traces.formats import spans_in
from sevenlink.readers.traces.pages import Pages, may_be_cut
from sevenlink.readers.traces.spans import CUT, Span

_DAMAGE = (LookupError, TypeError, ValueError, AttributeError, OverflowError, OSError, EOFError, zlib.error)


def trace_rows(
    pattern: str,
    *,
    since_s: float | None,
    sample: int | None,
    seed: int,
    warn: Callable[[str], None],
    on_absent_page: Callable[[], None] = lambda: None,
) -> Iterator[dict[str, Any]]:
    """Yield a dataset row for each trace in the files that `pattern` matches, oldest trace first.

    `since_s` keeps only the traces that began within that many seconds of now, and `sample` a random choice of that
    many, by `seed`. `warn` gets a message for each kind of problem in the traces. `on_absent_page` is called if the
    files are pages of an API's list, and a page that could hold a recent trace is missing. Spans are kept in a
    temporary database, so that memory holds one trace at a time.
    """
    name, causes, pages = public_url(pattern), Counter[str](), Pages()
    with closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE spans (trace TEXT, id TEXT, start REAL, span BLOB, UNIQUE (trace, id))")
        for url in _matching(pattern):
            # Exporters may repeat a span.
            database.executemany("INSERT OR REPLACE INTO spans VALUES (?, ?, ?, ?)", _spans(url, pages, warn))
        traces = database.execute("SELECT min(nullif(start, 0)), trace FROM spans GROUP BY trace").fetchall()
        earliest = time.time() - since_s if since_s is not None else 0
        chosen, gaps = _chosen(name, traces, earliest, sample, seed), list(pages.gaps())
        if any(gap.newest_start >= earliest for gap in gaps):
            on_absent_page()
        edges = [gap.edge for gap in gaps if gap.edge]
        for _, trace_id in chosen:
            spans, size = _first_spans(database, trace_id)
            spans[0].attributes[CUT] = spans[0].trace_id in pages.partial_traces or may_be_cut(spans, edges)
            row, lacks = as_case(spans, size)
            causes.update(lacks)
            yield row
    for lack, number in causes.items():
        warn(f"{name}: {number:,} of {count(len(chosen), 'trace')} {lack}.")


def _stored(span: Span) -> tuple[str, str, float, bytes]:
    """Return a span as a database row: its trace's id, its own id, its start in seconds, and the marshalled span."""
    if not (0 <= span.start_ns < 2**64 and abs(span.end_ns) < 2**64):
        span = span._replace(start_ns=0, end_ns=0)  # OTLP cannot hold such a time, so it counts as unknown
    return storable(span.trace_id), storable(span.id), span.start_ns / 1e9, marshal.dumps(tuple(span))


def _first_spans(database: sqlite3.Connection, trace_id: str) -> tuple[list[Span], int]:
    """Load a trace's spans in order of start, and return them with their total size in bytes.

    Loading stops after the span that exceeds the limit on a trace's size or number of spans.
    """
    spans, size = list[Span](), 0
    for (stored,) in database.execute("SELECT span FROM spans WHERE trace = ? ORDER BY start", [trace_id]):
        spans.append(Span._make(marshal.loads(stored)))
        size += len(stored)
        if size > limits.TRACE_BYTES or len(spans) > limits.TRACE_SPANS:
            break
    return spans, size


def _chosen(name: str, traces: list[Any], earliest: float, sample: int | None, seed: int) -> list[Any]:
    """Return the traces that began at or after `earliest`, sorted by start. Traces with no start time are kept too.

    Each trace is a pair: its start in seconds, and its id. If `sample` is set, at most that many traces are kept. The
    choice depends only on `seed` and the ids, so it cannot favour traces that went well.

    Raise ConfigError if no trace is left. `name` names the files in that error.
    """
    if not traces:
        raise ConfigError("empty_dataset", f"{name} holds no span")
    recent = [each for each in traces if each[0] is None or each[0] >= earliest]
    if not recent:
        newest = timestamp(max(start for start, *_ in traces))
        raise ConfigError("empty_dataset", f"{name} has no trace within `since`: its newest began at {newest}")
    if sample is not None:
        recent = sorted(recent, key=lambda each: blake2b(f"{seed} {each[1]}".encode(), digest_size=8).digest())[:sample]
    return sorted(recent, key=lambda each: (each[0] or 0, each[1]))


def _matching(pattern: str) -> list[str]:
    """Return the sorted paths of the non-empty, non-hidden files that a glob pattern matches or a folder holds.

    An HTTP address is returned as it is. Raise ConfigError if nothing matches or the listing fails.
    """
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


def _spans(url: str, pages: Pages, warn: Callable[[str], None]) -> Iterator[tuple[str, str, float, bytes]]:
    """Yield a database row for each span in one file, and tell `pages` about each page that the file holds."""
    name = public_url(url)
    with files.fetch(url, "dataset_unreadable") as file:
        unpacked = cast(BinaryIO, gzip.GzipFile(fileobj=file, mode="rb")) if name.endswith(".gz") else file
        try:
            for where, document in _documents(unpacked, name):
                for part in document if isinstance(document, list) else [document]:
                    spans = list(spans_in(part, where, warn))
                    if isinstance(part, dict):
                        pages.note(part, spans, url.rpartition("/")[0])
                    yield from map(_stored, spans)
        except UnicodeError as error:
            raise files.undecodable(name, error, has_setting=False) from None
        except _DAMAGE as error:
            raise ConfigError("bad_traces", f"{name} is damaged, or no file of traces ({error!r:.200})") from None


def _documents(file: BinaryIO, name: str) -> Iterator[tuple[str, Any]]:
    """Yield (location for error messages, parsed JSON) for each document in a file.

    The file holds one document per line, or one or more indented documents.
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
