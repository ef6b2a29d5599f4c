"""Sends HTTP requests for systems and providers. A failure is raised as a CallError that says whether to retry."""

import ipaddress
import json
import os
import ssl
import threading
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import lru_cache
from typing import Any, NamedTuple

import httpx

from sevenlink import __version__
from sevenlink.calls.compression import check_size, unpacked
from sevenlink.calls.stage import CallError, timed_out
from sevenlink.calls.tap import OURS, clock, retry_after
from sevenlink.core.secrets import public_url, redact
from sevenlink.core.values import clip
from sevenlink.errors import ConfigError

_HEADERS = {"User-Agent": f"sevenlink/{__version__}", "Accept": "*/*", "Accept-Encoding": "gzip"}
_JSON = {"Content-Type": "application/json"}
_parsed = lru_cache(maxsize=8)(httpx.URL)


class Reply(NamedTuple):
    """An HTTP response whose body has been read and decoded."""

    status: int
    headers: httpx.Headers
    text: str

    def json(self) -> Any:
        try:
            return json.loads(self.text)
        except (ValueError, RecursionError):
            is_cut = self.text.lstrip()[:1] in ("", "{", "[")  # as when the connection closes early
            raise CallError("bad_reply", f"the reply is not JSON: {self.excerpt()}", retryable=is_cut) from None

    def excerpt(self) -> str:
        return clip(" ".join(redact(self.text).split()), 300)

    def check(self) -> "Reply":
        """Return this reply if its status is 2xx, and otherwise raise its CallError."""
        if 200 <= self.status < 300:
            return self
        raise self.error()

    def error(self) -> CallError:
        message = f"HTTP {self.status}: {self.excerpt()}".removesuffix(": ")
        if 300 <= self.status < 400 and (location := self.headers.get("location")):
            message += f" (redirects are not followed; this one leads to {redact(public_url(location))})"
        retryable = self.status in (408, 429) or self.status >= 500
        return CallError(f"http_{self.status}", message, retryable=retryable, retry_after=retry_after(self.headers))


@lru_cache(maxsize=8)
def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        return address.is_loopback or address.is_unspecified
    return host == "localhost"


def _tls(scheme: str) -> ssl.SSLContext:
    if scheme != "https":
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # never used, so it needs no certificates
    folders = None if os.environ.get("SSL_CERT_FILE") else os.environ.get("SSL_CERT_DIR")
    if folders and not any(map(os.path.isdir, folders.split(os.pathsep))):
        raise ConfigError("bad_certificates", f"SSL_CERT_DIR names {folders}, which is not a folder")
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        message = f"SSL_CERT_FILE names {os.environ.get('SSL_CERT_FILE')}, which is not a file of PEM certificates"
        raise ConfigError("bad_certificates", f"{message}: {error.strerror or error}") from None


def _new_client(url: httpx.URL, tls: ssl.SSLContext, timeout_s: float) -> httpx.Client:
    """Create an httpx client for a URL. Loopback addresses use no proxy, because a proxy cannot reach them."""
    try:
        client = httpx.Client(verify=tls, timeout=timeout_s, trust_env=not _is_loopback(url.host))
    except (ImportError, ValueError, httpx.InvalidURL):
        names = " or ".join(sorted(name for name in os.environ if name.lower().endswith("_proxy") and os.environ[name]))
        advice = "Write it as http://HOST:PORT, or as socks5://HOST:PORT after `pip install httpx[socks]`"
        raise ConfigError("bad_proxy", f"the proxy setting in {names} cannot be used. {advice}") from None
    # A cookie would carry one case's session into the next.
    client.cookies.extract_cookies = lambda response: None  # type: ignore[method-assign]
    return client


def check_request(url: str, headers: Mapping[str, str]) -> None:
    """Raise a ConfigError, before any case runs, if the URL, headers, certificates or proxy settings are unusable."""
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ConfigError("bad_url", f"{redact(public_url(url))!r} is not an http:// or https:// URL")
    for name, value in headers.items():
        if not (name + value).isascii() or not (name + value).isprintable():
            raise ConfigError("bad_header", f"the header {name!r} holds a line break or a character outside ASCII")
    if os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR"):
        _tls(parsed.scheme)
    _new_client(parsed, _tls("http"), 1).close()


class Http:
    """An HTTP sender that gives each thread its own client, because one shared httpx pool collapses under load."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        # httpx limits each read, and `send` the whole body. This limit is for headers that arrive very slowly.
        self.backstop_s = 2 * timeout_s + 5
        self._clients: dict[tuple[int, str, bool], httpx.Client] = {}
        self._lock = threading.Lock()
        self._tls = lru_cache(_tls)

    def _client(self, url: httpx.URL) -> httpx.Client:
        key = (threading.get_ident(), url.scheme, _is_loopback(url.host))
        if key not in self._clients:
            with self._lock:
                tls = self._tls(url.scheme)
            self._clients[key] = _new_client(url, tls, self._timeout_s)
        return self._clients[key]

    def send(self, method: str, url: str | httpx.URL, headers: Mapping[str, str], body: str | None) -> Reply:
        """Send one request without retries. `body` is JSON text. The reply may have any status: see `Reply.check`."""
        client, sent = self._client(_parsed(url)), httpx.Headers(_HEADERS if body is None else _HEADERS | _JSON)
        sent.update(headers)
        request = httpx.Request(method, _parsed(url), headers=sent, content=body, extensions={OURS: True})
        deadline = clock() + self._timeout_s
        try:
            with closing(client.send(request, stream=True)) as response:
                data = _body(response, deadline)
        except httpx.TimeoutException:
            raise timed_out(self._timeout_s, retryable=True) from None
        except httpx.HTTPError as error:
            message = f"{public_url(str(url))}: {error or type(error).__name__}"
            raise CallError("connection", message, retryable=isinstance(error, httpx.TransportError)) from None
        try:
            text = data.decode(response.encoding or "utf-8", "strict" if response.is_success else "replace")
        except UnicodeError:
            advice = "The server must name its charset in Content-Type"
            raise CallError("bad_reply", f"the reply is not text in {response.encoding}. {advice}") from None
        return Reply(response.status_code, response.headers, text.removeprefix("\ufeff"))

    def close(self) -> None:
        while self._clients:
            self._clients.popitem()[1].close()


def _body(response: httpx.Response, deadline: float) -> bytes | bytearray:
    """Read a response's body within the size limit and the deadline, and decompress it.

    httpx is not left to decompress it, because httpx expands each chunk without any limit on size.
    """
    data: bytes | bytearray = bytearray()
    for chunk in response.iter_raw():
        data += chunk
        check_size(data)
        if clock() > deadline:
            raise httpx.ReadTimeout("")
    return unpacked(data, response.headers.get("content-encoding", "").lower())
