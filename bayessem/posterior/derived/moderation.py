"""The tables of conditional effects and of Johnson-Neyman regions, and which probes a request asks for."""

from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from math import isfinite
from typing import Any

import numpy as np
import pandas as pd

from bayessem.common.errors import BayesSEMError, listing, suggest
from bayessem.posterior.derived.dummies import Dummies, Value
from bayessem.posterior.derived.effect_table import check_at
from bayessem.posterior.derived.effects import moderator_values
from bayessem.posterior.derived.estimates import Derivations
from bayessem.posterior.derived.formulas import Solution
from bayessem.posterior.derived.links import links_of
from bayessem.posterior.derived.probes import CategoricalProbe, NumericProbe, Probe
from bayessem.posterior.quantities import Interval

type At = Mapping[str, Value | Sequence[Value]] | None


def probes_of(
    derived: Derivations,
    source: str | None = None,
    outcome: str | None = None,
    moderator: str | None = None,
    at: At = None,
) -> list[Probe]:
    """With neither a source nor a moderator named, the moderators are the later parts of the products."""
    table = derived.posterior.spec.table
    products = [parts for parts in table.products.values() if parts[1] not in table.coefficient_columns]
    names = list(dict.fromkeys(part for parts in products for part in (parts if source or moderator else parts[1:])))
    names += [node.name for node in derived.graph.slope_predictors]
    dummies, variables = derived.dummies, list(dict.fromkeys(map(derived.dummies.variable_of, names)))
    if moderator is not None and moderator not in (*names, *variables):
        advice = f"The moderators are {listing(variables)}." if variables else "Add a product, such as x:w."
        raise BayesSEMError(
            f"'{moderator}' is no moderator in this model.{suggest(str(moderator), variables)} {advice}"
        )
    given = _given(at, dummies)
    check_at(derived.graph, {name: values[0] for name, values in given.items()}, dummies)
    single = {name: values[0] for name, values in given.items() if len(values) == 1}
    held = moderator_values(derived.graph, derived.solution, dummies.setting(single))
    chosen = [moderator] if moderator else [name for name in given if name not in single] or variables
    links = links_of(table, source, outcome) if chosen else []
    probes = (
        (CategoricalProbe if name in dummies.columns else NumericProbe)(derived, link, name, held, given)
        for link in links
        for name in chosen
    )
    return [probe for probe in probes if probe.moderated]


def required(probes: list[Probe]) -> list[Probe]:
    if not probes:
        raise BayesSEMError(
            "No such effect depends on a moderator. Add a product to the model, as in 'y ~ x + w + x:w', or check "
            "the names. effects() gives the effects that are the same for all."
        )
    return probes


def with_ranges(probes: Sequence[Probe]) -> list[NumericProbe]:
    """Return those whose moderators are numbers, and so have Johnson-Neyman regions."""
    numeric = [probe for probe in probes if isinstance(probe, NumericProbe)]
    if not numeric:
        name = probes[0].moderator
        raise BayesSEMError(
            f"'{name}' is categorical, so it has no ranges. conditional_effects() gives the effect at each level. For "
            f"the ranges of a numeric moderator in which the levels differ, make '{name}' the source."
        )
    return numeric


def _given(at: At, dummies: Dummies) -> dict[str, list[Any]]:
    """Return each moderator's distinct numbers or levels."""
    wrong = BayesSEMError(f"at= takes a number or a list for each moderator, as in at={{'w': [2, 4]}}, not {at!r}.")
    if not isinstance(at, Mapping | None):
        raise wrong
    given: dict[str, list[Any]] = {}
    for name, values in (at or {}).items():
        column = dummies.columns.get(name)
        try:
            array = np.array(values, dtype=object if column else float, ndmin=1)
        except (TypeError, ValueError):
            raise wrong from None
        if array.ndim != 1 or not len(array) or not (column or np.isfinite(array).all()):
            raise wrong
        given[name] = list(dict.fromkeys(map(column.level, array) if column else array.tolist()))
    return given


def conditional_effects(probes: Sequence[Probe], in_sds: bool, interval: Interval) -> pd.DataFrame:
    def formula(solution: Solution) -> dict[str, Any]:
        return {name: value for probe in probes for name, value in probe.formula(in_sds, solution).items()}

    estimates = probes[0].derived.estimates(formula, ())
    labels = pd.DataFrame.from_dict(dict(pair for probe in probes for pair in probe.labels(in_sds)), "index")
    return estimates.summary(interval).join(labels.loc[:, (labels != "").any() | (labels.columns == "meaning")])


def regions_in(curve: pd.DataFrame) -> list[tuple[float, float, str]]:
    """Return the moderator's ranges in which the interval lies above zero, below it, or on both sides."""
    grid, cuts = curve.index.to_numpy(), []
    for ends in (curve["lower"].to_numpy(), curve["upper"].to_numpy()):
        at = np.flatnonzero((ends[:-1] > 0) != (ends[1:] > 0))
        cuts += (grid[at] + (grid[at + 1] - grid[at]) * ends[at] / (ends[at] - ends[at + 1])).tolist()

    def sign(span: tuple[float, float]) -> str:
        lower, upper = (np.interp(sum(span) / 2, grid, curve[end]) for end in ("lower", "upper"))
        return "positive" if lower > 0 else "negative" if upper < 0 else "unclear"

    regions = []
    for word, spans in groupby(pairwise(sorted({grid[0], *filter(isfinite, cuts), grid[-1]})), sign):
        points = [point for span in spans for point in span]
        regions.append((min(points), max(points), word))
    return regions


def regions(probes: Sequence[Probe], interval: Interval) -> pd.DataFrame:
    rows = [
        (effect, probe.moderator, *region, probe.statuses[effect])
        for probe in with_ranges(probes)
        for effect, curve in probe.curves(interval).items()
        for region in regions_in(curve)
    ]
    return pd.DataFrame(rows, columns=["name", "moderator", "from", "to", "effect", "status"]).set_index("name")
