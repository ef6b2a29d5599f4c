"""Reads the output, transcript and usage from the reply of an `http` system."""

from typing import TYPE_CHECKING, Any

from pydantic import JsonValue

from sevenlink.calls.stage import USAGE, CallError
from sevenlink.calls.trip import note_service_reply
from sevenlink.core.model import Model
from sevenlink.core.transcript import Result, Transcript, tool_calls, unfit
from sevenlink.core.values import ABSENT, lookup
from sevenlink.readers.bodies import form_of, reply_id_of
from sevenlink.readers.events import Event
from sevenlink.readers.parts import json_within
from sevenlink.readers.streams import join_text
from sevenlink.systems.results import transcript_of
from sevenlink.systems.stream_endings import is_end, whole_stream

if TYPE_CHECKING:
    from sevenlink.calls.http import Reply


# In a stream of a known form these paths mean the answer, though reasoning or arguments may stand there too.
_USUAL_TEXT_PATHS = [
    "delta",
    "textDelta",
    "delta.text",
    "choices.0.delta.content",
    "choices[0].delta.content",
    "content.parts.0.text",
    "content.parts[0].text",
    "candidates.0.content.parts.0.text",
    "candidates[0].content.parts[0].text",
]


class Stream(Model):
    """Settings for reading a reply that arrives as server-sent events.

    The events of OpenAI, Anthropic, Gemini, the AI SDK and ADK need no setting.
    """

    text_path: str | None = None
    """Where an event's JSON has its piece of the output, in a stream of another form. Without it, the events
    must be text."""
    where: dict[str, JsonValue] = {}  # noqa: RUF012
    """Only events with this value, or one of a list, at each path hold the output, as in `{type: token}`. `event` is
    also the event's name."""
    end: str | None = None
    """The name, `type` or data of the last event, if it is none of the usual ones; or `close` if there is none."""
    accept_endings: tuple[str, ...] = ()
    """Further finish reasons with which this service ends a whole reply."""

    def picks(self, event: Event) -> bool:
        """Return whether an event has the values that the `where` setting asks for, and so holds part of the output."""
        for path, wanted in self.where.items():
            found = lookup(event.value, path)
            if found is ABSENT:
                found = (event.name or "message") if path == "event" else None
            if found not in (wanted if isinstance(wanted, list) else [wanted]):
                return False
        return True


class ReplyPaths(Model):
    """The settings that say where a reply holds the output, the transcript and the usage."""

    output_path: str | None = None
    """Where the output is in the JSON reply. Without it, the whole reply, or the last reply in the messages."""
    messages_path: str | None = None
    """Where the transcript is, in the form of any provider."""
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

    def can_report(self, name: str) -> bool:
        """Return whether replies can give `name`, which is "messages", "cost" or a count of tokens.

        They can if the suite gives a path for it. Without a path, any stream may give token counts, and a stream with
        neither `text_path` nor `where` may give messages. A cost always needs a path.
        """
        if self.path_of(name) or self.stream is None or name == "cost":
            return bool(self.path_of(name))
        return name != "messages" or not (self.stream.text_path or self.stream.where)

    def _reported(self, value: Any) -> dict[str, Any]:
        found = {name: lookup(value, path) for name in ("messages", *USAGE) if (path := self.path_of(name))}
        return {name: each for name, each in found.items() if each is not ABSENT and each is not None}

    def read(self, reply: "Reply", address: str) -> Any:
        """Return the output in a reply, as a `Result` if the reply is a stream or also reports messages or usage.

        Without `output_path` or `messages_path`, the output is the whole reply, as text or JSON. Raise a CallError if
        the reply has no output where the suite says, has an error in its place, or is a stream that the suite did not
        declare. `address` is the URL for error messages.
        """
        if self.stream is not None:
            return self._read_stream(reply, self.stream, address)
        content_type = reply.headers.get("content-type", "").lower()
        if content_type.startswith("text/event-stream"):
            raise CallError("bad_reply", "the reply is a stream; declare `stream: {}` to read it")
        if not (self.output_path or self.messages_path) and _is_text(reply.text, content_type):
            return reply.text
        value = reply.json()
        if form_of(value):
            note_service_reply(reply_id_of(value), reply.text)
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

        Values at the paths that the suite declares take precedence over those read from a provider's known form. If the
        declared messages lack a tool that the events show was called, the transcript is marked as incomplete. Raise a
        CallError if the stream is not whole, or has neither text nor messages.
        """
        events, known = whole_stream(reply, stream.text_path, stream.end, stream.accept_endings, address)
        messages, reported = self._reported_by(events)
        if known and not stream.where and stream.text_path in (None, *_USUAL_TEXT_PATHS):
            text = known.text
        else:
            text = _joined_text(reply, stream, events, bool(messages))
        if known:
            note_service_reply(known.id, reply.text)
            reported = dict(zip(USAGE, known.tokens)) | reported
            path = (self.messages_path or "").replace("[0]", ".0")
            if path.startswith("choices.0.delta") or not (path or stream.text_path or stream.where):
                messages = known.messages
            elif messages and _names(known.messages) - _names(transcript_of(messages)):
                messages.append(unfit("the stream's events show a tool call that its messages lack"))
        if text is None and not messages:
            raise _lacks(reply, stream.text_path, "stream.text_path")
        return Result(text, messages=messages, **reported)

    def _reported_by(self, events: list[Event]) -> tuple[list[Any], dict[str, Any]]:
        """Return the messages and the usage that a stream's events hold at the paths which the suite declares.

        An event's messages are appended to the earlier ones, or replace them if they repeat them all. The usage has the
        last value given for each token count and for the cost.
        """
        messages, reported = list[Any](), dict[str, Any]()
        for event in events if any(map(self.path_of, ("messages", *USAGE))) else ():
            reported |= self._reported(event.value)
            if more := reported.pop("messages", None):
                if isinstance(more, list) and len(more) > len(messages) and more[: len(messages)] == messages:
                    messages.clear()
                messages += more if isinstance(more, list) else [more]
        return messages, reported


def _names(transcript: Transcript) -> set[str]:
    return {call.name for call in tool_calls(transcript)}


def _joined_text(reply: "Reply", stream: Stream, events: list[Event], has_messages: bool) -> str | None:
    """Return the joined text of the events that the suite's `stream` settings select, or None if they have no text.

    With `text_path`, raise a CallError if an event is broken JSON.

    Without `text_path`, whole events are joined, which makes no sense if several are JSON objects. In that case, return
    None if `has_messages` says that a transcript can supply the output. Otherwise raise a CallError.

    `reply` is used only for error messages.
    """
    chosen = list(filter(stream.picks, events))
    if stream.text_path:
        unparsed = (each for each in events if each.value is each.data and each.data.lstrip().startswith(("{", "[")))
        if broken := next(unparsed, None):
            raise CallError("bad_reply", f"an event is not JSON: {reply._replace(text=broken.data).excerpt()}")
        pieces = [piece for event in chosen if isinstance(piece := lookup(event.value, stream.text_path), str)]
    else:
        chosen = [event for event in chosen if not is_end(event, stream.end)]
        pieces = [event.value if isinstance(event.value, str) else event.data for event in chosen]
        if sum(isinstance(event.value, dict) for event in chosen) > 1:  # joined, they would be neither JSON nor text
            if has_messages:
                return None
            raise CallError("bad_reply", f"its events are JSON; set `stream.text_path`: {reply.excerpt()}")
    return join_text(pieces) if pieces else None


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
