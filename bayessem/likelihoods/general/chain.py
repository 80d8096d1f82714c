"""Joins the kernels of all levels into one log-density for the sampler, with its gradient.

The chain rule goes through the values e that each level hands down. The upper levels run first, from the top. The
lowest level then gives its gradient g by e, summed within each parent. The upper levels run again, from the bottom, and
each differentiates its own log-density plus g'e.

The stages share one array. Its first half holds the sampled coordinates and the handed values, and its second half the
derivatives by these.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.calls import address_of, call_at
from bayessem.kernels.jit import Ints
from bayessem.kernels.jit import kernel as jitted
from bayessem.kernels.layouts import read_record, with_header
from bayessem.kernels.parts import Part, part_of
from bayessem.likelihoods.general.program import Call, Program


class Stage(NamedTuple):
    program: Program | None  # whose parameters the call takes, if any
    call: Call
    written_at: int  # in the shared array
    is_counted: bool  # whether its sum is part of the log-density


class _Header(NamedTuple):
    sampled: int
    half: int
    stages: int


class _Entry(NamedTuple):
    """A stage's row in the directory that follows the header."""

    parameters_at: int
    sizes_at: int
    data_at: int
    written_at: int
    is_counted: int


_HEADER_LENGTH, _ENTRY_LENGTH = len(_Header._fields), len(_Entry._fields)


def chained(stages: Sequence[Stage], sampled: int, half: int) -> Part:
    """Return the part that runs these stages in order."""
    programs = list({id(stage.program): stage.program for stage in stages if stage.program}.values())
    starts = np.cumsum([0, *(program.parameter_count for program in programs)])
    parameters_at = dict(zip(map(id, programs), starts, strict=False))
    sizes_at, data_at, directory = _HEADER_LENGTH + _ENTRY_LENGTH * len(stages), len(stages), []
    for program, call, written_at, is_counted in stages:
        directory.append(
            _Entry(parameters_at[id(program)] if program else 0, sizes_at, data_at, written_at, is_counted)
        )
        sizes_at, data_at = sizes_at + len(call.sizes), data_at + len(call.data)

    def parameters(values: Sequence[Any], _: Any) -> list[Any]:
        return [parameter for program in programs for parameter in program.parameters(values)]

    sizes: list[Any] = [_Header(sampled, half, len(stages)), directory, *(stage.call.sizes for stage in stages)]
    data: list[Any] = [[address_of(stage.call.kernel) for stage in stages], *(stage.call.data for stage in stages)]
    part = part_of(all_levels, parameters, sizes, data, sampled)
    # The stages after the last that counts serve only the gradient.
    counted = 1 + max((place for place, stage in enumerate(stages) if stage.is_counted), default=-1)
    for_value = with_header(part.sizes, _Header(sampled, half, counted))
    return replace(part, cost=sum(stage.call.cost for stage in stages), sizes_for_value=for_value)


@jitted
def all_levels(parameters: Floats, gradient: Floats, sizes: Ints, data: Floats, u: Floats, by_u: Floats) -> float:
    header = read_record(_Header, sizes)
    state, total = np.zeros(2 * header.half), 0.0
    for k in range(header.sampled):
        state[k] = u[k]
    for stage in range(header.stages):
        entry = read_record(_Entry, sizes[_HEADER_LENGTH + _ENTRY_LENGTH * stage :])
        term = call_at(
            np.uint64(data[stage]),
            parameters[entry.parameters_at :],
            gradient[entry.parameters_at :],
            sizes[entry.sizes_at :],
            data[entry.data_at :],
            state,
            state[entry.written_at :],
        )
        if entry.is_counted:
            total += term
    for k in range(header.sampled):
        by_u[k] = state[header.half + k]
    return total
