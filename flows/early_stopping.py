"""Stopping early: the chain runs on ever longer prefixes of a seeded order, until one of them settles the gate."""

from collections.abc import Iterator
from dataclasses import replace

from sevenlink.analysis.looks import FIRST_LOOK, is_settled, looks_at
from sevenlink.engine.caller import Executor, Remembering
from sevenlink.engine.job import Job
from sevenlink.engine.runner import Runner
from sevenlink.records.order import first_clusters, only_cases
from sevenlink.records.spec import Look

_PER_CASE = ("cases", "baseline_outputs")  # the given records that are cut to a prefix


class Looks:
    """Iterating gives the job of each look, once the chain has run on the one before. A full run has one look."""

    def __init__(self, step: Runner, job: Job, executor: Executor) -> None:
        self._step, self._whole = step, job
        self.job, self.executor = job, executor  # `job` is that of the latest look, which the bundle is made of

    def __iter__(self) -> Iterator[Job]:
        step, whole = self._step, self._whole
        if not (looks := self._planned()):
            yield whole
            return
        self.executor, lasting = Remembering(self.executor), step.state.warnings
        for look in looks:
            self.job = _at(whole, look)
            step.start_over(lasting)
            yield self.job
            states = (state for (state,) in step.nodes["decide"].records["decide"].rows("state"))
            if is_settled(whole.spec.policy, states):
                return

    def _planned(self) -> list[Look]:
        job = self._whole
        if job.suite is None or not job.spec.policy.stop_early:
            return []
        if not job.spec.policy.rules:
            why = "there is no rule to settle"
        elif job.blocked_observations:  # only all outputs can show whether they are the blocked ones
            why = "its baseline was blocked"
        elif looks := looks_at(job.given["cases"], job.suite.seed):
            return looks
        else:
            why = f"that takes at least {2 * FIRST_LOOK} cases, or clusters of them"
        self._step.state.warn(f"The run could not stop early: {why}.")
        return []


def _at(job: Job, look: Look) -> Job:
    job = replace(job, spec=job.spec.model_copy(update={"look": look}))
    if not look.is_early:
        return job
    ids = first_clusters(job.given["cases"], look.seed, look.clusters)
    reached = {name: only_cases(job.given[name], ids) for name in _PER_CASE if name in job.given}
    return job.adding(given={**reached, "all_cases": job.given["cases"]})
