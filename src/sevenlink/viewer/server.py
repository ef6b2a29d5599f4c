"""The viewer's web server: protection against other sites, routes, error pages and the socket on 127.0.0.1."""

import os
import re
import socket
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders, QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sevenlink import api, report
from sevenlink.core import content, limits
from sevenlink.core.secrets import redact
from sevenlink.errors import ConfigError, SevenlinkError
from sevenlink.report.html.markup import advice, el
from sevenlink.viewer import audit, cases, comparing, judging, labelling, run_overview, suites
from sevenlink.viewer.layout import Page, document, heading, notice
from sevenlink.viewer.visit import Viewer, Visit

# Any port is accepted, because the viewer may be reached through a forwarded port.
_OUR_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d{1,5})?", re.IGNORECASE)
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
    """Wrap an ASGI application so that it refuses requests from other web sites and sends security headers.

    A request gets status 403 if its Host is not 127.0.0.1 or localhost. A request other than GET or HEAD also gets 403
    if its Origin is missing or is not the viewer's own, or if `read_only` is set. This is needed because a page of any
    site can make a browser send requests to 127.0.0.1.
    """

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = _refusal(scope["method"], Headers(scope=scope), read_only=read_only)
        await (PlainTextResponse(refusal, 403) if refusal else app)(scope, receive, with_headers)

    return guard


def _refusal(method: str, headers: Headers, *, read_only: bool) -> str | None:
    host = headers.get("host", "")
    if not _OUR_HOST.fullmatch(host):
        return "The viewer answers only at 127.0.0.1 and localhost."
    if method in ("GET", "HEAD"):
        return None
    if headers.get("origin") != f"http://{host}":
        return "The viewer takes changes only from its own pages. Nothing was stored."
    return "The viewer was started with --read-only. Nothing was stored." if read_only else None


# Routing. A view is a plain function from a `Visit` to a page.


View = Callable[[Visit], Page | Response]

_OURS, _REPORTS = Path(__file__).with_name("static"), Path(report.__file__).with_name("templates")
_STATIC = {
    "viewer.css": ("text/css", [_REPORTS / "report.css", _REPORTS / "case.css", _OURS / "viewer.css"]),
    "viewer.js": ("text/javascript", [_OURS / "viewer.js"]),
}


@cache
def _joined(name: str) -> bytes:
    return b"\n".join(path.read_bytes() for path in _STATIC[name][1])


def _static(visit: Visit) -> Page | Response:
    name = visit.path["name"]
    return Response(_joined(name), media_type=_STATIC[name][0]) if name in _STATIC else _no_page(visit)


def _no_page(_: Visit) -> Page:
    raise ConfigError("page_not_found", "The viewer has no page at this address.")


ROUTES: list[tuple[str, str, View]] = [
    ("GET", "/", suites.all_suites),
    ("GET", "/suites/{name:path}", suites.history),
    ("GET", "/runs/{run}", run_overview.overview),
    ("GET", "/runs/{run}/report.html", run_overview.report_file),
    ("GET", "/runs/{run}/cases", cases.case_list),
    ("GET", "/runs/{run}/cases/{name:path}", cases.one_case),
    ("GET", "/runs/{run}/compare", comparing.side_by_side),
    ("GET", "/runs/{run}/labels/{name:path}", labelling.labels),
    ("POST", "/runs/{run}/labels/{name:path}", labelling.change),
    ("GET", "/runs/{run}/validation/{name:path}", judging.validation),
    ("POST", "/runs/{run}/validation/{name:path}", judging.change),
    ("GET", "/runs/{run}/disputes/{name:path}", judging.disputes),
    ("POST", "/runs/{run}/disputes/{name:path}", judging.settle),
    ("POST", "/name", labelling.take_name),
    ("GET", "/compare", comparing.ticked),
    ("GET", "/rank", comparing.ranking),
    ("GET", "/audit", audit.audit),
    ("GET", "/static/{name}", _static),
    ("GET", "/{anything:path}", _no_page),
]


def application(store: str | None, *, read_only: bool = False, signing: dict[str, Any] | None = None) -> ASGIApp:
    viewer = Viewer(store, read_only, signing or {})
    return guarded(Starlette(routes=[_route(viewer, *each) for each in ROUTES]), read_only=read_only)


def _route(viewer: Viewer, method: str, path: str, view: View) -> Route:
    async def endpoint(request: Request) -> Response:
        if len(request.scope["path"].encode(errors="replace") + request.scope["query_string"]) > limits.ADDRESS_BYTES:
            return PlainTextResponse(f"The address is over the limit of {limits.ADDRESS_BYTES // 1024} KB.", 414)
        body = b""
        async for chunk in request.stream():
            body += chunk
            if len(body) > limits.FORM_BYTES:
                refusal = f"The form is over the limit of {limits.FORM_BYTES // limits.MB} MB. Nothing was stored."
                return PlainTextResponse(refusal, 413)
        visit = Visit(viewer, request.path_params, request.query_params, QueryParams(body), request.cookies)
        return await run_in_threadpool(_answer, view, visit)

    return Route(path, endpoint, methods=[method])


def _answer(view: View, visit: Visit) -> Response:
    def response(found: Page | Response) -> Response:
        if isinstance(found, Response):
            return found
        html = document(found, read_only=visit.viewer.read_only)
        later = BackgroundTask(found.afterwards) if found.afterwards else None
        return HTMLResponse(html.encode(errors="backslashreplace"), found.status, background=later)

    try:
        return response(view(visit))
    except Exception as error:
        return response(_problem(error, visit))


def _problem(error: Exception, visit: Visit) -> Page:
    if not isinstance(error, SevenlinkError):
        if os.environ.get("SEVENLINK_DEBUG") and not content.is_withheld():
            traceback.print_exception(error)
        title, status = "Sevenlink broke", 500
        message = f"{type(error).__name__}: {error}. SEVENLINK_DEBUG=1 shows where."
    elif error.reason.startswith("no_such_") or error.reason.endswith("_not_found"):
        title, status, message = "Not found", 404, error.message
    else:
        title, message = "That was not stored" if visit.form else "That cannot be shown", error.message
        status = 400 if isinstance(error, ConfigError) else 409
    return Page(
        title,
        (heading(title), notice(advice(redact(message))), el("p.after", el("a", "All suites", href="/"))),
        status=status,
    )


def serve(
    store: str | None, port: int, *, read_only: bool, signing: dict[str, Any], on_ready: Callable[[str, str], None]
) -> None:
    """Serve the viewer on 127.0.0.1 until it is interrupted. Port 0 takes any free port.

    `signing` holds the `sign_key` and `trust` for labels. `on_ready` is called with the viewer's URL and the store's
    URL once the socket listens. From then on, a request waits for the server to start and is not refused.
    """
    api.check_signing(store=store, **signing)
    store_url = api.list_runs(store=store, limit=1).store_url
    with _listening(port) as listener, suppress(KeyboardInterrupt):
        on_ready(f"http://127.0.0.1:{listener.getsockname()[1]}/", store_url)
        import uvicorn

        config = uvicorn.Config(
            application(store, read_only=read_only, signing=signing),
            log_level="warning",
            ws="none",
            lifespan="off",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=3,
        )
        uvicorn.Server(config).run([listener])


def _listening(port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise ConfigError("usage", "--port is a number from 0 to 65535")
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        why = os.strerror(error.errno or 0)
        raise ConfigError(
            "port_unavailable", f"cannot listen on port {port}: {why}. --port 0 takes a free one"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
