"""The C functions that nutpie calls for the log-density and its gradient.

NUTS samples whitened coordinates z, and the model's density p is evaluated at x = centre + z W. With several modes,
each has its own centre and W, and the density of z is the sum of their terms:

    q(z) = sum over the modes m of t_m(z),    where t_m(z) = p(centre_m + z W_m) |det W_m|.

Assigning each draw to a mode, with probability proportional to its term, gives the exact posterior, though no chain
ever crosses between the modes. With independent modes, each later whitening differs from the first in one choice, such
as one group's sign. The sum over all combinations of the choices is then a product:

    q(z) = t_0(z) * product over the later modes m of (1 + t_m(z) / t_0(z)).

NUTS keeps q exactly whatever force moves it, as it weights each point by the true density. So the callback can report
a standard normal's gradient, -z, in place of that of q. A rotating step then has no kicks, and only turns.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import carray, types
from numba.extending import intrinsic

from bayessem.common.arrays import Floats
from bayessem.kernels.bends import bend, unbend
from bayessem.kernels.cache import cached_cfunc
from bayessem.kernels.calls import address_of, call_at
from bayessem.kernels.interpreter import backward, forward
from bayessem.kernels.jit import clear, kernel
from bayessem.kernels.layouts import read_record
from bayessem.kernels.parts import Part
from bayessem.kernels.program import Program
from bayessem.kernels.strips import WIDTH, transform

_DOUBLES = types.CPointer(types.double)
_DENSITY = types.int64(types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, types.CPointer(types.int64))
_EXPAND = types.int64(types.uint64, types.uint64, _DOUBLES, _DOUBLES, types.voidptr)
_RECOVERABLE = 4  # nutpie counts a positive code as a divergence


class PartEntry(NamedTuple):
    """A row of the directory of parts: where a part's kernel is, and where its arguments are."""

    kernel_address: int
    moments_start: int  # among the program's outputs
    moments_end: int
    sizes_address: int
    sizes_length: int
    data_address: int
    data_length: int
    auxiliary_start: int  # among the auxiliary coordinates
    auxiliary_end: int


class _Header(NamedTuple):
    """All that the callback knows of a model. nutpie passes it on as the user's data."""

    constants_address: int
    constants_length: int
    code_address: int
    instructions: int
    outputs_address: int
    outputs_length: int
    directory_address: int
    parts: int
    bends_address: int
    bends_length: int
    whitenings_address: int  # for each mode: log |det W|, and the strips of centre + z W and of a gradient times W'
    whitenings_length: int
    modes: int
    parameters: int  # the coordinates that are whitened, which the auxiliary ones follow
    has_independent_modes: int
    has_kicks: int  # if not, the gradient that is reported is a standard normal's


_HEADER_LENGTH, _ENTRY_LENGTH = len(_Header._fields), len(PartEntry._fields)


def part_entry(part: Part, moments: range, auxiliary_start: int) -> PartEntry:
    graph: Any = part.kernel
    return PartEntry(
        graph.address if part.is_pymc_graph else address_of(part.kernel),
        moments.start,
        moments.stop,
        *_extent(part.sizes),
        *_extent(part.data),
        auxiliary_start,
        auxiliary_start + part.auxiliary,
    )


def user_data(
    program: Program, directory: Any, bends: Floats, whitenings: Floats, modes: int, independent: bool, has_kicks: bool
) -> Any:
    """Return the callback's header. It holds the arrays' addresses, so the caller must keep the arrays."""
    header = _Header(
        *_extent(program.constants),
        *_extent(program.code),
        *_extent(program.outputs),
        *_extent(directory),
        *_extent(bends),
        *_extent(whitenings),
        modes,
        program.inputs,
        independent,
        has_kicks,
    )
    return np.array(header, dtype=np.int64)


def _extent(array: Any) -> tuple[int, int]:
    return array.ctypes.data, len(array)


@intrinsic
def _pointer(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), generate


@kernel
def _model_density(position: Floats, gradient: Floats, header: _Header) -> float:
    """Return log p and fill in its gradient. The program's outputs are the log prior and then the parts' moments."""
    constants = carray(_pointer(header.constants_address), header.constants_length, np.float64)
    code = carray(_pointer(header.code_address), (header.instructions, 4), np.uint32)
    output_registers = carray(_pointer(header.outputs_address), header.outputs_length, np.uint32)
    directory = carray(_pointer(header.directory_address), (header.parts, _ENTRY_LENGTH), np.int64)
    parameters, u, by_u = position[: header.parameters], position[header.parameters :], gradient[header.parameters :]

    outputs, registers = forward(parameters, constants, code, output_registers)
    by_outputs, log_likelihood = np.empty(len(outputs)), 0.0
    clear(by_outputs)
    by_outputs[0] = 1.0
    for number in range(header.parts):
        part = read_record(PartEntry, directory[number])
        log_likelihood += call_at(
            part.kernel_address,
            outputs[part.moments_start : part.moments_end],
            by_outputs[part.moments_start : part.moments_end],
            carray(_pointer(part.sizes_address), part.sizes_length, np.int32),
            carray(_pointer(part.data_address), part.data_length, np.float64),
            u[part.auxiliary_start : part.auxiliary_end],
            by_u[part.auxiliary_start : part.auxiliary_end],
        )
    by_parameters = backward(parameters, registers, code, output_registers, by_outputs)
    for j in range(header.parameters):
        gradient[j] = by_parameters[j]
    return outputs[0] + log_likelihood


@kernel
def _mode_term(z: Floats, whitening: Floats, header: _Header, by_z: Floats, by_x: Floats) -> tuple[float, Floats]:
    """Return log t_m(z) and the later modes' whitenings, and fill in the gradient `by_z`."""
    bends, first = carray(_pointer(header.bends_address), header.bends_length, np.float64), header.parameters
    log_volume, x = whitening[0], by_z  # x is not needed once its gradient is known
    transposed = whitening[1 + transform(x, z, whitening[1:], first) :]
    bend(x[first:], z[first:], bends)
    log_density = _model_density(x, by_x, header) + unbend(by_x[first:], z[first:], bends)
    return log_density + log_volume, transposed[transform(by_z, by_x, transposed, first) :]


@cache
def density_callback() -> Any:
    """Return the function that gives log q(z) and its gradient. It serves every model."""

    def density(dimension: Any, z_at: Any, gradient_at: Any, result_at: Any, header_at: Any) -> int:
        header, size = read_record(_Header, carray(header_at, _HEADER_LENGTH)), np.int64(dimension)
        z, gradient = carray(z_at, size), carray(gradient_at, size)
        whitenings = carray(_pointer(header.whitenings_address), header.whitenings_length, np.float64)
        term_gradient, by_x = np.empty(size + WIDTH), np.empty(size)
        first_term, first_gradient = -math.inf, np.empty(size) if header.has_independent_modes else term_gradient
        total = -math.inf
        clear(gradient)
        for mode in range(header.modes):
            term, whitenings = _mode_term(z, whitenings, header, term_gradient, by_x)
            if header.has_independent_modes and mode:
                if math.isfinite(term - first_term):  # multiply by 1 + t_m / t_0
                    share = 1 / (1 + math.exp(first_term - term))
                    total += term - first_term - math.log(share) if term > first_term else -math.log1p(-share)
                    for j in range(size):
                        gradient[j] += share * (term_gradient[j] - first_gradient[j])
            elif math.isfinite(term):  # add t_m
                share, rest = 1 / (1 + math.exp(total - term)), 1 / (1 + math.exp(term - total))
                total = term - math.log(share) if term > total else total - math.log(rest)
                for j in range(size):
                    gradient[j] = rest * gradient[j] + share * term_gradient[j]
                if header.has_independent_modes:
                    first_term = term
                    for j in range(size):
                        first_gradient[j] = term_gradient[j]
        if not header.has_kicks:
            for j in range(size):
                gradient[j] = -z[j]
        result_at[0], is_finite = total, math.isfinite(total)
        for j in range(size):
            is_finite &= math.isfinite(gradient[j])
        return 0 if is_finite else _RECOVERABLE

    return cached_cfunc(density, _DENSITY, "density")


@cache
def expand_callback() -> Any:
    """Return the function that picks what nutpie stores of a draw: its first `kept` coordinates."""

    def expand(dimension: Any, kept: Any, z_at: Any, stored_at: Any, header: Any) -> int:
        for j in range(kept):
            stored_at[j] = z_at[j]
        return 0

    return cached_cfunc(expand, _EXPAND, "expand")
