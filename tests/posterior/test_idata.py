"""ArviZ's own functions on `fit.idata`."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
from designs import fitted
from helpers import REFERENCES, data, with_missing
from scipy import stats

import bayessem as bs

GROUPS = "log_likelihood", "log_prior", "posterior_predictive"
pytestmark = pytest.mark.filterwarnings(
    "ignore::bayessem.BayesSEMWarning",
    "ignore::UserWarning:arviz",
    "ignore:DataTree.ds is deprecated",
    "ignore::RuntimeWarning:arviz_stats",
)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["groups_missing", "levels_missing", "ordinal_groups_missing"])
def test_arviz_gives_the_same_before_and_after_saving(name, tmp_path):
    fit = fitted(name).model.attach(fitted(name).idata)  # a copy, as other tests share the fit
    tree = fit.add_groups(*GROUPS)
    fit.save(tmp_path / "fit.nc")
    loaded = bs.load(tmp_path / "fit.nc").idata
    assert az.loo(tree).elpd == az.loo(loaded).elpd == pytest.approx(fit.loo().elpd, abs=1)
    outcome, values = min(tree["observed_data"].data_vars.items(), key=lambda item: item[1].size)
    pits = az.loo_pit(tree, var_names=outcome)[outcome]
    assert pits.equals(az.loo_pit(loaded, var_names=outcome)[outcome])
    assert pits.shape == values.shape
    assert 0.3 < pits.mean() < 0.7
    assert az.psense_summary(loaded, var_names="loadings")["prior"].notna().all()
    assert az.diagnose(loaded, show_diagnostics=False)  # which finds these short chains wanting


def test_loo_pit_of_a_regression_is_that_of_its_studentized_residuals():
    rows = with_missing(data("holzinger").set_index("id"), ["x4"]).iloc[:80]
    tree = bs.fit("x4 ~ x1", rows, seed=1).add_groups("posterior_predictive", "log_likelihood")
    rows = rows.dropna(subset="x4")
    design = np.column_stack([np.ones(len(rows)), rows["x1"]])
    hat, df = design @ np.linalg.pinv(design), len(rows) - 3
    residuals = rows["x4"] - hat @ rows["x4"]
    squares = residuals**2 / (1 - np.diag(hat))
    studentized = np.sign(residuals) * np.sqrt(squares * df / (residuals @ residuals - squares))
    np.testing.assert_allclose(az.loo_pit(tree)["x4"].sel(x4_row=rows.index), stats.t.cdf(studentized, df), atol=0.04)
    az.plot_loo_pit(tree)
    az.plot_ppc_dist(tree, num_samples=3)
    plt.close("all")


def test_large_predictive_groups_are_thinned_until_loo_pit_needs_every_draw(monkeypatch):
    monkeypatch.setattr("bayessem.posterior.casewise.groups._REPLICATES_IN_ALL", 500 * 20)
    fit = bs.fit("x4 ~ x1", data("holzinger").head(20), seed=1)
    tree = fit.add_groups("posterior_predictive", "prior_predictive", "prior")
    assert tree["posterior_predictive"]["x4"].shape == tree["prior_predictive"]["x4"].shape == (4, 125, 20)
    spreads = tree["prior_predictive"]["x4"].std("x4_row")
    assert stats.spearmanr(np.ravel(spreads), np.ravel(tree["prior"]["sds"].sel(draw=spreads.draw)))[0] > 0.4
    assert fit.add_groups("log_likelihood")["posterior_predictive"]["x4"].shape == (4, 1000, 20)
    assert az.loo_pit(tree)["x4"].size == 20


def test_a_variable_of_the_clusters_has_one_value_in_each():
    fit = fitted("levels_missing").model.attach(fitted("levels_missing").idata)
    assert fit.add_groups("posterior_predictive")["observed_data"]["w2"].size == 40 - 4


def test_the_attributes_name_the_sampler_and_its_settings(abilities_fit):
    attributes = abilities_fit.idata["posterior"].attrs
    assert (attributes["inference_library"], attributes["engine"]) == ("nutpie", "kernel")
    assert {"inference_library_version", "sampling_algorithm", "tuning_steps", "target_accept"} <= set(attributes)
    assert not az.diagnose(abilities_fit.idata, show_diagnostics=False)


@pytest.mark.parametrize("name", ["groups", "levels", "ordinal"])
def test_a_kept_file_gets_the_groups(name):
    tree = bs.load(REFERENCES / "saved" / f"{name}.nc").add_groups(*GROUPS)
    repeated = tree.map_over_datasets(
        lambda own: own.isel(draw=np.arange(60) % own.sizes["draw"]) if "draw" in own else own
    )
    assert all(
        np.isfinite(pits).all() for pits in az.loo_pit(repeated).values()
    )  # a kept file has too few draws for ArviZ
