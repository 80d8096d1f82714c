"""The moments of the traversal, at all levels, against closed forms and simulated data."""

import numpy as np
import pytest
from scipy.stats import kurtosis, skew

import bayessem as bs
from bayessem.posterior.simulation import true_values
from bayessem.spec.description.table import Node
from bayessem.spec.traversal.expectations import Expectations
from bayessem.spec.traversal.population import Population, traversals_of


def population_of(model, values=None, rows=None):
    table = model.record.table
    return Population(traversals_of(table, 0), true_values(table, values), rows or {}, Expectations(float))


def test_a_random_slope_of_the_within_part_adds_only_to_the_variance_within():
    values = {"s~1[2]": 0.5, "s~~s[2]": 0.2, "x~~x[1]": 3, "x~~x[2]": 2, "y~x[2]": 0.7, "y~~y[1]": 1, "y~~y[2]": 0.4}
    model = bs.Model('level: 1\ny ~ rv("s")*x\nlevel: 2\ny ~ x', cluster="room")
    population = population_of(model, values)
    y = population.observations["y"]
    assert population.covariances_by_level(y, y) == pytest.approx([1 + (0.5**2 + 0.2) * 3, 0.4 + 0.7**2 * 2])


def test_a_random_variance_is_lognormal():
    values = {"v~1[2]": 0.3, "v~~v[2]": 0.5, "y~~v[2]": 0.2, "y~~y[2]": 0.7}
    population = population_of(bs.Model('level: 1\ny ~~ rv("v")*y\nlevel: 2\ny ~~ v', cluster="room"), values)
    y, mean = population.observations["y"], np.exp(0.3 + 0.5 / 2)
    assert population.covariances_by_level(y, y) == pytest.approx([mean, 0.7])
    between_cases = [population.expectations.joint_cumulant(y, y, 1, order) for order in (3, 4)]
    assert between_cases == pytest.approx([mean * 0.2, mean**2 * np.expm1(0.5) + 2 * mean * 0.2**2])


def test_a_random_slope_into_a_log_sd_is_averaged_over_the_rows():
    model, x = bs.Model('level: 1\nsd(y) ~ rv("s")*x\nlevel: 2\ns ~~ s', cluster="room"), np.array([0.0, 1, 1, 2])
    population = population_of(model, {"s~1[2]": 0.2, "s~~s[2]": 0.1}, {Node(0, "x"): x})
    assert population.mean_square_of_scale(Node(0, "y")) == pytest.approx(np.exp(0.4 * x + 0.2 * x**2).mean())


@pytest.mark.slow
def test_cumulants_are_those_of_simulated_data():
    model = bs.Model("f =~ x\ng =~ z\nm ~ f + f:g\ny ~ m + g:g\nsd(y) ~ 0.1*f")
    simulated, population = model.simulate(1_000_000, seed=1).eval("x + 2 * m - y"), population_of(model)
    total = population.observations["x"] + population.observations["m"] * 2 - population.observations["y"]
    third, fourth = (population.expectations.joint_cumulant(total, total, 0, order) for order in (3, 4))
    assert third / simulated.std() ** 3 == pytest.approx(skew(simulated), abs=0.012)
    assert fourth / simulated.std() ** 4 == pytest.approx(kurtosis(simulated), abs=0.03)
