"""Builds the transcript of a trace from its model calls and tool runs."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from sevenlink.core.transcript import Message, Transcript, last_turn, names_called
from sevenlink.core.values import as_text
from sevenlink.readers.parts import read_arguments
from sevenlink.readers.traces import content
from sevenlink.readers.traces.hidden_calls import cross_checked
from sevenlink.readers.traces.spans import MODEL, Span, parsed
from sevenlink.readers.traces.tree import CALL_ID, Tree, tool_name

_ARGUMENTS = (
    *("gen_ai.tool.call.arguments", "gen_ai.tool.args", "tool_arguments"),
    *("gcp.vertex.agent.tool_call_args", "ai.toolCall.args"),
)
_RESULT = ("gen_ai.tool.call.result", "tool_response", "gcp.vertex.agent.tool_response", "ai.toolCall.result")

Call = dict[str, Any]

_ANY = object()


def transcript(tree: Tree) -> Transcript | None:
    """Build the trace's transcript, or return None if it records no messages or a model call's reply is not known.

    Model calls that ended in an error are skipped. The transcript lists the tools that were offered. It is marked as
    unfit for tool evaluators if the trace shows signs of a tool call that the transcript lacks.
    """
    asked = next(filter(None, map(tree.prompt, tree.agents)), [])
    joined = _TranscriptBuilder(asked[last_turn(asked)] if asked else None)
    calls = [call for call in tree.model_calls if call.error is None]
    messages = _of_model_calls(tree, calls, joined) if calls else _of_agent(tree, joined)
    return cross_checked(tree, messages) if messages else None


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
    """Return whether a prompt repeats the model's latest replies, so that they can be recovered from it.

    `earlier` is the last prompt that was recorded, if any, and `replies` is the number of replies since then. The
    prompt must start with `earlier`, and go on with at least that many assistant messages, whose tool calls all have
    ids.
    """
    if earlier is not None and prompt[: len(earlier)] != earlier:
        return False
    new = prompt[last_turn(prompt) if earlier is None else len(earlier) :]
    can_be_joined = all("id" in call for each in new for call in each.get("tool_calls", ()))
    return can_be_joined and sum(each["role"] == "assistant" for each in new) >= replies


def _of_agent(tree: Tree, joined: "_TranscriptBuilder") -> Transcript | None:
    """Build the transcript of a trace that has no model calls, from its agent's prompt, tool runs and final reply.

    `joined` is the empty builder to fill. The tool runs are taken to be all the tool calls. If there are none, return
    None unless the agent's own reply lists tool calls.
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

        From the trace's first prompt, add the system messages and the current turn. From a later prompt, add:

        - Its last message, if that is the user's and the transcript ends in a reply that calls no tool.
        - The tool calls that have an id and are not yet known, and the tool results that are not yet known.
        - A marker, if the current turn has one, that makes the transcript unfit for tool evaluators.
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

        The Responses API gives each call two ids, its own and its item's (fc_...), and a tracer may record either. So a
        call is a repeat if a known call has the same name and arguments, and the other kind of id.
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
        """Add a tool's span as the result of the call that asked for it. If no known call matches, add the call too.

        No result is added if the span records neither a result nor an error and the call has an id, since a later
        prompt may supply it.
        """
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
