"""The node cache, which stores a link's records under a key made from everything that went into them."""

import hashlib
import json
from collections.abc import Callable, Iterable
from typing import Any, NotRequired, TypedDict

from sevenlink.core.values import digest
from sevenlink.records.record import Record, Records
from sevenlink.store.objects import Store, stamp


class ScoreCounts(TypedDict):
    """How many outputs one criterion could score, and why it could not score the others."""

    eligible: int
    scored: int
    not_run: NotRequired[int]  # calls that were left undone; imported scores have none
    cause: str | None


class NodeFacts(TypedDict, total=False):
    """Facts about a link's result that can be had without reading its records.

    Bundles store these facts as JSON, under the names of the fields.
    """

    # Of observe and measure:
    read: dict[str, dict[str, str]]  # by stage or criterion, the digests of the files that its calls opened
    first_made_by: dict[str, int]  # by run, how many of the answers that run made
    tokens: float
    cost: float
    models: dict[str, list[str]]  # by party or criterion that called a model, the names in the replies
    is_masked: bool  # a secret was masked in a record
    # Of observe:
    fingerprint: str  # the system's
    asked: list[str]  # digests of the addresses and model names that the system's requests had
    oldest: float  # when the oldest output was made
    errors: dict[str, int]  # by kind of error, how many observations have no output
    # Of measure, by criterion:
    fingerprints: dict[str, str]
    judges: list[str]  # the Python evaluators that were seen to ask a model
    counts: dict[str, ScoreCounts]
    means: dict[str, list[float]]  # the tokens and the cost of a score, where it used any
    doubts: dict[str, str]  # found anew in every run, and not cached
    # Of the cases:
    warnings: list[str]
    # Of a bundle's redacted copy:
    salt: str


def node_key(link: str, version: int, config: dict[str, Any], inputs: dict[str, str]) -> str:
    return digest({"link": link, "version": version, "config": config, "inputs": inputs})


class Node:
    """The records that one link made, with their cache key and provenance.

    A node holds handles on records, never rows.
    """

    def __init__(self, link: str, version: int, config: dict[str, Any], inputs: Records) -> None:
        self.link, self.version, self.config = link, version, config
        self.inputs = {name: record.sha256 for name, record in inputs.items()}
        self.key = node_key(link, version, config, self.inputs)
        self.records: dict[str, Record] = {}
        self.gathered: dict[str, Record] = {}  # inputs that the link fetched itself; see Link.gathering
        self.facts: NodeFacts = {}
        self.footprints: dict[str, dict[str, Any]] = {}  # by stage, what its answers depend on; not in bundles
        self.made_by = ""
        self.cached = False

    @classmethod
    def restored(cls, described: dict[str, Any], record: Callable[[str], Record]) -> "Node":
        """Rebuild a node from the result of `describe`. `record` returns each of the node's records by name."""
        node = cls(described["link"], described["version"], described["config"], {})
        node.key, node.inputs = described["key"], described["inputs"]
        node.facts, node.made_by = described["facts"], described["made_by"]
        node.records, node.cached = {name: record(name) for name in described["outputs"]}, True
        return node

    def __repr__(self) -> str:
        return f"Node({self.link} {self.key[:12]})"

    def describe(self) -> dict[str, Any]:
        outputs = {name: record.sha256 for name, record in self.records.items()}
        names = ("link", "key", "version", "config", "inputs", "facts", "made_by", "cached")
        return {name: getattr(self, name) for name in names} | {"outputs": outputs}

    @property
    def _folder(self) -> str:
        return f"cache/nodes/{self.link}-{self.key[:32]}"

    def save(self, store: Store) -> None:
        stem = f"{self._folder}/{stamp()}-{self.made_by}"
        for name, record in self.records.items():
            store.write(f"{stem}.{name}.parquet", record.open())
        marker = json.dumps(self.describe() | {"footprints": self.footprints}).encode()
        store.write(f"{stem}.{checksum(marker)}.json", marker)

    def load(self, store: Store, holds: Callable[[dict[str, Any]], bool], warn: Callable[[str], None]) -> bool:
        """Fill this node from the newest cache entry under its key, and return whether that succeeded.

        `holds` is given the entry's JSON description, and returns whether the entry may still be used. A damaged entry
        is reported through `warn`. Older entries are not tried.
        """
        if not (markers := [name for name in store.names(self._folder) if name.endswith(".json")]):
            return False
        stem, expected, *_ = markers[-1].split(".")
        try:
            raw = store.read(f"{self._folder}/{markers[-1]}")
            whole = checksum(raw) == expected
            if whole:
                marker = json.loads(raw)
                if not holds(marker):
                    return False
                records = {
                    name: Record(store.fetch(f"{self._folder}/{stem}.{name}.parquet"), name)
                    for name in marker["outputs"]
                }
                whole = {name: record.sha256 for name, record in records.items()} == marker["outputs"]
        except FileNotFoundError:
            whole = False
        if not whole:
            warn(f"The cached {self.link} record was damaged, so it is made again.")
            return False
        self.records, self.cached = records, True
        self.facts, self.footprints, self.made_by = marker["facts"], marker.get("footprints", {}), marker["made_by"]
        return True


def records_of(nodes: Iterable[Node]) -> dict[str, Record]:
    return {name: record for node in nodes for name, record in node.records.items()}


def checksum(content: bytes) -> str:
    """Return a short digest to put in a stored object's name, so that damage shows when the object is read."""
    return hashlib.sha256(content).hexdigest()[:24]
