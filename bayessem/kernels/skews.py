"""A rising function that skews each auxiliary coordinate, so that what NUTS samples is nearer to a normal.

Near zero, u = z + a (z² - 1) as in the Cornish-Fisher expansion. Far from it, u is linear in z.
The last coordinates, which do not fill a vector, are left as they are.
"""

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import leaf
from bayessem.kernels.lanes import load8, root, store, summed
from bayessem.kernels.special import log

_KNEE = 4.0
_AT_ONE = (1 + _KNEE**2) ** 0.5
LARGEST_SKEW = 0.8 / (2 * _KNEE)  # which keeps the slope above 0.2


@leaf
def skew(u: Floats, z: Floats, skews: Floats) -> None:
    for at in range(0, len(skews) - 7, 8):
        own = load8(z, at)
        store(u, at, own + 2 * _KNEE * load8(skews, at) * (root(own * own + _KNEE**2) - _AT_ONE))


@leaf
def unskew(gradient: Floats, z: Floats, skews: Floats) -> float:
    """Turn the gradient by u into that by z, with the log Jacobian's. Return the log Jacobian."""
    total = 0.0
    for start in range(0, len(skews) - 7, 256):
        product = 0.0 * load8(skews, start) + 1.0
        for at in range(start, min(start + 256, len(skews) - 7), 8):
            own = load8(z, at)
            reciprocal = 1.0 / root(own * own + _KNEE**2)
            weight = 2 * _KNEE * load8(skews, at) * reciprocal
            slope = 1.0 + weight * own
            store(gradient, at, load8(gradient, at) * slope + weight * _KNEE**2 * reciprocal * reciprocal / slope)
            product *= slope
        total += summed(log(product))
    return total
