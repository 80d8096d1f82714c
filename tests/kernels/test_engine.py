"""Parts of the compiled machinery and of the sampler. `test_likelihoods.py` tests the densities."""

import numba
import numpy as np
from scipy.special import ndtr

from bayessem.kernels import special
from bayessem.kernels.lanes import load8, store
from bayessem.sampling.target import Whitening
from bayessem.sampling.whitening import SHARED, by_group, owners_of


def test_the_normal_functions_keep_their_relative_accuracy():
    @numba.njit
    def evaluate(x, tails, results):
        for at in range(0, len(x), 8):
            store(results[0], at, special.exp(load8(x, at)))
            store(results[1], at, special.log(load8(tails, at)))
            store(results[2], at, special.normal_masses(load8(x, at))[1])
            store(results[3], at, special.upper_quantile(load8(tails, at))[0])

    x, results = np.linspace(-36, 36, 4000), np.empty((4, 4000))
    tails = ndtr(-np.abs(x))
    evaluate(x, tails, results)
    np.testing.assert_allclose(results[:3], [np.exp(x), np.log(tails), ndtr(-x)], rtol=1e-11)
    np.testing.assert_allclose(results[3], np.abs(x), atol=1e-7)


def test_a_whitening_by_group_keeps_its_covariance_and_moves_no_other_group():
    groups, rng = np.array([0, 0, 0, 1, 1, 2, 2]), np.random.default_rng(0)
    precision = 4 * np.eye(7) + np.equal.outer(groups, groups)
    precision[1, 3:] = precision[3:, 1] = rng.uniform(0.5, 1, 4)
    cov = np.linalg.inv(precision)
    whitening = Whitening(np.zeros(7), np.linalg.qr(rng.normal(size=(7, 7)))[0] @ np.linalg.cholesky(cov).T)
    owners = owners_of([whitening], groups)
    assert owners.tolist() == [0, SHARED, 0, 1, 1, 2, 2]
    scaling = by_group(whitening, owners).scaling
    np.testing.assert_allclose(scaling.T @ scaling, cov, atol=1e-12)
    assert np.count_nonzero(scaling) == 7 + 3 * 4
