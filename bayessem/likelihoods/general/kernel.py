"""Runs the recorded log-density f of a unit, for 32 units at a time, and sums it over the nodes z of a rule:

    log L = log Σ w(z) exp f(z),        ∇ log L = Σ w(z) exp f(z) ∇f(z) / L.

The gradient comes from a reverse pass over the instructions (Griewank and Walther 2008). Each register holds one number
for each of the 32 units. The registers are the parameters, the data's columns, the inputs, the node's coordinates, and
then the instructions' results. The first instructions run once for each unit, and the others once for each node.

`state` holds the inputs, which differ by unit and by call: values from other levels, sampled coordinates and random
numbers. If the next block has the same inputs and targets in every lane, as cases of the same clusters do, they are
read and written once for both. `program.py` lays out `sizes` and `data`.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, inlined, leaf
from bayessem.kernels.jit import kernel as jitted
from bayessem.kernels.lanes import Lanes, if_less, load1, load8, load16, magnitude, root, store, summed
from bayessem.kernels.layouts import read_record
from bayessem.kernels.program import Op
from bayessem.kernels.special import bounded_exp, log, logistic_masses, normal_masses, upper_quantile
from bayessem.likelihoods.families.dispatch import log_density
from bayessem.likelihoods.families.predictors import Predictors

WIDTH = 32  # units in a block


class Task(IntEnum):
    """What a call adds to `written`. Every task returns the sum of the units' weighted log-likelihoods."""

    TOTAL = 0  # the sum's derivatives by the inputs, at their addresses; those by the parameters go to `gradient`
    VALUES = 1  # to each unit's target row: its log-likelihood, and the reported registers
    GRADIENTS = 2  # the same, with the derivatives by the reported registers
    POSTERIOR = 3  # the same, with the reported registers' means over the nodes, and then their values at a drawn node


class Header(NamedTuple):
    """The start of `sizes`. A field that ends in `_at` is where a list starts in `sizes`."""

    task: int
    units: int
    parameters: int
    columns: int
    coordinates: int
    first_coordinate: int
    registers: int
    unit_steps: int  # the instructions that run once for each unit
    steps: int
    result: int
    uniform: int  # the input that draws a node
    predictors: int  # the most that any family has here
    shared: int  # the registers from before the nodes that the nodes' derivatives reach
    shared_at: int
    reported: int
    reported_at: int
    inputs: int  # those that this call reads; the others are 0
    differentiated: int  # the first so many of them
    inputs_at: int
    addresses_at: int  # of each unit's inputs in `state`
    targets_at: int
    rules_at: int  # for each block: where its nodes start in `data`, and their number
    continued_at: int  # for each block: whether the next has the same inputs and targets
    code_at: int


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
_TOTAL, _VALUES, _GRADIENTS, _POSTERIOR = map(int, Task)
_LEAST_MASS = 1e-290
_HEADROOM = 100.0  # by which a node's term may exceed the one that the sum is scaled by


@jitted
def unit_densities(
    parameters: Floats, gradient: Floats, sizes: Ints, data: Floats, state: Floats, written: Floats
) -> float:
    header = read_record(Header, sizes)
    task, units, columns = header.task, header.units, header.columns
    first_column, length = WIDTH * header.parameters, WIDTH * header.registers
    code, rules = sizes[header.code_at :], sizes[header.rules_at :]
    shared = sizes[header.shared_at :][: header.shared]
    values, by, by_node = np.zeros(length), np.zeros(length), np.zeros(length)
    terms, mass, unwritten = np.zeros(WIDTH), np.zeros(WIDTH), np.zeros(WIDTH)
    posterior = np.zeros(2 * WIDTH * header.reported)
    spare = np.zeros((7, 16 * header.predictors))
    predictors = Predictors(spare[0], spare[1], spare[2], spare[3], spare[4], spare[5], spare[6])
    is_differentiated, is_continued, total = task in (_TOTAL, _GRADIENTS), False, 0.0

    for k in range(header.parameters):
        _fill(values, WIDTH * k, parameters[k])
    for block in range((units + WIDTH - 1) // WIDTH):
        first, count = WIDTH * block, min(WIDTH, units - WIDTH * block)
        weights = data[WIDTH * (columns + 1) * block :]  # the block's columns follow them
        nodes, node_count = data[rules[2 * block] :], rules[2 * block + 1]
        for at in range(0, WIDTH * columns, 16):
            store(values, first_column + at, load16(weights, WIDTH + at))
        if not is_continued:
            _gather(values, sizes, state, first, count)
        _forward(values, code, 0, header.unit_steps, predictors)
        for node in range(node_count):
            log_weight = _at_node(values, sizes, nodes, node, predictors)
            if node_count == 1:
                _take_only_node(values, by, header.result, log_weight, weights, terms)
            else:
                _add_node(values, by_node, header.result, shared, log_weight, node == 0, terms, mass)
            if is_differentiated:
                _backward(values, by if node_count == 1 else by_node, code, header.unit_steps, header.steps)
        if node_count > 1:
            _finish_sum(by, by_node, shared, weights, terms, mass)
        if is_differentiated:
            _backward(values, by, code, 0, header.unit_steps)
        total += summed(load16(terms, 0) * load16(weights, 0) + load16(terms, 16) * load16(weights, 16))

        is_continued = sizes[header.continued_at + block] > 0
        if task == _POSTERIOR:
            _summarize(values, sizes, nodes, node_count, terms, posterior, predictors)
            _write_posterior(posterior, terms, sizes, written, first, count)
        elif task != _TOTAL:
            _add(unwritten, 0, load16(terms, 0))
            _add(unwritten, 16, load16(terms, 16))
            if not is_continued:
                _write(by if is_differentiated else values, is_differentiated, unwritten, sizes, written, first, count)
                _fill(unwritten, 0, 0.0)
        elif not is_continued:
            _scatter(by, sizes, written, first, count)
    if task == _TOTAL:
        for k in range(header.parameters):
            gradient[k] += summed(load16(by, WIDTH * k) + load16(by, WIDTH * k + 16))
    return total


@leaf
def _gather(values: Floats, sizes: Ints, state: Floats, first: int, count: int) -> None:
    """Read a block's inputs. Spare lanes repeat the last unit."""
    header = read_record(Header, sizes)
    inputs, addresses = header.inputs, sizes[header.addresses_at :]
    for k in range(inputs):
        register = sizes[header.inputs_at + k]
        for lane in range(WIDTH):
            address = _entry(addresses, inputs * (first + min(lane, count - 1)) + k)
            store(values, register + lane, load1(state, address))


@leaf
def _scatter(by: Floats, sizes: Ints, by_state: Floats, first: int, count: int) -> None:
    header = read_record(Header, sizes)
    inputs, addresses = header.inputs, sizes[header.addresses_at :]
    for k in range(header.differentiated):
        register = sizes[header.inputs_at + k]
        for lane in range(count):
            _add_one(by_state, _entry(addresses, inputs * (first + lane) + k), load1(by, register + lane))
        _fill(by, register, 0.0)


@leaf
def _at_node(values: Floats, sizes: Ints, nodes: Floats, node: int, predictors: Predictors) -> float:
    """Run the instructions of one node, and return its log weight."""
    header = read_record(Header, sizes)
    at = (1 + header.coordinates) * node
    for k in range(header.coordinates):
        _fill(values, header.first_coordinate + WIDTH * k, nodes[at + 1 + k])
    _forward(values, sizes[header.code_at :], header.unit_steps, header.steps, predictors)
    return nodes[at]


@leaf
def _take_only_node(values: Floats, by: Floats, result: int, log_weight: float, weights: Floats, terms: Floats) -> None:
    """A sum of one term needs no exponential, and its reverse pass starts from the units' weights."""
    for half in range(0, WIDTH, 16):
        store(terms, half, load16(values, result + half) + log_weight)
        _add(by, result + half, load16(weights, half))


@leaf
def _add_node(
    values: Floats,
    by_node: Floats,
    result: int,
    shared: Ints,
    log_weight: float,
    is_first: bool,
    scales: Floats,
    mass: Floats,
) -> None:
    """Add a node's term to the sum, which is exp(scales) * mass, and start its reverse pass."""
    for half in range(0, WIDTH, 16):
        term, scale = load16(values, result + half) + log_weight, load16(scales, half)
        if is_first:
            store(scales, half, term)
            store(mass, half, if_less(term, term, 0.0, 0.0))
        elif summed(if_less(scale + _HEADROOM, term, 1.0, 0.0)):
            store(scales, half, if_less(scale, term, term, scale))
            shrinkage = bounded_exp(scale - load16(scales, half))
            store(mass, half, load16(mass, half) * shrinkage)
            for register in shared:
                store(by_node, register + half, load16(by_node, register + half) * shrinkage)
        weight = bounded_exp(term - load16(scales, half))
        _add(mass, half, weight)
        _add(by_node, result + half, weight)


@leaf
def _finish_sum(by: Floats, by_node: Floats, shared: Ints, weights: Floats, scales: Floats, mass: Floats) -> None:
    """Turn the scales into the log-likelihoods, and pass the nodes' derivatives on to the registers before them."""
    for half in range(0, WIDTH, 16):
        _add(scales, half, log(load16(mass, half)))
        share = load16(weights, half) / load16(mass, half)
        for register in shared:
            _add(by, register + half, load16(by_node, register + half) * share)
    for register in shared:
        _fill(by_node, register, 0.0)


@leaf
def _summarize(
    values: Floats, sizes: Ints, nodes: Floats, count: int, terms: Floats, posterior: Floats, predictors: Predictors
) -> None:
    """Fill `posterior` with the reported registers' means, and then their values at a node drawn by its probability."""
    header = read_record(Header, sizes)
    reported = sizes[header.reported_at :][: header.reported]
    drawn, uniform = posterior[WIDTH * len(reported) :], header.uniform
    for k in range(len(reported)):
        _fill(posterior, WIDTH * k, 0.0)
    for node in range(count):
        log_weight = _at_node(values, sizes, nodes, node, predictors)
        for half in range(0, WIDTH, 16):
            probability = bounded_exp(load16(values, header.result + half) + log_weight - load16(terms, half))
            for k in range(len(reported)):
                at, value = WIDTH * k + half, load16(values, reported[k] + half)
                _add(posterior, at, probability * value)
                store(drawn, at, if_less(load16(values, uniform + half), 0.0, load16(drawn, at), value))
            _add(values, uniform + half, 0.0 - probability)
    _fill(values, uniform, 0.0)  # for the next block, if the call gives no such input


@leaf
def _write(
    registers: Floats, clears: bool, terms: Floats, sizes: Ints, written: Floats, first: int, count: int
) -> None:
    header = read_record(Header, sizes)
    reported = sizes[header.reported_at :][: header.reported]
    for lane in range(count):
        row = (1 + len(reported)) * sizes[header.targets_at + first + lane]
        _add_one(written, row, load1(terms, lane))
        for k in range(len(reported)):
            _add_one(written, row + 1 + k, load1(registers, _entry(reported, k) + lane))
    for k in range(len(reported) if clears else 0):
        _fill(registers, reported[k], 0.0)


@leaf
def _write_posterior(posterior: Floats, terms: Floats, sizes: Ints, written: Floats, first: int, count: int) -> None:
    header = read_record(Header, sizes)
    numbers = 2 * header.reported
    for lane in range(count):
        row = (1 + numbers) * sizes[header.targets_at + first + lane]
        written[row] += terms[lane]
        for k in range(numbers):
            written[row + 1 + k] += posterior[WIDTH * k + lane]


@leaf
def _forward(values: Floats, code: Ints, first: int, last: int, predictors: Predictors) -> None:
    for i in range(INSTRUCTION * first, INSTRUCTION * last, INSTRUCTION):
        operation, result, a, b, c, _ = _instruction(code, i)
        if operation == _MULTIPLY_ADD:
            low, high = load16(values, a), load16(values, a + 16)
            for product in range(c):
                left, right = _entry(code, b + PRODUCT * product), _entry(code, b + PRODUCT * product + 1)
                low += load16(values, left) * load16(values, right)
                high += load16(values, left + 16) * load16(values, right + 16)
            store(values, result, low)
            store(values, result + 16, high)
        elif operation == CHOICE:
            for lane in range(WIDTH):
                store(values, result + lane, load1(values, _entry(code, b + int(load1(values, a + lane))) + lane))
        elif operation == FUNCTION and a == TRUNCATED_NORMAL:
            _truncated_normal(values, result, code[b:])
        elif operation == FUNCTION and a < 0:
            _log_cdf(values, result, _entry(code, b), a == LOG_LOGISTIC_CDF)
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
def _backward(values: Floats, by: Floats, code: Ints, first: int, last: int) -> None:
    """Pass each result's derivative on to those operands that need one, and clear it."""
    for i in range(INSTRUCTION * (last - 1), INSTRUCTION * first - 1, -INSTRUCTION):
        operation, result, a, b, c, needs = _instruction(code, i)
        low, high = load16(by, result), load16(by, result + 16)
        if operation == CHOICE:
            for lane in range(WIDTH):
                _add_one(by, _entry(code, b + int(load1(values, a + lane))) + lane, load1(by, result + lane))
        _fill(by, result, 0.0)
        if operation == _MULTIPLY_ADD:
            if needs:
                _add(by, a, low)
                _add(by, a + 16, high)
            for product in range(c):
                at = b + PRODUCT * product
                left, right, factor_needs = _entry(code, at), _entry(code, at + 1), _entry(code, at + 2)
                if factor_needs & 1:
                    _add(by, left, low * load16(values, right))
                    _add(by, left + 16, high * load16(values, right + 16))
                if factor_needs & 2:
                    _add(by, right, low * load16(values, left))
                    _add(by, right + 16, high * load16(values, left + 16))
        elif operation == FUNCTION:
            for predictor in range(c):
                for k in range(DERIVATIVES):
                    if needs >> k & 1:
                        operand = _entry(code, b + OPERANDS * predictor + k)
                        derivative = result + WIDTH * (1 + DERIVATIVES * predictor + k)
                        _add(by, operand, low * load16(values, derivative))
                        _add(by, operand + 16, high * load16(values, derivative + 16))
        elif needs:
            for half in range(0, WIDTH, 16):
                y, by_y = load16(values, result + half), high if half else low
                if operation == _RECIPROCAL:
                    _add(by, a + half, 0.0 - by_y * y * y)
                elif operation == _EXP:
                    _add(by, a + half, by_y * y)
                elif operation == _LOG_ABS:
                    _add(by, a + half, by_y / load16(values, a + half))
                elif operation == _SQRT:
                    _add(by, a + half, by_y / (y + y))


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
def _add(array: Floats, at: int, lanes: Lanes) -> None:
    store(array, at, load16(array, at) + lanes)


@inlined
def _add_one(array: Floats, at: int, amount: float) -> None:
    store(array, at, load1(array, at) + amount)


@inlined
def _fill(array: Floats, at: int, value: float) -> None:
    any_lanes = load16(array, at)
    lanes = if_less(any_lanes, any_lanes, value, value)
    store(array, at, lanes)
    store(array, at + 16, lanes)


@inlined
def _entry(table: Ints, at: int) -> int:
    """An unsigned index needs no test for counting from the end."""
    return np.int64(table[np.uint64(at)])  # type: ignore[return-value]


@inlined
def _instruction(code: Ints, at: int) -> tuple[int, int, int, int, int, int]:
    return (
        _entry(code, at),
        _entry(code, at + 1),
        _entry(code, at + 2),
        _entry(code, at + 3),
        _entry(code, at + 4),
        _entry(code, at + 5),
    )
