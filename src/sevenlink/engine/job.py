"""A Job describes what a run was asked to do. It is fixed before the run starts."""

import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self, TypedDict

from sevenlink.analysis.cached_trials import LastRun, cached_cases, doubts_of_cached_trials, doubts_of_caching
from sevenlink.calls.stage import Stage
from sevenlink.core.git import GitState
from sevenlink.engine.state import Halt, Progress
from sevenlink.records.order import only_cases
from sevenlink.records.record import Record, present
from sevenlink.records.spec import Criterion, Doubt, Spec
from sevenlink.store.nodes import Node, records_of
from sevenlink.store.objects import CacheAside, Store, slug, stamp
from sevenlink.store.register import Entry
from sevenlink.suite.models import Suite
from sevenlink.summary import Summary
from sevenlink.systems import System


def new_run_id() -> str:
    return os.urandom(6).hex()


@dataclass(frozen=True)
class Options:
    """The choices for one run that come from the command line or the API, not from the suite."""

    fresh: bool = False
    baseline: str | None = None
    sign_key: str | None = field(default=None, repr=False)  # a path, and in a prepared job the key itself
    not_before: float | None = None  # for a scheduled run: earlier observations are stale, unless max_age is declared
    failed_at: float = 0  # when the branch's latest run failed a comparison; earlier observations are stale
    origin: Mapping[str, Any] = field(default_factory=dict)  # the Prefect flow run, deployment and trigger
    progress: Callable[[Progress], None] | None = None
    dask: str | None = None  # a scheduler's address, or `local`
    stop_early: bool | None = None  # in place of the suite's gate.stop_early
    reply_group: str | None = None  # runs in one group get the same reply to the same request, at any address
    group_version: Any = None  # the candidate's `Stage.server_version`, used to match that group's requests
    observes_again: bool = False  # reuse no output of an earlier run, though stored model replies may be
    replays_at_once: bool = False  # for `try`, which decides nothing
    variant: str | None = None  # the variant to run; `latest` and last-allowed refer to its history
    trust: tuple[str, ...] = ()  # public keys whose signatures a signed run accepts, besides its own
    requested_by: str | None = None  # who or what asked for a deployed run


@dataclass(frozen=True)
class Given:
    """The records (tables) that a job starts with, such as its cases and the baseline's scores, by name in a bundle."""

    cases: Record | None = None  # None only while the job is being prepared
    all_cases: Record | None = None  # the whole dataset, where `cases` are a part of it
    baseline: Record | None = None  # the baseline's scores
    anchor: Record | None = None  # the scores of the run that began the chain of last-allowed baselines
    baseline_outputs: Record | None = None  # for pairwise judges
    new_outputs: Record | None = None  # of a stored run: the judged outputs that differ from the baseline's
    validation: Record | None = None  # the labels and verdicts on which judges were validated
    # A diagnosis has the outputs and scores of the failed cases, and the intervention that it tries.
    observe: Record | None = None
    measure: Record | None = None
    intervention: Record | None = None
    reverts: Record | None = None  # which cases recovered with which changes put back

    def records(self) -> dict[str, Record]:
        return present(**vars(self))


class Documents(TypedDict, total=False):
    """The JSON documents that a job adds to its bundle."""

    suite: dict[str, Any]  # the suite's settings


class Provenance(TypedDict, total=False):
    """Where the job's inputs came from. It goes into the bundle's statement."""

    git: GitState | None
    repository: str | None  # its address, without credentials
    seeds: dict[str, Any]  # those of the run that this job derives from
    source: dict[str, Any]  # the dataset, or the file whose results were imported
    baseline_source: dict[str, Any]  # the file whose results are the baseline
    parent_bundle: dict[str, Any]  # the bundle of the run that this job derives from


class About(TypedDict, total=False):
    """The fields of the run's summary that come from the job and not from a record. `Summary` describes each."""

    system_version: str | None
    system_fingerprint: str | None
    variant: str | None
    no_content: bool
    commit: str | None
    dirty: bool
    version_is_commit: bool
    version_is_label: bool
    overrides: dict[str, str]
    baseline: str | None
    baseline_name: str | None
    anchor: str | None
    oldest_reused: str | None
    parent: str
    policy_after_data: bool


def about_checkout(git: GitState | None) -> About:
    return About(commit=git["commit"], dirty=git["dirty"]) if git else About()


@dataclass(frozen=True)
class GitBaseline:
    """An earlier commit whose system is run as the baseline. `top` is the top folder of the user's checkout."""

    reference: str
    top: Path
    commit: str
    stands_in_for_last_allowed: bool = False  # it replaces a stored baseline, and this run may be the next one
    allowed: "AllowedRun | None" = None  # its last allowed run, if that cannot be the baseline itself


@dataclass(frozen=True)
class AllowedRun:
    """What is left of a last allowed run whose commit has to be run again."""

    summary: Mapping[str, Any]
    stored: "StoredBaseline | None" = None  # None if its content was removed, or the suite had another name
    is_whole: bool = False  # it lacks only the cases that were edited since, and no outputs or rounds


@dataclass(frozen=True)
class VariantBaseline:
    """A variant of the suite's system that is run as the baseline, in the same run as the system under test."""

    reference: str
    name: str
    system: System
    stages: Mapping[str, Stage]
    stands_in_for_last_allowed: ClassVar[bool] = False


@dataclass(frozen=True)
class StoredBaseline:
    """A stored run that serves as the baseline: its summary, criteria and records, as they were stored.

    The scores here stay the original ones, even if today's evaluators score the outputs again.
    """

    summary: Summary
    criteria: tuple[Criterion, ...]
    records: Mapping[str, Record]
    settings: dict[str, Any] | None  # those of its suite; an imported run has none


@dataclass(frozen=True, repr=False)
class Job:
    """Everything that a run was asked to do: its store, spec, options, inputs and the stages to call."""

    store: Store
    name: str
    spec: Spec
    options: Options = field(default_factory=Options)
    kind: str = "run"
    id: str = field(default_factory=new_run_id)
    started: float = field(default_factory=time.time)

    # A job that makes calls has these.
    suite: Suite | None = None
    stages: Mapping[str, Stage] = field(default_factory=dict)  # the system's
    scorers: Mapping[str, Stage] = field(default_factory=dict)  # by criterion
    # One that imports scores, or decides again on earlier ones, has its observe and measure nodes instead.
    nodes: Mapping[str, Node] = field(default_factory=dict)

    given: Given = field(default_factory=Given)
    live_baseline: GitBaseline | VariantBaseline | None = None  # flows/baseline.py runs it
    earlier_suite: GitBaseline | None = None  # the commit of a stored baseline, if its suite is to be decided too
    stored_baseline: StoredBaseline | None = None
    earlier_outputs: Record | None = None  # the baseline's outputs; the bundle keeps those whose score changed
    baseline_records: Mapping[str, Record] = field(default_factory=dict)  # its cases, outputs and scores
    aside: str | None = None  # a temporary folder for its cache, if it has cases that must stay out of the store
    unsaved: Node | None = None  # the cases, which are cached only once the run has started and may write
    blocked_observations: str | None = None  # the digest of an observe record that must not pass against the baseline
    blocked_system: str | None = None  # likewise, a system's fingerprint: see runs/baselines.py
    last_run: LastRun = field(default_factory=LastRun)  # only for a run that needs new draws

    untracked: frozenset[str] = frozenset()  # the files that git neither tracked nor ignored at the start
    named_files: Collection[str] = ()  # the suite's own files, and those that it names
    tracked: Mapping[str, str] = field(default_factory=dict)  # with a `git:` baseline, see `with_tracked_files`

    documents: Documents = field(default_factory=Documents)
    provenance: Provenance = field(default_factory=Provenance)
    about: About = field(default_factory=About)
    warnings: tuple[str, ...] = ()
    halt: Halt | None = None  # where it is known from the start that there can be no decision

    def __repr__(self) -> str:
        return f"Job({self.name} {self.id})"

    @property
    def variant(self) -> str | None:
        """Return the name of the system variant that the job is about, or None for the suite's main system."""
        return self.about.get("variant")

    @property
    def cache(self) -> Store:
        """Return the store through which the job's calls and nodes are cached."""
        return CacheAside(self.store, self.aside) if self.aside else self.store

    @property
    def entry(self) -> Entry:
        return Entry(stamp(self.started), self.id, self.kind, slug(self.name), variant=slug(self.variant or ""))

    @property
    def records(self) -> dict[str, Record]:
        """Return all the records that exist before the first link runs, by name."""
        return {**self.given.records(), **records_of(self.nodes.values())}

    @property
    def cases(self) -> Record:
        assert self.given.cases is not None, "this job has no cases yet"
        return self.given.cases

    @property
    def all_cases(self) -> Record:
        """Return all of the dataset's cases. `cases` holds only some of them when a run stops early."""
        return self.cases if self.given.all_cases is None else self.given.all_cases

    @property
    def coded(self) -> set[str]:
        """Return the names of the criteria that are scored by the user's own Python functions."""
        return {name for name, stage in self.scorers.items() if stage.code}

    @property
    def environment(self) -> Mapping[str, str]:
        """Return the environment variables as they were before the system's code was imported and could set any."""
        return next((stage.code.project.environment for stage in self.stages.values() if stage.code), os.environ)

    def declared(self) -> Suite:
        assert self.suite, "this job has no suite"
        return self.suite

    def adding(
        self,
        *,
        warnings: Iterable[str] = (),
        given: Given | None = None,
        documents: Documents | None = None,
        provenance: Provenance | None = None,
        about: About | None = None,
    ) -> Self:
        """Return a copy with the warnings appended, and the records and metadata merged by name. New values win."""
        return replace(
            self,
            warnings=(*self.warnings, *warnings),
            given=replace(self.given, **given.records()) if given else self.given,
            documents=self.documents | (documents or Documents()),
            provenance=self.provenance | (provenance or Provenance()),
            about=self.about | (about or About()),
        )

    def on_cases(self, ids: set[str]) -> Self:
        """Return a copy of this job that is limited to the cases with these ids.

        The baseline's outputs are limited likewise, and the whole dataset is kept as `all_cases`.
        """
        theirs = self.given.baseline_outputs
        theirs = None if theirs is None else only_cases(theirs, ids)
        cases = only_cases(self.cases, ids)
        return self.adding(given=Given(cases=cases, all_cases=self.all_cases, baseline_outputs=theirs))

    def with_spec(self, **fields: Any) -> Self:
        return replace(self, spec=self.spec.model_copy(update=fields))

    def with_baseline_spec(self, **fields: Any) -> Self:
        assert self.spec.baseline
        return self.with_spec(baseline=self.spec.baseline.model_copy(update=fields))

    def with_options(self, **options: Any) -> Self:
        return replace(self, options=replace(self.options, **options))

    def spec_after(self, nodes: Mapping[str, Node]) -> Spec:
        """Return the job's spec, updated with the facts that are known only once observe and measure have run.

        `nodes` has the results of those links. The facts are:
        - Each evaluator's final fingerprint, whether it called a model, and any sign that it is set up wrongly.
        - Whether the baseline is a blocked run of this same system.
        - For a run in rounds, how many cases the system seems to have answered from its own cache. The baseline's
          system gets such a count too. For any run, whether there are other signs that a cache answered its trials.
        """
        fingerprints = nodes["measure"].facts.get("fingerprints", {}) if "measure" in nodes else {}
        judges = nodes["measure"].facts.get("judges", ()) if "measure" in nodes else ()
        criteria = tuple(
            each.model_copy(update={"fingerprint": fingerprints.get(each.name, each.fingerprint)})
            for each in self.spec.with_judges(judges).criteria
        )
        baseline = self.spec.baseline
        if baseline and "observe" in nodes and self._is_blocked_baseline(nodes["observe"]):
            baseline = baseline.model_copy(update={"is_blocked_self": True})
        found = nodes["measure"].facts.get("doubts", {}) if "measure" in nodes else {}
        doubts = [Doubt(reason="doubtful_evaluator", message=message, source=name) for name, message in found.items()]
        rounds = self.spec.rounds
        if rounds and "observe" in nodes:
            rounds = rounds.model_copy(update={"cached_cases": cached_cases(nodes["observe"].records)})
            doubts += doubts_of_caching(rounds, nodes["observe"].records)
        if "observe" in nodes:
            records, at_once = nodes["observe"].records, self.suite.concurrency.system if self.suite else 0
            doubts += doubts_of_cached_trials(self.spec, records, at_once, self.last_run)
        if rounds and baseline and self.baseline_records:
            baseline = baseline.model_copy(update={"cached_cases": cached_cases(self.baseline_records)})
        return self.spec.doubting(doubts).model_copy(
            update={"rounds": rounds, "criteria": criteria, "baseline": baseline}
        )

    def _is_blocked_baseline(self, observed: Node) -> bool:
        """Return whether this run has the same system fingerprint, or the same outputs, as a blocked baseline run."""
        if self.blocked_system and observed.facts.get("fingerprint") == self.blocked_system:
            return True
        return bool(observed.records["observe"].sha256 == self.blocked_observations)
