"""Run a diagnosis that calls failed cases again with the retrieval changed."""

from functools import partial

from sevenlink.engine.accounting import paid_calls
from sevenlink.engine.caller import Executor
from sevenlink.engine.job import Job
from sevenlink.engine.link import Runner
from sevenlink.flows.dry_run import check_quota
from sevenlink.flows.launch import launch
from sevenlink.flows.steps import Steps
from sevenlink.records.record import Record
from sevenlink.runs.attempt import execute
from sevenlink.runs.diagnosis import Arm
from sevenlink.summary import Summary
from sevenlink.tasks.intervention import (
    RecoverySettings,
    TrialSettings,
    diagnose_stages,
    infer_recovery,
    recommend_next_trial,
)


def intervene(job: Job, arms: list[Arm], *, direct: bool) -> Summary:
    """Check the quota, run the failed cases with and without the intervention, and return the diagnosis's summary.

    `arms` are the settings of those two sides, the control and the treatment. With `direct`, Prefect is not used.
    """
    check_quota(job, partial(_paid_calls, arms))

    def graph(runner: Runner, job: Job, executor: Executor) -> Summary:
        steps = Steps(runner, job, executor)
        return execute(runner, job, partial(_run_arms, steps, arms), steps.bundle)

    return launch("diagnose", lambda: job, graph, direct=direct)


def _run_arms(steps: Steps, arms: list[Arm]) -> None:
    outputs, scores = dict[str, Record](), dict[str, Record]()
    for arm in arms:
        observed, measured = steps.score_arm(arm)
        outputs[arm.name], scores[f"{arm.name}_measure"] = observed.observe, measured.measure
    conclude(steps.runner, steps.job, scores, outputs.get("treatment"))


def conclude(runner: Runner, job: Job, scores: dict[str, Record], treated: Record | None = None) -> None:
    """Run the infer, diagnose and recommend links of a diagnosis, once its calls have been made.

    `scores` are the records of the new scores, by name, and `treated` has the outputs of the changed system.
    """
    given = job.given.records()
    trial = {name: given[name] for name in ("intervention", "cases", "measure")} | scores
    settings = TrialSettings.of(job.spec)
    runner(infer_recovery)(RecoverySettings.of(job.spec), **trial)
    diagnosed = runner(diagnose_stages)(settings, **trial, observe=given["observe"], treatment_observe=treated)
    runner(recommend_next_trial)(settings, **trial, diagnose=diagnosed.diagnose)


def _paid_calls(arms: list[Arm], dry: Steps) -> int:
    """Return an upper bound on the paid calls of a diagnosis's control and treatment, from the dry run `dry`."""
    paid = 0
    for arm in arms:
        observed, measured = dry.score_arm(arm)
        paid += paid_calls(arm.system.stages, observed.notes.facts, arm.evaluator.scorers, measured.notes.facts)
    return paid
