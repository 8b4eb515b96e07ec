"""Drives Chromium as a desktop with a mouse, or as a phone with a touch screen."""

import shutil
from contextlib import contextmanager

import pytest

SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 720}},
    "phone": {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True},
}
needs_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")


@contextmanager
def open_page(path, screen):
    """Yield the page of the file `path`. A script error or an HTTP request fails the test."""
    from playwright.sync_api import sync_playwright

    errors = []

    def record_request(request):
        if request.url.startswith("http"):
            errors.append(request.url)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(**SCREENS[screen])
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", record_request)
        page.goto(path.as_uri())
        wait_for_redraw(page)
        yield page
        assert not errors


def wait_for_redraw(page):
    """Wait for two animation frames, so that any scheduled redraw has run."""
    page.evaluate(
        "new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))"
    )


def is_in_viewport(page, selector):
    """Return whether the element `selector` is vertically within the viewport."""
    box = page.locator(selector).bounding_box()
    return box["y"] >= 0 and box["y"] + box["height"] <= page.viewport_size["height"]


def is_within_viewport_width(page):
    """Return whether no element extends beyond the right edge of the viewport."""
    return not page.evaluate(
        """(width) => [...document.querySelectorAll("td, p, li, img, button, code")].some(
            (element) => element.getBoundingClientRect().right > width)""",
        page.viewport_size["width"],
    )
