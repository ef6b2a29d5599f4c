"""The chain, wired once. `step` runs one link: as a Prefect task in a flow, or as a plain call with `--direct`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from sevenlink import tasks
from sevenlink.engine.run import Options, Run
from sevenlink.runs import planning
from sevenlink.runs.lifecycle import execute
from sevenlink.runs.prepare import prepare
from sevenlink.store.nodes import Node
from sevenlink.store.objects import Store
from sevenlink.suite.file import load_suite
from sevenlink.suite.models import Suite
from sevenlink.summary import Summary

Step = Callable[..., Node]


def call(link: Step, run: Run, *nodes: Node) -> Node:
    return link(run, *nodes)


def links(run: Run, step: Step) -> None:
    """A run that imports scores, or decides again on earlier ones, starts with its first two nodes in place."""
    observed = run.nodes.get("observe") or step(tasks.observe, run)
    measured = run.nodes.get("measure") or step(tasks.measure, run, observed)
    inferred = step(tasks.infer, run, observed, measured)
    diagnosed = step(tasks.diagnose, run, measured)
    decided = step(tasks.decide, run, observed, measured, inferred)
    step(tasks.recommend, run, observed, measured, diagnosed, decided)


def evaluate(run: Run, step: Step = call) -> Summary:
    """Whatever becomes of the first six links, the seventh bundles what there is."""
    return execute(run, lambda: links(run, step), lambda: step(tasks.bundle, run, *run.nodes.values()))


def ready(suite: Suite | str | Path, store: str | Path | None, options: Options) -> Run:
    """A run that has passed every check, its quota included, and has called nothing yet."""
    run = prepare(suite if isinstance(suite, Suite) else load_suite(suite), Store(store), options)
    if run.declared().quota.settings(exclude={"cases_per_run"}):
        planning.check_quota(run, planning.needed(_dry_run(run))["paid"])
    return run


def plan(run: Run) -> dict[str, Any]:
    dry = _dry_run(run)
    if not any(planning.needed(dry).values()):
        links(dry, call)
    return planning.plan(dry)


def _dry_run(run: Run) -> Run:
    """Observe and measure from the cache alone."""
    dry = Run(run.store, run.name, run.spec, replace(run.options, dry=True))
    dry.suite, dry.stages, dry.scorers, dry.given = run.suite, run.stages, run.scorers, run.given
    dry.warnings, dry.blocked_observations = list(run.warnings), run.blocked_observations
    tasks.measure(dry, tasks.observe(dry))
    return dry
