import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import quad

import bayessem as bs


@pytest.mark.parametrize(("value", "tolerance"), [(0.36, 0.1), (0.25, 0.15), (0.15, 0.8)])
def test_a_slope_with_a_known_variance_has_its_closed_form(value, tolerance, holzinger):
    x, y = (holzinger[name] - holzinger[name].mean() for name in ("x1", "x4"))
    text = "y ~ b*x + 0*1; y ~~ 1*y"
    found = bs.fit(text, x.to_frame("x").assign(y=y), priors={"b": "normal(0, 0.5)"}, seed=1).bayes_factor("b", value)
    precision = x @ x + 4
    exact = stats.norm.logpdf(value, 0, 0.5) - stats.norm.logpdf(value, x @ y / precision, precision**-0.5)
    assert np.log(float(found)) == pytest.approx(exact, abs=tolerance)
    assert abs(np.log(found.bf10) - exact) < 4 * found.error
    assert found.is_extrapolated == (value == 0.15) and found.bf10 * found.bf01 == pytest.approx(1)


@pytest.mark.parametrize(
    ("prior", "density"), [("beta(3, 3)", stats.beta(3, 3, -1, 2)), ("normal(0, 1)", stats.truncnorm(-1, 1))]
)
def test_a_correlation_has_the_ratio_of_the_marginal_likelihoods(prior, density, holzinger):
    rows = stats.zscore(holzinger[["x2", "x8"]].iloc[:60].to_numpy())
    frame = holzinger.iloc[:60].assign(a=rows[:, 0], b=rows[:, 1])
    fit = bs.fit("a ~~ 1*a + r*b; b ~~ 1*b; a + b ~ 0*1", frame, priors={"r": prior}, seed=1)

    def ratio(r):
        logs = [stats.multivariate_normal(cov=[[1, own], [own, 1]]).logpdf(rows).sum() for own in (r, 0)]
        return np.exp(logs[0] - logs[1]) * density.pdf(r)

    assert fit.bayes_factor("r").bf10 == pytest.approx(quad(ratio, -0.95, 0.95)[0], rel=0.1)


@pytest.mark.filterwarnings("ignore::bayessem.BayesSEMWarning")
@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("x4 ~ b*x1 + c*x2", "c", "has a default prior"),
        ("x4 ~ b*x1; b > 0", "b", "cut by b > 0"),
        ("x4 ~ b*x1; d := 2*b", "d", "no prior of its own"),
        ("x4 ~ x1; x5 ~ b*x4 + x1; x4 ~~ x5", "b", "b is unidentified"),
    ],
)
def test_refusals(text, name, message, holzinger):
    with pytest.raises(bs.BayesSEMError, match=message):
        bs.fit(text, holzinger, priors={"b": "normal(0, 1)"}, seed=1, draws=100).bayes_factor(name)


@pytest.mark.slow
def test_a_slope_that_distant_classes_share_has_the_bayes_factor_of_known_groups():
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"x": rng.normal(size=200), "g": np.arange(200) % 2})
    rows["y"] = 12 * rows["g"] + 0.1 * rows["x"] + rng.normal(size=200)
    priors = {"b": "normal(0, 0.5)"}
    mixture = bs.fit("y ~ b*x", rows, classes=2, priors=priors, seed=1).bayes_factor("b")
    known = bs.fit("y ~ b*x + g", rows, priors=priors, seed=1).bayes_factor("b")
    assert mixture.bf10 == pytest.approx(known.bf10, rel=0.2)
