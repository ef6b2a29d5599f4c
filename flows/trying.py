"""Run observe and measure on a few cases for `try`, with no registered run, no decision and no bundle."""

from typing import Any

from sevenlink.engine.caller import Executor
from sevenlink.engine.job import Job
from sevenlink.engine.link import Link, Out
from sevenlink.engine.runner import Runner
from sevenlink.engine.state import RunState
from sevenlink.flows.dry_run import check_quota
from sevenlink.flows.steps import Steps
from sevenlink.records.record import Record, Records
from sevenlink.store.nodes import Node


class _WithoutNodeCache(Runner):
    """Runs each link without reading or storing its whole result in the cache.

    Single calls are still cached. A halt raises nothing, so that the cases can still be shown.
    """

    def run(self, link: Link[..., Out], arguments: tuple[Any, ...], inputs: Records) -> Out:
        node = self.nodes[link.name] = Node(link.name, link.version, {}, inputs)
        output = link.body(*arguments, **inputs)
        self.fill(link, node, output)
        return output


def try_out(job: Job) -> tuple[dict[str, Record], RunState]:
    """Observe and measure the job's cases, and return their records and the state, which counts the calls."""
    check_quota(job, runner=_WithoutNodeCache)
    job.store.create()
    if job.unsaved:
        job.unsaved.save(job.store)
    runner = _WithoutNodeCache(job)
    steps = Steps(runner, job, Executor())
    observed = steps.observe()
    scored = steps.measure(observed)
    for party, link in (("system", "observe"), ("evaluators", "measure")):
        made_by = dict(runner.nodes[link].facts["first_made_by"])
        runner.state.calls[party].update(made=made_by.pop(job.id, 0), reused=sum(made_by.values()))
    return {name: scored.records[name] for name in ("cases", "observe", "measure")}, runner.state
