"""Chromium, driven by Playwright."""

import os
import shutil

import pytest

# Chromium takes only the last such list, so this one repeats those of Playwright's that keep it off the network.
_OFF = "HttpsUpgrades,MediaRouter,OptimizationHints,NetworkTimeServiceQuerying,AimEnabled,PreconnectToSearch"
_COSTLY = (
    "PaintHolding,RenderDocument,SpareRendererForSitePerProcess,InitialWebUI,WebUIOmniboxPopup,WebUIOmniboxAimPopup"
)
_FLAGS = [f"--disable-features={_OFF},{_COSTLY}", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")
def browser():
    """For a module, because Playwright keeps an event loop running in this thread."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        message = "Chromium is not on PATH; on Debian: apt-get install chromium"
        (pytest.fail if os.environ.get("SEVENLINK_REQUIRE_SERVICES") == "1" else pytest.skip)(message)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_FLAGS)
