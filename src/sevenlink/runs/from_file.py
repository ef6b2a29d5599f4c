"""Runs whose scores come from files. They start with their observe and measure nodes in place."""

import os
from collections import Counter
from collections.abc import Iterator
from typing import Any

from sevenlink import importers
from sevenlink.calls.stage import CallError, output
from sevenlink.core import limits
from sevenlink.core.values import as_text, clip, count, dumps, loads, storable
from sevenlink.engine.measuring import require_observations
from sevenlink.engine.run import Options, Run
from sevenlink.errors import ConfigError
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.recorded import open_bundle
from sevenlink.importers.criteria import settle
from sevenlink.importers.results import Results, refusal
from sevenlink.readers.files import too_large
from sevenlink.readers.tables import is_table
from sevenlink.records.record import Record, Records
from sevenlink.records.spec import Criterion, Spec
from sevenlink.runs.prepare import compare_with, finish_preparing, rerun
from sevenlink.store import register
from sevenlink.store.nodes import Node
from sevenlink.store.objects import Store
from sevenlink.suite.file import load_policy
from sevenlink.vocabulary import Action, Status

VERSION = 1
_REASON = 2000  # characters
_NO_USAGE = (None,) * 5


def is_file(reference: str) -> bool:
    """Whether an argument names a file of results, and not a run."""
    is_on_disk = "." in reference and os.path.isfile(reference)  # in a format that the reader will refuse by name
    return is_on_disk or is_table(reference) or reference.lower().endswith(".eval") or "://" in reference


def widened(store: Store, reference: str, suite: str) -> str:
    """Files of one evaluation often differ in name, so `latest~N` reaches past a suite that has too few runs."""
    if reference.startswith("latest") and not is_file(reference):
        try:
            register.find(store, reference, suite)
        except ConfigError:
            return register.find(store, reference).id
    return reference


def from_file(
    store: Store,
    url: str,
    reading: importers.Options,
    options: Options,
    *,
    kind: str,
    name: str | None,
    policy: str | None,
) -> Run:
    """A run on a file's scores. Its baseline, if it has one, is another file or a stored run."""
    ours = importers.load(url, reading)
    is_named, name, reference = bool(name), storable(name or ours.name), options.baseline
    file = importers.load(reference, reading) if reference and is_file(reference) else None
    entry = None
    if reference and not file:
        entry = register.find_baseline(store, reference if is_named else widened(store, reference, name), name)
    stored = open_bundle(store, entry) if entry else None
    settle([ours, file] if file else [ours], reading, stored.spec().criteria if stored else ())

    spec = Spec(criteria=tuple(ours.criteria), assumptions=tuple(ours.assumptions))
    run = Run(store, name, spec, options, kind)
    if policy and ours.criteria:
        run.spec = load_policy(policy, spec, run.warn)
    nodes = _nodes(ours, run)
    run.given["cases"], run.nodes = nodes.pop("cases").records["cases"], nodes
    run.provenance["source"] = _provenance(ours)
    if ours.status != "COMPLETE":
        run.stop(Status(ours.status), "source_incomplete", f"{ours.source}: {ours.reason}.")
        return run
    _check_sources(run.spec, ours)
    require_observations(run, nodes["measure"])
    if file:
        _compare_with_file(run, file)
    elif entry and stored:
        _compare_with_run(run, stored)
    elif kind == "compare":
        raise ConfigError("run_not_found", f"no run of {name} has been allowed yet. Name a run, or a file.")
    finish_preparing(run)
    return run


def against_file(
    store: Store, bundle: Bundle, url: str, reading: importers.Options, options: Options, *, policy: str | None
) -> Run:
    """A run that decides again on a COMPLETE run's scores, with a file as its baseline."""
    file = importers.load(url, reading)
    settle([file], reading, bundle.spec().criteria)
    run = rerun(store, bundle, policy, options, "compare")
    _compare_with_file(run, file)
    finish_preparing(run)
    return run


def _check_sources(spec: Spec, results: Results) -> None:
    """Of the sources of usage, a file can give only latency, and only a tool's log does."""
    is_timed = any(trial.latency_ms is not None for case in results.cases for trial in case.trials)
    for metric in spec.metrics:
        if not spec.criterion(metric.source) and not (metric.source == "latency_ms" and is_timed):
            advice = f"If it is a column, add --score {metric.source} and its --range."
            raise refusal(results.source, f"the metric {metric.id} needs {metric.source}, which is no score. {advice}")


def _provenance(results: Results) -> dict[str, str]:
    return {"name": results.source, "sha256": results.sha256, "tool": results.tool}


def _compare_with_file(run: Run, file: Results) -> None:
    if file.status != "COMPLETE":
        raise ConfigError("baseline_incomplete", f"{file.source} cannot be a baseline: {file.reason}")
    records = {name: node.records[name] for name, node in _nodes(file, run).items()}
    run.provenance["baseline_source"] = _provenance(file)
    assumptions = tuple(dict.fromkeys([*run.spec.assumptions, *file.assumptions]))
    run.spec = run.spec.model_copy(update={"assumptions": assumptions})
    _compare(run, file.source, tuple(file.criteria), records)


def _compare_with_run(run: Run, bundle: Bundle) -> None:
    summary, records = bundle.summary(), bundle.records()
    is_same = records["measure"].sha256 == run.records["measure"].sha256
    if is_same and summary.action == Action.BLOCK and str(run.options.baseline).startswith("latest"):
        run.blocked_observations = run.records["observe"].sha256
    _compare(run, summary.run_id, bundle.spec().criteria, records)


def _compare(run: Run, name: str, criteria: tuple[Criterion, ...], records: Records) -> None:
    ours = {case_id: content for case_id, *content in run.given["cases"].rows("case_id", "input", "expected")}
    theirs = [case_id for (case_id,) in records["cases"].rows("case_id")]
    if ours.keys().isdisjoint(theirs):
        example = f"the candidate has {clip(next(iter(ours)), 40)!r}, and {name} has {clip(theirs[0], 40)!r}"
        raise ConfigError("no_pairs", f"no case id is on both sides ({example}). Name the ids' column with --id.")
    for side, alone in (("the candidate", ours.keys() - theirs), (name, set(theirs) - ours.keys())):
        if alone:
            listed = clip(", ".join(sorted(alone)[:20]), 60)
            run.warn(f"The comparison leaves out {count(len(alone), 'case')} that only {side} has: {listed}")
    if _is_grouped(records["cases"]) and not _is_grouped(run.given["cases"]):
        run.warn(f"Only {name} groups its cases. The comparison takes them as independent, as the candidate does.")

    def pairable() -> Iterator[tuple[Any, ...]]:
        for case_id, *content in records["cases"].rows("case_id", "input", "expected"):
            agreed = (a if _may_be_same(a, b) else b for a, b in zip(ours.get(case_id, content), content))
            yield case_id, *agreed, None, None, None

    compare_with(run, criteria, {**records, "cases": Record.write("cases", pairable())})
    run.about["baseline"] = name


def _is_grouped(cases: Record) -> bool:
    return bool(cases.table("group_id")["group_id"].null_count < len(cases))


def _may_be_same(ours: str | None, theirs: str | None) -> bool:
    """A file need not repeat a case's input or expected value, and a spreadsheet holds any value as text."""
    if ours == theirs or ours in (None, "null") or theirs in (None, "null"):
        return True
    return as_text(loads(ours or "")) == as_text(loads(theirs or ""))


def _nodes(results: Results, run: Run) -> dict[str, Node]:
    """The cases and, as far as the file goes, the observe and measure nodes."""
    rows, nodes = _Rows(results), dict[str, Node]()
    makers = {"cases": rows.cases}
    if results.cases:
        makers["observe"] = rows.observe
    if results.criteria:
        makers["measure"] = rows.measure
    for link, make in makers.items():
        inputs = {name: node.records[name] for name, node in nodes.items()}
        node = nodes[link] = Node(link, VERSION, {"tool": results.tool, "sha256": results.sha256}, inputs)
        node.records, node.made_by = {link: Record.write(link, make())}, run.id
        node.facts = {"counts": rows.counts} if link == "measure" else {}
    for warning in results.warnings:
        run.warn(storable(warning))
    return nodes


class _Rows:
    """A file's results as the rows of three records, to be written in the order cases, observe, measure."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self.errors: dict[tuple[str, int], tuple[str, str]] = {}  # kind and message, by case and replicate
        self.counts: dict[str, dict[str, Any]] = {}

    def cases(self) -> Iterator[tuple[Any, ...]]:
        for case in self.results.cases:
            values = (
                "null" if case.input is None else dumps(case.input),
                None if case.expected in (None, "") else dumps(case.expected),
                dumps(case.metadata) if case.metadata else None,
            )
            if sum(len(text) for text in values if text) > limits.CASE_BYTES:
                raise too_large(self.results.source, f"the case {clip(case.id, 40)!r}", limits.CASE_BYTES)
            yield storable(case.id), *values, case.group_id and storable(case.group_id), None

    def observe(self) -> Iterator[tuple[Any, ...]]:
        for case in self.results.cases:
            for replicate, trial in enumerate(case.trials):
                slot = (storable(case.id), replicate)
                try:
                    if trial.error is not None:
                        raise CallError("imported_error", storable(clip(trial.error, _REASON)))
                    outcome: tuple[str | None, ...] = (output(trial.output), None, None, None)
                except CallError as error:
                    self.errors[slot] = (error.kind, str(error))
                    outcome = (None, None, *self.errors[slot])
                yield *slot, *outcome, 1, trial.latency_ms, *_NO_USAGE

    def measure(self) -> Iterator[tuple[Any, ...]]:
        for criterion in self.results.criteria:
            name, causes, eligible = criterion.name, Counter[str](), 0
            for case in self.results.cases:
                for replicate, trial in enumerate(case.trials):
                    slot = (storable(case.id), replicate)
                    value = trial.scores.get(name, "the file has no score for this case")
                    eligible += 1
                    if missing := self._missing(slot, value, criterion):
                        causes[missing[0]] += 1
                        yield *slot, name, "missing", None, None, *missing, *_NO_USAGE
                    else:
                        passed = None if criterion.range else value == 1
                        reason = trial.reasons and trial.reasons.get(name)
                        why = storable(clip(str(reason), _REASON)) if reason else None
                        yield *slot, name, "observed", value, passed, None, why, *_NO_USAGE
            cause = f"{self.results.source} has no usable score for it"
            self.counts[name] = {"eligible": eligible, "scored": eligible - causes.total(), "cause": cause}
            if outside := causes["out_of_range"]:
                note = f"{name} is outside its range in {count(outside, 'row')}, taken as missing. Check --range."
                self.results.warnings.append(f"{self.results.source}: {note}")

    def _missing(self, slot: tuple[str, int], value: float | str, criterion: Criterion) -> tuple[str, str] | None:
        """The code and the reason, if the score cannot be used."""
        if error := self.errors.get(slot):
            return f"system_{error[0]}", error[1]
        if isinstance(value, str):
            return "no_score", storable(value)
        if criterion.range and not criterion.range[0] <= value <= criterion.range[1]:
            return "out_of_range", f"{value:g} is outside [{criterion.range[0]:g}, {criterion.range[1]:g}]"
        return None
