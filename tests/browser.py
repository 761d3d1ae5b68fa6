"""Opens pages in a real browser."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def opened(path):
    """Yields the page, and checks that it fetched nothing, logged no error and showed every picture."""
    executable = os.environ.get("ACTUO_TEST_BROWSER") or shutil.which("chromium")
    if executable is None:
        pytest.skip("chromium is not on PATH; ACTUO_TEST_BROWSER may name another")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=executable, args=QUIET).new_page()
        page.set_default_timeout(300_000)  # A busy machine takes long over a page of videos.
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.goto(path.as_uri())
        yield page
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
        assert errors == []
