"""The first two links on a few cases, for `try`: no registered run, no decision and no bundle."""

import math
from dataclasses import replace

from sevenlink.engine.caller import Caller, Executor, NoCalls
from sevenlink.engine.freshness import not_before
from sevenlink.engine.job import Job
from sevenlink.engine.link import records_in
from sevenlink.engine.runner import Runner
from sevenlink.engine.state import RunState
from sevenlink.records.record import Record
from sevenlink.runs import planning
from sevenlink.runs.spot_check import SpotCheck
from sevenlink.store.nodes import Node
from sevenlink.tasks.measure import Measured, MeasureSettings, measure
from sevenlink.tasks.observe import Observed, ObserveSettings, observe


def try_out(job: Job) -> tuple[dict[str, Record], RunState]:
    """There is no spot check, since that could replace cached outputs."""
    if (quota := job.declared().quota).settings(exclude={"cases_per_run"}):
        dry = RunState(is_dry=True)
        observed, measured = _score(job, dry, NoCalls())
        nodes = {"observe": _node("observe", observed), "measure": _node("measure", measured)}
        planning.check_quota(job.store, job.name, quota, planning.needed(job, nodes)["paid"])
    step = Runner(job)
    job.store.create()
    if job.unsaved:
        job.unsaved.save(job.store)
    with SpotCheck(step, job, Caller.of(job, step.state, Executor())) as checks:
        observed, measured = _score(job, step.state, Executor())
        checks.note_made(observed, measured)
    for party, output in (("system", observed), ("evaluators", measured)):
        made_by = dict(output.notes.facts["first_made_by"])
        step.state.calls[party].update(made=made_by.pop(job.id, 0), reused=sum(made_by.values()))
    return {"cases": job.given["cases"], "observe": observed.observe, "measure": measured.measure}, step.state


def _score(job: Job, state: RunState, executor: Executor) -> tuple[Observed, Measured]:
    caller, observing = Caller.of(job, state, executor), ObserveSettings.of(job, not_before(job, state))
    # A system that is observed afresh each time is asked again here too, and the cache keeps the output that it has.
    asker = replace(caller, is_checking=observing.not_before == math.inf)
    observed = observe(observing, asker, cases=job.given["cases"], among=job.all_cases)
    scoring = MeasureSettings.of(job)
    return observed, measure(scoring, caller, **measure.inputs(scoring, {**job.given, **records_in(observed)}))


def _node(name: str, output: Observed | Measured) -> Node:
    node = Node(name, 0, {}, {})
    node.facts = output.notes.facts
    return node
