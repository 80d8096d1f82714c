"""Evaluates a recorded program, and its gradient by reverse-mode automatic differentiation."""

import math

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import clear, kernel, leaf
from bayessem.kernels.program import Op

type Codes = NDArray[np.uint32]


@leaf
def _digamma(x: float) -> float:
    """By its asymptotic series, for positive x. Code that calls SciPy's cannot be cached."""
    total = 0.0
    while 0 < x < 10:
        total, x = total - 1 / x, x + 1
    square = 1 / (x * x)
    return total + math.log(x) - 0.5 / x - square * (1 / 12 - square * (1 / 120 - square * (1 / 252 - square / 240)))


@leaf
def _unary(op: int, x: float) -> float:
    if op == Op.RECIPROCAL.value:
        return 1 / x
    if op == Op.LOG_ABS.value:
        return math.log(abs(x))
    if op == Op.ABS.value:
        return abs(x)
    if op == Op.SQRT.value:
        return math.sqrt(x)
    if op == Op.EXP.value:
        return math.exp(x)
    if op == Op.TANH.value:
        return math.tanh(x)
    if op == Op.NEGATIVE_PART.value:
        return 0.0 if x > 0 else x
    if op == Op.SOFTPLUS.value:
        return (x + abs(x)) / 2 + math.log1p(math.exp(-abs(x)))
    if op == Op.LOG_GAMMA.value:
        return math.lgamma(x)
    return 0.5 * math.erfc(-x / math.sqrt(2.0))


@leaf
def _derivative(op: int, x: float, result: float) -> float:
    if op == Op.RECIPROCAL.value:
        return -result * result
    if op == Op.LOG_ABS.value:
        return 1 / x
    if op == Op.ABS.value:
        return math.copysign(1.0, x)
    if op == Op.SQRT.value:
        return 0.5 / result
    if op == Op.EXP.value:
        return result
    if op == Op.TANH.value:
        return 1 - result * result
    if op == Op.NEGATIVE_PART.value:
        return 0.0 if x > 0 else 1.0
    if op == Op.SOFTPLUS.value:
        return math.exp(x - result)
    if op == Op.LOG_GAMMA.value:
        return _digamma(x)
    return math.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


@kernel
def forward(position: Floats, constants: Floats, code: Codes, outputs: Codes) -> tuple[Floats, Floats]:
    """Return the outputs, and all registers."""
    first = len(position) + len(constants)
    registers, results = np.empty(first + len(code)), np.empty(len(outputs))
    for j in range(len(position)):
        registers[j] = position[j]
    stored, computed = registers[len(position) :], registers[first:]
    for j in range(len(constants)):
        stored[j] = constants[j]
    for j in range(len(code)):
        if code[j, 0] == 0:
            computed[j] = registers[code[j, 1]] * registers[code[j, 2]] + registers[code[j, 3]]
        else:
            computed[j] = _unary(code[j, 0], registers[code[j, 1]])
    for j in range(len(outputs)):
        results[j] = registers[outputs[j]]
    return results, registers


@kernel
def backward(position: Floats, registers: Floats, code: Codes, outputs: Codes, weights: Floats) -> Floats:
    """Return the gradient of the outputs' weighted sum."""
    adjoints = np.empty(len(registers))
    clear(adjoints)
    for j in range(len(outputs)):
        adjoints[outputs[j]] += weights[j]
    first = np.uint64(len(registers) - len(code))
    for step in range(len(code)):
        at = np.uint64(len(code) - 1 - step)  # an unsigned index needs no test for counting from the end
        adjoint, a = adjoints[first + at], code[at, 1]
        if code[at, 0] == 0:
            adjoints[a] += adjoint * registers[code[at, 2]]
            adjoints[code[at, 2]] += adjoint * registers[a]
            adjoints[code[at, 3]] += adjoint
        else:
            adjoints[a] += adjoint * _derivative(code[at, 0], registers[a], registers[first + at])
    return adjoints[: len(position)]
