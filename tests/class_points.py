"""Models with classes at random values of their parameters, against which a test writes out the likelihood."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.special import expit, roots_hermitenorm, softmax
from scipy.stats import norm

import bayessem as bs
from bayessem.likelihoods.interface import Likelihood
from bayessem.sampling.parameterization import Parameterization, coordinates_of
from bayessem.sampling.target import Density, as_it_is
from bayessem.spec.description.values import completed

NODES, WEIGHTS = roots_hermitenorm(60)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


class Point:
    """A model at random values of its parameters, which are looked up by name."""

    def __init__(self, text, rows, **options):
        self.model, self.rows = bs.Model(text, rows, **options), rows
        self.table, rng = self.model.record.table, np.random.default_rng(2)
        values = np.zeros((len(self.table.parameters), 1))
        for row in self.table.independent:
            kind = self.table.parameters[row].kind
            values[row] = (
                rng.uniform(0.8, 1.5) if kind == "variances" else rng.normal(0, 0.2 if kind == "covariances" else 0.8)
            )
        self.values = completed(self.table, values)

    def __getitem__(self, name):
        return self.values[self.table.rows_by_name[name], 0]

    def chance(self, variable, count, number, terms=None, group=""):
        """`terms` maps each right-hand side to what it multiplies. The last class of a parent has no row."""
        present = {
            rhs: x for rhs, x in (terms or {}).items() if f"{variable}~{rhs}[{group}1]" in self.table.rows_by_name
        }
        log_odds = [
            np.zeros(len(self.rows))
            + sum(self[f"{variable}~{rhs}[{group}{k}]"] * x for rhs, x in {"1": 1, **present}.items())
            for k in range(1, count + 1)
        ]
        return softmax(log_odds, axis=0)[number - 1]

    def answers(self, wave, number, trait=0.0, group=""):
        chance = 1.0
        for item in (f"a{wave}", f"b{wave}"):
            loading = self[f"t=~{item}[1]"] if np.any(trait) else 0.0
            yes = expit(loading * trait - self[f"{item}|t1[{group}{number}]"])
            chance = chance * np.select([self.rows[item] == 1, self.rows[item] == 0], [yes, 1 - yes], 1.0)
        return chance

    def density(self, name, mean, variance):
        return np.nan_to_num(norm.pdf(self.rows[name], mean, variance**0.5), nan=1.0)

    def assert_likelihood(self, by_case, tolerance=1e-9):
        general = Likelihood(self.table, self.model.record.sample)
        for likelihood in (general, self.model.record.likelihood):
            assert likelihood.total(self.values[:, 0]) == pytest.approx(np.log(by_case).sum(), rel=tolerance)

    def assert_kernels(self, by_case, tolerance=1e-9):
        """The sampler's, on the tape and on any fast path. Under weights they integrate out every latent value."""
        record, values = self.model.record, self.values[:, 0]
        groups = tuple(replace(cases, weights=cases.counts) for cases in record.sample.cases)
        sample, point = replace(record.sample, groups=groups), coordinates_of(record.spec, Parameterization(), values)
        for likelihood in (Likelihood(self.table, sample), record.likelihood.with_data(sample))[: 1 + self.is_fast]:
            density = Density(record.spec, likelihood.kernel_parts(values), Parameterization(), flat=True)
            assert as_it_is(density).evaluate(point[None])[0][0] == pytest.approx(np.log(by_case).sum(), rel=tolerance)

    @property
    def is_fast(self):
        return self.model.record.likelihood.fast_path is not None

    def share(self, name):
        return self.table.on_arrays(self.table.expression(name), self.values)[0]


def paths(*counts):
    return product(*(range(1, count + 1) for count in counts))
