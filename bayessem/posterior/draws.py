"""The draws of a model's parameters, and whether they can be trusted."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayessem.errors import BayesSEMError
from bayessem.posterior.mixing import Floats, mixing_of
from bayessem.spec.functions import ON_ARRAYS
from bayessem.spec.specification import Specification
from bayessem.syntax.expressions import Expression

MAX_STORED = 250_000_000  # numbers, or 2 GB
MIN_ESS = 400
MAX_R_HAT = 1.01
MAX_DIVERGENT = 0.005
_DRAWS_AT_ONCE = 100_000  # keeps the arrays in the processor's cache


@dataclass(frozen=True, slots=True)
class Convergence:
    """The worst of each diagnostic, with the parameter that has it."""

    ess: float
    ess_of: str
    r_hat: float
    r_hat_of: str
    divergences: int
    draws: int

    @property
    def diverged(self) -> bool:
        return self.divergences > MAX_DIVERGENT * self.draws

    @property
    def converged(self) -> bool:
        return self.ess >= MIN_ESS and self.r_hat <= MAX_R_HAT and not self.diverged

    @property
    def shortfall(self) -> float:
        """About how many times more draws would bring ESS and R-hat within their limits."""
        return max(MIN_ESS / self.ess, (self.r_hat - 1) / (MAX_R_HAT - 1))

    @property
    def badness(self) -> float:
        return max(self.shortfall, self.divergences / (MAX_DIVERGENT * self.draws))


@dataclass(frozen=True)
class Posterior:
    """`values` is (row, chain, draw), for every row of the table. The statistics are (chain, draw)."""

    spec: Specification
    values: Floats
    statistics: Mapping[str, NDArray[Any]]
    modes: int = 1

    def evaluate(self, expression: Expression) -> Floats:
        result = self.spec.table.on_arrays(expression, self.values)
        return np.where(np.isfinite(result), result, np.full(self.values.shape[1:], np.nan))

    def draws(self, name: str) -> Floats:
        return self.evaluate(self.spec.table.expression(name))

    def thinned(self, count: int) -> Floats:
        """Return (row, draw) for at most `count` draws, spread evenly."""
        flat = self.values.reshape(len(self.values), -1)
        return flat[:, np.linspace(0, flat.shape[1] - 1, min(count, flat.shape[1])).astype(int)]

    @cached_property
    def reported(self) -> dict[str, Floats]:
        """The draws of each free and each defined parameter."""
        table = self.spec.table
        with np.errstate(all="ignore"):
            defined = table.evaluate_definitions(self.values.__getitem__, ON_ARRAYS, np.float64)
        nan = np.full(self.values.shape[1:], np.nan)
        free = {table.parameters[row].name: self.values[row] for row in table.free}
        return free | {name: np.where(np.isfinite(draws), draws, nan) for name, draws in defined.items()}

    @cached_property
    def sds(self) -> pd.Series:
        return pd.DataFrame({name: draws.ravel() for name, draws in self.reported.items()}).std()

    @cached_property
    def mixing(self) -> pd.DataFrame:
        """Bulk ESS, tail ESS and R-hat, which are NaN for a row that does not vary."""
        varying = [name for name, draws in self.reported.items() if not _is_constant(draws)]
        step = max(_DRAWS_AT_ONCE // self.values[0].size, 1)
        batches = [
            np.array([self.reported[name] for name in varying[at : at + step]]) for at in range(0, len(varying), step)
        ]
        figures = np.vstack([np.empty((0, 3)), *(np.transpose(mixing_of(batch)) for batch in batches)])
        return pd.DataFrame(figures, varying, ["ess_bulk", "ess_tail", "r_hat"]).reindex(list(self.reported))

    @cached_property
    def convergence(self) -> Convergence:
        table, diverging = self.spec.table, self.statistics["diverging"]
        # A parameter that should vary and does not has a stuck sampler behind it.
        stuck = {table.parameters[row].name for row in table.independent}.intersection(
            self.mixing.index[self.mixing["ess_bulk"].isna()]
        )
        ess = self.mixing["ess_bulk"].mask(self.mixing.index.isin(stuck), 1.0)
        r_hat = self.mixing["r_hat"].mask(self.mixing.index.isin(stuck), np.inf)
        worst = float(ess.min()), str(ess.idxmin()), float(r_hat.max()), str(r_hat.idxmax())
        return Convergence(*worst, int(diverging.sum()), diverging.size)

    def summary(self, ci_prob: float) -> pd.DataFrame:
        if isinstance(ci_prob, bool) or not isinstance(ci_prob, float) or not 0 < ci_prob < 1:
            raise BayesSEMError(f"ci_prob must lie between 0 and 1, such as 0.95, not {ci_prob!r}.")
        draws = np.sort(np.array([np.ravel(values) for values in self.reported.values()]))
        defined = (~np.isnan(draws)).sum(axis=1)
        figures = np.full((len(draws), 4), np.nan)
        for count in set(defined.tolist()) - {0, 1}:
            own = draws[defined == count, :count]
            at = np.array([1 - ci_prob, 1 + ci_prob]) / 2 * (count - 1)
            below, above = own[:, np.floor(at).astype(int)], own[:, np.ceil(at).astype(int)]
            figures[defined == count] = np.column_stack(
                [own.mean(axis=1), own.std(axis=1, ddof=1), below + at % 1 * (above - below)]
            )
        summary = pd.DataFrame(figures, self.mixing.index, ["mean", "sd", "lower", "upper"]).join(self.mixing)
        if (defined < draws.shape[1]).any():
            summary["undefined"] = draws.shape[1] - defined
        return summary.rename_axis("name")


def _is_constant(draws: Floats) -> bool:
    """Rounding is no variation: a sum that a constraint fixes differs in its last digits."""
    low, high = np.fmin.reduce(draws, axis=None), np.fmax.reduce(draws, axis=None)
    return not high - low > 1e-13 * max(abs(low), abs(high))
