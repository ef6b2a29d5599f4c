"""Parses a bundle for the checks, and collects their notes."""

import os
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from types import GenericAlias
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, create_model

from sevenlink import __version__
from sevenlink.calls.stage import Stage
from sevenlink.core.display import clip
from sevenlink.errors import ConfigError, EvidenceError
from sevenlink.evaluators import AnyEvaluator
from sevenlink.evaluators.base import Evaluator
from sevenlink.evaluators.earlier import as_of
from sevenlink.evidence.bundle import FORMATS, REDACTED_TYPE, Bundle, wording
from sevenlink.evidence.signing import STATEMENT_TYPE
from sevenlink.records.metrics import Metric
from sevenlink.records.policy import Policy
from sevenlink.records.record import Record, Records
from sevenlink.records.spec import Spec
from sevenlink.store.bag import STATEMENT
from sevenlink.usercode.project import Project
from sevenlink.verify.differences import difference

SUMMARY, SPEC, POLICY, SUITE, TREND = (f"data/{name}.json" for name in ("summary", "spec", "policy", "suite", "trend"))
REPORT = "data/report.html"
# What one row of each record is called, in the list of what was recomputed.
ROW_NOUNS = {"infer": "metric", "compare": "comparison", "diagnose": "factor", "decide": "decision"}

_BUILD_CPU_S = 30
_OTHER_WORDING = "the wording of reasons and advice (by another release)"
_Suite = TypeVar("_Suite", bound=BaseModel)


class _Named(BaseModel):
    model_config = ConfigDict(defer_build=True)

    type: Any = None
    criterion: Any = None
    package: Any = None


class _Declared(BaseModel):
    model_config = ConfigDict(defer_build=True)

    evaluators: tuple[_Named, ...]


def stated_version(nodes: Mapping[str, Any], type_name: object, criterion: object) -> Any:
    """Return the version of the evaluator of this type and criterion that scored the run, or None if it is not stated.

    `nodes` are the descriptions of the run's links in the bundle's statement, by link.
    """
    for node in (node for link, node in nodes.items() if link.endswith("measure")):
        configs = node.config.get("evaluators")  # an arm of a diagnosis has one evaluator, and does not name it
        for config in configs if isinstance(configs, list) else [node.config]:
            is_of_type = isinstance(config, dict) and config.get("setting type") == type_name
            if is_of_type and config.get("criterion", criterion) == criterion:
                return config.get("evaluator version")
    return None


def suite_as_scored(bundle: Bundle, path: str, model: type[_Suite], nodes: Mapping[str, Any]) -> _Suite:
    """Parse the suite at `path` in a bundle as `model`, with each evaluator in the version that scored the run.

    `nodes` say which versions those are. An old evaluator's settings are validated by its old class, since today's
    class may refuse them.
    """
    earlier = [
        None if each.package else as_of(each.type, stated_version(nodes, each.type, each.criterion))
        for each in bundle.parsed(path, _Declared).evaluators
    ]
    if any(earlier):
        classes: Any = GenericAlias(tuple, tuple(each or AnyEvaluator for each in earlier))
        model = create_model(model.__name__, __base__=model, evaluators=(classes, ...))
    return bundle.parsed(path, model)


def path_of(record: str) -> str:
    return f"data/{record}.parquet"


class _Part(BaseModel):
    """The base of the models that parse a bundle. Unknown fields are ignored, since a later release may add some."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class StatedNode(_Part):
    """The description of one link's records in a bundle's statement: their version, cache key, inputs and outputs."""

    link: str
    version: int
    # A redacted copy states none of the fields below.
    key: str = ""
    config: dict[str, Any] = {}
    inputs: dict[str, str] = {}
    outputs: dict[str, str] = {}
    facts: dict[str, Any] = {}
    cached: bool = False


class _Predicate(_Part):
    run: dict[str, Any]
    system: dict[str, str | None]
    nodes: list[StatedNode]
    seeds: dict[str, int | None] = {}
    packages: dict[str, str]
    wording: str | None = None


class _Statement(_Part):
    subject: list[dict[str, Any]]
    predicate: _Predicate


class StoredSuite(_Part):
    """The parts of suite.json that bear on the records. Parsing them loads no code and reads no file."""

    name: str
    system: dict[str, Any]
    evaluators: tuple[AnyEvaluator, ...]
    metrics: tuple[Metric, ...] = ()
    slices: tuple[str, ...] = ()
    gate: Policy = Field(default_factory=Policy)
    seed: int = 0
    replicates: int = 1


class Contents:
    """A parsed bundle, with the notes on what the checks did and did not recompute.

    `allow(seconds, overrun_message)` limits the CPU time of the code that follows, until it is called with 0 seconds.
    """

    def __init__(self, bundle: Bundle, allow: Callable[[float, str], None]) -> None:
        self.bundle, self.allow, self.release = bundle, allow, "a later release"
        self.recomputed: list[str] = []
        self.not_recomputed: list[str] = []
        self.notes: list[str] = []
        self.withheld: list[str] = []
        self.slice_values: dict[str, list[str]] = {}
        self.other_wording: list[str] = []  # the paths of records
        head = bundle.statement()
        self.require(isinstance(head, dict) and head.get("_type") == STATEMENT_TYPE, STATEMENT, "it is no statement")
        if (kind := str(head.get("predicateType"))) not in (*FORMATS, REDACTED_TYPE):
            raise self.unknown(STATEMENT, f"the format {clip(repr(kind), 60)}")
        statement = bundle.parsed(STATEMENT, _Statement)
        self.is_redacted_copy = bundle.may_have_case_attributes = kind == REDACTED_TYPE
        self.format, self.has_our_wording = FORMATS.get(kind, 2), statement.predicate.wording == wording()
        self.subject, self.predicate = statement.subject, statement.predicate
        version = self.predicate.packages.get("sevenlink", "")
        if version != __version__ and re.fullmatch(r"[\w.+]{1,40}", version):
            self.release = f"Sevenlink {version}, which wrote it"
        self.nodes = {node.link: node for node in self.predicate.nodes}
        self.summary = bundle.summary()

    # These are parsed on first use, after the links' versions are known: another version may have another form.
    @cached_property
    def spec(self) -> Spec:
        return self.bundle.spec()

    @cached_property
    def suite(self) -> StoredSuite | None:
        return suite_as_scored(self.bundle, SUITE, StoredSuite, self.nodes) if SUITE in self.bundle.digests else None

    @cached_property
    def records(self) -> Records:
        return self.bundle.records()

    def stage(self, evaluator: Evaluator) -> Stage:
        """Return the `Stage` that scores outputs with a built-in evaluator, limiting the CPU time of its set-up.

        No file of the user's project is read. Settings that are not valid are reported as a fault of the bundle's
        suite.
        """
        self.allow(_BUILD_CPU_S, f"setting up {evaluator.criterion} took longer than {_BUILD_CPU_S} s")
        try:
            return evaluator.stage(Project(Path(os.devnull)))
        except ConfigError as error:
            raise self.wrong(SUITE, error.message) from None
        finally:
            self.allow(0, "")

    def unknown(self, path: str, what: str) -> EvidenceError:
        """Return the error for a format or version that this release cannot check.

        `path` is the file in the bundle, and `what` is a phrase that names the unknown thing, such as "version 9 of a
        link".
        """
        message = f"Sevenlink {__version__} does not know {what}, so it cannot check this bundle. Use {self.release}."
        return self.bundle.damaged(path, message, "unknown_version")

    def known_version(self, link: str, newest: int) -> int:
        """Return the version of a link that the bundle states, or raise unless it is from 1 to `newest`."""
        version = self.nodes[link].version
        if not 1 <= version <= newest:
            raise self.unknown(STATEMENT, f"version {version} of the {link} link")
        return version

    def unknown_evaluator(self, evaluator: Evaluator, version: object) -> EvidenceError:
        """Return the error for a bundle that was scored by a version of an evaluator which this release lacks."""
        return self.unknown(STATEMENT, f"version {version!s:.20} of the evaluator {evaluator.type}")

    def required_record(self, name: str) -> Record:
        """Return the bundle's record with this name, or raise an error that says that the record is absent."""
        self.require(name in self.records, path_of(name), "the record is absent")
        return self.records[name]

    def wrong(self, path: str, what: str) -> EvidenceError:
        return self.bundle.damaged(path, what, "evidence_differs")

    def require(self, holds: object, path: str, otherwise: str) -> None:
        if not holds:
            raise self.wrong(path, otherwise)

    def same(self, path: str, place: str, found: Any, wanted: Any, source: str) -> None:
        """Raise EvidenceError about the file at `path` if `found` differs from `wanted` by more than rounding.

        In the message, `place` names the value, and `source` says where `wanted` comes from, as in "recomputing gives".
        """
        if message := difference(found, wanted, source, place):
            raise self.wrong(path, message)

    def reworded(self, path: str, *, is_cached: bool = False) -> None:
        """Record that the file at `path` differs from the recomputed one in wording only, which is no failure.

        Other wording is expected if another version of Sevenlink wrote the bundle, or if the run took the record from
        the cache (`is_cached`). The wording is then added to the list of what was not recomputed. Otherwise a note
        names the file.
        """
        if path in self.other_wording:
            return
        self.other_wording.append(path)
        if self.has_our_wording and not is_cached:
            note = f"Some wording in {path} is not what this release would write. Its states, codes and numbers agree."
            self.notes.append(note)
        elif _OTHER_WORDING not in self.not_recomputed:
            self.not_recomputed.append(_OTHER_WORDING)
