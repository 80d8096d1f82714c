"""How far fixed lagged effects or drifts lie inside the stable region (`spec/traversal/stability.py`).

PyTensor cannot differentiate through complex eigenvalues, so the spectral radius is Gelfand's limit of |A^n|^(1 / n).
A drift F is stable if Cayley's transform A = (I - F)^-1 (I + F) is.
"""

from collections.abc import Sequence
from typing import Any

import pytensor
import pytensor.tensor as pt

from bayessem.sampling.stable_region import SQUARINGS
from bayessem.spec.traversal.square_matrices import Matrix, part_of
from bayessem.spec.traversal.stability import UNIT_ROOT_MARGIN, Cycle, StableSet


def margin_of_stability(cycles: StableSet, values: Sequence[Any]) -> Any:
    """It is positive inside the region."""
    return pt.stack([_margin(cycle, values) for cycle in cycles.cycles]).min()


def _margin(cycle: Cycle, values: Sequence[Any]) -> Any:
    recursion = cycle.recursion
    if drift := recursion.drift(values, dict.fromkeys(recursion.from_above, 0.0)):
        rates, identity = (
            _as_tensor(part_of(drift, cycle.places)) * recursion.table.time_step,
            pt.eye(len(cycle.places)),
        )
        return 1 - _radius(pt.linalg.solve(identity - rates, identity + rates))
    (carry,) = StableSet(recursion.table, [cycle]).matrices(values.__getitem__)
    return 1 + UNIT_ROOT_MARGIN - _radius(_as_tensor(carry))


def _as_tensor(matrix: Matrix) -> Any:
    return pt.stack([pt.stack([pt.as_tensor(entry, dtype=float) for entry in line]) for line in matrix])


def _radius(matrix: Any) -> Any:
    """Each power is scaled to a norm of 1 before it is squared."""
    if matrix.type.shape == (1, 1):
        return pt.abs(matrix[0, 0])

    def square(power: Any) -> tuple[Any, Any]:
        norm = pt.sqrt((power**2).sum() + 1e-30)
        return (power / norm) @ (power / norm), pt.log(norm)

    _, log_norms = pytensor.scan(square, outputs_info=[matrix, None], n_steps=SQUARINGS, return_updates=False)
    return pt.exp(log_norms @ 0.5 ** pt.arange(SQUARINGS, dtype=float))
