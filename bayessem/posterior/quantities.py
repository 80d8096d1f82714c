"""Named draws and their summary. Every result passes through it, so an interval has one answer."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError

CI_KINDS = {"eti": "equal-tailed", "hdi": "highest-density"}
# An SD beyond so many widths of the 95% interval, or of the middle half, hangs on a few draws.
WILD_WIDTHS, WILD_IQRS = 0.5, 8.0  # a normal's are 0.26 and 0.74


@dataclass(frozen=True, slots=True)
class Interval:
    """The share of the draws that an interval holds, and whether it is equal-tailed or the shortest."""

    prob: float = 0.95
    kind: str = "eti"

    def __post_init__(self) -> None:
        if not isinstance(self.prob, float) or not 0 < self.prob < 1:
            raise BayesSEMError(f"ci_prob must lie between 0 and 1, such as 0.95, not {self.prob!r}.")
        if not isinstance(self.kind, str) or self.kind not in CI_KINDS:
            raise BayesSEMError(f"ci_kind must be 'eti' (equal-tailed) or 'hdi' (highest density), not {self.kind!r}.")

    def __str__(self) -> str:
        return f"{100 * self.prob:g}% {CI_KINDS[self.kind]}"

    def ends(self, ordered: Floats) -> Floats:
        """Return (low, high) for each sorted row."""
        count = ordered.shape[1]
        if self.kind == "hdi":
            span = int(self.prob * count)
            first = (ordered[:, span:] - ordered[:, : count - span]).argmin(axis=1)
            return np.take_along_axis(ordered, np.column_stack([first, first + span]), axis=1)
        at = np.array([1 - self.prob, 1 + self.prob]) / 2 * (count - 1)
        below, above = ordered[:, np.floor(at).astype(int)], ordered[:, np.ceil(at).astype(int)]
        return below + at % 1 * (above - below)


@dataclass(frozen=True)
class Quantities:
    """Each name has a (chain, draw) array, which is NaN where the quantity is undefined."""

    draws: Mapping[str, Floats]

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        """Bulk ESS, tail ESS and R-hat, which are NaN for a row that does not vary."""
        figures = {name: _diagnostics(draws) for name, draws in self.draws.items() if not _is_constant(draws)}
        frame = pd.DataFrame(figures.values(), list(figures), ["ess_bulk", "ess_tail", "r_hat"], dtype=float)
        return frame.reindex(list(self.draws))

    @cached_property
    def without_mean(self) -> pd.DataFrame:
        """The quantities whose tails are too long for a mean and an SD, as are a ratio's over a denominator near 0.

        Each has its median as `mean`, and as `sd` half the width of its central 68%. For a normal these are the same.
        """
        figures = {}
        for name in self.diagnostics.dropna(subset="ess_bulk").index:
            draws = self.draws[name][np.isfinite(self.draws[name])]
            width, two_sds, iqr = _central_widths(draws, [0.95, 0.6827, 0.5])
            if iqr > 0 and draws.std() > min(WILD_WIDTHS * width, WILD_IQRS * iqr):
                figures[name] = np.median(draws), two_sds / 2
        return pd.DataFrame(figures.values(), list(figures), ["mean", "sd"], dtype=float)

    def moments(self, interval: Interval) -> pd.DataFrame:
        """Return the mean, the SD and the interval of the draws that are defined, and count any that are not."""
        sizes = np.array([draws.size for draws in self.draws.values()], dtype=int)  # a costly quantity has fewer
        ordered = np.full((len(sizes), sizes.max(initial=1)), np.nan)
        for row, draws in zip(ordered, self.draws.values(), strict=True):
            row[: draws.size] = np.sort(draws, axis=None)
        defined = (~np.isnan(ordered)).sum(axis=1)
        figures = np.full((len(ordered), 4), np.nan)
        for count in set(defined.tolist()) - {0, 1}:
            rows = ordered[defined == count, :count]
            columns = [rows.mean(axis=1), rows.std(axis=1, ddof=1), interval.ends(rows)]
            figures[defined == count] = np.column_stack(columns)
        frame = pd.DataFrame(figures, pd.Index(list(self.draws), name="name"), ["mean", "sd", "lower", "upper"])
        return frame.assign(undefined=sizes - defined) if (defined < sizes).any() else frame

    def summary(self, interval: Interval) -> pd.DataFrame:
        moments = self.moments(interval)
        return pd.concat([moments.iloc[:, :4], self.diagnostics, moments.iloc[:, 4:]], axis=1).rename_axis("name")


@dataclass(frozen=True, slots=True)
class Estimates:
    """`labels` has further columns of text, such as the moderators' values at which each effect holds."""

    quantities: Quantities
    status: pd.Series
    labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    def summary(self, interval: Interval) -> pd.DataFrame:
        summary, medians = self.quantities.summary(interval), self.quantities.without_mean
        summary.insert(7, "status", self.status)
        if len(medians):
            has_no_mean = summary.index.isin(medians.index)
            summary.loc[medians.index, ["mean", "sd"]] = medians
            summary.loc[has_no_mean & (summary["status"] == "identified"), "status"] = "weak"
            summary["centre"] = np.where(has_no_mean, "median", "")
        for column, texts in self.labels.items():
            if texts:
                summary[column] = [texts.get(name, "") for name in summary.index]
        return summary


def worst_status(statuses: Iterable[str]) -> str:
    return min(statuses, key=["unidentified", "ambiguous", "weak", "identified", "unassessed"].index)


def _central_widths(draws: Floats, shares: list[float]) -> Floats:
    low, high = np.quantile(draws, 0.5 + np.outer([-0.5, 0.5], shares))
    return high - low


def _diagnostics(draws: Floats) -> list[float]:
    """An undefined draw ranks above every number. R-hat needs two chains, so a single one gives its halves."""
    draws = np.nan_to_num(draws, nan=1e300, posinf=1e299, neginf=-1e299)
    chains = draws if len(draws) > 1 else draws[0, draws.size % 2 :].reshape(2, -1)
    with np.errstate(all="ignore"):
        ess = array_stats.ess(draws), array_stats.ess(draws, method="tail", prob=(0.05, 0.95))
        return [*map(float, ess), float(array_stats.rhat(chains))]


def _is_constant(draws: Floats) -> bool:
    """Rounding is no variation: a sum that a constraint fixes differs in its last digits."""
    low, high = np.fmin.reduce(draws, axis=None), np.fmax.reduce(draws, axis=None)
    return not high - low > 1e-13 * max(abs(low), abs(high))
