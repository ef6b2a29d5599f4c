"""One form for the spans of every producer, and what the conventions say a span is."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

MODEL, EMBEDDING, TOOL, AGENT = "model", "embedding", "tool", "agent"
HIDDEN = "__REDACTED__"  # OpenInference's mark for content that it was told to hide
DROPPED = "otel.dropped_attributes_count"  # how many did not fit within the SDK's limit

_KINDS = {
    "openinference.span.kind": {"llm": MODEL, "embedding": EMBEDDING, "tool": TOOL, "agent": AGENT, "chain": AGENT},
    "gen_ai.operation.name": {
        **dict.fromkeys(("chat", "text_completion", "generate_content"), MODEL),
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
        """None for a span that the conventions for AI do not describe, such as an HTTP request."""
        for key, kinds in _KINDS.items():
            if kind := kinds.get(str(self.attributes.get(key)).lower()):
                return kind
        if "gen_ai.tool.name" in self.attributes:
            return TOOL
        if "gen_ai.operation.name" in self.attributes:  # such as create_agent, which names a model too
            return None
        if "gen_ai.request.model" in self.attributes:
            return MODEL
        return AGENT if "gen_ai.agent.name" in self.attributes else None

    def first(self, *keys: str) -> Any:
        """The first of these attributes that has a value."""
        return next((value for key in keys if (value := self.attributes.get(key)) not in (None, "", HIDDEN)), None)


def parsed(value: Any) -> Any:
    """Attributes hold structures as JSON text, which Langfuse encodes once more. Other text stays as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "[", '"'):
        with suppress(ValueError, RecursionError):
            return parsed(json.loads(value, parse_constant=lambda _: None))
    return value


def unflattened(attributes: Mapping[str, Any], prefix: str) -> Any:
    """`prefix.0.role` and its like, as the lists and objects that they spell. None if there are none."""
    tree: dict[str, Any] = {}
    for key, value in attributes.items():
        if key.startswith(f"{prefix}."):
            *path, last = key[len(prefix) + 1 :].split(".", 20)
            node = tree
            for part in path:
                node = node[part] if isinstance(node.setdefault(part, {}), dict) else {}
            node[last] = value
    return _with_lists(tree) or None


def _with_lists(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if node and all(key.isdecimal() for key in node):
        return [_with_lists(node[key]) for key in sorted(node, key=int)]
    return {key: _with_lists(value) for key, value in node.items()}
