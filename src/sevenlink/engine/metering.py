"""Count what model calls spend. A live call counts as it ends, and a replayed one only as a saving."""

from sevenlink.calls.model_calls import ModelCall, tokens_of
from sevenlink.engine.state import RunState


def meter(state: RunState, call: ModelCall) -> None:
    """Count one live call and its tokens, even if its case goes on to fail or never ends."""
    state.count_model_calls(made=1)
    if call.input_tokens or call.output_tokens:
        state.add_usage(call.party, input_tokens=call.input_tokens or 0, output_tokens=call.output_tokens or 0)


def settle(
    state: RunState, party: str, reported: tuple[int | None, int | None, float | None], calls: list[ModelCall]
) -> None:
    """Count what an answer reports beyond the model calls that were seen, and its cost.

    The cost is split by tokens between live and replayed calls.
    """
    read, written, cost = reported[0] or 0, reported[1] or 0, reported[2] or 0
    replayed = [call for call in calls if call.is_replayed]
    if replayed:
        saved, total = sum(tokens_of(replayed)), max(read + written, sum(tokens_of(calls)))
        saved_cost = cost * (saved / total if total else len(replayed) / len(calls))
        state.count_model_calls(replayed=len(replayed))
        state.add_replayed(party, saved, saved_cost)
        cost -= saved_cost
    if calls:
        seen_read, seen_written = tokens_of(calls)
        read, written = max(read - seen_read, 0), max(written - seen_written, 0)
    if read or written or cost:
        state.add_usage(party, input_tokens=read, output_tokens=written, cost=cost)
