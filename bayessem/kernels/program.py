"""A tape for automatic differentiation: scalar arithmetic, recorded as data.

A model's priors, constraints and implied moments are ordinary Python over `Value`s. Running that once leaves a list
of instructions, which one compiled interpreter evaluates and differentiates. So no model needs compiling.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.spec.description.functions import ON_ARRAYS, functions_for

type Instruction = tuple[int, int, int, int]  # an operation, and the registers of its operands a, b and c


class Op(IntEnum):
    """MULTIPLY_ADD is a b + c. The others are functions of a."""

    MULTIPLY_ADD = 0
    RECIPROCAL = 1
    EXP = 2
    LOG_ABS = 3
    SQRT = 4
    TANH = 5
    ABS = 6
    NEGATIVE_PART = 7
    SOFTPLUS = 8
    NORMAL_CDF = 9
    LOG_GAMMA = 10


_MULTIPLY_ADD = int(Op.MULTIPLY_ADD)
_UNARY: dict[int, Callable[[Any], Any]] = {
    Op.RECIPROCAL: lambda x: np.divide(1.0, x),
    Op.EXP: np.exp,
    Op.LOG_ABS: lambda x: np.log(np.abs(x)),
    Op.SQRT: np.sqrt,
    Op.TANH: np.tanh,
    Op.ABS: np.abs,
    Op.NEGATIVE_PART: lambda x: np.minimum(x, 0.0),
    Op.SOFTPLUS: lambda x: np.logaddexp(x, 0.0),
    Op.NORMAL_CDF: ON_ARRAYS["pnorm"],
    Op.LOG_GAMMA: np.vectorize(math.lgamma, otypes=[float]),
}


@dataclass(frozen=True, slots=True)
class Program:
    """Registers hold the inputs, then the constants, then one result for each row (op, a, b, c) of `code`."""

    inputs: int
    constants: Floats
    code: NDArray[np.uint32]
    outputs: NDArray[np.uint32]

    def run(self, points: Floats) -> Floats:
        """Return the outputs at many points. Both have the variables on their first axis."""
        unused_inputs = [0.0] * (self.inputs - len(points))
        registers: list[Any] = [*points, *unused_inputs, *self.constants]
        with np.errstate(all="ignore"):
            for op, a, b, c in self.code.tolist():
                if op == Op.MULTIPLY_ADD:
                    registers.append(registers[a] * registers[b] + registers[c])
                else:
                    registers.append(_UNARY[op](registers[a]))
        results = np.empty((len(self.outputs), *points.shape[1:]))
        for place, register in enumerate(self.outputs):
            results[place] = registers[register]
        return results


class Tape:
    """Records operations. Registers are numbered as they arise, and put in order by `program`."""

    def __init__(self) -> None:
        self._entries: list[Instruction | float | None] = []  # for each register; None stands for an input
        self._known: dict[Instruction | float, int] = {}

    def input(self) -> "Value":
        self._entries.append(None)
        return Value(self, len(self._entries) - 1)

    def register(self, entry: "Value | float | Instruction") -> int:
        """Return the register of a value, a constant or an instruction. Equal ones share it."""
        if isinstance(entry, Value):
            return entry.register
        if entry not in self._known:
            self._known[entry] = len(self._entries)
            self._entries.append(entry if isinstance(entry, tuple) else float(entry))
        return self._known[entry]

    def base_of(self, register: int) -> int | None:
        """Return the register whose square this one is, if any."""
        entry = self._entries[register]
        if not isinstance(entry, tuple):
            return None
        op, a, b, c = entry
        return a if op == Op.MULTIPLY_ADD and a == b and c == self._known.get(0.0) else None

    def program(self, outputs: Sequence["Value | float"]) -> Program:
        """Return the instructions that these outputs need."""
        results = [self.register(output) for output in outputs]
        needed = set(results)
        for number in reversed(range(len(self._entries))):
            entry = self._entries[number]
            if number in needed and isinstance(entry, tuple):
                _, *operands = entry
                needed.update(operands)
        inputs = [number for number, entry in enumerate(self._entries) if entry is None]
        constants = [number for number in sorted(needed) if isinstance(self._entries[number], float)]
        steps = [number for number in sorted(needed) if isinstance(self._entries[number], tuple)]
        renumbered = np.zeros(len(self._entries), dtype=np.uint32)
        renumbered[inputs + constants + steps] = np.arange(len(inputs) + len(constants) + len(steps))
        code = np.array([self._entries[number] for number in steps], dtype=np.uint32).reshape(-1, 4)
        code[:, 1:] = renumbered[code[:, 1:]]
        constant_values = np.array([self._entries[number] for number in constants], dtype=float)
        return Program(len(inputs), constant_values, code, renumbered[results])


class Value:
    """A number on a tape. A product is kept as its two factors, so that a later sum becomes one multiply-add."""

    __slots__ = ("_factors", "_register", "tape")
    __array_ufunc__ = None

    def __init__(self, tape: Tape, register: int = -1, factors: "tuple[Value, Value | float] | None" = None) -> None:
        self.tape, self._register, self._factors = tape, register, factors

    @property
    def register(self) -> int:
        if self._factors is not None:
            self._register, self._factors = self._plus(0.0).register, None
        return self._register

    def _plus(self, other: "Value | float") -> "Value":
        first, second = self._factors or (self, 1.0)
        register = self.tape.register
        return Value(self.tape, register((_MULTIPLY_ADD, first.register, register(second), register(other))))

    def __add__(self, other: Any) -> Any:
        if isinstance(other, Value):
            return other._plus(self) if other._factors else self._plus(other)
        return self._plus(other) if other else self

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, Value):
            return Value(self.tape, factors=(Value(self.tape, self.register), Value(self.tape, other.register)))
        if self._factors:
            first, second = self._factors
            if not isinstance(second, Value):
                return first * (second * other)
        if other in (0, 1):
            return self if other else 0.0
        return Value(self.tape, factors=(Value(self.tape, self.register), other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Any:
        return self * -1.0

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __truediv__(self, other: Any) -> Any:
        return self * apply(Op.RECIPROCAL, other)

    def __pow__(self, exponent: float) -> Any:
        if exponent == 1:
            return self
        return sqrt(self) if exponent == 0.5 else _power(self, exponent)

    def __abs__(self) -> Any:
        return apply(Op.ABS, self)

    def exp(self) -> Any:
        return apply(Op.EXP, self)

    def __lt__(self, other: Any) -> Any:
        """1 where it holds, and 0 elsewhere."""
        return 0.5 - 0.5 * (self - other) / abs(self - other)

    def __rtruediv__(self, other: Any) -> Any:
        return apply(Op.RECIPROCAL, self) * other


def apply(op: Op, x: Any) -> Any:
    """Record a function of a value on a tape, or compute it for a number or an array."""
    if isinstance(x, Value):
        return Value(x.tape, x.tape.register((int(op), x.register, x.register, x.register)))
    return _UNARY[op](x)


def exp(x: Any) -> Any:
    return apply(Op.EXP, x)


def log_abs(x: Any) -> Any:
    return apply(Op.LOG_ABS, x)


def sqrt(x: Any) -> Any:
    return apply(Op.SQRT, x)


def signed_sqrt(x: Any) -> Any:
    """Return a square root. That of a recorded square is its base, which passes smoothly through zero."""
    base = x.tape.base_of(x.register) if isinstance(x, Value) else None
    return sqrt(x) if base is None else Value(x.tape, base)


def softplus(x: Any) -> Any:
    return apply(Op.SOFTPLUS, x)


def log_gamma(x: Any) -> Any:
    return apply(Op.LOG_GAMMA, x)


def _log(x: Any) -> Any:
    """Undefined below zero, unlike `log_abs`."""
    return 2 * log_abs(sqrt(x))


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, Value) or not float(exponent).is_integer():
        return exp(exponent * _log(base))
    size = exp(exponent * log_abs(base))
    return size * base / apply(Op.ABS, base) if exponent % 2 else size


ON_VALUES: dict[str, Callable[..., Any]] = {
    "abs": lambda x: apply(Op.ABS, x),
    "exp": exp,
    "log": _log,
    "pnorm": lambda x: apply(Op.NORMAL_CDF, x),
    "sqrt": sqrt,
    "tanh": lambda x: apply(Op.TANH, x),
    "^": _power,
}
functions_for.register(Value, lambda _: ON_VALUES)
