"""Divides a trace's attributes into those of the request, which may select cases, and those of the response."""

import math
import re
from typing import Any

from sevenlink.core.secrets import is_credential
from sevenlink.readers.traces.tree import Tree

_OF_RESPONSE = re.compile(
    r"response|result|output|completion|answer|usage|token_count|cost|status|error|exception|finish|stop_reason"
    r"|outcome|success|fail|score|eval|feedback|latency|duration|level|retr(y|ies)",
    re.IGNORECASE,
)
# Content, which is in the transcript, and what is of no use as an attribute.
_LEFT_OUT = re.compile(
    r"(^|[._])(input|output)\.(value|mime_type)$|messages|\.\d+\.|prompt(_template\.|$)|instructions|header|^logfire\."
    r"|span\.kind$|operation\.name$|invocation_parameters|^(telemetry|otel)\.|(entity|observation)\.(in|out)put$"
    r"|^ai\.(prompt\.|response\.(text|object|toolCalls)$)",
)
_LONGEST = 200


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))


def _is_plain(key: str, value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    is_short = all(map(_is_scalar, items)) and len(str(value)) <= _LONGEST
    return is_short and not _LEFT_OUT.search(key) and not is_credential(key.rpartition(".")[2], str(value))


def _is_of_response(key: str) -> bool:
    return bool(_OF_RESPONSE.search(key)) and not key.startswith(("gen_ai.request.", "gen_ai.output.type"))


def of_request(tree: Tree) -> dict[str, Any]:
    """From the spans that lead to the first model call, and their resources. The outermost value stands."""
    first = next(iter(tree.model_calls), tree.spans[0])
    path = [*reversed(list(tree.ancestors(first))), first]
    found: dict[str, Any] = {"name": path[0].name}
    for holder in (*(span.attributes for span in path), *(span.resource for span in reversed(path))):
        found = {key: value for key, value in holder.items() if key not in found} | found
    if "llm.model_name" in found:
        found.setdefault("gen_ai.request.model", found["llm.model_name"])
    return {key: found[key] for key in sorted(found) if not _is_of_response(key) and _is_plain(key, found[key])}


def of_response(tree: Tree) -> dict[str, Any]:
    """From the last model call, and the spans around it."""
    last = tree.model_calls[-1] if tree.model_calls else tree.spans[0]
    spans = (*reversed(list(tree.ancestors(last))), last)
    pairs = (pair for span in spans for pair in span.attributes.items())
    return {key: value for key, value in pairs if _is_of_response(key) and _is_plain(key, value)}


def session(tree: Tree) -> str | None:
    keys = (
        "session.id",
        "gen_ai.conversation.id",
        "langfuse.session.id",
        "traceloop.association.properties.session_id",
        "ai.telemetry.metadata.sessionId",
    )
    return next((str(found) for key in keys for span in tree.spans if (found := span.first(key)) is not None), None)
