"""A group's cases laid out for the kernel, with the normal approximation of each observation.

The approximations are fitted by Gaussian variational inference (Opper and Archambeau 2009). At its fixed point, a
site's precision is minus the slope in the regression of the log-density's derivative on the linear predictor, over the
approximate posterior, and its linear term is that regression's intercept.
"""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import hadamard

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.kernels.calls import NOTHING, call, call_for_each_draw
from bayessem.kernels.jit import Ints
from bayessem.kernels.parts import Part, lower_triangle
from bayessem.likelihoods.families.dispatch import FAMILIES
from bayessem.likelihoods.families.family import Coding
from bayessem.likelihoods.generalized.kernel import IMPOSSIBLE, conditional
from bayessem.likelihoods.generalized.kernel_layout import CASES, Header, OutcomeEntry, Task
from bayessem.likelihoods.generalized.structure import Structure, family_of
from bayessem.likelihoods.quadrature.rules import Rule, Units, gauss_hermite
from bayessem.spec.traversal.moments import Implied, as_array, implied_moments

ROUNDS, DAMPING = 7, 0.7  # of the fixed-point iteration
OPERATIONS = 20  # in a gradient, for each predictor or dimension of a case


class Points(NamedTuple):
    """What the kernel finds for each case at each node of a rule. The arrays are (node, case) or (what, node, case)."""

    log_weights: Floats
    latent: Floats
    shifts: Floats
    by_predictors: Floats


class _ByCase(NamedTuple):
    """The cases are on each array's last axis. The first axis of the last five is the predictor."""

    counts: Floats
    design: Floats  # (column, case)
    picks: NDArray[np.intp]  # the observation's two parameters among its predictor's, where -1 picks a zero
    observations: Floats  # the value and the mark
    centre_weights: Floats  # of the site's centre, on the two parameters
    precisions: Floats
    constants: Floats  # in the sites' linear terms


class Batches:
    """The last batch is filled up with cases of which nothing is observed.

    A rule may be for the `active` dimensions or for all of them.
    """

    def __init__(self, structure: Structure, cases: Cases, counts: ArrayLike = 1.0) -> None:
        self.structure, self.n, self.active = structure, cases.n, structure.active(cases)
        filler = (0, -cases.n % CASES)
        self.length = cases.n + filler[1]  # the number of cases with those that fill up
        blank = np.zeros(len(structure.layout.table.parameters))
        self._codings: list[Coding] = []
        outcomes = []
        for outcome in (*structure.free, *structure.bounded):
            columns = np.pad(cases.take(outcome.predictors), [filler, (0, 0)], constant_values=np.nan)
            family, given = family_of(outcome), structure.given(outcome, blank)
            if outcome in structure.free:
                number = list(FAMILIES).index(outcome.family)
                outcomes.append(OutcomeEntry(number, len(self._codings), len(outcome.predictors)))
                self._codings += family.coded(columns, given)
            elif family.bounds:
                self._codings.append(family.bounds(columns, given))
        self.names = [name for outcome in (*structure.free, *structure.bounded) for name in outcome.predictors]
        loaded = [structure.loaded.get(name, []) for name in self.names]
        self._tables = [np.cumsum([0, *map(len, loaded)]), *loaded, *outcomes]

        def stacked(fields: Callable[[Coding], Sequence[ArrayLike]]) -> Floats:
            """Return a (predictor, field, case) array."""
            lines = [[np.broadcast_to(field, self.length) for field in fields(coding)] for coding in self._codings]
            return np.array(lines, dtype=float)

        precisions, centres = stacked(lambda coding: (coding.precision, coding.centre)).swapaxes(0, 1)
        self._cases = _ByCase(
            counts=np.pad(np.broadcast_to(counts, cases.n), filler, constant_values=1),
            design=np.pad(structure.layout.design(cases).T, [(0, 0), filler]),
            picks=stacked(lambda coding: (coding.first, coding.second)).astype(np.intp),
            observations=stacked(lambda coding: (coding.value, coding.mark)),
            centre_weights=stacked(lambda coding: coding.weights),
            precisions=precisions,
            constants=precisions * centres,
        )

    def subset(self, units: Units) -> "Batches":
        """Return some of the cases, as they are tuned. Copies of the last, which count for nothing, fill the batch."""
        some, filler = copy(self), (0, -len(units) % CASES)
        padded = np.pad(units, filler, mode="edge")
        arrays = _ByCase._make(array[..., padded] for array in self._cases)
        some.n, some.length = len(units), len(padded)
        some._cases = arrays._replace(counts=np.pad(self._cases.counts[units], filler))  # noqa: SLF001
        some._pack()  # noqa: SLF001
        return some

    def moments(self, values: Sequence[Any], implied: Sequence[Implied]) -> list[Any]:
        """Return a constant, the prior precision, the predictors' weights and loadings, their parameters and a zero."""
        structure, layout = self.structure, self.structure.layout
        in_block = implied[layout.numbers[0]]
        precision, constant = structure.prior(in_block)
        weights, loadings, parameters, scales = [], [], list[list[Any]](), iter(self.scales(values))
        for outcome in (*structure.free, *structure.bounded):
            means = in_block.mean_rows(outcome.predictors, layout.covariates)
            given = structure.given(outcome, values, [intercept for intercept, *_ in means])
            for name, mean_weights, scale in zip(outcome.predictors, means, scales, strict=False):
                weights += [weight * scale for weight in mean_weights]
                if name in structure.loaded:
                    by_dimension = structure.loadings(name, values, in_block, precision)
                    loadings += [by_dimension[k] * scale for k in structure.loaded[name]]
                parameters.append(self._codings[len(parameters)].parameters(given))
        head = [constant, *lower_triangle(precision), *weights, *loadings]
        self._starts = np.cumsum([len(head), *map(len, parameters)])  # of each predictor's parameters, and the zero
        return [*head, *(value for listed in parameters for value in listed), 0.0]

    def scales(self, values: Sequence[Any]) -> list[Any]:
        """Return what the kernel's predictors are, in multiples of the model's."""
        scales = dict.fromkeys(self.names, 1.0)
        for outcome in self.structure.free:
            scales[outcome.predictors[0]] = family_of(outcome).scale(self.structure.given(outcome, values).variance)
        return list(scales.values())

    def with_offsets(self, moments: Floats, offsets: Floats | None) -> Floats:
        """Append (predictor, case) offsets, as a model with levels has them."""
        if offsets is None:
            return moments
        joined = np.zeros(len(moments) + len(offsets) * self.length)
        joined[: len(moments)] = moments
        joined[len(moments) :].reshape(len(offsets), -1)[:, : self.n] = offsets
        return joined

    def at(self, values: Floats) -> Floats:
        """Return the (draw, moment) array at (parameter, draw) values."""
        with np.errstate(all="ignore"):
            moments = self.moments(list(values), implied_moments(self.structure.layout.table, list(values)))
        return np.ascontiguousarray(as_array([moments], values.shape[1:])[:, 0])

    def tune(self, values: Floats, offsets: Floats | None = None) -> "Batches":
        """Fit the sites at one set of values. The regressions are over a Hadamard design of values of u."""
        (moments,), dimensions, cases = self.at(values[:, None]), len(self.structure.dimensions), self._cases
        weights_at, columns = 1 + dimensions * (dimensions + 1) // 2, len(cases.design)
        means = moments[weights_at:][: len(self.names) * columns].reshape(-1, columns) @ cases.design
        if offsets is not None:
            means[:, : self.n] += offsets
        moments = self.with_offsets(moments, offsets)
        self._pack()
        centres = (cases.centre_weights * moments[self._places]).sum(axis=1) - means
        design = hadamard(2 ** dimensions.bit_length())[:, None, 1 : dimensions + 1]
        free = slice(len(self.names) - len(self.structure.bounded))
        for _ in range(ROUNDS if dimensions and self.structure.free else 0):
            points = self.each_point(moments, Rule(design, np.zeros(design.shape[:2])), self.length)
            shifts, derivatives = points.shifts[free], points.by_predictors[free]
            deviations = shifts - shifts.mean(axis=1, keepdims=True)
            with np.errstate(all="ignore"):
                precisions = (-(deviations * derivatives).sum(axis=1) / (deviations**2).sum(axis=1)).clip(0)
                constants = derivatives.mean(axis=1) + precisions * (shifts.mean(axis=1) - centres[free])
            is_usable = np.isfinite(constants) & (np.abs(deviations).max(axis=1) > 1e-6)
            for old, new in ((cases.precisions[free], precisions), (cases.constants[free], constants)):
                old += DAMPING * np.where(is_usable, new - old, 0.0)
            self._pack()
        return self

    def _pack(self) -> None:
        cases = self._cases
        precisions = cases.precisions[:, None]
        sites = np.concatenate([precisions, cases.constants[:, None], precisions * cases.centre_weights], axis=1)
        self._data = by_batch(np.vstack([cases.counts, *cases.design[1:], *sites, *cases.observations]))
        self._places = np.where(cases.picks < 0, self._starts[-1], cases.picks + self._starts[:-1, None, None])

    def _sizes(self, task: Task, active: Sequence[int], nodes: int, lines: int, is_shared: bool) -> Ints:
        structure, dimensions = self.structure, len(self.structure.dimensions)
        header = Header(
            task=task,
            columns=len(self._cases.design),
            dimensions=dimensions,
            unbounded=dimensions - len(structure.bounded),
            predictors=len(self.names),
            outcomes=len(structure.free),
            moments=self.moment_count,
            batches=self.length // CASES,
            nodes=nodes,
            node_step=CASES * lines,
            batch_step=0 if is_shared else CASES * lines * nodes,
            offsets_step=self.length if structure.layout.table.has_levels else 0,
        )
        sources = [active.index(k) if k in active else -1 for k in range(dimensions)]
        return np.concatenate([header, sources, *self._tables, by_batch(np.vstack(self._places))]).astype(np.int32)

    def _laid_out(self, task: Task, rule: Rule) -> tuple[Ints, Floats]:
        """Return the sizes, and the rule with a last line of log weights at each node."""
        nodes, cases, dimensions = rule.points.shape
        lines = np.concatenate([rule.points, rule.log_weights[..., None]], axis=2).swapaxes(1, 2).reshape(-1, cases)
        is_shared = cases == 1
        lines = np.repeat(lines, CASES, axis=1) if is_shared else np.pad(lines, [(0, 0), (0, -cases % CASES)])
        active = self.active if dimensions == len(self.active) else range(dimensions)
        return self._sizes(task, active, nodes, dimensions + 1, is_shared), by_batch(lines)

    def sampled(self) -> Part:
        if not self.active:  # the kernel reads one line of a node even then, which a rule has and an empty sample lacks
            return self.integrated(gauss_hermite(0, 1))
        sizes = self._sizes(Task.SAMPLE, self.active, nodes=1, lines=len(self.active), is_shared=False)
        auxiliary = self.length * len(self.active)
        return Part(conditional, self.moments, sizes, self._data, auxiliary, self.cost, is_tuned=True)

    def integrated(self, rule: Rule, task: Task = Task.INTEGRATE) -> Part:
        sizes, nodes = self._laid_out(task, rule)
        data, cost = np.append(self._data, nodes), self.cost * len(rule)
        return Part(conditional, self.moments, sizes, data, cost=cost, is_tuned=bool(rule.dimensions))

    @property
    def count_places(self) -> NDArray[np.intp]:
        """Where each case's count is in a part's data."""
        batches, lanes = np.divmod(np.arange(self.n), CASES)
        return batches * (len(self._data) * CASES // self.length) + lanes

    @property
    def moment_count(self) -> int:
        return int(self._starts[-1]) + 1

    @property
    def operations(self) -> int:
        """In a gradient, for each case and node."""
        return OPERATIONS * (len(self.names) + len(self.structure.dimensions))

    @property
    def cost(self) -> int:
        return self.operations * self.length

    def by_offsets(self, part: Part, moments: Floats) -> Floats:
        """Return the (predictor, case) derivatives of an `integrated` part."""
        gradient = np.zeros(len(moments))
        call(conditional, moments, gradient, part.sizes, part.data, NOTHING, NOTHING)
        return np.nan_to_num(gradient[self.moment_count :].reshape(len(self.names), -1)[:, : self.n])

    def case_terms(self, rule: Rule) -> Callable[[Floats], Floats]:
        """Return the function from (..., moment) inputs to the (..., case) log-likelihoods."""
        part = self.integrated(rule, Task.EACH_CASE)

        def terms_at(moments: Floats) -> Floats:
            draws = np.ascontiguousarray(np.atleast_2d(moments))
            terms = np.empty((len(draws), self.length))
            call_for_each_draw(conditional, draws, terms, part.sizes, part.data, NOTHING, NOTHING)
            terms = terms[:, : self.n].reshape(*moments.shape[:-1], self.n)
            return np.where(terms > IMPOSSIBLE / 10, terms, -np.inf)

        return terms_at

    def each_gradient(self, moments: Floats, rule: Rule) -> Floats:
        """Return the (moment, case) gradients."""
        part = self.integrated(rule, Task.EACH_GRADIENT)
        written = self._written(moments, part.sizes, part.data, NOTHING, (1 + len(moments),))
        return np.nan_to_num(written[1:, : self.n])

    def each_point(self, moments: Floats, rule: Rule, cases: int | None = None) -> Points:
        ends = np.cumsum([1, len(self.structure.dimensions), len(self.names), len(self.names)])
        sizes, nodes = self._laid_out(Task.EACH_POINT, rule)
        lines = self._written(moments, sizes, self._data, nodes, (len(rule), ends[-1])).swapaxes(0, 1)
        (log_weights,), latent, shifts, by_predictors = np.split(lines[..., : cases or self.n], ends[:-1])
        return Points(log_weights, latent, shifts, by_predictors)

    def _written(self, moments: Floats, sizes: Ints, data: Floats, u: Floats, shape: tuple[int, ...]) -> Floats:
        """Return the kernel's (..., case) output, which has this shape for each case."""
        output = np.empty((self.length // CASES, *shape, CASES))
        call(conditional, np.ascontiguousarray(moments), output, sizes, data, u, NOTHING)
        return np.moveaxis(output, 0, -2).reshape(*shape, -1)


def by_batch(lines: Any) -> Any:
    """From (line, case) to all lines of one batch after another."""
    return lines.reshape(len(lines), -1, CASES).swapaxes(0, 1).ravel()
