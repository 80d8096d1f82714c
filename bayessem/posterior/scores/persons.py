"""What follows from each person's own effects in a series: their standardized paths, and whether they are stable."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, Sample
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.layout import Layout
from bayessem.likelihoods.projection import projection_of
from bayessem.posterior.derived.formulas import Solution
from bayessem.posterior.draws import Posterior
from bayessem.posterior.quantities import Interval, Quantities
from bayessem.posterior.scores.frame import DRAWS, affordable, as_frame, by_cluster, groups_with_rows
from bayessem.posterior.simulation import generator
from bayessem.spec.traversal.recursion import Recursion
from bayessem.syntax.composites import is_auxiliary


class _Persons(NamedTuple):
    layout: Layout
    labels: pd.Index
    solution: Solution  # whose arrays are (person, draw)
    draws: int

    def broadcast(self, value: Floats) -> Floats:
        return np.broadcast_to(value, (len(self.labels), self.draws))

    def unstable(self) -> pd.DataFrame:
        """Return each person's probability of that, or no column if all persons have the same lagged effects."""
        occasions = self.solution.occasions[self.layout.numbers[0]]
        shares = {"unstable": 1 - self.broadcast(occasions.is_stable).mean(axis=1)}
        return pd.DataFrame(shares if occasions.recursion.has_random_dynamics else {}, self.labels)

    def standardized(self, interval: Interval) -> pd.DataFrame:
        """A random slope has its own name. The draws in which a person is unstable are left out."""
        table, block = self.layout.table, self.layout.numbers[0]
        paths = [
            (row, p) for row, p in sorted([*table.paths, *table.slopes]) if p.block == block and not is_auxiliary(p.rhs)
        ]
        slopes = [path.slope for _, path in paths]
        names, figures = [], []
        for row, path in paths:
            names.append(path.slope if path.slope and slopes.count(path.slope) == 1 else path.stem)
            with np.errstate(all="ignore"):
                draws = self.broadcast(self.solution.standardized(row))
            figures.append(Quantities({str(k): own for k, own in enumerate(draws)}).moments(interval).iloc[:, :4])
        return as_frame(np.stack(figures, axis=1), self.labels, names)


def standardized_effects_of(
    posterior: Posterior, likelihood: Likelihood, sample: Sample, ci_prob: float, seed: int | None
) -> pd.DataFrame:
    interval, groups = Interval(ci_prob), _persons(posterior, likelihood, sample, seed)
    return by_cluster({p.layout.blocks[0].group: p.standardized(interval).join(p.unstable()) for p in groups})


def instability_of(posterior: Posterior, likelihood: Likelihood, sample: Sample, seed: int | None) -> pd.DataFrame:
    table = posterior.spec.table
    if not any(Recursion(table, block).has_random_dynamics for block in table.lowest_blocks):
        return pd.DataFrame()
    return by_cluster({p.layout.blocks[0].group: p.unstable() for p in _persons(posterior, likelihood, sample, seed)})


def _persons(posterior: Posterior, likelihood: Likelihood, sample: Sample, seed: int | None) -> Iterator[_Persons]:
    """Covariates have the variances that they have among all the fitted rows."""
    table, seeds = posterior.spec.table, generator(seed).integers(2**63, size=len(sample.groups))
    projection = projection_of(table, likelihood.data)
    for layout, cases in groups_with_rows(likelihood, sample):
        values, rng = affordable(posterior.thinned(DRAWS), cases), np.random.default_rng(seeds[layout.position])
        persons = {layout.numbers[0]: _handed_down(likelihood, layout, cases, values, rng)}
        clusters = cases.at_level(2).clusters
        assert clusters is not None
        solution = Solution(table, projection, list(values), persons=persons)
        yield _Persons(layout, clusters.categories.rename("cluster"), solution, values.shape[1])


def _handed_down(
    likelihood: Likelihood, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator
) -> dict[str, Floats]:
    """Return a joint (person, draw) draw of each effect, with the parts of any outer clusters."""
    names = [(), *map(layout.table.random_effects, layout.numbers[1:])]
    by_level = likelihood.latent_values(layout, cases, names, values, rng, are_whole=True, are_joint=False)
    first_rows, handed = cases.at_level(2).first_rows, {}
    for block, level_names, level in reversed([*zip(layout.levels, names, by_level, strict=True)][1:]):
        of_persons = level.draws[:, cases.at_level(block.level).codes[first_rows]]
        handed |= dict(zip(level_names, of_persons.T, strict=True))
    return handed
