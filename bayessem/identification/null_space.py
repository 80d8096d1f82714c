"""The directions in which parameters can move while every moment stands still."""

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from flint import nmod_poly

from bayessem.identification import finite_field
from bayessem.identification.evaluation import moment_values
from bayessem.identification.finite_field import PRIME, ZERO, Dual, Functions
from bayessem.identification.moments import Moment
from bayessem.spec.description.table import Table
from bayessem.syntax.expressions import Expression

type Point = Mapping[int, Any]  # by independent row
type Direction = Mapping[int, Any]  # by independent row, without zeros

# How the moments' rank relates to that of the data's whole distribution. It is proved equal, or the moments were chosen
# to match a numerical rank, or it bounds that rank.
type Method = Literal["exact", "numerical", "lower bound", "upper bound"]

POINTS_FOR_ROOTS = 2000


def random_point(table: Table, seed: int) -> Point:
    """Variances are squares, so that they have roots."""
    rng = random.Random(seed)
    return {
        row: finite_field.random_element(rng) ** (1 + (table.parameters[row].kind == "variances"))
        for row in table.independent
    }


def duals_along(table: Table, point: Point, directions: Sequence[Direction]) -> list[Dual]:
    """Return every row's value, with its slope in each direction."""
    slopes = dict.fromkeys(point, ZERO)
    for place, direction in enumerate(directions):
        unit = nmod_poly([1], PRIME).left_shift(place)
        for row, amount in direction.items():
            slopes[row] = slopes[row] + unit * amount
    return table.complete({row: Dual(point[row], slopes[row]) for row in point}, finite_field.constant)


def evaluated(table: Table, expression: Expression, duals: Sequence[Dual]) -> tuple[Dual, bool]:
    """Return an expression's value and gradient, and whether one of its roots does not exist at this point."""
    functions = Functions()
    value = table.evaluate(expression, duals.__getitem__, functions.table(), finite_field.constant)
    return value, functions.met_negative


def combinations(directions: Sequence[Direction], conditions: Sequence[Sequence[Any]]) -> list[Direction]:
    """Return the combinations of `directions` on which each condition, a list of slopes, is zero."""
    found: list[Direction] = []
    for weights in finite_field.null_space(conditions, len(directions)) if directions else ():
        total: dict[int, Any] = {}
        for weight, direction in zip(weights, directions, strict=True):
            for row, amount in direction.items() if weight != 0 else ():
                total[row] = weight * amount + total.get(row, 0)
        found.append({row: amount for row, amount in sorted(total.items()) if amount != 0})
    return found


def unrelated(directions: Iterable[Direction]) -> list[list[Direction]]:
    """Group the directions that share parameters."""
    groups: list[tuple[set[int], list[Direction]]] = []
    for direction in directions:
        touching = [group for group in groups if not group[0].isdisjoint(direction)]
        groups = [group for group in groups if group[0].isdisjoint(direction)]
        rows = set(direction).union(*(own for own, _ in touching))
        groups.append((rows, [*(d for _, own in touching for d in own), direction]))
    return [own for _, own in sorted(groups, key=lambda group: min(group[0]))]


@dataclass(frozen=True)
class NullSpace:
    """The null space of the moments' Jacobian at a random point."""

    table: Table
    moments: Sequence[Moment]
    seed: int = 0
    method: Method = "exact"
    rests_on_shape: bool = False  # whether the rank is more than means and covariances give

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """FLINT's numbers cannot be pickled, so a copy works them out again."""
        return NullSpace, (self.table, self.moments, self.seed, self.method, self.rests_on_shape)

    @property
    def is_exact(self) -> bool:
        return self.method == "exact"

    @cached_property
    def point(self) -> Point:
        return random_point(self.table, self.seed)

    def _slopes(self, directions: Sequence[Direction]) -> list[Any]:
        values = duals_along(self.table, self.point, directions)
        found = moment_values(self.table, self.moments, values, finite_field.scaled_root, finite_field.constant)
        return [value.slope for value in found if isinstance(value, Dual) and value.slope != ZERO]

    @cached_property
    def directions(self) -> list[Direction]:
        """Random sums of the moments rule out most directions cheaply. All moments then judge those that are left."""
        everything: list[Direction] = [{row: finite_field.element(1)} for row in self.table.independent]
        rng, sums = random.Random(self.seed), [ZERO] * (len(everything) + len(everything) // 8 + 8)
        for slope in self._slopes(everything):
            for _ in range(3):
                place = rng.randrange(len(sums))
                sums[place] = sums[place] + slope * rng.getrandbits(60)
        left = combinations(everything, [total.coeffs() for total in sums])
        return combinations(left, [slope.coeffs() for slope in self._slopes(left)]) if left else []

    @property
    def degrees_of_freedom(self) -> int:
        """The number of moments less the Jacobian's rank."""
        return len(self.moments) - len(self.table.independent) + len(self.directions)

    @cached_property
    def duals(self) -> list[Dual]:
        return duals_along(self.table, self.point, self.directions)

    def moving(self, directions: Sequence[Direction] | None = None) -> list[int]:
        """Return the rows that change along these directions, by default along any flat one."""
        duals = self.duals if directions is None else duals_along(self.table, self.point, directions)
        return [row for row in self.table.free if duals[row].slope != ZERO]

    def determines(self, expression: Expression) -> bool:
        """Whether the expression's gradient is orthogonal to every flat direction."""
        if not any(self.duals[row].slope != ZERO for row in self.table.uses(expression)[0]):
            return True
        axes = [{row: finite_field.element(1) * (row + 1) for row in self.table.independent}]

        def has_roots(seed: int) -> bool:
            duals = duals_along(self.table, random_point(self.table, seed), axes)
            return not evaluated(self.table, expression, duals)[1]

        try:
            seed = next(filter(has_roots, range(self.seed, self.seed + POINTS_FOR_ROOTS)), self.seed)
            at = self if seed == self.seed else NullSpace(self.table, self.moments, seed)
            return bool(evaluated(self.table, expression, at.duals)[0].slope == ZERO)
        except ZeroDivisionError:
            return False
