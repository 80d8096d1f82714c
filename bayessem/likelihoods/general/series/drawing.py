"""Takes in the outcomes that are not normal by giving their unknowns values, on which the filter then conditions.

Each such unknown has a coordinate z at each occasion at which it is needed, and its standardized value is

    e = m + Cz,

or a truncated normal's quantile for a bounded latent response (`responses.py`). Here m and CC' are its moments given
the past, the occasion's own answers and the next few occasions, with each answer replaced by its site. So the z are
nearly standard normal and nearly independent of the parameters. The density of the data and the z is exact whatever
the sites are. They come from one pass of `matching.py` near the mode.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.data.timeline import Timeline
from bayessem.kernels.program import log_abs, sqrt
from bayessem.likelihoods.general.elimination import LOG_TWO_PI, Factor, conditional_mean, eliminated, substituted
from bayessem.likelihoods.general.kernel import Task
from bayessem.likelihoods.general.level import Level
from bayessem.likelihoods.general.program import Input, Plan, RowInput
from bayessem.likelihoods.general.series.belief import Belief
from bayessem.likelihoods.general.series.level import SeriesLevel
from bayessem.likelihoods.general.series.matching import Matching, means_of, site_name
from bayessem.likelihoods.general.series.occasion import Occasion, recorded_series
from bayessem.likelihoods.general.series.outcomes import OtherOutcomes
from bayessem.likelihoods.general.series.program import SeriesProgram
from bayessem.likelihoods.general.series.split import Split, belief_about, standard
from bayessem.likelihoods.quadrature.parts import latent_name
from bayessem.likelihoods.quadrature.rules import single_node
from bayessem.spec.traversal.polynomials import Polynomial

type Mask = NDArray[np.bool_]

OCCASIONS_AHEAD = 1
_PRECISION, _OFFSET = "precision({})", "offset({})"  # the columns of a site


class DrawingLevel(SeriesLevel):
    """The level as the sampler takes it. Its rows have their sites."""

    @cached_property
    def program(self) -> SeriesProgram:
        return drawing_program(self, self.rows)


def is_approximate(level: Level) -> bool:
    return isinstance(level, SeriesLevel) and level.program.is_approximate


def for_the_sampler(level: Level, near: Floats, above: Floats | None) -> Level:
    """Return the lowest level, with an exact density in place of any approximate filter."""
    if not (isinstance(level, SeriesLevel) and is_approximate(level)):
        return level
    rows = with_sites(level, near, above)
    return DrawingLevel(level.variables, level.units, level.parents, rows=rows, timeline=level.timeline)


def with_sites(level: SeriesLevel, values: Floats, above: Floats | None) -> Cases:
    """Return the rows with their sites at one set of values, and at these (1, person, value) from above."""
    matching = Matching()
    program = recorded_series(
        level.variables, level.rows, level.timeline, update=matching, reported=lambda _: matching.reported
    )
    count = len(program.inputs[Input.ABOVE])
    addresses = {Input.ABOVE: count * level.parents[:, None] + np.arange(count)}
    plan = Plan.with_one_rule(level.units.n, single_node(0))
    written = np.zeros((len(level.timeline.rows), 1 + len(program.outputs)))
    call = program.call(Task.VALUES, plan, addresses, reported=program.outputs, by_slot=True)
    call.run(program.at(values[:, None]), np.append([] if above is None else above, 0.0), written[None])
    sites = written[level.timeline.slots, 1:].reshape(level.rows.n, -1, 2)
    sites[~(np.isfinite(sites).all(axis=2) & (sites[..., 0] > 1e-15))] = 0.0  # as for a missing answer
    names = [column.format(site) for site in matching.sites for column in (_PRECISION, _OFFSET)]
    columns = np.hstack([level.rows.values, sites.reshape(level.rows.n, -1)])
    return replace(level.rows, columns=(*level.rows.columns, *names), values=columns)


def drawing_program(level: SeriesLevel, rows: Cases, ahead: int = OCCASIONS_AHEAD) -> SeriesProgram:
    """`rows` have their sites."""
    drawing, variables = Drawing(level.timeline, ahead), level.variables
    program = recorded_series(variables, rows, level.timeline, update=drawing)
    is_drawn = np.zeros((len(level.timeline.rows), len(drawing.is_drawn)), dtype=bool)
    for place, mask in enumerate(drawing.is_drawn.values()):
        is_drawn[level.timeline.slots, place] = mask
    names = [latent_name(variables.table, variables.node(name)) for name in drawing.is_drawn]
    return replace(program, is_drawn=is_drawn, coordinate_names=names)


class Drawing:
    """An `Update`. `is_drawn` then has the rows at which each unknown has a coordinate."""

    def __init__(self, timeline: Timeline, ahead: int) -> None:
        self._timeline, self._ahead = timeline, ahead
        self.is_drawn: dict[str, Mask] = {}

    def __call__(self, outcomes: OtherOutcomes, belief: Belief, next_state: Sequence[Polynomial]) -> tuple[Any, Belief]:
        self.is_drawn = _where_drawn(outcomes, self._timeline)
        marks = {name: outcomes.recorder.column(mask) for name, mask in self.is_drawn.items()}
        split = Split(belief, marks)
        factors = [*self._given_later_occasions(outcomes, split, next_state)]
        factors += map(split.in_symbols, _sites_of_responses(outcomes, belief))

        e, total = dict[str, Any](), 0.0
        for name, pivot in _pivots(outcomes, split, factors, [*marks]).items():
            e[pivot.name], log_jacobian = _drawn(outcomes, split, name, pivot, e)
            total = total + log_jacobian - (e[pivot.name] * e[pivot.name] + marks[name] * LOG_TWO_PI) * 0.5
        point = split.at(e)
        return sum((response.log_density(point) for response in outcomes.responses.values()), total), split.given(e)

    def _given_later_occasions(
        self, now: OtherOutcomes, split: Split, next_state: Sequence[Polynomial]
    ) -> list[Factor]:
        """Return the distribution of the e given the past and the next occasions' sites."""
        if not (self._ahead and split.symbols):
            return split.priors
        state = [lag.name for lag in now.variables.recursion.lags]
        symbols = {symbol: Polynomial.of(symbol) for symbol in split.symbols}
        belief = split.with_symbols(dict(zip(state, next_state, strict=True)))
        for steps in range(1, self._ahead + 1):
            rows = _moved(now.rows, self._timeline, steps)
            later = Occasion(now.recorder, now.variables, rows, now.above, belief, update=_by_sites)
            belief = belief_about(symbols | dict(zip(state, later.next_state, strict=True)), later.belief)
        return _as_factors(belief, split.symbols)


def _pivots(outcomes: OtherOutcomes, split: Split, factors: list[Factor], names: list[str]) -> dict[str, Factor]:
    """Return each e's distribution given the earlier ones. A bounded one's site tells only on those."""
    pivots = {}
    for name in reversed(names):
        (pivots[name],), factors = eliminated([standard(name)], factors)
        if name in outcomes.bounded:
            factors += eliminated([standard(name)], [pivots[name], split.in_symbols(_bounded_site(outcomes, name))])[1]
    return {name: pivots[name] for name in names}


def _drawn(outcomes: OtherOutcomes, split: Split, name: str, pivot: Factor, e: Mapping[str, Any]) -> tuple[Any, Any]:
    """Return an unknown's e, given the earlier ones, and log de/dz."""
    recorder, variables = outcomes.recorder, outcomes.variables
    z, mean, root_precision = recorder.input(RowInput.GATHERED), conditional_mean(pivot, e), sqrt(pivot.weight)
    if name in outcomes.bounded:
        centre = split.forms[name].at({**e, pivot.name: mean}).constant + outcomes.centres[name]
        deviation, log_slope = outcomes.bounded[name].standardized(centre, root_precision / split.sds[name], z)
    else:
        deviation, log_slope = recorder.signed(z, variables.table.variance_rows.get(variables.node(name))), 0.0
    return mean + deviation / root_precision, log_slope - log_abs(root_precision)


def _tuned(outcomes: OtherOutcomes, site: str, first_guess: Polynomial) -> Factor:
    """The first guess follows the thresholds and the scale, and so the site does too."""
    columns = np.nan_to_num(outcomes.rows.take([_PRECISION.format(site), _OFFSET.format(site)]))
    precision, offset = map(outcomes.recorder.column, columns.T)
    return Factor(first_guess - offset, precision)


def _sites_of_responses(outcomes: OtherOutcomes, belief: Belief) -> list[Factor]:
    return [
        _tuned(outcomes, site_name(name, place), guess.form)
        for name, response in outcomes.responses.items()
        for place, guess in enumerate(response.approximation(means_of(belief), True))
    ]


def _bounded_site(outcomes: OtherOutcomes, name: str) -> Factor:
    return _tuned(outcomes, site_name(name), outcomes.bounded[name].approximation.form + outcomes.centres[name])


def _by_sites(outcomes: OtherOutcomes, belief: Belief, _: Sequence[Polynomial]) -> tuple[Any, Belief]:
    """An `Update` that takes each site as a normal observation. Those on the same unknowns are merged first."""
    sites = [*_sites_of_responses(outcomes, belief), *(_bounded_site(outcomes, name) for name in outcomes.bounded)]
    unknowns = dict.fromkeys(symbol for site in sites for symbol in site.form.symbols)
    for pivot in eliminated(unknowns, sites)[0]:
        belief.add("site()", pivot.form, 1 / pivot.weight)
        belief.observe("site()", 0.0)
        belief.forget("site()")
    return 0.0, belief


def _as_factors(belief: Belief, names: Sequence[str]) -> list[Factor]:
    """Return the normal density of some unknowns, as that of each given the earlier ones."""
    split, factors = Split(belief, dict.fromkeys(names, 1.0)), []
    standardized: dict[str, Polynomial] = {}
    for name in names:
        expected = substituted(split.forms[name].without((standard(name),)), standardized)
        factors.append(Factor(Polynomial.of(name) - expected, 1 / (split.sds[name] * split.sds[name]), name))
        standardized[standard(name)] = factors[-1].form * (1 / split.sds[name])
    return factors


def _where_drawn(outcomes: OtherOutcomes, timeline: Timeline) -> dict[str, Mask]:
    """An unknown needs a value where an outcome that depends on it is present, unless it is known already."""
    needed = {name: outcomes.is_present[name] for name in outcomes.bounded}
    for name, response in outcomes.responses.items():
        for unknown in response.unknowns:
            needed[unknown] = needed.get(unknown, False) | outcomes.is_present[name]
    known = {name: ~np.isnan(values) for name, values in outcomes.exact.items()}
    for lag in outcomes.variables.recursion.lags:
        if lag.steps and not lag.of_residual:
            is_set = np.zeros(outcomes.rows.n, bool) | known.get(lag.variable, False) | needed.get(lag.variable, False)
            known[lag.name] = np.append(is_set, False)[timeline.rows_after(-lag.steps)]
    return {name: mask & ~known[name] if name in known else mask for name, mask in needed.items()}


def _moved(rows: Cases, timeline: Timeline, steps: int) -> Cases:
    """Return, in the place of each row, the one that is so many occasions later. An absent one has no values."""
    return replace(
        rows, values=np.vstack([rows.values, np.full(len(rows.columns), np.nan)])[timeline.rows_after(steps)]
    )
