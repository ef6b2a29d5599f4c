"""Give a batch of calls the stored replies of models that its cases can use, and count what its model calls spend."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from sevenlink.calls.model_calls import ModelCall, tokens_of
from sevenlink.calls.replay import Replay, ReplayTerms, StoredReply, short_key
from sevenlink.calls.stage import Args
from sevenlink.engine.spool import Spool
from sevenlink.engine.state import RunState
from sevenlink.store.replies import Replies

_GROUP_S = 86_400  # how much older than `not_before` a reply of the run's own group is looked for


class Replaying(NamedTuple):
    """The terms on which a stage's model calls are replayed, and the digest of the conditions that it runs under."""

    terms: ReplayTerms
    conditions: Callable[[], str | None] | None = None


def open_replay(
    replies: Replies, replaying: Replaying, run_id: str, stage: str, jobs: Iterable[Args], *, of_system: bool
) -> Replay:
    """Load the newest stored replies for these jobs. Beyond a bounded size, they wait in a temporary file."""
    terms, conditions = replaying.terms, cache(replaying.conditions or (lambda: None))
    spool, numbers = Spool(StoredReply._make), dict[bytes, int]()

    def case_key(args: Args) -> bytes:
        # A system's case is its input and its draw, whatever an earlier stage has handed to this one.
        return short_key(*(part.encode() for part in (stage, *(args[:2] if of_system else args))))

    def stored(key: bytes) -> StoredReply | None:
        return spool.get(numbers[key]) if key in numbers else None

    names = replies.names_since(terms.not_before - (_GROUP_S if terms.group else 0))
    cases = set(map(case_key, jobs)) if names else set()
    for name in names:
        for reply in replies.read(name, cases):
            if reply.key not in numbers:
                numbers[reply.key] = len(spool)
                spool.append(reply._replace(said=None), len(reply.body) + len(reply.arrivals))
    if numbers:
        conditions()  # now, so that hashing the project counts in no case's latency
    return Replay(terms, run_id, case_key, stored, conditions, is_empty=not numbers)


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
