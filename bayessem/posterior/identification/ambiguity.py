"""Separate solutions that fit the data exactly as well as the best fit, and the inequalities that keep one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.common.errors import listing
from bayessem.identification.alternatives import APART, alternatives_to
from bayessem.identification.null_space import NullSpace
from bayessem.identification.numeric import MomentMap
from bayessem.likelihoods.interface import Likelihood
from bayessem.posterior.draws import Posterior
from bayessem.posterior.identification import aliasing
from bayessem.posterior.identification.cautions import Finding
from bayessem.posterior.identification.errors import LikelihoodErrors
from bayessem.posterior.relabelling import facing
from bayessem.spec.description.paths import is_unstable, loops_of
from bayessem.spec.description.reflections import flipped_rows, reflections
from bayessem.spec.specification import Specification

SAME = 1e-6  # a relative difference that is only rounding


def differing(quantities: Mapping[str, Floats]) -> list[str]:
    """Return the quantities whose values at the solutions are not all the same. Undefined counts as a value."""
    return [
        name
        for name, values in quantities.items()
        if not np.allclose(values, values.flat[0], rtol=10 * SAME, atol=SAME**2, equal_nan=True)
    ]


class _Cut(NamedTuple):
    """A solution to exclude, the row that best sets it apart from the first, and a value between the two."""

    solution: int
    row: int
    value: float


@dataclass(frozen=True)
class Ambiguity:
    """The solutions are held as the draws of one chain, so that whatever is derived from draws applies to them.

    The first has the fewest unstable loops. Two others that depart from it in different parameters may be combined.
    """

    solutions: Posterior
    null_space: NullSpace
    likelihood: Likelihood
    aliasing: str = ""  # in words, if some of the solutions are a cycle's aliases, which may fit only about as well

    @cached_property
    def frame(self) -> pd.DataFrame:
        """A row for each ambiguous parameter, and a column for each solution."""
        table, reported = self.solutions.spec.table, self.solutions.reported
        names = [name for name in differing(reported) if self.null_space.determines(table.expression(name))]
        columns = [f"solution {k + 1}" for k in range(self.solutions.flat.shape[1])]
        return pd.DataFrame([reported[name][0] for name in names], pd.Index(names, name="name"), columns)

    @cached_property
    def _cuts(self) -> list[_Cut]:
        """Enough cuts to exclude every solution but the first."""
        table, values = self.solutions.spec.table, self.solutions.flat
        errors = LikelihoodErrors(self.solutions, self.likelihood).at_every_draw()
        signless = {row for reflection in reflections(table) for row in flipped_rows(table, reflection)}
        rows = [row for row in table.free if table.parameters[row].name in self.frame.index]
        first, cuts = values[:, 0], list[_Cut]()
        for number in range(1, values.shape[1]):
            other = values[:, number]
            if any((other[cut.row] < cut.value) != (first[cut.row] < cut.value) for cut in cuts):
                continue
            both_errors = {row: errors[table.parameters[row].name].to_numpy()[[0, number]] for row in rows}
            merits = {}
            for row in (row for row in rows if other[row] != first[row]):
                distance = abs(other[row] - first[row]) / both_errors[row].sum()
                merits[row] = row not in signless, 2 * distance if table.parameters[row].is_path else distance
            row = max(merits, key=merits.__getitem__)
            share = np.clip(both_errors[row][0] / both_errors[row].sum(), 0.2, 0.8)  # as many errors from both
            difference = other[row] - first[row]
            cuts.append(_Cut(number, row, _rounded(first[row] + share * difference, 0.1 * abs(difference))))
        return cuts

    @property
    def constraints(self) -> list[str]:
        """Lines for the model's text that keep the first solution and exclude the others."""
        table, first = self.solutions.spec.table, self.solutions.flat[:, 0]
        return [
            f"{table.spelled(row)} {'<' if first[row] < value else '>'} {value:.12g}" for _, row, value in self._cuts
        ]

    @property
    def finding(self) -> Finding:
        spec, values, cut = self.solutions.spec, self.solutions.flat, self._cuts[0]
        is_pair = values.shape[1] == 2
        statement = (
            f"The fit is ambiguous: {'a second solution fits' if is_pair else 'other solutions fit'} these data "
            f"{'about' if self.aliasing else 'exactly'} as well, so they cannot decide {listing(self.frame.index)}, "
            "whose estimates may show only one. "
            f"{spec.table.parameters[cut.row].name} is {values[cut.row, 0]:.3g} in the first solution and "
            f"{values[cut.row, cut.solution]:.3g} in {'the second' if is_pair else 'another'}."
        )
        unstable_in_first, *unstable_in_others = (_unstable_loops(spec, solution) for solution in values.T)
        if not unstable_in_first and all(unstable_in_others):
            statement += " Only in the first is the feedback stable."
        advice = f"To keep the first, add {'; '.join(self.constraints)} to the model's text."
        if is_pair:
            advice += " The opposite inequality keeps the second."
        if self.aliasing:
            statement, advice = f"{statement} {self.aliasing}", f"{aliasing.ADVICE} {advice}"
        return Finding("ambiguous", tuple(self.frame.index), statement, advice)


def _rounded(value: float, tolerance: float) -> float:
    """Return the number with the fewest digits that is this near."""
    roundings = [0.0, *(float(f"{value:.{digits}g}") for digits in range(1, 18))]
    return next(rounded for rounded in roundings if abs(rounded - value) <= tolerance)


def ambiguity_of(
    posterior: Posterior,
    null_space: NullSpace,
    likelihood: Likelihood,
    best: Floats,
    as_stated: Callable[[Floats], Floats],
    aliases: aliasing.Aliasing,
) -> Ambiguity | None:
    """Return None unless the model allows two solutions that differ in a locally identified parameter.

    `as_stated` gives each factor the sign that the statements about its loadings ask for.
    """
    spec, table = posterior.spec, posterior.spec.table
    best = as_stated(best)
    mapping = MomentMap(spec, null_space.moments, table.independent, best)
    singular_values = np.linalg.svd(np.nan_to_num(mapping.jacobian(mapping.point(best))), compute_uv=False)
    if (singular_values > SAME).sum() < len(table.independent) - null_space.deficiency:
        return None  # these data lie at an exception to identification, where equally good fits are not separate
    slack = np.minimum(mapping.margins(mapping.point(best)), 0) - SAME
    sizes = np.abs(best) + [spec.unit(row) for row in range(len(best))]
    fixed = np.setdiff1d(table.free, null_space.moving())
    kept = [best] if _is_supported(spec, best) else []
    of_aliases = [alias.values for alias in aliases.aliases]
    for alternative in of_aliases or alternatives_to(spec, null_space.moments, best):
        values = as_stated(facing(spec, alternative, best[:, None]).values)
        is_new = all((np.abs(values - other) > APART * sizes)[fixed].any() for other in kept)
        if is_new and (mapping.margins(mapping.point(values)) >= slack).all() and _is_supported(spec, values):
            kept.append(np.where(np.abs(values - best) > SAME * sizes, values, best))
    if len(kept) < 2:
        return None
    if of_aliases:  # the slowest cycle comes first
        kept.sort(key=aliases.highest_frequency)
    solutions = Posterior(spec, _stable_first(spec, np.array(kept).T)[:, None], {})
    return Ambiguity(solutions, null_space, likelihood, aliases.statement)


def _is_supported(spec: Specification, values: Floats) -> bool:
    """Whether no prior with a bounded range rules the values out."""
    with np.errstate(all="ignore"):
        quantities = spec.prior_quantities(values)
    for row, quantity in quantities.items():
        prior = spec.priors[row].prior
        low, high = prior.support
        has_a_range = spec.table.parameters[row].kind != "covariances" or prior.within_one
        if has_a_range and (quantity < low or quantity > high):
            return False
    return True


def _unstable_loops(spec: Specification, values: Floats) -> int:
    return sum(bool(is_unstable(spec.table, loop, values)) for loop in loops_of(spec.table))


def _stable_first(spec: Specification, values: Floats) -> Floats:
    """Swap each more stable solution with the first, in the rows where it departs from that."""
    for k in range(1, values.shape[1]):
        if _unstable_loops(spec, values[:, k]) < _unstable_loops(spec, values[:, 0]):
            departs, first = values != values[:, :1], values[:, 0].copy()
            unrelated = ~departs[departs[:, k]].any(axis=0)
            values[np.ix_(departs[:, k], unrelated)] = values[departs[:, k], k, None]
            values[:, k] = first
    return values
