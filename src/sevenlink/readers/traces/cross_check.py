"""Looks through a whole trace for signs of a tool call that its transcript lacks."""

import re
from collections.abc import Iterator
from typing import Any

from sevenlink.core.transcript import Transcript, last_turn, tool_calls
from sevenlink.core.values import clip
from sevenlink.readers.parts import ANY_TOOL, hosted_name, offered_tools
from sevenlink.readers.traces import content
from sevenlink.readers.traces.spans import CUT, MODEL, SCOPE, TOOL, Span, parsed, unflattened
from sevenlink.readers.traces.tree import CALL_ID, Tree, tool_name

# A flattened call's name, which is a sign even where the rest of its message is lost.
_NAME_OF_A_CALL = re.compile(
    r"(?!llm\.input_messages|gen_ai\.prompt).*(tool_call\.function|tool_calls\.\d+(\.function)?)\.name"
)
_RECORDS_HOSTED_CALLS = ("pydantic-ai", "langfuse-sdk")
# On the Responses API, OpenLLMetry's tracers of OpenAI's SDK and Agents SDK record neither a hosted tool nor its calls.
_RESPONSES_SPAN, _TRACER_OF_AGENTS = "openai.response", "opentelemetry.instrumentation.openai_agents"
# Its tracer of Google's SDK does not record the functions that the SDK calls by itself.
_HIDES_AUTOMATIC_CALLS = "opentelemetry.instrumentation.google_generativeai"
_DECLARATION = "sevenlink.untraced_tools"  # with the value `none`, an app vouches for what those tracers cannot show
_KEY_OF_A_KIND = re.compile(r"(span|run|observation)[._]?(kind|type)$|^mcp\.method\.name$", re.IGNORECASE)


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
        if _is_an_unread_tool_span(tree, span) and not shown & {span.name, *re.split(r"[\s.:/]", tool_name(span))}:
            return f"the span {clip(span.name, 60)} is a tool's, in no known form"
    is_vouched_for = any((span.resource | span.attributes).get(_DECLARATION) == "none" for span in tree.spans)
    for call in tree.model_calls:
        spans = (call, *tree.wrappers(call))
        if any(map(_shows_hosted_calls, spans)):
            continue
        if any(is_hosted for span in spans for is_hosted in (offered(span) or {}).values()):
            return "the provider could run tools, and this tracer does not record such calls"
        if not is_vouched_for and any(map(_hides_tools, spans)):
            advice = f"If there are none, give the app's traces the attribute {_DECLARATION}=none"
            return f"this tracer does not show tools that the provider or its SDK runs. {advice}"
    return None


def _is_an_unread_tool_span(tree: Tree, span: Span) -> bool:
    """Return whether a span of no known kind calls itself a tool's, and is no step within a known tool's run."""
    if tree.kinds[span.id] is not None:
        return False
    kinds = {str(value).strip('"').lower() for key, value in span.attributes.items() if _KEY_OF_A_KIND.search(key)}
    says_so = kinds & {"tool", "tools/call"} or span.name.startswith(("execute_tool", "tools/call"))
    says_so = says_so or span.first("tool.name", "ai.toolCall.name", *CALL_ID)
    return bool(says_so) and all(tree.kinds[outer.id] != TOOL for outer in tree.ancestors(span))


def _is_among(name: str, shown: set[str]) -> bool:
    """Return whether a name is that of a shown call. pydantic-ai names an MCP call after its server."""
    return name in shown or hosted_name(name) in shown or (name.startswith("mcp_server:") and bool(shown))


def _hides_tools(span: Span) -> bool:
    """Return whether a model call's span would look the same if the provider or its SDK had run a tool."""
    scope = span.attributes.get(SCOPE)  # the SDK's console exporter leaves it out
    if scope == _HIDES_AUTOMATIC_CALLS or (scope is None and span.first("gen_ai.provider.name") == "gcp.gen_ai"):
        return bool(offered(span))
    return scope == _TRACER_OF_AGENTS or span.name == _RESPONSES_SPAN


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
    copies = [tree.reply(span), content.as_messages(span.first("pydantic_ai.all_messages"), "assistant")]
    if kind == MODEL or span.parent:
        copies += tree.prompts(span)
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
    if not isinstance(tool, dict):
        return flattened
    schema = parsed(tool.get("json_schema"))
    is_of_parameters = "name" in tool and isinstance(schema, dict) and schema.get("type") == "object"
    return {"type": "function", "name": tool["name"]} if is_of_parameters else schema


def offered_names(tree: Tree) -> set[str]:
    """Return the names of the tools that the trace's models were offered, or nothing if no span lists them."""
    per_call = [
        [name for span in (call, *tree.wrappers(call)) for name in offered(span) or ()] for call in tree.model_calls
    ]
    names = {name for each in per_call for name in each}
    return names | {ANY_TOOL} if names and not all(per_call) else names
