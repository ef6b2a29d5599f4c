"""The standard form of a transcript, its calls, turns and steps, and the `Result` in which a callable returns one.

A transcript is a list of messages. Each has a `role` (system, user, assistant or tool) and a `content`, which is text.
An assistant's message may also have `reasoning` and `tool_calls`, a list of {"id", "name", "arguments"}, with
`hosted` (true) for a provider's own tool. A tool's message may also have `tool_call_id`, `name` and `error` (true).
A system message with `unfit` says why a tool call may be hidden. The first message may list `offered_tools`.

The optional keys are present only when they have a value. readers/messages.py converts other forms to this one.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from sevenlink.core.values import as_text

Message = dict[str, Any]
Transcript = list[Message]

OFFERED = "offered_tools"
MAY_HIDE_CALLS, UNREADABLE = "may_hide_calls", "unreadable"  # with the second, a whole message is lost

_SAYS_ERROR = re.compile(r'\s*(\w++(?<=error):|\{\s*"error"\s*:\s*(?!\s|null|false|""))', re.IGNORECASE)
# Open models (Hermes and Qwen, Llama, Mistral) leave these marks when the server does not parse their tool calls.
_CALL_AS_TEXT = re.compile(r"<tool_call>|<function=|<\|python_tag\|>|\[TOOL_CALLS\]")

# The problems found in a transcript's tool calls, by the number of the call.
Faults = Mapping[int, list[str]]


class ToolCall(NamedTuple):
    """One tool call in a transcript, with the tool's result if there is one."""

    number: int  # among the transcript's calls, from 1
    name: str
    arguments: Any
    result: Message | None = None
    hosted: bool = False

    @property
    def failed(self) -> bool:
        return self.result is not None and is_error(self.result)


def is_error(result: Message) -> bool:
    """Return whether a tool's result is an error.

    It is if its `error` flag is set. OpenAI's formats have no such flag, so a text that starts like `Error:`,
    `ValueError:` or a JSON object with an "error" counts too.
    """
    return bool(result.get("error") or _SAYS_ERROR.match(result["content"][:200]))


def tool_calls(transcript: Transcript) -> list[ToolCall]:
    """Return the transcript's tool calls in order, each with its result.

    Ids may repeat or be absent, so a result is matched to the oldest unanswered call with its id.
    """
    calls: list[dict[str, Any]] = []
    results: dict[int, Message] = {}  # by the number of the call
    waiting: defaultdict[str | None, deque[int]] = defaultdict(deque)
    for message in transcript:
        for call in message.get("tool_calls", ()):
            calls.append(call)
            waiting[call.get("id")].append(len(calls))
        if message["role"] == "tool" and (unanswered := waiting.get(message.get("tool_call_id"))):
            results[unanswered.popleft()] = message
    return [
        ToolCall(number, call["name"], call["arguments"], results.get(number), "hosted" in call)
        for number, call in enumerate(calls, 1)
    ]


def names_called(transcript: Transcript) -> list[str]:
    """Return the tool's name for each of the transcript's calls, in order."""
    return [call["name"] for message in transcript if "tool_calls" in message for call in message["tool_calls"]]


def unfit(reason: str, kind: str = MAY_HIDE_CALLS) -> Message:
    """Return a message to add to a transcript, which marks that some of its tool calls may be missing.

    Evaluators of tool calls treat a transcript with this mark as unfit to be scored. `kind` is MAY_HIDE_CALLS, or
    UNREADABLE if a whole message was lost.
    """
    return {"role": "system", "content": f"Tool calls may be missing: {reason}", "unfit": kind}


def why_unfit(transcript: Transcript) -> str | None:
    """Return the reason why a transcript may lack some tool calls, or None if it has not been marked as lacking any."""
    for message in transcript:
        if "unfit" in message:
            return str(message["content"])
    return None


def with_offered(transcript: Transcript, names: Iterable[str]) -> Transcript:
    """Return the transcript with `names`, the tools that the agent was offered, listed in its first message.

    The transcript is returned unchanged if it is empty or there are no names.
    """
    offered = sorted(set(names))
    return [transcript[0] | {OFFERED: offered}, *transcript[1:]] if transcript and offered else transcript


def shows_every_call(transcript: Transcript) -> bool:
    """Return whether a transcript can be trusted to list all of the agent's tool calls.

    It cannot be trusted if it is marked as possibly lacking calls, or if it holds only the request. Nor can it if it
    has a tool's result without the call, or a call that was left as text in a reply.
    """
    if why_unfit(transcript) is not None:
        return False
    calls = [call for message in transcript for call in message.get("tool_calls", ())]
    ids, names = {call.get("id") for call in calls}, {call["name"] for call in calls}

    def has_its_call(result: Message) -> bool:
        answered = result.get("tool_call_id")
        if answered and answered in ids:
            return True
        return result["name"] in names if "name" in result else bool(calls) and (not answered or None in ids)

    replies = [each for each in transcript if each["role"] == "assistant"]
    is_unread = any(_CALL_AS_TEXT.search(each["content"]) for each in replies if "tool_calls" not in each)
    results = (each for each in transcript if each["role"] == "tool")
    return bool(calls or replies) and not is_unread and all(map(has_its_call, results))


def last_turn(messages: Transcript) -> int:
    """Return the index of the user's last message, or 0 if there is none."""
    for at in range(len(messages) - 1, 0, -1):
        if messages[at]["role"] == "user":
            return at
    return 0


def turns(transcript: Transcript) -> int:
    """Return the number of turns in a transcript. A turn is one or more consecutive messages of the assistant.

    Tool and system messages are ignored. So user, assistant, tool, assistant, user, assistant is two turns.
    """
    roles = [message["role"] for message in transcript if message["role"] in ("user", "assistant")]
    return list(zip(["user", *roles], roles)).count(("user", "assistant"))


def last_reply(transcript: Transcript) -> str | None:
    """Return the text of the last assistant's message that has any.

    Return "" if none has text, as when the agent only called tools, and None if there is no assistant's message.
    """
    replies = [each["content"] for each in transcript if each["role"] == "assistant"]
    return next(filter(None, reversed(replies)), "") if replies else None


def at_fault(number: int, reason: str) -> str:
    """Prefix a score's reason with the number of the tool call at fault, so that views can point to the call."""
    return f"call {number}: {reason}"


def call_at_fault(reason: str | None) -> int | None:
    """Return the number of the tool call that `at_fault` put in a score's reason, or None."""
    found = re.match(r"call (\d{1,9}): ", reason or "")
    return int(found[1]) if found else None


def show_call(name: str, arguments: Any) -> str:
    return f"{name}({'' if arguments == {} else as_text(arguments)})"


@dataclass(frozen=True)
class Result:
    """What a system's Python function returns if it wants to report a transcript or usage along with its output.

    If `output` is omitted, the last reply in `messages` is the output.
    """

    output: Any = None
    _: KW_ONLY
    messages: Sequence[Any] | Mapping[str, Any] | None = None
    """In the form of OpenAI (chat or responses) or of Anthropic, as dicts or as their SDKs' objects."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None


class Step(NamedTuple):
    """One displayed item of a transcript: a message, the model's reasoning, a tool call or a tool's result."""

    kind: str  # system, user, assistant, reasoning, call, result or error
    label: str
    text: str
    faults: list[str]
    differs: bool = False  # true for a tool call that the compared transcript lacks


def faults_in(scores: Iterable[Mapping[str, Any]]) -> Faults:
    """Return the evaluators' complaints about tool calls, as lists of "criterion: reason" by the number of the call.

    `scores` are the rows of the measure record for one output. Scores that passed or name no call are ignored.
    """
    faults: dict[int, list[str]] = {}
    for score in scores:
        number = call_at_fault(score.get("reason"))
        if number is not None and score.get("passed") is not True:
            faults.setdefault(number, []).append(f"{score['criterion']}: {score['reason'].partition(': ')[2]}")
    return faults


def steps(transcript: Transcript, faults: Faults) -> Iterator[Step]:
    """Split a transcript into the items that are displayed, and attach to each tool call its `faults`.

    `faults` holds the evaluators' complaints, by the number of the call. A mark that calls may be missing becomes an
    item of the kind "error".
    """
    calls = tool_calls(transcript)
    answered, upcoming, turn = {id(call.result): call for call in calls}, iter(calls), 0
    for message in transcript:
        role, text = message["role"], message["content"]
        if thought := message.get("reasoning"):
            yield Step("reasoning", "reasoning", thought, [])
        if "unfit" in message:
            yield Step("error", "doubt", text, [])
        elif role == "tool":
            kind, call = "error" if is_error(message) else "result", answered.get(id(message))
            yield Step(kind, f"{kind} {call.number}" if call else kind, text, [])
        elif role == "user":
            turn += 1
            yield Step(role, f"user {turn}", text, [])
        elif text or not (thought or message.get("tool_calls")):
            yield Step(role, "agent" if role == "assistant" else role, text, [])
        for _, call in zip(message.get("tool_calls", ()), upcoming):
            yield Step("call", f"call {call.number}", show_call(call.name, call.arguments), faults.get(call.number, []))
