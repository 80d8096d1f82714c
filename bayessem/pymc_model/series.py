"""The occasions of normal series as one node, `observed`, given the persons' effects.

Each row has a term: its density given the earlier rows of its series (`state_space.py`). Factors, missing values and
absent occasions are integrated out. The node's random draws are the simulator's.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.likelihoods.layout import Layout
from bayessem.likelihoods.simulation import simulated_rows
from bayessem.pymc_model.plan import Plan
from bayessem.pymc_model.state_space import log_densities


def add_series(
    plan: Plan, layout: Layout, cases: Cases, values: Any, above: Mapping[str, Any], dims: tuple[str, str]
) -> Any:
    """`values` is a tensor of all the table's rows, and `above` has an entry for each row of the data."""
    return pm.CustomDist(
        f"observed{layout.node_suffix}",
        values,
        *above.values(),
        logp=partial(_log_densities, plan, cases, [*above]),
        random=partial(_replicate, plan, layout, cases, [*above]),
        signature=f"(k){',()' * len(above)}->({len(plan.observed)})",
        observed=np.nan_to_num(cases.take(plan.observed)),  # the density ignores these zeros
        dims=dims,
    )


def _log_densities(plan: Plan, cases: Cases, names: Sequence[str], data: Any, vector: Any, *above: Any) -> Any:
    constants, vector = plan.table.constants, vector.ravel()
    values = [constants[row] if row in constants else vector[row] for row in range(len(plan.table.parameters))]
    return log_densities(plan, cases, data, values, dict(zip(names, above, strict=True)))


def _replicate(
    plan: Plan, layout: Layout, cases: Cases, names: Sequence[str], values: Floats, *above: Floats, rng: Any, size: Any
) -> Floats:
    """Return (row, variable) data. Any leading axes of `size` are further replicates, each with its own values."""
    *batch, _ = size
    draws = np.broadcast_to(values, (*batch, 1, values.shape[-1])).reshape(-1, values.shape[-1]).T
    effects = {name: np.broadcast_to(rows, size).reshape(-1, cases.n) for name, rows in zip(names, above, strict=True)}
    columns = simulated_rows(layout, cases, draws, effects, rng)
    return np.stack([columns[name] for name in plan.observed], axis=-1).reshape(*size, -1)
