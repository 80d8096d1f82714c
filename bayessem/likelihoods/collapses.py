"""Classes that collapse on tied values.

If a class takes only the cases in which a continuous outcome has one value, the likelihood grows without bound as
that class's variance goes to 0. Such a mode says nothing about the other outcomes, and only the prior keeps it finite.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.likelihoods.classified_units import ClassifiedUnits
from bayessem.likelihoods.interface import Likelihood
from bayessem.spec.classes.parts import class_variables_behind
from bayessem.spec.classes.rows import Classifier
from bayessem.spec.description.table import Node

FEWEST_TIED = 2.5  # cases of a class; fewer are outliers, and no ties
UNSUPPORTED = 0.5  # the cases' mean square about the tied value, as a share of a variance that only the prior holds up


@dataclass(frozen=True, slots=True, eq=False)
class TiedColumn:
    """A continuous outcome on which a class could collapse. `variances` has its variance's row in each class."""

    name: str
    units: ClassifiedUnits
    classifier: Classifier
    variances: list[int]
    is_shared: bool  # whether these are all one parameter
    levels: Floats  # its distinct values
    counts: Floats  # of the cases at each

    @property
    def advice(self) -> str:
        advice = (
            f"If {self.name} is a count, an ordinal item or has a floor or a ceiling, say so with family=, ordered= "
            "or censored=."
        )
        return advice if self.is_shared else f"{advice} Otherwise give all the classes one variance for it."


@dataclass(frozen=True, slots=True)
class Collapse:
    column: TiedColumn
    number: int  # of the class, from 0
    value: float

    @property
    def variance(self) -> int:
        return self.column.variances[self.number]


def tied_columns(likelihood: Likelihood) -> list[TiedColumn]:
    if likelihood.table.classes < 2:
        return []
    return [column for units in ClassifiedUnits.of(likelihood) for column in _tied_among(units)]


def _tied_among(units: ClassifiedUnits) -> Iterator[TiedColumn]:
    """A variance that all classes share can vanish only if there is a class for each value."""
    table, cases = units.likelihood.table, units.cases
    number = table.block_at(units.layout.position, 1)
    block, behind = table.blocks[number], class_variables_behind(table, number)
    for name in block.observed:
        outcome = table.outcome_of.get(name)
        is_continuous = outcome is None or (outcome.family == "student_t" and name in outcome.main_predictors)
        if not is_continuous or name in block.modelled_covariates:
            continue
        column = cases.take([name])[:, 0]
        is_seen = ~np.isnan(column)
        levels, which = np.unique(column[is_seen], return_inverse=True)
        counts = np.bincount(which, cases.counts[is_seen])
        line = table.in_all_classes[table.variance_rows[Node(number, name)]]
        for classifier in (key for key in units.classifiers if key.variable in behind.get(name, ())):
            classes = table.class_networks[classifier.group].by_name[classifier.variable].count
            is_shared = table.varies_with(line[0]) != classifier.variable
            if classes > 1 and counts.max(initial=0) > FEWEST_TIED and (not is_shared or len(levels) <= classes):
                yield TiedColumn(name, units, classifier, list(line[:classes]), is_shared, levels, counts)


def collapses_at(columns: Sequence[TiedColumn], values: Floats) -> list[Collapse]:
    """Return the classes that have collapsed at one point: most of their cases are tied, and hardly any lie near."""
    log_chances: dict[Classifier, Floats] = {}
    collapses = []
    for column in columns:
        table, cases = column.units.likelihood.table, column.units.cases
        if column.classifier not in log_chances:
            log_chances |= column.units.log_chances(values)
        members = np.exp(log_chances[column.classifier]) * cases.counts[:, None]
        observed = cases.take([column.name])[:, 0]
        is_seen = ~np.isnan(observed)
        which = np.searchsorted(column.levels, observed[is_seen])
        counts = np.array([np.bincount(which, weights) for weights in members[is_seen].T])  # (class, level)
        commonest = column.levels[counts.argmax(axis=1)]
        squares = (counts * (column.levels - commonest[:, None]) ** 2).sum(axis=1)
        for number, row in enumerate(column.variances):
            sharing = [table.forms[other] == table.forms[row] for other in column.variances]
            is_tied = counts[number].max() > max(counts[number].sum() / 2, FEWEST_TIED)
            is_unsupported = squares[sharing].sum() <= UNSUPPORTED * values[row] * counts[sharing].sum()
            if is_tied and is_unsupported and row not in table.constants:
                collapses.append(Collapse(column, number, float(commonest[number])))
    return collapses
