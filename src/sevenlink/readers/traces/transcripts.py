"""Builds the transcript of a trace from its model calls and tool runs."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from typing import Any

from sevenlink.core.transcript import Message, Transcript, last_turn, names_called
from sevenlink.core.values import as_text
from sevenlink.readers.joining import JoinedTranscript, hashable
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
            joined.add_traced_prompt(prompt)
            if None in replies and not _repeats(prompt, earlier, len(replies)):
                return None
            earlier, replies = prompt, []
        replies.append(reply_of(span))
        joined.add(replies[-1] or [])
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
    joined.add_traced_prompt(next(filter(None, map(tree.prompt, tree.agents)), []))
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


class _TranscriptBuilder(JoinedTranscript):
    """Joins a trace's prompts and replies, and also the spans in which its tools ran."""

    def __init__(self, request: Message | None) -> None:
        """Start an empty transcript. `request` is the message that the trace's agent was given, if that is known."""
        super().__init__()
        self._request, self._has_prompt, self._waiting = request, False, _WaitingCalls()

    def _note_call(self, call: Call) -> None:
        super()._note_call(call)
        self._waiting.add(call)

    def add_traced_prompt(self, prompt: Transcript) -> None:
        """Add what the transcript lacks from a model's prompt.

        From the trace's first prompt, add the system messages and the current turn. From a later prompt, add:

        - Its last message, if that is the user's and the transcript ends in a reply that calls no tool.
        - The tool calls and results that are not yet known, wherever they stand, since a trace may lack replies.
        - Any marker in the current turn that makes the transcript unfit for tool evaluators.
        """
        if self._has_prompt:
            last, turn = self.messages[-1] if self.messages else {}, last_turn(prompt)
            is_answered = last.get("role") == "assistant" and not last.get("tool_calls")
            asks_again = is_answered and prompt[-1]["role"] == "user"
            self.add_prompt(prompt, 0, lambda at, each: at >= turn and (asks_again or "unfit" in each))
            return
        turn = max((at for at, each in enumerate(prompt) if each == self._request), default=last_turn(prompt))
        for each in prompt[:turn]:
            for call in each.get("tool_calls", ()):
                self.leave_out(call)
        later, self.messages, self._has_prompt = self.messages, [], True
        self.add([*(each for each in prompt[:turn] if each["role"] == "system"), *prompt[turn:]])
        self.messages += later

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
            self.add_call(call)
            self._waiting.take(name, call_id, arguments)
        given = span.first(*_RESULT, *content.OUTPUT)
        if given is not None or span.error is not None or "id" not in call:
            result: Message = {"role": "tool", "content": as_text(span.error or given or ""), "name": name}
            result |= {"tool_call_id": call["id"]} if "id" in call else {}
            self.add_result(call, result | ({"error": True} if span.error is not None else {}))


class _WaitingCalls:
    """Holds the tool calls that a model asked for, until each is matched with the span in which the tool ran."""

    def __init__(self) -> None:
        self._calls: list[Call | None] = []  # None once it is taken
        self._numbers: defaultdict[Hashable, deque[int]] = defaultdict(deque)  # by name, id and arguments

    def add(self, call: Call) -> None:
        for arguments in (hashable(call["arguments"]), _ANY):
            for call_id in (call.get("id"), _ANY):
                self._numbers[call["name"], call_id, arguments].append(len(self._calls))
        self._calls.append(call)

    def take(self, name: str, call_id: str | None, arguments: Any) -> Call | None:
        """Remove and return the waiting call that matches a tool run with this name, id and arguments, or return None.

        The name must match. The best match has the same id and the same arguments, the next best only the same id, and
        the last only the same arguments. An absent id matches any id. Among equal matches, the oldest call is taken.
        """
        fitting, same = (_ANY,) if call_id is None else (call_id, None), hashable(arguments)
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
