"""Defines `Model`, the base class of all settings that users write in a suite, and the field types that they share."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator, WithJsonSchema

from sevenlink.core.concealing import conceal
from sevenlink.core.values import parse_python, seconds


def descriptions(model: type[BaseModel]) -> dict[str, str]:
    """Return the docstring under each field of a model, by field name.

    This is done on demand, because Pydantic's own option would parse the source at every start.
    """
    found: dict[str, str] = {}
    for each in reversed(model.__mro__):
        if each.__module__.startswith("sevenlink."):
            (definition,) = parse_python(textwrap.dedent(inspect.getsource(each))).body
            for pair in pairwise(ast.iter_child_nodes(definition)):
                match pair:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                        found[name] = inspect.cleandoc(text)
    return {name: text for name, text in found.items() if name in model.model_fields}


def _describe(schema: dict[str, Any], model: type[BaseModel]) -> None:
    for name, text in descriptions(model).items():
        schema.get("properties", {}).get(model.model_fields[name].alias or name, {}).setdefault("description", text)


class Model(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        json_schema_extra=_describe,
        defer_build=True,
    )

    def settings(self, *, exclude: set[str] | None = None) -> dict[str, Any]:
        """Return the settings as JSON values with secrets hidden, ready to be stored, without the fields in `exclude`.

        Values that equal their default are left out, so that adding an option to Sevenlink invalidates no cache.
        """
        declared: dict[str, Any] = conceal(
            self.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude=exclude)
        )
        return declared


def _function(value: Any) -> Any:
    if callable(value) or (isinstance(value, str) and value.count(":") == 1 and all(value.split(":"))):
        return value
    raise ValueError(f"{value!r} does not name a function; write it as module:function")


def _function_name(value: Any) -> str:
    return value if isinstance(value, str) else f"<{getattr(value, '__name__', type(value).__name__)}>:python"


def _age(value: str) -> str:
    seconds(value)
    return value


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError("a range is [lowest, highest]")
    return bounds


Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]+$")]
Age = Annotated[str, AfterValidator(_age), WithJsonSchema({"type": ["string", "number"]})]
Range = Annotated[tuple[float, float], AfterValidator(_ascending)]
Function = Annotated[
    str | Callable[..., Any],
    PlainValidator(_function),
    PlainSerializer(_function_name),
    WithJsonSchema({"type": "string", "pattern": "^.+:.+$"}),  # ${NAME:-default} has a colon too
]


class DependsOn(Model):
    """Further files and environment variables that count towards the fingerprint.

    Changing one of them makes the system or the evaluator count as a different one.
    """

    files: tuple[str, ...] = ()
    """Files, folders or glob patterns, such as those outside the project that native code reads."""
    env: tuple[str, ...] = ()
    """Environment variables. Only digests of their values are stored."""


class Inputs(Model):
    """Limits which files and environment variables must be unchanged for results to be reused.

    Anything that Python was seen to read always counts.
    """

    files: tuple[str, ...] | None = None
    """Files, folders or glob patterns, from the suite's folder. Without it, every file of the project counts."""
    env: tuple[str, ...] | None = None
    """Names of environment variables, in which `*` matches anything. Without it, every variable counts."""


class Price(Model):
    """The price of a model's tokens, in money per million."""

    input: float = Field(ge=0)
    """The price of a million input tokens."""
    output: float = Field(ge=0)
    """The price of a million output tokens."""

    def of(self, input_tokens: int | None, output_tokens: int | None) -> float | None:
        """Return the cost of these tokens, or None if either count is unknown."""
        if input_tokens is None or output_tokens is None:
            return None
        return (input_tokens * self.input + output_tokens * self.output) / 1e6


def key_path(place: Sequence[str | int]) -> str:
    """Write the place of a value among settings as messages show it, such as `evaluators[0].type`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")


def plain_problem(error: Mapping[str, Any]) -> str:
    """Return the message of one of pydantic's validation errors, without pydantic's own opening words."""
    return str(error["msg"]).removeprefix("Value error, ").replace("Input should", "it should")
