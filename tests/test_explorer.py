"""The page of `explore()`, in a real browser."""

import json
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import bayessem as bs

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
ODD = "</script><b>$x"


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def open_page(browser):
    problems = []

    def opened(path):
        page = browser.new_page(offline=True)
        page.on("pageerror", problems.append)
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))
        page.goto(path.as_uri())
        return page

    yield opened
    assert not problems


def state(page, **sliders):
    for name, value in sliders.items():
        page.locator(f"#{name}").fill(str(value))
    names, values = (page.locator(f"#parameters {cell}").all_inner_texts() for cell in ("th", "td"))
    return {
        "parameters": dict(zip(names, map(float, values), strict=True)),
        "covariances": [float(text) for text in page.locator("#covariances td").all_inner_texts()],
        "log_likelihood": float(page.locator("#log-likelihood").inner_text()),
        "marker": page.locator("#marker").get_attribute("cx"),
        "draws": np.array(
            page.locator(".draw").evaluate_all("all => all.map(c => [c.cx, c.cy].map(v => v.baseVal.value))")
        ),
        "prior": page.locator("#prior").get_attribute("d"),
    }


def thickness(draws):
    return np.std(draws[:, 1] - np.polyval(np.polyfit(*draws.T, 3), draws[:, 0]))


def test_the_sliders_move_along_a_ridge_and_change_the_posterior(open_page, tmp_path):
    options = {"n": [100, 2000], "prior_widths": [0.2, 1], "parameters": ["a", "b"], "std_lv": True, "seed": 1}
    page = open_page(bs.explore(f"eta =~ a*Y + b*`{ODD}`", tmp_path / "ridge.html", **options))
    near, far = state(page, size=1, width=1, position=0), state(page, position=40)
    a, b = "eta=~Y (a)", f"eta=~{ODD} (b)"
    assert far["parameters"][a] > 1.5 * near["parameters"][a] and far["marker"] != near["marker"]
    assert far["covariances"] == pytest.approx(near["covariances"], abs=1.1e-3)
    assert far["log_likelihood"] == pytest.approx(near["log_likelihood"], abs=0.011)
    for shown in (near, far):
        assert shown["parameters"][a] * shown["parameters"][b] == pytest.approx(shown["covariances"][1], abs=3e-3)
    small = state(page, size=0)
    assert thickness(small["draws"]) > 2 * thickness(far["draws"])
    narrow = state(page, width=0)
    assert narrow["prior"] != small["prior"] and narrow["draws"].mean() != small["draws"].mean()
    assert page.locator("b").count() == 0


def test_an_identified_model_has_no_ridge(open_page, tmp_path, holzinger):
    model = bs.Model("f =~ x4 + x5 + x6", holzinger)
    page = open_page(bs.explore(model, tmp_path / "line.html", n=[100], prior_widths=[1], seed=1))
    assert "301 (the data)" in page.inner_text("body") and "no ridge" in page.inner_text("#lesson")
    best, off = state(page, position=20), state(page, position=2)
    assert best["log_likelihood"] == pytest.approx(-1181.06, abs=0.011)  # lava's maximum
    assert off["log_likelihood"] < best["log_likelihood"] - 3


@pytest.mark.filterwarnings("ignore:A prior has pulled")
@pytest.mark.parametrize(("width", "is_reweighted"), [(0.7, True), (0.25, False)])
def test_narrower_priors_give_their_own_posterior(tmp_path, holzinger, width, is_reweighted):
    def model(sd):
        return bs.Model("x4 ~ a*x1 + b*x2", holzinger, priors={"a": f"normal(0, {sd})"})

    options = {"n": [100], "prior_widths": [width, 1], "parameters": ["a", "b"], "seed": 1}
    text = bs.explore(model(0.25), tmp_path / "page.html", **options).read_text("utf-8")
    page, _ = json.JSONDecoder().raw_decode(text, text.index('{"axes"'))
    narrow, wide = (np.array(fit["draws"]) for fit in page["stops"][1]["fits"])
    expected = model(0.25 * width).fit(seed=1).draws("a")
    assert narrow[0].mean() == pytest.approx(expected.mean(), abs=0.15 * expected.std())
    assert narrow[0].std() == pytest.approx(expected.std(), rel=0.15)
    assert wide[0].mean() - narrow[0].mean() > 0.2 * expected.std()
    assert ({*map(tuple, narrow.T)} <= {*map(tuple, wide.T)}) == is_reweighted


@pytest.mark.parametrize(
    ("options", "message"),
    [({"path": "a.txt"}, "End the name in .html"), ({"n": 100}, "n takes"), ({"prior_widths": [0]}, "prior_widths")],
)
def test_mistakes_are_refused_before_any_fit(options, message):
    with pytest.raises(bs.BayesSEMError, match=message):
        bs.explore("f =~ a + b", **options)
