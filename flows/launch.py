"""Start a job for a command or a Python caller, either directly or as a Prefect flow.

Prefect takes a while to start, so the system's calls may begin before it has. A second thread then imports Prefect,
starts the flow run and holds it open. The observe link does not wait for that thread, and its task is recorded
afterwards. Every later link waits, and runs in its task as usual.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import Context, copy_context
from functools import cache, partial
from typing import Any, NamedTuple

from sevenlink.engine.caller import Executor
from sevenlink.engine.job import Job
from sevenlink.engine.link import Graph, Link, Out, Runner
from sevenlink.engine.state import Progress
from sevenlink.errors import ConfigError
from sevenlink.flows import chain
from sevenlink.flows.cluster import executor_for
from sevenlink.records.record import Records
from sevenlink.summary import Summary, with_warnings

_FIRST_ANSWER_S = 2


def run_directly(job: Job, graph: Graph = chain.evaluate) -> Summary:
    with executor_for(job, as_tasks=False) as executor:
        return graph(Runner(job), job, executor)


def launch(name: str, make_job: Callable[[], Job], graph: Graph = chain.evaluate, *, direct: bool) -> Summary:
    """Call `make_job`, run that job directly or as a Prefect flow called `name`, and return its summary.

    `graph` is the function that connects the job's links. With `direct`, Prefect is not used. If `make_job` raises
    ConfigError, no flow run is created.
    """
    if direct:
        return run_directly(make_job(), graph)

    from sevenlink.flows.server import prefect_api

    with ExitStack() as api:
        connect = api.enter_context(prefect_api())
        job = make_job()  # meanwhile, the temporary Prefect server is starting
        if graph is chain.evaluate and _may_start_early(job):
            return HeadStart(job).as_flow(name, graph, connect, api.pop_all())
        return _through_prefect(name, graph, connect, job)


@contextmanager
def launcher(name: str, graph: Graph = chain.evaluate, *, direct: bool) -> Iterator[Callable[[Job], Summary]]:
    """Yield a function that runs a job through `graph` and returns its summary.

    With `direct`, Prefect is not used. Otherwise each job is a flow run called `name`, and all share one Prefect API.
    """
    if direct:
        yield partial(run_directly, graph=graph)
        return

    from sevenlink.flows.server import prefect_api

    with prefect_api() as connect:
        yield partial(_through_prefect, name, graph, cache(connect))


def _through_prefect(name: str, graph: Graph, connect: Callable[[], bool], job: Job) -> Summary:
    with executor_for(job, as_tasks=True) as executor:
        is_watched = connect()
        from sevenlink.flows.prefect_runner import as_flow

        return as_flow(name, job, graph, executor, is_watched=is_watched)


def _may_start_early(job: Job) -> bool:
    """Return whether the system's calls may begin while Prefect is still starting.

    They may not if the user may have configured Prefect, since someone could be watching in its UI, if the suite
    measures latency, or with Dask.
    """
    from sevenlink.flows.server import may_be_configured

    is_timed = any(metric.source == "latency_ms" for metric in job.spec.metrics)
    return not (is_timed or job.options.dask or may_be_configured())


class _FlowRun(NamedTuple):
    """A started Prefect flow run: the context needed to add tasks to it, and its id and trigger (`origin`)."""

    context: Context
    origin: Mapping[str, Any]


class HeadStart(Runner):
    """A Runner that runs the observe link while its Prefect flow run is still starting, and later links as tasks."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._job, self._is_first = job, True
        self._may_import = threading.Event()
        self._flow = Future[_FlowRun | None]()  # None if it could not start
        self._summary = Future[Summary]()
        self.state.listeners.append(self._note)

    def as_flow(self, name: str, graph: Graph, connect: Callable[[], bool], api: ExitStack) -> Summary:
        """Run the job through `graph` in this thread, and return its summary.

        Meanwhile, a second thread starts the Prefect flow run `name` and keeps it open. If Prefect cannot start, the
        job still runs, and its summary gets a warning. `connect` is the function that `prefect_api()` yields. `api` is
        the ExitStack in which `prefect_api()` was entered, and this method closes it.
        """
        with ThreadPoolExecutor(1, "sevenlink-flow") as thread:
            flow = thread.submit(copy_context().run, self._hold_flow, name, connect, api)
            try:
                self._summary.set_result(graph(self, self._job, Executor()))
            except BaseException as error:
                self._summary.set_exception(error)
                raise
            finally:
                self._may_import.set()
            return flow.result()

    def run(self, link: Link[..., Out], arguments: tuple[Any, ...], inputs: Records) -> Out:
        work: Callable[[], Out] = partial(super().run, link, arguments, inputs)
        if self._is_first and link.name == "observe":
            work = _done_now(work)
        self._is_first = False
        if (flow := self._started_flow()) is None:
            return work()
        from sevenlink.flows.prefect_runner import as_task

        return flow.context.copy().run(as_task, self, link, arguments, inputs, work)

    def origin(self) -> Mapping[str, Any]:
        flow = self._started_flow()
        return flow.origin if flow else super().origin()

    def _started_flow(self) -> _FlowRun | None:
        """Let the other thread start the flow run, wait for it, and return it, or None if it could not start."""
        self._may_import.set()
        return self._flow.result()

    def _note(self, progress: Progress) -> None:
        if progress.done:
            self._may_import.set()

    def _hold_flow(self, name: str, connect: Callable[[], bool], api: ExitStack) -> Summary:
        def wait(runner: Runner, _job: Job, _executor: Executor) -> Summary:
            self._flow.set_result(_FlowRun(copy_context(), runner.origin()))
            return self._summary.result()

        # A first call often imports packages, and two threads that import the same one can break each other.
        self._may_import.wait(_FIRST_ANSWER_S)
        try:
            with api:
                is_watched = connect()
                from sevenlink.flows.prefect_runner import as_flow

                return as_flow(name, self._job, wait, Executor(), is_watched=is_watched)
        except ConfigError as error:
            if self._flow.done():
                raise
            self._flow.set_result(None)  # the calls have been paid for, so the run goes on
            summary = self._summary.result()
            warning = f"Prefect could not record this run. The result and the bundle are not affected. {error.message}"
            return with_warnings(summary, warning)
        finally:
            if not self._flow.done():
                self._flow.set_result(None)


def _done_now(work: Callable[[], Out]) -> Callable[[], Out]:
    """Do the work, and return a function that gives its result or raises its error."""
    outcome = Future[Out]()
    try:
        outcome.set_result(work())
    except Exception as error:
        outcome.set_exception(error)
    return outcome.result
