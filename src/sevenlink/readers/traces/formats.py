"""Recognises the JSON format in which a tracing tool exported spans, and converts them to `Span`.

The formats are OTLP, Jaeger's, what OpenTelemetry's Python SDK prints, and Langfuse's: a downloaded trace, the
responses of its API, or the rows of its export to a bucket.
"""

import re
from base64 import b64decode
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from sevenlink.errors import ConfigError
from sevenlink.readers.parts import camel_keys, snake_case
from sevenlink.readers.traces.spans import DROPPED, REMOTE_PARENT, SCOPE, TOOL, Span, nanoseconds, parsed
from sevenlink.readers.traces.tree import CALL_ID, TOOL_NAME

_FORMS = "OTLP JSON, Jaeger's JSON, spans of the OpenTelemetry SDK, nor traces or observations from Langfuse"


def spans_in(document: Any, where: str, warn: Callable[[str], None]) -> Iterator[Span]:
    """Recognise the format of a JSON document and return its spans. Raise ConfigError if the format is unknown.

    `where` is the document's location, for that error. A document of only logs or metrics gives no spans, and a message
    to `warn`.
    """
    if isinstance(document, dict) and isinstance(document.get("data"), list):  # a page of an API
        document = document["data"]
    if isinstance(document, list):
        return chain.from_iterable(spans_in(each, where, warn) for each in document)
    if isinstance(document, dict):
        groups = _resource_spans(document)
        if groups is not None:
            return _otlp_spans(groups)
        if _is_jaeger(document):
            return _jaeger_spans(document)
        if _is_sdk_span(document):
            return iter([sdk_span(document)])
        if isinstance(document.get("spans"), list):
            return spans_in(document["spans"], where, warn)
        if _is_langfuse(document | (document.get("trace") or {})):
            return _langfuse_spans(document)
        if document.keys() <= {"resourceLogs", "resourceMetrics"}:
            warn("Logs and metrics among the traces are not read, nor messages that were recorded as logs.")
            return iter(())
    raise ConfigError("bad_traces", f"{where}: it is neither {_FORMS}")


# OTLP

_HEX = re.compile(r"[0-9a-fA-F]{16}|[0-9a-fA-F]{32}")  # base64 of 8 or 16 bytes has neither length
_ERROR = (2, "2", "STATUS_CODE_ERROR")
_SERVING = (2, 5, "SPAN_KIND_SERVER", "SPAN_KIND_CONSUMER")
_PARENT_IS_REMOTE = 0x200  # among a span's flags


def _get(holder: dict[str, Any], name: str) -> Any:
    """Return a field by its camelCase name or its snake_case name, since Protobuf's JSON allows both."""
    return holder[name] if name in holder else holder.get(snake_case(name))


def _resource_spans(document: dict[str, Any]) -> list[dict[str, Any]] | None:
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


def _otlp_spans(groups: list[dict[str, Any]]) -> Iterator[Span]:
    """Yield the spans in the groups that `_resource_spans` returned."""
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


# Jaeger


def _is_jaeger(document: dict[str, Any]) -> bool:
    return {"traceID", "spans"} <= document.keys()


def _jaeger_spans(trace: dict[str, Any]) -> Iterator[Span]:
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


# OpenTelemetry's Python SDK


def _is_sdk_span(document: dict[str, Any]) -> bool:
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


# Langfuse

_OBSERVATION_KINDS = {
    "GENERATION": "LLM",
    "EMBEDDING": "EMBEDDING",
    "TOOL": "TOOL",
    "AGENT": "AGENT",
    "CHAIN": "CHAIN",
}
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


def _is_langfuse(document: dict[str, Any]) -> bool:
    """Return whether a document has the keys of one of Langfuse's traces or observations."""
    is_trace = "observations" in document or {"id", "timestamp"} <= document.keys()
    is_trace = is_trace and bool({"observations", "sessionId", "session_id"} & document.keys())
    return is_trace or ("type" in document and any(keys <= document.keys() for keys in _KEYS_OF_A_ROW))


def _langfuse_spans(document: dict[str, Any]) -> Iterator[Span]:
    """Yield the spans of a Langfuse trace or observation.

    The trace itself becomes the root span, with the trace's id.
    """
    document = camel_keys(document)  # the export to a bucket has the API's keys in snake case
    if "traceId" in document:
        yield _observation(document, str(document["traceId"]))
        return
    trace = camel_keys(document.get("trace") or document)
    trace_id, listed = str(trace["id"]), document.get("observations") or trace.get("observations") or ()
    metadata, start = _object(trace.get("metadata")), nanoseconds(trace.get("timestamp"))
    attributes = _described(trace) | {"openinference.span.kind": "CHAIN", **_content(trace)}
    attributes |= {"name": trace["name"]} if trace.get("name") else {}
    resource = _object(metadata.get("resourceAttributes"))
    yield Span(trace_id, trace_id, None, str(trace.get("name") or ""), start, start, None, attributes, [], resource)
    # Lists of traces name their observations by id alone.
    yield from (_observation(camel_keys(each), trace_id) for each in listed if isinstance(each, dict))


def _object(value: Any) -> dict[str, Any]:
    value = parsed(value)
    return value if isinstance(value, dict) else {}


def _described(row: dict[str, Any]) -> dict[str, Any]:
    """Return the span attributes for a Langfuse trace or observation: its metadata, user, session and the like.

    Metadata that copies the original span's attributes, scope or resource is left out.
    """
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
    kind = _OBSERVATION_KINDS.get(found["type"], "CHAIN")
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
