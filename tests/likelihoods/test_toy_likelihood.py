"""A likelihood that the package has never seen gets a fit and the results that follow from what it gives."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.optimize import minimize

import bayessem as bs
from bayessem.likelihoods import choice
from bayessem.likelihoods.interface import Likelihood


class RobustRegression(Likelihood):
    """`y ~ x` with Student t residuals."""

    title = "a robust regression"

    @staticmethod
    def applies(table, sample):
        return table.blocks[0].observed == ("y",)

    def describe(self):
        return ["The residuals follow a Student t distribution with 4 degrees of freedom."]

    @property
    def rows(self):
        return [self.table.find(name) for name in ("y~1", "y~x", "y~~y")]

    def add_nodes(self, parameters, layout, cases, latent_scores):
        (intercept, slope, variance), (x, y) = parameters.vector(self.rows), cases.take(["x", "y"]).T
        pm.StudentT("observed", nu=4, mu=intercept + slope * x, sigma=variance**0.5, observed=y)

    def distribution(self, cases, values):
        intercept, slope, variance = values[self.rows, :, None]
        return stats.t(4, intercept + slope * cases.take(["x"])[:, 0], np.sqrt(variance))

    def casewise(self, layout, cases, values):
        return self.distribution(cases, values).logpdf(cases.take(["y"])[:, 0])

    def simulate(self, layout, cases, values, rng):
        return {
            "x": np.tile(cases.take(["x"]).T, (values.shape[1], 1)),
            "y": self.distribution(cases, values).rvs(None, rng),
        }


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=150)}).assign(y=lambda own: 1 + 0.5 * own["x"] + rng.standard_t(4, 150))
    rows.loc[0] = 3, -25  # which would turn a normal regression's slope round
    return rows


@pytest.fixture(scope="module")
def fit(rows):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(choice, "LIKELIHOODS", [RobustRegression, *choice.LIKELIHOODS])
        yield bs.fit("y ~ b*x", rows, seed=1)


def test_it_is_fitted_and_cross_validated(fit, rows):
    best = minimize(lambda p: -stats.t.logpdf(rows["y"], 4, p[0] + p[1] * rows["x"], np.exp(p[2])).sum(), np.zeros(3))
    assert fit.converged
    assert set(fit.summary()["status"]) == {"unassessed"}
    assert fit.draws("b").mean() == pytest.approx(best.x[1], abs=0.02)
    assert fit.draws("b").std() == pytest.approx(best.hess_inv[1, 1] ** 0.5, rel=0.15)
    assert fit.loo().elpd == pytest.approx(-best.fun - 3, abs=1)


def test_it_gets_predictive_checks_and_a_report(fit, tmp_path):
    check = fit.predictive_check()
    assert 0.02 < check.at["y: mean", "p"] < 0.98
    assert check.at["y: kurtosis", "mean"] > 1  # that of normal replicates is 0
    assert fit.simulate(seed=1).shape == (150, 2)
    report = fit.report(tmp_path / "report.html")
    assert "Student t" in report.methods
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(text in page for text in ("elpd", "Posterior predictive check", "Identification was not assessed"))
    assert "is identified" not in page


def test_its_priors_and_posteriors_are_plotted_as_unassessed(fit):
    assert [panel.get_title() for panel in fit.plot_identification().axes] == ["unassessed"] * 3


@pytest.mark.parametrize("name", ["measures", "residuals", "omitted_paths", "diagnose", "bounds", "plot_ridge"])
def test_the_rest_is_refused_by_name(fit, name):
    with pytest.raises(bs.BayesSEMError, match=rf"{name}\(\) needs .* for a robust regression"):
        getattr(fit, name)(*["b"] * (name == "bounds"))
