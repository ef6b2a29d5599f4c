"""Checks that the streamed reply of an `http` system is complete."""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

from sevenlink.calls.completions import is_truncated
from sevenlink.calls.stage import CallError
from sevenlink.core.values import as_text, lookup
from sevenlink.readers.bodies import ModelReply, Tokens
from sevenlink.readers.events import Event, TooManyEventsError, parse_events
from sevenlink.readers.streams import read_stream

if TYPE_CHECKING:
    from sevenlink.calls.http import Reply


AT_CLOSE = "close"

_ENDS = {"[done]", "done", "end", "finish", "complete", "message_stop", "message_end", "response.completed"}
_ENDS |= {"run_finished", "response.incomplete"}
_ERRORS = {"error", "response.failed", "run_error", "abort"}
_ENDING_PATHS = ("choices.0.finish_reason", "delta.stop_reason", "candidates.0.finishReason", "finishReason")


def is_end(event: Event, end: str | None) -> bool:
    """Return whether a server-sent event marks the end of its stream.

    `end` is the marker that the suite declares. If that is None or "close", the usual markers count, such as `[DONE]`
    or a finish reason.
    """
    if end not in (None, AT_CLOSE):
        return event.data.strip() == end or str(end).lower() in event.kinds
    is_done = event.data.strip() == "[DONE]" or lookup(event.value, "done") is True
    return is_done or bool(event.kinds & _ENDS) or _ending(event) is not None


def _ending(event: Event) -> Any:
    """Return the model's finish reason if the event holds one in a provider's form, and otherwise None."""
    if "eason" not in event.data:
        return None
    return next((each for path in _ENDING_PATHS if (each := lookup(event.value, path)) and isinstance(each, str)), None)


def whole_stream(
    reply: "Reply", text_path: str | None, end: str | None, accepted: Collection[str], address: str
) -> tuple[list[Event], ModelReply | None]:
    """Check that a streamed reply is complete. Return its events, and the `ModelReply` assembled from them.

    The `ModelReply` is None unless the events are in a provider's known format. An event that holds only the end marker
    is left out. Raise a CallError if the stream reports an error, is empty, broke off before its end, or was cut off by
    the token limit.

    - `text_path` is the path of the text within an event.
    - `end` is the end marker that the suite declares. The value "close" means that no marker is needed.
    - `accepted` lists finish reasons that count as complete, besides the usual ones.
    - `address` is the URL to show in error messages.
    """
    events = list(_without_errors(reply, address))
    if not events:
        raise CallError("bad_reply", f"the reply has no server-sent event: {reply.excerpt()}", retryable=not reply.text)
    try:
        known = read_stream([event.value for event in events])
    except ValueError as error:
        raise CallError("bad_reply", f"the stream cannot be read: {error}") from None
    is_framed = "content-length" in reply.headers or "chunked" in reply.headers.get("transfer-encoding", "").lower()
    has_ended = _has_ended(events, text_path, end)
    if known is None:
        for ending in filter(None, map(_ending, events)):
            _check_ending(ending, (None, None), [ending])
        is_whole = has_ended or (end is None and is_framed and not any(map(_is_a_completion, events)))
    elif known.stated_ending is None:
        is_whole = known.ending == "complete" or (has_ended and (end is not None or events[-1].data == "[DONE]"))
    else:
        _check_ending(known.stated_ending, known.tokens, accepted)
        is_whole = has_ended if end else is_framed or known.form != "adk" or has_ended
    if not is_whole and end != AT_CLOSE:
        advice = "If this service marks the end in its own way, name that in `stream.end`; if it never does, `close`"
        raise _broken(f"before the event that ends it. {advice}")
    return [event for event in events if event.data.strip() not in ("[DONE]", end)], known


def _without_errors(reply: "Reply", address: str) -> Iterator[Event]:
    try:
        for event in parse_events(reply.text):
            if not (event.is_closed or is_end(event, None)):
                raise _broken("in the middle of an event")
            if "error" in event.data and (error := reply.error_within(event.value, address, (None, None))):
                raise error
            if event.kinds & _ERRORS:
                said = reply._replace(text=event.data).excerpt()
                raise CallError("interrupted", f"the stream reports an error: {said}", retryable=True)
            yield event
    except TooManyEventsError as error:
        raise CallError("reply_too_large", str(error)) from None


def _has_ended(events: list[Event], text_path: str | None, end: str | None) -> bool:
    """Return whether a stream has an end event with no more text after it.

    An end event that is followed by text ends only one step of an agent's reply. `text_path` is the path of the text
    within an event. `end` is the end marker that the suite declares, if any.
    """
    for event in reversed(events):
        if is_end(event, end):
            return True
        if isinstance(piece := lookup(event.value, text_path), str) and piece:
            break
    return False


def _is_a_completion(event: Event) -> bool:
    """Return whether an event has a `choices` key, as in OpenAI's completions, whose streams always mark their end."""
    return isinstance(event.value, dict) and "choices" in event.value


def _check_ending(ending: Any, tokens: Tokens, accepted: Collection[str]) -> None:
    if is_truncated(ending, tokens, accepted):
        message = f"the stream was cut off by the token limit ({as_text(ending)[:40]})"
        raise CallError("truncated", message, tokens=tokens)


def _broken(where: str) -> CallError:
    return CallError("stream_broken", f"the stream broke off {where}", retryable=True)
