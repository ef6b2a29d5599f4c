"""The first two links on a few cases, for `try`: no registered run, no decision and no bundle."""

from sevenlink.engine.accounting import check_quota
from sevenlink.engine.caller import Caller, Executor, NoCalls
from sevenlink.engine.job import Job
from sevenlink.engine.link import records_in
from sevenlink.engine.runner import Runner
from sevenlink.engine.state import RunState
from sevenlink.records.record import Record
from sevenlink.runs import planning
from sevenlink.store.nodes import Node
from sevenlink.tasks.measure import Measured, MeasureSettings, measure
from sevenlink.tasks.observe import Observed, ObserveSettings, observe


def try_out(job: Job) -> tuple[dict[str, Record], RunState]:
    if (quota := job.declared().quota).settings(exclude={"cases_per_run"}):
        dry = RunState(is_dry=True)
        observed, measured = _score(job, dry, NoCalls())
        nodes = {"observe": _node("observe", observed), "measure": _node("measure", measured)}
        check_quota(job.store, job.name, quota, planning.needed(job, nodes)["paid"])
    step = Runner(job)
    job.store.create()
    if job.unsaved:
        job.unsaved.save(job.store)
    observed, measured = _score(job, step.state, Executor())
    for party, output in (("system", observed), ("evaluators", measured)):
        made_by = dict(output.notes.facts["first_made_by"])
        step.state.calls[party].update(made=made_by.pop(job.id, 0), reused=sum(made_by.values()))
    return {"cases": job.given["cases"], "observe": observed.observe, "measure": measured.measure}, step.state


def _score(job: Job, state: RunState, executor: Executor) -> tuple[Observed, Measured]:
    caller = Caller.of(job, state, executor)
    observed = observe(ObserveSettings.of(job), caller, cases=job.given["cases"], among=job.all_cases)
    scoring = MeasureSettings.of(job)
    return observed, measure(scoring, caller, **measure.inputs(scoring, {**job.given, **records_in(observed)}))


def _node(name: str, output: Observed | Measured) -> Node:
    node = Node(name, 0, {}, {})
    node.facts = output.notes.facts
    return node
