"""Each factor's sign, where the priors or inequalities are not the same for a factor and its negative.

The likelihood is the same for both signs, so a prior on a path would pick whichever sign makes the data agree with it.
Instead the sign is chosen from the loadings alone, and the posterior is restricted to it.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.likelihoods.interface import Likelihood
from bayessem.sampling.log_priors import log_density
from bayessem.sampling.modes import ModeSearch
from bayessem.sampling.parameterization import Parameterization, signable_rows
from bayessem.sampling.starts import initial_estimates, scaled_by, start_values
from bayessem.spec.description.reflections import first_clear_sign, reflections, sign_changes
from bayessem.spec.description.table import Inequality, Table
from bayessem.spec.specification import Specification
from bayessem.syntax.expressions import parse_expression


@dataclass(frozen=True, slots=True)
class Orientation:
    """Each of `sides` holds weights on a factor's loadings, whose sum must be positive. At `start` it is 1."""

    start: Sequence[float] | None = None
    sides: Sequence[Mapping[int, float]] = ()

    def restricted(self, spec: Specification) -> Specification:
        """Return the model with an inequality for each side."""
        table, added = spec.table, []
        for weights in self.sides:
            margin = parse_expression(" + ".join(f"({w!r})*{table.spelled(row)}" for row, w in weights.items()))
            added.append(Inequality(margin, f"the orientation of {table.parameters[next(iter(weights))].lhs}"))
        return replace(spec, table=replace(table, inequalities=(*table.inequalities, *added))) if added else spec

    def margins(self, values: Floats) -> Floats:
        return np.array([sum(weight * values[row] for row, weight in weights.items()) for weights in self.sides])


def orientation_of(spec: Specification, likelihood: Likelihood | None, always: bool = False) -> Orientation:
    """Take the loadings' direction from a mode, found with symmetric priors on the other parameters.

    With `always`, every factor gets a side, as the priors of an extended model are not known.
    """
    table, generators = spec.table, reflections(spec.table)
    if likelihood is None or len(generators) == (0 if always else len(spec.symmetries)):
        return Orientation()
    sample = likelihood.data
    changes = sign_changes(table, generators)
    others = {row for rows, _ in changes for row in rows}.difference(*(loadings for _, loadings in changes))
    # A prior against a loading's starting sign would pull that loading to zero, where it should turn the factor.
    shifted = _asymmetric(spec, [row for _, loadings in changes for row in loadings])
    unbounded = [row for row in shifted if np.isinf(spec.priors[row].prior.support).all()]
    neutral = {row: spec.defaults[row] for row in (*_asymmetric(spec, others), *unbounded)}
    pilot = replace(spec, table=replace(table, inequalities=()), priors={**spec.priors, **neutral})
    own, rng = scaled_by(pilot, sample.scales), np.random.default_rng(0)
    start = start_values(own, initial_estimates(own))
    parts = likelihood.kernel_parts(np.array(start))
    search = ModeSearch(pilot, parts, Parameterization(signable_rows(pilot)), sample, rng)
    values = search.density.values.run(search.optimize(start).whitening.centre)
    for rows, loadings in changes:
        values[rows] *= first_clear_sign(values[loadings] / [own.unit(row) for row in loadings])
    values = as_stated(spec, values)
    sides: list[dict[int, float]] = []
    for rows, loadings in reversed(changes):  # a second-order factor's side bears on the factors beneath it
        stated = _signs_stated(table, loadings)
        held = {row for item in table.inequalities if item not in stated for row in table.uses(item.margin)[0]}
        if always or held.union(_asymmetric(spec, set(rows) - set(loadings)), *sides).intersection(rows):
            weights = values[loadings] / np.square([own.unit(row) for row in loadings])
            sides.append(dict(zip(loadings, (weights / (weights @ values[loadings] or 1.0)).tolist(), strict=True)))
    return Orientation(values.tolist(), sides)


def as_stated(spec: Specification, values: Floats) -> Floats:
    """Return the values with each factor's sign chosen to suit the priors and inequalities on its loadings."""
    for rows, loadings in sign_changes(spec.table, reflections(spec.table)):
        flipped = values.copy()
        flipped[rows] *= -1
        values = flipped if _conflict(spec, loadings, flipped) < _conflict(spec, loadings, values) else values
    return values


def _asymmetric(spec: Specification, rows: Collection[int]) -> list[int]:
    """Return those parameters whose prior favours one sign. A beta prior is stretched only on a correlation."""
    priors = {row: spec.priors[row].prior for row in rows if row in spec.priors}
    return [
        row
        for row, prior in priors.items()
        if not prior.is_symmetric or (prior.family == "beta" and spec.table.parameters[row].op != "~~")
    ]


def _signs_stated(table: Table, loadings: Sequence[int]) -> list[Inequality]:
    """Return the inequalities that state a sign for these loadings: `a < 0` does, and `a < 0.9` and `a > b` do not."""
    trials = np.tile([0.0, 1.0, -1.0], (len(table.parameters), 1))
    own = [item for item in table.inequalities if table.uses(item.margin)[0] <= set(loadings)]
    margins = [table.on_arrays(item.margin, trials) + trials[0] * 0 for item in own]
    return [item for item, (zero, up, down) in zip(own, margins, strict=True) if not zero > 0 and up != down]


def _conflict(spec: Specification, loadings: Sequence[int], values: Floats) -> tuple[float, float]:
    """Return how far the loadings lie outside their stated range, and then how unlikely their priors make them."""
    margins = [spec.table.on_arrays(item.margin, values) for item in _signs_stated(spec.table, loadings)]
    priors = {row: spec.priors[row].prior for row in _asymmetric(spec, loadings)}
    margins += [min(values[r] - p.support[0], p.support[1] - values[r]) / spec.unit(r) for r, p in priors.items()]
    breach = -float(np.minimum(np.nan_to_num(margins, nan=-1.0), 0).sum())
    return breach, 0.0 if breach else -sum(float(log_density(prior, values[row])) for row, prior in priors.items())
