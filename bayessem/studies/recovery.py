"""One replication of a simulation study, and the bias, coverage and power over many.

Each figure is a mean over the fits, with the Monte Carlo error sd / sqrt(fits) (Morris, White and Crowther 2019).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.posterior.matching import at_rotation, matched_to
from bayessem.posterior.quantities import Interval
from bayessem.state.analysis import Analysis
from bayessem.state.fitting import sample_posterior
from bayessem.state.record import ModelRecord
from bayessem.studies.journal import Record
from bayessem.studies.recipes import Recipe, identity_of
from bayessem.studies.runner import Outcome, Sizes
from bayessem.studies.truths import Truth

_FIGURES = ["true", "mean", "lower", "upper"]


@dataclass(frozen=True)
class Recovery:
    """The default priors of `fitted` follow each replication's data, as they would a real study's."""

    recipe: Recipe
    truth: Truth
    fitted: ModelRecord
    ci_prob: float

    def identity(self) -> object:
        values = self.truth.values
        return "study", self.recipe.identity(values), list(map(float, values)), identity_of(self.fitted), self.ci_prob

    def true_rows(self, model: ModelRecord) -> Floats:
        """Return what a fit of `model` estimates: the true values on its scales and in its rotation."""
        return at_rotation(model.spec, model.likelihood.data, self.truth.rows(model.table))

    def replicate(self, sizes: Sizes, rng: np.random.Generator) -> Record:
        model = self.fitted.with_data(self.recipe.data(self.truth.values, sizes, rng))
        posterior, seed = sample_posterior(model, self.recipe.draws, self.recipe.chains, int(rng.integers(2**32)), 1)
        true_rows = self.true_rows(model)
        matched = matched_to(posterior, model.likelihood.data, true_rows)
        summary = Analysis(model, matched, seed).summary(Interval(self.ci_prob))
        summary = summary.assign(true=self.truth.reported(matched.spec, true_rows, matched.values))
        rows = {
            name: [*(value if math.isfinite(value) else None for value in figures), status]
            for name, *figures, status in summary[[*_FIGURES, "status"]].itertuples()
        }
        return {"converged": posterior.convergence.converged, "parameters": rows}


def estimates_of(outcome: Outcome) -> pd.DataFrame:
    """Return a row for each parameter of each fit."""
    rows = [
        (name, sum(job.sizes), job.number, *cells, record["converged"])
        for job, record in outcome.fitted.items()
        for name, cells in record["parameters"].items()
    ]
    frame = pd.DataFrame(rows, columns=["name", "n", "replication", *_FIGURES, "status", "converged"])
    return frame.astype(dict.fromkeys(_FIGURES, float))


def performance(
    estimates: pd.DataFrame, fits: pd.DataFrame, truths: dict[str, float | None], positive: Sequence[str]
) -> pd.DataFrame:
    """Return a row for each parameter and size. Each `_se` is a Monte Carlo standard error.

    The `positive` parameters have no power, as none of their intervals could hold zero.
    """
    true, lower, upper = estimates["true"], estimates["lower"], estimates["upper"]
    error = estimates["mean"] - true
    has_power = lower.notna() & ~estimates["name"].isin(positive)
    by_fit = pd.DataFrame(
        {
            "bias": error,
            "rmse": error**2,
            "coverage": ((lower <= true) & (true <= upper)).astype(float).where(error.notna()),
            "width": upper - lower,
            "power": ((lower > 0) | (upper < 0)).astype(float).where(has_power),
            "weak": (estimates["status"] == "weak").astype(float),
        }
    )
    cells = [estimates["name"], estimates["n"]]
    means, errors = by_fit.groupby(cells).mean(), by_fit.groupby(cells).sem()
    means["rmse"] **= 0.5
    errors["rmse"] /= (2 * means["rmse"]).where(means["rmse"] > 0, 1.0)  # by the delta method
    columns = {"mean": estimates["mean"].groupby(cells).mean()}
    for measure in by_fit:
        columns |= {measure: means[measure], f"{measure}_se": errors[measure]}
    for status in ("unidentified", "ambiguous"):
        columns[status] = (estimates["status"] == status).groupby(cells).mean()

    failed = fits["error"].notna()
    counts = pd.DataFrame({"not_converged": ~failed & ~fits["converged"], "failed": failed}).groupby(fits["n"]).sum()
    index = pd.MultiIndex.from_product([estimates["name"].unique(), counts.index], names=["name", "n"])
    summary = pd.DataFrame(columns).reindex(index)  # keeps a size at which every fit failed
    summary.insert(0, "true", index.get_level_values("name").map(truths).astype(float))
    summary["fits"] = estimates["mean"].groupby(cells).count().reindex(index, fill_value=0)
    return summary.join(counts, on="n")
