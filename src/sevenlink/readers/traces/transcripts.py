"""Builds the transcript of a trace from its model calls and tool runs, and marks it if it may lack a tool call."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from sevenlink.core.transcript import Message, Transcript, last_turn, names_called, unfit, with_offered
from sevenlink.core.values import as_text, clip
from sevenlink.readers.parts import ANY_TOOL, hosted_name, read_arguments
from sevenlink.readers.traces import content
from sevenlink.readers.traces.spans import MODEL, SCOPE, TOOL, Span, parsed
from sevenlink.readers.traces.tree import CALL_ID, Tree, tool_name

_ARGUMENTS = (
    *("gen_ai.tool.call.arguments", "gen_ai.tool.args", "tool_arguments"),
    *("gcp.vertex.agent.tool_call_args", "ai.toolCall.args"),
)
_RESULT = ("gen_ai.tool.call.result", "tool_response", "gcp.vertex.agent.tool_response", "ai.toolCall.result")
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

Call = dict[str, Any]

_ANY = object()

Offers = dict[str, dict[str, bool]]
"""Maps the id of a model call's span to the tools that were offered, each with whether the provider runs it."""


def transcript(tree: Tree) -> Transcript | None:
    """Build the trace's transcript, or return None if it records no messages or a model call's reply is not known.

    The transcript lists the tools that were offered. It is marked as unfit for tool evaluators if the trace shows signs
    of a tool call that the transcript lacks.
    """
    asked = next(filter(None, map(tree.prompt, tree.agents)), [])
    joined = _TranscriptBuilder(asked[last_turn(asked)] if asked else None)
    calls = [call for call in tree.model_calls if call.error is None]
    messages = _of_model_calls(tree, calls, joined) if calls else _of_agent(tree, joined)
    if not messages:
        return None
    offers = _offers_in(tree)
    sign = _sign_of_a_call(tree, messages, offers)
    return with_offered([unfit(sign), *messages] if sign else messages, _offered_names(tree, offers))


def _of_model_calls(tree: Tree, calls: list[Span], joined: "_TranscriptBuilder") -> Transcript | None:
    """Add the model `calls` and the trace's tool runs to `joined` in order of start, and return the transcript.

    Return None if a model's reply was not recorded and no later prompt repeats it.
    """
    earlier: Transcript | None = None  # the last prompt that was recorded
    replies: list[Transcript | None] = []  # since then
    prompt_of, reply_of = _SpanReader(tree, tree.prompt), _SpanReader(tree, tree.reply)
    for span in sorted([*tree.tool_runs, *calls], key=lambda span: (span.start_ns, tree.kinds[span.id] == MODEL)):
        if tree.kinds[span.id] != MODEL:
            joined.add_run(span)
            continue
        if prompt := prompt_of(span):
            joined.add_prompt(prompt)
            if None in replies and not _repeats(prompt, earlier, len(replies)):
                return None
            earlier, replies = prompt, []
        replies.append(reply_of(span))
        joined.add(replies[-1] or ())
    return None if None in replies else joined.messages


def _repeats(prompt: Transcript, earlier: Transcript | None, replies: int) -> bool:
    """Return whether a prompt contains the model's last `replies` replies, so that they can be recovered from it.

    It must start with the `earlier` prompt, if there is one, and go on with at least that many assistant messages,
    whose tool calls all have ids.
    """
    if earlier is not None and prompt[: len(earlier)] != earlier:
        return False
    new = prompt[last_turn(prompt) if earlier is None else len(earlier) :]
    can_be_joined = all("id" in call for each in new for call in each.get("tool_calls", ()))
    return can_be_joined and sum(each["role"] == "assistant" for each in new) >= replies


def _of_agent(tree: Tree, joined: "_TranscriptBuilder") -> Transcript | None:
    """Build the transcript of a trace that has no model calls, from its agent's prompt, tool runs and final reply.

    The tool runs are taken to be all the tool calls. If there are none, return None unless the agent's own reply lists
    tool calls.
    """
    if not tree.tool_runs:
        replies = (tree.reply(span) for span in tree.agents if "gen_ai.output.messages" in span.attributes)
        reply = next(filter(None, replies), [])
        if not names_called(reply):  # an answer alone does not show what was called
            return None
    else:
        reply = next(filter(None, map(tree.reply, tree.agents)), [])[-1:]
    joined.add_prompt(next(filter(None, map(tree.prompt, tree.agents)), []))
    for span in tree.tool_runs:
        joined.add_run(span)
    return joined.messages + reply


class _SpanReader:
    """A callable that reads a model call's prompt or reply from its span, or else from a span that wraps it.

    Each span's messages are returned only once: a span that wraps several calls gives them to the first call, and an
    empty list to the others. The result is None if no span has messages.
    """

    def __init__(self, tree: Tree, read: Callable[[Span], Transcript | None]) -> None:
        self._tree, self._read = tree, read
        self._had_messages: dict[str, bool] = {}

    def __call__(self, call: Span) -> Transcript | None:
        for span in (call, *self._tree.wrappers[call.id]):
            if self._had_messages.get(span.id):
                return []
            if span.id not in self._had_messages:
                messages = self._read(span)
                self._had_messages[span.id] = bool(messages)
                if messages:
                    return messages
        return None


class _TranscriptBuilder:
    """Accumulates a transcript from prompts, replies and tool runs, without repeating a tool call.

    Calls and results are indexed as they are added, so that a long trace takes no more time per span.
    """

    def __init__(self, request: Message | None) -> None:
        """Start an empty transcript. `request` is the message that the trace's agent was given, if that is known."""
        self._request = request
        self.messages: Transcript = []
        self._items: deque[Call] = deque()  # calls under their item's id, until a result answers them
        self._id_forms: set[Hashable] = set()  # each call's name and arguments, and whether its id was an item's
        self._earlier: set[str] | None = None  # the ids of calls in earlier turns
        self._asked: set[str | None] = set()  # ids
        self._answered: set[str | None] = set()
        self._waiting = _WaitingCalls()
        self._without_id: defaultdict[str, deque[tuple[Call, Message]]] = defaultdict(deque)  # by name, with results

    def add(self, messages: Iterable[Message]) -> None:
        """Append messages to the transcript, and index their tool calls and results."""
        for message in messages:
            if message["role"] == "tool" and "tool_call_id" not in message and self.messages:
                for call in self.messages[-1].get("tool_calls", ()):
                    if "id" not in call:
                        self._without_id[call["name"]].append((call, message))
            for call in message.get("tool_calls", ()):
                self._asked.add(call.get("id"))
                self._waiting.add(call)
                is_item = call.get("id", "").startswith("fc_")
                self._id_forms.add((call["name"], _hashable(call["arguments"]), is_item))
                if is_item:
                    self._items.append(call)
            self._answered.add(message.get("tool_call_id"))
            self.messages.append(message)

    def add_prompt(self, prompt: Transcript) -> None:
        """Add what the transcript lacks from a model's prompt, which repeats the whole conversation so far.

        The first prompt gives its system messages and the current turn. A later one gives only a new user message, tool
        calls and results that are not yet known, and any `unfit` marker.
        """
        if self._earlier is None:
            turn = max((at for at, each in enumerate(prompt) if each == self._request), default=last_turn(prompt))
            self._earlier = {
                call["id"] for each in prompt[:turn] for call in each.get("tool_calls", ()) if "id" in call
            }
            self._asked |= self._earlier
            self._answered |= {None, *self._earlier}
            later, self.messages = self.messages, []
            self.add([*(each for each in prompt[:turn] if each["role"] == "system"), *prompt[turn:]])
            self.messages += later
            return
        if self._is_answered() and prompt[-1]["role"] == "user":
            self.add(prompt[-1:])
        calls = (call for each in prompt for call in each.get("tool_calls", ()))
        for call in [call for call in calls if "id" in call and call["id"] not in self._asked]:
            if not (self._adopt(call) or self._is_an_item(call)):
                self.add([{"role": "assistant", "content": "", "tool_calls": [call]}])
        for result in [each for each in prompt if each["role"] == "tool"]:
            if result.get("tool_call_id") not in self._answered:
                self._add_result(result)
        self.add([each for each in prompt[last_turn(prompt) :] if "unfit" in each][:1])

    def _add_result(self, result: Message) -> None:
        """Add a tool's result that was found in a prompt, unless its call already has a result.

        A result whose id matches no call is given to the oldest waiting call with an item id (fc_...). That is because
        OpenLLMetry records a call of OpenAI's Responses API under its item id, but the result under the call id.
        """
        call_id = result.get("tool_call_id")
        if call_id not in self._asked and self._items:
            self._asked.add(call_id)
            self._answered.add(call_id)
            result = result | {"tool_call_id": self._items.popleft()["id"]}
        if result.get("tool_call_id") not in self._answered:
            self.add([result])

    def _is_an_item(self, call: Call) -> bool:
        """Return whether a prompt's call repeats a known call under another id.

        The Responses API gives each call two ids, its own and its item's (fc_...), and a tracer may record either.
        """
        return (call["name"], _hashable(call["arguments"]), not call["id"].startswith("fc_")) in self._id_forms

    def _is_answered(self) -> bool:
        """Return whether the transcript so far ends with a reply that calls no tool."""
        last = self.messages[-1] if self.messages else {}
        return last.get("role") == "assistant" and not last.get("tool_calls")

    def _adopt(self, call: Call) -> bool:
        """Copy this call's id to the oldest call of the same tool that has a result but no id, and to that result.

        Return whether there was such a call, in which case `call` is a repeat of it.
        """
        unnamed = self._without_id[call["name"]]
        if not unnamed:
            return False
        known, result = unnamed.popleft()
        known["id"] = result["tool_call_id"] = call["id"]
        self._asked.add(call["id"])
        self._answered.add(call["id"])
        return True

    def add_run(self, span: Span) -> None:
        """Add a tool's span as the result of the call that asked for it. If no known call matches, add the call too."""
        found = span.first(*CALL_ID)
        name, call_id = tool_name(span), as_text(found) if found else None
        arguments = read_arguments(parsed(span.first(*_ARGUMENTS, *content.INPUT)))
        if isinstance(arguments, dict) and arguments.get("args") == [] and "kwargs" in arguments:
            arguments = arguments["kwargs"]  # as decorators record a function's call
        call = self._waiting.take(name, call_id, arguments)
        if call is None:
            call = {**({"id": call_id} if call_id else {}), "name": name, "arguments": arguments}
            self.add([{"role": "assistant", "content": "", "tool_calls": [call]}])
            self._waiting.take(name, call_id, arguments)
        given = span.first(*_RESULT, *content.OUTPUT)
        if given is not None or span.error is not None or "id" not in call:
            result: Message = {"role": "tool", "content": as_text(span.error or given or ""), "name": name}
            result |= {"tool_call_id": call["id"]} if "id" in call else {}
            self.add([result | ({"error": True} if span.error is not None else {})])


class _WaitingCalls:
    """Holds the tool calls that a model asked for, until each is matched with the span in which the tool ran."""

    def __init__(self) -> None:
        self._calls: list[Call | None] = []  # None once it is taken
        self._numbers: defaultdict[Hashable, deque[int]] = defaultdict(deque)  # by name, id and arguments

    def add(self, call: Call) -> None:
        for arguments in (_hashable(call["arguments"]), _ANY):
            for call_id in (call.get("id"), _ANY):
                self._numbers[call["name"], call_id, arguments].append(len(self._calls))
        self._calls.append(call)

    def take(self, name: str, call_id: str | None, arguments: Any) -> Call | None:
        """Remove and return the waiting call that matches a tool run with this name, id and arguments, or return None.

        The name must match. The best match has the same id and the same arguments, the next best only the same id, and
        the last only the same arguments. An absent id matches any id. Among equal matches, the oldest call is taken.
        """
        fitting, same = (_ANY,) if call_id is None else (call_id, None), _hashable(arguments)
        for ids, wanted in ((fitting, same), (fitting, _ANY), ((_ANY,), same)):
            found = [number for each in ids if (number := self._oldest((name, each, wanted))) is not None]
            if found:
                call, self._calls[min(found)] = self._calls[min(found)], None
                return call
        return None

    def _oldest(self, key: Hashable) -> int | None:
        numbers = self._numbers.get(key)
        while numbers and self._calls[numbers[0]] is None:
            numbers.popleft()
        return numbers[0] if numbers else None


def _hashable(value: Any) -> Hashable:
    """Return a hashable form of a JSON value, so that equal values give equal dictionary keys."""
    if isinstance(value, dict):
        return frozenset((key, _hashable(each)) for key, each in value.items())
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _sign_of_a_call(tree: Tree, transcript: Transcript, offers: Offers) -> str | None:
    """Return a reason to think that the transcript lacks a tool call, or None if the trace gives no such reason.

    Either a span mentions a call that the transcript does not show, or the tracer is known not to record some calls
    that could have been made.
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
    """Return whether the tool `name`, or its standard name if a provider runs it, is among the `shown` tool names.

    pydantic-ai names an MCP call after its server, so such a name counts as shown if any call is.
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

    Calls before the user's last message do not count, nor do those in a tool's own input and output.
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
