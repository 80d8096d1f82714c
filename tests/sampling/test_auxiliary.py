"""The skewed coordinates of sampled scores."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import data
from scipy.integrate import trapezoid

import bayessem as bs
from bayessem.kernels.skews import LARGEST_SKEW
from bayessem.sampling.auxiliary import departure, skewed_parts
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


@pytest.mark.parametrize("skew", [LARGEST_SKEW, -LARGEST_SKEW])
def test_a_skew_keeps_the_integral_and_has_the_right_gradient(target_of, skew):
    plain = target_of()
    skewed = target_of(skews=skew * np.eye(plain.density.auxiliary)[3])
    points = np.zeros((4001, plain.dimension))
    z = points[:, plain.density.size + 3] = np.linspace(-25, 25, len(points))
    (before, _), (after, gradients) = plain.evaluate(points), skewed.evaluate(points)
    assert np.abs(after - before)[np.abs(z) < 2].max() > 0.1
    assert trapezoid(np.exp(after - before.max())) == pytest.approx(trapezoid(np.exp(before - before.max())))
    near = np.abs(z) < 4
    assert gradients[near, plain.density.size + 3] == pytest.approx(
        np.gradient(after[near], z[near], edge_order=2), abs=1e-3
    )


def test_measured_skews_bring_the_scores_nearer_to_a_normal(target_of):
    plain, rng = target_of(), np.random.default_rng(0)
    assert departure(target_of(skewed_parts(plain, rng)), rng) < 0.5 * departure(plain, rng)
