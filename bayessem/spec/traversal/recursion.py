"""The one traversal of a block, in any arithmetic.

Each variable, in causal order, is

    value = mean + exp(log_sd) * (shared + innovation).

`mean` and `log_sd` are the sums of products of `description/equations.py`. The innovations are independent normals,
and `shared` is the regression of the residual on earlier innovations, which is a row of the LDL factorization of the
residuals' covariance matrix. A feedback loop is solved first, which leaves its variables with correlated residuals.

With levels, a block's variables are their parts at that level. The block takes some values from the level above: the
higher parts of its observed variables, its random slopes, and its random log variances, half of which go to `log_sd`.
It adds its own parts to those, and hands them down. Crossed classifications take nothing, and the rows take the sum of
what they all hand down.

In a series, a block takes its lags as it takes its covariates, and `next_state` gives those of the next occasion. In
continuous time it takes its processes likewise, and `diffusion.py` moves them on by the `drift` and the `diffusion`.

The simulator, the PyMC model, the general evaluator and the moments differ only in how they `settle` each variable.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, reduce
from operator import add, mul
from typing import Any, NamedTuple

from bayessem.spec.building.moderation import causes_in
from bayessem.spec.description.classes.variables import above_name
from bayessem.spec.description.equations import Summand, summands_of
from bayessem.spec.description.functions import functions_for
from bayessem.spec.description.parameters import Operand
from bayessem.spec.description.paths import loops_in_order, reached
from bayessem.spec.description.shapes import Shape
from bayessem.spec.description.table import Node, Table
from bayessem.spec.traversal.moments import Sparse, reduced_form
from bayessem.spec.traversal.square_matrices import Matrix
from bayessem.syntax.moderation import log_sd
from bayessem.syntax.statements import Lag


class Step(NamedTuple):
    """One variable's distribution, given the earlier ones."""

    name: str
    mean: Any
    log_sd: Any | None  # None where the residual SD is not moderated
    shared: Any
    variance: Any | None  # the innovation's; None where it is fixed at 0
    above: Any  # the sum of its parts at higher levels, which an observation of it includes
    shape: Shape | None  # of an incomplete covariate that is not normal. Its moments are taken to be a normal's.


class _Residual(NamedTuple):
    """A variable's residual, once any feedback loop is solved."""

    mix: Sparse  # its weights on the residuals of the table
    regression: Sparse  # its weights on earlier innovations
    variance: Any  # of its own innovation


type Settle = Callable[[Step], tuple[Any, Any]]  # returns the variable's value and its innovation


@dataclass(frozen=True)
class Recursion:
    table: Table
    number: int  # of the block

    @cached_property
    def causes(self) -> dict[str, list[str]]:
        return causes_in(self.table, self.number)

    @cached_property
    def equations(self) -> dict[str, list[Summand]]:
        """That of each variable, product and log SD."""
        return {name: summands_of(self.table, Node(self.number, name)) for loop in self._loops for name in loop}

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        return {shape.name: shape for shape in self.table.blocks[self.number].shapes}

    @cached_property
    def _loops(self) -> list[list[str]]:
        inputs = {*self.table.blocks[self.number].covariates, *(lag.name for lag in self.lags)}
        return [loop for loop in loops_in_order(self.causes) if loop[0] not in inputs]

    @property
    def lags(self) -> tuple[Lag, ...]:
        return self.table.blocks[self.number].lags

    @cached_property
    def has_random_dynamics(self) -> bool:
        """Whether a random slope lies on a way from one occasion's state to the next's."""
        state, lagged = {lag.name for lag in self.lags}, {lag.driver for lag in self.lags}
        before_lagged = lagged.union(*(reached(name, self.causes) for name in lagged))
        return any(
            path.target.name in before_lagged and state & {path.source.name, *reached(path.source.name, self.causes)}
            for _, path in self.table.slopes
            if path.block == self.number
        )

    @cached_property
    def _covariances(self) -> dict[tuple[str, str], int]:
        """The rows of the residuals' variances and covariances that are not zero, by both orders of the pair."""
        rows = {}
        for row, parameter in self.table.of_kind("variances", "covariances"):
            if parameter.block == self.number and self.table.constants.get(row) != 0:
                rows[parameter.lhs, parameter.rhs] = rows[parameter.rhs, parameter.lhs] = row
        return rows

    @cached_property
    def linked(self) -> set[str]:
        """The variables that affect another, or whose residuals covary."""
        causes = {cause for names in self.causes.values() for cause in names}
        causes |= {lag.driver for lag in self.lags}
        return causes | {first for first, second in self._covariances if first != second}

    def has_residual(self, name: str) -> bool:
        return (name, name) in self._covariances

    @cached_property
    def below(self) -> "Recursion | None":
        """The traversal of the next level down."""
        number = self.table.block_below(self.number)
        return None if number is None else Recursion(self.table, number)

    @cached_property
    def from_above(self) -> tuple[str, ...]:
        """The names of the values that this block takes from the next level up, for itself or to hand down."""
        table = self.table
        higher = table.blocks_above(self.number)
        random_effects = {name for number in higher for name in table.random_effects(number)}
        summands = [summand for equation in self.equations.values() for summand in equation]
        operands = [operand.name for summand in summands for operand in summand.operands if operand.above]
        needed = [*table.blocks[self.number].observed, *operands, *self.to_below, *self.for_classes.values()]
        return tuple(name for name in dict.fromkeys(needed) if name in random_effects)

    @cached_property
    def for_classes(self) -> dict[str, str]:
        """Those that the log odds of the cases' classes take, by their names among the classes' predictors."""
        higher = () if self.below else self.table.blocks_above(self.number)
        return {above_name(name): name for number in higher for name in self.table.blocks[number].for_classes}

    @cached_property
    def by_occasion(self) -> list[str]:
        """Those that differ within a series, as a classification that is crossed with the persons has a part."""
        table = self.table
        others = [number for number in table.blocks_above(self.number)[1:] if table.blocks[number].unit.is_crossed]
        return [name for name in self.from_above if any(name in table.random_effects(number) for number in others)]

    @cached_property
    def to_below(self) -> tuple[str, ...]:
        """Those of which this block, or one above it, has a part that the next level down takes."""
        blocks = self.number, *self.table.blocks_above(self.number)
        random_effects = {name for number in blocks for name in self.table.random_effects(number)}
        return tuple(name for name in self.below.from_above if name in random_effects) if self.below else ()

    def taken[T](self, above: Mapping[str, T]) -> dict[str, T]:
        """Return those of the values handed down so far that are for this block, and do not pass it by."""
        return {name: value for name, value in above.items() if name in self.from_above}

    def with_passing(self, handed: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
        """Add to what this block hands down the values that pass it by, from the classifications that it crosses."""
        passing = {name: value for name, value in above.items() if name not in self.from_above}
        return passing | {name: value + passing[name] if name in passing else value for name, value in handed.items()}

    def handed_down(self, known: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
        """Return what the next level down takes from above, given the result of `run`."""
        parts_here, taken = self.table.random_effects(self.number), self.taken(above)
        handed = {n: known[n] + taken.get(n, 0) if n in parts_here else taken[n] for n in self.to_below}
        return self.with_passing(handed, above)

    def run(
        self, values: Any, covariates: Mapping[str, Any], one: Any, settle: Settle, above: Mapping[str, Any] = {}
    ) -> dict[str, Any]:
        """Return the value of each variable, product and log SD, in the arithmetic of `one`.

        `values` holds each row of the table, and `above` each name of `from_above`.
        """
        table, known, above = self.table, dict(covariates), self.taken(above)
        innovations: dict[str, Any] = {}
        earlier: dict[str, _Residual] = {}
        for loop in self._loops:
            first = loop[0]
            if first in table.blocks[self.number].changes:  # it acts between the occasions
                continue
            inputs = {name: self._input(name, loop, values, known, above, one) for name in loop}
            if Node(self.number, first) not in table.variance_rows:  # a product or a log SD
                known[first] = inputs[first]
                continue
            for name, (_, mix) in reduced_form(self._paths_within(loop, values)).items():
                regression, variance = self._regression(values, mix, earlier)
                mean = sum((inputs[other] * weight for other, weight in mix.items()), one * 0)
                shared = sum((innovations[other] * weight for other, weight in regression.items()), one * 0)
                higher_parts = above.get(name, one * 0)
                step = Step(name, mean, known.get(log_sd(name)), shared, variance, higher_parts, self.shapes.get(name))
                known[name], innovations[name] = settle(step)
                if variance is not None:
                    earlier[name] = _Residual(mix, regression, variance)
        return known

    def next_state(self, values: Any, known: Mapping[str, Any], one: Any, above: Mapping[str, Any] = {}) -> list[Any]:
        """Return the next occasion's value of each lag, before its mean is taken off, given the result of `run`."""
        lagged_residuals = [lag.name for lag in self.lags if lag.of_residual]

        def following(lag: Lag) -> Any:
            if not lag.steps:  # a process, before any time has passed
                return known[lag.name]
            if lag.steps > 1:
                return known[lag._replace(steps=lag.steps - 1).name]
            if lag.of_residual:
                return known[lag.variable] - self._input(lag.variable, lagged_residuals, values, known, above, one)
            return known[lag.variable]

        return [following(lag) for lag in self.lags]

    def drift(self, values: Any, above: Mapping[str, Any]) -> Matrix:
        """Return the effect of each process on each one's change."""
        effects = {
            (path.lhs, path.rhs): above[path.slope] if path.slope else values[row]
            for row, path in (*self.table.paths, *self.table.slopes)
            if path.block == self.number
        }
        block = self.table.blocks[self.number]
        return [[effects.get((change, name), 0.0) for name in block.processes] for change in block.changes]

    def diffusion(self, values: Any, above: Mapping[str, Any]) -> Matrix:
        """Return the covariances of the changes' random parts, for one unit of time."""
        block = self.table.blocks[self.number]
        scales: dict[str, Any] = dict.fromkeys(block.changes, 1.0)
        for change in filter(block.spreads.__contains__, block.changes):
            logarithm = self._input(log_sd(change), [], values, {}, above, 1.0)
            scales[change] = functions_for(logarithm)["exp"](logarithm)

        def entry(first: str, second: str) -> Any:
            row = self._covariances.get((first, second))
            return 0.0 if row is None else values[row] * (scales[first] * scales[second])

        return [[entry(first, second) for second in block.changes] for first in block.changes]

    def _input(
        self, name: str, left_out: list[str], values: Any, known: Mapping[str, Any], above: Mapping[str, Any], one: Any
    ) -> Any:
        """Return the value of an equation, without the paths from some predictors, as from within its feedback loop."""

        def value_of(operand: Operand) -> Any:
            value = known[operand.name] if operand.here else above[operand.name]
            if operand.here and operand.above:
                value = value + above[operand.name]
            return value - one * number(operand.origin) if operand.origin else value

        def number(fraction: Fraction) -> Any:
            """Every arithmetic can multiply and divide its parameters by whole numbers."""
            return (values[0] * 0 + fraction.numerator) / fraction.denominator

        addends = []
        for summand in self.equations[name]:
            if any(operand.here and operand.name in left_out for operand in summand.operands):
                continue
            multiplied = [value_of(operand) for operand in summand.operands] or [one]
            if summand.row is not None:
                multiplied.append(values[summand.row])
            if summand.weight != 1:
                multiplied.append(number(summand.weight))
            addends.append(reduce(mul, multiplied))
        return reduce(add, addends) if addends else one * 0

    def _paths_within(self, loop: list[str], values: Any) -> dict[str, Sparse]:
        inside: dict[str, Sparse] = {name: {} for name in loop}
        for name in loop:
            for row, path in self.table.paths_to[Node(self.number, name)]:
                if path.source.name in loop:
                    inside[name][path.source.name] = values[row] + inside[name].get(path.source.name, 0)
        return inside

    def _regression(self, values: Any, mix: Sparse, earlier: Mapping[str, _Residual]) -> tuple[Sparse, Any | None]:
        """Return one more row of the residuals' LDL factorization: its weights, and its diagonal.

        L_ij = (S_ij - sum_k L_ik L_jk D_k) / D_j and D_i = S_ii - sum_j L_ij^2 D_j, where absent entries are zero.
        """

        def covariance_terms(other: Sparse) -> list[Any]:
            pairs = ((a, b) for a in mix for b in other if (a, b) in self._covariances)
            return [values[self._covariances[a, b]] * (mix[a] * other[b]) for a, b in pairs]

        variance_terms = covariance_terms(mix)
        if not variance_terms:
            return {}, None
        weights: Sparse = {}
        for name, residual in earlier.items():
            terms = covariance_terms(residual.mix)
            for other, weight in residual.regression.items():
                if other in weights:
                    terms.append(-weights[other] * weight * earlier[other].variance)
            if terms:
                weights[name] = sum(terms) / residual.variance
        explained = sum(weight * weight * earlier[name].variance for name, weight in weights.items())
        return weights, sum(variance_terms) - explained
