"""Runs a recorded occasion along 32 series at a time. Each occasion takes a state c, and hands on the next:

    log L = Σ f(c[t], data[t]),        c[t + 1] = g(c[t], data[t]).

The unit's instructions give c[0], and the node's instructions give f and g. The forward pass keeps every c[t]. The
reverse pass goes back through the occasions, runs each one again from its c[t], and passes the derivatives by c[t + 1]
on to c[t]. So time and memory are linear in the occasions.

`sizes` ends with those of a call of `unit_densities`, which serve the unit's part. `program.py` lays it out.
"""

from typing import NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, inlined, leaf
from bayessem.kernels.jit import kernel as jitted
from bayessem.kernels.lanes import load1, load16, store, summed
from bayessem.kernels.layouts import read_record
from bayessem.likelihoods.families.predictors import Predictors
from bayessem.likelihoods.general.instructions import WIDTH, add, add_one, backward, entry, fill, forward
from bayessem.likelihoods.general.kernel import Header, Task, gather, new_registers, scatter, write

_TOTAL, _GRADIENTS = int(Task.TOTAL), int(Task.GRADIENTS)


class SeriesHeader(NamedTuple):
    """The start of `sizes`. The lists by occasion run through the blocks, and have a last axis of lanes."""

    carried: int
    columns: int  # that differ by occasion
    inputs: int  # likewise
    longest: int
    by_slot: int  # whether each occasion writes a row of its own
    first_datum: int  # of the occasions' columns in `data`
    lengths_at: int  # of the blocks
    carried_at: int  # the registers that take c[t]
    first_at: int  # those that give c[0]
    following_at: int  # those that give c[t + 1]
    columns_at: int
    inputs_at: int
    addresses_at: int  # of each occasion's inputs in `state`, or -1 for an input of 0
    slots_at: int  # the row that each occasion writes, or -1
    units_at: int


@jitted
def series_densities(
    parameters: Floats, gradient: Floats, sizes: Ints, data: Floats, state: Floats, written: Floats
) -> float:
    series = read_record(SeriesHeader, sizes)
    of_units = sizes[series.units_at :]
    header = read_record(Header, of_units)
    code, is_differentiated = of_units[header.code_at :], header.task in (_TOTAL, _GRADIENTS)
    size = WIDTH * header.registers
    values, by = new_registers(size, size), new_registers(size, size)
    stride = WIDTH * series.carried if is_differentiated else 0  # between the kept states
    kept = new_registers(stride * series.longest + WIDTH * series.carried, 0)
    by_carried = new_registers(WIDTH * series.carried, WIDTH * series.carried)
    terms, spare = np.zeros(WIDTH), np.zeros((7, 16 * header.predictors))
    predictors = Predictors(spare[0], spare[1], spare[2], spare[3], spare[4], spare[5], spare[6])
    first_registers = sizes[series.first_at :][: series.carried]
    carried = sizes[series.carried_at :][: series.carried]
    following = sizes[series.following_at :][: series.carried]
    start, total = 0, 0.0  # the occasions of the earlier blocks

    for k in range(header.parameters):
        fill(values, WIDTH * k, parameters[k])
    for block in range((header.units + WIDTH - 1) // WIDTH):
        first, count = WIDTH * block, min(WIDTH, header.units - WIDTH * block)
        weights, length = data[WIDTH * (header.columns + 1) * block :], sizes[series.lengths_at + block]
        gather(values, of_units, state, first, count)
        forward(values, code, 0, header.unit_steps, predictors)
        _keep(values, first_registers, kept, 0)
        fill(terms, 0, 0.0)
        for t in range(length):
            _run_occasion(values, sizes, data, state, kept[stride * t :], start + t, predictors)
            _keep(values, following, kept, stride * (t + 1))
            _add_lanes(terms, 0, values, header.result)
            if series.by_slot:
                _write_occasion(values, sizes, written, start + t)
        for lane in range(count):
            total += terms[lane] * weights[lane]

        if is_differentiated:
            for t in range(length - 1, -1, -1):
                _run_occasion(values, sizes, data, state, kept[stride * t :], start + t, predictors)
                _add_lanes(by, header.result, weights, 0)
                _pass_on(by_carried, following, by)
                backward(values, by, code, header.unit_steps, header.steps)
                _keep(by, carried, by_carried, 0)
                for register in carried:
                    fill(by, register, 0.0)
                _scatter_occasion(by, sizes, written, start + t, header.task == _TOTAL)
            _pass_on(by_carried, first_registers, by)
            backward(values, by, code, 0, header.unit_steps)
        if header.task == _TOTAL:
            scatter(by, of_units, written, first, count)
        elif not series.by_slot:
            write(by if is_differentiated else values, is_differentiated, terms, of_units, written, first, count)
        start += length
    if header.task == _TOTAL:
        for k in range(header.parameters):
            gradient[k] += summed(load16(by, WIDTH * k) + load16(by, WIDTH * k + 16))
    return total


@leaf
def _run_occasion(
    values: Floats, sizes: Ints, data: Floats, state: Floats, kept: Floats, occasion: int, predictors: Predictors
) -> None:
    """Load an occasion's carried state, columns and inputs, and run its instructions."""
    series = read_record(SeriesHeader, sizes)
    header = read_record(Header, sizes[series.units_at :])
    for k in range(series.carried):
        _copy(values, entry(sizes, series.carried_at + k), kept, WIDTH * k)
    for k in range(series.columns):
        at = series.first_datum + WIDTH * (series.columns * occasion + k)
        _copy(values, entry(sizes, series.columns_at + k), data, at)
    for k in range(series.inputs):
        register, at = entry(sizes, series.inputs_at + k), series.addresses_at + WIDTH * (series.inputs * occasion + k)
        for lane in range(WIDTH):
            address = entry(sizes, at + lane)
            store(values, register + lane, load1(state, address) if address >= 0 else 0.0)
    forward(values, sizes[series.units_at + header.code_at :], header.unit_steps, header.steps, predictors)


@leaf
def _scatter_occasion(by: Floats, sizes: Ints, by_state: Floats, occasion: int, is_written: bool) -> None:
    series = read_record(SeriesHeader, sizes)
    for k in range(series.inputs):
        register, at = entry(sizes, series.inputs_at + k), series.addresses_at + WIDTH * (series.inputs * occasion + k)
        for lane in range(WIDTH if is_written else 0):
            address = entry(sizes, at + lane)
            if address >= 0:
                add_one(by_state, address, load1(by, register + lane))
        fill(by, register, 0.0)


@leaf
def _write_occasion(values: Floats, sizes: Ints, written: Floats, occasion: int) -> None:
    """Write each lane's log-density and reported registers to its slot's row."""
    series = read_record(SeriesHeader, sizes)
    header = read_record(Header, sizes[series.units_at :])
    reported = sizes[series.units_at + header.reported_at :][: header.reported]
    for lane in range(WIDTH):
        row = (1 + len(reported)) * entry(sizes, series.slots_at + WIDTH * occasion + lane)
        if row >= 0:
            add_one(written, row, load1(values, header.result + lane))
            for k in range(len(reported)):
                add_one(written, row + 1 + k, load1(values, entry(reported, k) + lane))


@inlined
def _keep(source: Floats, registers: Ints, kept: Floats, at: int) -> None:
    for k in range(len(registers)):
        _copy(kept, at + WIDTH * k, source, entry(registers, k))


@inlined
def _pass_on(by_carried: Floats, registers: Ints, by: Floats) -> None:
    """Add the derivatives by a carried state to the registers that gave it, and clear them."""
    for k in range(len(registers)):
        _add_lanes(by, entry(registers, k), by_carried, WIDTH * k)
        fill(by_carried, WIDTH * k, 0.0)


@inlined
def _copy(target: Floats, to: int, source: Floats, at: int) -> None:
    store(target, to, load16(source, at))
    store(target, to + 16, load16(source, at + 16))


@inlined
def _add_lanes(target: Floats, to: int, source: Floats, at: int) -> None:
    add(target, to, load16(source, at))
    add(target, to + 16, load16(source, at + 16))
