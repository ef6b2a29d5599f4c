"""Check that a change does not pass only because it edited the suite, as by loosening a rule or deleting cases."""

import re
from collections.abc import Iterator, Mapping, Set
from dataclasses import replace
from typing import Any

from sevenlink.analysis.facts import CONTENT
from sevenlink.core.display import count
from sevenlink.core.guessing import local_digests
from sevenlink.engine.job import Job
from sevenlink.flows.old_system import OldSuite, OldSystem
from sevenlink.flows.recomparing import BaselineOn
from sevenlink.flows.side_work import SideWork
from sevenlink.records.record import Record
from sevenlink.runs.changed_files import (
    edited_jobs,
    evaluators_files,
    from_top,
    has_same_code,
    other_changed_files,
    text_of,
)
from sevenlink.runs.old_checkout import CannotRun, OldCheckout
from sevenlink.store.nodes import Node

_NAMED_RULES = 5
_DECLARES_SUITE = re.compile(r"\bSuite[(.]")
_NOT_DECIDED = "That suite could not be decided: {}."


def in_system(
    job: Job, candidate: Node, old: Node | None, checkout: OldCheckout, suites: Set[str] = frozenset()
) -> bool:
    """Return whether the system under test may have changed since the earlier commit.

    `candidate` is the observe node of today's system. `old` is the earlier commit's, or None if that commit was not
    run. The job's stored baseline then stands for it. The result is True in any of these cases:
    - The commit was to be run, and could not be.
    - The two fingerprints differ, or the secrets that they omit may.
    - The system is `recorded`, and its outputs differ.
    - A file that could affect the system has changed since the commit in `checkout`. `suites` are no such files.
    """
    system, stored = job.declared().system, job.stored_baseline
    then = old.facts["fingerprint"] if old else stored and stored.summary.system_fingerprint
    if candidate.facts["fingerprint"] != then or (job.live_baseline and old is None):
        return True
    if local_digests(candidate.config) != local_digests(old.config if old else {}):
        return True
    if system.recorded and (earlier := old.records if old else stored and stored.records):
        ours, theirs = (each["observe"].table("case_id", "output") for each in (candidate.records, earlier))
        return not ours.equals(theirs)
    changed = other_changed_files(job, checkout) - suites
    if old is None:  # a changed file may build a service, and a workflow may set a variable
        return bool(changed or edited_jobs(checkout))
    return system.runs_own_code and bool(changed)  # only the deleted cases may have led the code to such a file


def with_unreadable_suite(job: Job, candidate: Node, checkout: OldCheckout, error: CannotRun) -> Job:
    """Return the job with a request for review if both system and suite changed, and the old suite cannot be loaded.

    `error` says why it cannot be loaded. The edits are found from the stored baseline's bundle, which says what the
    suite was. The job is unchanged if it has no stored baseline, or if the only edit is that cases were added.
    """
    stored = job.stored_baseline
    if not (stored and stored.settings and in_system(job, candidate, None, checkout)):
        return job
    edited = in_suite(job, stored.settings, stored.records["cases"], checkout, {})
    if all(each.endswith(" added") for each in edited):
        return job
    review = {"edited": tuple(edited), "unmet": (_NOT_DECIDED.format(error.why),)}
    return job.with_spec(baseline_review=job.spec.baseline_review.model_copy(update=review))


def in_suite(
    job: Job, settings: dict[str, Any], cases: Record | None, checkout: OldCheckout, own: Mapping[str, Node]
) -> list[str]:
    """Return a phrase for each edit to the suite since the earlier commit, such as "3 cases removed" or "the rule x".

    The edits are those to the cases, the evaluators and their files, the metrics, the rules and the gate's other
    settings. Added rules, metrics and evaluators are not listed. `settings` and `cases` are those of the earlier suite,
    and `own` has the nodes of the baseline's run.
    """
    today, edited = job.documents["suite"], []
    if cases is not None:
        edited += _case_edits(cases, job.all_cases)
    elif settings.get("dataset") != today.get("dataset") or checkout.changed_files & from_top(
        job, checkout, [job.declared().dataset.path or ""]
    ):
        edited.append("the dataset")
    edited += _by_name("the evaluator", "criterion", settings["evaluators"], today["evaluators"])
    edited += sorted(checkout.changed_files & evaluators_files(job, checkout, own.get("measure")))
    edited += _by_name("the metric", "id", settings.get("metrics", []), today.get("metrics", []))
    then, now = (dict(each.get("gate", {})) for each in (settings, today))
    edited += _by_name("the rule", "id", then.pop("rules", []), now.pop("rules", []))
    return edited + [
        f"gate.{name}" for name in sorted({*then, *now} - {"stop_early"}) if then.get(name) != now.get(name)
    ]


def in_program(job: Job, candidate: Node, own: Mapping[str, Node], suite: OldSuite, checkout: OldCheckout) -> list[str]:
    """Return the edits to a suite that is declared in Python, if the system has changed too. Added cases are no edit.

    The earlier suite cannot be built, so any edit to a program that declares one counts. `suite` has the earlier cases,
    `own` the nodes of the baseline's run if there is one, and `candidate` is the observe node of today's system.
    """
    sources = {name: text_of(checkout.folder / name) for name in checkout.changed_files if name.endswith(".py")}
    programs = {name for name, text in sources.items() if "sevenlink" in text and _DECLARES_SUITE.search(text)}
    if not in_system(job, candidate, own.get("observe"), checkout, programs):
        return []
    cases = _case_edits(suite.cases, job.all_cases) if suite.cases else []
    scoring = checkout.changed_files & evaluators_files(job, checkout, own.get("measure"))
    files = programs | scoring.intersection(checkout.files)
    return [each for each in cases if not each.endswith(" added")] + sorted(
        name for name in files if not has_same_code(checkout, name)
    )


def _by_name(what: str, key: str, then: list[dict[str, Any]], now: list[dict[str, Any]]) -> Iterator[str]:
    kept = {each[key]: each for each in now}
    for each in then:
        if kept.get(each[key]) != each:
            yield f"{what} {each[key]}" + " (removed)" * (each[key] not in kept)


def _case_edits(then: Record, now: Record) -> list[str]:
    if then.sha256 == now.sha256:
        return []

    def by_id(cases: Record) -> dict[str, object]:
        rows = zip(cases.rows("case_id", "metadata", "group_id"), CONTENT.of(cases).to_pylist())
        return {case_id: hash((content, *rest)) for (case_id, *rest), content in rows}

    old, new = by_id(then), by_id(now)
    numbers = {
        "removed": len(old.keys() - new.keys()),
        "changed": sum(new.get(case_id, value) != value for case_id, value in old.items()),
        "added": len(new.keys() - old.keys()),
    }
    return [f"{count(number, 'case')} {what}" for what, number in numbers.items() if number]


class SuiteEdits:
    """Checks that a change to the system would also pass if the suite had not been edited along with it.

    `baseline_on` is a function that returns the baseline's outputs for a given set of cases.
    """

    def __init__(self, work: SideWork, baseline_on: BaselineOn) -> None:
        self._work, self._baseline_on = work, baseline_on
        self._review: dict[str, Any] | None = None  # the outcome of the merge base's suite, which is decided only once
        self.warnings: list[str] = []

    def with_earlier_suite(
        self, job: Job, candidate: Node, own: dict[str, Node], old: OldSystem, suite: OldSuite
    ) -> Job:
        """Test the new system against the earlier commit's suite, and return the job with any unmet rules noted.

        The test is made once, and only if both the system and the suite have changed. A suite that cannot be decided
        counts as unmet. `candidate` is the new system's observe node, `old` runs the earlier commit, and `suite` is
        that commit's suite. `own` holds the nodes of the baseline's run, and is empty if the baseline was not run.
        """
        if self._review is None:
            edited = in_suite(job, suite.settings, suite.cases, old.checkout, own) if old.file else []
            unmet: tuple[str, ...] = ()
            if job.declared().file is None:
                edited = in_program(job, candidate, own, suite, old.checkout)
                unmet = (_NOT_DECIDED.format("it is declared in Python"),) if edited else ()
            elif edited and in_system(job, candidate, own.get("observe"), old.checkout):
                exam = self._work.for_earlier(job, suite.cases)
                try:
                    unmet = self._examine(exam, candidate, old, suite.cases)
                except CannotRun as error:
                    unmet = (_NOT_DECIDED.format(error.why),)
                    detail = "" if exam.aside else error.detail  # it could quote a case that was removed
                    self.warnings.append(f"The suite of the merge base could not be decided. {detail}".strip())
            self._review = {"edited": tuple(edited), "unmet": unmet} if unmet else {}
        return job.with_spec(baseline_review=job.spec.baseline_review.model_copy(update=self._review))

    def _examine(self, job: Job, observed: Node, old: OldSystem, cases: Record | None) -> tuple[str, ...]:
        """Test today's system against the earlier suite, and return a sentence for each of up to five unmet rules.

        `cases` are the earlier suite's cases. If they equal today's cases, the outputs in `observed` are reused.
        Otherwise today's system is called on them. Every case is called once more for as long as the earlier suite's
        rules need more rounds. Raise CannotRun if `cases` is None, or if the scoring was stopped.
        """
        if cases is None:
            raise CannotRun("its cases cannot be read")
        candidate: Node | None = observed if cases.sha256 == job.cases.sha256 else None
        while True:
            candidate = candidate or self._work.candidate_on(job, cases)
            theirs = self._baseline_on(job, cases)
            outcome = old.examine(candidate.records, theirs, self._work.budget_left(job), job.aside)
            self._work.spend(outcome.cost)
            self._work.stop_with(outcome.cost.halt)
            if outcome.cost.halt:
                raise CannotRun("its evaluators were stopped", outcome.cost.halt.message)
            if not outcome.needs_another_round or job.declared().system.recorded:
                return tuple(dict.fromkeys(outcome.unmet))[:_NAMED_RULES]
            more = job.declared().model_copy(update={"replicates": job.declared().replicates + 1})
            job, candidate = replace(job, suite=more), None
