"""Converts one trace to one row of a dataset."""

import math
import re
from functools import lru_cache
from typing import Any, Literal

from sevenlink.core import limits
from sevenlink.core.credentials import is_credential
from sevenlink.core.display import clip
from sevenlink.core.transcript import Transcript, last_turn, unfit, why_unfit
from sevenlink.readers.traces import content, transcripts
from sevenlink.readers.traces.spans import Span, parsed
from sevenlink.readers.traces.tree import COST, INPUT_TOKENS, OUTPUT_TOKENS, Tree

# Attributes with these names describe the response. The others describe the request, and may select cases.
_OF_RESPONSE = re.compile(
    r"response|result|output|completion|answer|usage|token_count|cost|status|error|exception|finish|stop_reason"
    r"|outcome|success|fail|score|eval|feedback|latency|duration|level|retr(y|ies)",
    re.IGNORECASE,
)
# These attributes are dropped: they hold content, which is in the transcript already, or are of no use.
_LEFT_OUT = re.compile(
    r"(^|[._])(input|output)\.(value|mime_type)$|messages|\.\d+\.|prompt(_template\.|$)|tool\.definitions|model\.parameters|instructions|header|^logfire\."
    r"|span\.kind$|operation\.name$|invocation_parameters|^(telemetry|otel)\.|(entity|observation)\.(in|out)put$"
    r"|^ai\.(prompt\.|response\.(text|object|toolCalls)$)",
)
_LONGEST = 200


OF_THE_SYSTEM = ("output", "response", "messages", "latency_ms", "input_tokens", "output_tokens", "cost", "error")
"""These columns tell how the system did, so a suite may not take a case's input or metadata from them."""

_FAILED = "ended in an error, and are missing"
_NO_CONTENT = (
    "record no answer, and are missing. Turn on the capture of content, so that model calls have "
    "gen_ai.output.messages, llm.output_messages or output.value"
)


def as_case(spans: list[Span], size: int) -> tuple[dict[str, Any], list[str]]:
    """Return a trace's dataset row, and a list of phrases that describe its problems, such as "record no input".

    Each phrase completes a warning that starts "3 of 10 traces". `size` is the trace's size in bytes. If the trace
    cannot be scored, its row has an `error` in place of an output.
    """
    tree, trace_id = Tree(spans), spans[0].trace_id
    row: dict[str, Any] = {"id": trace_id, "group_id": _session_id(tree), "input": {"trace_id": trace_id}}
    row["metadata"] = _request_attributes(tree)
    if limit := _limit_passed(tree, size):
        excess = f"over the limit of {limit}"
        return row | {"error": f"the trace is {excess}"}, [f"are {excess}, and are missing"]
    try:
        asked = _input(tree)
        row["input"] = asked or row["input"]
        messages = transcripts.transcript(tree)
        output = _output(tree, messages)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = f"the trace's messages cannot be read: {clip(str(error), 200)}"
        return row | {"error": cause}, ["have messages that cannot be read, and are missing"]
    if fault := _fault(tree, output):
        return row | {"error": fault[0]}, [fault[1]]

    lost = tree.why_incomplete()
    is_unfit = messages is not None and why_unfit(messages) is not None
    if messages and lost:
        messages = [messages[0], unfit(lost), *messages[1:]]
    row |= {"output": output, "response": {"output": output, **_response_attributes(tree)}, "messages": messages}
    row |= {"input_tokens": tree.total(INPUT_TOKENS), "output_tokens": tree.total(OUTPUT_TOKENS)}
    lacks = {
        "record no input, so their id stands in for it": not asked,
        "lack the messages of some model call, and so have no transcript": messages is None,
        "lack the tokens of some model call": row["input_tokens"] is None or row["output_tokens"] is None,
        "lack some parent spans or go on in a next page, so tool evaluators count them as missing": bool(lost),
        "may hide a tool call, so tool evaluators count them as missing": is_unfit,
    }
    return row | {"latency_ms": tree.latency_ms, "cost": tree.total(COST)}, [text for text in lacks if lacks[text]]


def _limit_passed(tree: Tree, size: int) -> str | None:
    """Return the limit that a trace exceeds, in words for a message, or None if it is within all the limits."""
    if len(tree.spans) > limits.TRACE_SPANS:
        return f"{limits.TRACE_SPANS:,} spans"
    if size > limits.TRACE_BYTES:
        return f"{limits.TRACE_BYTES // limits.MB} MB of spans"
    return f"{limits.TRACE_DEPTH} levels of spans" if tree.is_too_deep else None


def _fault(tree: Tree, output: Any) -> tuple[str, str] | None:
    """Return why the trace has no usable result, as (the case's error, a phrase for the warning), or else None.

    A trace has no usable result if it ended in an error, has no span in a known convention, or has no `output`.

    A trace ended in an error if one of these failed: a root span, one of the two outermost agent spans, or the last
    model call. An error in any other span is ignored, because the agent recovered from it.
    """
    roots = [span for span in tree.tops if span.parent is None or len(tree.tops) == 1]
    last = tree.model_calls[-1:]
    around = [outer for call in last for outer in tree.wrappers[call.id]]
    if failed := next((span for span in (*roots, *tree.agents[:2], *last, *around) if span.error is not None), None):
        raised = (fields.get("exception.message") for name, fields in failed.events if name == "exception")
        cause = clip(str(failed.error or next(raised, None) or failed.first("error.type") or "no message"), 300)
        return f"the trace ended in an error, in {clip(failed.name, 80)}: {cause}", _FAILED
    if any(call.first("gen_ai.response.finish_reasons") == ["error"] for call in last):  # as when a stream fails
        return "the trace ended in an error: that is its last finish reason", _FAILED
    if not any(tree.kinds.values()):
        cause = "no span with the attributes of GenAI (gen_ai.*) or OpenInference (openinference.span.kind)"
        return f"the trace has {cause}", f"have {cause}, and are missing"
    if output is None:
        return "the trace records no answer: its content was not captured, or it is not whole", _NO_CONTENT
    return None


def _input(tree: Tree) -> Any:
    """Return the input of the trace's agent or else what the user asked its first model call, or None if unrecorded.

    If the trace continues a conversation, the result is the list of user and assistant messages so far.
    """
    for span in (*tree.agents, *tree.model_calls[:1]):
        value = parsed(span.first(*content.INPUT)) if span in tree.agents else None
        if value is not None and content.messages_in(value) is None:
            return value
        if prompt := tree.recorded(span, tree.prompt):
            spoken = [each for each in prompt[: last_turn(prompt) + 1] if each["content"]]
            said = [
                {key: each[key] for key in ("role", "content")}
                for each in spoken
                if each["role"] in ("user", "assistant")
            ]
            return said[0]["content"] if len(said) == 1 else said
    return None


def _output(tree: Tree, messages: Transcript | None) -> Any:
    """Return the answer that the trace's agent recorded, or else the text of the last model call's reply.

    An agent may record its whole state, such as {"question": ..., "answer": ...}. If one of the values in that object
    is the text of the last reply, only that text is returned.

    If the last reply ends in tool calls, the result is {"tool_calls": [...]}. Return None if no answer was recorded, or
    if the agent had not finished. If the trace has no model calls, the last reply is read from `messages`, the trace's
    transcript.
    """
    last = tree.recorded(tree.model_calls[-1], tree.reply) if tree.model_calls else messages
    for span in tree.agents:
        value = parsed(span.first(*content.OUTPUT))
        if value is not None and content.messages_in(value) is None:
            # A chain's state holds its answer beside its input and passages, which must not be scored with it.
            answer = _answer(last)
            is_state = isinstance(value, dict) and answer is not None and answer in value.values()
            return answer if is_state else value
        if answer := _answer(tree.reply(span)):
            return answer
    if last and last[-1].get("tool_calls") and any(top.parent for top in tree.tops):
        return None  # the agent had not finished when its spans were exported
    return _answer(last) or (last and last[-1].get("tool_calls") and {"tool_calls": last[-1]["tool_calls"]}) or None


def _answer(reply: Transcript | None) -> str | None:
    """Return the final text of a reply, or None if it has none or is still waiting for a tool's result.

    A reply never waits for a tool that the provider runs, because that tool has finished when the reply arrives.
    """
    for each in reversed(reply or []):
        calls = each.get("tool_calls", ())
        if each["role"] != "assistant" or not all(call.get("hosted") for call in calls):
            break
        if each["content"] or not calls:
            return each["content"] or None
    return None


def _request_attributes(tree: Tree) -> dict[str, Any]:
    """Return the attributes that describe the request, for a case's metadata.

    They come from the spans that lead to the first model call, and their resources. The outermost span's value wins,
    and its name is added as `name`. Only short, plain values that are no credentials are kept.
    """
    first = next(iter(tree.model_calls), tree.spans[0])
    path = [*reversed(tree.ancestors[first.id]), first]
    found: dict[str, Any] = {"name": path[0].name}
    for span in path:
        found = span.attributes | found
    for span in reversed(path):
        found = span.resource | found
    if "llm.model_name" in found:
        found.setdefault("gen_ai.request.model", found["llm.model_name"])
    return {key: found[key] for key in sorted(found) if _describes(key) == "request" and _is_plain(key, found[key])}


def _response_attributes(tree: Tree) -> dict[str, Any]:
    """Return the attributes that describe the response, from the last model call and its ancestor spans.

    The innermost span's value wins. Only short, plain values that are no credentials are kept.
    """
    last = tree.model_calls[-1] if tree.model_calls else tree.spans[0]
    return {
        key: value
        for span in (*reversed(tree.ancestors[last.id]), last)
        for key, value in span.attributes.items()
        if _describes(key) == "response" and _is_plain(key, value)
    }


def _session_id(tree: Tree) -> str | None:
    """Return the id of the session or conversation that a trace belongs to, or None."""
    keys = (
        "session.id",
        "gen_ai.conversation.id",
        "langfuse.session.id",
        "traceloop.association.properties.session_id",
        "ai.telemetry.metadata.sessionId",
    )
    found = (span.first(key) for key in keys for span in tree.spans if key in span.attributes)
    return next((str(each) for each in found if each is not None), None)


def _is_plain(key: str, value: Any) -> bool:
    """Return whether the value of the attribute `key` is a short scalar or list of scalars, and not a credential."""
    for item in value if isinstance(value, list) else (value,):
        if not (isinstance(item, (str, int)) or (isinstance(item, float) and math.isfinite(item))):
            return False
    return len(text := str(value)) <= _LONGEST and not _is_credential(key, text)


@lru_cache(maxsize=4096)
def _is_credential(key: str, value: str) -> bool:
    return is_credential(key.rpartition(".")[2], value)


@lru_cache(maxsize=4096)
def _describes(key: str) -> Literal["request", "response"] | None:
    """Classify an attribute by its name as describing the "request" or the "response", or None to leave it out.

    Those that are left out hold message content or the tracer's own bookkeeping.
    """
    if _LEFT_OUT.search(key):
        return None
    is_of_response = _OF_RESPONSE.search(key) and not key.startswith(("gen_ai.request.", "gen_ai.output.type"))
    return "response" if is_of_response else "request"
