"""A block's variables as one normal distribution, which can be conditioned step by step."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, with_constant
from bayessem.likelihoods.interface import ParameterNodes
from bayessem.spec.description.values import generic_values
from bayessem.spec.traversal.moments import as_array, implied_moments

NEGLIGIBLE = 1e-9
_APART = ("thresholds", "memberships")


@dataclass(frozen=True, slots=True)
class Gaussian:
    """`mean` has a row for each case. `pattern` is the covariance at generic values, which shows what is degenerate."""

    names: tuple[str, ...]
    mean: Any
    cov: Any
    pattern: Floats

    def places(self, names: Sequence[str]) -> list[int]:
        return [self.names.index(name) for name in names]

    def of(self, names: Sequence[str]) -> tuple[Any, Any]:
        places = self.places(names)
        return self.mean[:, places], self.cov[np.ix_(places, places)]

    def given(self, names: Sequence[str], values: Any) -> "Gaussian":
        if not names:
            return self
        known = self.places(names)
        mean, cov = self.of(names)
        slopes = pt.linalg.solve(cov, self.cov[known], assume_a="pos")
        return Gaussian(
            self.names,
            self.mean + (values - mean) @ slopes,
            self.cov - self.cov[:, known] @ slopes,
            self.left_by(names),
        )

    def left_by(self, names: Sequence[str]) -> Floats:
        """Return the generic covariance, conditional on these variables."""
        known = self.places(names)
        inverse = np.linalg.pinv(self.pattern[np.ix_(known, known)], NEGLIGIBLE, hermitian=True)
        return self.pattern - self.pattern[:, known] @ inverse @ self.pattern[known]

    def linked(self, names: Sequence[str], others: Sequence[str]) -> NDArray[np.bool_]:
        """Return which of `names` covary with which of `others`."""
        return np.abs(self.pattern[np.ix_(self.places(names), self.places(others))]) > NEGLIGIBLE

    def degenerate(self, names: Sequence[str], given: Sequence[str]) -> list[str]:
        """Return those of `names` that enter a linear combination with no variance, conditional on `given`."""
        places = self.places(names)
        eigenvalues, eigenvectors = np.linalg.eigh(self.left_by(given)[np.ix_(places, places)])
        involved = (np.abs(eigenvectors[:, eigenvalues < NEGLIGIBLE]) > 1e-6).any(axis=1)
        return [name for name, flag in zip(names, involved, strict=True) if flag]

    def basis(self, names: Sequence[str]) -> list[str]:
        """Return a linearly independent subset of `names` that determines the rest."""
        chosen: list[str] = []
        for name in names:
            chosen += [] if self.degenerate([name], chosen) else [name]
        return chosen


def joint_of(parameters: ParameterNodes, number: int, cases: Cases, without: Collection[int] = ()) -> Gaussian:
    """Return a block's distribution in RAM form: T (a + G x) and T S T', where T is the inverse of I - A.

    The variances in `without` are those of residuals that are not normal, and are left out.
    """
    table = parameters.table
    block = table.blocks[number]
    names = (*block.observed, *block.latents)
    columns = (None, *block.covariates)
    cells: dict[str, list[tuple[int, int, int]]] = {"paths": [], "covariances": [], "means": []}
    for row, p in enumerate(table.parameters):
        if p.block != number or table.constants.get(row) == 0 or p.kind in _APART or row in without:
            continue
        i = names.index(p.target.name)
        if p.op == "~~":
            cells["covariances"] += {(row, i, names.index(p.rhs)), (row, names.index(p.rhs), i)}
        elif p.op == "~1" or p.source.name in columns:
            cells["means"].append((row, i, columns.index(p.source.name if p.rhs else None)))
        else:
            cells["paths"].append((row, i, names.index(p.source.name)))

    def matrix(entries: list[tuple[int, int, int]], width: int) -> Any:
        rows, i, j = np.array(entries, dtype=int).reshape(-1, 3).T
        zeros = pt.zeros((len(names), width))
        return zeros[i, j].inc(parameters.vector(rows.tolist())) if entries else zeros

    total = pt.linalg.inv(pt.eye(len(names)) - matrix(cells["paths"], len(names)))
    mean = with_constant(cases.take(block.covariates)) @ (total @ matrix(cells["means"], len(columns))).T
    generic = [0.0 if row in without else value for row, value in enumerate(generic_values(table))]
    pattern = as_array(implied_moments(table, generic)[number].cov_rows(names))
    sds = np.sqrt(np.where(np.diag(pattern) > 0, np.diag(pattern), 1.0))
    return Gaussian(
        names, mean, total @ matrix(cells["covariances"], len(names)) @ total.T, pattern / np.outer(sds, sds)
    )
