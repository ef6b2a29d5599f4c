"""Follows one intercepted request from start to end: it is either replayed, or paced, sent, read and stored.

Nothing here waits or sends. `seam.py` does both, once for sync clients and once for async ones.
"""

import hashlib
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic_core import from_json

from sevenlink.calls.compression import unpacked
from sevenlink.calls.model_calls import ModelCall
from sevenlink.calls.replay import (
    OTHER_MODEL_PATH,
    READABLE_PATH,
    StoredReply,
    address_of,
    credentials_in,
    leans_on_server,
    request_digest,
    short_key,
)
from sevenlink.calls.stage import CallError
from sevenlink.calls.tap import NO_CASE, OURS, CaseCalls, Seen, current
from sevenlink.core import limits
from sevenlink.core.display import clip, printable
from sevenlink.core.secrets import holds_secret, redact
from sevenlink.core.values import dumps, loads
from sevenlink.readers.replies import read_exchange
from sevenlink.usercode.footprint import CONNECTION

_SAME_MOMENT_S, _POLL_S = 0.01, 0.1
_UNSTORED_HEADER = re.compile(r"cookie|auth|key|secret|encoding|content-length|ratelimit|organization|project|^date$")
_LAST_EVENT = re.compile(r"\[DONE\]\s*$|message_stop|response\.(in)?complete|\"finishReason\"")
# Other services have such paths as /responses too. A request to a model has one of these fields.
_MODEL_REQUEST_FIELDS = {"model", "messages", "input", "prompt", "conversation", "contents", "content", "requests"}
_OLLAMA_ID = re.compile(r"[a-z]+[-_]\d{1,6}")
_CREATED = re.compile(r'"created(?:_at)?":\s*(\d+)')
# This matches Cache-Status (RFC 9211), X-Cache and the like. A cache of prompts or embeddings leaves the answer new.
_CACHE_HEADER = re.compile(r"(?!.*(prompt|prefix|kv|embed)).*cache(-status)?")
_HIT = re.compile(r"(?<![a-z])hit(?![a-z-])", re.IGNORECASE)


class Trip:
    """Tracks one request to a model, or any other request that Sevenlink's own HTTP client sends.

    A request that does not go to a model is only paced, and is neither read nor stored.
    """

    def __init__(self, library: Any, request: Any, case: CaseCalls, body: dict[str, Any] | None) -> None:
        self.library, self._request, self._case, self._tap, self._body = library, request, case, case.tap, body
        self._address = address_of(request.url)
        self._pace = case.tap.pace_of(self._address)
        self._seen: Seen | None = None
        self.stored: StoredReply | None = None
        self._is_storable = self._is_over = self._is_in_flight = False
        self._attempts, self._resend_at, self._started, self._size = 0, 0.0, time.monotonic(), 0
        self._chunks: list[bytes] = []
        self._arrivals: list[tuple[int, float]] = []
        self._response: Any = None
        if body is not None:
            self._identify(body)

    def _identify(self, body: dict[str, Any]) -> None:
        request, case, tap, replay = self._request, self._case, self._tap, self._tap.replay
        is_shared = replay and replay.terms.group
        version = replay.terms.group_version if replay and is_shared else tap.stage.server_version
        digest = request_digest(str(request.url), request.headers.multi_items(), body, version)
        self._seen = seen = case.begin(digest)
        seen.read_so_far = self.end
        tap.model_addresses.add(self._address)
        if tap.stage.code:  # a replayed call opens no connection, but its reply ages all the same
            tap.stage.code.watcher.note_unseen(CONNECTION)
        if replay and case.args and (is_shared or replay.terms.covers(self._address)):
            # A reply to an evaluator could quote a part of a secret, which no search would find.
            may_quote = tap.party == "judge" and (tap.stage.reads_secret or any(map(holds_secret, case.args)))
            self._is_storable = not may_quote and not leans_on_server(body, request.content)
            if self._is_storable:
                self.stored = case.made.get(seen.key) or replay.find(seen.key, self._address)

    # A replayed request

    def playback(self) -> Iterator[float | bytes]:
        """Replay the stored reply, by yielding in turn the seconds to wait and the next chunk of its body.

        The first chunk is empty, and stands for the headers. The waits are 0 if the case may skip them. If a recorded
        wait exceeds the request's read time-out, raise ReadTimeout as a live request would.
        """
        assert self.stored
        pieces, before = list(self.stored.pieces()), 0.0
        timeout_s = self._request.extensions.get("timeout", {}).get("read")
        is_instant = self._case.hurry(self.stored, pieces[-1][1])
        for piece, arrival in pieces:
            is_late = timeout_s is not None and arrival - before > timeout_s
            due = before + timeout_s if is_late else arrival
            yield 0.0 if is_instant else max(self._started + due - time.monotonic(), 0.0)
            if is_late:
                self.end()
                raise self.library.ReadTimeout("timed out", request=self._request)
            self._chunks.append(piece)
            self._size += len(piece)
            before = arrival
            yield piece

    # A live request

    def waits(self) -> Iterator[float]:
        """Yield short times to sleep, in seconds, until any wait for a retry is over and the rate limit allows sending.

        The request then counts as sent. Raise ConnectError if the run stops meanwhile.
        """
        try:
            while True:
                now = time.monotonic()
                wait_s, now = (self._resend_at - now, now) if now < self._resend_at else self._pace.take_turn()
                if not wait_s:
                    break
                if self._tap.is_closed:
                    raise self.library.ConnectError("the run has stopped", request=self._request)
                self._pace.waiting.update([self] if now >= self._resend_at else ())
                yield min(wait_s, _POLL_S)
                self._case.was_held(now)
        finally:
            self._pace.waiting.discard(self)
        self._started, self._attempts = now, self._attempts + 1
        self._set_in_flight(is_in_flight=True)

    def _set_in_flight(self, *, is_in_flight: bool) -> None:
        self._case.count_in_flight(is_in_flight - self._is_in_flight)
        self._is_in_flight = is_in_flight

    def is_sent_again(self, response: Any, content: bytes) -> bool:
        """Return whether to send this request again after an HTTP 429, as `Retry.after_429` in `retries.py` decides.

        This also slows the address's pace, and sets the time until which `waits` holds the request back. `content` is
        the body of the refusal.
        """
        self._set_in_flight(is_in_flight=False)
        wait_s = self._tap.retry.after_429(
            self._case,
            self._pace,
            response.headers,
            self._decoded(response, content) or "",
            started=self._started,
            attempts=self._attempts,
            is_to_model=self._body is not None,
        )
        self._resend_at = time.monotonic() + (wait_s or 0)
        return wait_s is not None

    def answered(self, response: Any) -> bool:
        """Record that a live reply's headers have arrived, and return whether its body should be recorded too.

        It should for a 2xx reply from a model. For any other reply, tracking ends here.
        """
        if response.status_code != 429:
            self._pace.accepted(self._started)
        if self._seen is None:
            self._note_cache_hit(response.headers.multi_items())
        if self._seen is None or not 200 <= response.status_code < 300:
            self.fail()
            return False
        self._response = response
        self._arrivals.append((0, time.monotonic() - self._started))
        return True

    def received(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._size <= limits.HTTP_REPLY_BYTES:
            self._chunks.append(chunk)
            arrival = time.monotonic() - self._started
            if len(self._arrivals) > 2 and arrival - self._arrivals[-2][1] < _SAME_MOMENT_S:
                self._arrivals.pop()
            self._arrivals.append((self._size, arrival))

    def fail(self) -> None:
        """Stop tracking a request that has no model reply to record. A request to a model is marked as failed."""
        self._set_in_flight(is_in_flight=False)
        if self._seen and not self._is_over:
            self._case.failed(self._seen)
        self._is_over = True

    # Both kinds of request

    def _note_cache_hit(self, headers: list[tuple[str, str]]) -> None:
        """Set the case's `is_cached` if the system under test got a reply whose headers report a cache hit."""
        if self._case.party == "system" and any(_is_cache_hit(name, value) for name, value in headers):
            self._case.is_cached = True

    def end(self, *, is_at_end: bool = False) -> None:
        """Finish the request: parse as much of the reply as was read, and add the model call to the case's record.

        A live reply's usage is counted, and the reply is queued for the cache if it is complete and may be replayed.
        `is_at_end` says that the caller read the body to its end. If the reply has not begun or cannot be parsed, no
        call is added, and the batch's list of model calls is marked as incomplete. Calling this again for a finished
        request does nothing.
        """
        seen, tap = self._seen, self._tap
        if self._is_over or seen is None:
            return
        if self._response is None and self.stored is None:  # the case has ended, and the request is still under way
            tap.note_gap(NO_CASE)
            return
        self._set_in_flight(is_in_flight=False)
        self._is_over, seen.ended, seen.read_so_far = True, time.monotonic(), None
        content = b"".join(self._chunks)
        text = content.decode(errors="replace") if self.stored else self._decoded(self._response, content)
        if not self._size:
            return
        try:
            exchange = seen.exchange = read_exchange(self._body, text or "")
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            tap.note_gap("a model's reply was too large, cut short or in no known form")
            return
        reply = exchange.reply
        model = _shown(reply.model) if reply.model else None
        asked = short_key(
            dumps([self._address, self._request.url.path, (self._body or {}).get("model")]).encode()
        ).hex()[:8]
        reply_id = _reply_id(reply.id, text or "")
        seen.call = ModelCall(seen.party, model, reply_id, *reply.tokens, bool(self.stored), asked)
        if not reply.form.endswith("embeddings"):  # the same text always has the same embedding
            self._note_cache_hit(self.stored_headers() if self.stored else self._response.headers.multi_items())
        if self.stored:
            seen.reply = self.stored if self._size == len(self.stored.body.encode()) else None
            return
        tap.meter(seen.call)
        is_stream = "event-stream" in self._response.headers.get("content-type", "")
        is_whole = is_at_end or not is_stream or _LAST_EVENT.search(text or "")  # SDKs stop reading at the last event
        if self._is_storable and text and is_whole and reply.ending != "interrupted" and not self._case.is_abandoned:
            with suppress(ValueError):  # a tool's argument such as 1e999 cannot be stored
                self._keep(seen, text, dumps(reply.messages) if is_stream else None)

    def _keep(self, seen: Seen, text: str, said: str | None) -> None:
        headers = dumps([pair for pair in self._response.headers.multi_items() if not _UNSTORED_HEADER.search(pair[0])])
        credentials = credentials_in(self._request.headers.multi_items())
        if not any(each in part for each in credentials for part in (text, headers, said or "")):
            arrivals = [(size / self._size, round(seconds, 6)) for size, seconds in self._arrivals]
            self._case.keep(seen, text, headers, dumps(arrivals), said)

    def _decoded(self, response: Any, content: bytes) -> str | None:
        """Return a body as text, or None if it is too large or cannot be decoded."""
        encoding = response.headers.get("content-encoding", "").lower()
        with suppress(CallError, UnicodeError, self.library.DecodingError):
            if encoding in ("br", "zstd") and OURS not in self._request.extensions:
                content = self.library.Response(200, headers={"content-encoding": encoding}, content=content).content
            else:
                content = bytes(unpacked(content, encoding))
            return content.decode() if self._size <= limits.HTTP_REPLY_BYTES else None
        return None

    def stored_headers(self) -> list[tuple[str, str]]:
        assert self.stored
        return [(name, value) for name, value in loads(self.stored.headers)]


def trip_of(library: Any, request: Any, case: CaseCalls) -> Trip | None:
    """Return a `Trip` that tracks this request, or None if the request needs no tracking.

    Two kinds are tracked: model requests that Sevenlink can read, and all requests of Sevenlink's own HTTP client. If a
    request seems to go to a model but cannot be read or tied to a case, the batch's list of model calls is marked as
    incomplete. `library` is the httpx module that sends the request.
    """
    body, path = None, request.url.path
    if request.method == "POST" and READABLE_PATH.search(path):
        with suppress(ValueError, library.RequestNotRead):
            body = from_json(request.content)
        if not isinstance(body, dict):
            case.tap.note_gap("a model request had a body that cannot be read")
        elif body.get("background"):
            case.tap.note_gap("a model was asked to answer in the background")
        body = body if isinstance(body, dict) and not _MODEL_REQUEST_FIELDS.isdisjoint(body) else None
    elif request.method == "POST" and OTHER_MODEL_PATH.search(path):
        case.note_unmetered_call("a model was called through an API whose replies Sevenlink does not read")
    if body is not None and case.args is None:
        case.tap.note_gap(NO_CASE)
    return Trip(library, request, case, body) if body is not None or OURS in request.extensions else None


@lru_cache(maxsize=64)
def _shown(model: str) -> str:
    return clip(printable(redact(model)), 200)


def _is_cache_hit(name: str, value: str) -> bool:
    if name == "age":  # some caches send an age of 0 with a new reply
        return value.isdecimal() and bool(value.strip("0"))
    return "cache" in name and bool(_CACHE_HEADER.fullmatch(name) and _HIT.search(value))


def note_service_reply(stated_id: str | None, text: str) -> None:
    """Record a digest of a model reply's id, which an `http` system passed on, in the running case.

    If the same id arrives again, the service has answered from a cache of its own. `stated_id` is the id, and `text` is
    the body of the reply. Nothing is recorded without an id or a running case.
    """
    case, digest = current.get(), _reply_id(stated_id, text)
    if case and digest:
        case.service_reply_ids += (digest,)


def _reply_id(stated: str | None, text: str) -> str | None:
    """Return a short digest of `stated`, the id of a model's reply. Without an id, return None or "".

    Two replies with the same digest are taken to be one reply that came from a cache. Ollama has only 1,000 ids, so
    different replies often share one. For an id in Ollama's form, the digest therefore also covers the creation time in
    the body `text`. For other ids it does not, because a gateway may put a new time on a cached reply.
    """
    created = _CREATED.search(text) if _OLLAMA_ID.fullmatch(stated or "") else None
    return stated and hashlib.sha256(dumps([stated, created and created[1]]).encode()).hexdigest()[:16]
