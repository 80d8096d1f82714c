"""Each criterion reaches its best optimum, whatever the order and the signs of the factors."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import orthogonal_procrustes
from scipy.stats import ortho_group

import bayessem as bs
from bayessem.posterior.rotation.criteria import criterion_of
from bayessem.posterior.rotation.draws import Factors
from bayessem.spec.description.table import Node, Rotation


def best_loadings(loadings, criterion, is_oblique, target=None):
    """Return the rotated loadings and their criterion."""
    items, factors = list(map(str, range(len(loadings)))), [Node(0, f"f{k}") for k in range(loadings.shape[1])]
    columns = (
        {}
        if target is None
        else {f.name: dict(zip(items, t, strict=True)) for f, t in zip(factors, target.T, strict=True)}
    )
    rotation = Rotation("e", (tuple(factors),), criterion, is_oblique, columns)
    found = loadings @ Factors(rotation, items, loadings[None], loadings).best_turn(None)
    return found, criterion_of(rotation, items)(found[None])[0][0]


def simple_structure(size, rng):
    pattern = np.kron(np.eye(size), np.ones((3, 1)))
    return pattern * rng.uniform(0.5, 0.8, pattern.shape)


def test_a_target_is_reached_in_every_order_of_its_columns():
    rows, factors = bs.datasets.holzinger()[[f"x{k}" for k in range(1, 10)]], ["f1", "f2", "f3"]
    fit = bs.fit(" + ".join(f'efa("e")*{f}' for f in factors) + " =~ " + " + ".join(rows), rows, seed=1)
    target = 0.7 * np.kron(np.eye(3), np.ones((3, 1)))
    for order in permutations(range(3)):
        rotated = fit.rotate("target", target=pd.DataFrame(target[:, order], rows.columns, factors))
        means = rotated.summary(standardized=True)["mean"]
        loadings = np.array([[means[f"{f}=~{item}"] for f in factors] for item in rows])
        assert ((loadings - target[:, order]) ** 2).sum() == pytest.approx(0.36, abs=0.1)  # GPArotation::targetQ


@pytest.mark.parametrize("size", [2, 3, 6, 9])
def test_an_orthogonal_target_agrees_with_procrustes(size):
    rng = np.random.default_rng(size)
    loadings = simple_structure(size, rng) + 0.15 * rng.normal(size=(3 * size, size))
    for _ in range(4):
        target = simple_structure(size, rng)[:, rng.permutation(size)] * rng.choice([-1, 1], size)
        expected = loadings @ orthogonal_procrustes(loadings, target)[0]
        np.testing.assert_allclose(best_loadings(loadings, "target", False, target)[0], expected, atol=0.005)


@pytest.mark.parametrize("size", [2, 4, 7])
def test_an_oblique_target_that_can_be_met_is_met(size):
    rng = np.random.default_rng(size)
    truth = simple_structure(size, rng)
    loadings = truth @ np.linalg.cholesky(0.6 * np.eye(size) + 0.4)
    for _ in range(3):
        target = truth[:, rng.permutation(size)] * rng.choice([-1, 1], size)
        np.testing.assert_allclose(best_loadings(loadings, "target", True, target)[0], target, atol=0.005)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("criterion", "is_oblique"),
    [("geomin", True), ("geomin", False), ("oblimin", True), ("varimax", False), ("bifactor", False)],
)
def test_the_optimum_does_not_depend_on_how_the_loadings_arrive(criterion, is_oblique):
    rng = np.random.default_rng(0)
    loadings = simple_structure(6, rng) + 0.25 * rng.normal(size=(18, 6))  # noisy, so with many local optima
    turns = ortho_group.rvs(6, 4, random_state=rng)
    assert np.ptp([best_loadings(loadings @ turn, criterion, is_oblique)[1] for turn in turns]) < 1e-3
