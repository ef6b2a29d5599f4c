"""Overrides of a suite's system: named variants, grids of variants, and values that are set from outside the suite."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import reduce
from typing import Any

from pydantic import BaseModel, JsonValue, TypeAdapter, ValidationError

from sevenlink.core import limits
from sevenlink.core.concealing import conceal
from sevenlink.core.model import key_path, plain_problem
from sevenlink.core.references import REFERENCE
from sevenlink.core.secrets import MASK
from sevenlink.core.values import ABSENT, SWITCHES, as_text, dumps, lookup
from sevenlink.errors import ConfigError, nearest
from sevenlink.records.spec import SuiteConflict
from sevenlink.suite.models import Suite
from sevenlink.systems import KINDS, System

GRID = "grid"

Keys = tuple[str, ...]
Override = list[tuple[Keys, Any]]  # values, each at its keys within `system`

_FIT_FOR_A_NAME = re.compile(r"[\w.:/+-]{1,40}")


def variants_of(suite: Suite) -> dict[str, Override]:
    """Return the settings that each variant overrides, as (key path, value) pairs, by the variant's name.

    Named variants come first, and then one for each combination of the lists under `grid`. Raise SuiteConflict if there
    are too many, or if two would have the same name.
    """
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
    """Return the suite with the named variant's system, or the suite unchanged if `name` is None.

    Raise ConfigError if the suite has no such variant.
    """
    if name is None:
        return suite
    known = variants_of(suite)
    if name not in known:
        advice = nearest(name, known) if known else "It declares no `variants`."
        raise ConfigError("no_such_variant", f"{suite.name} has no variant {name!r}. {advice}")
    varied = _with_override(suite, name, known[name])
    varied._declared_system = suite._declared_system or suite.system
    return varied


def check_variants(suite: Suite) -> None:
    """Raise SuiteConflict if any variant would give an invalid system."""
    for name, override in variants_of(suite).items():
        _with_override(suite, name, override)


def _with_override(suite: Suite, name: str, override: Override) -> Suite:
    place, system = ("variants", name if name in suite.variants else GRID), _fields(suite.system)
    if kinds := {keys[0] for keys, _ in override} & KINDS.keys():  # a system of another kind replaces the suite's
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
        costs = {metric.id for metric in suite.metrics if metric.source == "cost"}
        if any(rule.metric in costs for rule in suite.gate.rules):
            raise SuiteConflict(place, warning)
        varied._warnings = [*suite._warnings, warning]
    declared, config = suite.system.config, varied.system.config
    for key, value in config.items():
        problem = _why_not_settable(declared, key, value, "config")
        if problem:
            raise SuiteConflict(place, problem)
    return varied


def _why_not_settable(declared: dict[str, Any], key: str, value: Any, place: str) -> str | None:
    """Return an error message if `value` may not be set for `key` in the config `declared`, or None if it may.

    The key must be in `declared`, and text may not replace a boolean. If an object replaces a declared object that is
    not empty, the same holds for each of its keys. `place` is the dotted path of `declared`, for the message.
    """
    if key not in declared:
        return not_declared(declared, key, place)
    if isinstance(declared[key], bool) and isinstance(value, str):
        return f"{place}.{key} is true or false in the suite, and code would take any text as true."
    if isinstance(declared[key], dict) and declared[key] and isinstance(value, dict):
        return next(
            filter(None, (_why_not_settable(declared[key], *each, f"{place}.{key}") for each in value.items())), None
        )
    return None


def not_declared(declared: Collection[str], key: str, place: str = "config") -> str:
    """Return the error message for setting a config key that the suite does not declare, suggesting a similar key."""
    advice = f"{nearest(key, declared)} " if declared else ""
    return f"the suite does not declare system.{place}.{key}. {advice}If it is meant, give it a default there."


def _complaint(invalid: ValidationError) -> str:
    error = min(invalid.errors(), key=lambda each: each["type"] != "extra_forbidden")
    key, message = key_path(error["loc"]), plain_problem(error)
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
    """Return `base` overridden by `given`. Mappings are merged key by key, and any other value replaces the old."""
    if not (isinstance(given, dict) and isinstance(base, dict | BaseModel)):
        return given
    own = _fields(base) if isinstance(base, BaseModel) else base
    return own | {key: _merged(own.get(key), value) for key, value in given.items()}


def differing_settings(ours: Any, theirs: Any, above: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """Yield (key path, value in `theirs`) for each setting in which two systems differ, descending into mappings.

    The value is ABSENT if `theirs` lacks the setting. `above` is the key path so far, for the recursion.
    """
    sides = [_fields(each) if isinstance(each, BaseModel) else each for each in (ours, theirs)]
    if all(isinstance(each, dict) for each in sides):
        for key in {**sides[0], **sides[1]}:
            unset = {} if key == "config" and not above else ABSENT
            yield from differing_settings(sides[0].get(key, unset), sides[1].get(key, unset), (*above, key))
    elif ours != theirs:
        yield above, theirs


def with_settings(system: System, settings: Override) -> System:
    """Return a copy of the system with each (key path, value) of `settings` set. A value of ABSENT removes the key.

    Raise ConfigError if the result is not a valid system.
    """

    def put(base: Any, keys: Keys, value: Any) -> Any:
        own = dict(_fields(base) if isinstance(base, BaseModel) else base)
        own[keys[0]] = put(own.get(keys[0], {}), keys[1:], value) if keys[1:] else value
        return {key: each for key, each in own.items() if each is not ABSENT}

    try:
        return System.model_validate(reduce(lambda base, setting: put(base, *setting), settings, system))
    except ValidationError as invalid:
        raise ConfigError("invalid_suite", _complaint(invalid)) from None


def _axes(grid: dict[str, Any], above: Keys, place: Keys) -> Iterator[tuple[Keys, list[Any]]]:
    """Yield each setting that a grid of variants varies, as its key path within `system` and its list of values.

    For the recursion into nested mappings, `above` is the key path so far, and `place` is the path in the suite file.
    Raise SuiteConflict for a value that is neither a mapping nor a list with at least one item.
    """
    for key, values in grid.items():
        keys = (*above, key) if above else tuple(key.split("."))
        if isinstance(values, dict):
            yield from _axes(values, keys, (*place, key))
        elif isinstance(values, list | tuple) and values:
            yield keys, list(values)
        else:
            raise SuiteConflict((*place, key), "a grid takes a list of values here, such as [0, 0.7]")


def _combinations(axes: list[tuple[Keys, list[Any]]]) -> Iterator[tuple[str, Override]]:
    """Yield a variant's name and its settings for each combination of a grid's values.

    `axes` holds each varied setting's key path and its values. A name looks like "model=small,temperature=0". A value
    that is secret, long or has unusual characters is named by its position in its list instead, as in "prompt#2".
    """
    last_keys = Counter(keys[-1] for keys, _ in axes)

    def choices(keys: Keys, values: list[Any]) -> Iterator[tuple[str, tuple[Keys, Any]]]:
        key = keys[-1] if last_keys[keys[-1]] == 1 else ".".join(keys)
        for number, value in enumerate(values, 1):
            setting = _nested(keys, value)
            is_open = conceal(setting) == setting and "headers" not in keys
            text = "null" if value is None else value.__name__ if hasattr(value, "__name__") else as_text(value)
            yield f"{key}={text}" if is_open and _FIT_FOR_A_NAME.fullmatch(text) else f"{key}#{number}", (keys, value)

    for chosen in itertools.product(*(choices(*axis) for axis in axes)):
        yield ",".join(part for part, _ in chosen), [setting for _, setting in chosen]


def overridden(suite: Suite, version: str | None, config: Mapping[str, Any] | None) -> Suite:
    """Return the suite with the system version and config values that a flag, an argument or an event has set.

    A key with dots, such as `retriever.top_k`, sets a value inside an object that the suite declares. Raise ConfigError
    for a value that cannot be set, such as one for an undeclared key. If the suite declares no config at all, the keys
    are not checked here.
    """
    if version is None and not config:
        return suite
    if version is not None and not (isinstance(version, str) and version.strip()):
        raise ConfigError("bad_parameter", f"system_version must be text that is not empty, not {version!r}")
    try:
        given = TypeAdapter(dict[str, JsonValue]).validate_python(config or {})
    except ValidationError:
        raise ConfigError("bad_parameter", "system_config must map names to values that JSON can hold") from None
    if REFERENCE.search(dumps(given)):
        raise ConfigError("bad_parameter", "config values that are set from outside the suite cannot use ${...}")
    if taken := {"version", "seed"} & set(given):
        raise ConfigError("bad_parameter", f"config.{min(taken)} is filled in for each call, and cannot be set")
    merged = suite.system.config or dict.fromkeys(given)  # runs/refusals.py checks the keys if the suite declares none
    for key, value in given.items():
        merged = _with_value(merged, key, value, "config")
    system = suite.system.model_copy(update={"version": version or suite.system.version, "config": merged})
    changed = suite.model_copy(update={"system": system})
    changed._declared_system = suite._declared_system or suite.system
    changed._overridden = [*(["version"] if version else []), *(f"config.{key}" for key in given)]
    return changed


def overridden_again(suite: Suite, names: list[str], stored: dict[str, Any]) -> Suite:
    """Return the suite with the same version and config overrides as an earlier run had.

    `names` lists what that run overrode, as "version" or "config.KEY", and `stored` is its stored system settings,
    which hold the values. Values that held credentials were not stored, so they are not applied.
    """
    config = stored.get("config", {})
    keys = [name.removeprefix("config.") for name in names if name != "version"]
    values = {key: config[key] if key in config else lookup(config, key) for key in keys}
    kept = {key: value for key, value in values.items() if value is not ABSENT and MASK not in dumps(value)}
    return overridden(suite, stored.get("version") if "version" in names else None, kept)


def _with_value(config: dict[str, Any], key: str, value: Any, place: str) -> dict[str, Any]:
    head, _, rest = key.partition(".")
    if key not in config and rest and isinstance(config.get(head), dict):
        return config | {head: _with_value(config[head], rest, value, f"{place}.{head}")}
    if isinstance(config.get(key), bool) and isinstance(value, str):
        value = SWITCHES.get(value.strip().lower(), value)
    is_off = isinstance(value, str) and SWITCHES.get(value.lower()) is False
    problem = _why_not_settable(config, key, value, place)
    if not problem and is_off and not isinstance(config[key], str):
        problem = f"{place}.{key} would be the text {value!r}, which code takes as true. Set it to false."
    if problem:
        raise ConfigError("bad_parameter", problem)
    return config | {key: value}
