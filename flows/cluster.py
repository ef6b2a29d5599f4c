"""Run a job's shards of cases on a Dask cluster. Under Prefect, each shard is a mapped task of prefect-dask."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from sevenlink.engine.caller import Executor
from sevenlink.engine.job import Job
from sevenlink.errors import ConfigError
from sevenlink.usercode.places import BOOKKEEPING

LOCAL = "local"
_CONNECT_S, _DESERTED_S, _TICK_S = 20, 60, 1


@contextmanager
def executor_for(job: Job, *, as_tasks: bool) -> Iterator[Executor]:
    """Yield the executor for a job's calls: threads by default, or a Dask cluster with --dask.

    The cluster is the one whose scheduler the job names or, for `local`, a new one with a worker per core.
    """
    if not (address := job.options.dask):
        yield Executor()
        return
    from sevenlink.engine.shards import ShardExecutor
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
    """Submit the shards straight to Dask, and yield for each a future to wait on and a future with its result."""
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
    """Run the shards, yielding None every second while they run, and then their results.

    Raise ConnectionError if the cluster stays without workers.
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
