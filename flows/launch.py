"""Runs a graph for a command or a Python caller: directly, or as a flow on whichever Prefect API there is."""

from collections.abc import Callable

from sevenlink.engine.job import Job
from sevenlink.engine.runner import Graph, Runner
from sevenlink.flows import chain
from sevenlink.flows.cluster import executor_for
from sevenlink.summary import Summary


def run_directly(job: Job, graph: Graph = chain.evaluate) -> Summary:
    with executor_for(job, as_tasks=False) as executor:
        return graph(Runner(job), job, executor)


def launch(name: str, make_job: Callable[[], Job], graph: Graph = chain.evaluate, *, direct: bool) -> Summary:
    """A job that is refused raises ConfigError, and makes no flow run."""
    if direct:
        return run_directly(make_job(), graph)

    from sevenlink.flows.server import prefect_api

    with prefect_api() as connect:
        job = make_job()  # meanwhile, a server of our own is starting
        with executor_for(job, as_tasks=True) as executor:
            is_watched = connect()
            from sevenlink.flows.flow_body import as_flow

            return as_flow(name, job, graph, executor, is_watched=is_watched)
