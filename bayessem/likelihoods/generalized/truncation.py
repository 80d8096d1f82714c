"""A standard normal between two ends, as a rising function of a whole one, u:

step = inverse Phi((1 - Phi(u)) Phi(low) + Phi(u) Phi(high)),    with the mass Phi(high) - Phi(low).
"""

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import leaf
from bayessem.kernels.lanes import Lanes, if_less
from bayessem.kernels.special import normal_masses, upper_quantile
from bayessem.likelihoods.lines import set_line

_LEAST_TAIL = 1e-280
# The lines that are kept: the step, its derivatives, and the density at each end over the mass.
STEP, STEP_BY_LOW, STEP_BY_HIGH, STEP_BY_U, AT_LOW, AT_HIGH = range(6)
TRUNCATION_LINES = 6


@leaf
def truncate(kept: Floats, low: Lanes, high: Lanes, u: Lanes, is_drawn: bool) -> Lanes:
    """Return the mass, and fill in the kept lines. A value that nothing depends on is not drawn, and has no step."""
    below_low, above_low, at_low = normal_masses(low)
    below_high, above_high, at_high = normal_masses(high)
    mass = if_less(low, 0.0, below_high - below_low, above_low - above_high)
    over_mass = if_less(_LEAST_TAIL, mass, 1.0 / mass, 0.0)
    set_line(kept, AT_LOW, at_low * over_mass)
    set_line(kept, AT_HIGH, at_high * over_mass)
    if not is_drawn:
        for number in (STEP, STEP_BY_LOW, STEP_BY_HIGH, STEP_BY_U):
            set_line(kept, number, 0.0 * over_mass)
        return mass
    share, rest, at_u = normal_masses(u)
    below, above = rest * below_low + share * below_high, rest * above_low + share * above_high
    tail = if_less(below, above, below, above)
    size, density = upper_quantile(tail)
    # Where the tail underflows the point has no weight, and must not spoil the other points' derivatives.
    over_density = if_less(_LEAST_TAIL, tail, 1.0 / density, 0.0)
    set_line(kept, STEP, if_less(_LEAST_TAIL, tail, if_less(below, above, 0.0 - size, size), 0.0))
    set_line(kept, STEP_BY_LOW, rest * at_low * over_density)
    set_line(kept, STEP_BY_HIGH, share * at_high * over_density)
    set_line(kept, STEP_BY_U, mass * at_u * over_density)
    return mass
