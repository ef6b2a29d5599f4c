"""The one reader of a call to a model: its request, and its reply as JSON or as a stream of events."""

from typing import Any, NamedTuple

from sevenlink.core.transcript import Transcript, unfit, why_unfit
from sevenlink.readers.bodies import ModelReply as ModelReply
from sevenlink.readers.bodies import read_body
from sevenlink.readers.events import parse_events
from sevenlink.readers.hosted_tools import offered_tools
from sevenlink.readers.messages import read_messages
from sevenlink.readers.parts import json_within
from sevenlink.readers.streams import read_stream


class Exchange(NamedTuple):
    """One request to a model, and its reply."""

    asked: Transcript
    reply: ModelReply
    offered: tuple[str, ...]  # the names of the tools that the request offers

    @property
    def unfit(self) -> str | None:
        """Why the exchange may hide a tool call, or None if it shows them all."""
        return why_unfit([*self.asked, *self.reply.messages])


def read_reply(given: Any) -> ModelReply:
    """Read a model's reply from its JSON, or from the text of its body. Raise ValueError if it is in no known form."""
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
    """Read the bodies of a request and of its reply. Raise ValueError if the reply is in no known form."""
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
