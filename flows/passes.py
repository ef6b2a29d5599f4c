"""Runs the chain until the gate is settled: on more and more cases in a seeded order, or on more and more rounds."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sevenlink.analysis.early_stopping import (
    FIRST_INTERIM_CASES,
    interim_analyses,
    is_settled,
    is_surely_blocked,
    needs_another_round,
)
from sevenlink.engine.caller import Executor, Remembering
from sevenlink.engine.job import Job
from sevenlink.engine.runner import Runner
from sevenlink.flows.steps import Steps
from sevenlink.records.order import first_clusters
from sevenlink.records.spec import InterimAnalysis
from sevenlink.runs.rounds import after_rounds, possible_rounds


class Passes:
    """Yields the steps of each pass over the cases.

    The caller must run one pass before it asks for the next. A run that may stop early has a pass per interim analysis,
    one with `scope: suite` has a pass per round, and any other run has one pass.
    """

    def __init__(self, runner: Runner, job: Job, executor: Executor) -> None:
        self._runner, self._whole = runner, job
        self.latest = Steps(runner, job, executor)  # the pass that the bundle is made of

    def __iter__(self) -> Iterator[Steps]:
        runner, analyses = self._runner, self._planned()
        if not analyses and not possible_rounds(self._whole):
            yield self.latest
            return
        executor, lasting_warnings = Remembering(self.latest.executor), runner.state.warnings
        for job in self._on_more_cases(analyses) if analyses else self._in_rounds():
            self.latest = Steps(runner, job, executor)
            runner.start_over(lasting_warnings)
            yield self.latest

    def _decisions(self) -> list[dict[str, Any]]:
        return self._runner.nodes["decide"].records["decide"].dicts()

    def _on_more_cases(self, analyses: list[InterimAnalysis]) -> Iterator[Job]:
        for analysis in analyses:
            yield _at(self._whole, analysis)
            if is_settled(self._whole.spec.policy, (each["state"] for each in self._decisions())):
                return

    def _in_rounds(self) -> Iterator[Job]:
        whole = self._whole
        is_change = whole.live_baseline is not None and not whole.live_baseline.stands_in_for_last_allowed
        makes_all = bool(whole.spec.comparison_rules) and not whole.about.get("dirty") and not is_change
        possible = possible_rounds(whole)
        for made in possible:
            yield after_rounds(whole, made)
            job, decisions = self.latest.job, self._decisions()
            follows = job.live_baseline is not None and job.stored_baseline is None
            if not needs_another_round(job.spec, decisions, baseline_follows=follows):
                break
        # A run that may become last-allowed serves later runs for as many rounds as it has.
        if makes_all and made < possible[-1] and not is_surely_blocked(whole.spec.policy, decisions):
            yield after_rounds(whole, possible[-1])

    def _planned(self) -> list[InterimAnalysis]:
        job = self._whole
        if job.suite is None or not job.spec.policy.stop_early:
            return []
        if job.spec.rounds:
            why = "with `scope: suite`, a round has all cases"
        elif not job.spec.policy.rules:
            why = "there is no rule to settle"
        elif job.blocked_observations:  # only all outputs can show whether they are the blocked ones
            why = "its baseline was blocked"
        elif _may_be_overruled(job):
            why = "people's labels may contradict a judge on the cases that it would skip"
        elif analyses := interim_analyses(job.cases, job.suite.seed):
            return analyses
        else:
            why = f"that takes at least {2 * FIRST_INTERIM_CASES} cases, or clusters of them"
        self._runner.state.warn(f"The run could not stop early: {why}.")
        return []


def _may_be_overruled(job: Job) -> bool:
    spec = job.spec.with_judges(job.coded)  # any of which may turn out to be a judge, and then may have labels
    if not any(criterion.judge for criterion in spec.criteria):
        return False
    from sevenlink.labels.run_records import may_be_overruled  # which loads SciPy

    return may_be_overruled(replace(job, spec=spec))


def _at(job: Job, analysis: InterimAnalysis) -> Job:
    job = replace(job, spec=job.spec.model_copy(update={"look": analysis}))
    if not analysis.is_early:
        return job
    return job.on_cases(first_clusters(job.cases, analysis.seed, analysis.clusters))
