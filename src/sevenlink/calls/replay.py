"""Stored replies of models: which of them a stage may use, and how one is played back at its first speed."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sevenlink.calls.model_requests import Address, is_vendor_host
from sevenlink.calls.stage import Args
from sevenlink.core.values import loads


class StoredReply(NamedTuple):
    """A model's reply with its timing. The request is stored only as part of the digest `key`."""

    key: bytes
    case: bytes
    made_at: int  # milliseconds since 1970
    run_id: str
    group: str | None  # the `reply_group` of the run that stored it
    body: str
    headers: str = "[]"  # JSON
    # JSON: the share of the body that had arrived, and the seconds since the request. The first is for the headers.
    arrivals: str = "[]"
    said: str | None = None  # the text of a stream in one piece, in which secrets and `erase` can be searched for

    @property
    def name(self) -> str:
        """Return a name that differs from that of an earlier or later reply to the same request."""
        return f"{self.key.hex()[:16]}.{self.made_at}"

    def pieces(self) -> Iterator[tuple[bytes, float]]:
        """Yield each piece of the body with the time at which it arrived. The first, for the headers, is empty."""
        content, start = self.body.encode(), 0
        for share, seconds in loads(self.arrivals):
            end = round(share * len(content))
            yield content[start:end], seconds
            start = end


@dataclass(frozen=True)
class ReplayTerms:
    """Which stored replies one stage of a run may use."""

    hosts: tuple[tuple[str, int | None], ...] = ()  # besides those of vendors
    is_on: bool = True
    is_for_any_address: bool = False
    not_before: float = 0
    group: str | None = None  # replies of this group serve at any address and any age
    group_version: str | None = None  # in a group, it stands for each side's own `version`
    is_instant: bool = False

    def covers(self, address: Address) -> bool:
        is_listed = address in self.hosts or (address[0], None) in self.hosts
        return self.is_on and (self.is_for_any_address or is_listed or is_vendor_host(address[0]))


def short_key(*parts: bytes) -> bytes:
    return hashlib.blake2b(b"\0".join(parts), digest_size=16).digest()


@dataclass
class Replay:
    """The stored replies that one batch of calls can use, and the new ones that have yet to be stored."""

    terms: ReplayTerms
    run_id: str
    case_key: Callable[[Args], bytes]
    stored: Callable[[bytes], StoredReply | None]
    # A digest of all that is known to bear on the stage's code, or None if that is unknown. It is slow only once.
    conditions: Callable[[], str | None]
    is_empty: bool
    unsaved: deque[StoredReply] = field(default_factory=deque)
    unsaved_timings: deque[StoredReply] = field(default_factory=deque)
    may_hurry: bool = True

    def find(self, key: bytes, address: Address) -> StoredReply | None:
        reply, terms = self.stored(key), self.terms
        if reply is None or (terms.group and reply.group == terms.group):
            return reply
        return reply if terms.covers(address) and reply.made_at >= terms.not_before * 1000 else None

    def timing_key(self, case: bytes) -> bytes | None:
        """Return the key under which a case's timing is stored for the present conditions."""
        conditions = self.conditions()
        return None if conditions is None else short_key(case, conditions.encode())

    def timing(self, case: bytes) -> tuple[str, dict[str, float]] | None:
        """Return what happened when this case last ran at true speed under the same conditions, or None.

        That is the digest of its answer and, by each reply's name in order, the seconds that the reply added.
        """
        key = self.timing_key(case) if self.may_hurry and not self.is_empty else None
        found = self.stored(key) if key else None
        return None if found is None else tuple(loads(found.body))

    def take_unsaved(self) -> list[StoredReply]:
        replies = [self.unsaved.popleft() for _ in range(len(self.unsaved))]
        for timing in [self.unsaved_timings.popleft() for _ in range(len(self.unsaved_timings))]:
            key = self.timing_key(timing.case)
            replies += [timing._replace(key=key)] if key else []
        return replies
