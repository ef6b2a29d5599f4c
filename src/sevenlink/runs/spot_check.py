"""The spot check: where the fingerprint is the same but its surroundings are not, a sample is asked again first.

It covers all stages that run users' code: those of a `callable` or `rag` system, and Python evaluators.
"""

import random
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self, TypeVar

from sevenlink.calls.stage import Stage
from sevenlink.core.values import count
from sevenlink.engine import freshness
from sevenlink.engine.caller import Caller, Executor
from sevenlink.engine.job import Job
from sevenlink.engine.link import records_in
from sevenlink.engine.runner import Runner
from sevenlink.engine.samples import FAILED, Differences, is_surely_worse
from sevenlink.records.masking import MARK
from sevenlink.records.record import Record, Records, to_rows
from sevenlink.runs.planning import check_quota
from sevenlink.store.checks import MADE_HERE, Checks
from sevenlink.tasks.measure import Measured, MeasureSettings, measure
from sevenlink.tasks.observe import Observed, ObserveSettings, observe
from sevenlink.usercode.surroundings import Surroundings

Out = TypeVar("Out", Observed, Measured)
Answers = dict[str, tuple[Any, ...]]  # by case, the parts of an answer, which are compared apart

_DECLARE = "If you know what changed, name it in `depends_on`."


class SpotCheck:
    """Runs observe and measure like a Runner, and again where a sample shows that what they reused is stale."""

    def __init__(self, step: Runner, job: Job, caller: Caller) -> None:
        self._step, self._job, self._state = step, job, step.state
        self._caller, self._asker = caller, replace(caller, executor=Executor(), is_checking=True)
        self._size = job.declared().system.spot_check
        self._stages = [stage for stage in (*job.stages.values(), *job.scorers.values()) if stage.code and self._size]
        root = job.declared().root
        self._surroundings = Surroundings(root, _accounted_for(job), _rewritten(self._stages)) if self._stages else None
        here = self._surroundings.digest() if self._surroundings else ""
        self._checks = {stage.scope: Checks(job.store, stage.scope, here) for stage in self._stages}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if self._surroundings and not self._state.is_dry:
            for code in filter(None, (stage.code for stage in self._stages)):
                self._surroundings.accept(code.tracer.written | code.tracer.databases)
            left = self._surroundings.digest()
            for checks in self._checks.values():
                if kind is not None:  # so that the run can be resumed with no check
                    checks.sampled[self._job.id] = MADE_HERE
                checks.save(self._job.id, left)

    def observe(self, settings: ObserveSettings, *, cases: Record, among: Record | None = None) -> Observed:
        def ask(ids: Collection[str]) -> Observed:
            self._check_quota(len(ids))
            self._state.calls["system"]["checked"] += len(ids)
            once = replace(settings, replicates=1)
            return observe(once, self._asker, cases=_subset(cases, "cases", ids), among=self._job.all_cases)

        with self._first_pass("system") as withdraw:
            observed = self._step(observe)(settings, self._caller, cases=cases, among=among)
        stages = settings.stages
        if not (runs := self._unchecked(stages, observed, "system")):
            return observed
        # A row names the run of its newest stage, which says nothing of the stages before it.
        rows = observed.observe.rows("case_id", "replicate", "error_kind", "run_id")
        ids = self._sample(
            [case for case, draw, error, run in rows if not draw and not error and (run in runs or len(stages) > 1)],
            stages,
            "system",
        )
        if not ids:
            return observed
        stored = {name: _subset(record, name, ids) for name, record in records_in(observed).items()}
        first = ask(ids)
        found = self._compare(_outputs(stored["observe"]), _outputs(first.observe), lambda i: _outputs(ask(i).observe))
        why = _staleness(found, len(ids), "output")
        is_noisy = any(map(any, found))
        if not why and is_noisy:
            why = self._scores_are_worse(cases, stored, records_in(first))
        if not why:
            self._passed(stages, runs, "system", is_noisy=is_noisy)
            return observed
        self._declare_stale(stages, found, f"No stored output was reused. {why}")
        self._check_quota(len(cases) * settings.replicates - self._state.calls["system"]["made"])
        withdraw()
        self._state.oldest_reused = None
        observed = self._step(observe)(settings, self._caller, cases=cases, among=among)
        self._unchecked(stages, observed, "system")
        return observed

    def measure(self, settings: MeasureSettings, **records: Record | None) -> Measured:
        step: Callable[..., Measured] = self._step(measure)
        with self._first_pass("evaluators") as withdraw:
            measured = step(settings, self._caller, **records)
        inputs = measure.inputs(settings, records)
        if [name for name in settings.scorers if self._is_stale(_only(settings, name), measured, inputs)]:
            withdraw()
            measured = step(settings, self._caller, **records)
            for name, stage in settings.scorers.items():
                self._unchecked({name: stage}, measured, f"evaluator of {name}")
        return measured

    def note_made(self, observed: Observed, measured: Measured) -> None:
        """For links that ran with no check: what they made just now needs none in these surroundings."""
        self._unchecked(self._job.stages, observed, "system")
        for name, stage in self._job.scorers.items():
            self._unchecked({name: stage}, measured, f"evaluator of {name}")

    def _is_stale(self, settings: MeasureSettings, measured: Measured, inputs: Records) -> bool:
        """Of one evaluator."""
        (evaluator,), stages = settings.evaluators, settings.scorers
        name, who = evaluator.criterion, f"evaluator of {evaluator.criterion}"
        if not (runs := self._unchecked(stages, measured, who)):
            return False
        rows, masked = measured.measure.rows("case_id", "replicate", "criterion", "status", "score", "run_id"), set()
        if inputs["observe"].unmasked is None:
            masked = _masked(inputs["observe"])
        reused = {
            case: score
            for case, draw, criterion, status, score, run in rows
            if criterion == name and not draw and status == "observed" and run in runs and case not in masked
        }
        if not (ids := self._sample(list(reused), stages, "evaluators")):
            return False

        def ask(some: Collection[str]) -> Answers:
            self._state.calls["evaluators"]["checked"] += len(some)
            return {case: (score,) for case, score in self._scores(settings, self._asker, inputs, some)[name].items()}

        stored, first = {case: (reused[case],) for case in ids}, ask(ids)
        found = self._compare(stored, first, ask)
        why, is_noisy = _staleness(found, len(ids), "score"), any(map(any, found))
        scores = {case: score for case, (score,) in first.items()}
        if not why and is_noisy and is_surely_worse(reused, scores, lower_is_better=evaluator.lower_is_better):
            why = "Its scores vary, and in a spot check they were surely worse than the stored ones."
        if why:
            self._declare_stale(stages, found, f"No stored score of {name} was reused. {why}")
        else:
            self._passed(stages, runs, who, is_noisy=is_noisy)
        return bool(why)

    def _unchecked(self, stages: Mapping[str, Stage], output: Out, who: str) -> dict[str, int]:
        """The runs whose answers were reused, and have passed no check here, with the sample that each needs."""
        unchecked: dict[str, int] = {}
        for name, stage in stages.items():
            if checks := self._checks.get(stage.scope):
                runs = dict(output.notes.facts["origins"][name]["runs"])
                if runs.pop(self._job.id, 0):
                    checks.sampled[self._job.id] = MADE_HERE
                for run, answers in runs.items():
                    if checks.sampled.get(run, 0) < (needed := min(answers, self._size)):
                        unchecked[run] = max(needed, unchecked.get(run, 0))
                if checks.is_noisy and any(checks.sampled.get(run, MADE_HERE) != MADE_HERE for run in runs):
                    self._warn_of_noise(who)
        return unchecked

    def _sample(self, ids: list[str], stages: Mapping[str, Stage], party: str) -> set[str]:
        """Each check draws anew, so that checks add up. A dry run only counts."""
        size = min(self._size, len(ids))
        if self._state.is_dry:
            self._state.calls[party]["checked"] += size
            return set()
        earlier = sum(self._checks[stage.scope].earlier for stage in stages.values())
        return set(random.Random(f"{self._job.declared().seed} {earlier}").sample(ids, size))

    def _compare(self, stored: Answers, first: Answers, ask: Callable[[set[str]], Answers]) -> list[Differences]:
        """Per part of an answer, so that a noisy generator does not hide a stale retrieval."""
        self._state.check()
        if not (differing := {case for case in stored if first[case] != stored[case]}):
            return []
        second = ask(differing)
        self._state.check()
        parts = range(len(next(iter(stored.values()))))
        return [
            Differences.of(*({case: each[case][part] for case in differing} for each in (stored, first, second)))
            for part in parts
        ]

    def _scores_are_worse(self, cases: Record, stored: Records, new: Records) -> str | None:
        ids = {case for (case,) in stored["observe"].rows("case_id")} - _masked(stored["observe"])
        if not ids:
            return None
        settings, given = MeasureSettings.of(self._job), {**self._job.given, "cases": cases}
        self._check_quota(len(ids) * sum(stage.paid for stage in settings.scorers.values()))
        self._state.calls["evaluators"]["checked"] += len(ids) * len(settings.scorers)
        before = self._scores(settings, replace(self._caller, executor=Executor()), {**given, **stored}, ids)
        after = self._scores(settings, self._asker, {**given, **new}, ids)
        for each in settings.evaluators:
            name = each.criterion
            if is_surely_worse(before[name], after[name], lower_is_better=each.lower_is_better):
                return f"The system's outputs vary, and in a spot check they scored surely worse on {name}. {_DECLARE}"
        return None

    def _scores(
        self, settings: MeasureSettings, caller: Caller, records: Records, ids: Collection[str]
    ) -> dict[str, dict[str, Any]]:
        """By criterion and case."""
        inputs = {name: _subset(record, name, ids) for name, record in measure.inputs(settings, records).items()}
        measured = measure.body(replace(settings, arm="sample"), caller, **inputs)
        self._state.check()
        scores: dict[str, dict[str, Any]] = {name: {} for name in settings.scorers}
        for case, name, status, score in measured.measure.rows("case_id", "criterion", "status", "score"):
            if status != "excluded":
                scores[name][case] = score if status == "observed" else FAILED
        return scores

    def _passed(self, stages: Mapping[str, Stage], runs: dict[str, int], who: str, *, is_noisy: bool) -> None:
        for stage in stages.values():
            checks = self._checks[stage.scope]
            checks.sampled |= {run: max(size, checks.sampled.get(run, 0)) for run, size in runs.items()}
            checks.is_noisy |= is_noisy
        if is_noisy:
            self._warn_of_noise(who)

    def _warn_of_noise(self, who: str) -> None:
        self._state.warn(
            f"Reuse rests on the fingerprint: the {who} gives varying answers, so the spot check could show only that "
            "they are not surely worse. If something changed that Sevenlink cannot see, run with --fresh."
        )

    def _declare_stale(self, stages: Mapping[str, Stage], found: list[Differences], message: str) -> None:
        """Errors alone, as in an outage, do not discard the cache for later runs."""
        is_lasting = any(each.repeated or each.returned or each.varied for each in found)
        for stage in stages.values():
            freshness.declare_stale(self._caller, stage, self._job.started, is_lasting=is_lasting)
        self._state.warn(message)

    def _check_quota(self, more: int) -> None:
        suite, calls = self._job.declared(), self._state.calls["system"]
        check_quota(self._job.store, suite.name, suite.quota, more, calls["made"] + calls["checked"])

    @contextmanager
    def _first_pass(self, party: str) -> Iterator[Callable[[], None]]:
        """Gives a way to take the pass out of the account, since a second one counts all of this run's calls again."""
        calls = self._state.calls
        before = {name: counts.copy() for name, counts in calls.items()}

        def withdraw() -> None:
            calls[party]["made"] = before[party]["made"]
            for name, counts in calls.items():
                if name == party or (party == "system" and name != "evaluators"):
                    counts["reused"] = before.get(name, Counter())["reused"]

        yield withdraw


def _staleness(found: list[Differences], size: int, what: str) -> str | None:
    sample = f"In a spot check of {count(size, 'reused case')}"
    if repeated := max((each.repeated for each in found if each.is_stale), default=0):
        return f"{sample}, {repeated} gave the same new {what} twice, though the fingerprint is the same. {_DECLARE}"
    if failed := max((each.failed for each in found), default=0):
        return f"{sample}, {failed} gave an error twice."
    return None


def _only(settings: MeasureSettings, criterion: str) -> MeasureSettings:
    evaluators = tuple(each for each in settings.evaluators if each.criterion == criterion)
    return replace(settings, evaluators=evaluators, scorers={criterion: settings.scorers[criterion]})


def _outputs(observed: Record) -> Answers:
    rows = observed.rows("case_id", "error_kind", "output", "stages")
    return {case: (FAILED, FAILED) if error else (output, stages) for case, error, output, stages in rows}


def _masked(observed: Record) -> set[str]:
    """The cases whose stored outputs are not what the system gave, and so cannot be scored again."""
    return {case for case, is_masked in observed.rows("case_id", MARK) if is_masked}


def _subset(record: Record, name: str, ids: Collection[str]) -> Record:
    """The first replicate of these cases, as it came if that is still known."""

    def rows() -> Iterator[tuple[Any, ...]]:
        for table in (record if record.unmasked is None else record.unmasked).batches():
            draws = table["replicate"].to_pylist() if "replicate" in table.column_names else [0] * len(table)
            for row, case in enumerate(table["case_id"].to_pylist()):
                if case in ids and not draws[row]:
                    yield from to_rows(table.slice(row, 1))

    return Record.write(name, rows())


def _rewritten(stages: list[Stage]) -> dict[str, str]:
    """The files that an import read and then wrote, such as settings, as the first to read them found them."""
    codes = [stage.code for stage in reversed(stages) if stage.code]
    return {path: found for code in codes for path, found in code.tracer.as_found(code.written_at_import).items()}


def _accounted_for(job: Job) -> Iterator[str]:
    """The paths that are no part of the surroundings: keys and fingerprints cover them, or every run writes them."""
    suite = job.declared()
    yield from (str(suite.root / each) for each in (suite.file, suite.dataset.path) if each)
    if job.store.is_local:
        yield job.store.location
    for stage in (*job.stages.values(), *job.scorers.values()):
        if stage.code:
            yield from stage.code.written_at_import
            yield from (path for path in stage.code.tracer.sources if path.endswith(".py"))
            read = (name for name in stage.parts if name.startswith("file "))
            yield from (str(suite.root / name.removeprefix("file ")) for name in read)
