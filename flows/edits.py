"""Compare a change with the commit that it is based on, to make sure that the comparison is a fair one.

The checks find out whether the earlier system really ran as it did then, and whether the change passes only because it
also edited the suite, for example by loosening a rule or deleting cases.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sevenlink.analysis.early_stopping import needs_another_round
from sevenlink.analysis.facts import CONTENT
from sevenlink.calls.replay import LOOPBACK, Address, is_known_model, parse_address
from sevenlink.calls.stage import Stage, files_of
from sevenlink.core.concealing import revealed
from sevenlink.core.secrets import reveal_url
from sevenlink.core.values import count
from sevenlink.engine.caller import Executor
from sevenlink.engine.job import Given, Job, VariantBaseline
from sevenlink.engine.reuse import model_replaced_at
from sevenlink.errors import ConfigError
from sevenlink.flows.old_system import OldSuite, OldSystem
from sevenlink.flows.side_work import SideWork
from sevenlink.flows.steps import Scored
from sevenlink.records.record import Record, Records
from sevenlink.records.spec import Doubt
from sevenlink.runs.baseline_scores import compared_with, scored_alike, with_cases_put_back
from sevenlink.runs.git_baseline import CannotRun, OldCheckout, among, clean_commit_of
from sevenlink.runs.prepare import after_rounds, own_files, possible_rounds
from sevenlink.store.nodes import Node
from sevenlink.suite.models import Suite
from sevenlink.systems import System
from sevenlink.systems.base import fill
from sevenlink.usercode.footprint import CONNECTION, SERVICE
from sevenlink.usercode.places import is_our_report, own_output_files
from sevenlink.vocabulary import CASES_VANISHED

_NO_BEHAVIOUR = re.compile(r"(^|/)(__pycache__|docs|tests?|\.github)/|(^|/)(README|CHANGELOG|LICENSE)[^/]*$")

_NAMED_RULES = 5
_NOT_DECIDED = "That suite could not be decided: {}."
_NAME_THE_SERVICE = "List that service's files in `system.service_files`, or give [] if it is not built here"


def check_is_another_system(suite: Suite, old: System, *, has_file: bool) -> None:
    """Raise CannotRun if calling `old`, the earlier commit's system, would in fact call today's system.

    That is so if both are the same HTTP service, or if the settings come from today's Python program and not a file.
    `has_file` says whether the earlier commit has a suite file.
    """
    if old.http and (not has_file or (suite.system.http and _server(old) == _server(suite.system))):
        raise CannotRun("the service behind its address is today's")
    if suite.file is None and (old.config or not (old.callable or old.rag)):
        raise CannotRun("its settings are in a Python program, and not in a suite file")


def _server(system: System) -> Address:
    assert system.http
    start = re.match(r"(\w+://)?[^/?]*", reveal_url(system.http.url))
    try:
        values = {**revealed(system.config), "version": system.version}
        host, port = parse_address(fill(start[0] if start else "", values))
    except (ConfigError, ValueError) as error:
        raise CannotRun("its address is not known", str(error)) from None
    return LOOPBACK[0] if host in LOOPBACK else host, port


def check_sees_the_change(job: Job, system: System, old: Node, candidate: Node, checkout: OldCheckout) -> None:
    """Raise CannotRun if today's changes may have reached the earlier commit's `system`, which would hide their effect.

    They can reach it through a service that it calls and that is built from changed files, or through an untracked file
    that was copied from today's checkout. `old` and `candidate` are the observe nodes of the two systems.
    """
    if (patterns := job.declared().system.service_files) is not None:
        if changed := among(job.declared().root, patterns, checkout.top, checkout.changed_files):
            raise CannotRun(f"it calls today's service, and {min(changed)} of that service has changed")
    elif _calls_a_service(system, old) and (unused := _unused_changes(job, checkout, old, candidate)):
        raise CannotRun(f"it calls a service, which may be built from today's {min(unused)}. {_NAME_THE_SERVICE}")
    for folder, shared in checkout.shared_beside_tracked.items():
        if new := other_changed_files(job, checkout) & shared:
            raise CannotRun(f"it would share {min(new)}, which git neither tracks nor ignores. Add or ignore that file")
        unused = _unused_changes(job, checkout, old, candidate)
        if sources := {name for name in unused if (checkout.top / name).is_relative_to(folder)}:
            raise CannotRun(
                f"it shares today's {min(shared)}, which may be made from {min(sources)}. Have `system.build` make "
                "it or, if it is not, list it by name in `system.shared_files`"
            )


def why_outputs_may_be_old(job: Job, candidate: Node, checkout: OldCheckout) -> str | None:
    """Return a message if the candidate's cached outputs may be stale, and otherwise None.

    They may be if they came from a service in a run of other code, and files have changed that the service could be
    built from. A suite that declares `system.service_files` is safe, since a change to those invalidates the cache.
    """
    system = job.declared().system
    if system.service_files is not None or not _calls_a_service(system, candidate):
        return None
    earlier_runs = candidate.facts["first_made_by"].keys() - {job.id}
    this_commit = None if job.about.get("dirty") else job.about.get("commit")
    if all(this_commit and clean_commit_of(job, each) == this_commit for each in earlier_runs):
        return None
    if unused := _unused_changes(job, checkout, candidate):
        problem = f"This run reused a service's earlier answers, and that service may be built from {min(unused)}."
        return f"{problem} {_NAME_THE_SERVICE}."
    return None


def _calls_a_service(system: System, observed: Node) -> bool:
    """Return whether the system uses the network for anything but a vendor's model or a host listed in its `replay`."""
    if system.http:
        return True
    if system.chat and not system.chat.callable:
        return not is_known_model(parse_address(reveal_url(system.chat.address)), system.replayed_hosts)
    ways = {way for each in observed.footprints.values() for way in each["unseen"]}
    return SERVICE in ways or (CONNECTION in ways and "models" not in observed.facts)


def _unused_changes(job: Job, checkout: OldCheckout, *observed: Node) -> set[str]:
    """Return the changed files that could affect the system, but that its code did not use in the `observed` nodes."""
    used = {name for node in observed for each in node.footprints.values() for name in each["touched"]}
    named = _from_top(job, checkout, list(job.named_files)) | _code_files(job, checkout, job.stages.values())
    return other_changed_files(job, checkout) - used - named


def _models(holder: Mapping[str, Any]) -> list[str]:
    return list((holder.get("models") or {}).get("system") or ())


def check_has_one_model(job: Job, candidate: Node) -> None:
    """Raise CannotRun if the candidate's cached outputs predate the discovery that the provider replaced the model.

    The baseline, which has just been called, would then have been answered by a different model.
    """
    if "models" in candidate.facts and candidate.facts["oldest"] < model_replaced_at(job) - 0.001:
        raise CannotRun("the model was replaced after this change's answers were cached. Run the suite again")


def check_is_as_stored(stored: dict[str, Any], old: Node) -> None:
    """Raise CannotRun if the earlier commit, as just run (`old`), differs from the `stored` run of the same commit.

    It differs if a package has another version, or if it sent other requests and another model answered. Another model
    answering the same requests is accepted, since the provider has then replaced it for both sides alike.
    """
    observed = next(node for node in stored["nodes"] if node["link"] == "observe")
    then, now = _models(stored["summary"]), _models(old.facts)
    asks_the_same = "asked" in old.facts and old.facts["asked"] == observed["facts"].get("asked")
    if then and now and then != now and not asks_the_same:
        raise CannotRun(f"it was answered by {', '.join(then)}, and now by {', '.join(now)}")
    before = _packages(observed)
    for name, version in _packages(old.describe()).items():
        if before.get(name, version) != version:
            raise CannotRun(f"it had version {before[name]} of the {name}, and {version} is installed")


def _packages(observed: dict[str, Any]) -> dict[str, str]:
    stages = (*observed["config"].values(), *observed["facts"].get("read", {}).values())
    parts = (part for stage in stages if isinstance(stage, dict) for part in stage.items())
    return {name: version for name, version in parts if name.startswith("package ")}


def _from_top(job: Job, checkout: OldCheckout, names: list[str]) -> set[str]:
    return {os.path.relpath(job.declared().root / name, checkout.top) for name in names}


def _evaluators_files(job: Job, checkout: OldCheckout, measured: Node | None) -> set[str]:
    return _code_files(job, checkout, job.scorers.values(), measured.facts["read"].values() if measured else ())


def _code_files(
    job: Job, checkout: OldCheckout, stages: Iterable[Stage], opened: Iterable[Mapping[str, str]] = ()
) -> set[str]:
    return _from_top(job, checkout, files_of(stages, opened))


def other_changed_files(job: Job, checkout: OldCheckout) -> set[str]:
    """Return the files changed since the earlier commit that could affect the system under test.

    That leaves out the files of the suite and its evaluators, documentation, tests and reports.
    """
    suites = _from_top(job, checkout, [*own_files(job.declared()), *own_output_files()])
    others = checkout.changed_files - suites - _evaluators_files(job, checkout, None)
    return {name for name in others if not _NO_BEHAVIOUR.search(name) and not is_our_report(checkout.top / name)}


def in_system(job: Job, candidate: Node, old: Node | None, checkout: OldCheckout) -> bool:
    """Return whether the system under test may have changed since the earlier commit.

    `candidate` and `old` are the observe nodes of the two. If `old` is None, as that could not be run, the result is
    True.
    """
    if old is None or candidate.facts["fingerprint"] != old.facts["fingerprint"]:
        return True
    if job.declared().system.recorded:
        ours, theirs = (node.records["observe"].table("case_id", "output") for node in (candidate, old))
        return not ours.equals(theirs)
    # Only the cases that were deleted may have led the code to a changed file.
    return job.declared().system.runs_own_code and bool(other_changed_files(job, checkout))


def in_system_since_stored(job: Job, candidate: Node, checkout: OldCheckout) -> bool:
    """Return whether the system under test may have changed since the stored run that is the job's baseline."""
    assert job.stored_baseline
    is_same = candidate.facts["fingerprint"] == job.stored_baseline.summary.system_fingerprint
    return not is_same or bool(other_changed_files(job, checkout))


def with_unreadable_suite(job: Job, candidate: Node, checkout: OldCheckout, error: CannotRun) -> Job:
    """Return the job with a request for review if both system and suite changed, and the old suite cannot be loaded.

    The stored baseline's bundle says what the suite was. Cases that were only added cannot have made it easier.
    """
    stored = job.stored_baseline
    if not (stored and stored.settings and in_system_since_stored(job, candidate, checkout)):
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

    Added rules, metrics and evaluators are not listed. `settings` and `cases` are those of the earlier suite, and `own`
    has the nodes of the baseline's run.
    """
    today, edited = job.documents["suite"], []
    if cases is not None:
        edited += _case_edits(cases, job.all_cases)
    elif settings.get("dataset") != today.get("dataset") or checkout.changed_files & _from_top(
        job, checkout, [job.declared().dataset.path or ""]
    ):
        edited.append("the dataset")
    edited += _by_name("the evaluator", "criterion", settings["evaluators"], today["evaluators"])
    edited += sorted(checkout.changed_files & _evaluators_files(job, checkout, own.get("measure")))
    edited += _by_name("the metric", "id", settings.get("metrics", []), today.get("metrics", []))
    then, now = (dict(each.get("gate", {})) for each in (settings, today))
    edited += _by_name("the rule", "id", then.pop("rules", []), now.pop("rules", []))
    return edited + [
        f"gate.{name}" for name in sorted({*then, *now} - {"stop_early"}) if then.get(name) != now.get(name)
    ]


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


def check_is_another_variant(job: Job, variant: VariantBaseline) -> None:
    ours, theirs = ({name: stage.scope for name, stage in each.items()} for each in (job.stages, variant.stages))
    system = job.declared().system
    is_only_labelled = variant.system.version is None and system.model_copy(update={"version": None}) == variant.system
    if ours == theirs or is_only_labelled:
        raise CannotRun("it is the same system as the candidate")


def noting_same_code(job: Job, candidate: Node, fingerprint: str | None, baseline: Mapping[str, Any]) -> Job:
    """Return the job, with `is_same_code` set on its baseline if the candidate has the baseline's `fingerprint`.

    If the models named in `baseline` (its summary or facts) differ from the candidate's, that is recorded too. For an
    HTTP service, recorded outputs or a command the job is unchanged, since those can change under the same fingerprint.
    """
    system = job.declared().system
    if system.http or system.recorded or system.command or candidate.facts["fingerprint"] != fingerprint:
        return job
    then, now = _models(baseline), _models(candidate.facts)
    changed = f"from {', '.join(then)} to {', '.join(now)}" if then and now and then != now else None
    return job.with_baseline_spec(is_same_code=True, changed_model=changed)


class SuiteEdits:
    """Checks that a change would also pass without its edits to the suite.

    It decides on the new system under the earlier commit's suite, and also with any deleted cases restored.
    `baseline_on` is a function that returns the baseline's outputs for a given set of cases.
    """

    def __init__(self, work: SideWork, baseline_on: Callable[[Job, Record], Records | None]) -> None:
        self._work, self._baseline_on = work, baseline_on
        self._review: dict[str, Any] | None = None  # the outcome of the merge base's suite, which is decided only once
        self.warnings: list[str] = []

    def with_earlier_suite(
        self, job: Job, candidate: Node, own: dict[str, Node], old: OldSystem, suite: OldSuite
    ) -> Job:
        """Test the new system against the earlier commit's suite, and return the job with any unmet rules noted.

        The test is made once, and only if both the system and the suite have changed. A suite that cannot be decided
        counts as unmet. `own` holds the nodes of the baseline's run, and is empty if the baseline was not run.
        """
        if self._review is None:
            edited = in_suite(job, suite.settings, suite.cases, old.checkout, own) if old.file else []
            unmet: tuple[str, ...] = ()
            if edited and in_system(job, candidate, own.get("observe"), old.checkout):
                try:
                    unmet = self._examine(job, candidate, old, suite.cases)
                except CannotRun as error:
                    unmet = (_NOT_DECIDED.format(error.why),)
                    self.warnings.append(f"The suite of the merge base could not be decided. {error.detail}")
            self._review = {"edited": tuple(edited), "unmet": unmet} if unmet else {}
        return job.with_spec(baseline_review=job.spec.baseline_review.model_copy(update=self._review))

    def _examine(self, job: Job, observed: Node, old: OldSystem, cases: Record | None) -> tuple[str, ...]:
        """Run the new system on the earlier suite's cases, and return a sentence for each of up to five unmet rules.

        The outputs in `observed` are used if the cases are the same, and rounds of calls are added while that suite
        needs them. Raise CannotRun if `cases` is None or the scoring was stopped.
        """
        if cases is None:
            raise CannotRun("its cases cannot be read")
        candidate: Node | None = observed if cases.sha256 == job.cases.sha256 else None
        while True:
            candidate = candidate or self._work.candidate_on(job, cases)
            outcome = old.examine(candidate.records, self._baseline_on(job, cases), self._work.budget_left(job))
            self._work.spend(outcome.cost)
            self._work.stop_with(outcome.cost.halt)
            if outcome.cost.halt:
                raise CannotRun("its evaluators were stopped", outcome.cost.halt.message)
            if not outcome.needs_another_round or job.declared().system.recorded:
                return tuple(dict.fromkeys(outcome.unmet))[:_NAMED_RULES]
            more = job.declared().model_copy(update={"replicates": job.declared().replicates + 1})
            job, candidate = replace(job, suite=more), None

    def with_removed_cases(self, job: Job, earlier: Record | None) -> Job:
        """Repeat the comparison with the cases that were deleted or changed since the `earlier` dataset put back.

        Return the job. If that comparison blocks or cannot be made, the job gets a doubt, which means that a person
        must review the run. Nothing is tested if `earlier` is None. For recorded outputs, the restored cases count as
        missing.
        """
        if earlier is None or earlier.sha256 == job.all_cases.sha256:
            return job
        cases, gone = with_cases_put_back(job.all_cases, earlier)
        if not gone:
            return job
        if not job.declared().system.recorded:
            job = job.adding(warnings=[f"The run also tried {count(len(gone), 'removed or changed case')}."])
        try:
            unmet = self._unmet_with(job, cases, gone)
        except CannotRun as error:
            unmet = f"{error.why}."
        if unmet is None:
            return job
        message = (
            f"Since the baseline, {count(len(gone), 'case')} left the dataset or got another input. With those put "
            f"back, {unmet} Restore them or, if that is meant, sign this run off."
        )
        return replace(job, spec=job.spec.doubting([Doubt(reason=CASES_VANISHED, message=message)]))

    def _unmet_with(self, job: Job, cases: Record, gone: set[str]) -> str | None:
        """Compare both systems on `cases`, and return a sentence on the first comparison rule that blocks, or None.

        `gone` has the ids of the restored cases. If those score the same as in the baseline, the result is None and no
        rule is decided.
        """
        from sevenlink.analysis.interventions import rows_of

        def are_alike(sides: list[Records]) -> bool:
            rows = (each["measure"].rows("case_id", "criterion", "status", "score") for each in sides)
            now, then = ({row for row in each if row[0] in gone} for each in rows)
            return now <= then

        with suppress(CannotRun):  # the removed cases go first, which may spare the calls for all others
            if are_alike(self._both_scored(job, rows_of(cases, "cases", gone))):
                return None
        ours, theirs = self._both_scored(job, cases)
        if are_alike([ours, theirs]):
            return None
        whole = replace(job, given=Given(cases=cases, validation=job.given.validation))
        whole = compared_with(whole, "the baseline", job.spec.criteria, theirs, is_from_file=False)
        whole = scored_alike(whole).adding(given=Given(anchor=job.given.anchor))
        steps, records = self._work.steps(whole, Executor()), {**whole.given.records(), **ours}
        steps.score_quietly(records)  # this is cached; `spec_after` needs the measure node's fingerprints
        scored = Scored(whole.spec_after(steps.runner.nodes), records)
        compared = {rule.id for rule in job.spec.comparison_rules}
        decisions = [row for row in steps.decide(scored, steps.infer(scored)).decide.dicts() if row["rule"] in compared]
        more, follows = job.declared().replicates + 1, job.stored_baseline is None
        if more in possible_rounds(job) and needs_another_round(scored.spec, decisions, baseline_follows=follows):
            return self._unmet_with(after_rounds(job, more), cases, gone)
        for row in decisions:
            if row["state"] in job.spec.policy.blocking:
                return f"the rule {row['rule']} is {row['state']}."
        return None

    def _both_scored(self, job: Job, cases: Record) -> list[Records]:
        """Return the new system's and the baseline's outputs for these cases, both scored by today's evaluators."""
        ours, theirs = {"cases": cases, **self._work.candidate_on(job, cases).records}, self._baseline_on(job, cases)
        assert theirs
        steps = self._work.steps(job, Executor())
        return [{**each, "measure": steps.score_quietly(each).measure} for each in (ours, theirs)]
