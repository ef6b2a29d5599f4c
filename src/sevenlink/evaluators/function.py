"""Defines the evaluators that call a Python function, which is the user's own or comes from an installed package."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import Field, GetJsonSchemaHandler, JsonValue, PrivateAttr
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import PydanticOmit

from sevenlink.calls.stage import Answer, Args, CallError, Stage, Terms
from sevenlink.core.concealing import reference_digests, revealed, secrets_digest
from sevenlink.core.display import clip
from sevenlink.core.model import Age, DependsOn, Function, Inputs, Range
from sevenlink.core.secrets import redact
from sevenlink.core.values import dumps, loads, storable, texts_within
from sevenlink.errors import ConfigError
from sevenlink.evaluators.base import Evaluator, without_settings
from sevenlink.evaluators.parameters import FURTHER, IN_ORDER, Parameters, parameters_of
from sevenlink.evaluators.reading import find_passages, gathered, passage_text, required_passages
from sevenlink.evaluators.sought_texts import sought_in_output
from sevenlink.records.spec import Criterion
from sevenlink.usercode.calling import describe, invoke
from sevenlink.usercode.code import Code
from sevenlink.usercode.project import Project

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints


GROUP = "sevenlink.evaluators"  # the entry point group under which packages offer evaluators


class RunsCode(Evaluator):
    """The base class of evaluators that run the user's code. It has the settings for reusing their cached scores."""

    recomputable: ClassVar[bool] = False

    depends_on: DependsOn = Field(default_factory=DependsOn)
    """Further files and variables that belong to the function's fingerprint."""
    inputs: Inputs = Field(default_factory=Inputs)
    """The files and variables that must be unchanged for its scores to be reused. The default is all."""
    max_age: Age | None = None
    """Older scores are not reused. The default is 12h. Giving it allows reuse of code that is not self-contained."""
    declared_version: str | None = Field(default=None, alias="version")
    """Change it when the function changes unseen. Without one, a function object is called in every run."""
    timeout_s: float = Field(default=60, gt=0)
    """Seconds for each attempt."""

    def parts(self) -> dict[str, Any]:
        return without_settings(super().parts(), ("timeout_s", "depends_on", "inputs", "max_age", "judge", "further"))

    def code_stage(
        self, project: Project, call: Callable[..., Answer], code: Code, parts: dict[str, Any], config: Any = None
    ) -> Stage:
        """Return a `Stage` that runs `call`, with this evaluator's timeout and conditions for reusing cached scores.

        `code` describes the user's code that `call` runs. The stage's fingerprint is made of that code, `depends_on`
        and the named values in `parts`. `config` holds the settings that are passed to the code. Only a digest of the
        secrets in `config` is kept, as one of the conditions for reuse.

        Raise ConfigError if a pattern in `inputs.files` matches no file.
        """
        # This refuses a file pattern that matches nothing.
        project.matching(f"{self.criterion}'s inputs.files", self.inputs.files or ())
        parts = parts | code.parts | project.declared(self.depends_on)
        secrets = secrets_digest({"config": config})
        terms = Terms(self.criterion, self.max_age, self.inputs, self.declared_version is not None, secrets)
        return Stage(call, parts, timeout_s=self.timeout_s, paid=self.judge, code=code, terms=terms)


class FunctionEvaluator(RunsCode):
    """The base class of evaluators whose scores come from a function, whether the user's or an installed package's."""

    expected_optional: ClassVar[bool] = True
    may_judge: ClassVar[bool] = True

    config: dict[str, JsonValue] | None = None
    """Given to a parameter named `config`."""
    range: Range | None = None
    """The lowest and highest score. A mean of numbers has no interval without it."""
    declared_judge: bool = Field(default=False, alias="judge")
    """It is a judge, and gates only once validated. So is one that is seen to call a model, whatever this says."""
    context_field: str | None = None
    """Where `passages` are in the output or, failing that, the input. A `rag` system needs none."""
    further: SkipJsonSchema[tuple[str, ...]] = ()
    """Filled in for a run: which of passages, metadata and transcript the function takes. Labels show them too."""
    _sought: frozenset[str] = PrivateAttr(frozenset())  # the texts that the function looks for with `in output`

    @property
    def judge(self) -> bool:
        return self.declared_judge

    def reference(self) -> str | Callable[..., Any]:
        """Return the function to call, or its name as `module:function`."""
        raise NotImplementedError

    @property
    def bounds(self) -> tuple[float, float] | None:
        return self.range

    @property
    def parts_read(self) -> tuple[str, ...]:
        return "input", *("stages" if name == "passages" else name for name in self.further)

    @property
    def needs_stages(self) -> str | None:
        return "context_field" if "passages" in self.further and not self.context_field else None

    def reads(self, output: str, expected: str | None, input_json: str | None, stages: str | None) -> Args | None:
        if "passages" not in self.further:
            return super().reads(output, expected, input_json, None)
        found = find_passages(self.context_field, output, input_json, stages)
        job = super().reads(output, expected, input_json, dumps(found and [*map(passage_text, found)]))
        return job if job is None or len(self.further) > 1 else self.with_further(job, {})

    def with_further(self, job: Args, further: dict[str, str]) -> Args:
        return gathered(job, "passages" if "passages" in self.further else None, further)

    def inlined(self, project: Project) -> Self:
        reference = self.reference()
        function = project.find(reference)[0] if isinstance(reference, str) else reference
        names = parameters_of(function).names
        if self.context_field and "passages" not in names:
            raise ConfigError("bad_function", f"{self.criterion} has a `context_field`, but no parameter `passages`")
        filled = self.model_copy(update={"further": tuple(name for name in FURTHER if name in names)})
        filled._sought = sought_in_output(function, self.config)
        return filled

    def doubt(self, jobs: Iterator[Args]) -> str | None:
        """Return a message if the function seeks a text among the keys of an output, and only values ever hold it."""
        never_keys, in_values = set(self._sought), set[str]()
        for job in jobs if never_keys else ():
            if job[0].startswith("{"):
                output = loads(job[0])
                never_keys -= output.keys()
                if not never_keys:
                    break
                values = "\n".join(texts_within(output))
                in_values.update(each for each in never_keys if each in values)
        if never_keys.isdisjoint(in_values):
            return None
        return (
            f"{self.criterion} looks for a text with `in`, which sees only the keys of an output that is an object. "
            "No output has that key, but a value holds the text. Name the part to search with `field`."
        )

    def stage(self, project: Project) -> Stage:
        function, code = project.find(self.reference())
        by_place, by_name, defaults = parameters = parameters_of(function)
        if self.config is not None and "config" not in parameters.names:
            raise ConfigError("bad_function", f"{self.criterion} has a `config`, but no parameter of that name")
        config = dumps(revealed(self.config))

        def value(name: str, texts: dict[str, str], further: dict[str, Any]) -> Any:
            found = loads(texts[name]) if name in texts else further.get(name)
            if name == "passages":
                return required_passages(found, self.context_field)
            if found is not None or name == "output":
                return found
            return defaults.get(name, {} if name in ("metadata", "config") else None)

        def call(output: str, expected: str, given: str, context: str) -> Answer:
            texts = {"output": output, "expected": expected, "input": given, "config": config}
            further = loads(context) if context.startswith("{") else {}
            bound = (
                partial(function, **{name: value(name, texts, further) for name in by_name}) if by_name else function
            )
            try:
                placed = tuple(value(name, texts, further) for name in by_place)
                return self._answer(invoke(bound, placed, self.timeout_s))
            except AssertionError as error:
                worst = self.range[self.lower_is_better] if self.range else self.lower_is_better
                return self._answer((worst, describe(error)))._replace(code="ASSERTION_FAILED")

        return self.code_stage(project, call, code, self._parts(parameters), self.config)

    def _parts(self, parameters: Parameters) -> dict[str, Any]:
        parts = self.parts()
        if self.config is not None:  # as text, since the order of its keys can matter to the function
            parts["setting config"] = dumps(parts["setting config"])
            parts |= reference_digests(self.config)
        if self.lower_is_better:  # it decides the score of a failed assertion
            parts["worst score"] = "highest"
        # Stores of format 1 hold scores for which such functions got other arguments. This entry prevents their reuse.
        if set(parameters.names) - set(IN_ORDER) or parameters.defaults.get("expected") is not None:
            parts["parameters"] = list(parameters.names)
        return parts

    def _answer(self, returned: Any) -> Answer:
        """Turn what the function returned, a score or a pair of score and reason, into an `Answer`.

        The reason is shortened and its secrets are removed. Raise CallError unless the score is True, False or a finite
        number, within `range` if that is set. The start of the reason serves as the reason code. Only True or False,
        with no `range` set, gives a verdict of pass or fail.
        """
        value, why = returned if isinstance(returned, tuple) and len(returned) == 2 else (returned, None)
        value = value.item() if getattr(value, "shape", None) == () else value  # a NumPy scalar
        reason = storable(clip(redact(str(why)), 1000)) if why else None
        if value is None:
            raise CallError("no_score", f"the evaluator returned None{f': {reason}' if reason else ''}")
        if not isinstance(value, Real):
            raise CallError(
                "not_a_score", f"the evaluator returned a {type(value).__name__}, not True, False or a number"
            )
        score = float(value)
        if not math.isfinite(score):
            raise CallError("not_a_number" if math.isnan(score) else "infinite", f"the evaluator returned {score}")
        if self.range and not self.range[0] <= score <= self.range[1]:
            raise CallError("out_of_range", f"the evaluator returned {score:g}, outside its range {list(self.range)}")
        passed = value if isinstance(value, bool) and not self.range else None
        return Answer(reason, score, passed, reason and clip(reason, 60))


class PythonEvaluator(FunctionEvaluator):
    """Scores each output by calling the user's Python function.

    The function takes any of `input`, `output`, `expected`, `passages`, `metadata`, `transcript` and `config`. It
    returns True or False, a number, or a pair of that and a reason.
    """

    type: Literal["python"]
    callable: Function
    """`module:function`, or a path from the suite's folder, such as `../shared/checks.py:polite`."""

    def reference(self) -> str | Callable[..., Any]:
        return self.callable

    @property
    def origin(self) -> str:
        return "a Python evaluator"


# Evaluators from installed packages


def entry_points() -> "EntryPoints":
    """Return the entry points of the evaluators that installed packages offer.

    This imports no package but reads the metadata of all, so call it only for a type that is not built in.
    """
    from importlib import metadata

    return metadata.entry_points(group=GROUP)


class InstalledEvaluator(FunctionEvaluator):
    """An evaluator whose scoring function comes from an installed package. Its `type` names the entry point."""

    package: SkipJsonSchema[str | None] = None
    """Filled in for a run: the package's name and version. By it a bundle is read where the package is absent."""

    def _entry_point(self) -> tuple[str, str]:
        """Return the scoring function's `module:name`, and its package's name and version as one string.

        Raise ConfigError unless exactly one installed package offers this evaluator type.
        """
        found = {
            (f"{each.module}:{each.attr or ''}", f"{each.dist.name} {each.dist.version}" if each.dist else "unknown")
            for each in entry_points().select(name=self.type)
        }
        if len(found) != 1:
            offered = f"several do: {', '.join(sorted(package for _, package in found))}" if found else "none does"
            raise ConfigError(
                "bad_entry_point", f"one installed package must offer the evaluator {self.type!r}, and {offered}"
            )
        return found.pop()

    def reference(self) -> str | Callable[..., Any]:
        return self._entry_point()[0]

    def inlined(self, project: Project) -> Self:
        return super().inlined(project).model_copy(update={"package": self._entry_point()[1]})

    def describe(self, fingerprint: str) -> Criterion:
        return super().describe(fingerprint).model_copy(update={"installed": True})

    @property
    def origin(self) -> str:
        return f"the package {self.package}"


class InstalledTypes:
    """Adds the installed evaluator types to the JSON Schema of suites, so that editors still flag a misspelt type."""

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        if not (names := sorted(entry_points().names)):
            raise PydanticOmit
        return {"allOf": [handler(schema), {"properties": {"type": {"enum": names}}}]}
