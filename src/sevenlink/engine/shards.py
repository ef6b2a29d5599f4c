"""Splits a stage's calls among workers elsewhere. Jobs and answers travel through the store."""

import json
import math
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from sevenlink.calls.stage import Stage
from sevenlink.core.limits import MB
from sevenlink.core.secrets import redact
from sevenlink.engine.batch import Batch
from sevenlink.engine.run import Options, Run
from sevenlink.errors import ConfigError, EvidenceError, SevenlinkError
from sevenlink.store.objects import Store, stamp, stamped
from sevenlink.suite.models import Budget
from sevenlink.usercode.code import Project
from sevenlink.vocabulary import Status

_SHARD_JOBS, _SHARD_BYTES = 20_000, 32 * MB
_JOBS, _POLL_S, _GRACE_S = "cache/jobs", 2, 5


class Shard:
    """All that a worker needs: which stage, its jobs' name in the store, and its share of the run's limits."""

    def __init__(self, batch: Batch, lane: int, lanes: int, concurrency: int) -> None:
        run = batch.run
        left = batch.left() if batch.stage.paid else {}
        budget = Budget(**{name: amount / lanes for name, amount in left.items()})
        self.suite = run.declared().model_copy(update={"budget": budget})
        self.store, self.run_id = run.store.location, run.id
        self.link, self.name, self.scope = batch.link, batch.name, batch.stage.scope
        self.jobs = f"{stamp()}-{run.id}.{lane}.jsonl"
        self.lane, self.lanes, self.concurrency = lane, lanes, (concurrency + lane) // lanes
        self.since = max(map(stamped, batch.seen), default=0.0)  # earlier segments hold other shards' answers

    def __str__(self) -> str:
        return f"{self.link} {self.name}, shard {self.lane + 1} of {self.lanes}"

    def stage(self) -> Stage:
        """The stage as this machine has it, which must be as the run's own machine has it."""
        suite, project = self.suite, Project(self.suite.root)
        if self.link == "observe":
            stage = suite.system.kind.stages(suite.system.context(project, suite.seed))[self.name]
        else:
            stage = next(each for each in suite.evaluators if each.criterion == self.name).stage(project)
        if stage.scope != self.scope:
            raise ConfigError("worker_differs", f"its code, files or packages for {self.name} are not this machine's")
        return replace(stage, requests_per_minute=stage.requests_per_minute and stage.requests_per_minute / self.lanes)


def spread(batch: Batch, todo: list[int], concurrency: int) -> None:
    """Run shards in waves. The shards of a wave divide the run's concurrency, rate and remaining budget."""
    run, lanes = batch.run, min(batch.run.options.workers, concurrency)
    lines = (json.dumps(batch.args.get(number)) for number in todo)
    size = min(math.ceil(len(todo) / concurrency), math.ceil(_SHARD_JOBS * lanes / concurrency))
    while not run.halt and batch.within_budget():
        wave = []
        for lane in range(lanes):
            shard = Shard(batch, lane, lanes, concurrency)
            if jobs := "".join(_at_most(islice(lines, size * shard.concurrency))):
                run.store.write(f"{_JOBS}/{shard.jobs}", jobs.encode())
                wave.append(shard)
        if not wave:
            return
        try:
            _follow(batch, wave)
        finally:
            _withdraw(run, wave)
        batch.load(own=True)
        batch.report()


def _at_most(lines: Iterator[str]) -> Iterator[str]:
    used = 0
    for line in lines:
        yield line + "\n"
        if (used := used + len(line)) > _SHARD_BYTES:
            return


def _follow(batch: Batch, wave: list[Shard]) -> None:
    """Take in answers as the shards store them. When the run halts, they get a moment to store the last ones."""
    run, deadline = batch.run, math.inf
    assert run.options.fan_out
    for result in run.options.fan_out(work, wave):
        if isinstance(result, SevenlinkError):
            raise result
        if result is not None:
            batch.retries += result
            continue
        if run.halt and deadline == math.inf:
            _withdraw(run, wave)
            deadline = time.monotonic() + _GRACE_S
        if time.monotonic() > deadline:
            return
        batch.load(own=True)
        batch.report()


def _withdraw(run: Run, wave: list[Shard]) -> None:
    """A shard whose jobs are gone stops."""
    for shard in wave:
        run.store.delete(f"{_JOBS}/{shard.jobs}")


def work(shard: Shard) -> int | SevenlinkError:
    """On a worker. Returns the number of retries, or an error that is fit to be logged."""
    try:
        return _call(shard)
    except Exception as error:
        known = isinstance(error, SevenlinkError)
        reason = error.reason if isinstance(error, SevenlinkError) else "worker_error"
        return SevenlinkError(reason, redact(f"A worker could not run its shard: {error if known else repr(error)}"))


def _call(shard: Shard) -> int:
    """Make a shard's calls, less those that an earlier try at it stored."""
    run = Run(Store(shard.store), shard.suite.name, shard.suite.spec(), Options())
    run.id, run.suite = shard.run_id, shard.suite
    if not run.store.exists:
        raise ConfigError("store_not_shared", f"it cannot see the store {run.store.url()}; use a bucket")
    try:
        jobs = (tuple(json.loads(line)) for line in run.store.read(f"{_JOBS}/{shard.jobs}").splitlines())
    except FileNotFoundError:  # withdrawn before it began
        return 0
    batch, over = Batch(run, shard.link, shard.name, shard.stage(), jobs), threading.Event()

    def watch() -> None:
        while not over.wait(_POLL_S):
            with suppress(EvidenceError):
                if not run.store.has(f"{_JOBS}/{shard.jobs}"):  # a listing would be traced as the system's own
                    run.stop(Status.CANCELLED, "cancelled", "The run no longer wants this shard.")

    threading.Thread(target=watch, name="sevenlink-shard", daemon=True).start()
    try:
        batch.load(shard.since, own=True)
        batch.call(batch.pending(), shard.concurrency, shard=True)
    finally:
        over.set()
    return batch.retries
