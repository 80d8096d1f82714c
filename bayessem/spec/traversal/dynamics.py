"""How one occasion leads to the next, in any arithmetic.

The state s holds a block's lags. Each is an earlier value less its mean, so the state has the mean 0, and

    s[t + 1] = A s[t] + G e[t],        Q = G Cov(e) G',

where e holds the occasion's independent innovations. A and G come from one traversal of the block with symbols for s
and e. A series that started n steps ago has the covariance

    P(n) = Σ A^k Q A^k'  for k < n,        and so  P(2n) = P(n) + A^n P(n) A^n'.

With fixed coefficients n is so large that P is the stationary covariance, and it overflows if A is unstable. Random
coefficients are normal, so some person's A is unstable in every draw. Those series start 32 steps back.

In continuous time a step is any interval, by default the median one. G is then 0, and Q is the W of `diffusion.py`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from bayessem.spec.description.functions import functions_for
from bayessem.spec.traversal.diffusion import processes_of
from bayessem.spec.traversal.polynomials import ONE, Polynomial
from bayessem.spec.traversal.recursion import Recursion, Step
from bayessem.spec.traversal.square_matrices import Matrix, matrix_sum, product, symmetric_product

__all__ = [
    "Matrix",
    "Transition",
    "first_covariance",
    "linear_forms",
    "matrix_sum",
    "product",
    "scale_of",
    "symmetric_product",
    "transition_of",
]

DOUBLINGS, DOUBLINGS_IF_RANDOM = 16, 5


class Transition(NamedTuple):
    carry: Matrix  # A
    shocks: Matrix  # G
    variances: dict[str, Any]  # of the innovations, by their variables
    diffused: Matrix | None = None  # W

    @property
    def noise(self) -> Matrix:
        """Q."""
        variances = [*self.variances.values()]
        weighted = [[weight * variance for weight, variance in zip(row, variances, strict=True)] for row in self.shocks]
        return self.diffused or symmetric_product(weighted, self.shocks)


def linear_forms(
    recursion: Recursion, values: Any, above: Mapping[str, Any], covariates: Mapping[str, Any]
) -> tuple[dict[str, Polynomial], dict[str, Any]]:
    """Return an occasion's variables with symbols for s and e, and the variances of e. An absent covariate is 0."""
    variances: dict[str, Any] = {}

    def settle(step: Step) -> tuple[Polynomial, Polynomial]:
        if step.variance is None:
            return step.mean, Polynomial()
        variances[step.name], innovation = step.variance, Polynomial.of(step.name)
        return step.mean + (step.shared + innovation) * scale_of(step), innovation

    inputs = {name: ONE * covariates.get(name, 0) for name in recursion.table.blocks[recursion.number].covariates}
    inputs |= {lag.name: Polynomial.of(lag.name) for lag in recursion.lags}
    return recursion.run(values, inputs, ONE, settle, _as_forms(above)), variances


def _as_forms(above: Mapping[str, Any]) -> dict[str, Polynomial]:
    return {name: ONE * value for name, value in above.items()}


def transition_of(recursion: Recursion, values: Any, above: Mapping[str, Any], interval: Any = None) -> Transition:
    """`above` holds what the person hands down, of which the random slopes and variances matter."""
    state = [lag.name for lag in recursion.lags]
    known, variances = linear_forms(recursion, values, above, {})
    following = recursion.next_state(values, known, ONE, _as_forms(above))
    shocks = _weights(following, [*variances])
    if not recursion.table.blocks[recursion.number].processes:
        return Transition(_weights(following, state), shocks, variances)
    processes = processes_of(recursion, values, above)
    carry, diffused = processes.after(recursion.table.time_step if interval is None else interval)
    return Transition(carry, shocks, variances, diffused)


def scale_of(step: Step) -> Any:
    """Return what multiplies a residual, in a traversal with symbols on which its SD does not depend."""
    if step.log_sd is None:
        return 1.0
    return functions_for(step.log_sd.constant)["exp"](step.log_sd.constant)


def _weights(forms: Sequence[Polynomial], symbols: Sequence[str]) -> Matrix:
    return [[form.terms.get((symbol,), 0.0) for symbol in symbols] for form in forms]


def first_covariance(recursion: Recursion, transition: Transition) -> Matrix:
    """Return the covariance of the state at a series' first occasion."""
    power, covariance = transition.carry, transition.noise
    for _ in range(DOUBLINGS_IF_RANDOM if recursion.has_random_dynamics else DOUBLINGS):
        covariance = matrix_sum(covariance, symmetric_product(product(power, covariance), power))
        power = product(power, power)
    return covariance
