"""The state of one run, which the links share."""

import os
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sevenlink.analysis.links import PureLink
from sevenlink.calls.stage import Stage
from sevenlink.records.record import Record
from sevenlink.records.spec import Spec
from sevenlink.store.nodes import Node
from sevenlink.store.objects import Store, slug, stamp
from sevenlink.store.register import Entry
from sevenlink.suite.models import Suite
from sevenlink.summary import Summary
from sevenlink.vocabulary import Status


class Halt(Exception):
    """The run ends here without metrics or decisions."""

    def __init__(self, status: Status, reason: str, message: str) -> None:
        super().__init__(status, reason, message)
        self.status, self.reason, self.message = status, reason, message

    def __str__(self) -> str:
        return self.message


class Progress(NamedTuple):
    stage: str
    done: int
    total: int
    errors: int
    retries: int


@dataclass
class Options:
    fresh: bool = False
    baseline: str | None = None
    sign_key: str | None = field(default=None, repr=False)  # a path, and from `prepare` on the key itself
    not_before: float | None = None  # for a scheduled run: earlier observations are stale, unless max_age is declared
    dry: bool = False  # call nothing and store nothing
    origin: dict[str, Any] = field(default_factory=dict)  # the Prefect flow run, deployment and trigger
    progress: Callable[[Progress], None] | None = None
    # Maps a function over shards, and yields None while it waits.
    fan_out: Callable[[Callable[[Any], Any], list[Any]], Iterable[Any]] | None = None
    workers: int = 1  # how many shards `fan_out` runs at once


class Run:
    def __init__(self, store: Store, name: str, spec: Spec, options: Options, kind: str = "run") -> None:
        self.store, self.name, self.spec, self.options, self.kind = store, name, spec, options, kind
        self.id, self.started = os.urandom(6).hex(), time.time()
        self.suite: Suite | None = None  # None where the scores come from elsewhere
        self.stages: dict[str, Stage] = {}  # the system's
        self.scorers: dict[str, Stage] = {}  # by criterion
        self.given: dict[str, Record] = {}  # records that no link makes: cases, baseline, validation
        self.nodes: dict[str, Node] = {}
        self.unsaved: Node | None = None  # the cases, until the run has started and may write
        self.documents: dict[str, Any] = {}  # JSON files for the bundle, such as the suite
        self.provenance: dict[str, Any] = {}  # goes into the statement
        self.about: dict[str, Any] = {}  # fields of the summary that no record holds
        self.calls: dict[str, Counter[str]] = {"system": Counter(), "evaluators": Counter()}
        self.usage: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(int))
        self.stale: dict[str, set[str]] = defaultdict(set)  # per link, why cached results could not be used
        self.warnings: list[str] = []
        self.blocked_observations: str | None = None  # the digest of a blocked `latest` baseline's observe record
        self.halt: Halt | None = None
        self.summary: Summary | None = None
        self.lock = threading.Lock()

    def __repr__(self) -> str:
        return f"Run({self.name} {self.id})"

    @property
    def entry(self) -> Entry:
        return Entry(stamp(self.started), self.id, self.kind, slug(self.name))

    @property
    def records(self) -> dict[str, Record]:
        return self.given | {name: record for node in self.nodes.values() for name, record in node.records.items()}

    def declared(self) -> Suite:
        assert self.suite, "this link needs a suite"
        return self.suite

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def stop(self, status: Status, reason: str, message: str) -> None:
        """Ask the run to end. Any thread or signal handler may; the first reason stands."""
        self.halt = self.halt or Halt(status, reason, message)

    def check(self) -> None:
        if self.halt:
            raise self.halt

    def node(self, node: Node, make: Callable[[Node], bool], holds: Callable[[dict[str, Any]], bool] = bool) -> Node:
        """Take a node from the cache, or else have `make` fill it and say whether it may be reused."""
        self.check()
        if not node.load(self.store, holds, self.warn):
            node.made_by = self.id
            if make(node) and not self.options.dry:
                node.save(self.store)
        return node

    def derive(self, link: PureLink, *sources: Node) -> Node:
        """A pure link's node, from the records of earlier ones."""
        inputs = link.inputs(
            self.spec, self.given | {name: each for node in sources for name, each in node.records.items()}
        )

        def make(node: Node) -> bool:
            node.records = link.compute(node.config, inputs)
            return True

        self.nodes[link.name] = self.node(Node(link.name, link.version, link.config(self.spec), inputs), make)
        return self.nodes[link.name]
