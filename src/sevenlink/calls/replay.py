"""Replays model calls: says which requests count as equal, what is stored of a reply, and when it may be reused."""

import hashlib
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pydantic_core import to_json

from sevenlink.calls.stage import Args
from sevenlink.core.values import lazy_pattern, loads

Address = tuple[str, int]  # a host in lower case, and a port
Hosts = tuple[tuple[str, int | None], ...]  # the entries of `system.replay`, each a host and any port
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
_IGNORED_HEADERS = lazy_pattern(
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

SIMULATED_USER = "simulated_user"


def address_of(url: Any) -> Address:
    """Return the host and port of an httpx or yarl URL."""
    return url.host.lower(), url.port or (443 if url.scheme == "https" else 80)


def parse_address(url: str) -> Address:
    """Return the host and port of a URL that is given as text."""
    parts = urlsplit(url)
    return parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)


def is_vendor_address(url: str) -> bool:
    return _VENDOR_ADDRESS.match(url) is not None


def is_vendor_host(host: str) -> bool:
    return is_vendor_address(f"https://{host}/")


def parse_host(text: str) -> tuple[str, int | None]:
    """Return the host and the port, or None for no port, of a `system.replay` entry such as `HOST:PORT`.

    Raise ValueError if the entry is anything else, such as a URL.
    """
    parts = urlsplit(f"//{text}")
    if not parts.hostname or parts.netloc != text or re.search(r"[@*\s]", text):
        raise ValueError(f"{text!r} is not a host; write it as HOST or HOST:PORT, with no scheme or path")
    return parts.hostname, parts.port


def listed_hosts(replay: bool | tuple[str, ...]) -> Hosts:
    return () if isinstance(replay, bool) else tuple(map(parse_host, replay))


def is_known_model(address: Address, listed: Hosts) -> bool:
    """Return whether an address is a model vendor's own, or one of the hosts `listed` under `system.replay`.

    At these addresses, a model's name is trusted to always mean the same model.
    """
    return address in listed or (address[0], None) in listed or is_vendor_host(address[0])


def request_digest(url: str, headers: Iterable[tuple[str, str]], body: dict[str, Any], version: Any) -> bytes:
    """Return a digest of a model request, which is the same for requests that may share a stored reply.

    It covers the URL, the body, and all headers but those that only trace the request or describe the client. At a
    vendor's own address, a model's name always means the same model. At any other address it may not, so there the
    credentials and the system's `version` are part of the digest too.
    """
    asking = sorted(pair for pair in headers if not _IGNORED_HEADERS.fullmatch(pair[0]))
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
    """Return whether the reply to a request depends on something that the provider stores, fetches or runs.

    Examples are an earlier response, a file given by id or URL, a web search and a hosted tool. Such a reply cannot be
    replayed, since the request alone does not determine it. `body` is the request's parsed JSON, and `content` is its
    raw bytes.
    """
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


class StoredReply(NamedTuple):
    """A model's reply with its timing. The request is stored only as part of the digest `key`."""

    key: bytes
    case: bytes
    made_at: int  # milliseconds since 1970
    run_id: str
    group: str | None  # the `reply_group` of the run that stored it
    body: str
    headers: str = "[]"  # JSON
    # JSON: the share of the body that had arrived, and the seconds since the request. The first is for the headers.
    arrivals: str = "[]"
    said: str | None = None  # the text of a stream in one piece, in which secrets and `erase` can be searched for

    @property
    def name(self) -> str:
        """Return an id made of the request's key and the reply's time, which tells replies to one request apart."""
        return f"{self.key.hex()[:16]}.{self.made_at}"

    def pieces(self) -> Iterator[tuple[bytes, float]]:
        """Yield each chunk of the body, with the seconds after the request at which it arrived.

        The first chunk is empty, and stands for the arrival of the headers.
        """
        content, start = self.body.encode(), 0
        for share, seconds in loads(self.arrivals):
            end = round(share * len(content))
            yield content[start:end], seconds
            start = end


@dataclass(frozen=True)
class ReplayTerms:
    """The settings that say which stored model replies one stage of a run may reuse."""

    hosts: Hosts = ()  # besides those of vendors
    is_on: bool = True
    is_for_any_address: bool = False
    not_before: float = 0
    group: str | None = None  # replies stored under this group are reused at any address and any age
    group_version: Any = None  # in a group, it stands for each side's own `Stage.server_version`
    is_instant: bool = False

    def covers(self, address: Address) -> bool:
        return self.is_on and (self.is_for_any_address or is_known_model(address, self.hosts))


def short_key(*parts: bytes) -> bytes:
    return hashlib.blake2b(b"\0".join(parts), digest_size=16).digest()


@dataclass
class Replay:
    """The cached model replies that one batch of calls may reuse, and the new replies that have yet to be saved."""

    terms: ReplayTerms
    run_id: str
    case_key: Callable[[Args], bytes]
    stored: Callable[[bytes], StoredReply | None]
    # This returns a digest of all that affects the stage's code, or None if unknown. Only its first call is slow.
    conditions: Callable[[], str | None]
    is_empty: bool
    unsaved: deque[StoredReply] = field(default_factory=deque)
    unsaved_timings: deque[StoredReply] = field(default_factory=deque)
    may_hurry: bool = True

    def find(self, key: bytes, address: Address) -> StoredReply | None:
        reply, terms = self.stored(key), self.terms
        if reply is None or (terms.group and reply.group == terms.group):
            return reply
        return reply if terms.covers(address) and reply.made_at >= terms.not_before * 1000 else None

    def timing_key(self, case: bytes) -> bytes | None:
        """Return the cache key for the record of how long a case waited for its model replies.

        The key is made from the case's own key and a digest of the stage's code and environment (`conditions`). Return
        None if that digest is not available.
        """
        conditions = self.conditions()
        return None if conditions is None else short_key(case, conditions.encode())

    def timing(self, case: bytes) -> tuple[str, dict[str, float]] | None:
        """Return the timing that was stored when this case last ran with the same code and skipped no wait.

        The timing lets replies be replayed without waiting. It is a pair. The first item is a digest of the case's
        answer. The second maps each `StoredReply.name`, in order, to the seconds that the reply added to the latency.

        Return None if no timing is stored, or if `may_hurry` is false, which forbids skipping waits.
        """
        key = self.timing_key(case) if self.may_hurry and not self.is_empty else None
        found = self.stored(key) if key else None
        return None if found is None else tuple(loads(found.body))

    def take_unsaved(self) -> list[StoredReply]:
        replies = [self.unsaved.popleft() for _ in range(len(self.unsaved))]
        for timing in [self.unsaved_timings.popleft() for _ in range(len(self.unsaved_timings))]:
            key = self.timing_key(timing.case)
            replies += [timing._replace(key=key)] if key else []
        return replies
