"""The per-case cache, over an executor that makes the calls which the cache cannot answer."""

import math
import random
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from sevenlink.calls.stage import Args, Stage
from sevenlink.engine import freshness
from sevenlink.engine.batch import Batch, CallContext, CallLimits
from sevenlink.engine.job import Job
from sevenlink.engine.state import RunState
from sevenlink.vocabulary import Status


class Executor:
    """Makes calls in this process. `shards.ShardExecutor` makes them on a cluster."""

    def call(self, batch: Batch, todo: list[int], concurrency: int) -> None:
        batch.call(todo, concurrency)

    def recall(self, batch: Batch) -> None:
        """Give a new batch what this run knows of its jobs, before the cache is asked."""


class Remembering(Executor):
    """For a run that passes over its cases several times. No call is made twice, though it failed or is not cached."""

    def __init__(self, executor: Executor) -> None:
        self._executor, self._last = executor, dict[tuple[str, str], Batch]()

    def call(self, batch: Batch, todo: list[int], concurrency: int) -> None:
        self._executor.call(batch, todo, concurrency)

    def recall(self, batch: Batch) -> None:
        if (earlier := self._last.get((batch.link, batch.name))) is not None:
            batch.take_made(earlier)
        self._last[batch.link, batch.name] = batch


class NoCalls(Executor):
    """For a dry run: what the cache lacks stays undone."""

    def call(self, batch: Batch, todo: list[int], concurrency: int) -> None:
        pass


@dataclass(frozen=True)
class Caller(CallContext):
    executor: Executor = field(default_factory=Executor)

    @classmethod
    def of(cls, job: Job, state: RunState, executor: Executor) -> Self:
        limits, remote_not_before = CallLimits.of(job.declared()), freshness.remote_not_before(job)
        return cls(job.store, job.id, job.name, limits, state, executor, remote_not_before=remote_not_before)

    def answers(self, link: str, name: str, stage: Stage, jobs: Iterable[Args | None], not_before: float = 0) -> Batch:
        """A row per job, from the cache if it was made since `not_before`, and otherwise by calling."""
        batch = Batch(self, link, name, stage, jobs)
        self.executor.recall(batch)
        if not_before < math.inf and not self.is_checking:
            batch.load(max(not_before, freshness.floor(self, stage)))
        return self.complete(batch)

    def complete(self, batch: Batch) -> Batch:
        """Make the calls that a batch still lacks, as far as the budget goes."""
        if self.state.halt or not (todo := batch.pending()):
            return batch
        if batch.stage.timeout_s is not None:
            random.Random(self.limits.seed).shuffle(todo)
        concurrency = self.limits.concurrency
        self.executor.call(batch, todo, concurrency.system if batch.link == "observe" else concurrency.judge)
        if batch.pending() and not batch.within_budget():
            self.state.stop(Status.PARTIAL, "budget_exhausted", "The run reached its budget.")
        return batch
