import json
import re

import numpy as np
import pytest
from helpers import data, short_fit, with_missing
from scipy import stats
from scipy.special import softmax

import bayessem as bs
from bayessem.api.model import model_from
from bayessem.posterior.relabelling import relabelled
from bayessem.sampling.parameterization import Transform
from bayessem.sampling.sampler import Sampler
from bayessem.studies.prior_draws import prior_draws

QUICK = {"seed": 1, "draws": 200, "chains": 2, "cores": 1}
SMALL = QUICK | {"model": "y ~ x", "priors": {"sds": "gamma(2, 2)"}, "n": 3, "replications": 100}


@pytest.fixture(scope="module")
def right():
    return bs.calibrate(**SMALL)


@pytest.mark.slow
def test_the_sampler_is_calibrated(right):
    assert right.passed
    assert right.ranks.shape == (100, 4)
    assert str(right).startswith("No sign of miscalibration")
    assert json.loads(json.dumps(right.to_dict(), allow_nan=False))["fits"] == 100


@pytest.mark.slow
def test_a_dropped_jacobian_is_caught(monkeypatch):
    ranged = Transform._bounded

    def without_jacobian(walk, *arguments):
        before, value = walk.log_jacobian, ranged(walk, *arguments)
        walk.log_jacobian = before
        return value

    monkeypatch.setattr(Transform, "_bounded", without_jacobian)
    result = bs.calibrate(**SMALL)
    assert not result.passed
    assert result.summary().at["y~~y", "mean_rank"] > 0.55  # the SD comes out too small
    assert re.match("Not calibrated: the ranks of .*y~~y", str(result))


def test_a_sampler_that_ignores_the_data_is_caught_by_the_log_likelihood(monkeypatch):
    monkeypatch.setattr("bayessem.likelihoods.interface.Likelihood.kernel_parts", lambda *_: [])
    p_values = bs.calibrate(**SMALL | {"replications": 30}).summary()["p_adjusted"]
    assert list(p_values.index[p_values < 0.01]) == ["log-likelihood"]


def test_the_truths_signs_are_turned_as_the_draws_are():
    """Unturned, half of the true loadings would lie outside their intervals."""
    priors = {"sds": "gamma(8, 16)", "loadings": "normal(0, 1)"}
    result = bs.calibrate("f =~ a + b + c", 50, 25, std_lv=True, priors=priors, **QUICK)
    assert result.passed
    assert result.summary().loc[["f=~a", "f=~b", "f=~c"], "coverage"].mean() > 0.85


def test_the_plot_shows_the_least_uniform_first(right):
    figure = right.plot()
    assert [panel.get_title().split("\n")[0] for panel in figure.axes] == list(
        right.summary()["p_value"].sort_values(kind="stable").index
    )
    assert all(panel.lines for panel in figure.axes)
    with pytest.raises(bs.BayesSEMError, match="not among"):
        right.plot("z")


def test_data_that_a_model_refuses_are_drawn_again_and_counted():
    result = bs.calibrate("y ~ x", 4, 4, ordered={"y": [0, 1]}, **QUICK | {"draws": 20})
    assert len(result.ranks) == 4
    assert result.to_dict()["redrawn"] > 0
    assert "Drew again" in str(result)


@pytest.mark.parametrize(
    "source",
    [
        {"data": with_missing(data("holzinger"), ["x2"])},
        {"sample_cov": data("holzinger")[["x1", "x2"]].cov(), "n": 301},
    ],
    ids=["gaps in a covariate", "no means"],
)
def test_the_calibrated_model_is_that_of_the_simulated_rows(source):
    result = bs.calibrate(bs.Model("x1 ~ x2", **source), replications=2, **QUICK)
    assert list(result.ranks) == ["x1~x2", "x1~~x1", "x1~1", "log-likelihood"]
    assert list(result.fits["n"]) == [301, 301]


def test_lkj_draws_have_their_known_margin():
    spec = bs.Model("a ~~ b + c + d; b ~~ c + d; c ~~ d", priors={"correlations": "lkj(0.7)"}).record.spec
    values = prior_draws(spec, 5000, np.random.default_rng(1))
    for row, _ in spec.table.of_kind("covariances"):
        assert stats.kstest(spec.table.correlation(row, values), stats.beta(1.7, 1.7, -1, 2).cdf).pvalue > 0.001


PRIORS = {
    "an incomplete pattern": bs.Model("a ~~ b + d; c ~~ b + d", priors={"correlations": "lkj(2)"}),
    "families and bounds": bs.Model(
        "y ~ p*a + q*b + r*c + s*d + t*e + u*f + v*g; z ~ y; y ~~ z; p > q",
        priors={
            "p": "student_t(5, 1, 2)",
            "q": "logistic(1, 2)",
            "r": "lognormal(0.3, 0.5)",
            "s": "uniform(-1, 3)",
            "t": "double_exponential(1, 2) T[0,]",
            "u": "beta(2, 5)",
            "v": "exponential(3)",
            "y~~y": "gamma(3, 2)[prec]",
            "z~~z": "inv_gamma(4, 3)[var]",
            "y~~z": "beta(5, 2)",
        },
    ),
    "origins and moderators": bs.Model("x1 ~ ageyr + x2 + ageyr:x2; x3 ~ x1", data("holzinger")),
    "thresholds and groups": bs.Model(
        "f =~ a + b + c", ordered=True, group="g", group_equal="loadings", wiggle="thresholds", std_lv=True
    ),
}


@pytest.mark.parametrize("model", PRIORS.values(), ids=PRIORS)
def test_exact_prior_draws_agree_with_the_samplers(model):
    spec = model.record.spec
    sampled = relabelled(spec, Sampler(spec, None, lambda _: [], draws=2000, chains=4, seed=1).run().values).values
    exact = relabelled(spec, prior_draws(spec, 40_000, np.random.default_rng(1)), like=sampled).values
    for row in spec.table.independent:
        quantiles = np.quantile(exact[row], [0.1, 0.5, 0.9])
        shares = (sampled[row].reshape(-1, 1) < quantiles).mean(axis=0)
        np.testing.assert_allclose(shares, [0.1, 0.5, 0.9], atol=0.04, err_msg=spec.table.parameters[row].name)


def test_a_prior_that_cannot_be_drawn_is_refused():
    with pytest.raises(bs.BayesSEMError, match="cannot be drawn exactly"):
        bs.calibrate("a ~~ b; b ~~ c", priors={"correlations": "lkj(0.5)"})
    with pytest.raises(bs.BayesSEMError, match="Almost no draw"):
        bs.calibrate("y ~ b*x; b > 7", priors={"b": "normal(0, 1)"})


def exact_loop_gains(rows, count=20_000):
    """Return draws of a*b with their weights, by importance sampling from the reduced form's flat-prior posterior."""
    rng = np.random.default_rng(0)
    x, y = np.column_stack([np.ones(len(rows)), rows["x1"], rows["x2"]]), rows[["y1", "y2"]].to_numpy()
    best = np.linalg.lstsq(x, y)[0]
    covs = stats.invwishart.rvs(len(rows) - 3, (y - x @ best).T @ (y - x @ best), count, rng)
    noise = np.linalg.cholesky(np.linalg.inv(x.T @ x)) @ rng.normal(size=(count, 3, 2)) @ np.linalg.cholesky(covs).mT
    slopes = best + noise
    a, b = slopes[:, 2, 0] / slopes[:, 2, 1], slopes[:, 1, 1] / slopes[:, 1, 0]
    systems = np.moveaxis([[np.ones(count), -a], [-b, np.ones(count)]], -1, 0)
    variances = np.diagonal(systems @ covs @ systems.mT, axis1=1, axis2=2)
    squares = a**2 + b**2 + ((systems @ slopes.mT) ** 2).sum(axis=(1, 2))
    log_prior = -squares / (2 * 2.5**2) - (variances / (2 * 1.5**2) + np.log(variances)).sum(axis=1)
    log_jacobian = np.log(np.abs((1 - a * b) ** 5 / (slopes[:, 2, 1] * slopes[:, 1, 0])))
    return a * b, softmax(log_prior + log_jacobian + 1.5 * np.linalg.slogdet(covs)[1])


@pytest.mark.parametrize(
    "values",
    [
        [6.15, -4.03, 1.98, 2.62, -1.07, 0.74, 3.95, -2.68, 4.34],
        [2.17, -3.2, 1.8, 0.1, 0.04, 0.01, 0.46, -1.1, 3.8],
        [0.2, 1.27, 9.21, -4.33, -0.16, 5.16, 0.4, -0.23, 1.05],
        [0.98, 1.7, 1.37, -0.22, -0.1, 1.62, 0.02, 2.54, -1.08],
    ],
)
def test_a_feedback_loops_mass_is_found_beyond_infinity_and_beyond_a_gain_of_one(values):
    """Calibration met such data sets, whose main mode no climb from small paths reaches."""
    model = bs.Model("y1 ~ a*y2 + x1; y2 ~ b*y1 + x2; y1 ~~ y2")
    names = ["a", "y1~x1", "b", "y2~x2", "y1~~y2", "y1~~y1", "y2~~y2", "y1~1", "y2~1"]
    rows = model.simulate(100, dict(zip(names, values, strict=True)), seed=1)
    gains, weights = exact_loop_gains(rows)
    drawn = short_fit(model_from(model.record.with_data(rows, frozen=True)), 1000).draws("a*b")
    assert (drawn > 1).mean() == pytest.approx(weights @ (gains > 1), abs=0.15)


def test_the_default_keeps_an_ordinal_items_loading_in_bounds():
    def priors(**options):
        return bs.Model("f =~ a + b + c", ordered=["a", "b"], **options).parameters.set_index("name")["prior"]

    assert list(priors(std_lv=True)[["f=~b", "f=~c"]]) == ["normal(0, 1.5)", "normal(0, 2.5)"]
    assert priors()["f=~b"] == "normal(0, 1.5) on the scale of f"
