"""Chooses each case's quadrature rule, and evaluates the kernel for cases and draws."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, patterns_of
from bayessem.kernels.parts import Part
from bayessem.likelihoods.general import kernel, rules
from bayessem.likelihoods.general.integrand import Integrand
from bayessem.likelihoods.general.program import CaseProgram, each_case
from bayessem.likelihoods.general.rules import Rule
from bayessem.likelihoods.general.structure import Structure
from bayessem.likelihoods.layout import spread_evenly

TOLERANCES = {1: 1e-4, 2: 1e-3}  # by dimensions: on a case's log-likelihood, at the values for which its rule is chosen
PROBES, PROBE_DISTANCE = 3, 3.0  # how many sets of values these are, and how many standard errors from the mode
FEW_CASES = 300  # with fewer the posterior is wide, and finer rules cost little
MOST_RESPONSES = 2  # with more outcomes that are not normal, sampling two dimensions is faster than quadrature

type Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Pattern:
    """The cases that one program serves."""

    rows: Rows
    program: CaseProgram
    weights: Floats
    is_sampled: bool
    strictness: float  # multiplies the tolerance

    def _with(self, mode: int, rule: Rule) -> Part:
        return self.program.part(mode, np.arange(len(self.rows)), [rule] * -(-len(self.rows) // kernel.WIDTH))

    def _rules(self, parameters: Floats) -> tuple[Rows, list[Rule]]:
        """Return the cases in the order of their difficulty, and the cheapest rule that suits each 32 of them."""
        n, dimensions = len(self.rows), self.program.dimensions
        if dimensions not in (1, 2):
            rule = rules.gauss_hermite(dimensions, 5) if dimensions < 4 else rules.sobol(dimensions)
            return np.arange(n), [rule] * -(-n // kernel.WIDTH)
        ladder = rules.ladder(dimensions)
        parts = (self._with(kernel.TERMS, rule) for rule in (*ladder, ladder[-1].shifted))
        *terms, shifted = (each_case(part, parameters)[..., 0] for part in parts)
        adaptive, fine = terms[max(k for k, rule in enumerate(ladder) if rule.is_adaptive)], terms[-1]
        # The grid is right where a shift changes it little, unless an outlier's mass lies beyond its edge.
        with np.errstate(invalid="ignore"):
            excess, change = fine - adaptive, np.abs(fine - shifted)
            is_right = (excess > 2 * change) | ((-excess > 20 * change) & (-excess < 0.05))
            errors = np.abs(terms - np.where(is_right, fine, adaptive))
        errors = np.nan_to_num(errors).max(axis=1).clip(TOLERANCES[dimensions] * self.strictness)
        order = np.argsort(errors.argmin(axis=0), kind="stable")
        worst = np.maximum.reduceat(errors[:, order], np.arange(0, n, kernel.WIDTH), axis=1)
        return order, [ladder[best] for best in worst.argmin(axis=0)]

    def _gradients(self, values: Floats, rows: Sequence[int], order: Rows, chosen: Sequence[Rule]) -> Floats:
        """Return the (case, row) gradients at one set of values."""
        steps = 1e-6 * np.maximum(np.abs(values[rows]), 1e-3 * np.abs(values[rows]).min() + 1e-9)
        moves = np.eye(len(values))[:, rows] * steps
        here, up, down = (self.program.at(values[:, None] + own) for own in (0.0, moves, -moves))
        found = each_case(self.program.part(kernel.GRADIENTS, order, chosen), here, here.shape[1])[0]
        return found @ (up - down).T / (2 * steps)

    def outer_products(self, values: Floats, rows: Sequence[int]) -> Floats:
        """Return the (draw, row, row) sums over the cases."""
        order, chosen = self._rules(self.program.at(spread_evenly(values, 1)))
        gradients = (self._gradients(own, rows, order, chosen) for own in values.T)
        return np.array([(own.T * self.weights[order]) @ own for own in gradients])

    def terms(self, values: Floats) -> Floats:
        """Return the (draw, case) log-likelihoods."""
        parameters, found = self.program.at(values), np.empty((values.shape[1], len(self.rows)))
        order, chosen = self._rules(spread_evenly(parameters.T, PROBES).T.copy())
        found[:, order] = each_case(self.program.part(kernel.TERMS, order, chosen), parameters)[..., 0]
        return found

    def part(self, near: Floats, moderating: Sequence[int], steepening: Sequence[int]) -> Part:
        """Return the sampler's kernel, whose rules also suit the posterior's less normal ends.

        These have the `moderating` parameters on either side of `near`, and the `steepening` ones further from zero.
        """
        dimensions, order = self.program.dimensions, np.arange(len(self.rows))
        chosen = [rules.single_node(dimensions)] * -(-len(order) // kernel.WIDTH)
        if self.is_sampled:
            return replace(self.program.part(kernel.SAMPLED, order, chosen), auxiliary=dimensions * len(order))
        probes = np.tile(near[:, None], PROBES)
        if dimensions in (1, 2) and (rows := [*moderating, *steepening]):
            gradients = self._gradients(near, rows, order, [rules.ladder(dimensions)[0]] * len(chosen))
            errors = np.nan_to_num(1 / np.linalg.norm(gradients, axis=0).clip(1e-300) * gradients.any(axis=0))
            moves = np.outer(errors, np.linspace(-PROBE_DISTANCE, PROBE_DISTANCE, PROBES))
            moves[len(moderating) :] = np.copysign(moves[len(moderating) :], near[list(steepening), None])
            probes[rows] += moves
        part = self.program.part(kernel.INTEGRATED, *self._rules(self.program.at(probes)), self.weights)
        return replace(part, is_tuned=bool(dimensions))

    def outputs(self, values: Floats, rng: np.random.Generator) -> Floats:
        """Return the outputs' posterior means and one draw of them, as (draw, case, mean or draw, variable, output).

        An even grid with a random shift gives draws that lie on no lattice.
        """
        parameters, dimensions = self.program.at(values), self.program.dimensions
        order, chosen = self._rules(spread_evenly(parameters.T, PROBES).T.copy())
        if dimensions > 2:
            chosen = [rules.sobol(dimensions)] * len(chosen)
        elif dimensions:
            coarse, fine = rules.grid(dimensions, 0.9, 5.0), rules.grid(dimensions, 0.5, 8.0)
            chosen = [own if own.spacing else coarse if len(own.nodes) <= 7**dimensions else fine for own in chosen]
        shape, (randoms, outputs) = (len(parameters), len(order)), self.program.sizes[[5, 12]].tolist()
        spacings = np.repeat([rule.spacing for rule in chosen], kernel.WIDTH)[: len(order), None]
        shifts = rng.uniform(-0.5, 0.5, (*shape, dimensions)) * spacings
        u = np.concatenate([shifts, rng.normal(size=(*shape, randoms)), rng.random((*shape, 1))], axis=2)
        found = np.empty((*shape, 2 * outputs))
        found[:, order] = each_case(self.program.part(kernel.OUTPUTS, order, chosen), parameters, 2 * outputs, u)
        return found.reshape(*shape, 2, -1, 4)


def patterns(structure: Structure, cases: Cases, outputs: Sequence[str] = ()) -> Iterator[Pattern]:
    for _, rows in patterns_of(np.isnan(cases.take(structure.needed))):
        own = Cases(cases.columns, cases.values[rows], cases.index[rows])
        program = Integrand(structure, own).program(outputs)
        strictness = float(np.clip(cases.n / FEW_CASES, 0.1, 1.0)) ** 2
        most = 2 if len(structure.outcomes) <= MOST_RESPONSES else 1
        yield Pattern(rows, program, cases.counts[rows], program.dimensions > most, strictness)
