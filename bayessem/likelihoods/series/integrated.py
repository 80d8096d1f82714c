"""Persons with short series, whose effects are integrated out.

With fixed dynamics and variances, the residuals are linear in a person's means and slopes e. So the filter takes one
more column for each, and with S the cross-products Σ r r' / v of all the columns,

    log p(data | e) = -(Σ (log 2π + log v) + (1, d)' S (1, d)) / 2,        where d = e - centre.

That is a product of normal factors, which join those of level 2 and are eliminated with them. For the gradient the
filter runs again, seeded with the derivatives by S. The centre only keeps S small beside its rounding errors.
"""

from collections.abc import Mapping

import numpy as np

from bayessem.data.sample import Cases
from bayessem.data.timeline import Timeline
from bayessem.kernels.parts import Part
from bayessem.likelihoods.general.chain import Stage, chained
from bayessem.likelihoods.general.elimination import eliminated, log_value, log_volume
from bayessem.likelihoods.general.equations import Equations
from bayessem.likelihoods.general.kernel import Task
from bayessem.likelihoods.general.level import Level
from bayessem.likelihoods.general.program import Input, Plan, Program, RowInput
from bayessem.likelihoods.general.recorder import Recorder
from bayessem.likelihoods.general.series.program import SeriesProgram, SeriesRecorder
from bayessem.likelihoods.general.variables import Variables
from bayessem.likelihoods.quadrature.rules import single_node
from bayessem.likelihoods.series.filtered import carried, data_on_tape, runs
from bayessem.likelihoods.series.linear_filter import LinearFilter, State, log_determinant
from bayessem.likelihoods.series.segments import Slots
from bayessem.likelihoods.series.squares import completed_squares, summed_products, symmetric_inputs

MOST_OCCASIONS = 15  # of the average person; with more, sampling the effects is faster, and mixes as well


def can_integrate(variables: Variables, slots: Slots, persons: Level) -> bool:
    """Whether these series are short, and the density is normal in all that is unknown about a person."""
    if len(slots.series) > MOST_OCCASIONS * persons.units.n:
        return False
    is_normal = not (persons.variables.outcomes or persons.variables.block.shapes)
    centres = dict.fromkeys(variables.recursion.from_above, 1.0)
    is_linear = LinearFilter(variables, Recorder(variables.table, 1), centres).is_linear
    return is_normal and is_linear and all(pattern.program.is_quadratic for pattern in persons.patterns)


def integrated_part(variables: Variables, slots: Slots, persons: Level, centres: Mapping[str, float]) -> Part:
    series = _of_series(variables, slots, centres)
    # A person's row of the shared array holds the sum of the log determinants' terms, and then S.
    rows = np.arange(persons.units.n * (1 + len(series.inputs[Input.SEED]))).reshape(persons.units.n, -1)
    products, half = rows[:, 1:], rows.size
    all_series = Plan.with_one_rule(len(slots.parents), single_node(0))
    forward = series.call(Task.VALUES, all_series, {}, slots.parents, series.following[-products.shape[1] :])
    stages = [Stage(series, forward, 0, True)]
    for units, _ in persons.patterns:
        cases = Cases(persons.units.columns, persons.units.values[units], persons.units.index[units])
        program = _of_persons(persons.variables, cases, centres)
        call = program.call(Task.TOTAL, Plan.with_one_rule(len(units), single_node(0)), {Input.ABOVE: products[units]})
        stages.append(Stage(program, call, half, True))
    backward = series.call(Task.TOTAL, all_series, {Input.SEED: half + products[slots.parents]})
    return chained([*stages, Stage(series, backward, half, False)], 0, half)


def _of_series(variables: Variables, slots: Slots, centres: Mapping[str, float]) -> SeriesProgram:
    """What is carried is each column's means, the lower triangle of the covariance, and that of S."""
    recorder = SeriesRecorder(variables.table, Timeline(*runs(slots.timeline.lengths)))
    linear = LinearFilter(variables, recorder, centres)
    size, count = len(linear.lags), 1 + len(centres)
    means = [[recorder.input(RowInput.MEAN) for _ in range(size)] for _ in range(count)]
    state = State(means, symmetric_inputs(recorder, RowInput.COVARIANCE, size))
    earlier = symmetric_inputs(recorder, RowInput.COVARIANCE, count)
    column, is_seen = data_on_tape(recorder, slots, np.arange(len(slots.series)))
    innovations, following = linear.occasion(state, [column, *linear.columns_of_effects(column)], is_seen)

    added = summed_products(innovations, [[0.0] * count] * count)
    seeded = sum(recorder.input(Input.SEED) * product for product in added)
    return recorder.compiled_series(
        log_determinant(innovations) * -0.5 + seeded,
        first=[*carried(linear.stationary_state(count)), *[0.0] * len(added)],
        following=[*carried(following), *summed_products(innovations, earlier)],
    )


def _of_persons(variables: Variables, persons: Cases, centres: Mapping[str, float]) -> Program:
    """S takes the place of the values from above, as the kernel gives the derivatives by those."""
    recorder = Recorder(variables.table, persons.n)
    products = symmetric_inputs(recorder, Input.ABOVE, 1 + len(centres))
    equations = Equations(recorder, variables, persons, {}, {})
    handed = dict(zip(variables.recursion.to_below, equations.handed, strict=True))
    squares, rest = completed_squares(products, [handed[name] - centre for name, centre in centres.items()])
    pivots, left = eliminated(equations.unknowns[::-1], [*equations.factors, *squares])
    return recorder.compiled(log_value(left, equations.rest.constant + log_volume(pivots) - rest * 0.5), [], [])
