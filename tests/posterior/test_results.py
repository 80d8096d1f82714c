"""Standardized values, R², reliability, effects, intervals and probabilities."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from designs import at_lavaans_estimates, fitted
from helpers import CASES, data, fit_unidentified, name_in, read_json, short_fit

import bayessem as bs


@pytest.mark.parametrize("name", CASES)
def test_standardized_values_are_lavaans(name):
    fit = at_lavaans_estimates(name)
    # lavaan takes a covariate's SD from rows with no outcome too, and beside ordinal items divides by n - 1.
    tolerance = {"missing_mediation": 0.025, "ordinal_probit_regression": 3e-4}.get(name, 1e-4)
    for row in CASES[name]["parameters"]:
        if row["op"] != "~*~" and row["std_all"] is not None and (ours := name_in(fit.model, row)):
            assert fit.draws(ours, standardized=True)[0, 0] == pytest.approx(row["std_all"], abs=tolerance), ours


def test_covariates_are_standardized_in_the_rows_that_were_fitted():
    fit, rows = (
        at_lavaans_estimates("missing_mediation"),
        data("holzinger_missing").dropna(subset=["x5", "x9"], how="all"),
    )
    a, b, residual = (fit.draws(name)[0, 0] for name in ("a", "x5~ageyr", "x5~~x5"))
    expected = a * rows["x1"].std(ddof=0) / np.sqrt((a * rows["x1"] + b * rows["ageyr"]).var(ddof=0) + residual)
    assert fit.draws("a", standardized=True)[0, 0] == pytest.approx(expected)


@pytest.mark.parametrize("name", ["sem_democracy", "sem_mimic", "path_feedback_loop", "growth_covariates"])
def test_r_squared_is_lavaans(name):
    ours = at_lavaans_estimates(name).r_squared()["mean"]
    assert ours.to_dict() == pytest.approx(read_json("measures.json")[name]["r_squared"], abs=1e-4)


def test_the_standardized_summary_has_markers_and_definitions():
    fit = fitted("mediation")
    summary = fit.summary(standardized=True)
    assert list(summary.columns) == list(fit.summary().columns)
    assert set(summary.index) - set(fit.summary().index) == {"visual=~x1", "textual=~x4"}
    product = fit.draws("a", standardized=True) * fit.draws("b", standardized=True)
    assert summary.at["ab", "mean"] == pytest.approx(product.mean())


def test_a_derived_quantity_has_its_own_status():
    fit = fitted("no_scale")
    assert fit.summary().at["f=~x5", "status"] == "unidentified"
    for frame in (fit.summary(standardized=True), fit.r_squared(), fit.reliability()):
        assert set(frame["status"]) == {"identified"}
    ridge = fitted("negative_df")
    assert ridge.summary(standardized=True)["status"][["eta=~Y", "Y~1"]].tolist() == ["unidentified", "identified"]
    assert set(ridge.r_squared()["status"]) == {"unidentified"}


def test_an_effect_through_an_unscaled_factor_is_identified():
    fit = fit_unidentified("f =~ NA*x4 + x5 + x6\nf ~ x1\nx9 ~ f", data("holzinger"))
    status = fit.effects()["status"]
    assert status[["f~x1: total", "x9~f: total", "x9~x1: indirect"]].tolist() == [*["unidentified"] * 2, "identified"]
    assert set(fit.effects(standardized=True)["status"]) == {"identified"}


def test_a_standardized_value_that_the_prior_decides_is_weak():
    rows = data("ozenne_2y_matched").head(300)
    noise = np.random.default_rng(0).normal(size=300)
    design = np.column_stack([np.ones(300), rows])
    fit = bs.fit(
        "f =~ Y + E\nf ~ z", rows.assign(z=noise - design @ np.linalg.lstsq(design, noise)[0]), std_lv=True, seed=1
    )
    assert fit.summary(standardized=True)["status"][["f=~Y", "f~z"]].tolist() == ["weak", "identified"]


def test_effects_follow_every_route():
    text = "x2 ~ a*x1\nx3 ~ b*x1 + d*x2\nx4 ~ c*x1 + e*x2 + f*x3"
    fit = bs.fit(text, data("holzinger"), seed=1)
    formulas = {
        "direct": "c",
        "indirect": "a*e + b*f + a*d*f",
        "via x2 then x3": "a*d*f",
        "via x2": "a*e",
        "via x3": "b*f",
        "total": "c + a*e + b*f + a*d*f",
    }
    for standardized in (False, True):
        expected = {f"x4~x1: {k}": fit.draws(v, standardized=standardized).mean() for k, v in formulas.items()}
        assert fit.effects("x1", "x4", standardized=standardized)["mean"].to_dict() == pytest.approx(expected)
    assert {name.partition(":")[0] for name in fit.effects(outcome="x3").index} == {"x3~x1", "x3~x2"}
    with pytest.raises(bs.BayesSEMError, match="No path leads from 'x4' to 'x1'"):
        fit.effects("x4", "x1")
    with pytest.raises(bs.BayesSEMError, match=r"'X1' is not a variable.*'x1'"):
        fit.effects("X1")


def test_effects_are_given_for_each_group_and_level():
    fit = fitted("levels_groups")
    expected = fit.draws("`y1~w1[1,2]` * `y2~y1[1,2]`").mean()
    assert fit.effects().at["y2~w1[1,2]: indirect", "mean"] == pytest.approx(expected)


def test_total_effects_go_round_a_loop_only_where_it_is_stable():
    text = "y1 ~ a*y2 + g*x1\ny2 ~ b*y1 + x2"
    rows = bs.Model(text).simulate(300, {"a": 1.2, "b": -0.83, "g": 1, "y2~x2": 1}, seed=1)
    fit = bs.fit(text, rows, seed=1)
    gain, total = fit.draws("a*b"), fit.draws("g / (1 - a*b)")
    row = fit.effects("x1", "y1").loc["y1~x1: total"]
    assert 0 < row["undefined"] == (np.abs(gain) >= 1).sum() < gain.size
    assert row["mean"] == pytest.approx(total[np.abs(gain) < 1].mean())


def test_omega_is_mcdonalds_and_reverses_items(abilities_fit):
    explained = "(1 + `textual=~x5` + `textual=~x6`)^2 * `textual~~textual`"
    expected = abilities_fit.draws(f"{explained} / ({explained} + `x4~~x4` + `x5~~x5` + `x6~~x6`)").mean()
    assert abilities_fit.reliability().at["textual", "mean"] == pytest.approx(expected)
    reversed_item = bs.fit("f =~ x4 + x5 + x6", data("holzinger").eval("x5 = -x5"), seed=1)
    assert reversed_item.reliability().at["f", "mean"] == pytest.approx(expected, abs=0.005)
    assert fitted("growth").reliability().empty


@pytest.mark.parametrize(("name", "factor"), [("ordinal_likert", "agreeable"), ("ordinal_mixed", "f1")])
def test_omega_of_ordinal_items_is_the_correlation_of_parallel_sums(name, factor):
    fit, rng = at_lavaans_estimates(name), np.random.default_rng(0)
    value = {name: fit.draws(name)[0, 0] for name in fit.model.parameters["name"]}
    scores = np.sqrt(value[f"{factor}~~{factor}"]) * rng.normal(size=200_000)
    sums = np.zeros((2, len(scores)))
    for item in fit.model.parameters.query("op == '=~' and lhs == @factor")["rhs"]:
        loading, cuts = value[f"{factor}=~{item}"], [v for k, v in value.items() if k.startswith(f"{item}|")]
        responses = loading * scores + np.sqrt(value[f"{item}~~{item}"]) * rng.normal(size=sums.shape)
        sums += np.sign(loading) * (np.searchsorted(cuts, responses) if cuts else responses)
    assert fit.reliability().at[factor, "mean"] == pytest.approx(np.corrcoef(sums)[0, 1], abs=0.005)


def test_omega_of_a_second_order_factor_runs_through_the_first():
    fit = at_lavaans_estimates("cfa_second_order")
    omegas = fit.reliability()["mean"]
    rows = fit.model.parameters.query("op == '=~'").assign(value=lambda t: [fit.draws(n)[0, 0] for n in t["name"]])
    top = rows[rows["rhs"].isin(rows["lhs"])]
    loading = (top.set_index("rhs")["value"] * rows.groupby("lhs")["value"].sum()).sum()
    general, total = top["lhs"].iloc[0], fit.simulate(100_000, seed=1).sum(axis=1).var()
    assert omegas[general] == pytest.approx(loading**2 * fit.draws(f"{general}~~{general}")[0, 0] / total, abs=0.01)


def test_the_hdi_is_arvizs(abilities_fit):
    ours = abilities_fit.summary(0.9, "hdi").loc["visual~~visual", ["lower", "upper"]]
    np.testing.assert_allclose(ours.astype(float), az.hdi(abilities_fit.draws("visual~~visual").ravel(), prob=0.9))


@pytest.mark.parametrize("options", [{"ci_prob": 95}, {"ci_prob": True}, {"ci_kind": "hpd"}])
def test_a_wrong_interval_is_refused(abilities_fit, options):
    for method in ("summary", "r_squared", "effects", "measures", "residuals", "effective_prior", "report"):
        with pytest.raises(bs.BayesSEMError, match=next(iter(options))):
            getattr(abilities_fit, method)(**options)


def test_probabilities_are_shares_of_the_draws():
    fit = fitted("mediation")
    a, b = fit.draws("a"), fit.draws("b")
    claims = {
        "a*b > 0": a * b > 0,
        "ab >= 0": a * b >= 0,
        "visual ~ ageyr < 0": a < 0,
        "-0.05 < a < 0.05": np.abs(a) < 0.05,
        "a > 0 and b > 0.5 or a < -0.1": (a > 0) & (b > 0.5) | (a < -0.1),
        "a > 0 & `textual~visual` > 0.5": (a > 0) & (b > 0.5),
    }
    with pytest.warns(bs.BayesSEMWarning, match=f"undefined in {(a < 0).mean():.1%}"):
        assert fit.probability("sqrt(a) > 0.2") == (a > 0.04).mean()
    assert {claim: fit.probability(claim) for claim in claims} == {claim: held.mean() for claim, held in claims.items()}
    assert fit.probability("b > 0.45", standardized=True) == (fit.draws("b", standardized=True) > 0.45).mean()
    assert fitted("odd_names").probability("`<i>=~a_b & c` > 0") == 1


@pytest.mark.parametrize(
    ("claim", "words"),
    [
        ("a", "must compare"),
        ("a == 0", "range"),
        ("a >", "must compare"),
        ("z > 0", "not a label"),
        ("log(-b) > 0", "every"),
    ],
)
def test_a_wrong_claim_is_refused(claim, words):
    with pytest.raises(bs.BayesSEMError, match=words):
        fitted("mediation").probability(claim)


def test_the_effective_prior_shows_the_cut():
    text = "x1 ~~ x2 + x3\nx2 ~~ x3\nx4 ~ b*x5\nb > 0"
    prior = short_fit(bs.Model(text, data("holzinger"), priors={"b": "normal(0, 1)"}), 1000).effective_prior()
    # Uniform over 3 x 3 correlation matrices, a correlation has the SD 0.5. Uncut, it would have 0.577.
    assert prior.loc["x1~~x2", ["on", "cut_by"]].tolist() == ["correlation", "positive definiteness"]
    assert prior.at["x1~~x2", "sd"] == pytest.approx(0.5, abs=0.03)
    assert prior.loc["x4~x5", ["prior", "cut_by"]].tolist() == ["normal(0, 1)", "b > 0"]
    assert prior.at["x4~x5", "mean"] == pytest.approx(np.sqrt(2 / np.pi), abs=0.07)
    assert prior.loc["x4~~x4", ["on", "cut_by"]].tolist() == ["SD", ""]


def test_power_scaling_gives_the_means_of_refits():
    rows = pd.DataFrame({"y": np.linspace(-1, 3, 50)})
    table = bs.fit("y ~~ 1*y\ny ~ m*1", rows, priors={"m": "normal(0, 0.45)"}, draws=4000, seed=1).sensitivity()
    expected = [50 / (50 + power / 0.45**2) for power in (1, 0.5, 2)]
    np.testing.assert_allclose(table.loc["y~1", ["mean", "mean_weaker", "mean_stronger"]].tolist(), expected, atol=0.01)
    assert table.at["y~1", "diagnosis"] == "prior and data both matter"


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_sensitivities_are_arvizs():
    with pytest.warns(bs.BayesSEMWarning, match="A prior has pulled x4~x1"):
        fit = bs.fit("x4 ~ b*x1", data("holzinger").head(40), priors={"b": "normal(1, 0.2)"}, seed=1)
    tree, ours = fit.add_groups("log_prior", "log_likelihood"), fit.sensitivity()
    for part in ("prior", "likelihood"):
        theirs = az.psense(tree, group=part, var_names=["regressions", "variances"])
        expected = [theirs["regressions"].item(), theirs["variances"].item()]
        assert ours.loc[["x4~x1", "x4~~x4"], part].tolist() == pytest.approx(expected, rel=0.02)


def test_sensitivity_does_not_clear_a_ridge(abilities_fit):
    assert set(abilities_fit.sensitivity()["diagnosis"]) == {""}
    assert fitted("negative_df").sensitivity().at["eta=~Y", "diagnosis"] == "unidentified: the prior decides"
    assert fitted("ordinal_mixed").sensitivity()[["prior", "likelihood"]].notna().all(axis=None)
