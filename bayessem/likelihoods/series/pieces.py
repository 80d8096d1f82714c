"""A few long series whose state is never known, cut into pieces that fill the lanes.

Given the state s with which a piece starts, the filter's residuals and its last means are linear in s. So one column
holds the data, with s = 0, and one more for each lag holds no data, and starts from that lag's unit vector. With S the
cross-products Σ r r' / v of these columns, the piece gives

    log p(data | s) = -(Σ (log 2π + log v) + (1, s)' S (1, s)) / 2,        next s ~ N(b + A s, C).

A second filter then steps from piece to piece (Särkkä and García-Fernández 2021). Nothing is approximated. For the
gradient the pieces run again, seeded with the second filter's derivatives by their b, A, C and S.

In continuous time s holds the processes at the occasion before, and each occasion begins with their move. A stationary
start is still stationary after it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.timeline import Indices, Timeline
from bayessem.kernels.parts import Part, lower_triangle
from bayessem.kernels.program import log_abs
from bayessem.likelihoods.general.chain import Stage, chained
from bayessem.likelihoods.general.elimination import LOG_TWO_PI, TINY
from bayessem.likelihoods.general.instructions import WIDTH
from bayessem.likelihoods.general.kernel import Task
from bayessem.likelihoods.general.program import Input, Plan, RowInput
from bayessem.likelihoods.general.series.belief import Belief
from bayessem.likelihoods.general.series.interval import recorded_move
from bayessem.likelihoods.general.series.program import SeriesProgram, SeriesRecorder
from bayessem.likelihoods.general.variables import Variables
from bayessem.likelihoods.quadrature.rules import single_node
from bayessem.likelihoods.series.filtered import carried, data_on_tape, runs
from bayessem.likelihoods.series.linear_filter import LinearFilter, State, log_determinant
from bayessem.likelihoods.series.segments import Slots
from bayessem.likelihoods.series.squares import completed_squares, summed_products, symmetric_inputs
from bayessem.spec.traversal.diffusion import processes_of
from bayessem.spec.traversal.polynomials import Polynomial
from bayessem.spec.traversal.square_matrices import Matrix, matrix_sum, product, symmetric_product, transposed

MOST_LANES, FEWEST_OCCASIONS = 6, 100  # otherwise the plain loop is as fast


def repays_cutting(lengths: Indices) -> bool:
    """Whether independent segments of these lengths would leave most lanes empty."""
    return bool(lengths.max() >= FEWEST_OCCASIONS and lengths.sum() <= MOST_LANES * lengths.max())


def part_in_pieces(variables: Variables, slots: Slots, intervals: Floats | None = None) -> Part:
    """Return the log-likelihood of series that take nothing from a higher level. `intervals` come before the slots."""
    lengths = slots.timeline.lengths
    length = _piece_length(lengths)
    series, places = runs(-(-lengths // length))
    occasions = length * places[:, None] + np.arange(length)
    by_piece = np.where(occasions < lengths[series, None], slots.timeline.starts[series, None] + occasions, -1)
    within = _within_pieces(variables, slots, by_piece, intervals)
    between = _between_pieces(variables, Timeline(series, places))

    # A piece's row of the shared array holds its log-density, and then its results.
    rows = np.arange(len(series) * (1 + len(within.following))).reshape(len(series), -1)
    results, half = rows[:, 1:], rows.size
    all_pieces, all_series = (Plan.with_one_rule(n, single_node(0)) for n in (len(series), len(lengths)))
    forward = within.call(Task.VALUES, all_pieces, {}, np.arange(len(series)), within.following)
    joined = between.call(Task.TOTAL, all_series, {}, row_addresses=results)
    backward = within.call(Task.TOTAL, all_pieces, {Input.SEED: half + results})
    stages = [Stage(within, forward, 0, True), Stage(between, joined, half, True), Stage(within, backward, half, False)]
    return chained(stages, 0, half)


def _piece_length(lengths: Indices) -> int:
    """Pieces fill one block of lanes. A short series takes fewer, as the second filter has a step for each."""
    in_one_block = lengths.sum() / max(WIDTH + 1 - len(lengths), WIDTH // 2)
    return int(np.ceil(max(in_one_block, np.sqrt(lengths.max() / 2))))


def _within_pieces(variables: Variables, slots: Slots, by_piece: Indices, intervals: Floats | None) -> SeriesProgram:
    """What is carried is b and the columns of A, the lower triangle of C, and that of S."""
    count, length = by_piece.shape
    timeline = Timeline(*runs(np.full(count, length)))
    recorder = SeriesRecorder(variables.table, timeline)
    linear = LinearFilter(variables, recorder)
    size = len(linear.lags)
    state, products = _piece_on_tape(recorder, size, RowInput.MEAN, RowInput.COVARIANCE)
    column, is_seen = data_on_tape(recorder, slots, by_piece.ravel())
    if intervals is not None:
        state = _moved(state, recorder, variables, np.append(intervals, np.nan)[by_piece.ravel()])
    innovations, (means, covariance) = linear.occasion(state, [column, *[{}] * size], is_seen)

    # A decays along a piece, and some processors are very slow with the smallest floats.
    means[1:] = [[weight + TINY for weight in weights] for weights in means[1:]]
    sums = summed_products(innovations, products)
    following = [*carried(State(means, covariance)), *sums]
    seeded = sum(recorder.input(Input.SEED) * result for result in following)
    log_density = log_determinant(innovations) * -0.5 + seeded * recorder.column(timeline.occasions == length - 1)
    first = linear.known_state(1)._replace(means=np.eye(1 + size, size, -1).tolist())
    return recorder.compiled_series(log_density, [*carried(first), *[0.0] * len(sums)], following)


def _moved(state: State, recorder: SeriesRecorder, variables: Variables, intervals: Floats) -> State:
    processes = processes_of(variables.recursion, recorder.values, {})
    carry, diffused = recorded_move(processes, recorder, variables.table, intervals)
    carried_on = symmetric_product(product(carry, state.covariance), carry)
    return State(product(state.means, transposed(carry)), matrix_sum(carried_on, diffused))


def _piece_on_tape(recorder: SeriesRecorder, size: int, of_means: str, of_others: str) -> tuple[State, Matrix]:
    """Return inputs for a piece's b, A and C, and for its S."""
    means = [[recorder.input(of_means) for _ in range(size)] for _ in range(1 + size)]
    state = State(means, symmetric_inputs(recorder, of_others, size))
    return state, symmetric_inputs(recorder, of_others, 1 + size)


def _between_pieces(variables: Variables, timeline: Timeline) -> SeriesProgram:
    recorder = SeriesRecorder(variables.table, timeline)
    linear = LinearFilter(variables, recorder)
    belief = Belief(linear.lags, *recorder.carried_state(len(linear.lags)))
    piece, products = _piece_on_tape(recorder, len(linear.lags), RowInput.GATHERED, RowInput.GATHERED)
    log_density = _weigh(belief, linear.lags, products)

    intercepts, *weights = piece.means
    forms = [_form(linear.lags, row) for row in zip(*weights, strict=True)]
    means = [intercept + belief.mean(form) for intercept, form in zip(intercepts, forms, strict=True)]
    covariance = matrix_sum(belief.covariance_matrix(forms), piece.covariance)
    following = [*means, *lower_triangle(covariance)]
    return recorder.compiled_series(log_density, carried(linear.stationary_state(1)), following)


def _weigh(belief: Belief, lags: Sequence[str], products: Matrix) -> Any:
    """Multiply the belief by exp(-(1, s)' S (1, s) / 2), and return the log of the product's integral.

    That is a product of terms exp(-d (l's - y)² / 2), each like an observation y of l's with the error variance 1 / d.
    """
    squares, rest = completed_squares(products, [Polynomial.of(lag) for lag in lags])
    total = rest * -0.5
    for form, precision, _ in squares:
        belief.add("piece", form, 1 / precision)
        total += belief.observe("piece", 0.0) + (LOG_TWO_PI - log_abs(precision)) * 0.5
        belief.forget("piece")
    return total


def _form(names: Sequence[str], weights: Sequence[Any]) -> Polynomial:
    return Polynomial(((name,), weight) for name, weight in zip(names, weights, strict=True))
