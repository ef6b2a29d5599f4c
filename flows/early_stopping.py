"""Let a run stop early: the chain runs on more and more cases, in a seeded order, until the gate is settled."""

from collections.abc import Iterator
from dataclasses import replace

from sevenlink.analysis.early_stopping import FIRST_INTERIM_CASES, interim_analyses, is_settled
from sevenlink.engine.caller import Executor, Remembering
from sevenlink.engine.job import Job
from sevenlink.engine.runner import Runner
from sevenlink.flows.steps import Steps
from sevenlink.records.order import first_clusters
from sevenlink.records.spec import InterimAnalysis


class Passes:
    """Yields the steps of each pass over the cases.

    The caller must run one pass before it asks for the next. A run that may stop early has a pass per interim analysis,
    and any other run has one pass.
    """

    def __init__(self, runner: Runner, job: Job, executor: Executor) -> None:
        self._runner, self._whole = runner, job
        self.latest = Steps(runner, job, executor)  # the pass that the bundle is made of

    def __iter__(self) -> Iterator[Steps]:
        runner, whole = self._runner, self._whole
        analyses = self._planned()
        if not analyses:
            yield self.latest
            return
        executor, lasting_warnings = Remembering(self.latest.executor), runner.state.warnings
        for analysis in analyses:
            self.latest = Steps(runner, _at(whole, analysis), executor)
            runner.start_over(lasting_warnings)
            yield self.latest
            states = (state for (state,) in runner.nodes["decide"].records["decide"].rows("state"))
            if is_settled(whole.spec.policy, states):
                return

    def _planned(self) -> list[InterimAnalysis]:
        job = self._whole
        if job.suite is None or not job.spec.policy.stop_early:
            return []
        if not job.spec.policy.rules:
            why = "there is no rule to settle"
        elif job.blocked_observations:  # only all outputs can show whether they are the blocked ones
            why = "its baseline was blocked"
        elif analyses := interim_analyses(job.cases, job.suite.seed):
            return analyses
        else:
            why = f"that takes at least {2 * FIRST_INTERIM_CASES} cases, or clusters of them"
        self._runner.state.warn(f"The run could not stop early: {why}.")
        return []


def _at(job: Job, analysis: InterimAnalysis) -> Job:
    job = replace(job, spec=job.spec.model_copy(update={"look": analysis}))
    if not analysis.is_early:
        return job
    return job.on_cases(first_clusters(job.cases, analysis.seed, analysis.clusters))
