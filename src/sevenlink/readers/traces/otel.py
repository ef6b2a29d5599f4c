"""Reads OpenTelemetry spans in three forms of JSON: OTLP, Jaeger's, and what the Python SDK prints."""

import re
from base64 import b64decode
from collections.abc import Iterator
from functools import cache
from typing import Any

from sevenlink.readers.traces.spans import DROPPED, REMOTE_PARENT, SCOPE, Span, nanoseconds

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
    """Return the list of OTLP `resourceSpans` groups in a document, or None if the document is not OTLP.

    The list is also found inside the wrappers of Tempo and Jaeger. A bare span, as Phoenix lists them, is put in a
    group of its own.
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


def otlp_spans(groups: list[dict[str, Any]]) -> Iterator[Span]:
    """Yield the spans in the groups that `resource_spans` returned."""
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
    """Return the plain value inside one of OTLP's typed wrappers, such as {"intValue": "3"}."""
    for kind, value in (typed or {}).items():
        if value is None:  # Phoenix writes every kind
            continue
        if kind in ("intValue", "int_value"):
            return int(value)
        if kind in ("arrayValue", "array_value"):
            return [_value(item) for item in value.get("values") or ()]
        return _attributes(value, "values") if kind in ("kvlistValue", "kvlist_value") else value
    return None


def is_jaeger(document: dict[str, Any]) -> bool:
    return {"traceID", "spans"} <= document.keys()


def jaeger_spans(trace: dict[str, Any]) -> Iterator[Span]:
    """Yield the spans of one trace in Jaeger's JSON."""
    for span in trace["spans"] or ():
        process = span.get("process") or (trace.get("processes") or {}).get(span.get("processID")) or {}
        attributes, trace_id = _tags(span.get("tags")), span.get("traceID") or trace["traceID"]
        parents = [each["spanID"] for each in span.get("references") or () if each.get("traceID", trace_id) == trace_id]
        has_failed = attributes.get("error") in (True, "true") or attributes.get("otel.status_code") == "ERROR"
        logs = [_tags(each.get("fields")) for each in span.get("logs") or ()]
        start = int(span.get("startTime") or 0)  # in microseconds
        yield Span(
            str(trace_id).zfill(32),
            str(span["spanID"]),
            str(parents[0]) if parents else None,
            str(span.get("operationName") or ""),
            start * 1000,
            (start + int(span.get("duration") or 0)) * 1000,
            str(attributes.get("otel.status_description") or "") if has_failed else None,
            attributes | {REMOTE_PARENT: attributes.get("span.kind") in ("server", "consumer")},
            [(str(fields.pop("event", "")), fields) for fields in logs],
            _tags(process.get("tags")) | ({"service.name": process["serviceName"]} if "serviceName" in process else {}),
        )


def _tags(tags: list[dict[str, Any]] | None) -> dict[str, Any]:
    return {str(tag["key"]): tag.get("value") for tag in tags or ()}


def is_sdk_span(document: dict[str, Any]) -> bool:
    return isinstance(document.get("context"), dict) and {"trace_id", "span_id"} <= document["context"].keys()


def sdk_span(found: dict[str, Any]) -> Span:
    """Convert a span in the JSON form that OpenTelemetry's Python SDK prints to a `Span`."""
    status, parent, context = found.get("status") or {}, found.get("parent") or {}, found["context"]
    has_failed = str(status.get("status_code") or found.get("status_code")).lower() == "error"
    parent_id = found.get("parent_id") or parent.get("span_id")
    is_remote = parent.get("is_remote") or str(found.get("kind")).lower().endswith(("server", "consumer"))
    resource = found.get("resource") or {}
    about = {REMOTE_PARENT: bool(is_remote), SCOPE: (found.get("instrumentation_scope") or {}).get("name")}
    return Span(
        _sdk_id(context["trace_id"], 32),
        _sdk_id(context["span_id"], 16),
        _sdk_id(parent_id, 16) if parent_id else None,
        str(found.get("name") or ""),
        nanoseconds(found.get("start_time")),
        nanoseconds(found.get("end_time")),
        str(status.get("description") or "") if has_failed else None,
        dict(found.get("attributes") or {}) | about,
        [(str(event.get("name")), dict(event.get("attributes") or {})) for event in found.get("events") or ()],
        dict(resource.get("attributes", resource)),
    )


def _sdk_id(given: int | str, digits: int) -> str:
    return f"{given:0{digits}x}" if isinstance(given, int) else given.lower().removeprefix("0x")
