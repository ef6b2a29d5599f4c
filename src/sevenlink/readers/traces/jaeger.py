"""Reads spans from the JSON that Jaeger's UI downloads and its query API returns."""

from collections.abc import Iterator
from typing import Any

from sevenlink.readers.traces.spans import REMOTE_PARENT, Span


def is_jaeger(document: dict[str, Any]) -> bool:
    return {"traceID", "spans"} <= document.keys()


def spans(trace: dict[str, Any]) -> Iterator[Span]:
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
