"""Verify, export and remove the evidence of runs, and name a run as a baseline."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from functools import partial
from io import BytesIO
from itertools import compress, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sevenlink.analysis.scores import Scores
from sevenlink.api.stored_runs import later_decisions, open_run, stored_run
from sevenlink.core.secrets import redact
from sevenlink.core.values import count, dumps, loads, seconds, storable, timestamp
from sevenlink.errors import ConfigError, EvidenceError, RunIncomplete, SevenlinkError, nearest
from sevenlink.evidence import baselines
from sevenlink.evidence.baselines import append, signature
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.keys import public_keys, signing_key
from sevenlink.evidence.recorded import open_bundle, troubled_cases
from sevenlink.evidence.redacted_copy import Withheld, redacted_bag
from sevenlink.evidence.signoffs import LONGEST, with_signoffs
from sevenlink.evidence.verification import Audit, Verification
from sevenlink.records.record import Records
from sevenlink.records.spec import Spec
from sevenlink.report.text.evidence import spreadsheet_lines
from sevenlink.retention import expiry
from sevenlink.retention.erasure import Erasure
from sevenlink.retention.removal import Order, Report
from sevenlink.retention.search import Case, Text
from sevenlink.store import choosing, register
from sevenlink.store.bag import TAG_MANIFEST
from sevenlink.store.objects import Folder, Store, slug, stamped
from sevenlink.verify import audit as checks
from sevenlink.verify.release import is_release, verify_release
from sevenlink.verify.sandbox import Sandbox

_SHORTEST_TEXT = 3

_text, _number, _count = pa.string(), pa.float64(), pa.int64()
_OF_RUN = {
    **dict.fromkeys(("run_id", "suite", "kind", "variant"), _text),
    "started_at": pa.timestamp("ms", "UTC"),
    **dict.fromkeys(("system_version", "commit"), _text),
    "dirty": pa.bool_(),
    **dict.fromkeys(("status", "action"), _text),
    "exit_code": _count,
    "confidence_level": _number,
}
_OF_METRIC = {
    **dict.fromkeys(("metric", "slice"), _text),
    **dict.fromkeys(("estimate", "lower", "upper"), _number),
    "method": _text,
    **dict.fromkeys(("total", "eligible", "observed", "missing"), _count),
}
_COLUMNS = pa.schema(_OF_RUN | _OF_METRIC)


def verify(
    target: str,
    *,
    store: str | None = None,
    public_keys: list[str] | None = None,
    signoff_keys: list[str] | None = None,
) -> Verification:
    """Check one bundle, given by its URL or its run, and recompute its scores, intervals and decisions.

    The folder of a release is checked with all its bundles.
    """
    if is_release(target):
        return verify_release(target, public_keys, signoff_keys).whole
    return checks.verify(target, store, public_keys, signoff_keys)


def audit(
    *,
    store: str | None = None,
    public_keys: list[str] | None = None,
    signoff_keys: list[str] | None = None,
    suite: str | None = None,
    since: str | None = None,
    until: str | None = None,
    system_version: str | None = None,
    strict: bool = False,
    variant: str | None = None,
) -> Audit:
    """Verify the bundles of all runs that match the filters, and check the history of those runs.

    The result has a verification per run in `rows`, and the problems of the history in `findings`. `store` may also be
    the folder of a release.
    """
    if store and is_release(store):
        whole, rows = verify_release(store, public_keys, signoff_keys)
        if suite or since or until or variant:
            raise ConfigError("usage", "a release is audited whole, so of the filters only --system-version applies")
        rows = rows if system_version in (None, whole.system_version) else []
        return Audit(Folder(store).url(), [*rows, whole], (), False, strict, system_version or whole.system_version)
    return checks.audit(
        Store(store),
        public_keys,
        suite,
        since,
        until,
        signoff_keys,
        system_version=system_version,
        strict=strict,
        variant=variant,
    )


def export(reference: str, out: str, *, store: str | None = None, content: bool = True) -> dict[str, Any]:
    """Copy a run's bundle into `out`, a new or empty folder, if the bundle verifies.

    If `content` is false, write the redacted copy, which leaves out the inputs, outputs and ids of cases.
    """
    target = Folder(out)
    if (target.is_local and os.path.isfile(target.root)) or target.names(""):
        raise ConfigError(
            "file_exists", f"{target.url()} is not empty, and nothing is overwritten. Choose another --out."
        )
    summary, bundle = open_run(Store(store), reference)
    if bundle is None:
        raise RunIncomplete("no_bundle", f"run {summary.run_id} is {summary.status} and left no bundle")
    if content and isinstance(bundle, Withheld):
        raise bundle.damaged(
            "", "the content of this run was removed. Export the rest with --no-content", "content_withheld"
        )
    with Sandbox() as sandbox:
        found = sandbox.examine(bundle)
        if found.reason:
            raise EvidenceError(
                found.reason, f"nothing was exported, since the evidence does not verify. {found.message}"
            )
        files = bundle.bag() if content else redacted_bag(bundle)
        for name in sorted(files, key=lambda name: name == TAG_MANIFEST):
            target.write(name, files[name].open())
        if not content:
            found = sandbox.examine(Bundle(out))
            if found.reason:
                raise EvidenceError(found.reason, f"the export does not verify. {found.message}")
    shown = found.model_dump(include={"run_id", "suite", "signature", "key_id", "withheld", "slice_values"})
    return shown | {"out": target.url(), "content": content, "files": len(files)}


def export_cases(reference: str, out: str, *, store: str | None = None, failures: bool = False) -> dict[str, Any]:
    """Write a run's cases, or only its failed cases, to a new JSONL dataset."""
    summary, bundle = open_run(Store(store), reference)
    if not out.lower().endswith(".jsonl"):
        raise ConfigError("bad_name", f"{out}: cases are written as JSONL, so give it a name that ends in .jsonl")
    if bundle is None or not bundle.has("measure" if failures else "observe"):
        raise RunIncomplete("no_bundle", f"run {summary.run_id} is {summary.status}, and has no such cases")
    records, warnings = (
        {name: bundle.record(name) for name in ("cases", "observe", "measure", "labelled") if bundle.has(name)},
        [],
    )
    rows, written, without_input = _rows(records), 0, 0
    if failures:
        scores = Scores(bundle.spec(), records)
        failed, missing = troubled_cases(scores, "failure"), troubled_cases(scores, "missing")
        rows = compress(rows, failed)
        if left_out := int((missing & ~failed).sum()):
            warnings.append(f"Left out: {count(left_out, 'missing case')}. A missing case is no failure.")
    try:
        Path(out).parent.mkdir(parents=True, exist_ok=True)
        with open(out, "x", encoding="utf-8") as file:
            for row in rows:
                file.write(dumps(row) + "\n")
                written += 1
                without_input += row.get("input") in (None, {"trace_id": row["id"]})
    except OSError as error:
        raise ConfigError("cannot_write", f"cannot write {out}: {error.strerror}. Name another file.") from None
    if without_input:
        warnings.append(f"No input was recorded for {count(without_input, 'case')}: fill those in, or delete them.")
    return {"run_id": summary.run_id, "file": out, "cases": written, "warnings": warnings}


def _rows(records: Records) -> Iterator[dict[str, Any]]:
    """Yield each case as a row of a dataset, with the run's output under `earlier_output`.

    That output helps whoever writes the expected value, and no suite reads it by default.
    """
    cases, observed = records["cases"], records["observe"]
    outputs = islice(observed.rows("output"), 0, None, len(observed) // len(cases))
    for (case_id, group_id, *texts), output in zip(
        cases.rows("case_id", "group_id", "input", "expected", "metadata"), outputs
    ):
        named = zip(("input", "expected", "metadata", "earlier_output"), (*texts, *output))
        row = {"id": case_id} | {name: loads(text) for name, text in named if text is not None}
        yield row | ({"group_id": group_id} if group_id else {})


def html_report(reference: str, *, store: str | None = None) -> tuple[str, bytes]:
    """Return the run's id and its HTML report."""
    from sevenlink.report.html.page import page

    opened = Store(store)
    summary, bundle = open_run(opened, reference)
    if bundle is None:
        return summary.run_id, page(summary, Spec(), {}, {}, [])
    trend = with_signoffs(opened, bundle.document("trend"))
    later, baseline = later_decisions([summary.run_id], store=store), None
    with suppress(SevenlinkError):  # the baseline may be a file, or gone
        theirs = stored_run(summary.baseline, store=store) if summary.baseline else None
        if theirs and theirs.summary.run_id == summary.baseline and not isinstance(bundle, Withheld):
            baseline = theirs.records("cases", "observe", "transcript") or None
    provenance = bundle.statement()["predicate"]
    html = page(summary, bundle.spec(), bundle.records(), provenance, trend, later=later, baseline=baseline)
    return summary.run_id, html


def set_baseline(
    name: str,
    reference: str,
    *,
    store: str | None = None,
    suite: str | None = None,
    by: str | None = None,
    reason: str | None = None,
    sign_key: str | None = None,
    variant: str | None = None,
    system_config: Mapping[str, Any] | None = None,
) -> str:
    """Give a stored run a baseline name, such as `main`, within its suite, and return the run's id."""
    if register.LATEST.fullmatch(name) or name == baselines.LAST_ALLOWED:
        raise ConfigError("bad_name", f"{name!r} already has a meaning; choose a name such as main")
    opened, key = Store(store), signing_key(sign_key)
    given = {flag: text.strip() for flag, text in (("by", by), ("reason", reason)) if text is not None}
    for flag, text in given.items():
        if not 0 < len(text) <= LONGEST[flag]:
            raise ConfigError("usage", f"--{flag} needs from 1 to {LONGEST[flag]:,} characters")
        given[flag] = storable(redact(text, shortest=8))
    question = choosing.Question.of(None, system_config, variant, needs_rules=False)
    entry = baselines.usable(opened, choosing.one_run(opened, reference, suite, question))
    bundle = open_bundle(opened, entry)
    bundle.check()
    append(opened, name, bundle, given, key)
    return entry.id


def baseline_log(
    name: str | None = None,
    *,
    store: str | None = None,
    suite: str | None = None,
    public_key: Sequence[str] | None = None,
) -> list[dict[str, Any]]:
    """Return the log of which runs the baseline names were given to, newest first.

    An entry that was altered, or that none of the given keys signed, says so in `problem`.
    """
    opened, trusted, rows = Store(store), public_keys(public_key), []
    for logged in reversed(baselines.log(opened, name, suite)):
        try:
            proof = signature(opened, logged, trusted) | {"problem": None}
        except EvidenceError as error:
            standing = "unsigned" if error.reason == "unsigned" else "invalid"
            proof = {"signature": standing, "key_id": None, "problem": error.message}
        rows.append({field: value for field, value in logged._asdict().items() if field != "move"} | proof)
    return rows


def prune(older_than: str, *, store: str | None = None, dry_run: bool = False) -> expiry.Pruned:
    """Delete cache entries that are older than an age such as 30d. Evidence is never deleted."""
    before = time.time() - age_in_seconds(older_than)
    return expiry.prune(Store(store), before, dry=dry_run)


def age_in_seconds(older_than: str) -> float:
    try:
        age = seconds(older_than)
        if age and not older_than.strip()[-1].isalpha():  # 30 could well mean days, and would be seconds
            raise ValueError(f"give {older_than} a unit, as in 30d or 12h")
    except ValueError as error:
        raise ConfigError("usage", f"--older-than: {error}") from None
    return age


def expire(
    older_than: str,
    *,
    store: str | None = None,
    suite: str | None = None,
    content: bool = False,
    yes: bool = False,
    by: str | None = None,
    reason: str | None = None,
    sign_key: str | None = None,
    sign_tombstones: bool = False,
    keep_labels: bool = False,
) -> Report:
    """Remove bundles older than an age or, with `content`, only their cases' content, wherever that is stored.

    Without `yes`, nothing is removed, and the report says what would be.
    """
    order = Order("expire", _stated("by", by), _stated("reason", reason), signing_key(sign_key))
    if sign_tombstones and not order.sign_key:
        raise ConfigError("usage", "--sign-tombstones needs --sign-key")
    before, opened = time.time() - age_in_seconds(older_than), _open(store, suite)
    return expiry.expire(
        opened, before, order, suite, content=content, keep_labels=keep_labels, sign_tombstones=sign_tombstones, yes=yes
    )


def erase(
    *,
    case: str | None = None,
    text: str | None = None,
    store: str | None = None,
    suite: str | None = None,
    yes: bool = False,
    by: str | None = None,
    reason: str | None = None,
    sign_key: str | None = None,
) -> Report:
    """Remove one case, or everything that contains a text, from the store.

    Without `yes`, nothing is removed, and the report says what would be.
    """
    if (case is None) == (text is None):
        raise ConfigError("usage", "give either --case or --text")
    if text is not None and len(text.strip()) < _SHORTEST_TEXT - (0 if text.isascii() else 1):
        raise ConfigError("usage", "--text is so short that it would match nearly every file")
    order = Order("erase", _stated("by", by), _stated("reason", reason), signing_key(sign_key))
    erasure = Erasure(_open(store, suite), Case(case or "") if text is None else Text(text.strip()), order, suite)
    made = erasure.report(is_done=yes)
    if yes:
        erasure.carry_out()
    return made


def _stated(name: str, text: str | None) -> str | None:
    if text is not None and len(text) > LONGEST[name]:
        raise ConfigError("usage", f"--{name} takes at most {LONGEST[name]:,} characters")
    return text and storable(redact(text.strip(), shortest=8))


def _open(url: str | None, suite: str | None) -> Store:
    """Open the store, and refuse a store or suite that does not exist, so that a typo does not look like no data."""
    store = Store(url)
    if not store.exists:
        raise ConfigError("no_store", f"there is no store at {store.url()}. Check --store or SEVENLINK_STORE.")
    if suite is not None and slug(suite) not in (known := {each.suite for each in register.entries(store, None, None)}):
        raise ConfigError("no_such_suite", f"{store.url()} has no run of {suite!r}. {nearest(suite, known)}")
    return store


def export_runs(
    file: str,
    *,
    store: str | None = None,
    suite: str | None = None,
    all_kinds: bool = False,
    limit: int | None = None,
    variant: str | None = None,
) -> dict[str, Any]:
    """Write a Parquet or CSV table with a row per run, metric and slice. A run without metrics has one row."""
    folder, name = os.path.split(file)
    if not name.lower().endswith((".parquet", ".csv")):
        raise ConfigError("bad_name", f"{file}: give the table a name that ends in .parquet or .csv")
    opened = Store(store)
    entries = [each for each in register.entries(opened, suite, None) if all_kinds or each.kind in register.PRIMARY]
    entries = [each for each in entries if variant is None or each.variant == slug(variant)][: limit or None]
    with ThreadPoolExecutor(1 if opened.is_local else 16) as pool:
        rows = [row for of_run in pool.map(partial(_metric_rows, opened), entries) for row in of_run]
    try:
        Folder(folder or ".").write(name, _csv(rows) if name.lower().endswith(".csv") else _parquet(rows))
    except EvidenceError as error:
        raise ConfigError("cannot_write", error.message) from None
    return {"file": file, "runs": len(entries), "rows": len(rows)}


def _metric_rows(store: Store, entry: register.Entry) -> list[dict[str, Any]]:
    try:
        summary = register.read(store, entry)["summary"]
    except EvidenceError as error:
        if error.reason != "damaged":
            raise
        summary = {"run_id": entry.id, "suite": entry.suite, "kind": entry.kind}
    run = {name: summary.get(name) for name in _OF_RUN} | {"started_at": timestamp(stamped(entry.stamp))}
    metrics = [each | {"metric": each["id"]} for each in summary.get("metrics", ())] or [{}]
    return [run | {name: metric.get(name) for name in _OF_METRIC} for metric in metrics]


def _csv(rows: list[dict[str, Any]]) -> bytes:
    return "".join(f"{line}\n" for line in spreadsheet_lines(_COLUMNS.names, rows)).encode()


def _parquet(rows: list[dict[str, Any]]) -> bytes:
    timed, sink = [row | {"started_at": datetime.fromisoformat(row["started_at"])} for row in rows], BytesIO()
    pq.write_table(pa.Table.from_pylist(timed, _COLUMNS), sink)
    return sink.getvalue()
