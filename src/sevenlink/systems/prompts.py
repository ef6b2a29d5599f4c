"""Defines the messages, tools and reply schema of a `chat` system, reads their files, and fills in their templates."""

import os
import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field, JsonValue, TypeAdapter, ValidationError, model_validator

from sevenlink.calls import attachments
from sevenlink.calls.completions import Json
from sevenlink.calls.stage import CallError
from sevenlink.core import limits
from sevenlink.core.model import Model, key_path, plain_problem
from sevenlink.core.values import as_text
from sevenlink.errors import ConfigError
from sevenlink.readers.files import parse_json
from sevenlink.usercode.project import Project

T = TypeVar("T")

VARIABLES = ("input", "config", "version", "attach")
_MARK = os.urandom(16).hex()  # stands for a file in a filled template; no case can hold it
_LISTS_MESSAGES = re.compile(r'\s*(\[\s*\{\s*"(role|content)"\s*:|- role: \w+\s+content:)')


class CalledFunction(Model):
    name: str
    """The tool's name."""
    arguments: Annotated[str, BeforeValidator(as_text)] = "{}"
    """An object, or its JSON."""


class ExampleCall(Model):
    id: str
    """The `tool_call_id` of the message that answers it."""
    type: Literal["function"] = "function"
    """It may be left out."""
    function: CalledFunction
    """The tool and its arguments."""


class Message(Model):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    """Who speaks."""
    content: str | list[dict[str, JsonValue]] | None = None
    """A template like `prompt`, or a list of OpenAI's parts, in which each text is one."""
    tool_calls: tuple[ExampleCall, ...] | None = None
    """The calls of an `assistant` message in an example."""
    tool_call_id: str | None = None
    """The call that a `tool` message answers."""

    @model_validator(mode="after")
    def _says_something(self) -> "Message":
        if self.content is None and not self.tool_calls:
            raise ValueError("a message needs a `content`")
        if (self.role == "tool") != (self.tool_call_id is not None):
            raise ValueError("`role: tool` and `tool_call_id` go together")
        return self


class Tool(Model):
    name: str = Field(min_length=1)
    """The name by which the model calls it."""
    description: str | None = None
    """What the model is told of it."""
    parameters: dict[str, JsonValue] = {"type": "object", "properties": {}}  # noqa: RUF012
    """The JSON Schema of its arguments."""
    strict: bool | None = None
    """Whether the provider is to enforce that schema."""

    @model_validator(mode="before")
    @classmethod
    def _in_any_form(cls, given: Any) -> Any:
        """Convert a tool that is written in OpenAI's or Anthropic's form into the fields of this model."""
        if isinstance(given, dict) and given.get("type") == "function":
            return given.get("function") or {name: value for name, value in given.items() if name != "type"}
        if isinstance(given, dict):
            return {"parameters" if name == "input_schema" else name: value for name, value in given.items()}
        return given


def read_setting(project: Project, key: str, given: T | str, form: Any) -> T:
    """Return `given`, the value of `chat.KEY`, or if that is a string, the content of the file that it names.

    The file is JSON or YAML, and is validated against the type `form`. Raise a ConfigError if that fails.
    """
    if not isinstance(given, str):
        return given
    from sevenlink.readers.yaml_files import read_yaml  # ruamel takes time to import

    parse = partial(parse_json, most_values=limits.YAML_NODES) if given.lower().endswith(".json") else read_yaml
    content = parse(project.read(given, limits.SUITE_BYTES), f"chat.{key}: {given}")
    try:
        checked: T = TypeAdapter(form).validate_python(content)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        place = key_path(error["loc"][:2])
        problem = f"{place}{': ' if place else ''}{plain_problem(error)}"
        raise ConfigError("invalid_suite", f"chat.{key}: {given}: {problem}") from None
    return checked


class Prompt:
    """Holds the compiled templates of a chat request, and fills them in for each case.

    `used` holds the variables that the templates read, keyed by `system`, `messages` and `prompt`.
    """

    def __init__(self, project: Project, system: str | None, messages: list[Json], prompt: str | None) -> None:
        if prompt and _LISTS_MESSAGES.match(prompt):
            advice = "Give it, or its file, as `chat.messages`"
            raise ConfigError("bad_template", f"chat.prompt is a list of messages, and would be sent as text. {advice}")
        self.used: dict[str, set[str]] = {"system": set(), "messages": set(), "prompt": set()}
        self._named: list[str] = []
        listed = [("messages", f"chat.messages[{at}]", each) for at, each in enumerate(messages)]
        first = [("system", "chat.system", {"role": "system", "content": system})] if system else []
        last = [("prompt", "chat.prompt", {"role": "user", "content": prompt})] if prompt else []
        self._templates = [
            (message, self._compiled(setting, key, message["role"], message.get("content")))
            for setting, key, message in (*first, *listed, *last)
        ]
        try:
            self.own_files = attachments.digests(project, self._named)  # those that are the same for every case
        except CallError as error:
            raise ConfigError(error.kind, str(error)) from None

    def _compiled(self, setting: str, key: str, role: str, content: Any) -> Callable[[Json], Any]:
        """Compile every text within a message's content, and return a function that renders the content from variables.

        `setting` is `system`, `messages` or `prompt`, and the variables that the texts read are added to
        `used[setting]`. `key` is the suite key that errors name, and `role` is the message's role. Raise a ConfigError
        if `attach` is used anywhere but in the plain text of a user's message.
        """
        from sevenlink.calls.templates import compile_template, fixed_arguments  # Jinja takes time to import

        if isinstance(content, list):
            items = [self._compiled(setting, key, role, each) for each in content]
            return lambda values: [each(values) for each in items]
        if isinstance(content, dict):
            fields = {name: self._compiled(setting, key, "part", each) for name, each in content.items()}
            return lambda values: {name: each(values) for name, each in fields.items()}
        if not isinstance(content, str):
            return lambda _: content
        render, used = compile_template(key, content, VARIABLES)
        self.used[setting] |= used
        if "attach" in used:
            if role != "user":
                raise ConfigError("bad_template", f"{key}: `attach` goes in a user's message whose content is one text")
            self._named += fixed_arguments(content, "attach")
        return render

    def uses(self, variable: str) -> bool:
        return any(variable in each for each in self.used.values())

    def is_example(self, at: int) -> bool:
        """Return whether the message at index `at` of the request belongs to a few-shot example.

        Every assistant message and tool message does. A user message does if one of those comes after it. For example,
        with the roles [system, user, assistant, user], the result is true for the indexes 1 and 2.
        """
        roles = [message["role"] for message, _ in self._templates[at:]]
        return bool({"assistant", "tool"} & {*roles}) and roles[0] not in ("system", "developer")

    def _filled(self, values: Json) -> tuple[list[Json], list[str]]:
        """Fill in the templates, and return the messages and the names of the files that they attach.

        A numbered placeholder stands for each file in the messages.
        """
        names: list[str] = []

        def attach(name: Any) -> str:
            if not isinstance(name, str):
                raise ValueError(f"attach takes the path of one file, and got {str(name)[:60]}")
            names.append(name)
            return f"{_MARK}{len(names) - 1}{_MARK}"

        values = values | {"attach": attach}
        return [message | {"content": render(values)} for message, render in self._templates], names

    def files_of(self, values: Json) -> list[str]:
        """Return the names of the files that the templates attach, given one case's variables in `values`.

        Files that are the same for every case are left out. The list is empty if the templates cannot be filled in.
        """
        try:
            return [name for name in self._filled(values)[1] if name not in self.own_files]
        except CallError:  # its call will give the same error, and the case is missing
            return []

    def messages(self, values: Json, files: dict[str, str]) -> list[Json]:
        """Return the messages for one case, with the templates filled in from the variables in `values`.

        An attached file becomes a message part with its path and digest. `files` has the case's digests by path.
        """
        messages, names = self._filled(values)
        for message in messages if names else ():
            if isinstance(message["content"], str) and _MARK in message["content"]:
                message["content"] = [
                    attachments.reference(names[int(piece)], files | self.own_files)
                    if at % 2
                    else {"type": "text", "text": piece}
                    for at, piece in enumerate(message["content"].split(_MARK))
                    if piece.strip()
                ]
        return messages
