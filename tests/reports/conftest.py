import shutil

import pytest
from playwright.sync_api import sync_playwright

BROWSER_EXECUTABLES = ("chromium", "chromium-browser", "google-chrome")


@pytest.fixture(scope="module")
def browser():
    """A headless Chromium; the test is skipped if none is installed."""
    executable_path = next(filter(None, map(shutil.which, BROWSER_EXECUTABLES)), None)
    if executable_path is None:
        pytest.skip("requires Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path)
