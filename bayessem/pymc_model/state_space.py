"""The density of series as a PyTensor graph: the Kalman filter, in matrices (Durbin and Koopman 2012, chapter 4).

Given the state s, an occasion's observed variables y and the next state are jointly normal,

    (y, next s) = (mean, 0) + M s + N e,        Cov(N e) = C,

where e holds the innovations. If s has the mean m and the covariance P given the earlier occasions, then (y, next s)
has the covariance V = M P M' + C. That gives the density of what is seen of y, and the next m and P. All series take
each step together. A value that is not seen gets a variance of 1 and no covariance, which changes nothing else.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt

from bayessem.common.arrays import Floats
from bayessem.data.intervals import intervals_after
from bayessem.data.sample import Cases
from bayessem.data.timeline import Timeline
from bayessem.pymc_model.plan import Plan
from bayessem.spec.traversal.diffusion import AMPLE_DOUBLINGS, processes_of
from bayessem.spec.traversal.dynamics import DOUBLINGS, DOUBLINGS_IF_RANDOM, linear_forms
from bayessem.spec.traversal.polynomials import ONE


class StateSpace(NamedTuple):
    """Each tensor has the rows on its first axis."""

    means: Any  # of y
    weights: Any  # M
    noise: Any  # C


def log_densities(plan: Plan, cases: Cases, data: Any, values: Sequence[Any], above: Mapping[str, Any]) -> Any:
    """Return each row's log-density given the earlier ones. `above` has the persons' effects in each row."""
    timeline, is_missing = Timeline.of(cases), np.isnan(cases.take(plan.observed))
    space, count = _state_space(plan, cases, values, above), len(plan.observed)
    firsts = timeline.first_rows
    excess, noise = space.weights[firsts, count:] - np.eye(len(plan.lags)), space.noise[firsts, count:, count:]
    if plan.block.processes:
        drift, diffusion = (_by_row(matrix, cases.n) for matrix in processes_of(plan, values, above))
        excess, noise = _after(plan.table.time_step, drift[firsts], diffusion[firsts])
        moves = _after(np.nan_to_num(intervals_after(cases))[:, None, None], drift, diffusion)
        space = _with_moves(space, count, *moves)
    _, start = _doubled(excess, noise, DOUBLINGS_IF_RANDOM if plan.has_random_dynamics else DOUBLINGS)

    # An absent occasion takes its dynamics from any row of its series, and nothing is seen at it.
    slots = timeline.side_by_side(np.arange(len(firsts)))
    is_present = (slots >= 0) & (timeline.rows[slots] >= 0)
    rows = np.where(is_present, timeline.rows[slots], firsts)
    is_seen = (~is_missing[rows] & is_present[..., None]).astype(float)
    deviations = (data - space.means)[rows]
    *_, terms = pytensor.scan(
        _filter_step,
        sequences=[deviations, pt.as_tensor(is_seen), space.weights[rows], space.noise[rows]],
        outputs_info=[pt.zeros((len(firsts), len(plan.lags))), start, None],
        return_updates=False,
        name="kalman_filter",
    )
    return terms[timeline.occasions, timeline.series]


def _state_space(plan: Plan, cases: Cases, values: Sequence[Any], above: Mapping[str, Any]) -> StateSpace:
    """Run the traversal with symbols for the state and for the innovations."""
    covariates = {name: pt.as_tensor(cases.take([name])[:, 0]) for name in plan.block.covariates}
    known, variances = linear_forms(plan, values, above, covariates)
    state, handed = [lag.name for lag in plan.lags], {name: ONE * value for name, value in above.items()}
    forms = [*(known[name] for name in plan.observed), *plan.next_state(values, known, ONE, handed)]

    def weights_on(symbols: Sequence[str]) -> Any:
        return _by_row([[form.terms.get((symbol,), 0.0) for symbol in symbols] for form in forms], cases.n)

    means = _by_row([[known[name].constant + above.get(name, 0.0) for name in plan.observed]], cases.n)[:, 0]
    variances = variances or {"": 0.0}  # a process may be the only source of variation
    shocks = weights_on([*variances])
    return StateSpace(means, weights_on(state), _product(shocks * _by_row([[*variances.values()]], cases.n), shocks.mT))


def _by_row(matrix: Sequence[Sequence[Any]], n: int) -> Any:
    """Return a (row, i, j) tensor. Each entry is a scalar, or has a value for each row."""
    entries = pt.broadcast_arrays(*(pt.as_tensor(entry, dtype=float) for line in matrix for entry in line))
    shape = (n, len(matrix), len(matrix[0]))
    return pt.broadcast_to(pt.stack(entries, axis=-1).reshape((-1, *shape[1:])), shape)


def _product(left: Any, right: Any) -> Any:
    """Multiply stacks of matrices, which are too small for BLAS to pay."""
    return (left[..., None] * right[..., None, :, :]).sum(axis=-2)


def _doubled(excess: Any, noise: Any, times: int) -> tuple[Any, Any]:
    """Return A - I and the noise's covariance over 2^times steps, as `spec/traversal/diffusion.py` does."""

    def double(excess: Any, noise: Any) -> tuple[Any, Any]:
        carry = excess + np.eye(excess.type.shape[-1])
        return excess + _product(excess, carry), noise + _product(_product(carry, noise), carry.mT)

    excesses, noises = pytensor.scan(double, outputs_info=[excess, noise], n_steps=times, return_updates=False)
    return excesses[-1], noises[-1]


def _after(interval: Any, drift: Any, diffusion: Any) -> tuple[Any, Any]:
    """Return A - I and W over an interval, from two terms of their Taylor series at a very short time."""
    rate, noise = (matrix * (interval * 0.5**AMPLE_DOUBLINGS) for matrix in (drift, diffusion))
    moved = _product(rate, noise)
    return _doubled(rate + _product(rate, rate) / 2, noise + (moved + moved.mT) / 2, AMPLE_DOUBLINGS)


def _with_moves(space: StateSpace, count: int, excess: Any, diffused: Any) -> StateSpace:
    """In continuous time the state stands still during an occasion, and moves on after it."""
    return StateSpace(space.means, space.weights[:, count:].inc(excess), space.noise[:, count:, count:].set(diffused))


def _filter_step(
    deviations: Any, is_seen: Floats, weights: Any, noise: Any, mean: Any, covariance: Any
) -> tuple[Any, Any, Any]:
    """Return the next state's mean and covariance, and each series' log-density at this occasion."""
    count = deviations.type.shape[-1]
    expected = _product(weights, mean[..., None])[..., 0]
    joint = _product(_product(weights, covariance), weights.mT) + noise
    with_seen = joint[:, :count] * is_seen[..., None]
    root = pt.linalg.cholesky(with_seen[..., :count] * is_seen[:, None] + np.eye(count) * (1 - is_seen[:, None]))
    residuals = (deviations - expected[:, :count]) * is_seen
    stacked = pt.concatenate([residuals[..., None], with_seen[..., count:]], axis=-1)
    whitened = pt.linalg.solve_triangular(root, stacked, lower=True, b_ndim=2)
    products = _product(whitened.mT, whitened)
    log_determinant = 2 * pt.log(pt.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
    log_density = -0.5 * (products[:, 0, 0] + log_determinant + np.log(2 * np.pi) * is_seen.sum(axis=1))
    next_mean = expected[:, count:] + products[:, 1:, 0]
    next_covariance = joint[:, count:, count:] - products[:, 1:, 1:]
    return mean.type.filter_variable(next_mean), covariance.type.filter_variable(next_covariance), log_density
