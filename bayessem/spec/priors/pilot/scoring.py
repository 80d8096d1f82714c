"""Fisher scoring for the normal likelihood of each block's moments, under a weak ridge penalty.

In RAM form (McArdle and McDonald 1984) a block's variables have the covariance matrix T S T' and the mean T a, with
T = (I - A)^-1. With Sigma and mu their observed part, and C and m the data's moments from n cases, the objective is

    sum over blocks of n [log |Sigma| + tr(Sigma^-1 (C + (m - mu)(m - mu)'))]  +  PENALTY * |x - start|^2.

x holds every row of the table in standardized units. The intercepts are profiled out by least squares at each step.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.spec.description.table import Node, Table
from bayessem.spec.description.units import Moments

FEWEST_STEPS, MAX_STEPS = 5, 40
WORK = 3e10  # the operations in all steps
PENALTY = 0.25  # the precision of a standardized parameter around its start
JITTER = 1e-9
HALVINGS = 12  # of a step that does not lower the objective


def is_affordable(table: Table) -> bool:
    return FEWEST_STEPS * len(table.independent) ** 3 <= WORK


class Derivatives(NamedTuple):
    """With respect to a block's paths, variances and covariances."""

    score: Floats
    information: Floats
    effects_on_means: Floats  # (observed variable, row), whitened


class RamBlock:
    """One block in standardized units. Its covariates count as observed variables whose moments are fixed."""

    def __init__(self, table: Table, number: int, data: Moments, units: Mapping[Node, float]) -> None:
        block = table.blocks[number]
        self.nodes = [Node(number, name) for name in (*data.names, *block.latents)]
        self.units = np.array([units[node] for node in self.nodes])
        self.n = data.n
        self.observed = slice(len(data.names))
        self.covariates = slice(len(block.observed), len(data.names))
        observed_units = self.units[self.observed]
        self.jitter = JITTER * np.eye(len(data.names))
        self.data_mean = data.mean / observed_units
        self.data_cov = data.cov / np.outer(observed_units, observed_units) + self.jitter

        place = {node.name: k for k, node in enumerate(self.nodes)}
        parameters = {
            row: p for row, p in enumerate(table.parameters) if p.block == number and (p.is_path or p.op == "~~")
        }
        self.rows = np.array(list(parameters), dtype=int)
        self.targets = np.array([place[p.target.name] for p in parameters.values()], dtype=int)
        self.sources = np.array([place[p.source.name] for p in parameters.values()], dtype=int)
        self.is_path = np.array([p.is_path for p in parameters.values()], dtype=bool)
        self.with_intercept = [k for k, node in enumerate(self.nodes) if node in table.intercept_rows]
        self.intercept_rows = [table.intercept_rows[self.nodes[k]] for k in self.with_intercept]
        self.mean_weight = 1.0 if self.intercept_rows else 0.0

    def set_covariances(self, x: Floats) -> None:
        paths, self.residual_cov = np.zeros((2, len(self.nodes), len(self.nodes)))
        np.add.at(paths, (self.targets[self.is_path], self.sources[self.is_path]), x[self.rows[self.is_path]])
        i, j = self.targets[~self.is_path], self.sources[~self.is_path]
        self.residual_cov[i, j] = self.residual_cov[j, i] = x[self.rows[~self.is_path]]
        self.residual_cov[self.covariates, self.covariates] = self.data_cov[self.covariates, self.covariates]
        self.totals = np.linalg.inv(np.eye(len(paths)) - paths)
        self.implied_cov = self.totals @ self.residual_cov @ self.totals.T
        self.whitener = np.linalg.inv(np.linalg.cholesky(self.implied_cov[self.observed, self.observed] + self.jitter))
        self.whitened_totals = self.whitener @ self.totals[self.observed]

    def set_means(self, x: Floats) -> None:
        inputs = np.zeros(len(self.nodes))
        inputs[self.covariates] = self.data_mean[self.covariates]
        inputs[self.with_intercept] = x[self.intercept_rows]
        self.means = self.totals @ inputs
        self.mean_residual = self.whitener @ (self.data_mean - self.means[self.observed]) * self.mean_weight
        whitened_cov = self.whitener @ self.data_cov @ self.whitener.T
        self.scatter = whitened_cov + np.outer(self.mean_residual, self.mean_residual)

    @property
    def deviance(self) -> float:
        return float(self.n * (np.trace(self.scatter) - 2 * np.log(np.diag(self.whitener)).sum()))

    def derivatives(self) -> Derivatives:
        """Each row moves the whitened covariance matrix by u v' + v u', for its columns of u and v."""
        i, j = self.targets, self.sources
        whitened_cov = self.whitener @ self.implied_cov[self.observed]
        u = self.whitened_totals[:, i]
        v = np.where(self.is_path, whitened_cov[:, j], self.whitened_totals[:, j] / (1 + (i == j)))
        uv = u.T @ v
        return Derivatives(
            score=self.n * (u * (self.scatter @ v - v)).sum(axis=0),
            information=self.n * ((u.T @ u) * (v.T @ v) + uv * uv.T),
            effects_on_means=u * self.means[j] * self.is_path,
        )

    def admissible_cov(self) -> Floats:
        """Return the implied covariance matrix, once the residuals' negative eigenvalues are set to 0."""
        eigenvalues, eigenvectors = np.linalg.eigh(self.residual_cov)
        residual_cov = self.residual_cov - (eigenvectors * eigenvalues.clip(max=0)) @ eigenvectors.T
        return np.asarray(self.totals @ residual_cov @ self.totals.T)

    def resolution(self) -> Floats:
        """Return the least variance of each latent variable that the data can tell from 0, and 0 for the others."""
        error_variances = 1 / np.maximum((self.whitened_totals**2).sum(axis=0), 1.0)
        is_latent = np.arange(len(self.nodes)) >= self.observed.stop
        return np.asarray(error_variances / np.sqrt(self.n) * is_latent)


class Scoring:
    """The standardized rows are `x` plus any combination of the columns of `basis`."""

    def __init__(self, table: Table, blocks: Sequence[RamBlock], x: Floats, basis: Floats, start: Floats) -> None:
        self.blocks, self.start = blocks, start
        self.penalty = PENALTY * np.array([p.is_path or p.op == "~~" for p in table.parameters])
        self.mean_penalty = JITTER * np.array([p.kind == "means" for p in table.parameters])
        is_intercept = np.array([p.op == "~1" for p in table.parameters])
        is_penalized = basis[self.penalty > 0].any(axis=0)
        self.basis = basis[:, is_penalized]
        self.mean_basis = basis[:, basis[is_intercept].any(axis=0) & ~is_penalized]
        weighted = np.sqrt(self.penalty)[:, None] * self.basis
        self.curvature = weighted.T @ weighted
        self.x = x + self.basis @ np.linalg.solve(self.curvature, self.basis.T @ (self.penalty * (start - x)))

    def run(self, tolerance: float) -> None:
        """Take steps until one promises less than `tolerance`, or fails to lower the objective."""
        lowest = self.move(self.x)
        for _ in range(min(int(WORK / (1 + self.basis.shape[1]) ** 3), MAX_STEPS)):
            here = self.x
            step, gain = self._step()
            lower = self._line_search(here, step, lowest) if gain > tolerance else None
            if lower is None:
                self.move(here)
                return
            lowest = lower

    def move(self, x: Floats) -> float:
        """Go to x, with the intercepts that suit it best, and return the objective."""
        for block in self.blocks:
            block.set_covariances(x)
            block.set_means(x)
        self.mean_design = np.vstack(
            [
                block.n**0.5 * block.whitened_totals[:, block.with_intercept] @ self.mean_basis[block.intercept_rows]
                for block in self.blocks
            ]
        )
        self.x = x + self.mean_basis @ self._regress_on_intercepts(self._mean_residuals()[:, None], x)[:, 0]
        for block in self.blocks:
            block.set_means(self.x)
        return sum(block.deviance for block in self.blocks) + float(self.penalty @ (x - self.start) ** 2)

    def _line_search(self, here: Floats, step: Floats, lowest: float) -> float | None:
        """Halve the step until the objective falls below `lowest`, and return it. None means that it never does."""
        for length in 0.5 ** np.arange(HALVINGS):
            with suppress(np.linalg.LinAlgError):
                objective = self.move(here + length * step)
                if objective < lowest:
                    return objective
        return None

    def _mean_residuals(self) -> Floats:
        return np.concatenate([block.n**0.5 * block.mean_residual for block in self.blocks])

    def _regress_on_intercepts(self, residuals: Floats, x: Floats | float = 0.0) -> Floats:
        """Return least-squares coefficients. Latent means that the data leave open go to 0."""
        ridge = self.mean_basis.T * self.mean_penalty
        gram = self.mean_design.T @ self.mean_design + ridge @ self.mean_basis
        return np.linalg.solve(gram, self.mean_design.T @ residuals - (ridge * x).sum(axis=1, keepdims=True))

    def _step(self) -> tuple[Floats, float]:
        """Return the scoring step, and the fall of the objective that it promises."""
        score = self.basis.T @ (self.penalty * (self.start - self.x))
        information = self.curvature.copy()
        effects_on_means = []
        for block in self.blocks:
            used, derivatives = np.flatnonzero(self.basis[block.rows].any(axis=0)), block.derivatives()
            basis, effects = self.basis[np.ix_(block.rows, used)], np.zeros((len(block.mean_residual), len(score)))
            score[used] += derivatives.score @ basis
            information[np.ix_(used, used)] += basis.T @ derivatives.information @ basis
            effects[:, used] = block.n**0.5 * block.mean_weight * derivatives.effects_on_means @ basis
            effects_on_means.append(effects)
        all_effects = np.vstack(effects_on_means)
        moving = np.flatnonzero(all_effects.any(axis=0))  # only paths move the means
        beyond_intercepts = all_effects[:, moving]
        beyond_intercepts -= self.mean_design @ self._regress_on_intercepts(beyond_intercepts)
        score[moving] += self._mean_residuals() @ beyond_intercepts
        information[np.ix_(moving, moving)] += beyond_intercepts.T @ beyond_intercepts
        step = np.linalg.solve(information, score)
        return self.basis @ step, float(step @ score)
