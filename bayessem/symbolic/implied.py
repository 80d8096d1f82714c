"""The means and covariances that a model implies, as formulas."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import sympy

from bayessem.common.errors import BayesSEMError, listing
from bayessem.identification.equations import determinant
from bayessem.show.spelling import Spelling, indexed
from bayessem.show.typeset import Heading, Line
from bayessem.spec.description.paths import loops_of
from bayessem.spec.description.table import Node, Table
from bayessem.spec.traversal import moments
from bayessem.symbolic.matrices import matrix_of, shown_matrix
from bayessem.symbolic.notation import ByBlock, Expr, Notation, Symbolic, for_each_block
from bayessem.symbolic.polynomials import LimitError, Ratio, Ring

_DETERMINANT = Spelling("|I - β|", r"\lvert I - \beta \rvert")
_OF_ALL = {"mean": Spelling("E", r"\mathrm{E}"), "cov": Spelling("Cov", r"\mathrm{Cov}")}
MOST_SHOWN = 4  # variables, for the means and covariances of all together


class ImpliedMoments(Symbolic):
    """What `Model.implied()` returns. An ordinal variable stands for its latent response.

    Attributes
    ----------
    factors, observed, variables
        The names of F = (x, y), of d, and of all variables.
    phi, sigma, mu
        Cov(F), Cov(d) and E(d), as SymPy matrices.
    full_cov, full_mean
        The same for all `variables`, observed and latent.
    determinant
        |I - beta|. It is 1 unless there is feedback, and the model is undefined where it is 0.

    Examples
    --------
    >>> bs.Model("y1 ~ a*y2 + x1; y2 ~ b*y1 + x2").implied().determinant
    -a*b + 1
    """

    def __init__(self, notation: Notation, block: int, centred: bool, implied: moments.Implied, det: Expr) -> None:
        super().__init__(notation)
        partition, self._centred = notation.partitions[block], centred or not notation.table.has_means
        self.factors, self.observed = list(partition.factors), list(partition.d)
        self.variables = [*partition.d, *notation.table.blocks[block].latents]

        @cache
        def cov(pair: frozenset[str]) -> Expr:
            return _as_sympy(implied.cov[min(pair)].get(max(pair), 0))

        def mean(name: str, _: str) -> Expr:
            return 0 if self._centred else _as_sympy(implied.mean[name].get(None, 0))

        self.phi, self.sigma, self.full_cov = (
            matrix_of(names, names, lambda a, b: cov(frozenset((a, b))))
            for names in (self.factors, self.observed, self.variables)
        )
        self.mu, self.full_mean = (matrix_of(names, [""], mean) for names in (self.observed, self.variables))
        self.determinant = det

    @property
    def sympy(self) -> dict[str, Any]:
        """The formulas by name.

        Examples
        --------
        >>> bs.Model("f =~ x1 + b*x2 + x3").implied().sympy["sigma"].shape
        (3, 3)
        """
        return {key: getattr(self, key) for key in ("phi", "sigma", "mu", "full_cov", "full_mean", "determinant")}

    def sheet(self) -> Iterator[str | Heading | Line]:
        if set(self.factors) != set(self.observed):
            yield Heading(f"The latent variable model: {listing(self.factors)}")
            yield from self._shown(indexed("Phi"), "phi", self.factors)
        yield Heading(f"The observed variables: {listing(self.observed)}")
        yield from self._shown(indexed("Sigma"), "sigma", self.observed)
        yield from self._shown(indexed("mu"), "mu", self.observed)
        if len(self.observed) < len(self.variables) <= MOST_SHOWN:
            yield Heading(f"All together: {listing(self.variables)}")
            yield from self._shown(_OF_ALL["cov"], "full_cov", self.variables)
            yield from self._shown(_OF_ALL["mean"], "full_mean", self.variables)
        elif len(self.observed) < len(self.variables):
            yield "The attributes 'full_cov' and 'full_mean' cover the observed and the latent variables together."
        if self.determinant.free_symbols:
            yield Heading("The hole in the parameter space")
            yield "The feedback has no solution, and the model no moments, where"
            yield Line(_DETERMINANT, "=", self.determinant, "=", sympy.Integer(0))

    def _shown(self, title: Spelling, key: str, names: Sequence[str]) -> Sequence[str | Heading | Line]:
        is_mean = key in ("mu", "full_mean")
        if is_mean and self._centred:
            return []
        return shown_matrix(title, getattr(self, key), names, [""] if is_mean else names, self._spellings, key)


def _as_sympy(value: Ratio | int) -> Expr:
    return value.to_sympy() if isinstance(value, Ratio) else sympy.Integer(value)


def implied_of(table: Table, centred: bool, time_limit: float) -> ImpliedMoments | ByBlock[ImpliedMoments]:
    notation = Notation(table)
    table, ring = notation.table, Ring(list(notation.leads.values()), time_limit)
    try:
        values = table.complete({row: ring.of(symbol) for row, symbol in notation.leads.items()}, ring.number)
        polynomials = [ring.one] * len(table.blocks)
        for loop in loops_of(table):
            polynomials[loop[0].block] *= determinant(
                [[_weight(notation, ring, values, a, b) for b in loop] for a in loop]
            )
        implied = moments.implied_moments(table, values)
        determinants = [ring.factored(polynomial, ring.one) for polynomial in polynomials]
        return for_each_block(notation, lambda k: ImpliedMoments(notation, k, centred, implied[k], determinants[k]))
    except LimitError as limit:
        raise BayesSEMError(
            f"implied() stopped at {limit}. Use matrices(), which gives the same moments in a few symbols, or take a "
            "part of the model. time_limit= allows more time."
        ) from None


def _weight(notation: Notation, ring: Ring, values: Sequence[Ratio], target: Node, source: Node) -> Any:
    """Return an entry of I - beta."""
    paths = (values[row].numerator for row, p in notation.table.paths_to[target] if p.source == source)
    return ring.one * int(target == source) - sum(paths, 0 * ring.one)
