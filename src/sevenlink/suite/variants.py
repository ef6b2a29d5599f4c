"""A suite's variants: named overrides of its system, or a grid of them."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator
from difflib import get_close_matches
from functools import reduce
from typing import Any

from pydantic import BaseModel, ValidationError

from sevenlink.core import limits
from sevenlink.core.concealing import conceal
from sevenlink.core.values import as_text
from sevenlink.errors import ConfigError, nearest
from sevenlink.records.spec import SuiteConflict
from sevenlink.suite.models import Suite
from sevenlink.systems import KINDS, System

GRID = "grid"

Keys = tuple[str, ...]
Override = list[tuple[Keys, Any]]  # values, each at its keys within `system`

_FIT_FOR_A_NAME = re.compile(r"[\w.:/+-]{1,40}")


def variants_of(suite: Suite) -> dict[str, Override]:
    """By name: the named ones, and then those of the grid."""
    axes = list(_axes(suite.variants.get(GRID, {}), (), ("variants", GRID)))
    named = {name: given for name, given in suite.variants.items() if name != GRID}
    if len(named) + (math.prod(len(values) for _, values in axes) if axes else 0) > limits.SYSTEMS:
        raise SuiteConflict(("variants",), f"there are more variants than the limit of {limits.SYSTEMS}")
    found = {name: [(tuple(key.split(".")), value) for key, value in given.items()] for name, given in named.items()}
    for name, override in _combinations(axes) if axes else ():
        if found.setdefault(name, override) is not override:
            raise SuiteConflict(("variants", GRID), f"two variants would be called {name!r}. Give each value once")
    return found


def as_variant(suite: Suite, name: str | None) -> Suite:
    """The suite with this variant's system. With no name, the suite as it is."""
    if name is None:
        return suite
    if name not in (known := variants_of(suite)):
        advice = nearest(name, known) if known else "It declares no `variants`."
        raise ConfigError("no_such_variant", f"{suite.name} has no variant {name!r}. {advice}")
    return _applied(suite, name, known[name])


def check_variants(suite: Suite) -> None:
    for name, override in variants_of(suite).items():
        _applied(suite, name, override)


def _applied(suite: Suite, name: str, override: Override) -> Suite:
    place, system = ("variants", name if name in suite.variants else GRID), _fields(suite.system)
    if kinds := {keys[0] for keys, _ in override} & KINDS.keys():  # one of another kind takes the place of the suite's
        system = {key: value for key, value in system.items() if key in kinds or key not in KINDS}
    for keys, value in override:
        system = _merged(system, _nested(keys, value))
    try:
        varied = suite.model_copy(update={"system": System.model_validate(system)})
    except ValidationError as invalid:
        raise SuiteConflict(place, _complaint(invalid)) from None
    if suite.dataset.replicate and varied.system.recorded is None:
        raise SuiteConflict(place, "dataset.replicate goes with a `recorded` system, and this one is not")
    ours, theirs = varied.system.chat, suite.system.chat
    if ours and theirs and ours.price and ours.price is theirs.price and ours.model != theirs.model:
        warning = f"Costs of {ours.model} are reckoned at the `price` of {theirs.model}. Give the variant its own."
        varied._warnings = [*suite._warnings, warning]
    declared = suite.system.config
    for key in (each for each in varied.system.config if each not in declared):
        if get_close_matches(key.lower(), [each.lower() for each in declared], 1, 0.8):
            warning = f"The variant sets config.{key}, which the suite does not declare. {nearest(key, declared)}"
            varied._warnings = [*varied._warnings, warning]
    return varied


def _complaint(invalid: ValidationError) -> str:
    error = min(invalid.errors(), key=lambda each: each["type"] != "extra_forbidden")
    key, message = ".".join(map(str, error["loc"])), error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        advice = nearest(key, System.model_fields) if len(error["loc"]) == 1 else ""
        return f"`system` has no key {key}. {advice}".strip()
    return f"{key}: {message}" if key else message


def _fields(model: BaseModel) -> dict[str, Any]:
    fields = type(model).model_fields
    return {fields[name].alias or name: value for name, value in model if name in model.model_fields_set}


def _nested(keys: Keys, value: Any) -> Any:
    return reduce(lambda inner, key: {key: inner}, reversed(keys), value)


def _merged(base: Any, given: Any) -> Any:
    """Mappings are merged key by key. Anything else replaces what was there."""
    if not (isinstance(given, dict) and isinstance(base, dict | BaseModel)):
        return given
    own = _fields(base) if isinstance(base, BaseModel) else base
    return own | {key: _merged(own.get(key), value) for key, value in given.items()}


def _axes(grid: dict[str, Any], above: Keys, place: Keys) -> Iterator[tuple[Keys, list[Any]]]:
    for key, values in grid.items():
        keys = (*above, key) if above else tuple(key.split("."))
        if isinstance(values, dict):
            yield from _axes(values, keys, (*place, key))
        elif isinstance(values, list | tuple) and values:
            yield keys, list(values)
        else:
            raise SuiteConflict((*place, key), "a grid takes a list of values here, such as [0, 0.7]")


def _combinations(axes: list[tuple[Keys, list[Any]]]) -> Iterator[tuple[str, Override]]:
    last_keys = Counter(keys[-1] for keys, _ in axes)

    def choices(keys: Keys, values: list[Any]) -> Iterator[tuple[str, tuple[Keys, Any]]]:
        key = keys[-1] if last_keys[keys[-1]] == 1 else ".".join(keys)
        for number, value in enumerate(values, 1):
            is_open = conceal(setting := _nested(keys, value)) == setting and "headers" not in keys
            text = "null" if value is None else value.__name__ if hasattr(value, "__name__") else as_text(value)
            yield f"{key}={text}" if is_open and _FIT_FOR_A_NAME.fullmatch(text) else f"{key}#{number}", (keys, value)

    for chosen in itertools.product(*(choices(*axis) for axis in axes)):
        yield ",".join(part for part, _ in chosen), [setting for _, setting in chosen]
