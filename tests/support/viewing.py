"""`sevenlink view` as a real process, and Chromium's pages on it."""

from contextlib import contextmanager

import httpx
import pytest

LAPTOP, PHONE = 1280, 390


@contextmanager
def viewing(project, *flags, env=None):
    """The process, with its `url`, and an `http` client that sends what the viewer's own pages would."""
    with project.start("view", "--port", 0, *flags, env=env) as process:
        try:
            process.url = process.stdout.readline().strip().rstrip("/")
            assert process.url.startswith("http://127.0.0.1:"), process.stderr.read()
            headers = {"Origin": process.url, "Cookie": "sevenlink-name=A"}
            with httpx.Client(base_url=process.url, headers=headers, timeout=120) as process.http:
                yield process
        finally:
            process.kill()


def follow(page, act):
    """Do what leads to another page, which must not scroll sideways."""
    with page.expect_navigation():
        act()
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"], page.url


def press(page, keys):
    """Each of these keys leads to another page."""
    for key in keys:
        follow(page, lambda key=key: page.keyboard.press(key))


def click(page, text, role="link"):
    follow(page, page.get_by_role(role, name=text).first.click)


@pytest.fixture(scope="module")
def tab(browser, viewer):
    """One for a module, and what it logged or asked of other servers."""
    page, noise = browser.new_page(), []
    page.context.add_cookies([{"name": "sevenlink-name", "value": "A", "url": viewer.url}])
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: noise.append(what))
    page.on("request", lambda request: request.url.startswith(f"{viewer.url}/") or noise.append(request.url))
    return page, noise


@pytest.fixture
def visit(tab, viewer):
    """Opens a path of the module's `viewer`. No page may log anything, or ask another server for anything."""
    page, noise = tab
    noise.clear()

    def open_page(path, width=LAPTOP):
        page.set_viewport_size({"width": width, "height": 800})
        follow(page, lambda: page.goto(viewer.url + path))
        return page

    open_page.noise = noise
    yield open_page
    assert noise == []
