"""Call each of the seven links with its arguments, and repeat the first six until the rules are decided.

A run, `plan`, `try` and the quota check all take their steps from here.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from sevenlink import tasks
from sevenlink.analysis.early_stopping import (
    FIRST_INTERIM_CASES,
    interim_analyses,
    is_settled,
    is_surely_blocked,
    needs_another_round,
)
from sevenlink.engine.caller import Caller, Executor, Remembering
from sevenlink.engine.job import Job
from sevenlink.engine.link import Runner, records_in
from sevenlink.records.order import first_clusters
from sevenlink.records.record import Record, present, to_rows
from sevenlink.records.spec import InterimAnalysis, Spec
from sevenlink.runs.prepare import after_rounds, possible_rounds
from sevenlink.store.validations import load_validation
from sevenlink.summary import Summary
from sevenlink.tasks.bundle import BundleSettings
from sevenlink.tasks.decide import Decided, DecideSettings
from sevenlink.tasks.diagnose import Diagnosed, DiagnoseSettings
from sevenlink.tasks.infer import Inferred, InferSettings
from sevenlink.tasks.measure import Measured, MeasureSettings
from sevenlink.tasks.observe import Observed, ObserveSettings
from sevenlink.tasks.recommend import Recommended

if TYPE_CHECKING:
    from sevenlink.runs.diagnosis import Arm


class Scored(NamedTuple):
    """What the later links work on: the spec (criteria, metrics and rules), and all records up to the measure link."""

    spec: Spec
    records: dict[str, Any]  # each is a Record; the links' keyword arguments are typed one by one


@dataclass(frozen=True)
class Steps:
    """Calls each link with its arguments for one job.

    The runner takes each link through the cache, as a Prefect task or directly.
    """

    runner: Runner
    job: Job
    executor: Executor

    @cached_property
    def caller(self) -> Caller:
        return Caller.of(self.job, self.runner.state, self.executor)

    def observe(self) -> Observed:
        job = self.job
        if job.suite is None:  # the outputs were imported, or are those of an earlier run
            return self.runner.output_of(tasks.observe)
        settings = ObserveSettings.of(job)
        return self.runner(tasks.observe)(settings, self.caller, cases=job.cases, among=job.given.all_cases)

    def measure(self, observed: Observed) -> Scored:
        job, records = self.job, self.job.given.records() | records_in(observed)
        if job.suite is None:
            measured = self.runner.output_of(tasks.measure)
        else:
            measured = self.runner(tasks.measure)(MeasureSettings.of(job), self.caller, **records)
        return Scored(job.spec_after(self.runner.nodes), records | records_in(measured))

    def score_quietly(self, records: Mapping[str, Record]) -> Measured:
        """Score outputs other than the run's own, such as the baseline's, with the job's evaluators. Return the scores.

        `records` holds the cases and the outputs. A criterion without any score, or a field that no output has, does
        not stop the run, and the results are not searched for mistakes in the suite.
        """
        settings = replace(MeasureSettings.of(self.job), gated=(), arm="baseline")
        return self.runner(tasks.measure)(settings, self.caller, **records)

    def infer(self, scored: Scored) -> Inferred:
        return self.runner(tasks.infer)(InferSettings.of(scored.spec), **scored.records)

    def diagnose(self, scored: Scored) -> Diagnosed:
        """Run the diagnose link, after loading people's labels and the baseline's outputs for changed cases."""
        compare = self.runner.nodes["infer"].records.get("compare")
        link = tasks.diagnose.gathering(lambda: _labelled(self.job, scored) | _earlier_outputs(self.job, compare))
        return self.runner(link)(DiagnoseSettings.of(scored.spec), **scored.records, compare=compare)

    def decide(self, scored: Scored, inferred: Inferred) -> Decided:
        """Run the decide link, and return its decisions.

        If there are LLM judges, first check that they still answer as they did when they were validated. That check
        costs calls. So a run that may stop early first decides on its cases so far without the check. It checks the
        judges and decides again only if that decision would end the run.
        """
        if scored.spec.early_analysis and any(criterion.judge for criterion in scored.spec.criteria):
            unchecked = self._decide(scored, inferred, checks_judges=False)
            if not is_settled(scored.spec.policy, (state for (state,) in unchecked.decide.rows("state"))):
                return unchecked
        return self._decide(scored, inferred, checks_judges=True)

    def _decide(self, scored: Scored, inferred: Inferred, *, checks_judges: bool) -> Decided:
        link = tasks.decide.gathering(partial(_judge_records, self, scored, checks_judges=checks_judges))
        records: dict[str, Any] = scored.records | present(infer=inferred.infer, compare=inferred.compare)
        return self.runner(link)(DecideSettings.of(scored.spec), **records)

    def recommend(self, scored: Scored, diagnosed: Diagnosed, decided: Decided) -> Recommended:
        records: dict[str, Any] = scored.records | self.runner.nodes["decide"].gathered
        records |= present(diagnose=diagnosed.diagnose, decide=decided.decide)
        return self.runner(tasks.recommend)(DecideSettings.of(scored.spec), **records)

    def bundle(self) -> Summary:
        state, job = self.runner.state, self.job.with_options(origin=self.runner.origin())
        settings = BundleSettings.of(job, self.runner.nodes, has_halted=state.halt is not None)
        return self.runner(tasks.bundle)(settings, state, **settings.records).summary

    def score_arm(self, arm: "Arm") -> tuple[Observed, Measured]:
        """Run observe and measure for one side of a diagnosis (control or treatment), and return both results."""
        observe, measure = self.runner(tasks.observe.of_arm(arm.name)), self.runner(tasks.measure.of_arm(arm.name))
        observed = observe(arm.system, self.caller, cases=arm.cases, among=arm.all_cases)
        return observed, measure(arm.evaluator, self.caller, cases=arm.cases, **records_in(observed))


def _earlier_outputs(job: Job, compare: Record | None) -> dict[str, Record]:
    """Return the baseline's outputs for the cases whose score improved or regressed, under the key `earlier_outputs`.

    The result is empty if there is no baseline output or no case changed. With this record, patterns and the report can
    show those outputs without the baseline run.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    if job.earlier_outputs is None or compare is None:
        return {}
    changes = compare.table("id", "slice", "improved", "regressed")
    criteria = pa.array([each.name for each in job.spec.criteria], pa.string())
    changes = changes.filter(pc.field("slice").is_null() & pc.field("id").isin(criteria))
    moved = pa.concat_arrays([changes[side].combine_chunks().flatten() for side in ("improved", "regressed")])
    if not len(moved):
        return {}
    batches = job.earlier_outputs.batches("case_id", "replicate", "output")
    rows = (row for batch in batches for row in to_rows(batch.filter(pc.is_in(batch["case_id"], moved))))
    return {"earlier_outputs": Record.write("earlier_outputs", rows)}


def _labelled(job: Job, scored: Scored) -> dict[str, Record]:
    if not any(criterion.judge for criterion in scored.spec.criteria):
        return {}
    from sevenlink.labels.run_records import labelled_record  # which loads SciPy

    return labelled_record(replace(job, spec=scored.spec), scored.records)


def _judge_records(steps: Steps, scored: Scored, *, checks_judges: bool) -> dict[str, Record]:
    if not any(criterion.judge for criterion in scored.spec.criteria):
        return {}
    from sevenlink.labels.run_records import judge_records

    runner, job = steps.runner, replace(steps.job, spec=scored.spec, nodes=steps.runner.nodes)
    caller = steps.caller if checks_judges and job.suite and not runner.state.is_dry else None
    gathered = runner.nodes["diagnose"].gathered if "diagnose" in runner.nodes else _labelled(job, scored)
    labelled = {name: record for name, record in gathered.items() if name != "earlier_outputs"}
    found = labelled | judge_records(job, scored.records, caller)
    if any(each.judge and each.name in job.coded for each in job.spec.criteria):
        found |= present(validation=load_validation(job.store, job.name, job.spec.criteria, runner.state.warn))
    return found


class Passes:
    """Yields a `Steps` for each pass. A pass is one run through the first six links.

    Most runs have one pass. A run that may stop early has several, each on more cases than the one before. A run with
    `scope: suite` has a pass for each round of calls. Finish each pass before asking for the next, because the
    decisions of a pass say whether another is needed.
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
            yield _job_for_analysis(self._whole, analysis)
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
        # A run that may become last-allowed makes all its rounds, because later comparisons with it can use no more
        # rounds than it has.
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


def _job_for_analysis(job: Job, analysis: InterimAnalysis) -> Job:
    job = job.with_spec(look=analysis)
    if not analysis.is_early:
        return job
    return job.on_cases(first_clusters(job.cases, analysis.seed, analysis.clusters))
