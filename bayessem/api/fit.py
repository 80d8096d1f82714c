"""A fitted model."""

import os
from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from bayessem.api.fit_methods.assumptions import AssumptionMethods
from bayessem.api.fit_methods.classes import ClassMethods
from bayessem.api.fit_methods.items import ItemMethods
from bayessem.api.fit_methods.loadings import LoadingMethods
from bayessem.api.fit_methods.moderation import ModerationMethods
from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, listing, suggest
from bayessem.likelihoods.interface import Feature
from bayessem.posterior.casewise.groups import with_terms_by_outcome
from bayessem.posterior.checking.predictive import histograms_of, predictive_frame
from bayessem.posterior.claims import probability_of
from bayessem.posterior.datatree import tree_of
from bayessem.posterior.derived.effects import links_of
from bayessem.posterior.draws import Posterior
from bayessem.posterior.effective_prior import effective_prior
from bayessem.posterior.identification import plot_data
from bayessem.posterior.identification.bounds import Bounds
from bayessem.posterior.identification.findings import explanations
from bayessem.posterior.quantities import Interval
from bayessem.posterior.simulation import generator
from bayessem.reporting import report_of
from bayessem.results.diagnosis import Diagnosis
from bayessem.results.measures import Measures
from bayessem.results.report import Report, html_path
from bayessem.show.document import Document, Shown
from bayessem.show.fits import describe_fit
from bayessem.show.frames import plain_records
from bayessem.show.loadings import describe_loadings
from bayessem.show.models import parameter_frame
from bayessem.state.analysis import Analysis
from bayessem.state.fitting import unrotated, with_rotation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bayessem.diagrams.diagram import Diagram

_GROUPS = ("log_likelihood", "log_prior", "posterior_predictive", "prior", "prior_predictive")


class Fit[M](AssumptionMethods, ModerationMethods, ItemMethods, LoadingMethods, ClassMethods, Shown):
    """The posterior of a `Model`. It prints its verdict first, then its estimates beside their priors.

    Attributes
    ----------
    model
        The model that was fitted.
    seed
        The seed that gives these draws again, or None for attached draws.

    Examples
    --------
    >>> fit = bs.fit("x4 ~ b*x1", bs.datasets.holzinger(), seed=1)
    >>> str(fit)[:21]
    'The sampler converged'
    """

    def __init__(self, model: M, analysis: Analysis) -> None:
        self.model, self.analysis, self.seed = model, analysis, analysis.given_seed

    def _with(self, result: str, *features: Feature) -> Analysis:
        self.analysis.model.require(result)
        self.analysis.likelihood.require(result, *features)
        return self.analysis

    @property
    def converged(self) -> bool:
        """Whether every bulk ESS is at least 400, every R-hat at most 1.01, and at most 0.5% of draws diverged.

        Examples
        --------
        >>> bs.fit("x4 ~ b*x1", bs.datasets.holzinger(), seed=1).converged
        True
        """
        return self.analysis.posterior.convergence.converged

    def summary(self, ci_prob: float = 0.95, ci_kind: str = "eti", *, standardized: bool = False) -> pd.DataFrame:
        """Return a row for each free or defined parameter, with an interval and its `status`.

        If a quantity is undefined in some draws, the column `undefined` counts them.

        Parameters
        ----------
        ci_prob
            The share of the posterior that lies between `lower` and `upper`.
        ci_kind
            `"eti"` for equal tails, or `"hdi"` for the shortest interval.
        standardized
            Whether to standardize each draw, as lavaan's `std.all` does. Markers and fixed variances then get rows too.

        Examples
        --------
        >>> fit = bs.fit("textual =~ x4 + x5 + x6", bs.datasets.holzinger(), seed=1)
        >>> print(fit.summary(standardized=True).at["textual=~x5", "mean"].round(1))
        0.9
        """
        return self.analysis.summary(Interval(ci_prob, ci_kind), standardized)

    def draws(self, name: str, *, standardized: bool = False) -> Floats:
        """Return the (chain, draw) array of a parameter, a label, a `:=` or an expression. Undefined values are NaN.

        Examples
        --------
        >>> bs.fit("x4 ~ b*x1", bs.datasets.holzinger(), seed=1).draws("2 * b").shape
        (4, 1000)
        """
        return self._scaled(standardized).draws(name)

    def probability(self, claim: str, *, standardized: bool = False) -> float:
        """Return the posterior probability of a claim, such as `"a*b > 0"`, `"-0.1 < c < 0.1"` or `"a > 0 and b > 0"`.

        A comparison does not hold in a draw where it is undefined, and a warning gives the share of such draws.

        Examples
        --------
        >>> bs.fit("x4 ~ a*x1; x5 ~ b*x4", bs.datasets.holzinger(), seed=1).probability("a*b > 0")
        1.0
        """
        return probability_of(self._scaled(standardized), claim)

    def _scaled(self, standardized: bool) -> Posterior:
        return self.analysis.derived.standardized_posterior if standardized else self.analysis.posterior

    def r_squared(self, ci_prob: float = 0.95, ci_kind: str = "eti") -> pd.DataFrame:
        """Return the share of each outcome's and indicator's variance that the model explains, laid out as `summary`.

        For an ordinal or censored variable it is that of the latent response. Where there is none, `note` says why.

        Examples
        --------
        >>> print(bs.fit("x4 ~ b*x1", bs.datasets.holzinger(), seed=1).r_squared().at["x4", "mean"].round(2))
        0.14
        """
        return self.analysis.derived.r_squared.summary(Interval(ci_prob, ci_kind))

    def reliability(self, ci_prob: float = 0.95, ci_kind: str = "eti") -> pd.DataFrame:
        """Return coefficient omega for the sum of each factor's indicators, laid out as `summary`.

        Indicators with negative loadings count as reversed. For ordinal items it is the omega of the summed answers.

        Examples
        --------
        >>> print(bs.fit("f =~ x4 + x5 + x6", bs.datasets.holzinger(), seed=1).reliability().at["f", "mean"].round(1))
        0.9
        """
        return self.analysis.derived.reliability.summary(Interval(ci_prob, ci_kind))

    def effects(
        self,
        source: str | None = None,
        outcome: str | None = None,
        *,
        at: Mapping[str, float | str] | None = None,
        contrast: Sequence[float] | None = None,
        scale: str = "outcome",
        standardized: bool = False,
        ci_prob: float = 0.95,
        ci_kind: str = "eti",
    ) -> pd.DataFrame:
        """Return direct, indirect and total effects, and each route's where there are several, laid out as `summary`.

        Where a link is not linear they are natural effects on a probability or a mean, averaged over the sample. The
        columns `scale` and `contrast` then say on what, and of which change. They are causal only if nothing outside
        the model confounds the source, the mediators and the outcome, whether or not the source affects it.

        Parameters
        ----------
        source, outcome
            Variables' names. By default, every variable of a regression. A categorical source gives each level
            against the reference.
        at
            Values of moderators, such as products' parts, in the data's units: `{"w": 4}` or `{"arm": "diet"}`. By
            default, their means. The column `moderators` gives the values at which each effect holds. Natural effects
            average over moderators and covariates, but for those that are held here.
        contrast
            The source's values before and after. By default its two values if it has no others, or one unit around
            its mean and within its range. If its SD is under 0.5, one SD takes the unit's place.
        scale
            `"link"` gives the effects on the latent response, the log odds or the log mean, as `standardized` does.

        Examples
        --------
        >>> fit = bs.fit("x4 ~ x1; x5 ~ x4 + x1", bs.datasets.holzinger(), seed=1)
        >>> list(fit.effects("x1", "x5").index)
        ['x5~x1: direct', 'x5~x1: indirect', 'x5~x1: total']
        """
        interval, links = Interval(ci_prob, ci_kind), links_of(self.analysis.model.table, source, outcome)
        return self.analysis.derived.effects(links, standardized, at, scale, contrast).summary(interval)

    def rotate(self, rotation: str, *, target: Any = None, orthogonal: bool | None = None) -> "Fit[M]":
        """Return the same fit with its `efa()` blocks in another rotation. The arguments are those of `Model`.

        Examples
        --------
        >>> text = 'efa("e")*f1 + efa("e")*f2 =~ x1 + x2 + x3 + x4 + x5 + x6'
        >>> "f1~~f2" in bs.fit(text, bs.datasets.holzinger(), seed=1).rotate("varimax").summary().index
        False
        """
        model: Any = copy(self.model)
        model.record = record = self.analysis.model.in_rotation(rotation, target, orthogonal)
        posterior = with_rotation(record, unrotated(self.analysis.model, self.analysis.posterior))
        return Fit(model, Analysis(record, posterior, self.seed))

    def scores(self, data: Any = None, ci_prob: float = 0.95, seed: int | None = None) -> pd.DataFrame:
        """Return each row's factor scores, with their SDs and intervals, on the data's own index.

        Parameters
        ----------
        data
            Other rows to score, which may be incomplete. By default, those that were fitted.
        seed
            By default the fit's, so that the same scores come back.

        Examples
        --------
        >>> list(bs.fit("f =~ x4 + x5 + x6", bs.datasets.holzinger(), seed=1).scores())
        ['f', 'f_sd', 'f_lower', 'f_upper']
        """
        from bayessem.posterior.scores.frame import scores_of

        analysis, sample = self.analysis, self.analysis.sample_to_score("scores()", data)
        analysis.likelihood.require("scores()", "conditionals")
        return scores_of(
            analysis.posterior, analysis.likelihood, sample, ci_prob, self.analysis.seed if seed is None else seed
        )

    def plausible_values(self, data: Any = None, sets: int = 10, seed: int | None = None) -> pd.DataFrame:
        """Return sets of joint draws of each row's factors, which keep the factors' variances and correlations.

        Each set has its own draw of the parameters. The index is the `set`, from 1, and then the data's own. `data`
        and `seed` are as for `scores`.

        Examples
        --------
        >>> bs.fit("f =~ x4 + x5 + x6", bs.datasets.holzinger(), seed=1).plausible_values(sets=5).loc[1].shape
        (301, 1)
        """
        from bayessem.posterior.scores.frame import plausible_values_of

        analysis, sample = self.analysis, self.analysis.sample_to_score("plausible_values()", data)
        analysis.likelihood.require("plausible_values()", "joint_draws")
        return plausible_values_of(
            analysis.posterior, analysis.likelihood, sample, sets, analysis.seed if seed is None else seed
        )

    def icc(self, ci_prob: float = 0.95, ci_kind: str = "eti") -> pd.DataFrame:
        """Return the intraclass correlations that the model implies, laid out as `summary`.

        `y[2]` is the share of the variance of `y` that lies between clusters, and `y[3]` between the outer ones. It
        includes what predictors of any level explain there. For other families, the column `scale` says of what it is.

        Examples
        --------
        >>> text = "level: 1\\n y ~~ y\\nlevel: 2\\n y ~~ y"
        >>> rows = bs.Model(text, cluster="class").simulate(2000, seed=1)
        >>> print(bs.fit(text, rows, cluster="class", seed=1).icc().at["y[2]", "mean"].round(1))
        0.5
        """
        return self._with("icc()").derived.intraclass_correlations.summary(Interval(ci_prob, ci_kind))

    def cluster_effects(
        self, data: Any = None, *, level: int = 2, ci_prob: float = 0.95, seed: int | None = None
    ) -> pd.DataFrame:
        """Return each cluster's own intercepts and slopes, with their SDs and intervals.

        They include what the cluster's predictors and any outer cluster add. `level=3` gives the outer clusters' own.
        `data` and `seed` are as for `scores`.

        Examples
        --------
        >>> text = "level: 1\\n y ~ x\\nlevel: 2\\n y ~~ y"
        >>> rows = bs.Model(text, cluster="class").simulate(200, seed=1)
        >>> list(bs.fit(text, rows, cluster="class", seed=1).cluster_effects())
        ['y', 'y_sd', 'y_lower', 'y_upper']
        """
        from bayessem.posterior.scores.frame import cluster_effects_of

        analysis, sample = self.analysis, self.analysis.sample_to_score("cluster_effects()", data)
        seed = analysis.seed if seed is None else seed
        return cluster_effects_of(analysis.posterior, analysis.likelihood, sample, level, ci_prob, seed)

    def measures(self, ci_prob: float = 0.95, ci_kind: str = "eti") -> Measures:
        """Return the posterior predictive p-value, and BRMSEA, BCFI, BTLI and SRMR or why each is undefined.

        Examples
        --------
        >>> bs.fit("f =~ x4 + x5 + x6 + x7 + x8", bs.datasets.holzinger(), seed=1).measures().ppp < 0.05
        True
        """
        return self._with("measures()", "discrepancy", "moments").measures(Interval(ci_prob, ci_kind))

    def residuals(self, ci_prob: float = 0.95, ci_kind: str = "eti") -> pd.DataFrame:
        """Return each moment's `observed` and `implied` value and the posterior of their difference, largest first.

        Covariances, variances and means are in units of the observed SDs, so an observed covariance is a correlation.
        The interval leaves out the sampling error of the observed value, so it is no test.

        Examples
        --------
        >>> bs.fit("f =~ x4 + x5 + x6 + x7 + x8", bs.datasets.holzinger(), seed=1).residuals().index[0]
        'x7~~x8'
        """
        return self._with("residuals()", "discrepancy", "moments").checks.residuals(Interval(ci_prob, ci_kind))

    def omitted_paths(self, count: int = 10) -> pd.DataFrame:
        """Return the paths, covariances and equalities whose freeing would help most and leave the model identified.

        `improvement` is the expected fall in chi-square, and `change` the expected change in the parameter, if that
        one alone were freed.

        Examples
        --------
        >>> bs.fit("f =~ x4 + x5 + x6 + x7 + x8", bs.datasets.holzinger(), seed=1).omitted_paths().index[0]
        'x7~~x8'
        """
        return self._with("omitted_paths()", "discrepancy", "moments").checks.omitted_paths(count)

    def loo(self) -> Any:
        """Return ArviZ's result of leave-one-out cross-validation, with `elpd`, `se`, `p`, `elpd_i` and `pareto_k`.

        It leaves out one case at a time, or one cluster, with the factors integrated out.

        Examples
        --------
        >>> round(bs.fit("x4 ~ b*x1", bs.datasets.holzinger(), seed=1).loo().elpd, -1)
        -450.0
        """
        return self._with("loo()").validation.result

    def predictive_check(self, *, prior: bool = False, ci_prob: float = 0.95, ci_kind: str = "eti") -> pd.DataFrame:
        """Return each outcome's moments, or its categories' shares, in the data and in 200 replicates.

        These come from the posterior, or from the `prior`. `p` is the share of them that exceed the data.

        Examples
        --------
        >>> list(bs.fit("x4 ~ b*x1", bs.datasets.holzinger(), seed=1).predictive_check(prior=True).index)
        ['x4: mean', 'x4: sd']
        """
        interval = Interval(ci_prob, ci_kind)
        return predictive_frame(self._with("predictive_check()", "simulate").replicates(prior), interval, prior)

    def plot_predictive(self, names: str | Sequence[str] | None = None, *, prior: bool = False) -> "Figure":
        """Plot outcomes' distributions against those of replicates. By default up to 12, those that fit worst.

        Examples
        --------
        >>> figure = bs.fit("x4 ~ b*x1", bs.datasets.holzinger(), seed=1).plot_predictive()
        """
        from bayessem.show.predictive import predictive_figure

        variables = self._with("plot_predictive()", "simulate").replicates(prior, needs_cases=True)
        return predictive_figure(histograms_of(variables, [names] if isinstance(names, str) else names), prior)

    def effective_prior(self, ci_prob: float = 0.95, ci_kind: str = "eti") -> pd.DataFrame:
        """Return each stated prior, a summary of it once the model's constraints have cut it, and what cuts it.

        Examples
        --------
        >>> bs.fit("x4 ~ b*x1; b > 0", bs.datasets.holzinger(), seed=1).effective_prior().at["x4~x1", "cut_by"]
        'b > 0'
        """
        interval = Interval(ci_prob, ci_kind)
        return effective_prior(self._with("effective_prior()", "priors").prior, interval)

    def sensitivity(self) -> pd.DataFrame:
        """Return how far each parameter follows the priors, by power-scaling, without a refit.

        `mean_weaker` and `mean_stronger` are its means with all priors raised to the powers 0.5 and 2. They are NaN
        where only a refit could tell. A sensitivity to the `prior` or the `likelihood` counts from 0.05.

        Examples
        --------
        >>> print(bs.fit("x4 ~ b*x1", bs.datasets.holzinger(), seed=1).sensitivity()["prior"].max() < 0.05)
        True
        """
        return self._with("sensitivity()", "priors").sensitivity.copy()

    def report(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        title: str = "Bayesian structural equation model",
        ci_prob: float = 0.95,
        ci_kind: str = "eti",
    ) -> Report:
        """Return the whole analysis as a `Report`, and write it to `path` as one HTML file that needs no network.

        Examples
        --------
        >>> report = bs.fit("x4 ~ x1", bs.datasets.holzinger(), seed=1).report()
        >>> report.verdict[0][:21]
        'The sampler converged'
        """
        target, interval = None if path is None else html_path(path), Interval(ci_prob, ci_kind)

        def diagram(group: str | None) -> str:
            return self.diagram(standardized=True, ci_prob=ci_prob, ci_kind=ci_kind, group=group).svg

        report = report_of(self.analysis, diagram, title, interval)
        if target:
            report.write(target)
        return report

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, its model and its data to one NetCDF file, which `bs.load` and ArviZ open.

        Examples
        --------
        >>> bs.fit("x4 ~ b*x1", bs.datasets.holzinger(), seed=1).save("fit.nc")
        >>> bs.load("fit.nc").seed
        1
        """
        from bayessem.saving import save

        save(self.analysis, self.idata, path)

    @cached_property
    def idata(self) -> xr.DataTree:
        """The ArviZ DataTree, with the variables of `Model.to_pymc()`. See `add_groups` for more.

        Examples
        --------
        >>> list(bs.fit("x4 ~ b*x1", bs.datasets.holzinger(), seed=1).idata.children)
        ['posterior', 'sample_stats']
        """
        return tree_of(self.analysis.posterior)

    def add_groups(self, *names: str) -> xr.DataTree:
        """Add groups to `idata`, and return it.

        They are `log_likelihood`, `log_prior`, `posterior_predictive`, `prior` and `prior_predictive`. With large
        data a predictive group holds only some of the draws, unless `log_likelihood` is there too, for `az.loo_pit`.

        Examples
        --------
        >>> "log_prior" in bs.fit("x4 ~ b*x1", bs.datasets.holzinger(), seed=1).add_groups("log_prior").children
        True
        """
        for name in (name for name in names if name not in _GROUPS):
            raise BayesSEMError(
                f"There is no group '{name}'.{suggest(str(name), _GROUPS)} The groups are {listing(_GROUPS)}."
            )
        for name in names:
            self.analysis.model.require(f"add_groups('{name}')")
        idata = self.idata
        pair = ["log_likelihood", "posterior_predictive"]
        pair *= {*pair} <= {*names, *idata.children} and not {*pair}.isdisjoint(names)
        for name in (*names, *pair):
            if name not in idata.children or (name in pair and idata[name].draw.size < idata["posterior"].draw.size):
                made = self.analysis.groups(name, every_draw=name in pair)
                idata.update({key: xr.DataTree(group) for key, group in made.items()})
        if pair:
            idata["log_likelihood"] = with_terms_by_outcome(idata["log_likelihood"].dataset, self.analysis.likelihood)
        return idata

    def bounds(self, name: str) -> Bounds:
        """Return `(low, high)`: the values of a parameter or an expression that fit exactly as well as the best fit.

        They may be infinite, and coincide where it is identified. Where it is ambiguous they are the outermost
        solutions. `low_se` and `high_se` give their uncertainty.

        Examples
        --------
        >>> import warnings
        >>> with warnings.catch_warnings(action="ignore"):
        ...     fit = bs.fit("f =~ a*x4 + b*x5", bs.datasets.holzinger(), std_lv=True, seed=1)
        >>> [round(end, 1) for end in fit.bounds("a")]
        [0.9, 1.2]
        """
        return self._with("bounds()", "moments").identified_set.bounds(self.analysis.model.table.expression(name))

    def diagnose(self) -> Diagnosis:
        """Return whether the sampler failed, where the likelihood is flat, and the posterior's evidence of it.

        Examples
        --------
        >>> bs.fit("x4 ~ b*x1", bs.datasets.holzinger(), seed=1).diagnose().likelihood_is_flat
        False
        """
        analysis, convergence = self._with("diagnose()", "moments", "information"), self.analysis.posterior.convergence
        others = [
            *explanations(convergence, analysis.problems, analysis.evidence),
            *self.analysis.cautions,
        ]
        return Diagnosis(
            analysis.verdicts,
            others,
            convergence,
            analysis.evidence.copy(),
            analysis.ambiguity,
            analysis.is_unique,
            analysis.assumptions,
        )

    def simulate(self, n: Any = None, seed: int | None = None) -> pd.DataFrame:
        """Return data made from one random draw. By default they have the data's size, covariates and clusters.

        Examples
        --------
        >>> bs.fit("x4 ~ b*x1", bs.datasets.holzinger(), seed=1).simulate(seed=1).shape
        (301, 2)
        """
        self._with("simulate()", "simulate")
        rng = generator(seed)
        values = self.analysis.posterior.flat
        sizes = self.analysis.sample.sizes
        n = n if n is not None else sizes if self.analysis.model.design.groups else sizes[0]
        return self.analysis.model.simulated(values[:, rng.integers(values.shape[1])].tolist(), n, None, rng)

    def diagram(
        self,
        *,
        standardized: bool = False,
        ci_prob: float = 0.95,
        ci_kind: str = "eti",
        **options: Any,
    ) -> "Diagram":
        """Return the path diagram with means and intervals, and with what is unidentified or weak marked.

        The named arguments are as for `summary`. `Diagram` lists the options, such as `labels` and `intervals`.

        Examples
        --------
        >>> fit = bs.fit("textual =~ x4 + x5 + x6", bs.datasets.holzinger(), seed=1)
        >>> fit.diagram(standardized=True).save("textual.pdf").name
        'textual.pdf'
        """
        from bayessem.diagrams.diagram import fit_diagram, options_for

        table, summary = self.analysis.model.table, self.summary(ci_prob, ci_kind, standardized=standardized)
        means = "Standardized posterior means" if standardized else "Posterior means"
        return fit_diagram(table, summary, means, f"{100 * ci_prob:g}%", options_for(table, options))

    def plot_ridge(self, x: str | None = None, y: str | None = None) -> "Figure":
        """Plot two parameters' draws with the curve of equally good fits. By default, one pair for each problem.

        Examples
        --------
        >>> figure = bs.fit("f =~ x4 + x5 + x6", bs.datasets.holzinger(), seed=1).plot_ridge("f=~x5", "f~~f")
        """
        from bayessem.show.plots import ridge_figure

        if (x is None) != (y is None):
            raise BayesSEMError("plot_ridge() takes both x and y, or neither.")
        analysis = self._with("plot_ridge()", "moments")
        pairs = (
            [(x, y)] if x and y else plot_data.chosen_pairs(self.analysis.posterior, analysis.problems, analysis.status)
        )
        return ridge_figure([analysis.pair(*pair) for pair in pairs])

    def plot_identification(self, names: str | Sequence[str] | None = None) -> "Figure":
        """Plot each parameter's prior, posterior and bounds. By default up to 12, the unidentified and weak first.

        Examples
        --------
        >>> figure = bs.fit("x4 ~ b*x1", bs.datasets.holzinger(), seed=1).plot_identification("b")
        """
        from bayessem.show.plots import identification_figure

        self._with("plot_identification()", "priors")
        chosen = (
            [names]
            if isinstance(names, str)
            else list(names or plot_data.chosen_marginals(self.analysis.posterior, self.analysis.status))
        )
        return identification_figure([self.analysis.marginal(name) for name in chosen])

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict, the notes and the summary with its priors, as plain data for JSON.

        Examples
        --------
        >>> bs.fit("x4 ~ b*x1", bs.datasets.holzinger(), seed=1).to_dict()["n"]
        301
        """
        summary = self.summary().join(parameter_frame(self.analysis.posterior.spec).set_index("name")["prior"])
        ambiguity = self.analysis.ambiguity
        return {
            "converged": self.converged,
            "identified": self.analysis.identification.identified and not ambiguity
            if self.analysis.is_assessed
            else None,
            "solutions": plain_records(ambiguity.frame) if ambiguity else [],
            "constraints": ambiguity.constraints if ambiguity else [],
            "findings": [finding.text for finding in (*self.analysis.verdicts, *self.analysis.cautions)],
            "notes": list(self.analysis.model.notes),
            "n": sum(self.analysis.sample.sizes),
            "seed": self.seed,
            "parameters": plain_records(summary),
        }

    def _document(self) -> Document:
        notes = [*self.analysis.model.notes, *(finding.text for finding in self.analysis.cautions)]
        spec, analysis = self.analysis.posterior.spec, self.analysis
        described = describe_fit(
            spec, analysis.sample, self.summary(), analysis.verdicts, notes, self.seed, analysis.solutions
        )
        matrix = describe_loadings(self.loadings().long, Interval(), True) if spec.table.has_dense_loadings else []
        return [*described[:-1], *matrix, described[-1]]
