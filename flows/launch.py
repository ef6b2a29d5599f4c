"""Run a job for a command or a Python caller, either directly or as a Prefect flow."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
    with launcher(name, graph, direct=direct) as run:
        return run(make_job())  # while the job is made, a server of our own is starting


@contextmanager
def launcher(name: str, graph: Graph = chain.evaluate, *, direct: bool) -> Iterator[Callable[[Job], Summary]]:
    """Yield a function that runs a job. All jobs that it runs share one Prefect API."""
    if direct:
        yield partial(run_directly, graph=graph)
        return

    from sevenlink.flows.server import prefect_api

    with prefect_api() as connect:
        connect_once = cache(connect)

        def run(job: Job) -> Summary:
            with executor_for(job, as_tasks=True) as executor:
                is_watched = connect_once()
                from sevenlink.flows.prefect_runner import as_flow

                return as_flow(name, job, graph, executor, is_watched=is_watched)

        yield run
