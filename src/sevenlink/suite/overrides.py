"""The system's version and config values, as a flag, an argument or an event sets them from outside the suite."""

from collections.abc import Mapping
from typing import Any

from pydantic import JsonValue, TypeAdapter, ValidationError

from sevenlink.core.secrets import MASK, REFERENCE
from sevenlink.core.values import ABSENT, SWITCHES, dumps, lookup
from sevenlink.errors import ConfigError, nearest
from sevenlink.suite.models import Suite


def overridden(suite: Suite, version: str | None, config: Mapping[str, Any] | None) -> Suite:
    """A key with dots, such as `retriever.top_k`, sets a value inside an object that the suite declares."""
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
    merged, warnings = suite.system.config, list[str]()
    for key, value in given.items():
        merged = _with_value(merged, key, value, "config", warnings)
    system = suite.system.model_copy(update={"version": version or suite.system.version, "config": merged})
    changed = suite.model_copy(update={"system": system})
    changed._warnings = [*suite._warnings, *(warnings if suite.system.config else ())]
    changed._overridden = [*(["version"] if version else []), *(f"config.{key}" for key in given)]
    return changed


def overridden_again(suite: Suite, names: list[str], stored: dict[str, Any]) -> Suite:
    """With what was set from outside in an earlier run, from its `stored` system. Credentials were not stored."""
    config = stored.get("config", {})
    keys = [name.removeprefix("config.") for name in names if name != "version"]
    values = {key: config[key] if key in config else lookup(config, key) for key in keys}
    kept = {key: value for key, value in values.items() if value is not ABSENT and MASK not in dumps(value)}
    return overridden(suite, stored.get("version") if "version" in names else None, kept)


def _with_value(config: dict[str, Any], key: str, value: Any, place: str, warnings: list[str]) -> dict[str, Any]:
    head, _, rest = key.partition(".")
    if key not in config and rest and isinstance(config.get(head), dict):
        return config | {head: _with_value(config[head], rest, value, f"{place}.{head}", warnings)}
    if key not in config:
        warnings.append(
            f"{place}.{key} was set from outside, and the suite does not declare it. {nearest(key, config)}"
        )
    if isinstance(config.get(key), bool) and isinstance(value, str):  # any text would be true to most code
        value = SWITCHES.get(value.strip().lower(), value)
        if isinstance(value, str):
            warnings.append(f"{place}.{key} is true or false in the suite, and was set to text from outside.")
    return config | {key: value}
