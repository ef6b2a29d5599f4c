"""Reads spans from Langfuse: a downloaded trace, the responses of its API, or exported observations."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from sevenlink.readers.traces.spans import Span, parsed
from sevenlink.readers.traces.tree import CALL_ID, TOOL_NAME

_KINDS = {"GENERATION": "LLM", "EMBEDDING": "EMBEDDING", "TOOL": "TOOL", "AGENT": "AGENT", "CHAIN": "CHAIN"}
_OF_TRACE = {"name": "name", "userId": "user.id", "sessionId": "session.id"}
_OF_TRACE |= {name: name for name in ("environment", "tags", "release", "version")}


def is_langfuse(document: dict[str, Any]) -> bool:
    is_trace = "observations" in document or {"id", "timestamp", "sessionId"} <= document.keys()
    return is_trace or {"traceId", "startTime", "type"} <= document.keys()


def spans(document: dict[str, Any]) -> Iterator[Span]:
    """Yield the spans of a Langfuse trace or observation.

    The trace itself becomes the root span, with the trace's id.
    """
    if "traceId" in document:
        yield _observation(document, str(document["traceId"]))
        return
    trace = document.get("trace") or document
    trace_id, listed = str(trace["id"]), document.get("observations") or trace.get("observations") or ()
    metadata, start = parsed(trace.get("metadata")), _nanoseconds(trace.get("timestamp"))
    metadata = metadata if isinstance(metadata, dict) else {}
    attributes = {key: value for key, value in metadata.items() if key not in ("attributes", "scope")}
    attributes |= {ours: trace[theirs] for theirs, ours in _OF_TRACE.items() if trace.get(theirs)}
    attributes |= {"openinference.span.kind": "CHAIN", **_content(trace)}
    found = parsed(attributes.pop("resourceAttributes", None))
    resource = found if isinstance(found, dict) else {}
    yield Span(trace_id, trace_id, None, str(trace.get("name") or ""), start, start, None, attributes, [], resource)
    # Lists of traces name their observations by id alone.
    yield from (_observation(each, trace_id) for each in listed if isinstance(each, dict))


def _observation(found: dict[str, Any], trace_id: str) -> Span:
    usage, older = found.get("usageDetails") or {}, found.get("usage") or {}
    attributes = _content(found) | {
        "openinference.span.kind": _KINDS.get(found["type"], "CHAIN"),
        "gen_ai.request.model": found.get("model"),
        "gen_ai.usage.input_tokens": _tokens(usage, "input") or older.get("input") or found.get("promptTokens") or None,
        "gen_ai.usage.output_tokens": _tokens(usage, "output") or older.get("output") or found.get("completionTokens"),
        "llm.cost.total": (found.get("costDetails") or {}).get("total") or found.get("calculatedTotalCost") or None,
        "session.id": found.get("sessionId"),
    }
    # An observation that came from a span keeps the span's attributes, and may be named just "running tool".
    metadata = parsed(found.get("metadata"))
    if isinstance(metadata, dict) and found["type"] == "TOOL":
        original = parsed(metadata.get("attributes"))
        attributes |= {
            key: original[key] for key in (*TOOL_NAME, *CALL_ID) if isinstance(original, dict) and key in original
        }
    parent = found.get("parentObservationId")
    start = _nanoseconds(found["startTime"])
    return Span(
        trace_id,
        f"observation {found['id']}",
        f"observation {parent}" if parent else trace_id,
        str(found.get("name") or ""),
        start,
        _nanoseconds(found.get("endTime")) or start,
        str(found.get("statusMessage") or "") if found.get("level") == "ERROR" else None,
        {key: value for key, value in attributes.items() if value is not None},
        [],
        {},
    )


def _content(holder: dict[str, Any]) -> dict[str, Any]:
    return {"input.value": holder.get("input"), "output.value": holder.get("output")}


def _tokens(usage: dict[str, Any], side: str) -> int:
    """Sum all token counts for `side` (input or output). Langfuse lists cached and reasoning tokens separately."""
    return sum(count for name, count in usage.items() if side in name and isinstance(count, int))


def _nanoseconds(text: str | None) -> int:
    if not text:
        return 0
    moment = datetime.fromisoformat(text)
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1e6) * 1000
