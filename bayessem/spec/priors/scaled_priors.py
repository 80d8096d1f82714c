"""Which default priors go on a factor's or a composite's own scale, and how wide they are there.

`factor_scales.py` and `composite_scales.py` define those scales. A scale's inputs are the rows that grow with it, and
its outputs the paths out of it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from bayessem.spec.description.distributions import Prior
from bayessem.spec.description.paths import loops_in_order
from bayessem.spec.description.table import Node, Table
from bayessem.spec.description.units import unit_of
from bayessem.spec.priors.composite_scales import composite_scales
from bayessem.spec.priors.default_priors import SD_WIDTH, Assignment, DefaultPriors
from bayessem.spec.priors.factor_scales import FactorScale, innovation_of


@dataclass(frozen=True, slots=True)
class _Candidate:
    scale: FactorScale
    inputs: Sequence[int]
    outputs: Sequence[int]
    length: float  # at the pilot estimate


def scaled_priors(defaults: DefaultPriors, stated: Collection[int]) -> tuple[list[FactorScale], dict[int, Assignment]]:
    """Return the scales in causal order, with their inputs, and the priors on these scales.

    A scale is left out if an input, or every loading, is among the `stated` rows, whose priors stay as they are.
    """
    table = defaults.table
    candidates = [*_of_factors(defaults, stated), *_of_composites(defaults, stated)]
    lengths = {node: candidate.length for candidate in candidates for node in candidate.scale.factors}
    lengths |= {innovation_of(table, node): length for node, length in lengths.items()}
    scale_of = {node: candidate.scale for candidate in candidates for node in candidate.scale.factors}
    holders = {scale.marker: scale.variance for scale in scale_of.values() if scale.marker is not None}
    inputs = {c.scale: [row for row in c.inputs if row in table.copies or row in holders] for c in candidates}
    scales = _in_causal_order(table, inputs, scale_of)
    degrees_of_freedom = {row: place for scale in scales for place, row in enumerate(scale.inputs, 1)}

    priors = {}
    for row in dict.fromkeys(chain(holders, *inputs.values(), *(candidate.outputs for candidate in candidates))):
        assignment, parameter = defaults.prior(row, lengths), table.parameters[row]
        prior, holder = assignment.prior, holders.get(row, row)
        if row in degrees_of_freedom:
            width, scale = prior.arguments[1] / SD_WIDTH, scale_of[parameter.target_variable]
            if scale.is_composite(table):
                width = _sd_given_others(defaults, scale.variance) / _sd_given_others(defaults, row)
            prior = Prior("student_t", (degrees_of_freedom[row], 0.0, width), prior.scale)
        ends = [scale_of[node] for node in (parameter.source, parameter.target_variable) if node in scale_of]
        names = dict.fromkeys(scale.factors[0].name for scale in ends)
        remark = (
            f"on the {'scales' if len(names) > 1 else 'scale'} of {' and '.join(names)} {assignment.remark}".strip()
        )
        if holder != row:  # a marker's prior stands in for that of its factor's variance
            prior, remark = replace(prior, scale="sd"), f"for {parameter.stem} {remark}"
        unit = 0.0
        if parameter.is_path and holder == row:
            unit = unit_of(parameter, defaults.pilot.units) * defaults.inflations.get(row, 1.0)
        unit = unit or defaults.prior(holder, {}).unit
        priors[holder] = replace(assignment, prior=prior, unit=unit, remark=remark, scaled=True)
    return scales, priors


def _of_factors(defaults: DefaultPriors, stated: Collection[int]) -> Iterator[_Candidate]:
    table = defaults.table
    for scale in defaults.conventions:
        inputs = _inputs_of(defaults, scale)
        paths = {row: path for node in scale.factors for row, path in table.paths_from[node]}
        paths = {row: path for row, path in paths.items() if row in table.copies and row not in stated}
        has_default_inputs = not any(row in stated for row in (scale.variance, *inputs))
        has_default_loading = any(path.op == "=~" and not path.small for path in paths.values())
        if has_default_inputs and has_default_loading and (inputs or scale.marker is not None):
            outputs = [row for row, path in paths.items() if path.target not in scale.factors]
            yield _Candidate(scale, inputs, outputs, defaults.pilot.sds[innovation_of(table, scale.factors[0])])


def _inputs_of(defaults: DefaultPriors, scale: FactorScale) -> list[int]:
    """Return the rows, but for the first variance, that grow with a scale.

    A mean is among them unless it follows an indicator's origin. A lagged path is not, as it may lead back.
    """
    table, rows = defaults.table, list[int]()
    for node in scale.factors:
        rows += dict.fromkeys(table.variance_rows[part] for part in (innovation_of(table, node), node))
        rows += [row for row, path in table.paths_to[node] if path.source not in scale.factors and not path.lag]
        if node in defaults.centres:
            intercepts = [table.intercept_rows[path.target] for _, path in table.paths_from[node] if path.op == "=~"]
            if defaults.centres[node].reference or all(row in table.constants for row in intercepts):
                rows.append(table.intercept_rows[node])
    return [row for row in rows if row != scale.variance and (row in table.copies or row in defaults.markers)]


def _of_composites(defaults: DefaultPriors, stated: Collection[int]) -> Iterator[_Candidate]:
    table, pilot = defaults.table, defaults.pilot

    def strength(row: int) -> float:
        return abs(pilot.values[row]) * _sd_given_others(defaults, row)

    for scale in composite_scales(table):
        effects = [row for node in scale.factors for row, _ in table.paths_from[node] if row in table.copies]
        if not any(row in stated for row in (*scale.inputs, *effects)):
            length = pilot.sds[scale.factors[0]] / _sd_given_others(defaults, scale.variance)
            yield _Candidate(scale, sorted(scale.inputs, key=strength, reverse=True), effects, length)


def _sd_given_others(defaults: DefaultPriors, row: int) -> float:
    """Return the SD of a path's predictor, given its outcome's other predictors."""
    return defaults.pilot.sds[defaults.table.parameters[row].source] / defaults.inflations.get(row, 1.0)


def _in_causal_order(
    table: Table, inputs: Mapping[FactorScale, Sequence[int]], scale_of: Mapping[Node, FactorScale]
) -> list[FactorScale]:
    """Return the scales with their inputs. A path within a feedback loop of scales is no input."""
    sources = {row: scale_of[path.source] for row, path in table.paths if path.source in scale_of}
    causes = {scale: [sources[row] for row in rows if row in sources] for scale, rows in inputs.items()}
    scales = []
    for loop in loops_in_order(causes):
        for scale in loop:
            rows = [row for row in inputs[scale] if sources.get(row) not in loop]
            count = scale.count + sum(table.parameters[row].kind == "variances" for row in rows)
            scales.append(replace(scale, inputs=tuple(rows), count=count))
    return scales
