"""A regression with two crossed random intercepts, both integrated out.

Let W, A and B be the variances of the rows, of the larger classification and of the smaller. Without B, the data fall
into independent strata: the deviations within the larger one's clusters, with the variance v = W, and the means of its
clusters of each size n, times √n, with v = W + n A. Stratum s has d[s] degrees of freedom, and the sums of products
S[s] of the columns (Z, X, y), where Z holds the smaller classification's dummies. With

    T = Σ S[s] / v[s],        K = I + B T[Z, Z],        r = T[Z, y] - T[Z, X] β,        g = K⁻¹ r,

the smaller one's effects have the posterior mean b = B g and the covariance B K⁻¹. With c = (-b, -β, 1),

    -2 log L = Σ d[s] log(2π v[s]) + log det K + c'T c + B g'g.

The derivatives are those of the expected log-density given the effects (Fisher's identity):

    by v[s]: (c'S[s] c + B tr(K⁻¹ S[s][Z, Z])) / 2v[s]² - d[s] / 2v[s],
    by B: (g'g - tr(K⁻¹ T[Z, Z])) / 2,        by β: (T c)[X].

The moments are (W, A, B, β). The data are each stratum's n and d, and then the lower triangle of each S, padded.
"""

import math
from typing import NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, leaf
from bayessem.kernels.jit import kernel as jitted
from bayessem.kernels.lanes import load1, load16, store, summed
from bayessem.kernels.layouts import read_record
from bayessem.kernels.matrices import dot, invert, padded, unpack

VARIANCES = 3  # W, A and B, which come before β
LANES = 16  # to a multiple of which each S is padded


class Header(NamedTuple):
    clusters: int  # of the smaller classification
    columns: int  # of (Z, X, y)
    strata: int
    triangle: int  # the padded length of each S


@jitted
def crossed_intercepts(moments: Floats, gradient: Floats, sizes: Ints, data: Floats, u: Floats, by_u: Floats) -> float:
    clusters, columns, strata, triangle = read_record(Header, sizes)
    within, larger, smaller = moments[0], moments[1], moments[2]
    width, narrow, scatters = padded(columns), padded(clusters), data[2 * strata :]
    packed, total, inverse = np.zeros(triangle), np.zeros(columns * width), np.zeros(clusters * narrow)
    contrast, sums, pulls = np.zeros(width), np.zeros(narrow), np.zeros(narrow)  # c, r and g

    deviance, precisions = 0.0, np.empty(strata)
    for s in range(strata):
        precisions[s] = 1 / (within + data[2 * s] * larger)
        deviance += data[2 * s + 1] * math.log(2 * math.pi / precisions[s])
    _weighted_sum(packed, precisions, scatters)
    unpack(total, packed, columns, width)
    for i in range(clusters):
        for j in range(clusters):
            inverse[i * narrow + j] = smaller * total[i * width + j]
        inverse[i * narrow + i] += 1.0
    deviance += invert(inverse, clusters, narrow)

    for j in range(clusters, columns - 1):
        contrast[j] = -moments[VARIANCES + j - clusters]
    contrast[columns - 1] = 1.0
    for i in range(clusters):
        sums[i] = dot(contrast, total, i * width, width)
    for i in range(clusters):
        pulls[i] = dot(sums, inverse, i * narrow, narrow)
        contrast[i] = -smaller * pulls[i]
        deviance += smaller * pulls[i] * pulls[i]
        gradient[2] += (pulls[i] * pulls[i] - dot(inverse[i * narrow :], total, i * width, narrow)) / 2
    for i in range(columns):
        product = dot(contrast, total, i * width, width)
        deviance += contrast[i] * product
        if clusters <= i < columns - 1:
            gradient[VARIANCES + i - clusters] += product

    _second_moments(packed, contrast, inverse, smaller, clusters, columns)
    for s in range(strata):
        squares = _long_dot(packed, scatters, s * triangle)
        by_variance = (squares * precisions[s] - data[2 * s + 1]) * precisions[s] / 2
        gradient[0] += by_variance
        gradient[1] += by_variance * data[2 * s]
    return -deviance / 2


@leaf
def _weighted_sum(total: Floats, weights: Floats, rows: Floats) -> None:
    for at in range(0, len(total), LANES):
        lanes = weights[0] * load16(rows, at)
        for s in range(1, len(weights)):
            lanes += load1(weights, s) * load16(rows, s * len(total) + at)
        store(total, at, lanes)


@leaf
def _long_dot(vector: Floats, rows: Floats, start: int) -> float:
    lanes = load16(vector, 0) * load16(rows, start)
    for at in range(LANES, len(vector), LANES):
        lanes += load16(vector, at) * load16(rows, start + at)
    return summed(lanes)


@leaf
def _second_moments(
    packed: Floats, contrast: Floats, inverse: Floats, variance: float, clusters: int, columns: int
) -> None:
    """Fill in the lower triangle of c c' + B K⁻¹. Its entries off the diagonal count twice."""
    at, narrow = 0, padded(clusters)
    for i in range(columns):
        for j in range(i + 1):
            moment = contrast[i] * contrast[j]
            if i < clusters:
                moment += variance * inverse[i * narrow + j]
            packed[at + j] = 2 * moment if j < i else moment
        at += i + 1
