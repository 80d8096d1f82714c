"""Cross-validation, comparison and the invariance ladder."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from designs import fitted
from helpers import ABILITIES, data, short_fit, with_missing
from scipy import stats

import bayessem as bs
from bayessem.posterior.casewise import groups as row_groups
from bayessem.posterior.psis import smoothed

UNCONVERGED = pytest.mark.filterwarnings("ignore::bayessem.BayesSEMWarning")


def test_smoothing_bears_ratios_that_have_no_tail():
    ratios = np.vstack([np.zeros(200), np.random.default_rng(0).normal(size=200)])
    log_weights, k = smoothed(ratios)
    np.testing.assert_allclose(np.exp(log_weights[0]), 1 / 200)
    assert list(k) == [0, pytest.approx(array_stats.psislw(-ratios[1])[1])]
    assert log_weights[1, ratios[1].argmax()] == log_weights[1].max()  # truncation ties the largest


def test_loo_is_arvizs_of_the_log_likelihood_group():
    fit = bs.fit("f =~ x1 + x2 + x3", data("holzinger").head(60).set_index("id"), seed=1)
    ours, theirs = fit.loo(), az.loo(fit.add_groups("log_likelihood"), pointwise=True)
    assert isinstance(ours, type(theirs))
    assert [ours.elpd, ours.se, ours.p] == pytest.approx([theirs.elpd, theirs.se, theirs.p], abs=0.02)
    assert ours.elpd_i.coords.equals(theirs.elpd_i.coords)


def test_loo_is_the_closed_form_of_a_normal_mean():
    y = np.random.default_rng(0).normal(size=20)
    fit = bs.fit("y ~~ 1*y\ny ~ m*1", pd.DataFrame({"y": y}), priors={"m": "normal(0, 1)"}, draws=4000, seed=1)
    np.testing.assert_allclose(fit.loo().elpd_i, stats.norm((y.sum() - y) / 20, np.sqrt(1.05)).logpdf(y), atol=0.02)


@pytest.mark.parametrize("name", ["binary", "ordinal_groups_missing", "ordinal_mixed"])
def test_ordinal_terms_add_up_to_each_draws_likelihood(name):
    validation = fitted(name).analysis.validation
    exact = [fitted(name).analysis.likelihood.total(draw) for draw in validation.posterior.flat.T[:60:6]]
    np.testing.assert_allclose(validation.totals.ravel()[:60:6], exact, atol=0.3)


@pytest.mark.parametrize("name", ["groups_missing", "levels_missing"])
def test_terms_do_not_depend_on_how_the_cases_are_split(name, monkeypatch):
    fit = fitted(name)
    whole = row_groups.log_likelihood_group(fit.analysis.posterior, fit.analysis.likelihood)
    monkeypatch.setattr(row_groups, "_TERMS_AT_ONCE", 2000)
    np.testing.assert_allclose(
        row_groups.log_likelihood_group(fit.analysis.posterior, fit.analysis.likelihood)["observed"], whole["observed"]
    )


def test_loo_has_a_term_for_each_cluster_and_none_for_moments():
    assert fitted("levels_missing").loo().elpd_i["cluster"].size == 40
    with pytest.raises(bs.BayesSEMError, match=r"loo\(\).*no cases"):
        fitted("moments").loo()
    with pytest.raises(bs.BayesSEMError, match="100 or more draws"):
        short_fit(fitted("saturated").model).loo()


def test_cases_are_paired_across_groups_and_orders():
    rows = data("holzinger").round({"x4": 0})
    plain, grouped = (
        bs.fit("x4 ~ x1", rows, seed=1),
        bs.fit("x4 ~ x5", rows.sample(frac=1, random_state=0), group="sex", seed=1),
    )
    table = bs.compare(plain=plain, grouped=grouped)
    gains = plain.loo().elpd_i - grouped.loo().elpd_i  # xarray pairs them by label
    assert list(table.index) == ["grouped", "plain"]
    assert table.loc["plain", ["elpd_diff", "dse"]].tolist() == pytest.approx(
        [gains.sum().item(), np.sqrt(301 * gains.var().item())]
    )
    assert table.at["plain", "elpd"] == plain.loo().elpd
    assert list(bs.compare([plain, grouped]).index) == list(bs.compare(plain, grouped).index) == ["model 2", "model 1"]


@UNCONVERGED
@pytest.mark.slow
def test_large_clusters_get_weights():
    rows = bs.Model("level: 1\ny ~ x\nlevel: 2\ny ~~ y", cluster="c").simulate(8000, cluster_size=800, seed=1)
    fits = [bs.fit(f"level: 1\ny ~ {x}\nlevel: 2\ny ~~ y", rows, cluster="c", draws=50, seed=1) for x in ("x", "0*x")]
    assert bs.compare(fits).at["model 1", "weight"] == pytest.approx(1, abs=0.01)


@UNCONVERGED
@pytest.mark.parametrize(
    ("text", "change", "options", "words"),
    [
        ("x4 ~ x1", lambda rows: rows.head(300), {}, "301 rows and the other 300"),
        ("x4 ~ x1", lambda rows: rows.eval("x4 = 2 * x4"), {}, "values differ"),
        ("x4 + x5 ~ x1", lambda rows: rows, {}, "only one models x5"),
        ("x4 ~ x1", lambda rows: with_missing(rows, ["x1"]), {}, "only one models x1"),
        ("x4 ~ x1", lambda rows: rows.eval("x4 = x4 // 3"), {"ordered": "x4"}, "as ordinal"),
        ("level: 1\nx4 ~ x1\nlevel: 2\nx4 ~~ x4", lambda rows: rows, {"cluster": "agemo"}, "whole clusters"),
    ],
)
def test_fits_to_different_data_are_refused(text, change, options, words):
    other = short_fit(bs.Model(text, change(data("holzinger")), **options))
    with pytest.raises(bs.BayesSEMError, match=f"different data.*{words}"):
        bs.compare(fitted("saturated"), other)


def test_compare_takes_only_fits_and_warns_of_unconverged_ones():
    fit = fitted("saturated")
    with pytest.raises(bs.BayesSEMError, match="two or more"):
        bs.compare(fit)
    with pytest.raises(bs.BayesSEMError, match="is a Model"):
        bs.compare(fit, fit.model)
    with pytest.warns(bs.BayesSEMWarning, match="short did not converge"):
        bs.compare(whole=fit, short=short_fit(fit.model, 50))


def test_the_textbook_ladder_fails_at_the_intercepts():
    ladder = bs.invariance(ABILITIES, data("holzinger"), group="school", seed=1)
    assert ladder.level == "metric"
    assert ladder.table["df"].tolist() == [48, 54, 60]
    np.testing.assert_allclose(ladder.table["cfi"], [0.923, 0.921, 0.882], atol=0.005)  # lavaan's CFIs
    assert "against scalar invariance" in ladder.verdict
    assert "x3~1" in ladder.verdict
    assert "x7~1" in str(ladder)


@UNCONVERGED
def test_a_ladder_of_published_covariances_stops_at_the_loadings():
    parts = dict(list(data("holzinger").groupby("school")[["x4", "x5", "x6"]]))
    moments = {"sample_cov": {k: v.cov() for k, v in parts.items()}, "n": {k: len(v) for k, v in parts.items()}}
    ladder = bs.invariance("f =~ x4 + x5 + x6", draws=200, seed=1, **moments)
    assert list(ladder.fits) == ["configural", "metric"]
    assert ladder.table.at["metric", "cfi_diff"] == pytest.approx(ladder.table.at["metric", "cfi"] - 1)
    assert "no cases" in str(ladder)


@UNCONVERGED
@pytest.mark.parametrize(("shift", "level"), [(0.0, "scalar"), (1.5, "metric")])
@pytest.mark.slow
def test_an_ordinal_ladder_finds_a_shifted_item(shift, level):
    text, items = "f =~ a + b + c + d", list("abcd")
    rows = bs.Model(text).simulate(600, seed=1).assign(arm=np.arange(600) % 2)
    rows["d"] += shift * rows["arm"]
    rows[items] = np.searchsorted([-0.9, 0.2, 1.3], rows[items])
    ladder = bs.invariance(text, rows, "arm", ordered=True, draws=60, chains=2, seed=1)
    assert ladder.level == level
    assert all(fit.model.identify().identified for fit in ladder.fits.values())


@pytest.mark.parametrize(
    ("options", "words"), [({}, "group="), ({"group": "school", "group_equal": "loadings"}, "Leave out group_equal")]
)
def test_a_ladder_needs_groups_and_sets_its_own_equalities(options, words):
    with pytest.raises(bs.BayesSEMError, match=words):
        bs.invariance(ABILITIES, data("holzinger"), **options)
