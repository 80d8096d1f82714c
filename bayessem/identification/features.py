"""How each mean and covariance depends on the covariates.

The traversal makes each observed variable a polynomial in innovations and covariates. So its mean is a linear
combination of a few functions of a case's covariates, its features. The covariance of two variables in two cases is a
combination of products f(x) g(x') of features, one set for each level at which the cases share a unit. With a random
intercept and a random slope of x, for example, these are 1 for the same case, and 1, x + x' and x x' for one cluster.

An SD that covariates moderate, and the SD of a latent response, are not linear in the parameters. Each is replaced by
an arbitrary curve, and its derivatives join the features.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.identification import finite_field
from bayessem.identification.null_space import duals_along, random_point
from bayessem.identification.processes import effects_on_covariances, predictors_of_covariances
from bayessem.spec.description.table import Node, Table
from bayessem.spec.traversal.expectations import Expectations
from bayessem.spec.traversal.polynomials import Monomial, Polynomial
from bayessem.spec.traversal.population import Population, traversals_of
from bayessem.spec.traversal.recursion import Recursion


class Feature(NamedTuple):
    """The product of some covariates, and of an arbitrary curve in those of `curve`."""

    covariates: tuple[str, ...] = ()
    curve: tuple[str, ...] = ()


class PairFeature(NamedTuple):
    """A feature of each of two cases. Their product counts where the cases share a unit of this block."""

    block: int
    first: Feature = Feature()
    second: Feature = Feature()


class Features:
    """Those of the group that has this block. The variables in `scaled` show only in units of their own SD."""

    def __init__(self, table: Table, block: int, scaled: Collection[str] = ()) -> None:
        traversals = traversals_of(table, block)
        self.blocks = [traversal.number for traversal in traversals]
        self.covariates = list(dict.fromkeys(name for k in self.blocks for name in table.blocks[k].covariates))
        self._table, self._scaled, self._expectations = table, scaled, Expectations(finite_field.constant)
        rows = {Node(self.blocks[0], name): np.array([0.0, 1.0]) for name in self.covariates}  # only symbols matter
        values = duals_along(table, random_point(table, 0), [])
        self._population = Population(
            traversals, values, rows, self._expectations, self._any_state(traversals[0], rows)
        )
        self._random_dynamics = effects_on_covariances(traversals[0]) if traversals[0].lags else []
        self._names = dict(zip(self._expectations.rows, self.covariates, strict=True))  # by symbol

    def _any_state(self, recursion: Recursion, rows: Mapping[Node, Floats]) -> dict[Node, Polynomial]:
        """Return a stand-in for each lag: one normal symbol, times a curve in what predicts the person's dynamics."""
        lags, expectations = [Node(recursion.number, lag.name) for lag in recursion.lags], self._expectations
        if not lags:
            return {}
        for node, column in rows.items():  # so that the symbols keep the covariates' order
            expectations.covariate(node, column)
        predictors = (Node(recursion.number, name) for name in predictors_of_covariances(recursion))
        exponent = sum((expectations.covariate(node, rows[node]) for node in predictors), Polynomial())
        state = expectations.normal(lags[0], finite_field.constant(1)) * expectations.exponential(exponent)
        return dict.fromkeys(lags, state)

    @property
    def is_curved(self) -> bool:
        """Whether the variables are other than jointly normal, given the covariates."""
        return bool(self._population.curved or self._random_dynamics)

    def of_mean(self, name: str) -> set[Feature]:
        features = {Feature()}
        for monomial in self._population.observations[name].terms:
            if not self._expectations.odd_symbols(monomial):
                feature, *derivatives = self._with_derivatives(monomial)
                features |= {feature, *derivatives}
        return features | self.of_scale(name, features)

    def of_covariance(self, first: str, second: str) -> set[PairFeature]:
        return self._with_scales(first, second, self._of_raw_covariance(first, second))

    def of_occasions(self, first: str, second: str) -> set[PairFeature]:
        """Return those of two occasions of a series, which any two innovations of the lowest level may link."""
        lowest, features = self.blocks[0], self._of_raw_covariance(first, second)

        def terms_of(name: str) -> set[tuple[Feature, ...]]:
            by_innovation = self._terms_by_innovation[name].items()
            return {
                term for key, terms in by_innovation if self._expectations.block_of[key] == lowest for term in terms
            }

        return self._with_scales(first, second, features | _products(lowest, terms_of(first), terms_of(second)))

    def _with_scales(self, first: str, second: str, features: set[PairFeature]) -> set[PairFeature]:
        if features:
            blocks = {feature.block for feature in features}
            tops = [block for block in blocks if blocks.isdisjoint(self._table.blocks_above(block))]
            left = self.of_scale(first, [feature.first for feature in features])
            right = self.of_scale(second, [feature.second for feature in features])
            features |= {PairFeature(top, first=feature) for top in tops for feature in left}
            features |= {PairFeature(top, second=feature) for top in tops for feature in right}
        return features

    def of_scale(self, name: str, numerator: Iterable[Feature] = ()) -> set[Feature]:
        """Return the derivatives of a ratio with respect to its denominator, if that is an SD which varies."""
        if name not in self._scaled:
            return set()
        variance = {
            Feature(_merged(left.covariates, right.covariates), tuple(sorted({*left.curve, *right.curve})))
            for _, left, right in self._of_raw_covariance(name, name)
        }
        if variance <= {Feature()}:
            return set()
        curve = sorted({key for feature in (*variance, *numerator) for key in (*feature.covariates, *feature.curve)})
        return {Feature(feature.covariates, tuple(curve)) for feature in variance}

    def _of_raw_covariance(self, first: str, second: str) -> set[PairFeature]:
        """Two terms covary only through an innovation that both have, and so only within a unit of its level."""
        features = set()
        left_terms, right_terms = self._terms_by_innovation[first], self._terms_by_innovation[second]
        for innovation in left_terms.keys() & right_terms.keys():
            block = self._expectations.block_of[innovation]
            features |= _products(block, left_terms[innovation], right_terms[innovation])
        return features

    @cached_property
    def _terms_by_innovation(self) -> Mapping[str, Mapping[str, set[tuple[Feature, ...]]]]:
        """For each observed variable and innovation, the features of the terms that have it."""
        expectations = self._expectations
        by_name: dict[str, dict[str, set[tuple[Feature, ...]]]] = {}
        for name, form in self._population.observations.items():
            by_name[name] = defaultdict(set)
            for monomial in form.terms:
                in_exponents = (symbol for exponent in self._exponents(monomial) for symbol in exponent)
                for innovation in expectations.variances.keys() & {*monomial, *in_exponents}:
                    by_name[name][innovation].add(self._with_derivatives(monomial))
        return by_name

    def _with_derivatives(self, monomial: Monomial) -> tuple[Feature, ...]:
        """Return a term's feature, and then its derivatives with respect to the coefficients in its exponents."""
        covariates = self._covariates_in(monomial)
        moderators = sorted({self._covariates_in(term) for term in self._exponents(monomial)} - {()})
        curve = tuple(sorted({name for term in moderators for name in term}))
        return tuple(Feature(_merged(covariates, term), curve) for term in ((), *moderators))

    def _exponents(self, monomial: Monomial) -> list[Monomial]:
        exponents = self._expectations.exponents
        return [term for symbol in monomial if symbol in exponents for term in exponents[symbol].terms]

    def _covariates_in(self, monomial: Monomial) -> tuple[str, ...]:
        return tuple(sorted(self._names[symbol] for symbol in monomial if symbol in self._names))


def _products(
    block: int, left_terms: Iterable[tuple[Feature, ...]], right_terms: Iterable[tuple[Feature, ...]]
) -> set[PairFeature]:
    """Return the products of two variables' terms, and their derivatives."""
    features = set()
    for lefts, rights in product(left_terms, right_terms):
        features |= {PairFeature(block, left, rights[0]) for left in lefts}
        features |= {PairFeature(block, lefts[0], right) for right in rights}
    return features


def _merged(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(first + second))
