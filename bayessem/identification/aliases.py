"""The aliases of a cycle in continuous time (Phillips 1973; Hansen and Sargent 1983).

Occasions that are h apart show the drift F only through exp(F h). If F has the roots a ± iω, then exp(F h) is the same
with a ± i(ω + 2πk / h) in their place, for any whole k. Such a drift is an alias. It gives the same moments if some
valid diffusion gives the same stationary covariance with it, and if the model's restrictions allow both.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.identification.distances import cycling_processes, equal_interval
from bayessem.identification.moments import Moment
from bayessem.identification.numeric import MomentMap
from bayessem.spec.description.table import Table
from bayessem.spec.specification import Specification
from bayessem.spec.traversal.moments import with_typical_slopes
from bayessem.spec.traversal.recursion import Recursion

NEARNESS = 1e-3  # the weight of a drift's entries beside that of its roots, where restrictions do not allow both


class Alias(NamedTuple):
    """The values come as near to the moments as the model allows. They may imply a negative variance."""

    values: Floats
    block: int
    frequency: float  # of the original cycle, in radians for one unit of time
    alias_frequency: float


def drift_at(table: Table, block: int, values: Sequence[Any] | Floats) -> Floats:
    """Return the drift of a person whose random effects are at their intercepts."""
    return np.array(Recursion(table.given_slopes, block).drift(with_typical_slopes(table, list(values)), {}))


def aliases_of(spec: Specification, moments: Sequence[Moment], values: Floats) -> Iterator[Alias]:
    """Yield the two nearest aliases of each cycle, if the intervals are equal."""
    table = spec.table
    blocks = [block for block in table.lowest_blocks if cycling_processes(table, block)]
    if not blocks or (interval := equal_interval(table, moments)) is None:
        return
    for block in blocks:
        roots, vectors = np.linalg.eig(drift_at(table, block, values) * interval)
        for place in np.flatnonzero(roots.imag > 1e-6):
            # Adding this to F h turns the cycle once more, and leaves the other roots alone.
            turn = -4 * np.pi * np.outer(vectors[:, place], np.linalg.inv(vectors)[place]).imag
            for turns in (-1, 1):
                moved = _with_drift(spec, block, values, turns * turn, interval)
                frequencies = roots[place].imag, abs(roots[place].imag + 2 * np.pi * turns)
                yield Alias(_with_moments_of(spec, moments, moved, values), block, *np.divide(frequencies, interval))


def _with_drift(spec: Specification, block: int, values: Floats, change: Floats, interval: float) -> Floats:
    """Return values whose drift has the roots of F h + change, and entries as near to it as the restrictions allow."""
    from scipy.optimize import least_squares

    table = spec.table
    mapping = MomentMap(spec, [], _drift_rows(table, [block]), values)
    goal = drift_at(table, block, values) * interval + change

    def drift(x: Floats) -> Floats:
        return drift_at(table, block, mapping.values(x)) * interval

    def errors(x: Floats) -> Floats:
        return np.r_[np.poly(drift(x)) - np.poly(goal), NEARNESS * (drift(x) - goal).ravel()]

    start = least_squares(lambda x: (drift(x) - goal).ravel(), mapping.point(values)).x
    return np.array(mapping.values(least_squares(errors, start).x))


def _drift_rows(table: Table, blocks: Sequence[int]) -> list[int]:
    """Return the independent rows on which these blocks' drifts depend."""
    drifts = [(row, path) for row, path in (*table.paths, *table.slopes) if path.block in blocks and path.is_of_change]
    rows = [row for row, _ in drifts]
    rows += [table.intercept_rows[part] for _, path in drifts for part in table.rv_parts(path)]
    return list(dict.fromkeys(term for row in rows for term in table.forms[row].terms))


def _with_moments_of(spec: Specification, moments: Sequence[Moment], start: Floats, original: Floats) -> Floats:
    """Move the other parameters, and not the drift, towards the original's moments."""
    table, drifts = spec.table, _drift_rows(spec.table, spec.table.lowest_blocks)
    rows = [row for row in table.independent if row not in drifts]
    mapping, at_original = MomentMap(spec, moments, rows, start), MomentMap(spec, moments, rows, original)
    x, _ = mapping.solve(mapping.point(start), at_original.moments(at_original.point(original)), steps=12)
    return np.array(mapping.values(x))
