"""Reads spans from OTLP JSON, as collectors and Tempo write it."""

import re
from base64 import b64decode
from collections.abc import Iterator
from functools import cache
from typing import Any

from sevenlink.readers.traces.spans import DROPPED, REMOTE_PARENT, SCOPE, Span

_HEX = re.compile(r"[0-9a-fA-F]{16}|[0-9a-fA-F]{32}")  # base64 of 8 or 16 bytes has neither length
_ERROR = (2, "2", "STATUS_CODE_ERROR")
_SERVING = (2, 5, "SPAN_KIND_SERVER", "SPAN_KIND_CONSUMER")
_PARENT_IS_REMOTE = 0x200  # among a span's flags


def _get(holder: dict[str, Any], name: str) -> Any:
    """Return a field by its camelCase name or its snake_case name, since Protobuf's JSON allows both."""
    return holder[name] if name in holder else holder.get(_snake(name))


@cache
def _snake(name: str) -> str:
    return "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in name)


def resource_spans(document: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Return a document's spans grouped by resource, or None if it is not OTLP.

    Tempo and Jaeger wrap the export request in another object, and Phoenix lists bare spans.
    """
    if _get(document, "startTimeUnixNano"):
        return [{"scopeSpans": [{"spans": [document]}]}]
    for holder in (document, document.get("trace"), document.get("result")):
        if isinstance(holder, dict):
            if "scopeSpans" in holder or "scope_spans" in holder:
                return [holder]
            for name in ("resourceSpans", "resource_spans", "batches"):
                if name in holder:
                    return list(holder[name] or ())
    return None


def spans(groups: list[dict[str, Any]]) -> Iterator[Span]:
    for group in groups:
        resource = _attributes(group.get("resource") or {})
        for scope in _get(group, "scopeSpans") or _get(group, "instrumentationLibrarySpans") or ():
            for span in scope.get("spans") or ():
                events = [(str(event.get("name")), _attributes(event)) for event in span.get("events") or ()]
                status, trace_id, span_id = span.get("status") or {}, _id(span, "traceId"), _id(span, "spanId")
                if not (trace_id and span_id):
                    raise ValueError("a span has no traceId or no spanId")
                about = {
                    DROPPED: int(_get(span, "droppedAttributesCount") or 0),
                    SCOPE: (scope.get("scope") or {}).get("name"),
                    REMOTE_PARENT: span.get("kind") in _SERVING
                    or bool(int(span.get("flags") or 0) & _PARENT_IS_REMOTE),
                }
                yield Span(
                    trace_id,
                    span_id,
                    _id(span, "parentSpanId"),
                    str(span.get("name") or ""),
                    int(_get(span, "startTimeUnixNano") or 0),
                    int(_get(span, "endTimeUnixNano") or 0),
                    str(status.get("message") or "") if status.get("code") in _ERROR else None,
                    _attributes(span) | about,
                    events,
                    resource,
                )


def _id(span: dict[str, Any], name: str) -> str | None:
    """Return a trace or span id as lower-case hex, even if it was base64. An absent or all-zero id gives None."""
    text = _get(span, name)
    if not text:
        return None
    found = b64decode(text, "-_").hex() if text.endswith("=") and not _HEX.fullmatch(text) else str(text).lower()
    return found if found.strip("0") else None


def _attributes(holder: dict[str, Any], name: str = "attributes") -> dict[str, Any]:
    return {str(pair["key"]): _value(pair.get("value")) for pair in holder.get(name) or ()}


def _value(typed: dict[str, Any] | None) -> Any:
    for kind, value in (typed or {}).items():
        if value is None:  # Phoenix writes every kind
            continue
        if kind in ("intValue", "int_value"):
            return int(value)
        if kind in ("arrayValue", "array_value"):
            return [_value(item) for item in value.get("values") or ()]
        return _attributes(value, "values") if kind in ("kvlistValue", "kvlist_value") else value
    return None
