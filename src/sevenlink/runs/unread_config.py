"""Refuse a `config` key that the system or an evaluator never reads, since setting it would have no effect."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from sevenlink.calls.stage import Stage, files_of
from sevenlink.core.display import clip
from sevenlink.core.values import ABSENT, dumps, lookup
from sevenlink.errors import ConfigError, nearest
from sevenlink.evaluators.function import FunctionEvaluator
from sevenlink.records.where import is_near_miss
from sevenlink.runs.changed_files import text_of
from sevenlink.suite.models import Suite
from sevenlink.suite.variants import not_declared
from sevenlink.systems import FILLED_PER_CALL, FILLED_PER_TURN
from sevenlink.usercode.calling import arity
from sevenlink.usercode.code import split_reference
from sevenlink.usercode.config_keys import Keys, Reading, is_within, keys_read
from sevenlink.usercode.packages import read_source
from sevenlink.usercode.project import Project

_CHAT_SETTINGS = ("model", "temperature", "max_tokens")
_MODEL_SETTINGS = (  # but not `model`, which is nearly `mode` and `models`
    *("temperature", "max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens"),
    *("frequency_penalty", "presence_penalty", "reasoning_effort", "response_format", "stop_sequences", "tool_choice"),
)
_FILLED_IN = {(key,) for key in (*FILLED_PER_CALL, *FILLED_PER_TURN)}
# A template names one value as config.NAME.NAME, config["NAME"] or config.get("NAME"). Any other use may read them all.
_CONFIG_USE = re.compile(
    r"""\bconfig\b(?:(?:\.get\(|\[)\\?["']([^"'\\]+)|((?:\.(?!(?:items|keys|values|get)\()[\w-]+)+))?"""
)
_TEMPLATE = re.compile(r"\{[{%].*?[%}]\}", re.DOTALL)
# A key, a parameter or a field, as Python writes it.
_SETTING_NAME = re.compile(r"""(?<![\w.-])[a-z]\w+(?=: | ?=)|(?<=["'])[a-z]\w+(?=["'])""")


def check_config_is_read(suite: Suite, project: Project, stages: Mapping[str, Stage]) -> None:
    """Raise ConfigError if the user set a config value that the system never reads, or misspelt any key of `config`.

    Otherwise a run with `--set model=new` could approve a model that it never called. The values that must be read are
    those set by a flag, a variant or a trigger. For a `chat` system, `config.model`, `config.temperature` and
    `config.max_tokens` must be too, because they do not change the `chat` settings of the same names.

    ConfigError is raised in two more cases:
    - A trigger sets a key that has no default under `system.config`.
    - The suite declares no `config`, and a key is overridden that the code does not read as `config["KEY"]`.
    """
    system, files = suite.system, _python_files(suite, stages)
    declared = dict(_entries((suite._declared_system or system).config))
    overridden = [name.removeprefix("config.") for name in suite._overridden if name != "version"]
    if overridden and not declared:
        # Nothing is declared to hold a typo against, so only a key that the code cannot do without may be set.
        required = {key for file in files for key in read_source(str(file)).config_keys}
        if unknown := set(overridden) - required:
            raise ConfigError("bad_parameter", not_declared(required, min(unknown)))
    like_settings = [name for name in _CHAT_SETTINGS if system.chat and name in system.config]
    by_events = [key for each in suite.triggers if isinstance(each.config_from, dict) for key in each.config_from]
    for key in by_events:
        if lookup(system.config, key) is ABSENT:
            raise ConfigError("bad_parameter", f"a trigger sets config.{key}. Give it a default under system.config.")
    if not system.config:
        return
    by_code = read_by_code(suite, project, stages)
    reading = by_code | _read_by_templates(suite, stages)
    if not (system.as_written or project.earlier):  # an earlier commit runs as it was
        _check_spelling("system", system.config, reading, files)
    named = {*overridden, *by_events, *like_settings}
    for keys, value in _entries(system.config):
        if (".".join(keys) in named or value != declared.get(keys, ABSENT)) and not reading.may_read(keys):
            key = ".".join(keys)
            if by_code.named:
                advice = f"The system's code reads only {_listed(by_code)}."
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
    files = {each.criterion: _python_files(suite, {each.criterion: scorers[each.criterion]}) for each in configured}
    readings = [
        (each, _read_by(project.find(each.reference())[0], files[each.criterion], each.config, "config"))
        for each in configured
    ]
    used = [entry for each, reading in readings for entry in _entries(each.config) if reading.may_read(entry[0])]
    for each, reading in (pair for pair in readings if not pair[0].as_written):
        for keys, value in _entries(each.config):
            if (keys, value) not in used:
                raise ConfigError(
                    "bad_parameter",
                    f"{each.criterion} never reads config.{'.'.join(keys)}, so it has no effect. Its function reads "
                    f"{f'only {_listed(reading)}' if reading.named else 'no key'}. Correct the key, or remove it.",
                )
        _check_spelling(each.criterion, each.config, reading, files[each.criterion])


def _entries(config: Any, above: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """Yield the keys and the value of each entry of a mapping, and of the mappings within it."""
    for key, value in config.items() if isinstance(config, dict) else ():
        yield (*above, key), value
        yield from _entries(value, (*above, key))


def _listed(reading: Reading) -> str:
    return clip(", ".join(sorted(map(".".join, reading.named))), 200)


def _check_spelling(owner: str, config: Any, reading: Reading, files: list[Path]) -> None:
    """Raise ConfigError if `config` has a key that the code does not name, in place of a nearly equal one that it does.

    Within a mapping that is handed on, a name counts wherever it stands in `files`, and so do a model's usual settings.
    A key that is like none of them is accepted, since it may be meant for a service.
    """
    given = dict(_entries(config))
    unnamed = sorted(given.keys() - reading.named)
    settings = (keys for keys in unnamed if not (isinstance(given[keys], dict) or is_within(keys, reading.tables)))
    handed_on = {keys for keys in settings if is_within(keys, reading.handed_on)}
    code = "\n".join(map(text_of, files)) if handed_on else ""
    in_code = {*_SETTING_NAME.findall(code), *_MODEL_SETTINGS}
    for keys in unnamed:
        if meant := [] if reading.may_read(keys) else _in_place_of(keys, reading.named - given.keys()):
            raise ConfigError(
                "bad_parameter",
                f"{owner} never reads config.{'.'.join(keys)}, and looks in vain for config.{min(meant)}. "
                f"If it is meant so, give {owner} `as_written: true`.",
            )
        names = {each[-1] for each in reading.named if each[:-1] == keys[:-1]}
        names |= in_code if keys in handed_on and keys[-1] not in in_code else set()
        if meant := [name for name in names if (*keys[:-1], name) not in given and is_near_miss(keys[-1], name)]:
            raise ConfigError(
                "bad_parameter",
                f"{owner} never reads config.{'.'.join(keys)} by that name. {nearest(keys[-1], meant)} "
                f"If it is meant so, give {owner} `as_written: true`.",
            )


def _in_place_of(keys: Keys, absent: set[Keys]) -> list[str]:
    """Return the `absent` keys that an unread one may be meant for: at another depth, or with a word more or less."""
    words = set(keys[-1].split("_"))
    theirs = ((each, set(each[-1].split("_"))) for each in absent - _FILLED_IN)
    return [".".join(each) for each, other in theirs if words <= other or other <= words]


def _read_by_templates(suite: Suite, stages: Mapping[str, Stage]) -> Reading:
    settings = suite.system.model_dump(mode="json", exclude={"config"})
    texts, reading = dumps([settings, [list(stage.parts.values()) for stage in stages.values()]]), Reading()
    for quoted, dotted in (use for each in _TEMPLATE.findall(texts) for use in _CONFIG_USE.findall(each)):
        keys = (quoted,) if quoted else tuple(dotted.split(".")[1:])
        reading.named.update(keys[: length + 1] for length in range(len(keys)))
        reading.tables.update([keys, (".".join(keys),)])  # a key may have dots of its own
    return reading


def read_by_code(suite: Suite, project: Project, stages: Mapping[str, Stage]) -> Reading:
    """Return how the system's functions read `config`."""
    system, rag, files, reading = suite.system, suite.system.rag, _python_files(suite, stages), Reading()
    if system.python:
        takes_config = stages["system"].parts["arguments"] == "2"
        return keys_read(files, system.config, split_reference(str(system.callable))[1], 1) if takes_config else reading
    functions = filter(None, [rag.retrieve, rag.rerank, rag.generate] if rag else [system.callable])
    takes = ("input", "passages", "config") if rag else ("input", "config")
    loaded = (project.find(each)[0] if isinstance(each, str) else each for each in functions)
    for function in (each for each in loaded if arity(each, takes, 1) == len(takes)):
        reading |= _read_by(function, files, system.config, len(takes) - 1 + inspect.ismethod(function))
    return reading


def _read_by(function: Callable[..., Any], files: list[Path], config: Any, place: int | str) -> Reading:
    """Return how a function reads `config`, which it gets as its parameter at `place`."""
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return Reading(handed_on={()})
    code = function.__code__
    return keys_read({*files, Path(code.co_filename).resolve()}, config, code.co_name, place, code.co_firstlineno)


def _python_files(suite: Suite, stages: Mapping[str, Stage]) -> list[Path]:
    return [(suite.root / name).resolve() for name in files_of(stages.values()) if name.endswith(".py")]
