"""Natural direct and indirect effects on an outcome's own scale, where a link is not linear (Pearl 2001).

With Y(a, b) the outcome when the source is a, and the mediators are as they would be were it b, the direct effect is
E Y(1, 0) - E Y(0, 0) and the indirect one E Y(1, 1) - E Y(1, 0). All three, at every draw, use the same simulated
cases: the sample's covariates, with disturbances from scrambled Sobol points. The outcome's noise is integrated out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import floor, log10, prod
from typing import Any

import numpy as np
from scipy.special import expit, gammaincinv, logit, ndtr, ndtri, softmax, stdtrit

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.posterior.derived.dummies import Dummies, Value
from bayessem.posterior.derived.formulas import Solution
from bayessem.spec.description.families import Outcome
from bayessem.spec.description.options import as_label
from bayessem.spec.description.paths import reached
from bayessem.spec.description.table import Node, Table
from bayessem.spec.traversal.moments import reduced_form
from bayessem.syntax.moderation import log_sd

DRAWS, POINTS = 500, 2048
ASSUMPTIONS = (
    "Natural effects are causal only if the model is right, nothing outside it confounds the source, the mediators "
    "and the outcome, and nothing outside it that the source affects confounds a mediator with the outcome."
)
_COUNTS = np.append(np.arange(1, 24), 24 * 2.0 ** np.arange(40))

type Columns = dict[str, Any]  # each broadcasts to (draw, case)


def scales_of(table: Table, column: str) -> dict[str, str]:
    """Return the name and the meaning of each mean that `Simulation.expected` gives."""
    outcome = table.outcomes.get(column)
    if not (outcome and outcome.levels):
        return {column: f"mean of {column}"}
    found = {f"{column}({as_label(level)})": f"P({column} = {as_label(level)})" for level in outcome.levels}
    is_binary = len(found) == 2 and column in table.categories
    return {column: list(found.values())[1]} if is_binary else found


def settings_of(
    solution: Solution,
    cases: Cases,
    dummies: Dummies,
    source: Node,
    at: Mapping[str, Value],
    contrast: Sequence[float] | None,
) -> tuple[list[dict[str, float]], str]:
    """Return the values that are held before and after the source's change, and that change in words."""
    table, name = solution.table, source.name
    by_value = {variable: copy for copy, variable in table.observed_values.items()}
    outcome, is_response = table.outcome_of.get(name), name in table.outcome_of and name not in by_value
    held = dummies.setting(at)
    held |= {level: 0.0 for level in (outcome.own if outcome else ()) if level in by_value}  # a nominal's levels
    if column := dummies.column_of(name):
        changes = [dummies.setting({column.name: level}) for level in (column.reference, column.dummies[name])]
        words = column.change_to(name)
    else:
        seen = cases.take([name])[:, 0] if name in cases.columns and not is_response else np.full(cases.n, np.nan)
        ends = (
            _default_contrast(solution, source, seen, cases.counts) if contrast is None else list(map(float, contrast))
        )
        changes = [dummies.setting({name: end}) for end in ends]
        words = f"{'latent response of ' if is_response else ''}{name} {change_in_words(*ends)}"
    return [{by_value.get(key, key): value for key, value in (held | change).items()} for change in changes], words


def _default_contrast(solution: Solution, source: Node, seen: Floats, weights: Floats) -> list[float]:
    """Return a two-valued source's values, or else one unit around its mean, moved to lie within its range.

    Where a unit is more than two SDs, and so may exceed the range, one SD takes its place.
    """
    is_seen = ~np.isnan(seen)
    values = np.unique(seen[is_seen])
    if len(values) == 2:
        return list(values.tolist())
    if len(values) == 1 and values[0] in (0, 1):  # a dummy that is constant in this group
        return [0.0, 1.0]
    if len(values) > 2:
        centre = np.average(seen[is_seen], weights=weights[is_seen])
        sd, low, high = np.sqrt(np.average((seen[is_seen] - centre) ** 2, weights=weights[is_seen])), *values[[0, -1]]
    else:
        centre, sd = np.median(solution.mean(source)), np.median(solution.total_sd(source))
        low, high = -np.inf, np.inf
    width = sd if 0 < sd < 0.5 else 1.0
    start = float(np.clip(centre - width / 2, low, high - width))
    return [start, start + float(width)]


def change_in_words(start: float, end: float) -> str:
    """Show as many digits as give the change to one part in a thousand, however far its ends are from zero."""
    decimals = max(3 - floor(log10(abs(end - start) or 1.0)), 0)
    first, second = (np.format_float_positional(round(value, decimals) + 0.0, trim="-") for value in (start, end))
    return f"from {first} to {second}"


@dataclass(frozen=True)
class Simulation:
    """One outcome and all that precedes it, in one group. `values` is (row, draw, 1)."""

    table: Table
    number: int
    column: str
    cases: Cases
    values: Floats

    @cached_property
    def outcome(self) -> Outcome:
        return self.table.outcomes.get(self.column, Outcome("normal", (self.column,)))

    @cached_property
    def _paths(self) -> dict[str, Columns]:
        """The weights of each variable's parents. A product and an observed value have theirs only for the order."""
        table, paths = self.table, dict[str, Columns]()
        for node in (node for node in table.paths_to if node.block == self.number):
            paths[node.name] = own = dict[str, Any]()
            for row, path in table.paths_to[node]:
                own[path.source.name] = self.values[row] + own.get(path.source.name, 0.0)
        for name, source in table.observed_values.items():
            paths[name] = dict.fromkeys(table.outcome_of[source].predictors, 0.0)
        for name in table.products:
            paths[name] = dict.fromkeys(self._parts(name), 0.0)
            paths |= {part: {} for part in paths[name] if part not in paths}
        for name in table.blocks[self.number].spreads:
            paths[name][log_sd(name)] = 0 * self.values[0]
        ends = self.outcome.predictors
        needed = {name for end in ends for name in reached(end, paths)}
        return {name: paths[name] for name in paths if name in needed - set(ends)} | {end: paths[end] for end in ends}

    def _parts(self, product: str) -> list[str]:
        by_value = {source: name for name, source in self.table.observed_values.items()}
        return [by_value.get(part, part) for part in self.table.products[product]]

    def _own(self, rows: Mapping[Node, int], name: str) -> Any:
        return 0.0 if (row := rows.get(Node(self.number, name))) is None else self.values[row]

    @cached_property
    def _uniforms(self) -> dict[str, Floats]:
        """The first Sobol coordinates are the most even, so the case and the discrete mediators have them."""
        from scipy.stats import qmc

        drawn = [name for name in self._paths if name in self.table.observed_values]
        covariates = self.table.blocks[self.number].covariates
        keys = ["", *(f"{name}{part}" for name in drawn for part in ("", " dispersion", " zero"))]
        keys += [name for name in self._paths if name not in covariates]
        return dict(zip(keys, qmc.Sobol(len(keys), rng=0).random(POINTS).T.clip(1e-9, 1 - 1e-9), strict=True))

    @cached_property
    def _inputs(self) -> tuple[Columns, Any]:
        """Return each variable's covariate value or intercept and disturbance, and the SD that these leave out."""
        table, cases, paths = self.table, self.cases, self._paths
        made = {*table.products, *table.observed_values}
        random = [name for name in paths if Node(self.number, name) in table.variance_rows and name not in made]
        given = [name for name in paths if name in cases.columns and name not in {*random, *made}]
        known = cases.take(given)
        order = np.lexsort([np.arange(cases.n), *known.T])
        rows = order[np.searchsorted(np.cumsum(cases.counts[order])[:-1], self._uniforms[""] * cases.n, side="right")]
        inputs: Columns = dict.fromkeys(paths, np.nan) | dict(zip(given, known[rows].T, strict=True))
        inputs |= {name: self._own(table.intercept_rows, name) for name in random}
        inputs |= {
            name: self._log_sd_origin(name) for name in map(log_sd, table.blocks[self.number].spreads) if name in paths
        }
        normal = [n for n in random if n not in table.outcome_of or table.outcome_of[n].traits.is_latent_normal]
        cov = np.zeros((self.values.shape[1], len(normal), len(normal)))
        for row, p in table.of_kind("variances", "covariances"):
            if p.block == self.number and p.lhs in normal and p.rhs in normal:
                i, j = normal.index(p.lhs), normal.index(p.rhs)
                cov[:, i, j] = cov[:, j, i] = self.values[row, :, 0]
        root = np.linalg.cholesky(cov + np.eye(len(normal)) * (1e-10 * cov + 1e-200))
        left: Any = 1e-100
        if self.column in normal and not any(self.column in parents for parents in paths.values()):
            left, root[:, -1, -1] = root[:, -1, -1:].copy(), 0.0
        noise = ndtri(np.reshape([self._uniforms[name] for name in normal], (-1, POINTS)))
        return inputs | {name: inputs[name] + root[:, k] @ noise for k, name in enumerate(normal)}, left

    def _log_sd_origin(self, name: str) -> Any:
        """Return a log SD's intercept, which is not 0 where a predictor counts from an origin of its own."""
        return -sum(weight * self.table.spread_origins.get(source, 0.0) for source, weight in self._paths[name].items())

    def _solved(self, held: Columns) -> Columns:
        inputs, columns = self._inputs[0] | held, dict[str, Any]()
        form = reduced_form({name: {} if name in held else parents for name, parents in self._paths.items()})
        for name, (parents, own) in form.items():
            if name in self.table.products:
                columns[name] = prod(columns[part] for part in self._parts(name))
            elif name in self.table.observed_values and name not in held:
                columns[name] = self._drawn(name, columns)
            else:
                inputs[name] = inputs[name] if name in held else self._input(name, columns)
                columns[name] = sum(w * inputs[key] for key, w in own.items()) + _combined(parents, columns)
        return columns

    def _scale(self, name: str, columns: Columns) -> Any:
        return np.exp(columns[log_sd(name)]) if log_sd(name) in self._paths else 1.0

    def _input(self, name: str, columns: Columns) -> Any:
        """Return a variable's own input, with its disturbance in its moderated SD."""
        own, intercept = self._inputs[0][name], self._own(self.table.intercept_rows, name)
        return intercept + self._scale(name, columns) * (own - intercept) if log_sd(name) in self._paths else own

    def _drawn(self, name: str, columns: Columns) -> Any:
        """Return a mediator's observed value by inversion, which moves as little as its distribution does."""
        source = self.table.observed_values[name]
        outcome = self.table.outcome_of[source]
        first = next(own for own in self._paths if self.table.observed_values.get(own) in outcome.predictors)
        predictors, uniform = [columns[own] for own in outcome.predictors], self._uniforms[first]
        if outcome.family == "nominal":
            shares = softmax(np.broadcast_arrays(*predictors, 0.0), axis=0)
            return 1.0 * ((shares.cumsum(axis=0) < uniform).sum(axis=0) == outcome.predictors.index(source))
        if outcome.family == "logit":
            return sum(
                1.0 * (predictors[0] + self._scale(source, columns) * logit(uniform) > cut)
                for cut in self._thresholds(source)
            )
        if outcome.family == "student_t":
            return predictors[0] + self._scale(source, columns) * self._noise[name]
        means = np.broadcast_to(np.exp(predictors[0]) * self._noise.get(name, 1.0), (self.values.shape[1], POINTS))
        # A Poisson count reaches k when its mean passes a quantile of the gamma distribution with shape k.
        counts = _COUNTS[: np.searchsorted(_COUNTS, 2 * np.nan_to_num(means).max() + 20) + 1]
        steps = gammaincinv(counts, uniform[:, None])
        found = np.floor([np.interp(own, step, counts, 0) for own, step in zip(means.T, steps, strict=True)]).T
        return found * (self._uniforms[f"{name} zero"] > expit(predictors[1])) if len(predictors) > 1 else found

    @cached_property
    def _noise(self) -> Columns:
        """The Student t mediators' residuals, and the factors by which negative binomial ones' means vary."""
        found = {}
        for name, source in (item for item in self.table.observed_values.items() if item[0] in self._paths):
            outcome, variance = self.table.outcome_of[source], self._own(self.table.variance_rows, source)
            if outcome.family == "student_t":
                df, which = _rounded(self._own(self.table.intercept_rows, outcome.predictors[1]))
                found[name] = np.sqrt(variance) * stdtrit(df, self._uniforms[name])[which]
            elif outcome.traits.variance_is == "dispersion":
                size, which = _rounded(-np.log(variance))
                found[name] = (gammaincinv(size, self._uniforms[f"{name} dispersion"]) / size)[which]
        return found

    def _thresholds(self, name: str) -> Floats:
        return self.values[self.table.threshold_rows[Node(self.number, name)]]

    def expected(self, columns: Columns) -> Floats:
        """Return the outcome's (scale, draw) means, given its parents."""
        scale, outcome = self._scale(self.column, columns), self.outcome
        sd = self._inputs[1] * scale
        mean, *others = (
            _combined(self._paths[name], columns) + self._input(name, columns) for name in outcome.predictors
        )
        found: Any = [mean]
        if outcome.family == "nominal":
            found = softmax(np.broadcast_arrays(mean, *others, 0.0), axis=0)
        elif outcome.levels:
            distances = (mean - cut for cut in self._thresholds(self.column))
            above = np.array(
                [(expit(z / scale) if outcome.family == "logit" else ndtr(z / sd)).mean(axis=-1) for z in distances]
            )
            return above if len(above) == 1 else -np.diff(above, axis=0, prepend=1.0, append=0.0)
        elif outcome.family == "censored":
            for limit, side in zip(outcome.limits, (1, -1), strict=True):
                if np.isfinite(limit):
                    z = side * (limit - mean) / sd
                    found[0] = found[0] + side * sd * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))
        elif self.column in self.table.outcomes and outcome.traits.values == "count":
            found = [np.exp(mean) * (expit(-others[0]) if others else 1.0)]
        return np.mean(found, axis=-1)

    def effects(self, settings: Sequence[Mapping[str, float]], is_mediated: bool) -> dict[str, Floats]:
        """Return the (scale, draw) effects of moving some variables from their first setting to their second."""
        low, high = ({name: value for name, value in own.items() if name in self._paths} for own in settings)
        before = self._solved(low)
        crossed = before | high
        for name in (name for name in self._paths if name in self.table.products):
            crossed[name] = prod(crossed[part] for part in self._parts(name))
        if (name := log_sd(self.column)) in self._paths:
            crossed[name] = self._log_sd_origin(name) + _combined(self._paths[name], crossed)
        neither, source = self.expected(before), self.expected(crossed)
        both = self.expected(self._solved(high)) if is_mediated else source
        return {"direct": source - neither, "indirect": both - source, "total": both - neither}


def _combined(weights: Columns, columns: Columns) -> Any:
    """Return the weighted sum. The columns that are the same at every draw enter by one product of matrices."""
    fixed = [name for name in weights if np.ndim(columns[name]) < 2]
    rows = [np.broadcast_to(columns[name], POINTS) for name in fixed]
    start = np.hstack([weights[name] for name in fixed]) @ np.array(rows) if fixed else 0.0
    return sum((weight * columns[name] for name, weight in weights.items() if name not in fixed), start)


def _rounded(logs: Floats) -> tuple[Floats, Any]:
    """Return a shape's distinct values to within 1%, and which each draw has. Quantiles are slow to compute."""
    steps, which = np.unique(np.round(50 * logs.ravel()), return_inverse=True)
    return np.exp(steps / 50)[:, None], which
