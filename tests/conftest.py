import shutil

import pytest
from helpers import ABILITIES, RIDGE, data, fit_unidentified
from playwright.sync_api import sync_playwright

import bayessem as bs

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@pytest.fixture
def holzinger():
    return bs.datasets.holzinger()


@pytest.fixture(scope="session")
def abilities_fit():
    return bs.fit(ABILITIES, bs.datasets.holzinger(), seed=1)


@pytest.fixture(scope="session")
def ridge_fit():
    return fit_unidentified(RIDGE, data("ozenne_2y_matched"), std_lv=True)


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def open_page(browser):
    problems = []

    def opened(path, width=1280):
        page = browser.new_page(offline=True, viewport={"width": width, "height": 800})
        page.on("pageerror", problems.append)
        page.on("console", lambda message: problems.append(message.text))
        page.on(
            "request",
            lambda request: request.url.startswith(("data:", path.parent.as_uri())) or problems.append(request.url),
        )
        page.goto(path.as_uri())
        return page

    yield opened
    assert not problems
