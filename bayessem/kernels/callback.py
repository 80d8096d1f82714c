"""The C functions that nutpie calls for the log-density and its gradient.

NUTS samples whitened coordinates z, and the model is evaluated at x = centre + z W. With several modes, each has its
own centre and W, and the density of z is the sum over the modes. Assigning each draw to a mode, with probability
proportional to that mode's term, gives the exact posterior, though no chain ever crosses between the modes.
With independent modes, each later whitening differs from the first in one choice, such as one group's sign, and the
sum over all combinations of the choices is a product with one factor for each.
"""

import math
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic

from bayessem.kernels.cache import cached_cfunc
from bayessem.kernels.interpreter import backward, forward
from bayessem.kernels.jit import clear
from bayessem.kernels.jit import kernel as jitted
from bayessem.kernels.parts import Kernel
from bayessem.kernels.skews import skew, unskew
from bayessem.kernels.strips import WIDTH, transform

_DOUBLES = types.CPointer(types.double)
_DENSITY = types.int64(types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, types.CPointer(types.int64))
_EXPAND = types.int64(types.uint64, types.uint64, _DOUBLES, _DOUBLES, types.voidptr)
KERNEL = types.double(_DOUBLES, _DOUBLES, types.CPointer(types.int32), _DOUBLES, _DOUBLES, _DOUBLES)
_LONG = 2**40
_RECOVERABLE = 4  # nutpie counts a positive code as a divergence


def user_data(arrays: list[Any], modes: int, whitened: int, independent: bool) -> Any:
    """Return the callback's header: each array's address and length, and then the other arguments.

    The arrays are the program's constants, code and outputs, the parts' directory, their skews, and the whitenings.
    """
    places = (item for array in arrays for item in (array.ctypes.data, len(array)))
    return np.array([*places, modes, whitened, independent])


@intrinsic
def _pointer(context: Any, address: Any) -> Any:
    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], target.get_value_type(types.voidptr))

    return types.voidptr(address), generate


@intrinsic
def call_kernel(context: Any, addresses: Any) -> Any:
    """Call the kernel at the first address, with the others as its arguments."""

    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, *rest = cgutils.unpack_tuple(builder, arguments[0])
        pointers = [builder.inttoptr(argument, cgutils.voidptr_t) for argument in rest]
        kind = ir.FunctionType(ir.DoubleType(), [cgutils.voidptr_t] * len(pointers))
        return builder.call(builder.inttoptr(address, kind.as_pointer()), pointers)

    return types.double(addresses), generate


@cache
def compiled_kernel(kernel: Kernel) -> Any:
    return cached_cfunc(c_interface(kernel), KERNEL, kernel.__name__, kernel.__module__)


def c_interface(kernel: Kernel) -> Callable[..., float]:
    """Wrap a kernel to take pointers. In a closure, its random identifier would make numba's cache miss every time."""
    return FunctionType(_with_pointers.__code__, globals() | {"_KERNEL": kernel})


_KERNEL: Kernel


def _with_pointers(moments: Any, gradient: Any, sizes: Any, data: Any, u: Any, by_u: Any) -> float:
    """A kernel reads its arrays' lengths from `sizes`, so the views here are unbounded."""
    first = carray(moments, _LONG), carray(gradient, _LONG), carray(sizes, _LONG)
    return _KERNEL(*first, carray(data, _LONG), carray(u, _LONG), carray(by_u, _LONG))  # noqa: F821


@jitted
def _model_density(position: Any, gradient: Any, header: Any) -> float:
    """Return the log-density and fill in its gradient. The program gives the log prior and then the parts' moments."""
    constants = carray(_pointer(header[0]), header[1], np.float64)
    code = carray(_pointer(header[2]), (header[3], 4), np.uint32)
    outputs = carray(_pointer(header[4]), header[5], np.uint32)
    directory, size = carray(_pointer(header[6]), (header[7], 5), np.int64), header[13]
    moments, registers = forward(position[:size], constants, code, outputs)
    by_moments, total = np.empty(len(moments)), 0.0
    clear(by_moments)
    by_moments[0] = 1.0
    first, by_first = np.int64(moments.ctypes.data), np.int64(by_moments.ctypes.data)
    rest, by_rest = np.int64(position.ctypes.data) + 8 * size, np.int64(gradient.ctypes.data) + 8 * size
    for part in range(len(directory)):
        at, u = 8 * directory[part, 1], 8 * directory[part, 4]
        sizes, data = directory[part, 2], directory[part, 3]
        total += call_kernel((directory[part, 0], first + at, by_first + at, sizes, data, rest + u, by_rest + u))
    # numba frees an array after its last mention, and the kernels above hold only the address of `moments`.
    by_position = backward(position[:size], registers, code, outputs, by_moments[: len(moments)])
    for j in range(size):
        gradient[j] = by_position[j]
    return moments[0] + total


@cache
def density_callback() -> Any:
    """Return the log-density of z and its gradient. It serves every model."""

    def density(dimension: Any, z_at: Any, gradient_at: Any, result_at: Any, header: Any) -> int:
        size, count, whitened, independent = np.int64(dimension), header[12], header[13], header[14]
        z, gradient = carray(z_at, size), carray(gradient_at, size)
        skews = carray(_pointer(header[8]), header[9], np.float64)
        modes, by_x = carray(_pointer(header[10]), header[11], np.float64), np.empty(size)
        position, total = np.empty(size + WIDTH), -math.inf
        first, first_gradient = -math.inf, np.empty(size) if independent else position
        clear(gradient)
        for mode in range(count):
            back = modes[1 + transform(position, z, modes[1:], whitened) :]
            skew(position[whitened:], z[whitened:], skews)
            value = _model_density(position, by_x, header) + unskew(by_x[whitened:], z[whitened:], skews)
            term, modes = value + modes[0], back[transform(position, by_x, back, whitened) :]
            if independent and mode:
                if math.isfinite(term - first):
                    share = 1 / (1 + math.exp(first - term))
                    total += term - first - math.log(share) if term > first else -math.log1p(-share)
                    for j in range(size):
                        gradient[j] += share * (position[j] - first_gradient[j])
            elif math.isfinite(term):
                share, rest = 1 / (1 + math.exp(total - term)), 1 / (1 + math.exp(term - total))
                total = term - math.log(share) if term > total else total - math.log(rest)
                for j in range(size):
                    gradient[j] = rest * gradient[j] + share * position[j]
                if independent:
                    first = term
                    for j in range(size):
                        first_gradient[j] = position[j]
        result_at[0], finite = total, math.isfinite(total)
        for j in range(size):
            finite &= math.isfinite(gradient[j])
        return 0 if finite else _RECOVERABLE

    return cached_cfunc(density, _DENSITY, "density")


@cache
def expand_callback() -> Any:
    """Return the function that picks what nutpie stores of a draw: its first `kept` coordinates."""

    def expand(dimension: Any, kept: Any, z_at: Any, stored_at: Any, header: Any) -> int:
        for j in range(kept):
            stored_at[j] = z_at[j]
        return 0

    return cached_cfunc(expand, _EXPAND, "expand")
