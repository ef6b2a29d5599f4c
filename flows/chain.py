"""The seven steps of a run, in order.

Each step is called a link. `steps.py` shows the arguments that each link gets, and `tasks/` has their code.
"""

from sevenlink.engine.caller import Executor
from sevenlink.engine.job import Job
from sevenlink.engine.link import Runner
from sevenlink.flows.baseline import BaselineSide
from sevenlink.flows.steps import Passes
from sevenlink.runs.attempt import execute
from sevenlink.summary import Summary


def evaluate(runner: Runner, job: Job, executor: Executor) -> Summary:
    """Take a job through the seven links, and return its summary.

    The bundle is written even if a link halts the run.
    """
    passes, baseline = Passes(runner, job, executor), BaselineSide(job, runner.state)

    def first_six() -> None:
        for each in passes:  # one pass over all cases, unless the run may stop early or goes in rounds
            observed = each.observe()
            steps = passes.latest = baseline.compared(each)
            scored = steps.measure(observed)
            inferred = steps.infer(scored)
            diagnosed = steps.diagnose(scored)
            decided = steps.decide(scored, inferred)
            steps.recommend(scored, diagnosed, decided)

    def seventh() -> Summary:
        baseline.write_bundle()
        return passes.latest.bundle()

    with baseline:
        return execute(runner, job, first_six, seventh)
