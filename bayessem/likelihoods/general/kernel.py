"""Runs one case's recorded log-density for 32 cases at a time, and sums it over the nodes of a quadrature rule.

Each register holds one number for each of these cases. The registers are the parameters, the data's columns, the node's
coordinates, any random numbers, and then the results of the instructions. The first instructions run once for each
case, and the others once for each node. `program.py` makes them.
"""

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, inlined, leaf
from bayessem.kernels.jit import kernel as jitted
from bayessem.kernels.lanes import Lanes, if_less, load8, load16, magnitude, root, store, summed
from bayessem.kernels.program import Op
from bayessem.kernels.special import exp, log
from bayessem.likelihoods.families.dispatch import log_density
from bayessem.likelihoods.families.predictors import Predictors

WIDTH = 32
HEADER, INSTRUCTION, ARGUMENTS = 16, 6, 5  # the lengths of each; the last is for one linear predictor
FAMILY = 100
# INTEGRATED and SAMPLED give the total and its gradient. The others write a row for each case into `by_u`.
INTEGRATED, SAMPLED, GRADIENTS, TERMS, OUTPUTS = range(5)
_MULTIPLY_ADD, _RECIPROCAL, _EXP, _LOG_ABS = map(int, (Op.MULTIPLY_ADD, Op.RECIPROCAL, Op.EXP, Op.LOG_ABS))
_LEAST_MASS, _HEADROOM = 1e-290, 100.0


@inlined
def _exp(x: Lanes) -> Lanes:
    return exp(if_less(x, -700.0, -700.0, if_less(700.0, x, 700.0, x)))


@inlined
def _add(array: Floats, at: int, lanes: Lanes) -> None:
    store(array, at, load16(array, at) + lanes)


@inlined
def _fill(array: Floats, at: int, value: float) -> None:
    for lane in range(WIDTH):
        array[at + lane] = value


@leaf
def _family(values: Floats, to: int, family: int, arguments: Ints, width: int, own: Predictors) -> None:
    """The registers after the result keep its derivatives. A probability that underflows has none."""
    for lane in range(0, WIDTH, 8):
        for k in range(width):
            store(own.value, 8 * k, load8(values, arguments[ARGUMENTS * k] + lane))
            store(own.first, 8 * k, load8(values, arguments[ARGUMENTS * k + 1] + lane))
            store(own.second, 8 * k, load8(values, arguments[ARGUMENTS * k + 2] + lane))
            store(own.data, 16 * k, load8(values, arguments[ARGUMENTS * k + 3] + lane))
            store(own.data, 16 * k + 8, load8(values, arguments[ARGUMENTS * k + 4] + lane))
        mass, term = log_density(family, own, 0, width)
        store(values, to + lane, log(if_less(mass, _LEAST_MASS, _LEAST_MASS, mass)) + term)
        for k in range(width):
            at = to + lane + WIDTH * (3 * k + 1)
            store(values, at, if_less(mass, _LEAST_MASS, 0.0, load8(own.by_value, 8 * k)))
            store(values, at + WIDTH, if_less(mass, _LEAST_MASS, 0.0, load8(own.by_first, 8 * k)))
            store(values, at + 2 * WIDTH, if_less(mass, _LEAST_MASS, 0.0, load8(own.by_second, 8 * k)))


@leaf
def _forward(values: Floats, code: Ints, first: int, last: int, own: Predictors) -> None:
    for i in range(INSTRUCTION * first, INSTRUCTION * last, INSTRUCTION):
        op, to, a, b, c = code[i], code[i + 1], code[i + 2], code[i + 3], code[i + 4]
        if op == _MULTIPLY_ADD:
            store(values, to, load16(values, a) * load16(values, b) + load16(values, c))
            store(values, to + 16, load16(values, a + 16) * load16(values, b + 16) + load16(values, c + 16))
        elif op == FAMILY:
            _family(values, to, a, code[b:], c, own)
        else:
            for half in range(0, WIDTH, 16):
                x = load16(values, a + half)
                if op == _RECIPROCAL:
                    store(values, to + half, 1.0 / x)
                elif op == _EXP:
                    store(values, to + half, _exp(x))
                else:
                    store(values, to + half, log(magnitude(x)) if op == _LOG_ABS else root(x))


@leaf
def _backward(values: Floats, by: Floats, code: Ints, first: int, last: int) -> None:
    """Pass each result's derivative on to those operands that need one, and clear it."""
    for i in range(INSTRUCTION * (last - 1), INSTRUCTION * first - 1, -INSTRUCTION):
        op, to, a, b, c, needs = code[i], code[i + 1], code[i + 2], code[i + 3], code[i + 4], code[i + 5]
        low, high = load16(by, to), load16(by, to + 16)
        _fill(by, to, 0.0)
        if op == _MULTIPLY_ADD:
            if needs & 1:
                _add(by, a, low * load16(values, b))
                _add(by, a + 16, high * load16(values, b + 16))
            if needs & 2:
                _add(by, b, low * load16(values, a))
                _add(by, b + 16, high * load16(values, a + 16))
            if needs & 4:
                _add(by, c, low)
                _add(by, c + 16, high)
        elif op == FAMILY:
            for k in range(3 * c):
                operand, at = code[b + ARGUMENTS * (k // 3) + k % 3], to + WIDTH * (k + 1)
                _add(by, operand, low * load16(values, at))
                _add(by, operand + 16, high * load16(values, at + 16))
        elif needs:
            for half in range(0, WIDTH, 16):
                y, own = load16(values, to + half), high if half else low
                if op == _RECIPROCAL:
                    _add(by, a + half, 0.0 - own * y * y)
                elif op == _EXP:
                    _add(by, a + half, own * y)
                else:
                    _add(by, a + half, own / (load16(values, a + half) if op == _LOG_ABS else y + y))


@leaf
def _at_node(values: Floats, code: Ints, sizes: Ints, node: Floats, shifts: Floats, own: Predictors) -> None:
    dimensions, first = sizes[4], WIDTH * (sizes[2] + sizes[3])
    for at in range(0, WIDTH * dimensions, 16):
        store(values, first + at, load16(shifts, at) + node[1 + at // WIDTH])
    _forward(values, code, sizes[7], sizes[8], own)


@jitted
def moderated(moments: Floats, gradient: Floats, sizes: Ints, data: Floats, u: Floats, by_u: Floats) -> float:
    """`u` has a row for each case: a shift of the nodes, and for OUTPUTS the random numbers and a uniform one."""
    mode, n, parameters, columns, dimensions, randoms = sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], sizes[5]
    once, length, result, width = sizes[7], sizes[8], sizes[9], sizes[10]
    shared = sizes[HEADER : HEADER + sizes[11]]  # the registers from before the nodes that need the nodes' derivatives
    outputs = sizes[HEADER + len(shared) : HEADER + len(shared) + sizes[12]]
    code, rules = sizes[HEADER + len(shared) + len(outputs) :], sizes[sizes[13] :]
    values, by, by_node = np.zeros(WIDTH * sizes[6]), np.zeros(WIDTH * sizes[6]), np.zeros(WIDTH * sizes[6])
    shifts, top, mass, sums = np.zeros(WIDTH * dimensions), np.zeros(WIDTH), np.zeros(WIDTH), np.zeros(WIDTH)
    means, picks, spare = np.zeros(WIDTH * len(outputs)), np.zeros(WIDTH * len(outputs)), np.zeros((7, 16 * width))
    own = Predictors(spare[0], spare[1], spare[2], spare[3], spare[4], spare[5], spare[6])
    first_node, total = WIDTH * (parameters + columns), 0.0
    stride = dimensions + (randoms + 1) * (mode == OUTPUTS)
    for k in range(parameters):
        _fill(values, WIDTH * k, moments[k])
    for block in range((n + WIDTH - 1) // WIDTH):
        row, rows = WIDTH * block, data[WIDTH * (columns + 1) * block :]  # the cases' weights come first
        count, nodes = min(WIDTH, n - row), data[rules[2 * block] :]
        for at in range(0, WIDTH * columns, 16):
            store(values, WIDTH * parameters + at, load16(rows, WIDTH + at))
        for lane in range(count if mode in (SAMPLED, OUTPUTS) else 0):
            for k in range(dimensions):
                shifts[WIDTH * k + lane] = u[stride * (row + lane) + k]
            for k in range(dimensions, stride - 1):
                values[first_node + WIDTH * k + lane] = u[stride * (row + lane) + k]
        _forward(values, code, 0, once, own)
        for node in range(rules[2 * block + 1]):
            _at_node(values, code, sizes, nodes[(dimensions + 1) * node :], shifts, own)
            for half in range(0, WIDTH, 16):
                term, highest = load16(values, result + half) + nodes[(dimensions + 1) * node], load16(top, half)
                if node == 0:
                    store(top, half, term)
                    store(mass, half, if_less(term, term, 0.0, 0.0))
                elif summed(if_less(highest + _HEADROOM, term, 1.0, 0.0)):
                    store(top, half, if_less(highest, term, term, highest))
                    shrink = _exp(highest - load16(top, half))
                    store(mass, half, load16(mass, half) * shrink)
                    for register in shared:
                        store(by_node, register + half, load16(by_node, register + half) * shrink)
                weight = _exp(term - load16(top, half))
                _add(mass, half, weight)
                _add(by_node, result + half, weight)
            if mode <= GRADIENTS:
                _backward(values, by_node, code, once, length)
        for half in range(0, WIDTH, 16):
            store(top, half, load16(top, half) + log(load16(mass, half)))
            total += summed(load16(top, half) * load16(rows, half))
            share = load16(rows, half) / load16(mass, half)
            for register in shared:
                _add(by, register + half, load16(by_node, register + half) * share)
        for register in shared:
            _fill(by_node, register, 0.0)
        if mode <= GRADIENTS:
            _backward(values, by, code, 0, once)
        if mode in (SAMPLED, GRADIENTS):
            start, size = (first_node, dimensions) if mode == SAMPLED else (0, parameters)
            for k in range(size):
                for lane in range(count):
                    by_u[size * (row + lane) + k] = by[start + WIDTH * k + lane]
                _fill(by, start + WIDTH * k, 0.0)
        for lane in range(count if mode == TERMS else 0):
            by_u[row + lane] = top[lane]
        if mode == OUTPUTS:  # each output's weighted mean, and its value at a node that is drawn by weight
            for lane in range(count):
                sums[lane] = u[stride * (row + lane + 1) - 1]
            for k in range(len(outputs)):
                _fill(means, WIDTH * k, 0.0)
            for node in range(rules[2 * block + 1]):
                _at_node(values, code, sizes, nodes[(dimensions + 1) * node :], shifts, own)
                for half in range(0, WIDTH, 16):
                    weight = _exp(load16(values, result + half) + nodes[(dimensions + 1) * node] - load16(top, half))
                    for k in range(len(outputs)):
                        at, value = WIDTH * k + half, load16(values, outputs[k] + half)
                        _add(means, at, weight * value)
                        store(picks, at, if_less(load16(sums, half), 0.0, load16(picks, at), value))
                    _add(sums, half, 0.0 - weight)
            for lane in range(count):
                for k in range(len(outputs)):
                    by_u[2 * len(outputs) * (row + lane) + k] = means[WIDTH * k + lane]
                    by_u[len(outputs) * (2 * (row + lane) + 1) + k] = picks[WIDTH * k + lane]
    for k in range(parameters if mode <= SAMPLED else 0):
        gradient[k] += summed(load16(by, WIDTH * k) + load16(by, WIDTH * k + 16))
    return total
