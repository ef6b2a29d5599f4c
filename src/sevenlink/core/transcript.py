"""The one form of a transcript: a list of messages, each with a `role` and a `content`, which is text.

    {"role": "system" | "user", "content": "..."}
    {"role": "assistant", "content": "...", "reasoning": "...", "tool_calls": [{"id", "name", "arguments"}]}
    {"role": "tool", "content": "...", "tool_call_id": "...", "name": "...", "error": true}

Other keys than those two are there only when they have a value. readers/messages.py makes this form from others.
"""

import re
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from sevenlink.core.values import as_text

Message = dict[str, Any]
Transcript = list[Message]

_SAYS_ERROR = re.compile(r'\s*(\w*error:|\{\s*"error"\s*:\s*(?!\s|null|false|""))', re.IGNORECASE)
# As open models write a call, where the server has no parser for it: Hermes and Qwen, Llama, Mistral.
_CALL_AS_TEXT = re.compile(r"<tool_call>|<function=|<\|python_tag\|>|\[TOOL_CALLS\]")


class ToolCall(NamedTuple):
    number: int  # among the transcript's calls, from 1
    name: str
    arguments: Any
    result: Message | None = None

    @property
    def failed(self) -> bool:
        return self.result is not None and is_error(self.result)


def is_error(result: Message) -> bool:
    """OpenAI's forms have no mark for a tool's error, so there the result says so itself."""
    return bool(result.get("error") or _SAYS_ERROR.match(result["content"][:200]))


def tool_calls(transcript: Transcript) -> list[ToolCall]:
    """In order, each with its result. Ids may repeat or be absent: a result answers the oldest open call of its id."""
    calls: list[ToolCall] = []
    waiting = defaultdict[str | None, deque[int]](deque)
    for message in transcript:
        for call in message.get("tool_calls", ()):
            waiting[call.get("id")].append(len(calls))
            calls.append(ToolCall(len(calls) + 1, call["name"], call["arguments"]))
        if message["role"] == "tool" and (open_calls := waiting[message.get("tool_call_id")]):
            index = open_calls.popleft()
            calls[index] = calls[index]._replace(result=message)
    return calls


def shows_every_call(transcript: Transcript) -> bool:
    """Not the request alone, nor a result whose call is absent, nor a call that was left as text in a reply."""
    calls = [call for message in transcript for call in message.get("tool_calls", ())]
    ids, names = {call.get("id") for call in calls}, {call["name"] for call in calls}

    def has_its_call(result: Message) -> bool:
        if (answered := result.get("tool_call_id")) and answered in ids:
            return True
        return result["name"] in names if "name" in result else bool(calls) and (not answered or None in ids)

    replies = [each for each in transcript if each["role"] == "assistant"]
    is_unread = any(_CALL_AS_TEXT.search(each["content"]) for each in replies if "tool_calls" not in each)
    results = (each for each in transcript if each["role"] == "tool")
    return bool(calls or replies) and not is_unread and all(map(has_its_call, results))


def turns(transcript: Transcript) -> int:
    """How often the user spoke and was answered. A transcript of the agent's side alone is one turn."""
    roles = [message["role"] for message in transcript if message["role"] in ("user", "assistant")]
    return sum(pair == ("user", "assistant") for pair in zip(["user", *roles], roles))


def last_reply(transcript: Transcript) -> str | None:
    """The last that the agent said. It is empty if the agent only called tools, and None if it did nothing."""
    replies = [each["content"] for each in transcript if each["role"] == "assistant"]
    return next(filter(None, reversed(replies)), "") if replies else None


def at_fault(number: int, reason: str) -> str:
    """A score's reason that views can tie to a call."""
    return f"call {number}: {reason}"


def call_at_fault(reason: str | None) -> int | None:
    found = re.match(r"call (\d{1,9}): ", reason or "")
    return int(found[1]) if found else None


def show_call(name: str, arguments: Any) -> str:
    return f"{name}({'' if arguments == {} else as_text(arguments)})"


# What a callable returns when it has more to report than its output.


@dataclass(frozen=True)
class Result:
    """An output with its transcript and usage. Without an output, it is the last reply in `messages`."""

    output: Any = None
    _: KW_ONLY
    messages: Sequence[Any] | Mapping[str, Any] | None = None
    """In the form of OpenAI (chat or responses) or of Anthropic, as dicts or as their SDKs' objects."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
