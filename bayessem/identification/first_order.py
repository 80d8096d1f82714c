"""Functions of a person's random effects, to first order about their means and in any arithmetic.

g(b) ≈ g(μ) + Σ_k g_k (b_k - μ_k),    where g_k is the derivative of g by b_k.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from bayessem.spec.description.functions import functions_for
from bayessem.spec.traversal.moments import Sparse
from bayessem.spec.traversal.stationary import Vector, fixed_points, solver_for


class FirstOrder:
    """g(μ), and the derivatives that are not zero. It mixes with Python's numbers, but with no other arithmetic."""

    __slots__ = ("derivatives", "value")
    __array_ufunc__ = None

    def __init__(self, value: Any, derivatives: Mapping[str, Any] = {}) -> None:
        self.value, self.derivatives = value, derivatives

    @classmethod
    def of(cls, value: Any) -> "FirstOrder":
        return value if isinstance(value, cls) else cls(value)

    def _times(self, factor: Any) -> dict[str, Any]:
        return {effect: derivative * factor for effect, derivative in self.derivatives.items()}

    def __add__(self, other: Any) -> "FirstOrder":
        if isinstance(other, FirstOrder):
            return FirstOrder(self.value + other.value, _summed(self.derivatives, other.derivatives))
        return FirstOrder(self.value + other, self.derivatives)

    def __mul__(self, other: Any) -> "FirstOrder":
        if isinstance(other, FirstOrder):
            return FirstOrder(self.value * other.value, _summed(self._times(other.value), other._times(self.value)))
        return FirstOrder(self.value * other, self._times(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "FirstOrder":
        return self * -1

    def __sub__(self, other: Any) -> "FirstOrder":
        return self + -other

    def __rsub__(self, other: Any) -> "FirstOrder":
        return -self + other

    def __rtruediv__(self, other: Any) -> "FirstOrder":
        inverse = 1 / self.value
        return FirstOrder(inverse, self._times(-inverse * inverse)) * other

    def __truediv__(self, other: Any) -> "FirstOrder":
        if isinstance(other, FirstOrder):
            return self * (1 / other)
        return FirstOrder(self.value / other, {effect: slope / other for effect, slope in self.derivatives.items()})

    def exp(self) -> "FirstOrder":
        value = functions_for(self.value)["exp"](self.value)
        return FirstOrder(value, self._times(value))


def _summed(first: Mapping[str, Any], second: Mapping[str, Any]) -> Mapping[str, Any]:
    if not (first and second):
        return first or second
    return {
        **first,
        **{effect: first[effect] + slope if effect in first else slope for effect, slope in second.items()},
    }


def _fixed_points(weights: Sequence[Sparse], constants: Sequence[Vector]) -> list[Vector]:
    """The derivative of x = B x + c solves x' = B x' + (B' x + c')."""
    at_means = [{place: FirstOrder.of(weight).value for place, weight in line.items()} for line in weights]
    solutions: list[Vector] = []
    for constant in constants:
        (values,) = fixed_points(at_means, [[FirstOrder.of(entry).value for entry in constant]])
        sides = [
            sum((FirstOrder(values[place]) * weight for place, weight in line.items()), FirstOrder.of(entry))
            for line, entry in zip(weights, constant, strict=True)
        ]
        effects = list(dict.fromkeys(effect for side in sides for effect in side.derivatives))
        columns = [[side.derivatives.get(effect, 0) for side in sides] for effect in effects]
        by_effect = dict(zip(effects, fixed_points(at_means, columns) if effects else [], strict=True))
        solutions.append(
            [FirstOrder(value, {k: slopes[i] for k, slopes in by_effect.items()}) for i, value in enumerate(values)]
        )
    return solutions


functions_for.register(FirstOrder, lambda _: {"exp": FirstOrder.exp})
solver_for.register(FirstOrder, lambda _: _fixed_points)
