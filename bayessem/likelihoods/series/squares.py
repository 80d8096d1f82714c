"""The sum of squares (1, x)' S (1, x) of residuals that are linear in some unknowns x, on a tape."""

from collections.abc import Sequence
from typing import Any

from bayessem.likelihoods.general.elimination import TINY, Factor
from bayessem.likelihoods.general.recorder import Recorder
from bayessem.likelihoods.series.linear_filter import Innovation
from bayessem.spec.traversal.polynomials import ONE, Polynomial
from bayessem.spec.traversal.square_matrices import Matrix, mirrored

ROUNDING = 1e-11  # is added to the diagonal of S, as a share of it, since the data may say nothing of some unknowns


def symmetric_inputs(recorder: Recorder, kind: str, size: int) -> Matrix:
    """The inputs are in the order of the lower triangle."""
    lower = [[recorder.input(kind) for _ in range(i + 1)] for i in range(size)]
    return mirrored(lower)


def summed_products(innovations: Sequence[Innovation], earlier: Matrix) -> list[Any]:
    """Add Σ r r' / v for each pair of columns to an earlier S, and return the lower triangle."""
    return [
        earlier[i][j] + sum(one.residuals[i] * one.precision * one.residuals[j] for one in innovations)
        for i in range(len(earlier))
        for j in range(i + 1)
    ]


def completed_squares(products: Matrix, unknowns: Sequence[Polynomial]) -> tuple[list[Factor], Any]:
    """Complete the square in one unknown after another. Return the weighted squares, and the constant that is left."""
    forms, squares, rest = [ONE, *unknowns], [], products
    for last in range(len(unknowns), 0, -1):
        precision = rest[last][last] + products[last][last] * ROUNDING + TINY
        weights = [entry / precision for entry in rest[last][:last]]
        terms = (form * weight for form, weight in zip(forms, weights, strict=False))
        squares.append(Factor(sum(terms, forms[last]), precision))
        rest = [[rest[i][j] - weights[max(i, j)] * rest[last][min(i, j)] for j in range(last)] for i in range(last)]
    return squares, rest[0][0]
