"""HTTP calls for systems and providers. Errors come out as CallError, marked for the one retry policy."""

import json
import re
import threading
import time
import zlib
from collections.abc import Mapping
from contextlib import closing, suppress
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import Any, NamedTuple

import httpx

from sevenlink import __version__
from sevenlink.calls.stage import CallError
from sevenlink.core import limits
from sevenlink.core.secrets import public_url, redact
from sevenlink.core.values import clip
from sevenlink.errors import ConfigError

_HEADERS = {"User-Agent": f"sevenlink/{__version__}", "Accept": "*/*", "Accept-Encoding": "gzip"}
_JSON = {"Content-Type": "application/json"}
_parsed = lru_cache(maxsize=8)(httpx.URL)


class Reply(NamedTuple):
    status: int
    headers: httpx.Headers
    text: str

    def json(self) -> Any:
        try:
            return json.loads(self.text)
        except (ValueError, RecursionError):
            raise CallError("bad_reply", f"the reply is not JSON: {self.excerpt()}") from None

    def excerpt(self) -> str:
        return clip(" ".join(redact(self.text).split()), 300)

    def check(self) -> "Reply":
        if 200 <= self.status < 300:
            return self
        raise CallError(
            f"http_{self.status}",
            f"HTTP {self.status}: {self.excerpt()}".removesuffix(": "),
            retryable=self.status in (408, 429) or self.status >= 500,
            retry_after=_retry_after(self.headers.get("retry-after", "")),
        )


def _retry_after(header: str) -> float | None:
    with suppress(ValueError):
        return max(0.0, float(header))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    return None


def check_request(url: str, headers: Mapping[str, str]) -> None:
    """Refuse what could never be sent, before the first case."""
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ConfigError("bad_url", f"{redact(public_url(url))!r} is not an http:// or https:// URL")
    for name, value in headers.items():
        if not (name + value).isascii() or not (name + value).isprintable():
            raise ConfigError("bad_header", f"the header {name!r} holds a line break or a character outside ASCII")


class Http:
    """Gives each calling thread a client with one connection, because one shared httpx pool collapses under load."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        # httpx limits each read, and `send` the whole body. This is for a server that drips its headers.
        self.backstop_s = 2 * timeout_s + 5
        self._clients: dict[int, httpx.Client] = {}
        self._lock = threading.Lock()
        self._tls: Any = None

    def _client(self) -> httpx.Client:
        if (thread := threading.get_ident()) not in self._clients:
            with self._lock:
                self._tls = self._tls or httpx.create_ssl_context()
            client = self._clients[thread] = httpx.Client(verify=self._tls, timeout=self._timeout_s)
            # A cookie would carry one case's session into the next.
            client.cookies.extract_cookies = lambda response: None  # type: ignore[method-assign]
        return self._clients[thread]

    def send(self, method: str, url: str | httpx.URL, headers: Mapping[str, str], body: str | None) -> Reply:
        """One attempt, with `body` as JSON text. The reply may have any status; see `Reply.check`."""
        client, sent = self._client(), httpx.Headers(_HEADERS if body is None else _HEADERS | _JSON)
        sent.update(headers)
        request = httpx.Request(method, _parsed(url), headers=sent, content=body)
        deadline = time.monotonic() + self._timeout_s
        try:
            with closing(client.send(request, stream=True)) as response:
                data = _body(response, deadline)
        except httpx.TimeoutException:
            raise CallError("timeout", f"no answer within {self._timeout_s:g} s", retryable=True) from None
        except httpx.HTTPError as error:
            message = f"{public_url(str(url))}: {error or type(error).__name__}"
            raise CallError("connection", message, retryable=isinstance(error, httpx.TransportError)) from None
        text = data.decode(response.encoding or "utf-8", "replace").removeprefix("\ufeff")
        return Reply(response.status_code, response.headers, text)

    def close(self) -> None:
        while self._clients:
            self._clients.popitem()[1].close()


def _body(response: httpx.Response, deadline: float) -> bytes | bytearray:
    """Unpacked here, because httpx would unpack each chunk whole, to whatever size it grows."""
    data: bytes | bytearray = bytearray()
    for chunk in response.iter_raw():
        data += chunk
        _check_size(data)
        if time.monotonic() > deadline:
            raise httpx.ReadTimeout("")
    encoding = response.headers.get("content-encoding", "").lower()
    if not data or not re.search("gzip|deflate|br|zstd", encoding):
        return data
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32)  # with a gzip or a zlib header
    with suppress(zlib.error):
        _check_size(data := unpacker.decompress(data, limits.HTTP_REPLY_BYTES + 1))
    if not unpacker.eof or "," in encoding:
        raise CallError("bad_reply", f"the reply, encoded as {clip(encoding, 40)}, is damaged or not plain gzip")
    return data


def _check_size(data: bytes | bytearray) -> None:
    if len(data) > limits.HTTP_REPLY_BYTES:
        raise CallError("reply_too_large", f"the reply is over the limit of {limits.HTTP_REPLY_BYTES // limits.MB} MB")
