"""Reads spans from Langfuse: a downloaded trace, the responses of its API, or the rows of its export to a bucket."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from pydantic.alias_generators import to_camel

from sevenlink.readers.traces.spans import REMOTE_PARENT, SCOPE, TOOL, Span, nanoseconds, parsed
from sevenlink.readers.traces.tree import CALL_ID, TOOL_NAME

_KINDS = {"GENERATION": "LLM", "EMBEDDING": "EMBEDDING", "TOOL": "TOOL", "AGENT": "AGENT", "CHAIN": "CHAIN"}
_OF_TRACE = {"traceName": "name", "userId": "user.id", "sessionId": "session.id"}
_OF_TRACE |= {name: name for name in ("environment", "tags", "release", "version")}
_OF_THE_SPAN = ("attributes", "scope", "resourceAttributes")
_KEYS_OF_A_ROW = ({"traceId", "startTime"}, {"trace_id", "start_time"})
# The attributes of the original span that are still read: a tool's name, and all that tells of a model's calls.
_KEPT = {
    "TOOL": (*TOOL_NAME, *CALL_ID),
    "LLM": (
        *("llm.output_messages.", "llm.tools.", "llm.request.functions.", "llm.finish_reason"),
        *("llm.invocation_parameters", "gen_ai.tool.definitions", "gen_ai.response.finish_reason"),
    ),
}

_camel = lru_cache(maxsize=256)(to_camel)


def is_langfuse(document: dict[str, Any]) -> bool:
    """Return whether a document has the keys of one of Langfuse's traces or observations."""
    is_trace = "observations" in document or {"id", "timestamp"} <= document.keys()
    is_trace = is_trace and bool({"observations", "sessionId", "session_id"} & document.keys())
    return is_trace or ("type" in document and any(keys <= document.keys() for keys in _KEYS_OF_A_ROW))


def spans(document: dict[str, Any]) -> Iterator[Span]:
    """Yield the spans of a Langfuse trace or observation.

    The trace itself becomes the root span, with the trace's id.
    """
    document = _camel_case(document)
    if "traceId" in document:
        yield _observation(document, str(document["traceId"]))
        return
    trace = _camel_case(document.get("trace") or document)
    trace_id, listed = str(trace["id"]), document.get("observations") or trace.get("observations") or ()
    metadata, start = _object(trace.get("metadata")), nanoseconds(trace.get("timestamp"))
    attributes = _described(trace) | {"openinference.span.kind": "CHAIN", **_content(trace)}
    attributes |= {"name": trace["name"]} if trace.get("name") else {}
    resource = _object(metadata.get("resourceAttributes"))
    yield Span(trace_id, trace_id, None, str(trace.get("name") or ""), start, start, None, attributes, [], resource)
    # Lists of traces name their observations by id alone.
    yield from (_observation(_camel_case(each), trace_id) for each in listed if isinstance(each, dict))


def _camel_case(row: dict[str, Any]) -> dict[str, Any]:
    """Return a row with its snake_case keys, as in Langfuse's export to a bucket, changed to the API's camelCase."""
    return {_camel(key) if "_" in key else key: value for key, value in row.items()}


def _object(value: Any) -> dict[str, Any]:
    value = parsed(value)
    return value if isinstance(value, dict) else {}


def _described(row: dict[str, Any]) -> dict[str, Any]:
    """Return a row's metadata as attributes, together with its trace's user, session, environment and the like."""
    metadata = _object(row.get("metadata"))
    found = {key: value for key, value in metadata.items() if key.partition(".")[0] not in _OF_THE_SPAN}
    return found | {ours: row[theirs] for theirs, ours in _OF_TRACE.items() if row.get(theirs)}


def _observation(found: dict[str, Any], trace_id: str) -> Span:
    """Convert an observation, which is Langfuse's word for a span, to a `Span` with the usual attributes."""
    usage, older = _object(found.get("usageDetails")), _object(found.get("usage"))
    metadata, parent = _object(found.get("metadata")), found.get("parentObservationId")
    # An observation that came from a span keeps the span's attributes, which may say more than its type and name.
    original = _object(metadata.get("attributes"))
    original |= {
        key.removeprefix("attributes."): value for key, value in metadata.items() if key.startswith("attributes.")
    }
    kind = _KINDS.get(found["type"], "CHAIN")
    if kind == "CHAIN" and Span("", "", None, "", 0, 0, None, original, [], {}).kind == TOOL:
        kind = "TOOL"
    attributes = _content(found) | {
        "openinference.span.kind": kind,
        "gen_ai.request.model": found.get("model") or found.get("providedModelName"),
        "gen_ai.usage.input_tokens": _tokens(usage, "input") or older.get("input") or found.get("promptTokens") or None,
        "gen_ai.usage.output_tokens": _tokens(usage, "output") or older.get("output") or found.get("completionTokens"),
        "gen_ai.usage.total_tokens": usage.get("total"),
        "llm.cost.total": _object(found.get("costDetails")).get("total") or found.get("calculatedTotalCost") or None,
        "langfuse.observation.model.parameters": found.get("modelParameters"),
        SCOPE: _object(metadata.get("scope")).get("name") or metadata.get("scope.name"),
        # The row of its trace is in a file of its own, if there is one at all.
        REMOTE_PARENT: not parent or found.get("isRootObservation") is True,
    }
    kept = {key: value for key, value in original.items() if key.startswith(_KEPT.get(kind, ()))}
    start = nanoseconds(found["startTime"])
    return Span(
        trace_id,
        f"observation {found['id']}",
        f"observation {parent}" if parent else trace_id,
        str(found.get("name") or ""),
        start,
        nanoseconds(found.get("endTime")) or start,
        str(found.get("statusMessage") or "") if found.get("level") == "ERROR" else None,
        {key: value for key, value in (_described(found) | kept | attributes).items() if value is not None},
        [],
        _object(metadata.get("resourceAttributes")),
    )


def _content(holder: dict[str, Any]) -> dict[str, Any]:
    return {"input.value": holder.get("input"), "output.value": holder.get("output")}


def _tokens(usage: dict[str, Any], side: str) -> int:
    """Sum all token counts for `side` (input or output). Langfuse lists cached and reasoning tokens separately."""
    counts = (str(count).removesuffix(".0") for name, count in usage.items() if side in name)  # some come as text
    return sum(int(count) for count in counts if count.isdecimal())
