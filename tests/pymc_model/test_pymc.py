"""`to_pymc()` with PyMC's own functions, and as what `fit()` samples."""

import json

import numpy as np
import pymc as pm
import pytensor
import pytest
from helpers import CASES, assert_same_posterior, build, data, data_file, with_missing

import bayessem as bs
from bayessem.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:The effect of Potentials")

FORMS = ["sem_democracy", "zero_residual_variance", "phantom_latent", "latent_change_score", "label_shared_with_marker"]
FORMS += ["constraint_inequality", "missing_growth_dropout", "groups_scalar", "twolevel_covariates", "ordinal_mixed"]
FORMS += ["ordinal_thresholds", "ordinal_groups_invariant"]
REFUSED = dict.fromkeys(["measures", "residuals", "omitted_paths", "loo", "scores", "simulate", "predictive_check"], ())
REFUSED |= dict.fromkeys(["plot_predictive", "sensitivity", "effective_prior", "diagnose", "plot_ridge"], ())
REFUSED |= {"plot_identification": (), "bounds": ["a"], "add_groups": ["log_prior"]}


@pytest.mark.parametrize("latent_scores", [False, True])
@pytest.mark.parametrize("name", FORMS)
@pytest.mark.slow
def test_each_form_has_a_density_and_prior_draws(name, latent_scores):
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""), build(CASES[name]).to_pymc(latent_scores) as model:
        assert np.isfinite(model.compile_logp()(model.initial_point()))
        prior = pm.sample_prior_predictive(4, random_seed=1)
    assert all(np.isfinite(variable).all() for variable in prior["prior_predictive"].data_vars.values())
    assert ("scores" in prior["prior"]) == (latent_scores or name.startswith("ordinal"))


def test_a_plain_model_has_plain_variables(abilities_fit):
    model = abilities_fit.model.to_pymc()
    assert {variable.name for variable in model.basic_RVs} == {
        "loadings_scaled_normal",
        "sds_normal",
        "sds_scaled_normal",
        "intercepts",
        "correlation_factor_1",
        "observed",
    }
    assert model.coords["loading"][:2] == ("visual=~x2", "visual=~x3")


@pytest.mark.slow
def test_pymcs_sampler_and_both_engines_find_one_posterior():
    model = bs.Model("f =~ x4 + x5 + x6\nx1 ~ f", data("holzinger").head(100), std_lv=True)
    with model.to_pymc():
        idata = pm.sample(1000, tune=400, chains=4, cores=1, target_accept=0.9, random_seed=1, progressbar=False)
        few = idata.isel(draw=slice(20))
        with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
            pm.sample_posterior_predictive(few, extend_inferencedata=True, progressbar=False)
            pm.compute_log_likelihood(few, progressbar=False)
    assert few["posterior_predictive"].data_vars
    assert few["log_likelihood"].data_vars
    kernel, graph = model.fit(seed=1), model.fit(seed=1, engine="pymc")
    assert graph.converged
    assert graph.idata["posterior"].attrs["engine"] == "pymc"
    assert_same_posterior(kernel, graph)
    assert_same_posterior(kernel, model.attach(idata))


@pytest.mark.slow
def test_both_engines_agree_on_groups_with_missing_values_and_a_binding_inequality():
    text = "f =~ x4 + c(a, a)*x5 + c(b, b)*x6\na < b + 0.15"
    model = bs.Model(text, with_missing(data("holzinger"), ["x5"]), group="school")
    kernel, graph = model.fit(seed=1), model.fit(seed=1, engine="pymc")
    assert graph.converged
    assert 0.149 < graph.draws("a - b").max() <= 0.15
    assert_same_posterior(kernel, graph)


@pytest.mark.slow
def test_both_engines_agree_on_two_levels_with_missing_values():
    rows = with_missing(data("twolevel").query("cluster <= 30"), ["y2"])
    model = bs.Model("level: 1\ny1 ~ x1\ny2 ~ y1\nlevel: 2\ny1 ~ w1\ny2 ~ y1", rows, cluster="cluster")
    kernel, graph = model.fit(seed=1), model.fit(seed=1, engine="pymc")
    assert graph.converged
    assert_same_posterior(kernel, graph)


@pytest.mark.slow
def test_the_command_line_samples_the_graph(tmp_path, capsys):
    options = ["--engine", "pymc", "--seed", "1", "--json", "--save", str(tmp_path / "fit.nc")]
    assert main(["fit", "x4 ~ x1", str(data_file("holzinger")), *options]) == 0
    assert json.loads(capsys.readouterr().out)["converged"]
    graph = bs.load(tmp_path / "fit.nc")
    assert graph.idata["posterior"].attrs["engine"] == "pymc"
    assert_same_posterior(bs.fit("x4 ~ x1", data("holzinger"), seed=1), graph)


@pytest.fixture(scope="module")
def extended_fit():
    """The Potential wants the loadings negative, and `slope` is the text's `x1 ~ f` written by hand."""
    rows = data("holzinger").head(100)
    model = bs.Model("f =~ a*x4 + x5 + x6", rows, std_lv=True, priors={"loadings": "normal(0, 2)"})
    with model.to_pymc(latent_scores=True) as extended:
        pm.Potential("belief", pm.logp(pm.Normal.dist(-0.7, 0.1), extended["loadings"][0]))
        extended.add_coord("term", ["intercept", "slope"])
        b = pm.Normal("b", 0, 10, dims="term")
        spread = pm.HalfNormal("spread", 3, initval=1.0)
        pm.Normal("x1", b[0] + b[1] * extended["scores"][:, 0], spread, observed=rows["x1"].to_numpy())
    return model.fit(pymc_model=extended, seed=1)


@pytest.mark.slow
def test_an_extended_model_has_the_posterior_of_the_same_model_in_text(extended_fit):
    priors = {
        "loadings": "normal(0, 2)",
        "a": "normal(-0.698, 0.0999)",
        "s": "normal(0, 10)",
        "x1~~x1": "normal(0, 3)[sd]",
    }
    same = bs.fit("f =~ a*x4 + x5 + x6\nx1 ~ s*f", data("holzinger").head(100), std_lv=True, priors=priors, seed=1)
    assert extended_fit.converged
    for ours, theirs in {"a": "a", "f=~x5": "f=~x5", "b[slope]": "s", "spread^2": "x1~~x1"}.items():
        one, other = extended_fit.draws(ours), same.draws(theirs)
        assert one.mean() == pytest.approx(other.mean(), abs=0.2 * other.std())
        assert one.std() == pytest.approx(other.std(), rel=0.15)
    assert extended_fit.probability("a * `b[slope]` > 0") > 0.99


@pytest.mark.slow
def test_added_variables_reach_every_result_that_holds(extended_fit, tmp_path):
    extended_fit.save(tmp_path / "fit.nc")
    for fit in (extended_fit, bs.load(tmp_path / "fit.nc")):
        assert fit.summary().equals(extended_fit.summary())
        assert list(fit.summary().index[-3:]) == ["b[intercept]", "b[slope]", "spread"]
        assert {*fit.summary()["status"], *fit.summary(standardized=True)["status"]} == {"unassessed"}
        assert fit.to_dict()["identified"] is None
        assert fit.idata["posterior"]["scores"].shape[2:] == (100, 1)
        fit.report(tmp_path / "report.html")
        assert all(
            "b[slope]" in text for text in (str(fit), str(fit.to_dict()), (tmp_path / "report.html").read_text("utf-8"))
        )
        for name, arguments in REFUSED.items():
            with pytest.raises(bs.BayesSEMError, match=r"\) is not supported with a model that was extended in PyMC"):
                getattr(fit, name)(*arguments)


def test_a_pymc_model_that_does_not_suit_is_refused():
    rows = data("holzinger")
    model = bs.Model("x4 ~ b*x1", rows)
    with model.to_pymc() as discrete:
        pm.Bernoulli("switch", 0.5)
    with model.to_pymc() as clashing:
        pm.Normal("b")
    for other, message in [
        (model, "not Model"),
        (bs.Model("x4 ~ x2", rows).to_pymc(), "lacks this model's free"),
        (bs.Model("x4 ~ b*x1", rows[:100]).to_pymc(), "other data"),
        (discrete, "discrete switch"),
        (clashing, "already uses the name b"),
    ]:
        with pytest.raises(bs.BayesSEMError, match=message):
            model.fit(pymc_model=other)
    with pytest.raises(bs.BayesSEMError, match="engine must be"):
        model.fit(engine="stan")


def test_attached_draws_are_turned_to_one_orientation(ridge_fit):
    idata = ridge_fit.idata.copy(deep=True)
    idata["posterior"]["loadings"][:2] *= -1
    with pytest.warns(bs.BayesSEMWarning, match="not identified"):
        attached = ridge_fit.model.attach(idata)
    assert attached.summary().equals(ridge_fit.summary())
    assert attached.bounds("a") == pytest.approx(ridge_fit.bounds("a"))


def test_draws_of_another_model_are_refused(ridge_fit, abilities_fit):
    with pytest.raises(bs.BayesSEMError, match="differ from this model's"):
        ridge_fit.model.attach(abilities_fit.idata)
    with pytest.raises(bs.BayesSEMError, match="equalities"):
        bs.Model("eta =~ a*Y + a*E", data("ozenne_2y"), std_lv=True).attach(ridge_fit.idata)


@pytest.mark.slow
def test_prior_draws_of_patterned_correlations_need_no_object_mode(recwarn):
    model = bs.Model("x1 ~~ x2 + 0*x3\nx2 ~~ x3", data("holzinger")).to_pymc()
    first, second = pm.draw(model["correlations_1"], 2000, random_seed=1).T
    assert not recwarn.list
    radii = np.sort(first**2 + second**2)  # valid matrices fill the unit disc
    np.testing.assert_allclose(radii, np.linspace(0, 1, 2000), atol=0.04)
