"""Prior and posterior predictive checks: each variable's data beside its replicates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.polynomial.hermite_e import hermeval
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, suggest
from bayessem.data.sample import Cases
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.layout import layouts_of
from bayessem.likelihoods.projection import projection_of
from bayessem.posterior.checking.design_effects import Sampled
from bayessem.posterior.draws import Posterior
from bayessem.posterior.quantities import Interval, Quantities

REPLICATES = 200
SHAPE = ("skewness", "kurtosis")  # which a normal likelihood fixes, whatever the priors
BINS, MOST_PANELS = 16, 12
_MOST_CELLS = 20_000  # of a replicate; larger data are checked on a random part of their cases or clusters


@dataclass(frozen=True, slots=True)
class Replicated:
    """One variable in one group. The first row of each array is of the data, and the others are of replicates."""

    name: str
    suffix: str
    statistics: dict[str, Floats]
    values: Floats | None = None  # the observed values only; None for published moments
    categories: tuple[str, ...] = ()
    sampled: Sampled | None = None  # a survey's

    @property
    def varies(self) -> bool:
        """False for a part of an outcome that has no data of its own, such as `log_df(y)`."""
        return self.values is None or bool(self.values.any())


@dataclass(frozen=True, slots=True)
class Histogram:
    """The share of the data in each bin, and the band that holds the replicates' shares."""

    name: str
    edges: Floats
    observed: Floats
    band: Floats
    categories: tuple[str, ...]


def replicates_of(source: Posterior, likelihood: Likelihood, seed: int, needs_cases: bool = False) -> list[Replicated]:
    """Products are not checked, as they are functions of their parts."""
    sample, rng = likelihood.data, np.random.default_rng(seed)
    projection = projection_of(source.spec.table, sample)
    values, found = projection.extended(source.as_sampled.thinned(REPLICATES)), list[Replicated]()
    for layout in layouts_of(projection.table):
        if not needs_cases and (statistics := likelihood.replicated_statistics(layout, values, rng)):
            found += [Replicated(name, layout.suffix, own) for name, own in statistics.items()]
            continue
        group = sample.with_rows("plot_predictive()").cases[layout.position]
        cases = _some(
            replace(group, index=pd.RangeIndex(group.n)), _MOST_CELLS / len(layout.names) / sum(sample.sizes), rng
        )
        units = likelihood.units.codes[layout.position][cases.index] if likelihood.survey else None
        sets = np.vstack([cases.take(layout.names)[None], likelihood.replicates(layout, cases, values, rng)])
        for name, own in zip(layout.names, np.moveaxis(sets, 2, 0), strict=True):
            seen, categories = ~np.isnan(own[0]), tuple(map(str, layout.table.categories.get(name, ())))
            if (own := own[:, seen]).size:
                sampled = None if units is None else Sampled(cases.counts[seen], units[seen], source.unadjusted is None)
                shares = {f"share of {label}": _mean(own == k, sampled) for k, label in enumerate(categories)}
                found.append(
                    Replicated(name, layout.suffix, shares or _moments(own, sampled), own, categories, sampled)
                )
    return [variable for variable in found if variable.name not in projection.table.products and variable.varies]


def _mean(sets: NDArray[Any], sampled: Sampled | None) -> Floats:
    return sampled.widened(np.average(sets, 1, sampled.weights), sets[0]) if sampled else sets.mean(axis=1)


def _moments(sets: Floats, sampled: Sampled | None) -> dict[str, Floats]:
    mean = partial(np.average, axis=1, weights=sampled.weights if sampled else None)
    sds = np.sqrt(mean((deviations := sets - mean(sets)[:, None]) ** 2))
    z = deviations / np.where(sds > 0, sds, np.inf)[:, None]
    squares = z * z
    found = {"mean": mean(sets), "sd": sds} | dict(zip(SHAPE, (mean(squares * z), mean(squares**2) - 3), strict=True))
    if not sampled:
        return found
    influences = (hermeval(z[0], axis) for axis in np.eye(5)[1:])
    return {name: sampled.widened(found[name], own) for name, own in zip(found, influences, strict=True)}


def _some(cases: Cases, share: float, rng: np.random.Generator) -> Cases:
    count = cases.codes.max() + 1
    return cases if share >= 1 else cases.subset(rng.permutation(count)[: max(int(share * count), 10)])


def predictive_frame(variables: Sequence[Replicated], interval: Interval, prior: bool) -> pd.DataFrame:
    """`p` is the share of the replicates above the data, in which a tie counts half."""
    draws = {
        f"{v.name}{v.suffix}: {kind}": values
        for v in variables
        for kind, values in v.statistics.items()
        if not (prior and kind in SHAPE)
    }
    frame = Quantities({name: values[1:] for name, values in draws.items()}).moments(interval)
    frame.insert(0, "observed", [values[0] for values in draws.values()])
    return frame.assign(p=[(1 + np.sign(values[1:] - values[0]).mean()) / 2 for values in draws.values()])


def _histogram(groups: Sequence[Replicated]) -> Histogram:
    """Pool one variable's groups. The bins reach as far as the data do, and as a typical replicate does."""
    values, categories = np.hstack([g.values for g in groups if g.values is not None]), groups[0].categories
    if categories:
        edges = np.linspace(-0.5, len(categories) - 0.5, len(categories) + 1)
    else:
        low, high = np.median(np.quantile(values[1:22], [0.01, 0.99], axis=1), axis=1)
        edges = _edges(values[0], min(low, values[0].min()), max(high, values[0].max()))
    bins, parts = np.searchsorted(edges, values), [group.sampled for group in groups if group.sampled]
    sampled = Sampled.joined(parts) if parts else None
    shares = np.column_stack([_mean(bins == k, sampled) for k in range(1, len(edges))]).clip(0, 1)
    return Histogram(groups[0].name, edges, shares[0], Interval().ends(np.sort(shares[1:].T)), categories)


def _edges(data: Floats, low: float, high: float) -> Floats:
    """Data on a coarse grid, such as ratings, get bins that each hold equally many of its points."""
    steps = np.diff(np.unique(data))
    width = (high - low) / BINS or 1.0
    grid = steps.min() if len(steps) and steps.min() > width / 8 else width / 8
    width, origin = grid * max(round(width / grid), 1), data.min() - grid / 2
    return origin + width * np.arange(np.floor((low - origin) / width), np.floor((high - origin) / width) + 2)


def histograms_of(variables: Sequence[Replicated], names: Sequence[str] | None) -> list[Histogram]:
    """By default, return those of the 12 variables that lie furthest outside the replicates' band."""
    groups: dict[str, list[Replicated]] = {}
    for variable in variables:
        groups.setdefault(variable.name, []).append(variable)
    for name in (name for name in names or () if name not in groups):
        raise BayesSEMError(f"'{name}' is not an observed outcome of this model.{suggest(str(name), groups)}")
    histograms = [_histogram(groups[name]) for name in names or groups]
    distances = [np.abs(h.observed - h.observed.clip(*h.band.T)).sum() for h in histograms]
    return histograms if names else [histograms[k] for k in sorted(np.argsort(np.negative(distances))[:MOST_PANELS])]
