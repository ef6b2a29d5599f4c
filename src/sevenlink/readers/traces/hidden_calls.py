"""Checks a transcript against the spans of its trace, for signs of a tool call that the transcript does not show."""

import re
from typing import Any

from sevenlink.core.display import clip
from sevenlink.core.transcript import Transcript, last_turn, names_called, unfit, with_offered
from sevenlink.readers.tool_names import ANY_TOOL, hosted_name
from sevenlink.readers.traces import content
from sevenlink.readers.traces.spans import MODEL, SCOPE, TOOL, Span
from sevenlink.readers.traces.tree import CALL_ID, Tree, tool_name

# This matches the attribute with a flattened call's name, which reveals the call even if its message is lost.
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

Offers = dict[str, dict[str, bool]]
"""Maps the id of a model call's span to the tools that were offered, each with whether the provider runs it."""


def cross_checked(tree: Tree, transcript: Transcript) -> Transcript:
    """Return the transcript, checked for hidden tool calls and with the names of the offered tools added.

    If the trace shows signs of a tool call that the transcript lacks, a marker is put first that makes the transcript
    unfit for tool evaluators.
    """
    offers = _offers_in(tree)
    sign = _sign_of_a_call(tree, transcript, offers)
    return with_offered([unfit(sign), *transcript] if sign else transcript, _offered_names(tree, offers))


def _sign_of_a_call(tree: Tree, transcript: Transcript, offers: Offers) -> str | None:
    """Return a reason to think that the transcript lacks a tool call, or None if the trace gives no such reason.

    There are four reasons:

    - A span mentions a tool call that the transcript does not show.
    - A span looks like a tool's run, but is in an unknown form.
    - A model was offered a tool that the provider runs, and its span would not show a call of that tool.
    - A model call comes from a tracer that is known to omit the tools that a provider or its SDK runs. This reason is
      ignored if the trace has the attribute `sevenlink.untraced_tools=none`.

    `offers` maps a span's id to the tools that were offered in that span.
    """
    shown = set(names_called(transcript))
    for span in tree.spans:
        for name in _called(tree, span):
            if not _is_among(name, shown):
                return f"the span {clip(span.name, 60)} tells of a call of {clip(name, 60)} that is not shown"
        if _is_an_unread_tool_span(tree, span) and not shown & {span.name, *re.split(r"[\s.:/]", tool_name(span))}:
            return f"the span {clip(span.name, 60)} is a tool's, in no known form"
    is_vouched_for = any(_declared(span) == "none" for span in tree.spans)
    for call in tree.model_calls:
        spans = (call, *tree.wrappers[call.id])
        is_hosted = any(any(offers[span.id].values()) for span in spans)
        is_hidden = not is_vouched_for and any(_hides_tools(span, offers) for span in spans)
        if not (is_hosted or is_hidden) or any(map(_shows_hosted_calls, spans)):
            continue
        if is_hosted:
            return "the provider could run tools, and this tracer does not record such calls"
        advice = f"If there are none, give the app's traces the attribute {_DECLARATION}=none"
        return f"this tracer does not show tools that the provider or its SDK runs. {advice}"
    return None


def _declared(span: Span) -> Any:
    return span.attributes.get(_DECLARATION, span.resource.get(_DECLARATION))


def _is_an_unread_tool_span(tree: Tree, span: Span) -> bool:
    """Return whether a span looks like a tool's run in a convention that is not supported.

    A span inside a known tool's run does not count, because it is only a step of that tool.
    """
    if tree.kinds[span.id] is not None:
        return False
    kinds = {str(value).strip('"').lower() for key, value in span.attributes.items() if _KEY_OF_A_KIND.search(key)}
    says_so = kinds & {"tool", "tools/call"} or span.name.startswith(("execute_tool", "tools/call"))
    says_so = says_so or span.first("tool.name", "ai.toolCall.name", *CALL_ID)
    return bool(says_so) and all(tree.kinds[outer.id] != TOOL for outer in tree.ancestors[span.id])


def _is_among(name: str, shown: set[str]) -> bool:
    """Return whether the tool `name` is in `shown`, the names of the tools that the transcript calls.

    A tool that a provider runs also matches by its standard name, so "google_search" matches "web_search". pydantic-ai
    names an MCP call "mcp_server:...", which does not tell the tool. Such a name matches any tool in `shown`.
    """
    return name in shown or hosted_name(name) in shown or (name.startswith("mcp_server:") and bool(shown))


def _hides_tools(span: Span, offers: Offers) -> bool:
    """Return whether a model call's span comes from a tracer that omits the tool calls that a provider or SDK runs.

    For the tracer of Google's SDK, this holds only if `offers` lists tools for the span.
    """
    scope = span.attributes.get(SCOPE)  # the SDK's console exporter leaves it out
    if scope == _HIDES_AUTOMATIC_CALLS or (scope is None and span.first("gen_ai.provider.name") == "gcp.gen_ai"):
        return bool(offers[span.id])
    return scope == _TRACER_OF_AGENTS or span.name == _RESPONSES_SPAN


def _shows_hosted_calls(span: Span) -> bool:
    return content.has_raw_reply(span) or span.attributes.get(SCOPE) in _RECORDS_HOSTED_CALLS


def _called(tree: Tree, span: Span) -> list[str]:
    """Return the names of the tools whose calls a span mentions in its attributes, its reply or its prompts.

    Calls before the user's last message do not count, nor do those in a tool's own input and output. The prompts of a
    root span count only if it is a model call.
    """
    kind, attributes = tree.kinds[span.id], span.attributes
    names = [str(attributes[key]) for key in attributes if key.endswith(".name") and _NAME_OF_A_CALL.fullmatch(key)]
    if kind == TOOL:
        return names  # what a tool was given or returned is data
    copies = [tree.reply(span)]
    if history := span.first("pydantic_ai.all_messages"):
        copies.append(content.as_messages(history, "assistant"))
    if kind == MODEL or span.parent:
        copies += tree.prompts(span)
    for messages in filter(None, copies):
        names += names_called(messages[last_turn(messages) :])
    return names


def _offers_in(tree: Tree) -> Offers:
    """Map the id of each model call's span, and of each span that wraps one, to the tools that it says were offered."""
    spans = {span.id: span for call in tree.model_calls for span in (call, *tree.wrappers[call.id])}
    return {span_id: content.tools_offered(span) for span_id, span in spans.items()}


def _offered_names(tree: Tree, offers: Offers) -> set[str]:
    """Return the names of the tools that the trace's models were offered, or an empty set if no span lists them.

    If only some of the model calls list their tools, the set also holds ANY_TOOL, which stands for the unknown ones.
    """
    names = {name for tools in offers.values() for name in tools}
    unlisted = (not any(offers[span.id] for span in (call, *tree.wrappers[call.id])) for call in tree.model_calls)
    return names | {ANY_TOOL} if names and any(unlisted) else names
