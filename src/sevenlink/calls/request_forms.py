"""Writes one chat request in the form of each provider's API.

Messages are given in the form of OpenAI's chat API. A part that is not in that form is sent as it is.
"""

import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from sevenlink.calls.completions import Json, block_text
from sevenlink.core.values import as_text, lookup
from sevenlink.readers.parts import read_arguments

VERDICT = "verdict"  # the name of a judge's schema

_ANTHROPIC_MAX_TOKENS = 4096  # the Messages API has no default
_DATA_URL = re.compile(r"data:([\w/+.-]+);base64,")


class Request(NamedTuple):
    """A chat request in a form that does not depend on the provider."""

    messages: list[Json]
    seed: int
    max_tokens: int | None = None
    schema: Json | None = None
    tools: Sequence[Json] = ()  # each has a name and parameters, and perhaps a description and `strict`
    schema_name: str = VERDICT


def _objects_in(schema: Any) -> Iterator[Json]:
    """Yield a JSON Schema and its subschemas, if they describe an object.

    Only properties, definitions, items, `anyOf` and `oneOf` are searched for subschemas.
    """
    if not isinstance(schema, dict):
        return
    if schema.get("type") == "object" or "properties" in schema:
        yield schema
    for key in ("properties", "$defs", "definitions", "items", "prefixItems", "anyOf", "oneOf"):
        inner = schema.get(key)
        is_by_name = isinstance(inner, dict) and key != "items"
        for each in schema[key].values() if is_by_name else inner if isinstance(inner, list) else [inner]:
            yield from _objects_in(each)


def _closed(schema: Json) -> Json:
    """Return a copy of a JSON Schema in which objects forbid further keys, unless the schema says otherwise.

    OpenAI and Anthropic both require that of a schema for replies. An object that lists no `properties`, or stands
    inside `allOf`, is left as it is.
    """
    closed = deepcopy(schema)
    for each in _objects_in(closed):
        if "properties" in each:
            each.setdefault("additionalProperties", False)
    return closed


def _openai_format(request: Request) -> Json:
    """Return the request's reply schema as OpenAI takes it, with a name and a `strict` flag.

    `strict` is true only if every object in the schema requires all of its keys and allows no others.
    """
    schema = _closed(request.schema or {})
    is_strict = all(
        each.get("additionalProperties") is False and {*each.get("properties", ())} <= {*each.get("required", ())}
        for each in _objects_in(schema)
    )
    return {"name": request.schema_name, "strict": is_strict, "schema": schema}


def _parts(message: Json) -> list[Any]:
    content = message.get("content")
    return content if isinstance(content, list) else [{"type": "text", "text": as_text(content)}] if content else []


def _text(message: Json) -> str:
    return block_text(_parts(message)) or ""


class Compatible:
    """Writes requests for OpenAI's Chat Completions API, as most other servers implement it."""

    reply_form = "openai_chat"
    limit = "max_tokens"  # some servers ignore max_completion_tokens
    path = "/chat/completions"

    def address(self, base: str) -> str:
        return base.removesuffix(self.path) + self.path

    def headers(self, key: str | None) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    def body(self, request: Request) -> Json:
        """Return the fields of the request's JSON body, apart from the model. The caller drops those that are None."""
        return {
            "messages": request.messages,
            self.limit: request.max_tokens,
            "seed": request.seed,
            "response_format": request.schema and {"type": "json_schema", "json_schema": _openai_format(request)},
            "tools": [{"type": "function", "function": tool} for tool in request.tools] or None,
        }


class OpenAI(Compatible):
    limit = "max_completion_tokens"  # its reasoning models refuse max_tokens


class Responses(Compatible):
    """Writes requests for OpenAI's Responses API, which takes no seed, and stores each exchange unless told not to."""

    reply_form = "openai_responses"
    path = "/responses"

    def body(self, request: Request) -> Json:
        return {
            "input": [item for message in request.messages for item in self._items(message)],
            "max_output_tokens": request.max_tokens,
            "text": request.schema and {"format": {"type": "json_schema", **_openai_format(request)}},
            "tools": [{"type": "function", "strict": False, **tool} for tool in request.tools] or None,
            "store": False,
        }

    def _items(self, message: Json) -> Iterator[Json]:
        role, content = message["role"], message.get("content")
        if role == "tool":
            yield {"type": "function_call_output", "call_id": message.get("tool_call_id"), "output": _text(message)}
        elif role != "assistant" and isinstance(content, list):
            yield {"role": role, "content": list(map(self._part, content))}
        elif content or not message.get("tool_calls"):
            yield {"role": role, "content": _text(message)}
        for call in message.get("tool_calls") or ():
            yield {"type": "function_call", "call_id": call["id"], **call["function"]}

    def _part(self, part: Any) -> Any:
        match part:
            case {"type": "text", "text": text}:
                return {"type": "input_text", "text": text}
            case {"type": "image_url", "image_url": {"url": url} as image}:
                return {"type": "input_image", "image_url": url, "detail": image.get("detail", "auto")}
            case {"type": "file", "file": dict(file)}:
                return {"type": "input_file", **file}
        return part


class Anthropic(Compatible):
    """Writes requests for Anthropic's Messages API, which takes no seed, and has a field for system messages."""

    reply_form = "anthropic"

    def address(self, base: str) -> str:
        return base.removesuffix("/v1/messages").removesuffix("/v1") + "/v1/messages"

    def headers(self, key: str | None) -> dict[str, str]:
        return ({"x-api-key": key} if key else {}) | {"anthropic-version": "2023-06-01"}

    def body(self, request: Request) -> Json:
        roles = ("system", "developer")
        tools = [
            {"input_schema" if name == "parameters" else name: value for name, value in tool.items()}
            for tool in request.tools
        ]
        return {
            "system": "\n\n".join(_text(each) for each in request.messages if each["role"] in roles) or None,
            # The API joins messages of one role that follow each other, such as the results of parallel calls.
            "messages": [self._message(each) for each in request.messages if each["role"] not in roles],
            "max_tokens": request.max_tokens or _ANTHROPIC_MAX_TOKENS,
            "output_config": request.schema and {"format": {"type": "json_schema", "schema": _closed(request.schema)}},
            "tools": tools or None,
        }

    def _message(self, message: Json) -> Json:
        if message["role"] == "tool":
            result = {"type": "tool_result", "tool_use_id": message.get("tool_call_id"), "content": _text(message)}
            return {"role": "user", "content": [result]}
        calls = [
            {
                "type": "tool_use",
                "id": call["id"],
                "name": call["function"]["name"],
                "input": read_arguments(call["function"]["arguments"]),
            }
            for call in message.get("tool_calls") or ()
        ]
        if calls or isinstance(message.get("content"), list):
            return {"role": message["role"], "content": [*map(self._part, _parts(message)), *calls]}
        return message

    def _part(self, part: Any) -> Any:
        for kind, path in (("image", "image_url.url"), ("document", "file.file_data")):
            if isinstance(url := lookup(part, path), str):
                inline = _DATA_URL.match(url)
                source = inline and {"type": "base64", "media_type": inline[1], "data": url[inline.end() :]}
                return {"type": kind, "source": source or {"type": "url", "url": url}}
        return part


FORMS = {
    "openai": OpenAI(),
    "openai_compatible": Compatible(),
    "openai_responses": Responses(),
    "anthropic": Anthropic(),
    "python": Compatible(),
}
