"""Reads a request to a model together with its reply, and joins all such pairs of one case into a transcript."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from sevenlink.core.transcript import OFFERED, Message, Transcript, last_turn, tool_calls, unfit, with_offered
from sevenlink.readers.bodies import ModelReply, read_body
from sevenlink.readers.messages import each_call_once, read_messages
from sevenlink.readers.parts import Json, changed, json_within, message, offered_tools
from sevenlink.readers.streams import parse_events, read_stream


class Exchange(NamedTuple):
    """One request to a model, and its reply."""

    asked: Transcript
    reply: ModelReply
    offered: tuple[str, ...]  # the names of the tools that the request offers


def read_reply(given: Any) -> ModelReply:
    """Convert a model's reply to a `ModelReply`. Raise ValueError if it is in no known form.

    `given` is the parsed body or its text, and may be a stream of events. A stream with an error event counts as
    interrupted.
    """
    value = json_within(given)
    if isinstance(value, dict):
        return read_body(value)
    # Without `alt=sse`, Gemini streams a JSON array.
    values = value if isinstance(value, list) else [event.value for event in parse_events(str(value))]
    reply = read_stream(values)
    if reply is None:
        raise ValueError("it is no reply of a model")
    has_failed = any(isinstance(each, dict) and (each.get("error") or each.get("type") == "error") for each in values)
    return reply._replace(ending="interrupted") if has_failed else reply


def read_exchange(request: Any, reply: Any) -> Exchange:
    """Convert the bodies of a model request and its reply to an `Exchange`. Raise ValueError for an unknown reply.

    If the request cannot be read, or the reply broke off while the provider could run tools, the messages get a marker
    that makes them unfit for tool evaluators. A request for embeddings gives no messages.
    """
    answer, request = read_reply(reply), json_within(request)
    if answer.form.endswith("embeddings"):
        return Exchange([], answer, ())
    offered = offered_tools(request) or {}
    if answer.ending == "interrupted" and any(offered.values()):
        doubt = unfit("a reply broke off while the provider could run tools")
        answer = answer._replace(messages=[doubt, *answer.messages])
    return Exchange(_asked(request), answer, tuple(offered))


def _asked(request: Any) -> Transcript:
    if isinstance(request, dict) and not any(isinstance(request.get(key), list) for key in ("messages", "contents")):
        said = request.get("input") or []
        request = request | {"input": [{"role": "user", "content": said}] if isinstance(said, str) else said}
        if isinstance(request["input"], list):  # a reference stands for an item of an earlier reply
            request["input"] = [each for each in request["input"] if not _is_reference(each)]
    try:
        return read_messages(request)
    except ValueError as error:
        return [unfit(f"a request cannot be read: {error}")]


def _is_reference(item: Any) -> bool:
    return isinstance(item, dict) and item.get("type") == "item_reference"


def join_exchanges(exchanges: Iterable[Exchange]) -> Transcript:
    """Join the model requests and replies of one case, given in the order in which they started, into a transcript.

    Every reply is kept. A request repeats the conversation so far, so only its new parts are added: instructions, the
    user's last message, and tools' results. The transcript also lists the tools that any request offered.

    A request may hold a tool call that none of the replies made. If that call comes after the user's last message, it
    is added. If it comes before, it is left out, because it belongs to an example or an earlier turn.
    """
    joined, offered = _Joined(), set[str]()
    for exchange in exchanges:
        joined.add_request([changed(each, {OFFERED: None}) for each in exchange.asked])
        joined.add_reply(exchange.reply.messages)
        offered.update(exchange.offered)
    return with_offered(each_call_once(joined.messages), offered)


class _Joined:
    """Builds a transcript from successive requests and replies, skipping what a request repeats of earlier ones."""

    def __init__(self) -> None:
        self.messages: Transcript = []
        self._said = set[tuple[str, str, str | None]]()
        self._made = defaultdict[str, list[Json]](list)  # calls, by name and arguments
        self._by_id: dict[tuple[str, str], Json] = {}
        self._answered = set[int]()  # the identities of the calls that have their result

    def add_reply(self, reply: Transcript) -> None:
        calls = [call for each in reply for call in each.get("tool_calls", ())]
        for call, paired in zip(calls, tool_calls(reply)):
            self._made[_key(call)].append(call)
            if "id" in call:
                self._by_id[call["id"], call["name"]] = call
            if paired.result:
                self._answered.add(id(call))
        self.messages += reply

    def add_request(self, asked: Transcript) -> None:
        turn = last_turn(asked)
        paired = tool_calls(asked)
        results = {id(call.result) for call in paired}
        calls, seen = iter(paired), Counter[str]()
        for at, each in enumerate(asked):
            for call, (_, _, _, result, *_) in zip(each.get("tool_calls", ()), calls):
                key = _key(call)
                seen[key] += 1
                made = self._by_id.get((call.get("id"), call["name"])) or next(
                    iter(self._made[key][seen[key] - 1 :]), None
                )
                if made is None and at >= turn:
                    made = call
                    self.add_reply([message("assistant", tool_calls=[call])])
                if made and result and id(made) not in self._answered:
                    self._answered.add(id(made))
                    self.messages.append(changed(result, {"tool_call_id": made.get("id")}))
            is_lone_result = each["role"] == "tool" and id(each) not in results
            if each["role"] == "system" or is_lone_result or (at == turn and each["role"] == "user"):
                self._add_once(each)

    def _add_once(self, each: Message) -> None:
        key = each["role"], each["content"], each.get("tool_call_id")
        if key not in self._said:
            self._said.add(key)
            self.messages.append(each)


def _key(call: Json) -> str:
    return json.dumps([call["name"], call["arguments"]], sort_keys=True)
