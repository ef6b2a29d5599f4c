"""Checks that a change does not pass only because it also edited the suite or removed cases."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sevenlink.analysis.early_stopping import needs_another_round
from sevenlink.core.values import count
from sevenlink.engine.caller import Executor
from sevenlink.engine.job import Given, Job
from sevenlink.flows.old_system import OldSuite, OldSystem
from sevenlink.flows.side_work import SideWork
from sevenlink.flows.steps import Scored
from sevenlink.records.record import Record, Records
from sevenlink.records.spec import Doubt
from sevenlink.runs import edits
from sevenlink.runs.baseline_scores import compared_with, scored_alike
from sevenlink.runs.doubts import CASES_VANISHED
from sevenlink.runs.old_checkout import CannotRun
from sevenlink.runs.rescoring import with_cases_put_back
from sevenlink.runs.rounds import after_rounds, possible_rounds
from sevenlink.store.nodes import Node

_NAMED_RULES = 5


class SuiteEdits:
    """Decides the candidate again on the merge base's suite, and with the removed cases put back.

    `baseline_on` returns the baseline's outputs for a given set of cases.
    """

    def __init__(self, work: SideWork, baseline_on: Callable[[Job, Record], Records | None]) -> None:
        self._work, self._baseline_on = work, baseline_on
        self._review: dict[str, Any] | None = None  # the outcome of the merge base's suite, which is decided only once
        self.warnings: list[str] = []

    def with_earlier_suite(
        self, job: Job, candidate: Node, own: dict[str, Node], old: OldSystem, suite: OldSuite
    ) -> Job:
        """Return the job with the outcome of the merge base's own suite, if both the system and the suite changed.

        `own` holds the nodes of the baseline's run, and is empty if the baseline could not be run.
        """
        if self._review is None:
            edited = edits.in_suite(job, suite.settings, suite.cases, old.checkout, own) if old.file else []
            unmet: tuple[str, ...] = ()
            if edited and edits.in_system(job, candidate, own.get("observe"), old.checkout):
                try:
                    unmet = self._examine(job, candidate, old, suite.cases)
                except CannotRun as error:
                    unmet = (f"That suite could not be decided: {error.why}.",)
                    self.warnings.append(f"The suite of the merge base could not be decided. {error.detail}")
            self._review = {"edited": tuple(edited), "unmet": unmet} if unmet else {}
        return job.with_spec(baseline_review=job.spec.baseline_review.model_copy(update=self._review))

    def _examine(self, job: Job, observed: Node, old: OldSystem, cases: Record | None) -> tuple[str, ...]:
        """Return a sentence on each rule of the merge base that the candidate does not meet on that suite's cases."""
        if cases is None:
            raise CannotRun("its cases cannot be read")
        candidate: Node | None = observed if cases.sha256 == job.cases.sha256 else None
        while True:
            candidate = candidate or self._work.candidate_on(job, cases)
            outcome = old.examine(candidate.records, self._baseline_on(job, cases), self._work.budget_left(job))
            self._work.spend(outcome.cost)
            self._work.stop_with(outcome.cost.halt)
            if outcome.cost.halt:
                raise CannotRun("its evaluators were stopped", outcome.cost.halt.message)
            if not outcome.needs_another_round or job.declared().system.recorded:
                return tuple(dict.fromkeys(outcome.unmet))[:_NAMED_RULES]
            more = job.declared().model_copy(update={"replicates": job.declared().replicates + 1})
            job, candidate = replace(job, suite=more), None

    def with_removed_cases(self, job: Job, earlier: Record | None) -> Job:
        """Return the job with a doubt if it would be blocked with the cases that were removed from `earlier`.

        A recorded system has no output for those, so they count as missing.
        """
        if earlier is None or earlier.sha256 == job.all_cases.sha256:
            return job
        cases, gone = with_cases_put_back(job.all_cases, earlier)
        if not gone:
            return job
        if not job.declared().system.recorded:
            job = job.adding(warnings=[f"The run also tried {count(len(gone), 'removed or changed case')}."])
        try:
            unmet = self._unmet_with(job, cases, gone)
        except CannotRun as error:
            unmet = f"{error.why}."
        if unmet is None:
            return job
        message = (
            f"Since the baseline, {count(len(gone), 'case')} left the dataset or got another input. With those put "
            f"back, {unmet} Restore them or, if that is meant, sign this run off."
        )
        return replace(job, spec=job.spec.doubting([Doubt(reason=CASES_VANISHED, message=message)]))

    def _unmet_with(self, job: Job, cases: Record, gone: set[str]) -> str | None:
        """Return a sentence on the first comparison rule that blocks on `cases`, or None.

        No rule is decided if the removed cases, whose ids are in `gone`, score the same as in the baseline.
        """
        from sevenlink.analysis.interventions import rows_of

        def are_alike(sides: list[Records]) -> bool:
            rows = (each["measure"].rows("case_id", "criterion", "status", "score") for each in sides)
            now, then = ({row for row in each if row[0] in gone} for each in rows)
            return now <= then

        with suppress(CannotRun):  # the removed cases go first, which may spare the calls for all others
            if are_alike(self._both_scored(job, rows_of(cases, "cases", gone))):
                return None
        ours, theirs = self._both_scored(job, cases)
        if are_alike([ours, theirs]):
            return None
        whole = replace(job, given=Given(cases=cases, validation=job.given.validation)).with_spec(early_analysis=None)
        whole = compared_with(whole, "the baseline", job.spec.criteria, theirs, is_from_file=False)
        whole = scored_alike(whole).adding(given=Given(anchor=job.given.anchor))
        steps, records = self._work.steps(whole, Executor()), {**whole.given.records(), **ours}
        steps.score_quietly(records)  # this is cached; `spec_after` needs the measure node's fingerprints
        scored = Scored(whole.spec_after(steps.runner.nodes), records)
        compared = {rule.id for rule in job.spec.comparison_rules}
        decisions = [row for row in steps.decide(scored, steps.infer(scored)).decide.dicts() if row["rule"] in compared]
        more, follows = job.declared().replicates + 1, job.stored_baseline is None
        if more in possible_rounds(job) and needs_another_round(scored.spec, decisions, baseline_follows=follows):
            return self._unmet_with(after_rounds(job, more), cases, gone)
        for row in decisions:
            if row["state"] in job.spec.policy.blocking:
                return f"the rule {row['rule']} is {row['state']}."
        return None

    def _both_scored(self, job: Job, cases: Record) -> list[Records]:
        """Return the candidate's and the baseline's records for these cases, with today's scores."""
        ours, theirs = {"cases": cases, **self._work.candidate_on(job, cases).records}, self._baseline_on(job, cases)
        assert theirs
        steps = self._work.steps(job, Executor())
        return [{**each, "measure": steps.score_quietly(each).measure} for each in (ours, theirs)]
