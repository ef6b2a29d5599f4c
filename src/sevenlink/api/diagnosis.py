"""Report what a run's failed cases have in common, or run them again with a change to see which of them recover."""

from collections.abc import Callable
from typing import Any, NamedTuple

from sevenlink.analysis.interventions import OF_RETRIEVAL, REVERT
from sevenlink.api.stored_runs import open_run
from sevenlink.engine.job import Options
from sevenlink.engine.outcome import pattern_fields
from sevenlink.engine.state import Progress
from sevenlink.errors import ConfigError, EvidenceError, nearest
from sevenlink.evidence.bundle import Bundle
from sevenlink.store.objects import Store
from sevenlink.summary import Summary
from sevenlink.systems import declared_kind
from sevenlink.vocabulary import Status


class Diagnosis(NamedTuple):
    """What `sevenlink diagnose` shows: a summary, the document for `--json`, and the names of the criteria covered.

    `of_answers` names the criteria that score a RAG system's answers rather than its retrieval. Failures of those
    criteria can be investigated further with `diagnose --intervention`.
    """

    summary: Summary
    document: dict[str, Any]
    criteria: list[str]
    of_answers: list[str]  # the criteria of a rag system on which an intervention could tell more


def diagnose(reference: str, *, store: str | None = None, criterion: str | None = None) -> Diagnosis:
    """Return a complete run's stored diagnosis, which groups its failed cases by what they have in common.

    `criterion` limits the result to one criterion. Neither the system nor a judge is called.
    """
    summary, bundle = _complete_run(Store(store), reference)
    names = _criteria(bundle, criterion)
    has_stages = bundle.has("suite") and declared_kind(bundle.document("suite")["system"]).has_stages
    of_answers = [each.name for each in bundle.spec().criteria if has_stages and each.type not in OF_RETRIEVAL]
    return Diagnosis(summary.as_printed(), _document(summary, bundle, names), names, of_answers)


def diagnose_under(
    reference: str,
    intervention: str,
    *,
    store: str | None = None,
    criterion: str | None = None,
    top_k: int | None = None,
    reranker: str | None = None,
    suite: str | None = None,
    direct: bool | None = None,
    sign_key: str | None = None,
    progress: Callable[[Progress], None],
) -> Diagnosis:
    """Rerun a run's failed or worsened cases with and without a change to the system, and return which ones recover.

    `intervention` names the change. For a RAG system it is gold-context (supply the relevant passages), top-k (supply
    `top_k` passages) or reranker (apply the function `reranker`). `revert` undoes the changes since a git baseline.
    `suite` is the path of the suite file, if it has moved. The diagnosis is stored as a run of its own. If `reference`
    is a later decision or a diagnosis, the run that it was made from is used. A RAG intervention needs `criterion` if
    the run has several. `direct` runs without Prefect.
    """
    from sevenlink.api.running import is_direct
    from sevenlink.flows.diagnosis import intervene
    from sevenlink.flows.reverting import revert
    from sevenlink.runs.diagnosis import Intervention, prepare_diagnosis
    from sevenlink.runs.reverting import prepare_revert

    opened = Store(store)
    summary, bundle = _complete_run(opened, reference)
    while summary.parent:  # a later decision or diagnosis stands for the run that was observed
        summary, bundle = _complete_run(opened, summary.parent)
    names = _criteria(bundle, criterion)
    options = Options(sign_key=sign_key, progress=progress)
    if intervention == REVERT:
        job, reverting = prepare_revert(opened, bundle, criterion, suite, options)
        return _new_diagnosis(opened, revert(job, reverting, direct=is_direct(direct)), job.spec.criteria[0].name)
    if len(names) > 1:
        raise ConfigError("usage", f"an intervention needs --criterion. Choose from: {', '.join(names)}.")
    chosen = next(each for each in bundle.spec().criteria if each.name == names[0])
    job, arms = prepare_diagnosis(opened, bundle, chosen, Intervention(intervention, top_k, reranker), suite, options)
    return _new_diagnosis(opened, intervene(job, arms, direct=is_direct(direct)), chosen.name)


def _new_diagnosis(store: Store, made: Summary, criterion: str) -> Diagnosis:
    own = None if made.exit_code else open_run(store, made.run_id)[1]
    return Diagnosis(made.as_printed(), _document(made, own, [criterion]), [criterion], [])


def _criteria(bundle: Bundle, criterion: str | None) -> list[str]:
    names = [each.name for each in bundle.spec().criteria]
    if criterion is not None and criterion not in names:
        raise ConfigError("no_such_criterion", f"the run has no criterion {criterion!r}. {nearest(criterion, names)}")
    return [criterion] if criterion else names


def _complete_run(store: Store, reference: str) -> tuple[Summary, Bundle]:

    summary, bundle = open_run(store, reference)
    if bundle is None or summary.status != Status.COMPLETE:
        raise EvidenceError("run_incomplete", f"run {summary.run_id} is {summary.status}, so it has no diagnosis")
    return summary, bundle


def _document(summary: Summary, bundle: Bundle | None, criteria: list[str]) -> dict[str, Any]:
    """Return the JSON of `sevenlink diagnose`: the summary, with its factors and patterns limited to `criteria`.

    Each factor lists the ids of all its cases. The factors are split into `factors` (failed cases), `apart` (missing
    cases) and `breakdown` (other groupings). The run's decision is left out, because `gate` reports that. Unless the
    run is itself a diagnosis, its headline and next steps are emptied too, and its exit code is 0.
    """
    rows = [row for row in bundle.record("diagnose").dicts() if row["criterion"] in criteria] if bundle else []
    found = bundle.record("patterns").dicts() if bundle and bundle.has("patterns") else []
    whole = summary.model_dump() | pattern_fields([row for row in found if row["criterion"] in criteria])
    printed = Summary.model_validate(whole | {"factors": rows}).as_printed()
    document = printed.model_dump(mode="json", exclude={"decisions", "action", "block_on", "signoffs"})
    rows = document["factors"]
    if summary.kind != "diagnosis":
        document |= {"headline": None, "recommendation": [], "exit_code": 0}
    return document | {
        "intervention": bundle.record("intervention").dicts()[0] if bundle and bundle.has("intervention") else None,
        "factors": [row for row in rows if row["kind"] == "failure"],
        "apart": [row for row in rows if row["kind"] == "missing"],
        "breakdown": [row for row in rows if row["kind"] in ("unstable", "slice", "transcript")],
    }
