"""Starting values from the pilot estimate, and the parameterization that suits them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from bayessem.data.sample import Sample
from bayessem.sampling.funnels import funnels_of
from bayessem.sampling.parameterization import Parameterization, signable_rows
from bayessem.sampling.target import Whitening
from bayessem.spec.description.linear import Linear
from bayessem.spec.description.table import Node, Table
from bayessem.spec.description.units import Scales, unit_of
from bayessem.spec.priors.centres import centres_of
from bayessem.spec.priors.factor_scales import FactorScale, factor_scales
from bayessem.spec.priors.pilot import pilot_of
from bayessem.spec.specification import Specification

CLEAR_CORRELATION, CLEAR_MARKER, CLEAR_MODE = 4.0, 6.0, 2.5  # in standard errors
LEAST_VARIANCE = 0.05  # as a share of the variable's own; the pilot estimate may be negative
RIVAL_SHARE = 0.3  # of the variance that a factor explains, which the residuals must share to rival it
COLLAPSED = 1e-3  # an optimizer that runs into a funnel ends at coordinates below this, with SDs as small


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
    standardized = {
        row: pilot.values[row] / unit_of(path, pilot.sds) if pilot.is_fitted else 0.5 for row, path in table.paths
    }
    strength = {}
    for latent in table.latents:
        effects = pilot.correlations[latent.block].of([path.target.name for _, path in table.core.paths_from[latent]])
        sds = np.array([sd or 1.0 for sd in effects.sds])
        strength[latent] = float(np.abs(np.triu(effects.cov / np.outer(sds, sds), 1)).max(initial=0.0))
    # A useless marker makes a factor's SD vanish.
    least = {p.source: 0.01 * pilot.units[p.source] for row, p in table.paths if p.op == "=~" and row in table.copies}
    return InitialEstimates(
        standardized, {node: max(sd, least.get(node, 0.0)) for node, sd in pilot.sds.items()}, strength
    )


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
    starts |= {
        row: math.copysign(size, starts[row]) for row, size in _steep_slopes(spec) if size > 2 * abs(starts[row])
    }
    # A start without covariances suits the centred model.
    spreads = [row for row in spec.centring.stated if table.parameters[row].op == "~~"]
    starts |= {row: min(starts[row], spec.priors[row].unit ** 2) for row in spreads}
    stated = spec.centring.to_stated(table.complete(starts))
    starts |= {row: stated[row] for row in spreads}
    given = {
        lead: start
        for lead, rows in table.copies.items()
        for row in rows
        if (start := table.parameters[row].start) is not None and (start > 0 or not spec.priors[lead].prior.scale)
    }
    return with_central_means(spec, starts | given, keep=given)


def _steep_slopes(spec: Specification) -> Iterator[tuple[int, float]]:
    """Yield the paths into a factor, with the size that its items' own regressions show them to have at least.

    With a skewed predictor the linear pilot falls far short of that, and quadrature is tuned at the start.
    """
    table = spec.table
    for row, path in table.paths if not table.classes else ():
        if row in spec.priors and path.op == "~" and path.target in table.latents:
            slopes = spec.scales.rows_of(table, path.block).slopes
            items = [(slopes.get(p.target.name, {}), spec.pilot.values[r]) for r, p in table.paths_from[path.target]]
            if all(path.source.name in reaches and loading for reaches, loading in items) and items:
                yield row, min(reaches[path.source.name] / abs(loading) for reaches, loading in items)


def rival_starts(spec: Specification) -> Iterator[list[float]]:
    """Yield a start for each factor that could as well explain what the pilot estimate leaves of its indicators."""
    table, initial = spec.table, initial_estimates(spec)
    for latent in table.latents:
        observed, paths = spec.pilot.observed[latent.block], table.paths_from[latent]
        own = {
            row: p.target for row, p in paths if p.target.name in observed.names and len(table.paths_to[p.target]) == 1
        }
        moments = observed.of([node.name for node in own.values()])
        if len(own) < 4 or not min(moments.sds) > 0:
            continue
        loadings = np.array([initial.standardized[row] for row in own])
        residuals = moments.cov / np.outer(moments.sds, moments.sds) - np.outer(loadings, loadings)
        sizes, directions = np.linalg.eigh(residuals - np.diag(np.diag(residuals)))
        if sizes[-1] > RIVAL_SHARE * loadings @ loadings:
            rival = directions[:, -1] * np.sqrt(sizes[-1])
            # The pilot may also lie on the saddle between two modes.
            for chosen in (rival, (loadings + rival) / np.sqrt(2), (loadings - rival) / np.sqrt(2)):
                yield _with_loadings(
                    spec, initial, latent, dict(zip(own, chosen.clip(-0.9, 0.9).tolist(), strict=True))
                )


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
        starts |= {
            row: float(cut) + shifts.get(row, 0.0) for row, cut in zip(rows, spread, strict=True) if row in starts
        }
    stated = spec.centring.to_stated(table.complete(starts))
    return table.complete({row: stated[row] for row in starts} | dict(keep))


def _units_in(table: Table, sample: Sample, number: int) -> int:
    """Return the number of cases or clusters behind a block."""
    position, level = table.group_of(number), table.blocks[number].level
    return len(sample.cases[position].at_level(level).first_rows) if level in (2, 3) else sample.sizes[position]


def parameterization_for(spec: Specification, initial: InitialEstimates, sample: Sample) -> Parameterization:
    """Choose the coordinates. A factor gets a scale parameter if its indicators clearly correlate."""
    table, signed = spec.table, set(signable_rows(spec))
    caused = {path.target for _, path in table.paths}
    scale_rows: dict[Node, int] = {}
    for latent in table.latents:
        paths = table.paths_from[latent]
        markers = [row for row, _ in paths if row in table.constants]
        free = [row for row, path in paths if table.forms[row] == Linear.of(row) and path.op == "=~"]
        variance = table.variance_rows[latent]
        leads = [table.parameters[lead].source for row, _ in paths if (lead := table.forms[row].copied_row) is not None]
        if not free and leads and leads[0] in scale_rows:
            scale_rows[latent] = scale_rows[leads[0]]
        clear = initial.strength.get(latent, 0.0) * np.sqrt(_units_in(table, sample, latent.block)) > CLEAR_CORRELATION
        summed = any(table.forms[row].constant and table.forms[row].terms for row, _ in paths)
        if not (free and clear and len(markers) <= 1 and variance in spec.priors) or summed:
            continue
        strongest = max(free, key=lambda row: abs(initial.standardized[row]))
        weak = not markers or abs(initial.standardized[markers[0]]) < 0.5 * abs(initial.standardized[strongest])
        if latent not in caused:
            scale_rows[latent] = variance
            signed -= set() if markers else {variance}
        elif weak and spec.priors[strongest].prior.support == (-np.inf, np.inf) and not table.wiggles:
            scale_rows[latent] = strongest
    funnels = tuple(funnels_of(spec, sample))
    signed -= {funnel.variance for funnel in funnels if not funnel.fits_exactly}
    own_scales = not all(_has_strong_marker(table, scale, initial, sample) for scale in spec.factor_scales)
    inverted = frozenset(
        scale.inputs[0]
        for scale in spec.factor_scales
        if scale.is_composite(table) and abs(spec.pilot.values[scale.inputs[0]]) > spec.scaling.widths[scale.inputs[0]]
    )
    return Parameterization(frozenset(signed), scale_rows, funnels, _item_loadings(table), True, own_scales, inverted)


def _has_strong_marker(table: Table, scale: FactorScale, initial: InitialEstimates, sample: Sample) -> bool:
    """Whether the marker is strong. If all are, the marker's units do better than the factor's own near a zero SD."""
    latent = scale.factors[0]
    root = np.sqrt(_units_in(table, sample, latent.block))
    strongest = max(abs(initial.standardized[row]) for row, _ in table.paths_from[latent])
    if scale.marker is None or initial.strength.get(latent, 0.0) * root <= CLEAR_CORRELATION:
        return False
    return abs(initial.standardized[scale.marker]) >= max(0.5 * strongest, CLEAR_MARKER / float(root))


def without_weak_factors(table: Table, parameterization: Parameterization, mode: Whitening) -> Parameterization:
    """Drop the scale parameters of factors that may be zero, judged at the mode. Such coordinates make a funnel."""
    distances = np.abs(mode.centre) / np.linalg.norm(mode.scaling, axis=0) * (np.abs(mode.centre) > COLLAPSED)
    clear = {row for row, distance in zip(table.independent, distances, strict=True) if distance > CLEAR_MODE}
    kept = {
        scale_row
        for latent, scale_row in parameterization.scale_rows.items()
        if scale_row in clear or any(row in clear for row, _ in table.paths_from[latent])
    }
    scale_rows = {latent: scale_row for latent, scale_row in parameterization.scale_rows.items() if scale_row in kept}
    return replace(
        parameterization,
        scale_rows=scale_rows,
        own_scales=parameterization.own_scales or scale_rows != parameterization.scale_rows,
    )


def on_log_scales(spec: Specification, parameterization: Parameterization) -> Parameterization:
    """Return the coordinates in which changing a factor's scale is a straight line, for SDs that are clear of zero."""
    table = spec.table
    marked = (
        latent for latent in table.latents if sum(row in table.constants for row, _ in table.paths_from[latent]) == 1
    )
    rows = {latent: row for latent in marked if (row := table.variance_rows[latent]) in spec.priors}
    return replace(parameterization, signed=frozenset(), scale_rows=rows)


def _item_loadings(table: Table) -> frozenset[int]:
    """Return what sets how strongly each ordinal item loads: its loading or, for a marker, the factor's SD."""
    return frozenset(
        table.variance_rows[path.source] if row in table.constants else row
        for row, path in table.core.paths
        if path.op == "=~" and path.rhs in table.categories
    )
