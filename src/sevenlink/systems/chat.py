"""The `chat` system: it fills in a prompt, calls a provider's model, and separates the answer from the reasoning."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

from pydantic import JsonValue, model_validator

from sevenlink.calls import attachments
from sevenlink.calls.completions import Completion, Json, json_or_text
from sevenlink.calls.providers import NOT_ANSWERING, Endpoint, client_for
from sevenlink.calls.stage import Answer, Row, Stage, output
from sevenlink.core.secrets import redact
from sevenlink.core.transcript import with_offered
from sevenlink.core.values import as_text, dumps, loads
from sevenlink.errors import ConfigError
from sevenlink.readers.tool_names import offered_tools
from sevenlink.systems.base import Answers, Kind, Slots, SystemContext, Turn, as_messages, fill
from sevenlink.systems.prompts import Message, Prompt, Tool, read_setting
from sevenlink.systems.results import details_of, transcript_of
from sevenlink.usercode.project import Project

_TOOLS = tuple[Tool, ...]
_READING_VERSION = 2  # raise it when the same reply gives another output, so that stored ones are not reused

# The tags with which models mark the reasoning in their text.
_NAME = r"(?:think|thinking|thought)"
_OPENING = re.compile(rf"<{_NAME}>|\[THINK\]", re.IGNORECASE)
_CLOSING = re.compile(rf"</{_NAME}>|\[/THINK\]", re.IGNORECASE)
_TAG_OR_CODE = re.compile(rf"```.*?(?:```|\Z)|`[^`\n]*`|({_OPENING.pattern})", re.IGNORECASE | re.DOTALL)


class ChatSystem(Kind, Endpoint):
    """Sends each case to a chat model, and takes the model's reply as the output."""

    converses: ClassVar[bool] = True
    attaches: ClassVar[bool] = True
    reports_usage: ClassVar[bool] = True

    prompt: str | None = None
    """A sandboxed Jinja template over `input`, `config` and `version`. Without one, the input is the message, or a list
    of them. `{{ attach(input.PATH) }}` sends an image or a PDF."""
    prompt_file: str | None = None
    """A file that holds the prompt."""
    system: str | None = None
    """The system message, a template like `prompt`."""
    system_file: str | None = None
    """A file that holds the system message."""
    messages: tuple[Message, ...] | str = ()
    """Messages that are sent after `system` and before `prompt`, or a JSON or YAML file of them."""
    tools: tuple[Tool, ...] | str = ()
    """The tools that the model may call, or a file of them. The calls are scored, and not run."""
    response_schema: dict[str, JsonValue] | str | None = None
    """The JSON Schema that the reply is to follow, or its file. It implies `parse_json`."""
    parse_json: bool = False
    """Read a reply that is JSON as a value, so that evaluators can name its fields."""
    keep_truncated: bool = False
    """Evaluate a reply that the token limit cut off. Otherwise its case is missing."""
    keep_reasoning: bool = False
    """Leave a `<think>` block in the output. Otherwise it is kept apart, and not evaluated."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        for name in ("prompt", "system"):
            if getattr(self, name) is not None and getattr(self, f"{name}_file") is not None:
                raise ValueError(f"give either {name} or {name}_file")
        if self.tools and "tools" in self.parameters:
            raise ValueError("give either tools or parameters.tools")
        return self

    def cannot_measure(self, source: str) -> str | None:
        return f"the model {self.model} has no `price`" if source == "cost" and self.price is None else None

    def _sources(self, project: Project) -> Json:
        """Return the templates for `system`, `messages` and `prompt`, reading any files that the suite names."""
        messages = read_setting(project, "messages", self.messages, tuple[Message, ...])
        prompt = project.read(self.prompt_file) if self.prompt_file else self.prompt
        if self.prompt_file and not (prompt and prompt.strip()):
            raise ConfigError("bad_prompt", f"{self.prompt_file} is empty. Write the prompt, or remove `prompt_file`.")
        return {
            "system": project.read(self.system_file) if self.system_file else self.system,
            "messages": [each.model_dump(mode="json", exclude_none=True) for each in messages],
            "prompt": prompt,
        }

    def attacher(self, context: SystemContext) -> Callable[[str], list[str]] | None:
        """Return a function that lists the files to attach for an input given as JSON.

        The list leaves out files that are the same for every case. Return None if no template uses `attach`.
        """
        prompt = Prompt(context.project, **self._sources(context.project))
        if not prompt.uses("attach"):
            return None
        return lambda input_json: prompt.files_of(_variables(context, input_json, "0.0"))

    def stages(self, context: SystemContext) -> dict[str, Stage]:
        project = context.project
        client = client_for(self, context.timeout_s, project, partial(fill, config=context.config_for("", "")))
        sources = self._sources(project)
        prompt = Prompt(project, **sources)
        ends_with_user = sources["messages"] and sources["messages"][-1]["role"] == "user"
        asking = "prompt" if sources["prompt"] else "messages" if ends_with_user else None
        if asking and not prompt.uses("input"):
            advice = "Write {{ input }} or {{ input.NAME }}, with two braces"
            raise ConfigError("bad_template", f"chat.{asking} never uses `input`, so all cases get one text. {advice}")
        holds_input = asking or "input" in prompt.used["messages"]
        tools = [each.model_dump(exclude_none=True) for each in read_setting(project, "tools", self.tools, _TOOLS)]
        schema = read_setting(project, "response_schema", self.response_schema, dict[str, JsonValue])
        offered = offered_tools({**self.parameters, "tools": tools} if tools else self.parameters)

        def messages_for(input_json: str, draw: str, turn: Turn | None = None) -> list[Json]:
            variables = _variables(context, input_json, draw)
            variables["input"], files = attachments.taken_from(variables["input"])
            messages = prompt.messages(variables, files)
            if turn:
                return messages + [each | {"content": as_text(each["content"])} for each in turn.messages]
            return messages if holds_input else messages + as_messages(variables["input"])

        def call(input_json: str, draw: str, _recorded: str, turn: Turn | None = None) -> Answer:
            messages, seed = messages_for(input_json, draw, turn), context.config_for(input_json, draw)["seed"]
            reply = client.ask(attachments.loaded(messages, project), seed, schema, tools=tools, schema_name="output")
            reply = self._separate_reasoning(reply, messages)
            # An example is no part of the case's transcript, where its calls would be scored as the model's own.
            own = [each for at, each in enumerate(messages) if not prompt.is_example(at)]
            details = _transcript(own, reply, None if turn else offered) if turn or offered else None
            reasoning = reply.reasoning and redact(dumps({"reasoning": reply.reasoning}), shortest=8)
            return Answer(output(self._output(reply)), None, None, reasoning, *reply.tokens, None, details)

        read_in = {"prompt_file", "system_file", "messages", "tools", "response_schema"}
        settings = self.settings(exclude={*NOT_ANSWERING, *read_in})
        settings |= {name: value for name, value in sources.items() if value != []}
        # These are stored with their keys in order, because that of a schema's properties shapes the reply.
        settings["parameters"] = as_text(settings.get("parameters", {}))
        settings |= {name: dumps(value) for name, value in (("tools", tools), ("response_schema", schema)) if value}
        parts = context.parts({f"chat.{name}": value for name, value in settings.items()})
        parts |= {"the reading of replies": _READING_VERSION} | ({"a transcript": 2} if offered else {})
        parts |= {f"attachment {name}": sha256 for name, sha256 in prompt.own_files.items()}
        return {"system": replace(client.stage(call, parts), prompt=messages_for)}

    def observations(self, slots: Slots, answers: Answers) -> Iterator[tuple[Row, str | None]]:
        """Yield each row together with the model's reasoning as JSON, or with None if there is no reasoning.

        A cached row keeps the reasoning in its `code` field, which is free because only a failed call has an error
        code. This method moves the reasoning out of `code`, so that it can be stored in the `stages` column.
        """
        for row, _ in super().observations(slots, answers):
            yield (row._replace(code=None), row.code) if row.error is None else (row, None)

    def _separate_reasoning(self, reply: Completion, messages: list[Json]) -> Completion:
        """Return the reply with any `<think>` block or the like moved from its `text` to its `reasoning`.

        The reply is unchanged with `keep_reasoning`, or if it is JSON, where such a tag is only quoted. `messages` are
        those of the request, which show whether the reply may be quoting such tags.
        """
        if self.keep_reasoning or not reply.text or json_or_text(reply.text) is not reply.text:
            return reply
        text, reasoning = split_reasoning(reply.text, dumps(messages))
        return reply._replace(text=text, reasoning="\n\n".join(filter(None, (reply.reasoning, reasoning))) or None)

    def _output(self, reply: Completion) -> Any:
        """Return the output of a reply: its text, its parsed JSON if the suite asks, or its text and tool calls.

        Raise a CallError if the reply has neither text nor tool calls, or if it was cut off and `keep_truncated` is not
        set. A refusal in words is an output like any other.
        """
        if (reply.truncated and not self.keep_truncated) or (reply.text is None and not reply.tool_calls):
            raise reply.fault()
        if reply.tool_calls:
            return {"content": reply.text, "tool_calls": reply.tool_calls}
        return json_or_text(reply.text) if self.parse_json or self.response_schema else reply.text


def _transcript(messages: list[Json], reply: Completion, offered: dict[str, bool] | None) -> str | None:
    """Return the serialised `Details` of a call, with a transcript of the request's messages and the model's reply.

    A reply may have several steps. Of the earlier steps, only the tool calls and their results are kept. The
    transcript's last message holds the answer and the reasoning, in separate fields. The transcript's first message
    lists the tools that the model could call, which are the names in `offered`.
    """
    steps = [
        each | {"content": "", "reasoning": None} if each["role"] == "assistant" else each for each in reply.messages
    ]
    last = steps.pop() if steps and steps[-1]["role"] == "assistant" else {"role": "assistant"}
    steps = [each for each in steps if each["role"] != "assistant" or "tool_calls" in each]
    said = last | {"content": reply.text, "reasoning": reply.reasoning}
    return details_of(with_offered(transcript_of([*messages, *steps, said]), offered or ())).packed()


def _variables(context: SystemContext, input_json: str, draw: str) -> Json:
    return {"input": loads(input_json), "config": context.config_for(input_json, draw), "version": context.version}


def split_reasoning(text: str, asked: str) -> tuple[str | None, str | None]:
    """Return a model's text split into its answer and its reasoning, which stands in tags such as `<think>`.

    The reasoning is None if there is none, and the answer is None if the reasoning is never closed.

    The opening tag may be missing, since some chat templates put it in the prompt. A tag inside Markdown code is
    ignored. If the request's text `asked` holds such tags, the reply may be quoting them, so a tag then counts only at
    the start of the reply.
    """
    if not (_OPENING.search(text) or _CLOSING.search(text)):
        return text, None
    may_quote = bool(_OPENING.search(asked) or _CLOSING.search(asked))
    answer, reasoning, position = list[str](), list[str](), 0
    closing = _CLOSING.search(text)
    if closing and not may_quote and not _OPENING.search(text, 0, closing.start()) and text[closing.start() - 1] != "`":
        reasoning, position = [text[: closing.start()]], closing.end()
    scanned, has_answer = position, False
    while found := _TAG_OR_CODE.search(text, scanned):
        has_answer = has_answer or bool(text[scanned : found.start()].strip()) or not found[1]
        scanned = found.end()
        if not found[1]:
            continue
        closing = _CLOSING.search(text, scanned)
        if has_answer and (may_quote or not closing):
            break
        if not closing:
            return None, "\n\n".join([*reasoning, text[scanned:]]).strip()
        answer.append(text[position : found.start()])
        reasoning.append(text[scanned : closing.start()])
        position = scanned = closing.end()
    if not reasoning:
        return text, None
    return "".join([*answer, text[position:]]).strip(), "\n\n".join(reasoning).strip() or None
