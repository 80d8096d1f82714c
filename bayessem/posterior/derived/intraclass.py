"""Intraclass correlations: the shares of a variable's variance that lie between clusters.

The variance of y at level k is the mean of (E[y | its cluster of level k] - E[y | its cluster of level k + 1])².
These conditional means are polynomials in the random effects and in the covariates' parts at each level.

A model takes each covariate to vary at its own level alone. So an analysis of variance of the data finds how much of it
lies higher up, and that variance is moved there.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise, product
from typing import Any

import numpy as np
import pandas as pd
from numpy.polynomial.hermite_e import hermegauss
from numpy.typing import NDArray
from scipy.special import expit

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.posterior.derived.formulas import Solution
from bayessem.spec.description.families import LOGISTIC_VARIANCE, ZERO, Outcome
from bayessem.spec.description.linear import exact
from bayessem.spec.description.table import Node, Table
from bayessem.spec.traversal.clusters import Cluster, Polynomial
from bayessem.spec.traversal.moments import Implied

_POINTS, _WEIGHTS = hermegauss(21)
_WEIGHTS /= _WEIGHTS.sum()

type Moved = Mapping[tuple[Node, Node], float]  # what to add to the model's covariances of the covariates' parts


def with_intraclass_correlations(table: Table) -> list[Node]:
    """Return the variables of level 1 that have a random intercept."""
    nodes = (node for node in table.variance_rows if table.blocks[node.block].level == 1)
    return [node for node in nodes if len(table.parts_of(node)) > 1 and node.name not in table.products]


def scales(table: Table) -> dict[str, str]:
    """Say of what each intraclass correlation is, where the outcome is not normal."""
    found: dict[str, str] = {}
    for node in with_intraclass_correlations(table):
        outcome = table.outcome_at(node)
        if outcome and outcome.family != "student_t":
            scale = "counts" if _is_count(outcome, node) else "latent response"
            found |= {table.name_of(node._replace(block=node.block + up)): scale for up in range(1, table.depth)}
    return found


def _is_count(outcome: Outcome, node: Node) -> bool:
    return outcome.traits.values == "count" and node.name in outcome.own


def intraclass_correlations(moved: Moved, solution: Solution) -> dict[str, Any]:
    """Return the share of each variable's variance that lies at each higher level."""
    table, found = solution.table, {}
    groups = {number: _Levels(solution, number, moved) for number in range(0, len(table.blocks), table.depth)}
    for node in with_intraclass_correlations(table):
        variances = groups[node.block].variances(node)
        for up in range(1, table.depth):
            part = node._replace(block=node.block + up)
            if groups[node.block].varies_at(node.name, part.block):
                found[table.name_of(part)] = variances[up] / sum(variances[1:], variances[0])
    return found


@dataclass(frozen=True)
class _Levels:
    """The levels of the group whose first block is `number`."""

    solution: Solution
    number: int
    moved: Moved

    @property
    def _blocks(self) -> range:
        return range(self.number, self.number + self.solution.table.depth)

    def _constant(self, value: float) -> Any:
        return self.solution.arithmetic.number(exact(float(value)))

    def _through_covariates(self, name: str, number: int, implied: Implied) -> Polynomial:
        """Return the sum of a block's covariates' moved parts, each times its effect on a variable."""
        block, total = self.solution.projection.table.blocks[number], Polynomial({})
        weights = {key: weight for key, weight in implied.mean[name].items() if key is not None}
        if modelled := block.modelled_covariates:
            weights |= dict(zip(modelled, implied.total_rows([name], modelled)[0], strict=True))
        for covariate, weight in weights.items():
            parts = (_part(covariate, level) for level in self._blocks)
            total += Polynomial({(part,): 1 for part in parts if (part, part) in self.moved}) * weight
        return total

    @cached_property
    def _cluster(self) -> Cluster:
        def centre(node: Node) -> Polynomial:
            through = self._through_covariates(node.name, node.block, self.solution.implied[node.block])
            return through + self.solution.mean(node)

        return replace(self.solution.cluster(self.number), centre=centre)

    def _mean(self, name: str) -> Polynomial:
        """Return a variable's mean, given the random effects and the covariates' moved parts."""
        projection, within = self.solution.projection, self._cluster.within
        mean = self._cluster.intercept(name) + self._through_covariates(name, self.number, within)
        covariates = projection.table.blocks[self.number].covariates
        for covariate, centre in zip(covariates, projection.means[self.number], strict=True):
            mean += Polynomial.of(within.mean[name].get(covariate, 0)) * self._constant(centre)
        return mean

    @cached_property
    def _cov(self) -> Callable[[Node, Node], Any]:
        @cache
        def cov(first: Node, second: Node) -> Any:
            if (first, second) in self.moved:
                return self._constant(self.moved[first, second])
            paths_to = self.solution.table.paths_to
            return self.solution.between(first, second) if first in paths_to and second in paths_to else 0

        return cov

    def _deviations(self, name: str) -> tuple[list[Polynomial], Any]:
        """Return what each level adds to the mean of the level above it, and the overall mean."""
        mean, deviations = self._mean(name), []
        for block in self._blocks:
            higher = mean.averaged(self._cov, block)
            deviations.append(mean - higher)
            mean = higher
        return deviations, mean[()]

    def varies_at(self, name: str, block: int) -> bool:
        return any(node.block == block for monomial in self._mean(name).terms for node in monomial)

    def _covariances(self, first: str, second: str) -> list[Any]:
        """Return the covariance of two linear predictors at each level, from level 1 up."""
        pairs = zip(self._deviations(first)[0], self._deviations(second)[0], strict=True)
        found = [self._constant(0) + (left * right).averaged(self._cov)[()] for left, right in pairs]
        found[0] += self.solution.cov(self.number, first, second)
        return found

    def variances(self, node: Node) -> list[Any]:
        """Return a variable's variance at each level, from level 1 up."""
        solution, outcome = self.solution, self.solution.table.outcome_at(node)
        variances = self._covariances(node.name, node.name)
        if node in solution.without_variance:
            variances[0] = solution.arithmetic.undefined
        if solution.arithmetic.is_exact:  # any constant may stand for the noise of a count or a logit
            return [variances[0] + int(node in solution.on_link_scale), *variances[1:]]
        variances = [np.maximum(variance, 0) for variance in variances]
        if outcome and _is_count(outcome, node):
            return self._count_variances(node, outcome, variances)
        if node in solution.on_link_scale:  # the log odds of a nominal level, or of an excess zero
            variances[0] = variances[0] + LOGISTIC_VARIANCE
        return variances

    def _count_variances(self, node: Node, outcome: Outcome, variances: Sequence[Any]) -> list[Any]:
        """Return the variances of the counts, as if their linear predictors were normal.

        Let the log mean have the variance v_k at level k and above, and let m be the mean count. The mean product of
        two counts that share a cluster of level k is m² exp(v_k), and a count's mean square is m + (1 + a) m² exp(v_1),
        where a is the dispersion. With excess zeros, each term is multiplied by the chance that none intervenes. That
        chance is weighted by the counts' means, which shifts its log odds by their covariance with the log mean.
        """
        shared = _from_each_level_up(variances)
        mean = np.exp(self._deviations(node.name)[1] + shared[0] / 2)
        dispersion = self.solution.values[self.solution.table.variance_rows[node]]
        mean_products = [mean**2 * np.exp(variance) for variance in shared]
        mean_products[0] = mean_products[0] * (1 + dispersion)
        if outcome.traits.part == ZERO:
            zero = outcome.predictors[1]
            centre = self._deviations(zero)[1]
            spreads = _from_each_level_up([np.maximum(variance, 0) for variance in self._covariances(zero, zero)])
            shifts = _from_each_level_up(self._covariances(zero, node.name))
            mean = mean * _no_excess_zero(centre + shifts[0], spreads[0], 0.0, cases=1)
            for level, (spread, shift) in enumerate(zip(spreads, shifts, strict=True)):
                chance = _no_excess_zero(centre + shifts[0] + shift, spread, spreads[0] - spread, 2 if level else 1)
                mean_products[level] = mean_products[level] * chance
        mean_products[0] = mean_products[0] + mean
        return [lower - higher for lower, higher in pairwise(mean_products)]


def _from_each_level_up(variances: Sequence[Any]) -> list[Any]:
    """Return the sums from each level to the top, and then 0, which cases of different outer clusters share."""
    return [sum(variances[level:], 0.0) for level in range(len(variances) + 1)]


def _no_excess_zero(centre: Any, shared: Any, apart: Any, cases: int) -> Floats:
    """Return the chance that none of some cases is an excess zero. Their log odds are normal, with a shared part."""
    centre, shared, apart = (np.asarray(value)[..., None, None] for value in (centre, shared, apart))
    log_odds = centre + np.sqrt(shared) * _POINTS[:, None] + np.sqrt(np.maximum(apart, 0)) * _POINTS
    return np.asarray((expit(-log_odds) @ _WEIGHTS) ** cases @ _WEIGHTS)


def _part(covariate: str, block: int) -> Node:
    return Node(block, f"part({covariate})")


def moved_covariances(table: Table, groups: Sequence[Cases]) -> Moved:
    """Return what the data add, at each level, to the covariances that the model gives its covariates there."""
    moved = {}
    for number, cases in zip(range(0, len(table.blocks), table.depth), groups, strict=True):
        homes = {
            name: level
            for level, block in enumerate(table.blocks[number : number + table.depth])
            for name in (*block.covariates, *block.modelled_covariates)
            if len(table.parts_of(Node(number + level, name))) == 1
        }
        names, levels = list(homes), np.array(list(homes.values()))
        if not names or (components := _variance_components(cases, names, levels, table.depth)) is None:
            continue
        for (i, first), (j, second) in product(enumerate(names), repeat=2):
            for level in range(max(levels[i], levels[j]), table.depth):
                is_home = level == levels[i] == levels[j]  # where the model has their whole covariance
                added = -components[level + 1 :, i, j].sum() if is_home else components[level, i, j]
                moved[_part(first, number + level), _part(second, number + level)] = float(added)
    return moved


def _variance_components(cases: Cases, names: Sequence[str], homes: NDArray[np.intp], depth: int) -> Floats | None:
    """Return the (level, covariate, covariate) covariances of a nested analysis of variance of the complete rows.

    The sums of squares within the clusters of one level have the expectation sum_k c_k V_k over the lower levels k,
    where c_k = n - sum over units of level k of (its size)² / (its cluster's size).
    """
    values = cases.take(names)
    complete = ~np.isnan(values).any(axis=1)
    frame = pd.DataFrame(values[complete])
    if len(frame) < 2:
        return None
    units = [cases.at_level(level + 1).codes[complete] for level in range(depth)] + [np.zeros(len(frame), int)]
    sizes = [np.bincount(codes)[codes] for codes in units]
    sds = frame.std(ddof=0).replace(0, 1).to_numpy()
    squares, weights = [], np.zeros((depth, depth))
    for level in range(depth):
        deviations = (frame - frame.groupby(units[level + 1]).transform("mean")).to_numpy() / sds
        squares.append((deviations.T @ deviations).ravel())
        weights[level, : level + 1] = [len(frame) - (size / sizes[level + 1]).sum() for size in sizes[: level + 1]]
    components = np.linalg.lstsq(weights, np.array(squares))[0].reshape(depth, len(names), len(names))
    # A covariate that is centred or balanced within clusters has a negative estimate between them.
    for component, home in product(components, set(homes.tolist())):
        alike = np.ix_(homes == home, homes == home)
        eigenvalues, eigenvectors = np.linalg.eigh(component[alike])
        component[alike] = eigenvectors * eigenvalues.clip(0) @ eigenvectors.T
    totals = np.diag(components.sum(axis=0))
    scale = sds / np.sqrt(np.where(totals > 0, totals, 1))  # so that the parts sum to each covariate's variance
    return np.asarray(components * np.outer(scale, scale))
