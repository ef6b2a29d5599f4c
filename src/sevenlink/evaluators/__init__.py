"""Lists the evaluator types that a suite can name.

To add an evaluator, write its class in this package and list it in BUILT_IN. Installed packages add theirs through
entry points.
"""

import operator
from functools import reduce
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Discriminator, Field, Tag

from sevenlink.evaluators import (
    checks,
    classification,
    function,
    judge,
    numeric,
    regex,
    retrieval,
    schema,
    similarity,
    text,
    tools,
)
from sevenlink.evaluators.base import Evaluator, type_names
from sevenlink.evaluators.function import InstalledEvaluator, InstalledTypes, entry_points

BUILT_IN: tuple[type[Evaluator], ...] = (
    text.ExactMatch,
    text.Contains,
    regex.Regex,
    numeric.NumericMatch,
    schema.JsonSchema,
    text.TokenF1,
    similarity.Similarity,
    checks.Checks,
    classification.Classification,
    classification.Probability,
    function.PythonEvaluator,
    judge.RubricJudge,
    judge.GroundednessJudge,
    judge.PairwiseJudge,
    retrieval.Retrieval,
    retrieval.CitationValidity,
    tools.ToolCalls,
    tools.ToolOrder,
    tools.ForbiddenTools,
)

_BUILT_IN_TYPES = {name for each in BUILT_IN for name in type_names(each)}


def all_types() -> set[str]:
    """Return the name of every evaluator type, built in or offered by an installed package."""
    return _BUILT_IN_TYPES | entry_points().names


def _source(value: Any) -> str:
    """Return "installed" if an evaluator's settings are for a type from an installed package, and else "built-in".

    Pydantic picks the model by this tag. Settings with a `package` key, as a bundle stores them, count as installed
    even where that package is absent.
    """
    if not isinstance(value, dict) or not isinstance(name := value.get("type"), str):
        return "installed" if isinstance(value, InstalledEvaluator) else "built-in"
    is_installed = "package" in value or (name not in _BUILT_IN_TYPES and name in entry_points().names)
    return "installed" if is_installed else "built-in"


if TYPE_CHECKING:
    AnyEvaluator = Evaluator
else:
    AnyEvaluator = Annotated[
        Annotated[reduce(operator.or_, BUILT_IN), Field(discriminator="type"), Tag("built-in")]
        | Annotated[InstalledEvaluator, InstalledTypes(), Tag("installed")],
        Discriminator(_source),
    ]
