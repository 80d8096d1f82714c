"""Outcomes that are not normal, at two levels."""

import numpy as np
import pandas as pd
import pytest
from families import CLUSTERED_MODELS, clustered_model
from helpers import short_fit
from scipy.integrate import quad
from scipy.special import expit
from scipy.stats import norm, poisson

import bayessem as bs

LOGIT = {"ordered": ["y"], "link": "logit", "cluster": "j"}
REGRESSION = "level: 1\ny ~ b*x\nlevel: 2\ny ~~ v*y"
ITEMS = "level: 1\nf =~ a + b + c\nlevel: 2\n"


def unsorted_clusters(outcome):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"j": rng.integers(12, size=70), "x": rng.normal(size=70)})
    return rows.assign(y=outcome(rng, 0.5 * rows["x"] + rng.normal(size=12)[rows["j"]]))


def by_quadrature(rows, probability, sd):
    def cluster(own):
        return quad(lambda u: probability(own["y"], 0.4 * own["x"] + u).prod() * norm.pdf(u, 0, sd), -9, 9, epsabs=0)[0]

    return sum(np.log(cluster(own)) for _, own in rows.groupby("j"))


def test_a_logistic_random_intercept_is_integrated_out_of_each_cluster():
    rows = unsorted_clusters(lambda rng, predictor: (rng.logistic(predictor) > 0).astype(int))
    expected = by_quadrature(rows, lambda y, predictor: expit((2 * y - 1) * (predictor - 0.3)), 1.2)
    found = bs.Model(REGRESSION, rows, **LOGIT).loglik({"b": 0.4, "v": 1.44, "y|t1[1]": 0.3})
    assert found == pytest.approx(expected, abs=1e-4)


def test_so_is_that_of_a_count():
    rows = unsorted_clusters(lambda rng, predictor: rng.poisson(np.exp(predictor)))
    expected = by_quadrature(rows, lambda y, predictor: poisson.pmf(y, np.exp(predictor + 0.2)), 0.9)
    model = bs.Model(REGRESSION, rows, family={"y": "poisson"}, cluster="j")
    assert model.loglik({"b": 0.4, "v": 0.81, "y~1[2]": 0.2}) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("text", "options", "deficiency"),
    [
        (REGRESSION, LOGIT, 0),
        (REGRESSION + "\ny ~ 1", LOGIT, 1),  # the threshold already stands for the intercept
        ("level: 1\ny ~ x\ny ~~ NA*y\nlevel: 2\ny ~~ y", {"ordered": ["y"], "cluster": "j"}, 1),
        ('level: 1\ny ~ rv("s")*x\nlevel: 2\ny ~~ s', LOGIT, 0),
        ('level: 1\ny ~ rv("s")*x\ny ~~ NA*y\nlevel: 2\ny ~~ s', {"ordered": ["y"], "cluster": "j"}, 1),
        (ITEMS + "g =~ a + b + c", {"ordered": True, "cluster": "j"}, 0),
        (ITEMS + "g =~ a + b", {"ordered": True, "cluster": "j"}, 1),
        (REGRESSION, {"family": {"y": "negative_binomial"}, "cluster": "j"}, 0),
    ],
)
def test_verdicts(text, options, deficiency):
    assert bs.Model(text, **options).identify().deficiency == deficiency


def test_a_threshold_is_refused_above_its_outcomes_level():
    with pytest.raises(bs.BayesSEMError, match="at the lowest level of y"):
        bs.Model(REGRESSION + "\ny | t1", **LOGIT)


def test_the_priors_follow_the_origin_of_a_covariate_of_the_clusters():
    rows = unsorted_clusters(lambda rng, predictor: (rng.logistic(predictor) > 0).astype(int))
    text = "level: 1\ny ~ x\nlevel: 2\ny ~ w"
    fits = [bs.fit(text, rows.assign(w=rows["j"] + origin), seed=1, **LOGIT) for origin in (0, 2000)]
    first, second = (fit.summary().loc["y~w[2]"] for fit in fits)
    assert [second["mean"], second["sd"]] == pytest.approx([first["mean"], first["sd"]], abs=0.15 * first["sd"])


def test_the_intraclass_correlation_of_a_logit_is_that_of_its_latent_response():
    rows = unsorted_clusters(lambda rng, predictor: (rng.logistic(predictor) > 0).astype(int))
    fit = short_fit(bs.Model("level: 1\ny ~ 0*x\nlevel: 2\ny ~~ v*y", rows, **LOGIT))
    assert fit.icc()["mean"].item() == pytest.approx(np.mean(fit.draws("v") / (fit.draws("v") + np.pi**2 / 3)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The sampler did not converge")
@pytest.mark.parametrize("name", CLUSTERED_MODELS)
def test_every_result(name, tmp_path):
    fit = short_fit(clustered_model(name), draws=50)
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bs.load(tmp_path / "fit.nc").summary(), fit.summary())
    assert "On the link scale, the model had normally distributed random intercepts" in fit.report().html
    assert fit.loo().n_data_points == fit.cluster_effects().index.get_level_values(0).nunique() == 15
    if name == "clustered_items":
        assert len(fit.plausible_values(sets=2).loc[1]) == 60
        assert fit.item_parameters()["mean"].notna().all()
    else:
        assert fit.effects(scale="link").loc["z~x[1]: direct", "scale"] == "log mean of z"
        assert fit.effects().loc["z~x[1]: direct", "scale"] == "mean of z"
