"""Headless Chromium that can connect only to loopback."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 700}
_TIMEOUT_MS = 60_000  # long enough for numba to compile the game engine
_EXECUTABLE_NAMES = ("chromium", "chromium-browser", "google-chrome")
_OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def find_chromium():
    """Return the system's Chromium, because Playwright's build may lack H.264."""
    if path := os.environ.get("MUGEN_STORY_CHROMIUM") or next(filter(None, map(shutil.which, _EXECUTABLE_NAMES)), None):
        return path
    reason = "Chromium was not found: run `apt install chromium`, or set MUGEN_STORY_CHROMIUM to Chrome's path"
    (pytest.fail if os.environ.get("MUGEN_STORY_BROWSER_TESTS") == "1" else pytest.skip)(reason)


@contextmanager
def launch_chromium():
    path = find_chromium()
    expect.set_options(timeout=_TIMEOUT_MS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_OFFLINE_FLAGS) as browser,
    ):
        yield browser


@contextmanager
def open_page(browser, url, viewport=DESKTOP):
    """Yield a page. On exit, assert that it made no external request, raised no error, and ran no injected HTML."""
    with browser.new_context(viewport=viewport) as context:
        page, errors = context.new_page(), []
        page.set_default_timeout(_TIMEOUT_MS)

        def record_external_request(request):
            if not request.url.startswith((url, "data:", "blob:")):
                errors.append(request.url)

        page.on("request", record_external_request)
        page.on("pageerror", errors.append)
        page.goto(url)
        yield page
        assert errors == [] and page.title() != "run"


def assert_video_plays(page, video, has_audio=None):
    """Assert that playback advances and frames are decoded. Unless `has_audio` is None, also check for audio."""
    element = video.element_handle()
    page.wait_for_function(
        "video => video.currentTime > 0.25 && video.getVideoPlaybackQuality().totalVideoFrames > 1", arg=element
    )
    assert element.evaluate("video => !video.error && video.videoWidth > 0")
    assert has_audio in (None, element.evaluate("video => video.webkitAudioDecodedByteCount > 0"))


def assert_no_horizontal_overflow(page):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
