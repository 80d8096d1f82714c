"""The rules of integration, measured before there are any draws."""

from collections.abc import Sequence

import numpy as np

from bayessem.kernels.parts import Part
from bayessem.likelihoods.quadrature.parts import PROBES, Measurement
from bayessem.sampling.target import Density, Whitening

PROBE_WIDTH = 1.3  # in the normal approximation's SDs, as the rules fail in a posterior's long tail


def measured_around(density: Density, mode: Whitening, parts: Sequence[Part]) -> Measurement:
    """Measure the parts' rules on draws from a mode's normal approximation."""
    normal = np.random.default_rng(0).normal(scale=PROBE_WIDTH, size=(PROBES, density.size))
    return Measurement.at(density.spec.table, parts, density.values.run(mode.at(normal).T))
