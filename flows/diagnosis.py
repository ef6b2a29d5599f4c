"""Run a diagnosis: a run's failed cases are run again, once unchanged and once under an intervention."""

from functools import partial

from sevenlink.engine.caller import Executor
from sevenlink.engine.job import Job
from sevenlink.engine.runner import Runner
from sevenlink.flows.dry_run import check_quota
from sevenlink.flows.launch import launch
from sevenlink.flows.steps import Steps
from sevenlink.records.record import Record
from sevenlink.runs.diagnosis import Arm
from sevenlink.runs.lifecycle import execute
from sevenlink.runs.planning import paid_calls
from sevenlink.summary import Summary
from sevenlink.tasks.intervention import (
    RecoverySettings,
    TrialSettings,
    diagnose_stages,
    infer_recovery,
    recommend_next_trial,
)


def intervene(job: Job, arms: list[Arm], *, direct: bool) -> Summary:
    """Check the quota, run both arms of a diagnosis, and return its summary."""
    check_quota(job, partial(_paid_calls, arms))

    def graph(runner: Runner, job: Job, executor: Executor) -> Summary:
        steps = Steps(runner, job, executor)
        return execute(runner, job, partial(_links, steps, arms), steps.bundle)

    return launch("diagnose", lambda: job, graph, direct=direct)


def _links(steps: Steps, arms: list[Arm]) -> None:
    outputs, scores = dict[str, Record](), dict[str, Record]()
    for arm in arms:
        observed, measured = steps.score_arm(arm)
        outputs[arm.name], scores[f"{arm.name}_measure"] = observed.observe, measured.measure
    conclude(steps.runner, steps.job, scores, outputs.get("treatment"))


def conclude(runner: Runner, job: Job, scores: dict[str, Record], treated: Record | None = None) -> None:
    """Run the links that follow the calls of an experiment. `scores` are its results, and `treated` its outputs."""
    given = job.given.records()
    trial = {name: given[name] for name in ("intervention", "cases", "measure")} | scores
    settings = TrialSettings.of(job.spec)
    runner(infer_recovery)(RecoverySettings.of(job.spec), **trial)
    diagnosed = runner(diagnose_stages)(settings, **trial, observe=given["observe"], treatment_observe=treated)
    runner(recommend_next_trial)(settings, **trial, diagnose=diagnosed.diagnose)


def _paid_calls(arms: list[Arm], dry: Steps) -> int:
    """Return an upper bound on the calls of the arms that count against quotas."""
    paid = 0
    for arm in arms:
        observed, measured = dry.score_arm(arm)
        paid += paid_calls(arm.system.stages, observed.notes.facts, arm.evaluator.scorers, measured.notes.facts)
    return paid
