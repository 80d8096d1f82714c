"""Factor scores: each row's posterior, averaged over draws of the parameters."""

from collections import Counter
from collections.abc import Iterator
from numbers import Integral

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.data.sample import Cases, Sample
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.layout import Layout, layouts_of
from bayessem.posterior.draws import MAX_STORED, Posterior
from bayessem.posterior.quantities import Interval
from bayessem.posterior.scores.summary import mixture_summary
from bayessem.posterior.simulation import generator
from bayessem.spec.description.table import Block, Table
from bayessem.syntax.composites import is_auxiliary

DRAWS = 500
_FIGURES = ("", "_sd", "_lower", "_upper")


def scores_of(
    posterior: Posterior, likelihood: Likelihood, sample: Sample, ci_prob: float, seed: int | None
) -> pd.DataFrame:
    """Return the columns `f`, `f_sd`, `f_lower` and `f_upper` for each factor f, on the index of the sample's data.

    Rows that the sample left out are NaN. Only outcomes that are not normal make use of `seed`.
    """
    table, rng, ci_prob = posterior.spec.table, generator(seed), Interval(ci_prob).prob
    sample, titles = _to_score(table, sample, "scores")
    assert sample.index is not None
    factors = list(titles)
    figures = np.full((len(sample.index), len(factors), len(_FIGURES)), np.nan)
    values, streams = posterior.thinned(DRAWS), rng.spawn(len(sample.groups))
    for layout, cases, stream in zip(layouts_of(table), sample.cases, streams, strict=True):
        assert cases.positions is not None
        for block, own in _of_group(likelihood, layout, values, cases, ci_prob, stream) if cases.n else ():
            figures[np.ix_(cases.positions, [factors.index((block.level, name)) for name in block.latents])] = own
    columns = [title + figure for title in titles.values() for figure in _FIGURES]
    return _shown(pd.DataFrame(figures.reshape(len(figures), len(columns)), sample.index, columns))


def plausible_values_of(
    posterior: Posterior, likelihood: Likelihood, sample: Sample, sets: int, seed: int | None
) -> pd.DataFrame:
    """Return a column for each factor, on the set's number and the index of the sample's data."""
    table, rng = posterior.spec.table, generator(seed)
    sample, titles = _to_score(table, sample, "plausible_values")
    assert sample.index is not None
    most = min(posterior.flat.shape[1], MAX_STORED // (len(sample.index) * len(titles)))
    if isinstance(sets, bool) or not isinstance(sets, Integral) or not 1 <= sets <= most:
        raise BayesSEMError(f"sets must be a whole number from 1 to {most:,} here, not {sets!r}.")
    values = posterior.flat[:, rng.choice(posterior.flat.shape[1], sets, replace=False)]
    drawn = np.full((sets, len(sample.index), len(titles)), np.nan)
    for layout, cases in zip(layouts_of(table), sample.cases, strict=True):
        assert cases.positions is not None
        places = [list(titles).index((block.level, name)) for block in layout.levels for name in block.latents]
        if cases.n and places:
            drawn[:, cases.positions[:, None], places] = likelihood.joint_draws(layout, cases, values, rng)
    frames = {k: pd.DataFrame(own, sample.index, list(titles.values())) for k, own in enumerate(drawn, 1)}
    return _shown(pd.concat(frames, names=["set"]))


def _shown(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.drop(columns=list(filter(is_auxiliary, frame.columns)))


def cluster_effects_of(
    posterior: Posterior, likelihood: Likelihood, sample: Sample, level: int, ci_prob: float, seed: int | None
) -> pd.DataFrame:
    """Return the same four columns for each random intercept and slope, with a row for each cluster of a level."""
    table, rng, ci_prob, frames = posterior.spec.table, generator(seed), Interval(ci_prob).prob, {}
    if isinstance(level, bool) or level not in range(2, table.depth + 1):
        raise BayesSEMError(f"level must be {'2 or 3' if table.depth == 3 else 2} in this model, not {level!r}.")
    for layout, cases in ((layout, c) for layout, c in zip(layouts_of(table), sample.cases, strict=True) if c.n):
        names, clusters = table.random_effects(layout.numbers[int(level) - 1]), cases.at_level(level).clusters
        assert clusters is not None
        figures = np.empty((len(clusters.categories), len(names), len(_FIGURES)))
        for block, rows, means, variances in likelihood.cluster_effects(layout, cases, posterior.thinned(DRAWS), rng):
            if block.level == level:
                figures[rows] = mixture_summary(means, variances, ci_prob)
        columns = [name + figure for name in names for figure in _FIGURES]
        labels = clusters.categories.rename("cluster")
        frames[layout.blocks[0].group] = pd.DataFrame(figures.reshape(len(labels), len(columns)), labels, columns)
    if not frames:
        raise BayesSEMError("None of the rows has a cluster and a value of the model's variables. Check them.")
    return frames[None] if None in frames else pd.concat(frames, names=["group"])


def _to_score(table: Table, sample: Sample, method: str) -> tuple[Sample, dict[tuple[int | None, str], str]]:
    """Return the sample with its rows, and each factor's column by its level and name."""
    if not table.latents:
        raise BayesSEMError("The model has no latent variable, so there is nothing to score.")
    if not sample.has_rows:
        raise BayesSEMError(f"sample_cov has no cases to score. Give some rows, as in fit.{method}(data).")
    factors = dict.fromkeys((block.level, name) for block in table.blocks for name in block.latents)
    levels = Counter(name for _, name in factors)
    titles = {(level, name): name if levels[name] == 1 else f"{name}[{level}]" for level, name in factors}
    return sample.with_rows(f"{method}()"), titles


def _of_group(
    likelihood: Likelihood, layout: Layout, values: Floats, cases: Cases, ci_prob: float, rng: np.random.Generator
) -> Iterator[tuple[Block, Floats]]:
    """Yield each level's block with its (row, factor, figure) array."""
    if not (blocks := [block for block in layout.levels if block.latents]):
        return
    is_whole = likelihood.is_exact or cases.clusters is not None
    distinct, scored = (cases, np.arange(cases.n)) if is_whole else cases.distinct()
    figures = {block.level: np.empty((cases.n, len(block.latents), len(_FIGURES))) for block in blocks}
    for block, rows, means, variances in likelihood.conditionals(layout, distinct, values, rng):
        figures[block.level][rows] = mixture_summary(means, variances, ci_prob)
    yield from ((b, figures[b.level][cases.at_level(b.level).codes if b.level in (2, 3) else scored]) for b in blocks)
