"""Open stored runs and look into them. Nothing here writes to the store or loads a suite's code."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from sevenlink.analysis.scores import Scores, troubles
from sevenlink.errors import ConfigError, EvidenceError, RunIncomplete, SevenlinkError, nearest
from sevenlink.evidence import baselines, signoffs, tombstones
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.redacted_copy import Withheld
from sevenlink.evidence.signoffs import signed_off
from sevenlink.evidence.trust import open_bundle
from sevenlink.records.record import Record, Records, Row, decoded_rows, take
from sevenlink.records.spec import Spec
from sevenlink.report import words
from sevenlink.store import register
from sevenlink.store.objects import Store
from sevenlink.summary import Summary, with_warnings
from sevenlink.vocabulary import Status

if TYPE_CHECKING:
    from sevenlink.runs.existing_scores import Paired


def open_run(store: Store, reference: str) -> tuple[Summary, Bundle | None]:
    """Return a run's summary with its sign-offs applied, and its bundle, which is None if the run never finished.

    If the sign-offs are damaged, none is applied, and the summary has a warning.
    """
    summary, bundle = _recorded(store, reference)
    try:
        return (signed_off(store, summary, bundle) if bundle else summary), bundle
    except EvidenceError as error:  # the run can still be looked at
        return with_warnings(summary, f"No sign-off counts. {error}"), bundle


def _recorded(store: Store, reference: str) -> tuple[Summary, Bundle | None]:
    entry = register.find(store, reference)
    if not entry.finished:
        return Summary.model_validate(register.read(store, entry)["summary"]), None
    bundle = open_bundle(store, entry)
    return bundle.summary(), bundle


def open_decision(store: Store, reference: str) -> tuple[Summary, Bundle | None]:
    """Return a run's summary without sign-offs, and its bundle after checking that no file in it was altered.

    The bundle is None if the run never finished. Raise ConfigError for a diagnosis, since it decides nothing.
    """
    summary, bundle = _recorded(store, reference)
    if summary.kind == "diagnosis":
        message = f"{summary.run_id} is a diagnosis, which decides nothing; its run is {summary.parent}"
        raise ConfigError("not_a_decision", message)
    if bundle:
        bundle.check()
    return summary, bundle


def run_summary(reference: str, *, store: str | None = None) -> Summary:
    return open_run(Store(store), reference)[0]


def bundle_contents(reference: str, *, store: str | None = None) -> tuple[dict[str, Any], str, list[str]]:
    """Return a run's statement (the JSON on how the run was made), its bundle's URL and the bundle's file names."""
    summary, bundle = _finished(store, reference)
    return bundle.statement(), str(summary.bundle), sorted(bundle.digests)


def link_rows(
    reference: str, link: str, *, store: str | None = None, limit: int | None = None
) -> tuple[list[dict[str, Any]], int]:
    """Return the first `limit` rows that one step of a run recorded, and the number of all its rows.

    `link` names the step, such as "observe" or "measure". A `limit` of None returns every row.
    """
    record = _finished(store, reference)[1].record(link)
    rows = (row for batch in record.batches() for row in decoded_rows(batch.slice(0, limit)))
    return list(islice(rows, limit)), len(record)


def case_details(reference: str, case_id: str, *, store: str | None = None) -> dict[str, Any]:
    return _case(_finished(store, reference)[1].records(), case_id)


def troubled_cases(
    reference: str, kind: str, *, store: str | None = None, limit: int | None = None
) -> tuple[list[dict[str, Any]], int]:
    """Return rows for a run's first `limit` failed or missing scores (all if None), and the number of all such scores.

    `kind` is "failure", or "missing" for scores that could not be measured. There is a row per case, replicate and
    criterion, so a case may appear more than once. Each row also has the input, the expected value and the output.
    """
    _, bundle = _finished(store, reference)
    return _troubled(bundle.records(), bundle.spec(), kind, limit)


def _finished(store: str | None, reference: str) -> tuple[Summary, Bundle]:
    summary, bundle = open_run(Store(store), reference)
    if bundle is None:
        raise EvidenceError("no_bundle", f"run {summary.run_id} is {summary.status}, and has no records")
    return summary, bundle


class StoredRun(NamedTuple):
    """A stored run with its current sign-offs. Its records and documents are read only when they are asked for."""

    store: Store
    summary: Summary
    bundle: Bundle | None
    without_cases: str | None = None  # why its cases cannot be shown

    def spec(self) -> Spec:
        return self.bundle.spec() if self.bundle else Spec()

    def records(self, *names: str) -> dict[str, Record]:
        """Return the named records that the run has, or all if none is named, or {} if its cases cannot be shown."""
        if self.bundle is None or self.without_cases:
            return {}
        return self.bundle.records(*names)

    def provenance(self) -> dict[str, Any]:
        return self.bundle.statement()["predicate"] if self._is_whole and self.bundle else {}

    def document(self, name: str) -> Any:
        return self.bundle.document(name) if self._is_whole and self.bundle and self.bundle.has(name) else None

    def trend(self) -> list[dict[str, Any]]:
        return signoffs.with_signoffs(self.store, self.document("trend") or [])

    @property
    def _is_whole(self) -> bool:
        return not isinstance(self.bundle, Withheld)


class Registered(NamedTuple):
    """A run as described by its entry in the store's list of runs (the register), without reading its bundle."""

    run_id: str
    kind: str
    summary: Summary | None  # None if it cannot be read; sign-offs are listed, and not applied
    note: str | None = None


def stored_run(reference: str, *, store: str | None = None) -> StoredRun:
    """Open a run for display, even if its bundle or the content of its cases has been removed.

    In that case, and if the run recorded no cases, the result's `without_cases` says why no cases can be shown.
    """
    opened = Store(store)
    try:
        summary, bundle = open_run(opened, reference)
    except EvidenceError as error:
        if error.reason != "bundle_expired":
            raise
        left = _registered(opened, register.find(opened, reference)).summary
        if not left:
            raise
        return StoredRun(
            opened,
            left.model_copy(update={"bundle": None}),
            None,
            f"Its bundle was removed on purpose.{_removal(opened, left)}",
        )
    if isinstance(bundle, Withheld):
        return StoredRun(
            opened,
            summary,
            bundle,
            f"The content of its cases was removed on purpose.{_removal(opened, summary)} Its decision remains.",
        )
    if bundle is None or not bundle.has("cases"):
        return StoredRun(opened, summary, bundle, f"It is {summary.status}, and has recorded no cases.")
    return StoredRun(opened, summary, bundle)


def stored_baseline(summary: Summary, *, store: str | None = None) -> StoredRun | None:
    """Open a run's baseline. Return None if it has none, or if the baseline is a file or is no longer in the store."""
    try:
        found = stored_run(summary.baseline, store=store) if summary.baseline else None
    except SevenlinkError:
        return None
    # The id must match exactly, so that a file's name is not taken for an id prefix or a baseline's name.
    return found if found and found.summary.run_id == summary.baseline else None


def _removal(store: Store, summary: Summary) -> str:
    """Return a space and sentences on who removed a run's evidence, when and why, or "" if that cannot be read."""
    paths = tombstones.listed(store).get(register.find(store, summary.run_id).bundle)
    try:
        return f" {words.removal(tombstones.read(store, paths).shown())}" if paths else ""
    except EvidenceError:  # the audit reports a damaged tombstone
        return ""


def registered_runs(
    *, store: str | None = None, suite: str | None = None, ids: list[str] | None = None, start: int = 0, limit: int = 50
) -> tuple[list[Registered], int]:
    """Return `limit` runs of every kind from the offset `start`, newest first, and the number of all matching runs.

    `suite` and `ids` filter the runs. No bundle is read.
    """
    opened = Store(store)
    entries = [each for each in register.entries(opened, suite, None) if ids is None or each.id in ids]
    return _all_registered(opened, entries[start : start + limit]), len(entries)


def suites_of_variants(*, store: str | None = None) -> list[str]:
    """Return the sorted names of the suites whose stored runs are all runs of variants."""
    opened = Store(store)
    entries = register.entries(opened, kinds=None)
    plain = {each.suite for each in entries if not each.variant}
    newest = {each.suite: each for each in reversed(entries) if each.suite not in plain}
    found = _all_registered(opened, list(newest.values()))
    return sorted(run.summary.suite if run.summary else slug for slug, run in zip(newest, found))


def newest_of_variants(suite: str, *, store: str | None = None) -> list[str]:
    """Return the id of the newest run of each of a suite's variants."""
    entries = register.entries(Store(store), suite, None)
    return list({each.variant: each.id for each in reversed(entries) if each.variant and each.kind == "run"}.values())


def later_decisions(ids: list[str], *, store: str | None = None) -> list[Summary]:
    """Return the summaries of the decisions that `gate` and `compare` later made on the runs `ids`, newest first."""
    opened = Store(store)
    entries = register.entries(opened, kinds=None)
    since = {each.suite: each.stamp for each in entries if each.id in ids}
    later = [e for e in entries if e.kind in ("gate", "compare") and e.stamp > since.get(e.suite, e.stamp)]
    return [run.summary for run in _all_registered(opened, later) if run.summary and run.summary.parent in ids]


def _all_registered(store: Store, entries: list[register.Entry]) -> list[Registered]:
    with ThreadPoolExecutor(1 if store.is_local else 16) as pool:
        return list(pool.map(partial(_registered, store), entries))


def _registered(store: Store, entry: register.Entry) -> Registered:
    try:
        record = register.read(store, entry)
        summary = Summary.model_validate(record["summary"])
    except (EvidenceError, ValueError):
        return Registered(entry.id, entry.kind, None, "Its record in the register cannot be read.")
    if summary.status == Status.COMPLETE and "bundle_sha256" in record:
        with suppress(EvidenceError):  # the run's own page says why none counts
            summary = summary.model_copy(update={"signoffs": signoffs.of_record(store, record)})
    removed = {None: None, "expired": "bundle expired"}.get(record.get("removed"), "content removed")
    return Registered(entry.id, entry.kind, summary, removed)


def pair_runs(candidate: StoredRun, baseline: StoredRun) -> "Paired":
    """Compare two stored runs case by case as `compare` would, without deciding or storing anything.

    Raise RunIncomplete if either is incomplete, is a diagnosis or has had its cases removed, or if `baseline` cannot
    serve as a baseline, as when it stopped early.
    """
    from sevenlink.runs.existing_scores import compare_runs  # with SciPy, which no other page needs

    for run in (candidate, baseline):
        summary = run.summary
        if run.without_cases or summary.status != Status.COMPLETE or summary.kind == "diagnosis":
            why = run.without_cases or (
                "It is a diagnosis." if summary.kind == "diagnosis" else f"It is {summary.status}."
            )
            raise RunIncomplete("not_comparable", f"Run {summary.run_id} cannot be compared case by case. {why}")
    try:
        baselines.usable(baseline.store, register.find(baseline.store, baseline.summary.run_id))
    except ConfigError as error:
        raise RunIncomplete("not_comparable", f"Run {error.message}.") from None
    assert candidate.bundle and baseline.bundle  # a run without one has no cases
    return compare_runs(candidate.store, candidate.bundle, baseline.bundle)


def _case(records: Records, case_id: str) -> Row:
    """Return one case's row, with lists of its outputs (`observe`), scores (`measure`) and any `transcript` rows.

    Raises ConfigError if the run has no such case.
    """

    def about(name: str) -> list[Row]:
        batches = records[name].batches() if name in records else ()
        return [row for batch in batches for row in decoded_rows(batch.filter(pc.equal(batch["case_id"], case_id)))]

    if not (found := about("cases")):
        known = (row[0] for row in islice(records["cases"].rows("case_id"), 10_000))
        raise ConfigError("no_such_case", f"the run has no case {case_id!r}. {nearest(case_id, known)}")
    names = ("observe", "measure", "transcript") if "transcript" in records else ("observe", "measure")
    return found[0] | {name: about(name) for name in names}


def _troubled(records: Records, spec: Spec, kind: str, limit: int | None) -> tuple[list[Row], int]:
    """Return rows for the first `limit` failed or missing scores (all if None), and the total number of such scores.

    `kind` is "failure" or "missing". Each row also has the case's input and expected value, and the output. If the run
    ended before scoring, the system's errors are returned as the missing scores.
    """
    if "observe" not in records or not (slots := len(records["observe"])):
        return [], 0
    scores = Scores(spec, records)
    found = np.flatnonzero(troubles(scores, kind))
    first = found[np.argsort(found % slots, kind="stable")][:limit].tolist()
    if "measure" in records:
        rows = take(records["measure"], first, ("case_id", "replicate", "criterion", "score", "code", "reason"))
        overrulings = {each.name: scores.overrulings(each.name) for each in spec.criteria}
        for row, number in zip(rows, first):
            overruling = overrulings[row["criterion"]].get(number % slots, row)
            row.update(code=overruling["code"], reason=overruling["reason"])
    else:
        rows = take(records["observe"], first, ("case_id", "replicate", "error_kind", "error"), _as_unmeasured)
    at, replicates = [row % slots for row in first], slots // len(records["cases"])
    cases = take(records["cases"], [slot // replicates for slot in at], ("input", "expected"))
    outputs = take(records["observe"], at, ("output",))
    return [row | given | output for row, given, output in zip(rows, cases, outputs)], len(found)


def _as_unmeasured(observation: Row) -> Row:
    slot = {name: observation[name] for name in ("case_id", "replicate")}
    return slot | {"code": f"system_{observation['error_kind']}", "reason": observation["error"]}
