"""Finds the outcomes that a model takes for one measure at several times, by the pattern of their loadings."""

from collections.abc import Mapping

import numpy as np

from bayessem.spec.description.table import Table

type Loadings = Mapping[str, float]  # by indicator, and NaN where a loading is not fixed
type Times = Mapping[str, float]  # by outcome


def growth_curves(table: Table) -> list[Times]:
    """Return each curve's outcomes. They all load 1 on one factor, the intercept, and most also load on a slope."""
    factors: dict[str, dict[str, float]] = {}
    for row, path in table.paths:
        if path.op == "=~" and path.rhs in table.blocks[path.block].observed:
            factors.setdefault(path.lhs, {})[path.rhs] = np.nan if path.column else table.constants.get(row, np.nan)
    curves: list[Times] = []
    for intercept in filter(_is_intercept, factors.values()):
        slopes = [other for other in factors.values() if _is_slope(other, intercept)]
        if slopes and not any(curve.keys() & intercept.keys() for curve in curves):
            curves.append(_times(list(intercept), slopes[0]))
    return curves


def _is_intercept(loadings: Loadings) -> bool:
    return len(loadings) > 1 and set(loadings.values()) == {1.0}


def _is_slope(loadings: Loadings, intercept: Loadings) -> bool:
    """The text may leave out a loading of 0."""
    return loadings.keys() <= intercept.keys() and len(loadings) >= len(intercept) - 1 and loadings != intercept


def _times(outcomes: list[str], slope: Loadings) -> Times:
    """The slope's loadings are the times if they are fixed and rise. Otherwise the occasions are evenly spaced."""
    times = [slope.get(name, 0.0) for name in outcomes]
    return dict(zip(outcomes, times if (np.diff(times) > 0).all() else range(len(outcomes)), strict=True))
