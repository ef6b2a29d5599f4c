"""Chooses the stored runs that count as the evidence for a release.

Every command that decides on a release or sets a baseline chooses its runs here. A `Question` describes the release. A
run "answers" it if the run tested exactly that release, and within a suite only the newest such run counts.
docs/reference/releases.md states the rule for users.
"""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from sevenlink.core.git import HASH, commit_named, head
from sevenlink.core.values import digest, timestamp
from sevenlink.errors import ConfigError, EvidenceError, nearest
from sevenlink.store import register
from sevenlink.store.objects import Store, slug, stamped
from sevenlink.store.register import Attempt, Entry
from sevenlink.vocabulary import Status

Facts = Mapping[str, Any]  # a run's summary, or the record of an attempt, which has some of the same fields

_READERS = 16
_OTHER_SETTINGS = "had another --set"


def override_digests(system_config: Mapping[str, Any] | None) -> dict[str, str]:
    """Map each key of `--set` to a digest of its value, so that runs can be matched without storing a secret value."""
    return {str(key): digest([key, value])[:16] for key, value in (system_config or {}).items()}


@dataclass(frozen=True)
class Question:
    """Describes the release that a command asks about: its version, commit, `--set` values and variant.

    If there is no version, the command asks about `latest`.
    """

    version: str | None = None
    commit: str | None = None  # the commit that the version names or, for `latest`, the one that is checked out
    overrides: Mapping[str, str] | None = field(default_factory=dict)  # None where any `--set` will do
    variant: str | None = None
    needs_rules: bool = True

    @classmethod
    def of(
        cls,
        version: str | None,
        system_config: Mapping[str, Any] | None = None,
        variant: str | None = None,
        *,
        needs_rules: bool = True,
    ) -> "Question":
        """Build the description of a release from a command's options.

        The commit is looked up in the git checkout of the working directory, if there is one. `system_config` has the
        values of `--set`. With `needs_rules`, a run without rules does not count for the release.
        """
        commit = head(Path()) if version is None else commit_named(Path(), version)
        return cls(version, commit, override_digests(system_config), variant, needs_rules)

    def is_about(self, facts: Facts) -> bool:
        """Return whether a run or attempt had the system version that this question asks about.

        `facts` describes the run or attempt. It matches in each of these situations:

        - The question has no version, or the two versions are equal.
        - Both versions are commit hashes, and one is an abbreviation of the other.
        - The question's version is the hash of the commit at which the run was made. This does not apply if the run's
          own version is another commit's hash, or is a name given from outside the suite (`version_is_label`).

        A run that matches may still not count for the release. `objection` checks that.
        """
        theirs = facts.get("system_version") or ""
        if self.version is None or theirs == self.version:
            return True
        if _is_hash(theirs) and _is_hash(self.version):
            return _agree(theirs, self.version)
        if not self._is_of_the_commit(facts):
            return False
        return _agree(theirs, facts["commit"]) if _is_hash(theirs) else not facts.get("version_is_label")

    def _is_of_the_commit(self, facts: Facts) -> bool:
        version = self.version or ""
        return bool(HASH.fullmatch(version) and (facts.get("commit") or "").startswith(version.lower()))

    def objection(self, facts: Facts) -> str | None:
        """Return why a run of the right version does not count for this release, or None if it counts.

        `facts` is the run's summary. These are the possible reasons:

        - The run was of another commit than the question's `commit`, and `commit_may_differ` is false.
        - The run had uncommitted changes, and the question's version stands for a commit.
        - The run had other `--set` values than the question's `overrides`. If `overrides` is None, any values will do.
        - The run completed without rules, and the question has `needs_rules` set.
        """
        commit = facts.get("commit")
        if self.commit and commit and commit != self.commit and not self.commit_may_differ:
            return f"was of another commit, {commit:.12}"
        is_commit = self.commit or facts.get("version_is_commit") or self._is_of_the_commit(facts)
        if self.version and is_commit and facts.get("dirty"):
            return "had uncommitted changes, or read an untracked file"
        if self.overrides is not None and facts.get("overrides", self.overrides) != self.overrides:
            return f"{_OTHER_SETTINGS} ({', '.join(facts['overrides']) or 'none'})"
        if self.needs_rules and facts.get("status") == Status.COMPLETE and not facts.get("decisions"):
            return "had no rules"
        return None

    def is_answered_by(self, facts: Facts) -> bool:
        return self.is_about(facts) and not self.objection(facts)

    @property
    def commit_may_differ(self) -> bool:
        """Return whether a run of another commit can count for this release.

        It can if the question has both a variant and a version. Such a version may belong to a service that is built
        elsewhere, and then says nothing about a commit of this repository.
        """
        return bool(self.variant and self.version)


def _is_hash(text: str) -> bool:
    return bool(HASH.fullmatch(text)) and not text.isdigit()


def _agree(one: str, other: str) -> bool:
    return one.lower().startswith(other.lower()) or other.lower().startswith(one.lower())


class Answer(NamedTuple):
    """One suite's evidence for a release: its newest run of that release, or an error that says why it has none."""

    suite: str
    entry: Entry | None = None
    error: EvidenceError | None = None
    version: str | None = None

    def run(self) -> Entry:
        if self.entry is None:
            raise self.error or AssertionError
        return self.entry


def answers(store: Store, question: Question, suites: Sequence[str] = ()) -> list[Answer]:
    """Return an `Answer` for each suite: its newest run of the release in `question`, or an error if it has none.

    If `suites` is empty, every suite that tried to run the release gets an answer. The suite that ran most recently
    comes first. If the question is about `latest`, the other suites' runs must not have another system version than
    that first suite's run. If no suite has a run of the release, the result is one `Answer` with an error.
    """
    tried: list[Entry | Attempt] = [*register.entries(store, variant=question.variant)]
    tried += register.listed_attempts(store, None, question.variant)
    by_suite: dict[str, list[Entry | Attempt]] = {}
    for each in sorted(tried, key=lambda each: each.stamp, reverse=True):
        by_suite.setdefault(each.suite, []).append(each)
    searches = {name: _Search(store, question, by_suite.get(slug(name), [])) for name in suites or by_suite}
    if suites:
        return [search.answer() or search.nothing(name) for name, search in searches.items()]
    found = [(search, search.answer()) for search in searches.values()]
    standing = sorted(((search.stamp, answer) for search, answer in found if answer), key=lambda pair: pair[0])
    if not standing:
        passed_over = [search for search, _ in found if search.passed_over]
        return [(passed_over or list(searches.values()) or [_Search(store, question, [])])[0].nothing(None)]
    newest = standing.pop()[1]
    version = newest.version if question.version is None else None
    others = [search.answer(version) for search, answer in found if answer is not newest] if version else None
    rest = [answer for _, answer in reversed(standing)] if others is None else list(filter(None, others))
    # A suite that tried this version only in ways that do not count, such as with uncommitted changes, has no evidence.
    lacking = [search.nothing(name) for name, search in searches.items() if search.is_lacking]
    return [newest, *rest, *lacking]


class _Search:
    """Searches one suite's runs and refused attempts, newest first, for the first that counts for a release."""

    def __init__(self, store: Store, question: Question, tried: list[Entry | Attempt]) -> None:
        self.store, self.question, self.tried = store, question, tried
        self.stamp = ""  # the time stamp of the run or attempt that was found
        self.passed_over: list[tuple[Facts, str]] = []  # attempts under the same version, with the objection to each
        self.versions: dict[str, None] = {}  # the other versions

    @property
    def is_lacking(self) -> bool:
        """Return whether the suite ran the requested version with rules, but has no run that counts for the release.

        For example, its only run of that version had uncommitted changes. A run that was rejected for its `--set`
        values is ignored here. The result is always False for `latest`. Call `answer` first.
        """
        tried = (facts for facts, why in self.passed_over if facts.get("decisions") and _OTHER_SETTINGS not in why)
        return self.question.version is not None and not self.stamp and any(tried)

    def answer(self, beside_version: str | None = None) -> Answer | None:
        """Return an `Answer` for the suite's newest run or attempt that counts for the release, or None if none does.

        The `Answer` holds an error instead of a run if a record in the register is unreadable, if the newest match is
        an attempt that never became a run, or if `latest` is ambiguous.

        `beside_version` is the system version of the run that was chosen for another suite. If it is given, runs and
        attempts with a different version are skipped. Those without a version are not skipped.
        """
        self.stamp, self.passed_over = "", []
        for each, facts in self._read():
            if isinstance(facts, EvidenceError):  # it could be of this release too
                self.stamp = each.stamp
                return Answer(each.suite, error=facts)
            version = facts.get("system_version")
            if not facts or (beside_version and version not in (None, beside_version)):
                continue
            if not self.question.is_about(facts):
                self.versions |= {version: None} if version else {}
            elif why := self.question.objection(facts):
                self.passed_over.append((facts, why))
            else:
                self.stamp = each.stamp
                return self._answer(each, facts)
        return None

    def _answer(self, each: Entry | Attempt, facts: Facts) -> Answer:
        name, version = facts["suite"], facts.get("system_version")
        if isinstance(each, Attempt):
            outcomes = {register.STARTING: "has not finished", register.DIED: "died as it started"}
            outcome = outcomes.get(facts["reason"], f"was refused ({facts['reason']})")
            before = next((run for run in self.tried if isinstance(run, Entry) and run.stamp < each.stamp), None)
            message = (
                f"the last attempt to run {name}, at {timestamp(stamped(each.stamp))}, {outcome}, so there is no "
                "evidence on it. Correct that, and run again."
            )
            message += f" For the run before it: sevenlink gate {before.id}" if before else ""
            return Answer(name, None, EvidenceError("last_attempt_refused", message), version)
        unmet = [run for run, why in self.passed_over if _OTHER_SETTINGS in why and run.get("exit_code") != 0]
        if unmet and self.question.version is None:  # whoever says `latest` may well mean that attempt
            message = (
                f"the last attempt to run {name} {self.question.objection(unmet[0])} and did not pass, so `latest` is "
                f"ambiguous. Give the same --set, or a run's id: {each.id} is the last with this one."
            )
            return Answer(name, None, EvidenceError("ambiguous_run", message), version)
        return Answer(name, each, None, version)

    def nothing(self, suite: str | None) -> Answer:
        """Return an `Answer` whose error says that the release has no run.

        The message also says why a run of that version did not count, and which other versions the store has. `suite`
        is the suite's name for the message, or None if the question is about all suites.
        """
        question, scope = self.question, "" if suite is None else f" of {suite!r}"
        asked = f"with the system version {question.version!r}" if question.version else "that `latest` can mean here"
        message = f"{self.store.url()} has no run{scope} {asked}."
        for facts, why in self.passed_over[:1]:
            message += f" {'Run ' + facts['run_id'] if 'run_id' in facts else 'An attempt'} does not count: it {why}."
        if self.versions:
            message += f" The latest versions are {', '.join(list(self.versions)[:5])}."
        message += register.variant_advice(self.store, suite, question.variant)
        reason = "version_not_run" if question.version else "release_not_run"
        return Answer(suite or "", error=EvidenceError(reason, message))

    def _read(self) -> Iterator[tuple[Entry | Attempt, Facts | EvidenceError]]:
        """Yield each of the suite's runs and attempts with its stored summary, or with the error from reading that.

        Only a few are read ahead, because the search usually ends early.
        """
        yield from ((each, self._facts(each)) for each in self.tried[:1])
        with ThreadPoolExecutor(1 if self.store.is_local else _READERS) as pool:
            for start in range(1, len(self.tried), _READERS):
                some = self.tried[start : start + _READERS]
                yield from zip(some, pool.map(self._facts, some))

    def _facts(self, each: Entry | Attempt) -> Facts | EvidenceError:
        try:
            if isinstance(each, Attempt):
                return register.read_attempt(self.store, each)
            facts = facts_of(register.read(self.store, each))
            if self.store.trust and each.finished and not self.question.is_answered_by(facts):
                self._require_other_release(each)
            return facts
        except EvidenceError as error:
            return error

    def _require_other_release(self, entry: Entry) -> None:
        """Raise EvidenceError if a run counts for the release by its bundle, but not by the register.

        Call this only for a run that the register (the store's list of runs) rules out. The register is not signed, so
        without this check someone could hide a run by editing the register.
        """
        with suppress(FileNotFoundError):
            summary = self.store.read_json(f"{entry.bundle}/data/summary.json")
            if isinstance(summary, dict) and "overrides" in summary and self.question.is_answered_by(summary):
                message = f"the register's record of run {entry.id} names another release than its bundle does"
                raise EvidenceError("evidence_differs", message)


def facts_of(record: dict[str, Any]) -> Facts:
    """Return the summary from a run's register record, with the `overrides` that say which `--set` values it had.

    Format 2 stored only the keys of `--set`. Those keys get an empty digest, which matches no value that is asked
    about.
    """
    names = record.get("checkout", {}).get("overridden", ())
    overrides = {name.removeprefix("config."): "" for name in names if name != "version"}
    return {"overrides": overrides, **record["summary"]}


def one_run(store: Store, reference: str, suite: str | None, question: Question) -> Entry:
    """Return the run that `reference` names, for a command that decides on one run or makes it a baseline.

    The reference `latest` means the newest run that counts for the release in `question`, and raises if there is none.
    Any other reference, such as an id or a baseline's name, is looked up in `suite` whichever release the run tested.
    """
    if not is_latest(reference):
        return within_suite(store, reference, suite, question.variant)
    require_runs(store, [suite] if suite else [], question.variant)
    return answers(store, question, [suite] if suite else [])[0].run()


def is_latest(reference: str) -> bool:
    return reference in ("latest", "latest~0")


def require_runs(store: Store, suites: Sequence[str], variant: str | None) -> None:
    """Raise ConfigError if one of `suites` has neither a run nor an attempt to run with this `variant`.

    If `suites` is empty, the store as a whole is checked.
    """
    scopes: Sequence[str | None] = suites or (None,)
    for suite in scopes:
        if not register.listed_attempts(store, suite, variant):
            within_suite(store, "latest", suite, variant)


def within_suite(store: Store, reference: str, suite: str | None, variant: str | None = None) -> Entry:
    """Return the run that `reference` names: an id, a prefix of an id, a baseline's name, `latest` or `latest~N`.

    If `suite` is given, this raises ConfigError unless the run belongs to that suite.
    """
    if suite is not None and not register.entries(store, suite, kinds=None):
        known = {entry.suite for entry in register.entries(store, kinds=None)}
        raise ConfigError("run_not_found", f"{store.url()} has no run of a suite {suite!r}. {nearest(suite, known)}")
    entry = register.find(store, reference, suite, variant)
    if suite is not None and entry.suite != slug(suite):
        raise ConfigError("run_not_found", f"{reference} is a run of {entry.suite}, and --suite asks for {suite!r}")
    return entry


def with_any_settings(question: Question) -> Question:
    """Return a copy of a question that also accepts runs with other `--set` values, and runs without rules.

    This is for commands that only compare runs and release nothing.
    """
    return replace(question, overrides=None, needs_rules=False)


def newest_per_suite(store: Store, variant: str | None = None) -> dict[str, Entry]:
    """Return each suite's newest run, by the suite's slug.

    Only runs and imports of this `variant` count, or those without one if it is None. A run may be unfinished.
    """
    return {entry.suite: entry for entry in reversed(register.entries(store, variant=variant))}
