"""Converts chat messages from other forms to Sevenlink's transcript, which core/transcript.py defines.

It reads that form itself, and those of OpenAI (chat and Responses), Anthropic, Gemini, Bedrock, LangChain, pydantic-ai,
the AI SDK and the tracing conventions. Anything that is not understood marks the transcript as unfit, so that tool
evaluators do not score it, because dropping that part could hide a forbidden call.
"""

import re
from typing import Any

from sevenlink.core import limits
from sevenlink.core.display import clip
from sevenlink.core.transcript import OFFERED, UNREADABLE, Transcript, tool_calls, unfit, with_offered
from sevenlink.core.values import as_text
from sevenlink.readers.parts import (
    MEANING_OF_TYPE,
    Json,
    Piece,
    as_object,
    changed,
    content_text,
    first,
    json_within,
    message,
    read_call,
    read_part,
    snake_case,
    tool_call,
    tool_result,
    type_of,
)
from sevenlink.readers.tool_names import offered_tools

ABOUT = "response_metadata"  # where a message keeps the rest of its reply, as LangChain's do
CALL_NOT_SHOWN = "a finish reason tells of a tool call that is not shown"
ROLES = {
    **{role: role for role in ("system", "user", "assistant", "tool")},
    **dict.fromkeys(("ai", "model", "aimessagechunk", "tool-call"), "assistant"),
    **dict.fromkeys(("human", "tool-response"), "user"),
    "developer": "system",
    "function": "tool",
}
_KEY_OF_A_CALL = re.compile(r"(?:(?<![a-z])(?:tool|call|function)|Tool|Call|Function)s?(?![a-z])")
_KEYS_WITHOUT_OTHER_CALLS = {"tool_choice", "tool_call_id", "parallel_tool_calls", "tool_call_chunks", OFFERED}
_KEYS_WITHOUT_OTHER_CALLS |= {"tool_calls", "function_call", "function_call_name", "function_call_arguments_json"}
_KEYS_WITHOUT_OTHER_CALLS |= {"role", "content", "parts"}
_KEYS_WITHOUT_OTHER_CALLS |= {"__openai_function_call_ids__", "__gemini_function_call_thought_signatures__"}
_LISTS_OF_CALLS = {"tool_calls", "function_call", "function_call_name", "additional_kwargs"}
_ROLE_OF_PART = {"system-prompt": "system", "user-prompt": "user"}
_INSTRUCTIONS = ("system", "instructions", "systemInstruction", "system_instruction")
_ENDINGS_IN_A_CALL = {"tool_calls", "tool_call", "tool_use", "function_call"}


def read_messages(given: Any) -> Transcript:
    """Convert a list of messages, or a request or response that holds one, to a transcript. JSON text is parsed first.

    A message that cannot be read, or a sign of a tool call that is not shown, adds a marker that makes the transcript
    unfit for tool evaluators. The names of any offered tools are kept. Raise ValueError if `given` holds no list of
    messages, or too many.
    """
    given = json_within(given)
    items = _items(given)
    if len(items) > limits.TRANSCRIPT_MESSAGES:
        raise ValueError(f"there are more than {limits.TRANSCRIPT_MESSAGES:,} messages, which is the limit")
    transcript: Transcript = []
    users_calls: set[str] = set()
    for number, item in enumerate(items, 1):
        try:
            transcript += _read_item(unwrapped(as_object(item, "it")), users_calls)
        except ValueError as error:
            transcript.append(unfit(f"message {number} cannot be read: {error}", UNREADABLE))
    if any(map(_cites_the_web, items)) and not any(call.hosted for call in tool_calls(transcript)):
        transcript.insert(0, unfit("a reply cites the web, and no search is shown"))
    if isinstance(given, dict) and given.get("has_more") is True:
        transcript.append(unfit("the messages go on in a next page", UNREADABLE))
    offered = offered_tools(given) or (items[0].get(OFFERED) if items and isinstance(items[0], dict) else None)
    transcript = each_call_once(transcript)
    return with_offered(transcript, map(as_text, offered)) if isinstance(offered, (dict, list)) else transcript


def _items(given: Any) -> list[Any]:
    if isinstance(given, list):
        return given
    if isinstance(given, dict):
        if "role" in given:
            return [given]
        items = first(given, "messages", "output", "contents", "input", "data")
        if isinstance(items, dict) and "message" in items:  # Bedrock's response
            return [items["message"]]
        if isinstance(items, list):
            prompt = first(given, *_INSTRUCTIONS)
            prompt = prompt.get("parts", prompt) if isinstance(prompt, dict) else prompt
            return [{"role": "system", "content": prompt}, *items] if prompt else items
    raise ValueError(f"expected a list of messages, not {clip(as_text(given), 60)}")


def unwrapped(item: Json) -> Json:
    """Return the message inside a wrapper such as {"message": ...}, or `item` itself if it is not wrapped.

    OpenAI's choices, OpenInference, Gemini and LangChain use such wrappers.
    """
    if "role" in item:
        return item
    for key in ("message", "kwargs", "data"):
        inner = item.get(key)
        if isinstance(inner, dict) and {"role", "type", "kwargs"} & inner.keys():
            return unwrapped(inner) if type_of(item) not in MEANING_OF_TYPE else item
    content = item.get("content")
    is_geminis = isinstance(content, dict) and "parts" in content and "type" not in item
    return item["content"] | {ABOUT: item} if is_geminis else item


def each_call_once(transcript: Transcript) -> Transcript:
    """Return a transcript without the tool calls that repeat an earlier, still unanswered call with the same id.

    The name and arguments must be the same too. For example, an MCP call is listed once in the request for approval and
    again when it is made. A message that this leaves empty is dropped.
    """
    waiting: dict[str, Json] = {}
    kept = []
    for each in transcript:
        if "tool_calls" in each:
            new = [call for call in each["tool_calls"] if waiting.get(call.get("id")) != call]
            for call in new:
                if "id" in call:
                    waiting[call["id"]] = call
            if len(new) < len(each["tool_calls"]):
                each = changed(each, {"tool_calls": new})
                if not (new or each["content"] or each.get("reasoning")):
                    continue
        elif "tool_call_id" in each:
            waiting.pop(each["tool_call_id"], None)
        elif each["role"] in ("user", "tool"):
            waiting.clear()
        kept.append(each)
    return kept


def ends_in_a_call(ending: Any) -> bool:
    """Return whether a finish reason says that the model called a tool."""
    return isinstance(ending, str) and ending.lower().replace("-", "_") in _ENDINGS_IN_A_CALL


def _read_item(item: Json, users_calls: set[str]) -> Transcript:
    """Convert one entry of a provider's list of messages to zero or more messages of a transcript.

    Tool calls in a user's message, as a simulated user makes them, are left out. Their ids are added to `users_calls`,
    so that their results are left out too. Raise ValueError if the entry is malformed or has no known role or type.
    """
    if ("role" not in item or "content" not in item) and type_of(item) in MEANING_OF_TYPE:
        return _messages("assistant", read_part(item))
    if item.get("kind") in ("request", "response") and isinstance(item.get("parts"), list):
        items = (_of_pydantic_ai(as_object(part, "a part")) for part in item["parts"])
        return [each for inner in items for each in _read_item(inner, users_calls)]
    stated = as_text(item.get("role") or item.get("type") or ("user" if "parts" in item else ""))
    role = ROLES.get(stated.lower(), "tool" if item.get("tool_call_id") else None)
    if role is None:
        raise ValueError(f"{clip(stated, 40)!r} is no known role or type" if stated else "it has no role")
    if item.get("unfit"):
        return [{"role": "system", "content": content_text(item.get("content")), "unfit": as_text(item["unfit"])}]
    content = item.get("parts") or item.get("contents") or first(item, "content", "refusal")
    is_list = isinstance(content, list) or (isinstance(content, dict) and "type" in content)
    pieces: list[Piece] = []
    for part in (content if isinstance(content, list) else [content]) if is_list else ():
        pieces += read_part(part)
    if role == "tool" and not (pieces and any(kind in ("result", "call") for kind, _ in pieces)):
        return _read_result(item, content, pieces, users_calls)
    calls = _listed_calls(item)
    if role == "user" and calls:
        users_calls.update(call["id"] for call in calls if "id" in call)
        calls = []
        if not content:
            return []
    if (thought := first(item, "reasoning", "reasoning_content")) is not None and (text := content_text(thought)):
        pieces.insert(0, ("reasoning", text))
    if not is_list:
        pieces.append(("text", content_text(content)))
    if calls:
        _add_calls(calls, pieces, users_calls)
    if role != "assistant":
        return _messages("user" if role == "tool" else role, pieces)
    if sign := _other_sign(item, pieces):
        pieces.append(("unknown", sign))
    return _calls_in_metadata(item, pieces) + _messages(role, pieces)


def _read_result(item: Json, content: Any, pieces: list[Piece], users_calls: set[str]) -> Transcript:
    """Convert a tool's message to a list of one result message, which notes the call's id and whether it failed.

    `content` is the message's content, and `pieces` are its parts as `read_part` reads them. The list is empty if the
    call was made by a simulated user, that is, if `item` says so or its id is in `users_calls`.
    """
    call_id = item.get("tool_call_id", item.get("id") if "requestor" in item else None)
    if item.get("requestor") == "user" or as_text(call_id) in users_calls:
        return []
    failed = item.get("error") or item.get("is_error") or item.get("status") == "error"
    is_all_text = pieces and ("parts" in item or "contents" in item) and {"text"} == {kind for kind, _ in pieces}
    said = "\n".join(text for _, text in pieces) if is_all_text else content
    return [tool_result(call_id, said, failed, item.get("name"))]


def _of_pydantic_ai(part: Json) -> Json:
    """Convert a part of one of pydantic-ai's messages to a dict with a role or a type, which `_read_item` can read."""
    kind = as_text(part.get("part_kind"))
    if kind in _ROLE_OF_PART:
        return {"role": _ROLE_OF_PART[kind], "content": part.get("content")}
    if kind == "retry-prompt" and not part.get("tool_name"):
        return {"role": "user", "content": as_text(part.get("content"))}
    if kind.endswith("tool-return") or kind == "retry-prompt":
        failed = kind == "retry-prompt" or part.get("outcome") in ("failed", "denied")
        return part | {"type": "tool_result", "is_error": failed}
    return part | {"type": "server_tool_call" if kind == "builtin-tool-call" else kind}


def _listed_calls(item: Json) -> list[Json]:
    if item.keys().isdisjoint(_LISTS_OF_CALLS):
        return []
    listed = json_within(item.get("tool_calls")) or []
    if not isinstance(listed, list):
        raise ValueError("its tool_calls are not a list")
    calls = list(map(read_call, listed))
    if single := item.get("function_call"):
        calls.append(read_call(single))
    if name := item.get("function_call_name"):
        calls.append(tool_call(None, name, item.get("function_call_arguments_json")))
    more = item.get("additional_kwargs")  # where LangChain keeps the provider's own copy
    return calls or (_listed_calls(as_object(more, "its additional_kwargs")) if more else [])


def _add_calls(calls: list[Json], pieces: list[Piece], users_calls: set[str]) -> None:
    """Append each tool call in `calls` to a message's `pieces`, unless a call with its id and name is already there.

    `users_calls` holds the ids of a simulated user's tool calls, whose results are left out of the transcript. The ids
    of `calls` are removed from that set, so that the results of `calls` are kept even if an id is used twice.
    """
    known = {(call.get("id"), call["name"]) for kind, call in pieces if kind == "call"}
    for call in calls:
        users_calls.discard(call.get("id", ""))
        if (call.get("id"), call["name"]) not in known:
            pieces.append(("call", call))


def _names_called(pieces: list[Piece]) -> set[str]:
    return {call["name"] for kind, call in pieces if kind == "call"}


def _other_sign(item: Json, pieces: list[Piece]) -> str | None:
    """Return a description of any sign that an assistant's message has a tool call that `pieces` lacks, or else None.

    `item` is the message as the provider wrote it, and `pieces` is what has been read of it. The signs are an unknown
    key that mentions tools, a recipient that is a tool, text that is the JSON of a call, and a finish reason that
    reports a call.
    """
    more = item.get("additional_kwargs")
    for key, value in (item | more if isinstance(more, dict) else item).items():
        if value and key not in _KEYS_WITHOUT_OTHER_CALLS and (key == "data" or _KEY_OF_A_CALL.search(key)):
            return f"a message has `{clip(key, 40)}`, which is in no known form"
    if item.get("recipient") not in (None, "all", "user", "assistant"):  # gpt-oss addresses a tool in this way
        return "a message is addressed to a tool"
    for kind, text in pieces:
        if kind == "text" and text.startswith(("[", "{")) and _calls_as_text(text) - _names_called(pieces):
            return "a message's text is the JSON of a tool call"
    if (_states_a_call(item) or _states_a_call(item.get(ABOUT))) and not _names_called(pieces):
        return CALL_NOT_SHOWN
    return None


def _states_a_call(holder: Any) -> bool:
    if not isinstance(holder, dict):
        return False
    return ends_in_a_call(holder.get("finish_reason")) or ends_in_a_call(holder.get("stop_reason"))


def _calls_as_text(text: str) -> set[str]:
    """Parse a text as the JSON of one or more message parts, and return the tool names of those that are calls.

    The set is empty for any other text. Messages that were exported from a database may hold their parts as such text.
    """
    parts = json_within(text)
    listed = _objects(parts if isinstance(parts, list) else [parts])
    return {as_text(each.get("name")) for each in listed if MEANING_OF_TYPE.get(type_of(each)) == "call"}


def _objects(listed: Any) -> list[Json]:
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []


def _filled(holder: Any) -> Json:
    return {snake_case(key): value for key, value in holder.items() if value} if isinstance(holder, dict) else {}


def _cites_the_web(item: Any) -> bool:
    """Return whether a message cites a web page in a way that shows that the provider ran a web search."""
    if not (isinstance(item, dict) and isinstance(item.get("content"), list)):
        return False
    parts = _objects(item["content"])
    notes = (note for part in parts for note in _objects(first(part, "annotations", "citations")))
    return any(note.get("type") in ("url_citation", "web_search_result_location") for note in notes)


def _calls_in_metadata(item: Json, pieces: list[Piece]) -> Transcript:
    """Return a message for each call of a provider's own tool, such as web search, that only metadata reveals.

    Gemini and OpenAI may list the sources of a reply without listing the tool call that found them. A tool that already
    has a call in `pieces`, the parts read from the message `item`, is skipped.
    """
    if not (item.get(ABOUT) or item.get("annotations")):
        return []
    fields = _filled(item.get(ABOUT))
    grounding = _filled(fields.get("grounding_metadata"))
    sources = {key for chunk in _objects(grounding.get("grounding_chunks")) for key in _filled(chunk)}
    queries = grounding.get("web_search_queries") or grounding.get("image_search_queries")
    has_fetched = "url_context_metadata" in fields
    cites = any(note.get("type") == "url_citation" for note in _objects(item.get("annotations")))
    used = {
        "web_search": queries or cites or "search_entry_point" in grounding or ("web" in sources and not has_fetched),
        "web_fetch": has_fetched,
        "file_search": "retrieval_queries" in grounding or "retrieved_context" in sources,
        "google_maps": "maps" in sources,
    }
    shown = _names_called(pieces)
    arguments = {"web_search": {"queries": queries}} if queries else {}
    names = [name for name in used if used[name] and name not in shown]
    calls = [tool_call(None, name, arguments.get(name), is_hosted=True) for name in names]
    return [message("assistant", tool_calls=[call]) for call in calls]


def _messages(role: str, pieces: list[Piece]) -> Transcript:
    """Join the texts, reasoning and tool calls in `pieces` into messages with the given role.

    A tool's result, which some providers put among the parts of a message, becomes a message of its own. Each unknown
    piece becomes a marker at the start, which makes the transcript unfit for tool evaluators.
    """
    marks: Transcript = []
    messages: Transcript = []
    texts: list[str] = []
    thoughts: list[str] = []
    calls: list[Json] = []
    for kind, value in pieces:
        if kind in ("text", "attachment"):
            texts.append(value)
        elif kind == "call":
            calls.append(value)
        elif kind == "reasoning":
            thoughts.append(value)
        elif kind == "result":
            messages += [*_joined(role, texts, thoughts, calls), value]
            texts, thoughts, calls = [], [], []
        else:
            marks.append(unfit(value))
    return marks + messages + _joined(role, texts, thoughts, calls)


def _joined(role: str, texts: list[str], thoughts: list[str], calls: list[Json]) -> Transcript:
    """Return a list of one message with these texts, reasoning and tool calls, or an empty list if there are none.

    The message has the given role, or the role "assistant" if it has tool calls.
    """
    if not (texts or calls or any(thoughts)):
        return []
    joined: Json = {"role": "assistant" if calls else role, "content": "\n".join(texts)}
    if reasoning := "\n".join(thoughts):
        joined["reasoning"] = reasoning
    if calls:
        joined["tool_calls"] = calls
    return [joined]
