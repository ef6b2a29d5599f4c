"""Decide on scores that exist already: import a file of results, or compare two files or runs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sevenlink import importers
from sevenlink.api.gating import gate_in
from sevenlink.api.stored_runs import open_run
from sevenlink.engine.job import Job, Options
from sevenlink.errors import ConfigError
from sevenlink.flows.launch import run_directly
from sevenlink.runs.from_file import against_file, from_file, is_file, widened
from sevenlink.store.objects import Store
from sevenlink.summary import Summary
from sevenlink.vocabulary import Status


class Decided(NamedTuple):
    summary: Summary
    assumptions: Sequence[str]  # what was assumed in reading a file


def import_results(
    file: str,
    reading: dict[str, Any],
    *,
    store: str | None = None,
    policy: str | None = None,
    baseline: str | None = None,
    name: str | None = None,
    sign_key: str | None = None,
) -> Decided:
    """`reading` holds the fields of `importers.Options`."""
    options = Options(baseline=baseline, sign_key=sign_key)
    return _decided(
        from_file(Store(store), file, importers.Options(**reading), options, kind="import", name=name, policy=policy)
    )


def compare(
    candidate: str,
    baseline: str,
    reading: dict[str, Any],
    *,
    store: str | None = None,
    policy: str | None = None,
    sign_key: str | None = None,
    variant: str | None = None,
) -> Decided:
    """With a `variant`, last-allowed is that variant's."""
    opened, how = Store(store), importers.Options(**reading)
    options = Options(baseline=baseline, sign_key=sign_key, variant=variant)
    if is_file(candidate):
        return _decided(from_file(opened, candidate, how, options, kind="compare", name=None, policy=policy))
    if not is_file(baseline) and how != importers.Options():
        raise ConfigError("usage", "--id, --score and the other flags for reading a file do not apply to two runs")
    summary, bundle = open_run(opened, candidate)
    if summary.kind == "import":
        options = replace(options, baseline=widened(opened, baseline, summary.suite))
    if is_file(baseline) and bundle and summary.status == Status.COMPLETE and summary.kind != "diagnosis":
        return _decided(against_file(opened, bundle, baseline, how, options, policy=policy))
    return Decided(gate_in(opened, candidate, policy, options), ())


def _decided(job: Job) -> Decided:
    summary = run_directly(job)
    return Decided(summary, job.spec.assumptions if summary.status == Status.COMPLETE else ())
