"""Whether stored results still stand: by their age, and by what users' code read to make them."""

import math
from collections.abc import Mapping
from typing import Any

from sevenlink.calls.stage import Stage
from sevenlink.core.values import digest, seconds
from sevenlink.engine.batch import CallContext
from sevenlink.engine.job import Job
from sevenlink.engine.state import RunState
from sevenlink.store import case_cache
from sevenlink.usercode import tracing

REMOTE_AGE = "12h"


def not_before(job: Job, state: RunState) -> float:
    """The moment before which this run takes observations as stale."""
    system, options = job.declared().system, job.options
    scope = digest([job.name, [stage.scope for stage in job.stages.values()]])
    declared = job.started if options.fresh else options.not_before if system.max_age is None else None
    if declared is not None and not state.is_dry:
        case_cache.raise_floor(job.store, scope, min(declared, job.started), job.id)
    if options.fresh or system.max_age_s == 0:
        cause = f"the {system.kind_name} system has no version" if system.lacks_version else "max_age is 0"
        state.stale["observe"].add("--fresh" if options.fresh else cause)
        return math.inf
    return max(job.started - system.max_age_s, declared or 0, case_cache.floor(job.store, scope))


def remote_not_before(job: Job) -> float:
    """The same for outputs of code that was seen to reach beyond its process. A declared `max_age` holds for all."""
    return 0 if job.declared().system.max_age else job.started - seconds(REMOTE_AGE)


def declare_stale(context: CallContext, stage: Stage, moment: float, *, is_lasting: bool = True) -> None:
    """This run takes no earlier answer of a stage of users' code and, if that is lasting, no later run does."""
    context.state.floors[stage.scope] = moment
    if is_lasting and not context.state.is_dry:
        case_cache.raise_floor(context.store, stage.scope, moment, context.run_id)


def floor(context: CallContext, stage: Stage) -> float:
    """The moment before which a stage's answers were declared stale."""
    if not stage.code:
        return 0
    return max(context.state.floors.get(stage.scope, 0), case_cache.floor(context.store, stage.scope))


def score_afresh(job: Job, context: CallContext) -> None:
    """`--fresh` covers Python evaluators, which can change unseen as a system can. Judgments stay."""
    for stage in job.scorers.values():
        if job.options.fresh and stage.code:
            declare_stale(context, stage, job.started)


def answers_stand(context: CallContext, link: str, stages: Mapping[str, Stage], marker: dict[str, Any]) -> bool:
    """Whether the answers of users' code in a cached node still stand."""
    stale: list[str] = []
    for name, traces in marker["traces"].items():
        if not (stage := stages.get(name)) or not stage.code:
            continue
        origins = marker["facts"].get("origins", {}).get(name)
        if not origins or (origins["runs"] and tracing.COMPLETE not in traces):
            stale.append(tracing.INCOMPLETE)
            continue
        stale += tracing.reasons(tracing.changed(traces, stage.code.root, {}))
        if origins["oldest"] < floor(context, stage) - 0.001:
            stale.append("--fresh, or a spot check, has set the stored results aside")
        elif link == "observe" and tracing.remote(traces) and origins["oldest"] < context.remote_not_before:
            stale.append(f"the system uses {tracing.remote(traces)[0]}, and its outputs are older than {REMOTE_AGE}")
    context.state.stale[link].update(stale)
    return not stale


def fingerprint(stage: Stage, traces: tracing.Traces) -> str:
    return digest(stage.parts | tracing.as_parts(traces))
