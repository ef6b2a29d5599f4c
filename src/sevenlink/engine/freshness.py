"""Whether stored results still stand: by their age, and by what users' code read to make them."""

import math
from collections.abc import Mapping
from typing import Any

from sevenlink.calls.stage import Stage
from sevenlink.core.values import digest
from sevenlink.engine.job import Job
from sevenlink.engine.state import RunState
from sevenlink.store import case_cache
from sevenlink.usercode import tracing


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


def traces_hold(state: RunState, link: str, stages: Mapping[str, Stage], marker: dict[str, Any]) -> bool:
    """Whether the files that users' code read for a cached node are still the same."""
    traced = ((marker["traces"][name], stage.code) for name, stage in stages.items() if name in marker["traces"])
    stale = [name for traces, code in traced if code for name in tracing.changed(traces, code.root, {})]
    state.stale[link].update(f"{name} changed" for name in stale)
    return not stale


def fingerprint(stage: Stage, traces: tracing.Traces) -> str:
    return digest(stage.parts | tracing.as_parts(traces))
