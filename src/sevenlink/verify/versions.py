"""Reads a bundle's suite with each evaluator in the version that scored it."""

from collections.abc import Mapping
from types import GenericAlias
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, create_model

from sevenlink.evaluators import AnyEvaluator
from sevenlink.evaluators.earlier import as_of
from sevenlink.evidence.bundle import Bundle

_Suite = TypeVar("_Suite", bound=BaseModel)


class _Named(BaseModel):
    model_config = ConfigDict(defer_build=True)

    type: Any = None
    criterion: Any = None
    package: Any = None


class _Declared(BaseModel):
    model_config = ConfigDict(defer_build=True)

    evaluators: tuple[_Named, ...]


def stated_version(nodes: Mapping[str, Any], type_name: object, criterion: object) -> Any:
    """An evaluator's version, as the node that measured with it states it. None if no node did."""
    for node in (node for link, node in nodes.items() if link.endswith("measure")):
        configs = node.config.get("evaluators")  # an arm of a diagnosis has one evaluator, and does not name it
        for config in configs if isinstance(configs, list) else [node.config]:
            is_of_type = isinstance(config, dict) and config.get("setting type") == type_name
            if is_of_type and config.get("criterion", criterion) == criterion:
                return config.get("evaluator version")
    return None


def suite_as_scored(bundle: Bundle, path: str, model: type[_Suite], nodes: Mapping[str, Any]) -> _Suite:
    """An earlier version checks its own settings too, since today's may refuse them."""
    earlier = [
        None if each.package else as_of(each.type, stated_version(nodes, each.type, each.criterion))
        for each in bundle.parsed(path, _Declared).evaluators
    ]
    if any(earlier):
        classes: Any = GenericAlias(tuple, tuple(each or AnyEvaluator for each in earlier))
        model = create_model(model.__name__, __base__=model, evaluators=(classes, ...))
    return bundle.parsed(path, model)
