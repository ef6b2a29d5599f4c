"""Compare a run with its baseline a second time, where the first comparison could have hidden a loss.

The first may lack the cases that were deleted. Or its baseline may be a commit that was run again with today's model.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sevenlink.analysis.early_stopping import needs_another_round
from sevenlink.core.display import count
from sevenlink.engine.caller import Executor
from sevenlink.engine.job import AllowedRun, Given, Job
from sevenlink.flows.side_work import SideWork
from sevenlink.flows.steps import Scored
from sevenlink.records.record import Record, Records
from sevenlink.records.spec import Doubt, Spec
from sevenlink.runs.baseline_scores import compared_with, scored_alike, with_cases_put_back, with_todays_cases
from sevenlink.runs.old_checkout import CannotRun
from sevenlink.runs.prepare import after_rounds, possible_rounds
from sevenlink.vocabulary import CASES_VANISHED, State, is_surely_worse, state_of_value

_WORSE_THAN_ALLOWED = "worse_than_allowed"

Row = dict[str, Any]  # a decision, or a change with the limits of its rule
BaselineOn = Callable[[Job, Record], Records | None]  # it returns a baseline's outputs for the given cases


class Recomparison:
    """Makes the second comparisons of one run. One that blocks gives the job a doubt, so that a person reviews it."""

    def __init__(self, work: SideWork) -> None:
        self._work = work

    def with_removed_cases(self, job: Job, earlier: Record | None, baseline_on: BaselineOn) -> Job:
        """Restore the cases that were deleted or changed, compare with the baseline again, and return the job.

        `earlier` has the baseline's cases. If it is None, nothing is tested. If the restored cases score the same as in
        the baseline, no rule is decided. A `recorded` system has no outputs for them, so their scores count as missing.
        """
        if earlier is None or earlier.sha256 == job.all_cases.sha256:
            return job
        cases, gone = with_cases_put_back(job.all_cases, earlier)
        if not gone:
            return job
        if not job.declared().system.recorded:
            job = job.adding(warnings=[f"The run also tried {count(len(gone), 'removed or changed case')}."])
        aside = self._work.for_earlier(job, cases)
        try:
            if self._score_alike(aside, cases, gone, baseline_on):
                return job
            unmet = self._first_blocking(aside, cases, baseline_on, follows=not job.stored_baseline)
        except CannotRun as error:
            unmet = f"{error.why}."
        message = (
            f"Since the baseline, {count(len(gone), 'case')} left the dataset or got another input. With those put "
            f"back, {unmet} Restore them or, if that is meant, sign this run off."
        )
        return _doubted(job, CASES_VANISHED, message) if unmet else job

    def with_allowed_run(self, job: Job, allowed: AllowedRun, candidate: Records) -> Job:
        """Compare today's outputs (`candidate`) with the last allowed run, whose commit was run again. Return the job.

        Both sides of that first comparison had today's model, so it could not show drift. If the allowed run has all
        that a comparison needs, the rules must hold against it. Otherwise today's system must not be surely worse than
        that run showed, with an estimate beyond a rule's margin.
        """
        try:
            unmet = self._unmet_against(job, allowed, candidate)
        except CannotRun as error:
            unmet = f"{error.why}."
        message = (
            f"The last allowed commit was run again, with today's model. Against its run {allowed.summary['run_id']}, "
            f"{unmet} Look for a change outside the repository, or sign this run off."
        )
        return _doubted(job, _WORSE_THAN_ALLOWED, message) if unmet else job

    def _unmet_against(self, job: Job, allowed: AllowedRun, candidate: Records) -> str | None:
        changes: list[Row] = []
        if stored := allowed.stored:
            then = stored.records["cases"]
            aside, outputs_on = self._work.for_earlier(job, then), lambda _, now: with_todays_cases(stored.records, now)
            if allowed.is_whole:
                return self._first_blocking(
                    aside, with_cases_put_back(job.all_cases, then)[0], outputs_on, follows=False
                )
            changes = self._decide(aside, job.all_cases, outputs_on)[1]
        if all(each["estimate"] is None for each in changes):
            changes = list(self._changes_since(job, allowed.summary, candidate))
        if not changes:
            return "no rule can be checked."
        return next((f"the rule {each['rule']} shows a loss." for each in changes if _is_loss(each)), None)

    def _changes_since(self, job: Job, summary: Mapping[str, Any], candidate: Records) -> Iterator[Row]:
        """Yield each comparison rule's change since a run of which only the `summary` can be used.

        Its cases cannot be paired, so the interval of the change spans those of the two estimates.
        """
        steps, records = self._work.steps(job, Executor()), job.given.records() | {**candidate}
        records["measure"] = steps.score_quietly(records).measure
        inferred = steps.infer(Scored(job.spec_after(steps.runner.nodes), records)).infer.dicts()
        then, now = (
            {row["id"]: row for row in rows if row["slice"] is None and None not in (row["lower"], row["upper"])}
            for rows in (summary["metrics"], inferred)
        )
        metrics, earlier_names = job.spec.all_metrics(), {each["rule"]: each["metric"] for each in summary["decisions"]}
        for rule in job.spec.comparison_rules:
            old, new = then.get(rule.metric) or then.get(earlier_names.get(rule.id)), now.get(rule.metric)
            if rule.kind and rule.metric and old and new and None not in (old["estimate"], new["estimate"]):
                least, most = rule.limits(job.spec.lower_is_better(metrics[rule.metric]))
                change = {"rule": rule.id, "estimate": new["estimate"] - old["estimate"], "min": least, "max": most}
                yield change | {"lower": new["lower"] - old["upper"], "upper": new["upper"] - old["lower"]}

    def _score_alike(self, job: Job, cases: Record, gone: set[str], baseline_on: BaselineOn) -> bool:
        """Return whether both systems have the same scores for the cases whose ids are in `gone`."""
        from sevenlink.analysis.interventions import rows_of

        def are_alike(called: Record) -> bool:
            sides = self._both_scored(job, called, baseline_on)
            rows = (each["measure"].rows("case_id", "criterion", "status", "score") for each in sides)
            now, then = ({row for row in each if row[0] in gone} for each in rows)
            return now <= then

        with suppress(CannotRun):  # the removed cases go first, which may spare the calls for all others
            if are_alike(rows_of(cases, "cases", gone)):
                return True
        return are_alike(cases)

    def _first_blocking(self, job: Job, cases: Record, baseline_on: BaselineOn, *, follows: bool) -> str | None:
        """Compare both systems on `cases`, and return a sentence on the first comparison rule that blocks, or None.

        Rounds of calls are added for as long as the comparison needs them and the job allows them. `follows` says that
        the baseline makes those rounds too.
        """
        (spec, decisions), more = self._decide(job, cases, baseline_on), job.declared().replicates + 1
        if more in possible_rounds(job) and needs_another_round(spec, decisions, baseline_follows=follows):
            return self._first_blocking(after_rounds(job, more), cases, baseline_on, follows=follows)
        blocking = (row for row in decisions if row["state"] in spec.policy.blocking)
        return next((f"the rule {row['rule']} is {row['state']}." for row in blocking), None)

    def _decide(self, job: Job, cases: Record, baseline_on: BaselineOn) -> tuple[Spec, list[Row]]:
        """Compare both systems on `cases`, and return the spec of that comparison and its rules' decisions."""
        ours, theirs = self._both_scored(job, cases, baseline_on)
        whole = replace(job, given=Given(cases=cases, validation=job.given.validation))
        whole = compared_with(whole, "the baseline", job.spec.criteria, theirs, is_from_file=False)
        whole = scored_alike(whole).adding(given=Given(anchor=job.given.anchor))
        steps, records = self._work.steps(whole, Executor()), {**whole.given.records(), **ours}
        steps.score_quietly(records)  # this is cached; `spec_after` needs the measure node's fingerprints
        scored = Scored(whole.spec_after(steps.runner.nodes), records)
        compared = {rule.id for rule in job.spec.comparison_rules}
        decisions = steps.decide(scored, steps.infer(scored)).decide.dicts()
        return scored.spec, [row for row in decisions if row["rule"] in compared]

    def _both_scored(self, job: Job, cases: Record, baseline_on: BaselineOn) -> list[Records]:
        """Return the new system's and the baseline's outputs for these cases, both scored by today's evaluators."""
        ours, theirs = {"cases": cases, **self._work.candidate_on(job, cases).records}, baseline_on(job, cases)
        assert theirs
        steps = self._work.steps(job, Executor())
        return [{**each, "measure": steps.score_quietly(each).measure} for each in (ours, theirs)]


def _is_loss(change: Row) -> bool:
    """Return whether a change fails its rule, or its estimate does and its whole interval is on that side of zero.

    Masked outputs widen the interval, so that of the observed cases is used.
    """
    if state_of_value(change["estimate"], change) != State.FAIL:
        return False
    seen = {end: change.get(f"observed_{end}") or change[end] for end in ("lower", "upper")}
    has_risen = change["max"] is not None and change["estimate"] > change["max"]
    return change.get("state") == State.FAIL or is_surely_worse(seen, lower_is_better=has_risen)


def _doubted(job: Job, reason: str, message: str) -> Job:
    return replace(job, spec=job.spec.doubting([Doubt(reason=reason, message=message)]))
