"""Warps of skewed coordinates, and the log odds that give a rare answer a coordinate of its own."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import loggamma, skew

import bayessem as bs
from bayessem.sampling.category_odds import category_odds_at
from bayessem.sampling.margins import STRETCH, Warp, unwarped, warped, warps_from_draws, warps_from_gradients
from bayessem.sampling.parameterization import Parameterization, coordinates_of
from bayessem.sampling.target import Density, as_it_is
from bayessem.spec.description.values import generic_values


def test_warps_from_draws_take_the_skew_out_and_leave_a_normal_alone():
    rng = np.random.default_rng(1)
    points = np.array([loggamma(0.5).rvs(4000, random_state=rng), rng.normal(size=4000)])
    warps = warps_from_draws(points)
    straight = unwarped(points, warps)
    assert list(warps) == [0]
    assert abs(skew(straight[0])) < abs(skew(points[0])) / 4
    np.testing.assert_allclose(warped(straight, warps)[0], points, atol=1e-5)


def test_warps_from_gradients_find_the_curvatures_of_a_bent_normal():
    """If x - k x^2 is normal, the warp u + k u^2 undoes that to second order."""
    rng, curvatures = np.random.default_rng(2), np.array([0.02, 0.0, -0.01])
    scaling = np.array([[1.0, 0.5, 0.2], [0.0, 1.0, -0.6], [0.0, 0.0, 2.0]])
    precision, z = np.linalg.inv(scaling.T @ scaling), rng.normal(size=(24, 3))

    def gradients(x):
        return (-(x - curvatures * x**2) @ precision * (1 - 2 * curvatures * x)) @ scaling.T

    warps = warps_from_gradients(np.zeros(3), scaling, z, (gradients(z @ scaling) + gradients(-z @ scaling)) / 2)
    assert {place: STRETCH * warp.rate for place, warp in warps.items()} == pytest.approx({0: 0.02, 2: -0.01})


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("a | t1 + t2 + t3\nb | t1 + t2", {"link": "logit"}),
        ("a | t1 + t2 + t3\nb | t1 + t2", {}),
        ("a + b ~ 1", {"family": {"a": "nominal", "b": "nominal"}}),
    ],
)
def test_log_odds_and_warps_leave_the_prior_as_it_was(text, options):
    rows = pd.DataFrame({"a": np.arange(24) % 4, "b": np.arange(24) % 3})
    spec = bs.Model(text, rows, classes=2, **options).record.spec
    items = category_odds_at(spec, [np.array(generic_values(spec.table))])
    by_odds = Density(spec, [], Parameterization(category_odds=items))
    bent, plain = by_odds.with_warps({0: Warp(0.2, 0.7), 4: Warp(-0.1, -0.4)}), Density(spec, [], Parameterization())
    points = 0.4 * np.random.default_rng(3).normal(size=(plain.size, 4))
    assert len(items) == 4
    np.testing.assert_allclose(coordinates_of(spec, by_odds.parameterization, by_odds.values.run(points)), points)

    def in_plain_coordinates(u):
        return coordinates_of(spec, plain.parameterization, bent.values.run(u))

    steps = 1e-6 * np.eye(plain.size)[:, None]
    slopes = (in_plain_coordinates(points[..., None] + steps) - in_plain_coordinates(points[..., None] - steps)) / 2e-6
    expected = as_it_is(plain).evaluate(in_plain_coordinates(points).T)[0] + np.linalg.slogdet(slopes.swapaxes(0, 1))[1]
    assert np.ptp(as_it_is(bent).evaluate(points.T)[0] - expected) < 1e-6
