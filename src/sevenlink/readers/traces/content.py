"""Extracts the messages that a span records, in any supported convention. Unreadable ones raise ValueError."""

import re
from collections.abc import Iterator
from typing import Any

from sevenlink.core.transcript import Transcript
from sevenlink.core.values import as_text
from sevenlink.readers.messages import read_messages
from sevenlink.readers.traces.spans import DROPPED, HIDDEN, Span, parsed, unflattened

INPUT = ("input.value", "traceloop.entity.input", "langfuse.observation.input")
OUTPUT = ("output.value", "traceloop.entity.output", "langfuse.observation.output", "final_result")
_PROMPT = ("gen_ai.input.messages", "gcp.vertex.agent.llm_request", "ai.prompt.messages", "gen_ai.prompt")
_REPLY = ("gen_ai.output.messages", "gcp.vertex.agent.llm_response", "gen_ai.completion")
_MAY_BE_TEXT = ("gen_ai.prompt", "gen_ai.completion")  # under the other names, text is JSON that a limit cut short
_HOLDERS = ("messages", "choices", "candidates", "contents", "generations", "output", "input")
_WRAPPERS = ("output", "outputs", "inputs", "new_message")  # Bedrock's, OpenLLMetry's and ADK's, around an object
_PARTS_OF_MESSAGE = {"content", "contents", "parts", "tool_calls", "function_call", "function_call_name"}
_ROLES = {"model": "assistant", "tool-call": "assistant", "tool-response": "user"}
# Matches a response that was truncated or is in an unknown form, and so must not be read as a reply's plain text.
_CUT = re.compile(r'\s*[\[{].*"(role|choices|candidates|generations|finish_reason|object)":|<truncated due', re.DOTALL)
_HAS_CALLS = re.compile(r'"(tool_?(calls?|use)|function_?call)"(?!:\s*(null|\[\]|\{\}))', re.IGNORECASE)


def prompt(span: Span) -> Transcript | None:
    """Return the messages that the span's model or agent was given, or None if they were not recorded."""
    attributes = _with_events(span)
    events = [
        {"role": name.split(".")[1], **fields, "content": parsed(fields.get("content"))}
        for name, fields in span.events
        if name.startswith("gen_ai.") and name.endswith(".message")
    ]
    given = _first(attributes, _PROMPT, ("llm.input_messages", "gen_ai.prompt")) or events or span.first(*INPUT)
    messages = as_messages(given, "user")
    instructions = attributes.get("gen_ai.system_instructions")
    if messages and instructions:
        return [*_read([{"role": "system", "content": parsed(instructions)}]), *messages]
    return messages


def reply(span: Span) -> Transcript | None:
    """Return the answer of the span's model or agent (the first of several choices), or None if it was not recorded."""
    events = [fields.get("message") for name, fields in span.events if name == "gen_ai.choice"]
    given = _first(_with_events(span), _REPLY, ("llm.output_messages", "gen_ai.completion"))
    given = parsed(given or next(iter(events), None) or _reply_of_ai_sdk(span) or span.first(*OUTPUT))
    return None if _may_hide_calls(given) else as_messages(given, "assistant")


def _reply_of_ai_sdk(span: Span) -> dict[str, Any] | None:
    text, calls = span.first("ai.response.text", "ai.response.object"), parsed(span.first("ai.response.toolCalls"))
    if text is None and calls is None:
        return None
    return {"role": "assistant", "content": text, "tool_calls": calls}


def _may_hide_calls(given: Any) -> bool:
    """Return whether an unrecognised reply may contain tool calls, which reading it as plain text would hide."""
    if isinstance(given, str):
        return bool(_CUT.match(given) or (given.lstrip().startswith(("{", "[")) and _HAS_CALLS.search(given)))
    return messages_in(given) is None and not _are_parts(given) and bool(_HAS_CALLS.search(as_text(given)))


def _are_parts(value: Any) -> bool:
    return isinstance(value, list) and all(map(_block, value))


def _with_events(span: Span) -> dict[str, Any]:
    events = (fields for name, fields in span.events if name.startswith(("gen_ai.client.", "gen_ai.content.")))
    return {key: value for fields in events for key, value in fields.items()} | span.attributes


def _first(attributes: dict[str, Any], keys: tuple[str, ...], prefixes: tuple[str, ...]) -> Any:
    """Return the first value found under `keys`, or else the first list flattened under one of `prefixes`.

    Flattened messages are used only if the span has dropped no attribute.
    """
    whole = (found for key in keys if not isinstance(found := parsed(attributes.get(key)), str) or key in _MAY_BE_TEXT)
    prefixes = () if attributes.get(DROPPED) else prefixes
    flat = (found for prefix in prefixes if isinstance(found := unflattened(attributes, prefix), list))
    return next(filter(None, whole), None) or next(flat, None)


def as_messages(given: Any, role: str) -> Transcript | None:
    """Convert an attribute's value to messages, or None if it has no content.

    Text, or a value that holds no messages, becomes one message with the given role.
    """
    value = parsed(given)
    if value in (None, "", [], {}, HIDDEN):
        return None
    held = messages_in(value)
    messages = _read(held) if held is not None else _read([{"role": role, "content": value}])
    has_content = any(each["content"] not in ("", HIDDEN) or each.get("tool_calls") for each in messages)
    return messages if has_content else None


def messages_in(value: Any) -> list[Any] | None:
    """Return the messages in a request, a response or a framework's state, or None if the value holds none."""
    if isinstance(value, list):
        items = value[0] if value and isinstance(value[0], list) else value  # LangChain's are in a batch of one
        return items if items and all(map(_is_message, items)) else None
    if _is_message(value):
        return [value]
    for key in _HOLDERS if isinstance(value, dict) else ():
        inner = value.get(key)
        found = messages_in(inner) if isinstance(inner, list) else None
        if found:
            return found[:1] if key in ("choices", "candidates") else found
    wrapped = (value.get(key) for key in _WRAPPERS if isinstance(value, dict))
    return next((found for inner in wrapped if isinstance(inner, dict) and (found := messages_in(inner))), None)


def _unwrapped(item: dict[str, Any]) -> dict[str, Any]:
    """Return the message inside the wrapper that OpenAI's choices, OpenInference, Gemini or LangChain put round it."""
    for key in ("message", "kwargs", "data", "content"):
        inner = item.get(key)
        if isinstance(inner, dict) and "role" not in item and {"role", "type", "kwargs"} & set(inner):
            return _unwrapped(inner) if key != "content" or "parts" in inner else item
    return item


def _is_message(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    inner = _unwrapped(item)
    kind = str(inner.get("type"))
    is_typed = kind in ("human", "ai", "tool", "system", "reasoning") or kind.endswith(("_call", "_call_output"))
    is_known = inner.get("role") in ("system", "user", "assistant", "tool", *_ROLES)  # an answer may name a role too
    return is_typed or is_known or ("role" in inner and bool(_PARTS_OF_MESSAGE & set(inner)))


def _read(items: list[Any]) -> Transcript:
    return read_messages([plain for item in items for plain in _plain(_unwrapped(item))])


def _plain(item: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the message in a form that `read_messages` accepts, or nothing if it only defines a tool."""
    content = item.get("parts") or item.get("contents") or item.get("content")
    if item.get("role") == "tool" and isinstance(content, dict) and content.get("type") == "function":
        return  # Langfuse lists the definitions of the tools among the messages
    plain = {key: value for key, value in item.items() if key not in ("parts", "contents")}
    plain |= {"role": _ROLES[item["role"]]} if str(item.get("role")) in _ROLES else {}
    calls = item.get("tool_calls") or (item.get("additional_kwargs") or {}).get("tool_calls") or []
    if name := item.get("function_call_name"):
        calls = [*calls, {"name": name, "arguments": item.get("function_call_arguments_json")}]
    plain["tool_calls"] = [
        _block(call) if "toolName" in call else call.get("tool_call", call) for call in parsed(calls)
    ]
    blocks = [_block(part) for part in content] if isinstance(content, list) else []
    if blocks and all(blocks):
        has_result = any(block and block["type"] == "tool_result" for block in blocks)
        plain |= {"content": blocks} | ({"role": "user"} if has_result and plain.get("role") != "assistant" else {})
    elif isinstance(content, list) and ("parts" in item or any(map(_block, content))):
        raise ValueError("a part of a message is in no known form")
    elif isinstance(content, list | dict) and item.get("role") != "tool":  # a structured answer
        plain["content"] = [{"type": "text", "text": content}]
    yield plain


def _block(part: Any) -> dict[str, Any] | None:
    """Convert a message part of GenAI, OpenInference, Gemini, Bedrock or the AI SDK to an Anthropic content block.

    Return None if its form is unknown.
    """
    if not isinstance(part, dict):
        return None
    part = part.get("message_content", part)
    kind = str(part.get("type", "tool_call" if "toolName" in part else "")).replace("-", "_")
    if call := part if kind.endswith("tool_call") else _any(part, "function_call", "functionCall", "toolUse"):
        arguments = _any(call, "arguments", "args", "input", "server_tool_call")
        return {"type": "tool_use", "id": _call_id(call), "name": _any(call, "name", "toolName"), "input": arguments}
    is_result = kind.endswith("tool_call_response") or (kind == "tool_result" and "toolCallId" in part)
    if result := part if is_result else _any(part, "function_response", "functionResponse", "toolResult"):
        content, failed = _any(result, "response", "result", "output", "content"), result.get("status") == "error"
        if "toolCallId" in result and isinstance(content, dict) and content.keys() == {"type", "value"}:
            content, failed = content["value"], str(content["type"]).startswith("error")
        return {"type": "tool_result", "tool_use_id": _call_id(result), "content": content, "is_error": failed}
    text = _any(part, "text", "content", "thinking")
    if kind in ("reasoning", "thinking") or part.get("thought"):
        return {"type": "thinking", "thinking": text}
    if kind == "text" or part.keys() == {"text"}:
        return {"type": "text", "text": text or ""}
    return part if kind else None


def _any(holder: dict[str, Any], *keys: str) -> Any:
    return next((holder[key] for key in keys if holder.get(key) is not None), None)


def _call_id(holder: dict[str, Any]) -> Any:
    return _any(holder, "id", "toolCallId", "toolUseId")
