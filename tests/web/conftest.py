import os
import shutil
from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.web.support import DashboardServer

CHROMIUM_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


@pytest.fixture
def dashboard(instance):
    """The real application, served on loopback from a thread."""
    with closing(DashboardServer(instance.home)) as server:
        yield server


@pytest.fixture(scope="module")
def chromium():
    executable = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not executable:
        pytest.skip("chromium is not on PATH, and CHROMIUM is not set")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)


@pytest.fixture
def page(chromium):
    """A browser tab that fails the test on a script error, CSP violation or external request."""
    errors = []

    def record_error(text, is_error=True):
        errors.extend([text] * is_error)

    with chromium.new_context() as context:
        tab = context.new_page()
        tab.set_default_timeout(60_000)
        tab.clock.install()
        tab.on("pageerror", record_error)
        tab.on(
            "console",
            lambda message: record_error(message.text, "Content Security Policy" in message.text),
        )
        allowed_prefixes = ("http://127.0.0.1:", "file:")
        tab.on(
            "request",
            lambda request: record_error(request.url, not request.url.startswith(allowed_prefixes)),
        )
        yield tab
    assert errors == []
