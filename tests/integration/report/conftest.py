"""Fixtures that open a run's page in Chromium."""

import os
import shutil
from pathlib import Path

import pytest

CHROMIUM_VARIABLE = "SENSORIMOTOR_CHROMIUM"
TIMEOUT_MILLISECONDS = 30_000


# Playwright runs an event loop in this thread, so it must stop before the tests of other modules.
@pytest.fixture(scope="module")
def browser():
    path = os.environ.get(CHROMIUM_VARIABLE) or shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        reason = f"Chromium is not on PATH; install it, or set {CHROMIUM_VARIABLE} to its executable"
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def open_page(browser):
    """A function that opens the page of a run at a URL fragment. A script error or a request fails the test."""
    context = browser.new_context(offline=True)
    context.set_default_timeout(TIMEOUT_MILLISECONDS)
    page = context.new_page()
    problems = []
    page.on("pageerror", lambda error: problems.append(error.stack))
    page.on("console", lambda message: message.type != "error" or problems.append(message.text))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or problems.append(request.url))

    def open_run_page(run, fragment=""):
        page.goto(f"{Path(run.report_path).as_uri()}#{fragment}")
        return page

    yield open_run_page
    context.close()
    assert not problems
