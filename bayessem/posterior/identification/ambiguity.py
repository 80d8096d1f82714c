"""Separate solutions that fit the data exactly as well as the best fit, and the inequalities that keep one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.common.errors import listing
from bayessem.identification.alternatives import APART, alternatives_to
from bayessem.identification.null_space import NullSpace
from bayessem.identification.numeric import MomentMap
from bayessem.likelihoods.interface import Likelihood
from bayessem.posterior.draws import Posterior
from bayessem.posterior.identification.cautions import Finding
from bayessem.posterior.identification.status import likelihood_errors
from bayessem.posterior.relabelling import facing
from bayessem.spec.description.paths import is_unstable, loops_of
from bayessem.spec.description.reflections import flipped_rows, reflections
from bayessem.spec.specification import Specification

SAME = 1e-6  # a relative difference that is only rounding


def differing(quantities: Mapping[str, Floats]) -> list[str]:
    """Return the quantities whose values at the solutions are not all the same. Undefined counts as a value."""
    return [
        name
        for name, own in quantities.items()
        if not np.allclose(own, own.flat[0], rtol=10 * SAME, atol=SAME**2, equal_nan=True)
    ]


@dataclass(frozen=True)
class Ambiguity:
    """The solutions are held as the draws of one chain, so that whatever is derived from draws applies to them.

    The first has the fewest unstable loops. Two others that depart from it in different parameters may be combined.
    """

    solutions: Posterior
    null_space: NullSpace
    likelihood: Likelihood

    @cached_property
    def frame(self) -> pd.DataFrame:
        """A row for each ambiguous parameter, and a column for each solution."""
        table, reported = self.solutions.spec.table, self.solutions.reported
        names = [name for name in differing(reported) if self.null_space.determines(table.expression(name))]
        columns = [f"solution {k + 1}" for k in range(self.solutions.flat.shape[1])]
        return pd.DataFrame([reported[name][0] for name in names], pd.Index(names, name="name"), columns)

    @cached_property
    def _cuts(self) -> list[tuple[int, int, float]]:
        """Each is a solution to exclude, the parameter that best sets it apart from the first, and a value between."""
        table, values = self.solutions.spec.table, self.solutions.flat
        errors = likelihood_errors(self.solutions, self.likelihood, values.shape[1])
        signless = {row for reflection in reflections(table) for row in flipped_rows(table, reflection)}
        cuts: list[tuple[int, int, float]] = []
        for k, other in list(enumerate(values.T))[1:]:
            if any((other[row] < cut) != (values[row, 0] < cut) for _, row, cut in cuts):
                continue
            rows = [row for row in table.free if table.parameters[row].name in self.frame.index]
            ses = {row: errors[table.parameters[row].name].to_numpy()[[0, k]] for row in rows}
            differences = {row: other[row] - values[row, 0] for row in rows if other[row] != values[row, 0]}
            ranks = {
                row: (row not in signless, abs(difference) / ses[row].sum() * (1 + table.parameters[row].is_path))
                for row, difference in differences.items()
            }
            row = max(ranks, key=ranks.__getitem__)
            share = np.clip(ses[row][0] / ses[row].sum(), 0.2, 0.8)  # as many standard errors from both
            cut = values[row, 0] + share * differences[row]
            rounded = (float(f"{cut:.{digits}g}") for digits in range(1, 18))
            cuts.append((k, row, next(x for x in rounded if abs(x - cut) <= 0.1 * abs(differences[row]))))
        return cuts

    @property
    def constraints(self) -> list[str]:
        """Lines for the model's text that keep the first solution and exclude the others."""
        table, first = self.solutions.spec.table, self.solutions.flat[:, 0]
        return [f"{table.spelled(row)} {'<' if first[row] < cut else '>'} {cut:.12g}" for _, row, cut in self._cuts]

    @property
    def finding(self) -> Finding:
        spec, values, (other, row, _) = self.solutions.spec, self.solutions.flat, self._cuts[0]
        is_pair, (one, *rest) = values.shape[1] == 2, (_unstable_loops(spec, column) for column in values.T)
        statement = (
            f"The fit is ambiguous: {'a second solution fits' if is_pair else 'other solutions fit'} these data "
            f"exactly as well, so they cannot decide {listing(self.frame.index)}, whose estimates may show only one. "
            f"{spec.table.parameters[row].name} is {values[row, 0]:.3g} in the first solution and "
            f"{values[row, other]:.3g} in {'the second' if is_pair else 'another'}."
        ) + " Only in the first is the feedback stable." * (one == 0 and all(rest))
        advice = f"To keep the first, add {'; '.join(self.constraints)} to the model's text."
        advice += " The opposite inequality keeps the second." * is_pair
        return Finding("ambiguous", tuple(self.frame.index), statement, advice)


def ambiguity_of(
    posterior: Posterior,
    null_space: NullSpace,
    likelihood: Likelihood,
    best: Floats,
    as_stated: Callable[[Floats], Floats],
) -> Ambiguity | None:
    """Return None unless the model allows two solutions that differ in a locally identified parameter.

    `as_stated` gives each factor the sign that the statements about its loadings ask for.
    """
    spec, table = posterior.spec, posterior.spec.table
    best = as_stated(best)
    mapping = MomentMap(spec, null_space.moments, table.independent, best)
    singular_values = np.linalg.svd(np.nan_to_num(mapping.jacobian(mapping.point(best))), compute_uv=False)
    if (singular_values > SAME).sum() < len(table.independent) - len(null_space.directions):
        return None  # these data lie at an exception to identification, where equally good fits are not separate
    slack = np.minimum(mapping.margins(mapping.point(best)), 0) - SAME
    sizes = np.abs(best) + [spec.unit(row) for row in range(len(best))]
    fixed = np.setdiff1d(table.free, null_space.moving())
    kept = [best] * _is_supported(spec, best)
    for found in alternatives_to(spec, null_space.moments, best):
        values = as_stated(facing(spec, found, best[:, None]).values)
        is_new = all((np.abs(values - other) > APART * sizes)[fixed].any() for other in kept)
        if is_new and (mapping.margins(mapping.point(values)) >= slack).all() and _is_supported(spec, values):
            kept.append(np.where(np.abs(values - best) > SAME * sizes, values, best))
    if len(kept) < 2:
        return None
    return Ambiguity(Posterior(spec, _stable_first(spec, np.array(kept).T)[:, None], {}), null_space, likelihood)


def _is_supported(spec: Specification, values: Floats) -> bool:
    """Whether no prior with a bounded range rules the values out."""
    with np.errstate(all="ignore"):
        quantities = spec.prior_quantities(values)
    ranges = {row: spec.priors[row].prior.support for row in quantities}
    rows = (r for r in quantities if spec.table.parameters[r].kind != "covariances" or spec.priors[r].prior.within_one)
    return not any(quantities[row] < ranges[row][0] or quantities[row] > ranges[row][1] for row in rows)


def _unstable_loops(spec: Specification, values: Floats) -> int:
    return sum(bool(is_unstable(spec.table, loop, values)) for loop in loops_of(spec.table))


def _stable_first(spec: Specification, values: Floats) -> Floats:
    for k in range(1, values.shape[1]):
        if _unstable_loops(spec, values[:, k]) < _unstable_loops(spec, values[:, 0]):
            departs, first = values != values[:, :1], values[:, 0].copy()
            unrelated = ~departs[departs[:, k]].any(axis=0)
            values[np.ix_(departs[:, k], unrelated)] = values[departs[:, k], k, None]
            values[:, k] = first
    return values
