"""The probit log-likelihood for any covariance matrix, with one sampled coordinate for each answer.

The variables are taken in turn, each given those before it. An answer adds the log of its category's probability,
and its coordinate picks a point within that category (the GHK construction). Averaged over the coordinates this is the
exact likelihood, and they are nearly independent of the parameters, so they slow the sampler little.
"""

import math

import numpy as np

from bayessem.inference.kernels.common import Floats, Ints, add_scaled, clear, dot, kernel, leaf
from bayessem.inference.kernels.probit import masses, upper_quantile

_FAR = 1e3


@leaf
def _draw(noise: float, low: float, high: float, slopes: Floats, is_last: bool) -> tuple[float, float]:
    """Return the interval's mass and the point in it. `slopes` gets their derivatives in the ends and the noise."""
    low_mass, low_rest, low_density = masses(low)
    high_mass, high_rest, high_density = masses(high)
    mass = high_mass - low_mass if high < 0 else low_rest - high_rest
    slopes[0], slopes[1] = -low_density / mass, high_density / mass
    if is_last:
        slopes[2] = slopes[3] = slopes[4] = 0.0
        return mass, 0.0
    share, rest, noise_density = masses(noise)
    under, over = low_mass + share * mass, high_rest + rest * mass
    point, density = upper_quantile(min(under, over))
    slopes[2], slopes[3], slopes[4] = (
        rest * low_density / density,
        share * high_density / density,
        mass * noise_density / density,
    )
    return mass, point if over < under else -point


@kernel
def sequential(moments: Floats, gradient: Floats, sizes: Ints, data: Floats) -> float:
    """The arguments are laid out as `likelihoods.ordinal` describes."""
    p, n = sizes[0], sizes[2]
    return _sequential(moments, gradient, sizes, data, np.empty((2 * p + 1, n)), np.empty((p, n, 7)))


@leaf
def _sequential(moments: Floats, gradient: Floats, sizes: Ints, data: Floats, work: Floats, notes: Floats) -> float:
    p, q, n = sizes[0], sizes[1], sizes[2]
    cuts_at = p * (p + 1) // 2 + q * p
    noise_at = cuts_at
    for j in range(p):
        noise_at += sizes[3 + j]
    z, pulls, mean = work[:p], work[p : 2 * p], work[2 * p]
    total, product = 0.0, 1.0
    for j in range(p):
        line, cuts, values = j * (j + 1) // 2, sizes[3 + j], data[(q + j) * n :]
        clear(mean)
        clear(pulls[j])
        for k in range(q):
            add_scaled(mean, moments[p * (p + 1) // 2 + k * p + j], data[k * n :])
        for k in range(j):
            add_scaled(mean, moments[line + k], z[k])
        reciprocal, is_last = 1 / moments[line + j], j == p - 1
        for i in range(n):
            sampled = not is_last and (cuts > 0 or math.isnan(values[i]))
            noise = moments[noise_at] if sampled else 0.0
            noise_at += sampled
            total -= 0.5 * noise * noise
            if math.isnan(values[i]):
                z[j, i] = noise
            elif cuts == 0:
                z[j, i] = (values[i] - mean[i]) * reciprocal
                total -= 0.5 * z[j, i] ** 2
                product *= reciprocal
            else:
                answer = int(values[i])
                low = (moments[cuts_at + answer - 1] - mean[i]) * reciprocal if answer > 0 else -_FAR
                high = (moments[cuts_at + answer] - mean[i]) * reciprocal if answer < cuts else _FAR
                notes[j, i, 5], notes[j, i, 6] = low, high
                mass, z[j, i] = _draw(noise, low, high, notes[j, i], is_last)
                product *= mass
            if not 1e-50 < product < 1e50:
                total, product = total + math.log(product), 1.0
        cuts_at += cuts

    for j in range(p - 1, -1, -1):
        line, cuts, values = j * (j + 1) // 2, sizes[3 + j], data[(q + j) * n :]
        reciprocal, by_sd = 1 / moments[line + j], 0.0
        cuts_at -= cuts
        for i in range(n - 1, -1, -1):
            pull, note = pulls[j, i], notes[j, i]
            if j < p - 1 and (cuts > 0 or math.isnan(values[i])):
                noise_at -= 1
                gradient[noise_at] += (pull if math.isnan(values[i]) else pull * note[4]) - moments[noise_at]
            if math.isnan(values[i]):
                mean[i] = 0.0
            elif cuts == 0:
                mean[i] = (z[j, i] - pull) * reciprocal
                by_sd += mean[i] * z[j, i] - reciprocal
            else:
                answer = int(values[i])
                by_low, by_high = (note[0] + pull * note[2]) * reciprocal, (note[1] + pull * note[3]) * reciprocal
                gradient[cuts_at + max(answer - 1, 0)] += by_low
                gradient[cuts_at + min(answer, cuts - 1)] += by_high
                mean[i] = -(by_low + by_high)
                by_sd -= by_low * note[5] + by_high * note[6]
        gradient[line + j] += by_sd
        for k in range(q):
            gradient[p * (p + 1) // 2 + k * p + j] += dot(mean, data[k * n :])
        for k in range(j):
            gradient[line + k] += dot(mean, z[k])
            add_scaled(pulls[k], moments[line + k], mean)
    return total + math.log(product)
