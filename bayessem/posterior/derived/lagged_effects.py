"""The effect of one variable on another, as a function of the interval between them: the impulse response.

The source rises by one unit at one occasion, and all else follows the model's paths. Residuals that merely covary with
the source's do not move. If that moves the next state by b, and the outcome has the weights w on the state, then

    effect after h steps = w' A^(h - 1) b,        or in continuous time,    effect after t = w' exp(F t) b.

It is the total effect, by all routes through the occasions between (Deboeck and Preacher 2016).
"""

from collections.abc import Iterator, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayessem.common.errors import BayesSEMError, listing, suggest
from bayessem.data.occasions import ROUNDING
from bayessem.posterior.derived.estimates import Derivations
from bayessem.posterior.derived.formulas import Solution
from bayessem.posterior.derived.within_persons import Occasions
from bayessem.posterior.quantities import Interval
from bayessem.spec.description.paths import reached
from bayessem.spec.traversal.dynamics import Matrix, product
from bayessem.spec.traversal.polynomials import ONE

FADED = 0.02  # by default the intervals reach until the slowest effect has this share of its size left
FEWEST_STEPS, MOST_STEPS = 4, 40  # by default
POINTS = 24  # by default, in continuous time
MOST_INTERVALS, LONGEST = 200, 1000  # the latter in steps


class _Pair(NamedTuple):
    block: int
    source: str
    outcome: str


def lagged_effects(
    derived: Derivations, source: str | None, outcome: str | None, intervals: Any, in_sds: bool, interval: Interval
) -> pd.DataFrame:
    table, step = derived.posterior.spec.table, derived.likelihood.data.design.time_step
    assert step
    groups = derived.solution.occasions
    pairs = [pair for occasions in groups.values() for pair in _pairs(occasions, source, outcome)]
    if not pairs:
        ends = " ".join(f"{word} '{name}'" for word, name in (("from", source), ("to", outcome)) if name)
        advice = "Check the order of the names." if ends else "Free a lagged effect."
        raise BayesSEMError(f"No path leads {ends or 'to a later occasion'}, at any interval. {advice}")
    first = next(iter(groups.values()))
    times = _default_intervals([*groups.values()], step) if intervals is None else _checked(intervals, step, first)
    names = {
        (pair, time): f"{pair.outcome}~{pair.source}{table.blocks[pair.block].suffix}: after {time:.10g}"
        for pair in pairs
        for time in times
    }
    estimates = derived.estimates(partial(_effects, names, step, in_sds), ())
    # A high power of a stable effect has a long tail, but it has a mean. So the tail is no sign of weakness here.
    frame = estimates.quantities.summary(interval).loc[[*names.values()]]
    frame.insert(7, "status", estimates.status)
    about = [(pair.source, pair.outcome, time, table.blocks[pair.block].group) for pair, time in names]
    return frame.join(pd.DataFrame(about, frame.index, ["source", "outcome", "interval", "group"]).dropna(axis=1))


def _pairs(occasions: Occasions, source: str | None, outcome: str | None) -> Iterator[_Pair]:
    """Yield those between which a path leads. An end that is not given is any variable of the lagged paths."""
    recursion = occasions.recursion
    block = recursion.table.blocks[recursion.number]
    variables = (*block.observed, *block.latents)
    for name in (source, outcome):
        if name in block.covariates:
            raise BayesSEMError(f"'{name}' is a fixed covariate, whose effects do not carry over. Use effects().")
        if name is not None and name not in variables:
            advice = suggest(str(name), variables) or f" Those are {listing(variables)}."
            raise BayesSEMError(f"'{name}' is not a variable of the occasions.{advice}")
    causes = {name: [*names] for name, names in recursion.causes.items()}
    for lag in recursion.lags:
        causes[lag.name] = [lag.driver]
    for cause in [source] if source else occasions.nodes:
        if cause in reached(cause, recursion.causes):
            raise BayesSEMError(
                f"'{cause}' lies in a feedback loop within one occasion, where it cannot rise by itself. "
                "Name another source, or read networks()."
            )
        for effect in [outcome] if outcome else occasions.nodes:
            if occasions.entry(cause) in reached(occasions.entry(effect), causes):
                yield _Pair(recursion.number, cause, effect)


def _default_intervals(groups: Sequence[Occasions], step: float) -> list[float]:
    radius = np.clip(max(np.median(occasions.radius) for occasions in groups), 1e-3, 0.9999)
    steps = np.log(FADED) / np.log(radius)
    if groups[0].is_continuous:
        return [place * float(f"{steps * step / POINTS:.1g}") for place in range(POINTS + 1)]
    count = int(np.clip(np.ceil(steps) + max(lag.steps for lag in groups[0].recursion.lags), FEWEST_STEPS, MOST_STEPS))
    return [place * step for place in range(count + 1)]


def _checked(intervals: Any, step: float, occasions: Occasions) -> list[float]:
    given = list(intervals) if isinstance(intervals, list | tuple | range | np.ndarray | pd.Series) else [intervals]
    are_valid = all(isinstance(time, Real) and 0 <= float(time) <= LONGEST * step for time in given)
    if not (are_valid and 0 < len(given) <= MOST_INTERVALS):
        raise BayesSEMError(
            f"intervals takes up to {MOST_INTERVALS} numbers from 0 to {LONGEST * step:g}, in the unit of the time "
            f"column, as in intervals=[{step:g}, {2 * step:g}]."
        )
    for time in () if occasions.is_continuous else given:
        if abs(time / step - round(time / step)) > ROUNDING:
            raise BayesSEMError(
                f"One lag is a step of {step:g}, so the model says nothing of an interval of {time:g}. Give multiples "
                "of the step, or use continuous time, as in 'change(y) ~ y'."
            )
    return sorted({float(f"{time:.10g}") for time in given})


def _effects(names: dict[tuple[_Pair, float], str], step: float, in_sds: bool, solution: Solution) -> dict[str, Any]:
    effects, times = dict[str, Any](), sorted({time for _, time in names})
    for block, source in dict.fromkeys(pair[:2] for pair, _ in names):
        occasions = solution.occasions[block]
        outcomes = dict.fromkeys(pair.outcome for pair, _ in names if pair[:2] == (block, source))
        units = dict.fromkeys(outcomes, occasions.of_stable_persons(1))
        if in_sds:
            of_source = _unit(solution, occasions, source)
            units = {name: of_source / _unit(solution, occasions, name) for name in outcomes}
        for time, by_outcome in zip(times, _responses(occasions, source, [*outcomes], times, step), strict=True):
            named = {names[_Pair(block, source, name), time]: by_outcome[name] * units[name] for name in outcomes}
            effects |= solution.over_persons(named)
    return effects


def _unit(solution: Solution, occasions: Occasions, name: str) -> Any:
    """Return each person's SD around the trend. A log mean or a log odds keeps its scale."""
    if occasions.node(name) in solution.on_link_scale and occasions.entry(name) == name:
        return occasions.if_stable(solution.constant(1))
    return solution.arithmetic.root(occasions.variance_around_trend(occasions.entry(name)))


def _responses(
    occasions: Occasions, source: str, outcomes: Sequence[str], times: Sequence[float], step: float
) -> Iterator[dict[str, Any]]:
    """Yield each person's effects on the outcomes, after each of these rising times."""
    recursion, (forms, moved) = occasions.recursion, occasions.raised(occasions.entry(source))
    handed = {name: ONE * value for name, value in occasions.above.items()}
    state: Matrix = [[moved(form)] for form in recursion.next_state(occasions.values, forms, ONE, handed)]
    weights = {name: occasions.weights_on_state(occasions.entry(name)) for name in outcomes}
    now = 0.0 if occasions.is_continuous else step
    for time in times:
        if not time:
            yield {name: moved(forms[occasions.entry(name)]) for name in outcomes}
            continue
        if occasions.is_continuous:
            state = product(occasions.over(float(f"{time - now:.10g}")).carry, state)
        for _ in range(0 if occasions.is_continuous else round((time - now) / step)):
            state = product(occasions.transition.carry, state)
        now = time
        yield {name: product([weights[name]], state)[0][0] for name in outcomes}
