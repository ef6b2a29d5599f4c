"""Reads what one span records of a model call: the prompt, the reply and the tools that were offered.

Tracers keep these under many different attributes. This module finds them, and readers/messages.py converts the
messages.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from sevenlink.core.transcript import Transcript, names_called, why_unfit
from sevenlink.core.values import as_text
from sevenlink.readers.bodies import form_of, read_body
from sevenlink.readers.messages import ROLES, ends_in_a_call, read_messages, unwrapped
from sevenlink.readers.parts import MEANING_OF_TYPE, Json, is_part, message, type_of
from sevenlink.readers.tool_names import hosted_name, offered_tools
from sevenlink.readers.traces.spans import DROPPED, HIDDEN, Span, parsed, unflattened

INPUT = ("input.value", "traceloop.entity.input", "langfuse.observation.input", "gen_ai.task.input")
OUTPUT = (
    *("output.value", "traceloop.entity.output", "langfuse.observation.output"),
    *("final_result", "gen_ai.output", "gen_ai.task.output"),
)
_PROMPT = ("gen_ai.input.messages", "gcp.vertex.agent.llm_request", "ai.prompt.messages", "gen_ai.prompt")
_REPLY = ("gen_ai.output.messages", "gcp.vertex.agent.llm_response", "gen_ai.completion")
_FLAT_PROMPT, _FLAT_REPLY = ("llm.input_messages.", "gen_ai.prompt."), ("llm.output_messages.", "gen_ai.completion.")
_MAY_BE_TEXT = ("gen_ai.prompt", "gen_ai.completion")  # under the other names, text is JSON that a limit cut short
_ENDINGS = (
    *("gen_ai.response.finish_reasons", "gen_ai.response.finish_reason", "gen_ai.response.stop_reason"),
    *("llm.finish_reason", "llm.response.finish_reason", "ai.response.finishReason"),
)
_HOLDERS = ("messages", "choices", "candidates", "contents", "generations", "output", "input")
_WRAPPERS = ("output", "outputs", "inputs", "new_message")  # Bedrock's, OpenLLMetry's and ADK's, around an object
_PARTS_OF_MESSAGE = {"content", "contents", "parts", "tool_calls", "function_call", "function_call_name"}
_OF_ITEMS = ("call", "hosted call", "result", "reasoning")
# Matches a response that was truncated or is in an unknown form, and so must not be read as a reply's plain text.
_CUT = re.compile(r'\s*[\[{].*"(role|choices|candidates|generations|finish_reason|object)":|<truncated due', re.DOTALL)
_HAS_CALLS = re.compile(r'"(\w*tool_?(calls?|use)|function_?call|\w+_call)"(?!:\s*(null|\[\]|\{\}))', re.IGNORECASE)


def prompts(span: Span) -> Iterator[Transcript | None]:
    """Yield the prompt as messages once for each place in the span that records it, the most reliable place first.

    Any system instructions of the span are put before each. A place that has no content gives None.
    """
    attributes = _with_events(span)
    events = [
        {"role": name.split(".")[1], **fields, "content": parsed(fields.get("content"))}
        for name, fields in span.events
        if name.startswith("gen_ai.") and name.endswith(".message")
    ]
    instructions = attributes.get("gen_ai.system_instructions")
    for given in _copies(attributes, _PROMPT, _FLAT_PROMPT, events, span.first(*INPUT)):
        messages = as_messages(given, "user")
        if messages and instructions:
            messages = [*_read([{"role": "system", "content": parsed(instructions)}]), *messages]
        yield messages


def reply(span: Span) -> Transcript | None:
    """Return the reply of the span's model or agent as messages, or None if it is not known.

    A span may hold several copies of the reply, such as the tracer's messages and the provider's raw response. The
    result has the tool calls of all the copies. If the span says that a tool was called and no copy shows the call, the
    result is None, unless it is already marked as unfit for tool evaluators.
    """
    choices = [fields for name, fields in span.events if name == "gen_ai.choice"]
    others = choices and choices[0].get("message"), _reply_of_ai_sdk(span), *span.each(*OUTPUT)
    found: Transcript | None = None
    is_call_stated = _ends_in_a_call(span, choices)
    for given in map(parsed, _copies(_with_events(span), _REPLY, _FLAT_REPLY, *others)):
        if _may_hide_calls(given):
            is_call_stated = is_call_stated or bool(_HAS_CALLS.search(as_text(given)))
        elif copy := _read_reply(given):
            found = _with_calls_of(copy, found) if found else copy
    lacks_a_call = is_call_stated and not names_called(found or [])
    return None if lacks_a_call and not why_unfit(found or []) else found  # an unfit reply still gives the output


def _ends_in_a_call(span: Span, choices: list[Json]) -> bool:
    """Return whether a finish reason, among a span's attributes or its choices, says that the model called a tool."""
    for stated in (*map(parsed, span.each(*_ENDINGS)), *[choice.get("finish_reason") for choice in choices]):
        if any(map(ends_in_a_call, stated if isinstance(stated, list) else [stated])):
            return True
    return False


def has_raw_reply(span: Span) -> bool:
    """Return whether a span holds the provider's own reply, or LangChain's copy of it.

    Such a reply shows the calls of the tools that the provider runs, which a tracer's own messages may leave out.
    """
    given = map(parsed, span.each(*OUTPUT, "gcp.vertex.agent.llm_response"))
    return any(isinstance(each, dict) and (form_of(each) or "generations" in each) for each in given)


def _read_reply(given: Any) -> Transcript | None:
    if form_of(given):
        with suppress(ValueError):
            return _if_any_content(read_body(given).messages)
    return as_messages(given, "assistant")


def _with_calls_of(other: Transcript, found: Transcript) -> Transcript:
    """Merge `found` and `other`, two recorded copies of one reply, so that no tool call is lost.

    If `other` has all the calls of `found` and more, return `other`. Otherwise return `found`, with these put before
    it:

    - The markers that make `other` unfit for tool evaluators, unless `found` has such a marker already.
    - The calls in `other` to tools that `found` never calls.
    """
    names, others = Counter(names_called(found)), Counter(names_called(other))
    doubts = [each for each in found if "unfit" in each]
    if others > names:
        return [*doubts, *other]
    lacking = [call for each in other for call in each.get("tool_calls", ()) if call["name"] not in names]
    added = [message("assistant", tool_calls=lacking)] if lacking else []
    return [*([] if doubts else [each for each in other if "unfit" in each]), *added, *found]


def _reply_of_ai_sdk(span: Span) -> Json | None:
    """Return the reply that the AI SDK spreads over several attributes as one message, or None if there is none."""
    text, calls = span.first("ai.response.text", "ai.response.object"), parsed(span.first("ai.response.toolCalls"))
    if text is None and calls is None:
        return None
    return {"role": "assistant", "content": text, "tool_calls": calls}


def _may_hide_calls(given: Any) -> bool:
    """Return whether a recorded reply is truncated JSON, or is in an unknown form that mentions tool calls.

    Reading such a value as the reply's plain text could hide a call.
    """
    if isinstance(given, str):
        return bool(_CUT.match(given) or (given.lstrip().startswith(("{", "[")) and _HAS_CALLS.search(given)))
    return messages_in(given) is None and not _are_parts(given) and bool(_HAS_CALLS.search(as_text(given)))


def _are_parts(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(is_part, value))


def _with_events(span: Span) -> Json:
    """Return a span's attributes merged with the fields of its GenAI content events, where some tracers put messages.

    An attribute wins over a field of the same name.
    """
    if not span.events:
        return span.attributes
    events = (fields for name, fields in span.events if name.startswith(("gen_ai.client.", "gen_ai.content.")))
    return {key: value for fields in events for key, value in fields.items()} | span.attributes


def _copies(attributes: Json, keys: tuple[str, ...], prefixes: tuple[str, ...], *others: Any) -> Iterator[Any]:
    """Yield every recorded version of a prompt or reply, in order, from three kinds of place.

    They are the attributes named in `keys`, the lists that are flattened into attributes under `prefixes`, and the
    non-empty values in `others`. Flattened lists are skipped if the span dropped any attribute, because some of their
    messages could be missing. An attribute in `keys` that is not valid JSON is skipped as cut short, unless it is one
    that may hold plain text.
    """
    for key in keys:
        found = key in attributes and parsed(attributes[key])
        if found and (not isinstance(found, str) or key in _MAY_BE_TEXT):
            yield found
    for found in () if attributes.get(DROPPED) else unflattened(attributes, prefixes):
        if isinstance(found, list):
            yield found
    yield from filter(None, others)


def as_messages(given: Any, role: str) -> Transcript | None:
    """Convert an attribute's value to messages, or None if it has no content.

    Text, or a value that holds no messages, becomes one message with the given role.
    """
    value = parsed(given)
    if value in (None, "", [], {}, HIDDEN):
        return None
    return _if_any_content(_read(messages_in(value) or [{"role": role, "content": value}]))


def _if_any_content(messages: Transcript) -> Transcript | None:
    """Return the messages if any of them has text or a tool call, and otherwise None."""
    for each in messages:
        if each["content"] not in ("", HIDDEN) or "tool_calls" in each:
            return messages
    return None


def messages_in(value: Any) -> list[Any] | None:
    """Return the raw list of messages in a request, a response or a framework's state, or None if it holds none.

    A single message gives a list of one. Of several choices or candidates, only the first is returned.
    """
    if isinstance(value, list):
        items = value[0] if value and isinstance(value[0], list) else value  # LangChain's are in a batch of one
        return items if any(map(_is_message, items)) and all(isinstance(each, dict) for each in items) else None
    if _is_message(value):
        return [value]
    for key in _HOLDERS if isinstance(value, dict) else ():
        inner = value.get(key)
        found = messages_in(inner) if isinstance(inner, list) else None
        if found:
            return found[:1] if key in ("choices", "candidates") else found
    wrapped = (value.get(key) for key in _WRAPPERS if isinstance(value, dict))
    return next((found for inner in wrapped if isinstance(inner, dict) and (found := messages_in(inner))), None)


def _is_message(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    inner = unwrapped(item)
    if str(inner.get("role")) in ROLES:  # an answer may name a role too
        return True
    kind = type_of(inner)
    is_typed = kind in ("human", "ai", "tool", "system") or MEANING_OF_TYPE.get(kind) in _OF_ITEMS
    has_parts = "role" in inner and bool(_PARTS_OF_MESSAGE & inner.keys())
    return is_typed or has_parts or kind.endswith(("_call", "_call_output"))


def _read(items: list[Any]) -> Transcript:
    """Convert a tracer's list of messages to a transcript, without the tools' definitions that it may include."""
    plain: list[Json] = []
    for item in map(unwrapped, items):
        if _is_a_definition(item):
            continue
        role = item.get("role")
        if isinstance(role, str) and role.lower() not in ROLES and "additional_kwargs" in item:
            # Langfuse gives LangChain's results their tool's name as a role.
            item = item | {"role": "tool", "name": role}
        plain.append(_with_plain_content(item))
    return read_messages(plain)


def _is_a_definition(item: Any) -> bool:
    """Return whether an item defines a tool. Langfuse lists such items among the messages."""
    content = item.get("content") if isinstance(item, dict) and item.get("role") == "tool" else None
    if not isinstance(content, dict) or "tool_call_id" in item:
        return False
    kind = type_of(content)
    return kind in ("function", "mcp") or bool(hosted_name(kind)) or {"name", "input_schema"} <= content.keys()


def _with_plain_content(item: Json) -> Json:
    """Rewrite a tracer's message so that `read_messages` reads its content correctly. Most are returned unchanged.

    Tool calls that the frameworks Koog and any-agent record as the content become `tool_calls`. A structured answer
    becomes JSON text, so that it is not taken for a list of message parts.
    """
    content = item.get("content")
    listed = parsed(content) if isinstance(content, str) and content.startswith("[{") else content
    if isinstance(listed, list) and listed and all(isinstance(each, dict) for each in listed):
        if all("tool.name" in each for each in listed):
            return {"role": "assistant", "tool_calls": [_call_of_any_agent(each) for each in listed]}
        if all("id" in each and isinstance(each.get("function"), dict) for each in listed):
            return {"role": "assistant", "tool_calls": listed}
    if "role" not in item or item["role"] == "tool" or not isinstance(content, (list, dict)):
        return item
    parts = content if isinstance(content, list) else [content]
    if any(map(is_part, parts)) or all(isinstance(each, str) for each in parts) or _HAS_CALLS.search(as_text(parts)):
        return item
    return item | {"content": as_text(content)}


def _call_of_any_agent(call: Json) -> Json:
    return {"name": call["tool.name"], "arguments": call.get("tool.args")}


def tools_offered(span: Span) -> dict[str, bool]:
    """Map the name of each tool that a span says the model was offered to whether the provider runs that tool."""
    flat = unflattened(span.attributes, ("llm.tools.", "llm.request.functions."))
    lists: list[Any] = [
        [_definition(each) for listed in flat for each in listed],
        parsed(span.first("gen_ai.tool.definitions", "ai.prompt.tools")),
    ]
    requests = [{"tools": [parsed(tool) for tool in each]} for each in lists if each and isinstance(each, list)]
    stated = span.each(*INPUT, "llm.invocation_parameters", "langfuse.observation.model.parameters")
    for given in map(parsed, stated):
        if isinstance(given, list):  # Langfuse lists the definitions among the messages
            given = {"tools": [each["content"] for each in given if _is_a_definition(each)]}
        requests.append(given)
    found: dict[str, bool] = {}
    for tools in filter(None, map(offered_tools, requests)):
        found |= {name: is_hosted or found.get(name, False) for name, is_hosted in tools.items()}
    return found


def _definition(flattened: Any) -> Any:
    """Return the tool definition in one entry of a span's list of tools, parsing OpenInference's `json_schema` text.

    An entry in any other form is returned unchanged.
    """
    tool = flattened.get("tool") if isinstance(flattened, dict) else None
    if not isinstance(tool, dict):
        return flattened
    schema = parsed(tool.get("json_schema"))
    is_of_parameters = "name" in tool and isinstance(schema, dict) and schema.get("type") == "object"
    return {"type": "function", "name": tool["name"]} if is_of_parameters else schema
