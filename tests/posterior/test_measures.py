"""Global fit, local misfit and predictive checks."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from designs import MODELS, at_lavaans_estimates, fitted
from helpers import REFERENCES, build, data, read_json, short_fit

import bayessem as bs
from bayessem.data.sample import with_constant
from bayessem.likelihoods.generalized.polychoric import unrestricted

LAVAAN = read_json("measures.json")
CONTINUOUS = [name for name in MODELS if name not in ("binary", "ordinal_groups_missing", "ordinal_mixed")]


def discrepancies_of(fit):
    return fit.analysis.checks.by_group


def pairs_in(residuals):
    """Leave out the variances and the means."""
    ends = [name.split("[")[0].split("~~") for name in residuals.index]
    return residuals[[len(set(names)) == 2 for names in ends]]


def replicated_at(discrepancy, values, rng):
    return replace(discrepancy, values=values).replicated_chi_squares(values.shape[1], rng)


@pytest.mark.parametrize("name", [name for name, case in LAVAAN.items() if "correlations" not in case])
def test_chi_squares_are_lavaans(name):
    discrepancies = discrepancies_of(at_lavaans_estimates(name))
    assert sum(discrepancy.chi_squares()[0] for discrepancy in discrepancies) == pytest.approx(
        LAVAAN[name]["chisq"], abs=2e-3
    )
    assert sum(m.baseline_chi_square() for m in discrepancies) == pytest.approx(
        LAVAAN[name]["baseline.chisq"], abs=2e-3
    )


@pytest.mark.parametrize("name", ["cfa_three_factors", "groups_scalar", "missing_groups_scalar"])
def test_under_vague_priors_the_indices_centre_on_lavaans(name):
    means = build(read_json(f"cases/{name}.json")).fit(seed=1).measures().table["mean"]
    expected = [LAVAAN[name][index] for index in ("rmsea", "cfi", "tli")]
    np.testing.assert_allclose(means[["brmsea", "bcfi", "btli"]], expected, atol=0.005)


@pytest.mark.parametrize("name", LAVAAN)
def test_srmr_is_lavaans(name):
    found = at_lavaans_estimates(name).measures().table["mean"].filter(like="srmr").to_dict()
    expected = {index: value for index, value in LAVAAN[name].items() if index.startswith("srmr")}
    has_items = "correlations" in LAVAAN[name]  # whose polychoric correlations are estimated in another way
    assert found == pytest.approx(expected, abs=1e-3 if has_items else 1e-4)


def test_srmr_is_the_textbook_one():
    fit = at_lavaans_estimates("cfa_three_factors")
    assert fit.measures().table.at["srmr", "mean"] == pytest.approx(0.0652, abs=1e-4)
    assert fit.residuals()["mean"].abs().is_monotonic_decreasing
    assert fit.residuals().at["x1~~x9", "observed"] == pytest.approx(
        data("holzinger").corr(numeric_only=True).at["x1", "x9"]
    )


@pytest.mark.parametrize("path", sorted(REFERENCES.glob("posteriors/*.json")), ids=lambda path: path.stem)
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:A prior has pulled")  # as the informative ones do
def test_the_p_value_and_loo_are_blavaans(path):
    case = read_json(path)
    fit, theirs = build(case, priors=case["priors"]).fit(draws=4000, seed=1), case["measures"]
    assert fit.measures().ppp == pytest.approx(theirs["ppp"], abs=0.005 + 0.08 * np.sqrt(theirs["ppp"]))
    assert -2 * fit.loo().elpd == pytest.approx(theirs["looic"], abs=1.5)
    assert fit.loo().p == pytest.approx(theirs["p_loo"], abs=1.0)


@pytest.mark.parametrize("name", CONTINUOUS)
def test_reduced_data_keep_the_likelihood(name):
    fit = fitted(name)
    values = discrepancies_of(fit)[0].values[:, :1]
    deviance = sum(
        discrepancy.data.deviances(discrepancy.layout.normal(values))[0] for discrepancy in discrepancies_of(fit)
    )
    assert deviance == pytest.approx(-2 * fit.analysis.likelihood.total(values[:, 0]))


def test_the_saturated_fit_of_clusters_with_gaps_is_the_maximum():
    rows = data("twolevel").query("cluster <= 30")
    rows = rows.assign(y1=rows["y1"].mask(rows["y2"] > 1), w2=rows["w2"].mask(rows["cluster"] % 7 == 0))
    text = "level: 1\ny1 + y2 + y4 ~ x1\nlevel: 2\ny1 + y2 + w2 ~ w1"
    fit = short_fit(bs.Model(text, rows, cluster="cluster"))
    highest = fit.analysis.likelihood.total(fit.analysis.identified_set.best)
    assert discrepancies_of(fit)[0].best.deviances[0] == pytest.approx(-2 * highest, abs=0.02)


@pytest.mark.parametrize(
    "name", ["mediation", "covariances", "groups_missing", "never_together", "levels", "levels_missing"]
)
def test_a_replicates_statistic_is_about_chi_square(name):
    fit, rng = fitted(name), np.random.default_rng(0)
    values, moments = np.tile(fit.analysis.posterior.thinned(100), 3), fit.model.identify().n_moments
    made = sum(replicated_at(discrepancy, values, rng) for discrepancy in discrepancies_of(fit))
    assert made.mean() == pytest.approx(moments, rel=0.09)
    assert made.std() == pytest.approx(np.sqrt(2 * moments), rel=0.2)


@pytest.mark.parametrize("name", [name for name, case in LAVAAN.items() if "correlations" in case])
def test_ordinal_correlations_are_near_lavaans_polychoric_ones(name):
    theirs = pd.DataFrame(LAVAAN[name]["correlations"]).set_index("_row")
    ours = pairs_in(at_lavaans_estimates(name).residuals())["observed"]
    assert len(ours) == len(theirs) * (len(theirs) - 1) // 2
    # These match the scores' covariances and lavaan's maximize a likelihood, which differ a little on real data.
    tolerance = 0.025 if name == "ordinal_likert" else 0.005
    assert ours.to_dict() == pytest.approx({pair: theirs.at[*pair.split("~~")] for pair in ours.index}, abs=tolerance)


def test_unrestricted_ordinal_moments_are_the_true_ones_despite_gaps():
    items, text = ["a", "b", "c"], "f =~ a + b + c\nf ~ 0.3*x"
    rows = bs.Model(text + "\nc ~ 0.9*x").simulate(20_000, seed=1)
    rows[items] = np.searchsorted([-0.5, 0.6], rows[items])
    rows["b"] = rows["b"].mask(rows["a"] == 2)
    (discrepancy,) = discrepancies_of(short_fit(bs.Model(text, rows.head(50), ordered=items)))
    found = unrestricted(
        discrepancy.centre, with_constant(rows[["x"]]), rows[items].to_numpy(), discrepancy.layout.is_item
    )
    np.testing.assert_allclose(found.within[0], 0.5 + 0.5 * np.eye(3), atol=0.05)
    np.testing.assert_allclose(found.weights[0, 1], np.array([0.3, 0.3, 1.2]) / np.sqrt(2), atol=0.03)


def test_many_like_clusters_are_pooled_with_their_likelihood_and_their_replicates():
    text = "level: 1\n f =~ a + b + c\n f ~ x\nlevel: 2\n g =~ a + b + c + top\n g ~ w"
    rows = bs.Model(text, cluster="class").simulate(2400, cluster_size=4, seed=1)
    rows = rows.assign(top=rows["top"].mask(rows["class"] % 3 == 0), a=rows["a"].mask(rows.index % 200 == 0))
    fit = short_fit(bs.Model(text, rows[rows.index % 8 != 1], cluster="class"))
    (discrepancy,), values = discrepancies_of(fit), np.tile(fit.analysis.posterior.thinned(50), 30)
    assert len(discrepancy.data.cells.design) < 100
    exact = [-2 * fit.analysis.likelihood.total(draw) for draw in values.T[:3]]
    np.testing.assert_allclose(discrepancy.data.deviances(discrepancy.layout.normal(values[:, :3])), exact, rtol=1e-10)
    made, moments = replicated_at(discrepancy, values, np.random.default_rng(1)), fit.model.identify().n_moments
    assert made.mean() == pytest.approx(moments, abs=4 * np.sqrt(2 * moments / len(made)))
    assert made.var() == pytest.approx(2 * moments, rel=0.16)  # four standard errors too


def test_clusters_that_differ_by_chance_have_no_correlations():
    rows = data("twolevel").assign(cluster=np.arange(2500) % 60)
    fit = short_fit(bs.Model("level: 1\ny1 ~~ y2\nlevel: 2\ny1 ~~ y2", rows, cluster="cluster"), 50)
    assert list(pairs_in(fit.residuals()).index) == ["y1~~y2[1]"]
    assert "clearly vary" in fit.measures().reasons["srmr_between"]


def test_the_ordinal_check_finds_an_omitted_path_and_no_other():
    items, cuts = ["a", "b", "c", "d"], [-0.5, 0.6]
    text = "f =~ a + b + c + d\nf ~ x"
    rows = bs.Model(text + "\nd ~ 0.9*x").simulate(300, seed=1)
    rows[items] = np.searchsorted(cuts, rows[items])
    wrong, right = (short_fit(bs.Model(t, rows, ordered=items), 60) for t in (text, text + "\nd ~ x"))
    assert wrong.measures().ppp < 0.02 < 0.1 < right.measures().ppp
    assert wrong.omitted_paths().index[0] == "d~x"
    assert right.residuals()["mean"].abs().max() < 0.1


@pytest.mark.parametrize(
    "name", ["cfa_three_factors", "sem_democracy", "sem_mimic", "path_random_x", "growth_covariates"]
)
def test_improvements_are_lavaans_modification_indices(name):
    fit = at_lavaans_estimates(name)
    ours = fit.omitted_paths(8)
    theirs = {f"{row['lhs']}{row['op']}{row['rhs']}": [row["mi"], row["epc"]] for row in LAVAAN[name]["changes"]}
    assert ours.index[0] == next(iter(theirs))
    shared = [name for name in ours.index if name in theirs]
    assert len(shared) >= 3
    np.testing.assert_allclose(ours.loc[shared, ["improvement", "change"]], [theirs[n] for n in shared], rtol=2e-3)


@pytest.mark.parametrize("name", ["groups_scalar", "missing_groups_scalar"])
def test_the_improvement_of_an_equality_is_what_a_refit_gains(name):
    fit, case = at_lavaans_estimates(name), read_json(f"cases/{name}.json")
    best = fit.omitted_paths().query("kind == 'equality'").iloc[0]
    freed = short_fit(build(case, group_partial=best.name.partition("[")[0]))
    gain = 2 * (freed.analysis.likelihood.total(freed.analysis.identified_set.best) - case["loglik"])
    assert best["improvement"] == pytest.approx(gain, rel=0.1)


def test_an_omitted_path_is_found_at_its_own_level():
    rows = data("twolevel").eval("y3 = y3 + 0.5 * w1")
    case = read_json("cases/twolevel_covariates.json")
    assert short_fit(bs.Model(case["syntax"], rows, cluster="cluster"), 50).omitted_paths().index[0] == "y3~w1[2]"


def test_every_suggestion_leaves_the_model_identified():
    text = "f =~ x1 + x2\ng =~ x4 + x5 + x6"
    suggested = bs.fit(text, data("holzinger"), seed=1).omitted_paths(50).index
    assert len(suggested) > 5
    assert "x1~~x2" not in suggested
    assert all(bs.Model(f"{text}\n{line}").identify().identified for line in suggested)
    assert fitted("no_scale").omitted_paths().empty
    assert fitted("saturated").omitted_paths().empty


def test_a_pair_never_seen_together_has_no_residual_and_no_degree_of_freedom():
    fit = fitted("never_together")
    assert "x4~~x5" not in {*fit.residuals().index, *fit.omitted_paths().index}
    assert (len(pairs_in(fit.residuals())), fit.measures().df) == (5, 1)


def test_published_moments_fit_as_their_rows_do():
    rows, moments = fitted("mediation").measures(), fitted("moments").measures()
    np.testing.assert_allclose(moments.table["mean"], rows.table["mean"], atol=0.003)
    assert moments.ppp == pytest.approx(rows.ppp, abs=0.03)
    ours, theirs = (fitted(name).predictive_check() for name in ("moments", "mediation"))
    np.testing.assert_allclose(ours["observed"], theirs["observed"][ours.index])
    np.testing.assert_allclose(ours["sd"], theirs["sd"][ours.index], rtol=0.25)


def test_too_few_rows_give_the_reason():
    assert np.isnan(short_fit(bs.Model("x4 ~ x1 + x2 + x3", data("holzinger").head(3))).measures().ppp)
    fit = fitted("few_rows")
    assert np.isnan(fit.measures().ppp)
    assert "too few rows" in fit.measures().reasons["ppp"] in str(fit.measures()).replace("\n", " ")
    with pytest.raises(bs.BayesSEMError, match="too few rows"):
        fit.residuals()


def test_results_do_not_depend_on_units():
    rows = data("holzinger").eval("x1 = 1e5 * x1 + 1e7").eval("x5 = 1e-5 * x5").eval("ageyr = ageyr + 2000")
    one, other = fitted("mediation"), bs.fit(fitted("mediation").model.syntax, rows, seed=1)
    np.testing.assert_allclose(one.measures().table["mean"], other.measures().table["mean"], atol=0.004)
    np.testing.assert_allclose(one.omitted_paths(2)["improvement"], other.omitted_paths(2)["improvement"], rtol=0.2)


def test_the_predictive_check_finds_skew(abilities_fit):
    table = abilities_fit.predictive_check()
    assert table.at["x6: skewness", "observed"] == pytest.approx(0.86, abs=0.01)
    assert table.at["x6: skewness", "p"] == 0
    assert table.filter(regex="mean|sd", axis=0)["p"].between(0.3, 0.7).all()


def test_ordinal_replicates_have_the_datas_shares():
    table = fitted("ordinal_groups_missing").predictive_check()
    assert table.filter(like="x4[Pasteur]", axis=0)["observed"].sum() == pytest.approx(1)
    assert table["observed"].between(table["lower"], table["upper"]).all()


def test_the_predictive_plot_names_its_panels(abilities_fit):
    assert [panel.get_xlabel() for panel in abilities_fit.plot_predictive(["x2", "x1"], prior=True).axes] == [
        "x2",
        "x1",
    ]
    with pytest.raises(bs.BayesSEMError, match="'visual' is not an observed outcome"):
        abilities_fit.plot_predictive("visual")
    with pytest.raises(bs.BayesSEMError, match="no cases"):
        fitted("moments").plot_predictive()
