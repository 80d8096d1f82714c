"""Every coordinate of the sampler gives a stable drift, with the right Jacobian, and fits find the processes."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import bayessem as bs
from bayessem.sampling.parameterization import Parameterization, Transform, coordinates_of
from bayessem.spec.traversal.recursion import Recursion
from tests.continuous_series import simulated_processes

OSCILLATOR = "v =~ 0\nchange(y) ~ {}*v\nchange(v) ~ y + v\nchange(y) ~~ 0*change(y)"


@pytest.mark.parametrize(
    "text",
    [
        "change(y) ~ y + x",
        "change(x) + change(y) ~ x + y",
        "change(x) ~ a*x + 0.5*y\nchange(y) ~ x + a*y",
        OSCILLATOR.format(1),
        OSCILLATOR.format(-2),
    ],
)
def test_the_coordinates_cover_the_stable_region(text):
    spec = bs.Model(text, time="hour").record.spec
    table, rng = spec.table, np.random.default_rng(0)
    drifts = [row for row in table.independent if table.parameters[row].lag]

    def transform(point):
        coordinates = dict(zip(drifts, point, strict=True))
        return Transform(spec, Parameterization(), lambda row, _: coordinates.get(row, 0.1))

    def drifts_at(point):
        return np.array(transform(point).values)[drifts]

    constants = []
    for point in 0.2 * rng.normal(size=(6, len(drifts))) - 0.1:
        here = transform(point)
        assert not here.margins
        assert np.linalg.eigvals(Recursion(table, 0).drift(here.values, {})).real.max() < 0
        steps = 1e-5 * np.eye(len(point))
        jacobian = [(drifts_at(point + step) - drifts_at(point - step)) / 2e-5 for step in steps]
        constants.append(here.log_jacobian - np.linalg.slogdet(jacobian).logabsdet)
        coordinates = coordinates_of(spec, Parameterization(), np.array(here.values))
        back = [coordinates[table.independent.index(row)] for row in drifts]
        np.testing.assert_allclose(drifts_at(back), drifts_at(point), atol=2e-4)  # it keeps 1e-4 from the boundary
    np.testing.assert_allclose(constants, constants[0], atol=1e-3)


def oscillator_deviance(logarithms, hours, y):
    """The arguments are the logs of the squared frequency, the damping, the diffusion and the error, and the mean."""
    stiffness, damping, diffusion, error = np.exp(logarithms[:4])
    lags, frequency = np.abs(np.subtract.outer(hours, hours)), np.sqrt(stiffness - damping**2 / 4)
    swing = np.cos(frequency * lags) + damping / (2 * frequency) * np.sin(frequency * lags)
    cov = diffusion / (2 * damping * stiffness) * np.exp(-damping * lags / 2) * swing + error * np.eye(len(y))
    return np.linalg.slogdet(cov).logabsdet + (y - logarithms[4]) @ np.linalg.solve(cov, y - logarithms[4])


@pytest.mark.slow
def test_the_posterior_of_a_noisy_oscillator_in_epoch_seconds_is_near_the_maximum():
    rng, hour = np.random.default_rng(0), 3600.0
    hours = rng.gamma(2, 0.5, size=200).cumsum()
    position = simulated_processes([[0, 1], [-0.5, -0.15]], np.diag([0, 0.15]), hours, rng)[:, 0]
    y = 3 + position + 0.3 * rng.normal(size=200)
    best = minimize(oscillator_deviance, [*np.log([0.5, 0.15, 0.15, 0.09]), 3], (hours, y), "L-BFGS-B")
    maximum = np.exp(best.x[:4]) * [-(hour**-2), -1 / hour, hour**-3, 1]

    data = pd.DataFrame({"second": 1.7e9 + hour * hours, "y": y})
    fit = bs.fit(f"{OSCILLATOR.format(1)}\ny ~~ y", data, time="second", seed=1, cores=1)
    summary = fit.summary().loc[["change(v)~y", "change(v)~v", "change(v)~~change(v)", "y~~y"]]
    assert fit.converged
    assert ((summary["mean"] - maximum).abs() < 0.75 * summary["sd"]).all()
