"""The graph of a diagnosis under an intervention: the failed cases again, once unchanged and once treated."""

from functools import partial

from sevenlink.calls.stage import NOT_RUN
from sevenlink.engine.accounting import check_quota
from sevenlink.engine.caller import Caller, Executor, NoCalls
from sevenlink.engine.job import Job
from sevenlink.engine.link import records_in
from sevenlink.engine.runner import Runner
from sevenlink.flows import chain
from sevenlink.flows.launch import launch
from sevenlink.records.record import Record
from sevenlink.runs.diagnosis import Arm
from sevenlink.runs.lifecycle import execute
from sevenlink.summary import Summary
from sevenlink.tasks.intervention import (
    RecoverySettings,
    TrialSettings,
    diagnose_stages,
    infer_recovery,
    recommend_next_trial,
)
from sevenlink.tasks.measure import Measured, measure
from sevenlink.tasks.observe import Observed, observe


def intervene(job: Job, arms: list[Arm], *, direct: bool) -> Summary:
    if (quota := job.declared().quota).settings(exclude={"cases_per_run"}):
        check_quota(job.store, job.name, quota, sum(_paid_calls(job, arm) for arm in arms))

    def graph(step: Runner, job: Job, executor: Executor) -> Summary:
        return execute(step, job, partial(_links, step, job, arms, executor), partial(chain.close, step, job))

    return launch("diagnose", lambda: job, graph, direct=direct)


def _links(step: Runner, job: Job, arms: list[Arm], executor: Executor) -> None:
    caller, outputs, scores = Caller.of(job, step.state, executor), dict[str, Record](), dict[str, Record]()
    for arm in arms:
        observed, measured = _run_arm(step, caller, arm)
        outputs[arm.name], scores[f"{arm.name}_measure"] = observed.observe, measured.measure
    trial = {name: job.given[name] for name in ("intervention", "cases", "measure")} | scores
    settings, treated = TrialSettings.of(job.spec), outputs.get("treatment")
    step(infer_recovery)(RecoverySettings.of(job.spec), **trial)
    diagnosed = step(diagnose_stages)(settings, **trial, observe=job.given["observe"], treatment_observe=treated)
    step(recommend_next_trial)(settings, **trial, diagnose=diagnosed.diagnose)


def _run_arm(step: Runner, caller: Caller, arm: Arm) -> tuple[Observed, Measured]:
    observed = step(observe.of_arm(arm.name))(arm.system, caller, cases=arm.cases, among=arm.all_cases)
    return observed, step(measure.of_arm(arm.name))(arm.evaluator, caller, cases=arm.cases, **records_in(observed))


def _paid_calls(job: Job, arm: Arm) -> int:
    """At most how many calls an arm would make that count against quotas."""
    dry = Runner(job, is_dry=True)
    observed, measured = _run_arm(dry, Caller.of(job, dry.state, NoCalls()), arm)
    counts = measured.notes.facts["counts"]
    judged = sum(counts[name]["not_run"] for name, scorer in arm.evaluator.scorers.items() if scorer.paid)
    return int(observed.notes.facts["errors"].get(NOT_RUN, 0) + judged)
