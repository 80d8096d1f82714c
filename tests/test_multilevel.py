"""Random slopes and three levels, against dense normal densities, other programs and simulation."""

import numpy as np
import pytest
from levels import level_data, text_of
from scipy.special import logsumexp, roots_hermitenorm
from scipy.stats import multivariate_normal

import bayessem as bs
from bayessem.kernels.threads import single_threaded_blas


def dense(values, mean, cov):
    """The normal log-density of those values that are observed."""
    seen = ~np.isnan(values)
    with single_threaded_blas():
        return multivariate_normal(mean[seen], cov[seen][:, seen]).logpdf(values[seen]) if seen.any() else 0.0


def on_a_grid(log_density, cov, points):
    """Integrate over normal deviations by plain Gauss-Hermite quadrature."""
    line, weights = roots_hermitenorm(points)
    places = np.indices([points] * len(cov)).reshape(len(cov), -1).T
    terms = [log_density(*np.linalg.cholesky(cov) @ line[at]) for at in places]
    return logsumexp(terms, b=np.prod(weights[places] / weights.sum(), axis=1))


def test_three_levels_with_a_slope_have_the_density_of_each_whole_school():
    levels = [
        'y ~ rv("s")*x + 0.4*v\ny ~~ 1.5*y',
        "y ~~ 0.8*y + 0.2*s\ns ~~ 0.3*s\ns ~ 0.5*w",
        "y ~~ 0.6*y + -0.1*s\ns ~~ 0.2*s\ny ~ 0.7*z",
    ]
    rows, options = level_data(levels, ["y"], 120)
    expected = 0.0
    for _, own in rows.groupby("school"):
        design, same = np.column_stack([np.ones(len(own)), own["x"]]), np.equal.outer(*[own["class"].to_numpy()] * 2)
        cov = 1.5 * np.eye(len(own)) + same * (design @ [[0.8, 0.2], [0.2, 0.3]] @ design.T)
        mean = 2 + 0.7 * own["z"] + 0.4 * own["v"] + (0.5 * own["w"] - 1) * own["x"]
        expected += dense(own["y"].to_numpy(), mean.to_numpy(), cov + design @ [[0.6, -0.1], [-0.1, 0.2]] @ design.T)
    assert bs.Model(text_of(levels), rows, **options).loglik({"y~1[3]": 2, "s~1[3]": -1}) == pytest.approx(expected)


def test_a_chain_of_random_slopes_multiplies_the_whole_observed_mediator():
    """Given both slopes the model is linear, so a grid over them is an independent way to its density."""
    levels = [
        'm ~ rv("a")*x\ny ~ rv("b")*m\nm ~~ 1*m\ny ~~ 2*y',
        "y ~ 0.5*m\nm ~~ 0.7*m\ny ~~ 0.4*y\na ~~ 0.1*a + 0.03*b\nb ~~ 0.06*b",
    ]
    rows, options = level_data(levels, ["y"], 16)
    expected = 0.0
    for _, own in rows.groupby("class"):

        def given(a, b, own=own):
            total, ones = np.array([[1, 0], [b - 0.4, 1]]), np.ones((len(own), len(own)))
            between = total @ [[0.7, 0.35], [0.35, 0.575]] @ total.T
            cov = np.kron(np.eye(len(own)), total @ np.diag([1, 2]) @ total.T) + np.kron(ones, between)
            mean = np.column_stack([1 + (a + 0.6) * own["x"], np.full(len(own), 0.5 + 0.2)]) @ total.T
            return dense(own[["m", "y"]].to_numpy().ravel(), mean.ravel(), cov)

        expected += on_a_grid(given, [[0.1, 0.03], [0.03, 0.06]], 16)
    values = {"m~1[2]": 1, "y~1[2]": 0.2, "a~1[2]": 0.6, "b~1[2]": -0.4}
    assert bs.Model(text_of(levels), rows, **options).loglik(values) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("size", [3, 20])
def test_the_slope_of_a_factor_is_integrated_out_accurately(size):
    levels = [
        'f =~ y1 + 0.8*y2\ny ~ rv("s")*f\nf ~~ 1*f\ny1 ~~ 0.5*y1\ny2 ~~ 0.6*y2\ny ~~ 0.7*y',
        "y ~~ 0.5*y + 0.3*s\ns ~~ 0.25*s",
    ]
    model = bs.Model(text_of(levels), cluster="class")
    values = {"y1~1[1]": 1, "y2~1[1]": 0, "y~1[2]": -1, "s~1[2]": 0.6}
    rows, expected = model.simulate(4 * size, values, seed=1, cluster_size=size), 0.0
    rows["y2"] = rows["y2"].mask(rows.index % 5 == 0)
    for _, own in rows.groupby("class"):

        def given(s, own=own):
            loadings = np.array([1, 0.8, 0.6 + s])
            cov = np.kron(np.eye(size), np.outer(loadings, loadings) + np.diag([0.5, 0.6, 0.7]))
            cov += np.kron(np.ones((size, size)), np.diag([0, 0, 0.5 - 0.3**2 / 0.25]))
            return dense(own[["y1", "y2", "y"]].to_numpy().ravel(), np.tile([1, 0, -1 + 0.3 / 0.25 * s], size), cov)

        expected += on_a_grid(given, [[0.25]], 40 if size < 10 else 90)
    assert bs.Model(model.syntax, rows, cluster="class").loglik(values) == pytest.approx(expected, abs=1e-3)
