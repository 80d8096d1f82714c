"""A quick estimate of the model, from which default priors take their size.

It is the maximum of the normal likelihood of each block's moments, under a weak penalty that holds what the data leave
open near its start. It works on standardized variables, with the markers released, so that neither a column's unit nor
the choice of a marker changes it. An ordinal item counts as its standardized codes, and any other outcome that is not
normal as its working values.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.spec.building.exploratory import uncorrelated
from bayessem.spec.building.moderation import LOG_SD_UNIT, linear_part, with_terms
from bayessem.spec.description.families import LOGISTIC_VARIANCE
from bayessem.spec.description.membership import CLASS
from bayessem.spec.description.paths import descendants_of, loops_in_order
from bayessem.spec.description.table import Node, Parameter, Table
from bayessem.spec.description.units import Moments, Scales, unit_of, units_of
from bayessem.spec.priors.factor_scales import FactorScale
from bayessem.spec.priors.links import effect_of_a_step, step_of
from bayessem.syntax.moderation import coefficient_column

FEWEST_STEPS, MAX_STEPS = 5, 40
WORK = 3e10  # the operations in all steps; a model too large for the fewest has only its means fitted
PENALTY = 0.25  # the precision of a standardized parameter around its start
ROWS_FOR_ITEM = 40  # an item's residual is at least this many rows' share of its variance
SLOPE_SPREAD = 0.15  # a random slope's typical SD, in standardized units
LOG_VARIANCE_UNIT, LOG_VARIANCE_SPREAD = 1.0, 0.5  # a large and a typical SD of a random log variance
LEAST_RESIDUAL = 0.02  # the share of its variable's variance below which a random variance's prior is not centred


@dataclass(frozen=True, slots=True)
class Pilot:
    """`units` are on the large side of each variable's SD, and `sds` are the estimates themselves."""

    values: Sequence[float]
    means: Mapping[Node, float]
    sds: Mapping[Node, float]
    units: Mapping[Node, float]
    correlations: Sequence[Moments]  # each block's, with its latent variables
    observed: Sequence[Moments]
    is_fitted: bool = True


class _Block:
    """One block in RAM form, with its covariates as observed variables whose moments are fixed."""

    def __init__(self, table: Table, number: int, data: Moments, units: Mapping[Node, float]) -> None:
        block = table.blocks[number]
        self.nodes = [Node(number, name) for name in (*data.names, *block.latents)]
        self.units = np.array([units[node] for node in self.nodes])
        self.n, self.seen, self.given = data.n, len(data.names), slice(len(block.observed), len(data.names))
        own = self.units[: self.seen]
        self.mean, self.cov = data.mean / own, data.cov / np.outer(own, own) + 1e-9 * np.eye(self.seen)
        place = {node.name: k for k, node in enumerate(self.nodes)}
        rows = [(r, p) for r, p in enumerate(table.parameters) if p.block == number and (p.is_path or p.op == "~~")]
        self.rows = np.array([row for row, _ in rows], dtype=int)
        self.ends = np.array([[place[p.target.name], place[p.source.name]] for _, p in rows], dtype=int).T
        self.is_path = np.array([p.is_path for _, p in rows])
        self.intercepts = {k: table.intercept_rows[n] for k, n in enumerate(self.nodes) if n in table.intercept_rows}

    def update(self, x: Floats) -> None:
        paths, self.spread = np.zeros((2, len(self.nodes), len(self.nodes)))
        np.add.at(paths, tuple(self.ends[:, self.is_path]), x[self.rows[self.is_path]])
        i, j = self.ends[:, ~self.is_path]
        self.spread[i, j] = self.spread[j, i] = x[self.rows[~self.is_path]]
        self.spread[self.given, self.given] = self.cov[self.given, self.given]
        self.totals = np.linalg.inv(np.eye(len(paths)) - paths)
        self.implied = self.totals @ self.spread @ self.totals.T
        self.whitener = np.linalg.inv(
            np.linalg.cholesky(self.implied[: self.seen, : self.seen] + 1e-9 * np.eye(self.seen))
        )
        self.effects = self.whitener @ self.totals[: self.seen]

    def place_means(self, x: Floats) -> None:
        inputs = np.zeros(len(self.nodes))
        inputs[self.given], inputs[list(self.intercepts)] = self.mean[self.given], x[list(self.intercepts.values())]
        self.means = self.totals @ inputs
        self.residual = self.whitener @ (self.mean - self.means[: self.seen]) * bool(self.intercepts)
        self.scatter = self.whitener @ self.cov @ self.whitener.T + np.outer(self.residual, self.residual)

    @property
    def deviance(self) -> float:
        return float(self.n * (np.trace(self.scatter) - 2 * np.log(np.diag(self.whitener)).sum()))

    def derivatives(self) -> tuple[Floats, Floats, Floats]:
        """Each row moves the covariance by u v' + v u'. Return its score, its information, and its effect on means."""
        (i, j), own = self.ends, self.whitener @ self.implied[: self.seen]
        u, v = self.effects[:, i], np.where(self.is_path, own[:, j], self.effects[:, j] / (1 + (i == j)))
        score, uv = (u * (self.scatter @ v - v)).sum(axis=0), u.T @ v
        return self.n * score, self.n * ((u.T @ u) * (v.T @ v) + uv * uv.T), u * self.means[j] * self.is_path

    def covariances(self) -> tuple[Floats, Floats]:
        """Return the implied matrix without negative variances, and the least variance that the data can resolve."""
        strengths, directions = np.linalg.eigh(self.spread)
        spread = self.spread - (directions * strengths.clip(max=0)) @ directions.T
        errors = 1 / np.maximum((self.effects**2).sum(axis=0), 1.0)
        return self.totals @ spread @ self.totals.T, errors / np.sqrt(self.n) * (np.arange(len(spread)) >= self.seen)


class _Fit:
    """Fisher scoring. The standardized rows are `x` plus any combination of the `basis`."""

    def __init__(self, table: Table, blocks: Sequence[_Block], x: Floats, basis: Floats, start: Floats) -> None:
        self.blocks, self.start = blocks, start
        is_mean = np.array([p.op == "~1" for p in table.parameters])
        self.penalty = PENALTY * np.array([p.is_path or p.op == "~~" for p in table.parameters])
        self.slack = 1e-9 * np.array([p.kind == "means" for p in table.parameters])
        is_penalized = basis[self.penalty > 0].any(axis=0)
        self.basis, self.mean_basis = basis[:, is_penalized], basis[:, basis[is_mean].any(axis=0) & ~is_penalized]
        self.curvature = self.basis.T * self.penalty @ self.basis
        self.x = x + self.basis @ np.linalg.solve(self.curvature, self.basis.T @ (self.penalty * (start - x)))

    def _means_step(self, design: Floats, residuals: Floats, x: Floats | float = 0.0) -> Floats:
        slack = self.mean_basis.T * self.slack
        normal = design.T @ design + slack @ self.mean_basis
        return np.linalg.solve(normal, design.T @ residuals - (slack * x).sum(axis=1, keepdims=True))

    def move(self, x: Floats) -> float:
        """Go to x, with the intercepts that suit it best, and return the penalized deviance."""
        for block in self.blocks:
            block.update(x)
            block.place_means(x)
        self.design = np.vstack(
            [
                b.n**0.5 * b.effects[:, list(b.intercepts)] @ self.mean_basis[list(b.intercepts.values())]
                for b in self.blocks
            ]
        )
        self.x = x + self.mean_basis @ self._means_step(self.design, self._residuals()[:, None], x)[:, 0]
        for block in self.blocks:
            block.place_means(self.x)
        return sum(block.deviance for block in self.blocks) + float(self.penalty @ (x - self.start) ** 2)

    def _residuals(self) -> Floats:
        return np.concatenate([block.n**0.5 * block.residual for block in self.blocks])

    def _step(self) -> tuple[Floats, float]:
        score, information, moves = self.basis.T @ (self.penalty * (self.start - self.x)), self.curvature.copy(), []
        for block in self.blocks:
            own, (first, second, means) = self.basis[block.rows], block.derivatives()
            used = np.flatnonzero(own.any(axis=0))
            score += first @ own
            information[np.ix_(used, used)] += own[:, used].T @ second @ own[:, used]
            moves.append(block.n**0.5 * bool(block.intercepts) * means @ own)
        rest = np.vstack(moves)
        rest -= self.design @ self._means_step(self.design, rest)
        step = np.linalg.solve(information + rest.T @ rest, score := score + self._residuals() @ rest)
        return self.basis @ step, float(step @ score)

    def run(self, tolerance: float) -> None:
        lowest = self.move(self.x)
        for _ in range(min(int(WORK / (1 + self.basis.shape[1]) ** 3), MAX_STEPS)):
            here, (step, gain) = self.x, self._step()
            for length in 0.5 ** np.arange(12) if gain > tolerance else ():
                with suppress(np.linalg.LinAlgError):
                    if (deviance := self.move(here + length * step)) < lowest:
                        lowest = deviance
                        break
            else:
                self.move(here)
                return


def pilot_of(table: Table, scales: Scales, conventions: Sequence[FactorScale], tolerance: float = 0.01) -> Pilot:
    """`tolerance` is on the deviance."""
    if table.nonlinear_rows:
        return pilot_of(table.relaxed, scales, conventions)
    if table.classes:  # each is estimated from all the cases
        pilot = pilot_of(table.as_groups, scales, conventions)
        units = {Node(number, CLASS): 1.0 for number in range(table.classes)}
        values = [*pilot.values, *(0.0 for _ in table.of_kind("memberships"))]
        return replace(pilot, values=values, units={**pilot.units, **units}, sds={**pilot.sds, **units})
    if table.rotations:
        return pilot_of(uncorrelated(table), scales, conventions, 1e-4)  # as it decides between rotations
    if table.rv_nodes:
        pilot = pilot_of(_without_random_effects(table), scales, conventions)
        pilot = _with_slopes(table, scales, _with_log_variances(table, pilot))
        return _with_moderation(table, scales, pilot) if table.is_moderated else pilot
    if table.is_moderated:
        return _with_moderation(table, scales, pilot_of(linear_part(table, scales), scales, conventions))
    observed = [scales.of_block(table, number) for number in range(len(table.blocks))]
    rough = units_of(table, scales)
    if scales.blocks and FEWEST_STEPS * len(table.independent) ** 3 <= WORK:
        units = _without_markers(table, rough, conventions)
        blocks = [_Block(table, number, data, units) for number, data in enumerate(observed)]
        with suppress(np.linalg.LinAlgError):  # fixed values can rule the start out
            fit = _Fit(table, blocks, *_constraints(table, units, table.independent, conventions), _start(table))
            fit.run(tolerance)
            return _in_own_units(table, fit, rough, conventions, observed)
    values = table.complete(dict.fromkeys(table.independent, 0.0))
    means = dict.fromkeys(table.latents, 0.0)
    if scales.blocks and any(row not in table.constants for row, _ in table.of_kind("means")):
        with suppress(np.linalg.LinAlgError):
            means = _rough_means(table, rough, observed)
    return Pilot(values, means, rough, rough, observed, observed, is_fitted=False)


def _with_moderation(table: Table, scales: Scales, pilot: Pilot) -> Pilot:
    """Add the products, the log SDs and the columns of coefficients to the estimate of a model's linear part."""
    names = [coefficient_column(p.column) for p in table.parameters if p.column]
    sds = {name: scales.sds.get(name) or 1.0 for name in names}
    means = {Node(k, n): m for k, own in enumerate(pilot.observed) for n, m in zip(own.names, own.mean, strict=True)}
    return replace(
        pilot,
        values=[table.constants.get(row, value) for row, value in enumerate(pilot.values)],
        means=with_terms(table, {**pilot.means, **means}, {name: scales.means.get(name, 0.0) for name in names}, 0.0),
        sds=with_terms(table, pilot.sds, sds, LOG_SD_UNIT),
        units=with_terms(table, pilot.units, sds, LOG_SD_UNIT),
    )


def _without_random_effects(table: Table) -> Table:
    """Return the same rows, with each slope and each variance alike in all clusters."""
    parameters = list(table.given_slopes.parameters)
    for row, variance in table.random_variances:
        means = [table.constants.get(table.intercept_rows[part]) for part in table.rv_parts(variance)]
        fixed = None if None in means else (variance.fixed or 1.0) * float(np.exp(np.sum(means)))
        parameters[row] = replace(variance, fixed=fixed, log_variance=None)
    of_effects = [row for row, p in enumerate(parameters) if {p.source, p.target} & table.rv_nodes]
    alike = replace(table, parameters=tuple(parameters))
    return alike.with_zeros([row for row in of_effects if parameters[row].kind != "variances"])


def _with_log_variances(table: Table, pilot: Pilot) -> Pilot:
    """Centre each random log variance on the log of a `pilot`'s variance, so that it follows its variable's unit."""
    values, means, units, sds = list(pilot.values), dict(pilot.means), dict(pilot.units), dict(pilot.sds)
    for row, variance in table.random_variances:
        total = pilot.sds[variance.target] ** 2
        estimate = max(pilot.values[row], LEAST_RESIDUAL * total) if pilot.is_fitted else total / 2
        parts = table.rv_parts(variance)
        for part in parts:
            units[part], sds[part] = LOG_VARIANCE_UNIT, LOG_VARIANCE_SPREAD
            values[table.variance_rows[part]] = LOG_VARIANCE_SPREAD**2
        intercept = table.intercept_rows[parts[-1]]
        mean = table.constants.get(intercept, float(np.log(estimate / (variance.fixed or 1.0))))
        values[intercept] = means[parts[-1]] = mean
    return replace(pilot, values=values, means=means, units=units, sds=sds)


def mean_of_predictor(table: Table, pilot: Pilot, path: Parameter) -> float:
    """Return the mean of what a random slope multiplies."""
    parts = (pilot.observed[part.block].of([part.name]) for part in table.multiplied_parts(path))
    return sum(float(np.nan_to_num(part.mean[0])) for part in parts)


def _with_slopes(table: Table, scales: Scales, pilot: Pilot) -> Pilot:
    """Size the random slopes by a `pilot` in which they do not vary.

    A random intercept is the value where the slope's predictor is 0, so it varies more, the further out that lies.
    """
    for number in sorted({path.block for _, path in table.slopes}):  # a slope of level 1 may have one of level 2
        pilot = _with_slopes_of_block(table, scales, pilot, number)
    return pilot


def _with_slopes_of_block(table: Table, scales: Scales, pilot: Pilot, number: int) -> Pilot:
    values, units, sds = list(pilot.values), dict(pilot.units), dict(pilot.sds)
    later, sizes = descendants_of(table.given_slopes), dict[Node, float]()
    for row, p in ((row, p) for row, p in table.slopes if p.block == number):
        others = [path.source.name for _, path in table.given_slopes.paths_to[p.target]]
        moments, place = pilot.correlations[p.block].of(others), others.index(p.source.name)
        spreads = np.array([sd or 1.0 for sd in moments.sds])
        precision = np.linalg.pinv(moments.cov / np.outer(spreads, spreads), 1e-13, hermitian=True)[place, place]
        spread = pilot.sds[p.source] / max(float(precision), 1.0) ** 0.5
        centre = mean_of_predictor(table, pilot, p)
        for outcome in {p.target, *later[p.target]}:
            for part in (part for part in table.parts_of(outcome) if part.block > number):
                units[part] = float(np.hypot(units[part], pilot.units[outcome] * centre / spread))
        rows, effect = scales.rows_of(table, p.block), effect_of_a_step(table, p.target, pilot.units[p.target])
        size = max(pilot.units[p.target] / spread, abs(values[row]))
        if effect is not None and p.source.name in rows.steps:
            size = max(effect / step_of(table, p.source, rows, pilot.sds) * pilot.sds[p.source] / spread, rows.reach(p))
            values[row] = float(np.clip(values[row], -size, size))
        for part in table.rv_parts(p):
            sizes[part] = max(sizes.get(part, 0.0), size)
        values[table.intercept_rows[part]], values[row] = values[row], 0.0
    for node, size in sizes.items():
        units[node], sds[node] = size, SLOPE_SPREAD * size
        values[table.variance_rows[node]] = sds[node] ** 2
    return replace(pilot, values=values, units=units, sds=sds)


def _rough_means(table: Table, units: Mapping[Node, float], observed: Sequence[Moments]) -> dict[Node, float]:
    """Fit the means alone, with the paths and variances at their start."""
    start, ops = _start(table), np.array([p.op for p in table.parameters])
    x, basis = _constraints(table, units, [row for row in table.independent if ops[row] == "~1"], ())
    sizes = np.array([unit_of(p, units) for p in table.parameters])
    guesses = table.complete({row: start[row] * sizes[row] for row in table.independent}) / sizes
    blocks = [_Block(table, number, data, units) for number, data in enumerate(observed)]
    _Fit(table, blocks, x, basis, start).move(np.select([ops == "~1", ops == "~~"], [x, start], guesses))
    return {node: float(mean) for b in blocks for node, mean in zip(b.nodes, b.means * b.units, strict=True)}


def _without_markers(table: Table, units: Mapping[Node, float], scales: Sequence[FactorScale]) -> dict[Node, float]:
    """Give factors with a conventional scale the geometric mean of their indicators' units."""
    found, factors = dict(units), {node for scale in scales for node in scale.factors}
    below = {n: [p.target for _, p in table.paths_from[n] if p.op == "=~"] if n in factors else [] for n in units}
    for node in (node for loop in loops_in_order(below) for node in loop if node in factors):
        found[node] = float(np.exp(np.mean([np.log(found[target]) for target in below[node]])))
    return found


def _constraints(
    table: Table, units: Mapping[Node, float], leads: Sequence[int], scales: Sequence[FactorScale]
) -> tuple[Floats, Floats]:
    """Return the standardized rows' constants, and the directions in which these leads move the rows."""
    sizes = np.array([unit_of(p, units) for p in table.parameters])
    columns = {row: place for place, row in enumerate(leads)}
    columns |= {row: columns[rows[0]] for rows in table.wiggles for row in rows if row in columns}
    basis, x = np.zeros((len(sizes), len(columns))), np.array([float(form.constant) for form in table.forms])
    for row, form in enumerate(table.forms):
        for term in form.terms.keys() & columns.keys():
            basis[row, columns[term]] += float(form.terms[term])
    released = [
        [row for node in scale.factors for row, path in table.paths_from[node] if path.op == "=~"]
        if scale.marker is not None
        else [table.variance_rows[node] for node in scale.factors]
        for scale in scales
    ]
    extra = [np.isin(range(len(x)), rows) * x for rows in released]
    x -= sum(extra)
    # These rows are not on the scale of the moments.
    discrete = {
        name for name, outcome in table.outcome_of.items() if outcome.traits.values != "real" or name not in outcome.own
    }
    loose = [row for node, row in table.variance_rows.items() if node.name in discrete]
    for row in (*loose, *(table.intercept_rows[item] for item in table.threshold_rows)):
        basis[row], x[row] = 0.0, 0.0
        extra.append(np.arange(len(x)) == row)
    basis = np.column_stack([basis, *extra]) / sizes[:, None]
    return x / sizes, basis / np.maximum(np.abs(basis).max(axis=0), np.finfo(float).tiny)


def _start(table: Table) -> Floats:
    start = np.zeros(len(table.parameters))
    for node, row in table.variance_rows.items():
        paths = [row for row, path in table.paths_to[node] if path.op == "=~"]
        start[[row for row, path in table.paths_to[node] if path.source in table.variance_rows]] = 0.1
        # Unequal loadings part factors that would otherwise be alike.
        start[paths] = 0.7 / max(len(paths), 1) ** 0.5 * (1 + 0.1 * np.sin(np.array(paths) - min(paths, default=0)))
        start[row] = 0.5 if paths else 1.0
    return start


def _in_own_units(
    table: Table, fit: _Fit, rough: Mapping[Node, float], scales: Sequence[FactorScale], observed: Sequence[Moments]
) -> Pilot:
    """Return the estimates with each marker, or each fixed variance, at its value again."""
    units = {node: float(unit) for block in fit.blocks for node, unit in zip(block.nodes, block.units, strict=True)}
    spreads: dict[Node, float] = {}
    means: dict[Node, float] = {}
    correlations = []
    conventional = {node for scale in scales for node in scale.factors}
    for block in fit.blocks:
        cov, least = block.covariances()
        floors = np.where([node in conventional for node in block.nodes], 0.01, least + 1e-18)
        spreads |= dict(zip(block.nodes, np.sqrt(np.maximum(np.diag(cov), floors)).tolist(), strict=True))
        means |= dict(zip(block.nodes, block.means.tolist(), strict=True))
        names = tuple(node.name for node in block.nodes)
        correlations.append(Moments(names, block.n, block.means, cov + np.diag(least + 1e-18)))
    scale_of = {scale.factors[0]: scale for scale in scales}
    lower = {n: [p.target for _, p in table.paths_from[n] if p.op == "=~" and p.target in scale_of] for n in scale_of}
    for scale in (scale_of[node] for loop in loops_in_order(lower) for node in loop):
        if scale.marker is None:
            residual = max(fit.x[scale.variance], 0.01 * spreads[scale.factors[0]] ** 2)
            ratio = (table.constants[scale.variance] / residual) ** 0.5 / units[scale.factors[0]]
        else:
            form = table.forms[scale.marker]
            loadings = {row: fit.x[row] * unit_of(table.parameters[row], units) for row in (scale.marker, *form.terms)}
            ratio = (loadings[scale.marker] - form.at(loadings.__getitem__)) / float(form.constant) + 1
            ratio = np.copysign(max(abs(ratio), 1e-6 * rough[scale.factors[0]] / abs(units[scale.factors[0]])), ratio)
        units |= {node: units[node] * float(ratio) for node in scale.factors}
    sds = {node: abs(units[node]) * spread for node, spread in spreads.items()}
    larger = {node: max(rough[node], sd) for node, sd in sds.items() if node not in table.latents}
    for item, row in table.variance_rows.items():
        if (outcome := table.outcome_at(item)) and outcome.levels:
            residual = max(fit.x[row] / spreads[item] ** 2, ROWS_FOR_ITEM / observed[item.block].n)
            larger[item] = max(
                rough[item], ((1.0 if outcome.family == "probit" else LOGISTIC_VARIANCE) / residual) ** 0.5
            )
    larger = {
        node: max(unit, sds[node]) if node in table.latents else unit
        for node, unit in units_of(table, Scales(), larger).items()
    }
    values = [float(x) * unit_of(p, units) for x, p in zip(fit.x, table.parameters, strict=True)]
    return Pilot(
        values, {node: mean * units[node] for node, mean in means.items()}, sds, larger, correlations, observed
    )
