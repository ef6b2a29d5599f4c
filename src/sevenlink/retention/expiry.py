"""Removes old objects from the cache, and removes the bundles of old runs or only their content.

The texts that labels quote from those runs are removed too. Runs that are still needed as baselines are kept.
"""

import re
from collections.abc import Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from sevenlink.core.display import count
from sevenlink.errors import EvidenceError
from sevenlink.evidence import baselines, tombstones
from sevenlink.evidence.chain import recorded_attempts
from sevenlink.records.record import Record
from sevenlink.retention.removal import (
    LABEL_FOLDERS,
    THREADS,
    LabelFiles,
    Order,
    Removal,
    Report,
    StoredRun,
    carry_out_all,
    plan_removal,
    report,
    stored_runs,
)
from sevenlink.retention.revealing import shown_fields
from sevenlink.runs import last_allowed
from sevenlink.store import register
from sevenlink.store.objects import Store, slug, stamped
from sevenlink.vocabulary import Status

_TEXTS = ("input", "expected", "context", "output", "note", "reason")


class Pruned(NamedTuple):
    """The number and size of the cache objects that a pruning deleted, and of those that it kept."""

    objects: int
    bytes: int
    kept_objects: int
    kept_bytes: int


def prune(
    store: Store, before: float, *, dry: bool = False, of_runs: Set[str] = frozenset(), sparing: Set[str] = frozenset()
) -> Pruned:
    """Delete the cache objects written before the time `before` or by the runs `of_runs`, and return the counts.

    An object is kept if its run is in `sparing` or is still running. Each system's newest marker that declares cached
    calls stale is kept too. `before` is in seconds since 1970. With `dry`, the objects are only counted.
    """
    sizes = store.sizes("cache") if store.exists else {}
    spared = _running_ids(store) | sparing  # after the listing, so that every listed object's run is in the register
    # Each system's newest stale-before time stays: without it, observations declared stale could be reused.
    stale_marks = {path.rpartition("/")[0]: path for path in sorted(sizes) if path.startswith("floors/")}

    def must_delete(path: str) -> bool:
        parts = re.split(r"[-./]", path)
        is_due = 0 < stamped(path.rpartition("/")[2]) < before or not of_runs.isdisjoint(parts)
        return is_due and spared.isdisjoint(parts)

    old = list(filter(must_delete, sizes.keys() - stale_marks.values()))
    if not dry:
        for are_markers in (True, False):  # markers first, so that no node is left looking damaged
            with ThreadPoolExecutor(16) as pool:
                list(pool.map(store.delete, [f"cache/{path}" for path in old if path.endswith(".json") == are_markers]))
    freed = sum(sizes[path] for path in old)
    return Pruned(len(old), freed, len(sizes) - len(old), sum(sizes.values()) - freed)


def _running_ids(store: Store) -> set[str]:
    ids = set()
    for entry in register.entries(store, kinds=None):
        with suppress(EvidenceError):
            if not entry.finished and register.read(store, entry)["summary"]["status"] == Status.RUNNING:
                ids.add(entry.id)
    return ids


def expire(
    store: Store,
    before: float,
    order: Order,
    suite: str | None,
    *,
    content: bool,
    old_bundles: str | None,
    keep_labels: bool,
    sign_tombstones: bool,
    yes: bool,
) -> Report:
    runs = stored_runs(store, {f"bundles/{path}": size for path, size in store.sizes("bundles").items()}, suite)
    needed = needed_by_baselines(store)
    still_shown: dict[str, str] = {}  # by run id: what stays of a bundle that an earlier release wrote

    def plan(run: StoredRun) -> Removal | str | None:
        """Return the planned removal of one run, or None if there is nothing to do.

        If the run is old but has to be kept, return the reason as text. For a run that is too new to expire, only what
        remains of an earlier removal is planned.
        """
        if run.started >= before or not (run.files or run.tombstones) or run.is_running():
            return _remaining_work(run, order, sign_tombstones=sign_tombstones)
        if run.id in needed and not run.tombstones:
            return needed[run.id]
        shown = shown_fields(run) if content else []
        is_whole = not content or (bool(shown) and old_bundles == "remove")
        if shown and not is_whole:
            still_shown[run.id] = f"the values of {', '.join(shown)}"
        if (removal := plan_removal(run, "expired" if is_whole else "withheld", order)) is None:
            return _remaining_work(run, order, sign_tombstones=sign_tombstones)
        is_finished = run.entry is not None and run.entry.finished
        if is_finished and not run.tombstones and not removal.tombstone.was_whole:
            return "its bundle is damaged, and a tombstone would hide that"
        if removal.is_new and content and removal.tombstone.removed == "expired" and old_bundles != "remove":
            still_shown[run.id] = "all its content"
            return "it has no redacted copy (format 1), so it can only expire as a whole"
        return removal

    with ThreadPoolExecutor(THREADS) as pool:
        plans = list(pool.map(plan, runs))
    removals = [each for each in plans if isinstance(each, Removal)]
    if yes and removals:
        store.create()
        carry_out_all(removals, order.sign_key)
    made = report(removals, order, is_done=yes)
    made.kept = {run.id: reason for run, reason in zip(runs, plans) if isinstance(reason, str)}
    if still_shown and not old_bundles:
        run_id, what = min(still_shown.items())
        made.unresolved.append(
            f"The content of {count(len(still_shown), 'run')} of an earlier release cannot be removed alone. Run "
            f"{run_id} keeps {what}. Give `--old-bundles remove` to remove such bundles whole, or `--old-bundles keep`."
        )
    removed = {each.run.id for each in removals}
    others = {each.id for each in register.entries(store, None, None) if suite and each.suite != slug(suite)}
    pruned = prune(store, before, dry=not yes, of_runs=removed, sparing=others)
    made.other_files |= {"cache": pruned.objects} if pruned.objects else {}
    gone = removed | {run.id for run in runs if run.tombstones and run.started < before}
    if gone and not keep_labels:
        _expire_texts(store, gone, order.sign_key, made)
    return made


def _remaining_work(run: StoredRun, order: Order, *, sign_tombstones: bool) -> Removal | None:
    """Return the work that remains of a run's earlier removal, or None if none does or the run was never removed.

    Work remains if that removal was interrupted or, with `sign_tombstones`, if its record (the tombstone) is unsigned.
    """
    if (tombstone := run.tombstone()) is None:
        return None
    if sign_tombstones and tombstones.read(run.store, run.tombstones).key_id is None:
        return Removal(run, tombstone, True, None, [])
    removal = plan_removal(run, tombstone.removed, order)
    return None if removal is None or removal.is_new else removal


def needed_by_baselines(store: Store) -> dict[str, str]:
    """Return {run id: phrase that says why} for each run that must be kept because it is or may become a baseline.

    These runs are kept:

    - each run that a baseline's name points to;
    - the runs that `baseline: last-allowed` needs, in a suite that may compare with a baseline;
    - the baseline of a suite's newest run, and that newest run too, since `baseline: latest` would use it next. Neither
      is kept for this reason if the baseline was a commit or a variant that was run for the comparison.
    """
    needed: dict[str, str] = {}
    entries = list(register.entries(store, kinds=None))
    runs = [each for each in entries if each.finished and each.kind in register.PRIMARY]
    run_anew = {each.id for each in entries if each.kind == register.BASELINE}  # each run of a commit or a variant
    for entry in {(each.suite, each.variant): each for each in reversed(runs)}.values():
        with suppress(EvidenceError):
            newest = recorded_attempts(register.read(store, entry))[0]
            if newest.baseline or not newest.policy_sha256 or any(rule.kind for rule in newest.rules):
                needed |= last_allowed.needed_runs(store, newest.suite, newest.variant)
            if newest.baseline and newest.baseline not in run_anew:
                needed[newest.baseline] = "it is the baseline of the suite's last run"
                needed[entry.id] = "the next run would use it under `baseline: latest`"
    named = {(each.name, each.suite and slug(each.suite)): each.run_id for each in baselines.log(store)}
    return needed | {run_id: f"it is the baseline {name}" for (name, _), run_id in named.items()}


def _expire_texts(store: Store, run_ids: Set[str], sign_key: str | None, made: Report) -> None:
    """Remove the texts that labels and validations quote from the runs `run_ids`, such as inputs, outputs and notes.

    The labels and verdicts themselves stay, and are still found by the digest of their output.

    `made` is the report to fill in. It gets the number of rewritten files, and a message about each file that is
    damaged or cannot be signed again. In a dry run (`made.is_done` is false), no file is rewritten.
    """
    files, contents = LabelFiles(store, sign_key), set[str]()
    for folder in LABEL_FOLDERS:  # labels come first, since only they name the run of a content
        for path in (f"{folder}/{name}" for name in store.sizes(folder) if name.endswith(".parquet")):
            record = Record(store.fetch(path))
            if record.sha256 not in path:
                made.unresolved.append(f"{store.url(path)} is damaged, so it was left as it is.")
                continue
            table = record.table()
            column, wanted = ("run_id", run_ids) if folder == "labels" else ("content", contents)
            is_expired = pc.is_in(table[column], pa.array(wanted, pa.string()))
            expired = table.filter(is_expired)
            contents.update(expired["content"].to_pylist())
            quoting = [name for name in _TEXTS if name in table.column_names and expired[name].drop_null()]
            obstacle = files.obstacle(path) if quoting else None
            if obstacle:
                made.unresolved.append(obstacle)
            elif quoting:
                made.other_files[folder] = made.other_files.get(folder, 0) + 1
                if made.is_done:
                    files.replace(path, _blanked(table, quoting, is_expired))
    if "labels" in made.other_files:
        made.notes.append("A judge cannot be checked again on labels without text. Label a new sample.")


def _blanked(table: Any, columns: list[str], rows: Any) -> Any:
    for name in columns:
        table = table.set_column(table.column_names.index(name), name, pc.if_else(rows, None, table[name]))
    return table
