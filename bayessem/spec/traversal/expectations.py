"""Expectations of polynomials in normal variables, covariates and exponentials of these, in any arithmetic.

A symbol belongs to one block, and the symbols of different blocks are independent. So an expectation is taken one
block at a time, from the lowest level up, and each step leaves a polynomial in the symbols of the higher levels.

Within a block, covariates are averaged over their rows. The normal variables are independent, with mean 0. For one of
them, z with variance v, let m_k = E[z^k exp(t z)]. Stein's lemma gives

    m_0 = exp(t² v / 2),    m_(k+1) = v (k m_(k-1) + t m_k).
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.spec.description.linear import exact
from bayessem.spec.description.table import Node, Number
from bayessem.spec.traversal.polynomials import ONE, Monomial, Polynomial

CELL, WIDEST_CELL = 0.05, 0.5  # in SDs: an exponential is averaged over cells of its covariates' values


def exp(x: Any) -> Any:
    if hasattr(x, "exp"):
        return x.exp()
    return np.exp(x) if isinstance(x, np.ndarray) or x else 1


class Expectations:
    """The joint distribution of some symbols. `weights` holds those of any block whose rows do not count equally."""

    def __init__(self, number: Number, weights: Mapping[int, Floats | None] | None = None) -> None:
        self.number = number
        self.block_of: dict[str, int] = {}  # an exponential's is the lowest block of its exponent
        self.variances: dict[str, Any] = {}  # of the normal symbols
        self.rows: dict[str, Floats] = {}  # of the covariates' symbols, centred
        self.exponents: dict[str, Polynomial] = {}  # of the exponentials' symbols
        self.tilted: set[str] = set()  # the symbols in these exponents
        self.crossed: set[int] = set()  # the blocks of crossed classifications, which no other block is above
        self._weights = weights or {}
        self._averages: dict[Monomial, Polynomial] = {}
        self._means: dict[Monomial, Any] = {(): 1}

    def constant(self, value: float) -> Any:
        return self.number(exact(float(value))) if value else 0

    def normal(self, node: Node, variance: Any) -> Polynomial:
        """Return the innovation of this variable."""
        symbol = f"{node.name}@{node.block}"
        self.block_of[symbol], self.variances[symbol] = node.block, variance
        return Polynomial.of(symbol)

    def covariate(self, node: Node, rows: Floats) -> Polynomial:
        """Return a covariate as its mean, plus a symbol if it varies."""
        if len(rows) == 1:
            return ONE * self.constant(rows[0])
        mean = float(np.average(rows, weights=self._weights.get(node.block)))
        if not np.ptp(rows):
            return ONE * self.constant(mean)
        symbol = f"{node.name}@rows{node.block}"
        self.block_of[symbol], self.rows[symbol] = node.block, rows - mean
        return Polynomial.of(symbol) + self.constant(mean)

    def exponential(self, exponent: Polynomial) -> Polynomial:
        """Return exp(exponent), with one factor for each set of blocks. It must be linear in the normal symbols."""
        by_blocks = defaultdict(list)
        for monomial, value in exponent.without(()).terms.items():
            by_blocks[frozenset(self.block_of[symbol] for symbol in monomial)].append((monomial, value))
        product = ONE * exp(exponent.constant)
        for blocks, terms in by_blocks.items():
            symbol = f"exp@{len(self.exponents)}"
            self.block_of[symbol], self.exponents[symbol] = min(blocks), Polynomial(terms)
            self.tilted.update(self.exponents[symbol].symbols)
            product = product * Polynomial.of(symbol)
        return product

    def is_normal_given_covariates(self, form: Polynomial) -> bool:
        return all(self.degree_in_normals(monomial) <= 1 for monomial in form.terms)

    def degree_in_normals(self, monomial: Monomial) -> float:
        """An exponential of a normal symbol has no finite degree."""
        exponents = (self.exponents[symbol] for symbol in monomial if symbol in self.exponents)
        if any(self.variances.keys() & exponent.symbols for exponent in exponents):
            return np.inf
        return sum(symbol in self.variances for symbol in monomial)

    def averaged(self, form: Polynomial, block: int) -> Polynomial:
        """Return the expectation over the symbols of this block and the lower ones, given those of the higher ones."""
        return self._averaged_over(form, (number for number in set(self.block_of.values()) if number <= block))

    def _averaged_over(self, form: Polynomial, blocks: Iterable[int]) -> Polynomial:
        for lowest in sorted(blocks):
            terms = []
            for monomial, value in form.terms.items():
                taken = tuple(symbol for symbol in monomial if self.block_of[symbol] == lowest)
                kept = tuple(symbol for symbol in monomial if self.block_of[symbol] != lowest)
                for left, moment in self._average(taken).terms.items():
                    terms.append((tuple(sorted(kept + left)), value * moment if taken else value))
            form = Polynomial(terms)
        return form

    def given(self, form: Polynomial, block: int) -> Polynomial:
        """Return the expectation given the symbols of this block and the higher ones."""
        if block in self.crossed:
            return self._averaged_over(form, set(self.block_of.values()) - {block})
        return self.averaged(form, block - 1)

    def deviation(self, form: Polynomial, block: int) -> Polynomial:
        """Return a form less its expectation given the blocks above this one."""
        varying = self._varying(form, block)
        return varying - self.averaged(varying, block)

    def _varying(self, form: Polynomial, block: int) -> Polynomial:
        terms = form.terms.items()
        return Polynomial(term for term in terms if any(self.block_of[symbol] <= block for symbol in term[0]))

    def mean(self, form: Polynomial) -> Any:
        return sum(self.product_terms(form, ONE), self.number(0))

    def covariance_terms(self, first: Polynomial, second: Polynomial, block: int) -> list[Any]:
        """Return the terms of E[Cov(first, second | the blocks above this one)]. With none, it is always 0."""
        return self.product_terms(self.deviation(first, block), self._varying(second, block))

    def joint_cumulant(self, first: Polynomial, second: Polynomial, shared: int, order: int) -> Any:
        """Return the cumulant k(A, A, B) or k(A, A, B, B) of two cases that share the symbols from this block up.

        For centred A and B, these are E[A² B] and Cov(A², B²) - 2 Cov(A, B)².
        """
        top = max(self.block_of.values(), default=shared)
        first, second = self.deviation(first, top), self.deviation(second, top)
        first_square = self.given(first * first, shared)
        if order == 3:
            return sum(self.product_terms(first_square, self.given(second, shared)))
        covariance = sum(self.product_terms(self.given(first, shared), self.given(second, shared)))
        of_squares = sum(self.covariance_terms(first_square, self.given(second * second, shared), top))
        return of_squares - 2 * covariance * covariance

    def product_terms(self, first: Polynomial, second: Polynomial) -> list[Any]:
        """Return the terms of E[first * second]."""
        partners = self._by_parity(second)
        return [
            left_value * right_value * self._mean(tuple(sorted(left + right)))
            for odd, terms in self._by_parity(first).items()
            for left, left_value in terms
            for right, right_value in partners.get(odd, ())
        ]

    def _by_parity(self, form: Polynomial) -> Mapping[frozenset[str], list[tuple[Monomial, Any]]]:
        """Group the terms by their normal symbols of odd power. Terms of different groups have a product of mean 0."""
        groups = defaultdict(list)
        for monomial, value in form.terms.items():
            groups[self.odd_symbols(monomial)].append((monomial, value))
        return groups

    def odd_symbols(self, monomial: Monomial) -> frozenset[str]:
        """Return the normal symbols of odd power that are in no exponent. With any, the monomial has mean 0."""
        symmetric = (symbol for symbol in monomial if symbol in self.variances and symbol not in self.tilted)
        return frozenset(symbol for symbol in symmetric if monomial.count(symbol) % 2)

    def _mean(self, monomial: Monomial) -> Any:
        if monomial not in self._means:
            top = max(self.block_of.values())
            self._means[monomial] = self.averaged(Polynomial.of(*monomial), top).constant
        return self._means[monomial]

    def _average(self, monomial: Monomial) -> Polynomial:
        """Return the expectation of symbols of one block. Exponents may leave symbols of higher blocks in it."""
        if not monomial:
            return ONE
        if monomial not in self._averages:
            block = self.block_of[monomial[0]]
            covariates = [symbol for symbol in monomial if symbol in self.rows]
            powers = Counter(symbol for symbol in monomial if symbol in self.variances)
            exponent = sum((self.exponents[symbol] for symbol in monomial if symbol in self.exponents), Polynomial())
            cells = self._cells(block, covariates, exponent)
            terms = (self._normal_moment(block, powers, in_cell) * weight for weight, in_cell in cells)
            self._averages[monomial] = sum(terms, Polynomial())
        return self._averages[monomial]

    def _cells(self, block: int, covariates: Sequence[str], exponent: Polynomial) -> Iterator[tuple[Any, Polynomial]]:
        """Group the rows in which the exponent is much the same.

        Yield each cell's part of the mean of the covariates' product, and the exponent at the cell's centre.
        """

        def is_here(symbol: str) -> bool:
            return symbol in self.rows and self.block_of[symbol] == block

        factors = {monomial: tuple(filter(is_here, monomial)) for monomial in exponent.terms}
        features = [feature for feature in dict.fromkeys(factors.values()) if feature]
        if not (covariates or features):
            yield 1, exponent
            return
        count, weights = len(self.rows[(covariates or features[0])[0]]), self._weights.get(block)
        shares = np.ones(count) / count if weights is None else weights / weights.sum()
        terms = shares * np.prod([np.ones(count), *(self.rows[symbol] for symbol in covariates)], axis=0)
        if not features:
            yield self.constant(terms.sum()), exponent
            return
        columns = np.column_stack([np.prod([self.rows[symbol] for symbol in feature], axis=0) for feature in features])
        widths = min(CELL * len(features) ** 2, WIDEST_CELL) * columns.std(axis=0).clip(1e-300)
        cells = np.unique(np.round(columns / widths), axis=0, return_inverse=True)[1]
        centres = np.column_stack([np.bincount(cells, shares * x) / np.bincount(cells, shares) for x in columns.T])
        for centre, weight in zip(centres, np.bincount(cells, terms), strict=True):
            at_centre = {(): 1} | dict(zip(features, map(self.constant, centre), strict=True))
            in_cell = Polynomial(
                (tuple(symbol for symbol in monomial if not is_here(symbol)), value * at_centre[factors[monomial]])
                for monomial, value in exponent.terms.items()
            )
            yield self.constant(weight), in_cell

    def _normal_moment(self, block: int, powers: Mapping[str, int], exponent: Polynomial) -> Polynomial:
        """Return E[exp(exponent) ∏ z^k] over a block's normal symbols z, by the recurrence above."""
        tilts: dict[str, Polynomial] = defaultdict(Polynomial)
        rest = Polynomial()
        for monomial, value in exponent.terms.items():
            if here := [symbol for symbol in monomial if self.block_of[symbol] == block]:
                tilts[here[0]] += Polynomial([(tuple(symbol for symbol in monomial if symbol != here[0]), value)])
            else:
                rest += Polynomial([(monomial, value)])
        product = ONE
        for symbol in dict.fromkeys([*powers, *tilts]):
            variance, tilt = self.variances[symbol], tilts[symbol]
            previous, moment = Polynomial(), self.exponential(tilt * tilt * (variance * self.number(Fraction(1, 2))))
            for k in range(powers.get(symbol, 0)):
                previous, moment = moment, (previous * k + tilt * moment) * variance
            product = product * moment
        return product * self.exponential(rest)
