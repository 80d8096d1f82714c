"""Items whose residuals covary: the order in which their latent values are drawn, and the weights of the draws."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal

import bayessem as bs
from bayessem.kernels.calls import call
from bayessem.likelihoods.generalized.batches import Batches
from bayessem.likelihoods.generalized.structure import Structure
from bayessem.likelihoods.quadrature.rules import quasi_random

TWO_WAVES = "f =~ y1 + y2 + y3\ng =~ y4 + y5 + y6\n"
MODELS = {
    "waves": TWO_WAVES + "y1 ~~ y4\ny2 ~~ y5\ny3 ~~ y6",
    "one_pair": TWO_WAVES + "y1 ~~ y4\nf + y2 ~ x",
    "chain": "y1 ~~ y2\ny2 ~~ y3\ny3 ~~ y4\ny4 ~~ y5\ny5 ~~ y6",
    "mediator": "f =~ y1 + y2 + y3\ny4 ~ f + x\ny5 + y6 ~ y4\ny5 ~~ 0*y6",
    "one_wall": TWO_WAVES + "y1 ~~ NA*y1\nf ~ x",
    "many_walls": TWO_WAVES + "y1 ~~ NA*y1\ny2 ~~ NA*y2\ny4 ~~ NA*y4",
}
BY_RESPONSES = {"one_wall": {"y1"}, "many_walls": {"y1", "y2", "y4"}}
CUTS = [-0.8, 0.1, 0.9]


class Example:
    """Cases with some missing answers, at values near those that made them."""

    def __init__(self, name, n):
        rng = np.random.default_rng(0)
        responses = 0.8 * rng.normal(size=(n, 1)) + 0.5 * np.tile(rng.normal(size=(n, 3)), 2) + rng.normal(size=(n, 6))
        rows = pd.DataFrame(np.searchsorted(CUTS, responses), columns=[f"y{k}" for k in range(1, 7)])
        ordered, rows = list(rows), rows.mask(rng.random(rows.shape) < 0.1).assign(x=rng.normal(size=n))
        record = bs.Model(MODELS[name], rows, ordered=ordered).record
        table, (self.layout,), (self.cases,) = record.table, record.likelihood.layouts, record.likelihood.data.cases
        by_kind = {"loadings": 0.9, "regressions": 0.4, "variances": 0.8, "covariances": 0.35}
        values = {row: by_kind.get(table.parameters[row].kind, 0.0) for row in table.independent}
        for thresholds in table.threshold_rows.values():
            values |= dict(zip(thresholds, CUTS, strict=True))
        self.values = np.array(table.complete(values), dtype=float)
        self.batches = Batches(Structure(self.layout, frozenset(BY_RESPONSES.get(name, ()))), self.cases)
        (self.moments,) = self.batches.at(self.values[:, None])

    def sampled(self, moments, u):
        """Return the log-density, and its gradients by the moments and by u."""
        part, by_moments, by_u = self.batches.sampled(), np.zeros(len(moments)), np.zeros(len(u))
        return call(part.kernel, moments.copy(), by_moments, part.sizes, part.data, u, by_u), by_moments, by_u


@pytest.mark.parametrize("name", MODELS)
def test_the_mean_weight_is_the_probability_of_the_answers(name):
    example = Example(name, 60)
    batches, normal = example.batches.tune(example.values), example.layout.normal(example.values[:, None])
    rule = quasi_random(len(batches.active), 2**12, np.arange(4))
    terms = batches.subset(np.arange(4)).case_terms(rule)(example.moments)
    means, ends = example.layout.design(example.cases) @ normal.weights[0], np.array([-np.inf, *CUTS, np.inf])
    for term, answers, mean in zip(terms, example.cases.take(example.layout.names), means, strict=False):
        seen = ~np.isnan(answers)
        low, high = ends[answers[seen].astype(int)], ends[answers[seen].astype(int) + 1]
        cov = normal.within[0][np.ix_(seen, seen)]
        box = multivariate_normal.cdf(high, mean[seen], cov, lower_limit=low, abseps=1e-7, maxpts=20_000, rng=0)
        assert term == pytest.approx(np.log(box), abs=0.005)


@pytest.mark.parametrize("name", MODELS)
def test_the_gradient_of_sampled_responses_matches_finite_differences(name):
    example, rng = Example(name, 60), np.random.default_rng(1)
    u = rng.normal(size=example.batches.tune(example.values).sampled().auxiliary)
    _, by_moments, by_u = example.sampled(example.moments, u)
    move, step = 1e-6 * rng.normal(size=len(example.values)), 1e-6 * rng.normal(size=len(u))
    move[list(example.layout.table.constants)] = 0.0
    above, below = example.batches.at(np.column_stack([example.values + move, example.values - move]))
    by_values = example.sampled(above, u)[0] - example.sampled(below, u)[0]
    assert by_values == pytest.approx(by_moments @ (above - below), rel=1e-5)
    by_steps = example.sampled(example.moments, u + step)[0] - example.sampled(example.moments, u - step)[0]
    assert by_steps == pytest.approx(2 * by_u @ step, rel=1e-5)


@pytest.mark.parametrize("name", ["waves", "chain"])
def test_sites_for_the_bounds_bring_the_coordinates_near_a_normal(name):
    example = Example(name, 200)
    u = np.random.default_rng(1).normal(size=example.batches.sampled().auxiliary)
    plain = example.sampled(example.moments, u)[2] + u
    example.batches.tune(example.values)
    looking_ahead = example.sampled(example.moments, u)[2] + u
    assert np.sum(looking_ahead**2) < 0.05 * np.sum(plain**2)


def test_given_its_factors_one_response_of_each_pair_is_not_drawn():
    batches = Example("one_pair", 60).batches
    assert batches.structure.names_of(batches.active) == ["y4", "f", "g"]


def test_the_cells_grow_in_step_with_the_items_of_a_panel():
    def cells(items):
        lines = [f"f{wave} =~ " + " + ".join(f"y{wave}_{k}" for k in range(items)) for wave in (1, 2)]
        lines += [f"y1_{k} ~~ y2_{k}" for k in range(items)]
        names = [f"y{wave}_{k}" for wave in (1, 2) for k in range(items)]
        rows = pd.DataFrame(np.random.default_rng(0).integers(2, size=(40, len(names))), columns=names)
        (layout,) = bs.Model("\n".join(lines), rows, ordered=True).record.likelihood.layouts
        return sum(map(len, Structure(layout).links))

    assert [cells(4), cells(8)] == [5 * 4 + 1, 5 * 8 + 1]  # a pair, its four links to the factors, and theirs
