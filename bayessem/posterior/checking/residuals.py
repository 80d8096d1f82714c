"""Standardized residuals: the data's moments minus the implied ones, at each draw.

With observed moments S and m, and implied ones Sigma and mu, Bentler's residuals are

    (S_ij - Sigma_ij) / sqrt(S_ii S_jj)   and   (m_i - mu_i) / sqrt(S_ii),

and the SRMR is their root mean square. As in lavaan, an ordinal item and each level of a two-level model are judged by
correlations, in which Sigma is divided by its own SDs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.data.sample import Sample
from bayessem.identification.null_space import NullSpace
from bayessem.likelihoods.discrepancy import Discrepancy
from bayessem.likelihoods.layout import Layout, Normal, correlations_of
from bayessem.likelihoods.projection import Projection
from bayessem.posterior.quantities import Interval, Quantities
from bayessem.spec.building.products import upstream_of


@dataclass(frozen=True, slots=True)
class Residuals:
    """One block's standardized moments. `draws` is (moment, draw), of the observed minus the implied ones."""

    level: int | None
    names: list[str]
    observed: Floats
    draws: Floats
    counted: int  # how many of them, from the first, the SRMR sums
    cells: int  # the SRMR's denominator, which also counts moments that any model reproduces

    @property
    def srmr(self) -> Floats:
        """The SRMR by draw, centred on that of the posterior mean moments.

        Posterior uncertainty adds the residuals' variances to their expected sum of squares, even under a true model.
        They are taken off, as pD is from the chi-square.
        """
        draws = self.draws[: self.counted]
        squares = (draws**2).sum(axis=0) - draws.var(axis=1).sum()
        return np.sqrt(squares.clip(0) / self.cells)


def has_mean_structure(null_space: NullSpace, sample: Sample) -> bool:
    """Whether lavaan's `sem()` models the means: with groups, levels or missing values, or if the model names them."""
    table = null_space.table
    if not any(moment.kind == "mean" for moment in null_space.moments):
        return False
    if len(table.blocks) > 1 or (sample.groups[0].observed_shares(table.blocks[0].observed) < 1).any():
        return True
    names_an_intercept = any(p.span or row not in table.independent for row, p in table.of_kind("intercepts"))
    return names_an_intercept or any(table.constants.get(row) != 0 for row, _ in table.of_kind("means"))


def residuals_of(
    discrepancy: Discrepancy, null_space: NullSpace, projection: Projection, with_means: bool
) -> Iterator[Residuals]:
    """Yield each level's covariances, then its variances, and then the means that it holds."""
    layout, unrestricted = discrepancy.layout, discrepancy.unrestricted
    assert unrestricted is not None
    table = layout.table
    observed_covs = [_covariance(layout, level, unrestricted, projection)[0] for level in range(len(layout.blocks))]
    total_variances = dict.fromkeys([*layout.covariates, *layout.names], 0.0)
    for block, cov in zip(layout.blocks, observed_covs, strict=True):
        for name, variance in zip((*block.covariates, *block.observed), np.diag(cov), strict=True):
            total_variances[name] += variance

    for level, (block, observed_cov) in enumerate(zip(layout.blocks, observed_covs, strict=True)):
        names, covariates = (*block.covariates, *block.observed), len(block.covariates)
        pairs = _pairs(discrepancy, null_space, level, observed_cov)
        first, second = np.array(pairs, dtype=int).reshape(-1, 2).T
        by_correlation = np.array([table.has_levels or name in table.categories for name in names])
        continuous = [
            name
            for name in block.observed
            if name not in (*table.categories, *table.products) and total_variances[name] > 0
        ]
        higher = {name for above in layout.blocks[level + 1 :] for name in above.observed}
        with_mean = [name for name in continuous if with_means and name not in higher]

        moments = []  # (draw, moment) arrays, with the data's as the first draw
        for normal in chain([unrestricted], layout.batches(discrepancy.values)):
            cov, means = _covariance(layout, level, normal, projection), _means(layout, normal, projection)
            variances = np.diagonal(cov, axis1=1, axis2=2)
            sds = np.sqrt(np.where(by_correlation, variances, np.diag(observed_cov)))
            sds[sds == 0] = np.inf
            columns = [cov[:, first, second] / sds[:, first] / sds[:, second]]
            columns += [variances[:, names.index(name)] / total_variances[name] for name in continuous]
            columns += [means[:, layout.names.index(name)] / np.sqrt(total_variances[name]) for name in with_mean]
            moments.append(np.column_stack(columns))
        observed, implied = moments[0][0], np.vstack(moments[1:])

        labels = [f"{names[a]}~~{names[b]}" for a, b in pairs]
        labels += [f"{name}~~{name}" for name in continuous] + [f"{name}~1" for name in with_mean]
        labels = [label + block.suffix for label in labels]
        counted = len(pairs) + sum(not by_correlation[names.index(name)] for name in continuous)
        cells = len(pairs) + len(names) + covariates * (covariates - 1) // 2
        if with_means and not by_correlation.any():
            counted, cells = counted + len(with_mean), cells + len(names)
        yield Residuals(block.level, labels, observed, (observed - implied).T, counted, max(cells, 1))


def _covariance(layout: Layout, level: int, normal: Normal, projection: Projection) -> Floats:
    """Return the joint covariance of a level's covariates and its observed variables."""
    block = layout.blocks[level]
    lines, places = layout.design_columns(block), [layout.names.index(name) for name in block.observed]
    cov_x = projection.covariances[layout.numbers[level]]
    slopes = normal.weights[:, lines][..., places]
    given = (normal.between if level else normal.within)[:, places][..., places]
    across, corner = cov_x @ slopes, np.broadcast_to(cov_x, (len(normal), *cov_x.shape))
    return np.block([[corner, across], [across.mT, given + slopes.mT @ across]])


def _means(layout: Layout, normal: Normal, projection: Projection) -> Floats:
    """Return the (draw, outcome) means, at those of the covariates."""
    centre = np.ones(1 + len(layout.covariates))
    for number, block in zip(layout.numbers, layout.blocks, strict=True):
        centre[layout.design_columns(block)] = projection.means[number]
    return centre @ normal.weights


def _pairs(discrepancy: Discrepancy, null_space: NullSpace, level: int, observed_cov: Floats) -> list[tuple[int, int]]:
    """Leave out pairs never observed together, those with a constant, and a product with what precedes it."""
    number, block = discrepancy.layout.numbers[level], discrepancy.layout.blocks[level]
    names, covariates = (*block.covariates, *block.observed), len(block.covariates)
    together = {(m.other, m.node.name) for m in null_space.moments if m.kind == "covariance" and m.node.block == number}
    omitted = [{product, name} for product, earlier in upstream_of(null_space.table).items() for name in earlier]
    moved = null_space.table.blocks[number].covariates  # products that only the projection models
    correlations, steady = correlations_of(observed_cov), set(discrepancy.without_variance(level))
    pairs = []
    for (a, first), (b, second) in combinations(enumerate(names), 2):
        has_correlation = np.isfinite(correlations[a, b]) and steady.isdisjoint((first, second))
        is_seen = a < covariates or second in moved or (first, second) in together
        if b >= covariates and has_correlation and is_seen and {first, second} not in omitted:
            pairs.append((a, b))
    return pairs


def residual_frame(blocks: Sequence[Residuals], chains: int, interval: Interval, most: int | None) -> pd.DataFrame:
    """Return the moments with the largest residuals first."""
    draws = {
        name: row.reshape(chains, -1) for block in blocks for name, row in zip(block.names, block.draws, strict=True)
    }
    observed = pd.Series(np.concatenate([block.observed for block in blocks]), list(draws))
    largest = sorted(draws, key=lambda name: -abs(draws[name].mean()))[:most]
    frame = Quantities({name: draws[name] for name in largest}).summary(interval)
    frame.insert(0, "observed", observed)
    frame.insert(1, "implied", frame["observed"] - frame["mean"])
    return frame
