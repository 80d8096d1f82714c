"""Products of observed variables, against least squares, closed forms and simulation."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import bayessem as bs

SECOND_STAGE = "m ~ a*x\ny ~ b*m + w + d*m:w + c*x\n"
KINDS = {
    "second stage": SECOND_STAGE,
    "first stage": "m ~ x + w + x:w\ny ~ m + x",
    "both stages": "m ~ x + w + x:w\ny ~ m + w + m:w",
    "two moderators": "m ~ x\ny ~ m + w + z + m:w + m:z",
    "two mediators": "m + k ~ x\ny ~ m + k + m:k",
    "no main effect": "m ~ x\ny ~ m + m:w",
    "square": "m ~ x\ny ~ m + m:m",
    "treatment by mediator": "m ~ x\nk ~ m + x + x:m\ny ~ k",
    "in series": "m ~ x\nk ~ m + w + m:w\ny ~ k + z + k:z",
    "of an indicator": "f =~ m + k + z\ny ~ m + w + m:w",
    "on a factor": "m ~ x\nf ~ m + w + m:w\nf =~ y + k + z",
}


@cache
def rows(n=2000):
    x, w, first, second = np.random.default_rng(1).normal(size=(4, n))
    m, w = 3 + 0.5 * x + first, w + 4
    return pd.DataFrame({"x": x, "w": w, "m": m, "y": 0.3 * m + 0.2 * w + 0.3 * m * w + second})


@cache
def moderated():
    return bs.fit(SECOND_STAGE + "at4 := a*(b + d*4)\nindex := a*d", rows(), seed=1)


def regression(data, outcome, *terms):
    """Return the least-squares slopes and n times the log of the residual variance."""
    design = np.column_stack([np.ones(len(data)), *(data.eval(term) for term in terms)])
    weights, squares, *_ = np.linalg.lstsq(design, data[outcome])
    return weights[1:], len(data) * np.log(squares[0] / len(data))


def test_a_product_with_a_mediator_fits():
    rng = np.random.default_rng(2)
    dose, support = rng.normal(size=600), rng.normal(4, 1, 600)
    effort = 4 + 0.5 * dose + rng.normal(size=600)
    gain = 0.3 * effort + 0.2 * support + 0.15 * effort * support + 0.2 * dose + 1.5 * rng.normal(size=600)
    data = pd.DataFrame({"dose": dose, "support": support, "effort": effort, "gain": gain})
    fit = bs.fit("effort ~ dose\ngain ~ effort + support + effort:support + dose", data, seed=1)
    assert fit.measures().ppp > 0.05
    assert fit.measures().df == 1
    assert fit.r_squared().at["gain", "mean"] == pytest.approx(0.46, abs=0.04)
    assert list(fit.omitted_paths().index) == ["effort~support"]
    assert fit.residuals()["mean"].abs().max() < 0.1


def test_effects_beside_a_product():
    fit, sd = moderated(), rows().std()
    a, b, d = map(fit.draws, "abd")
    effects = fit.effects("x", "y")
    assert effects.at["y~x: indirect", "mean"] == pytest.approx(0.73, abs=0.05)
    assert list(effects["moderators"]) == ["", *[f"w = {rows()['w'].mean():.5g} (mean)"] * 2]
    asked = fit.effects("x", "y", at={"w": 6}, standardized=True).loc["y~x: indirect"]
    assert asked["mean"] == pytest.approx((a * (b + 6 * d)).mean() * sd["x"] / sd["y"], rel=0.01)
    assert asked["moderators"] == "w = 6"
    slope = fit.draws("y~w") + d * rows()["m"].mean()
    assert fit.effects("w", "y").at["y~w: total", "mean"] == pytest.approx(slope.mean(), rel=0.001)
    assert "(mean)" in str(fit.report().tables["effects"]["moderators"].tolist())


def test_standardized_values_use_the_parts():
    fit, sd = moderated(), rows().std()
    found = fit.summary(standardized=True)["mean"]
    assert found["y~m:w"] == pytest.approx(fit.draws("d").mean() * sd["m"] * sd["w"] / sd["y"], rel=0.02)
    assert found["index"] == pytest.approx(fit.draws("index").mean() * sd["x"] * sd["w"] / sd["y"], rel=0.02)
    assert np.isnan(found["at4"])
    assert np.isnan(fit.draws("b + d*4", standardized=True)).all()


@pytest.mark.parametrize("at", [{"x": 1}, {"w": "high"}, {"w": np.nan}, 4])
def test_a_wrong_moderator_is_refused(at):
    with pytest.raises(bs.BayesSEMError, match="at="):
        moderated().effects(at=at)


def test_the_chi_square_is_that_of_the_regressions():
    data = rows(500).eval("m = m + 0.3 * w").eval("y = y + 0.2 * x")
    fit = bs.fit("m ~ x\ny ~ m + w + m:w", data, seed=1)
    first = regression(data, "m", "x")[1] - regression(data, "m", "x", "w")[1]
    second = regression(data, "y", "m", "w", "m*w")[1] - regression(data, "y", "m", "w", "m*w", "x")[1]
    measures = fit.measures()
    assert (measures.df, measures.ppp) == (2, 0)
    assert measures.table.at["brmsea", "mean"] == pytest.approx(np.sqrt((first + second - 2) / 2 / 500), rel=0.1)
    assert fit.omitted_paths().at["m~w", "improvement"] == pytest.approx(500 * (1 - np.exp(-first / 500)), rel=0.1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_true_model_fits_and_explains_what_it_should(kind):
    model = bs.Model(KINDS[kind])
    means = {name: 2.0 for name in ("m~1", "k~1") if name in set(model.parameters["name"])}
    data = model.simulate(3000, means, seed=1)
    fit = bs.fit(KINDS[kind], data, seed=1)
    assert fit.measures().ppp > 0.01
    assert fit.residuals()["mean"].abs().max() < 0.06
    assert fit.r_squared().at["y", "mean"] == pytest.approx(1 - 1 / data["y"].var(), abs=0.04)
    assert fit.predictive_check()["p"].filter(like="y:").between(0.002, 0.998).all()
    assert not fit.omitted_paths(50).index.str.contains(r":.*~|~~.*:").any()


def test_a_missing_mediator_leaves_the_slopes_right():
    """It is missing where the outcome is high, which biases the complete rows."""
    data = rows().assign(m=lambda d: d["m"].mask(d["y"] > 5.5))
    fit, whole = bs.fit(SECOND_STAGE, data, seed=1), regression(rows(), "y", "m", "m*w", "x", "w")[0]
    for label, slope in zip("abdc", [*regression(rows(), "m", "x")[0], *whole], strict=False):
        assert abs(fit.draws(label).mean() - slope) < 1.5 * fit.draws(label).std()
    assert regression(data.dropna(), "m", "x")[0][0] < fit.draws("a").mean() - 3 * fit.draws("a").std()
    assert "integrated out" in " ".join(fit.model.notes)
    assert fit.measures().ppp > 0.05


def test_beside_an_ordinal_outcome_a_missing_part_is_integrated_out_too():
    data = rows(200).assign(m=lambda d: d["m"].mask(d["x"] > 1), y=lambda d: np.digitize(d["y"], [4, 6]))
    assert "integrated out" in " ".join(bs.Model(SECOND_STAGE, data, ordered="y").notes)


def test_the_origin_of_a_moderator_changes_nothing():
    fit = bs.fit(SECOND_STAGE, rows().eval("w = w + 2000"), seed=1)
    for result in (lambda f: f.effects("x", "y"), lambda f: f.r_squared(), lambda f: f.measures().table):
        np.testing.assert_allclose(result(fit)["mean"], result(moderated())["mean"], atol=0.005)


def test_published_moments_give_the_results_of_the_rows():
    data = rows().assign(**{"m:w": rows()["m"] * rows()["w"]})
    fit = bs.fit(SECOND_STAGE, sample_cov=data.cov(), n=len(data), seed=1)
    assert fit.r_squared().at["y", "mean"] == pytest.approx(moderated().r_squared().at["y", "mean"], abs=0.002)
    assert fit.measures().ppp == pytest.approx(moderated().measures().ppp, abs=0.1)
    assert "unknown" in fit.effects("x", "y").at["y~x: total", "moderators"]
    assert fit.effects("x", "y", at={"w": 4}).at["y~x: indirect", "mean"] == pytest.approx(0.73, abs=0.05)


def test_a_model_with_a_product_compares_with_one_without():
    plain = bs.fit("m ~ x\ny ~ m + w + x", rows(), seed=1)
    gain = regression(rows(), "y", "m", "w", "x")[1] - regression(rows(), "y", "m", "w", "x", "m*w")[1]
    table = bs.compare(product=moderated(), plain=plain)
    assert abs(table.at["plain", "elpd_diff"]) == pytest.approx(gain / 2 - 1, abs=2)


def test_two_levels_multiply_whole_values():
    text = "level: 1\nm ~ x\ny ~ m + w + m:w\nlevel: 2\nm ~ 2*1\ny ~ m"
    data = bs.Model(text, cluster="c").simulate(2000, seed=1)
    fit = bs.fit(text, data, cluster="c", seed=1)
    within = data.assign(p=data["m"] * data["w"]).pipe(lambda d: d - d.groupby("c").transform("mean"))
    np.testing.assert_allclose(regression(within, "y", "m", "w", "p")[0], 0.3, atol=0.1)
    assert fit.measures().ppp > 0.01
    assert fit.measures().df == 3  # m~w, y~x and the fixed mean
    assert fit.r_squared().at["y[1]", "mean"] == pytest.approx(1 - 0.9 / within["y"].var(), abs=0.06)


@pytest.mark.slow
def test_a_product_predicts_an_ordinal_item():
    data = rows(800).assign(y=lambda d: np.digitize(d["y"], [4, 5.5, 7]))
    fit = bs.fit(SECOND_STAGE, data, ordered="y", seed=1)
    assert fit.measures().ppp > 0.05
    assert fit.r_squared().at["y", "mean"] == pytest.approx(1 - 1 / rows(800)["y"].var(), abs=0.03)


@pytest.mark.parametrize(
    ("text", "options", "mention"),
    [
        ("m ~ x + y:w\ny ~ m", {}, "loop"),
        (SECOND_STAGE + "m ~~ m:w", {}, "bias"),
        (SECOND_STAGE + "m:w ~~ m:w", {"ordered": "m"}, "only as a predictor"),
    ],
)
def test_what_cannot_be_right_is_refused(text, options, mention):
    data = rows(200).assign(m=lambda d: d["m"].round().clip(2, 4), c=np.arange(200) // 5)
    with pytest.raises(bs.BayesSEMError, match=mention):
        bs.fit(text, data, seed=1, **options)
