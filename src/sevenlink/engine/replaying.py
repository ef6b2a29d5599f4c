"""Give a batch of calls the stored replies of models that its cases can use."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from sevenlink.calls.replay import Replay, ReplayTerms, StoredReply, short_key
from sevenlink.calls.stage import Args
from sevenlink.engine.spool import Spool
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
