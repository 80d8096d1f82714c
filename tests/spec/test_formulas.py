"""Composites, non-linear equalities, and correlations that are fixed or have a cut prior."""

import numpy as np
import pytest
from helpers import data, fit_unidentified, short_fit
from scipy.stats import kstest, truncnorm, uniform

import bayessem as bs

RELIABILITIES = "textual =~ x4 + a*x5 + b*x6\nx5 ~~ v*x5\nx6 ~~ w*x6\nw == v * b^2 / a^2"
MEDIATION = "x4 ~ a*x1\nx5 ~ b*x4 + x1\n"


def assert_near(fit, expected):
    for name, (estimate, error) in expected.items():
        assert np.median(fit.draws(name)) == pytest.approx(estimate, abs=error / 2), name


def test_equal_reliabilities_agree_with_lavaan():
    fit = bs.fit(RELIABILITIES, data("holzinger"), seed=1)
    assert_near(fit, {"a": (1.106, 0.062), "b": (0.946, 0.053), "v": (0.462, 0.042), "w": (0.337, 0.031)})
    np.testing.assert_allclose(*(fit.draws(f"textual=~{x}", standardized=True) for x in ("x5", "x6")))
    assert fit.measures().df == 1
    errors = fit.diagnose().evidence
    assert errors.at["x6~~x6", "likelihood_se"] == pytest.approx(0.031, rel=0.1)


def test_a_formula_can_identify_a_model_and_keeps_its_mirror_image():
    found = bs.Model("f =~ a*x + b*y\nx ~~ v*x\nv == a^2 / 4", std_lv=True)
    assert found.identify().identified
    assert len(found.record.spec.symmetries) == 1
    assert not bs.Model("f =~ a*x + b*y\nb == a^2", std_lv=True).record.spec.symmetries
    assert bs.Model("f =~ a*x + b*y\nz ~ c*w\nc == a*b", std_lv=True).identify().deficiency == 1


def test_a_variance_that_follows_from_a_formula_stays_positive():
    fit = short_fit(bs.Model("f =~ NA*a*x4 + x5 + x6\nf ~~ 1*f\nx4 ~~ v*x4\nv == 0.5 - a^2", data("holzinger")), 200)
    assert fit.draws("v").min() > 0


def test_a_fixed_correlation_gives_the_closed_form():
    rows = data("holzinger")
    fit = bs.fit(MEDIATION + "x4 ~~ cor(0.3)*x5", rows, seed=1)
    precision = np.linalg.inv(rows[["x4", "x5", "x1"]].cov())
    (mm, my), (_, yy) = np.linalg.inv(precision[:2, :2])
    expected = my / mm - 0.3 / np.sqrt(1 - 0.3**2) * np.sqrt((yy - my**2 / mm) / mm)
    assert fit.draws("b").mean() == pytest.approx(expected, abs=0.005)
    np.testing.assert_allclose(fit.draws("x4~~x5", standardized=True), 0.3)


@pytest.mark.parametrize(
    ("prior", "exact"), [("uniform(0.1, 0.4)", uniform(0.1, 0.3)), ("normal(0.5, 0.5)", truncnorm(-3, 1, 0.5, 0.5))]
)
def test_a_correlation_has_its_cut_prior(prior, exact):
    fit = short_fit(bs.Model("x4 ~~ r*x5", data("holzinger"), priors={"r": prior}), 2000)
    draws = fit.analysis.prior.draws("r / sqrt(`x4~~x4` * `x5~~x5`)")
    assert kstest(draws.ravel(), exact.cdf).statistic < 0.05


def test_a_prior_on_a_confounding_correlation_bounds_the_effect():
    fit = fit_unidentified(MEDIATION + "x4 ~~ r*x5", data("holzinger"), priors={"r": "uniform(0.1, 0.4)"})
    draws = fit.draws("r", standardized=True)
    assert 0.1 <= draws.min() < 0.11 < 0.39 < draws.max() <= 0.4


def test_a_composite_agrees_with_lavaan():
    fit = bs.fit("status <~ x1 + x2 + x3\ntextual =~ x4 + x5 + x6\ntextual + x9 ~ status", data("holzinger"), seed=1)
    assert_near(fit, {"status<~x2": (0.204, 0.136), "status<~x3": (0.270, 0.160), "x9~status": (0.299, 0.046)})
    assert fit.model.parameters.set_index("name").loc["status<~x1", ["op", "value"]].tolist() == ["<~", 1.0]


def test_two_composites_give_the_canonical_correlation():
    rows = bs.datasets.big_five()[["E4", "E3", "A5", "A3"]].dropna()
    fit = bs.fit("c <~ E4 + E3\nd <~ A5 + A3", rows, seed=1)
    cov = rows.cov().to_numpy()
    squares, vectors = np.linalg.eig(
        np.linalg.solve(cov[:2, :2], cov[:2, 2:]) @ np.linalg.solve(cov[2:, 2:], cov[2:, :2])
    )
    first = vectors[:, squares.argmax()]
    assert fit.draws("c~~d", standardized=True).mean() == pytest.approx(squares.max() ** 0.5, abs=0.005)
    assert np.median(fit.draws("c<~E3")) == pytest.approx(first[1] / first[0], abs=0.02)
    assert (fit.measures().df, list(fit.scores())[::4]) == (1, ["c", "d"])


def test_a_composite_that_relates_to_nothing_is_not_identified():
    assert bs.Model("c <~ x1 + x2").identify().unidentified == ["c<~x2"]


@pytest.mark.parametrize(
    ("text", "mention"),
    [
        ("y ~ a*x + b*z\na == a*b", "alone on one side"),
        ("y ~ a*x + b*z + c*w\na == b*c\nb == a^2", "alone on one side"),
        ("y ~ a*x + m*1\na == m^2", "cannot follow from"),
        ("y ~ a*x + b*z + c*w\nc == a + b\na == b^2", "linear equality too"),
        ("y ~ cor(0.3)*x", "correlation of two variables"),
        ("y ~~ cor(1.2)*x", "between -1 and 1"),
        ("y ~~ cor(0.2)*0.3*x", "both a covariance and a correlation"),
        ("c <~ 2*x + z\nc ~ w", "first weight must be 1"),
        ("c <~ x + z\nc ~~ c", "follow from its indicators"),
    ],
)
def test_mistakes_are_refused(text, mention):
    with pytest.raises(bs.BayesSEMError, match=mention):
        bs.Model(text)
