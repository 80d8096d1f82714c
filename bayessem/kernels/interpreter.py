"""Evaluates a recorded program, and its gradient by reverse-mode automatic differentiation.

The forward pass fills each instruction's register: r = a b + c, or r = f(a). The backward pass goes through them in
reverse, and adds to each operand's adjoint the result's adjoint times dr / d(operand). An adjoint is the derivative of
the weighted outputs by a register (Griewank and Walther, Evaluating Derivatives).
"""

import math

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import clear, kernel, leaf
from bayessem.kernels.program import Op

type Codes = NDArray[np.uint32]
_OP, _A, _B, _C = range(4)  # the columns of the code


@leaf
def _digamma(x: float) -> float:
    """By recurrence and an asymptotic series, for positive x. Code that calls SciPy's cannot be cached."""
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
    return 0.5 * math.erfc(-x / math.sqrt(2.0))  # NORMAL_CDF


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
    return math.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)  # NORMAL_CDF


@kernel
def forward(position: Floats, constants: Floats, code: Codes, outputs: Codes) -> tuple[Floats, Floats]:
    """Return the outputs, and all registers."""
    first_result = len(position) + len(constants)
    registers, results = np.empty(first_result + len(code)), np.empty(len(outputs))
    for j in range(len(position)):
        registers[j] = position[j]
    stored, computed = registers[len(position) :], registers[first_result:]
    for j in range(len(constants)):
        stored[j] = constants[j]
    for j in range(len(code)):
        if code[j, _OP] == Op.MULTIPLY_ADD.value:
            computed[j] = registers[code[j, _A]] * registers[code[j, _B]] + registers[code[j, _C]]
        else:
            computed[j] = _unary(code[j, _OP], registers[code[j, _A]])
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
    first_result = np.uint64(len(registers) - len(code))
    for step in range(len(code)):
        at = np.uint64(len(code) - 1 - step)  # an unsigned index needs no test for counting from the end
        adjoint, a = adjoints[first_result + at], code[at, _A]
        if code[at, _OP] == Op.MULTIPLY_ADD.value:
            adjoints[a] += adjoint * registers[code[at, _B]]
            adjoints[code[at, _B]] += adjoint * registers[a]
            adjoints[code[at, _C]] += adjoint
        else:
            adjoints[a] += adjoint * _derivative(code[at, _OP], registers[a], registers[first_result + at])
    return adjoints[: len(position)]
