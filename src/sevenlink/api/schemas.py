"""The JSON Schema of suite files."""

from typing import Any

from sevenlink.suite.models import Suite


def suite_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Suite.model_json_schema()}
