"""Reads a request to a model together with its reply, and joins all such pairs of one case into a transcript."""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

from sevenlink.core.transcript import OFFERED, Message, Transcript, last_turn, unfit, with_offered
from sevenlink.readers.bodies import ModelReply, read_body
from sevenlink.readers.events import parse_events
from sevenlink.readers.joining import JoinedTranscript
from sevenlink.readers.messages import each_call_once, read_messages
from sevenlink.readers.parts import changed, json_within
from sevenlink.readers.streams import read_stream
from sevenlink.readers.tool_names import offered_tools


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
    joined, offered, said = JoinedTranscript(), set[str](), set[tuple[str, str]]()

    def is_new(turn: int, at: int, each: Message) -> bool:
        key = each["role"], each["content"]
        if key in said or (each["role"] == "user" and at != turn):
            return False
        said.add(key)
        return True

    for exchange in exchanges:
        turn = last_turn(exchange.asked)
        joined.add_prompt([changed(each, {OFFERED: None}) for each in exchange.asked], turn, partial(is_new, turn))
        joined.add(exchange.reply.messages)
        offered.update(exchange.offered)
    return with_offered(each_call_once(joined.messages), offered)
