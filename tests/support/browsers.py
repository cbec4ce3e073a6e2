"""The installed Chromium, driven by Playwright."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium")
OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 375, "height": 700}, "has_touch": True, "is_mobile": True}
TIMEOUT_MS = 90_000  # a fit on a busy machine


@contextmanager
def launch_browser():
    expect.set_options(timeout=TIMEOUT_MS)
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=[*OFFLINE_FLAGS, "--disable-gpu"], chromium_sandbox=not is_root
        )
        yield browser
        browser.close()


def perform_touch(page, *frames):
    """Send a real touch gesture. Each frame is the (x, y) of every finger."""
    session = page.context.new_cdp_session(page)
    for index, fingers in enumerate(frames):
        points = [{"x": x, "y": y, "id": finger} for finger, (x, y) in enumerate(fingers)]
        is_new_finger = index == 0 or len(fingers) > len(frames[index - 1])
        session.send(
            "Input.dispatchTouchEvent", {"type": "touchStart" if is_new_finger else "touchMove", "touchPoints": points}
        )
    page.wait_for_timeout(150)  # lifting a moving finger starts a fling, during which Chromium ignores the next tap
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    session.detach()


def assert_no_horizontal_overflow(page):
    overflowing = page.evaluate(
        "[document.documentElement, ...document.querySelectorAll('.page, nav')]"
        ".filter((element) => element.scrollWidth > element.clientWidth).map((element) => element.tagName)"
    )
    assert not overflowing
    assert page.evaluate("innerWidth") == page.viewport_size["width"]  # a phone zooms out to fit wider content
