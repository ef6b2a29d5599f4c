"""Refuse a `config` key that the system or an evaluator never reads, since setting it would have no effect."""

import inspect
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sevenlink.calls.stage import Stage, files_of
from sevenlink.core.display import clip
from sevenlink.core.values import ABSENT, dumps, lookup
from sevenlink.errors import ConfigError
from sevenlink.evaluators.function import FunctionEvaluator
from sevenlink.suite.models import Suite
from sevenlink.suite.variants import not_declared
from sevenlink.usercode.calling import arity
from sevenlink.usercode.code import split_reference
from sevenlink.usercode.config_keys import keys_read
from sevenlink.usercode.packages import read_source
from sevenlink.usercode.project import Project

_CHAT_SETTINGS = ("model", "temperature", "max_tokens")
# A template names one value as config.NAME, config["NAME"] or config.get("NAME"). Any other use may read them all.
_CONFIG_USE = re.compile(r"""\bconfig\b(?:(?:\.get\(|\[)\\?["']([^"'\\]+)|\.(?!(?:items|values|get)\()([\w-]+))?""")
_TEMPLATE = re.compile(r"\{[{%].*?[%}]\}", re.DOTALL)


def check_config_is_read(suite: Suite, project: Project, stages: Mapping[str, Stage]) -> None:
    """Raise ConfigError if the user set a config value that the system never reads.

    Otherwise a run with `--set model=new` could approve a model that it never called. The values that are checked are
    those set by a flag, a variant or a trigger. For a `chat` system, `config.model`, `config.temperature` and
    `config.max_tokens` are checked too, because they do not change the `chat` settings of the same names.

    ConfigError is raised in two more cases:
    - A trigger sets a key that has no default under `system.config`.
    - The suite declares no `config`, and a key is overridden that the code does not read as `config["KEY"]`.
    """
    system = suite.system
    overridden = [name.removeprefix("config.") for name in suite._overridden if name != "version"]
    if overridden and not (suite._declared_system or system).config:
        # Nothing is declared to hold a typo against, so only a key that the code cannot do without may be set.
        sources = (read_source(str(file)) for file in _python_files(suite, stages))
        required = {key for source in sources for key in source.config_keys}
        if unknown := set(overridden) - required:
            raise ConfigError("bad_parameter", not_declared(required, min(unknown)))
    like_settings = [name for name in _CHAT_SETTINGS if system.chat and name in system.config]
    by_events = [key for each in suite.triggers if isinstance(each.config_from, dict) for key in each.config_from]
    for key in by_events:
        if lookup(system.config, key) is ABSENT:
            raise ConfigError("bad_parameter", f"a trigger sets config.{key}. Give it a default under system.config.")
    keys = [*overridden, *suite._varied_config, *by_events, *like_settings]
    if not keys or (by_code := _keys_read_by_code(suite, project, stages)) is None:
        return
    texts = dumps(
        [system.model_dump(mode="json", exclude={"config"}), [list(stage.parts.values()) for stage in stages.values()]]
    )
    read = {quoted or dotted for each in _TEMPLATE.findall(texts) for quoted, dotted in _CONFIG_USE.findall(each)}
    unread = [key for key in keys if (read | by_code).isdisjoint(("", key, key.partition(".")[0]))]
    if not unread:
        return
    key = unread[0]
    if by_code:
        advice = f"The system's code reads only {clip(', '.join(sorted(by_code)), 200)}."
    elif system.callable or system.rag:
        advice = "Give the system's function a last parameter `config`, and read the key there."
    elif system.recorded:
        advice = "Recorded outputs were made without it."
    elif key in like_settings:
        advice = f"It does not change chat.{key}: edit that or set it in a variant, or use it in a template."
    else:
        advice = f"Write {{{{ config.{key} }}}} where it belongs."
    raise ConfigError("bad_parameter", f"nothing reads config.{key}, so it has no effect. {advice}")


def check_evaluators_read_config(suite: Suite, project: Project, scorers: Mapping[str, Stage]) -> None:
    """Raise ConfigError if an evaluator's `config` has a key that its function never reads.

    The function would use its default for the key that was meant. Evaluators may share settings, so a key also counts
    as read if another evaluator reads it and has the same value.
    """
    configured = [each for each in suite.evaluators if isinstance(each, FunctionEvaluator) and each.config]
    keys: dict[str, set[str]] = {}
    for each in configured:
        files = _python_files(suite, {each.criterion: scorers[each.criterion]})
        read = _keys_read_by(project.find(each.reference())[0], files, "config")
        keys[each.criterion] = set(each.config or ()) if read is None else read
    used = [item for each in configured for item in (each.config or {}).items() if item[0] in keys[each.criterion]]
    for each in (each for each in configured if not each.as_written):
        if unread := [key for key, value in (each.config or {}).items() if (key, value) not in used]:
            known = clip(", ".join(sorted(keys[each.criterion])), 200)
            raise ConfigError(
                "bad_parameter",
                f"{each.criterion} never reads config.{unread[0]}, so it has no effect. Its function reads "
                f"{f'only {known}' if known else 'no key'}. Correct the key, or remove it.",
            )


def _keys_read_by_code(suite: Suite, project: Project, stages: Mapping[str, Stage]) -> set[str] | None:
    """Return the keys of `config` that the system's functions can read, or None if they may read any."""
    system, rag, files = suite.system, suite.system.rag, _python_files(suite, stages)
    if system.python:
        takes_config = stages["system"].parts["arguments"] == "2"
        return keys_read(files, split_reference(str(system.callable))[1], 1) if takes_config else set()
    functions = filter(None, [rag.retrieve, rag.rerank, rag.generate] if rag else [system.callable])
    takes = ("input", "passages", "config") if rag else ("input", "config")
    loaded = (project.find(each)[0] if isinstance(each, str) else each for each in functions)
    keys: set[str] = set()
    for function in (each for each in loaded if arity(each, takes, 1) == len(takes)):
        read = _keys_read_by(function, files, len(takes) - 1 + inspect.ismethod(function))
        if read is None:
            return None
        keys |= read
    return keys


def _keys_read_by(function: Callable[..., Any], files: list[Path], place: int | str) -> set[str] | None:
    """Return the keys that a function can read from its parameter at `place`, or None if it may read any."""
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return None
    code = function.__code__
    return keys_read({*files, Path(code.co_filename).resolve()}, code.co_name, place, code.co_firstlineno)


def _python_files(suite: Suite, stages: Mapping[str, Stage]) -> list[Path]:
    return [(suite.root / name).resolve() for name in files_of(stages.values()) if name.endswith(".py")]
