"""Gives users' code that reports no messages or usage those of the model calls that it was seen to make."""

from contextlib import suppress

from sevenlink.calls.model_calls import ModelCalls
from sevenlink.calls.stage import Answer, CallError, Details, Row
from sevenlink.calls.tap import current
from sevenlink.core.transcript import unfit
from sevenlink.core.values import loads
from sevenlink.readers.exchanges import join_exchanges
from sevenlink.systems.results import details_of


def with_seen_calls(answer: Answer) -> Answer:
    """Complete the answer of the running call, or of its latest turn, from the model calls that it made."""
    case = current.get()
    answered = case.take_answered() if case and case.seen else []
    if case is None or not answered:
        return answer
    if answer.input_tokens is None and answer.output_tokens is None:
        counts = zip(*((each.call.input_tokens, each.call.output_tokens) for each in answered if each.call))
        read, written = (None if None in each else sum(each) for each in counts)
        answer, case.gave_usage = answer._replace(input_tokens=read, output_tokens=written), True
    if Details.unpacked(answer.details).messages is None:
        with suppress(CallError):  # a transcript over the limit is left out, and the output is still scored
            details = details_of(join_exchanges([each.exchange for each in answered if each.exchange]))
            answer, case.gave_messages = answer._replace(details=details.packed()), True
    return answer


def with_gap(row: Row, gap: str) -> Row:
    """Return a row whose model calls may not all have been seen. What it took from them no longer counts as whole."""
    seen, details = ModelCalls.unpacked(row.model_calls), Details.unpacked(row.details)
    if seen.gave_usage:
        row = row._replace(input_tokens=None, output_tokens=None)
    if seen.gave_messages and details.messages:
        marked = Details()
        with suppress(CallError):
            marked = details_of([*loads(details.messages), unfit(gap)])
        row = row._replace(details=details._replace(messages=marked.messages, tool_calls=None).packed())
    return row
