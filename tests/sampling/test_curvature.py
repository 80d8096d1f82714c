"""The whitening by the Hessian, and the gradients that a search for the modes takes."""

import numpy as np
import pandas as pd
import pytest

import bayessem as bs
from bayessem.kernels.program import Tape, exp
from bayessem.sampling.composition import composed
from bayessem.sampling.curvature import whitened_by_hessian
from bayessem.sampling.optimizer import Mode
from bayessem.sampling.sampler import Sampler
from bayessem.sampling.target import Target, Whitening


def grouped_precision(groups, shared, rng):
    """Each group's cases inform its own coordinates and the shared ones."""
    precision = np.eye(len(groups))
    for group in np.unique(groups):
        design = rng.normal(size=(20, len(groups))) * ((groups == group) | np.isin(np.arange(len(groups)), shared))
        precision += design.T @ design
    return precision


@pytest.mark.parametrize("shared", [[], [0, 2], [0, 13, 20]])
def test_groups_share_their_differences_and_the_whitening_is_exact(shared):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(12), [6, 3, 4] * 4)
    precision, mode, points = grouped_precision(groups, shared, rng), rng.normal(size=len(groups)), []

    def evaluate(z):
        points.extend(z)
        return np.zeros(len(z)), (mode - z) @ precision

    scaling, gain = whitened_by_hessian(evaluate, np.eye(len(groups)), groups)
    np.testing.assert_allclose(scaling.T @ scaling, np.linalg.inv(precision), atol=1e-8)
    assert gain == pytest.approx(mode @ precision @ mode / 2)
    if max(shared, default=0) < 6:  # those of the first group
        assert len(points) == 12 + len(shared) + 6


def test_a_mode_attracts_its_own_slope_and_not_that_of_its_neighbour():
    mode, point = Mode(Whitening(np.zeros(4), 0.1 * np.eye(4)), 0.0), np.array([0.2, 0.0, 0.1, 0.0])
    assert mode.attracts(point, -2.5, -100 * point)
    assert not mode.attracts(point, -2.5, -100 * (point - [0.4, 0.0, 0.0, 0.0]))
    assert not mode.attracts(point, 1.0, -100 * point)


def test_the_search_in_many_groups_takes_fewer_gradients_than_there_are_parameters(monkeypatch):
    rng, group = np.random.default_rng(0), np.arange(6000) // 300
    rows = pd.DataFrame(rng.normal(size=(6000, 1)) + rng.normal(size=(6000, 5)), columns=list("abcde")).assign(g=group)
    record = bs.Model("f =~ a + b + c + d + e", rows, group="g").record
    counts, evaluate = [], Target.evaluate
    monkeypatch.setattr(Target, "evaluate", lambda target, z: counts.append(len(z)) or evaluate(target, z))
    Sampler(record.spec, record.likelihood.data, record.likelihood.kernel_parts, draws=None, chains=4, seed=1)
    assert sum(counts) < len(record.table.independent)


def test_many_variances_on_the_log_scale_keep_their_posterior():
    """With known means of zero and a flat prior on its SD, a variance has the posterior mean sum(y²) / (n - 3)."""
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 24))).add_prefix("y")
    text = "\n".join(f"{name} ~~ {name}; {name} ~ 0*1" for name in rows)
    record = bs.Model(text, rows, priors={"sds": "normal(0, 100)"}).record
    sampler = Sampler(record.spec, record.likelihood.data, record.likelihood.kernel_parts, draws=500, chains=4, seed=1)
    far_below = sampler.adaptation.target.density.values.run(np.full(24, -50.0))
    variances = list(record.table.independent)
    assert np.all(far_below[variances] < 1e-6)  # a signed SD's square would be large
    ratios = sampler.run().values[variances].mean(axis=(1, 2)) / (np.square(rows).sum() / 77)
    assert ratios.mean() == pytest.approx(1, abs=0.004)  # without the Jacobian it would be 0.987


def test_joined_programs_compute_one_function_of_the_other():
    tape, later = Tape(), Tape()
    (a, b), (x, y) = (tape.input(), tape.input()), (later.input(), later.input())
    first, second = tape.program([exp(a) + 2.0, b, 3.0 * a * b]), later.program([x * y + 0.5, x / y, 7.0])
    a, b = points = np.random.default_rng(0).normal(size=(2, 5))
    expected = [(np.exp(a) + 2) * b + 0.5 + 3 * a * b, (np.exp(a) + 2) / b, np.full(5, 7.0)]
    np.testing.assert_allclose(composed(first, second).run(points), expected)
