"""Defines `Span`, the form to which every tracing tool's spans are converted, and reads values from attributes."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sevenlink.core.values import epoch_seconds

MODEL, EMBEDDING, TOOL, AGENT = "model", "embedding", "tool", "agent"
HIDDEN = "__REDACTED__"  # OpenInference's mark for content that it was told to hide
DROPPED = "otel.dropped_attributes_count"  # how many did not fit within the SDK's limit
SCOPE = "otel.scope.name"  # the instrumentation that made the span
REMOTE_PARENT = "otel.remote_parent"  # the parent is another service's, so an export need not hold it
CUT = "otel.cut_by_paging"  # the trace may go on in a page that is not among the files

_EMPTY = (None, "", HIDDEN)
_JSON = json.JSONDecoder(parse_constant=lambda _: None)
_KINDS = {
    "openinference.span.kind": {"llm": MODEL, "embedding": EMBEDDING, "tool": TOOL, "agent": AGENT, "chain": AGENT},
    "gen_ai.operation.name": {
        **dict.fromkeys(("chat", "text_completion", "generate_content", "call_llm"), MODEL),
        **dict.fromkeys(("invoke_agent", "invoke_workflow"), AGENT),
        "embeddings": EMBEDDING,
        "execute_tool": TOOL,
    },
    "llm.request.type": {"chat": MODEL, "completion": MODEL, "embedding": EMBEDDING},
    "traceloop.span.kind": {"tool": TOOL, "agent": AGENT, "workflow": AGENT},
    "ai.operationId": {
        **dict.fromkeys(("ai.generatetext", "ai.streamtext", "ai.generateobject", "ai.streamobject"), AGENT),
        "ai.toolcall": TOOL,
    },
    "langfuse.observation.type": {"generation": MODEL, "tool": TOOL, "agent": AGENT, "chain": AGENT},
    "langsmith.span.kind": {"tool": TOOL},
}


class Span(NamedTuple):
    """One span of a trace, in the same form whichever tool recorded it."""

    trace_id: str
    id: str
    parent: str | None
    name: str
    start_ns: int
    end_ns: int
    error: str | None  # the message, if the span ended in an error
    attributes: dict[str, Any]
    events: list[tuple[str, dict[str, Any]]]
    resource: dict[str, Any]

    @property
    def kind(self) -> str | None:
        """The span's kind: model, embedding, tool or agent. It is None for other spans, such as an HTTP request."""
        for key, kinds in _KINDS.items():
            if key in self.attributes and (kind := kinds.get(str(self.attributes[key]).lower())):
                return kind
        if "gen_ai.tool.name" in self.attributes:
            return TOOL
        if "gen_ai.operation.name" in self.attributes:  # such as create_agent, which names a model too
            return None
        if "gen_ai.request.model" in self.attributes:
            return MODEL
        return AGENT if "gen_ai.agent.name" in self.attributes else None

    def first(self, *keys: str) -> Any:
        """Return the value of the first of these attributes that is neither empty nor redacted, or None."""
        attributes = self.attributes
        for key in keys:
            if key in attributes and attributes[key] not in _EMPTY:
                return attributes[key]
        return None

    def each(self, *keys: str) -> list[Any]:
        """Return the values of all of these attributes that are neither empty nor redacted."""
        attributes = self.attributes
        return [attributes[key] for key in keys if key in attributes and attributes[key] not in _EMPTY]


def parsed(value: Any) -> Any:
    """Parse a string that holds a JSON object, list or quoted string. Return any other value unchanged.

    The result is parsed again if it is such a string too, because Langfuse encodes twice.
    """
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "[", '"'):
        try:
            return parsed(_JSON.decode(value))
        except (ValueError, RecursionError):
            pass
    return value


def nanoseconds(given: str | int | None) -> int:
    """Convert an ISO 8601 time to nanoseconds since 1970. A number is returned as it is, and no time gives 0."""
    if not isinstance(given, str) or not given:
        return int(given or 0)
    return round(epoch_seconds(given) * 1e6) * 1000


def unflattened(attributes: Mapping[str, Any], prefixes: tuple[str, ...]) -> Iterator[Any]:
    """Rebuild the nested values that a tracer flattened into attributes, and yield one for each prefix in use.

    With the prefix `a.`, the attribute `a.0.role = "user"` gives [{"role": "user"}].
    """
    keys = [key for key in attributes if key.startswith(prefixes)]
    for prefix in prefixes if keys else ():
        tree: dict[str, Any] = {}
        for key in keys:
            if key.startswith(prefix):
                *path, last = key[len(prefix) :].split(".", 20)
                node = tree
                for part in path:
                    inner = node.setdefault(part, {})
                    node = inner if isinstance(inner, dict) else {}
                node[last] = attributes[key]
        if tree:
            yield _with_lists(tree)


def _with_lists(node: Any) -> Any:
    """Turn each nested object whose keys are all numbers into a list, in the order of those numbers."""
    if not isinstance(node, dict):
        return node
    if node and all(map(str.isdecimal, node)):
        return [_with_lists(node[key]) for key in sorted(node, key=int)]
    return {key: _with_lists(value) for key, value in node.items()}
