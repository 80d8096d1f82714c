"""Processes in continuous time, in any arithmetic (Oud and Jansen 2000).

With the drift F and the diffusion D, the processes follow ds = F s dt + dW, where Cov(dW) = D dt. So after a time t,

    s(t) = A(t) s(0) + w,        A(t) = exp(F t),        Cov(w) = W(t) = ∫ A(u) D A(u)' du  from 0 to t.

If F is diagonal, W_ij(t) = D_ij (A_ii(t) A_jj(t) - 1) / (F_ii + F_jj). Otherwise both come from their Taylor series at
the short time h = t / 2^n,

    A(h) - I = Σ F^k h^k / k!,        W(h) = Σ L^(k - 1)(D) h^k / k!,        L(X) = F X + X F',

and then from n doublings (Van Loan 1978). These keep E = A - I, so that no digits are lost where A is near I:

    E(2h) = 2 E(h) + E(h)²,        W(2h) = W(h) + A(h) W(h) A(h)'.

The relative error is under 1e-9 while h times the largest modulus of F's eigenvalues is under `LONGEST_STEP`.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from bayessem.spec.description.functions import functions_for
from bayessem.spec.traversal.recursion import Recursion
from bayessem.spec.traversal.square_matrices import (
    Matrix,
    diagonal_matrix,
    is_zero,
    matrix_sum,
    product,
    scaled,
    symmetric_product,
    transposed,
)

TERMS, LONGEST_STEP = 10, 0.25
AMPLE_DOUBLINGS = 30  # more than are needed cost time, and no accuracy


class Processes(NamedTuple):
    """The rows and columns are in the order of the block's `processes`."""

    drift: Matrix  # F
    diffusion: Matrix  # D

    def after(self, interval: Any, doublings: int = AMPLE_DOUBLINGS) -> tuple[Matrix, Matrix]:
        """Return A and W. The interval may differ by row, as an array or a value on a tape."""
        if all(is_zero(rate) for i, line in enumerate(self.drift) for j, rate in enumerate(line) if i != j):
            return self._separately(interval)
        identity = diagonal_matrix([1.0] * len(self.drift))
        excess, noise = self._by_series(interval * 0.5**doublings)
        for _ in range(doublings):
            carry = matrix_sum(identity, excess)
            noise = matrix_sum(noise, symmetric_product(product(carry, noise), carry))
            excess = matrix_sum(excess, product(excess, carry))
        return matrix_sum(identity, excess), noise

    def _separately(self, interval: Any) -> tuple[Matrix, Matrix]:
        rates = [line[i] for i, line in enumerate(self.drift)]
        decays = [functions_for(exponent)["exp"](exponent) for exponent in (rate * interval for rate in rates)]

        def noise(i: int, j: int) -> Any:
            entry = self.diffusion[i][j]
            return 0.0 if is_zero(entry) else (decays[i] * decays[j] - 1) * (entry / (rates[i] + rates[j]))

        places = range(len(rates))
        return diagonal_matrix(decays), [[noise(max(i, j), min(i, j)) for j in places] for i in places]

    def _by_series(self, step: Any) -> tuple[Matrix, Matrix]:
        """Return E and W. The coefficients do not depend on the step, so a tape computes them once for all rows."""
        of_excess, of_noise, power = self.drift, self.diffusion, step
        excess, noise = scaled(of_excess, power), scaled(of_noise, power)
        for k in range(2, TERMS + 1):
            moved = product(self.drift, of_noise)
            of_noise = scaled(matrix_sum(moved, transposed(moved)), 1 / k)
            of_excess, power = scaled(product(self.drift, of_excess), 1 / k), power * step
            excess, noise = matrix_sum(excess, scaled(of_excess, power)), matrix_sum(noise, scaled(of_noise, power))
        return excess, noise


def exponential(drift: Matrix, interval: Any, doublings: int = AMPLE_DOUBLINGS) -> Matrix:
    """Return A alone."""
    return Processes(drift, diagonal_matrix([0.0] * len(drift))).after(interval, doublings)[0]


def doublings_for(rate: float, interval: float) -> int:
    """Return how many keep the stated accuracy, for eigenvalues and intervals up to these sizes."""
    return math.ceil(math.log2(max(rate * interval / LONGEST_STEP, 1.0)))


def processes_of(recursion: Recursion, values: Any, above: Mapping[str, Any]) -> Processes:
    """`above` holds what the person hands down, of which the random drifts and log diffusions matter."""
    return Processes(recursion.drift(values, above), recursion.diffusion(values, above))
