"""Decide when cached answers may be reused: nothing changed, nothing untracked could matter, and they are recent.

docs/reference/caching.md states the rule for users. Judges and built-in evaluators have no `terms`: their answers
depend on their settings alone, and are reused for as long as those are the same.
"""

import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from typing import Any

from sevenlink.calls.model_calls import calls_in
from sevenlink.calls.replay import ReplayTerms, listed_hosts
from sevenlink.calls.stage import Stage, Terms
from sevenlink.core import guessing
from sevenlink.core.display import first_few
from sevenlink.core.secrets import holds_guessable, variable_for_digest
from sevenlink.core.values import digest, seconds
from sevenlink.engine.batch import Batch, Replaying
from sevenlink.engine.job import Job
from sevenlink.engine.state import RunState
from sevenlink.errors import EvidenceError
from sevenlink.store import register
from sevenlink.store.objects import stamp, stamped
from sevenlink.store.segments import Segment, Segments, declare_stale_before, stale_before
from sevenlink.usercode import files, packages
from sevenlink.usercode.code import Code
from sevenlink.usercode.footprint import NATIVE, PROCESS, Footprint, changes
from sevenlink.usercode.places import BOOKKEEPING, is_our_report, own_output_files

DEFAULT_AGE = "12h"
_MOST_REFUSED = 20  # the search ends after this many earlier runs whose answers cannot be reused
_CRASHED = "a case that crashed last time gave an answer now, and keeping only lucky calls would hide crashes"

_REPLACED = "another model now answers in place of the one that gave the stored results"


def model_replaced_at(job: Job) -> float:
    """Return the start time of the suite's latest run that found the provider's model replaced, or 0 if none has."""
    return stale_before(job.store, _replacement_scope(job))


def _replacement_scope(job: Job) -> str:
    return digest([job.name, "replaced model"])


class Reuse:
    """Decides which cached answers one run may reuse, and records in the run's state why others may not be."""

    def __init__(self, job: Job, state: RunState) -> None:
        self._job, self._store, self._state = job, job.store, state
        self._saved_manifests: dict[str, str] = {}
        self._stale_before: dict[str, float] = {}

    def node_is_current(self, link: str, stages: Mapping[str, Stage], marker: dict[str, Any]) -> bool:
        """Return whether all the answers in a cached node may be reused. `marker` is the node's stored metadata."""
        for name, stage in stages.items():
            if stage.terms:
                stored = marker.get("footprints", {}).get(name)
                not_before = self.not_before(link, stage)
                if stored is None or (not stage.terms.never and (stored["oldest"] or math.inf) < not_before - 0.001):
                    return self._refuse(link, stage, self._why_too_old(stage) if stored else None)
                if marker["made_by"] != self._job.id and (why := self._objection(stage, Footprint(**stored))):
                    return self._refuse(link, stage, why)
        return True

    def current_segments(self, link: str, stage: Stage, segments: Segments) -> Iterator[tuple[Segment, Footprint]]:
        """Yield the cache files (segments) whose answers may be reused, newest first.

        Each comes with its run's footprint: the files, variables and packages that its answers depend on. If a run's
        answers are refused, the reason is recorded in the run's state. The search ends at the first run that is too
        old, or after many refused runs.
        """
        not_before, refused = self.not_before(link, stage), 0
        never = self._never(stage)
        if never:
            self._refuse(link, stage, never)
        for run_id, names in segments.runs_newest_first():
            if never and run_id != self._job.id:
                continue
            if stamped(names[0]) < not_before:
                self._refuse(link, stage, self._why_too_old(stage))
                return
            footprints = [Footprint(**each) for each in segments.footprints(names)]
            objections = (self._objection(stage, each) for each in footprints if run_id != self._job.id)
            why = next(filter(None, objections), None)
            if why or not footprints:
                self._refuse(link, stage, why)
                refused += 1
                if refused == _MOST_REFUSED:
                    return
                continue
            for each in footprints[1:]:
                footprints[0].add(each)
                footprints[0].crashed += each.crashed
            yield from ((segment, footprints[0]) for segment in segments.with_footprint(names))

    def not_before(self, link: str, stage: Stage) -> float:
        """Return the cut-off time for a stage's cache: answers made before it are not reused. 0 means no cut-off.

        The cut-off is the latest of these times:
        - This run's start minus `max_age`, or minus the default age.
        - The start of a `--fresh` run, or the time at which a scheduled run was due. Such a run saves that time in the
          store, so that later runs keep to it too.
        - The time at which the model or the judge was found to be replaced, or at which the branch's latest run failed.

        With the option `observes_again`, the cut-off for the system's stages is this run's start.
        """
        usual = 0 if stage.terms is None else max(self._not_before(link, stage.terms, stage.scope), stage.not_before)
        return self._job.started if link == "observe" and self._job.options.observes_again else usual

    def _not_before(self, link: str, terms: Terms, of: str) -> float:
        job, scope = self._job, digest([self._job.name, of])
        if scope not in self._stale_before:
            is_due = link == "observe" and terms.max_age is None
            declared = job.started if job.options.fresh else job.options.not_before if is_due else None
            if declared is not None and not self._state.is_dry:
                declare_stale_before(self._store, scope, min(declared, job.started), job.id)
            self._stale_before[scope] = max(min(declared or 0, job.started), stale_before(self._store, scope))
        replaced_at = max(self._replaced_at, job.options.failed_at) if link == "observe" else 0
        return max(self._stale_before[scope], replaced_at, job.started - seconds(terms.max_age or DEFAULT_AGE))

    @cached_property
    def _replaced_at(self) -> float:
        return model_replaced_at(self._job)

    def notice_replaced_model(self, batch: Batch) -> bool:
        """Return whether the new replies in `batch` show that the provider has replaced a model.

        For each model name that the suite's requests ask for, the store records which models answered. For example,
        `gpt-4o` was answered by `gpt-4o-2024-05-13`. If another model now answers, all earlier replies and outputs of
        the suite are marked as stale, so that no run mixes the two models.
        """
        job, answering, is_replaced = self._job, dict[str, set[str]](), False
        rows = batch.calls() if batch.has_model_calls else ()
        for call in calls_in(row.model_calls for row in rows if row.run_id == job.id):
            if call.asked and call.model and not call.is_replayed:
                answering.setdefault(call.asked, set()).add(call.model)
        for asked, models in answering.items():
            # The first mark says when the models last changed. Those that answered then have a mark of the same time.
            scopes = [digest([job.name, asked, *model]) for model in ((), *zip(models))]
            changed_at, *seen_at = (stale_before(self._store, scope) for scope in scopes)
            if not changed_at or min(seen_at) < changed_at:
                is_replaced, now = is_replaced or bool(changed_at), time.time()
                for scope in scopes:
                    declare_stale_before(self._store, scope, now, job.id)
        if is_replaced:
            declare_stale_before(self._store, _replacement_scope(job), job.started, job.id)
            self._replaced_at = job.started
        return is_replaced

    def replaying(self, link: str, stage: Stage) -> Replaying | None:
        """Return the settings for answering a stage's model requests from stored replies, or None if replay is off.

        For the system, replay covers known model providers and the hosts listed under `replay`. For an evaluator, it
        covers model requests to any address, and the replies have no age limit unless `max_age` is set.
        """
        assert stage.terms
        terms, options = stage.terms, self._job.options
        if link == "observe":
            not_before = self._not_before(link, terms, "replies")
            found = ReplayTerms(listed_hosts(terms.replay), terms.replay is not False, not_before=not_before)
            found = replace(found, group=options.reply_group, group_version=options.group_version)
        else:
            not_before = self._job.started - seconds(terms.max_age) if terms.max_age else 0
            found = ReplayTerms(is_for_any_address=True, not_before=max(not_before, stage.not_before))
        if not (found.is_on or found.group):
            return None
        return Replaying(replace(found, is_instant=options.replays_at_once), partial(self._all_conditions, stage))

    def _all_conditions(self, stage: Stage) -> str | None:
        """Return a digest of the stage's settings, project files, packages and environment variables.

        The result is None if the project is too large to hash, or if the code is a function object with hidden state.
        """
        assert stage.terms
        if stage.code is None:
            return stage.scope
        with suppress(files.TooLarge):
            now = self._surroundings(stage.code, stage.terms)
            return None if stage.code.is_object else digest([stage.scope, now.environment, now.installed, now.project])
        return None

    def conditions(self, stage: Stage) -> Footprint | None:
        """Return a Footprint of the present state of the project's files, the packages and the environment variables.

        Call this before the stage makes its calls. It also saves the list of the project's files in the store.

        The result is None if the stage's answers depend only on its settings. The Footprint has only a digest of the
        secrets if the stage runs no user code, or if its answers can never be reused.
        """
        if stage.terms is None:
            return None
        if stage.code is None or self._never(stage):
            return Footprint(secrets=stage.terms.secrets, tracked=dict(self._job.tracked))
        now = replace(self._surroundings(stage.code, stage.terms), tracked=dict(self._job.tracked))
        if now.project not in self._saved_manifests and not self._state.is_dry:
            path = self._saved_manifests[now.project] = f"cache/manifests/{stamp()}-{self._job.id}.{now.project}.json"
            self._store.write_json(path, self._manifest(stage.code, stage.terms).files)
        now.manifest = self._saved_manifests.get(now.project, "")
        return now

    def explain(self, link: str, name: str, batch: Batch, *, is_flaky: bool, is_replaced: bool) -> None:
        """Record the reason that the run will report for calling a stage instead of reusing its cached answers.

        `is_flaky` says that a call which crashed before has now answered, and `is_replaced` that the model has changed.
        Other reasons are --fresh, code that allows no reuse, and what changed since the previous run. No reason is
        recorded if only new cases were called.
        """
        stage, now = batch.stage, batch.footprint
        assert stage.terms
        reasons, owner = self._state.stale[link], stage.terms.owner
        if is_flaky:
            reasons[owner] = _CRASHED
        elif is_replaced:
            reasons[owner] = _REPLACED
        elif batch.reused and owner not in self._state.called_again:  # only new or missing cases were called
            reasons.pop(owner, None)
        elif self._job.options.fresh:
            reasons[owner] = "--fresh was given"
        elif why := stage.terms.never or (now and _not_self_contained(stage.terms, now)):
            reasons[owner] = why
        elif then := self._previous_parts(link, name):
            differing = [
                part for part in {**then, **stage.parts} if digest(then.get(part)) != digest(stage.parts.get(part))
            ]
            differing = [part for part in differing if part in stage.parts or part.startswith(("setting ", "file "))]
            if differing:
                reasons[owner] = f"{first_few(differing, 3)} changed"
        if owner in reasons:
            self._state.called_again[owner] = reasons[owner]

    def _previous_parts(self, link: str, name: str) -> dict[str, Any] | None:
        """Return the parts of a stage's fingerprint as they were in the suite's previous run, or None."""
        configs = [node["config"] for node in self.previous_run.get("nodes", []) if node["link"] == link]
        by_name = configs[0] if configs else {}
        by_name = {each["criterion"]: each for each in by_name.get("evaluators", [])} or by_name
        return by_name.get(name)

    @cached_property
    def previous_run(self) -> dict[str, Any]:
        return register.previous(self._store, self._job.name, self._job.variant)

    def _refuse(self, link: str, stage: Stage, why: str | None) -> bool:
        if why and stage.terms:
            self._state.stale[link].setdefault(stage.terms.owner, why)
        return False

    def _why_too_old(self, stage: Stage) -> str:
        assert stage.terms
        if self._job.options.fresh:
            return "--fresh was given"
        age = stage.terms.max_age or DEFAULT_AGE
        declared, expired = self._stale_before[digest([self._job.name, stage.scope])], self._job.started - seconds(age)
        if stage.terms.criterion is None and self._replaced_at > max(declared, expired):
            return _REPLACED
        if stage.terms.criterion is None and self._job.options.failed_at > max(declared, expired):
            return "the stored results did not pass a comparison, and the model may have recovered"
        if declared > expired:
            return "the stored results are older than a fresh or scheduled run"
        return f"the stored results are older than {age}. {stage.terms.key('max_age')} sets that age"

    def _never(self, stage: Stage) -> str | None:
        """Return a reason, known before any call, why this stage can reuse no answer of an earlier run, or None."""
        assert stage.terms
        terms, code = stage.terms, stage.code
        if terms.never or code is None:
            return terms.never
        if code.is_object and not terms.has_version:
            return f"it is a function object, whose state cannot be seen. {terms.key('version')} would allow reuse"
        if why := _not_self_contained(terms, code.footprint()):
            return why
        try:
            self._manifest(code, terms)
        except files.TooLarge as error:
            return f"{error}. {terms.key('inputs.files')} would allow reuse"
        return None

    def _objection(self, stage: Stage, then: Footprint) -> str | None:
        """Return the reason why answers stored with the footprint `then` cannot be reused now, or None if they can."""
        assert stage.terms
        terms, code = stage.terms, stage.code
        if why := self._never(stage) or _not_self_contained(terms, then):
            return why
        if then.secrets != terms.secrets:
            elsewhere = f", or it is short and this is another machine. {guessing.KEY_VARIABLE} would allow reuse"
            return "a secret in its settings changed" + elsewhere * terms.secrets.startswith(guessing.LOCAL)
        if terms.criterion is None and (why := self._change_around_system(terms, then)):
            return why
        if code is None:
            return None
        if not then.project:
            return "the stored results were made when nothing could be reused"
        used = {name: state for name, state in then.used.items() if terms.inputs.env is None or "variable " not in name}
        if changed := list(changes(used, code.root, code.footprint().used)):
            return f"{first_few(changed, 3)} changed"
        now = self._surroundings(code, terms)
        if then.project != now.project and (changed := self._changed_files(code, terms, then, now)):
            advice = f". {terms.key('inputs.files')} narrows the files that count" * (terms.inputs.files is None)
            return f"{first_few(changed, 3)} changed{advice}"
        if then.installed != now.installed:
            return "the installed packages changed"
        if then.environment != now.environment:
            names = sorted({name for name, _ in then.variables.items() ^ now.variables.items()})
            advice = f". {terms.key('inputs.env')} narrows the variables that count" * (terms.inputs.env is None)
            return f"the environment changed{f' in {first_few(names, 3)}' if names else ''}{advice}"
        return None

    def _change_around_system(self, terms: Terms, then: Footprint) -> str | None:
        """Return why the change that a `git:` baseline is to test may be missing from stored outputs, or None.

        `inputs` and `version` let outputs outlast a change to the repository. But the change may be to a service that
        the system calls, or to a workflow that sets its variables. `then` is the footprint of the stored outputs.
        """
        now, system = self._job.tracked, self._job.declared().system
        if not now:
            return None
        calls_service = system.service_files != () and system.calls_a_service(then.unseen)
        if (calls_service or terms.inputs.env is not None) and then.tracked.get("jobs") != now["jobs"]:
            return "a workflow or script that sets its variables may have changed"
        if calls_service and system.service_files is None and then.tracked.get("others") != now["others"]:
            return "it calls a service, whose files may have changed. `system.service_files` would allow reuse"
        return None

    def _surroundings(self, code: Code, terms: Terms) -> Footprint:
        # Variables set by imports count too, so a second run in one process sees the same variables as the first.
        environment, listed = {**os.environ, **code.project.environment}, terms.inputs.env
        variables = {
            name: value
            for name, value in sorted(environment.items())
            if (not BOOKKEEPING.fullmatch(name) if listed is None else any(fnmatchcase(name, each) for each in listed))
        }
        return Footprint(
            secrets=terms.secrets,
            environment=digest({name: variable_for_digest(name, value) for name, value in variables.items()})[:16],
            variables=short_digests(variables),
            installed=packages.listing_digest(),
            project=self._manifest(code, terms).digest,
            unrelated=sorted(code.project.labels({*code.project.named, *own_output_files()})),
        )

    def _manifest(self, code: Code, terms: Terms) -> files.Manifest:
        project, patterns = code.project, terms.inputs.files
        if patterns not in project.manifests:
            tops = [str(project.folder)] if patterns is None else project.matching("inputs.files", patterns)
            left_out = {os.path.realpath(self._store.location)} if self._store.is_local else set()
            project.manifests[patterns] = files.manifest(project.folder, tops, left_out, self._holding_secrets())
        return project.manifests[patterns]

    def _holding_secrets(self) -> set[str]:
        """Return the real path of the suite's file if a guessable secret is typed into it.

        The rest of that file is in the bundle, so its plain digest would confirm a guess.
        """
        file = self._job.suite and self._job.suite.file
        with suppress(OSError):
            if file and holds_guessable(file.read_text(errors="replace")):
                return {os.path.realpath(file)}
        return set()

    def _changed_files(self, code: Code, terms: Terms, then: Footprint, now: Footprint) -> list[str]:
        """Return the project files that changed between the footprints `then` and `now`, and could affect the answers.

        Logs, reports and the suite's own files are left out. Files that some user code was seen to use are left out
        too: this stage's files are checked separately, and the others belong to other stages. There are two exceptions:
        - If this stage started a process, that process could have read any file. Of the used files, only the entry
          modules, such as `app.py`, are then left out.
        - If this stage ran native code, only the used `.py` files are left out.

        If the store no longer has the earlier list of files, the result is `["the project's files"]`.
        """
        try:
            before = self._store.read_json(then.manifest).items()
        except (FileNotFoundError, EvidenceError, AttributeError):  # it was pruned
            return ["the project's files"]
        changed = {name for name, _ in before ^ self._manifest(code, terms).files.items()}
        for pattern in {*then.unrelated, *now.unrelated}:
            changed -= {name for name in changed if is_within(name, pattern)}
        # A file that Python was seen to use belongs to the code that used it. But a process could read any file
        # unseen, and native code any file that is not a module.
        if changed and PROCESS not in then.unseen:
            theirs = {*then.touched, *self._touched_last_time}.union(*map(Code.touched, code.project.codes.values()))
            self._state.others_files |= changed & theirs
            changed -= {name for name in theirs if NATIVE not in then.unseen or name.endswith(".py")}
        elif changed:
            changed -= code.project.labels(each.entry_file for each in code.project.codes.values())
        return sorted(name for name in changed if not is_our_report(code.project.folder / name))

    @cached_property
    def _touched_last_time(self) -> set[str]:
        """Return the project files that users' code read or wrote in the previous run.

        This run's own list is known only after its calls have been made.
        """
        return set(self.previous_run.get("checkout", {}).get("touched", ()))


def _not_self_contained(terms: Terms, footprint: Footprint) -> str | None:
    if terms.max_age is not None or not footprint.unseen:
        return None
    what = next(iter(footprint.unseen.values()))
    return f"it {what}, so it may depend on something unseen. {terms.key('max_age')} would allow reuse"


def short_digests(variables: Mapping[str, str]) -> dict[str, str]:
    """Return 16 bits of a digest of each variable, which show that a value changed without giving it away."""
    return {name: digest([name, variable_for_digest(name, value)])[:4] for name, value in variables.items()}


def is_within(name: str, pattern: str) -> bool:
    """Return whether a file name equals `pattern`, is inside that folder, or matches it as a glob.

    All three are needed because a dataset of traces may be a folder or a glob pattern.
    """
    return name == pattern or name.startswith(f"{pattern}/") or fnmatchcase(name, pattern)


def system_fingerprint(stages: Mapping[str, Mapping[str, Any]]) -> str:
    """Return a system's fingerprint, the same on every machine, from each stage's parts and the files that it opened.

    A local digest is left out. Otherwise a rerun of a blocked system in another CI job would pass for a new system.
    """
    return digest({name: digest(guessing.without_local_digests(parts)) for name, parts in stages.items()})


def fingerprint(stage: Stage, opened: Mapping[str, str]) -> str:
    """Return the digest that identifies a stage: its settings and code, and the files that its calls opened.

    It covers less than the check for reuse does, so that editing a README cannot make a system look like a new one.
    """
    return digest({**stage.parts, **opened})
