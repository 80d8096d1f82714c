"""Coordinates for variances near zero, their correlations, and the scales that ordinal items leave loose."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import logistic

import bayessem as bs
from bayessem.sampling import preparation
from bayessem.sampling.boundaries import Guide, GuidedRange, hinge, inverse_hinge
from bayessem.sampling.boundary_choice import near_boundaries
from bayessem.sampling.coordinate_choice import on_log_scales, parameterization_for
from bayessem.sampling.parameterization import Parameterization, coordinates_of
from bayessem.sampling.shear import off_rings, sheared, shears_for, unsheared
from bayessem.sampling.starts import initial_estimates, start_values
from bayessem.sampling.target import Density, as_it_is
from bayessem.spec.description.table import Node


def growth_curve(names, waves, extra=""):
    lines = [
        f"{name} =~ " + " + ".join(f"{t**power}*y{t}" for t in range(waves)) for power, name in enumerate(names.split())
    ]
    return "\n".join([*lines, extra])


def steady_growth(seed, n, waves):
    rng = np.random.default_rng(seed)
    level, slope = rng.normal(size=n), rng.normal(0.3, 0.05, n)
    return pd.DataFrame({f"y{t}": level + t * slope + rng.normal(size=n) for t in range(waves)})


def growth_of_binary_items(seed, n):
    """Three factors grow, and each has three items. Those of later waves have free residual variances."""
    rng = np.random.default_rng(seed)
    level = rng.normal(size=n)
    slope, rows = 1.8 - 0.5 * level + 0.6 * rng.normal(size=n), {}
    for t, sd in enumerate([0.5, 1.2, 0.4]):
        factor = 1.6 * level + t * slope + sd * rng.normal(size=n)
        for item, cut in zip("abc", [-1, 0, 1], strict=True):
            rows[f"{item}{t}"] = 1 * (factor + rng.normal(size=n) > cut)
    lines = [f"y{t} =~ a{t} + lb*b{t} + lc*c{t}" for t in range(3)]
    lines += [f"{item}0 + {item}1 + {item}2 | cut_{item}*t1" for item in "abc"]
    lines += [f"{item}{t} ~~ NA*{item}{t}" for t in (1, 2) for item in "abc"]
    return bs.Model(growth_curve("i s", 3, "\n".join([*lines, "s ~ 1"])), pd.DataFrame(rows), ordered=True)


MODELS = {
    "quadratic": lambda: bs.Model(growth_curve("i s q", 5), steady_growth(1, 50, 5), growth=True),
    "chain of residuals": lambda: bs.Model(
        growth_curve("i s", 5, "y0 ~~ y1\ny1 ~~ y2"), steady_growth(1, 50, 5), growth=True
    ),
    "equal variances": lambda: bs.Model(
        growth_curve("i s", 4, "y0 ~~ v*y0 + y1\ny1 ~~ v*y1"), steady_growth(1, 50, 4), growth=True
    ),
    "binary items": lambda: growth_of_binary_items(1, 500),
}


@pytest.mark.parametrize(("middle", "half"), [(0.0, 1.0), (0.2, 0.05), (-0.5, 3.0)])
def test_a_guided_range_gives_the_quantiles_of_a_truncated_logistic(middle, half):
    guided, u = GuidedRange(Guide(0.4, 0.15), middle, half), np.linspace(-4, 4, 33)
    places, log_slopes = guided.place(u)
    whole = logistic(0.4, 0.15)
    low, high = whole.cdf([middle - half, middle + half])
    np.testing.assert_allclose(middle + half * places, whole.ppf(low + expit(2 * u) * (high - low)), atol=1e-9)
    slopes = (guided.place(u + 1e-5)[0] - guided.place(u - 1e-5)[0]) / 2e-5
    np.testing.assert_allclose(np.exp(log_slopes), slopes, rtol=1e-5)
    np.testing.assert_allclose(guided.coordinate(places), u, atol=1e-8)


def test_the_guide_of_a_vanishing_sd_is_fishers_z():
    u = np.linspace(-4, 4, 33)
    np.testing.assert_allclose(GuidedRange(Guide(0.4, 0.15), 0.0, 1e-7).place(u)[0], np.tanh(u), atol=1e-6)


def test_hinges_and_their_shears_can_be_undone():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(4, 20))
    np.testing.assert_allclose(inverse_hinge(hinge(points)), points)
    shears = shears_for(np.array([0.2, 1.0, 0.5, 3.0]), np.eye(4) + 0.4, [], [0, 2])
    bent = np.array(sheared(list(points), shears))
    assert np.abs(bent - points).max() > 0.1
    np.testing.assert_allclose(unsheared(bent, shears), points)


def fitted_coordinates(record):
    """Return coordinates in which every variance that can have a hinge has one, and some (row, draw) values."""
    spec = record.spec
    initial = initial_estimates(spec)
    centre = coordinates_of(spec, Parameterization(), np.array(start_values(spec, initial)))
    points = centre[:, None] + 0.4 * np.random.default_rng(0).normal(size=(len(centre), 60))
    values = Density(spec, [], Parameterization()).values.run(points)
    parameterization = replace(parameterization_for(spec, initial, record.sample), least_margin=1e-12)
    if spec.table.threshold_rows:
        parameterization = on_log_scales(spec, parameterization, values)
    return near_boundaries(spec, parameterization, values), values


@pytest.mark.parametrize("name", MODELS)
def test_fitted_coordinates_keep_the_prior(name):
    """The density of the values, by a Jacobian from finite differences, is the same as in the plain coordinates."""
    record = MODELS[name]().record
    spec, (fitted, values) = record.spec, fitted_coordinates(record)
    assert fitted.hinges
    assert fitted.guides

    def log_densities(parameterization):
        density = Density(spec, [], parameterization)
        points = coordinates_of(spec, parameterization, values[:, :8])
        np.testing.assert_allclose(density.values.run(points), values[:, :8], atol=1e-7)
        steps = 1e-6 * np.eye(len(points))[:, None]
        rises = density.values.run(points[..., None] + steps) - density.values.run(points[..., None] - steps)
        _, log_volumes = np.linalg.slogdet(rises[list(spec.table.independent)].swapaxes(0, 1))
        return as_it_is(density).evaluate(points.T)[0] - log_volumes

    assert np.ptp(log_densities(fitted) - log_densities(Parameterization(least_margin=1e-12))) < 1e-5


def test_a_growth_curve_of_factors_has_one_scale_and_its_items_have_anchors():
    record = MODELS["binary items"]().record
    table, (fitted, _) = record.spec.table, fitted_coordinates(record)
    assert fitted.scale_rows.keys() == set(table.latents)
    assert len(set(fitted.scale_rows.values())) == 1
    assert fitted.anchors == {
        table.variance_rows[Node(0, f"{item}{t}")]: Node(0, f"{item}0") for item in "abc" for t in (1, 2)
    }


def test_a_slope_variance_near_zero_takes_fewer_steps_for_the_same_posterior(monkeypatch):
    model = bs.Model(growth_curve("i s", 4), steady_growth(1, 200, 4), growth=True)
    hinged = model.fit(seed=1, cores=1, progress=False)
    monkeypatch.setattr(preparation, "funnel_rows", lambda *_: set())
    signed = model.fit(seed=1, cores=1, progress=False)
    assert hinged.converged
    for name in ("s~~s", "i~~s", "i~~i"):
        quartiles = np.quantile(signed.draws(name), [0.25, 0.5, 0.75])
        shares = (np.ravel(hinged.draws(name))[:, None] < quartiles).mean(axis=0)
        np.testing.assert_allclose(shares, [0.25, 0.5, 0.75], atol=0.07)  # over three Monte Carlo errors
    steps = [float(fit.idata["sample_stats"]["n_steps"].mean()) for fit in (hinged, signed)]
    assert steps[0] < 0.8 * steps[1]


def gradients_of(fit):
    return int(fit.idata["sample_stats"]["n_steps"].sum())


@pytest.mark.slow
def test_residual_variances_of_binary_items_reach_zero():
    """With sampled scores the chains diverged at this wall, and never came within 0.01 of it."""
    fit = growth_of_binary_items(1, 500).fit(seed=1, cores=1, progress=False)
    assert fit.converged
    assert gradients_of(fit) < 70_000
    assert np.mean(fit.draws("a2~~a2") < 0.01) > 0.01


@pytest.mark.slow
def test_a_logits_slope_variance_near_zero_converges_in_few_gradients():
    rng = np.random.default_rng(5)
    cluster, level = np.arange(7000) // 10, rng.normal(size=700)
    x = rng.integers(0, 2, 7000)
    y = rng.random(7000) < expit(-2.2 + 1.3 * level[cluster] + (0.5 + 0.2 * level[cluster]) * x)
    rows = pd.DataFrame({"c": cluster, "x": x, "y": 1 * y})
    text = 'level: 1\n y ~ rv("s")*x\nlevel: 2\n y ~~ s'
    fit = bs.fit(text, rows, cluster="c", ordered="y", link="logit", seed=1, cores=1, progress=False)
    assert fit.converged
    assert gradients_of(fit) < 70_000


@pytest.mark.parametrize(("centre", "kept"), [([0.7, 0.7, 0.5], [2]), ([0.7, 3.0, 0.5], [0, 1, 2])])
def test_two_sds_get_no_shear_if_they_trade_off_and_either_may_be_zero(centre, kept):
    cov = 0.09 * np.array([[1, -0.97, 0], [-0.97, 1, 0], [0, 0, 1]])
    assert off_rings(np.array(centre), np.linalg.cholesky(cov).T, [0, 1, 2]) == kept
    assert off_rings(np.array(centre), np.eye(3), []) == []
