"""The jointly normal variables of a block, as multivariate nodes of the PyMC model.

With A the paths among them and S the covariances of their residuals, their covariance matrix is

    Sigma = T S T',    where T = (I - A)^-1    (the RAM form of McArdle and McDonald, 1984).

Whatever gets no node is thereby integrated out. Where latent variables are sampled, the density is factored into
`exact`, `scores` given `exact`, and `observed` given both. The exact variables are those with no variance given the
latent ones, so in the usual order their distribution would be degenerate.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.data.sample import patterns_of
from bayessem.spec.description.table import Table
from bayessem.spec.description.values import generic_values

NEGLIGIBLE = 1e-9


@dataclass(frozen=True, slots=True)
class JointNormal:
    names: tuple[str, ...]
    mean: Any  # (unit, variable)
    cov: Any
    generic_cov: Floats  # in standard units at generic values, which shows what is degenerate or independent

    @classmethod
    def of_block(cls, table: Table, block: int, names: Sequence[str], mean: Any, values: Any) -> "JointNormal":
        """`values` is a tensor of all the table's rows."""
        generic = _covariance(np, table, block, names, np.array(generic_values(table), dtype=float))
        sds = np.sqrt(np.where(np.diag(generic) > 0, np.diag(generic), 1.0))
        return cls(tuple(names), mean, _covariance(pt, table, block, names, values), generic / np.outer(sds, sds))

    def _places(self, names: Sequence[str]) -> list[int]:
        return [self.names.index(name) for name in names]

    def moments(self, names: Sequence[str]) -> tuple[Any, Any]:
        """Return the mean and the covariance matrix of some of the variables."""
        places = self._places(names)
        return self.mean[:, places], self.cov[np.ix_(places, places)]

    def given(self, names: Sequence[str], values: Any) -> "JointNormal":
        """Return the conditional distribution, given (unit, variable) values."""
        places = self._places(names)
        mean, cov = self.moments(names)
        slopes = pt.linalg.solve(cov, self.cov[places], assume_a="pos")
        conditional_mean = self.mean + (values - mean) @ slopes
        conditional_cov = self.cov - self.cov[:, places] @ slopes
        return JointNormal(self.names, conditional_mean, conditional_cov, self._generic_given(names))

    def _generic_given(self, names: Sequence[str]) -> Floats:
        places, cov = self._places(names), self.generic_cov
        return cov - cov[:, places] @ np.linalg.pinv(cov[np.ix_(places, places)], NEGLIGIBLE, True) @ cov[places]

    def are_independent(self, names: Sequence[str]) -> bool:
        places = self._places(names)
        return bool((np.abs(np.triu(self.generic_cov[np.ix_(places, places)], 1)) < NEGLIGIBLE).all())

    def degenerate(self, names: Sequence[str], given: Sequence[str]) -> list[str]:
        """Return those of `names` that enter a linear combination with no variance, conditional on `given`."""
        places = self._places(names)
        eigenvalues, eigenvectors = np.linalg.eigh(self._generic_given(given)[np.ix_(places, places)])
        is_involved = (np.abs(eigenvectors[:, eigenvalues < NEGLIGIBLE]) > 1e-6).any(axis=1)
        return [names[place] for place in np.flatnonzero(is_involved).tolist()]

    def basis(self, names: Sequence[str]) -> list[str]:
        """Return a linearly independent subset of `names` that determines the rest."""
        chosen: list[str] = []
        for name in names:
            if not self.degenerate([name], chosen):
                chosen.append(name)
        return chosen


def _covariance(arrays: Any, table: Table, block: int, names: Sequence[str], values: Any) -> Any:
    """Return Sigma. `arrays` is NumPy or PyTensor, whichever holds the `values`."""
    places = {name: place for place, name in enumerate(names)}
    rows = {op: np.full((len(names), len(names)), -1) for op in ("=~", "~", "~~")}  # each cell's; -1 picks a zero
    for row, path in table.paths:
        if path.block == block and path.target.name in places and path.source.name in places:
            rows[path.op][places[path.target.name], places[path.source.name]] = row
    for row, parameter in table.of_kind("variances", "covariances"):
        if parameter.block == block and parameter.lhs in places and parameter.rhs in places:
            i, j = places[parameter.lhs], places[parameter.rhs]
            rows["~~"][i, j] = rows["~~"][j, i] = row
    with_zero = arrays.concatenate([values, np.zeros(1)])
    total_effects = arrays.linalg.inv(np.eye(len(names)) - with_zero[rows["=~"]] - with_zero[rows["~"]])
    return total_effects @ with_zero[rows["~~"]] @ total_effects.T


def incomplete_normal(name: str, mean: Any, cov: Any, data: Floats, dims: tuple[str, str]) -> Any:
    """Add multivariate normal rows whose missing values are integrated out."""
    return pm.CustomDist(
        name,
        mean,
        cov,
        dist=lambda mean, cov, size: pm.MvNormal.dist(mean, cov, size=size),
        logp=lambda value, mean, cov: _log_densities(np.isnan(data), value - mean, cov),
        signature="(p),(p,p)->(p)",
        observed=np.nan_to_num(data),  # the density ignores these zeros
        dims=dims,
    )


def _log_densities(missing: NDArray[np.bool_], residuals: Any, cov: Any) -> Any:
    """Return each row's log-density of the values that are not `missing`.

    In each pattern's covariance matrix, the missing variables' rows and columns are those of the identity.
    """
    patterns, size = patterns_of(missing), missing.shape[1]
    seen = np.array([~pattern for pattern, _ in patterns], dtype=float)
    pattern_of_row = np.empty(len(missing), dtype=int)
    for number, (_, rows) in enumerate(patterns):
        pattern_of_row[rows] = number
    masked = cov.reshape((size, size)) * (seen[:, :, None] * seen[:, None, :]) + (1 - seen)[:, :, None] * np.eye(size)
    roots = pt.linalg.cholesky(masked)
    whitened = (pt.linalg.inv(roots)[pattern_of_row] * (residuals * ~missing)[:, None, :]).sum(axis=-1)
    normalizers = pt.log(pt.diagonal(roots, axis1=1, axis2=2)).sum(axis=1) + seen.sum(axis=1) * np.log(2 * np.pi) / 2
    return -0.5 * (whitened**2).sum(axis=1) - normalizers[pattern_of_row]
