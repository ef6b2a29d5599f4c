"""Keeps the state of the model calls that `seam.py` intercepts.

There is a `Tap` for each batch of calls, and a `CaseCalls` for each attempt at a case. Whether a refused request is
sent again is decided in `retries.py`.
"""

import hashlib
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING

from sevenlink.calls.model_calls import ModelCall, ModelCalls, tokens_of
from sevenlink.calls.pacing import Pace
from sevenlink.calls.replay import Address, Replay, StoredReply, is_known_model, is_vendor_host, short_key
from sevenlink.calls.stage import Args, Row, Stage
from sevenlink.core.values import dumps
from sevenlink.usercode.footprint import BACKEND, SERVICE

if TYPE_CHECKING:
    from sevenlink.calls.retries import Pause, Retry
    from sevenlink.readers.replies import Exchange


OURS = "sevenlink"  # the extension that marks a request of Sevenlink's own client

NO_CASE = (
    "a model request came from a thread or task that belongs to no one case. Use a ThreadPoolExecutor or asyncio, and "
    "wait for the result"
)
STARTED_PROCESS = "the code started a process, whose model calls cannot be seen"

current: ContextVar["CaseCalls | None"] = ContextVar("sevenlink_case", default=None)


@dataclass(eq=False)
class Tap:
    """Holds what all model requests of one batch of calls share: stored replies, rate limits and the count of usage.

    It also records in `gap` why some model calls of the batch may not have been seen.
    """

    stage: Stage
    party: str
    retry: "Retry"
    pause: "Pause"
    paces: dict[Address, Pace]  # shared by the whole run
    meter: Callable[[ModelCall], None]  # takes each live call as it ends
    replay: Replay | None = None
    gap: str | None = None  # why some model call may be missing from its case
    uncounted: str | None = None  # how users' code surely called a model whose usage was neither seen nor reported
    is_closed: bool = False
    model_addresses: set[Address] = field(default_factory=set)
    other_connections: set[Address] = field(default_factory=set)  # those that were not made through httpx
    has_other_service: bool = False  # a case used the network, other than to ask a model through httpx

    def pace_of(self, address: Address) -> Pace:
        return self.paces.get(address) or self.paces.setdefault(address, Pace(8 * self.retry.initial_wait_s))

    def admission_wait_s(self) -> float:
        """Return the seconds to delay the start of a case, or 0 if no request is waiting for a rate limit.

        Waiting before the case starts is better, because that wait counts against no time-out in the user's own code.
        """
        return max((pace.gap_s() / 2 + 0.005 for pace in list(self.paces.values()) if pace.waiting), default=0)

    def note_gap(self, why: str) -> None:
        if self.stage.code and self.gap in (None, STARTED_PROCESS):
            self.gap = why

    def check_connections(self) -> None:
        """Record what the network connections of the user's code so far imply.

        If the code reached a model's address without httpx, set `gap`, since those model calls were not seen. If it
        called anything but a vendor's model or a host listed in `system.replay`, mark the code as depending on an
        outside service.
        """
        hosts = self.replay.terms.hosts if self.replay else ()
        are_models_known = all(is_known_model(each, hosts) for each in self.model_addresses.copy())
        if self.stage.code and (self.has_other_service or not are_models_known):
            self.stage.code.watcher.note_unseen(BACKEND if self.has_other_service else SERVICE)
        listed = {(host, port or 443) for host, port in hosts}
        for host, port in sorted(self.other_connections.copy()):
            if (host, port) in self.model_addresses or (host, port) in listed or is_vendor_host(host):
                self.note_gap(f"a connection to {host} did not go through httpx, so its model calls cannot be seen")


@dataclass(eq=False)
class Seen:
    """One model request that a case was seen to make. `exchange` and `call` are set once its reply has been read."""

    party: str
    key: bytes
    generation: int  # one more than the highest generation of the requests that had ended when this one began
    started: float
    ended: float | None = None
    exchange: "Exchange | None" = None
    call: ModelCall | None = None
    reply: StoredReply | None = None  # if it was replayed, or can be
    read_so_far: Callable[[], None] | None = None  # ends a reply that the code has left open


class CaseCalls:
    """Collects the model requests of one attempt at one case. They may come from several threads and tasks."""

    # These defaults are class attributes for speed: an object is made for every call, and most calls change none.
    is_open, is_abandoned, in_flight = True, False, 0
    held_s = 0.0  # the time for which a rate limit held all of its requests back
    skipped_s = 0.0  # the time that instant replies would have taken
    gave_messages = gave_usage = has_failed_request = left_429_to_pool = _is_hurried = False
    unmetered_call: str | None = None  # how the case surely called a model whose reply could not be read
    is_cached = False  # the headers of a reply said that it came from a cache
    service_reply_ids: tuple[str, ...] = ()  # digests of the ids of the model replies that an `http` system passed on
    _failed_keys = frozenset[bytes]()
    _case, _held_until, _reported = b"", 0.0, 0
    _timing: tuple[str, dict[str, float]] = ("", {})

    def __init__(self, tap: Tap, args: Args | None, earlier: "CaseCalls | None" = None) -> None:
        self.tap, self.args, self.party = tap, args, tap.party
        self.seen: list[Seen] = []
        self.made: dict[bytes, StoredReply] = earlier.made if earlier else {}
        # A retry after a failed request gets the same replies again. After any other fault, it draws new ones.
        is_continued = earlier is not None and not earlier.has_failed_request and not earlier._is_hurried
        self._taken: set[bytes] = earlier._taken if earlier and is_continued else set()
        self._lock = threading.Lock()

    def begin(self, digest: bytes) -> Seen:
        """Add a model request with this digest to the case's requests, and return the new `Seen` for it.

        `Seen.key` is the cache key for the reply. If a case sends the same request twice, the two get different keys.
        """
        replay = self.tap.replay
        with self._lock:
            if replay and self.args and not self._case:
                self._case = replay.case_key(self.args)
                self._timing = replay.timing(self._case) or self._timing
            keys = (short_key(self._case, digest, b"%d" % number) for number in count())
            key = next(key for key in keys if key not in self._taken)
            self._taken.add(key)
            generation = 1 + max((each.generation for each in self.seen if each.ended), default=0)
            self.seen.append(Seen(self.party, key, generation, time.monotonic()))
            return self.seen[-1]

    def note_unmetered_call(self, how: str) -> None:
        """Record that the case made a model call whose reply, and so whose token usage, Sevenlink cannot read.

        `how` describes the call to the user. The batch's list of model calls is marked as incomplete. For a judge,
        `note_no_usage_reported` is called at once. For a system it is not, because the system may still report usage.
        """
        self.unmetered_call = how
        self.tap.note_gap(how)
        if self.tap.party == "judge":
            self.note_no_usage_reported()

    def note_no_usage_reported(self) -> None:
        """Set `tap.uncounted` if the case made a model call that the budget cannot count.

        Call this when the user's code has returned no token counts or cost. It has an effect only if that code also
        made a model call whose reply Sevenlink could not read. It has none for a stage with `reports_usage`, whose code
        returns the model's reply to Sevenlink.
        """
        if self.unmetered_call and self.tap.stage.code and not self.tap.stage.reports_usage:
            self.tap.uncounted = self.unmetered_call

    def failed(self, seen: Seen) -> None:
        """Mark a request as failed and free its key, so that the reply to the client's retry gets that key."""
        self.has_failed_request, seen.ended = True, time.monotonic()
        self._taken.discard(seen.key)
        self._failed_keys |= {seen.key}

    def keep(self, seen: Seen, body: str, headers: str, arrivals: str, said: str | None) -> None:
        replay = self.tap.replay
        assert replay
        made = (time.time_ns() // 10**6, replay.run_id, replay.terms.group)
        seen.reply = self.made[seen.key] = StoredReply(seen.key, self._case, *made, body, headers, arrivals, said)
        if self.tap.party == "system":  # an evaluator's replies wait until it has given a score
            replay.unsaved.append(seen.reply)

    def hurry(self, reply: StoredReply, takes_s: float) -> bool:
        """Return whether a stored reply can be replayed without waiting. If so, add the skipped wait to `skipped_s`.

        The wait can be skipped if an earlier run of the same code measured how long this reply delayed the case. If the
        run asks for instant replay, the wait is skipped even without a measurement. It is then taken to be `takes_s`,
        the reply's full duration.
        """
        assert self.tap.replay
        added_s = self._timing[1].get(reply.name, takes_s if self.tap.replay.terms.is_instant else None)
        if added_s is not None:
            with self._lock:
                self._is_hurried, self.skipped_s = True, self.skipped_s + added_s
        return added_s is not None

    def count_in_flight(self, change: int) -> None:
        with self._lock:
            self.in_flight += change

    def was_held(self, since: float) -> None:
        """Add the time since `since` to `held_s`, the time that the case has lost to rate limits.

        Nothing is added while another request of the case is in flight, and overlapping waits count once.
        """
        with self._lock:
            now = time.monotonic()
            self.held_s += 0 if self.in_flight else now - max(since, self._held_until)
            self._held_until = now

    def _in_order(self, seen: list[Seen]) -> list[Seen]:
        """Return the answered requests in `seen`, in an order that is the same from run to run.

        Requests are sorted by when they began, but those that ran in parallel are sorted by key. Skipping the waits for
        replies can change when requests begin. So if waits were skipped, the order is taken from the stored timing.
        """
        places = {name: place for place, name in enumerate(self._timing[1])} if self._is_hurried else {}
        answered = (each for each in seen if each.call)
        return sorted(
            answered, key=lambda each: (places.get(each.reply.name if each.reply else "", 0), each.generation, each.key)
        )

    def take_answered(self) -> list[Seen]:
        """Return the answered model requests among those that the case began since the last call of this method.

        If the user's code has not read a reply to its end, the part read so far counts as the reply. Requests of a
        simulated user are left out.
        """
        seen, self._reported = self.seen[self._reported :], len(self.seen)
        for each in seen:
            if each.ended is None and each.read_so_far:
                each.read_so_far()
        return [each for each in self._in_order(seen) if each.party == self.tap.party]

    def abandoned(self, row: Row) -> Row:
        """Mark this attempt as timed out, and return its row with the model calls that it has made so far.

        Replies that arrive later are not stored, because replaying a slow reply would time the case out in every rerun.
        """
        self.is_abandoned = True
        calls = tuple(each.call for each in self._in_order(self.seen.copy()) if each.call)
        return row._replace(model_calls=ModelCalls(calls, self.tap.gap).packed()) if calls else row

    def close(self, row: Row) -> Row | None:
        """End this attempt, and return its row with the model calls that it made. None means that it must run again.

        The case's timing and a judge's replies are queued for the cache. A judge that is the user's own code gets its
        token counts from the model calls. If a system's replies were replayed, the row's `made_at` becomes the time of
        the oldest one.

        Skipping the waits for replayed replies may change a case's answer or requests. If they differ from those in the
        stored timing, return None, and stop skipping waits for the rest of the batch. But if the run asks for instant
        replay, return the row, marked as `is_hurried`.
        """
        self.is_open, tap = False, self.tap
        if not (self.seen or self.is_cached or self.service_reply_ids):
            return row
        self.take_answered()
        answered = self._in_order(self.seen)
        calls = tuple(each.call for each in answered if each.call)
        answer = hashlib.sha256(dumps([row.text, row.score, row.error]).encode()).hexdigest()[:16]
        names = [each.reply.name for each in answered if each.reply]
        is_complete = len(names) == len(self.seen) and row.error is None
        is_as_timed = is_complete and (answer, names) == (self._timing[0], list(self._timing[1]))
        if self._is_hurried and not is_as_timed and tap.replay and not tap.replay.terms.is_instant:
            tap.replay.may_hurry = False
            return None
        if names and is_complete and not self._is_hurried and not self.held_s and tap.replay:
            timing = dumps([answer, dict(zip(names, _added_times(answered)))])
            made_at = time.time_ns() // 10**6
            tap.replay.unsaved_timings.append(StoredReply(b"", self._case, made_at, tap.replay.run_id, None, timing))
        if tap.party == "judge" and tap.replay and row.error is None:
            tap.replay.unsaved.extend(each.reply for each in answered if each.reply and each.key in self.made)
        if tap.party == "judge" and tap.stage.code and calls:
            row = row._replace(input_tokens=tokens_of(calls)[0], output_tokens=tokens_of(calls)[1])
        tap.check_connections()
        replies = (message for each in answered if each.exchange for message in each.exchange.reply.messages)
        called_tools = any("tool_calls" in message for message in replies)
        is_hurried = self._is_hurried and not is_as_timed
        signs = (self.gave_messages, self.gave_usage, called_tools, is_hurried, self.is_cached, self.service_reply_ids)
        lacks_reply = self.has_failed_request and bool(self._failed_keys - self._taken)
        packed = ModelCalls(calls, tap.gap, *signs, lacks_reply).packed()
        # The answer is as old as its oldest reply, or reusing it would stretch `max_age`.
        replayed = (each.reply.made_at for each in answered if each.reply and each.call and each.call.is_replayed)
        made_at = min(replayed, default=row.made_at or 0) if tap.party == "system" else row.made_at or 0
        return row._replace(model_calls=packed, made_at=made_at)


def _added_times(answered: list[Seen]) -> list[float]:
    """Return the seconds by which each request lengthened the case. Time in which requests overlap counts once."""
    added, reached = {}, 0.0
    for each in sorted(answered, key=lambda each: each.started):
        ended = each.ended or each.started
        added[each], reached = round(max(ended - max(each.started, reached), 0), 6), max(reached, ended)
    return [added[each] for each in answered]


@contextmanager
def speaking(party: str) -> Iterator[None]:
    """Attribute the running case's model requests to `party`, such as the simulated user, inside the `with` block."""
    case = current.get()
    if case:
        case.party = party
    try:
        yield
    finally:
        if case:
            case.party = case.tap.party


def clock() -> float:
    """Return the monotonic time by which the running case's latency is measured.

    It leaves out waits for a rate limit, and includes the time that instantly replayed replies would have taken.
    """
    case = current.get()
    return time.monotonic() + (case.skipped_s - case.held_s if case else 0)
