"""A fitted model."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from bayessem.analysis import Analysis
from bayessem.data.simulation import generator
from bayessem.diagnosis import Diagnosis
from bayessem.errors import BayesSEMError, BayesSEMWarning, listing, suggest
from bayessem.inference.evaluation import log_priors
from bayessem.posterior import pictures, row_groups
from bayessem.posterior.bounds import Bounds
from bayessem.posterior.cautions import Finding, cautions_of
from bayessem.posterior.diagnosis import explanations, verdicts
from bayessem.posterior.tree import by_draw, parameter_group, tree_of
from bayessem.show.document import Document, Shown
from bayessem.show.fits import describe_fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bayessem.model import Model

_GROUPS = ("log_likelihood", "log_prior", "posterior_predictive", "prior", "prior_predictive")


class Fit(Shown):
    """The posterior of a `Model`. It prints its verdict first, then its estimates beside their priors.

    Attributes
    ----------
    model
        The model that was fitted.
    seed
        The seed that gives these draws again, or None for attached draws.
    """

    def __init__(self, model: "Model", analysis: Analysis, seed: int | None) -> None:
        self.model, self.seed = model, seed
        self._analysis, self._posterior, self._table = analysis, analysis.posterior, analysis.posterior.spec.table
        grave = [finding.text for finding in self._verdicts if finding.kind in ("not converged", "unidentified")]
        if grave:
            warnings.warn(" ".join(grave), BayesSEMWarning, skip_file_prefixes=(__file__.rpartition("fitted")[0],))

    @property
    def converged(self) -> bool:
        """Whether every bulk ESS is at least 400, every R-hat at most 1.01, and at most 0.5% of draws diverged."""
        return self._posterior.convergence.converged

    def summary(self, ci_prob: float = 0.95) -> pd.DataFrame:
        """Return a row for each free or defined parameter, with an equal-tailed interval and its `status`.

        If a definition is undefined in some draws, the column `undefined` counts them.
        """
        summary = self._posterior.summary(ci_prob)
        summary.insert(7, "status", self._analysis.status)
        return summary

    def draws(self, name: str) -> NDArray[np.float64]:
        """Return the (chain, draw) array of a parameter, a label, a `:=` or an expression. Undefined values are NaN."""
        return self._posterior.draws(name)

    @cached_property
    def idata(self) -> xr.DataTree:
        """The ArviZ DataTree, with the variables of `Model.to_pymc()`. See `add_groups` for more."""
        return tree_of(self._posterior)

    def add_groups(self, *names: str) -> xr.DataTree:
        """Add groups to `idata`, and return it.

        They are `log_likelihood`, `log_prior`, `posterior_predictive`, `prior` and `prior_predictive`.
        """
        analysis, idata = self._analysis, self.idata
        for name in (name for name in names if name not in _GROUPS):
            raise BayesSEMError(
                f"There is no group '{name}'.{suggest(str(name), _GROUPS)} The groups are {listing(_GROUPS)}."
            )
        for name in (name for name in names if name not in idata.children):
            if name == "log_likelihood":
                idata[name] = row_groups.log_likelihood_group(self._posterior, analysis.sample)
            elif name == "log_prior":
                terms = log_priors(self._posterior.spec, self._posterior.values)
                labels = {"parameter": [self._table.parameters[row].name for row in terms]}
                idata[name] = by_draw({"parameters": (("parameter",), np.stack(list(terms.values()), axis=-1))}, labels)
            elif name == "prior":
                idata[name] = parameter_group(analysis.prior)
            else:
                source = analysis.prior if name == "prior_predictive" else self._posterior
                idata[name], idata["observed_data"] = row_groups.predictive_groups(
                    source, analysis.sample, np.random.default_rng(analysis.seed)
                )
        return idata

    def bounds(self, name: str) -> Bounds:
        """Return `(low, high)`: the values of a parameter or an expression that fit exactly as well as the best fit.

        They may be infinite, and coincide where it is identified. `low_se` and `high_se` give their uncertainty.
        """
        return self._analysis.explorer.bounds(self._table.expression(name))

    def diagnose(self) -> Diagnosis:
        """Return whether the sampler failed, where the likelihood is flat, and the posterior's evidence of it."""
        analysis, convergence = self._analysis, self._posterior.convergence
        others = [*explanations(convergence, analysis.identification.problems, analysis.evidence), *self._cautions]
        return Diagnosis(self._verdicts, others, convergence, analysis.evidence.copy())

    def simulate(self, n: Any = None, seed: int | None = None) -> pd.DataFrame:
        """Return data made from one random draw. By default they have the data's size, covariates and clusters."""
        rng = generator(seed)
        values = self._posterior.values.reshape(len(self._posterior.values), -1)
        sizes = self._analysis.sample.sizes
        n = n if n is not None else sizes if self._table.blocks[0].group is not None else sizes[0]
        return self.model._simulated(values[:, rng.integers(values.shape[1])].tolist(), n, None, rng)

    def plot_ridge(self, x: str | None = None, y: str | None = None) -> "Figure":
        """Plot two parameters' draws with the curve of equally good fits. By default, one pair for each problem."""
        from bayessem.show.plots import ridge_figure

        if (x is None) != (y is None):
            raise BayesSEMError("plot_ridge() takes both x and y, or neither.")
        analysis = self._analysis
        pairs = (
            [(x, y)]
            if x and y
            else pictures.chosen_pairs(self._posterior, analysis.identification.problems, analysis.status)
        )
        return ridge_figure([analysis.pair(*pair) for pair in pairs])

    def plot_identification(self, names: str | Sequence[str] | None = None) -> "Figure":
        """Plot each parameter's prior, posterior and bounds. By default up to 12, the unidentified and weak first."""
        from bayessem.show.plots import identification_figure

        chosen = (
            [names]
            if isinstance(names, str)
            else list(names or pictures.chosen_marginals(self._posterior, self._analysis.status))
        )
        return identification_figure([self._analysis.marginal(name) for name in chosen])

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict, the notes and the summary with its priors, as plain data for JSON."""
        summary = self.summary().join(self.model.parameters.set_index("name")["prior"]).reset_index()
        return {
            "converged": self.converged,
            "identified": self._analysis.identification.identified,
            "findings": [finding.text for finding in (*self._verdicts, *self._cautions)],
            "notes": list(self.model.notes),
            "n": sum(self._analysis.sample.sizes),
            "seed": self.seed,
            "parameters": summary.astype(object)
            .mask(summary.isna() | summary.isin([np.inf, -np.inf]), None)
            .to_dict("records"),
        }

    @cached_property
    def _verdicts(self) -> list[Finding]:
        return list(verdicts(self._posterior.convergence, self._analysis.status))

    @cached_property
    def _cautions(self) -> list[Finding]:
        status = self._analysis.status
        return list(cautions_of(self._posterior, set(status.index[status == "identified"])))

    def _document(self) -> Document:
        notes = [*self.model.notes, *(finding.text for finding in self._cautions)]
        return describe_fit(
            self._posterior.spec, self._analysis.sample, self.summary(), self._verdicts, notes, self.seed
        )
