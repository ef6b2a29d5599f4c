"""The program that loads and runs the suite of an earlier commit. `old_system.py` starts it and sends it requests.

As a separate process, it shares no module with today's code, and has its own working directory and environment.
"""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from multiprocessing.connection import Connection
from typing import Any

from sevenlink.analysis.early_stopping import needs_another_round
from sevenlink.core.secrets import redact
from sevenlink.engine.caller import Executor, NoCalls, Remembering
from sevenlink.engine.job import About, Given, Job
from sevenlink.engine.link import Runner
from sevenlink.engine.state import Halt, RunState
from sevenlink.errors import ConfigError, SevenlinkError
from sevenlink.evidence.trust import trusting
from sevenlink.flows.old_system import Examined, Observation, OldSuite, Setup, receive, send
from sevenlink.flows.steps import Scored, Steps
from sevenlink.records.policy import Policy
from sevenlink.records.record import Record, Records
from sevenlink.records.spec import Rounds, Spec
from sevenlink.runs.baseline_scores import compared_with, scored_alike, with_recorded_outputs
from sevenlink.runs.old_checkout import CannotRun
from sevenlink.runs.prepare import prepare, with_cases, with_inlined_evaluators
from sevenlink.runs.tracked_files import own_files
from sevenlink.store.objects import Store
from sevenlink.suite.file import load_suite
from sevenlink.suite.models import Budget, Quota, Suite
from sevenlink.suite.trials import trials_in
from sevenlink.suite.variants import as_variant
from sevenlink.systems import System
from sevenlink.usercode.footprint import PROCESS, state_of
from sevenlink.usercode.project import Earlier, Project
from sevenlink.vocabulary import State, Status, is_surely_worse


@contextmanager
def _needed(why: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise CannotRun(why, error.message) from None


class Worker:
    """Runs an earlier commit's system and rules. `OldSystem` in the parent process calls its public methods by name."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._store = setup, trusting(Store(setup.store), setup.options.sign_key, setup.options.trust)
        self._executors: dict[str, Executor] = {}  # by the digest of the cases
        self.state = RunState()  # of the current request

    @cached_property
    def _suite(self) -> Suite:
        """Return the earlier commit's suite or, if that commit has no suite file, today's suite rooted in the copy."""
        setup = self._setup
        with _needed("its suite file cannot be read"):
            return as_variant(load_suite(setup.file), setup.options.variant) if setup.file else setup.stand_in

    @cached_property
    def _project(self) -> Project:
        copy, is_built = self._setup.copy, bool(self._suite.system.build or self._setup.stand_in.system.build)
        project = Project(self._suite.root, Earlier(copy.top, copy.folder, copy.changed_files, is_built))
        project.named.update(own_files(self._suite))
        return project

    @cached_property
    def _cases(self) -> Record | None:
        with suppress(ConfigError):
            return with_cases(self._job_of(self._suite), self._suite, self._project).cases
        return None

    def _job_of(self, suite: Suite) -> Job:
        setup = self._setup
        about = About(variant=setup.options.variant)
        job = Job(self._store, suite.name, Spec(), setup.options, suite=suite, about=about)
        return replace(job, id=setup.run_id, started=setup.started)

    def suite(self) -> OldSuite:
        suite = self._suite
        with suppress(ConfigError):
            suite = with_inlined_evaluators(suite, self._project)
        return OldSuite(suite.system, suite.settings(), self._cases if self._setup.file or suite.dataset.path else None)

    @cached_property
    def _system_job(self) -> Job:
        return self._calling(self._suite.system)

    def _calling(self, system: System) -> Job:
        """Return a job that calls `system` and scores nothing, with today's suite name, seed, concurrency and retries.

        Raise CannotRun if the system cannot be loaded, uses today's files or packages, or needs a file that the copy
        lacks.
        """
        today = {name: getattr(self._setup.stand_in, name) for name in ("name", "seed", "concurrency", "retry")}
        suite = self._suite.model_copy(
            update=today | {"system": system, "evaluators": (), "metrics": (), "gate": Policy()}
        )
        with _needed("it cannot be loaded. If it needs ignored files, see `system.shared_files` and `system.build`"):
            stages = suite.system.stages(self._project, suite.seed)
        self._setup.copy.check_declared(suite.root, suite.system.depends_on.files)
        named = {f"file {path}": [state_of("file", path)] for path in self._project.named}
        for used in (named, *(stage.code.footprint().used for stage in stages.values() if stage.code)):
            self._setup.copy.check(suite.root, used)
        return replace(self._job_of(suite), stages=stages)

    def observe(
        self, cases: Record, replicates: int, budget: Budget, is_dry: bool, again: bool, aside: str | None
    ) -> Observation:
        job = replace(self._system_job, options=replace(self._setup.options, observes_again=again), aside=aside)
        if job.declared().system.recorded:
            cases, lacking = with_recorded_outputs(cases, self._cases) if self._cases else (cases, len(cases))
            if lacking:
                raise CannotRun(f"it has no recorded output for {lacking:,} of today's cases")
            replicates = trials_in(cases) if job.declared().dataset.replicate else replicates
        executor = NoCalls() if is_dry else self._executors.setdefault(cases.sha256, Remembering(Executor()))
        return self._observed(replace(job, given=Given(cases=cases)), replicates, budget, executor)

    def observe_as(
        self, system: System, salt: object, cases: Record, among: Record, replicates: int, budget: Budget
    ) -> Observation:
        job = self._calling(system)
        stages = {name: replace(stage, parts=stage.parts | {"revert": salt}) for name, stage in job.stages.items()}
        job = replace(job, stages=stages, given=Given(cases=cases, all_cases=among))
        return self._observed(job, replicates, budget, Executor())

    def _observed(self, job: Job, replicates: int, budget: Budget, executor: Executor) -> Observation:
        limits = {"replicates": replicates, "budget": budget, "quota": Quota()}
        job = replace(job, suite=job.declared().model_copy(update=limits))
        runner = Runner(job, is_dry=isinstance(executor, NoCalls))
        self.state = runner.state
        with suppress(Halt):
            Steps(runner, job, executor).observe()
        node = runner.nodes.get("observe")
        for footprint in node.footprints.values() if node else ():
            self._setup.copy.check(job.declared().root, footprint["used"])
            if PROCESS in footprint["unseen"] and not job.declared().system.command:  # a command's are traced
                has_own_path = job.declared().system.python is not None
                self._setup.copy.check_child_processes(footprint["touched"], has_own_path=has_own_path)
        return Observation.of(node, job.cases, runner.state)

    @cached_property
    def _exam(self) -> Job:
        suite = self._suite.model_copy(update={"baseline": None, "quota": Quota(), "seed": self._setup.stand_in.seed})
        with _needed("its cases, evaluators or rules cannot be loaded"):
            job = prepare(suite, self._store, replace(self._setup.options, baseline=None, stop_early=False))
        return replace(job, id=self._setup.run_id)

    def examine(self, candidate: Records, baseline: Records | None, budget: Budget, aside: str | None) -> Examined:
        """Score the candidate's outputs with the earlier suite's evaluators, and decide that suite's rules on them.

        The `baseline` outputs, if given, are scored too for the comparison rules. The result lists the rules that block
        and suggest that the candidate is worse. It also says whether another round of calls is needed and what the
        scoring cost.
        """
        job = replace(self._exam, aside=aside)
        made = len(candidate["observe"]) // len(job.cases)
        job = replace(job, suite=job.declared().model_copy(update={"budget": budget, "replicates": made}))
        if job.spec.rounds:
            job = job.with_spec(rounds=Rounds(made=made, replicates=min(made, job.spec.rounds.replicates)))
        runner = Runner(job)
        self.state, decisions = runner.state, []
        with suppress(Halt):
            if baseline is not None:
                theirs = {**baseline, "measure": Steps(runner, job, Executor()).score_quietly(baseline).measure}
                job = scored_alike(compared_with(job, "the merge base", job.spec.criteria, theirs, is_from_file=False))
            steps, records = Steps(runner, job, Executor()), {**job.given.records(), **candidate}
            records["measure"] = steps.score_quietly(records).measure
            scored = Scored(job.spec_after(runner.nodes), records)
            decisions = steps.decide(scored, steps.infer(scored)).decide.dicts()
            for footprint in runner.nodes["measure"].footprints.values():
                replace(self._setup.copy, changed_files=set()).check(job.declared().root, footprint["used"])
        goes_on = job.spec.rounds is not None and made < job.spec.policy.max_rounds
        if goes_on:
            follows = baseline is not None and len(baseline["observe"]) == made * len(baseline["cases"])
            goes_on = needs_another_round(job.spec, decisions, baseline_follows=follows)
        unmet = list(_unmet(job.spec.policy, decisions))
        return Examined(unmet, goes_on, Observation.of(None, job.cases, runner.state))


def _unmet(policy: Policy, decisions: list[dict[str, Any]]) -> Iterator[str]:
    """Yield a sentence on each decision that blocks under `policy` and suggests that the candidate is worse.

    That is a FAIL, a rule that errors leave undecided, or an undecided comparison whose whole interval is on the worse
    side of zero.
    """
    for row in decisions:
        is_comparison = row["kind"] not in ("threshold", "max_failures")
        has_fallen = row["min"] is not None and is_surely_worse(row, lower_is_better=False)
        has_risen = row["max"] is not None and is_surely_worse(row, lower_is_better=True)
        has_errors = row["reason"] == "missing_cases" or (row["missing"] and not row["observed"])
        is_harm = has_errors or (is_comparison and (has_fallen or has_risen))
        if row["state"] in policy.blocking and (
            row["state"] == State.FAIL or (row["state"] == State.INSUFFICIENT_EVIDENCE and is_harm)
        ):
            yield f"Its rule {row['rule']}: {row['message']}"


def main() -> None:
    connection = Connection(int(sys.argv[1]))
    os.set_inheritable(connection.fileno(), False)
    setup: Setup = receive(connection)
    sys.path[:] = setup.import_path
    os.environ.clear()
    os.environ.update(setup.environment)
    os.chdir(setup.working_folder)
    worker = Worker(setup)
    signal.signal(signal.SIGTERM, lambda *_: worker.state.stop(Status.CANCELLED, "cancelled", "The run was cancelled."))
    with suppress(EOFError, ConnectionError):
        while True:
            request, arguments = receive(connection)
            try:
                answer = getattr(worker, request)(*arguments)
            except (CannotRun, SevenlinkError) as error:
                answer = error
            except Exception as error:
                answer = CannotRun("Sevenlink broke while running it", redact(f"{type(error).__name__}: {error}"))
            send(connection, answer)
    os._exit(0)  # the old code may have left threads running


if __name__ == "__main__":
    main()
