"""Faults in results that users of other programs have met."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from designs import MODELS, fitted
from helpers import data, short_fit

import bayessem as bs

TABLES = ("summary", "r_squared", "reliability", "residuals", "predictive_check", "effective_prior", "sensitivity")


def test_a_model_with_negative_degrees_of_freedom_has_every_result(tmp_path):
    fit = fitted("negative_df")
    assert fit.model.identify().counts.degrees_of_freedom < 0
    for frame in (*(getattr(fit, name)() for name in TABLES), fit.summary(standardized=True)):
        assert len(frame)
        assert np.isfinite(frame["mean"]).all()
    for figure in (fit.plot_ridge(), fit.plot_identification(), fit.plot_predictive(), fit.plot_predictive(prior=True)):
        figure.savefig(tmp_path / "figure.png", dpi=30)
    assert np.isfinite([fit.loo().elpd, fit.measures().ppp]).all()
    fit.report(tmp_path / "report.html")
    assert "The model is not identified" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("ci_kind", ["eti", "hdi"])
@pytest.mark.parametrize("standardized", [False, True])
def test_an_interval_has_one_answer_by_every_route(ci_kind, standardized):
    fit, ends = fitted("mediation"), ["lower", "upper"]
    defined = fit.summary(0.99, ci_kind, standardized=standardized).loc["ab", ends].tolist()
    effects = fit.effects(standardized=standardized, ci_prob=0.99, ci_kind=ci_kind)
    assert effects.loc["textual~ageyr: indirect", ends].tolist() == pytest.approx(defined)
    inside = fit.probability(f"{defined[0]} <= a*b <= {defined[1]}", standardized=standardized)
    assert inside == pytest.approx(0.99, abs=1e-3)
    if ci_kind == "eti":
        assert np.quantile(fit.draws("ab", standardized=standardized), [0.005, 0.995]) == pytest.approx(defined)


@pytest.mark.parametrize(
    ("name", "reason"), [("binary", "ordinal"), ("saturated", "saturated"), ("negative_df", "saturated")]
)
def test_rmsea_is_valid_or_gives_its_reason(name, reason):
    measures = fitted(name).measures()
    assert measures.table.loc[["brmsea", "bcfi", "btli"]].isna().all(axis=None)
    assert reason in measures.reasons["brmsea"]
    assert "Undefined: BRMSEA, BCFI, BTLI" in str(measures)
    assert 0.3 < measures.ppp < 0.7
    assert measures.table.at["srmr", "mean"] < 0.06


def test_an_unidentified_model_keeps_the_degrees_of_freedom_of_its_rank():
    measures = fitted("no_scale").measures()
    scaled = bs.fit("f =~ x4 + x5 + x6 + x1", data("holzinger"), seed=1).measures()
    assert measures.df == scaled.df == 2
    np.testing.assert_allclose(measures.table["mean"], scaled.table["mean"], atol=0.01)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["mediation", "binary"])
def test_a_model_does_not_differ_from_itself(name):
    table = bs.compare(fitted(name), fitted(name))
    assert (table[["elpd_diff", "dse"]] == 0).all(axis=None)
    assert table["weight"].tolist() == pytest.approx([0.5, 0.5])


def test_casewise_terms_add_up_with_incomplete_covariates():
    fit = fitted("groups_missing")
    terms = fit.add_groups("log_likelihood")["log_likelihood"]["observed"]
    for draw in (0, 31):
        values = {name: fit.draws(name)[1, draw] for name in fit.summary().index}
        assert terms[1, draw].sum() == pytest.approx(fit.model.loglik(values))


def test_the_p_value_with_missing_values_is_small_only_under_a_wrong_model():
    right, wrong = "f =~ a + b + c\ng =~ d + e + h", "f =~ a + b + c + d + e + h"
    found = {right: [], wrong: []}
    for seed in range(5):
        rows = bs.Model(right).simulate(400, {"f~~g": 0.6}, seed=seed)
        rows = rows.assign(b=rows["b"].mask(rows["a"] > 0), e=rows["e"].mask(rows["d"] < 0))  # at random, given a and d
        for text, values in found.items():
            values.append(short_fit(bs.Model(text, rows), 90).measures().ppp)
    assert max(found[wrong]) < 0.02
    assert 0.25 < np.mean(found[right]) < 0.75


def test_ordinal_answers_that_are_missing_at_random_are_no_misfit():
    text, items = "f =~ a + b + c + d + e", list("abcde")
    found = []
    for extra in ("", "\nc ~~ 0.7*d"):
        rows = bs.Model(text + extra).simulate(800, seed=1)
        rows[items] = np.searchsorted([-1, 0, 1.2], rows[items])
        rows["b"] = rows["b"].mask(rows["a"] >= 2)
        found.append(short_fit(bs.Model(text, rows, ordered=True), 100))
    right, wrong = found
    assert wrong.measures().ppp < 0.02 < 0.15 < right.measures().ppp
    assert right.residuals()["mean"].abs().max() < 0.1
    assert wrong.omitted_paths().index[0] == "c~~d"


def test_prior_draws_do_not_depend_on_the_outcomes():
    priors = {"regressions": "normal(1, 0.5)", "intercepts": "normal(2, 1)", "sds": "lognormal(0, 0.3)"}
    rows = data("holzinger").eval("x1 = x1 - x1.mean()")
    for outcome in (rows["x4"], 3 * rows["x5"] - 20):
        fit = short_fit(bs.Model("y ~ x1", rows.assign(y=outcome), priors=priors), 1000)
        prior = fit.effective_prior().loc[["y~x1", "y~1"], ["mean", "sd"]]
        np.testing.assert_allclose(prior, [[1, 0.5], [2, 1]], atol=0.1)
        assert fit.predictive_check(prior=True).loc["y: mean", ["mean", "sd"]].tolist() == pytest.approx(
            [2, 1], abs=0.25
        )


@pytest.mark.parametrize("name", ["groups_missing", "binary"])
@pytest.mark.slow
def test_results_change_no_estimate_and_follow_from_the_seed(name):
    one, other = (short_fit(MODELS[name](), 60) for _ in range(2))
    before = one.summary()
    first = one.report()
    other.loo(), other.predictive_check(prior=True), other.scores()
    assert other.report().html == first.html
    pd.testing.assert_frame_equal(one.summary(), before)
    with warnings.catch_warnings(action="ignore"):
        assert pickle.loads(pickle.dumps(one)).measures().ppp == one.measures().ppp
