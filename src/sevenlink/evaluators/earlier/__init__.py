"""Evaluators as they were, with which `verify` scores the bundles that name their versions.

To correct an evaluator, copy its class and the helpers that will change into a file here, list the copy below, and
raise `version` in the original. A copy is never edited.
"""

from sevenlink.evaluators.base import Evaluator, type_names

EARLIER: list[type[Evaluator]] = []


def as_of(type_name: object, version: object) -> type[Evaluator] | None:
    """The class that was this version of an evaluator, if it has been replaced."""
    return next((each for each in EARLIER if each.version == version and type_name in type_names(each)), None)
