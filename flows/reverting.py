"""Find out which changes since a commit made cases worse, by calling those cases again with changes undone."""

import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from sevenlink import tasks
from sevenlink.analysis.interventions import rows_of
from sevenlink.analysis.reverts import CHECK, CHECK_CONTROL, CONTROL, SEARCH, PutBack
from sevenlink.analysis.traits import evenly
from sevenlink.engine.caller import Executor
from sevenlink.engine.job import Given, Job
from sevenlink.engine.link import Runner
from sevenlink.engine.state import Halt, RunState
from sevenlink.errors import ConfigError, EvidenceError
from sevenlink.flows.diagnosis import conclude
from sevenlink.flows.dry_run import check_quota
from sevenlink.flows.launch import launch
from sevenlink.flows.old_system import OldSystem, suite_file_in
from sevenlink.flows.side_work import SideWork
from sevenlink.flows.steps import Steps
from sevenlink.records.record import Record
from sevenlink.runs.attempt import execute
from sevenlink.runs.old_checkout import CannotRun, OldCheckout
from sevenlink.runs.reverting import Reverting, recoveries
from sevenlink.runs.tracked_files import own_files
from sevenlink.suite.file import load_suite
from sevenlink.suite.variants import as_variant, differing_settings, with_settings
from sevenlink.summary import Summary
from sevenlink.tasks.measure import MeasureSettings
from sevenlink.usercode.files import is_skipped
from sevenlink.usercode.places import is_our_report

_MOST_COPIES = 60
_PAIRS = 8  # the least number of pairs of new calls that test a finding, if the system is noisy
_USUAL_CALLS = 8  # how many calls per case the check of the quota assumes

Recovered = Callable[[PutBack, list[str]], list[str]]
"""A function that undoes the given changes, runs the given cases again, and returns those that recover."""


class Changes:
    """The files and system settings in which today's checkout differs from the baseline's commit.

    - `files` has the changed files, without those in the store or in caches.
    - `settings` has the earlier value of each changed setting.
    - `names` lists the settings and files that a diagnosis may undo. The settings, and the files that the system is
      known to have read, come first. The suite file, its policy file, its dataset and reports are left out.
    """

    def __init__(self, job: Job, reverting: Reverting) -> None:
        suite, top = job.declared(), reverting.baseline.top
        with closing(OldCheckout(top, reverting.baseline.commit)) as checkout:
            checkout.export()
            file = suite_file_in(suite, checkout)
            earlier = as_variant(load_suite(file), job.variant).system if file else suite.system
            store = Path(os.path.realpath(job.store.location))
            self.files = {
                name
                for name in checkout.changed_files
                if not ((top / name).is_relative_to(store) or any(map(is_skipped, Path(name).parts)))
            }
        self.settings = {".".join(keys): (keys, value) for keys, value in differing_settings(suite.system, earlier)}
        own = {os.path.relpath(os.path.realpath(each), top) for each in own_files(suite)}
        files = {name for name in self.files - own if not is_our_report(top / name)}
        read = {each.name for each in reverting.read}
        self.names: PutBack = tuple(sorted({*files, *self.settings}, key=lambda name: (name in files - read, name)))


class _PartlyReverted(OldSystem):
    """A copy of the baseline's commit in which the files named in `kept` are replaced by today's versions."""

    kept: set[str]

    def export(self) -> None:
        super().export()
        for name in sorted(self.kept):
            today, copy = self.checkout.top / name, self.checkout.folder / name
            with suppress(FileNotFoundError, NotADirectoryError):
                shutil.rmtree(copy) if copy.is_dir() and not copy.is_symlink() else copy.unlink()
            if today.is_dir() and not today.is_symlink():
                shutil.copytree(today, copy, symlinks=True, ignore=shutil.ignore_patterns(".git"))
            elif os.path.lexists(today):
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(today, copy, follow_symlinks=False)


class _Experiment:
    """Runs the cases that got worse with subsets of the changes undone, and collects the results in `rows`."""

    def __init__(self, job: Job, reverting: Reverting, changes: Changes, state: RunState) -> None:
        self._job = job.with_options(replays_at_once=True)
        self._reverting, self._changes, self._state = reverting, changes, state
        self._copies: dict[frozenset[str], _PartlyReverted] = {}  # the control's and the latest, by reverted files
        self._started, self._salts, self._is_unstable = 0, count(), False
        self._known: dict[tuple[PutBack, str], bool | None] = {}
        self.rows: list[tuple[str, str, PutBack, bool | None]] = []

    def close(self) -> None:
        with ExitStack() as stack:
            for copy in self._copies.values():
                stack.callback(copy.close)

    def run(self) -> None:
        """Run the cases with nothing undone (the control), and then search for the changes that made them worse.

        A case that recovers in the control shows that the system is noisy. Cached model replies would hide that noise.
        So the control calls the model anew for a sample of the cases, which is at most a quarter of the dataset's size.
        If a sampled case recovers, the control calls the model anew for the other cases too.

        If the system is noisy, each set of changes that the search finds is tested again with new calls.
        """
        cases = list(self._reverting.midway)
        sample = {cases[at] for at in evenly(np.arange(len(cases)), max(len(self._reverting.all_cases) // 4, 1))}
        control = self._call(CONTROL, (), sorted(sample), is_new=True)
        control |= self._call(CONTROL, (), sorted({*cases} - sample), is_new=True in control.values())
        self._is_unstable = True in control.values()
        stable = [each for each in cases if control[each] is False]
        self._recovered(self._changes.names, cases)
        for put_back, found in list(search(self._changes.names, stable, self._recovered)) if stable else ():
            for _ in range(-(-_PAIRS // len(found)) if self._is_unstable else 0):
                self._call(CHECK, put_back, found, is_new=True)
                self._call(CHECK_CONTROL, put_back, found, is_new=True)

    def _recovered(self, put_back: PutBack, cases: list[str]) -> list[str]:
        unknown = [each for each in cases if (put_back, each) not in self._known]
        if self._started < _MOST_COPIES:
            self._known |= {(put_back, each): has for each, has in self._call(SEARCH, put_back, unknown).items()}
        elif unknown:
            self._state.warn(f"The search ended after {_MOST_COPIES} copies, so a set of changes may not be smallest.")
        return [each for each in cases if self._known.get((put_back, each))]

    def _call(self, arm: str, put_back: PutBack, cases: list[str], *, is_new: bool = False) -> dict[str, bool | None]:
        """Run the cases with the changes in `put_back` undone, and return by case id whether each recovered.

        The results are also added to `rows` under the label `arm`. With `is_new`, no cached model reply is used. A
        result is None if the case was not measured, or if the system cannot run with only these changes undone. Raise
        EvidenceError if it cannot run even with nothing undone.
        """
        found: dict[str, bool | None] = dict.fromkeys(cases)
        # The control of a check undoes nothing. Its rows name the changes only to say which check it belongs to.
        applied = () if arm == CHECK_CONTROL else put_back
        try:
            if cases:
                found |= self._scored(applied, rows_of(self._job.cases, "cases", set(cases)), is_new)
        except (CannotRun, ConfigError) as error:
            if not applied:
                why = f"{error.why}. {error.detail}" if isinstance(error, CannotRun) else error.message
                raise EvidenceError("control_failed", f"The unchanged system cannot be run in a copy: {why}") from None
        self.rows += [(arm, case_id, put_back, has) for case_id, has in found.items()]
        return found

    def _scored(self, put_back: PutBack, cases: Record, is_new: bool) -> dict[str, bool | None]:
        job, reverting, work = self._job, self._reverting, SideWork(self._state)
        system = with_settings(
            job.declared().system, [self._changes.settings[name] for name in put_back if name in self._changes.settings]
        )
        system = system.model_copy(update={"replay": not is_new and job.declared().system.replay})
        salt, budget = [job.id, next(self._salts)], work.budget_left(job)
        observed = self._copy(put_back).observe_as(
            system, salt, cases, reverting.all_cases, reverting.replicates, budget
        )
        for party, amounts in observed.usage.items():
            self._state.add_usage(party, **amounts)
        for party, calls in observed.calls.items():
            self._state.calls.setdefault(party, Counter()).update(calls)
        work.require_outputs(observed.halt)
        assert observed.node
        steps = work.steps(job, Executor())
        settings = replace(MeasureSettings.of(job), gated=(), arm="treatment")
        try:
            measured = steps.runner(tasks.measure)(settings, steps.caller, cases=cases, **observed.node.records)
        except Halt as halt:
            work.require_outputs(halt)
        finally:
            self._state.calls["evaluators"].update(steps.runner.state.calls["evaluators"])
        return recoveries(job, reverting, cases, measured.measure)

    def _copy(self, put_back: PutBack) -> _PartlyReverted:
        files = frozenset(put_back).difference(self._changes.settings)
        if files not in self._copies:
            for other in [each for each in self._copies if each]:
                self._copies.pop(other).close()
            copy = _PartlyReverted(self._job, self._reverting.baseline, self._job.id, self._state)
            copy.kept, self._started = self._changes.files - files, self._started + 1
            with ExitStack() as unless_loaded:
                unless_loaded.callback(copy.close)
                copy.start()
                copy.load()
                unless_loaded.pop_all()
            self._copies[files] = copy
        return self._copies[files]


def revert(job: Job, reverting: Reverting, *, direct: bool) -> Summary:
    """Find out which changes since the git baseline made cases worse, by undoing them, and return the summary.

    With `direct`, Prefect is not used. Raise ConfigError if the baseline's commit cannot be copied, if nothing has
    changed, or if the quota does not allow an estimate of the calls.
    """
    try:
        changes = Changes(job, reverting)
    except CannotRun as error:
        raise ConfigError("untestable", f"the baseline's commit cannot be copied: {error.why}") from None
    if not changes.names:
        raise ConfigError("no_change", "no file or setting of the system differs from the baseline's commit")
    check_quota(job, lambda _: len(job.cases) * reverting.replicates * _USUAL_CALLS)

    def graph(runner: Runner, job: Job, executor: Executor) -> Summary:
        held: dict[str, Any] = {"job": job}

        def work() -> None:
            with closing(_Experiment(job, reverting, changes, runner.state)) as experiment:
                experiment.run()
            held["job"] = job.adding(given=Given(reverts=Record.write("reverts", experiment.rows)))
            conclude(runner, held["job"], {"reverts": held["job"].given.reverts})

        return execute(runner, job, work, lambda: Steps(runner, held["job"], executor).bundle())

    return launch("diagnose", lambda: job, graph, direct=direct)


def search(changes: PutBack, cases: list[str], recovered: Recovered) -> Iterator[tuple[PutBack, list[str]]]:
    """Find which changes made which cases worse, by undoing subsets of the changes.

    Yield each smallest set of changes that was found, with the cases that recover when that set is undone. `recovered`
    undoes some changes, runs some cases and returns those that recover. To save calls, the changes are bisected on one
    case alone, and only the set that this finds is tried on the other cases. A case that does not recover when all the
    changes are undone is in no result.
    """

    def put_back(some: PutBack, cases: list[str]) -> list[str]:
        return recovered(tuple(each for each in changes if each in some), cases) if cases else []

    def smallest(fixed: PutBack, pool: PutBack, cases: list[str]) -> Iterator[tuple[PutBack, list[str]]]:
        """Yield the smallest subsets of `pool` that must be undone, besides `fixed`, each with the cases it recovers.

        The `cases` are known to recover when all of `pool` and `fixed` are undone, and not with `fixed` alone.
        """
        if cases and len(pool) == 1:
            yield pool, cases
        if not cases or len(pool) == 1:
            return
        first, second = pool[: len(pool) // 2], pool[len(pool) // 2 :]
        for half in (first, second):
            found = put_back(fixed + half, cases)
            yield from smallest(fixed, half, found)
            cases = _without(cases, found)
        for of_first, some in smallest(fixed + second, first, cases):
            yield from ((of_first + of_second, each) for of_second, each in smallest(fixed + of_first, second, some))

    left = put_back(changes, cases)
    while left:
        ((likely, _),) = smallest((), changes, left[:1])
        found = [left[0], *put_back(likely, left[1:])]
        yield from ((tuple(each for each in changes if each in some), ids) for some, ids in smallest((), likely, found))
        left = _without(left, found)


def _without(cases: list[str], others: list[str]) -> list[str]:
    gone = set(others)
    return [each for each in cases if each not in gone]
