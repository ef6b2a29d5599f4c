"""Prepare a diagnosis that runs some of a stored run's cases again with a change to the system.

This loads the suite as it was run, and chooses the cases. Every problem raises ConfigError, before any case runs.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sevenlink.analysis.interventions import GOLD_CONTEXT, RERANKER, TOP_K, rows_of
from sevenlink.analysis.scores import Scores
from sevenlink.calls.stage import Stage
from sevenlink.core import content
from sevenlink.core.documents import gold_context, relevant_ids
from sevenlink.core.git import git_state
from sevenlink.core.values import dumps, loads
from sevenlink.engine.job import About, Given, Job, Options, about_checkout
from sevenlink.engine.provenance import suite_file
from sevenlink.engine.reuse import fingerprint
from sevenlink.engine.spending import needs_usage
from sevenlink.errors import ConfigError
from sevenlink.evidence.bundle import Bundle
from sevenlink.records.policy import Policy
from sevenlink.records.record import Record
from sevenlink.records.schemas import SCHEMAS
from sevenlink.records.spec import Criterion, Spec
from sevenlink.runs.baseline_scores import brought_forward
from sevenlink.runs.prepare import finish_preparing
from sevenlink.runs.tracked_files import own_files
from sevenlink.store import register
from sevenlink.store.objects import Store
from sevenlink.suite.file import load_suite
from sevenlink.suite.models import Suite
from sevenlink.suite.variants import as_variant, overridden_again
from sevenlink.systems import KINDS, declared_kind
from sevenlink.systems.rag import GoldContext, RagSystem
from sevenlink.tasks.measure import MeasureSettings
from sevenlink.tasks.observe import ObserveSettings
from sevenlink.usercode.footprint import changes
from sevenlink.usercode.project import Project

_AGAIN = "Run the suite again and diagnose that run, or give the suite as it was with --suite."


@dataclass(frozen=True)
class Intervention:
    """A change to the retrieval of a RAG system, with which a diagnosis runs the failed cases again.

    The generator gets either the passages that the case lists as correct (the gold context), or another number of
    retrieved passages, or passages from another reranker.
    """

    kind: str
    top_k: int | None = None  # the default is all that was retrieved
    reranker: str | None = None

    def applied_to(self, rag: RagSystem) -> RagSystem:
        """Return the RAG system with this change applied. Raise ConfigError if the system would stay the same."""
        if self.kind == GOLD_CONTEXT:
            return GoldContext.model_construct(**dict(rag))
        if self.kind == RERANKER:
            if self.reranker == rag.rerank:
                raise ConfigError("no_change", f"the run already had the reranker {self.reranker}. Name another.")
            return rag.model_copy(update={"rerank": self.reranker})
        top_k = self.top_k or rag.depth
        if min(top_k, rag.depth) == min(rag.top_k, rag.depth):
            raise ConfigError(
                "no_change",
                f"a top_k of {top_k} changes nothing: the run had top_k {rag.top_k} and depth {rag.depth}. "
                "Give another --top-k, or run with a greater `depth`.",
            )
        return rag.model_copy(update={"top_k": min(top_k, rag.depth)})


@dataclass(frozen=True)
class Arm:
    """The settings and cases for one side of a diagnosis: the unchanged system (control) or the changed (treatment).

    Its calls have cache keys of their own, so it does not reuse the outputs of the run that is diagnosed.
    """

    name: str
    system: ObserveSettings
    evaluator: MeasureSettings
    cases: Record  # the cases that are run again
    all_cases: Record  # all of the run's cases, which are needed to give each case its original seed


def prepare_diagnosis(
    store: Store, bundle: Bundle, criterion: Criterion, intervention: Intervention, file: str | None, options: Options
) -> tuple[Job, list[Arm]]:
    """Return the job that runs a stored run's failed cases again, and a list with the settings of both sides (arms).

    One side is the unchanged RAG system, and the other has the intervention. The cases are those that failed
    `criterion`, and the gold context is tried only on those that have one. The list is empty if no case can be run
    again. `file` names the suite file, if it is not where the run had it. Raise ConfigError if the system is no RAG
    system, has changed since the run, or cannot be affected by the intervention.
    """
    original = bundle.summary()
    _require_stages(original.run_id, bundle.document("suite")["system"] if bundle.has("suite") else {})
    suite, project = suite_as_run(store, bundle, criterion, file)
    control = suite.system.kind
    assert isinstance(control, RagSystem)  # the base of every kind that has stages
    treated = intervention.applied_to(control)
    if why := suite.evaluators[0].unaffected_by(intervention.kind, min(treated.top_k, control.top_k)):
        raise ConfigError("untestable", why)

    top_k = treated.top_k if intervention.kind == TOP_K else None
    about = {"run_id": original.run_id, "kind": intervention.kind, "top_k": top_k, "reranker": intervention.reranker}
    failures = _failures(bundle, criterion, about)
    job = diagnosis_job(store, bundle, suite, criterion, options, failures)
    if top_k and (intervention.top_k or 0) > top_k:
        job = job.adding(
            warnings=[f"Only {top_k} passages are retrieved (`depth`), so that is the top_k that was tried."]
        )

    cases = _to_run_again(failures["cases"], needs_gold=intervention.kind == GOLD_CONTEXT)
    arms = [
        _arm(name, suite, rag, project, [original.run_id, criterion.name], salt, cases, bundle.record("cases"))
        for name, rag, salt in (("control", control, "control"), ("treatment", treated, intervention.kind))
    ]
    return job, arms if len(cases) else []


def diagnosis_job(
    store: Store, bundle: Bundle, suite: Suite, criterion: Criterion, options: Options, given: dict[str, Record]
) -> Job:
    """Return the job that diagnoses the run in `bundle`. `given` has that run's records for the cases to run again."""
    original, git = bundle.summary(), git_state(suite.root)
    content.ask(suite=original.no_content)
    parent = {"path": register.find(store, original.run_id).bundle, "tag_manifest_sha256": bundle.sha256}
    job = Job(
        store,
        original.suite,
        Spec(criteria=(criterion,)).under(Policy(confidence_level=bundle.spec().confidence_level)),
        options,
        "diagnosis",
        suite=suite,
        documents={"suite": bundle.document("suite")},
        about=About(
            system_version=original.system_version,
            system_fingerprint=original.system_fingerprint,
            variant=original.variant,
            parent=original.run_id,
            no_content=original.no_content,
        )
        | about_checkout(git),
        provenance={"git": git, "parent_bundle": parent},
    )
    return replace(finish_preparing(job), given=Given(**given))  # no link of a diagnosis reads a judge's validation


def _require_stages(run_id: str, system: dict[str, Any]) -> None:
    if not declared_kind(system).has_stages:
        what = next((f"its system is `{kind}`" for kind in KINDS if kind in system), "it was imported")
        raise ConfigError(
            "no_stages",
            f"this intervention needs the stages of a `rag` system, and run {run_id} has none: {what}. "
            "Leave out --intervention to see its stored diagnosis.",
        )


def suite_as_run(store: Store, bundle: Bundle, criterion: Criterion, file: str | None) -> tuple[Suite, Project]:
    """Load a stored run's suite with only the evaluator of one criterion, and return it with its Project.

    The suite is read from `file`, or else from where the run had it, and gets the run's variant, overrides and
    replicates. Raise ConfigError if the system or that evaluator has changed since the run.
    """
    record = register.read(store, register.find(store, bundle.summary().run_id))
    suite = _suite(bundle, store, record["checkout"], file)
    project = Project(suite.root)
    project.named.update(own_files(suite))
    return _unchanged(suite, project, criterion, record, bundle), project


def _suite(bundle: Bundle, store: Store, checkout: dict[str, Any], file: str | None) -> Suite:
    """Load the run's suite from its file as it is now, with the run's variant, overrides and number of replicates.

    The path is `file`, or else the one in `checkout`, which the run recorded. Raise ConfigError if there is none.
    """
    run_id, system = bundle.summary().run_id, bundle.document("suite")["system"]
    path = Path(file) if file else suite_file(store, checkout)
    if path is None or not (file or path.exists()):
        where = f"is no longer at {path}" if path else "was declared in Python"
        raise ConfigError("suite_not_found", f"the suite of run {run_id} {where}. Name its file with --suite.")
    suite = as_variant(load_suite(path), bundle.summary().variant)
    suite = overridden_again(suite, checkout.get("overridden", []), system)
    return suite.model_copy(update={"replicates": len(bundle.record("observe")) // len(bundle.record("cases"))})


def _unchanged(suite: Suite, project: Project, criterion: Criterion, record: dict[str, Any], bundle: Bundle) -> Suite:
    """Return the suite with only the criterion's evaluator, after checking it against the stored run.

    `record` is the run's entry in the store's register of runs. Raise ConfigError if that evaluator or the system has
    changed since the run.
    """
    run_id, used = record["summary"]["run_id"], record["checkout"].get("used", {})
    opened = record["nodes"][0]["facts"]["read"]
    then, kind = record["nodes"][0]["config"], suite.system.kind
    stages = suite.system.stages(project, suite.seed)
    now = json.loads(json.dumps({name: stage.parts for name, stage in stages.items()} | kind.between_stages()))
    differences = [part for name in now for part in _differences(name, then.get(name), now[name])]
    differences += [name for name in opened if name not in stages]
    differences += [
        part for name in opened for part in _changed_files(opened[name], used.get("observe", {}).get(name, {}), suite)
    ]
    if differences:
        listed = ", ".join(list(dict.fromkeys(differences))[:6])
        raise ConfigError("system_changed", f"the system has changed since run {run_id}: {listed}. {_AGAIN}")

    read = record["nodes"][1]["facts"]["read"][criterion.name]
    records = {name: bundle.record(name) for name in ("cases", "observe", "measure")}
    for evaluator in (each.inlined(project) for each in suite.evaluators if each.criterion == criterion.name):
        stage = evaluator.scorer(project)
        now = evaluator.describe(fingerprint(stage, read)).model_copy(update={"judge": criterion.judge})
        is_same = now == brought_forward(criterion, evaluator, stage, records)
        if is_same and not _changed_files(read, used.get("measure", {}).get(criterion.name, {}), suite):
            return suite.model_copy(update={"evaluators": (evaluator,)})
    raise ConfigError(
        "evaluator_changed", f"the evaluator of {criterion.name} has changed since run {run_id}. {_AGAIN}"
    )


def _changed_files(opened: dict[str, str], used: dict[str, list[str]], suite: Suite) -> list[str]:
    """Return the names of the files that users' code opened during a stored run, and that have changed since.

    `opened` and `used` are what that run recorded of the files. Files outside the project are matched by name alone.
    """
    counted = {name: state for name, state in used.items() if name in opened or f"file .../{Path(name).name}" in opened}
    return list(changes(counted, suite.root, {}))


def _differences(name: str, then: Any, now: Any) -> list[str]:
    if isinstance(then, dict) and isinstance(now, dict):
        return [f"{part} ({name})" for part in sorted(then.keys() | now.keys()) if then.get(part) != now.get(part)]
    return [] if then == now else [name]


def _failures(bundle: Bundle, criterion: Criterion, about: dict[str, Any]) -> dict[str, Record]:
    """Return the stored run's records for only those cases that failed the criterion in at least one call.

    The result also has an `intervention` record, which holds `about` and the counts of eligible and missing cases.
    """
    scores = Scores(bundle.spec(), {name: bundle.record(name) for name in ("cases", "measure")})
    series = scores.series(criterion.name)
    if np.isnan(series.passed).all() and not np.isnan(series.values).all():
        raise ConfigError("no_pass_mark", f"no score of {criterion.name} is a failure: give it a `range` or `pass_at`")
    has_failed = (series.passed == 0).any(axis=1)
    missing = series.eligible & ~series.complete & ~has_failed
    counts = {"eligible": int(series.eligible.sum()), "missing": int(missing.sum())}
    return selected(bundle, criterion, set(scores.named(np.flatnonzero(has_failed))), about | counts)


def selected(bundle: Bundle, criterion: Criterion, ids: set[str], intervention: dict[str, Any]) -> dict[str, Record]:
    """Return a stored run's cases, outputs and scores, cut down to the cases in `ids` and to one criterion.

    The dict `intervention`, which describes the diagnosis, is added as a record of one row.
    """
    rows = bundle.record("measure").rows(*SCHEMAS["measure"].names)
    return {
        "cases": rows_of(bundle.record("cases"), "cases", ids),
        "observe": rows_of(bundle.record("observe"), "observe", ids),
        "measure": Record.write("measure", (row for row in rows if row[2] == criterion.name and row[0] in ids)),
        "intervention": Record.of("intervention", [intervention]),
    }


def _to_run_again(failed: Record, *, needs_gold: bool) -> Record:
    chosen = set()
    for case_id, expected_json in failed.rows("case_id", "expected"):
        expected = loads(expected_json or "null")
        try:
            relevant_ids(expected)
            if not needs_gold or gold_context(expected):
                chosen.add(case_id)
        except ValueError as error:
            raise ConfigError(
                "bad_cases",
                f"case {case_id!r}: {error}. Write expected.relevant as [{{doc_id, grade}}] and "
                "expected.gold_context as [{doc_id, text}], then run again.",
            ) from None
    return rows_of(failed, "cases", chosen)


def _arm(
    name: str, suite: Suite, rag: RagSystem, project: Project, of: list[str], own: str, cases: Record, all_cases: Record
) -> Arm:
    """Return the settings for one side of a diagnosis, the control or the treatment, which runs `rag` on `cases`.

    `name` is the side's name. `all_cases` are all cases of the diagnosed run, which give each case its seed.

    `of` names the diagnosed run and the criterion. It goes into every cache key, so that the diagnosed run's results
    are not reused. `own` is "control" or the kind of intervention. It goes only into the keys for generating and
    scoring. So each side generates and scores anew, but the two sides share retrieval calls that have the same
    settings.
    """

    def salted(stage: Stage, *, is_shared: bool = False) -> Stage:
        return replace(stage, parts=stage.parts | {"diagnosis": of if is_shared else [*of, own]})

    context = suite.system.context(project, suite.seed)
    plain = suite.system.with_terms(rag.stages(context), context)
    stages = {each: salted(stage, is_shared=each != "generate") for each, stage in plain.items()}
    scorers = {each.criterion: salted(each.scorer(project)) for each in suite.evaluators}
    system = ObserveSettings(rag, stages, suite.replicates, arm=name)
    evaluator = MeasureSettings(suite.evaluators, scorers, tuple(scorers), needs_usage(suite), arm=name)
    given = Record.write("cases", _with_gold_context(cases)) if isinstance(rag, GoldContext) else cases
    return Arm(name, system, evaluator, given, all_cases)


def _with_gold_context(cases: Record) -> Iterator[tuple[Any, ...]]:
    """Yield the cases' rows with their gold context in the column `recorded`, where the generator will read it."""
    for case_id, given, expected, *rest in cases.rows("case_id", "input", "expected", "metadata", "group_id"):
        yield case_id, given, expected, *rest, dumps(gold_context(loads(expected)))
