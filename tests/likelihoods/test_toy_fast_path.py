"""A fast path that the package has never seen gives a density and a gradient, and gets every result."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayessem as bs
from bayessem.kernels.jit import kernel
from bayessem.kernels.parts import part_of
from bayessem.likelihoods import choice
from bayessem.likelihoods.fast_path import FastPath
from bayessem.likelihoods.interface import Likelihood
from bayessem.sampling.evaluation import log_likelihoods


@kernel
def poisson_mean(moments, gradient, sizes, data, u, by_u):
    """With the log mean a, the log-likelihood is a * sum(y) - n * exp(a), but for a constant."""
    log_mean, (total, n) = moments[0], data
    gradient[0] += total - n * math.exp(log_mean)
    return log_mean * total - n * math.exp(log_mean)


class PoissonMeanPath(FastPath):
    """`y ~ 1` for a count, whose sum is sufficient."""

    @staticmethod
    def takes(table, sample):
        families = [outcome.family for outcome in table.outcomes.values()]
        return families == ["poisson"] and [table.parameters[row].name for row in table.free] == ["y~1"]

    def parts(self, near):
        (cases,), row = self.sample.cases, self.table.find("y~1")
        statistics = [cases.counts @ cases.take(["y"]), cases.counts.sum()]
        return [part_of(poisson_mean, lambda values, implied: [values[row]], [0], statistics)]


COUNTS = np.random.default_rng(0).poisson(3.0, 150)


@pytest.fixture(scope="module")
def fit():
    with pytest.MonkeyPatch.context() as patch:
        paths = [PoissonMeanPath, *choice.fast_paths()]
        patch.setattr(choice, "fast_paths", lambda: paths)
        yield bs.fit("y ~ 1", pd.DataFrame({"y": COUNTS}), family={"y": "poisson"}, seed=1)


def test_it_is_chosen_and_has_the_general_evaluators_density(fit):
    record, draws = fit.model.record, fit.analysis.posterior.flat[:, :5]
    assert isinstance(record.likelihood.fast_path, PoissonMeanPath)
    fast = log_likelihoods(record.spec, record.likelihood.kernel_parts(draws[:, 0]), draws)
    assert np.ptp(fast - Likelihood(record.table, record.sample).totals(draws)) < 1e-8


def test_it_gives_the_posterior(fit):
    """Under a flat prior on its logarithm, the mean has a gamma posterior."""
    means, exact = np.exp(fit.draws("y~1")), stats.gamma(COUNTS.sum(), scale=1 / len(COUNTS))
    assert means.mean() == pytest.approx(exact.mean(), abs=0.15 * exact.std())
    assert means.std() == pytest.approx(exact.std(), rel=0.1)


def test_the_general_evaluator_gives_the_rest(fit):
    assert list(fit.summary()["status"]) == ["identified"]
    assert fit.loo().elpd == pytest.approx(stats.poisson.logpmf(COUNTS, COUNTS.mean()).sum() - 1, abs=0.5)
    assert 0.02 < fit.predictive_check().at["y: mean", "p"] < 0.98
