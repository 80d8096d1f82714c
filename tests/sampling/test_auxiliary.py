"""The bent coordinates of sampled scores."""

from copy import copy
from dataclasses import replace

import numpy as np
import pytest
from helpers import data
from scipy.integrate import trapezoid

import bayessem as bs
from bayessem.sampling.auxiliary import bent_parts, departures
from bayessem.sampling.parameterization import Parameterization, coordinates_of
from bayessem.sampling.starts import initial_estimates, start_values
from bayessem.sampling.target import Density, Target, Whitening


@pytest.fixture(scope="module")
def target_of():
    text = "c =~ C1 + C2 + C3\nn =~ N1 + N2 + N3\ne =~ E3 + E4 + E5"
    record = bs.Model(text, data("bfi").head(40), ordered=True).record
    values = np.array(start_values(record.spec, initial_estimates(record.spec)))
    centre = coordinates_of(record.spec, Parameterization(), values)

    def made(parts=None, **changes):
        parts = parts or [replace(part, **changes) for part in record.likelihood.kernel_parts(values)]
        return Target(Density(record.spec, parts, Parameterization()), [Whitening(centre, np.eye(len(centre)))])

    return made


@pytest.mark.parametrize("bend", [(0, 0.8, 0), (0, -0.8, 0), (0.2, 0.4, -0.6), (-0.3, -0.3, 0.5)])
def test_a_bend_keeps_the_integral_and_has_the_right_gradient(target_of, bend):
    plain = target_of()
    bent = target_of(bends=np.outer(bend, np.eye(plain.density.auxiliary)[3]))
    points = np.zeros((4001, plain.dimension))
    z = points[:, plain.density.size + 3] = np.linspace(-25, 25, len(points))
    (before, _), (after, gradients) = plain.evaluate(points), bent.evaluate(points)
    assert np.abs(after - before)[np.abs(z) < 2].max() > 0.1
    assert trapezoid(np.exp(after - before.max())) == pytest.approx(trapezoid(np.exp(before - before.max())))
    near = np.abs(z) < 4
    assert gradients[near, plain.density.size + 3] == pytest.approx(
        np.gradient(after[near], z[near], edge_order=2), abs=1e-3
    )


def test_fitted_bends_bring_the_scores_nearer_to_a_normal(target_of):
    plain, rng = target_of(), np.random.default_rng(0)
    bent = target_of(bent_parts(plain, rng))
    assert np.sum(departures(bent, rng) ** 2) < 0.5 * np.sum(departures(plain, rng) ** 2)


def test_without_kicks_the_density_is_the_same_and_the_gradient_is_a_standard_normals(target_of):
    target = target_of(bends=0.1)
    turning = copy(target)
    turning.header = target.header_without_kicks
    points = 0.1 * np.random.default_rng(0).normal(size=(3, target.dimension))
    log_densities, gradients = turning.evaluate(points)
    np.testing.assert_array_equal(log_densities, target.evaluate(points)[0])
    np.testing.assert_array_equal(gradients, -points)
