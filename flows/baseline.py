"""Get the baseline's scores for a run, by running an earlier commit or a variant, or by using a stored run.

In every case the baseline's outputs are scored by today's evaluators, so that the two sides can be compared.
"""

from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from sevenlink.engine.accounting import calls_needed
from sevenlink.engine.caller import Executor, Remembering
from sevenlink.engine.job import Documents, GitBaseline, Given, Job, VariantBaseline, new_run_id
from sevenlink.engine.link import Runner
from sevenlink.engine.state import RunState
from sevenlink.errors import EvidenceError
from sevenlink.flows import edits
from sevenlink.flows.old_system import Observation, OldSuite, OldSystem
from sevenlink.flows.recomparing import Recomparison
from sevenlink.flows.side_work import SideWork
from sevenlink.flows.steps import Scored, Steps
from sevenlink.records.policy import Policy
from sevenlink.records.record import Record, Records
from sevenlink.records.spec import BaselineReview, Spec
from sevenlink.runs import baseline_checks as checks
from sevenlink.runs import baselines, job_checks, service_checks
from sevenlink.runs.attempt import execute
from sevenlink.runs.baseline_scores import has_masks, needs_scoring_again, with_new_scores, with_todays_cases
from sevenlink.runs.changed_files import used_files
from sevenlink.runs.commit_runs import how_to_store_a_run, run_of_commit
from sevenlink.runs.old_checkout import CannotRun
from sevenlink.store import register
from sevenlink.store.nodes import Node, records_of
from sevenlink.systems import System
from sevenlink.vocabulary import Status


class BaselineSide:
    """Supplies the baseline's scores to a run, and runs the baseline's system if that is a commit or a variant.

    A run may go through its links several times. The baseline is set up only once, and none of its calls is repeated.
    """

    def __init__(self, job: Job, state: RunState) -> None:
        self._state, self._run_id, self._live = state, new_run_id(), job.live_baseline
        commit = self._live or (None if state.is_dry else job.earlier_suite)
        self._old = OldSystem(job, commit, self._run_id, state) if isinstance(commit, GitBaseline) else None
        self._old_suite: OldSuite | None = None
        self._cannot_run: CannotRun | None = None
        self._own_run: Steps | None = None  # the baseline's steps, if its system was called in the latest pass
        self._executor: Executor = Remembering(Executor())
        self._scored: dict[tuple[str, str], Records] = {}
        self._observed: dict[tuple[str, int], Observation] = {}
        self._work = SideWork(state)
        self._edits = edits.SuiteEdits(self._work, self._baseline_on)
        self.needed = Counter[str]()  # in a dry run, the baseline's calls, as `calls_needed` counts them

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
        self._work.close()

    def compared(self, steps: Steps) -> Steps:
        """Return a copy of `steps` whose job has the baseline's scores, running or rescoring the baseline if need be.

        Unless this is a dry run, it also tests whether the change passes only because it edited the suite or deleted
        cases, and notes the outcome in the job. It notes too whether both sides have the same code. `steps` is returned
        unchanged if the job has no baseline or no suite to run. The observe link must already have run for the system
        under test (the candidate).
        """
        job = steps.job
        if job.suite is None or not (self._live or job.stored_baseline):
            return steps
        self._own_run, candidate = None, steps.runner.nodes["observe"]
        if self._live:
            job = self._with_live(job, candidate)
        elif self._old and not (self._old_suite or self._cannot_run):
            self._load_earlier_suite(job, candidate, self._old)
        if stored := job.stored_baseline:
            job = checks.noting_same_code(
                job, candidate, stored.summary.system_fingerprint, stored.summary.model_dump()
            )
        if job.stored_baseline and needs_scoring_again(job):
            scores = self._score(job, with_todays_cases(job.stored_baseline.records, job.all_cases))
            job = with_new_scores(job, scores).with_baseline_spec(is_masked=has_masks(job.stored_baseline.records))
        if self._old and self._old_suite and not self._state.is_dry:
            own: dict[str, Node] = self._own_run.runner.nodes if self._own_run else {}
            job = self._edits.with_earlier_suite(job, candidate, own, self._old, self._old_suite)
        elif self._old and self._cannot_run and not self._state.is_dry:
            job = edits.with_unreadable_suite(job, candidate, self._old.checkout, self._cannot_run)
        if job.spec.comparison_rules and not self._state.is_dry:
            again = Recomparison(self._work)
            job = again.with_removed_cases(job, self._earlier_cases(job, candidate), self._baseline_on)
            if self._own_run and isinstance(self._live, GitBaseline) and self._live.allowed:
                job = again.with_allowed_run(job, self._live.allowed, candidate.records)
        for warning in (*job.warnings, *self._edits.warnings):
            self._state.warn(warning)
        return replace(steps, job=job)

    def write_bundle(self) -> None:
        """Store the baseline's results as a run with its own bundle, if a commit or a variant was run for them.

        The baseline's remaining links (infer to recommend) run first. Raise EvidenceError if that run does not
        complete. A dry run stores nothing.
        """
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

    def _load_earlier_suite(self, job: Job, candidate: Node, old: OldSystem) -> None:
        """Load the suite of the stored baseline's commit into `_old_suite`, if the system may have changed since then.

        `candidate` is the observe link's result for the system under test. `old` runs the baseline's commit. If loading
        fails, the error is not raised. It is saved in `_cannot_run`, and the method `compared` handles it.
        """
        try:
            if edits.in_system(job, candidate, None, old.checkout):
                self._old_suite = old.load()
        except CannotRun as error:
            self._cannot_run = error

    def _with_live(self, job: Job, candidate: Node) -> Job:
        """Run the baseline commit or variant, and return the job with its scores as the baseline.

        If a commit cannot be run faithfully, a stored run of that commit is used instead. If there is no usable one, or
        if a variant cannot be run, the job is marked so that its comparison rules need a person's review. If the system
        is a `command` and nothing that it uses has changed, the outputs of the system under test (`candidate`) serve
        for both sides.
        """
        assert self._live
        try:
            system, observation = self._system(job), self._observation(job, job.all_cases)
            observed = observation.node
            assert observed
            checks.check_has_one_model(job, candidate)
            if self._old:
                self._check_is_as_it_was(job, system, observed, candidate)
        except CannotRun as error:
            self._cannot_run = error
            return self._with_stored_run(job, error)
        if (
            self._old
            and not self._state.is_dry
            and checks.is_same_command(job, observed, candidate, self._old.checkout)
        ):
            observed = candidate  # a command's model replies cannot be shared, so its noise would look like a change
            job = job.adding(warnings=["Nothing that the command uses has changed, so both sides have its outputs."])
        own = self._work.steps(_own_job(job, self._run_id, system, observation.cases), self._executor)
        own.runner.nodes["observe"] = observed
        own.runner.state.calls.update({party: Counter(each) for party, each in observation.calls.items()})
        own.runner.state.usage.update(observation.usage)
        records = {"cases": observation.cases, **observed.records}
        records["measure"] = own.score_quietly(records).measure
        self._own_run = own
        self._count(own.runner.state.calls, "system", "evaluators")
        if self._state.is_dry:
            self.needed = Counter(calls_needed(own.job, own.runner.nodes))
            self.needed["paid"] += self.needed["system"] * (not own.job.stages and system.recorded is None)
        job = baselines.with_own_run(job, self._run_id, records)
        return checks.noting_same_code(job, candidate, observed.facts.get("fingerprint"), observed.facts)

    def _check_is_as_it_was(self, job: Job, system: System, observed: Node, candidate: Node) -> None:
        """Raise CannotRun if the baseline commit may have run with today's services, files, variables or packages.

        `system` is that commit's system, and `observed` is its observe node. `candidate` is the observe node of the
        system under test.
        """
        assert self._old and isinstance(self._live, GitBaseline)
        entry, checkout = run_of_commit(job, self._live), self._old.checkout
        stored = register.read(job.store, entry) if entry else {}
        then = stored.get("checkout", {})
        service_checks.check_calls_no_changed_service(job, system, observed, candidate, checkout)
        job_checks.check_shared_files(job, system, then, checkout)
        job_checks.check_variables(job, then, used_files(job, checkout, observed, candidate), checkout)
        if stored:
            checks.check_is_as_stored(stored, observed)
        else:
            job_checks.check_job_is_unchanged(checkout)
            job_checks.check_no_package_moved_another(observed, checkout)
        if (allowed := self._live.allowed) and allowed.stored is None and not self._state.is_dry:
            job_checks.check_fingerprint(allowed.summary, observed)

    def _system(self, job: Job) -> System:
        if self._cannot_run:
            raise self._cannot_run
        if isinstance(self._live, VariantBaseline):
            checks.check_is_another_variant(job, self._live)
            return self._live.system
        assert self._old
        self._old_suite = self._old_suite or self._old.load()
        checks.check_is_another_system(job.declared(), self._old_suite.system, has_file=self._old.file is not None)
        service_checks.check_service_is_unchanged(job, self._old.checkout)
        return self._old_suite.system

    def _observation(self, job: Job, cases: Record) -> Observation:
        """Call the baseline's system on these cases, as often per case as the job does, and return its outputs.

        A variant is always called on all of the job's cases. The result is remembered, so that asking again makes no
        call. Raise CannotRun if the system gives only errors.
        """
        replicates = job.declared().replicates
        if (cases.sha256, replicates) not in self._observed:
            again = self._has_new_replies
            if self._old:
                observation = self._old.observe(
                    cases, replicates, self._work.budget_left(job), again=again, aside=job.aside
                )
                self._work.spend(observation)
            else:
                asked = replace(job, options=replace(job.options, observes_again=again))
                observation = self._work.observe(_variant_job(asked, self._run_id), self._executor)
            self._work.require_outputs(observation.halt)
            self._observed[cases.sha256, replicates] = observation
        return self._observed[cases.sha256, replicates]

    @cached_property
    def _has_new_replies(self) -> bool:
        """Return whether the system under test called a model in this run, and reused no cached output.

        The baseline must then be called again too. Otherwise the model's noise and drift would look like a change.
        """
        calls = self._state.calls
        return "model" in calls and bool(calls["model"].total()) and not calls["system"]["reused"]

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
            advice = how_to_store_a_run(job, live)
            if entry := run_of_commit(job, live):
                job = job.adding(warnings=[f"{problem} Its stored run {entry.id} is the baseline."])
                job = baselines.with_stored_run(job, entry, live.reference)
                # A branch answers only for its own change, even if its merge base was blocked.
                is_branch = not live.stands_in_for_last_allowed and live.commit != job.about.get("commit")
                return replace(job, blocked_system=None) if is_branch else job
        job = job.adding(warnings=[f"{problem} {error.detail}".strip()])
        return job.with_spec(baseline_review=BaselineReview(not_run=f"{problem} {advice}"))

    def _score(self, job: Job, records: Records) -> Records:
        """Score the outputs in `records` with the job's evaluators, and return `records` with a new `measure` record.

        The same cases and outputs are scored only once. The evaluators' calls are added to the baseline's call counts.
        Calls that were needed but not made, as in a dry run, are counted in `self.needed`.
        """
        key = (records["cases"].sha256, records["observe"].sha256)
        if key not in self._scored:
            steps = self._work.steps(replace(job, id=self._run_id), Executor())
            self._scored[key] = {**records, "measure": steps.score_quietly(records).measure}
            self._count(steps.runner.state.calls, "evaluators")
            counts = steps.runner.nodes["measure"].facts["counts"]
            for name, each in counts.items():
                self.needed.update(evaluators=each["not_run"], paid=each["not_run"] * job.scorers[name].paid)
        return self._scored[key]

    def _earlier_cases(self, job: Job, candidate: Node) -> Record | None:
        """Return the cases of the baseline's dataset, so that cases deleted since then can be tested too.

        The result is None if the baseline's scores were imported, or if its cases are unknown. If the baseline is a
        commit, there are three more reasons for None:
        - The system has not changed since that commit. This reason does not apply to a `recorded` system.
        - The job has no baseline scores.
        - Today's system already fails the rules of that commit's suite.
        """
        if self._live and self._old and self._old_suite:
            old = self._own_run.runner.nodes["observe"] if self._own_run else None
            is_open = job.spec.baseline and not job.spec.baseline_review.unmet
            # The rows that were removed may be the only ones in which a recording changed.
            may_differ = job.declared().system.recorded or edits.in_system(job, candidate, old, self._old.checkout)
            return self._old_suite.cases if is_open and may_differ else None
        stored = job.stored_baseline
        return stored.records["cases"] if stored and not any(each.is_imported for each in stored.criteria) else None

    def _baseline_on(self, job: Job, cases: Record) -> Records | None:
        """Return the baseline's `cases` and output records for the given cases, which may differ from today's dataset.

        If the baseline's system was run, it is called for them. Otherwise the outputs come from the stored run, and the
        result is None if there is no such run.
        """
        if self._own_run is None:
            return with_todays_cases(job.stored_baseline.records, cases) if job.stored_baseline else None
        theirs = self._observation(job, cases).node
        assert theirs
        return {"cases": cases, **theirs.records}

    def _count(self, calls: dict[str, Counter[str]], *parties: str) -> None:
        for party in parties:
            self._state.calls["baseline" if party == "system" else f"baseline_{party}"] = Counter(calls[party])


def _variant_job(job: Job, run_id: str) -> Job:
    live = job.live_baseline
    assert isinstance(live, VariantBaseline)
    return replace(_own_job(job, run_id, live.system, job.all_cases), stages=live.stages)


def _own_job(job: Job, run_id: str, system: System, cases: Record) -> Job:
    """Return the job that runs the baseline's system on the given cases, with today's evaluators and no rules.

    The job gets the id `run_id`, and keeps today's metrics and slices.
    """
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
