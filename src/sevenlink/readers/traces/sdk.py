"""Reads spans as OpenTelemetry's Python SDK prints them with `to_json`, or as any-agent saves them."""

from typing import Any

from sevenlink.readers.traces.spans import REMOTE_PARENT, SCOPE, Span, nanoseconds


def is_sdk_span(document: dict[str, Any]) -> bool:
    return isinstance(document.get("context"), dict) and {"trace_id", "span_id"} <= document["context"].keys()


def span(found: dict[str, Any]) -> Span:
    status, parent, context = found.get("status") or {}, found.get("parent") or {}, found["context"]
    has_failed = str(status.get("status_code") or found.get("status_code")).lower() == "error"
    parent_id = found.get("parent_id") or parent.get("span_id")
    is_remote = parent.get("is_remote") or str(found.get("kind")).lower().endswith(("server", "consumer"))
    resource = found.get("resource") or {}
    about = {REMOTE_PARENT: bool(is_remote), SCOPE: (found.get("instrumentation_scope") or {}).get("name")}
    return Span(
        _id(context["trace_id"], 32),
        _id(context["span_id"], 16),
        _id(parent_id, 16) if parent_id else None,
        str(found.get("name") or ""),
        nanoseconds(found.get("start_time")),
        nanoseconds(found.get("end_time")),
        str(status.get("description") or "") if has_failed else None,
        dict(found.get("attributes") or {}) | about,
        [(str(event.get("name")), dict(event.get("attributes") or {})) for event in found.get("events") or ()],
        dict(resource.get("attributes", resource)),
    )


def _id(given: int | str, digits: int) -> str:
    return f"{given:0{digits}x}" if isinstance(given, int) else given.lower().removeprefix("0x")
