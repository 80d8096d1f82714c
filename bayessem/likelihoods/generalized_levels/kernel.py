"""Samples each cluster's effects, and hands them to the kernel of the cases as offsets of their linear predictors.

With a cluster's features x, its sampled coordinates u, and the matrix M and the constant c of its bin,

    (b, z) = M (x, u),        log-density = c - z'z / 2 + that of the cases given the effects b.

z is standard normal under the model of level 2, and c holds the Jacobian. `effects.py` makes M and c. A case's
predictor k gets the offset sum(w[k, j] * b[j] * m[j]), where m[j] is 1 for an intercept and the covariate for a slope.
"""

from typing import NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.calls import call_at
from bayessem.kernels.jit import Ints, clear, inlined, kernel, leaf
from bayessem.kernels.lanes import load1, load8, store
from bayessem.kernels.layouts import read_record, split


class Header(NamedTuple):
    """The moments are those of the cases' kernel, the weights w that are not zero, and each bin's c and M.

    The sizes go on with each cluster's bin, each weight's predictor, each weight's effect, and each case's cluster. The
    data are the address of the cases' kernel, x and m. Both end with the arrays of the cases' kernel.
    """

    clusters: int
    features: int
    coordinates: int  # of each cluster
    effects: int
    outputs: int  # b and z
    weights: int
    case_moments: int
    predictors: int
    cases: int  # padded as their kernel needs


@kernel
def clustered(moments: Floats, gradient: Floats, sizes: Ints, data: Floats, u: Floats, by_u: Floats) -> float:
    header = read_record(Header, sizes)
    clusters, cases, effects, shared = header.clusters, header.cases, header.effects, header.case_moments
    bins, sizes = split(sizes[len(header) :], clusters)
    weight_predictors, sizes = split(sizes, header.weights)
    weight_effects, sizes = split(sizes, header.weights)
    case_clusters, case_sizes = split(sizes, cases)
    case_kernel = np.uint64(data[0])
    features, data = split(data[1:], clusters * header.features)
    multipliers, case_data = split(data, effects * cases)
    cluster_u, case_u = split(u, clusters * header.coordinates)
    by_cluster_u, by_case_u = split(by_u, clusters * header.coordinates)
    weights, matrices = split(moments[shared:], header.weights)
    by_weights, by_matrices = split(gradient[shared:], header.weights)

    outputs, by_outputs = np.empty((clusters, header.outputs)), np.empty((clusters, header.outputs))
    total = _transform(header, matrices, bins, features, cluster_u, outputs, by_outputs)

    # The cases' kernel takes its own moments, and then each predictor's offsets.
    arguments, by_arguments = np.empty(shared + header.predictors * cases), np.empty(shared + header.predictors * cases)
    terms, by_terms = np.empty((effects, cases)), np.empty((effects, cases))  # b[j] * m[j]
    clear(arguments[shared:])
    clear(by_arguments[:shared])
    for k in range(shared):
        arguments[k] = moments[k]
    for j in range(effects):
        clear(by_terms[j])
        for case in range(cases):
            terms[j, case] = outputs[np.uint64(case_clusters[case]), j] * load1(multipliers, j * cases + case)
    for k in range(header.weights):
        _add(arguments[shared + weight_predictors[k] * cases :], weights[k], terms[weight_effects[k]])
    total += call_at(case_kernel, arguments, by_arguments, case_sizes, case_data, case_u, by_case_u)

    for k in range(shared):
        gradient[k] += by_arguments[k]
    for k in range(header.weights):
        by_offsets = by_arguments[shared + weight_predictors[k] * cases :][:cases]
        by_weights[k] += _dot(by_offsets, terms[weight_effects[k]])
        _add(by_terms[weight_effects[k]], weights[k], by_offsets)
    for j in range(effects):
        for case in range(cases):
            by_outputs[np.uint64(case_clusters[case]), j] += by_terms[j, case] * load1(multipliers, j * cases + case)
    _differentiate(header, matrices, by_matrices, bins, features, cluster_u, by_cluster_u, by_outputs)
    return total


@inlined
def _row_at(header: Header, bin_number: int, output: int) -> int:
    """Return where a row of a bin's M starts. The bin's c stands just before its first row."""
    columns = header.features + header.coordinates
    return int(bin_number * (1 + header.outputs * columns) + 1 + output * columns)


@leaf
def _transform(
    header: Header, matrices: Floats, bins: Ints, features: Floats, u: Floats, outputs: Floats, by_outputs: Floats
) -> float:
    """Fill in (b, z). Return the sum of c - z'z / 2, and fill in its gradient."""
    total = 0.0
    for cluster in range(header.clusters):
        x = features[cluster * header.features :][: header.features]
        coordinates = u[cluster * header.coordinates :][: header.coordinates]
        for i in range(header.outputs):
            row = matrices[_row_at(header, bins[cluster], i) :]
            outputs[cluster, i] = value = _dot(row, x) + _dot(row[header.features :], coordinates)
            by_outputs[cluster, i] = 0.0 if i < header.effects else -value
            total += 0.5 * value * by_outputs[cluster, i]
        total += matrices[_row_at(header, bins[cluster], 0) - 1]
    return total


@leaf
def _differentiate(
    header: Header,
    matrices: Floats,
    by_matrices: Floats,
    bins: Ints,
    features: Floats,
    u: Floats,
    by_u: Floats,
    by_outputs: Floats,
) -> None:
    """Pass the gradient in (b, z) back to M and u."""
    for cluster in range(header.clusters):
        x = features[cluster * header.features :][: header.features]
        coordinates = u[cluster * header.coordinates :][: header.coordinates]
        by_coordinates = by_u[cluster * header.coordinates :][: header.coordinates]
        by_matrices[_row_at(header, bins[cluster], 0) - 1] += 1.0
        clear(by_coordinates)
        for i in range(header.outputs):
            row, by_output = _row_at(header, bins[cluster], i), by_outputs[cluster, i]
            _add(by_matrices[row:], by_output, x)
            _add(by_matrices[row + header.features :], by_output, coordinates)
            _add(by_coordinates, by_output, matrices[row + header.features :][: header.coordinates])


@inlined
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for k in range(len(right)):
        total += load1(left, k) * load1(right, k)
    return total


@leaf
def _add(total: Floats, weight: float, other: Floats) -> None:
    whole = len(other) // 8 * 8
    for k in range(0, whole, 8):
        store(total, k, load8(total, k) + weight * load8(other, k))
    for k in range(whole, len(other)):
        store(total, k, load1(total, k) + weight * load1(other, k))
