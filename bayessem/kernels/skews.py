"""A rising function that skews each auxiliary coordinate, so that what NUTS samples is nearer to a normal.

    u = z + 2 k a (sqrt(z² + k²) - sqrt(1 + k²)),    for the skew a and the knee k.

Near zero this is about z + a (z² - 1), as in the Cornish-Fisher expansion. Beyond the knee, u is linear in z.
The last coordinates, which do not fill a vector, are left as they are.
"""

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import leaf
from bayessem.kernels.lanes import load8, root, store, summed
from bayessem.kernels.special import log

_KNEE = 4.0
_PER_LOG = 256  # slopes whose product shares one logarithm
_AT_ONE = (1 + _KNEE**2) ** 0.5
LARGEST_SKEW = 0.8 / (2 * _KNEE)  # which keeps the slope above 0.2


@leaf
def skew(u: Floats, z: Floats, skews: Floats) -> None:
    for at in range(0, len(skews) - 7, 8):
        z_lanes = load8(z, at)
        store(u, at, z_lanes + 2 * _KNEE * load8(skews, at) * (root(z_lanes * z_lanes + _KNEE**2) - _AT_ONE))


@leaf
def unskew(gradient: Floats, z: Floats, skews: Floats) -> float:
    """Turn the gradient by u into that by z, with the log Jacobian's. Return the log Jacobian."""
    log_jacobian = 0.0
    for start in range(0, len(skews) - 7, _PER_LOG):
        jacobian = 0.0 * load8(skews, start) + 1.0
        for at in range(start, min(start + _PER_LOG, len(skews) - 7), 8):
            z_lanes = load8(z, at)
            reciprocal = 1.0 / root(z_lanes * z_lanes + _KNEE**2)
            weight = 2 * _KNEE * load8(skews, at) * reciprocal
            slope = 1.0 + weight * z_lanes
            store(gradient, at, load8(gradient, at) * slope + weight * _KNEE**2 * reciprocal * reciprocal / slope)
            jacobian *= slope
        log_jacobian += summed(log(jacobian))
    return log_jacobian
