"""The MAP optimizer: from a point to the nearest mode, and the whitening that the Hessian there gives.

L-BFGS finds the mode. With H the negative Hessian there, by differences of the gradient, the whitening is W = H^(-1/2).
The Laplace approximation then gives the mode the mass p(mode) |det W|, up to a constant.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from bayessem.common.arrays import Floats
from bayessem.sampling.target import Density, Target, Whitening, as_it_is

STEP = 1e-3  # of a finite difference, in whitened units
WIDEST = 2.5  # the default priors' SD in the coordinates' units, which bounds a direction with no curvature
MAX_OPTIMIZATIONS = 8
RECENT_STEPS, LEAST_GAIN = 4, 0.05
PATIENCE = 15  # a run may still gain so many times what its recent steps did


@dataclass(frozen=True, slots=True)
class Mode:
    whitening: Whitening
    log_density: float

    @property
    def log_mass(self) -> float:
        return self.log_density + self.whitening.log_volume


class MapOptimizer:
    """Maximizes a density over the parameters, with the auxiliary coordinates held fixed.

    A signed SD gets the Jacobian that its logarithm would have. That keeps the mode off zero, where little mass lies.
    """

    def __init__(self, density: Density, auxiliary: Floats, n: int) -> None:
        self.density, self._auxiliary = density, auxiliary
        self._signed = np.flatnonzero(
            [row in density.parameterization.signed and not density.flat for row in density.spec.table.independent]
        )
        self._first_scaling = np.eye(density.size) / np.sqrt(n)
        self._unwhitened = as_it_is(density)

    def _evaluate(self, target: Target[Density], z: Floats) -> tuple[Floats, Floats]:
        points = np.hstack([z, np.tile(self._auxiliary, (len(z), 1))]) if len(self._auxiliary) else z
        log_densities, gradients = target.evaluate(points)
        if not len(self._signed):
            return log_densities, gradients[:, : z.shape[1]]
        whitening = target.whitenings[0]
        scaling = whitening.scaling[:, self._signed]
        sds = whitening.centre[self._signed] + z @ scaling
        return log_densities + np.log(np.abs(sds)).sum(axis=1), gradients[:, : z.shape[1]] + (1 / sds) @ scaling.T

    def log_density(self, point: Floats) -> float:
        (log_density,), _ = self._evaluate(self._unwhitened, point[None])
        return float(log_density) if np.isfinite(log_density) else -np.inf

    def maximize(self, point: Floats, scaling: Floats | None = None, goal: float | None = None) -> Mode:
        """Return the point that one run of L-BFGS reaches. `scaling` preconditions it, and is returned unchanged.

        With a `goal`, the run ends once its pace is too slow to reach that log-density, or to gain anything more.
        """
        whitening = Whitening(point, self._first_scaling if scaling is None else scaling)
        target, at_start = Target(self.density, [whitening]), self.log_density(point)

        def objective(z: Floats) -> tuple[float, Floats]:
            (log_density,), (gradient,) = self._evaluate(target, z[None])
            # A finite value outside the support lets the line search step back.
            return (at_start - log_density, -gradient) if np.isfinite(log_density) else (10.0, 0 * z)

        heights: list[float] = []

        def stop_if_slow(intermediate_result: OptimizeResult) -> None:  # SciPy goes by this argument's name
            heights.append(at_start - intermediate_result.fun)
            if goal is not None and len(heights) > RECENT_STEPS:
                gain = heights[-1] - heights[-1 - RECENT_STEPS]
                if gain < LEAST_GAIN or heights[-1] + PATIENCE * gain < goal:
                    raise StopIteration

        options, origin = {"maxiter": 300, "gtol": 3e-3, "ftol": 0.0}, np.zeros(len(point))
        result = minimize(objective, origin, jac=True, method="L-BFGS-B", options=options, callback=stop_if_slow)
        return Mode(Whitening(whitening.at(result.x), whitening.scaling), at_start - float(result.fun))

    def refine(self, mode: Mode) -> Mode:
        """Whiten by the Hessian and optimize again, until a Newton step would gain next to nothing."""
        for _ in range(MAX_OPTIMIZATIONS):
            whitening, gain = self._whiten(mode.whitening)
            if gain < 0.05:
                break
            mode = self.maximize(whitening.centre, whitening.scaling)
        return Mode(Whitening(mode.whitening.centre, whitening.scaling), mode.log_density)

    def _whiten(self, whitening: Whitening) -> tuple[Whitening, float]:
        """Return the whitening by the Hessian at this one's centre, and the gain that a Newton step promises."""
        size = len(whitening.centre)
        log_densities, gradients = self._evaluate(
            Target(self.density, [whitening]), np.vstack([np.zeros(size), STEP * np.eye(size)])
        )
        curvature = np.where(np.isfinite(log_densities[1:, None]), (gradients[0] - gradients[1:]) / STEP, np.eye(size))
        eigenvalues, eigenvectors = np.linalg.eigh((curvature + curvature.T) / 2)
        lengths = np.linalg.norm(eigenvectors.T @ whitening.scaling, axis=1)
        eigenvalues = np.maximum(np.abs(eigenvalues), (lengths / WIDEST) ** 2)
        inner = eigenvectors / np.sqrt(eigenvalues) @ eigenvectors.T
        return Whitening(whitening.centre, inner @ whitening.scaling), float(np.sum((inner @ gradients[0]) ** 2) / 2)
