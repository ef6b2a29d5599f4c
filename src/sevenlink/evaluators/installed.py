"""Evaluators that installed packages add, by the entry point group `sevenlink.evaluators`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from pydantic import GetJsonSchemaHandler
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import PydanticOmit

from sevenlink.errors import ConfigError
from sevenlink.evaluators.function import FunctionEvaluator
from sevenlink.records.spec import Criterion
from sevenlink.usercode.code import Project

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

GROUP = "sevenlink.evaluators"


def entry_points() -> "EntryPoints":
    """It reads every package's metadata and imports none. Call it only for a type that is not built in."""
    from importlib import metadata

    return metadata.entry_points(group=GROUP)


class InstalledEvaluator(FunctionEvaluator):
    """A function that a package offers. Its `type` is the name of the entry point."""

    package: SkipJsonSchema[str | None] = None
    """Filled in for a run: the package's name and version. By it a bundle is read where the package is absent."""

    def _entry_point(self) -> tuple[str, str]:
        """The function as module:name, and its package."""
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
    """Puts the types that are installed now into the JSON Schema of suites, so that a misspelt one is still marked."""

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        if not (names := sorted(entry_points().names)):
            raise PydanticOmit
        return {"allOf": [handler(schema), {"properties": {"type": {"enum": names}}}]}
