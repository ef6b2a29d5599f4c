"""A link is a typed function whose arguments form its cache key: its settings, then its input records by name.

Any other positional argument, such as a Caller, only helps to do the work and does not change the result.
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
    """The base class for a link's settings, which are the part of the suite that the link needs."""

    def key(self) -> dict[str, Any]:
        """Return, as JSON values, all the settings that affect the link's results. They go into its cache key."""
        raise NotImplementedError

    def reads(self, record: str) -> bool:
        """Return whether the link reads the named record. If not, it is neither passed nor in the cache key."""
        return True


@dataclass(frozen=True)
class SpecSettings(Settings):
    """Link settings that copy some fields of the Spec. For all other fields, the link sees the Spec's defaults."""

    @classmethod
    def of(cls, spec: Spec) -> Self:
        return cls(**{each.name: getattr(spec, each.name) for each in fields(cls)})

    @classmethod
    def as_of(cls, spec: Spec, version: int) -> "SpecSettings":
        """Return the settings that this version of the link had, for checking a bundle."""
        return cls.of(spec)

    @cached_property
    def spec(self) -> Spec:
        return Spec(**{each.name: getattr(self, each.name) for each in fields(self)})

    def key(self) -> dict[str, Any]:
        return self.spec.model_dump(mode="json", exclude_defaults=True)

    def reads(self, record: str) -> bool:
        """Return whether the link reads the named record. Only usage and AUROC need observations or transcripts.

        So different outputs with the same scores do not change the cache key.
        """
        usage = {metric.source for metric in self.spec.metrics if not self.spec.criterion(metric.source)}
        if record == "transcript":
            return not usage.isdisjoint(TRANSCRIPT_SOURCES)
        return record != "observe" or bool(usage) or any(each.forecasts for each in self.spec.criteria)


class CallNotes(NamedTuple):
    """Metadata about a link's calls, which observe and measure return in the `notes` field beside their records."""

    facts: NodeFacts
    footprints: dict[str, dict[str, Any]]  # per stage, what its answers rest on
    is_whole: bool = True  # False where a call gave no answer, so that the record must not be reused


class Output(Protocol):
    """What a link returns: a NamedTuple whose fields are records, under the names that they have in a bundle."""

    def _asdict(self) -> dict[str, Any]: ...

    def describe(self) -> str:
        """Return a one-line summary for the log. It must not contain the content of any case."""


P = ParamSpec("P")
Out = TypeVar("Out", bound=Output)


@dataclass(frozen=True)
class Link(Generic[P, Out]):
    """One step of the chain: a function with a name and a version. A Runner caches it; a direct call does not."""

    body: Callable[P, Out]
    name: str
    version: int
    is_cached: bool = True
    # Both hooks take the link's positional arguments, and then the stored node's metadata or the node itself.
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
        """Select from `records` the ones that the link reads under these settings."""
        takes_all = any(each.kind == each.VAR_KEYWORD for each in self.parameters.values())
        named = {name: record for name, record in records.items() if takes_all or name in self.parameters}
        return {name: record for name, record in named.items() if record is not None and settings.reads(name)}

    def recompute(self, version: int, settings: Settings, inputs: Records) -> dict[str, Record]:
        """Run the link as it behaved at `version`, without the cache, and return its records.

        The version is passed on only to a function that has a `version` parameter.
        """
        body: Callable[..., Out] = self.body
        return records_in(body(settings, **inputs, **({"version": version} if "version" in self.parameters else {})))

    def gathering(self, gather: Callable[[], dict[str, Record]]) -> Self:
        """Return a copy of this link that first calls `gather` for inputs from outside the chain, such as people's
        labels.

        Such inputs can change at any time, so they are fetched on every run. They go into the cache key and the bundle.
        """
        return replace(self, gather=gather)

    def of_arm(self, arm: str) -> Self:
        """Return a copy of the observe or measure link, renamed for one arm (control or treatment) of an experiment."""
        names = {name: f"{arm}_{name}" for name in ("observe", "transcript", "model_calls", "measure")}
        return replace(self, name=names[self.name], stored_as=names)


def records_in(output: Output) -> dict[str, Record]:
    return {name: value for name, value in output._asdict().items() if isinstance(value, Record)}


def link(*, version: int, name: str | None = None, **options: Any) -> Callable[[Callable[P, Out]], Link[P, Out]]:
    """Return a decorator that makes a function a Link.

    Increase `version` when the link's results change, so that cached results are not reused. A change of wording does
    not count as a change of results.
    """
    return lambda body: Link(body, name or body.__name__, version, **options)
