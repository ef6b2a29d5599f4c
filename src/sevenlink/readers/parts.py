"""Reads the parts of a model's message, such as text, reasoning and tool calls, in the form of any provider.

Each type of part is known to be a tool call, known not to be one, or unknown. A transcript with an unknown type is not
scored by tool evaluators. A hosted tool is one that the provider runs. tests/unit/test_part_types.py compares the
lists here with the types in the providers' SDKs.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Literal

from pydantic.alias_generators import to_camel, to_snake
from pydantic_core import from_json

from sevenlink.core.display import clip
from sevenlink.core.transcript import Message
from sevenlink.core.values import as_text
from sevenlink.readers.tool_names import hosted_name

Json = dict[str, Any]
Piece = tuple[Literal["text", "reasoning", "attachment", "call", "result", "unknown"], Any]
"""One piece of a message: its kind, and its value, which is text, a tool call or a tool's result."""

_HOSTED_ITEMS = (
    "web_search file_search code_interpreter image_generation computer shell local_shell apply_patch tool_search clock "
    "video_read video_metadata"
)
_SERVER_TOOLS = "web_search web_fetch advisor code_execution bash_code_execution text_editor_code_execution tool_search"
_TYPES = {
    "text": "text input_text output_text refusal",
    "reasoning": "thinking reasoning redacted_thinking reasoning_content",
    # A request for approval is the model's attempt to call the tool.
    "call": "function_call custom_tool_call mcp_call mcp_approval_request tool_use mcp_tool_use tool_call dynamic_tool "
    "server_tool_use server_tool_call invalid_tool_call",
    "hosted call": " ".join(["program", *(f"{name}_call" for name in _HOSTED_ITEMS.split())]),
    "result": " ".join(
        [
            "tool_result mcp_tool_result server_tool_result tool_call_response server_tool_call_response",
            "function_call_output custom_tool_call_output tool_search_output program_output",
            *(f"{name}_call_output" for name in _HOSTED_ITEMS.split()),
            *(f"{name}_tool_result" for name in _SERVER_TOOLS.split()),
        ]
    ),
    "attachment": "image input_image image_url audio input_audio output_audio video file input_file document blob uri "
    "binary media text_plain search_result container_upload audio_url video_url document_url",
    "nothing": "mcp_list_tools mcp_approval_response mcp_tool_listing additional_tools tool_addition tool_removal "
    "tool_reference compaction compaction_trigger configuration_update current_time_reminder reasoning_deadline "
    "fallback step_start source source_url source_document",
}
MEANING_OF_TYPE = {kind: meaning for meaning, kinds in _TYPES.items() for kind in kinds.split()}

# The parts of Gemini and Bedrock have no type. Their keys tell what they hold.
_KEYS = {
    "text": "text json citations_content",
    "reasoning": "reasoning_content",
    "call": "function_call tool_use tool_call",
    "hosted call": "executable_code",
    "result": "function_response tool_result tool_response code_execution_result",
    "attachment": "inline_data file_data image document video audio guard_content search_result",
    "nothing": "thought thought_signature cache_point media_resolution media_processing audio_transcription "
    "video_metadata part_metadata speech_metadata document_metadata spreadsheet_metadata audio_metadata image_metadata",
}
MEANING_OF_KEY = {key: meaning for meaning, keys in _KEYS.items() for key in keys.split()}

MAY_CALL = re.compile("tool|call|function", re.IGNORECASE)

_CALL_ID = ("approval_request_id", "call_id", "tool_use_id", "tool_call_id", "toolCallId", "toolUseId", "id")
_ARGUMENTS = ("arguments", "args", "kwargs", "input", "server_tool_call", "action", "actions", "operation")
_OUTCOME = ("content", "response", "result", "output", "outputs", "results", "tools", "server_tool_call_response")

snake_case = lru_cache(maxsize=1024)(to_snake)
_camel_case = lru_cache(maxsize=1024)(to_camel)


def json_within(value: Any) -> Any:
    """Return the parsed value of a string that is valid JSON. Return any other string or value unchanged."""
    if isinstance(value, str):
        try:
            return from_json(value, allow_inf_nan=False)
        except (ValueError, TypeError):
            pass
    return value


def first(holder: Json, *keys: str) -> Any:
    """Return the first value that is not None among these keys of a dict, or None if there is none."""
    for key in keys:
        if (value := holder.get(key)) is not None:
            return value
    return None


def camel_keys(holder: Any) -> Json:
    """Return a copy of a dict with its snake_case keys in camelCase, or {} if `holder` is not a dict."""
    items = holder.items() if isinstance(holder, dict) else ()
    return {_camel_case(key) if "_" in key else key: value for key, value in items}


def type_of(part: Json) -> str:
    kind = part.get("type")
    return str(kind).replace("-", "_") if kind else ""


def is_part(value: Any) -> bool:
    """Return whether a value is a message part of a known type, such as text or a tool call, and not other data."""
    return isinstance(value, dict) and bool(value) and all(kind != "unknown" for kind, _ in read_part(value))


def read_part(given: Any) -> list[Piece]:
    """Convert one part of a message, in any provider's form, to a list of (kind, value) pairs.

    The kinds are text, reasoning, attachment, call and result. A part that cannot be read gives the kind "unknown",
    with the reason as its value. A known part that holds nothing for a transcript, such as a list of tools, gives an
    empty list.
    """
    if isinstance(given, str):
        return [("text", given)]
    try:
        part = as_object(given, "a part")
        if "message_content" in part:  # OpenInference puts a call beside the part that stands for it
            part = as_object(part["message_content"], "a part") | as_object(part.get("tool_call", {}), "a call")
        if part.get("type") == "non_standard":  # LangChain's wrapper for a provider's own block
            part = as_object(part.get("value"), "a part")
        return list(_typed(part) if part.get("type") else _keyed(part))
    except ValueError as error:
        return [("unknown", str(error))]


def _typed(part: Json) -> Iterator[Piece]:
    kind = type_of(part)
    meaning = MEANING_OF_TYPE.get(kind)
    if meaning is None and kind.startswith("tool_") and {"toolCallId", "state"} <= part.keys():  # the AI SDK's UI part
        meaning, part = "call", part | {"name": part["type"][len("tool-") :]}
    if meaning is None and kind.startswith("data_") and not MAY_CALL.search(kind):  # an app's own part, in the AI SDK
        return
    if meaning == "text":
        text = first(part, "text", "refusal", "content")
        yield "text", "" if text is None else as_text(text)
    elif meaning == "reasoning":
        thoughts = (part.get(key) for key in ("thinking", "reasoning", "text", "summary", "content"))
        listed = [each for found in thoughts if found for each in (found if isinstance(found, list) else [found])]
        yield from (("reasoning", as_text(each.get("text", "") if isinstance(each, dict) else each)) for each in listed)
    elif meaning in ("call", "hosted call"):
        yield from _call_and_result(kind, part, meaning == "hosted call")
    elif meaning == "result":
        yield "result", _result(part)
    elif meaning == "attachment":
        yield "attachment", "[image]" if "image" in kind else f"[{kind}]"
    elif meaning is None:
        raise ValueError(f"the type {clip(as_text(part['type']), 40)!r} is not known")


def _call_and_result(kind: str, part: Json, is_named_by_type: bool) -> Iterator[Piece]:
    """Yield the tool call in a message part, and then its result if the same part holds that too.

    `kind` is the part's type. With `is_named_by_type`, the call is of a tool that the provider runs, and the type, such
    as `web_search_call`, gives the tool's name.
    """
    if is_named_by_type:
        arguments = first(part, *_ARGUMENTS) or {key: part[key] for key in ("queries", "code") if key in part}
        call = tool_call(first(part, *_CALL_ID), kind, arguments, is_hosted=True)
    else:
        call = read_call(part)
    yield "call", call
    failed = part.get("error") or part.get("errorText") or part.get("status") == "failed"
    outcome = first(part, "error", "errorText", "output", "outputs", "results")
    if outcome is not None or failed:
        yield "result", tool_result(call.get("id"), outcome, failed)


def _keyed(part: Json) -> Iterator[Piece]:
    if "toolName" in part:  # the AI SDK's spans leave out the type
        yield "call", read_call(part)
        return
    for stated, value in part.items():
        key = snake_case(stated)
        meaning = MEANING_OF_KEY.get(key)
        if value is None or meaning == "nothing":
            continue
        if meaning == "text":
            cited = value.get("content") if key == "citations_content" and isinstance(value, dict) else value
            yield "reasoning" if part.get("thought") else "text", content_text(cited)
        elif meaning == "reasoning":
            thought = as_object(value, "its reasoning").get("reasoningText")
            yield "reasoning", content_text(thought.get("text") if isinstance(thought, dict) else thought)
        elif meaning == "call":
            yield "call", read_call(value)
        elif meaning == "hosted call":
            code = as_object(value, "a tool call")
            yield "call", tool_call(code.get("id"), "code_execution", {"code": code.get("code")}, is_hosted=True)
        elif meaning == "result":
            yield "result", _result(as_object(value, "a tool's result"))
        elif meaning == "attachment":
            yield "attachment", f"[{key}]"
        else:
            raise ValueError(f"a part with the key {clip(stated, 40)!r} is not known")


def read_call(given: Any) -> Json:
    """Convert a tool call in any provider's form to a transcript's dict of `name`, `arguments` and perhaps `id`.

    Raise ValueError if it is not an object, has no name, or is only a wrapper for other calls.
    """
    call = as_object(given, "a tool call")
    call = as_object(call.get("tool_call", call), "a tool call")
    inner = as_object(call.get("function") or call.get("custom") or call, "a tool call")
    call_id, hosted_type = first(call, *_CALL_ID), first(call, "tool_type", "toolType")
    name = first(inner, "name", "toolName", "tool_name") or hosted_type
    is_hosted = bool(hosted_type or first(call, "hosted", "builtin", "providerExecuted"))
    is_hosted = is_hosted or type_of(call).startswith("server_") or str(call_id).startswith("srvtoolu_")
    return tool_call(call_id, name, first(inner, *_ARGUMENTS), is_hosted=is_hosted)


def tool_call(call_id: Any, name: Any, arguments: Any, *, is_hosted: bool = False) -> Json:
    """Return a tool call as transcripts hold it: a dict of `name`, parsed `arguments` and, if one is given, `id`.

    A call of a known tool that the provider ran gets the tool's standard name and `hosted: True`. The provider is taken
    to have run it if `is_hosted` is true, or if `name` is a part's type such as `web_search_call`.

    pydantic-ai wraps each MCP call in another call. For such a wrapper, the inner call is returned. Raise ValueError if
    the name is missing, or belongs to a wrapper that hides the real tool, such as `multi_tool_use.parallel`.
    """
    if not name or not isinstance(name, str):
        raise ValueError("a tool call has no name")
    if name == "multi_tool_use.parallel":
        raise ValueError(f"{name} stands for other calls")
    arguments = read_arguments(arguments)
    if name.startswith("mcp_server:") and isinstance(arguments, dict) and "tool_name" in arguments:  # pydantic-ai's
        return tool_call(call_id, arguments["tool_name"], arguments.get("tool_args"))
    if name == "remote_mcp" and isinstance(arguments, dict):  # LangChain's standard block keeps the name elsewhere
        raise ValueError(f"{name} stands for another tool")
    call = {"name": name, "arguments": arguments}
    if call_id not in (None, ""):
        call = {"id": as_text(call_id), **call}
    # Some tracers name a hosted call by the type of its item.
    hosted = (
        hosted_name(name) if is_hosted or (MEANING_OF_TYPE.get(name) == "hosted call" and name != "program") else None
    )
    return call | {"name": hosted, "hosted": True} if hosted else call


def read_arguments(given: Any) -> Any:
    """Return a tool call's arguments as a dict if they are one or the JSON of one, and {} if they are null or "".

    Anything else, such as free text, is returned unchanged.
    """
    value = json_within(given)
    if value is None or given == "":
        return {}
    return value if isinstance(value, dict) else given


def _result(part: Json) -> Message:
    content = first(part, *_OUTCOME)
    failed = part.get("is_error") or part.get("status") in ("failed", "error")
    if isinstance(content, dict):
        failed = failed or type_of(content).endswith("_error")
        if "toolCallId" in part and content.keys() == {"type", "value"}:  # the AI SDK's
            content, failed = content["value"], type_of(content).startswith("error")
    call_id = first(part, *_CALL_ID)
    return tool_result(call_id, content, failed, part.get("name") if call_id is None else None)


def tool_result(call_id: Any, content: Any, error: Any = False, name: Any = None) -> Message:
    result: Message = {"role": "tool", "content": content_text(content)}
    if call_id not in (None, ""):
        result["tool_call_id"] = as_text(call_id)
    if name:
        result["name"] = as_text(name)
    if error:
        result["error"] = True
    return result


def message(role: str, content: str = "", **more: Any) -> Message:
    """Build a transcript's message from its role, its content, and those further fields that are not empty."""
    made = {"role": role, "content": content}
    for key, value in more.items():
        if value:
            made[key] = value
    return made


def changed(original: Message, changes: Json) -> Message:
    """Return a copy of a message with `changes` applied. Empty values are left out, except for role and content."""
    return message(**original | changes)


def content_text(content: Any) -> str:
    """Return a message's content as text. A list of text parts is joined by line breaks, and None gives "".

    Any other value that is not a string becomes JSON.
    """
    if isinstance(content, str):
        return content
    if isinstance(content, list) and content and all(map(_is_text_part, content)):
        return "\n".join(text for each in content for _, text in read_part(each))
    return "" if content is None else as_text(content)


def _is_text_part(part: Any) -> bool:
    if not isinstance(part, dict):
        return False
    if type_of(part) in ("image", "input_image", "image_url"):
        return bool({"source", "image_url", "file_id"} & part.keys())
    is_typed = MEANING_OF_TYPE.get(type_of(part)) == "text" and bool({"text", "refusal"} & part.keys())
    return is_typed or (part.keys() == {"text"} and isinstance(part["text"], str))


def as_object(value: Any, what: str) -> Json:
    if not isinstance(value, dict):
        raise ValueError(f"{what} is not an object: {clip(as_text(value), 60)}")
    return value
