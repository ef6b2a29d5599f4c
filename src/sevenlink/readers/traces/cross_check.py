"""Looks through a whole trace for signs of a tool call that its transcript lacks."""

import re
from collections.abc import Iterator
from typing import Any

from sevenlink.core.transcript import Transcript, last_turn, tool_calls
from sevenlink.core.values import clip
from sevenlink.readers.hosted_tools import ANY_TOOL, hosted_name, offered_tools
from sevenlink.readers.traces import content
from sevenlink.readers.traces.spans import CUT, MODEL, SCOPE, TOOL, Span, parsed, unflattened
from sevenlink.readers.traces.tree import Tree

# A flattened call's name, which is a sign even where the rest of its message is lost.
_NAME_OF_A_CALL = re.compile(
    r"(?!llm\.input_messages|gen_ai\.prompt).*(tool_call\.function|tool_calls\.\d+(\.function)?)\.name"
)
_RECORDS_HOSTED_CALLS = ("pydantic-ai", "langfuse-sdk")
# OpenLLMetry's tracer of the Agents SDK records neither a hosted tool nor its calls, so its traces cannot rule one out.
_HIDES_HOSTED_TOOLS = "opentelemetry.instrumentation.openai_agents"
# Its tracer of Google's SDK does not record the functions that the SDK calls by itself.
_HIDES_AUTOMATIC_CALLS = "opentelemetry.instrumentation.google_generativeai"


def lost_spans(tree: Tree) -> str | None:
    """Return why some of the trace's spans may not have been exported, or None."""
    if any(span.attributes.get(CUT) for span in tree.spans):
        return "the export goes on in a next page"
    return "the parent of a span is missing" if tree.orphans else None


def sign_of_a_call(tree: Tree, transcript: Transcript) -> str | None:
    """Return what in the trace tells of a tool call that the transcript may lack, or None if nothing does."""
    calls = tool_calls(transcript)
    shown = {call.name for call in calls}
    for span in tree.spans:
        lacking = [name for name in _called(tree, span) if not _is_among(name, shown)]
        if lacking:
            return f"the span {clip(span.name, 60)} tells of a call of {clip(lacking[0], 60)} that is not shown"
    for call in tree.model_calls:
        spans = (call, *tree.wrappers(call))
        if not any(map(_shows_hosted_calls, spans)) and any(map(_may_run_tools_unseen, spans)):
            return "the provider or its SDK could run tools, and this tracer does not record such calls"
    return None


def _is_among(name: str, shown: set[str]) -> bool:
    """Return whether a name is that of a shown call. pydantic-ai names an MCP call after its server."""
    return name in shown or hosted_name(name) in shown or (name.startswith("mcp_server:") and bool(shown))


def _may_run_tools_unseen(span: Span) -> bool:
    tools, scope = offered(span) or {}, span.attributes.get(SCOPE)
    return any(tools.values()) or scope == _HIDES_HOSTED_TOOLS or (scope == _HIDES_AUTOMATIC_CALLS and bool(tools))


def _shows_hosted_calls(span: Span) -> bool:
    return content.has_raw_reply(span) or span.attributes.get(SCOPE) in _RECORDS_HOSTED_CALLS


def _called(tree: Tree, span: Span) -> Iterator[str]:
    """Yield the names of the tools that a span says were called since the user last spoke."""
    kind = tree.kinds[span.id]
    yield from (
        str(name) for key, name in span.attributes.items() if key.endswith(".name") and _NAME_OF_A_CALL.fullmatch(key)
    )
    if kind == TOOL:
        return  # what a tool was given or returned is data
    copies = [content.reply(span), content.as_messages(span.first("pydantic_ai.all_messages"), "assistant")]
    if kind == MODEL or span.parent:
        copies += content.prompts(span)
    for messages in filter(None, copies):
        yield from (call.name for call in tool_calls(messages[last_turn(messages) :]))


def offered(span: Span) -> dict[str, bool] | None:
    """Map each tool that a model call was offered to whether the provider runs it. Return None if that is not known."""
    flat = [
        each for prefix in ("llm.tools", "llm.request.functions") for each in unflattened(span.attributes, prefix) or ()
    ]
    lists: list[Any] = [
        [_definition(each) for each in flat],
        parsed(span.first("gen_ai.tool.definitions", "ai.prompt.tools")),
    ]
    requests = [{"tools": [parsed(tool) for tool in each]} for each in lists if each and isinstance(each, list)]
    for key in (*content.INPUT, "llm.invocation_parameters", "langfuse.observation.model.parameters"):
        given = parsed(span.first(key))
        if isinstance(given, list):  # Langfuse lists the definitions among the messages
            given = {"tools": [each["content"] for each in given if content.is_a_definition(each)]}
        requests.append(given)
    found = [each for each in map(offered_tools, requests) if each]
    return {name: any(each.get(name) for each in found) for tools in found for name in tools} or None


def _definition(flattened: Any) -> Any:
    tool = flattened.get("tool") if isinstance(flattened, dict) else None
    return tool.get("json_schema") if isinstance(tool, dict) else flattened


def offered_names(tree: Tree) -> set[str]:
    """Return the names of the tools that the trace's models were offered, or nothing if no span lists them."""
    per_call = [
        [name for span in (call, *tree.wrappers(call)) for name in offered(span) or ()] for call in tree.model_calls
    ]
    names = {name for each in per_call for name in each}
    return names | {ANY_TOOL} if names and not all(per_call) else names
