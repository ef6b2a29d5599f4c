"""Recognise requests to models, and say which of them count as equal and which may be replayed."""

import hashlib
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from pydantic_core import to_json

from sevenlink.core.values import lazy_pattern

Address = tuple[str, int]  # a host in lower case, and a port
LOOPBACK = ("localhost", "127.0.0.1", "::1")

READABLE_PATH = re.compile(
    r"/(chat/completions|responses|embeddings|v1/messages)/?$|:(stream)?generateContent$|:(batch)?embedContents?$",
    re.IGNORECASE,
)
# Models answer at these paths too: older and stateful APIs, and those of Ollama, Cohere, Bedrock and Vertex AI.
OTHER_MODEL_PATH = re.compile(
    r"/completions$|/threads/(.+/)?runs|/v1\w*/interactions|/api/(chat|generate)$|/v2/chat$"
    r"|/model/.+/(invoke|converse)[\w-]*$|:(stream)?rawPredict$",
    re.IGNORECASE,
)

_VENDOR_ADDRESS = lazy_pattern(
    r"(?i)https://((\w\w\.)?api\.openai\.com|api\.(anthropic\.com|mistral\.ai|deepseek\.com|x\.ai|cohere\.(ai|com))"
    r"|generativelanguage\.googleapis\.com)(:443)?(/|\?|$)"
)
# These headers trace a request or describe the client and its connection. They change no reply.
_NOT_ASKING = lazy_pattern(
    r"trace(parent|state)|baggage|b3|(x-b3|x-datadog|x-stainless)-.*|.*-trace(-id|-context)?|.*(request|correlation)-id"
    r"|idempotency-key|user-agent|x-goog-api-client|x-server-timeout|accept-encoding|connection|content-length"
)
_CREDENTIALS = ("authorization", "x-api-key", "api-key", "x-goog-api-key", "cookie")
_KEY_IN_QUERY = lazy_pattern(r"(?<=[?&])key=[^&]*")
_STATE_FIELDS = ("previous_response_id", "conversation", "prompt", "background", "container", "mcp_servers")
_STATE_FIELDS_TOO = ("cachedContent", "cached_content", "search_parameters", "plugins")
_REFERENCE = re.compile(
    rb'"(file_id|file_url|file_uri|fileUri)":\s*"|"item_reference"|"(url|image_url)":\s*"https?:|"web_search_options"'
)
_SEARCHING_MODEL = lazy_pattern(r"search|sonar|:online")


def address_of(url: Any) -> Address:
    """Return the host and port of an httpx or yarl URL."""
    return url.host.lower(), url.port or (443 if url.scheme == "https" else 80)


def is_vendor_address(url: str) -> bool:
    return _VENDOR_ADDRESS.match(url) is not None


def is_vendor_host(host: str) -> bool:
    return is_vendor_address(f"https://{host}/")


def parse_host(text: str) -> tuple[str, int | None]:
    """Split an entry of `system.replay` into its host and any port. Raise ValueError if it is anything else."""
    parts = urlsplit(f"//{text}")
    if not parts.hostname or parts.netloc != text or re.search(r"[@*\s]", text):
        raise ValueError(f"{text!r} is not a host; write it as HOST or HOST:PORT, with no scheme or path")
    return parts.hostname, parts.port


def request_digest(url: str, headers: Iterable[tuple[str, str]], body: dict[str, Any], version: Any) -> bytes:
    """Return the digest by which two requests count as equal.

    At a vendor's address a model's name means one model. Elsewhere the credentials and `version` count too.
    """
    asking = sorted(pair for pair in headers if not _NOT_ASKING.fullmatch(pair[0]))
    if is_vendor_address(url):
        url, version = _KEY_IN_QUERY.sub("", url), None
        asking = [pair for pair in asking if pair[0] not in _CREDENTIALS]
    # The Agents SDK makes up a `prompt_cache_key` for each run, which changes only the price.
    asked = {name: value for name, value in body.items() if name != "prompt_cache_key"}
    return hashlib.sha256(to_json([url, asking, version, asked])).digest()


def credentials_in(headers: Iterable[tuple[str, str]]) -> list[str]:
    values = (value.rpartition(" ")[2] for name, value in headers if name in _CREDENTIALS)
    return [value for value in values if len(value) >= 16]


def leans_on_server(body: dict[str, Any], content: bytes) -> bool:
    """Return whether a reply depends on more than the request: on something stored, fetched or run by the provider."""
    if any(map(body.get, (*_STATE_FIELDS, *_STATE_FIELDS_TOO))) or _SEARCHING_MODEL.search(str(body.get("model"))):
        return True
    tools = body.get("tools") or []
    return not isinstance(tools, list) or not all(map(_is_run_by_caller, tools)) or bool(_REFERENCE.search(content))


def _is_run_by_caller(tool: Any) -> bool:
    if not isinstance(tool, dict):
        return False
    if tool.get("type"):
        return tool["type"] in ("function", "custom")
    return "name" in tool or tool.keys() <= {"functionDeclarations", "function_declarations"}
