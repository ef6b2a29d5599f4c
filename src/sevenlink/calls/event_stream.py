"""Parse a reply made of server-sent events, and check that the stream is complete.

The format is defined in the HTML standard, under "Interpreting an event stream".
"""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from sevenlink.calls.completions import is_truncated
from sevenlink.calls.provider_errors import error_within
from sevenlink.calls.stage import CallError
from sevenlink.core import limits
from sevenlink.core.values import ABSENT, as_text, lookup
from sevenlink.readers.messages import json_within

if TYPE_CHECKING:
    from sevenlink.calls.http import Reply

AT_CLOSE = "close"

_LINE = re.compile(r"([^\r\n]*)(?:\r\n|\r|\n)")
_ENDS = {"[done]", "done", "end", "finish", "complete", "message_stop", "message_end", "response.completed"}
_ENDS |= {"run_finished"}
_ERRORS = {"error", "response.failed", "response.incomplete", "run_error"}
_ENDING_PATHS = ("choices.0.finish_reason", "delta.stop_reason", "candidates.0.finishReason")


class Event(NamedTuple):
    """One server-sent event."""

    name: str
    data: str
    value: Any  # the data as JSON, or the same text where it is not JSON

    @property
    def kinds(self) -> set[str]:
        """Return the event's type names in lower case: its name, and the `type` and `event` fields of its data."""
        stated = [self.value.get(key) for key in ("type", "event")] if isinstance(self.value, dict) else []
        return {each.lower() for each in (self.name, *stated) if each and isinstance(each, str)}

    def is_marker(self, end: str | None) -> bool:
        return self.data.strip() in ("[DONE]", end)

    def ends(self, end: str | None) -> bool:
        """Return whether this event ends the stream. `end` is the end marker that the suite declares, if any."""
        if end not in (None, AT_CLOSE):
            return self.data.strip() == end or str(end).lower() in self.kinds
        return (
            self.is_marker(None) or bool(self.kinds & _ENDS) or lookup(self.value, "done") is True or bool(self.ending)
        )

    @property
    def ending(self) -> Any:
        """Return the model's finish reason if this event holds one in a provider's format, and otherwise None."""
        found = (lookup(self.value, path) for path in _ENDING_PATHS)
        return next((each for each in found if each and each is not ABSENT), None)

    @property
    def is_a_providers(self) -> bool:
        """Return whether the event has a model provider's format. Such streams always send an end marker."""
        prefixes = ("response.", "message_start", "content_block_")
        has_choices = isinstance(self.value, dict) and bool({"choices", "candidates"} & set(self.value))
        return has_choices or any(kind.startswith(prefixes) for kind in self.kinds)


def parse_events(text: str) -> Iterator[Event]:
    """Yield the events in the text of a stream.

    A last event without a closing blank line is accepted only if it marks the end of the stream, which shows that
    nothing was lost. Otherwise a CallError is raised.
    """
    name, data, number, whole = "", list[str](), 0, max(text.rfind("\n"), text.rfind("\r")) + 1
    for found in _LINE.finditer(text, 0, whole):
        if line := found[1]:
            field, _, value = line.partition(":")
            if field == "data":
                data.append(value.removeprefix(" "))
            elif field == "event":
                name = value.removeprefix(" ")
            continue
        if data or name:
            number += 1
            if number > limits.STREAM_EVENTS:
                raise CallError("reply_too_large", f"the stream is over the limit of {limits.STREAM_EVENTS:,} events")
            joined = "\n".join(data)
            yield Event(name, joined, json_within(joined))
        name, data = "", []
    rest = text[whole:].strip()
    if rest.startswith("data:"):
        data, rest = [*data, rest.removeprefix("data:").removeprefix(" ")], ""
    if data or name or rest:
        joined = "\n".join(data)
        last = Event(name, joined, json_within(joined))
        if not last.ends(None):
            raise _broken("in the middle of an event")
        yield last


def whole_stream(reply: "Reply", text_path: str | None, end: str | None, address: str) -> Iterator[Event]:
    """Yield a reply's events, without the end marker.

    A CallError is raised if the stream reports an error, is empty, or breaks off before its end.
    """
    has_ended, has_events = False, False
    is_framed = "content-length" in reply.headers or "chunked" in reply.headers.get("transfer-encoding", "").lower()
    needs_end = end != AT_CLOSE and (end is not None or not is_framed)
    for event in parse_events(reply.text):
        if error := error_within(reply, event.value, address, (None, None)):
            raise error
        if event.kinds & _ERRORS:
            said = reply._replace(text=event.data).excerpt()
            raise CallError("interrupted", f"the stream reports an error: {said}", retryable=True)
        if (ending := event.ending) and is_truncated(ending, (None, None), [ending]):
            raise CallError("truncated", f"the stream was cut off by the token limit ({as_text(ending)[:40]})")
        piece = lookup(event.value, text_path)
        goes_on = isinstance(piece, str) and piece != ""  # then an earlier end event closed only one step
        has_events, has_ended = True, event.ends(end) or (has_ended and not goes_on)
        needs_end = needs_end or event.is_a_providers
        if not event.is_marker(end):
            yield event
    if not has_events:
        raise CallError("bad_reply", f"the reply has no server-sent event: {reply.excerpt()}", retryable=not reply.text)
    if needs_end and not has_ended:
        advice = "If this service marks the end in its own way, name that in `stream.end`; if it never does, `close`"
        raise _broken(f"before the event that ends it. {advice}")


def _broken(where: str) -> CallError:
    return CallError("stream_broken", f"the stream broke off {where}", retryable=True)
