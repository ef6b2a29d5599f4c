"""Which view answers which address. A view is a plain function from a `Visit` to a page."""

import os
import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path

from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from sevenlink import report
from sevenlink.core import content, limits
from sevenlink.core.secrets import redact
from sevenlink.errors import ConfigError, SevenlinkError
from sevenlink.report.markup import advice, el
from sevenlink.viewer import auditing, cases, comparing, labelling, ranking, run, suites, validating
from sevenlink.viewer.guard import guarded
from sevenlink.viewer.layout import Page, document, heading, notice
from sevenlink.viewer.visit import Viewer, Visit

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
    ("GET", "/runs/{run}", run.overview),
    ("GET", "/runs/{run}/report.html", run.report_file),
    ("GET", "/runs/{run}/cases", cases.case_list),
    ("GET", "/runs/{run}/cases/{name:path}", cases.one_case),
    ("GET", "/runs/{run}/compare", comparing.side_by_side),
    ("GET", "/runs/{run}/labels/{name:path}", labelling.labels),
    ("POST", "/runs/{run}/labels/{name:path}", labelling.change),
    ("GET", "/runs/{run}/validation/{name:path}", validating.validation),
    ("POST", "/runs/{run}/validation/{name:path}", validating.validate),
    ("GET", "/compare", comparing.ticked),
    ("GET", "/rank", ranking.ranking),
    ("GET", "/audit", auditing.audit),
    ("GET", "/static/{name}", _static),
    ("GET", "/{anything:path}", _no_page),
]


def application(store: str | None, *, read_only: bool = False) -> ASGIApp:
    viewer = Viewer(store, read_only)
    return guarded(Starlette(routes=[_route(viewer, *each) for each in ROUTES]), read_only=read_only)


def _route(viewer: Viewer, method: str, path: str, view: View) -> Route:
    async def endpoint(request: Request) -> Response:
        if len(request.scope["path"].encode(errors="replace") + request.scope["query_string"]) > limits.ADDRESS_BYTES:
            return PlainTextResponse(f"The address is over the limit of {limits.ADDRESS_BYTES // 1024} KB.", 414)
        body = b""
        async for chunk in request.stream():
            if len(body := body + chunk) > limits.FORM_BYTES:
                refusal = f"The form is over the limit of {limits.FORM_BYTES // limits.MB} MB. Nothing was stored."
                return PlainTextResponse(refusal, 413)
        visit = Visit(viewer, request.path_params, request.query_params, QueryParams(body))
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
