"""Effects across a moderator's values: conditional effects, their change per unit, simple slopes and regions.

An effect is a polynomial in each moderator. So a central difference of high enough order gives its exact derivative,
and a Gauss-Legendre rule its exact integral.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, partial
from itertools import groupby, pairwise
from math import comb, floor, isfinite, log10, prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.polynomial.legendre import leggauss

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, listing, suggest
from bayessem.data.sample import Cases
from bayessem.posterior.derived.dummies import Categorical, Dummies, Value
from bayessem.posterior.derived.effects import Link, check_at, effects, link_scale, links_of, moderator_values
from bayessem.posterior.derived.estimates import Derivations
from bayessem.posterior.derived.formulas import ON_DRAWS, Solution
from bayessem.posterior.derived.levels import cross_level_moderators, slopes_at
from bayessem.posterior.quantities import Estimates, Interval, Quantities, worst_status
from bayessem.spec.description.linear import exact
from bayessem.spec.description.table import Node, Table
from bayessem.syntax.moderation import coefficient_column

type At = Mapping[str, Value | Sequence[Value]] | None

LATENT_REACH = 2.5  # SDs on each side of the mean, for a variable with no observed range
REGION_POINTS, LINE_POINTS = 101, 21
_INDEX = {"indirect": "index of moderated mediation", "via": "index of moderated mediation"}


class Row(NamedTuple):
    name: str
    effect: str
    value: Value | None  # of the moderator, or None for a change with it
    estimate: Any


@dataclass(frozen=True)
class Probe(ABC):
    """One link and one of its moderators. `held` has all moderators' values, and `given` any that the user chose."""

    derived: Derivations
    link: Link
    moderator: str
    held: Mapping[Node, float]
    given: Mapping[str, Sequence[Any]]

    @property
    @abstractmethod
    def values(self) -> Mapping[Any, str]:
        """The moderator's values at which to give the effects, each with the reason for it."""

    @abstractmethod
    def condition(self, value: Any) -> str:
        """Say that the moderator has this value."""

    @abstractmethod
    def changes(self, in_sds: bool, solution: Solution) -> dict[str, dict[str, Any]]:
        """Return how the effects change with the moderator, under the words for each such change."""

    @abstractmethod
    def _meaning_of_change(self, effect: str) -> str: ...

    @property
    def _solution(self) -> Solution:
        return self.derived.solution

    @property
    def _dummies(self) -> Dummies:
        return self.derived.dummies

    @property
    def source(self) -> str:
        """The source's name, or that of the categorical predictor of which it is a dummy."""
        return self._dummies.variable_of(self.link.source.name)

    @property
    def _chosen(self) -> dict[str, Value]:
        """The other moderators that the user holds at one value."""
        return {name: values[0] for name, values in self.given.items() if len(values) == 1 and name != self.moderator}

    def _effects(self, value: Value, solution: Solution, in_sds: bool = False) -> dict[str, Any]:
        setting = self._dummies.setting(self._chosen | {self.moderator: value})
        return effects([self.link], in_sds, _with(self.held, setting), solution)

    def _is_moderator(self, name: str) -> bool:
        return self.moderator in (name, self._dummies.variable_of(name))

    @cached_property
    def moderated(self) -> dict[str, list[str]]:
        """The link's effects that depend on the moderator, each with the other moderators that it depends on."""
        ones = dict.fromkeys(self.held, 1.0)
        base, found = effects([self.link], False, ones, self._solution), dict[str, list[str]]()
        for name in dict.fromkeys(node.name for node in ones):
            for effect, moved in effects([self.link], False, _with(ones, {name: 2.0}), self._solution).items():
                if not np.allclose(moved, base[effect], rtol=1e-9, atol=0, equal_nan=True):
                    found.setdefault(effect, []).append(name)
        # A lone route is the total too. Products of coefficients say nothing of a mediator that acts by its value.
        kinds = ["direct"] if self.link.has_observed_mediator else ["direct", "indirect", "via"]
        kinds += ["total"] * (self.link.is_direct and self.link.is_indirect and not self.link.has_observed_mediator)
        return {
            effect: [name for name in names if not self._is_moderator(name)]
            for effect in base
            if any(map(self._is_moderator, names := found.get(effect, []))) and self._kind(effect) in kinds
        }

    def _kind(self, effect: str) -> str:
        return effect.removeprefix(f"{self.link.name}: ").split()[0]

    def _spread(self, name: str) -> tuple[float, float, Floats]:
        """Return a variable's mean and SD in the link's group, and its distinct observed values."""
        table, solution, block = self._solution.table, self._solution, self.link.source.block
        nodes, group = (
            table.at_all_levels(Node(block, name)),
            self.derived.likelihood.data.groups[table.group_of(block)],
        )
        mean = float(np.mean(sum(map(solution.mean, nodes)))) if nodes and table.has_means else np.nan
        sd = float(np.mean(np.sqrt(sum(solution.variances.get(node, 0.0) for node in nodes)))) if nodes else np.nan
        is_seen = isinstance(group, Cases) and name in group.columns and name not in table.outcome_of
        seen = np.unique(group.take([name])) if isinstance(group, Cases) and is_seen else np.zeros(0)
        return mean, sd, seen[~np.isnan(seen)]

    def reach(self, name: str) -> tuple[float, float]:
        mean, sd, seen = self._spread(name)
        ends = list(seen[[0, -1]]) if len(seen) else [mean - LATENT_REACH * sd, mean + LATENT_REACH * sd]
        ends = [end for end in (*ends, *self.given.get(name, ())) if isfinite(end)]
        if len(set(ends)) < 2:
            raise BayesSEMError(
                f"The range of '{name}' is unknown here. Give some values, as in at={{'{name}': [1, 5]}}."
            )
        return min(ends), max(ends)

    def others(self, effect: str) -> str:
        block = self.link.source.block
        nearest = {node.name: self.held[node] for node in sorted(self.held, key=lambda node: -abs(node.block - block))}
        words = self._dummies.in_words(self._chosen | {self.moderator: next(iter(self.values))})
        texts = (words.get(name) or self._dummies.at_mean(name, nearest[name]) for name in self.moderated[effect])
        return ", ".join(dict.fromkeys(texts))

    def rows(self, in_sds: bool, solution: Solution) -> Iterator[Row]:
        """Yield each effect at each of the moderator's values, and then its changes."""
        at = {value: self._effects(value, solution, in_sds) for value in self.values}
        changes = self.changes(in_sds, solution)
        for effect in self.moderated:
            for value in self.values:
                yield Row(f"{effect} at {self.condition(value)}", effect, value, at[value][effect])
            for words, change in changes.items():
                yield Row(f"{effect} {words}", effect, None, change[effect])

    def formula(self, in_sds: bool, solution: Solution) -> dict[str, Any]:
        return {row.name: row.estimate for row in self.rows(in_sds, solution)}

    def labels(self, in_sds: bool) -> Iterator[tuple[str, dict[str, Any]]]:
        scale = "" if self.link.is_linear else link_scale(self._solution.table, self.link)
        for name, effect, value, _ in self.rows(in_sds, self._solution):
            meaning = self._meaning_of_change(effect) if value is None else self.values[value]
            value = np.nan if value is None else value
            yield name, {"value": value, "meaning": meaning, "other_moderators": self.others(effect), "scale": scale}

    @cached_property
    def statuses(self) -> dict[str, str]:
        """Each effect's worst, over the moderator's values."""
        status = self.derived.estimates(partial(self.formula, False), ()).status
        rows = list(self.rows(False, self._solution))
        return {
            effect: worst_status(status[row.name] for row in rows if row.effect == effect) for effect in self.moderated
        }

    def _at_draws(self) -> Solution:
        return replace(self._solution, values=list(self.derived.posterior.flat), arithmetic=ON_DRAWS)

    def lines(self, interval: Interval) -> dict[str, pd.DataFrame]:
        """Return the predicted outcome across the source's range or levels, for each value of the moderator.

        It starts from the prediction with every variable at its mean, and moves the moderators and then the source.
        """
        table, solution, link = self._solution.table, self._at_draws(), self.link
        source, means, dummies = self.source, moderator_values(self._solution, {}), self._dummies

        def total(name: str, held: Mapping[Node, float]) -> Any:
            ends = table.parts_of(link.outcome)  # a cluster's variable moves the outcome's part between clusters
            own = [k for k in links_of(table, name) if k.outcome in ends] if _has_paths(table, name) else []
            own.sort(key=lambda k: k.outcome != link.outcome)
            return effects(own[:1], False, held, solution)[f"{own[0].name}: total"] if own else 0.0

        def moved(name: str, held: Mapping[Node, float], start: float, end: float) -> Any:
            nodes, weights = leggauss(_highest_power(table, name) // 2 + 1)
            points = (start + end) / 2 + nodes * (end - start) / 2
            slopes = [total(name, _with(held, {name: point})) for point in points.tolist()]
            change = sum(weight * slope for weight, slope in zip(weights, slopes, strict=True)) * (end - start) / 2
            before, after = (_with(held, {name: value}) for value in (start, end))
            old, new = slopes_at(solution, before), slopes_at(solution, after)
            for row, p in (item for item in table.slopes if item[1].block == link.outcome.block):
                # A random slope turns the line where its predictor is 0, and not at that one's mean.
                onward = 1.0 if p.target == link.outcome else total(p.target.name, after)
                change += (new[row] - old[row])[()] * self._spread(p.source.name)[0] * onward
            return change

        column = dummies.columns.get(source)
        grid = list(column.levels) if column else np.linspace(*self.reach(source), LINE_POINTS).tolist()
        sources = dummies.setting({source: grid[0]})
        moderators = dummies.setting(self._chosen | {self.moderator: next(iter(self.values))})
        centres = {name: self._spread(name)[0] for name in {*sources, *moderators, *(node.name for node in means)}}
        for name in (name for name, centre in centres.items() if not isfinite(centre)):
            raise BayesSEMError(f"Simple slopes need the mean of '{name}'. Give sample_mean, or add the term 0*{name}.")
        height = sum(map(solution.mean, table.at_all_levels(link.outcome)))
        for name, parts in table.products.items():  # a product's mean includes its parts' covariance
            if nodes := table.at_all_levels(link.outcome._replace(name=name)):
                height -= total(name, means) * (sum(map(solution.mean, nodes)) - prod(centres[p] for p in parts))

        def predicted(start: Any, held: Mapping[Node, float], setting: Mapping[str, float]) -> Any:
            for name, value in setting.items():
                start, held = start + moved(name, held, centres[name], value), _with(held, {name: value})
            return start

        is_its_own_moderator, lines = (
            sources.keys() == dummies.setting({self.moderator: next(iter(self.values))}).keys(),
            {},
        )
        for value, reason in list(self.values.items())[: 1 if is_its_own_moderator else None]:
            setting = dummies.setting(self._chosen | {self.moderator: value})
            setting = {name: number for name, number in setting.items() if name not in sources}
            start, held = predicted(height, means, setting), _with(means, setting)
            title = self.condition(value) + (f" ({reason})" if reason else "")
            heights = [predicted(start, held, dummies.setting({source: x})) for x in grid]
            lines["" if is_its_own_moderator else title] = _band(heights, grid, interval)
        return lines


@dataclass(frozen=True)
class NumericProbe(Probe):
    """A moderator that is a number."""

    @cached_property
    def values(self) -> dict[float, str]:
        if self.moderator in self.given:
            return dict.fromkeys(self.given[self.moderator], "")
        (mean, sd, seen), (low, high) = self._spread(self.moderator), self.reach(self.moderator)
        # Of a variable at several levels, only the part between clusters moderates a random slope.
        parts = [node for node in self.held if node.name == self.moderator and self._solution.table.below(node)]
        if own := [node for node in parts if node in cross_level_moderators(self._solution.table)]:
            sd = float(np.mean(np.sqrt(self._solution.variances.get(own[0], 0.0))))
        if len(seen) == 2 or not isfinite(mean + sd):
            return {low: "lowest", high: "highest"}
        below = {mean - sd: "-1 SD"} if mean - sd >= low else {low: "lowest"}
        return below | {mean: "mean"} | ({mean + sd: "+1 SD"} if mean + sd <= high else {high: "highest"})

    def condition(self, value: float) -> str:
        """Show enough digits to tell the values apart."""
        gap = min(np.diff(sorted(self.values)), default=abs(value) or 1.0)
        shown = np.format_float_positional(round(value, 2 - floor(log10(gap))) + 0.0, trim="-")
        return f"{self.moderator} = {shown}"

    @cached_property
    def _centre(self) -> float:
        mean = self._spread(self.moderator)[0]
        return mean if isfinite(mean) else float(np.mean(list(self.values)))

    def changes(self, in_sds: bool, solution: Solution) -> dict[str, dict[str, Any]]:
        """Return the effects' derivatives, at the moderator's mean."""
        step, number = (max(self.values) - min(self.values)) / 4 or 0.5, solution.arithmetic.number
        unit = solution.total_sd(self.link.source._replace(name=self.moderator)) if in_sds else number(1)
        slopes: dict[str, Any] = {}
        for distance, weight in _central_difference(_highest_power(solution.table, self.moderator)):
            low, high = self._centre - distance * step, self._centre + distance * step
            before, after = (self._effects(value, solution, in_sds) for value in (low, high))
            for effect in before:
                slope = (after[effect] - before[effect]) * unit * number(weight / exact(high - low))
                slopes[effect] = slope + slopes.get(effect, 0)
        return {f"per {'SD' if in_sds else 'unit'} of {self.moderator}": slopes}

    def _meaning_of_change(self, effect: str) -> str:
        grid = np.linspace(*self.reach(self.moderator), 4)  # three points would miss a cubic that turns at the middle
        curve = np.array([self._effects(x, self._solution)[effect] for x in grid])
        is_straight = np.allclose(curve[:-2] + curve[2:], 2 * curve[1:-1], equal_nan=True)
        return _INDEX.get(self._kind(effect), "") if is_straight else f"only at {self.condition(self._centre)}"

    def curves(self, interval: Interval) -> dict[str, pd.DataFrame]:
        """Return each effect's mean and interval, across the moderator's range."""
        grid, solution = np.linspace(*self.reach(self.moderator), REGION_POINTS), self._at_draws()
        found = [self._effects(value, solution) for value in grid.tolist()]
        return {effect: _band([own[effect] for own in found], grid, interval) for effect in self.moderated}


@dataclass(frozen=True)
class CategoricalProbe(Probe):
    """A moderator whose values are levels."""

    @property
    def _column(self) -> Categorical:
        return self._dummies.columns[self.moderator]

    @cached_property
    def values(self) -> dict[str, str]:
        levels = self.given.get(self.moderator, self._column.levels)
        return {level: "reference" if level == self._column.reference else "" for level in levels}

    def condition(self, value: str) -> str:
        return f"{self.moderator} = {value}"

    def changes(self, in_sds: bool, solution: Solution) -> dict[str, dict[str, Any]]:
        """Return each level's effects minus those of the reference."""
        reference, found = self._column.reference, {}
        base = self._effects(reference, solution, in_sds)
        for level in (level for level in self.values if level != reference):
            at_level = self._effects(level, solution, in_sds)
            found[f"at {self.condition(level)} minus {reference}"] = {
                name: at_level[name] - base[name] for name in base
            }
        return found

    def _meaning_of_change(self, effect: str) -> str:
        return _INDEX.get(self._kind(effect), "difference")


def _highest_power(table: Table, name: str) -> int:
    """Return a bound on the degree of any effect in this moderator. A route enters each variable once."""
    return sum(
        max((table.products.get(path.source.name, ()).count(name) for _, path in paths), default=0)
        for paths in table.paths_to.values()
    )


def _central_difference(degree: int) -> list[tuple[int, Fraction]]:
    """Return the half-widths and weights of difference quotients whose sum is exact for a polynomial of this degree."""
    n = max((degree + 1) // 2, 1)
    return [(k, Fraction(2 * (-1) ** (k + 1) * comb(2 * n, n + k), comb(2 * n, n))) for k in range(1, n + 1)]


def _has_paths(table: Table, name: str) -> bool:
    return any(
        name in (path.source.name, *table.products.get(path.source.name, ())) for _, path in table.given_slopes.paths
    )


def _with(held: Mapping[Node, float], setting: Mapping[str, float]) -> dict[Node, float]:
    return {node: setting.get(node.name, value) for node, value in held.items()}


def _band(draws: Sequence[Any], grid: Any, interval: Interval) -> pd.DataFrame:
    rows = np.broadcast_arrays(*draws, np.zeros(2) if np.ndim(draws[0]) == 0 else draws[0])[:-1]
    return Quantities({str(k): own for k, own in enumerate(rows)}).moments(interval).set_axis(grid)


def probes_of(
    derived: Derivations,
    source: str | None = None,
    outcome: str | None = None,
    moderator: str | None = None,
    at: At = None,
) -> list[Probe]:
    """With neither a source nor a moderator named, the moderators are the later parts of the products."""
    table = derived.posterior.spec.table
    columns = {coefficient_column(p.column) for p in table.parameters if p.column}
    products = [parts for parts in table.products.values() if parts[1] not in columns]
    names = list(dict.fromkeys(part for parts in products for part in (parts if source or moderator else parts[1:])))
    names += [node.name for node in cross_level_moderators(table)]
    dummies, variables = derived.dummies, list(dict.fromkeys(map(derived.dummies.variable_of, names)))
    if moderator is not None and moderator not in (*names, *variables):
        advice = f"The moderators are {listing(variables)}." if variables else "Add a product, such as x:w."
        raise BayesSEMError(
            f"'{moderator}' is no moderator in this model.{suggest(str(moderator), variables)} {advice}"
        )
    given = _given(at, dummies)
    check_at(table, {name: values[0] for name, values in given.items()}, dummies)
    single = {name: values[0] for name, values in given.items() if len(values) == 1}
    held = moderator_values(derived.solution, dummies.setting(single))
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

    found: Estimates = probes[0].derived.estimates(formula, ())
    labels = pd.DataFrame.from_dict(dict(pair for probe in probes for pair in probe.labels(in_sds)), "index")
    return found.summary(interval).join(labels.loc[:, (labels != "").any() | (labels.columns == "meaning")])


def regions_in(curve: pd.DataFrame) -> list[tuple[float, float, str]]:
    """Return the moderator's ranges in which the interval lies above zero, below it, or on both sides."""
    grid, cuts = curve.index.to_numpy(), []
    for ends in (curve["lower"].to_numpy(), curve["upper"].to_numpy()):
        at = np.flatnonzero((ends[:-1] > 0) != (ends[1:] > 0))
        cuts += (grid[at] + (grid[at + 1] - grid[at]) * ends[at] / (ends[at] - ends[at + 1])).tolist()

    def sign(span: tuple[float, float]) -> str:
        lower, upper = (np.interp(sum(span) / 2, grid, curve[end]) for end in ("lower", "upper"))
        return "positive" if lower > 0 else "negative" if upper < 0 else "unclear"

    spans = pairwise(sorted({grid[0], *filter(isfinite, cuts), grid[-1]}))
    return [(own[0][0], own[-1][1], word) for word, run in groupby(spans, sign) for own in [list(run)]]


def regions(probes: Sequence[Probe], interval: Interval) -> pd.DataFrame:
    rows = [
        (effect, probe.moderator, *region, probe.statuses[effect])
        for probe in with_ranges(probes)
        for effect, curve in probe.curves(interval).items()
        for region in regions_in(curve)
    ]
    return pd.DataFrame(rows, columns=["name", "moderator", "from", "to", "effect", "status"]).set_index("name")
