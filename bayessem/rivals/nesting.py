"""Whether one model is nested in another, by Bentler and Satorra's (2010) test: can the second reproduce exactly the
moments that the first implies at arbitrary values?"""

import time
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, counted, listing
from bayessem.identification.moments import Moment, observable_moments
from bayessem.identification.null_space import NullSpace
from bayessem.identification.numeric import MomentMap
from bayessem.kernels.threads import single_threaded_blas
from bayessem.show.document import Document, Paragraph, Shown
from bayessem.spec.description.partition import with_random_covariates
from bayessem.spec.description.table import Table
from bayessem.spec.specification import Specification

POINTS, STARTS = 3, 12
EXACT = 1e-8
SAME_MINIMUM = 4  # starts that end equally far off, after which no better one is expected
_SIZES = {"covariances": 0.3, "regressions": 0.6}  # of arbitrary values, such that covariance matrices stay valid

type Relation = Literal["equivalent", "nested", "contains", "neither", "unknown"]


class Nesting(Shown):
    """How two models are related, whatever the data.

    Attributes
    ----------
    relation
        `equivalent`, `nested` (the first in the other), `contains` (the reverse), `neither`, or `unknown` if time ran
        out.
    difference
        The first model's degrees of freedom, less the other's.

    Examples
    --------
    >>> found = bs.Model("m ~ x; y ~ m").nesting("m ~ x; y ~ m + x")
    >>> found.relation, found.difference
    ('nested', 1)
    """

    def __init__(self, relation: Relation, difference: int, is_valid: bool = True) -> None:
        self.relation, self.difference, self._is_valid = relation, difference, is_valid

    def _document(self) -> Document:
        more = f"with {counted(abs(self.difference), 'more constraint')}"
        text = {
            "equivalent": "The models are equivalent: no data can choose between them.",
            "nested": f"The first model is nested in the other, {more}.",
            "contains": f"The other model is nested in the first, {more}.",
            "neither": "Neither model is nested in the other: no start led one to the other's moments.",
            "unknown": "The search reached its time limit with no answer. time_limit= allows more time.",
        }[self.relation]
        limits = "That holds for their equalities. The match needed a negative variance, or broke an inequality."
        headline = Paragraph(text, strong=True)
        return [headline] if self._is_valid else [headline, Paragraph(limits)]


class _Model:
    """A model of the covariates too, in raw units, with its moments in an order that another model shares."""

    def __init__(self, spec: Specification, with_means: bool) -> None:
        self.table = table = with_random_covariates(spec.table)
        self.moments = {
            _key(table, moment): moment for moment in observable_moments(table) if with_means or moment.kind != "mean"
        }
        self.degrees_of_freedom = NullSpace(table, list(self.moments.values())).degrees_of_freedom
        self.observed = {name for block in table.blocks for name in block.observed}
        self._spec = replace(spec, table=table, units=dict.fromkeys(spec.units, 1.0))

    def mapping(self, keys: list[Hashable]) -> MomentMap:
        rows = self.table.independent
        return MomentMap(self._spec, [self.moments[key] for key in keys], rows, np.zeros(len(self.table.parameters)))

    def random_point(self, rng: np.random.Generator) -> Floats:
        parameters = [self.table.parameters[row] for row in self.table.independent]
        sizes = [_SIZES.get(parameter.kind, 1.0) for parameter in parameters]
        offsets = [
            int(p.rhs.removeprefix("t")) - 2 if p.op == "|" else 0 for p in parameters
        ]  # keep thresholds in order
        return rng.uniform(0.6, 1, len(sizes)) * sizes + offsets


def _key(table: Table, moment: Moment) -> Hashable:
    threshold = table.parameters[moment.row].rhs if moment.row is not None else ""
    return moment.kind, moment.node.block, frozenset((moment.node.name, moment.other)), threshold


def _matches(inner: _Model, outer: _Model, deadline: float) -> Iterator[bool | None]:
    """Yield, for each point, whether the values that reproduce it are valid, or None if none were found."""
    keys, rng = list(inner.moments), np.random.default_rng(0)
    first, second = inner.mapping(keys), outer.mapping(keys)
    for _ in range(POINTS):
        point = inner.random_point(rng)
        goal, values, misses = first.moments(point), first.values(point), []
        for attempt in range(STARTS):
            if time.monotonic() > deadline:
                raise TimeoutError
            start = outer.random_point(rng)
            if attempt == 0:  # from the first model's values, where the other has the same parameters
                for place, row in enumerate(outer.table.independent):
                    same = inner.table.rows_by_name.get(outer.table.parameters[row].name)
                    start[place] = start[place] / 2 if same is None else values[same]
            nearest, error = second.solve(start, goal)
            misses.append(error)
            if error < EXACT or np.isclose(misses, min(misses), rtol=1e-3).sum() >= SAME_MINIMUM:
                break
        yield bool(second.margins(nearest).min() > -1e-6) if error < EXACT else None


@single_threaded_blas()
@np.errstate(all="ignore")
def nesting_of(first: Specification, other: Specification, time_limit: float) -> Nesting:
    """A model cannot be nested in one with more degrees of freedom. With equally many, nested ones are equivalent."""
    deadline = time.monotonic() + time_limit
    one, two = (_Model(spec, first.table.has_means and other.table.has_means) for spec in (first, other))
    if one.moments.keys() != two.moments.keys():
        unshared = one.observed ^ two.observed
        what = listing(sorted(unshared)) if unshared else "their groups, levels or categories"
        raise BayesSEMError(
            f"The models must describe the same variables, and they differ in {what}. Add them to both."
        )
    difference, is_valid = one.degrees_of_freedom - two.degrees_of_freedom, True
    inner, outer = (one, two) if difference >= 0 else (two, one)
    try:
        for match in _matches(inner, outer, deadline):
            if match is None:
                return Nesting("neither", difference)
            is_valid &= match
    except TimeoutError:
        return Nesting("unknown", difference)
    if difference == 0:
        return Nesting("equivalent", difference, is_valid)
    return Nesting("nested" if difference > 0 else "contains", difference, is_valid)
