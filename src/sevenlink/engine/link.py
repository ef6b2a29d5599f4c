"""A link is a typed function whose arguments are its cache key: settings first, then records by name.

Arguments between those two, such as a Caller, are means to do the work, and do not change its result.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, ParamSpec, Protocol, Self, TypeVar

from sevenlink.records.metrics import TRANSCRIPT_SOURCES
from sevenlink.records.record import Record, Records
from sevenlink.records.spec import Spec
from sevenlink.store.nodes import NodeFacts


class Settings:
    """A link's own part of the suite."""

    def key(self) -> dict[str, Any]:
        """All of it that the link's records depend on, as JSON."""
        raise NotImplementedError

    def reads(self, record: str) -> bool:
        """A record that the link does not read under these settings is not passed, and is no part of the key."""
        return True


@dataclass(frozen=True)
class SpecSettings(Settings):
    """Settings whose fields are some of the Spec's. The link sees the defaults of all the others."""

    @classmethod
    def of(cls, spec: Spec) -> Self:
        return cls(**{each.name: getattr(spec, each.name) for each in fields(cls)})

    @cached_property
    def spec(self) -> Spec:
        return Spec(**{each.name: getattr(self, each.name) for each in fields(self)})

    def key(self) -> dict[str, Any]:
        return self.spec.model_dump(mode="json", exclude_defaults=True)

    def reads(self, record: str) -> bool:
        """Only metrics of usage read the observations, so other outputs with the same scores change nothing."""
        usage = {metric.source for metric in self.spec.metrics if not self.spec.criterion(metric.source)}
        if record == "transcript":
            return not usage.isdisjoint(TRANSCRIPT_SOURCES)
        return record != "observe" or bool(usage)


class CallNotes(NamedTuple):
    """What a link that makes calls knows besides its record. Its output has them in the field `notes`."""

    facts: NodeFacts
    footprints: dict[str, dict[str, Any]]  # per stage, what its answers rest on
    is_whole: bool = True  # False where a call gave no answer, so that the record must not be reused


class Output(Protocol):
    """A NamedTuple whose fields are records, under the names that they have in a bundle."""

    def _asdict(self) -> dict[str, Any]: ...

    def describe(self) -> str:
        """One line for a log. It holds no case's content."""


P = ParamSpec("P")
Out = TypeVar("Out", bound=Output)


@dataclass(frozen=True)
class Link(Generic[P, Out]):
    """Calling a link runs its body alone. A Runner adds the cache."""

    body: Callable[P, Out]
    name: str
    version: int
    is_cached: bool = True
    # Both take the positional arguments, and then a stored node's marker, or the node.
    is_current: Callable[..., bool] | None = None  # whether what the key cannot see is still as it was
    afterwards: Callable[..., None] | None = None  # accounts and checks, for a made and a reused node alike
    stored_as: Mapping[str, str] = field(default_factory=dict)  # records that have another name in the bundle
    gather: Callable[[], dict[str, Record]] = dict  # see `gathering`

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Out:
        return self.body(*args, **kwargs)

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.body).parameters

    @property
    def settings_type(self) -> Any:
        return next(iter(self.parameters.values())).annotation

    @property
    def output_type(self) -> Any:
        return self.body.__annotations__["return"]

    def inputs(self, settings: Settings, records: Mapping[str, Record | None]) -> dict[str, Record]:
        """Those of `records` that the link reads."""
        takes_all = any(each.kind == each.VAR_KEYWORD for each in self.parameters.values())
        named = {name: record for name, record in records.items() if takes_all or name in self.parameters}
        return {name: record for name, record in named.items() if record is not None and settings.reads(name)}

    def recompute(self, version: int, settings: Settings, inputs: Records) -> dict[str, Record]:
        """The records that this or an earlier version makes. A body whose results have changed takes `version`."""
        body: Callable[..., Out] = self.body
        return records_in(body(settings, **inputs, **({"version": version} if "version" in self.parameters else {})))

    def gathering(self, gather: Callable[[], dict[str, Record]]) -> Self:
        """This link, which begins by fetching more inputs from outside the chain, such as people's labels.

        Those can change at any time, so they are fetched on every run. They join the key and the bundle.
        """
        return replace(self, gather=gather)

    def of_arm(self, arm: str) -> Self:
        """Observe or measure, for one arm of an experiment."""
        names = {name: f"{arm}_{name}" for name in ("observe", "transcript", "measure")}
        return replace(self, name=names[self.name], stored_as=names)


def records_in(output: Output) -> dict[str, Record]:
    return {name: value for name, value in output._asdict().items() if isinstance(value, Record)}


def link(*, version: int, name: str | None = None, **options: Any) -> Callable[[Callable[P, Out]], Link[P, Out]]:
    """Raise `version` when the link's results change, so that the cache is not reused. Wording is no result."""
    return lambda body: Link(body, name or body.__name__, version, **options)
