"""Evaluators as they were, with which `verify` scores the bundles that name their versions.

To correct an evaluator, copy what will change into a class here, list that class below, and
raise `version` in the original. A copy is never edited.
"""

from sevenlink.evaluators.base import Evaluator, type_names
from sevenlink.evaluators.earlier import version_1, version_2

EARLIER: list[type[Evaluator]] = [
    version_1.Classification,
    version_1.ExactMatch,
    version_1.Contains,
    version_1.Regex,
    version_1.TokenF1,
    version_1.NumericMatch,
    version_1.JsonSchema,
    version_1.ForbiddenTools,
    version_2.Contains,
    version_2.Regex,
    version_2.NumericMatch,
    version_2.JsonSchema,
]


def as_of(type_name: object, version: object) -> type[Evaluator] | None:
    """The class that was this version of an evaluator, if it has been replaced."""
    return next((each for each in EARLIER if each.version == version and type_name in type_names(each)), None)
