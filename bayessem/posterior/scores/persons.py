"""Each person's own effects in a series, raw or standardized, and the probability that they are unstable."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, Sample
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.projection import projection_of
from bayessem.posterior.derived.formulas import Solution
from bayessem.posterior.draws import Posterior
from bayessem.posterior.quantities import Interval, Quantities
from bayessem.posterior.scores.frame import DRAWS, affordable, as_frame, by_cluster, groups_with_rows
from bayessem.posterior.scores.summary import mixture_summary
from bayessem.posterior.simulation import generator
from bayessem.syntax.composites import is_auxiliary


def own_effects_of(
    posterior: Posterior, likelihood: Likelihood, sample: Sample, in_sds: bool, ci_prob: float, seed: int | None
) -> pd.DataFrame:
    """Covariates have the variances that they have among all the fitted rows."""
    table, seeds = posterior.spec.table, generator(seed).integers(2**63, size=len(sample.groups))
    projection, interval, frames = projection_of(table, likelihood.data), Interval(ci_prob), {}
    for layout, cases in groups_with_rows(likelihood, sample):
        values, rng = affordable(posterior.thinned(DRAWS), cases), np.random.default_rng(seeds[layout.position])
        block, names = layout.numbers[0], [(), *map(table.random_effects, layout.numbers[1:])]
        by_level = likelihood.latent_values(layout, cases, names, values, rng, are_whole=True, are_joint=False)
        handed = _handed_down(cases, names, [level.draws for level in by_level])
        solution, persons = Solution(table, projection, list(values), persons={block: handed}), cases.classifications[0]
        labels, shape = persons.categories.rename("cluster"), (len(persons.categories), values.shape[1])
        with np.errstate(all="ignore"):
            if in_sds:
                frame = _standardized(solution, block, labels, interval)
            else:
                frame = as_frame(mixture_summary(by_level[1].means, by_level[1].variances, ci_prob), labels, names[1])
            if solution.occasions[block].recursion.has_random_dynamics:
                frame["unstable"] = 1 - np.broadcast_to(solution.occasions[block].is_stable, shape).mean(axis=1)
        frames[layout.blocks[0].group] = frame
    return by_cluster(frames)


def _handed_down(cases: Cases, names: Sequence[Sequence[str]], draws: Sequence[Floats]) -> dict[str, Floats]:
    """Return each effect as (person, draw). That of the lowest level that has it includes the higher parts."""
    first_rows, handed = cases.at_level(2).first_rows, dict[str, Floats]()
    for level in range(len(names), 1, -1):
        of_persons = draws[level - 1][:, cases.at_level(level).codes[first_rows]]
        handed |= dict(zip(names[level - 1], of_persons.T, strict=True))
    return handed


def _standardized(solution: Solution, block: int, labels: pd.Index, interval: Interval) -> pd.DataFrame:
    """A random slope has its own name. The draws in which a person is unstable are left out."""
    table, shape = solution.table, (len(labels), len(solution.values[0]))
    paths = {row: p for row, p in (*table.slopes, *table.paths) if p.block == block and not is_auxiliary(p.rhs)}
    slopes = {row: str(path.slope) for row, path in table.slopes if row in paths}
    of_one_path = {row: name for row, name in slopes.items() if [*slopes.values()].count(name) == 1}
    names, figures = [of_one_path.get(row, path.stem) for row, path in paths.items()], []
    for row in paths:
        draws = np.broadcast_to(solution.standardized(row), shape)
        figures.append(Quantities(dict(zip(labels, draws, strict=True))).moments(interval).iloc[:, :4])
    return as_frame(np.reshape(figures, (len(names), len(labels), 4)).swapaxes(0, 1), labels, names)
