"""The chain from the cache alone, with no call and no write: for quotas, and for `plan`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sevenlink.engine.accounting import check_quota
from sevenlink.engine.caller import NoCalls
from sevenlink.engine.job import Job, Options
from sevenlink.engine.runner import Runner
from sevenlink.flows import chain
from sevenlink.runs import planning
from sevenlink.runs.prepare import prepare
from sevenlink.store.objects import Store
from sevenlink.suite.file import load_suite
from sevenlink.suite.models import Suite
from sevenlink.suite.overrides import overridden
from sevenlink.suite.variants import as_variant


def checked_job(
    suite: Suite | str | Path,
    store: str | Path | None,
    options: Options,
    system_version: str | None = None,
    system_config: Mapping[str, Any] | None = None,
) -> Job:
    """A job that has passed every check, its quota included, and has called nothing yet."""
    declared = suite if isinstance(suite, Suite) else load_suite(suite)
    job = prepare(
        overridden(as_variant(declared, options.variant), system_version, system_config), Store(store), options
    )
    if (quota := job.declared().quota).settings(exclude={"cases_per_run"}):
        chain.score(dry := Runner(job, is_dry=True), job, NoCalls())
        check_quota(job.store, job.name, quota, planning.needed(job, dry.nodes)["paid"])
    return job


def plan(job: Job) -> dict[str, Any]:
    dry = Runner(job, is_dry=True)
    spec, outputs, scores = chain.score(dry, job, NoCalls())
    if not any(planning.needed(job, dry.nodes).values()):
        chain.conclude(dry, job, spec, outputs, scores)
    return planning.plan(job, spec, dry.state, dry.nodes)
