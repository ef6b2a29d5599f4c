"""Define a link, one step of a run, and the Runner that loads a link's result (its node) from the cache or runs it.

A link is a typed function. Its first argument, the settings, and its keyword arguments, the input records, form its
cache key. Any other positional argument, such as a Caller, does not change the result.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, ParamSpec, Protocol, Self, TypeVar, cast

from sevenlink.engine.caller import Executor
from sevenlink.engine.job import Job
from sevenlink.engine.state import RunState
from sevenlink.records.metrics import TRANSCRIPT_SOURCES
from sevenlink.records.record import Record, Records, needs_masking
from sevenlink.records.spec import Spec
from sevenlink.store.nodes import Node, NodeFacts
from sevenlink.summary import Summary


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
        """Return the settings that the link had at `version`, so that an older bundle can be verified."""
        return cls.of(spec)

    @cached_property
    def spec(self) -> Spec:
        return Spec(**{each.name: getattr(self, each.name) for each in fields(self)})

    def key(self) -> dict[str, Any]:
        return self.spec.model_dump(mode="json", exclude_defaults=True)

    def reads(self, record: str) -> bool:
        """Return whether the link needs the named record.

        The outputs and transcripts are needed only by metrics of usage or of forecast probabilities. Leaving them out
        otherwise means that different outputs with the same scores give the same cache key.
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
        """Return a copy of this link for which a Runner first calls `gather` to fetch further input records.

        Such inputs, like people's labels, can change at any time, so they are fetched on every run. They go into the
        cache key and the bundle.
        """
        return replace(self, gather=gather)

    def of_arm(self, arm: str) -> Self:
        """Return a copy of the observe or measure link whose name and records have the prefix `arm`.

        The arm is `control` or `treatment`, one side of a diagnosis.
        """
        names = {name: f"{arm}_{name}" for name in ("observe", "transcript", "model_calls", "measure")}
        return replace(self, name=names[self.name], stored_as=names)


def records_in(output: Output) -> dict[str, Record]:
    return {name: value for name, value in output._asdict().items() if isinstance(value, Record)}


def link(*, version: int, name: str | None = None, **options: Any) -> Callable[[Callable[P, Out]], Link[P, Out]]:
    """Return a decorator that makes a function a Link.

    Increase `version` when the link's results change, so that cached results are not reused. A change of wording does
    not count as a change of results. `name` defaults to the function's name, and `options` set the Link's other fields.
    """
    return lambda body: Link(body, name or body.__name__, version, **options)


class Runner:
    """Runs each link, or loads its result from the cache, and keeps the results in `nodes`.

    It is used as `runner(link)(settings, ..., **records)`.
    """

    def __init__(self, job: Job, *, is_dry: bool = False) -> None:
        self._store, self._run_id, self._origin = job.cache, job.id, job.options.origin
        self.nodes = dict(job.nodes)
        self.state = RunState(job.warnings, is_dry=is_dry)
        self.state.halt = job.halt
        if job.options.progress:
            self.state.listeners.append(job.options.progress)

    def __call__(self, link: Link[P, Out]) -> Callable[P, Out]:
        def step(*arguments: Any, **records: Record | None) -> Out:
            return self.run(link, arguments, link.inputs(arguments[0], records))

        return cast("Callable[P, Out]", step)

    def run(self, link: Link[..., Out], arguments: tuple[Any, ...], inputs: Records) -> Out:
        if not link.is_cached:
            return link.body(*arguments, **inputs)
        self.state.check()
        gathered = link.gather()
        inputs = {**inputs, **gathered}
        node = Node(link.name, link.version, arguments[0].key(), _stored(link, inputs))
        node.gathered = gathered

        def is_current(marker: dict[str, Any]) -> bool:
            return link.is_current is None or link.is_current(*arguments, marker)

        if node.load(self._store, is_current, self.state.warn) and not _holds_a_secret(node):
            output: Out = _output(link, node)
        else:
            output = link.body(*arguments, **inputs)
            is_whole = self.fill(link, node, output)
            if is_whole and not self.state.is_dry:
                node.save(self._store)
        self.nodes[link.name] = node
        if link.afterwards:
            link.afterwards(*arguments, node, **inputs)
            self.state.check()
        return output

    def origin(self) -> Mapping[str, Any]:
        """Return the Prefect flow run, deployment and trigger that the links run under. It is empty without Prefect."""
        return self._origin

    def start_over(self, warnings: Iterable[str]) -> None:
        """Drop the links' results, and reset the call counts and the warnings to `warnings`, for another pass."""
        self.nodes.clear()
        self.state.start_over(warnings)

    def output_of(self, link: Link[..., Out]) -> Out:
        """Return the output of a link whose node was supplied with the job, without running the link."""
        return cast("Out", _output(link, self.nodes[link.name]))

    def fill(self, link: Link[..., Out], node: Node, output: Out) -> bool:
        """Copy a link's new records and metadata into its node, and return whether the result may be cached.

        A result with masked values is marked as such in the node. The result may not be cached if one of the link's
        calls gave no answer.
        """
        node.facts, node.footprints, is_whole = getattr(output, "notes", CallNotes({}, {}))
        if any(record.unmasked is not None for record in records_in(output).values()):
            node.facts["is_masked"] = True
        node.records, node.made_by = _stored(link, records_in(output)), self._run_id
        node.cached = False
        return is_whole


Graph = Callable[[Runner, Job, Executor], Summary]
"""A function that connects links and runs each of them with the given Runner."""


def _stored(link: Link[..., Any], records: Records) -> dict[str, Record]:
    return {link.stored_as.get(name, name): record for name, record in records.items()}


def _holds_a_secret(node: Node) -> bool:
    """Return whether a cached node's records hold a value that has since become known as a secret.

    Such a node is computed again, which masks the value and needs no new call.
    """
    return any(needs_masking(name, record) for name, record in node.records.items())


def _output(link: Link[..., Any], node: Node) -> Any:
    values = {**node.records, "notes": CallNotes(node.facts, node.footprints)}
    return link.output_type._make(values.get(link.stored_as.get(name, name)) for name in link.output_type._fields)
