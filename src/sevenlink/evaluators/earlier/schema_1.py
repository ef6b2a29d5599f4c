"""Version 1 of json_schema."""

import json
from typing import Any, Literal, Self

from pydantic import Field, JsonValue, model_validator

from sevenlink.calls.stage import Answer, Stage
from sevenlink.core.values import clip, digest, loads
from sevenlink.errors import ConfigError
from sevenlink.evaluators.base import PASSED, Evaluator, failed
from sevenlink.usercode.code import Project


class JsonSchema(Evaluator):
    """A text output is parsed as JSON first, unless the schema asks for a string."""

    type: Literal["json_schema"]
    json_schema: dict[str, JsonValue] | None = Field(default=None, alias="schema")
    schema_file: str | None = None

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
            return self.model_copy(
                update={"json_schema": json.loads(project.read(self.schema_file)), "schema_file": None}
            )
        except ValueError as error:
            raise ConfigError("bad_schema", f"{self.schema_file} is not JSON: {error}") from None

    def stage(self, project: Project) -> Stage:
        import jsonschema
        from referencing import Registry

        schema: Any = self.json_schema
        try:
            dialect = jsonschema.validators.validator_for(schema)
            dialect.check_schema(schema)
        except (jsonschema.SchemaError, TypeError) as error:
            raise ConfigError(
                "bad_schema", f"{self.criterion}: not a JSON Schema: {str(error).splitlines()[0]}"
            ) from None
        validator = dialect(schema, registry=Registry())  # an empty registry, so that no $ref is fetched

        def call(output_json: str, *_: str) -> Answer:
            output = loads(output_json)
            if isinstance(output, str) and schema.get("type") != "string":
                try:
                    output = json.loads(output)
                except ValueError:
                    return PASSED if validator.is_valid(output) else failed("NOT_JSON", "the output is not JSON")
            if error := jsonschema.exceptions.best_match(validator.iter_errors(output)):
                return failed("SCHEMA_VIOLATION", f"{error.json_path}: {clip(error.message, 200)}")
            return PASSED

        return Stage(call, self.parts() | {"setting schema": digest(schema)})
