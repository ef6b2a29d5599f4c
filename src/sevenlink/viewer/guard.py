"""Keeps other web sites out. A page of any site can make a browser send requests to 127.0.0.1."""

import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_OUR_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d{1,5})?", re.IGNORECASE)  # any port, for a forwarded one
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src data:; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # under no-referrer, a form would send `Origin: null`
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def guarded(app: ASGIApp, *, read_only: bool) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = _refusal(scope["method"], Headers(scope=scope), read_only=read_only)
        await (PlainTextResponse(refusal, 403) if refusal else app)(scope, receive, with_headers)

    return guard


def _refusal(method: str, headers: Headers, *, read_only: bool) -> str | None:
    if not _OUR_HOST.fullmatch(host := headers.get("host", "")):
        return "The viewer answers only at 127.0.0.1 and localhost."
    if method in ("GET", "HEAD"):
        return None
    if headers.get("origin") != f"http://{host}":
        return "The viewer takes changes only from its own pages. Nothing was stored."
    return "The viewer was started with --read-only. Nothing was stored." if read_only else None
