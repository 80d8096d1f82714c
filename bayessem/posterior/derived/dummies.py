"""Categorical predictors in results: sets of 0/1 columns of which at most one is 1, and so must be set together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betaln

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, listing
from bayessem.data.sample import Sample, SampleMoments, with_constant
from bayessem.spec.building.dummies import dummies_of
from bayessem.spec.description.options import as_label
from bayessem.spec.description.table import Table

BY_CHANCE = 0.05  # columns that would never coincide with a greater probability than this are merely rare

type Value = float | str  # a number, or a categorical predictor's level


@dataclass(frozen=True, slots=True)
class Categorical:
    """A dummy-coded column. `dummies` has the level of each dummy that the model uses."""

    name: str
    levels: Sequence[str]
    dummies: Mapping[str, str]

    @property
    def reference(self) -> str:
        """The first level that has no dummy."""
        return next((level for level in self.levels if level not in self.dummies.values()), self.levels[0])

    def change_to(self, dummy: str) -> str:
        return f"{self.name} from {self.reference} to {self.dummies[dummy]}"

    def level(self, value: object) -> str:
        if (label := as_label(value)) not in self.levels:
            raise BayesSEMError(f"'{self.name}' has no level {value!r}. Its levels are {listing(self.levels)}.")
        return label


@dataclass(frozen=True, slots=True)
class Dummies:
    """`exclusive` has each dummy's whole set, whether the model coded it or the data came with it."""

    columns: Mapping[str, Categorical]
    exclusive: Mapping[str, Sequence[str]]

    def column_of(self, name: str) -> Categorical | None:
        return next((column for column in self.columns.values() if name in column.dummies), None)

    def variable_of(self, name: str) -> str:
        """Return `arm` for `arm(diet)`. Any other name stands for itself."""
        column = self.column_of(name)
        return column.name if column else name

    def setting(self, values: Mapping[str, Value]) -> dict[str, float]:
        """Return numbers for the model's variables. A level sets its column's dummies, and a dummy its rivals to 0."""
        numbers: dict[str, float] = {}
        for name, value in values.items():
            if column := self.columns.get(name):
                numbers |= {dummy: float(level == column.level(value)) for dummy, level in column.dummies.items()}
            else:
                numbers = dict.fromkeys(self.exclusive.get(name, ()), 0.0) | numbers | {name: float(value)}
        for name in numbers:
            ones = [rival for rival in self.exclusive.get(name, ()) if numbers[rival] == 1]
            if len(ones) > 1:
                raise BayesSEMError(f"No case has {listing(ones)} at 1 together. Set one of them.")
        return numbers

    def in_words(self, values: Mapping[str, Value]) -> dict[str, str]:
        """Say, for each variable that these values set, what it is held at."""
        words = {name: f"{name} = {number:z.5g}" for name, number in self.setting(values).items()}
        for name in values.keys() & self.columns.keys():
            column = self.columns[name]
            words |= dict.fromkeys(column.dummies, f"{name} = {column.level(values[name])}")
        return words

    def at_mean(self, name: str, mean: float) -> str:
        column = self.column_of(name)
        return f"{column.name} averaged over its levels" if column else f"{name} = {mean:z.5g} (mean)"


def categorical_predictors(table: Table) -> dict[str, Categorical]:
    used = {node.name for node in table.paths_to} | {part for parts in table.products.values() for part in parts}
    coded = {dummy: source for dummy, source in dummies_of(table.dummy_coded).items() if dummy in used}
    return {
        name: Categorical(name, levels, {dummy: level for dummy, (column, level) in coded.items() if column == name})
        for name, levels in table.dummy_coded.items()
    }


def dummies_in(table: Table, sample: Sample) -> Dummies:
    columns = categorical_predictors(table)
    sets = [list(column.dummies) for column in columns.values()]
    skipped = {*table.products, *table.observed_values, *(name for names in sets for name in names)}
    by_level: dict[int | None, list[str]] = {}
    for block in table.blocks:
        by_level.setdefault(block.level, []).extend((*block.covariates, *block.modelled_covariates))
    for level, predictors in by_level.items():
        names = [name for name in dict.fromkeys(predictors) if name not in skipped]
        skipped.update(names)
        if len(names) > 1:
            sets += _exclusive_sets(names, _cross_products(sample, names, level))
    return Dummies(columns, {name: names for names in sets for name in names})


def _cross_products(sample: Sample, names: Sequence[str], level: int | None) -> Floats:
    """Return the cross-products of a constant and these columns, over one level's units. A gap counts as 0."""
    total = np.zeros((len(names) + 1, len(names) + 1))
    for group in sample.groups:
        present = [name for name in names if name in group.columns]  # as groups may have texts of their own
        if isinstance(group, SampleMoments):
            rows = group.root(present)
        else:
            rows = with_constant(np.nan_to_num(group.take(present)[group.at_level(level).first_rows]))
        places = [0, *(1 + names.index(name) for name in present)]
        total[np.ix_(places, places)] += rows.T @ rows
    return total


def _exclusive_sets(names: Sequence[str], cross_products: Floats) -> Iterator[list[str]]:
    """Yield the sets of 0/1 columns that are never 1 together, and are too common for that to be chance."""
    n, counts, together = cross_products[0, 0], cross_products[0, 1:], cross_products[1:, 1:]
    is_dummy = np.isclose(np.diag(together), counts, rtol=1e-9) & (counts > 0.5)
    left = sorted(np.flatnonzero(is_dummy).tolist(), key=lambda place: -counts[place])
    limit = np.log(BY_CHANCE / max(len(left) - 1, 1))  # as each could have been paired with any other
    while len(left) > 1:
        members = [left.pop(0)]
        for place in left:
            if (np.abs(together[place, members]) < 1e-9 * n).all():
                members.append(place)
        while len(members) > 1 and _log_chance_apart(n, counts[members[-1]], counts[members[:-1]].sum()) > limit:
            members.pop()
        if len(members) > 1:
            left = [place for place in left if place not in members]
            yield [names[place] for place in sorted(members)]


def _log_chance_apart(n: float, first: float, second: float) -> float:
    """Return log C(n - second, first) / C(n, first): the chance that two random sets of these sizes do not meet."""
    rest = max(n - first - second, 0.0)
    return float(betaln(rest + second + 1, first) - betaln(rest + 1, first))
