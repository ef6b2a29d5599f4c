"""The suite, as users declare it in YAML or Python."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, model_validator

from sevenlink.calls.retries import Retry
from sevenlink.core.model import Age, Function, Model, Name, Price
from sevenlink.errors import ConfigError
from sevenlink.evaluators import AnyEvaluator
from sevenlink.records.metrics import Metric
from sevenlink.records.policy import Policy, SlicePath
from sevenlink.records.spec import Spec, SuiteConflict
from sevenlink.systems import System

Columns = str | list[str] | dict[str, str]


def _timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone; write it like UTC or Europe/Berlin") from None
    return name


def _event_path(path: str) -> str:
    if not re.fullmatch(r"(payload|resource)(\.[\w-]+)+|payload", path):
        raise ValueError(f"{path!r} is not a path in an event; write it like payload.version")
    return path


EventPath = Annotated[str, AfterValidator(_event_path)]


class Schedule(Model):
    cron: str
    """When to run, such as `0 2 * * *`."""
    timezone: Annotated[str, AfterValidator(_timezone)] = "UTC"
    """The time zone of `cron`, such as Europe/Berlin."""


class Trigger(Model):
    event: Name
    """The name of a Prefect event. It may end in *."""
    match: dict[str, str] = {}  # noqa: RUF012
    """Labels that the event's resource must have, such as prefect.resource.id."""
    version_from: EventPath | None = None
    """Where the event holds the system's version: `payload.PATH` or `resource.LABEL`. If it holds none, the run fails
    and calls nothing."""
    config_from: EventPath | dict[str, EventPath] | None = None
    """For each config value that the event may set, its path; an absent one keeps the suite's value. A single path
    takes a whole object, and so lets the event set any config value."""


def column_paths(columns: Columns) -> list[str]:
    """Return the paths in a column setting, which is one path, a list of paths, or paths by name."""
    return [columns] if isinstance(columns, str) else list(columns.values() if isinstance(columns, dict) else columns)


class Dataset(Model):
    """Give one of `path`, `rows` and `callable`. A column defaults to the one of the key's own name. `input`,
    `expected` and `metadata` may each name several columns, which become an object."""

    path: str | None = None
    """A JSONL, JSON, CSV, xlsx or Parquet file beside the suite, or at any fsspec URL."""
    rows: list[dict[str, Any]] | None = Field(default=None, exclude=True, repr=False)
    """The cases themselves, in place of a file."""
    callable: Function | None = None
    """`module:function` that takes nothing and returns the rows."""
    id: str | None = None
    """The column of unique ids. Without one, an id derives from the input."""
    input: Columns | None = None
    """The column of inputs. The system sees nothing else of a case."""
    expected: Columns | None = None
    """The column that evaluators compare with."""
    metadata: Columns | None = None
    """The columns to slice and select by."""
    group_id: str | None = None
    """Cases that share a value in this column, such as questions on one document, count as one cluster."""
    repeats: Literal["independent"] | None = None
    """Says that cases with no `group_id` are independent, even if over a tenth of them repeat an input."""
    replicate: str | None = None
    """For a `recorded` system, the column that tells the trials of a case apart. They share its id, or its input.
    `"#"` numbers them by their order."""
    encoding: str | None = None
    """The encoding of a text file that is not UTF-8 and has no byte-order mark, such as cp1252."""
    delimiter: str | None = None
    """A CSV file's delimiter. The default is that of the header."""
    sheet: str | None = None
    """A workbook's sheet. It is needed if another sheet, even a hidden one, has the columns or rows as wide."""
    header_row: int | None = Field(default=None, ge=1, le=1000)
    """The number of the header's row in a CSV file or a sheet. All above it is skipped."""
    quoting: Literal["standard", "none"] | None = None
    """In a CSV file, whether quotes enclose cells, or are ordinary text. The default is `standard`, but refuses quotes
    that join what could be rows."""
    array: str | None = None
    """The key or dotted path of the rows, in a JSON object that holds several arrays."""
    format: Literal["traces"] | None = None
    """`traces` reads OTLP JSON or Langfuse's downloads, a case per trace. `path` may then be a glob or a folder."""
    since: Age | None = None
    """Only traces that began within this time, such as 24h."""
    sample: int | None = Field(default=None, ge=1)
    """Only this many traces, drawn by the suite's seed."""
    pages: Literal["all", "some"] = "all"
    """`some` says that the traces are meant to be only some pages of an API's list."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(source is not None for source in (self.path, self.rows, self.callable)) != 1:
            raise ValueError("give exactly one of path, rows, callable")
        if (self.format or self.since or self.sample or self.pages != "all") and not (self.format and self.path):
            raise ValueError("`since`, `sample` and `pages` go with `format: traces`, and that with a `path`")
        return self


def _dataset(value: Any) -> Any:
    if isinstance(value, str | Path):
        return {"path": str(value)}
    return {"rows": value} if isinstance(value, list | tuple) else value


def _system(value: Any) -> Any:
    return {"callable": value} if callable(value) or isinstance(value, str) else value


def _evaluator(value: Any) -> Any:
    name = getattr(value, "__name__", type(value).__name__)
    return {"type": "python", "criterion": name, "callable": value} if callable(value) else value


class Concurrency(Model):
    system: int = Field(default=8, ge=1, le=2048)
    """Calls to the system at once."""
    judge: int = Field(default=4, ge=1, le=2048)
    """Calls to judges and Python evaluators at once."""


class Quota(Model):
    """Checked before the first case. Calls are those to the system and to judges that the cache cannot answer."""

    cases_per_run: int | None = Field(default=None, ge=0)
    """The most cases in a run."""
    calls_per_run: int | None = Field(default=None, ge=0)
    """The most calls in a run."""
    calls_per_month: int | None = Field(default=None, ge=0)
    """The most calls of this suite in this store, per calendar month (UTC)."""


class Budget(Model):
    """When a run has spent this much on the system and judges together, it stops as PARTIAL."""

    tokens: float | None = Field(default=None, gt=0)
    """The most input and output tokens."""
    cost: float | None = Field(default=None, gt=0)
    """The most money, in the unit of `price` and `prices`."""


class Suite(Model):
    """Cases, a system, evaluators and rules."""

    version: Literal[1] = 1
    """The version of the suite format."""
    name: Annotated[str, Field(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f/%&<>]+$")]
    """The name under which runs, baselines and labels are stored."""
    dataset: Annotated[Dataset, BeforeValidator(_dataset, json_schema_input_type=str | list[dict[str, Any]] | Dataset)]
    """The cases: a path, a list of rows, or the settings of a dataset."""
    system: Annotated[System, BeforeValidator(_system, json_schema_input_type=str | System)]
    """What is evaluated: `module:function`, or the settings of a system."""
    evaluators: tuple[Annotated[AnyEvaluator, BeforeValidator(_evaluator)], ...] = Field(min_length=1)
    """How outputs are scored. Each measures one criterion."""
    metrics: tuple[Metric, ...] = ()
    """Metrics beyond each criterion's mean."""
    slices: tuple[SlicePath, ...] = ()
    """Paths in `metadata`, `input` or `expected`, or `group_id`. Every metric is also reported for each of their
    values."""
    gate: Annotated[Policy, BeforeValidator(lambda value: value, json_schema_input_type=str | Policy)] = Field(
        default_factory=Policy
    )
    """The policy or, in a suite file, the path of a file that holds it."""
    baseline: Name | None = None
    """The default for --baseline: `git:REF`, `variant:NAME`, last-allowed, a name from `baseline set`, or a run."""
    no_content: bool = False
    """Keep the content of cases out of all that a run prints, as --no-content does. The store still has it."""
    seed: int = 0
    """Seeds the order of the calls, and each case's own seed."""
    replicates: int = Field(default=1, ge=1, le=1000)
    """How many times the system is called for each case."""
    concurrency: Concurrency = Field(default_factory=Concurrency)
    """How many calls are made at once."""
    retry: Retry = Field(default_factory=Retry)
    """How long to wait between the attempts of a call."""
    quota: Quota = Field(default_factory=Quota)
    """Limits past which a run is refused."""
    budget: Budget = Field(default_factory=Budget)
    """Limits at which a run stops."""
    prices: dict[str, Price] = {}  # noqa: RUF012
    """The prices of the models that your own code calls, by the name in their replies. A date at the end of that name
    may be left out."""
    schedule: Schedule | None = None
    """When the suite runs, once it is served or deployed."""
    triggers: tuple[Trigger, ...] = ()
    """The events on which it runs, once it is served or deployed."""
    variants: dict[Name, dict[str, Any]] = Field(default={}, exclude=True, repr=False)
    """Overrides of `system`, by name. Under `grid`, lists of values, of which each combination is a variant."""

    _root: Path = PrivateAttr(default_factory=Path.cwd)
    _warnings: list[str] = PrivateAttr(default_factory=list)  # about how its file was read
    _file: Path | None = PrivateAttr(default=None)
    _policy_file: Path | None = PrivateAttr(default=None)
    _overridden: list[str] = PrivateAttr(default_factory=list)  # what was set from outside: version, config.KEY
    _declared_system: System | None = PrivateAttr(default=None)  # before a variant or such values changed it

    @model_validator(mode="after")
    def _recorded_trials(self) -> Self:
        if self.dataset.replicate and self.system.recorded is None:
            raise ValueError("dataset.replicate goes with a `recorded` system; for any other, set `replicates`")
        return self

    @property
    def file(self) -> Path | None:
        """Return the file that the suite was read from, or None if it was built in Python."""
        return self._file

    @property
    def root(self) -> Path:
        """Return the folder that paths and modules are relative to: the suite file's, or else the working directory."""
        return self._root

    def spec(self, fingerprints: dict[str, str] | None = None) -> Spec:
        """Return the suite's criteria, metrics, slices and policy as a `Spec`.

        `fingerprints` maps criteria to the hashes of their evaluators. Raise SuiteConflict if a metric's source, such
        as cost, cannot be measured in this suite.
        """
        criteria = tuple(each.describe((fingerprints or {}).get(each.criterion, "")) for each in self.evaluators)
        weighted = tuple(each.criterion for each in self.evaluators if "weight" in each.model_fields_set)
        weighted += tuple(each.id for each in self.metrics if "weight" in each.model_fields_set)
        directed = tuple(
            each.criterion for each in self.evaluators if each.states_direction and not each.lower_is_better
        )
        spec = Spec(criteria=criteria, metrics=self.metrics, slices=self.slices, weighted=weighted, directed=directed)
        spec = spec.under(self.gate)
        for i, metric in enumerate(self.metrics):
            if not spec.criterion(metric.source) and (lack := self._why_unmeasurable(metric.source)):
                raise SuiteConflict(("metrics", i, "source"), f"{metric.source} cannot be measured: {lack}")
        return spec

    def _why_unmeasurable(self, source: str) -> str | None:
        """Return why this suite can never report the measure `source`, such as "cost", or None if it can.

        A measure whose name starts with "judge_" needs a judge in the suite. The judges' cost also needs a `price` for
        the model of each built-in judge. For any other measure, the system's `cannot_measure` decides.
        """
        if not source.startswith("judge_"):
            return self.system.kind.cannot_measure(source)
        judges: list[Any] = [each for each in self.evaluators if each.judge]
        if not judges:
            return "the suite has no judge. A Python evaluator that is one says `judge: true`"
        asking = (judge for judge in judges if not judge.may_judge)  # a function's models are priced under `prices`
        unpriced = [judge.model for judge in asking if judge.price is None and source.endswith("cost")]
        return f"the model {unpriced[0]} has no `price`" if unpriced else None

    def check_fit(self) -> None:
        """Raise ConfigError if an evaluator needs retrieved passages, and the system retrieves none."""
        for each in self.evaluators:
            if each.needs_stages and not self.system.kind.has_stages:
                raise ConfigError("no_context", f"{each.criterion} needs a rag system, or else a `{each.needs_stages}`")
