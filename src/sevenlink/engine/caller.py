"""The Caller answers calls from the per-case cache, and hands the remaining calls to an Executor."""

import random
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain, filterfalse
from typing import Any, Self

from sevenlink.calls.stage import Args, Stage
from sevenlink.engine.accounting import CallContext, CallLimits, check_quota
from sevenlink.engine.batch import Batch
from sevenlink.engine.job import Job
from sevenlink.engine.reuse import Reuse
from sevenlink.engine.state import RunState
from sevenlink.errors import ConfigError
from sevenlink.vocabulary import Status

_SHUFFLED_SINGLY, _NEIGHBOURS = 5000, 64


class Executor:
    """Makes calls in threads of this process. The subclass `ShardExecutor` makes them on a cluster."""

    def call(self, batch: Batch, todo: list[int], concurrency: int) -> None:
        batch.call(todo, concurrency)

    def recall(self, batch: Batch) -> None:
        """Fill a new batch with the results of calls that this run already made. Only `Remembering` does anything."""


class Remembering(Executor):
    """An executor that remembers its results, so that a run which repeats its links never makes a call twice.

    That includes calls that failed, and calls whose results could not be cached.
    """

    def __init__(self, executor: Executor) -> None:
        self._executor, self._last = executor, dict[tuple[str, str], Batch]()

    def call(self, batch: Batch, todo: list[int], concurrency: int) -> None:
        self._executor.call(batch, todo, concurrency)

    def recall(self, batch: Batch) -> None:
        if (earlier := self._last.get((batch.link, batch.name))) is not None:
            batch.take_made(earlier)
        self._last[batch.link, batch.name] = batch


class NoCalls(Executor):
    """An executor for dry runs. It makes no calls, so jobs that are not in the cache stay unanswered."""

    def call(self, batch: Batch, todo: list[int], concurrency: int) -> None:
        pass


@dataclass(frozen=True)
class Caller(CallContext):
    """Gets answers for a link: from the per-case cache where they may be reused, and otherwise from the executor."""

    executor: Executor = field(default_factory=Executor)
    reuse: Reuse | None = None  # needed only for stages whose answers depend on more than their settings

    @classmethod
    def of(cls, job: Job, state: RunState, executor: Executor) -> Self:
        return cls(job.cache, job.id, job.name, CallLimits.of(job.declared()), state, executor, Reuse(job, state))

    def is_current(self, link: str, stages: Mapping[str, Stage], marker: dict[str, Any]) -> bool:
        """Return whether the answers in a link's cached result may be reused.

        `stages` are the link's stages by name, and `marker` is the metadata that was stored with the result.
        """
        return self.reuse is None or self.reuse.node_is_current(link, stages, marker)

    def answers(self, link: str, name: str, stage: Stage, jobs: Iterable[Args | None]) -> Batch:
        """Return a batch with a row for each set of arguments in `jobs`, from the cache if valid, or else by calling.

        `link` is `observe` or `measure`, and `name` is the stage's name or its criterion. If the calls show that a
        crash comes and goes, or that the provider has replaced the model, the cached answers are dropped and those
        calls are made too.
        """
        batch = Batch(self, link, name, stage, jobs)
        if stage.terms is None or self.reuse is None:
            self.executor.recall(batch)
            batch.load()
            return self.complete(batch)
        batch.footprint, batch.replaying = self.reuse.conditions(stage), self.reuse.replaying(link, stage)
        self.executor.recall(batch)
        batch.load_from(self.reuse.current_segments(link, stage, batch.segments), self.reuse.not_before(link, stage))
        if batch.whole:
            return batch
        self.complete(batch)
        # A case that crashes every time costs only its own call. But where a crash comes and goes, keeping the other
        # answers would let retries collect lucky ones until the gate passes.
        is_flaky = batch.has_outlived_crash()
        is_replaced = link == "observe" and self.reuse.notice_replaced_model(batch)
        if is_flaky or is_replaced:
            batch.forget_reused(self.reuse.not_before(link, stage))
            batch.replaying = self.reuse.replaying(link, stage)
            if stage.paid:
                self._check_quota(batch)
            self.complete(batch)
        if is_replaced:  # a router may have answered with further models by now, which must not look new next time
            self.reuse.notice_replaced_model(batch)
        self.reuse.explain(link, name, batch, is_flaky=is_flaky, is_replaced=is_replaced)
        return batch

    def _check_quota(self, batch: Batch) -> None:
        check_quota(self.store, self.suite, self.limits.quota, len(batch.pending()), self.state.paid_calls)

    def complete(self, batch: Batch) -> Batch:
        """Make the calls that a batch still lacks, and return the batch.

        If the budget or the quota runs out, the run is told to stop with the status PARTIAL. A run that has already
        stopped makes no calls. If a stage that seemed free turns out to call a model, it is marked as paid, and goes on
        only if the quota has room for all its remaining calls.
        """
        if self.state.halt:
            return batch
        todo = batch.pending()
        if not todo:
            return batch
        if batch.stage.timeout_s is not None:
            todo = shuffled(todo, self.limits.seed)
        concurrency = self.limits.concurrency
        self.executor.call(batch, todo, concurrency.system if batch.link == "observe" else concurrency.judge)
        if not batch.pending():
            return batch
        if not batch.spending.within_budget():
            self.state.stop(Status.PARTIAL, "budget_exhausted", _why_over_budget(batch))
        elif batch.spending.awaits_quota:
            batch.count_as_paid()
            try:
                self._check_quota(batch)
            except ConfigError as error:
                self.state.stop(Status.PARTIAL, error.reason, f"{batch.name} calls a model, so {error.message}.")
            return self.complete(batch)
        return batch


def shuffled(jobs: list[int], seed: int) -> list[int]:
    """Return the call numbers in `jobs` in a random order that depends only on `seed`.

    The list starts with a random sample of single calls, so that a few adjacent bad cases do not look like an outage.
    The other calls are shuffled in short blocks of consecutive calls, whose data lie together in memory or on disk.
    """
    draw = random.Random(seed)
    first = draw.sample(jobs, _SHUFFLED_SINGLY) if len(jobs) > _SHUFFLED_SINGLY else jobs.copy()
    draw.shuffle(first)
    rest = list(filterfalse(set(first).__contains__, jobs))
    runs = [rest[start : start + _NEIGHBOURS] for start in range(0, len(rest), _NEIGHBOURS)]
    draw.shuffle(runs)
    return [*first, *chain.from_iterable(runs)]


def _why_over_budget(batch: Batch) -> str:
    if min(batch.spending.left().values()) <= 0:
        return "The run reached its budget."
    report = "return its usage in a sevenlink.Result, " if batch.link == "observe" else ""
    advice = f"Use a client that is built on httpx, {report}or limit the run by `quota` in place of `budget`."
    return f"The budget cannot be kept, since in {batch.name} {batch.spending.why_uncounted}. {advice}"
