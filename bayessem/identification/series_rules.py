"""The first stage of a proof for a model in time, after which the rules for linear models apply.

The covariances at enough distances give those of an occasion's variables with their lags. The lags are uncorrelated
with the occasion's residuals. So the model of one occasion is a linear one, with the lags as its covariates.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from bayessem.common.errors import listing
from bayessem.identification.determined import determined_moments
from bayessem.identification.distances import at_one_time, distances_in, may_have_aliases
from bayessem.identification.moments import Moment
from bayessem.identification.patterns import Patterns
from bayessem.identification.rules import Step, is_unconstrained
from bayessem.identification.series_witnesses import distances_needed
from bayessem.spec.description.paths import lagged_paths
from bayessem.spec.description.table import Node, Parameter, Table


class OneOccasion(NamedTuple):
    table: Table
    steps: tuple[Step, ...]


def one_occasion(table: Table, moments: Sequence[Moment]) -> OneOccasion | None:
    """Return the linear model of one occasion, if the data determine its moments."""
    blocks = [number for number in table.lowest_blocks if table.blocks[number].lags]
    if not blocks or not _has_constant_coefficients(table) or may_have_aliases(table, moments):
        return None
    if _count_at_one_time(moments) < _count_at_one_time(determined_moments(table, None)):
        return None
    errors = [row for block in blocks for row in _errors_of_a_simplex(table, block)]
    without_errors = table.with_zeros(errors)
    for block in blocks:
        if not (_has_distances_enough(table, block, moments, bool(errors)) and _shows_its_state(without_errors, block)):
            return None
    return OneOccasion(_with_lags_as_covariates(without_errors), tuple(_steps(table, errors)))


def _has_constant_coefficients(table: Table) -> bool:
    return not (table.slopes or any(block.products or block.spreads for block in table.blocks))


def _count_at_one_time(moments: Sequence[Moment]) -> int:
    return sum(moment.witness is not None and moment.witness.unseen is None for moment in at_one_time(moments))


def _has_distances_enough(table: Table, block: int, moments: Sequence[Moment], has_errors: bool) -> bool:
    """With observed lags, differences between neighbouring distances take the persons' means out."""
    variables, offered = table.blocks[block], distances_in(moments, block)
    by_pair = [offered.get(pair, set()) for pair in product(variables.observed, variables.observed)]
    needed = distances_needed(table, block)
    if variables.processes:
        return all(len(distances) >= needed for distances in by_pair)
    if not has_errors and all(lag.variable in variables.observed for lag in variables.lags):
        needed = max(lag.steps for lag in variables.lags) + bool(table.blocks_above(block))
    return all(distances >= set(range(1, needed + 1)) for distances in by_pair)


def _errors_of_a_simplex(table: Table, block: int) -> list[int]:
    """Return the error variances, if each variable measures one process that has a free autoregression of order 1."""
    variables, sole = table.blocks[block], Patterns(table).sole_indicators
    carried = {Node(block, lag.variable) for lag in variables.lags}
    free_paths = (path for row, path, _ in lagged_paths(table, block) if row not in table.constants)
    autoregressive = {path.target_variable for path in free_paths if path.source_variable == path.target_variable}
    measures = {sole.get(node, node) for node in carried}
    is_simplex = (
        all(lag.steps <= 1 and not lag.of_residual for lag in variables.lags)
        and len(carried) == len(measures) == len(variables.observed)
        and carried == autoregressive
        and carried >= {Node(block, name) for name in variables.latents}
        and measures == {Node(block, name) for name in variables.observed}
        and all(len(table.paths_to[node]) == 1 and not table.paths_from[node] for node in measures - carried)
    )
    noisy = (node for node in measures if node not in carried or node.name in variables.processes)
    rows = (table.variance_rows[node] for node in noisy)
    return sorted(row for row in rows if is_unconstrained(table, row)) if is_simplex else []


def _shows_its_state(table: Table, block: int) -> bool:
    """Whether each lag is as good as observed, once the measurement model is known."""
    variables, patterns = table.blocks[block], Patterns(table)
    for lag in variables.lags:
        node = Node(block, lag.variable)
        own = {other.name for other in variables.lags if other.of_residual and other.variable == lag.variable}
        causes = {path.source.name for _, path in table.paths_to[node]}
        is_mixed = (lag.of_residual or not lag.steps) and not causes <= {*variables.covariates, *own}
        has_white_noise = not lag.steps and table.constants.get(table.variance_rows[node]) != 0
        if has_white_noise or is_mixed or (own and not lag.of_residual):
            return False
    lagged = lagged_paths(table, block)
    of_factors = [row for row, path, _ in lagged if path.source_variable in table.latents]
    reaches_an_indicator = any(patterns.factors[path.target_variable] for _, path, _ in lagged)
    return not of_factors or not (reaches_an_indicator or table.constants.keys() & set(of_factors))


def _with_lags_as_covariates(table: Table) -> Table:
    """In continuous time, the drift takes the place of the paths, and the diffusion that of the residuals."""

    def plain(parameter: Parameter) -> Parameter:
        lhs, rhs = parameter.target_variable.name, parameter.source_variable.name
        if parameter.lag:
            return replace(parameter, lhs=lhs, rhs=parameter.lag.name, lag=None, is_of_change=False)
        if parameter.is_of_change:
            return replace(parameter, lhs=lhs, rhs=rhs, is_of_change=False)
        if parameter.kind == "variances" and lhs in table.blocks[parameter.block].processes:
            return replace(parameter, op="=~", kind="loadings")  # the white noise is 0, and this row says nothing
        return parameter

    blocks = (replace(b, covariates=(*b.covariates, *(lag.name for lag in b.lags)), lags=()) for b in table.blocks)
    return replace(table, parameters=tuple(map(plain, table.parameters)), blocks=tuple(blocks))


def _steps(table: Table, errors: Sequence[int]) -> Iterator[Step]:
    lowest = table.blocks[0]
    if table.blocks_above(0):
        text = "A person's part adds the same to the covariance at every distance, and what carries over fades."
        yield Step("Random intercept rule", f"{text} The distances are enough to take the two apart.")
    if errors:
        names = listing(dict.fromkeys(table.parameters[row].stem for row in errors))
        text = "Measurement error adds only to the covariances at distance 0. Those at two other distances give the"
        yield Step("Simplex rule", f"{text} process, unless nothing carries over. What is left at 0 gives {names}.")
    if lowest.processes:
        text = "The covariances over an interval give exp(F t), and so the drift F, which has no alias here."
        yield Step(None, f"{text} With F, those at one time give the diffusion. The two count as paths and residuals.")
    else:
        text = "The covariances over time give those of an occasion with its lags, which count as covariates below."
        yield Step("Yule-Walker rule", text)
    if factors := [lag.variable for lag in lowest.lags if lag.variable in lowest.latents]:
        yield Step(None, f"The indicators' earlier values stand in for those of {listing(dict.fromkeys(factors))}.")
