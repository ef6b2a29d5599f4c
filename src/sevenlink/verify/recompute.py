"""Runs all checks of a full bundle, and recomputes the pure links (infer, diagnose, decide and recommend).

This code runs in a separate process, which sandbox.py starts.
"""

from contextlib import suppress
from contextvars import copy_context
from typing import Any

from sevenlink import tasks
from sevenlink.core.display import clip, count
from sevenlink.core.values import KEYS_MAY_HOLD_DOTS
from sevenlink.engine.link import Link
from sevenlink.records.record import Record
from sevenlink.report.html.page import page
from sevenlink.store.bag import STATEMENT
from sevenlink.tasks import intervention
from sevenlink.verify import consistency
from sevenlink.verify.contents import REPORT, ROW_NOUNS, SPEC, Contents, path_of
from sevenlink.verify.rescore import check_scores
from sevenlink.verify.stopping import check_interim_analyses, check_rounds
from sevenlink.vocabulary import Status

PureLink = Link[..., Any]
_PURE_LINKS: tuple[PureLink, ...] = (tasks.infer, tasks.diagnose, tasks.decide, tasks.recommend)
_DIAGNOSIS_LINKS: tuple[PureLink, ...] = (
    intervention.infer_recovery,
    intervention.diagnose_stages,
    intervention.recommend_next_trial,
)
# The columns that hold sentences for people. A later release may reword them, and old bundles must still verify.
_WORDING = ("note", "message", "text", "details", "assumption", "description")
_NAMING = ("rule", "id", "criterion", "measure", "slice")


def check_contents(contents: Contents) -> None:
    """Run every check on a full bundle, and raise EvidenceError at the first that fails.

    What was and was not recomputed is noted in `contents`. The checks are ordered so that, if only one file was
    changed, the error names that file.
    """
    summary = contents.summary
    consistency.check_tags(contents)
    links = _pure_links(contents)
    consistency.check_settings(contents)
    needed = ("cases", "observe", "measure") if links else ("cases", "observe")[: 1 + ("measure" in contents.records)]
    for name in needed:
        contents.required_record(name)
    if contents.suite and "measure" in contents.nodes:
        consistency.check_evaluators(contents, contents.suite)
    if "observe" in contents.records:
        contents.not_recomputed.append("the system's outputs, with their latency and usage")
    copy_context().run(_check_scores, contents)
    for link in links:
        _recompute(contents, link)
    consistency.check_nodes(contents)
    for link in links:
        _check_node(contents, link)
    consistency.check_summary(contents)
    if links:
        check_interim_analyses(contents)
        check_rounds(contents)
    contents.not_recomputed += _taken_as_given(contents)
    if REPORT in contents.bundle.digests:
        _check_report(contents)
    if summary.policy_after_data and not (contents.suite and contents.spec.policy.only_adds_to(contents.suite.gate)):
        contents.notes.append(f"The policy came after the data, which is that of run {summary.parent}.")


def _taken_as_given(contents: Contents) -> list[str]:
    """Name the data that a run took from outside, such as the baseline's scores, which cannot be computed again."""
    records, summary = contents.records, contents.summary
    outputs = " and outputs" if "earlier_outputs" in records else ""
    is_in_bundle = {
        f"the baseline's scores{outputs} (from {summary.baseline})": "baseline" in records,
        "which cases recovered with each set of changes put back": "reverts" in records,
        f"the anchor's scores (from {summary.anchor})": "anchor" in records,
        "the decision on the suite of the merge base": bool(contents.spec.baseline_review.unmet),
        "the labels and verdicts on which judges were validated": "validation" in records,
        "people's labels of this run's outputs, and how those were drawn": "sample" in records,
        "people's labels of this run's outputs": "labelled" in records and "sample" not in records,
        "the check that a judge has changed": "lapsed" in records,
        "which judged outputs differ from the baseline's": "new_outputs" in records,
        "pairwise judges' verdicts in each order": "orders" in records,
    }
    return [what for what, is_there in is_in_bundle.items() if is_there]


def _check_scores(contents: Contents) -> None:
    """Check a bundle's outputs and scores, reading field paths such as `a.b` as the run's `measure` link did.

    From version 2 of that link on, `a.b` can also name a single key that contains a dot.
    """
    KEYS_MAY_HOLD_DOTS.set(any(node.version > 1 for name, node in contents.nodes.items() if name.endswith("measure")))
    check_scores(contents)


def _pure_links(contents: Contents) -> tuple[PureLink, ...]:
    """Return the links that compute this run's results from its scores. A run that is not COMPLETE has none.

    Raises if the bundle names a version of a link that this release does not have, if a COMPLETE run lacks one of these
    links, or if an incomplete run has their records.
    """
    links = _DIAGNOSIS_LINKS if contents.summary.kind == "diagnosis" else _PURE_LINKS
    if "measure" in contents.nodes:
        contents.known_version("measure", tasks.measure.version)
    if contents.summary.status != Status.COMPLETE:
        for name in (*(link.name for link in _PURE_LINKS), "compare", "case_changes", "patterns", "judges"):
            contents.require(name not in contents.records, path_of(name), "only a COMPLETE run has this record")
        return ()
    for link in links:
        contents.require(link.name in contents.nodes, STATEMENT, f"the run is COMPLETE, but has no {link.name} node")
        contents.known_version(link.name, link.version)
    return links


def _recompute(contents: Contents, link: PureLink) -> None:
    """Compute a link again in the version that the bundle names, and raise if the stored records differ.

    A difference in wording alone is only noted. The link gets the stored inputs, so that rounding differences do not
    add up from link to link.
    """
    node = contents.nodes[link.name]
    settings = link.settings_type.as_of(contents.spec, node.version)
    made = link.recompute(node.version, settings, link.inputs(settings, contents.records))
    for name, record in made.items():
        if record.sha256 != contents.required_record(name).sha256:
            _compare(contents, name, record, is_cached=node.cached)
        if name in ROW_NOUNS and (rows := len(_claims(record.dicts()))):
            contents.recomputed.append(count(rows, ROW_NOUNS[name]))
    if "patterns" in made and (found := sum(text is not None for (text,) in made["patterns"].rows("description"))):
        contents.recomputed.append(count(found, "pattern"))
    if "judges" in made:
        contents.recomputed.append("the judges' validation")
    if "recommend" in made and contents.summary.kind != "diagnosis":
        contents.recomputed.append("the action")
    outputs = sorted(node.outputs)
    contents.same(STATEMENT, f"{link.name}'s outputs", outputs, sorted(made), "recomputing gives")


def _claims(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return a record's rows without the sentences written for people, so that only figures and states are compared.

    Rows of assumptions are dropped, since they hold only sentences.
    """
    kept = (row for row in rows if row.get("kind") != "assumption")
    return [{name: value for name, value in row.items() if name not in _WORDING} for row in kept]


def _compare(contents: Contents, name: str, made: Record, *, is_cached: bool) -> None:
    path, stored = path_of(name), contents.records[name]
    stored_rows, made_rows = (record.table(*stored.stored_columns()).to_pylist() for record in (stored, made))
    found, wanted = _claims(stored_rows), _claims(made_rows)
    if name == "recommend" and (is_cached or not contents.has_our_wording):  # which steps are advised is wording too
        found, wanted = (
            [{"action": row["action"], "exit_code": row["exit_code"]} for row in rows[:1]] for rows in (found, wanted)
        )
    for number, (theirs, ours) in enumerate(zip(found, wanted), 1):
        named = ", ".join(clip(ours[name], 60) for name in _NAMING if ours.get(name))
        method, own = (str(row.get("method")).partition("@") for row in (theirs, ours))
        if method[0] == own[0] and method != own:
            raise contents.unknown(path, f"the method {clip(theirs['method'], 60)}")
        place = f"row {number}{f' ({named})' if named else ''}"
        contents.same(path, f"{place}: method", theirs.get("method"), ours.get("method"), "recomputing gives")
        contents.same(path, place, theirs, ours, "recomputing gives")
    contents.same(path, "the number of rows", len(found), len(wanted), "recomputing gives")
    if _words(stored_rows) != _words(made_rows):
        contents.reworded(path, is_cached=is_cached)


def _words(rows: list[dict[str, Any]]) -> list[Any]:
    return [row.get(name) for row in rows for name in (*_WORDING, "factor")]


def _check_node(contents: Contents, link: PureLink) -> None:
    node = contents.nodes[link.name]
    settings = link.settings_type.as_of(contents.spec, node.version)
    inputs = {name: record.sha256 for name, record in link.inputs(settings, contents.records).items()}
    contents.same(STATEMENT, f"{link.name}'s config", node.config, settings.key(), f"{SPEC} gives")
    contents.same(STATEMENT, f"{link.name}'s inputs", node.inputs, inputs, "the records give")


def _check_report(contents: Contents) -> None:
    """Render the HTML report again from the bundle, and compare it with the stored report.

    This is possible only if the same release wrote the bundle. A difference adds a note that warns readers, and does
    not fail the verification.
    """
    if not contents.has_our_wording:
        contents.not_recomputed.append("the report (drawn by another release; `sevenlink report` draws it anew)")
        return
    bundle, summary = contents.bundle, contents.summary.model_copy(update={"bundle": None})
    provenance, trend, drawn = bundle.statement()["predicate"], bundle.document("trend"), None
    with suppress(AttributeError, LookupError, TypeError, ValueError):  # the provenance and the trend are free in form
        drawn = page(summary, contents.spec, contents.records, provenance, trend)
    if drawn == bundle.file(REPORT).read():
        contents.recomputed.append("the report")
    else:
        contents.not_recomputed.append("the report")
        contents.notes.append(f"Do not rely on {REPORT}: it is not the page that this release draws from the bundle.")
