"""Calls of a kernel through its address, from Python or from other compiled code.

Each kernel is compiled once, as a C function that takes the address and the length of each of its six arrays.
Other code needs only that function's address, so no combination of kernels is ever compiled.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic

from bayessem.common.arrays import Floats
from bayessem.kernels.cache import cached_cfunc
from bayessem.kernels.jit import Ints
from bayessem.kernels.parts import Kernel

_ENTRY_TYPES = (np.float64, np.float64, np.int32, np.float64, np.float64, np.float64)
_FLOATS, _INTEGERS = (types.CPointer(types.double), types.intp), (types.CPointer(types.int32), types.intp)
SIGNATURE = types.double(*_FLOATS, *_FLOATS, *_INTEGERS, *_FLOATS, *_FLOATS, *_FLOATS)
_C_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p, ctypes.c_ssize_t] * len(_ENTRY_TYPES))
NOTHING = np.empty(0)  # for an array that a kernel does not use


@cache
def compiled_kernel(kernel: Kernel) -> Any:
    return cached_cfunc(c_interface(kernel), SIGNATURE, kernel.__name__, kernel.__module__)


def address_of(kernel: Kernel) -> int:
    """Return where the compiled kernel is. A float holds this exactly, so it may be among another kernel's data."""
    return int(compiled_kernel(kernel).address)


def c_interface(kernel: Kernel) -> Callable[..., float]:
    """Wrap a kernel to take pointers. In a closure, its random identifier would make numba's cache miss every time."""
    return FunctionType(_with_pointers.__code__, globals() | {"_KERNEL": kernel})


_KERNEL: Kernel


def _with_pointers(
    moments: Any,
    moments_length: int,
    gradient: Any,
    gradient_length: int,
    sizes: Any,
    sizes_length: int,
    data: Any,
    data_length: int,
    u: Any,
    u_length: int,
    by_u: Any,
    by_u_length: int,
) -> float:
    return _KERNEL(  # noqa: F821
        carray(moments, moments_length),
        carray(gradient, gradient_length),
        carray(sizes, sizes_length),
        carray(data, data_length),
        carray(u, u_length),
        carray(by_u, by_u_length),
    )


@intrinsic
def call_at(_: Any, address: Any, moments: Any, gradient: Any, sizes: Any, data: Any, u: Any, by_u: Any) -> Any:
    """In compiled code, call the kernel at this address on six contiguous vectors."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flat = []
        for array_type, argument in zip(signature.args[1:], arguments[1:], strict=True):
            array = context.make_array(array_type)(context, builder, argument)
            flat += [builder.bitcast(array.data, cgutils.voidptr_t), array.nitems]
        function_type = ir.FunctionType(ir.DoubleType(), [value.type for value in flat])
        return builder.call(builder.inttoptr(arguments[0], function_type.as_pointer()), flat)

    return types.double(types.uintp, moments, gradient, sizes, data, u, by_u), generate


def call(
    kernel: Kernel, moments: Floats, gradient: Floats, sizes: Ints, data: Floats, u: Floats, by_u: Floats
) -> float:
    """Call a kernel once. It sees each array as flat."""
    arrays = _checked(moments, gradient, sizes, data, u, by_u)
    return _C_FUNCTION(address_of(kernel))(*(number for array in arrays for number in (array.ctypes.data, array.size)))


def call_for_each_draw(
    kernel: Kernel, moments: Floats, gradient: Floats, sizes: Ints, data: Floats, u: Floats, by_u: Floats
) -> Floats:
    """Return a kernel's result for each row of `moments`.

    Any other array with several axes has the draws on its first. All draws share a vector.
    """
    function, draws = _C_FUNCTION(address_of(kernel)), np.arange(len(moments))
    columns = []
    for array in _checked(moments, gradient, sizes, data, u, by_u):
        if array.ndim > 1 and len(array) != len(draws):
            raise ValueError(f"An array has {len(array)} rows for {len(draws)} draws.")
        length = array.size if array.ndim == 1 else array[:1].size
        step = 0 if array.ndim == 1 else length * array.itemsize
        columns += [array.ctypes.data + step * draws, np.full(len(draws), length)]
    return np.array([function(*arguments) for arguments in np.column_stack(columns).tolist()])


def _checked(*arrays: Any) -> tuple[Any, ...]:
    """A copy would lose what the kernel writes, so an array of the wrong kind is an error."""
    for array, entry_type in zip(arrays, _ENTRY_TYPES, strict=True):
        if array.dtype != entry_type or not array.flags.c_contiguous:
            raise TypeError(f"A kernel needs a contiguous array of {entry_type.__name__}, not this {array.dtype} one.")
    return arrays
