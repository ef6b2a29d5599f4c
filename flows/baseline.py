"""The baseline's side of a run: it is observed if it is a commit or a variant, and scored by today's evaluators."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from sevenlink.core.values import count
from sevenlink.engine.caller import Executor, NoCalls, Remembering
from sevenlink.engine.job import Documents, GitBaseline, Given, Job, VariantBaseline, new_run_id
from sevenlink.engine.runner import Runner
from sevenlink.engine.state import Halt, RunState
from sevenlink.errors import EvidenceError
from sevenlink.flows.old_system import Observation, OldSuite, OldSystem
from sevenlink.flows.steps import Scored, Steps
from sevenlink.records.policy import Policy
from sevenlink.records.record import Record, Records
from sevenlink.records.spec import BaselineReview, Doubt, Spec
from sevenlink.runs import baselines, edits, planning
from sevenlink.runs.doubts import CASES_VANISHED
from sevenlink.runs.git_baseline import run_of_commit
from sevenlink.runs.lifecycle import execute
from sevenlink.runs.old_checkout import CannotRun
from sevenlink.runs.rescoring import with_cases_put_back, with_recorded_outputs, with_todays_cases
from sevenlink.store import register
from sevenlink.store.nodes import Node, records_of
from sevenlink.suite.models import Budget
from sevenlink.systems import System
from sevenlink.vocabulary import Status

_NAMED_RULES = 5


class SideState(RunState):
    """The state of work that is done beside a run's own links. It spends the run's budget, and stops with the run."""

    def __init__(self, run: RunState) -> None:
        self._run = run
        super().__init__(is_dry=run.is_dry)
        self.listeners, self.paces = run.listeners, run.paces

    @property
    def halt(self) -> Halt | None:
        return self._own_halt or self._run.halt

    @halt.setter
    def halt(self, halt: Halt | None) -> None:
        self._own_halt = halt

    def add_usage(self, party: str, **amounts: float) -> None:
        super().add_usage(party, **amounts)
        self._run.add_usage("baseline" if party == "system" else party, **amounts)

    def count_model_calls(self, *, made: int = 0, replayed: int = 0) -> None:
        super().count_model_calls(made=made, replayed=replayed)
        self._run.count_model_calls(made=made, replayed=replayed)

    def spent(self) -> dict[str, float]:
        return self._run.spent()

    def left_of(self, budget: Budget) -> Budget:
        spent = self.spent()
        return Budget().model_copy(update={name: limit - spent[name] for name, limit in budget if limit is not None})


class BaselineSide:
    """Gives each pass of a run its baseline. The old system is set up once, and no call of it is repeated."""

    def __init__(self, job: Job, state: RunState) -> None:
        self._state, self._run_id, self._live = state, new_run_id(), job.live_baseline
        self._old = OldSystem(job, self._live, self._run_id, state) if isinstance(self._live, GitBaseline) else None
        self._old_suite: OldSuite | None = None
        self._cannot_run: CannotRun | None = None
        self._own_run: Steps | None = None  # of the last pass, if the baseline was observed in it
        self._executor: Executor = Remembering(Executor())
        self._scored: dict[tuple[str, str], Records] = {}
        self._observed: dict[tuple[str, int], Observation] = {}
        self._review: dict[str, Any] | None = None  # what the merge base's own suite found, once it was decided
        self._warnings: list[str] = []
        self.needed = Counter[str]()  # in a dry run, the baseline's calls, as `planning.needed` counts them

    def __enter__(self) -> Self:
        try:
            if self._old:
                self._old.start()
        except CannotRun as error:
            self._cannot_run = error
        return self

    def __exit__(self, *_: object) -> None:
        if self._old:
            self._old.close()

    def compared(self, steps: Steps) -> Steps:
        """Return the steps for the same pass with the baseline's scores. The candidate must have been observed."""
        job = steps.job
        if job.suite is None or not (self._live or job.stored_baseline):
            return steps
        self._own_run, candidate = None, steps.runner.nodes["observe"]
        if self._live:
            job = self._with_live(job, candidate)
        if stored := job.stored_baseline:
            job = edits.noting_same_code(job, candidate, stored.summary.system_fingerprint, stored.summary.model_dump())
        if job.stored_baseline and baselines.needs_scoring_again(job):
            again = self._score(job, with_todays_cases(job.stored_baseline.records, job.all_cases))
            job = baselines.with_new_scores(job, again)
        if self._old and self._old_suite and not self._state.is_dry:
            job = self._with_earlier_suite(job, steps, self._old, self._old_suite)
        if job.spec.comparison_rules and not self._state.is_dry:
            job = self._with_removed_cases(job, candidate)
        for warning in (*job.warnings, *self._warnings):
            self._state.warn(warning)
        return replace(steps, job=job)

    def write_bundle(self) -> None:
        """Record the run of a commit or a variant that served as the baseline."""
        if self._own_run is None or self._state.is_dry:
            return
        job, runner = self._own_run.job, Runner(self._own_run.job)
        runner.nodes, side = self._own_run.runner.nodes, self._own_run.runner.state
        runner.state.calls, runner.state.usage = side.calls, side.usage
        steps = replace(self._own_run, runner=runner)

        def conclude() -> None:
            scored = Scored(job.spec_after(runner.nodes), job.records | records_of(runner.nodes.values()))
            inferred = steps.infer(scored)
            steps.recommend(scored, steps.diagnose(scored), steps.decide(scored, inferred))

        summary = execute(runner, job, conclude, steps.bundle)
        if summary.status != Status.COMPLETE:
            raise EvidenceError(summary.reason or "", f"The baseline's run was not recorded. {summary.message}")

    def _with_live(self, job: Job, candidate: Node) -> Job:
        """Return the job with the commit or variant as its baseline, or with a stored run where that must serve."""
        assert self._live
        try:
            system, observation = self._system(job), self._observation(job, job.all_cases)
            observed = observation.node
            assert observed
            if self._old:
                edits.check_is_no_mere_client(job, candidate, observed, self._old.checkout)
            entry = run_of_commit(job, self._live) if isinstance(self._live, GitBaseline) else None
            if entry:
                edits.check_is_as_stored(register.read(job.store, entry), observed)
        except CannotRun as error:
            self._cannot_run = error
            return self._with_stored_run(job, error)
        own = self._side_steps(_own_job(job, self._run_id, system, observation.cases), self._executor)
        own.runner.nodes["observe"] = observed
        own.runner.state.calls.update({party: Counter(each) for party, each in observation.calls.items()})
        own.runner.state.usage.update(observation.usage)
        records = {"cases": observation.cases, **observed.records}
        records["measure"] = own.score_quietly(records).measure
        self._own_run = own
        self._count(own.runner.state.calls, "system", "evaluators")
        if self._state.is_dry:
            self.needed = Counter(planning.needed(own.job, own.runner.nodes))
            self.needed["paid"] += self.needed["system"] * (not own.job.stages and system.recorded is None)
        job = baselines.with_own_run(job, self._run_id, records)
        return edits.noting_same_code(job, candidate, observed.facts.get("fingerprint"), observed.facts)

    def _system(self, job: Job) -> System:
        if self._cannot_run:
            raise self._cannot_run
        if isinstance(self._live, VariantBaseline):
            edits.check_is_another_variant(job, self._live)
            return self._live.system
        assert self._old
        self._old_suite = self._old_suite or self._old.load()
        edits.check_is_another_system(job.declared(), self._old_suite.system, has_file=self._old.file is not None)
        return self._old_suite.system

    def _observation(self, job: Job, cases: Record) -> Observation:
        """Observe the commit or the variant on these cases, for as many replicates as the job has."""
        replicates = job.declared().replicates
        if (cases.sha256, replicates) not in self._observed:
            again = self._has_new_replies
            if self._old:
                observation = self._old.observe(cases, replicates, self._budget_left(job), again=again)
                self._spend(observation)
            else:
                asked = replace(job, options=replace(job.options, observes_again=again))
                observation = self._observe(_variant_job(asked, self._run_id), self._executor)
            self._stop_with(observation.halt)
            if observation.halt:
                raise CannotRun("it gave only errors", observation.halt.message)
            self._observed[cases.sha256, replicates] = observation
        return self._observed[cases.sha256, replicates]

    @cached_property
    def _has_new_replies(self) -> bool:
        """Return whether the candidate asked a model and reused no output.

        The baseline's cached outputs may then come from other replies, whose noise and drift would not cancel.
        """
        calls = self._state.calls
        return "model" in calls and bool(calls["model"].total()) and not calls["system"]["reused"]

    def _observe(self, job: Job, executor: Executor) -> Observation:
        steps = self._side_steps(job, executor)
        try:
            steps.observe()
        except Halt:
            self._state.check()
        return Observation.of(steps.runner.nodes.get("observe"), job.cases, steps.runner.state)

    def _with_stored_run(self, job: Job, error: CannotRun) -> Job:
        live = self._live
        assert live
        if not isinstance(live, GitBaseline):
            problem, advice = (
                f"The baseline {live.reference} cannot serve: {error.why}.",
                "Correct it, or name another.",
            )
        else:
            problem = f"The system of commit {live.commit:.12} cannot be run as it was: {error.why}."
            advice = "No run of that commit is stored. Run the suite there, with this store, or name another baseline."
            if entry := run_of_commit(job, live):
                job = job.adding(warnings=[f"{problem} Its stored run {entry.id} is the baseline."])
                return baselines.with_stored_run(job, entry, live.reference)
        job = job.adding(warnings=[f"{problem} {error.detail}".strip()])
        return job.with_spec(baseline_review=BaselineReview(not_run=f"{problem} {advice}"))

    def _score(self, job: Job, records: Records) -> Records:
        """Score a stored run's outputs with the job's evaluators."""
        key = (records["cases"].sha256, records["observe"].sha256)
        if key not in self._scored:
            steps = self._side_steps(replace(job, id=self._run_id), Executor())
            self._scored[key] = {**records, "measure": steps.score_quietly(records).measure}
            self._count(steps.runner.state.calls, "evaluators")
            counts = steps.runner.nodes["measure"].facts["counts"]
            for name, each in counts.items():
                self.needed.update(evaluators=each["not_run"], paid=each["not_run"] * job.scorers[name].paid)
        return self._scored[key]

    def _with_earlier_suite(self, job: Job, steps: Steps, old: OldSystem, suite: OldSuite) -> Job:
        """Return the job with the outcome of the merge base's own suite, if both the system and the suite changed."""
        if self._review is None:
            own = self._own_run.runner.nodes if self._own_run else {}
            edited = edits.in_suite(job, suite.settings, suite.cases, old.checkout, own) if old.file else []
            unmet: tuple[str, ...] = ()
            if edited and edits.in_system(job, steps.runner.nodes["observe"], own.get("observe"), old.checkout):
                try:
                    unmet = self._examine(job, steps.runner.nodes["observe"], old, suite.cases)
                except CannotRun as error:
                    unmet = (f"That suite could not be decided: {error.why}.",)
                    self._warnings.append(f"The suite of the merge base could not be decided. {error.detail}")
            self._review = {"edited": tuple(edited), "unmet": unmet} if unmet else {}
        return job.with_spec(baseline_review=job.spec.baseline_review.model_copy(update=self._review))

    def _examine(self, job: Job, observed: Node, old: OldSystem, cases: Record | None) -> tuple[str, ...]:
        """Return a sentence on each rule of the merge base that the candidate does not meet on that suite's cases."""
        if cases is None:
            raise CannotRun("its cases cannot be read")
        candidate: Node | None = observed if cases.sha256 == job.cases.sha256 else None
        while True:
            candidate = candidate or self._candidate_on(job, cases)
            outcome = old.examine(candidate.records, self._baseline_on(job, cases), self._budget_left(job))
            self._spend(outcome.cost)
            self._stop_with(outcome.cost.halt)
            if outcome.cost.halt:
                raise CannotRun("its evaluators were stopped", outcome.cost.halt.message)
            if not outcome.needs_another_round or job.declared().system.recorded:
                return tuple(dict.fromkeys(outcome.unmet))[:_NAMED_RULES]
            more = job.declared().model_copy(update={"replicates": job.declared().replicates + 1})
            job, candidate = replace(job, suite=more), None

    def _with_removed_cases(self, job: Job, candidate: Node) -> Job:
        """Return the job with a doubt if the baseline's cases that were taken out would have blocked it."""
        earlier = self._earlier_cases(job, candidate)
        if earlier is None or earlier.sha256 == job.all_cases.sha256:
            return job
        cases, gone = with_cases_put_back(job.all_cases, earlier)
        if not gone:
            return job
        if job.declared().system.recorded and edits.has_only_outputs_of(candidate, job.baseline_records, gone):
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

    def _earlier_cases(self, job: Job, candidate: Node) -> Record | None:
        """Return the cases that the baseline had, or None if they are not known or need not be put back."""
        if self._old and self._old_suite:
            old = self._own_run.runner.nodes["observe"] if self._own_run else None
            is_open = job.spec.baseline and not job.spec.baseline_review.unmet
            return (
                self._old_suite.cases if is_open and edits.in_system(job, candidate, old, self._old.checkout) else None
            )
        stored = job.stored_baseline
        return stored.records["cases"] if stored and not any(each.is_imported for each in stored.criteria) else None

    def _baseline_on(self, job: Job, cases: Record) -> Records | None:
        """Return the baseline's outputs, to be paired with other cases than today's."""
        if self._own_run is None:
            return with_todays_cases(job.stored_baseline.records, cases) if job.stored_baseline else None
        theirs = self._observation(job, cases).node
        assert theirs
        return {"cases": cases, **theirs.records}

    def _both_scored(self, job: Job, cases: Record) -> list[Records]:
        """Return the candidate's and the baseline's records for these cases, with today's scores."""
        ours, theirs = {"cases": cases, **self._candidate_on(job, cases).records}, self._baseline_on(job, cases)
        assert theirs
        steps = self._side_steps(job, Executor())
        return [{**each, "measure": steps.score_quietly(each).measure} for each in (ours, theirs)]

    def _unmet_with(self, job: Job, cases: Record, gone: set[str]) -> str | None:
        """Decide today's rules on `cases`. Name one that blocks, unless those in `gone` score as in the baseline."""
        from sevenlink.analysis.interventions import rows_of

        def are_alike(sides: list[Records]) -> bool:
            rows = (each["measure"].rows("case_id", "criterion", "status", "score") for each in sides)
            now, then = ({row for row in each if row[0] in gone} for each in rows)
            return now <= then

        with suppress(CannotRun):  # these few come first, so that a run which stops early need not call the rest
            if are_alike(self._both_scored(job, rows_of(cases, "cases", gone))):
                return None
        ours, theirs = self._both_scored(job, cases)
        if are_alike([ours, theirs]):
            return None
        whole = replace(job, given=Given(cases=cases, validation=job.given.validation)).with_spec(early_analysis=None)
        whole = baselines.compared_with(whole, "the baseline", job.spec.criteria, theirs, is_from_file=False)
        whole = baselines.scored_alike(whole).adding(given=Given(anchor=job.given.anchor))
        steps, records = self._side_steps(whole, Executor()), {**whole.given.records(), **ours}
        steps.score_quietly(records)  # from the cache, for the fingerprints that deciding takes from its node
        scored = Scored(whole.spec_after(steps.runner.nodes), records)
        compared = {rule.id for rule in job.spec.comparison_rules}
        for row in steps.decide(scored, steps.infer(scored)).decide.dicts():
            if row["rule"] in compared and row["state"] in job.spec.policy.blocking:
                return f"the rule {row['rule']} is {row['state']}."
        return None

    def _candidate_on(self, job: Job, cases: Record) -> Node:
        """Observe the candidate on other cases. Under the run's own id, the answers that it has already serve."""
        theirs = with_recorded_outputs(cases, job.all_cases)[0] if job.declared().system.recorded else cases
        observation = self._observe(replace(job, given=Given(cases=theirs)), Executor())
        self._stop_with(observation.halt)
        if observation.halt or observation.node is None:
            raise CannotRun("the candidate gave only errors for its cases", str(observation.halt))
        return observation.node

    def _side_steps(self, job: Job, executor: Executor) -> Steps:
        runner = Runner(job, is_dry=self._state.is_dry)
        runner.state = SideState(self._state)
        return Steps(runner, job, NoCalls() if self._state.is_dry else executor)

    def _budget_left(self, job: Job) -> Budget:
        return SideState(self._state).left_of(job.declared().budget)

    def _spend(self, observation: Observation) -> None:
        side = SideState(self._state)
        for party, amounts in observation.usage.items():
            side.add_usage(party, **amounts)
        if "model" in observation.calls:
            side.count_model_calls(**observation.calls["model"])

    def _stop_with(self, halt: Halt | None) -> None:
        """Stop the run if side work was cancelled or ran out of budget. An outage is the caller's to handle."""
        if halt and halt.status != Status.RUN_ERROR:
            self._state.stop(halt.status, halt.reason, halt.message)
        self._state.check()

    def _count(self, calls: dict[str, Counter[str]], *parties: str) -> None:
        for party in parties:
            self._state.calls["baseline" if party == "system" else f"baseline_{party}"] = Counter(calls[party])


def _variant_job(job: Job, run_id: str) -> Job:
    live = job.live_baseline
    assert isinstance(live, VariantBaseline)
    return replace(_own_job(job, run_id, live.system, job.all_cases), stages=live.stages)


def _own_job(job: Job, run_id: str, system: System, cases: Record) -> Job:
    """Return the job of the baseline's own run: its system on today's cases and evaluators, with no rules."""
    live, gate = job.live_baseline, Policy(confidence_level=job.spec.confidence_level)
    suite = job.declared().model_copy(
        update={"system": system, "gate": gate, "slices": job.spec.slices, "baseline": None, "schedule": None}
    )
    suite._overridden = []
    spec = Spec(criteria=job.spec.criteria, metrics=job.spec.metrics, slices=job.spec.slices).under(gate)
    git = {"commit": live.commit, "dirty": False} if isinstance(live, GitBaseline) else job.provenance.get("git")
    variant = live.name if isinstance(live, VariantBaseline) else job.variant
    about: Any = {"system_version": system.version, "variant": variant, "no_content": suite.no_content, **(git or {})}
    provenance: Any = {**job.provenance, "git": git}
    return Job(
        job.store,
        job.name,
        spec,
        replace(job.options, variant=variant),
        register.BASELINE,
        run_id,
        job.started,
        suite=suite,
        scorers=job.scorers,
        given=Given(cases=cases),
        documents=Documents(suite=suite.settings()),
        provenance=provenance,
        about=about,
    )
