"""Collect the answers to one stage's calls for many cases, from the per-case cache or by making the calls."""

import hashlib
import math
import time
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from operator import attrgetter
from typing import Any, NamedTuple

from sevenlink.calls.model_calls import ModelCalls
from sevenlink.calls.pool import PROBE, Pool
from sevenlink.calls.replay import Replay, ReplayTerms, StoredReply, short_key
from sevenlink.calls.retries import Pause
from sevenlink.calls.stage import NOT_RUN, Args, Row, Stage, without_quotes
from sevenlink.calls.tap import Tap
from sevenlink.core.limits import MB
from sevenlink.core.secrets import any_known, holds_secret
from sevenlink.core.values import Remembered, dumps
from sevenlink.engine.accounting import CallContext
from sevenlink.engine.accounting import CallLimits as CallLimits
from sevenlink.engine.spending import Spending
from sevenlink.engine.spool import Spool
from sevenlink.engine.state import Progress
from sevenlink.store.segments import Replies, Segment, Segments, key_starts
from sevenlink.usercode.footprint import Footprint

_GROUP_S = 86_400  # how much older than `not_before` a reply of the run's own group is looked for

_FLUSH_S, _FLUSH_BYTES, _FLUSH_ROWS = 2.5, 16 * MB, 50_000
_LOOKED_AT = 3  # cache files, and rows per job, after which a built-in stage is quicker to run than to look up
_new_hasher = hashlib.blake2b(digest_size=16).copy
_NOT_RUN = Row(code=NOT_RUN, error="the run stopped before this call")


class Replaying(NamedTuple):
    """The settings for answering a stage's model requests from stored replies (replay).

    `terms` says which replies may be used. `conditions` returns a digest of the stage's code and environment, or None
    if that is not known.
    """

    terms: ReplayTerms
    conditions: Callable[[], str | None] | None = None


def open_replay(
    replies: Replies, replaying: Replaying, run_id: str, stage: str, jobs: Iterable[Args], *, of_system: bool
) -> Replay:
    """Return a Replay that answers these calls' model requests with the newest stored reply to each.

    `jobs` are the calls' arguments, `replies` is where the replies are stored, and `replaying` says which may be used.
    `stage` is a text that identifies the stage, and `of_system` says that it is the system's and not an evaluator's.
    Replies that do not fit in memory are kept in a temporary file.
    """
    terms, conditions = replaying.terms, cache(replaying.conditions or (lambda: None))
    spool, numbers = Spool(StoredReply._make), dict[bytes, int]()

    def case_key(args: Args) -> bytes:
        # For the system, only the case's input and replicate count, and not what an earlier stage passed on.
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


def key_of(args: Args) -> bytes:
    hasher = _new_hasher()
    hasher.update("\0".join(args).encode())
    return hasher.digest()


def _score_key(stage: Stage, *args: str) -> bytes:
    """Return the cache key of one evaluator call.

    For users' evaluators, the key changes once the output is known to hold a secret. The output is then scored again,
    because the stored reason could quote the secret.
    """
    is_marked = stage.code and any(map(holds_secret, args))
    return key_of((*args, "holds a secret") if is_marked else args)


def _is_hurried(row: Row) -> bool:
    """Return whether the answer was made from stored model replies without their original delays, as `try` does.

    A run must not reuse such an answer, because it might have timed out at the true speed.
    """
    return ModelCalls.unpacked(row.model_calls).is_hurried


def _may_be_fallback(row: Row) -> bool:
    """Return whether the code answered although a model request failed. Like an error, such an answer is not reused."""
    return ModelCalls.unpacked(row.model_calls).lacks_reply


class Batch:
    """The calls of one stage, and their results. A job here is the arguments of one call.

    Iterating yields a row per job, in the jobs' order. Equal jobs share one call, and a job of None makes no call.
    """

    def __init__(self, context: CallContext, link: str, name: str, stage: Stage, jobs: Iterable[Args | None]) -> None:
        self.context, self.state, self.link, self.name, self.stage = context, context.state, link, name, stage
        self.party = "system" if link == "observe" else "judge"
        self.numbers: dict[bytes, int] = {}
        self.args, self.rows, self._order = Spool(), Spool(Row._make), array("q")
        numbers, add, remembered = self.numbers, self._order.append, Remembered(partial(_score_key, stage))
        key = remembered.__getitem__ if link == "measure" else key_of  # a system's jobs all differ
        for job in jobs:
            if job is None:
                add(-1)
                continue
            next_number = len(numbers)
            number = numbers.setdefault(key(job), next_number)
            add(number)
            if number == next_number:
                self.args.append(job, sum(map(len, job)))
        self.keys = list(self.numbers)
        self.rows.reserve(len(self.keys))
        self.footprint: Footprint | None = None  # what its answers depend on; None if only on the stage's settings
        self.errors: Counter[tuple[str, str]] = Counter()
        self.answered = self.reused = self.made = self.retries = 0
        self.fallbacks = 0  # the answers that were made although a model request failed
        self.oldest: int | None = None  # when the oldest reused answer was made
        self.seen: set[str] = set()  # the segments that have been read
        self.outage, self.pause = False, Pause()
        self.segments = Segments(context.store, stage.scope, self.state.warn)
        self.replaying: Replaying | None = None  # the terms on which its model calls are replayed
        self.replies = Replies(context.store, context.suite, self.party, self.state.warn)
        self.spending = Spending(context, stage, self.party)
        self._started, self._crashed_before = time.time(), set[int]()

    def __iter__(self) -> Iterator[Row]:
        get = self.rows.get
        return ((number >= 0 and get(number)) or _NOT_RUN for number in self._order)

    def calls(self) -> Iterator[Row]:
        """Yield one row for each finished call, even where several jobs share that call."""
        return filter(None, map(self.rows.get, range(len(self.keys))))

    @property
    def whole(self) -> bool:
        return self.answered == len(self.keys)

    @property
    def has_model_calls(self) -> bool:
        return self.stage.timeout_s is not None and any(map(attrgetter("model_calls"), self.calls()))

    @property
    def gap(self) -> str | None:
        """Return why some model calls made for the batch's answers may not have been intercepted, or None."""
        return self.footprint.gap if self.footprint else None

    def count_as_paid(self) -> None:
        """Mark the stage as one whose calls cost money. This is used once it has been seen to call a model."""
        self.stage = self.spending.stage = replace(self.stage, paid=True)

    def holds_secret(self, number: int) -> bool:
        """Return whether the arguments of the call with this number hold a value that is known to be a secret."""
        return any_known() and holds_secret("\0".join(self.args.get(number)))

    def pending(self) -> list[int]:
        return [] if self.whole else self.rows.absent()

    @property
    def opened(self) -> dict[str, str]:
        """Return the files that the calls read, with their digests. They are part of the stage's fingerprint."""
        return dict(sorted(self.footprint.opened.items())) if self.footprint else {}

    def final_footprint(self) -> dict[str, Any] | None:
        """Return the files, variables and packages that the answers depend on, and the time of the oldest answer.

        The result is a Footprint as a dictionary, or None for a stage whose answers depend only on its settings.
        """
        oldest = self.oldest / 1000 if self.oldest else self._started
        return vars(replace(self.footprint, oldest=oldest)) if self.footprint else None

    def load(self) -> None:
        """Load cached answers for a stage whose answers depend only on its settings, and so need no reuse check."""
        self.load_from(((each, None) for each in self.segments.newest_first(0, None, self.seen)), self.stage.not_before)

    def load_from(self, segments: Iterable[tuple[Segment, Footprint | None]], not_before: float) -> None:
        """Load answers made since `not_before` from these cache files (segments), until every job has an answer.

        Each file comes with a footprint, which says what its answers depend on, or with None. The footprint of each
        file that gave an answer is added to the batch's footprint.

        Loading stops early in two cases:
        - A call crashed in the run that wrote the next file, but the batch already has an answer to that call. The
          crash is then flaky, so that run's answers and older ones are not loaded.
        - The stage is a quick built-in one, and a few files have been searched.
        """
        wanted, read, looked_at, checked = None, 0, 0, None
        for segment, footprint in () if self.whole else segments:
            if footprint is not checked and (checked := footprint):
                numbers = (self.numbers.get(bytes.fromhex(key)) for key in checked.crashed)
                self._crashed_before.update(number for number in numbers if number is not None)
                if self.has_outlived_crash():
                    self._crashed_before.clear()
                    return
            if wanted is None:
                wanted = set(key_starts(b"".join(self.keys)))
            if found := segment.count_of(wanted):
                taken = self._take(segment.rows(wanted if found * 2 < segment.size > 1000 else None), not_before)
                if taken and self.footprint and footprint:
                    self.footprint.add(footprint)
                if taken and not self.whole:
                    wanted.difference_update(key_starts(b"".join(taken)))
            read, looked_at = read + 1, looked_at + segment.size
            is_enough = read >= _LOOKED_AT and looked_at >= _LOOKED_AT * len(self.keys)
            if self.whole or (is_enough and self.stage.timeout_s is None):
                return

    def has_outlived_crash(self) -> bool:
        """Return whether a call that crashed in an earlier run now has an answer, which shows a flaky crash."""
        return any((row := self.rows.get(number)) and row.error is None for number in self._crashed_before)

    def forget_reused(self, not_before: float) -> None:
        """Discard the answers reused from earlier runs, so that those calls are made again.

        This run's own answers are discarded too if they were made from model replies older than `not_before`.
        """
        for number in range(len(self.keys)):
            row = self.rows.get(number)
            if row and row.run_id != self.context.run_id:
                self.rows.remove(number)
                self.spending.count_saving(row, -1)
                self.answered, self.reused = self.answered - 1, self.reused - 1
            elif row and row.error is None and (row.made_at or 0) < int(not_before * 1000):
                self.rows.remove(number)
                self.answered, self.made = self.answered - 1, self.made - 1
        self.oldest = None
        self._crashed_before.clear()

    def load_own(self, since: float = 0) -> None:
        """Load the answers and errors that this run's cluster workers stored after `since`, and count their usage."""
        for segment in self.segments.newest_first(since, self.context.run_id, self.seen):
            for stored in segment.rows():
                if (number := self.numbers.get(stored[0])) is not None and not self.rows.has(number):
                    row = Row._make(stored[1:])
                    self._keep(number, row)
                    self.spending.spend(row, is_metered=False)
            if self.footprint:
                for footprint in self.segments.footprints([segment.footprint]):
                    self.footprint.add(Footprint(**footprint))

    def take_made(self, earlier: "Batch") -> None:
        """Copy the answers and errors of this run's own calls from an earlier batch. Their cost is already counted."""
        for key, theirs in earlier.numbers.items():
            number, row = self.numbers.get(key), earlier.rows.get(theirs)
            if number is not None and row and row.run_id == self.context.run_id:
                self._keep(number, row)
        if self.made and self.footprint and earlier.footprint:
            self.footprint.add(earlier.footprint)

    def _take(self, rows: Iterable[tuple[Any, ...]], not_before: float) -> list[bytes]:
        """Add the cached answers in `rows` that the batch lacks, if made since `not_before`. Return their keys.

        Rows that hold an error are skipped. An answer from an earlier run counts towards the run's savings.
        """
        number_of, has, put, taken = self.numbers.get, self.rows.has, self.rows.put, []
        oldest_ms = int(not_before * 1000)
        for stored in rows:
            if (number := number_of(stored[0])) is None or has(number):
                continue
            row = Row._make(stored[1:])
            is_answer = row.error is None and not (row.model_calls and _may_be_fallback(row))
            if is_answer and (made_at := row.made_at or 0) >= oldest_ms:
                put(number, row, row.characters())
                taken.append(stored[0])
                if self.oldest is None or made_at < self.oldest:
                    self.oldest = made_at
                if (row.input_tokens or row.output_tokens or row.cost) and row.run_id != self.context.run_id:
                    self.spending.count_saving(row, 1)
        self.answered += len(taken)
        self.reused += len(taken)
        return taken

    def _keep(self, number: int, row: Row) -> int:
        """Add a row that this run made to the batch and its counts. Return the length of the row's texts."""
        size = row.characters()
        self.rows.put(number, row, size)
        self.made += 1
        if row.model_calls and row.made_at and row.made_at < min(self.oldest or math.inf, self._started * 1000):
            self.oldest = row.made_at  # that of a replayed reply
        if row.error is None:
            self.answered += 1
            self.fallbacks += bool(row.model_calls and _may_be_fallback(row))
        else:  # only the first few distinct errors are kept, which is enough to describe an outage
            self.errors[(row.code or "", row.error) if len(self.errors) < PROBE else ("error", "")] += 1
        return size

    def call(self, todo: Sequence[int], concurrency: int, *, shard: bool = False) -> None:
        """Make the calls numbered in `todo`, add their results to the batch, and cache the answers every few seconds.

        Calling stops early at an outage, when the budget is spent, or when the run halts. It also stops when a stage
        that seemed free calls a model, so that the quota can be checked. A score's reason is withheld if the evaluator
        reads a secret or is given one.

        A cluster's worker passes `shard=True`. Errors are then stored as well as answers, and calling does not stop for
        an outage or for the quota.
        """
        limits, spending = self.context.limits, self.spending
        replay, has_budget = self._replay_for(todo), bool(limits.budget.settings())
        tap = Tap(self.stage, self.party, limits.retry, self.pause, self.state.paces, spending.meter, replay)
        spending.tap = tap
        pool = Pool(
            self.stage,
            todo,
            self.args.get,
            run_id=self.context.run_id,
            concurrency=concurrency,
            retry=limits.retry,
            probing=self.stage.paid and not self.answered and not shard,
            may_call=lambda: (not has_budget or spending.within_budget()) and (shard or not spending.awaits_quota),
            spend=spending.spend,
            tap=tap,
        )
        unsaved: list[tuple[Any, ...]] = []
        first = self.made
        size, counted, due, ticks = 0, self.made, time.monotonic() + _FLUSH_S, pool.ticks()
        try:
            for finished in ticks:
                tap.check_connections()
                # A row remembers that a model was asked, so that a run which reuses it knows its evaluator as a judge.
                unseen = spending.unseen and ModelCalls(gap=spending.unseen).packed()
                for number, row in finished:
                    if unseen and not row.model_calls:
                        row = row._replace(model_calls=unseen)
                    if self.link == "measure" and (self.stage.reads_secret or self.holds_secret(number)):
                        row = without_quotes(row)
                    size += self._keep(number, row)
                    if shard or (row.error is None and not (row.model_calls and _is_hurried(row))):
                        unsaved.append((self.keys[number], *row))
                self.report(pool.retries)
                if self.state.halt:
                    break
                if self.stage.paid and not self.stage.code and self.made - first >= len(todo) - concurrency:
                    import_module("sevenlink.stats")  # which takes about as long as the last remote calls do
                if time.monotonic() > due or size > _FLUSH_BYTES or len(unsaved) > _FLUSH_ROWS:
                    self._save(unsaved, self.made - counted, pool.crashed, tap)
                    unsaved, size, counted, due = [], 0, self.made, time.monotonic() + _FLUSH_S
        finally:
            ticks.close()
        self._save(unsaved, self.made - counted, pool.crashed, tap)
        self.outage, self.retries = pool.outage, self.retries + pool.retries

    def _replay_for(self, todo: Sequence[int]) -> Replay | None:
        if self.replaying is None:
            return None
        # Each side of a diagnosis gets new replies, or only the treatment could recover by chance.
        stage, jobs = dumps([self.name, self.stage.parts.get("diagnosis")]), map(self.args.get, todo)
        run_id, of_system = self.context.run_id, self.party == "system"
        return open_replay(self.replies, self.replaying, run_id, stage, jobs, of_system=of_system)

    def report(self, retries: int = 0) -> None:
        total = len(self.keys) - self.reused
        self.state.report(Progress(self.name, self.made, total, self.errors.total(), self.retries + retries))

    def _save(self, rows: list[tuple[Any, ...]], made: int, crashed: set[int], tap: Tap) -> None:
        if tap.replay:
            self.replies.write(self.context.run_id, tap.replay.take_unsaved())
        if self.footprint:
            self.footprint.gap = tap.gap or self.footprint.gap  # it holds for the rows that were saved before it too
            self.footprint.crashed = sorted(
                {*self.footprint.crashed, *(self.keys[job].hex() for job in crashed.copy())}
            )
            if self.stage.code:
                self.footprint.add(self.stage.code.footprint())
        if made or tap.gap:
            self.segments.write(self.context.run_id, rows, vars(self.footprint) if self.footprint else None)
        self.spending.count_calls(made)

    def commonest_error(self) -> str:
        (kind, message), _ = self.errors.most_common(1)[0]
        return f"{kind}: {message}"
