"""Finds a person's data in every part of a store, and removes it.

Some files must go although they do not match the search, such as the cached calls of a run whose bundle matches. Those
are deleted first, so that repeating an interrupted erasure still finds the match that leads to them.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow.compute as pc
import pyarrow.parquet as pq

from sevenlink.core.values import timestamp
from sevenlink.errors import ConfigError
from sevenlink.evidence import signoffs
from sevenlink.evidence.signing import to_json, write_statement
from sevenlink.records.record import Record
from sevenlink.retention.expiry import needed_by_baselines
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
    record_without_content,
    report,
    stored_runs,
)
from sevenlink.retention.revealing import CASES, UNREADABLE, Revealing
from sevenlink.retention.search import Case, Searched, SimilarCase, Sought, Text, TextWithoutAccents, search
from sevenlink.store import baseline_moves
from sevenlink.store.bag import TAG_MANIFEST
from sevenlink.store.keyring import signature_path
from sevenlink.store.objects import Store, slug, stamped
from sevenlink.store.segments import REPLIES

_RUN_ID = re.compile(r"(?<![0-9a-f])[0-9a-f]{12}(?![0-9a-f])")


def refuse_ambiguous(case_id: str, runs: Iterable[StoredRun]) -> None:
    """Raise ConfigError if `case_id` names different cases in different suites of `runs`.

    For each suite, the inputs that the id has had in its runs are collected. The id is accepted if at least one of
    those inputs occurs in every suite that uses the id.
    """
    inputs: dict[str, set[str]] = defaultdict(set)
    for run in (run for run in runs if CASES in run.files):
        with suppress(*UNREADABLE), run.store.fetch(f"{run.path}/{CASES}") as file:
            rows = pq.read_table(file, columns=["input"], filters=[("case_id", "=", case_id)])
            for given in rows["input"].to_pylist():
                inputs[run.suite].update([] if given in (None, "null") else [given])
    if len(inputs) > 1 and not set.intersection(*inputs.values()):
        raise ConfigError(
            "ambiguous_case",
            f"nothing was erased, since that id names different cases in the suites {', '.join(sorted(inputs))}. "
            "Name one with --suite.",
        )


def refuse_near_match(store: Store, sought: Sought, paths: Iterable[str]) -> None:
    """Raise ConfigError if the files at `paths`, which lack a case or a text, have it in another spelling."""
    assert isinstance(sought, Case | Text)
    similar = SimilarCase(sought.id) if isinstance(sought, Case) else TextWithoutAccents(sought)
    with ThreadPoolExecutor(THREADS) as pool:
        found = list(pool.map(lambda path: search(store, path, similar), paths))
    if isinstance(similar, SimilarCase) and similar.ids:
        named = " or ".join(map(repr, sorted(similar.ids)[:5]))
        raise ConfigError("no_such_case", f"nothing was erased, since no case has that id. Did you mean {named}?")
    if any(each.matches for each in found):
        advice = "If it is the same, give it as it is spelt there."
        raise ConfigError("bad_parameter", f"nothing was erased: the store has that text with other accents. {advice}")


class Erasure:
    """A plan to erase a text or a case from a store.

    Creating it searches the store; only `carry_out` changes anything.
    """

    def __init__(self, store: Store, sought: Sought, order: Order, suite: str | None) -> None:
        self.store, self.sought, self.order, self.suite = store, sought, order, suite
        sizes = store.sizes()
        every = stored_runs(store, sizes, None)
        self.runs = [run for run in every if suite is None or run.suite == slug(suite)]
        if isinstance(sought, Case):
            refuse_ambiguous(sought.id, self.runs)
        self.running = [run.id for run in self.runs if run.is_running()]
        others = {run.id for run in every} - {run.id for run in self.runs}
        paths = [path for path, size in sizes.items() if size and self._is_in_scope(path, {*others, *self.running})]
        with ThreadPoolExecutor(THREADS) as pool:
            self.found = dict(zip(paths, pool.map(lambda path: search(store, path, sought), paths)))
            self.matched = {path for path, each in self.found.items() if each.matches}
            revealing = Revealing(sought.id, self.runs) if isinstance(sought, Case) else None
            self.matched |= revealing.paths if revealing else set()
            self.unknown = revealing.unknown if revealing else []
            self.removals = [each for each in pool.map(self._plan, self.runs) if each]
        if not (self.matched or self.removals):
            refuse_near_match(store, sought, paths)
        owned = {path for run in every for path in _paths(run)}
        self.loose = sorted(path for path in self.matched - owned if not path.startswith("cache/"))
        self._labels = LabelFiles(store, order.sign_key)
        obstacles = {path: self._labels.obstacle(path) for path in self.loose if path.endswith(".parquet")}
        self.obstacles = {path: why for path, why in obstacles.items() if why}
        self.loose = [path for path in self.loose if path not in self.obstacles]
        self.dead = [run for run in self.runs if not run.files and not run.tombstones and self._is_dead_match(run)]
        self.cache = self._cache()
        self._refuse_what_would_stay()

    def _is_in_scope(self, path: str, passed_over: set[str]) -> bool:
        folder, _, rest = path.partition("/")
        if self.suite and folder in LABEL_FOLDERS and slug(self.suite) not in re.split(r"[./]", rest):
            return False
        return bool(rest) and (folder in LABEL_FOLDERS or passed_over.isdisjoint(_RUN_ID.findall(rest)))

    def _is_dead_match(self, run: StoredRun) -> bool:
        return run.entry is not None and not run.entry.finished and run.entry.path("started") in self.matched

    def _plan(self, run: StoredRun) -> Removal | None:
        hits, earlier = self.matched.intersection(_paths(run)), run.tombstone()
        is_suspect = bool(self.matched) and _is_half_written(run)
        if run.id in self.running or not (hits or earlier or is_suspect):
            return None
        if not (run.files or earlier or (run.entry and run.entry.finished)):
            return None
        stays = {f"{run.path}/{name}" for name in run.redacted_files() or ()} if hits else set()
        removed = "expired" if hits & stays else earlier.removed if earlier else "withheld"
        removal = plan_removal(run, removed, self.order, anew=not hits.isdisjoint(run.tombstones))
        return removal if removal and (hits or is_suspect or not removal.is_new) else None

    def _cache(self) -> list[str]:
        """Return the paths in the cache that the erasure must delete.

        Deleting the files that match the search is not enough, because a cached call names no case and need not contain
        the text. So all of these are deleted:

        - files that match or cannot be read;
        - everything that was cached by a run in which a match was found;
        - in the suite of such a run, all stored model replies, and everything cached by unfinished runs;
        - if there is any such run, all cached results of `sevenlink try`.
        """
        runs = {each.run.id for each in self.removals if self.matched.intersection(_paths(each.run))}
        cached = {path: each for path, each in self.found.items() if path.startswith("cache/")}
        runs.update(run_id for path in self.matched & cached.keys() for run_id in _RUN_ID.findall(path))
        runs.update(run_id for path, each in self.found.items() if "labels/" not in path for run_id in each.makers)
        suites = {run.suite for run in self.runs if run.id in runs}
        runs.update(run.id for run in self.runs if run.suite in suites and run.entry and not run.entry.finished)

        replies = tuple(f"{REPLIES}/{suite}/" for suite in suites)

        def must_delete(path: str, found: Searched) -> bool:
            # `try` copies the rows of earlier tries, without their transcripts.
            if runs and path.startswith("cache/nodes/try-"):
                return True
            if path.startswith(replies):  # a run may have replayed them from any earlier run, even one that has expired
                return True
            return (
                found.matches or not found.is_readable or not runs.isdisjoint({*_RUN_ID.findall(path), *found.calls_of})
            )

        return [path for path, found in cached.items() if must_delete(path, found)]

    def _refuse_what_would_stay(self) -> None:
        staying = [each.tombstone.content().decode() for each in self.removals if each.is_new]
        staying += [json.dumps(each.record) for each in self.removals if each.record]
        if any(map(self.sought.in_text, [*staying, self.order.by or "", self.order.reason or ""])):
            raise ConfigError(
                "text_would_stay",
                "nothing was erased, since the tombstones would hold that text. It is in --by or --reason, in the name "
                "of a suite, a version, a metric or a rule, or is a word that every run has. Give a longer text.",
            )

    def carry_out(self) -> None:
        store = self.store
        store.create()
        unmatched = [each for each in self.removals if self.matched.isdisjoint(_paths(each.run))]
        carry_out_all(unmatched, self.order.sign_key)
        with ThreadPoolExecutor(THREADS) as pool:
            for is_match, is_marker in ((False, True), (False, False), (True, True), (True, False)):
                turn = [p for p in self.cache if (p in self.matched, p.endswith(".json")) == (is_match, is_marker)]
                list(pool.map(store.delete, turn))
        for path in self.loose:
            self._erase_file(path)
        for run in self.dead:
            if run.entry and (record := run.record()):
                store.write_json(run.entry.path("started"), record_without_content(record))
            elif run.entry:
                store.delete(run.entry.path("started"))
        carry_out_all([each for each in self.removals if each not in unmatched], self.order.sign_key)
        for path in (path for each in self.removals for path in each.run.tombstones if path in self.matched):
            self._delete_signed(path)

    def _erase_file(self, path: str) -> None:
        folder = path.partition("/")[0]
        if folder in LABEL_FOLDERS and path.endswith(".parquet"):
            table = Record(self.store.fetch(path)).table()
            self._labels.replace(path, table.filter(pc.invert(self.sought.rows(table))))
        elif folder == baseline_moves.FOLDER and path.endswith(".json"):
            self._restate_move(path)
        self._delete_signed(path)

    def _restate_move(self, path: str) -> None:
        """Store a copy of the entry at `path` in the log of baselines, with its reason replaced by "(erased)".

        The copy's author is the person who asked for the erasure. The caller then deletes the original entry. Without
        the copy, the baseline's name would fall back to the run that it pointed to before. No copy is stored if the
        copy would still hold the text that is being erased.
        """
        folder, _, name = path.rpartition("/")
        stated, later = self.store.read_json(path), f"{int(name[:17]) + 1:017d}"
        if "predicate" in stated:
            stated["predicate"] |= {"by": self.order.by, "reason": "(erased)", "at": timestamp(stamped(later))}
        content = to_json(stated)
        if self.sought.in_text(content.decode()):  # the text is in the baseline's name itself
            return
        write_statement(self.store, f"{folder}/{later}{name[17:]}", content, self.order.sign_key)

    def _delete_signed(self, path: str) -> None:
        """Delete a file along with its signature envelope, which holds a copy of the file."""
        if path.endswith(".json"):
            self.store.delete(signature_path(path))
        self.store.delete(path)

    def _paths_to_remove(self) -> set[str]:
        """Return the paths that this erasure deletes or replaces."""
        going = {*self.cache, *self.loose, *(path for run in self.dead for path in _records(run))}
        for removal in self.removals:
            going.update(f"{removal.run.path}/{name}" for name in removal.files)
            going.update(_records(removal.run) if removal.record else (), removal.run.tombstones)
        return going

    def report(self, *, is_done: bool) -> Report:
        made = report(self.removals, self.order, is_done=is_done)
        others = [*self.cache, *self.loose, *("runs/" for _ in self.dead)]
        made.other_files = dict(Counter(path.partition("/")[0] for path in others))
        needed = needed_by_baselines(self.store) if self.removals else {}
        made.notes += [
            f"Run {each.run.id} can no longer be compared with, and {needed[each.run.id]}. Run that system again."
            for each in self.removals
            if each.run.id in needed
        ]
        if signoffs.FOLDER in made.other_files:
            made.notes.append("A sign-off that holds the text is removed too, so its run is no longer released.")
        if self.removals or others:
            made.steps.append("Remove the data from your dataset too, or the next run stores it again.")
        going = self._paths_to_remove()
        made.unresolved = [f"Run {run_id} is still running. Erase again when it has ended." for run_id in self.running]
        made.unresolved += [
            f"No run has that case now, and the redacted copy of run {run.id} shows values that may be the case's. "
            "Erase them with --text, or remove the copy with `expire --content --old-bundles remove`."
            for run in self.unknown
        ]
        made.unresolved += [
            f"{self.store.url(path)} is damaged, so it could not be searched."
            for path, found in self.found.items()
            if not found.is_readable and path not in going
        ]
        made.unresolved += [
            self.obstacles.get(path, f"{self.store.url(path)} has to stay, and holds it.")
            for path in self.matched - going
        ]
        return made


def _is_half_written(run: StoredRun) -> bool:
    """Return whether a run that never finished left some files of a bundle, but no tag manifest.

    Such a bundle is no evidence, and may quote a person's output while lacking the input by which a search finds it.
    """
    return bool(run.files) and TAG_MANIFEST not in run.files and not (run.entry and run.entry.finished)


def _records(run: StoredRun) -> list[str]:
    return [run.entry.path(event) for event in ("started", "finished")] if run.entry else []


def _paths(run: StoredRun) -> list[str]:
    return [*(f"{run.path}/{name}" for name in run.files), *_records(run), *run.tombstones]
