"""The probit log-likelihood of items that each load on one of at most two factors, by quadrature.

A pattern's probability is a' W b, where a and b hold the probabilities of each factor's answers along a grid, and W
holds the grid's weights. The trapezoid rule errs by about 2 exp(-2 pi^2 s^2 / h^2) on a peak with SD s, so the spacing
h follows a lower bound on s.
"""

import math

import numpy as np

from bayessem.inference.kernels.common import Floats, Ints, add_product, add_scaled, clear, kernel, leaf
from bayessem.inference.kernels.probit import masses

REACH = 6.0
SPACING = 1.15  # h / s, for an error under 1e-6
MOST_NODES = 256


@leaf
def _answers(table: Floats, below: Floats, above: Floats, items: Floats, cuts: Ints, nodes: Floats) -> None:
    """Fill a line for each category of each item: its probability, and the densities at its two ends."""
    count, line, at = len(nodes), 0, 0
    for item in range(len(cuts)):
        for g in range(count):
            low, low_rest, low_density = 0.0, 1.0, 0.0
            for k in range(cuts[item] + 1):
                edge = items[at + 1 + k] - items[at] * nodes[g] if k < cuts[item] else math.inf
                high, high_rest, density = masses(edge)
                cell = (line + k) * count + g
                table[cell] = max(high - low if high < 0.5 else low_rest - high_rest, 1e-200)
                below[cell], above[cell] = low_density, density
                low, low_rest, low_density = high, high_rest, density
        line, at = line + cuts[item] + 1, at + cuts[item] + 1


@leaf
def _weights(weights: Floats, slopes: Floats, rho: float, nodes: Floats) -> None:
    """Fill W, second factor first, and its derivative. Each conditional sums to 1, which holds up as rho nears 1."""
    count, rest = len(nodes), 1 - rho * rho
    scale = (nodes[1] - nodes[0]) / math.sqrt(2 * math.pi)
    for i in range(count):
        nearest, total, mean = math.inf, 0.0, 0.0
        for j in range(count):
            nearest = min(nearest, (nodes[j] - rho * nodes[i]) ** 2)
        for j in range(count):
            gap, cell = nodes[j] - rho * nodes[i], j * count + i
            weights[cell] = math.exp(max((nearest - gap * gap) / (2 * rest), -100.0))
            slopes[cell] = gap * (nodes[i] - rho * gap / rest) / rest
            total, mean = total + weights[cell], mean + weights[cell] * slopes[cell]
        factor = scale * math.exp(-0.5 * nodes[i] ** 2) / total
        for j in range(count):
            weights[j * count + i] *= factor
            slopes[j * count + i] = weights[j * count + i] * (slopes[j * count + i] - mean / total)


@leaf
def _products(result: Floats, table: Floats, lines: Ints, patterns: int, items: int, count: int) -> None:
    for s in range(patterns):
        product = result[s * count : (s + 1) * count]
        for g in range(count):
            product[g] = 1.0
        for line in lines[s * items : (s + 1) * items]:
            if line >= 0:
                factor = table[line * count :]
                for g in range(count):
                    product[g] *= factor[g]


@leaf
def _share_out(
    expected: Floats, products: Floats, pulls: Floats, lines: Ints, patterns: int, items: int, count: int
) -> None:
    """Add each pattern's posterior counts along the grid to the categories that it chose."""
    for g in range(patterns * count):
        pulls[g] *= products[g]
    for s in range(patterns):
        for line in lines[s * items : (s + 1) * items]:
            if line >= 0:
                add_scaled(expected[line * count : (line + 1) * count], 1.0, pulls[s * count :])


@kernel
def grid(moments: Floats, gradient: Floats, sizes: Ints, data: Floats) -> float:
    """The arguments are laid out as `likelihoods.ordinal` describes."""
    rho, items_a, items_b, count_a, count_b, patterns = moments[0], sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]
    cuts = sizes[5 : 5 + items_a + items_b]
    lines_a = sizes[5 + len(cuts) :]
    lines_b = lines_a[count_a * items_a :]
    pairs = lines_b[count_b * items_b :]
    sharp_a, sharp_b, lines = 0.0, 0.0, 0
    for item in range(len(cuts)):
        square = moments[1 + lines] ** 2
        sharp_a, sharp_b = (sharp_a + square, sharp_b) if item < items_a else (sharp_a, sharp_b + square)
        lines += cuts[item] + 1
    needed = 2 * REACH / SPACING * math.sqrt(max(sharp_a, sharp_b) + 1 / (1 - rho * rho))
    if not needed > 0:
        return math.nan
    count = 8 * int(min(needed / 8 + 1, MOST_NODES / 8))
    nodes, tables, squares = np.empty(count), np.empty((4, lines * count)), np.empty((3, count * count))
    side_a, side_b = np.empty((2, count_a * count)), np.empty((3, count_b * count))
    for g in range(count):
        nodes[g] = REACH * (2 * g / (count - 1) - 1)
    table, below, above, expected = tables[0], tables[1], tables[2], tables[3]
    weights, by_rho, spare = squares[0], squares[1], squares[2]
    a, pull_a, b, mixed, pull_mixed = side_a[0], side_a[1], side_b[0], side_b[1], side_b[2]
    for zeroed in (expected, spare, pull_a, mixed, pull_mixed):
        clear(zeroed)

    _answers(table, below, above, moments[1:], cuts, nodes)
    _weights(weights, by_rho, rho, nodes)
    _products(a, table, lines_a, count_a, items_a, count)
    _products(b, table, lines_b, count_b, items_b, count)
    add_product(mixed, b, weights, count_b, count, count, False)
    total = 0.0
    for s in range(patterns):
        i, j = pairs[2 * s] * count, pairs[2 * s + 1] * count
        left, right = a[i:], mixed[j:]
        even = odd = 0.0
        for g in range(0, count, 4):
            even += left[g] * right[g] + left[g + 2] * right[g + 2]
            odd += left[g + 1] * right[g + 1] + left[g + 3] * right[g + 3]
        total += data[s] * math.log(even + odd)
        add_scaled(pull_a[i : i + count], data[s] / (even + odd), right)
        add_scaled(pull_mixed[j : j + count], data[s] / (even + odd), left)

    add_product(spare, b, pull_mixed, count, count_b, count, True)
    for j in range(count):
        for i in range(count):
            gradient[0] += spare[j * count + i] * by_rho[j * count + i]
            by_rho[j * count + i] = weights[i * count + j]
    clear(mixed)
    add_product(mixed, pull_mixed, by_rho, count_b, count, count, False)
    _share_out(expected, a, pull_a, lines_a, count_a, items_a, count)
    _share_out(expected, b, mixed, lines_b, count_b, items_b, count)
    line = 0
    for item in range(len(cuts)):
        for k in range(cuts[item] + 1):
            for g in range(count):
                cell = (line + k) * count + g
                ratio = expected[cell] / table[cell]
                gradient[1 + line] -= ratio * (above[cell] - below[cell]) * nodes[g]
                gradient[1 + line + k] -= ratio * below[cell]
                gradient[1 + line + min(k + 1, cuts[item])] += ratio * above[cell]
        line += cuts[item] + 1
    return total
