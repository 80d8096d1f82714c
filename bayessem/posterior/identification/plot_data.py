"""What the plots show, and which parameters they pick."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.identification.causes import Problem
from bayessem.identification.null_space import NullSpace
from bayessem.posterior.draws import Posterior
from bayessem.posterior.identification.bounds import IdentifiedSet
from bayessem.posterior.identification.evidence import rank_correlations
from bayessem.spec.description.table import Table

MOST_PAIRS, MOST_MARGINALS = 6, 12
OUTLINE_POINTS = 33


@dataclass(frozen=True, slots=True)
class Pair:
    """`outline` has rows (x, lowest y, highest y) of the values that fit as well as the best."""

    title: str
    x_name: str
    y_name: str
    x: Floats
    y: Floats
    correlation: float
    x_bounds: tuple[float, ...] = ()
    y_bounds: tuple[float, ...] = ()
    outline: Floats | None = None
    equation: str = ""
    solutions: Floats | None = None  # (x or y, solution), where separate ones fit as well


@dataclass(frozen=True, slots=True)
class Marginal:
    name: str
    status: str
    prior: Floats
    posterior: Floats
    bounds: tuple[float, ...] = ()
    errors: tuple[float, ...] = ()


def _distinct(table: Table, names: Sequence[str]) -> list[str]:
    return [name for name in names if table.rows_by_name.get(name) in table.copies]


def tightest_pair(posterior: Posterior, correlations: pd.DataFrame, names: Sequence[str]) -> tuple[str, str] | None:
    """Return the two most correlated of these, where two paths count double. A lone one is paired with any other."""
    table = posterior.spec.table
    class_intercepts = {parameter.name for _, parameter in table.of_kind("memberships") if parameter.op == "~1"}
    names = [name for name in _distinct(table, names) if name not in class_intercepts]
    others = names if len(names) > 1 else _distinct(table, list(correlations))
    if not names or len(others) < 2:
        return None
    paths = pd.Series({name: table.parameters[table.rows_by_name[name]].is_path for name in others})
    scores = (correlations.loc[names, others].abs() * (1 + np.outer(paths[names], paths))).stack()
    return scores[[a != b for a, b in scores.index]].round(9).idxmax()


def chosen_pairs(posterior: Posterior, problems: Sequence[Problem], status: pd.Series) -> list[tuple[str, str]]:
    """Return a pair for each problem, and for the ambiguous and the weak parameters, or else the most correlated."""
    correlations = rank_correlations(posterior)
    sets = [problem.parameters for problem in problems]
    sets += [tuple(status.index[status == doubtful]) for doubtful in ("ambiguous", "weak")]
    pairs = [tightest_pair(posterior, correlations, names) for names in sets]
    if not any(pairs):
        pairs = [tightest_pair(posterior, correlations, list(status.index))]
    distinct_pairs = list(dict.fromkeys(filter(None, pairs)))
    if not distinct_pairs:
        raise BayesSEMError("A ridge plot needs two free parameters. Use plot_identification().")
    return distinct_pairs[:MOST_PAIRS]


def title_of(table: Table, name: str) -> str:
    if (row := table.find(name)) is None:
        return name
    parameter = table.parameters[row]
    return f"{parameter.name} ({parameter.label})" if parameter.label else parameter.name


def pair_of(
    posterior: Posterior,
    names: Sequence[str],
    title: str,
    identified_set: IdentifiedSet | None,
    null_space: NullSpace,
    functions: Sequence[str],
) -> Pair:
    """With an `identified_set`, add the ridge and the bounds of whichever is unidentified."""
    table = posterior.spec.table
    expressions = [table.expression(name) for name in names]
    x, y = (posterior.evaluate(expression).ravel() for expression in expressions)
    x_name, y_name = (title_of(table, name) for name in names)
    pair = Pair(title, x_name, y_name, x, y, correlation=float(pd.Series(x).corr(pd.Series(y))))
    if identified_set is None:
        return pair
    flat = [not null_space.determines(expression) for expression in expressions]
    ends = iter(identified_set.ends(list(compress(expressions, flat))).tolist())
    x_bounds, y_bounds = (tuple(next(ends)) if is_flat else () for is_flat in flat)
    pair = replace(pair, x_bounds=x_bounds, y_bounds=y_bounds)
    if not (x_bounds and y_bounds):
        return pair
    (lowest, highest), (low, high) = x_bounds, np.nanquantile(x, [0.001, 0.999])
    margin = 0.3 * (high - low)
    grid = np.linspace(max(lowest, low - margin), min(highest, high + margin), OUTLINE_POINTS)
    of_both = [text for text in functions if _rows_in(table, [text]) == _rows_in(table, names)]
    equation = identified_set.equation(of_both[0]) if of_both else ""
    return replace(pair, outline=identified_set.outline(expressions, grid), equation=equation)


def _rows_in(table: Table, texts: Sequence[str]) -> set[int]:
    uses = (table.uses(table.expression(text)) for text in texts)
    return {row for rows, _ in uses for row in rows}


def chosen_marginals(posterior: Posterior, status: pd.Series) -> list[str]:
    """Return the unidentified parameters, then the ambiguous and the weak ones, then others for contrast."""
    table = posterior.spec.table
    names = [*_distinct(table, list(status.index)), *table.definitions]
    order = "unidentified", "ambiguous", "weak", "identified", "unassessed"
    return sorted(names, key=lambda name: order.index(status[name]))[:MOST_MARGINALS]
