"""The grids for items on one or two factors, against a plain sum over a far finer grid."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logsumexp, ndtr
from scipy.stats import norm

import bayessem as bs
from bayessem.likelihoods.bundles.layout import bundled
from bayessem.likelihoods.bundles.tables import LANES
from bayessem.sampling.target import likelihood_alone

CUTS = {"binary": [0.2], "graded": [-1.0, 0.1, 1.2]}


class Study:
    """Items that are alternately binary and graded, with gaps. `loadings` is (item, factor), and `slope` that of x."""

    def __init__(self, loadings, link, n, slope=0.0, sd=1.0, correlation=0.0):
        rng = np.random.default_rng(0)
        self.loadings, self.link, self.slope, self.sd, self.correlation = loadings, link, slope, sd, correlation
        self.cuts = [CUTS["graded" if item % 2 else "binary"] for item in range(len(loadings))]
        self.x = rng.normal(3, 1, n)
        # The answers follow other values than are evaluated, so that some patterns are very improbable.
        responses = rng.normal(size=(n, loadings.shape[1])) @ np.sign(loadings).T + rng.normal(size=(n, len(loadings)))
        answers = np.column_stack([np.searchsorted(cuts, y) for cuts, y in zip(self.cuts, responses.T, strict=True)])
        self.answers = np.where(rng.random(answers.shape) < 0.1, np.nan, answers)
        self.answers[:, 0] = answers[:, 0]
        names = [f"y{item}" for item in range(len(loadings))]
        lines = [f"f{k} =~ " + " + ".join(np.compress(column, names)) for k, column in enumerate(loadings.T)]
        rows = pd.DataFrame(self.answers, columns=names).assign(x=self.x)
        text = "\n".join([*lines, "f0 ~ x" if slope else ""])
        self.record = bs.Model(text, rows, ordered=names, link=link, std_lv=True).record

    def values(self):
        table = self.record.table
        values = np.array([table.constants.get(row, 0.0) for row in range(len(table.parameters))])
        for row, p in enumerate(table.parameters):
            if p.op == "=~":
                values[row] = self.loadings[int(p.rhs[1:]), int(p.lhs[1:])] * self.sd
            elif p.op == "|":
                item = int(p.lhs[1:])
                values[row] = self.cuts[item][int(p.rhs[1:]) - 1] + 3 * self.slope * self.loadings[item, 0]
            elif p.op == "~":
                values[row] = self.slope / self.sd
            elif (p.lhs, p.rhs) == ("f0", "f1"):
                values[row] = self.correlation
        return values

    def _log_answers(self, factor, scores):
        """Return the (case, node) log probabilities of one factor's answers."""
        cdf, total = expit if self.link == "logit" else ndtr, 0.0
        for item in np.flatnonzero(self.loadings[:, factor]):
            ends, answer = np.r_[-np.inf, self.cuts[item], np.inf], np.nan_to_num(self.answers[:, [item]]).astype(int)
            low, high = (ends[answer + k] - self.loadings[item, factor] * scores for k in (0, 1))
            mass = np.where(low < 0, cdf(high) - cdf(low), cdf(-low) - cdf(-high))
            total = total + np.where(np.isnan(self.answers[:, [item]]), 0.0, np.log(mass + 1e-300))
        return total

    def expected(self):
        nodes = np.linspace(-8, 8, 321)
        log_weights = norm.logpdf(nodes) + np.log(0.05)
        terms = self._log_answers(0, self.slope * (self.x[:, None] - 3) + self.sd * nodes) + log_weights
        if self.loadings.shape[1] == 2:
            given_first = 0.05 * norm.pdf(nodes[:, None], self.correlation * nodes, np.sqrt(1 - self.correlation**2))
            terms += np.log(np.exp(self._log_answers(1, nodes)) @ given_first)
        return logsumexp(terms, axis=1)


def on_factors(count, each, size):
    """Every third item is reversed."""
    return np.kron(np.eye(count), (size * np.linspace(0.5, 1.5, each) * np.resize([1, 1, -1], each))[:, None])


STUDIES = {
    "long": lambda: Study(on_factors(1, 24, 1.5), "logit", 400),
    "longer_than_100": lambda: Study(on_factors(1, 110, 1.5), "logit", 40),
    "steep": lambda: Study(on_factors(1, 5, 3.0), "probit", 150),
    "covariate": lambda: Study(on_factors(1, 10, 1.0), "probit", 150, slope=0.8, sd=0.6),
    "nearly_determined": lambda: Study(on_factors(1, 6, 1.0), "logit", 100, slope=1.0, sd=0.04),
    "two_factors": lambda: Study(on_factors(2, 8, 1.2), "logit", 300, correlation=0.6),
}


@pytest.mark.parametrize("name", STUDIES)
def test_the_grid_gives_each_cases_integral_and_the_gradient_of_their_sum(name):
    study = STUDIES[name]()
    likelihood, values, expected = study.record.likelihood, study.values(), study.expected()
    (layout,), (cases,), rows = likelihood.layouts, likelihood.data.cases, list(study.record.table.independent)
    (part,) = likelihood.kernel_parts(values)
    assert part.kernel.__name__ == ("two_factors" if name == "two_factors" else "one_factor")
    terms = likelihood.casewise(layout, cases, np.tile(values[:, None], 21))[0]
    np.testing.assert_allclose(terms, expected, atol=2e-5)

    move = 1e-5 * np.random.default_rng(1).normal(size=len(rows))
    totals, gradients = likelihood_alone(study.record.table, [part]).evaluate(values[rows] + np.outer([0, 1, -1], move))
    assert totals[0] == pytest.approx(terms.sum(), abs=1e-8)
    assert gradients[0] @ move == pytest.approx((totals[1] - totals[2]) / 2, rel=1e-5)
    if name != "two_factors":
        scores = likelihood.scores(layout, cases, values[:, None], rows)[0]
        np.testing.assert_allclose(scores.sum(axis=0), gradients[0], rtol=1e-4, atol=1e-4)


def test_a_factor_that_covariates_determine_has_the_likelihood_of_a_regression():
    study = Study(on_factors(1, 6, 1.0), "logit", 100, slope=1.0, sd=1e-6)
    values, table = study.values(), study.record.table
    target = likelihood_alone(table, study.record.likelihood.kernel_parts(values))
    (total,), _ = target.evaluate(values[None, list(table.independent)])
    assert total == pytest.approx(study.expected().sum(), abs=0.2)


@pytest.mark.parametrize(("cases", "most_bundles"), [(10, 20), (5000, 4)])
def test_bundles_multiply_each_answer_once_and_grow_with_the_cases(cases, most_bundles):
    rng = np.random.default_rng(0)
    answers = rng.choice([0, 1, np.nan], (cases, 20), p=[0.49, 0.49, 0.02])
    bundles, table = bundled(answers, [2] * 20), [*rng.random(40), 1.0]
    for left, right in bundles.pairs // LANES:
        table.append(table[left] * table[right])
    lines = np.nan_to_num(answers + 2 * np.arange(20), nan=40).astype(int)
    np.testing.assert_allclose(np.take(table, bundles.places // LANES).prod(axis=1), np.take(table, lines).prod(axis=1))
    assert bundles.places.shape[1] <= most_bundles
