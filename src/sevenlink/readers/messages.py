"""Converts messages to the form of core/transcript.py, from that form, OpenAI's (chat and responses) or Anthropic's.

Anything that could be a tool call and is not understood is refused, because dropping it could pass a forbidden call.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from sevenlink.core import limits
from sevenlink.core.transcript import Message, Transcript
from sevenlink.core.values import as_text, clip

_ROLES = {
    **{role: role for role in ("system", "user", "assistant", "tool")},
    "developer": "system",
    "function": "tool",
    "human": "user",
    "ai": "assistant",
}
_TEXT_BLOCKS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_CALL_BLOCKS = ("tool_use", "server_tool_use", "mcp_tool_use", "tool_call")
_ITEMS_WITHOUT_CALLS = ("mcp_list_tools", "mcp_approval_request", "mcp_approval_response", "compaction")
_OTHER_FORMS = ("parts", "data", "toolCalls", "functionCall", "toolInvocations", "invalid_tool_calls")
_MAY_CALL = re.compile("tool|call|function", re.IGNORECASE)
_KEY_OF_A_CALL = re.compile(r"(?:(?<![a-z])(?:tool|call|function)|Tool|Call|Function)s?(?![a-z])")
_KEYS_WITHOUT_CALLS = ("tool_choice", "tool_call_id", "parallel_tool_calls")


def read_messages(given: Any) -> Transcript:
    """Convert a list of messages, or a request or response that holds one, to a transcript.

    Raise ValueError with the cause if it cannot be read.
    """
    items = _items(json_within(given))
    if len(items) > limits.TRANSCRIPT_MESSAGES:
        raise ValueError(f"there are more than {limits.TRANSCRIPT_MESSAGES:,} messages, which is the limit")
    transcript: Transcript = []
    for number, item in enumerate(items, 1):
        try:
            transcript += _read_item(_unwrapped(_object(item, "it")))
        except ValueError as error:
            raise ValueError(f"message {number}: {error}") from None
    return transcript


def json_within(value: Any) -> Any:
    """Parse a string that holds JSON, as tool arguments and table cells do. Return any other value unchanged."""
    if isinstance(value, str):
        with suppress(ValueError, TypeError):
            return from_json(value, allow_inf_nan=False)
    return value


def _items(given: Any) -> list[Any]:
    if isinstance(given, list):
        return given
    if isinstance(given, dict):
        if "role" in given:
            return [given]
        items = given.get("messages", given.get("output"))
        if isinstance(items, list):
            prompt = given.get("system") or given.get("instructions")
            return [{"role": "system", "content": prompt}, *items] if prompt else items
    raise ValueError(f"expected a list of messages, not {clip(as_text(given), 60)}")


def _object(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{what} is not an object: {clip(as_text(value), 60)}")
    return value


def _unwrapped(item: dict[str, Any]) -> dict[str, Any]:
    """Return the message inside the wrapper that LangChain's `messages_to_dict` or `dumpd` adds, if there is one."""
    inner = item.get("kwargs" if "lc" in item else "data")
    return inner if isinstance(inner, dict) and {"type", "content"} <= inner.keys() and "role" not in item else item


def _first(item: dict[str, Any], *keys: str) -> Any:
    return next((item[key] for key in keys if item.get(key) is not None), None)


def _message(role: str, content: str = "", **more: Any) -> Message:
    return {"role": role, "content": content} | {key: value for key, value in more.items() if value}


def read_arguments(given: Any) -> Any:
    """Return a tool call's arguments as an object if they are one, or are the JSON of one. Free text stays text."""
    if given is None or given == "":
        return {}
    value = json_within(given)
    return value if isinstance(value, dict) else given


def _call(call_id: Any, name: Any, arguments: Any) -> dict[str, Any]:
    if not name or not isinstance(name, str):
        raise ValueError("a tool call has no name")
    named = {} if call_id in (None, "") else {"id": as_text(call_id)}
    arguments = read_arguments(arguments)
    if name == "multi_tool_use.parallel":
        raise ValueError(f"{name} stands for other calls")
    if name.startswith("mcp_server:") and isinstance(arguments, dict) and "tool_name" in arguments:  # pydantic-ai's
        return _call(call_id, arguments["tool_name"], arguments.get("tool_args"))
    return named | {"name": name, "arguments": arguments}


def _result(call_id: Any, content: Any, error: Any = False, name: Any = None) -> Message:
    answered = None if call_id is None else as_text(call_id)
    return _message("tool", _text(content), tool_call_id=answered, name=name and as_text(name), error=bool(error))


def _text(content: Any) -> str:
    """Convert a message's content to text. The content may be any JSON value, or a list of text blocks."""
    if isinstance(content, list) and content and all(_block_text(each) is not None for each in content):
        return "\n".join(_block_text(each) or "" for each in content)
    return "" if content is None else as_text(content)


def _block_text(block: Any) -> str | None:
    kind = as_text(block.get("type")) if isinstance(block, dict) else ""
    if kind in ("image", "input_image", "image_url") and {"source", "image_url", "file_id"} & set(block):
        return "[image]"
    key = _TEXT_BLOCKS.get(kind)
    return as_text(block[key]) if key and key in block else None


def _read_item(item: dict[str, Any]) -> Iterator[Message]:
    kind = as_text(item.get("type") or "")
    if kind.endswith("_call_output") or kind == "tool_search_output":
        yield _result(
            item.get("call_id", item.get("id")), _first(item, "output", "tools"), item.get("status") == "failed"
        )
    elif kind.endswith("_call"):
        yield from _read_call_item(kind, item)
    elif kind == "reasoning":
        parts = [part for key in ("summary", "content") if isinstance(item.get(key), list) for part in item[key]]
        if thought := "\n".join(as_text(_object(part, "its reasoning").get("text", "")) for part in parts):
            yield _message("assistant", reasoning=thought)
    elif kind not in _ITEMS_WITHOUT_CALLS:
        yield from _read_message(item)


def _read_call_item(kind: str, item: dict[str, Any]) -> Iterator[Message]:
    """Yield the messages for a tool call of the Responses API: the call, and its result if the item has one.

    A hosted tool takes its name from the item's type, as in `web_search_call`.
    """
    is_named = kind in ("function_call", "custom_tool_call", "mcp_call", "tool_call")
    name = item.get("name") if is_named else kind.removesuffix("_call")
    arguments = _first(item, "arguments", "input", "action", "operation", "args")
    if arguments is None:
        arguments = {key: item[key] for key in ("queries", "code") if key in item}
    call_id = item.get("call_id", item.get("id"))
    yield _message("assistant", tool_calls=[_call(call_id, name, arguments)])
    failed = item.get("error") or item.get("status") == "failed"
    outcome = _first(item, "error", "output", "outputs", "results")
    if outcome is not None or failed:
        yield _result(call_id, outcome, failed)


def _read_message(item: dict[str, Any]) -> Iterator[Message]:
    stated = as_text(item.get("role") or item.get("type") or "")
    role = _ROLES.get(stated.lower())
    if role is None:
        raise ValueError(f"{clip(stated, 40)!r} is no role or type that can be read" if stated else "it has no role")
    if other := next((key for key in _OTHER_FORMS if item.get(key)), None):
        raise _other_form(other)
    content, calls = _first(item, "content", "refusal"), _listed_calls(item)
    if role == "assistant" and not calls:
        calls = _calls_elsewhere(item)
    reasoning = _text(_first(item, "reasoning", "reasoning_content"))
    if role == "tool":
        failed = item.get("error") or item.get("is_error") or item.get("status") == "error"
        yield _result(item.get("tool_call_id"), content, failed, item.get("name"))
    elif isinstance(content, list) or (isinstance(content, dict) and "type" in content):
        yield from _read_blocks(role, content if isinstance(content, list) else [content], calls, reasoning)
    else:
        yield _message(role, _text(content), reasoning=reasoning, tool_calls=calls)


def _listed_calls(item: dict[str, Any]) -> list[dict[str, Any]]:
    listed = item.get("tool_calls") or []
    if not isinstance(listed, list):
        raise ValueError("its tool_calls are not a list")
    return [_listed_call(each) for each in [*listed, *filter(None, [item.get("function_call")])]]


def _calls_elsewhere(item: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the tool calls that LangChain keeps in `additional_kwargs`, for a message that lists none itself.

    Raise ValueError if an unknown key may hold calls.
    """
    more = _object(item.get("additional_kwargs") or {}, "its additional_kwargs")
    if calls := _listed_calls(more):
        return calls
    for key, value in (item | more).items():
        if value and _KEY_OF_A_CALL.search(key) and key not in _KEYS_WITHOUT_CALLS:
            raise _other_form(key)
    return []


def _other_form(key: str) -> ValueError:
    return ValueError(f"it has `{clip(key, 40)}`, which is in neither OpenAI's form nor Anthropic's")


def _listed_call(given: Any) -> dict[str, Any]:
    call = _object(given, "a tool call")
    inner = _object(call.get("function") or call.get("custom") or call, "a tool call")
    return _call(call.get("id"), inner.get("name"), _first(inner, "arguments", "args", "kwargs", "input"))


def _read_blocks(role: str, blocks: list[Any], listed: list[dict[str, Any]], reasoning: str) -> Iterator[Message]:
    """Convert content blocks to messages. A tool's result, which Anthropic puts in a block, becomes its own message."""
    texts, thoughts, calls = list[str](), [reasoning] if reasoning else [], list[dict[str, Any]]()
    listed_ids = {call["id"] for call in listed if "id" in call}

    def so_far() -> Iterator[Message]:
        if texts or thoughts or calls:
            yield _message(role, "\n".join(texts), reasoning="\n".join(thoughts), tool_calls=calls[:])
        del texts[:], thoughts[:], calls[:]

    for given in blocks:
        block = {"type": "text", "text": given} if isinstance(given, str) else _object(given, "a part of its content")
        if block.get("type") == "non_standard":  # LangChain's wrapper for a provider's own block
            block = _object(block.get("value"), "a part of its content")
        kind = as_text(block.get("type") or "")
        text = _block_text(block)
        if text is not None:
            texts.append(text)
        elif kind == "thinking":
            thoughts.append(_text(block.get("thinking")))
        elif kind in _CALL_BLOCKS:
            call = _call(block.get("id"), block.get("name"), _first(block, "input", "args", "arguments"))
            if call.get("id") not in listed_ids:
                calls.append(call)
        elif kind.endswith("tool_result"):
            yield from so_far()
            content = block.get("content")
            failed = isinstance(content, dict) and as_text(content.get("type")).endswith("_error")
            yield _result(block.get("tool_use_id"), content, failed or block.get("is_error"))
        elif not kind or _MAY_CALL.search(kind):
            raise ValueError(f"a part of its content cannot be read: {clip(as_text(block), 60)}")
        elif kind != "redacted_thinking":
            texts.append(f"[{clip(kind, 40)}]")
    calls += listed
    yield from so_far()
