"""Joins the messages of a trace's model calls and its tool runs into one transcript, with each tool call once."""

from collections.abc import Callable
from typing import Any

from sevenlink.core.transcript import Message, Transcript, tool_calls
from sevenlink.core.values import as_text
from sevenlink.readers.messages import read_arguments
from sevenlink.readers.traces import content
from sevenlink.readers.traces.spans import MODEL, Span, parsed
from sevenlink.readers.traces.tree import CALL_ID, Tree, tool_name

_ARGUMENTS = ("gen_ai.tool.call.arguments", "tool_arguments", "gcp.vertex.agent.tool_call_args", "ai.toolCall.args")
_RESULT = ("gen_ai.tool.call.result", "tool_response", "gcp.vertex.agent.tool_response", "ai.toolCall.result")


def recorded(tree: Tree, call: Span, read: Callable[[Span], Transcript | None]) -> Transcript | None:
    """A call's prompt or reply, from whichever of the spans that describe it has that."""
    return next(filter(None, map(read, (call, *tree.wrappers(call)))), None)


def last_turn(messages: Transcript) -> int:
    """Where the user's last message is. What comes before it belongs to earlier traces."""
    return max((at for at, message in enumerate(messages) if message["role"] == "user"), default=0)


def transcript(tree: Tree) -> Transcript | None:
    """None unless the trace shows every tool that was called: a part of them could hide a forbidden call."""
    joined, calls = _Joined(), [call for call in tree.model_calls if call.error is None]
    if not calls:
        return _of_agent(tree, joined)
    earlier: Transcript | None = None  # the last prompt that was recorded
    replies: list[Transcript | None] = []  # since then
    for span in sorted([*tree.tool_runs, *calls], key=lambda span: (span.start_ns, tree.kinds[span.id] == MODEL)):
        if tree.kinds[span.id] != MODEL:
            joined.add_run(span)
            continue
        if prompt := recorded(tree, span, content.prompt):
            joined.add_prompt(prompt)
            if not all(replies) and not _repeats(prompt, earlier, len(replies)):
                return None
            earlier, replies = prompt, []
        replies.append(recorded(tree, span, content.reply))
        joined.messages += replies[-1] or ()
    return joined.messages if all(replies) else None


def _repeats(prompt: Transcript, earlier: Transcript | None, replies: int) -> bool:
    """Whether a prompt goes on from the earlier one, and so holds the replies since then, recorded or not."""
    if earlier is not None and prompt[: len(earlier)] != earlier:
        return False
    new = prompt[last_turn(prompt) if earlier is None else len(earlier) :]
    can_be_joined = all("id" in call for each in new for call in each.get("tool_calls", ()))
    return can_be_joined and sum(each["role"] == "assistant" for each in new) >= replies


def _of_agent(tree: Tree, joined: "_Joined") -> Transcript | None:
    """For a trace without model calls. Its tool runs then stand for all that was called."""
    if not tree.tool_runs:
        replies = (content.reply(span) for span in tree.agents if "gen_ai.output.messages" in span.attributes)
        if not (reply := next(filter(None, replies), None)):
            return None
    else:
        reply = next(filter(None, map(content.reply, tree.agents)), [])[-1:]
    joined.add_prompt(next(filter(None, map(content.prompt, tree.agents)), []))
    for span in tree.tool_runs:
        joined.add_run(span)
    return joined.messages + reply


class _Joined:
    def __init__(self) -> None:
        self.messages: Transcript = []
        self._ran: set[int] = set()  # the numbers of the calls whose run has been seen
        self._earlier: set[str] | None = None  # the ids of calls in earlier turns

    def add_prompt(self, prompt: Transcript) -> None:
        """A prompt repeats the conversation so far. Only what is new in it is taken."""
        turn = last_turn(prompt)
        if self._earlier is None:
            self._earlier = {
                call["id"] for each in prompt[:turn] for call in each.get("tool_calls", ()) if "id" in call
            }
            self.messages[:0] = [*(each for each in prompt[:turn] if each["role"] == "system"), *prompt[turn:]]
            return
        if self._is_answered() and prompt[-1]["role"] == "user":
            self.messages.append(prompt[-1])
        calls = tool_calls(self.messages)
        known = self._earlier | {call.get("id") for each in self.messages for call in each.get("tool_calls", ())}
        for call in (call for each in prompt for call in each.get("tool_calls", ())):
            if call.get("id") not in known and "id" in call and not self._adopt(call):
                self.messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        answered = self._earlier | {call.result.get("tool_call_id") for call in calls if call.result}
        self.messages += [each for each in prompt if each["role"] == "tool" and self._is_new(each, answered)]

    def _is_answered(self) -> bool:
        last = self.messages[-1] if self.messages else {}
        return last.get("role") == "assistant" and not last.get("tool_calls")

    def _adopt(self, call: dict[str, Any]) -> bool:
        """Give its id to the same call, if that is known only from a run without one."""
        for message, result in zip(self.messages, self.messages[1:]):
            for known in message.get("tool_calls", ()):
                if "id" not in known and known["name"] == call["name"] and result["role"] == "tool":
                    known["id"] = result["tool_call_id"] = call["id"]
                    return True
        return False

    def _is_new(self, result: Message, answered: set[Any]) -> bool:
        if (call_id := result.get("tool_call_id")) is None or call_id in answered:
            return False
        return all(each.get("tool_call_id") != call_id for each in self.messages)

    def add_run(self, span: Span) -> None:
        """A tool's run answers the call that asked for it. One that no model asked for is a call of its own."""
        name, call_id = tool_name(span), span.first(*CALL_ID)
        arguments = read_arguments(parsed(span.first(*_ARGUMENTS, *content.INPUT)))
        if isinstance(arguments, dict) and arguments.get("args") == [] and "kwargs" in arguments:
            arguments = arguments["kwargs"]  # as decorators record a function's call
        asked = [call for each in self.messages for call in each.get("tool_calls", ())]
        waiting = [at for at, call in enumerate(asked) if at not in self._ran and call["name"] == name]
        same_id = [at for at in waiting if call_id is None or asked[at].get("id") in (call_id, None)]
        waiting = same_id or [at for at in waiting if asked[at]["arguments"] == arguments]  # a framework's own ids
        if not waiting:
            call = {**({"id": as_text(call_id)} if call_id else {}), "name": name, "arguments": arguments}
            self.messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
            waiting, asked = [len(asked)], [*asked, call]
        self._ran.add(chosen := next((at for at in waiting if asked[at]["arguments"] == arguments), waiting[0]))
        given = span.first(*_RESULT, *content.OUTPUT)
        if given is not None or span.error is not None or "id" not in asked[chosen]:
            result = {"role": "tool", "content": as_text(span.error or given or ""), "name": name}
            result |= {"tool_call_id": asked[chosen]["id"]} if "id" in asked[chosen] else {}
            self.messages.append(result | ({"error": True} if span.error is not None else {}))
