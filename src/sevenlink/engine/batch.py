"""One stage's answers for many cases: from the case cache where it has them, and by calling where it has not."""

import hashlib
import time
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from importlib import import_module
from typing import Any

from pydantic import ConfigDict, Field

from sevenlink.calls.details import Details
from sevenlink.calls.pause import Pause
from sevenlink.calls.pool import PROBE, Pool, Retry
from sevenlink.calls.stage import NOT_RUN, Args, Row, Stage, without_quotes
from sevenlink.core.limits import MB
from sevenlink.core.model import Model
from sevenlink.core.remembered import Remembered
from sevenlink.core.secrets import any_known, holds_secret
from sevenlink.engine.segment_traces import SegmentTraces
from sevenlink.engine.spool import Spool
from sevenlink.engine.state import Progress, RunState
from sevenlink.store import case_cache
from sevenlink.store.objects import Store
from sevenlink.store.segments import Segment, Segments, key_starts
from sevenlink.suite.models import Budget, Concurrency, Suite
from sevenlink.usercode import tracing
from sevenlink.usercode.case_files import current_call

_FLUSH_S, _FLUSH_BYTES, _FLUSH_ROWS = 2.5, 16 * MB, 50_000
_LOOKED_AT = 3  # segments and rows per job, after which our own quick code is quicker to run than to look up
_NOT_RUN = Row(code=NOT_RUN, error="the run stopped before this call")


def key_of(args: Args) -> bytes:
    return hashlib.blake2b("\0".join(args).encode(), digest_size=16).digest()


def _score_key(stage: Stage, *args: str) -> bytes:
    """Users' code may look for a credential, so what holds one is not scored as it was while that was none."""
    is_marked = stage.code and any(map(holds_secret, args))
    return key_of((*args, f"holds a secret {stage.credentials}") if is_marked else args)


class CallLimits(Model):
    """The settings of a suite that say how calls are made, and change no answer."""

    model_config = ConfigDict(extra="ignore")  # so that it can be read from a stored suite

    seed: int = 0  # of the order of the calls
    concurrency: Concurrency = Field(default_factory=Concurrency)
    retry: Retry = Field(default_factory=Retry)
    budget: Budget = Field(default_factory=Budget)

    @classmethod
    def of(cls, suite: Suite) -> "CallLimits":
        return cls.model_construct(**{name: getattr(suite, name) for name in cls.model_fields})


@dataclass(frozen=True)
class CallContext:
    """Whose calls these are, where they are cached, and within which limits they are made."""

    store: Store
    run_id: str
    suite: str
    limits: CallLimits
    state: RunState
    _: KW_ONLY
    remote_not_before: float = 0  # earlier outputs of code that reaches beyond its process are too old
    is_checking: bool = False  # a spot check's calls neither come from the cache nor go there


class Batch:
    """Iterating gives a row per job, in the jobs' order. Equal jobs share one call; a job of None gets none."""

    def __init__(self, context: CallContext, link: str, name: str, stage: Stage, jobs: Iterable[Args | None]) -> None:
        self.context, self.state, self.link, self.name, self.stage = context, context.state, link, name, stage
        self.party = "system" if link == "observe" else "judge"
        self.numbers: dict[bytes, int] = {}
        self.args, self.rows, self._order = Spool(), Spool(Row._make), array("q")
        self.with_secrets: set[int] = set()  # the jobs that hold one
        may_hold_secrets = any_known()
        numbers, add, remembered = self.numbers, self._order.append, Remembered(partial(_score_key, stage))
        key = remembered.__getitem__ if link == "measure" else key_of  # a system's jobs all differ
        for job in jobs:
            if job is None:
                add(-1)
                continue
            add(number := numbers.setdefault(key(job), new := len(numbers)))
            if number == new:
                self.args.append(job, sum(map(len, job)))
                if may_hold_secrets and any(map(holds_secret, job)):
                    self.with_secrets.add(number)
        self.keys = list(self.numbers)
        self.rows.reserve(len(self.keys))
        self.traces: tracing.Traces = {}
        self.errors: Counter[tuple[str, str]] = Counter()
        self.answered = self.reused = self.made = self.retries = 0
        self.oldest: int | None = None  # when the oldest reused answer was made
        self.seen: set[str] = set()  # the segments that have been read
        self.outage, self.pause = False, Pause()
        self._segments = Segments(context.store, stage.scope, self.state.warn)
        self._reused_from, self._started = Counter[str | None](), time.time()

    def __iter__(self) -> Iterator[Row]:
        get = self.rows.get
        return ((number >= 0 and get(number)) or _NOT_RUN for number in self._order)

    def calls(self) -> Iterator[Row]:
        """A row per finished call, however many jobs share it."""
        return filter(None, map(self.rows.get, range(len(self.keys))))

    @property
    def whole(self) -> bool:
        return self.answered == len(self.keys)

    def pending(self) -> list[int]:
        return [] if self.whole else self.rows.absent()

    def origins(self) -> dict[str, Any]:
        """How many answers each run made, and when the oldest was made."""
        runs = self._reused_from + Counter({self.context.run_id: self.answered - self.reused})
        return {"runs": dict(runs), "oldest": self.oldest / 1000 if self.oldest else self._started}

    def load(self, not_before: float = 0, *, own: bool = False) -> None:
        """Take stored answers whose traces still hold or, with `own`, all that this run's shards have stored."""
        code, wanted, looked_at = self.stage.code, None, 0
        traces = SegmentTraces(self._segments, code.root) if code and not own else None
        for segment in self._segments.newest_first(not_before, self.context.run_id if own else None, self.seen):
            if own:
                self._take_own(segment)
            else:
                if wanted is None:
                    wanted = set(key_starts(b"".join(self.keys))) if self.keys else set()
                if found := segment.count_of(wanted):
                    rows = segment.rows(wanted if found * 2 < segment.size > 1000 else None)
                    taken = (
                        self._take_sound(segment, rows, traces, not_before) if traces else self._take(rows, not_before)
                    )
                    if taken and not self.whole:
                        wanted.difference_update(key_starts(b"".join(taken)))
                looked_at += segment.size
            is_enough = len(self.seen) >= _LOOKED_AT and looked_at >= _LOOKED_AT * len(self.keys)
            if self.whole or (is_enough and self.stage.timeout_s is None):
                return

    def take_made(self, earlier: "Batch") -> None:
        """Take the answers and errors of this run's own calls from an earlier batch. They are paid for already."""
        for key, theirs in earlier.numbers.items():
            number, row = self.numbers.get(key), earlier.rows.get(theirs)
            if number is not None and row and row.run_id == self.context.run_id:
                self._keep(number, row)
        if self.made:
            self.traces |= earlier.traces

    def _take_own(self, segment: Segment) -> None:
        for stored in segment.rows():
            if (number := self.numbers.get(stored[0])) is not None and not self.rows.has(number):
                self._keep(number, row := Row._make(stored[1:]))
                self.spend(row)
        self.traces |= segment.traces

    def _take_sound(
        self, segment: Segment, rows: Iterable[tuple[Any, ...]], traces: SegmentTraces, not_before: float
    ) -> list[bytes]:
        """Of users' code: the rows that no change has touched, and that are not too old."""
        standing, stale = traces.standing(segment), self.state.stale[self.link]
        if not standing.is_complete:
            stale.add(tracing.INCOMPLETE)
            return []
        if standing.changed:
            stale.update(tracing.reasons(standing.changed))
            if not (edited := standing.edited_case_files()):
                return []
            spared = segment.with_own_file & self.numbers.keys()
            rows = (row for row in rows if row[0] in spared and not edited.any_in(self.args.get(self.numbers[row[0]])))
        if standing.remote and self.link == "observe":
            not_before = max(not_before, self.context.remote_not_before)
        if taken := self._take(rows, not_before):
            self.traces |= traces.take(segment)
        return taken

    def _take(self, rows: Iterable[tuple[Any, ...]], not_before: float) -> list[bytes]:
        """Returns the keys of those that were reused."""
        number_of, has, put, taken = self.numbers.get, self.rows.has, self.rows.put, []
        oldest_ms, runs = int(not_before * 1000), []
        for stored in rows:
            if (number := number_of(stored[0])) is None or has(number):
                continue
            row = Row._make(stored[1:])
            if row.error is None and (made_at := row.made_at or 0) >= oldest_ms:
                put(number, row, row.characters())
                taken.append(stored[0])
                runs.append(row.run_id)
                if self.oldest is None or made_at < self.oldest:
                    self.oldest = made_at
                if (
                    (row.input_tokens or row.output_tokens or row.cost)
                    and self.stage.paid
                    and row.run_id != self.context.run_id
                ):
                    tokens = (row.input_tokens or 0) + (row.output_tokens or 0)
                    self.state.add_usage(self.party, saved_tokens=tokens, saved_cost=self.cost(row) or 0)
        self._reused_from.update(runs)
        self.answered += len(taken)
        self.reused += len(taken)
        return taken

    def _keep(self, number: int, row: Row) -> int:
        """Take a row that this run made. Returns how long its texts are."""
        self.rows.put(number, row, size := row.characters())
        self.made += 1
        if row.error is None:
            self.answered += 1
        else:  # kept for naming an outage, which a few errors do
            self.errors[(row.code or "", row.error) if len(self.errors) < PROBE else ("error", "")] += 1
        return size

    def cost(self, row: Row) -> float | None:
        return self.stage.price.of(row.input_tokens, row.output_tokens) if self.stage.price else row.cost

    def spend(self, row: Row) -> None:
        usage = {self.party: (row.input_tokens, row.output_tokens, self.cost(row))}
        if row.details and self.stage.deadlines is not None:
            usage["simulated_user"] = Details.unpacked(row.details).user_usage
        for party, (read, written, cost) in usage.items():
            if read or written or cost:
                self.state.add_usage(party, input_tokens=read or 0, output_tokens=written or 0, cost=cost or 0)

    def left(self) -> dict[str, float]:
        """What remains of each declared budget."""
        spent = self.state.spent()
        return {name: limit - spent[name] for name, limit in self.context.limits.budget if limit is not None}

    def within_budget(self) -> bool:
        return not self.stage.paid or all(amount > 0 for amount in self.left().values())

    def call(self, todo: Sequence[int], concurrency: int, *, shard: bool = False) -> None:
        """Make these calls, and get their rows to the store every few seconds. Only a shard stores errors."""
        limits = self.context.limits
        pool = Pool(
            self.stage,
            todo,
            self._announced_args if self.stage.code else self.args.get,
            run_id=self.context.run_id,
            concurrency=concurrency,
            retry=limits.retry,
            probing=self.stage.paid and not self.answered and not shard,
            may_call=self.within_budget if limits.budget.settings() else lambda: True,
            spend=self.spend,
            pause=self.pause,
        )
        unsaved: list[tuple[Any, ...]] = []
        first = self.made
        size, counted, due, ticks = 0, self.made, time.monotonic() + _FLUSH_S, pool.ticks()
        try:
            for finished in ticks:
                for number, row in finished:
                    if self.link == "measure" and (self.stage.reads_secret or number in self.with_secrets):
                        row = without_quotes(row)
                    size += self._keep(number, row)
                    if shard or row.error is None:
                        unsaved.append((self.keys[number], *row))
                self.report(pool.retries)
                if self.state.halt:
                    break
                if self.stage.paid and not self.stage.code and self.made - first >= len(todo) - concurrency:
                    import_module("sevenlink.stats")  # which takes about as long as the last remote calls do
                if time.monotonic() > due or size > _FLUSH_BYTES or len(unsaved) > _FLUSH_ROWS:
                    self._save(unsaved, self.made - counted)
                    unsaved, size, counted, due = [], 0, self.made, time.monotonic() + _FLUSH_S
        finally:
            ticks.close()
        self._save(unsaved, self.made - counted)
        self.outage, self.retries = pool.outage, self.retries + pool.retries

    def _announced_args(self, number: int) -> Args:
        """A worker asks for these just before its call, so the tracer can tell which call reads a file."""
        args: Args = self.args.get(number)
        current_call.set((self.keys[number], args))
        return args

    def report(self, retries: int = 0) -> None:
        total = len(self.keys) - self.reused
        self.state.report(Progress(self.name, self.made, total, self.errors.total(), self.retries + retries))

    def _save(self, rows: list[tuple[Any, ...]], made: int) -> None:
        code, traces = self.stage.code, tracing.Traces()
        if code:
            self.traces |= (traces := code.traces())
        if rows and not self.context.is_checking:
            self._segments.write(self.context.run_id, rows, traces, code.tracer.with_own_file if code else ())
        if made and self.stage.paid and self.stage.counted:
            case_cache.count_calls(self.context.store, self.context.suite, self.context.run_id, made)

    def commonest_error(self) -> str:
        (kind, message), _ = self.errors.most_common(1)[0]
        return f"{kind}: {message}"
