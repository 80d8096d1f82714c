"""What follows a fit of crossed clusters."""

import numpy as np
import pandas as pd
import pytensor
import pytest
from crossed import CROSSED, crossed_model
from helpers import data, short_fit
from scipy.stats import norm

import bayessem as bs

TEXT = "level: 1\n score ~ verbal + female\nlevel: primary\n score ~ poverty\nlevel: secondary\n score ~ selective"
LME4 = {  # estimates and standard errors, by maximum likelihood
    "score~1[secondary]": (5.3624, 0.1637),
    "score~verbal[1]": (1.5244, 0.03392),
    "score~female[1]": (0.11748, 0.06893),
    "score~poverty[primary]": (-0.27686, 0.07226),
    "score~selective[secondary]": (0.689, 0.2523),
    "score~~score[1]": (3.9045, 0.09704),
    "score~~score[primary]": (0.45325, 0.08228),
    "score~~score[secondary]": (0.26041, 0.09374),
}


@pytest.fixture(scope="module")
def fit():
    return bs.fit(TEXT, data("pupils"), cluster=["primary", "secondary"], crossed=True, draws=400, seed=1)


def test_the_posterior_is_near_the_maximum_of_lme4(fit):
    summary, (estimates, errors) = fit.summary().loc[list(LME4)], np.transpose(list(LME4.values()))
    assert fit.model.loglik(dict(zip(LME4, estimates, strict=True))) == pytest.approx(-7247.2799, abs=1e-3)
    assert (np.abs([np.median(fit.draws(name)) for name in LME4] - estimates) < 0.75 * errors).all()
    assert (summary["status"] == "identified").all()


def test_a_saved_fit_has_the_same_effects_of_each_classification(fit, tmp_path):
    effects = fit.cluster_effects(level="secondary")
    assert set(effects.index) == set(data("pupils")["secondary"].astype(str))
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bs.load(tmp_path / "fit.nc").cluster_effects(level=3), effects)
    with pytest.raises(bs.BayesSEMError, match="level must be 'primary' or 'secondary'"):
        fit.cluster_effects(level="school")


@pytest.mark.slow
def test_cross_validation_leaves_out_a_row_and_prefers_the_clusters_to_none(fit):
    assert "Leaving out one row at a time" in str(fit.loo())
    assert fit.loo().n_data_points == 3400
    plain = bs.fit("score ~ verbal + female + poverty + selective", data("pupils"), draws=400, seed=1)
    assert bs.compare(plain=plain, crossed=fit).index[0] == "crossed"


@pytest.mark.parametrize("family", [{}, {"y": "poisson"}])
def test_an_intraclass_correlation_is_that_of_two_rows_that_share_only_that_cluster(family):
    fit = short_fit(crossed_model("level: 1\n y ~~ y\nlevel: person\n y ~~ y\nlevel: item\n y ~~ y", family=family)[0])
    person, item = fit.draws("y~~y[person]"), fit.draws("y~~y[item]")
    if family:  # the moments of a lognormal rate, over its squared mean
        total = np.exp(-fit.draws("y~1[item]") - (person + item) / 2) + np.expm1(person + item)
        person, item = np.expm1(person), np.expm1(item)
    else:
        total = fit.draws("y~~y[1]") + person + item
    assert fit.icc()["mean"].tolist() == pytest.approx([(person / total).mean(), (item / total).mean()])


@pytest.mark.slow
def test_the_pymc_model_sums_the_effects_of_both_classifications():
    text = 'level: 1\n y ~ rv("s")*x\n y ~~ 2*y\nlevel: person\n y ~~ y\nlevel: item\n y ~~ s'
    model, rows = crossed_model(text)
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        graph, rng = model.to_pymc(), np.random.default_rng(0)
        point = {name: value + rng.normal(size=value.shape) / 3 for name, value in graph.initial_point(0).items()}
        density = graph.compile_logp(graph.observed_RVs)(point)
    of_person, of_item = (
        pd.DataFrame(
            point[f"cluster_{name}_scores"], *(graph.coords[f"cluster_{name}{end}"] for end in ("", "_latent"))
        )
        .loc[rows[name].astype(str)]
        .set_axis(rows.index)
        for name in CROSSED["cluster"]
    )
    mean = of_person["y"] + of_item["y"] + of_item["s"] * rows["x"]
    assert density == pytest.approx(norm.logpdf(rows["y"], mean, 2**0.5).sum())
