"""A group's cases laid out for the kernel, with the normal approximation of each observation."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import hadamard

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.kernels.calls import call
from bayessem.kernels.parts import Part, lower_triangle
from bayessem.likelihoods.families.dispatch import FAMILIES
from bayessem.likelihoods.families.family import Coding
from bayessem.likelihoods.generalized.kernel import (
    CASES,
    EACH_CASE,
    EACH_GRADIENT,
    EACH_POINT,
    INTEGRATE,
    SAMPLE,
    conditional,
)
from bayessem.likelihoods.generalized.structure import Structure, family_of
from bayessem.spec.traversal.moments import Implied, as_array, implied_moments

_TASK = 7  # its place among the sizes
ROUNDS, DAMPING = 7, 0.7
OPERATIONS = 20  # in a gradient, for each predictor or dimension of a case


class Rule(NamedTuple):
    """(node, case, dimension) values of u for the `active` dimensions, and (node, case) log weights.

    One case may stand for all.
    """

    active: Sequence[int]
    points: Floats
    log_weights: Floats


class Points(NamedTuple):
    """What the kernel finds for each case at each node of a rule. The arrays are (node, case) or (what, node, case)."""

    log_weights: Floats
    latent: Floats
    shifts: Floats
    by_predictors: Floats


class Batches:
    """The last batch is filled up with cases of which nothing is observed."""

    def __init__(self, structure: Structure, cases: Cases, counts: ArrayLike = 1.0) -> None:
        self.structure, self.n, self.active = structure, cases.n, structure.active(cases)
        layout, filler = structure.layout, [(0, -cases.n % CASES), (0, 0)]
        self._design = np.pad(layout.design(cases), filler)
        self.length = len(self._design)  # the number of cases with those that fill up
        self._counts = np.pad(np.broadcast_to(counts, cases.n), filler[0], constant_values=1)
        blank, self._codings, outcomes = np.zeros(len(layout.table.parameters)), list[Coding](), []
        for outcome in (*structure.free, *structure.bounded):
            columns = np.pad(cases.take(outcome.predictors), filler, constant_values=np.nan)
            family, given = family_of(outcome), structure.given(outcome, blank)
            if outcome in structure.free:
                outcomes.append([list(FAMILIES).index(outcome.family), len(self._codings), len(outcome.predictors)])
                self._codings += family.coded(columns, given)
            elif family.bounds:
                self._codings.append(family.bounds(columns, given))
        self.names = [name for outcome in (*structure.free, *structure.bounded) for name in outcome.predictors]
        loaded = [structure.loaded.get(name, []) for name in self.names]
        self._tables = [np.cumsum([0, *map(len, loaded)]), *loaded, *outcomes]

        fields = [(c.first, c.second, c.value, c.mark, c.precision, c.centre, *c.weights) for c in self._codings]
        arrays = np.array([[np.broadcast_to(entry, self.length) for entry in own] for own in fields], dtype=float)
        self._picks, self._observed, self._weights = arrays[:, :2].astype(int), arrays[:, 2:4], arrays[:, 6:]
        self._precisions, self._constants = arrays[:, 4], arrays[:, 4] * arrays[:, 5]

    def moments(self, values: Sequence[Any], implied: Sequence[Implied]) -> list[Any]:
        """Return a constant, the prior precision, the predictors' weights and loadings, their parameters and a zero."""
        structure, layout = self.structure, self.structure.layout
        own = implied[layout.numbers[0]]
        precision, constant = structure.prior(own)
        weights, loadings, parameters, scales = [], [], list[list[Any]](), iter(self.scales(values))
        for outcome in (*structure.free, *structure.bounded):
            means = own.mean_rows(outcome.predictors, layout.covariates)
            given = structure.given(outcome, values, [line[0] for line in means])
            for name, line, factor in zip(outcome.predictors, means, scales, strict=False):
                found = structure.loadings(name, values, own, precision) if name in structure.loaded else {}
                weights += [weight * factor for weight in line]
                loadings += [found[k] * factor for k in structure.loaded.get(name, ())]
                parameters.append(self._codings[len(parameters)].parameters(given))
        head = [constant, *lower_triangle(precision), *weights, *loadings]
        self._starts = np.cumsum([len(head), *map(len, parameters)])
        return [*head, *(value for own in parameters for value in own), 0.0]

    def scales(self, values: Sequence[Any]) -> list[Any]:
        """Return what the kernel's predictors are, in multiples of the model's."""
        structure = self.structure
        found = {
            own.predictors[0]: family_of(own).scale(structure.given(own, values).variance) for own in structure.free
        }
        return [found.get(name, 1.0) for name in self.names]

    def with_offsets(self, moments: Floats, offsets: Floats | None) -> Floats:
        """Append (predictor, case) offsets, as a model with levels has them."""
        if offsets is None:
            return moments
        joined = np.zeros(len(moments) + len(offsets) * self.length)
        joined[: len(moments)], joined[len(moments) :].reshape(len(offsets), -1)[:, : self.n] = moments, offsets
        return joined

    def at(self, values: Floats) -> Floats:
        """Return the (draw, moment) array at (parameter, draw) values."""
        with np.errstate(all="ignore"):
            found = self.moments(list(values), implied_moments(self.structure.layout.table, list(values)))
        return as_array([found], values.shape[1:])[:, 0]

    def tune(self, values: Floats, offsets: Floats | None = None) -> "Batches":
        """Fit the approximations at one set of values, by regressing each derivative on its predictor over several u.

        This is the fixed point of Gaussian variational inference.
        """
        (moments,), size = self.at(values[:, None]), len(self.structure.dimensions)
        self._places = np.where(self._picks < 0, self._starts[-1], self._picks + self._starts[:-1, None, None])
        first, columns = 1 + size * (size + 1) // 2, self._design.shape[1]
        means = moments[first : first + len(self.names) * columns].reshape(-1, columns) @ self._design.T
        if offsets is not None:
            means[:, : self.n] += offsets
        moments = self.with_offsets(moments, offsets)
        centres = (self._weights * moments[self._places]).sum(axis=1) - means
        self._pack()
        design = hadamard(2 ** size.bit_length())[:, None, 1 : size + 1]
        free = slice(len(self.names) - len(self.structure.bounded))
        for _ in range(ROUNDS if size and self.structure.free else 0):
            record = self.each_point(moments, Rule(range(size), design, np.zeros(design.shape[:2])), self.length)
            shifts, derivatives = record.shifts[free], record.by_predictors[free]
            deviations = shifts - shifts.mean(axis=1, keepdims=True)
            with np.errstate(all="ignore"):
                precisions = (-(deviations * derivatives).sum(axis=1) / (deviations**2).sum(axis=1)).clip(0)
                constants = derivatives.mean(axis=1) + precisions * (shifts.mean(axis=1) - centres[free])
            is_usable = np.isfinite(constants) & (np.abs(deviations).max(axis=1) > 1e-6)
            for old, new in ((self._precisions[free], precisions), (self._constants[free], constants)):
                old += DAMPING * np.where(is_usable, new - old, 0.0)
            self._pack()
        return self

    def _pack(self) -> None:
        """Each batch's data are the counts and covariates, each predictor's approximation, and its observations."""
        sites = np.concatenate([self._precisions[:, None], self._constants[:, None]], axis=1)
        sites = np.concatenate([sites, self._precisions[:, None] * self._weights], axis=1)
        self._data = by_batch(np.vstack([self._counts, *self._design.T[1:], *sites, *self._observed]))

    def _sizes(self, task: int, active: Sequence[int], nodes: int, lines: int, is_shared: bool) -> NDArray[np.int32]:
        """Return a header, the kernel's tables, and the places of each observation's parameters among the moments."""
        structure, size = self.structure, len(self.structure.dimensions)
        header = [self._design.shape[1], size, size - len(structure.bounded), len(self.names), len(structure.free)]
        header += [self.moment_count, self.length // CASES, task, nodes]
        header += [
            CASES * lines,
            0 if is_shared else CASES * lines * nodes,
            self.length * structure.layout.table.has_levels,
        ]
        sources = [active.index(k) if k in active else -1 for k in range(size)]
        return np.concatenate([header, sources, *self._tables, by_batch(np.vstack(self._places))]).astype(np.int32)

    def _laid_out(self, task: int, rule: Rule) -> tuple[NDArray[np.int32], Floats]:
        """Return the sizes, and the rule with a last line of log weights at each node."""
        nodes, cases, size = rule.points.shape
        lines = np.concatenate([rule.points, rule.log_weights[..., None]], axis=2).swapaxes(1, 2).reshape(-1, cases)
        lines = np.repeat(lines, CASES, axis=1) if cases == 1 else np.pad(lines, [(0, 0), (0, -cases % CASES)])
        return self._sizes(task, rule.active, nodes, size + 1, cases == 1), by_batch(lines)

    def sampled(self) -> Part:
        sizes, count = (
            self._sizes(SAMPLE, self.active, 1, len(self.active), False),
            self.length * len(self.active),
        )
        return Part(conditional, self.moments, sizes, self._data, count, self.cost, is_tuned=True)

    def integrated(self, rule: Rule) -> Part:
        sizes, u = self._laid_out(INTEGRATE, rule)
        return Part(
            conditional,
            self.moments,
            sizes,
            np.append(self._data, u),
            0,
            self.cost * len(rule.points),
            bool(rule.active),
        )

    @staticmethod
    def for_each_case(integrated: Part) -> NDArray[np.int32]:
        """Return the sizes with which the same part writes each case's log-likelihood in place of its gradient."""
        return np.where(np.arange(len(integrated.sizes)) == _TASK, EACH_CASE, integrated.sizes).astype(np.int32)

    @property
    def batch_size(self) -> int:
        """The length of each batch's data, which start with its counts."""
        return int(len(self._data) * CASES // self.length)

    @property
    def moment_count(self) -> int:
        return int(self._starts[-1]) + 1

    @property
    def cost(self) -> int:
        return OPERATIONS * self.length * (len(self.names) + len(self.structure.dimensions))

    def _runner(self, task: int, rule: Rule, *shape: int) -> Callable[[Floats], Floats]:
        """Return a function from the moments to the kernel's (..., case) output, which has this shape for each case."""
        sizes, u = self._laid_out(task, rule)

        def run(moments: Floats) -> Floats:
            found = np.empty((self.length // CASES, *shape, CASES))
            call(conditional, np.ascontiguousarray(moments), found, sizes, self._data, u, u)
            return np.moveaxis(found, 0, -2).reshape(*shape, -1)

        return run

    def by_offsets(self, part: Part, moments: Floats) -> Floats:
        """Return the (predictor, case) derivatives of an `integrated` part."""
        gradient = np.zeros(len(moments))
        call(conditional, np.ascontiguousarray(moments), gradient, part.sizes, part.data, gradient, gradient)
        return np.nan_to_num(gradient[-len(self.names) * self.length :].reshape(len(self.names), -1)[:, : self.n])

    def case_terms(self, rule: Rule) -> Callable[[Floats], Floats]:
        """Return the function from one draw's moments to the cases' log-likelihoods."""
        run = self._runner(EACH_CASE, rule)
        return lambda moments: np.where((terms := run(moments)[: self.n]) > -1e299, terms, -np.inf)

    def each_case(self, moments: Floats, rule: Rule) -> Floats:
        """Return the (draw, case) log-likelihoods at (draw, moment) values."""
        return np.array(list(map(self.case_terms(rule), moments)))

    def each_gradient(self, moments: Floats, rule: Rule) -> Floats:
        """Return the (moment, case) gradients."""
        return np.nan_to_num(self._runner(EACH_GRADIENT, rule, 1 + len(moments))(moments)[1:, : self.n])

    def each_point(self, moments: Floats, rule: Rule, cases: int | None = None) -> Points:
        ends = np.cumsum([1, len(self.structure.dimensions), len(self.names), len(self.names)])
        lines = self._runner(EACH_POINT, rule, len(rule.points), ends[-1])(moments).swapaxes(0, 1)
        log_weights, *rest = np.split(lines[..., : cases or self.n], ends[:-1])
        return Points(log_weights[0], *rest)


def by_batch(lines: Any) -> Any:
    """From (line, case) to all lines of one batch after another."""
    return lines.reshape(len(lines), -1, CASES).swapaxes(0, 1).ravel()
