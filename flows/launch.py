"""Run a job for a command or a Python caller, either directly or as a Prefect flow."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial

from sevenlink.engine.job import Job
from sevenlink.engine.runner import Graph, Runner
from sevenlink.flows import chain
from sevenlink.flows.cluster import executor_for
from sevenlink.summary import Summary


def run_directly(job: Job, graph: Graph = chain.evaluate) -> Summary:
    with executor_for(job, as_tasks=False) as executor:
        return graph(Runner(job), job, executor)


def launch(name: str, make_job: Callable[[], Job], graph: Graph = chain.evaluate, *, direct: bool) -> Summary:
    """Make a job and run it, directly or as a Prefect flow. A refused job raises ConfigError, and makes no flow run."""
    if direct:
        return run_directly(make_job(), graph)

    from sevenlink.flows import head_start
    from sevenlink.flows.server import prefect_api

    with ExitStack() as api:
        connect = api.enter_context(prefect_api())
        job = make_job()  # meanwhile, a server of our own is starting
        if graph is chain.evaluate and head_start.is_possible(job):
            return head_start.HeadStart(job).as_flow(name, graph, connect, api.pop_all())
        return _through_prefect(name, graph, connect, job)


@contextmanager
def launcher(name: str, graph: Graph = chain.evaluate, *, direct: bool) -> Iterator[Callable[[Job], Summary]]:
    """Yield a function that runs a job. All jobs that it runs share one Prefect API."""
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
