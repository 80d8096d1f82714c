"""Runs recorded instructions forward, and backward for their derivatives (Griewank and Walther 2008).

Each register holds one number for each of 32 units. `values` holds the registers, and `by` the derivatives by them.
"""

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, inlined, leaf
from bayessem.kernels.lanes import Lanes, if_less, load1, load8, load16, magnitude, root, store
from bayessem.kernels.program import Op
from bayessem.kernels.special import bounded_exp, log, logistic_masses, normal_masses, upper_quantile
from bayessem.likelihoods.families.dispatch import log_density
from bayessem.likelihoods.families.predictors import Predictors

WIDTH = 32  # units in a block

# An instruction is (operation, result, its operand, 0, 0, whether that needs a derivative).
# A sum of products' is (MULTIPLY_ADD, result, its first term, where its products are listed, their number, likewise).
# Each product is listed as its two factors, and which of them need derivatives.
# A function's is (FUNCTION, result, its number, where its operands are listed, its number of predictors, which of a
# predictor's operands need derivatives).
# A choice's is (CHOICE, result, the register of each unit's position, where the alternatives are listed, 0, 0).
INSTRUCTION, PRODUCT = 6, 3
CHOICE, FUNCTION = 60, 100
TRUNCATED_NORMAL, LOG_NORMAL_CDF, LOG_LOGISTIC_CDF = -1, -2, -3  # the other functions are the families' log-densities
OPERANDS, DERIVATIVES = 5, 3  # of a function, for each predictor
OPERATIONS = (Op.MULTIPLY_ADD, Op.RECIPROCAL, Op.EXP, Op.LOG_ABS, Op.SQRT)

_MULTIPLY_ADD, _RECIPROCAL, _EXP, _LOG_ABS, _SQRT = map(int, OPERATIONS)
_LEAST_MASS = 1e-290


@leaf
def forward(values: Floats, code: Ints, first: int, last: int, predictors: Predictors) -> None:
    for i in range(INSTRUCTION * first, INSTRUCTION * last, INSTRUCTION):
        operation, result, a, b, c, _ = _instruction(code, i)
        if operation == _MULTIPLY_ADD:
            low, high = load16(values, a), load16(values, a + 16)
            for product in range(c):
                left, right = entry(code, b + PRODUCT * product), entry(code, b + PRODUCT * product + 1)
                low += load16(values, left) * load16(values, right)
                high += load16(values, left + 16) * load16(values, right + 16)
            store(values, result, low)
            store(values, result + 16, high)
        elif operation == CHOICE:
            for lane in range(WIDTH):
                store(values, result + lane, load1(values, entry(code, b + int(load1(values, a + lane))) + lane))
        elif operation == FUNCTION and a == TRUNCATED_NORMAL:
            _truncated_normal(values, result, code[b:])
        elif operation == FUNCTION and a < 0:
            _log_cdf(values, result, entry(code, b), a == LOG_LOGISTIC_CDF)
        elif operation == FUNCTION:
            _family(values, result, a, code[b:], c, predictors)
        else:
            for half in range(0, WIDTH, 16):
                x = load16(values, a + half)
                if operation == _RECIPROCAL:
                    store(values, result + half, 1.0 / x)
                elif operation == _EXP:
                    store(values, result + half, bounded_exp(x))
                elif operation == _LOG_ABS:
                    store(values, result + half, log(magnitude(x)))
                elif operation == _SQRT:
                    store(values, result + half, root(x))


@leaf
def backward(values: Floats, by: Floats, code: Ints, first: int, last: int) -> None:
    """Pass each result's derivative on to those operands that need one, and clear it."""
    for i in range(INSTRUCTION * (last - 1), INSTRUCTION * first - 1, -INSTRUCTION):
        operation, result, a, b, c, needs = _instruction(code, i)
        low, high = load16(by, result), load16(by, result + 16)
        if operation == CHOICE:
            for lane in range(WIDTH):
                add_one(by, entry(code, b + int(load1(values, a + lane))) + lane, load1(by, result + lane))
        fill(by, result, 0.0)
        if operation == _MULTIPLY_ADD:
            if needs:
                add(by, a, low)
                add(by, a + 16, high)
            for product in range(c):
                at = b + PRODUCT * product
                left, right, factor_needs = entry(code, at), entry(code, at + 1), entry(code, at + 2)
                if factor_needs & 1:
                    add(by, left, low * load16(values, right))
                    add(by, left + 16, high * load16(values, right + 16))
                if factor_needs & 2:
                    add(by, right, low * load16(values, left))
                    add(by, right + 16, high * load16(values, left + 16))
        elif operation == FUNCTION:
            for predictor in range(c):
                for k in range(DERIVATIVES):
                    if needs >> k & 1:
                        operand = entry(code, b + OPERANDS * predictor + k)
                        derivative = result + WIDTH * (1 + DERIVATIVES * predictor + k)
                        add(by, operand, low * load16(values, derivative))
                        add(by, operand + 16, high * load16(values, derivative + 16))
        elif needs:
            for half in range(0, WIDTH, 16):
                y, by_y = load16(values, result + half), high if half else low
                if operation == _RECIPROCAL:
                    add(by, a + half, 0.0 - by_y * y * y)
                elif operation == _EXP:
                    add(by, a + half, by_y * y)
                elif operation == _LOG_ABS:
                    add(by, a + half, by_y / load16(values, a + half))
                elif operation == _SQRT:
                    add(by, a + half, by_y / (y + y))


@leaf
def _family(values: Floats, result: int, family: int, operands: Ints, count: int, predictors: Predictors) -> None:
    """A log-density. The registers after the result keep its derivatives. A probability that underflows has none."""
    for lane in range(0, WIDTH, 8):
        for k in range(count):
            store(predictors.value, 8 * k, load8(values, operands[OPERANDS * k] + lane))
            store(predictors.first, 8 * k, load8(values, operands[OPERANDS * k + 1] + lane))
            store(predictors.second, 8 * k, load8(values, operands[OPERANDS * k + 2] + lane))
            store(predictors.data, 16 * k, load8(values, operands[OPERANDS * k + 3] + lane))
            store(predictors.data, 16 * k + 8, load8(values, operands[OPERANDS * k + 4] + lane))
        mass, term = log_density(family, predictors, 0, count)
        store(values, result + lane, log(if_less(mass, _LEAST_MASS, _LEAST_MASS, mass)) + term)
        for k in range(count):
            at = result + lane + WIDTH * (DERIVATIVES * k + 1)
            store(values, at, if_less(mass, _LEAST_MASS, 0.0, load8(predictors.by_value, 8 * k)))
            store(values, at + WIDTH, if_less(mass, _LEAST_MASS, 0.0, load8(predictors.by_first, 8 * k)))
            store(values, at + 2 * WIDTH, if_less(mass, _LEAST_MASS, 0.0, load8(predictors.by_second, 8 * k)))


@leaf
def _log_cdf(values: Floats, result: int, operand: int, is_logistic: bool) -> None:
    """The logarithm of a distribution function, and its derivative in the next register, as in `_family`."""
    for lane in range(0, WIDTH, 8):
        if is_logistic:
            mass, derivative, _ = logistic_masses(load8(values, operand + lane))
        else:
            mass, _, density = normal_masses(load8(values, operand + lane))
            derivative = density / mass
        store(values, result + lane, if_less(mass, _LEAST_MASS, _LEAST_MASS, mass))
        store(values, result + WIDTH + lane, if_less(mass, _LEAST_MASS, 0.0, derivative))
    for lane in range(0, WIDTH, 8):  # in a loop of its own, so that the processor overlaps its turns
        store(values, result + lane, log(load8(values, result + lane)))


@leaf
def _truncated_normal(values: Floats, result: int, operands: Ints) -> None:
    """The x for which Φ(x) = Φ(low) (1 - Φ(z)) + Φ(high) Φ(z), and its derivatives by low, high and z."""
    for lane in range(0, WIDTH, 8):
        below_low, above_low, at_low = normal_masses(load8(values, operands[0] + lane))
        below_high, above_high, at_high = normal_masses(load8(values, operands[1] + lane))
        share, rest, at_z = normal_masses(load8(values, operands[2] + lane))
        below, above = below_low * rest + below_high * share, above_low * rest + above_high * share
        tail = if_less(below, above, below, above)  # the smaller one has the digits
        distance, at_x = upper_quantile(if_less(tail, _LEAST_MASS, _LEAST_MASS, tail))
        mass = if_less(below_low, 0.5, below_high - below_low, above_low - above_high)
        store(values, result + lane, if_less(below, above, 0.0 - distance, distance))
        store(values, result + WIDTH + lane, at_low * rest / at_x)
        store(values, result + 2 * WIDTH + lane, at_high * share / at_x)
        store(values, result + 3 * WIDTH + lane, at_z * mass / at_x)


@inlined
def add(array: Floats, at: int, lanes: Lanes) -> None:
    store(array, at, load16(array, at) + lanes)


@inlined
def add_one(array: Floats, at: int, amount: float) -> None:
    store(array, at, load1(array, at) + amount)


@inlined
def fill(array: Floats, at: int, value: float) -> None:
    any_lanes = load16(array, at)
    lanes = if_less(any_lanes, any_lanes, value, value)
    store(array, at, lanes)
    store(array, at + 16, lanes)


@inlined
def entry(table: Ints, at: int) -> int:
    """An unsigned index needs no test for counting from the end."""
    return np.int64(table[np.uint64(at)])  # type: ignore[return-value]


@inlined
def _instruction(code: Ints, at: int) -> tuple[int, int, int, int, int, int]:
    return (
        entry(code, at),
        entry(code, at + 1),
        entry(code, at + 2),
        entry(code, at + 3),
        entry(code, at + 4),
        entry(code, at + 5),
    )
