"""The C functions that nutpie calls.

The sampler moves z, and the model sees x = centre + z W. With several modes, each has its own centre and W, and the
density of z is the sum over them. Choosing a mode for each draw by its share of that sum gives the exact posterior,
though no chain ever crosses between the modes.
"""

import hashlib
import math
import sys
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import carray, types
from numba.extending import intrinsic, overload

from bayessem.inference.kernels.common import Floats, add_product, add_scaled, clear, leaf

_DOUBLES = types.CPointer(types.double)
_DENSITY = types.int64(types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, types.CPointer(types.int64))
_EXPAND = types.int64(types.uint64, types.uint64, _DOUBLES, _DOUBLES, types.voidptr)
_RECOVERABLE = 4  # nutpie counts a positive code as a divergence


def user_data(arrays: list[Any], modes: int, whitened: int) -> Any:
    """Return the header through which the callback finds constants, code, outputs, sizes, data and the modes."""
    return np.array([*(item for array in arrays for item in (array.ctypes.data, len(array))), modes, whitened])


@intrinsic
def _pointer(context: Any, address: Any) -> Any:
    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], target.get_value_type(types.voidptr))

    return types.voidptr(address), generate


def _deferred_density(kernels: tuple[str, ...]) -> Callable[..., Any]:
    """Stand in for the PyMC model's density. A process that finds the callback cached never builds the graph."""

    def model_density(*arguments: Any) -> Any:
        raise NotImplementedError("only compiled code calls this")

    @overload(model_density, jit_options={"no_cpython_wrapper": True, "no_cfunc_wrapper": True}, strict=False)
    def build(*arguments: Any) -> Any:
        from bayessem.inference.compact import compiled_density

        print(
            "Compiling the sampler for this kind of data. This happens once: later fits start at once.", file=sys.stderr
        )
        return compiled_density(kernels).py_func

    return model_density


@leaf
def _transform(result: Floats, start: Floats, vector: Floats, matrix: Floats, size: int) -> None:
    """Set the first `size` entries to start + vector times matrix, and copy the rest."""
    clear(result)
    add_scaled(result[: len(start)], 1.0, start)
    add_product(result, vector, matrix, 1, size, size, False)
    add_scaled(result[size:], 1.0, vector[size:])


def _fingerprint() -> str:
    """numba checks only this file's age, so the cached code is named after all else that goes into it."""
    here = Path(__file__).parent
    sources = [*sorted(here.glob("*.py")), here.parent / "compact.py", here.parent / "program.py"]
    parts = [*(path.read_bytes() for path in sources), *(version(name).encode() for name in ("pymc", "pytensor"))]
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def _cached(function: Callable[..., Any], signature: Any, name: str) -> Any:
    function.__qualname__ = f"{name}_{_fingerprint()}"
    return numba.cfunc(signature, cache=True, error_model="numpy")(function)


@cache
def density_callback(kernels: tuple[str, ...]) -> Any:
    """Return the log-density of z and its gradient, for a design with these kernels."""
    model_density = _deferred_density(kernels)

    def density(dimension: Any, z_at: Any, gradient_at: Any, result_at: Any, header: Any) -> int:
        size, count, whitened = np.int64(dimension), header[12], header[13]
        z, gradient = carray(z_at, size), carray(gradient_at, size)
        constants = carray(_pointer(header[0]), header[1], np.float64)
        code = carray(_pointer(header[2]), (header[3], 4), np.uint32)
        outputs = carray(_pointer(header[4]), header[5], np.uint32)
        sizes = carray(_pointer(header[6]), header[7], np.int32)
        data = carray(_pointer(header[8]), header[9], np.float64)
        modes = carray(_pointer(header[10]), header[11], np.float64)
        position, total, square = np.empty(size), -math.inf, whitened * whitened
        clear(gradient)
        for _ in range(count):
            _transform(position, modes[1 : 1 + whitened], z, modes[1 + whitened :], whitened)
            value, slope = model_density(position, constants, code, outputs, sizes, data)
            term = value.item() + modes[0]
            if math.isfinite(term):
                _transform(position, modes[:0], slope, modes[1 + whitened + square :], whitened)
                share = 1 / (1 + math.exp(total - term))
                total = term - math.log(share) if term > total else total - math.log1p(-share)
                for j in range(size):
                    gradient[j] += share * (position[j] - gradient[j])
            modes = modes[1 + whitened + 2 * square :]
        result_at[0] = total
        for j in range(size):
            total += gradient[j]
        return 0 if math.isfinite(total) else _RECOVERABLE

    return _cached(density, _DENSITY, "_".join(kernels))


@cache
def expand_callback() -> Any:
    """Return the function that picks what nutpie stores: the first coordinates, and not the auxiliary ones."""

    def expand(dimension: Any, kept: Any, z_at: Any, stored_at: Any, header: Any) -> int:
        for j in range(kept):
            stored_at[j] = z_at[j]
        return 0

    return _cached(expand, _EXPAND, "expand")
