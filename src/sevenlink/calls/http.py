"""Sends HTTP requests for systems and providers, and decides which failures are retried.

A failure is raised as a CallError. Time-outs, broken connections and the statuses 408, 429 and 5xx are marked
retryable, and `Reply.provider_error` adjusts that rule for model providers, as for a spent quota. `pool.py` makes the
retries.
"""

import ipaddress
import json
import os
import re
import ssl
import threading
from collections.abc import Mapping
from contextlib import closing, suppress
from functools import lru_cache
from typing import Any, NamedTuple

import httpx

from sevenlink import __version__
from sevenlink.calls.compression import check_size, unpacked
from sevenlink.calls.retries import QUOTA_SPENT, retry_after
from sevenlink.calls.stage import CallError, timed_out
from sevenlink.calls.tap import OURS, clock
from sevenlink.core.display import clip
from sevenlink.core.secrets import public_url, redact
from sevenlink.core.values import dumps, lookup
from sevenlink.errors import ConfigError
from sevenlink.readers.bodies import Tokens

_HEADERS = {"User-Agent": f"sevenlink/{__version__}", "Accept": "*/*", "Accept-Encoding": "gzip"}
_JSON = {"Content-Type": "application/json"}
_parsed = lru_cache(maxsize=8)(httpx.URL)

_FILTERED = re.compile(r'"code"\s*:\s*"(content_filter|content_policy_violation)"|"flagged_input"')
_RETRY_DELAY = re.compile(r'"retryDelay"\s*:\s*"(\d+(?:\.\d+)?)s"')  # Gemini
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "overloaded_error": 529,
}
_ADVICE = {
    "seed": "If this server takes no seed, set `parameters: {seed: null}`.",
    "temperature": "If this model takes no temperature, leave `temperature` out.",
    "max_tokens": "Check `max_tokens`; `provider: openai` sends it as max_completion_tokens.",
    "max_completion_tokens": "Check `max_tokens`; `provider: openai_compatible` sends it under that name.",
}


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
        """Return the CallError for a status that is not 2xx. It is retryable for 408, 429 and 5xx."""
        message = f"HTTP {self.status}: {self.excerpt()}".removesuffix(": ")
        if 300 <= self.status < 400 and (location := self.headers.get("location")):
            message += f" (redirects are not followed; this one leads to {redact(public_url(location))})"
        retryable = self.status in (408, 429) or self.status >= 500
        return CallError(f"http_{self.status}", message, retryable=retryable, retry_after=retry_after(self.headers))

    def provider_error(self, address: str) -> CallError:
        """Return the CallError for a model provider's reply that is not 2xx, with advice if the cause is known.

        It is retryable as in `error`, except that a spent quota is never retried, and a 402 with Retry-After is. A
        request that a content filter refused gives an error of the kind `refused`. `address` is the URL that the
        message for a 404 shows.
        """
        error = self.error()
        if self.status == 402 and error.retry_after is not None:  # OpenRouter, while earlier requests hold the credit
            error.retryable = True
        elif self.status == 402 or (self.status in (400, 429) and QUOTA_SPENT.search(self.text)):
            return CallError("quota_spent", f"the provider's quota or credit is spent: {self.excerpt()}")
        elif self.status in (400, 403) and _FILTERED.search(self.text):
            return CallError("refused", f"the provider's content filter refused the request: {self.excerpt()}")
        elif self.status == 404:
            return CallError(error.kind, f"{error} Check `model`, and that `base_url` leads to the API: {address}")
        elif self.status in (400, 422):
            advice = [text for name, text in _ADVICE.items() if re.search(rf"\b{name}\b", self.text)]
            return CallError(error.kind, " ".join([str(error), *advice[:1]]))
        if error.retry_after is None and (delay := _RETRY_DELAY.search(self.text)):
            error.retry_after = float(delay[1])
        return error

    def error_within(self, body: Any, address: str, tokens: Tokens) -> CallError | None:
        """Return the CallError for an error that the JSON `body` of a 200 reply states, or None if it states none.

        A gateway reports errors this way once it has begun to answer. An error that names an HTTP status, or a known
        type such as `rate_limit_error`, is treated like a provider's reply with that status. Any other is retryable.
        The CallError carries `tokens`, the reply's usage. `address` is the URL for error messages.
        """
        found = (lookup(body, path) for path in ("error", "choices.0.error", "0.error"))
        stated = next((each for each in found if each and isinstance(each, dict | str)), None)
        if stated is None:
            return None
        inner = self._replace(text=dumps(stated))
        names = [str(stated.get(key)) for key in ("code", "status", "type")] if isinstance(stated, dict) else []
        statuses = (int(name) if re.fullmatch(r"[45]\d\d", name) else _STATUS_OF_TYPE.get(name) for name in names)
        status = 400 if "content_filter" in names else next(filter(None, statuses), None)
        if status:
            error = inner._replace(status=status).provider_error(address)
        else:
            error = CallError("interrupted", f"the provider's reply holds an error: {inner.excerpt()}", retryable=True)
        error.tokens = tokens
        return error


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
    """Create an httpx client for a URL, which keeps no cookies. Raise a ConfigError if a proxy setting is unusable.

    Loopback addresses use no proxy, because a proxy cannot reach them.
    """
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
        """Send one request without retries, and return the reply whatever its status. `body` is JSON text or None.

        Raise a CallError for a time-out, a failed connection, or a body that is too large or cannot be decoded.
        """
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
    """Return a response's body, decompressed. Raise ReadTimeout if reading it goes on past `deadline`.

    Raise a CallError if it is over the size limit. httpx is not left to decompress it, because httpx expands each chunk
    without any limit on size.
    """
    data: bytes | bytearray = bytearray()
    for chunk in response.iter_raw():
        data += chunk
        check_size(data)
        if clock() > deadline:
            raise httpx.ReadTimeout("")
    return unpacked(data, response.headers.get("content-encoding", "").lower())
