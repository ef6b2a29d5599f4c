"""Reads the output, transcript and usage from the reply of an `http` system."""

from typing import TYPE_CHECKING, Any

from sevenlink.calls.event_stream import whole_stream
from sevenlink.calls.stage import CallError
from sevenlink.core.model import Model
from sevenlink.core.transcript import Result
from sevenlink.core.values import ABSENT, lookup
from sevenlink.readers.messages import json_within

if TYPE_CHECKING:
    from sevenlink.calls.http import Reply

_USAGE = ("input_tokens", "output_tokens", "cost")


class Stream(Model):
    """The reply is server-sent events."""

    text_path: str | None = None
    """Where an event's JSON has its piece of the output, such as choices.0.delta.content. Without it, the events
    must be text."""
    end: str | None = None
    """The name, `type` or data of the last event, if it is none of the usual ones; or `close` if there is none."""


class ReplyPaths(Model):
    """The settings that say where a reply holds the output, the transcript and the usage."""

    output_path: str | None = None
    """Where the output is in the JSON reply. Without it, the whole reply, or the last reply in the messages."""
    messages_path: str | None = None
    """Where the transcript is, in the form of OpenAI (chat or responses) or of Anthropic."""
    input_tokens_path: str | None = None
    """Where the reply has the number of input tokens."""
    output_tokens_path: str | None = None
    """Where it has the number of output tokens."""
    cost_path: str | None = None
    """Where it has the cost."""
    stream: Stream | None = None
    """Read the reply as server-sent events."""

    def path_of(self, name: str) -> str | None:
        path: str | None = getattr(self, f"{name}_path")
        return path

    def _reported(self, value: Any) -> dict[str, Any]:
        found = {name: lookup(value, path) for name in ("messages", *_USAGE) if (path := self.path_of(name))}
        return {name: each for name, each in found.items() if each is not ABSENT and each is not None}

    def read(self, reply: "Reply", address: str) -> Any:
        """Return the output in a reply, as a `Result` if the reply is a stream or also reports messages or usage."""
        if self.stream:
            return self._read_stream(reply, self.stream, address)
        content_type = reply.headers.get("content-type", "").lower()
        if content_type.startswith("text/event-stream"):
            raise CallError("bad_reply", "the reply is a stream; declare `stream: {text_path: ...}` to read it")
        if not (self.output_path or self.messages_path) and _is_text(reply.text, content_type):
            return reply.text
        value = reply.json()
        reported = self._reported(value)
        if self.messages_path and not self.output_path:
            if not reported.get("messages"):
                raise _lacks(reply, self.messages_path, "messages_path")
            return Result(**reported)
        if (found := lookup(value, self.output_path)) is ABSENT:
            raise _lacks(reply, self.output_path, "output_path")
        if found in (None, "") and isinstance(value, dict) and value.get("error"):
            raise CallError("bad_reply", f"the reply has an error in place of an output: {reply.excerpt()}")
        return Result(found, **reported) if reported else found

    def _read_stream(self, reply: "Reply", stream: Stream, address: str) -> Result:
        """Join the events of a streamed reply into one result.

        The last reported usage counts. An event's messages are appended to the earlier ones, or replace them if they
        repeat them all.
        """
        pieces, messages, reported = list[str](), list[Any](), dict[str, Any]()
        objects = 0
        for event in whole_stream(reply, stream.text_path, stream.end, address):
            if not stream.text_path:
                objects += isinstance(event.value, dict) and not event.ends(stream.end)
                pieces += (
                    [event.value if isinstance(event.value, str) else event.data] if not event.ends(stream.end) else []
                )
            elif isinstance(piece := lookup(event.value, stream.text_path), str):
                pieces.append(piece)
            elif event.value is event.data and event.data.lstrip().startswith(("{", "[")):
                raise CallError("bad_reply", f"an event is not JSON: {reply._replace(text=event.data).excerpt()}")
            reported |= self._reported(event.value)
            if more := reported.pop("messages", None):
                if isinstance(more, list) and len(more) > len(messages) and more[: len(messages)] == messages:
                    messages.clear()
                messages += more if isinstance(more, list) else [more]
        if objects > 1:  # joined, they would be neither JSON nor the text that they carry
            pieces.clear()
            if not messages:
                raise CallError("bad_reply", f"its events are JSON; set `stream.text_path`: {reply.excerpt()}")
        if not pieces and not messages:
            raise _lacks(reply, stream.text_path, "stream.text_path")
        return Result("".join(pieces) if pieces else None, messages=messages, **reported)


def _is_text(text: str, content_type: str) -> bool:
    """Return whether a reply is plain text that can be the output.

    Frameworks label plain text as HTML or not at all, so such replies count too, unless they look like a web page or
    like JSON, even cut short.
    """
    if content_type.startswith(("text/plain", "text/markdown")):
        return True
    is_unlabelled = not content_type or content_type.startswith("text/html")
    return is_unlabelled and text.lstrip()[:1] not in ("", "<", "{", "[") and json_within(text) is text


def _lacks(reply: "Reply", path: str | None, setting: str) -> CallError:
    return CallError("bad_reply", f"the reply has no {path!r} ({setting}): {reply.excerpt()}")
