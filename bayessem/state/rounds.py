"""Sampling on, round after round, until the draws converge."""

import logging
from collections.abc import Callable
from dataclasses import replace

from bayessem.posterior.draws import Convergence, Posterior
from bayessem.sampling.sampler import Run, Sampler

STUCK_R_HAT = 1.1


def best_round(
    sampler: Sampler,
    posterior_of: Callable[[Run], Posterior],
    is_enough: Callable[[Convergence], bool] = lambda convergence: convergence.converged,
) -> Posterior:
    """Sample until a round is enough or the sampler can do no better, and return the best round."""
    best: Posterior | None = None
    rounds = 0
    while True:
        rounds += 1
        # A copy computes its diagnostics anew, so a round is numbered before they are first asked for.
        last = _after(rounds, posterior_of(sampler.run()))
        convergence = last.convergence
        logging.getLogger(__name__).debug("%s", convergence)
        if best is None or convergence.badness < best.convergence.badness:
            best = last
        is_stuck = convergence.r_hat > STUCK_R_HAT
        if is_enough(convergence) or not sampler.improve(convergence.shortfall, convergence.diverged, is_stuck):
            return last if best is last else _after(rounds, best)


def _after(rounds: int, posterior: Posterior) -> Posterior:
    return replace(posterior, sampler=posterior.sampler and replace(posterior.sampler, rounds=rounds))
