"""The page of `explore()`, in a real browser."""

import json

import numpy as np
import pytest

import bayessem as bs

ODD = "</script><b>$x"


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


@pytest.fixture(scope="module")
def ridge_page(tmp_path_factory):
    path = tmp_path_factory.mktemp("explorer") / "ridge.html"
    return bs.explore("eta =~ a*Y + b*E", path, n=[200, 5000], prior_widths=[0.1, 1], std_lv=True, seed=1)


def test_the_prior_moves_the_posterior_along_the_ridge_and_the_data_do_not(open_page, ridge_page):
    page = open_page(ridge_page)
    with_few, with_many = (
        np.subtract(*(np.median(state(page, size=size, width=width)["draws"], axis=0) for width in (1, 0)))
        for size in (0, 1)
    )
    assert (with_few > 0).all()  # the narrow prior lowers a and raises b, as the picture's y runs downwards
    assert (with_many > with_few / 2).all()  # 25 times the data would all but remove its pull on an identified one


@pytest.mark.parametrize("width", [1280, 375])
def test_the_sliders_have_names_and_survive_the_back_button(open_page, ridge_page, width):
    page, other = open_page(ridge_page, width), ridge_page.with_name("other.html")
    for name in ("Place on the ridge", "Sample size", "Width of the prior of eta=~Y (a)"):
        assert page.get_by_role("slider", name=name, exact=True).get_attribute("aria-valuetext")
    before = state(page, size=0, width=0, position=3)
    other.write_text("<!doctype html><link rel=icon href=data:,>")
    page.goto(other.as_uri())
    page.go_back()
    assert [page.input_value(f"#{name}") for name in ("size", "width", "position")] == ["0", "0", "3"]
    assert [state(page)[key] for key in ("parameters", "prior")] == [before["parameters"], before["prior"]]
    assert page.evaluate("document.documentElement.scrollWidth") <= width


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
