"""A rising function that bends each auxiliary coordinate, so that what NUTS samples is nearer to a normal.

    u = z + stretch z + skew (r - sqrt(1 + k²)) + tail z (1 - k / r),    where r = sqrt(z² + k²), for the knee k.

Near zero the three terms go as z, z² - 1 and z³, as in the Cornish-Fisher expansion. Beyond the knee, u is linear in z.
`bends` holds all the stretches, then the skews, and then the tails. The last coordinates, which do not fill a vector,
are left as they are.
"""

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import inlined, leaf
from bayessem.kernels.lanes import Lanes, load8, root, store, summed
from bayessem.kernels.special import log

KNEE, TERMS = 4.0, 3
AT_ONE = (1 + KNEE**2) ** 0.5
_PER_LOG = 256  # slopes whose product shares one logarithm


@inlined
def _weights(bends: Floats, at: int, count: int) -> tuple[Lanes, Lanes, Lanes]:
    return load8(bends, at), load8(bends, count + at), load8(bends, 2 * count + at)


@leaf
def bend(u: Floats, z: Floats, bends: Floats) -> None:
    count = len(bends) // TERMS
    for at in range(0, count - 7, 8):
        (stretch, skew, tail), z_lanes = _weights(bends, at, count), load8(z, at)
        r = root(z_lanes * z_lanes + KNEE**2)
        store(u, at, z_lanes * (1.0 + stretch + tail * (1.0 - KNEE / r)) + skew * (r - AT_ONE))


@leaf
def unbend(gradient: Floats, z: Floats, bends: Floats) -> float:
    """Turn the gradient by u into that by z, with the log Jacobian's. Return the log Jacobian."""
    count, log_jacobian = len(bends) // TERMS, 0.0
    for start in range(0, count - 7, _PER_LOG):
        jacobian = 0.0 * load8(bends, start) + 1.0
        for at in range(start, min(start + _PER_LOG, count - 7), 8):
            (stretch, skew, tail), z_lanes = _weights(bends, at, count), load8(z, at)
            over_r = 1.0 / root(z_lanes * z_lanes + KNEE**2)
            sine, cosine = z_lanes * over_r, KNEE * over_r
            slope = 1.0 + stretch + skew * sine + tail * (1.0 - cosine * cosine * cosine)
            curvature = (skew + 3.0 * tail * cosine * sine) * cosine * cosine * over_r
            store(gradient, at, load8(gradient, at) * slope + curvature / slope)
            jacobian *= slope
        log_jacobian += summed(log(jacobian))
    return log_jacobian
