"""Defines the `json_schema` evaluator, which checks the output, or the JSON text in it, against a schema."""

import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, JsonValue, model_validator

from sevenlink.calls.stage import Answer, Args, Stage
from sevenlink.core.display import clip
from sevenlink.core.values import digest, loads
from sevenlink.errors import ConfigError, nearest
from sevenlink.evaluators.base import PASSED, Evaluator, failed, quoted
from sevenlink.readers.parts import json_within
from sevenlink.usercode.project import Project

_FENCED = re.compile(r"\s*```[A-Za-z]*(.*)```\s*", re.DOTALL)
_OF_OBJECTS = {"properties", "required"}
_GIVING_A_TYPE = {"type", "enum", "const", "$ref", "allOf", "anyOf", "oneOf"}


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{clip(text, 20)} is not a finite number")
    return number


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {quoted(key)} is given twice")
        found[key] = value
    return found


def _parse(text: str) -> Any:
    """Parse JSON strictly, refusing non-finite numbers and repeated keys.

    By default Python accepts NaN, which passes every bound, and keeps only the last value of a repeated key.
    """
    try:
        return json.loads(text, parse_constant=_finite, parse_float=_finite, object_pairs_hook=_object)
    except RecursionError:
        raise ValueError("it nests too deeply") from None


class JsonSchema(Evaluator):
    """Passes if the output fits a JSON Schema. Text is parsed as JSON first, unless the schema asks for a string."""

    version: ClassVar[int] = 3
    checks_formats: ClassVar[bool] = True

    type: Literal["json_schema"]
    json_schema: dict[str, JsonValue] | bool | None = Field(default=None, alias="schema")
    """The schema. Without `$schema`, it is read as draft 2020-12."""
    schema_file: str | None = None
    """A JSON file that holds the schema."""
    allow_fence: bool = False
    """Accept JSON in a Markdown code fence, with nothing around it."""

    @model_validator(mode="after")
    def _one_schema(self) -> Self:
        if (self.json_schema is None) == (self.schema_file is None):
            raise ValueError("give either schema or schema_file")
        return self

    @property
    def needs_expected(self) -> bool:
        return False

    def inlined(self, project: Project) -> Self:
        if self.schema_file is None:
            return self
        try:
            schema = _parse(project.read(self.schema_file))
        except ValueError as error:
            raise ConfigError("bad_schema", f"{self.schema_file} is not JSON: {error}") from None
        if not isinstance(schema, dict | bool):
            raise ConfigError("bad_schema", f"{self.schema_file} is not a JSON Schema, which is an object")
        return self.model_copy(update={"json_schema": schema, "schema_file": None})

    def mistyped(self) -> str | None:
        from sevenlink.evaluators.schema_checks import ANNOTATIONS, CHECKER, formats_in, stray_key

        if key := stray_key(self.json_schema):
            return f"{self.criterion} ignores {quoted(key)}, which is no keyword. Properties go under `properties`."
        unchecked = formats_in(self.json_schema) - CHECKER.checkers.keys() - ANNOTATIONS
        if not unchecked:
            return None
        name = min(unchecked)
        advice = f"{nearest(name, CHECKER.checkers)} A `pattern` can check any other."
        return f"{self.criterion} cannot check the format {name!r}. {advice}"

    def doubt(self, jobs: Iterator[Args]) -> str | None:
        return self.doubt_and_slip(lambda: jobs)[0]

    def doubt_and_slip(self, jobs: Callable[[], Iterator[Args]]) -> tuple[str | None, str | None]:
        from sevenlink.evaluators.schema_coverage import Coverage

        keywords = set(self.json_schema) if isinstance(self.json_schema, dict) else set()
        must_be_object = keywords & _OF_OBJECTS and not keywords & _GIVING_A_TYPE
        coverage = Coverage(self.json_schema)
        for output in self._outputs(jobs()):
            if must_be_object and not isinstance(output, dict | str):
                return f"An output is no object, which {self.criterion} allows. Add `type: object` to its schema.", None
            if coverage.unchecked:
                coverage.add(output)
            elif not must_be_object:
                break
        name = coverage.misplaced()
        if name is None:
            return None, None
        elsewhere = "the outputs spell differently or have at another depth"
        doubt = f"{self.criterion} never checks a property, which {elsewhere}. Correct it under `properties`."
        return doubt, f"{self.criterion} has the property {quoted(name)}, which {elsewhere}."

    def _outputs(self, jobs: Iterator[Args]) -> Iterator[Any]:
        """Yield each output, parsed if it is text that holds JSON."""
        for output in (loads(job[0]) for job in jobs):
            fenced = _FENCED.fullmatch(output) if self.allow_fence and isinstance(output, str) else None
            yield json_within(fenced[1] if fenced else output)

    def stage(self, project: Project) -> Stage:
        from jsonschema.exceptions import best_match

        from sevenlink.evaluators.schema_checks import CHECKER, asks_for_text, validator_of

        schema: Any = self.json_schema
        try:
            validator, takes_text = validator_of(schema), asks_for_text(schema)
        except (ValueError, TypeError) as error:
            raise ConfigError("bad_schema", f"{self.criterion}: not a JSON Schema: {clip(str(error), 300)}") from None
        if self.checks_formats:
            validator = validator.evolve(format_checker=CHECKER)
        only_text = takes_text and schema.get("type") == "string"

        def call(output_json: str, *_: str) -> Answer:
            output = loads(output_json)
            if isinstance(output, str) and not only_text:
                fenced = _FENCED.fullmatch(output)
                try:
                    output = _parse(fenced[1] if fenced and self.allow_fence else output)
                except ValueError as error:
                    if fenced and not self.allow_fence and not takes_text:
                        return failed("NOT_JSON", "the output is in a code fence; `allow_fence: true` accepts that")
                    if not takes_text:
                        return failed("NOT_JSON", f"the output is not JSON: {clip(str(error), 200)}")
            if violation := best_match(validator.iter_errors(output)):
                return failed("SCHEMA_VIOLATION", f"{violation.json_path}: {clip(violation.message, 200)}")
            return PASSED

        return Stage(call, self.parts() | {"setting schema": digest(schema)})
