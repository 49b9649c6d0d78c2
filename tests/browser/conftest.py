import os

import pytest
from support.browser import find_chromium, launch_chromium


@pytest.fixture(scope="module")
def browser():
    find_chromium()
    if os.environ.get("MUGEN_STORY_BROWSER_TESTS") != "1":
        pytest.skip("browser tests take minutes: run `make test-browser`")
    with launch_chromium() as browser:
        yield browser
