"""Evaluators as they were, with which `verify` scores the bundles that name their versions.

To correct an evaluator, copy what will change into a class here, list that class below, and
raise `version` in the original. A copy is never edited.
"""

from sevenlink.evaluators.base import Evaluator, type_names
from sevenlink.evaluators.earlier import classification_1, numeric_1, schema_1, text_1, version_2

EARLIER: list[type[Evaluator]] = [
    classification_1.Classification,
    text_1.ExactMatch,
    text_1.Contains,
    text_1.Regex,
    text_1.TokenF1,
    numeric_1.NumericMatch,
    schema_1.JsonSchema,
    version_2.Contains,
    version_2.Regex,
    version_2.NumericMatch,
    version_2.JsonSchema,
]


def as_of(type_name: object, version: object) -> type[Evaluator] | None:
    """The class that was this version of an evaluator, if it has been replaced."""
    return next((each for each in EARLIER if each.version == version and type_name in type_names(each)), None)
