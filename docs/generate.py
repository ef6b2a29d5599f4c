"""Writes the reference of commands and of suite keys from the code. `make docs` runs it."""

import argparse
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from sevenlink.calls.providers import Endpoint
from sevenlink.calls.retries import Retry
from sevenlink.cli import parser
from sevenlink.cli.flags import RUN_HELP
from sevenlink.core.model import DependsOn, Inputs, Model, Price
from sevenlink.evaluators import BUILT_IN
from sevenlink.evaluators.base import Evaluator, type_names
from sevenlink.records.metrics import Metric
from sevenlink.records.policy import JudgeBar, Policy, Rule
from sevenlink.suite.models import Budget, Concurrency, Dataset, Quota, Schedule, Suite, Trigger
from sevenlink.systems import System
from sevenlink.systems.chat import ChatSystem
from sevenlink.systems.conversation import Conversation, SimulatedUser
from sevenlink.systems.prompts import CalledFunction, ExampleCall, Message, Tool
from sevenlink.systems.rag import RagSystem
from sevenlink.systems.recorded import RecordedSystem
from sevenlink.systems.service import HttpSystem
from sevenlink.systems.service_replies import Stream

NOTICE = "<!-- Generated from the code by `make docs`. Do not edit. -->"
COMMON_FLAGS = ("store", "json")
SECTIONS: dict[type[Model], str] = {
    Suite: "## Top level",
    Dataset: "## dataset",
    System: "## system",
    HttpSystem: "### system.http",
    Stream: "### system.http.stream",
    RecordedSystem: "### system.recorded",
    ChatSystem: "### system.chat",
    Message: "### system.chat.messages",
    ExampleCall: "### system.chat.messages.tool_calls",
    CalledFunction: "### system.chat.messages.tool_calls.function",
    Tool: "### system.chat.tools",
    RagSystem: "### system.rag",
    Conversation: "### system.conversation",
    SimulatedUser: "### system.conversation.user",
    Inputs: "### inputs",
    DependsOn: "### depends_on",
    Endpoint: "## Model settings",
    Price: "### price",
    Evaluator: "## evaluators",
    **{each: "### " + ", ".join(type_names(each)) for each in BUILT_IN},
    Metric: "## metrics",
    Policy: "## gate",
    Rule: "### gate.rules",
    JudgeBar: "### gate.judge_bar",
    Concurrency: "## concurrency",
    Retry: "## retry",
    Quota: "## quota",
    Budget: "## budget",
    Schedule: "## schedule",
    Trigger: "## triggers",
}
TYPES = {"string": "text", "array": "list", "object": "mapping"}


def link(title: str) -> str:
    return f"[{title}](#{re.sub(r'[^a-z_ -]', '', title.lower()).replace(' ', '-')})"


def section_link(model: type[Model]) -> str:
    return link(SECTIONS[model].lstrip("# "))


def described(text: str | None, name: str) -> str:
    if not text:
        raise ValueError(f"{name} has no description")
    return " ".join(text.split())


def table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) if lines[1:] else ""


def subcommands(command: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    return next((each.choices for each in command._actions if isinstance(each.choices, dict)), {})


def flags(command: argparse.ArgumentParser, *, common: bool = False) -> Iterator[tuple[str, str]]:
    formatter = command._get_formatter()
    for action in command._actions:
        if action.dest != "help" and (action.dest in COMMON_FLAGS) == common:
            value = "" if action.nargs == 0 else formatter._format_args(action, action.dest.upper())
            name = f"{', '.join(action.option_strings)} {value}".strip()
            meaning = described(action.help, f"{command.prog} {name}").replace(RUN_HELP, link("a run"))
            is_required = action.required and action.option_strings
            yield f"`{name}`", meaning.replace("a run: [", "[") + (" (required)" if is_required else "")


def command_sections(command: argparse.ArgumentParser) -> Iterator[str]:
    if below := subcommands(command):
        for each in below.values():
            yield from command_sections(each)
        return
    purpose = described(command.description, command.prog)
    yield f"### {command.prog.removeprefix('sevenlink ')}"
    yield f"{purpose[0].upper()}{purpose[1:]}."
    yield table(("Argument", "Meaning"), flags(command))


def commands_page() -> Iterator[str]:
    top = parser()
    commands = subcommands(top)
    yield "# Commands and flags"
    yield NOTICE
    yield "`sevenlink COMMAND --help` prints the same. See also the [exit codes](concepts.md#exit-codes)."
    yield "## Every command"
    yield table(("Flag", "Meaning"), flags(commands["run"], common=True))
    yield "### A run"
    yield f"A run is named by {RUN_HELP}. See [Runs and baselines](baselines.md)."
    for job in top._action_groups:
        if names := [action.dest for action in job._group_actions if action.dest in commands]:
            yield f"## {str(job.title).capitalize()}"
            for name in names:
                yield from command_sections(commands[name])


def values(schema: dict[str, Any], definitions: dict[str, Any]) -> list[str]:
    """What a key takes, in words. A model becomes a link to its section, which it must have."""
    if name := schema.get("$ref", "").rpartition("/")[2]:
        if "properties" not in definitions[name]:
            return values(definitions[name], definitions)
        return [section_link({model.__name__: model for model in SECTIONS}[name])]
    if options := schema.get("anyOf") or schema.get("oneOf"):
        found = [each for option in options if option.get("type") != "null" for each in values(option, definitions)]
        return list(dict.fromkeys(found))
    if choices := [schema["const"]] if "const" in schema else schema.get("enum"):
        return [literal(choice) for choice in choices]
    if "prefixItems" in schema:
        return ["`[low, high]`"]
    if items := schema.get("items"):
        return [f"list of {' or '.join(values(items, definitions))}"]
    kinds = schema.get("type", "any")
    return [TYPES.get(kind, kind) for kind in ([kinds] if isinstance(kinds, str) else kinds)]


def literal(value: Any) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def key_section(model: type[Model]) -> Iterator[str]:
    """Keys that a model inherits from another section are listed only there."""
    schema = model.model_json_schema()
    bases = [base for base in model.__mro__[1:] if base in SECTIONS]
    inherited = {key: each for base in bases for key, each in base.model_json_schema()["properties"].items()}
    rows = []
    for key, each in schema["properties"].items():
        if each == inherited.get(key) or (model in BUILT_IN and key == "type"):
            continue
        is_evaluators = (model, key) == (Suite, "evaluators")
        takes = [f"list of {section_link(Evaluator)}"] if is_evaluators else values(each, schema.get("$defs", {}))
        default = "" if each.get("default") in (None, [], {}) else literal(each["default"])
        meaning = described(each.get("description"), f"{model.__name__}.{key}")
        rows.append(
            (f"`{key}`", ", ".join(takes), "required" if key in schema.get("required", ()) else default, meaning)
        )
    yield SECTIONS[model]
    yield "Every evaluator takes these keys." if model is Evaluator else " ".join((model.__doc__ or "").split())
    if shared := [section_link(base) for base in bases if base is not Evaluator]:
        yield f"It also takes the keys of {' and '.join(shared)}."
    yield table(("Key", "Takes", "Default", "Meaning"), sorted(rows, key=lambda row: row[2] != "required"))


def keys_page() -> Iterator[str]:
    yield "# Suite keys"
    yield NOTICE
    yield "These are all the keys of a suite file. [Suite files](suites.md) explains the syntax."
    for model in SECTIONS:
        yield from key_section(model)


def pages() -> dict[Path, str]:
    folder = Path(__file__).parent / "reference"
    parts = {"commands.md": commands_page(), "suite-keys.md": keys_page()}
    return {folder / name: "\n\n".join(filter(None, blocks)) + "\n" for name, blocks in parts.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
