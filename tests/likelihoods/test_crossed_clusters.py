"""The likelihood of crossed clusters, against a dense normal distribution and against importance sampling."""

import numpy as np
import pytest
from crossed import (
    CROSSED,
    CROSSED_MODELS,
    EVERYTHING,
    INTERCEPTS,
    DenseNormal,
    as_quadratic,
    crossed_model,
    some_values,
)
from helpers import short_fit
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal, norm, poisson

import bayessem as bs
from bayessem.likelihoods.interface import Likelihood
from bayessem.sampling.target import likelihood_alone
from bayessem.spec.description.values import values_by_row


def as_rows(model, values):
    return np.array(values_by_row(model.record.table, values))


def dummies(labels):
    return np.equal.outer(labels.to_numpy(), labels.unique()).astype(float)


def intercepts_normal(rows, v):
    """Return the mean and the covariance of the model INTERCEPTS."""
    mean = v["y~1[item]"] + v["y~x[1]"] * rows.x + v["y~v[person]"] * rows.v + v["y~w[item]"] * rows.w
    between = sum(v[f"y~~y[{name}]"] * dummies(rows[name]) @ dummies(rows[name]).T for name in ("person", "item"))
    return mean.to_numpy(), between + v.get("y~~y[1]", 0) * np.eye(len(rows))


def latent_values(model, values, names, draws):
    likelihood, tiled = model.record.likelihood, np.tile(as_rows(model, values)[:, None], draws)
    (layout,), (cases,) = likelihood.layouts, likelihood.data.cases
    return likelihood.latent_values(layout, cases, names, tiled, np.random.default_rng(0), are_whole=True)


@pytest.fixture(scope="module")
def everything():
    model, rows = crossed_model(EVERYTHING, incomplete=["a", "y"])
    values = some_values(model)
    return model, values, DenseNormal(rows, values)


def test_slopes_factors_and_outcomes_of_both_classifications_have_the_dense_likelihood(everything):
    model, values, dense = everything
    assert model.loglik(values) == pytest.approx(
        multivariate_normal(dense.mean, dense.cov).logpdf(dense.data), abs=1e-5
    )


def test_effects_and_scores_have_the_dense_posterior(everything):
    model, values, dense = everything
    of_rows, of_persons, of_items = latent_values(model, values, [["f"], ["y", "s"], ["y", "s"]], 2000)
    persons, items = (labels.categories.astype(int) for labels in model.record.sample.cases[0].crossed)
    pairs = [(of_rows.draws[..., 0], dense.f)]
    for place, name in enumerate("ys"):
        pairs.append(
            (of_persons.draws[:, persons.get_indexer(dense.persons), place], getattr(dense, f"{name}_of_person"))
        )
        pairs.append((of_items.draws[:, items.get_indexer(dense.items), place], getattr(dense, f"{name}_of_item")))
    pairs.append((pairs[1][0][:, :4] + pairs[2][0], dense.y_of_person[:4] + dense.y_of_item))  # so they are joint
    for draws, forms in pairs:
        mean, sd = dense.posterior(forms)
        assert np.abs((draws.mean(axis=0) - mean) / sd).max() < 4.5 / 2000**0.5
        assert np.abs(draws.std(axis=0) / sd - 1).max() < 4.5 / 4000**0.5


def test_the_samplers_density_integrates_to_the_likelihood_and_is_nearly_standard_normal(everything):
    """The former holds also away from the values that it was tuned to."""
    model, values, _ = everything
    near = as_rows(model, values)
    for at in (as_rows(model, some_values(model, seed=1)), near):
        integral, gradient, precision = as_quadratic(model, near, at)
        assert integral == pytest.approx(model.record.likelihood.total(at), abs=1e-5)
    assert np.abs(gradient).max() < 0.01
    assert np.abs(np.linalg.eigvalsh(precision) - 1).max() < 0.56


@pytest.mark.parametrize("name", CROSSED_MODELS)
def test_the_samplers_gradient_matches_finite_differences(name):
    model = CROSSED_MODELS[name]()
    table, values = model.record.table, as_rows(model, some_values(model))
    target = likelihood_alone(table, model.record.likelihood.kernel_parts(values))
    point = np.append(values[list(table.independent)], np.random.default_rng(0).normal(size=target.density.auxiliary))
    steps = 1e-6 * np.eye(len(point))
    numeric = (target.evaluate(point + steps)[0] - target.evaluate(point - steps)[0]) / 2e-6
    np.testing.assert_allclose(target.evaluate(point[None])[1][0], numeric, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("size", [5, 15])  # so that each classification is the larger once
def test_the_fast_path_and_the_general_evaluator_have_the_dense_likelihood_in_groups(size):
    model, rows = crossed_model(INTERCEPTS, 90, size=size, group="site")
    record, values = model.record, some_values(model)
    expected = 0.0
    for site, in_site in rows.groupby("site"):
        its_values = {name.replace(f"[{site},", "["): value for name, value in values.items()}
        expected += multivariate_normal(*intercepts_normal(in_site, its_values)).logpdf(in_site.y)
    at = as_rows(model, values)
    fast = likelihood_alone(record.table, record.likelihood.kernel_parts(at))
    assert not fast.density.auxiliary
    assert fast.evaluate(at[None, list(record.table.independent)])[0][0] == pytest.approx(expected, abs=1e-8)
    assert Likelihood(record.table, record.sample).total(at) == pytest.approx(expected, abs=1e-6)


def test_three_classifications_of_which_one_lies_within_the_others():
    text = INTERCEPTS + "\nlevel: cell\n y ~~ y"
    rows = bs.Model(INTERCEPTS, **CROSSED).simulate(60, seed=1, cluster_size=(10, 20))
    rows["cell"] = rows.person * 10 + rows.item
    model = bs.Model(text, rows, cluster=["cell", "person", "item"], crossed=True)
    values = some_values(model)
    mean, cov = intercepts_normal(rows, values | {"y~1[item]": values["y~1[cell]"]})
    cov += values["y~~y[cell]"] * dummies(rows.cell) @ dummies(rows.cell).T
    assert model.loglik(values) == pytest.approx(multivariate_normal(mean, cov).logpdf(rows.y), abs=1e-6)


def test_a_classification_may_hand_nothing_down():
    text = "level: 1\n y ~ x\nlevel: person\n y ~~ y\nlevel: item\n z ~~ z"
    model, rows = crossed_model(text)
    values = some_values(model)
    of_rows = bs.Model(text.split("level: item")[0].replace("person", "2"), rows, cluster="person")
    expected = of_rows.loglik({k.replace("person", "2"): v for k, v in values.items() if "item" not in k})
    expected += norm.logpdf(rows.groupby("item").z.first(), values["z~1[item]"], values["z~~z[item]"] ** 0.5).sum()
    assert model.loglik(values) == pytest.approx(expected, abs=1e-6)
    assert len(short_fit(model).summary()) == len(values)


def test_counts_have_about_the_likelihood_and_exactly_the_effects_that_importance_sampling_gives():
    model, rows = crossed_model(INTERCEPTS, 12, size=3, family={"y": "poisson"})
    values = some_values(model) | {"y~~y[person]": 0.6, "y~~y[item]": 0.8}
    rows = rows.sort_values("item")
    design = np.hstack([0.8**0.5 * dummies(rows.item), 0.6**0.5 * dummies(rows.person)])
    z = np.random.default_rng(0).normal(size=(200_000, design.shape[1]))
    log_weights = poisson.logpmf(rows.y, np.exp(intercepts_normal(rows, values)[0] + z @ design.T)).sum(axis=1)
    assert model.loglik(values) == pytest.approx(logsumexp(log_weights) - np.log(len(z)), abs=0.1)  # Laplace's error

    items = values["y~1[item]"] + values["y~w[item]"] * rows.groupby("item").w.first().to_numpy() + 0.8**0.5 * z[:, :3]
    weights = softmax(log_weights)
    mean = weights @ items
    sd = np.sqrt(weights @ (items - mean) ** 2)
    labels = model.record.sample.cases[0].crossed[1].categories.astype(int)
    draws = latent_values(model, values, [[], [], ["y"]], 4000)[2].draws[:, labels.argsort(), 0]
    error = (1 / 4000 + weights @ weights) ** 0.5
    assert np.abs((draws.mean(axis=0) - mean) / sd).max() < 4.5 * error
    assert np.abs(draws.std(axis=0) / sd - 1).max() < 4.5 * error


def test_the_rows_terms_give_each_ones_density_given_the_other_rows():
    """That is the harmonic mean of its terms, which is what cross-validation estimates."""
    model, rows = crossed_model(INTERCEPTS, 96, size=8)
    values = some_values(model) | {"y~~y[1]": 4.0}
    likelihood, draws = model.record.likelihood, np.tile(as_rows(model, values)[:, None], 4000)
    terms = likelihood.casewise(likelihood.layouts[0], likelihood.data.cases[0], draws)
    mean, cov = intercepts_normal(rows, values)
    precision = np.linalg.inv(cov)
    exact = norm.logpdf(precision @ (rows.y - mean) / np.diag(precision), scale=np.diag(precision) ** -0.5)
    assert np.abs(np.log(4000) - logsumexp(-terms, axis=0) - exact).max() < 0.05


def test_the_information_gives_about_the_exact_standard_errors():
    """The covariate of level 1 describes the items, whose effects must make up for it."""
    design = bs.Model(INTERCEPTS, **CROSSED).simulate(900, seed=1, cluster_size=(5, 15))
    design["x"] = design.groupby("item").x.transform("first")
    model = bs.Model(INTERCEPTS, design, **CROSSED)
    values = some_values(model) | {"y~~y[item]": 0.15}
    rows = model.simulate(900, values, seed=2)
    model = bs.Model(INTERCEPTS, rows, **CROSSED)
    mean, cov = intercepts_normal(rows, values)
    precision, moved = np.linalg.inv(cov), [intercepts_normal(rows, values | {k: v + 1}) for k, v in values.items()]
    by_mean = np.array([new - mean for new, _ in moved])
    by_cov = np.array([precision @ (new - cov) for _, new in moved])
    exact = by_mean @ precision @ by_mean.T + np.einsum("aij,bji->ab", by_cov, by_cov) / 2
    (ours,) = model.record.likelihood.total_information(as_rows(model, values)[:, None])
    ratios = np.sqrt(np.diag(np.linalg.inv(ours)) / np.diag(np.linalg.inv(exact)))
    assert np.abs(np.log(ratios)).max() < np.log(1.5)  # about three errors of an outer product over 60 items
