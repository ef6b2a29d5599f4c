"""What a run was asked to do. It is fixed before the run starts."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from sevenlink.calls.stage import Stage
from sevenlink.engine.state import Halt, Progress
from sevenlink.records.record import Record, Records
from sevenlink.records.spec import Spec
from sevenlink.store.nodes import Node, records_of
from sevenlink.store.objects import Store, slug, stamp
from sevenlink.store.register import Entry
from sevenlink.suite.models import Suite


def new_run_id() -> str:
    return os.urandom(6).hex()


@dataclass(frozen=True)
class Options:
    fresh: bool = False
    baseline: str | None = None
    sign_key: str | None = field(default=None, repr=False)  # a path, and in a prepared job the key itself
    not_before: float | None = None  # for a scheduled run: earlier observations are stale, unless max_age is declared
    origin: Mapping[str, Any] = field(default_factory=dict)  # the Prefect flow run, deployment and trigger
    progress: Callable[[Progress], None] | None = None
    dask: str | None = None  # a scheduler's address, or `local`
    stop_early: bool | None = None  # in place of the suite's gate.stop_early
    variant: str | None = None  # the one to run, and within whose history `latest` and last-allowed are read


@dataclass(frozen=True, repr=False)
class Job:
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

    given: Records = field(default_factory=dict)  # records that no link makes: cases, baseline, validation
    earlier_outputs: Record | None = None  # the baseline's; the bundle keeps those of the cases that moved
    unsaved: Node | None = None  # the cases, which are cached only once the run has started and may write
    blocked_observations: str | None = None  # the digest of an observe record that must not pass against the baseline
    blocked_system: str | None = None  # the fingerprint of a system that must not: see runs/blocked_baseline.py

    documents: Mapping[str, Any] = field(default_factory=dict)  # JSON files for the bundle, such as the suite
    provenance: Mapping[str, Any] = field(default_factory=dict)  # goes into the statement
    about: Mapping[str, Any] = field(default_factory=dict)  # fields of the summary that no record holds
    warnings: tuple[str, ...] = ()
    halt: Halt | None = None  # where it is known from the start that there can be no decision

    def __repr__(self) -> str:
        return f"Job({self.name} {self.id})"

    @property
    def variant(self) -> str | None:
        """A job on a stored run has that run's."""
        return self.about.get("variant")

    @property
    def entry(self) -> Entry:
        return Entry(stamp(self.started), self.id, self.kind, slug(self.name), variant=slug(self.variant or ""))

    @property
    def records(self) -> dict[str, Record]:
        """All that are there before the first link."""
        return {**self.given, **records_of(self.nodes.values())}

    @property
    def all_cases(self) -> Record:
        """The dataset's cases. `cases` are fewer where a run stops early."""
        return self.given.get("all_cases", self.given["cases"])

    def declared(self) -> Suite:
        assert self.suite, "this job has no suite"
        return self.suite

    def adding(self, *, warnings: Iterable[str] = (), **entries: Mapping[str, Any]) -> Self:
        """This job with more warnings, and more entries in `given`, `documents`, `provenance` or `about`."""
        merged: dict[str, Any] = {name: {**getattr(self, name), **more} for name, more in entries.items()}
        return replace(self, warnings=(*self.warnings, *warnings), **merged)

    def with_options(self, **options: Any) -> Self:
        return replace(self, options=replace(self.options, **options))

    def having_observed(self, nodes: Mapping[str, Node]) -> Self:
        """This job, once it is known whether its system is the one that was blocked in the baseline."""
        observed = nodes.get("observe")
        if observed and self.blocked_system and observed.facts.get("fingerprint") == self.blocked_system:
            return replace(self, blocked_observations=observed.records["observe"].sha256)
        return self

    def spec_for(self, observe: Record | None, fingerprints: Mapping[str, str]) -> Spec:
        """The spec with what only the calls can tell: what evaluators read, and if the baseline has these outputs."""
        criteria = tuple(
            each.model_copy(update={"fingerprint": fingerprints.get(each.name, each.fingerprint)})
            for each in self.spec.criteria
        )
        baseline = self.spec.baseline
        if baseline and observe is not None and observe.sha256 == self.blocked_observations:
            baseline = baseline.model_copy(update={"is_blocked_self": True})
        return self.spec.model_copy(update={"criteria": criteria, "baseline": baseline})
