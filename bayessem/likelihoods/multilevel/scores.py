"""The posterior of the random effects and the factors, given the parameters and any sampled slopes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.likelihoods.layout import roots_of
from bayessem.likelihoods.multilevel.statistics import Statistics
from bayessem.spec.traversal.clusters import Polynomial
from bayessem.spec.traversal.moments import as_array, implied_moments


class Scores:
    """Means and variances are (draw, row or cluster, variable). Levels count from 0."""

    def __init__(self, statistics: Statistics, values: Floats, moments: Floats, u: Floats | None) -> None:
        self._statistics, self._values, self._structure = statistics, values, statistics.structure
        self._layout, self._size = self._structure.layout, len(self._structure.effects)
        self._implied = implied_moments(self._layout.table, list(values))
        self._slopes, self._z, *self._levels = statistics.run(
            moments, u, statistics.slopes, statistics.z, *statistics.entries
        )

    def effects(self, level: int, names: Sequence[str]) -> tuple[Floats, Floats]:
        """Return whole random intercepts and slopes, which include their parts at the levels above."""
        structure, own, size = self._structure, self._levels[level - 1], self._size
        known = self._slopes if level == 1 else own[..., 0, :0]
        means = np.dstack([own[..., size, :size], known])
        variances = np.dstack([np.diagonal(own[..., :size, :size], axis1=2, axis2=3), 0 * known])
        places = [[*structure.effects, *structure.sampled].index(name) for name in names]
        return means[..., places] + [structure.centres.get(name, 0.0) for name in names], variances[..., places]

    def _between(self, level: int) -> tuple[Floats, Floats]:
        """Return the covariance of the effects and the factors, and their weights on the design and on z."""
        latents, size, d = self._layout.blocks[level].latents, self._size, len(self._structure.sampled)
        both = as_array(self._structure.between(level, self._implied, latents), self._values.shape[1:])
        kept = np.r_[:size, size + d : both.shape[2]]
        return both[:, kept][..., kept], both[:, both.shape[2] :, kept]

    def _within(self) -> tuple[Floats, Floats]:
        """Return, by draw and kind of cell, the covariance of the outcomes and the factors, and their weights E."""
        structure, block, slopes = self._structure, self._layout.blocks[0], self._slopes[:, self._statistics.owners]
        entries = structure.within(list(self._values), (*block.observed, *block.latents), self._implied)
        both = sum(
            np.prod(slopes**powers, axis=2)[..., None, None]
            * as_array([[Polynomial.of(x)[monomial] for x in line] for line in entries], self._values.shape[1:])[
                :, None
            ]
            for monomial, powers in zip(structure.monomials, structure.powers, strict=True)
        )
        cov, weights = np.split(np.asarray(both), [len(entries[0])], axis=2)
        return cov, weights

    def factors(self, level: int) -> tuple[Floats, Floats]:
        if not level:
            return self._factors_within()
        (cov, weights), size = self._between(level), self._size
        own, across = self._levels[level - 1][..., size + 1 : 2 * size + 2, :size], cov[:, None, :size, size:]
        design = self._statistics.designs[level - 1]
        means = design @ weights[:, : design.shape[1], size:] + own[..., size, :] @ across[:, 0]
        means += self._z @ weights[:, design.shape[1] :, size:] if self._z.size else 0.0
        explained = (own[..., :size, :] @ across * across).sum(axis=2)
        return means, np.diagonal(cov, axis1=1, axis2=2)[:, None, size:] - explained

    def _factors_within(self) -> tuple[Floats, Floats]:
        statistics, (cov, weights), r = self._statistics, self._within(), len(self._structure.columns)
        seen, p, m = statistics.seen[..., None], statistics.seen.shape[1], statistics.columns.shape[1]
        across = cov[..., :p, p:] * seen
        slopes = np.linalg.solve(np.where(seen & seen.mT, cov[..., :p, :p], np.eye(p)), across)
        left = np.diagonal(cov[..., p:, p:], axis1=2, axis2=3) - (slopes * across).sum(axis=2)
        # A factor is its regression on the outcomes' residuals, less its own residual at the value 0.
        lines = (weights[..., :p] @ slopes - weights[..., p:])[:, statistics.kinds]
        by_effects = lines[..., m:, :] * statistics.columns[:, self._structure.columns, None]
        own = self._levels[0][:, :, [*range(r), self._size], :r][:, statistics.codes]
        means = np.vecmat(statistics.columns, lines[..., :m, :]) - np.vecmat(own[..., r, :], by_effects)
        return means, left[:, statistics.kinds] + (own[..., :r, :] @ by_effects * by_effects).sum(axis=2)

    def joint_draw(self, cases: Cases, moments: Floats, rng: np.random.Generator) -> Floats:
        """For one draw of the parameters, return (row, factor): simulated factors, plus their means given the data less
        the outcomes that were simulated with them.
        """
        statistics, structure, layout, size = self._statistics, self._structure, self._layout, self._size
        codes, made = [np.arange(cases.n), *(units.codes for units in statistics.levels)], []
        for level, design in enumerate(statistics.designs, 1):
            root = roots_of(self._between(level)[0])[0]
            made.append((rng.normal(size=(len(design), len(root))) @ root)[codes[level]])
        effects, (cov, weights), r = (
            np.sum([own[:, :size] for own in made], axis=0),
            self._within(),
            len(structure.columns),
        )
        terms = effects[:, :r] * statistics.columns[:, structure.columns]
        within = np.vecmat(rng.normal(size=(cases.n, cov.shape[2])), roots_of(cov[0])[statistics.kinds])
        within += np.vecmat(terms, weights[0, statistics.kinds, statistics.columns.shape[1] :])
        data, p = cases.values.copy(), statistics.seen.shape[1]
        data[:, [*map(cases.columns.index, layout.names)]] -= np.hstack([within[:, :p], effects[:, r:]])
        # With no stand-ins, u is z.
        rest = Statistics(structure, replace(cases, values=data), predictors=cases)
        scores, factors = (
            Scores(rest, self._values, moments, self._z),
            [within[:, p:], *(own[:, size:] for own in made)],
        )
        return np.hstack([own + scores.factors(k)[0][0, codes[k]] for k, own in enumerate(factors) if own.size])
