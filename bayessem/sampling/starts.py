"""Starting values, from the pilot estimate."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from bayessem.spec.description.table import Node
from bayessem.spec.description.units import Scales, unit_of
from bayessem.spec.priors.centres import centres_of
from bayessem.spec.priors.factor_scales import factor_scales
from bayessem.spec.priors.pilot import pilot_of
from bayessem.spec.specification import Specification

LEAST_VARIANCE = 0.05  # as a share of the variable's own; the pilot estimate may be negative
RIVAL_SHARE = 0.3  # of the variance that a factor explains, which the residuals must share to rival it


@dataclass(frozen=True, slots=True)
class InitialEstimates:
    """The pilot estimate, in standardized form."""

    standardized: Mapping[int, float]  # by path
    sds: Mapping[Node, float]
    strength: Mapping[Node, float]  # the largest correlation between two of a latent variable's effects


def scaled_by(spec: Specification, scales: Scales) -> Specification:
    """Return the same priors with these data's units and centres, from which frozen priors' own may be far."""
    if scales.blocks is spec.scales.blocks:
        return spec
    pilot = pilot_of(spec.table.core, scales, factor_scales(spec.table.core))
    return replace(spec, scales=scales, pilot=pilot, units=pilot.units, centres=centres_of(spec.table.core, pilot))


def initial_estimates(spec: Specification) -> InitialEstimates:
    table, pilot = spec.table, spec.pilot
    standardized = {}
    for row, path in table.paths:
        standardized[row] = pilot.values[row] / unit_of(path, pilot.sds) if pilot.is_fitted else 0.5
    strength = {}
    for latent in table.latents:
        effects = pilot.correlations[latent.block].of([path.target.name for _, path in table.core.paths_from[latent]])
        sds = np.array([sd or 1.0 for sd in effects.sds])
        strength[latent] = float(np.abs(np.triu(effects.cov / np.outer(sds, sds), 1)).max(initial=0.0))
    # A useless marker makes a factor's SD vanish.
    with_free_loadings = {path.source for row, path in table.paths if path.op == "=~" and row in table.copies}
    floors = {factor: max(pilot.sds[factor], 0.01 * pilot.units[factor]) for factor in with_free_loadings}
    return InitialEstimates(standardized, {**pilot.sds, **floors}, strength)


def start_values(spec: Specification, initial: InitialEstimates) -> list[float]:
    table = spec.table
    starts = dict.fromkeys(table.independent, 0.0)
    for row in table.independent:
        parameter = table.parameters[row]
        if parameter.is_path:
            starts[row] = initial.standardized[row] * unit_of(parameter, initial.sds)
        elif parameter.kind == "variances":
            whole = unit_of(parameter, initial.sds)
            starts[row] = max(spec.pilot.values[row], whole * (LEAST_VARIANCE if spec.pilot.is_fitted else 0.5))
        elif {parameter.lhs, parameter.rhs} <= set(table.blocks[parameter.block].modelled_covariates):
            starts[row] = spec.pilot.values[row]  # which may be nearly collinear
    for row, size in _steep_slopes(spec):
        if size > 2 * abs(starts[row]):
            starts[row] = math.copysign(size, starts[row])
    # A start without covariances suits the centred model.
    spreads = [row for row in spec.centring.stated if row in starts and table.parameters[row].op == "~~"]
    starts |= {row: min(starts[row], spec.priors[row].unit ** 2) for row in spreads}
    stated = spec.centring.to_stated(table.complete(starts))
    starts |= {row: stated[row] for row in spreads}
    given = {}  # by start() in the text
    for lead, rows in table.copies.items():
        for start in (table.parameters[row].start for row in rows):
            if start is not None and (start > 0 or not spec.priors[lead].prior.scale):
                given[lead] = start
    return with_central_means(spec, starts | given, keep=given)


def _steep_slopes(spec: Specification) -> Iterator[tuple[int, float]]:
    """Yield the paths into a factor, with the size that its items' own regressions show them to have at least.

    With a skewed predictor the linear pilot falls far short of that, and quadrature is tuned at the start.
    """
    table = spec.table
    if table.classes:  # the items' regressions pool the classes
        return
    for row, path in table.paths:
        if not (row in spec.priors and path.op == "~" and path.target in table.latents):
            continue
        slopes_by_item, sizes = spec.scales.rows_of(table, path.block).slopes, []
        for loading_row, to_item in table.paths_from[path.target]:
            slope = slopes_by_item.get(to_item.target.name, {}).get(path.source.name)
            loading = spec.pilot.values[loading_row]
            if slope is not None and loading:
                sizes.append(slope / abs(loading))
        if sizes and len(sizes) == len(table.paths_from[path.target]):
            yield row, min(sizes)


def rival_starts(spec: Specification) -> Iterator[list[float]]:
    """Yield a start for each factor that could as well explain what the pilot estimate leaves of its indicators."""
    table, initial = spec.table, initial_estimates(spec)
    for latent in table.latents:
        observed, paths = spec.pilot.observed[latent.block], table.paths_from[latent]
        indicators = {
            row: path.target
            for row, path in paths
            if path.target.name in observed.names and len(table.paths_to[path.target]) == 1
        }
        moments = observed.of([node.name for node in indicators.values()])
        if len(indicators) < 4 or not min(moments.sds) > 0:
            continue
        loadings = np.array([initial.standardized[row] for row in indicators])
        residuals = moments.cov / np.outer(moments.sds, moments.sds) - np.outer(loadings, loadings)
        eigenvalues, eigenvectors = np.linalg.eigh(residuals - np.diag(np.diag(residuals)))
        if eigenvalues[-1] > RIVAL_SHARE * loadings @ loadings:
            rival = eigenvectors[:, -1] * np.sqrt(eigenvalues[-1])
            # The pilot may also lie on the saddle between two modes.
            for chosen in (rival, (loadings + rival) / np.sqrt(2), (loadings - rival) / np.sqrt(2)):
                by_row = dict(zip(indicators, chosen.clip(-0.9, 0.9).tolist(), strict=True))
                yield _with_loadings(spec, initial, latent, by_row)


def _with_loadings(
    spec: Specification, initial: InitialEstimates, latent: Node, loadings: dict[int, float]
) -> list[float]:
    """Return starting values with these standardized loadings."""
    table, start, sd = spec.table, start_values(spec, initial), initial.sds[latent]
    for row in (row for row in loadings if table.constants.get(row)):
        marker = np.copysign(max(abs(loadings[row]), 0.05), loadings[row])
        sd = marker * initial.sds[table.parameters[row].target] / table.constants[row]  # negative, it turns the factor
        start[table.variance_rows[latent]] = sd**2
    for row, loading in loadings.items():
        node = table.parameters[row].target
        start[row] = loading * initial.sds[node] / sd
        start[table.variance_rows[node]] = (1 - loading**2) * initial.sds[node] ** 2
    return with_central_means(spec, {row: start[row] for row in table.independent}, {})


def with_central_means(spec: Specification, independent: Mapping[int, float], keep: Mapping[int, float]) -> list[float]:
    """Return all parameters' values, with intercepts and thresholds set to suit the paths."""
    table, centred = spec.table, spec.centring.to_centred(spec.table.complete(independent))
    starts = {row: centred[row] for row in independent}
    shifts = spec.shifts(table.complete(starts).__getitem__)
    for node, row in table.intercept_rows.items():
        if row in starts:
            starts[row] = spec.centres[node].value + shifts.get(row, 0.0)
    for node, rows in table.threshold_rows.items():
        spread = spec.units[node] * np.linspace(-1.5, 1.5, len(rows) + 2)[1:-1]
        for row, cut in zip(rows, spread, strict=True):
            if row in starts:
                starts[row] = float(cut) + shifts.get(row, 0.0)
    stated = spec.centring.to_stated(table.complete(starts))
    return table.complete({row: stated[row] for row in starts} | dict(keep))
