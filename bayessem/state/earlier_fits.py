"""A fit's start, from an earlier fit of a related model to the same data."""

from bayessem.likelihoods.layout import central_draw
from bayessem.posterior.draws import Posterior
from bayessem.sampling.starts import initial_estimates, start_values
from bayessem.spec.specification import Specification


def start_after(earlier: Posterior, spec: Specification) -> list[float] | None:
    """Return a start with the earlier values of the parameters that keep their names, and the usual one for the rest.

    The search for other modes goes on from there as from any start. A fit that did not settle on one mode gives none.
    """
    if earlier.modes > 1 or not earlier.convergence.converged:
        return None
    table, before = spec.table, earlier.spec.table
    values, start = central_draw(earlier.flat)[:, 0], start_values(spec, initial_estimates(spec))
    starts = {row: start[row] for row in table.independent}
    for row, copies in table.copies.items():
        parameter = table.parameters[row]
        is_stated = any(table.parameters[copy].start is not None for copy in copies)
        # Exploratory factors change their meaning with their number, and so does what they leave unexplained.
        keeps_meaning = not before.rotations or parameter.kind in ("intercepts", "thresholds")
        if parameter.name in before.rows_by_name and keeps_meaning and not is_stated:
            starts[row] = float(values[before.rows_by_name[parameter.name]])
    return table.complete(starts)
