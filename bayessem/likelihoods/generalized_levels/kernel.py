"""Samples each cluster's effects, and hands them to the kernel of the cases as offsets of their linear predictors.

A matrix, shared by a class of clusters, turns a cluster's features and its auxiliary coordinates into its effects,
followed by values that are standard normal under the model of level 2. The arguments are laid out in `effects.py`.
"""

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.calls import call_at
from bayessem.kernels.jit import Ints, clear, inlined, kernel, leaf
from bayessem.kernels.lanes import load1, load8, store

HEADER = 9


@kernel
def clustered(moments: Floats, gradient: Floats, sizes: Ints, data: Floats, u: Floats, by_u: Floats) -> float:
    clusters, features, sampled, effects, rows, pairs, shared, predictors, length = sizes[:HEADER]
    classes, pair_table = sizes[HEADER:], sizes[HEADER + clusters :]
    codes, multipliers = pair_table[2 * pairs :], data[1 + clusters * features :]
    matrices, matrix_size = shared + pairs, 1 + rows * (features + sampled)
    outputs, by_outputs, total = np.empty((clusters, rows)), np.empty((clusters, rows)), 0.0
    for j in range(clusters):
        matrix = moments[matrices + classes[j] * matrix_size :]
        own = data[1 + j * features :][:features], u[j * sampled :][:sampled]
        for i in range(rows):
            line = matrix[1 + i * (features + sampled) :]
            outputs[j, i] = value = _dot(line, own[0]) + _dot(line[features:], own[1])
            by_outputs[j, i] = 0.0 if i < effects else -value
            total += 0.5 * value * by_outputs[j, i]
        total += matrix[0]

    inner, by_inner = np.empty(shared + predictors * length), np.empty(shared + predictors * length)
    spread, by_spread = np.empty((effects, length)), np.empty((effects, length))
    clear(inner[shared:])
    clear(by_inner[:shared])
    for k in range(shared):
        inner[k] = moments[k]
    for k in range(effects):
        clear(by_spread[k])
        for case in range(length):
            spread[k, case] = outputs[np.uint64(codes[case]), k] * load1(multipliers, k * length + case)
    for k in range(pairs):
        _add(inner[shared + pair_table[2 * k] * length :], moments[shared + k], spread[pair_table[2 * k + 1]])
    first = clusters * sampled
    inner_sizes, inner_data = codes[length:], multipliers[effects * length :]
    total += call_at(np.uint64(data[0]), inner, by_inner, inner_sizes, inner_data, u[first:], by_u[first:])

    for k in range(shared):
        gradient[k] += by_inner[k]
    for k in range(pairs):
        by_offsets, effect = by_inner[shared + pair_table[2 * k] * length :], pair_table[2 * k + 1]
        gradient[shared + k] += _dot(by_offsets, spread[effect])
        _add(by_spread[effect], moments[shared + k], by_offsets[:length])
    for k in range(effects):
        for case in range(length):
            by_outputs[np.uint64(codes[case]), k] += by_spread[k, case] * load1(multipliers, k * length + case)
    for j in range(clusters):
        at, by_own = matrices + classes[j] * matrix_size, by_u[j * sampled :][:sampled]
        gradient[at] += 1.0
        clear(by_own)
        for i in range(rows):
            start = at + 1 + i * (features + sampled)
            _add(gradient[start:], by_outputs[j, i], data[1 + j * features :][:features])
            _add(gradient[start + features :], by_outputs[j, i], u[j * sampled :][:sampled])
            _add(by_own, by_outputs[j, i], moments[start + features :][:sampled])
    return total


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
