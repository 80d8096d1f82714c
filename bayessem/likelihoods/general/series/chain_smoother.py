"""The posterior of each occasion's classes, given its whole series.

The filter gives the joint probabilities F_t(j, k) of the state j before an occasion and its own state k, given the
data so far. Once k is known, later data say no more about j. So, from the last occasion back,

    P_t(j, k) = P_t(k) F_t(j, k) / sum over i of F_t(i, k),        P_(t-1)(j) = sum over k of P_t(j, k).

A joint draw takes the same steps from one drawn k (Chib 1996).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.calls import NOTHING, call_for_each_draw
from bayessem.kernels.jit import Ints, kernel, leaf
from bayessem.likelihoods.general.kernel import Task
from bayessem.likelihoods.general.program import RowInput
from bayessem.likelihoods.general.series.hidden_chain import ChainLevel
from bayessem.likelihoods.general.series.smoother import Smoother
from bayessem.likelihoods.layout import in_chunks
from bayessem.spec.description.classes.chains import Chain
from bayessem.spec.description.classes.variables import classes_in


class _Smoothed(NamedTuple):
    pairs: Floats  # (draw, row, earlier and present state)
    drawn: np.ndarray  # (draw, row): the place of one of these pairs


class ChainSmoother(Smoother):
    def smoothed(self, above: Floats | None, rng: np.random.Generator | None) -> Floats:
        """Return the means, the variances and a joint draw, each as (draw, row, variable)."""
        level, draws, rng = self._series, self._values.shape[1], rng or np.random.default_rng(0)
        assert isinstance(level, ChainLevel)
        names, slots = level.wanted.names, len(level.timeline.rows)
        figures = np.empty((3, draws, level.rows.n, len(names)))
        if not names:
            return figures
        occasion = level.new_occasion()
        chain, pairs = occasion.chain, occasion.pairs
        latents = [] if level.wanted.are_classes else [occasion.in_each_state(name) for name in names]
        in_states = [number for latent in latents for at in latent for number in (at.mean, at.variance, at.draw)]
        program = occasion.series_program([*pairs, *in_states])

        above = np.zeros((draws, level.parent_count, 0)) if above is None else above
        randoms = slots * len(program.row_inputs[RowInput.GATHERED])
        call = program.call(
            Task.VALUES,
            self.plans[0],
            level.addresses(above.shape[2])[0],
            reported=program.outputs,
            row_addresses=above[0].size + np.arange(randoms).reshape(slots, -1) if randoms else None,
            by_slot=True,
        )
        parameters = program.at(self._values)
        for some in in_chunks(np.arange(draws), slots * (1 + len(program.outputs))):
            written = np.zeros((len(some), slots, 1 + len(program.outputs)))
            state = np.hstack([above[some].reshape(len(some), -1), rng.normal(size=(len(some), randoms + 1))])
            call.run(parameters[some], state, written)
            smoothed = self._backwards(np.ascontiguousarray(written[..., 1 : 1 + len(pairs)]), chain, rng)
            if latents:
                figures[:, some] = _mixed(smoothed, written[:, level.timeline.slots, 1 + len(pairs) :], len(names))
            else:
                figures[:, some] = _of_classes(smoothed, chain, names, level.timeline.occasions == 0)
        return figures

    def _backwards(self, pairs: Floats, chain: Chain, rng: np.random.Generator) -> _Smoothed:
        timeline = self._series.timeline
        sizes = np.array([len(chain.states), *timeline.lengths], dtype=np.int32)
        drawn, of_last = rng.random(pairs.shape[:2]), rng.random((len(pairs), len(timeline.lengths)))
        call_for_each_draw(smooth_chains, pairs, NOTHING, sizes, of_last, drawn, NOTHING)
        return _Smoothed(pairs[:, timeline.slots], drawn[:, timeline.slots].astype(np.intp))


def _of_classes(smoothed: _Smoothed, chain: Chain, names: Sequence[str], is_first: np.ndarray) -> Floats:
    """A first occasion has no earlier class."""
    in_pairs = [
        {*zip(chain.earlier_scope, earlier, strict=True), *zip(chain.scope, present, strict=True)}
        for earlier in chain.states
        for present in chain.states
    ]
    wanted = [set(classes_in(name)) for name in names]
    indicators = np.array([[classes <= pair for classes in wanted] for pair in in_pairs], dtype=float)
    probabilities = smoothed.pairs @ indicators
    figures = np.array([probabilities, probabilities * (1 - probabilities), indicators[smoothed.drawn]])
    has_lag = [not set(chain.scope).issuperset(dict(classes)) for classes in wanted]
    figures[:, :, np.outer(is_first, has_lag)] = np.nan
    return figures


def _mixed(smoothed: _Smoothed, in_states: Floats, variables: int) -> Floats:
    """`in_states` is (draw, row, number), with each variable's mean, variance and draw in each state."""
    means, variances, draws = np.moveaxis(in_states.reshape(*in_states.shape[:2], variables, -1, 3), 4, 0)
    states = means.shape[-1]
    weights = smoothed.pairs.reshape(*means.shape[:2], 1, states, states).sum(axis=3)
    mean = (weights * means).sum(axis=3)
    variance = (weights * (variances + np.square(means - mean[..., None]))).sum(axis=3)
    return np.array([mean, variance, np.take_along_axis(draws, smoothed.drawn[..., None, None] % states, 3)[..., 0]])


@kernel
def smooth_chains(pairs: Floats, _: Floats, sizes: Ints, of_last: Floats, drawn: Floats, _by_u: Floats) -> float:
    """Turn the (slot, earlier state, present state) F into P, and each slot's uniform number into a drawn pair.

    `sizes` has the number of states, and then each series' length. `of_last` has a uniform number for each series.
    """
    states, end = sizes[0], 0
    present, earlier, filtered = np.zeros(states), np.zeros(states), np.zeros(states)
    for series in range(len(sizes) - 1):
        start, end, state = end, end + sizes[1 + series], 0
        for slot in range(end - 1, start - 1, -1):
            joint, total = pairs[slot * states * states :], 0.0
            for k in range(states):
                filtered[k] = 0.0
                for j in range(states):
                    filtered[k] += joint[j * states + k]
                total += filtered[k]
            if slot == end - 1:
                state = _drawn_place(filtered, 1, states, of_last[series] * total)
            for k in range(states):
                present[k], earlier[k] = filtered[k] / total if slot == end - 1 else earlier[k], 0.0
            before = _drawn_place(joint[state:], states, states, drawn[slot] * filtered[state])
            drawn[slot], state = before * states + state, before
            for k in range(states):
                for j in range(states if filtered[k] > 0 else 0):
                    joint[j * states + k] *= present[k] / filtered[k]
                    earlier[j] += joint[j * states + k]
    return 0.0


@leaf
def _drawn_place(weights: Floats, stride: int, count: int, quantile: float) -> int:
    """Return the place at which the sum of the weights first exceeds the quantile."""
    for place in range(count - 1):
        quantile -= weights[place * stride]
        if quantile < 0:
            return place
    return count - 1
