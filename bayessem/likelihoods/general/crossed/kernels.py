"""The two linear maps that the sampler's chain of kernels needs for crossed clusters. Neither has a parameter."""

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, leaf
from bayessem.kernels.lanes import load1
from bayessem.kernels.matrices import add_row, dot
from bayessem.likelihoods.general.instructions import add_one, entry
from bayessem.likelihoods.general.program import Call, Indices


def additions(sources: Indices, targets: Indices) -> Call:
    """Return the call that adds the number at each source in the state to that at its target."""
    sizes = np.concatenate([[sources.size], np.column_stack([sources.ravel(), targets.ravel()]).ravel()])
    return Call(sizes.astype(np.int32), np.empty(0), 2 * sources.size, added_up)


@leaf
def added_up(moments: Floats, gradient: Floats, sizes: Ints, data: Floats, state: Floats, written: Floats) -> float:
    for k in range(sizes[0]):
        add_one(written, entry(sizes, 2 * k + 2), load1(state, entry(sizes, 2 * k + 1)))
    return 0.0


def stretching(directions: Floats, stretches: Floats) -> Call:
    """Return the call that stretches the start of what it writes along orthonormal directions.

    Its result is the log Jacobian. Zeros pad each direction to a multiple of four.
    """
    padded = np.pad(directions, [(0, 0), (0, -directions.shape[1] % 4)])
    data = np.concatenate([[np.log(stretches).sum()], stretches - 1, padded.ravel()])
    return Call(np.array(padded.shape, dtype=np.int32), data, padded.size // 2, stretched)


@leaf
def stretched(moments: Floats, gradient: Floats, sizes: Ints, data: Floats, state: Floats, written: Floats) -> float:
    count, width = sizes[0], sizes[1]
    for k in range(count):
        start = 1 + count + k * width
        add_row(written, 0, data[1 + k] * dot(written, data, start, width), data, start, width)
    return float(data[0])
