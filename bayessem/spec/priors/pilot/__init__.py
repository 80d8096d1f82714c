"""A quick estimate of the model, from which default priors take their size and the sampler its start.

Each step simplifies the model, estimates the simpler one, and sizes what it left out. The last is a linear normal
model, which `linear.py` fits to each block's means and covariances.
"""

from collections.abc import Sequence
from dataclasses import replace

from bayessem.spec.building.exploratory import uncorrelated
from bayessem.spec.building.moderation import linear_part
from bayessem.spec.description.table import Table
from bayessem.spec.description.units import Scales
from bayessem.spec.priors.factor_scales import FactorScale
from bayessem.spec.priors.pilot.estimate import Pilot
from bayessem.spec.priors.pilot.lags import with_lags, without_lags
from bayessem.spec.priors.pilot.linear import linear_pilot
from bayessem.spec.priors.pilot.moderation import with_moderation
from bayessem.spec.priors.pilot.processes import with_processes, without_processes
from bayessem.spec.priors.pilot.random_effects import with_random_effects, without_random_effects

__all__ = ["Pilot", "pilot_of"]

ROTATION_TOLERANCE = 1e-4  # tight, as the estimate decides between rotations


def pilot_of(table: Table, scales: Scales, conventions: Sequence[FactorScale], tolerance: float = 0.01) -> Pilot:
    """Return the pilot estimate. `conventions` are the arbitrary scales, and `tolerance` is on the deviance."""
    if table.nonlinear_rows:
        return pilot_of(table.relaxed, scales, conventions)
    if table.classes:
        return _with_memberships(table, pilot_of(table.as_groups, scales, conventions))
    if table.rotations:
        return pilot_of(uncorrelated(table), scales, conventions, ROTATION_TOLERANCE)
    if table.rv_nodes:
        pilot = with_random_effects(table, scales, pilot_of(without_random_effects(table), scales, conventions))
        return with_moderation(table, scales, pilot) if table.is_moderated else pilot  # for products of the effects
    if any(block.processes for block in table.blocks):
        return with_processes(table, pilot_of(without_processes(table), scales, conventions))
    if table.is_dynamic:
        return with_lags(table, pilot_of(without_lags(table), scales, conventions))
    if table.is_moderated:
        return with_moderation(table, scales, pilot_of(linear_part(table, scales), scales, conventions))
    return linear_pilot(table, scales, conventions, tolerance)


def _with_memberships(table: Table, pilot: Pilot) -> Pilot:
    """Add equal shares to a `pilot` in which each class is estimated from all the cases."""
    log_odds_units = {parameter.target: 1.0 for _, parameter in table.of_kind("memberships")}
    values = [*pilot.values, *(0.0 for _ in table.of_kind("memberships"))]
    return replace(pilot, values=values, units={**pilot.units, **log_odds_units}, sds={**pilot.sds, **log_odds_units})
