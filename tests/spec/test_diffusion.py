"""The move of processes over an interval, against SciPy's matrix exponential."""

import numpy as np
import pytest
from scipy.linalg import expm, solve_continuous_lyapunov

from bayessem.spec.traversal.diffusion import Processes, doublings_for
from bayessem.spec.traversal.moments import as_array

DRIFTS = {
    "separate": [[-0.4, 0.0], [0.0, -3.0]],
    "coupled": [[-0.5, 0.3], [0.2, -1.0]],
    "repeated root": [[-1.0, 1.0], [0.0, -1.0]],
    "light damping": [[0.0, 1.0], [-9.0, -0.02]],
    "stiff": [[-0.001, 0.0005], [5.0, -20.0]],
    "unstable": [[0.02, 0.3], [0.0, -1.0]],
    "three": [[-1.0, 0.5, 0.0], [-2.0, -0.3, 0.4], [0.7, 0.0, -0.8]],
}
INTERVALS = np.geomspace(1e-3, 300, 12)


@pytest.mark.parametrize("name", DRIFTS)
@pytest.mark.parametrize("unit_of_time, spread_of_units", [(1.0, 1.0), (3.6e12, 1e6), (1e-4, 1e-5)])
def test_the_transition_is_accurate_in_any_units(name, unit_of_time, spread_of_units):
    drift = np.array(DRIFTS[name])
    diffusion, units = 0.3 + np.eye(len(drift)), spread_of_units ** np.arange(len(drift))
    carry = expm(drift * INTERVALS[:, None, None])
    fixed_point = solve_continuous_lyapunov(drift, -diffusion)
    noise = fixed_point - carry @ fixed_point @ carry.mT

    ratios, products = np.outer(units, 1 / units), np.outer(units, units)
    processes = Processes((drift * ratios / unit_of_time).tolist(), (diffusion * products / unit_of_time).tolist())
    fewest = doublings_for(np.abs(np.linalg.eigvals(drift)).max(), INTERVALS.max())
    for doublings in (fewest, 30):
        moved = [as_array(matrix, INTERVALS.shape) for matrix in processes.after(INTERVALS * unit_of_time, doublings)]
        np.testing.assert_allclose(moved[0] / ratios, carry, rtol=1e-9, atol=1e-9)
        sds = np.sqrt(np.diagonal(noise, axis1=1, axis2=2))
        assert np.abs((moved[1] / products - noise) / sds[:, None] / sds[..., None]).max() < 1e-9


def test_a_smooth_process_keeps_its_digits_over_a_tiny_interval():
    """The position of an oscillator gains the variance D t³ / 3, far below the rounding of its stationary one."""
    _, noise = Processes([[0.0, 1.0], [-1.0, -0.5]], [[0.0, 0.0], [0.0, 2.0]]).after(1e-8)
    assert noise[0][0] == pytest.approx(2e-24 / 3, rel=1e-7, abs=0)
