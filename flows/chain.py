"""The whole graph. `step` runs a link through the cache: as a Prefect task in a flow, or plainly with `--direct`."""

from dataclasses import replace
from typing import Any

from sevenlink.engine.caller import Caller, Executor
from sevenlink.engine.job import Job
from sevenlink.engine.link import records_in
from sevenlink.engine.runner import Runner
from sevenlink.flows.early_stopping import Looks
from sevenlink.records.record import Record, present
from sevenlink.records.spec import Spec
from sevenlink.runs.lifecycle import execute
from sevenlink.summary import Summary
from sevenlink.tasks.bundle import BundleSettings, bundle
from sevenlink.tasks.decide import DecideSettings, decide
from sevenlink.tasks.diagnose import DiagnoseSettings, diagnose
from sevenlink.tasks.infer import InferSettings, infer
from sevenlink.tasks.measure import MeasureSettings, measure
from sevenlink.tasks.observe import ObserveSettings, observe
from sevenlink.tasks.recommend import recommend


def evaluate(step: Runner, job: Job, executor: Executor) -> Summary:
    """Whatever becomes of the first six links, the seventh bundles what there is."""
    looks = Looks(step, job, executor)

    def work() -> None:
        for look in looks:  # just one, at every case, unless the run may stop early
            conclude(step, look, *score(step, look, looks.executor))

    return execute(step, job, work, lambda: close(step, looks.job))


def score(step: Runner, job: Job, executor: Executor) -> tuple[Spec, Record, Record]:
    if job.suite is None:  # the scores were imported, or are those of an earlier run
        return job.spec_for(job.records["observe"], {}), job.records["observe"], job.records["measure"]
    caller, cases = Caller.of(job, step.state, executor), job.given["cases"]
    scoring, theirs = MeasureSettings.of(job), job.given.get("baseline_outputs")

    def is_scored(outputs: dict[str, str]) -> bool:
        given = {name: record.sha256 for name, record in job.given.items()}
        return step.has(measure, (scoring, caller), given | outputs)

    observed = step(observe)(ObserveSettings.of(job, is_scored), caller, cases=cases, among=job.given.get("all_cases"))
    measured = step(measure)(scoring, caller, cases=cases, **records_in(observed), baseline_outputs=theirs)
    spec = job.having_observed(step.nodes).spec_for(observed.observe, measured.fingerprints)
    return spec, observed.observe, measured.measure


def conclude(step: Runner, job: Job, spec: Spec, outputs: Record, scores: Record) -> None:
    cases, baseline, validation = job.given["cases"], job.given.get("baseline"), job.given.get("validation")
    transcript, policy = step.nodes["observe"].records.get("transcript"), DecideSettings.of(spec)
    scored: dict[str, Any] = present(cases=cases, observe=outputs, transcript=transcript, measure=scores)
    scored |= present(all_cases=job.given.get("all_cases"))
    inferred = step(infer)(InferSettings.of(spec), **scored, baseline=baseline)
    diagnosed = step(diagnose)(DiagnoseSettings.of(spec), cases=cases, measure=scores, transcript=transcript)
    if any(each.judge for each in spec.criteria):
        from sevenlink.labels.run_records import judge_records

        step.given = judge_records(replace(job, spec=spec), {**job.given, **scored})
    known: dict[str, Any] = {**scored, "baseline": baseline, "validation": validation, **step.given}
    decided = step(decide)(policy, **known, **inferred._asdict())
    step(recommend)(policy, **known, diagnose=diagnosed.diagnose, decide=decided.decide)


def close(step: Runner, job: Job) -> Summary:
    settings = BundleSettings.of(
        job.having_observed(step.nodes).adding(given=step.given), step.nodes, has_halted=step.state.halt is not None
    )
    return step(bundle)(settings, step.state, **settings.records).summary
