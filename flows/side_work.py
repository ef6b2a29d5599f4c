"""Make the calls that a run needs besides those of its own links, such as its baseline's, within the run's budget."""

from dataclasses import replace
from pathlib import Path

from sevenlink.engine.caller import Executor, NoCalls
from sevenlink.engine.job import Given, Job
from sevenlink.engine.link import Runner
from sevenlink.engine.state import Halt, RunState
from sevenlink.errors import EvidenceError
from sevenlink.flows.old_system import Observation
from sevenlink.flows.steps import Steps
from sevenlink.records.record import Record
from sevenlink.runs.baseline_scores import has_former_cases, with_recorded_outputs
from sevenlink.runs.old_checkout import CannotRun
from sevenlink.store.nodes import Node
from sevenlink.suite.models import Budget
from sevenlink.usercode.processes import Processes
from sevenlink.vocabulary import Status


class SideState(RunState):
    """The RunState for extra work of a run, such as calling its baseline.

    What this work spends is added to the run's spending, and it stops when the run stops.
    """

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


class SideWork:
    """Runs links for extra work of a run, such as its baseline or other cases, and charges the run for the calls."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self._keeper = Processes()  # it removes the folder `_aside`, even if the run is killed
        self._aside: Path | None = None

    def close(self) -> None:
        self._keeper.close()

    def for_earlier(self, job: Job, cases: Record | None) -> Job:
        """Return the job with which to work on an earlier dataset's `cases`.

        A case may have left the dataset so that it could be erased. So if any did, the work is cached only in a
        temporary folder, until `close`.
        """
        if cases is None or not has_former_cases(cases, job.all_cases):
            return job
        self._aside = self._aside or self._keeper.make_folder("sevenlink-aside-")
        if self._aside is None:
            raise EvidenceError("no_temporary_folder", "No temporary folder could be made. Check TMPDIR.")
        return replace(job, aside=str(self._aside))

    def steps(self, job: Job, executor: Executor) -> Steps:
        runner = Runner(job, is_dry=self._state.is_dry)
        runner.state = SideState(self._state)
        return Steps(runner, job, NoCalls() if self._state.is_dry else executor)

    def observe(self, job: Job, executor: Executor) -> Observation:
        steps = self.steps(job, executor)
        try:
            steps.observe()
        except Halt:
            self._state.check()
        return Observation.of(steps.runner.nodes.get("observe"), job.cases, steps.runner.state)

    def candidate_on(self, job: Job, cases: Record) -> Node:
        """Call the system under test on the given cases, and return the observe node, which holds its outputs.

        The answers that the run already has are reused, and a `recorded` system's are taken from the job's own cases.
        Raise CannotRun if the system gives only errors.
        """
        theirs = with_recorded_outputs(cases, job.all_cases)[0] if job.declared().system.recorded else cases
        observation = self.observe(replace(job, given=Given(cases=theirs)), Executor())
        self.stop_with(observation.halt)
        if observation.halt or observation.node is None:
            raise CannotRun("the candidate gave only errors for its cases", str(observation.halt))
        return observation.node

    def budget_left(self, job: Job) -> Budget:
        return Budget().model_copy(update=self._state.left_of(job.declared().budget))

    def spend(self, observation: Observation) -> None:
        side = SideState(self._state)
        for party, amounts in observation.usage.items():
            side.add_usage(party, **amounts)
        if "model" in observation.calls:
            side.count_model_calls(**observation.calls["model"])

    def stop_with(self, halt: Halt | None) -> None:
        """Stop the whole run by raising Halt, if `halt` says that the extra work was cancelled or ran out of budget.

        Halt is also raised if the run was already told to stop. A `halt` that comes from errors is left to the caller.
        """
        if halt and halt.status != Status.RUN_ERROR:
            self._state.stop(halt.status, halt.reason, halt.message)
        self._state.check()

    def require_outputs(self, halt: Halt | None) -> None:
        """Raise CannotRun if `halt` says that the extra work gave only errors. Any other halt stops the whole run."""
        self.stop_with(halt)
        if halt:
            raise CannotRun("it gave only errors", halt.message)
