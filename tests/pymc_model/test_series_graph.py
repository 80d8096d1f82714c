"""The PyMC model of a series has the evaluator's density, and PyMC's own functions take it."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from scipy.stats import multivariate_normal

import bayessem as bs
from bayessem.posterior.simulation import true_values
from bayessem.pymc_model.levels import add_levels

DIARY = {"cluster": "person"}
MODELS = {
    "factor": ("f =~ a + b + c; f ~ lag(f) + lag(f, 2) + t; a ~ lag(residual(a))", {}),
    "var_in_groups": ("x + y ~ lag(x) + lag(y); x ~~ y; z ~ y + w; sd(z) ~ w", {"group": "g", "restart": "day"}),
    "drift": ("change(x) + change(y) ~ x + y; y ~~ y", {}),
    "random_lag": ('level: 1\ny ~ rv("s")*lag(y) + t\ny ~~ rv("v")*y\nlevel: 2', DIARY),
    "random_drift": ('level: 1\nchange(y) ~ rv("s")*y\nlevel: 2', DIARY),
}


def example(text, **options):
    """Return a model of a few rows in no order, with missing values and absent occasions."""
    rng = np.random.default_rng(0)
    frame = bs.Model(text, time="t", **options).simulate(40, seed=1).sample(frac=0.8, random_state=0)
    for name in {"a", "c", "y"} & {*frame}:
        frame[name] = frame[name].mask(rng.random(len(frame)) < 0.15)
    return bs.Model(text, frame, time="t", **options)


@pytest.fixture(autouse=True)
def without_compiling():
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


def node_terms(record, values):
    with pm.Model() as model:
        for layout, cases in zip(record.likelihood.layouts, record.sample.cases, strict=True):
            add_levels(pytensor.tensor.as_tensor(values), layout, cases, latent_scores=False)
    return model, model.compile_logp(model.observed_RVs, sum=False)


@pytest.mark.parametrize("name", ["factor", "var_in_groups", "drift"])
def test_the_filter_has_the_evaluators_density(name):
    record = example(MODELS[name][0], **MODELS[name][1]).record
    values = np.array(true_values(record.table))
    values[list(record.table.independent)] += np.random.default_rng(0).uniform(0, 0.1, len(record.table.independent))
    terms = np.concatenate(node_terms(record, values)[1]({}))
    assert terms.shape == (sum(record.sample.sizes),)
    assert terms.sum() == pytest.approx(record.likelihood.total(values), abs=1e-7)


@pytest.mark.parametrize("name", ["random_lag", "random_drift"])
def test_given_the_persons_effects_each_series_is_a_dense_normal(name):
    record = example(MODELS[name][0], **MODELS[name][1]).record
    model, terms = node_terms(record, np.array(true_values(record.table)))
    draws = np.random.default_rng(0).uniform(-0.7, -0.3, (4, len(model.coords["cluster_latent"])))
    (cases,), expected = record.sample.cases, 0.0
    for person, draw in enumerate(draws):
        effects = dict(zip(model.coords["cluster_latent"], draw, strict=True))
        y, t = cases.take(["y", "time()"])[cases.codes == person].T
        apart, slope = np.abs(np.subtract.outer(t, t)), effects["s"]
        if name == "random_lag":
            mean, covariance = effects["y"] + 0.3 * t, np.exp(effects["v"]) / (1 - slope**2) * slope**apart
        else:
            mean, covariance = effects["y"] + 0 * t, np.exp(slope * apart) / (-2 * slope)
        expected += multivariate_normal(mean, covariance).logpdf(y)
    assert terms({"cluster_scores": draws})[0].sum() == pytest.approx(expected, abs=1e-6)


def test_the_graph_keeps_to_the_stable_region_as_a_whole():
    model = example("y ~ lag(y) + lag(y, 2)").to_pymc()
    potential = remove_value_transforms(model).compile_fn(model["inequalities"], inputs=[model["regressions"]])
    assert [potential({"regressions": np.array(lags)}) for lags in ([1.3, -0.5], [0.6, 0.5])] == [0, -np.inf]


def test_factors_in_a_series_are_not_sampled():
    with pytest.raises(bs.BayesSEMError, match=r"fit\.scores\(\)"):
        example(MODELS["factor"][0]).to_pymc(latent_scores=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The effect of Potentials")
@pytest.mark.parametrize("name", ["drift", "random_lag"])
def test_pymc_draws_data_and_takes_the_gradient(name):
    with example(MODELS[name][0], **MODELS[name][1]).to_pymc() as model:
        start, mode = model.initial_point(0), pytensor.compile.get_mode("FAST_COMPILE")
        gradient = model.compile_dlogp(mode=mode.excluding("flatten_nested_add_mul", "local_add_canonizer"))(start)
        prior = pm.sample_prior_predictive(10, random_seed=0)
    assert np.isfinite(gradient).all()
    assert prior["prior_predictive"]["observed"].shape[2:] == prior["observed_data"]["observed"].shape
    assert np.isfinite(prior["prior_predictive"]["observed"]).all()
