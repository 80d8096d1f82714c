"""A log-likelihood is a sum of parts. Each is one call of a kernel: a compiled log-density with its gradient."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bayessem.common.arrays import Floats
from bayessem.spec.traversal.moments import Implied

type Moments = Callable[[Sequence[Any], Sequence[Implied]], list[Any]]
# (moments, their gradient to add to, sizes, data, auxiliary coordinates, their gradient to fill) -> the log-density
type Kernel = Callable[[Floats, Floats, NDArray[np.int32], Floats, Floats, Floats], float]


@dataclass(frozen=True, slots=True)
class Part:
    """One call of a kernel. `moments` picks its inputs from the parameters' values and the implied moments.

    `sizes` holds its fixed integers, starting with a header (see `layouts.py`), and `data` its fixed floats.
    `auxiliary` counts the latent variables that are sampled beside the parameters, such as each case's scores.
    """

    kernel: Kernel
    moments: Moments
    sizes: NDArray[np.int32]
    data: Floats
    auxiliary: int = 0
    cost: int = 0  # operations in a gradient, where the size of the data is no guide
    is_tuned: bool = False  # to the values that it was made near, so that it gains from being made again at the mode
    is_pymc_graph: bool = False  # if so, the kernel includes the priors
    bends: ArrayLike = 0.0  # (term, auxiliary coordinate), as the sampler has fitted them
    sizes_for_value: NDArray[np.int32] | None = None  # with these the kernel may skip the gradient


def part_of(
    kernel: Kernel, moments: Moments, sizes: Sequence[ArrayLike], data: Sequence[ArrayLike], auxiliary: int = 0
) -> Part:
    """Return the part whose sizes and data are these pieces, flattened and joined."""

    def joined(pieces: Sequence[ArrayLike]) -> NDArray[Any]:
        return np.concatenate([np.empty(0, dtype=np.int32), *map(np.ravel, pieces)])

    return Part(kernel, moments, joined(sizes).astype(np.int32), joined(data).astype(float), auxiliary)


def lower_triangle(matrix: Sequence[Sequence[Any]]) -> list[Any]:
    return [value for i, line in enumerate(matrix) for value in line[: i + 1]]


def by_column(matrix: Sequence[Sequence[Any]]) -> list[Any]:
    return [value for column in zip(*matrix, strict=True) for value in column]
