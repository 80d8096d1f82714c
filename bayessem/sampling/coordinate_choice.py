"""Which parameterization suits a model and its data. `Parameterization` describes the options."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import Sample
from bayessem.sampling.boundary_choice import distance_from_zero
from bayessem.sampling.funnels import funnels_of
from bayessem.sampling.parameterization import Parameterization, signable_rows
from bayessem.sampling.starts import InitialEstimates
from bayessem.sampling.target import Whitening
from bayessem.spec.description.linear import Linear
from bayessem.spec.description.paths import reached
from bayessem.spec.description.table import Node, Table
from bayessem.spec.priors.factor_scales import FactorScale
from bayessem.spec.specification import Specification

CLEAR_CORRELATION, CLEAR_MARKER, CLEAR_MODE = 4.0, 6.0, 2.5  # in standard errors
SMALL_SHARE = 0.22
COLLAPSED = 1e-3  # an optimizer that runs into a funnel ends at coordinates below this, with SDs as small


def _units_in(table: Table, sample: Sample, number: int) -> int:
    """Return the number of cases or clusters behind a block."""
    position, level = table.group_of(number), table.blocks[number].level
    return sample.sizes[position] if level in (None, 1) else len(sample.cases[position].at_level(level).first_rows)


def parameterization_for(spec: Specification, initial: InitialEstimates, sample: Sample) -> Parameterization:
    """Choose the coordinates. A factor gets a scale parameter if its indicators clearly correlate."""
    table, signed = spec.table, set(signable_rows(spec))
    scale_rows: dict[Node, int] = {}
    for latent in table.latents:
        paths, variance = table.paths_from[latent], table.variance_rows[latent]
        markers = [row for row, _ in paths if row in table.constants]
        free = [row for row, path in paths if table.forms[row] == Linear.of(row) and path.op == "=~"]
        copied = [lead for row, _ in paths if (lead := table.forms[row].copied_row) is not None]
        if not free and copied and table.parameters[copied[0]].source in scale_rows:  # as with equal loadings in groups
            scale_rows[latent] = scale_rows[table.parameters[copied[0]].source]
        is_effect_coded = any(table.forms[row].constant and table.forms[row].terms for row, _ in paths)
        has_plain_scale = free and len(markers) <= 1 and variance in spec.priors and not is_effect_coded
        if not (has_plain_scale and _is_clear(table, latent, initial, sample)):
            continue
        strongest = max(free, key=lambda row: abs(initial.standardized[row]))
        is_weak = not markers or abs(initial.standardized[markers[0]]) < 0.5 * abs(initial.standardized[strongest])
        if not is_weak and _is_widely_shared(table, strongest, sample):
            continue
        if all(path.lag for _, path in table.paths_to[latent]):
            scale_rows[latent] = variance
            if not markers:
                signed.discard(variance)
        elif is_weak and spec.priors[strongest].prior.support == (-np.inf, np.inf) and not table.wiggles:
            scale_rows[latent] = strongest
    funnels = tuple(funnels_of(spec, sample))
    signed -= {funnel.variance for funnel in funnels if not funnel.fits_exactly}
    weight_ratios = [scale.inputs[0] for scale in spec.factor_scales if scale.is_composite(table)]
    return Parameterization(
        frozenset(signed),
        scale_rows,
        funnels,
        compressed=_item_loadings(table),
        standardized_thresholds=True,
        own_scales=not all(_has_strong_marker(table, scale, initial, sample) for scale in spec.factor_scales),
        inverted=frozenset(row for row in weight_ratios if abs(spec.pilot.values[row]) > spec.scaling.widths[row]),
    )


def _is_clear(table: Table, latent: Node, initial: InitialEstimates, sample: Sample) -> bool:
    """Whether two of a factor's effects clearly correlate."""
    standard_errors = initial.strength.get(latent, 0.0) * np.sqrt(_units_in(table, sample, latent.block))
    return bool(standard_errors > CLEAR_CORRELATION)


def _is_widely_shared(table: Table, loading: int, sample: Sample) -> bool:
    """Whether other groups hold most of the cases behind a loading. One group's SD would then be a poor unit for it."""
    groups = {table.group_of(table.parameters[row].block) for row in table.copies[loading]}
    in_first = sample.sizes[table.group_of(table.parameters[loading].block)]
    return in_first < SMALL_SHARE * sum(sample.sizes[group] for group in groups)


def _has_strong_marker(table: Table, scale: FactorScale, initial: InitialEstimates, sample: Sample) -> bool:
    """Whether the marker is strong. If all are, the marker's units do better than the factor's own near a zero SD."""
    latent = scale.factors[0]
    root = np.sqrt(_units_in(table, sample, latent.block))
    strongest = max(abs(initial.standardized[row]) for row, _ in table.paths_from[latent])
    if scale.marker is None or not _is_clear(table, latent, initial, sample):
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


def on_log_scales(spec: Specification, parameterization: Parameterization, values: Floats) -> Parameterization:
    """Return the coordinates in which changing a factor's scale is a straight line, for SDs that are clear of zero.

    Factors that can only be rescaled together share one scale parameter.
    """
    table, scale_rows = spec.table, dict[Node, int]()
    for factors in _rescaled_together(table):
        variances = [row for factor in factors if (row := table.variance_rows[factor]) in spec.priors]
        markers = [row for factor in factors for row, _ in table.paths_from[factor] if row in table.constants]
        if variances and (len(markers) == 1 or (markers and _has_loose_scale(table, factors))):
            scale_rows |= dict.fromkeys(factors, variances[0])
    on_logs = replace(parameterization, signed=frozenset(), scale_rows=scale_rows, anchors=_anchors(spec))
    return with_clearest_scales(spec, on_logs, values)


def with_clearest_scales(spec: Specification, parameterization: Parameterization, values: Floats) -> Parameterization:
    """Where factors share a scale parameter on the log scale, take the SD that is clearest of zero."""
    table, scale_rows = spec.table, dict(parameterization.scale_rows)
    for factors in _rescaled_together(table):
        variances = [row for factor in factors if (row := table.variance_rows[factor]) in spec.priors]
        if scale_rows.get(factors[0]) in set(variances) - parameterization.signed:
            clearest = max(variances, key=lambda row: distance_from_zero(np.sqrt(values[row])))
            scale_rows |= dict.fromkeys(factors, clearest)
    return replace(parameterization, scale_rows=scale_rows)


def _rescaled_together(table: Table) -> list[list[Node]]:
    """Return the sets of factors that fixed loadings tie, as those of a growth curve and of its occasions."""
    neighbours: dict[Node, set[Node]] = defaultdict(set)
    for latent in table.latents:
        fixed = [path.target for row, path in table.paths_from[latent] if table.constants.get(row)]
        for target in fixed if len(fixed) > 1 else ():
            neighbours[latent].add(target)
            neighbours[target].add(latent)
    sets = dict.fromkeys(frozenset({latent, *reached(latent, neighbours)}) for latent in table.latents)
    return [[latent for latent in table.latents if latent in members] for members in sets]


def _has_loose_scale(table: Table, factors: Sequence[Node]) -> bool:
    """Whether free loadings, or an ordinal item's thresholds, can make up for a change in the factors' scale."""
    paths = [(row, path) for factor in factors for row, path in table.paths_from[factor] if path.op == "=~"]
    return any(row not in table.constants or path.target in table.threshold_rows for row, path in paths)


def _anchors(spec: Specification) -> dict[int, Node]:
    """Return, for each ordinal item's free residual variance, the item with a fixed one whose thresholds it shares."""
    table, anchors = spec.table, {}
    for item, (threshold, *_) in table.threshold_rows.items():
        variance, lead = table.variance_rows[item], table.forms[threshold].copied_row
        if variance in spec.priors and lead is not None and not spec.priors[variance].offset.terms:
            anchor = table.parameters[lead].target
            if table.variance_rows[anchor] in table.constants:
                anchors[variance] = anchor
    # An anchor's SD must be known first, so nothing that it depends on may follow from these variances.
    for row, form in enumerate(table.forms):
        parameter = table.parameters[row]
        if parameter.kind != "variances" or table.paths_from[parameter.target]:
            anchors = {variance: anchor for variance, anchor in anchors.items() if variance not in form.terms}
    return {} if table.nonlinear_rows else anchors


def _item_loadings(table: Table) -> frozenset[int]:
    """Return what sets how strongly each ordinal item loads: its loading or, for a marker, the factor's SD."""
    items = [node for lowest in table.threshold_rows for node in table.at_all_levels(lowest)]
    loadings = [(row, path) for node in items for row, path in table.core.paths_to[node] if path.op == "=~"]
    return frozenset(table.variance_rows[path.source] if row in table.constants else row for row, path in loadings)
