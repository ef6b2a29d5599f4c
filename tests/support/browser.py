"""Chromium, driven by Playwright."""

import os
import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    """For a module, because Playwright keeps an event loop running in this thread."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        message = "Chromium is not on PATH; on Debian: apt-get install chromium"
        (pytest.fail if os.environ.get("SEVENLINK_REQUIRE_SERVICES") == "1" else pytest.skip)(message)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)
