"""What an installed Sevenlink offers, as one fact a line. It uses only what every release has."""

import argparse
import enum
import inspect
import json
from importlib import import_module

import sevenlink
from sevenlink.cli import parser

REQUIRED = " is required"
PACKAGES = ("sevenlink", "sevenlink.importers", "sevenlink.stats", "sevenlink.tasks")
FLOWS = ("sevenlink.flows.evaluate:evaluate", "sevenlink.flows.audit:audit")
JSON_TYPES = {str: "text", bool: "a boolean", int: "a number", float: "a number"}
# The other methods of these two are pydantic's, or are not in the docs.
MODEL_METHODS = {"Suite": (), "Summary": ("assert_allowed", "table")}


def broken(released, current):
    """Released facts that no longer hold, and whatever has become required of something that was released.

    A part is written `OWNER > PART`. What was required may become optional.
    """
    gone = [f"gone: {fact}" for fact in released - current if not fact.endswith(REQUIRED)]
    new = [fact for fact in current - released if fact.endswith(REQUIRED) and fact.rpartition(" > ")[0] in released]
    return sorted(gone + [f"new: {fact}" for fact in new])


def python_names():
    for package in PACKAGES:
        module = import_module(package)
        for name in module.__all__:
            path, value = f"{package}.{name}", getattr(module, name)
            yield path
            if package == "sevenlink.tasks":
                yield f"{path} is callable: {callable(value)}"
            elif inspect.isclass(value):
                yield from _class(path, value)
            else:
                yield from signature(path, value)
    yield from _schema("sevenlink.Summary", sevenlink.Summary.model_json_schema(), is_input=False)


def _class(path, cls):
    yield from (f"{path} is a kind of {base.__name__}" for base in cls.__mro__[1:] if base.__module__ == "builtins")
    is_model = cls.__name__ in MODEL_METHODS
    if not is_model and not issubclass(cls, enum.Enum) and cls.__init__ is not Exception.__init__:
        yield from signature(path, cls)
    own = {name for base in cls.__mro__ if base.__module__.startswith("sevenlink") for name in vars(base)}
    for name in MODEL_METHODS.get(cls.__name__, own):
        if not name.startswith("_"):
            yield f"{path}.{name}"
            if inspect.isfunction(member := getattr(cls, name)):
                yield from signature(f"{path}.{name}", member)


def signature(path, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        part = f"{path} > {parameter.name}"
        yield part
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"{part} is argument {position}"
        if parameter.kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"{part} may be named"
        if parameter.default is not parameter.empty:
            yield f"{part} defaults to {parameter.default!r}"
        elif parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield part + REQUIRED


def flow_entry_points():
    for entry_point in FLOWS:
        module, name = entry_point.split(":")
        flow = getattr(import_module(module), name)
        yield entry_point
        yield f"{entry_point} is the flow {flow.name}"
        yield from signature(entry_point, flow.fn)
        yield from _schema(entry_point, flow.parameters.model_dump())


def commands(command=None):
    command = command or parser()
    yield command.prog
    position = 0
    for action in command._actions:
        if isinstance(action, argparse._SubParsersAction):
            for each in action.choices.values():
                yield from commands(each)
            continue
        position += not action.option_strings
        for name in action.option_strings or [f"argument {position}"]:
            yield from _argument(f"{command.prog} > {name}", action)


def _argument(part, action):
    yield f"{part} takes {'no value' if action.nargs == 0 else 'a value'}"
    if action.nargs in ("+", "*") or isinstance(action, argparse._AppendAction):
        yield f"{part} may be repeated"
    if action.required:
        yield part + REQUIRED
    if action.nargs != 0 and action.default not in (None, []):
        yield f"{part} defaults to {action.default!r}"
    yield from (f"{part} may be {choice}" for choice in action.choices or ())


def suite_keys():
    yield "suite"
    yield from _schema("suite", sevenlink.Suite.model_json_schema())


def _schema(path, root, is_input=True):
    """Keys, types, choices and defaults by their place in a document, whatever the classes behind them are called."""

    def walk(path, schema, inside):
        if "default" in schema and is_input:
            yield f"{path} defaults to {json.dumps(schema['default'])}"
        if "$ref" in schema and (name := schema["$ref"].rpartition("/")[2]) not in inside:
            yield from walk(path, root["$defs"][name], {*inside, name})
        for option in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
            yield from walk(path, option, inside)
        if schema.get("type", "null") != "null":
            yield f"{path} may be of type {schema['type']}"
        yield from (f"{path} may be {json.dumps(choice)}" for choice in _choices(schema))
        for items in ("items", "additionalProperties"):
            if isinstance(schema.get(items), dict):
                yield from walk(f"{path}[]", schema[items], inside)
        keys = schema.get("properties", {})
        kinds = _choices(keys.get("type", {})) if path.endswith("evaluators[]") else []
        for owner in [f"{path} of type {kind}" for kind in kinds] or ([path] if keys else []):
            yield owner
            for key, value in keys.items():
                if not (kinds and key == "type"):
                    yield f"{owner} > {key}"
                    yield from walk(f"{owner} > {key}", value, inside)
            if is_input:
                yield from (f"{owner} > {key}{REQUIRED}" for key in schema.get("required", ()))

    return walk(path, root, set())


def _choices(schema):
    return [schema["const"]] if "const" in schema else schema.get("enum", [])


def json_fields(path, value):
    """The fields of a JSON document, and the type of each that is not null."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from json_fields(f"{path}.{key}", each)
    elif isinstance(value, list):
        yield f"{path} is a list"
        for each in value:
            yield from json_fields(f"{path}[]", each)
    elif value is not None:
        yield f"{path} is {JSON_TYPES[type(value)]}"
    yield path
