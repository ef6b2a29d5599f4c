"""Spread a stage's calls over a Dask cluster in shards, each of which is one worker's share of the calls.

The calls' arguments and answers pass through the store.
"""

import json
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from sevenlink.calls.pool import PROBE
from sevenlink.calls.stage import Stage
from sevenlink.core import guessing
from sevenlink.core.limits import MB
from sevenlink.core.secrets import redact
from sevenlink.engine.accounting import CallContext, CallLimits
from sevenlink.engine.batch import Batch
from sevenlink.engine.caller import Executor
from sevenlink.engine.job import Job
from sevenlink.engine.state import RunState
from sevenlink.errors import ConfigError, EvidenceError, SevenlinkError
from sevenlink.store.keyring import Keyring
from sevenlink.store.objects import Store, stamp, stamped
from sevenlink.store.sealed import SealedStore
from sevenlink.suite.models import Budget, Suite
from sevenlink.usercode.places import BOOKKEEPING
from sevenlink.usercode.project import Project
from sevenlink.vocabulary import Status

LOCAL = "local"
_CONNECT_S, _DESERTED_S, _TICK_S = 20, 60, 1

_SHARD_JOBS, _SHARD_BYTES = 20_000, 32 * MB
_JOBS, _POLL_S, _GRACE_S = "cache/jobs", 0.5, 5
_SAME_PAUSE_S = 0.1


@contextmanager
def executor_for(job: Job, *, as_tasks: bool) -> Iterator[Executor]:
    """Yield the executor for a job's calls: threads by default, or a Dask cluster with --dask.

    The cluster is the one whose scheduler the job names or, for `local`, a new one with a worker per core. With
    `as_tasks`, each shard runs as a Prefect task. Raise ConfigError if Dask is not installed or no worker is reachable.
    """
    if not (address := job.options.dask):
        yield Executor()
        return
    from sevenlink.flows.server import NO_ANALYTICS

    try:
        from distributed import Client, LocalCluster
        from distributed.comm.addressing import resolve_address
    except ImportError:
        raise ConfigError("missing_extra", "--dask needs Sevenlink's `dask` extra: install sevenlink[dask]") from None
    with ExitStack() as stack:
        if address == LOCAL:
            variables = set(os.environ)
            cluster = LocalCluster(  # type: ignore[no-untyped-call]
                n_workers=os.cpu_count(),
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                silence_logs=logging.CRITICAL,
                memory_limit=None,
                env=NO_ANALYTICS | {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"},
            )
            address = stack.enter_context(cluster).scheduler_address
            # Dask sets its workers' variables in this process too, where they would make every stored output stale.
            for name in set(os.environ) - variables:
                if not BOOKKEEPING.fullmatch(name):
                    del os.environ[name]
        try:
            resolve_address(address)  # a Client that is given a malformed one hangs as it closes
            client = Client(address, timeout=_CONNECT_S, set_as_default=False)  # type: ignore[no-untyped-call]
            stack.enter_context(client)
            client.wait_for_workers(1, timeout=_CONNECT_S)
        except (OSError, ValueError) as error:
            raise ConfigError(
                "dask_unreachable",
                f"There is no Dask scheduler with a worker at {address}: {error}. Start one, or use --dask {LOCAL}.",
            ) from None
        workers = len(client.nthreads())  # type: ignore[no-untyped-call]
        yield ShardExecutor(job.declared(), partial(_fan_out, client, _mapped if as_tasks else _submitted), workers)


@contextmanager
def _submitted(client: Any, work: Callable[[Any], Any], shards: list[Any]) -> Iterator[list[tuple[Any, Any]]]:
    """Run `work` on each shard directly on Dask, and yield a list with a pair of futures per shard.

    The first future is for waiting and the second gives the result. Here they are the same; in `_mapped` they differ.
    """
    yield [(future, future) for future in client.map(work, shards, pure=False)]


@contextmanager
def _mapped(client: Any, work: Callable[[Any], Any], shards: list[Any]) -> Iterator[list[tuple[Any, Any]]]:
    from prefect import Flow, Task
    from prefect.cache_policies import NO_CACHE
    from prefect.context import FlowRunContext, TaskRunContext
    from prefect_dask import DaskTaskRunner

    task = Task(work, name="shard", task_run_name="{shard}", cache_policy=NO_CACHE, persist_result=False)
    with DaskTaskRunner(address=client.scheduler.address) as runner:
        in_flow, in_task = FlowRunContext.get(), TaskRunContext.get()
        assert in_flow and in_flow.flow and in_task
        # Prefect pickles the current flow and task, with their parameters, for the worker. Ours hold open files and
        # the user's code, so the worker gets contexts with the same runs and none of that.
        with (
            in_flow.model_copy(update={"flow": Flow(_nothing, name=in_flow.flow.name, persist_result=False)}),
            in_task.model_copy(update={"task": task, "parameters": {}}),
        ):
            futures = runner.map(task, {"shard": shards})
        yield [(future.wrapped_future, future) for future in futures]


def _nothing() -> None:
    pass


def _fan_out(client: Any, start: Any, work: Callable[[Any], Any], shards: list[Any]) -> Iterator[Any]:
    """Run `work` on each shard, yielding None about every second while they run, and then each shard's result.

    `start` is the context manager that submits the shards. Raise ConnectionError if the cluster has no worker for a
    minute.
    """
    with start(client, work, shards) as futures:
        last_seen_worker = time.monotonic()
        for running, _ in futures:
            while not running.done():
                with suppress(TimeoutError):
                    running.exception(_TICK_S)
                if client.nthreads():
                    last_seen_worker = time.monotonic()
                elif time.monotonic() - last_seen_worker > _DESERTED_S:
                    raise ConnectionError(f"the Dask cluster has had no worker for {_DESERTED_S} s")
                yield None
        yield from (future.result() for _, future in futures)


class Shard:
    """One worker's share of a stage's calls, with its share of the concurrency, request rate and budget.

    The arguments of its calls are in the store, in the file named by `jobs`. It is number `lane` of the `lanes` shards
    that run at the same time.
    """

    def __init__(self, suite: Suite, batch: Batch, lane: int, lanes: int, concurrency: int, pause: str) -> None:
        left = batch.spending.left() if batch.spending.is_paying else {}
        budget = Budget(**{name: amount / lanes for name, amount in left.items()})
        self.suite = suite.model_copy(update={"budget": budget})
        self.store, self.run_id = batch.context.store.location, batch.context.run_id
        trust = batch.context.store.trust
        self.keys = trust.lend() if trust else None  # so that a signed run accepts only its own shards' answers
        self.link, self.name, self.scope = batch.link, batch.name, batch.stage.scope
        self.footprint = deepcopy(batch.footprint)  # the conditions on the run's own machine count for all shards
        self.replaying = batch.replaying and batch.replaying._replace(conditions=None)  # always at the true speed
        self.jobs = f"{stamp()}-{self.run_id}.{lane}.jsonl"
        self.pause = pause  # where in the store the shards tell each other of a `Retry-After`
        self.lane, self.lanes, self.concurrency = lane, lanes, (concurrency + lane) // lanes
        self.since = max(map(stamped, batch.seen), default=0.0)  # earlier segments hold other shards' answers

    def __str__(self) -> str:
        return f"{self.link} {self.name}, shard {self.lane + 1} of {self.lanes}"

    def stage(self) -> Stage:
        """Build and return the stage on the worker, with this shard's share of the request rate.

        Raise ConfigError if the worker's code, files or packages for the stage differ from those where the run started.
        """
        suite, project = self.suite, Project(self.suite.root)
        if self.link == "observe":
            stage = suite.system.stages(project, suite.seed)[self.name]
        else:
            stage = next(each for each in suite.evaluators if each.criterion == self.name).scorer(project)
        if stage.scope != self.scope:
            advice = f". For a short secret, give both the same {guessing.KEY_VARIABLE}" * (
                guessing.LOCAL in str(stage.parts)
            )
            message = f"its code, files or packages for {self.name} are not this machine's{advice}"
            raise ConfigError("worker_differs", message)
        return replace(stage, requests_per_minute=stage.requests_per_minute and stage.requests_per_minute / self.lanes)


@dataclass(frozen=True)
class ShardExecutor(Executor):
    """An executor that spreads a large batch of calls over remote workers.

    These calls are made in this process instead:
    - The first few calls of a batch, so that an outage shows before any worker starts.
    - All calls of a small batch, or of a quick built-in stage.
    - Calls whose arguments hold a secret, because arguments reach the workers through the store.
    - Calls that the workers did not finish.
    """

    suite: Suite
    fan_out: Callable[[Callable[[Any], Any], list[Any]], Iterable[Any]]  # maps over shards; yields None while it waits
    workers: int  # how many shards it runs at once

    def call(self, batch: Batch, todo: list[int], concurrency: int) -> None:
        if batch.stage.timeout_s is not None and len(todo) > 4 * max(PROBE, concurrency):
            batch.call(todo[: max(PROBE, concurrency)], concurrency)  # an outage shows here, before any shard
            if not (batch.outage or batch.state.halt):
                public = (number for number in todo if not batch.holds_secret(number))  # jobs go through the store
                pause = f"cache/pauses/{stamp()}-{batch.context.run_id}.pause"
                try:
                    self._spread(batch, [number for number in public if not batch.rows.has(number)], concurrency, pause)
                    _share_pause(batch, pause)
                finally:
                    batch.context.store.delete(pause)
            todo = [number for number in todo if not batch.rows.has(number)]  # what a shard left undone
        if todo and not batch.outage:
            batch.call(todo, concurrency)

    def _spread(self, batch: Batch, todo: list[int], concurrency: int, pause: str) -> None:
        """Make the calls numbered in `todo` on the workers, one group of parallel shards (a wave) after another.

        The shards of a wave divide the run's concurrency, rate and remaining budget. No further wave starts once the
        run halts, its budget is spent or its quota must be checked. `pause` is the file in the store through which the
        shards share a `Retry-After` pause.
        """
        store, lanes = batch.context.store, min(self.workers, concurrency)
        lines = (json.dumps(batch.args.get(number)) for number in todo)
        size = min(math.ceil(len(todo) / concurrency), math.ceil(_SHARD_JOBS * lanes / concurrency))
        while not batch.state.halt and batch.spending.within_budget() and not batch.spending.awaits_quota:
            wave = []
            _share_pause(batch, pause)
            for lane in range(lanes):
                shard = Shard(self.suite, batch, lane, lanes, concurrency, pause)
                if jobs := "".join(_within_shard_size(islice(lines, size * shard.concurrency))):
                    store.write(f"{_JOBS}/{shard.jobs}", jobs.encode())
                    wave.append(shard)
            if not wave:
                return
            try:
                _follow(batch, wave, self.fan_out(work, wave))
            finally:
                _withdraw(store, wave)
            batch.load_own()
            batch.report()


def _within_shard_size(lines: Iterator[str]) -> Iterator[str]:
    used = 0
    for line in lines:
        yield line + "\n"
        used += len(line)
        if used > _SHARD_BYTES:
            return


def _share_pause(batch: Batch, path: str) -> None:
    """Share a `Retry-After` pause with the other shards through a file in the store, so that the longest applies.

    If a shorter pause overwrites this shard's, the next call of this function writes it again.
    """
    store, theirs_s = batch.context.store, 0.0
    with suppress(EvidenceError):  # the calls go on without it
        with suppress(FileNotFoundError):
            theirs_s = store.read_json(path)["until"] - time.time()
        ours_s = batch.pause.left_s
        if ours_s > max(theirs_s, 0) + _SAME_PAUSE_S:
            store.write_json(path, {"until": time.time() + ours_s})
        elif theirs_s > ours_s + _SAME_PAUSE_S:  # machines' clocks may differ
            batch.pause.extend(min(theirs_s, batch.context.limits.retry.max_wait_s))


def _follow(batch: Batch, wave: list[Shard], results: Iterable[Any]) -> None:
    """Wait for a group of running shards, loading their answers into `batch` and reporting progress meanwhile.

    `results` yields None while they run, and then each shard's number of retries, or its error, which is raised. If the
    run halts, the shards are told to stop and get a few seconds to store the answers that they have.
    """
    deadline = math.inf
    for result in results:
        if isinstance(result, SevenlinkError):
            raise result
        if result is not None:
            batch.retries += result
            continue
        if batch.state.halt and deadline == math.inf:
            _withdraw(batch.context.store, wave)
            deadline = time.monotonic() + _GRACE_S
        if time.monotonic() > deadline:
            return
        batch.load_own()
        batch.report()


def _withdraw(store: Store, wave: list[Shard]) -> None:
    """Tell the shards to stop, by deleting their job files from the store."""
    for shard in wave:
        store.delete(f"{_JOBS}/{shard.jobs}")


def work(shard: Shard) -> int | SevenlinkError:
    """Run one shard on a worker. Return the number of retries, or an error whose message has its secrets masked."""
    try:
        return _call(shard)
    except Exception as error:
        known = isinstance(error, SevenlinkError)
        reason = error.reason if isinstance(error, SevenlinkError) else "worker_error"
        return SevenlinkError(reason, redact(f"A worker could not run its shard: {error if known else repr(error)}"))


def _call(shard: Shard) -> int:
    """Make a shard's calls and store the answers, skipping those already stored. Return the number of retries.

    The calls stop if the shard's job file is deleted. Raise ConfigError if this worker cannot see the store, or if its
    code for the stage differs from the run's.
    """
    store, state = Store(shard.store), RunState()
    if shard.keys:
        store = SealedStore(store, Keyring.borrowed(*shard.keys))
    context = CallContext(store, shard.run_id, shard.suite.name, CallLimits.of(shard.suite), state)
    if not store.exists:
        raise ConfigError("store_not_shared", f"it cannot see the store {store.url()}; use a bucket")
    try:
        jobs = (tuple(json.loads(line)) for line in store.read(f"{_JOBS}/{shard.jobs}").splitlines())
    except FileNotFoundError:  # withdrawn before it began
        return 0
    batch, over = Batch(context, shard.link, shard.name, shard.stage(), jobs), threading.Event()

    def watch() -> None:
        while not over.wait(_POLL_S):
            _share_pause(batch, shard.pause)
            with suppress(EvidenceError):
                if not store.has(f"{_JOBS}/{shard.jobs}"):  # listing would count as a dependency of the system
                    state.stop(Status.CANCELLED, "cancelled", "The run no longer wants this shard.")

    threading.Thread(target=watch, name="sevenlink-shard", daemon=True).start()
    try:
        batch.footprint, batch.replaying = shard.footprint, shard.replaying
        batch.load_own(shard.since)
        _share_pause(batch, shard.pause)
        batch.call(batch.pending(), shard.concurrency, shard=True)
        _share_pause(batch, shard.pause)
    finally:
        over.set()
    return batch.retries
