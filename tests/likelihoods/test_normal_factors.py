"""The kernel for factor models, against SciPy's density of each case and against the kernel for any covariance."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal

import bayessem as bs
from bayessem.likelihoods.normal.factor_kernel import normal_factors
from bayessem.likelihoods.normal.factor_structure import factor_part, factor_structure
from bayessem.likelihoods.normal.statistics import normal_moments, normal_part
from bayessem.sampling.starts import initial_estimates, start_values
from bayessem.sampling.target import likelihood_alone

TWO_FACTORS = "f =~ y1 + y2 + y3 + y4\ng =~ y5 + y6 + y7 + y8\n"
TEXTS = {
    "simple": TWO_FACTORS,
    "cross_loading_and_covariate": TWO_FACTORS + "g =~ y2\nf + y7 ~ x\ng ~ f",
    "residual_covariances": TWO_FACTORS + "y1 ~~ y5 + y6\ny9 ~~ y9",
    "observed_causes": TWO_FACTORS + "f ~ y9\ny4 ~ y3",
    "second_order": "f =~ y1 + y2 + y3\ng =~ y4 + y5 + y6\nh =~ y7 + y8 + y9\ntop =~ f + g + h",
}


def rows_of(n, items=9, missing=0.0):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(n, 1)) + rng.normal(size=(n, items)) + 5
    values[rng.random(values.shape) < missing] = np.nan
    return pd.DataFrame(values, columns=[f"y{k + 1}" for k in range(items)]).assign(x=rng.normal(size=n))


def long_scale(items=48, extra=""):
    text = "f =~ " + " + ".join(f"y{k + 1}" for k in range(items))
    return bs.Model(f"{text}\n{extra}", rows_of(100, items, missing=0.002))


def both_kernels(record):
    layout, (cases,) = record.likelihood.layouts[0], record.likelihood.data.groups
    roots = cases.roots(layout.covariates, layout.names)
    dense = normal_part(roots, 1 + len(layout.covariates), normal_moments(0, layout.names, layout.covariates))
    parts = dense, factor_part(factor_structure(layout), roots, dense)
    return [likelihood_alone(record.table, [part]) for part in parts]


def near_the_start(record):
    start = np.array(start_values(record.spec, initial_estimates(record.spec)))[list(record.table.independent)]
    return start + 0.02 * np.random.default_rng(1).normal(size=len(start))


def by_scipy(record, point):
    layout, (cases,) = record.likelihood.layouts[0], record.likelihood.data.cases
    values = record.table.complete(dict(zip(record.table.independent, point, strict=True)))
    normal = layout.normal(np.array(values)[:, None])
    total = 0.0
    for errors in cases.take(layout.names) - layout.design(cases) @ normal.weights[0]:
        seen = ~np.isnan(errors)
        total += multivariate_normal.logpdf(errors[seen], cov=normal.within[0][np.ix_(seen, seen)])
        total += seen.sum() * np.log(2 * np.pi) / 2  # which the kernels leave out
    return total


@pytest.mark.parametrize("missing", [0.0, 0.1])
@pytest.mark.parametrize("name", TEXTS)
def test_the_density_is_scipys_and_the_gradient_that_of_the_whole_matrix(name, missing):
    record = bs.Model(TEXTS[name], rows_of(70, missing=missing)).record
    point = near_the_start(record)
    (_, expected), ((log_likelihood,), gradient) = (target.evaluate(point[None]) for target in both_kernels(record))
    assert log_likelihood == pytest.approx(by_scipy(record, point), abs=1e-8)
    np.testing.assert_allclose(gradient, expected, atol=1e-6)


@pytest.mark.parametrize("variance", [1e-4, 1e-13, 0.0])
def test_a_variance_near_zero_costs_no_digits(variance):
    record = bs.Model(TEXTS["cross_loading_and_covariate"], rows_of(70, missing=0.1)).record
    point = near_the_start(record)
    point[record.table.independent.index(record.table.rows_by_name["y2~~y2"])] = variance
    (_, expected), ((log_likelihood,), gradient) = (target.evaluate(point[None]) for target in both_kernels(record))
    assert log_likelihood == pytest.approx(by_scipy(record, point), abs=1e-7)
    np.testing.assert_allclose(gradient, expected, atol=1e-5)


@pytest.mark.parametrize(("items", "extra", "is_used"), [(48, "", True), (9, "", False), (48, "y1 ~~ 0*y1", False)])
def test_it_serves_only_long_scales_whose_variances_are_positive(items, extra, is_used):
    (part,) = long_scale(items, extra).record.likelihood.kernel_parts(np.zeros(0))
    assert (part.kernel is normal_factors) == is_used
