"""Turns a system's output or `Result`, and the model calls that it was seen to make, into the answer that is cached."""

import re
from contextlib import suppress
from typing import Any

from sevenlink.calls.model_calls import ModelCalls
from sevenlink.calls.stage import Answer, CallError, Details, Row, is_larger_than, output
from sevenlink.calls.tap import current
from sevenlink.core import limits
from sevenlink.core.display import clip
from sevenlink.core.transcript import (
    OFFERED,
    UNREADABLE,
    Result,
    Transcript,
    last_reply,
    names_called,
    shows_every_call,
    turns,
    unfit,
)
from sevenlink.core.values import dumps, loads
from sevenlink.readers.bodies import form_of, read_body, total_tokens
from sevenlink.readers.files import too_deep
from sevenlink.readers.messages import read_messages
from sevenlink.readers.parts import json_within
from sevenlink.readers.replies import join_exchanges

_DECIMAL_COMMA = re.compile(r"0,\d+|\d+,(\d{1,2}|\d{4,})")  # 1,234 could be either


def answer_of(returned: Any, latency_ms: Any = None, *, is_turn: bool = False, is_checked: bool = False) -> Answer:
    """Convert a system's return value, a plain output or a `Result`, into the `Answer` to cache.

    If a `Result` has no output, the last reply in its messages is the output. Raise a CallError if the output,
    transcript or usage is invalid.

    The other arguments matter only for a `Result`:

    - `latency_ms` is a latency that was measured elsewhere, such as one in the dataset.
    - `is_turn` says that this is one turn of a conversation. An empty list of messages is then kept, because it shows
      that the turn called no tool.
    - `is_checked` says that the messages are already parsed JSON within the size limit.
    """
    if not isinstance(returned, Result):
        return Answer(output(returned))
    transcript = transcript_of(returned.messages, is_checked=is_checked)
    if returned.output is None and transcript and transcript[-1].get("unfit") == UNREADABLE:
        raise CallError("bad_transcript", f"the last reply is not known. {transcript[-1]['content']}")
    if is_turn and transcript:
        transcript[0].pop(OFFERED, None)  # a turn's messages are compared with those of earlier turns
    value = last_reply(transcript) if returned.output is None else returned.output
    details = details_of(transcript)._replace(latency_ms=amount("latency_ms", latency_ms))
    if is_turn and returned.messages is not None and not transcript:
        details = Details("[]")
    return Answer(output(value), None, None, None, *usage_of(returned), details.packed())


def usage_of(result: Result) -> tuple[int | None, int | None, float | None]:
    """Return the input tokens, output tokens and cost that a result reports, each None if it is not given."""
    read, written = amount("input_tokens", result.input_tokens), amount("output_tokens", result.output_tokens)
    cost = amount("cost", result.cost)
    return None if read is None else round(read), None if written is None else round(written), cost


def amount(name: str, given: Any) -> float | None:
    """Return a reported token count, cost or latency as a number, or None if it is None or "".

    It may be text, even with a decimal comma. Raise a CallError that names `name` if it is no number, negative or
    absurdly large.
    """
    if given is None or given == "":
        return None
    if isinstance(given, str) and _DECIMAL_COMMA.fullmatch(given.strip()):
        given = given.replace(",", ".")
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(given, bool) and 0 <= (number := float(given)) < 2**48:
            return number
    raise CallError("bad_usage", f"{name} must be a plain number that is not negative, not {clip(repr(given), 40)}")


def transcript_of(messages: Any, *, is_checked: bool = False) -> Transcript:
    """Convert a system's messages, which may be an SDK's objects, into a transcript. None or "" gives an empty list.

    `messages` may also be JSON text, or a provider's whole reply. Raise a CallError if they are unreadable or too
    large. `is_checked` says that they are already parsed JSON within the size limit, so that check is skipped.
    """
    if messages is None or messages == "":
        return []
    try:
        given = json_within(messages if is_checked else loads(_within_size(dumps(messages))))
        is_whole_reply = form_of(given) in ("openai_chat", "gemini")  # the others hold their messages plainly
        return read_body(given).messages if is_whole_reply else read_messages(given)
    except (TypeError, ValueError, RecursionError) as error:
        raise CallError("bad_transcript", f"the transcript cannot be read: {error}") from None


def details_of(transcript: Transcript) -> Details:
    """Return `Details` with a transcript's JSON and its counts of tool calls and turns.

    A count is None if the transcript may be incomplete. An empty transcript gives empty details, because it does not
    show that no tool was called. Raise a CallError if the transcript is too large or too deep.
    """
    if not transcript:
        return Details()
    try:
        text = _within_size(dumps(transcript))
    except ValueError as error:  # a number in the text of a call's arguments can be too large
        raise CallError("bad_transcript", f"the transcript cannot be read: {error}") from None
    if too_deep(transcript, text):
        raise CallError("bad_transcript", f"the transcript nests more than {limits.NESTING_DEPTH} levels deep")
    calls = len(names_called(transcript)) if shows_every_call(transcript) else None
    lacks_messages = UNREADABLE in [each["unfit"] for each in transcript if "unfit" in each]
    return Details(text, calls, None if lacks_messages else turns(transcript))


def _within_size(text: str) -> str:
    limit = limits.TRANSCRIPT_BYTES
    if is_larger_than(text, limit):
        raise CallError("transcript_too_large", f"the transcript is over the limit of {limit // limits.MB} MB")
    return text


def with_seen_calls(answer: Answer) -> Answer:
    """Fill in the token counts and the transcript that an answer lacks, from the model calls that its case made.

    Tokens are filled in only if both counts are absent, and a transcript that is too large is left out. In a
    conversation, only the calls of the latest turn count. The running case notes what was filled in, for `with_gap`.
    """
    case = current.get()
    if case and case.unmetered_call and (answer.input_tokens, answer.output_tokens, answer.cost) == (None, None, None):
        case.note_no_usage_reported()
    answered = case.take_answered() if case and case.seen else []
    if case is None or not answered:
        return answer
    if answer.input_tokens is None and answer.output_tokens is None:
        calls = [each.call for each in answered if each.call]
        read, written = total_tokens([(call.input_tokens, call.output_tokens) for call in calls])
        answer, case.gave_usage = answer._replace(input_tokens=read, output_tokens=written), True
    if Details.unpacked(answer.details).messages is None:
        with suppress(CallError):  # a transcript over the limit is left out, and the output is still scored
            details = details_of(join_exchanges([each.exchange for each in answered if each.exchange]))
            answer, case.gave_messages = answer._replace(details=details.packed()), True
    return answer


def with_gap(row: Row, gap: str) -> Row:
    """Return a call's row, adjusted because Sevenlink may have missed some of the call's requests to models.

    Token counts that `with_seen_calls` filled in become None. A transcript that it filled in is marked as incomplete,
    with the text `gap` as the reason, and the count of tool calls becomes None. Values that the system reported itself
    are not changed.
    """
    seen, details = ModelCalls.unpacked(row.model_calls), Details.unpacked(row.details)
    if seen.gave_usage:
        row = row._replace(input_tokens=None, output_tokens=None)
    if seen.gave_messages and details.messages:
        marked = Details()
        with suppress(CallError):
            marked = details_of([*loads(details.messages), unfit(gap)])
        row = row._replace(details=details._replace(messages=marked.messages, tool_calls=None).packed())
    return row
