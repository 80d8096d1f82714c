"""Finds a criterion's best optimum at the mode, and rotates every draw from there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import Sample
from bayessem.kernels.threads import single_threaded_blas
from bayessem.likelihoods.layout import draw_batches, spread_evenly
from bayessem.likelihoods.projection import projection_of
from bayessem.posterior.derived.formulas import Solution
from bayessem.posterior.rotation.criteria import criterion_of, target_of
from bayessem.posterior.rotation.optima import optima_of
from bayessem.posterior.rotation.search import Search
from bayessem.spec.building.exploratory import by_draw, factor_rows, turned
from bayessem.spec.class_order import cheapest_orders
from bayessem.spec.description.table import Rotation, Table
from bayessem.spec.description.values import completed
from bayessem.spec.priors.echelon import pilot_loadings
from bayessem.spec.specification import Specification

FOR_CURVATURE = 3000  # draws times dimensions; too few would let the seed sway draws between two optima
HEYWOOD = 0.99  # the root of a communality
CLOSE, APART = 0.05, 0.15  # a rival's criterion is within this share of the best, and a loading differs by this much


@dataclass(frozen=True)
class Factors:
    """One rotation's (draw, item, factor) standardized loadings, on uncorrelated factors, and those at the mode."""

    rotation: Rotation
    items: Sequence[str]
    loadings: Floats
    mode: Floats | None = None

    @cached_property
    def _search(self) -> Search:
        return Search(criterion_of(self.rotation, self.items), self.rotation.size, self.rotation.is_oblique)

    @cached_property
    def centre(self) -> Floats:
        """The mode, or else the draws' mean once each is turned towards it."""
        if self.mode is not None:
            return self.mode
        some = np.moveaxis(spread_evenly(np.moveaxis(self.loadings, 0, -1), 500), -1, 0)
        strengths, axes = np.linalg.eigh((some @ some.mT).mean(axis=0))
        centre = (axes * np.sqrt(strengths.clip(0)))[:, -self.rotation.size :]
        return np.asarray((some @ _towards(some, centre)).mean(axis=0))

    @cached_property
    def optima(self) -> tuple[Floats, Floats]:
        """The centre's turns and criteria from many starts, the best first."""
        target = target_of(self.rotation, self.items) if self.rotation.criterion == "target" else None
        return optima_of(self._search, self.centre, target)

    def matched(self, loadings: Floats, reference: Floats) -> Floats:
        """Return the signed permutations that the criterion allows and that bring each draw nearest the reference."""
        size, criterion = self.rotation.size, self.rotation.criterion
        products = reference.T @ loadings
        allowed = np.eye(size, dtype=bool) | (criterion != "target")
        if criterion == "bifactor":
            allowed[0, 1:] = allowed[1:, 0] = False
        chosen = np.eye(size)[cheapest_orders(np.where(allowed, -np.abs(products), np.inf))]
        is_signed = np.nan_to_num(target_of(self.rotation, self.items)).any(axis=0)[:, None]
        return np.asarray(chosen * np.where(is_signed, 1.0, np.copysign(1.0, products))).mT

    def best_turn(self, like: Floats | None) -> Floats:
        """Unless they follow `like`, the factors come by their sums of squared loadings, and sum to more than 0."""
        loadings = self.centre @ (best := self.optima[0][0])
        if like is None:
            kept = {"target": self.rotation.size, "bifactor": 1}.get(self.rotation.criterion, 0)
            like = loadings[:, [*range(kept), *(kept + np.argsort(-(loadings[:, kept:] ** 2).sum(axis=0)))]]
            like = like * np.copysign(1.0, (like * np.abs(like)).sum(axis=0))
        return np.asarray(best @ self.matched(loadings[None], like)[0])

    def turns(self, best: Floats) -> Floats:
        """Return each draw's turn, found from the centre's `best` one."""
        turns, reference = _towards(self.loadings, self.centre) @ best, self.centre @ best
        if self.rotation.size > 1:
            inverse, step = np.linalg.inv(best), max(len(turns) * self.rotation.dimensions // FOR_CURVATURE, 1)
            some = self.loadings[::step] @ turns[::step]
            guess = self._search.inverse_curvature(some, np.tile(inverse @ inverse.T, (len(some), 1, 1)))
            turns = self._search.improved(self.loadings, turns, guess)[0]
        return turns @ self.matched(self.loadings @ turns, reference)

    @property
    def rival(self) -> tuple[float, str, float] | None:
        """The nearest other optimum's excess over the best, as a share, and its largest change with that item."""
        turns, values = self.optima
        loadings = self.centre @ turns
        changes = np.abs(loadings @ self.matched(loadings, loadings[0]) - loadings[0]).max(axis=2)
        for value, own in zip(values, changes, strict=True):
            if own.max() > APART and (excess := (value - values[0]) / (abs(values[0]) + 1e-12)) < CLOSE:
                return float(excess), self.items[own.argmax()], float(own.max())
        return None


def _towards(loadings: Floats, goal: Floats) -> Floats:
    """Return the orthogonal turns that bring each draw nearest to the goal."""
    left, _, right = np.linalg.svd(loadings.mT @ goal)
    return np.asarray(left @ right)


def _scales(table: Table, sample: Sample, values: Floats) -> Iterator[Floats]:
    """Yield for each rotation the (draw, item, 1) reciprocal SDs, pooled over the groups that share the loadings."""
    projection, solutions = projection_of(table, sample), []
    with np.errstate(all="ignore"):
        for batch in draw_batches(values, sum(len(block.observed) ** 2 // 4 for block in table.blocks)):
            solution = Solution(table, projection, list(batch))
            solutions.append({node: solution.in_sds(np.ones(batch.shape[1]), node) for node in table.variance_rows})
    for rotation in table.rotations:
        items = [factor_rows(table, factors).items for factors in rotation.factors]
        alike = (own for own in items if len(own) == len(items[0]))
        scales = np.array([[np.concatenate([own[node] for own in solutions]) for node in nodes] for nodes in alike])
        yield np.nan_to_num((scales**-2.0).mean(axis=0) ** -0.5, nan=1.0).T[..., None]


def _mean_loadings(table: Table, sample: Sample, values: Floats) -> Iterator[Floats]:
    """Yield each rotation's (item, factor) standardized loadings, averaged over (row, draw) values."""
    for rotation, scales in zip(table.rotations, _scales(table, sample, values), strict=True):
        yield (by_draw(values, factor_rows(table, rotation.factors[0]).loadings) * scales).mean(axis=0)


def _uncorrelated(
    spec: Specification, sample: Sample, values: Floats, is_posterior: bool = True
) -> Iterator[tuple[Factors, Floats]]:
    """Yield each rotation's factors, with the turns that made them uncorrelated.

    For normal outcomes the pilot estimate is the mode, and no seed changes it.
    """
    table, pilot = spec.table, spec.pilot
    is_mode = pilot.is_fitted and not table.outcomes and spec.scales is sample.scales and not sample.is_survey
    for rotation, scales in zip(table.rotations, _scales(table, sample, values), strict=True):
        rows = factor_rows(table, rotation.factors[0])
        roots = np.linalg.cholesky(by_draw(values, rows.within))
        mode = pilot_loadings(rows, pilot)
        is_proper = (
            is_posterior and is_mode and len(rotation.factors) == 1 and np.linalg.norm(mode, axis=1).max() < HEYWOOD
        )
        loadings = by_draw(values, rows.loadings) * scales @ roots
        yield Factors(rotation, [item.name for item in rows.items], loadings, mode if is_proper else None), roots


@single_threaded_blas()
def rotated(
    spec: Specification, sample: Sample, values: Floats, like: Floats | None = None, is_posterior: bool = True
) -> Floats:
    """Return (row, ...) values in the table's rotation. Their factors match those of `like`, or an earlier group's.

    Values that are not this sample's posterior have their own optimum, and not that of its mode.
    """
    table = spec.table
    flat, known = values.reshape(len(values), -1), dict[tuple[object, ...], Floats]()
    guides: list[Floats | None] = [None] * len(table.rotations)
    if like is not None:
        guides = list(_mean_loadings(table, sample, spread_evenly(like.reshape(len(like), -1), 200)))
    for guide, (factors, roots) in zip(guides, list(_uncorrelated(spec, sample, flat, is_posterior)), strict=True):
        rotation = factors.rotation
        key = (rotation.size, table.blocks[rotation.factors[0][0].block].level, *factors.items)
        best = factors.best_turn(known.get(key) if guide is None else guide)
        known.setdefault(key, factors.centre @ best)
        flat = turned(table, rotation, flat, roots @ factors.turns(best))
    return completed(table, flat).reshape(values.shape)


def factor_matching(table: Table, sample: Sample, values: Floats, goal: Floats) -> Iterator[Floats]:
    """Yield for each rotation the signed permutation that brings rotated (row, draw) values nearest to the goal."""
    if not table.rotations:
        return
    for rotation, scales in zip(table.rotations, _scales(table, sample, values), strict=True):
        rows = factor_rows(table, rotation.factors[0])
        loadings, aims = (
            (by_draw(values, rows.loadings) * scales).mean(axis=0),
            goal[rows.loadings] * scales.mean(axis=0),
        )
        yield Factors(rotation, [item.name for item in rows.items], loadings[None]).matched(loadings[None], aims)[0]


@single_threaded_blas()
def rivals_of(spec: Specification, sample: Sample, values: Floats) -> Iterator[tuple[Rotation, float, str, float]]:
    """Yield each rotation whose criterion has another optimum that is nearly as good."""
    for factors, _ in _uncorrelated(spec, sample, values) if spec.table.rotations else ():
        if rival := factors.rival:
            yield factors.rotation, *rival
