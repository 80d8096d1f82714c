"""The matrices of level 1, for sixteen kinds of cell at a time. A kind is a pattern of missing values and some slopes.

A case's residual is E'v, with v as in `cells.py`. With K the inverse covariance of its observed outcomes,

    deviance = v'Fv + log|2 pi inverse(K)|,  where F = EKE'.

With G the posterior expectation of the sum of vv' over the kind's n cases, the gradient of the log-likelihood is -GEK
in E, and (KE'GEK - nK) / 2 in the covariance. That is Fisher's identity.

E and the covariance are polynomials in the sampled slopes, whose coefficients start the moments. Each belongs to one
entry of a stack, which has a column for each outcome:

    rows        as filled         after `prepare_kinds`, with LL' the covariance
    outcomes    the covariance    L
    outcomes    I                 inverse(L')
    v           E                 E inverse(L')
"""

import math
from typing import NamedTuple

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, clear, inlined, leaf
from bayessem.kernels.lanes import Lanes, load16, store
from bayessem.kernels.layouts import split
from bayessem.kernels.special import log
from bayessem.likelihoods.multilevel.lane_matrices import (
    LANES,
    entry,
    factor,
    in_each_lane,
    increase,
    inner,
    lower_entry,
    symmetric_entry,
)

LOG_TAU = math.log(2 * math.pi)


class Kinds(NamedTuple):
    outcomes: int
    v_length: int
    sampled: int  # slopes
    powers: Ints  # (monomial, sampled slope)
    ends: Ints  # of each monomial's coefficients
    entries: Ints  # of the stack, for each coefficient
    seen: Floats  # (batch, outcome, lane)
    stacks: Floats  # one for each batch


@inlined
def stack_length(outcomes: int, v_length: int) -> int:
    return entry(outcomes, 2 * outcomes + v_length, 0)


@inlined
def _monomial(kinds: Kinds, monomial: int, slopes: Floats, by_slope: int) -> Lanes:
    """Return a monomial's derivative by one of the slopes or, for -1, its value."""
    value = in_each_lane(1.0, kinds.stacks)
    for k in range(kinds.sampled):
        power = kinds.powers[monomial * kinds.sampled + k]
        value *= power if k == by_slope else 1
        for _ in range(power - (k == by_slope)):
            value *= load16(slopes, k * LANES)
    return value


@leaf
def prepare_kinds(kinds: Kinds, batch: int, moments: Floats, slopes: Floats, form: Floats) -> None:
    """Fill in a batch's stack, and the lower triangle of F in `form`. Its first entry takes the log determinant too."""
    outcomes, length = kinds.outcomes, stack_length(kinds.outcomes, kinds.v_length)
    stack, seen, start = kinds.stacks[batch * length :][:length], kinds.seen[entry(outcomes, batch, 0) :], 0
    clear(stack)
    for monomial, end in enumerate(kinds.ends):
        value = _monomial(kinds, monomial, slopes, -1)
        for coefficient in range(start, end):
            increase(stack, LANES * kinds.entries[coefficient], moments[coefficient] * value)
        start = end
    _leave_out_missing(stack, seen, outcomes, kinds.v_length)
    factor(stack, outcomes, 2 * outcomes + kinds.v_length, outcomes, 0.0)

    for i in range(kinds.v_length):
        row_i = entry(outcomes, 2 * outcomes + i, 0)
        for j in range(i + 1):
            row_j = entry(outcomes, 2 * outcomes + j, 0)
            store(form, lower_entry(i, j), inner(stack, row_i, LANES, stack, row_j, LANES, outcomes))
    for k in range(outcomes):  # the first of a cell's products counts its cases
        increase(form, 0, 2.0 * log(load16(stack, entry(outcomes, k, k))) + LOG_TAU * load16(seen, k * LANES))


@inlined
def _leave_out_missing(stack: Floats, seen: Floats, outcomes: int, v_length: int) -> None:
    """A missing outcome gets the variance 1, and zeros everywhere else."""
    for k in range(outcomes):
        is_seen = load16(seen, k * LANES)
        for i in range(k, outcomes):
            both = is_seen * load16(seen, i * LANES)
            store(stack, entry(outcomes, i, k), both * load16(stack, entry(outcomes, i, k)))
        increase(stack, entry(outcomes, k, k), 1.0 - is_seen)
        store(stack, entry(outcomes, outcomes + k, k), is_seen)
        for i in range(2 * outcomes, 2 * outcomes + v_length):
            store(stack, entry(outcomes, i, k), is_seen * load16(stack, entry(outcomes, i, k)))


@leaf
def differentiate_kinds(
    kinds: Kinds,
    batch: int,
    moments: Floats,
    by_moments: Floats,
    slopes: Floats,
    by_slopes: Floats,
    expected: Floats,
    work: Floats,
) -> None:
    """Pass the lower triangle of a batch's G back to the moments and to the sampled slopes, lane by lane."""
    by_stack, spare = split(work, stack_length(kinds.outcomes, kinds.v_length))
    _differentiate_stack(kinds, kinds.stacks[batch * len(by_stack) :], expected, by_stack, spare)
    start = 0
    for monomial, end in enumerate(kinds.ends):
        value, by_value = _monomial(kinds, monomial, slopes, -1), in_each_lane(0.0, by_stack)
        for coefficient in range(start, end):
            by_entry = load16(by_stack, LANES * kinds.entries[coefficient])
            increase(by_moments, LANES * coefficient, value * by_entry)
            by_value += moments[coefficient] * by_entry
        for k in range(kinds.sampled):
            increase(by_slopes, k * LANES, _monomial(kinds, monomial, slopes, k) * by_value)
        start = end


@leaf
def _differentiate_stack(kinds: Kinds, stack: Floats, expected: Floats, by_stack: Floats, weighted: Floats) -> None:
    """Fill in the gradient by E and the covariance's lower triangle. `weighted` is a stack that gets K and EK."""
    outcomes, v_length, row = kinds.outcomes, kinds.v_length, kinds.outcomes * LANES
    for i in range(outcomes, 2 * outcomes + v_length):
        for k in range(outcomes):
            at, diagonal = entry(outcomes, i, k), entry(outcomes, outcomes + k, k)
            store(weighted, at, inner(stack, at, LANES, stack, diagonal, LANES, outcomes - k))
    for k in range(outcomes):
        column_k = entry(outcomes, 2 * outcomes, k)
        for i in range(v_length):
            total = in_each_lane(0.0, expected)
            for j in range(v_length):
                total -= load16(expected, symmetric_entry(i, j)) * load16(weighted, column_k + j * row)
            store(by_stack, column_k + i * row, total)
        for j in range(k + 1):
            scatter = 0.0 - inner(by_stack, column_k, row, weighted, entry(outcomes, 2 * outcomes, j), row, v_length)
            excess = scatter - load16(expected, 0) * load16(weighted, entry(outcomes, outcomes + k, j))
            store(by_stack, entry(outcomes, k, j), (1.0 if j < k else 0.5) * excess)
