"""Run the chain from the cache alone, with no call and no write, to check quotas and to answer `plan`."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sevenlink.engine import accounting
from sevenlink.engine.caller import NoCalls
from sevenlink.engine.job import Job, Options
from sevenlink.engine.link import Runner
from sevenlink.flows.baseline import BaselineSide
from sevenlink.flows.steps import Passes, Scored, Steps
from sevenlink.runs import planning
from sevenlink.runs.prepare import after_rounds, possible_rounds, prepare
from sevenlink.runs.refusals import require_checked_out
from sevenlink.store.choosing import override_digests
from sevenlink.store.objects import Store
from sevenlink.suite.file import as_suite
from sevenlink.suite.models import Suite
from sevenlink.suite.variants import as_variant, overridden


def checked_job(
    suite: Suite | str | Path,
    store: str | Path | None,
    options: Options,
    system_version: str | None = None,
    system_config: Mapping[str, Any] | None = None,
) -> Job:
    """Return the job for a suite, with the variant, version and config applied, after checking it and its quota.

    Neither the system nor any evaluator is called. Raise ConfigError if the suite cannot run, if the version names a
    commit that is not checked out, or if the quota would be exceeded.
    """
    declared = as_suite(suite)
    declared = overridden(as_variant(declared, options.variant), system_version, system_config)
    # A variant's version may be that of a service elsewhere, such as production.
    is_commit = not options.variant and require_checked_out(declared, is_given=system_version is not None)
    job = prepare(declared, Store(store), options)
    job = job.adding(about={"version_is_commit": is_commit, "overrides": override_digests(system_config)})
    job = job.adding(about={"version_is_label": system_version is not None and not is_commit})
    check_quota(job)
    return job


def check_quota(job: Job, count_calls: Callable[[Steps], int] | None = None, *, runner: type[Runner] = Runner) -> None:
    """Raise ConfigError if a job would make more paid calls than its quota allows, as counted by a dry run.

    A job whose calls are not simply those of observe and measure, such as a diagnosis, passes its own `count_calls`.
    That function gets the dry run's steps and returns the number of calls.
    """
    quota = job.declared().quota
    if quota.settings(exclude={"cases_per_run"}):
        steps = Steps(runner(job, is_dry=True), job, NoCalls())
        accounting.check_quota(job.store, job.name, quota, (count_calls or _paid_calls)(steps))


def _paid_calls(steps: Steps) -> int:
    steps, _, of_baseline = _as_far_as_cached(steps, to_the_end=False)
    return planning.needed(steps.job, steps.runner.nodes)["paid"] + of_baseline["paid"]


def _as_far_as_cached(first: Steps, *, to_the_end: bool) -> tuple[Steps, Scored, Counter[str]]:
    """Run a job's links using only cached results, to find out which calls a real run would still have to make.

    Return the last steps that ran, their scores, and the counts of calls that the baseline needs. If the job calls its
    cases repeatedly (in rounds) and the cached rounds do not decide its rules, calls are counted up to its last
    possible round. For any other job, the links after measure run only with `to_the_end`.
    """
    runner, rounds = first.runner, possible_rounds(first.job)
    passes = Passes(runner, first.job, first.executor)
    with BaselineSide(first.job, runner.state) as baseline:

        def score(steps: Steps) -> tuple[Steps, Scored]:
            observed = steps.observe()
            steps = passes.latest = baseline.compared(steps)
            return steps, steps.measure(observed)

        for each in passes if rounds else [first]:
            steps, scored = score(each)
            if any(planning.needed(steps.job, runner.nodes).values()) or baseline.needed.total():
                if rounds and steps.job.declared().replicates < rounds[-1]:
                    runner.start_over(runner.state.warnings)
                    steps, scored = score(replace(first, job=after_rounds(first.job, rounds[-1])))
                break
            if not (rounds or to_the_end):
                break
            inferred, diagnosed = steps.infer(scored), steps.diagnose(scored)
            steps.recommend(scored, diagnosed, steps.decide(scored, inferred))
    return steps, scored, baseline.needed


def plan(job: Job) -> dict[str, Any]:
    """Make a dry run of the job, and return what a real run would do and why."""
    dry = Runner(job, is_dry=True)
    steps, scored, of_baseline = _as_far_as_cached(Steps(dry, job, NoCalls()), to_the_end=True)
    return planning.plan(steps.job, scored.spec, dry.state, dry.nodes, of_baseline)
