"""The report's sections on what was done: the model, the data, the software, and the same in a paragraph."""

import platform
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib.metadata import version

import numpy as np
import pandas as pd

from bayessem.common.errors import counted, listing
from bayessem.data.sample import Cases
from bayessem.likelihoods.layout import layouts_of
from bayessem.posterior.draws import Sampling
from bayessem.posterior.quantities import Interval
from bayessem.reporting.findings import influence
from bayessem.results.measures import LABELS, Measures
from bayessem.show.document import Bullets, Code, Grid, Paragraph
from bayessem.show.frames import grid_for, p_value
from bayessem.show.models import describe_data
from bayessem.show.page import Exhibit, Part, Picture
from bayessem.spec.building.products import upstream_of
from bayessem.spec.description.table import Parameter, Table
from bayessem.spec.priors.default_priors import ITEM_WIDTH, WIDTH, Assignment
from bayessem.state.analysis import Analysis

type Diagrammer = Callable[[str | None], str]  # from a group to the SVG of its standardized estimates

MOST_DIAGRAMS = 3
_LINK_UNITS = (
    "On a link scale, a slope's unit was about one logit for a typical step of its predictor (1 for a dummy), and "
    "larger where the data demanded it."
)
_LIBRARIES = ("bayessem", "pymc", "pytensor", "nutpie", "arviz", "numba", "numpy", "scipy", "pandas")
_GUIDELINES = [
    ["Preamble: why Bayesian, and the goals", "For the authors to state"],
    ["1. Variables, likelihood, parameters, priors, prior predictive check", "Model; Estimates; Priors; Data"],
    ["2. Software, convergence and resolution of the chains", "Diagnostics; ESS and R-hat beside each estimate"],
    ["3. Posterior predictive check, and a summary of the posterior", "Fit; Estimates"],
    [
        "4. Decisions and their criteria",
        "This report makes none. State any that you make, such as a range of no effect.",
    ],
    ["5. Sensitivity to the priors", "Priors and their influence"],
    ["6. Reproducibility", "Reproducing this analysis. Post the script, the data and the saved fit."],
]


def _likelihood(analysis: Analysis) -> str:
    table, sample, sampler = analysis.posterior.spec.table, analysis.sample, analysis.posterior.sampler
    sentences = [
        *analysis.likelihood.describe(),
        _beside_the_parameters(table, sampler) if sampler else "",
        "Incomplete rows contributed their observed values, which assumes that the others are missing at random."
        * bool(sample.design.incomplete),
        "The exception is values that depend on a missing product of an outcome, which were left out."
        * (not sample.design.incomplete.isdisjoint(upstream_of(table))),
    ]
    return " ".join(filter(None, sentences))


def _beside_the_parameters(table: Table, sampler: Sampling) -> str:
    """Attached draws without scores prove nothing, as the user may have dropped them."""
    sampled = [
        *["the latent variables' scores"] * sampler.scores,
        *["the clusters' effects"] * sampler.cluster_effects,
        *["the items' latent responses"] * sampler.responses,
    ]
    sentences = [
        *["The latent variables were integrated out."]
        * bool(table.latents and not (sampler.attached or sampler.scores)),
        *[f"We sampled {listing(sampled)} along with the parameters."] * bool(sampled),
    ]
    return " ".join(sentences)


def _constraints(table: Table) -> list[str]:
    groups = len(layouts_of(table))
    values = ((table.parameters[row].name, value) for row, value in table.constants.items())
    kinds = {
        "Fixed": [f"{name} = {value:g}" for name, value in values if value],
        "Equal in all groups": [],
        "Equal": [],
        "Bounded": [inequality.text for inequality in table.inequalities],
    }
    for tied in ([table.parameters[row] for row in rows] for rows in table.copies.values() if len(rows) > 1):
        if not table.has_levels and [p.stem for p in tied] == [tied[0].stem] * groups:
            kinds["Equal in all groups"].append(tied[0].stem)
        else:
            kinds["Equal"].append(" = ".join(p.name for p in tied))
    return [f"{kind}: {listing(items, 40)}." for kind, items in kinds.items() if items]


def model(analysis: Analysis, diagram: Diagrammer) -> Iterator[Part]:
    table = analysis.posterior.spec.table
    groups = analysis.sample.design.groups
    for group in groups[:MOST_DIAGRAMS] or [None]:
        where = "" if group is None else f" in the group {group}"
        yield Picture(f"The model{where}, with standardized estimates.", diagram(group))
    if rest := groups[MOST_DIAGRAMS:]:
        yield Paragraph(f"The tables also cover {listing(rest)}.")
    yield Paragraph(f"{_likelihood(analysis)} In lavaan's notation:")
    yield Code(table.text)
    yield Bullets(_constraints(table))


def data(analysis: Analysis) -> Iterator[Part]:
    table, sample = analysis.posterior.spec.table, analysis.sample
    yield Bullets([f"Used: {describe_data(table, sample)}.", *analysis.model.notes])
    records, columns = {}, {part: name for name, own in table.outcomes.items() for part in own.predictors}
    for layout, group, size in zip(layouts_of(table), sample.groups, sample.sizes, strict=True):
        names = (columns.get(name, name) for name in (*layout.names, *layout.covariates))
        for name in (name for name in dict.fromkeys(names) if name not in table.observed_values):
            is_modelled = any(name in block.modelled_covariates for block in layout.blocks)
            role = "covariate" if name in layout.covariates else "modelled covariate" if is_modelled else "outcome"
            if isinstance(group, Cases):
                column = pd.Series(group.take([name])[:, 0])
                figures = [column.count(), size - column.count(), column.mean(), column.std()]
            else:
                place = group.columns.index(name)
                figures = [size, 0, np.nan if group.mean is None else group.mean[place], group.cov[place, place] ** 0.5]
            if (outcome := table.outcomes.get(name)) and outcome.levels:
                levels = (" < " if name in table.categories else ", ").join(map(str, outcome.levels))
                role, figures[2:] = f"{outcome.traits.values}: {levels}", [np.nan] * 2
            elif outcome:
                limits = listing(f"{limit:g}" for limit in outcome.limits if np.isfinite(limit))
                role = outcome.traits.title + f" at {limits}" * (outcome.family == "censored")
            records[name + layout.suffix] = [role, *figures]
    frame = pd.DataFrame(records.values(), pd.Index(list(records), name="name"), ["role", "n", "missing", "mean", "sd"])
    yield Exhibit(
        "variables",
        "The observed variables" + ", without the weights" * bool(analysis.model.options.sampling_weights) + ".",
        frame,
        grid_for(frame.dropna(axis=1, how="all")),
    )


def reproduction(analysis: Analysis) -> Iterator[Part]:
    versions = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    seed = (
        "The draws were sampled outside bayessem and attached, so their sampler and seed are not recorded here."
        if analysis.given_seed is None
        else f"Seed: {analysis.seed}. With it, the same call gives the same draws on one machine and the same versions."
        + (
            f" The draws were made with {sampler.software}."
            if (sampler := analysis.posterior.sampler)
            else " An earlier release made the draws. Its default priors, which the tables show, may not be today's."
        )
    )
    yield Bullets([seed, f"This report was made with Python {platform.python_version()}, {versions}."])
    yield Paragraph("With the text above and the data, this builds the model:")
    means = "sample_mean=means, " * analysis.posterior.spec.table.has_means
    given = "data" if analysis.sample.has_rows else f"sample_cov=covariances, {means}n=n"
    arguments = ["text", given, *(f"{name}={value!r}" for name, value in analysis.model.keywords.items())]
    yield Code(f"import bayessem as bs\n\nmodel = bs.Model({', '.join(arguments)})")


def _default_prior(parameter: Parameter, entry: Assignment, is_item: bool) -> str:
    """Say a default in units of the variables' SDs."""
    if parameter.kind == "covariances":
        return "uniform over valid matrices for correlations"
    if entry.scaled and parameter.composite:
        return "a uniform direction for a composite's standardized weights"
    if entry.scaled and entry.prior.family == "student_t":
        return "a uniform direction for the vector of a factor's SDs, means and incoming paths"
    if entry.scaled:
        kind = "ordinal items' loadings" if is_item else "paths out of a factor"
        return (
            f"normal(0, {ITEM_WIDTH if is_item else WIDTH:g}) for {kind}, markers included, on the factor's own scale"
        )
    width = f"{entry.prior.arguments[-1] / entry.unit:.3g}"
    if parameter.kind == "variances" and entry.prior.family == "student_t":
        return f"half-t({entry.prior.arguments[0]:g}, {width}) for the roots of dispersions"
    if parameter.kind == "variances":
        return f"half-normal({width}) for standard deviations"
    if parameter.op == "~1":
        return f"normal(the variable's mean, {width}) for intercepts"
    return f"normal(0, {width}) for {parameter.kind}"


def _priors(analysis: Analysis) -> str:
    spec = analysis.posterior.spec
    own = [row for row, entry in spec.priors.items() if entry != spec.defaults[row]]
    markers = {scale.variance: scale.marker for scale in spec.factor_scales if scale.marker is not None}
    about = {row: spec.table.parameters[markers.get(row, row)] for row in spec.priors if row not in own}
    defaults = (
        _default_prior(p, spec.priors[row], p.op == "=~" and p.rhs in spec.table.categories) for row, p in about.items()
    )
    rest = listing(dict.fromkeys(defaults), 12)
    small = [row for row in own if spec.priors[row].remark == "small-variance"]
    chosen = listing(
        (f"{spec.describe_prior(row)} on {spec.table.parameters[row].name}" for row in own if row not in small), 6
    )
    has_links = any(outcome.traits.values != "real" for outcome in spec.table.outcomes.values())
    sentences = [
        f"We set {chosen}." * bool(chosen),
        f"We freed {counted(len(small), 'omitted parameter')} under small-variance priors around zero." * bool(small),
        f"The {'other ' * bool(own)}priors were weakly informative defaults, in units taken from the data: {rest}."
        * bool(rest),
        _LINK_UNITS if rest and spec.scales.rows and has_links else "",
        f"We required {listing(item.text for item in spec.table.inequalities)}." * bool(spec.table.inequalities),
    ]
    return " ".join(filter(None, sentences))


def _algorithm(sampler: Sampling | None) -> str:
    if sampler is None or sampler.algorithm is None:
        return "Markov chain Monte Carlo"
    if sampler.algorithm == "fixed-time":
        return "Hamiltonian Monte Carlo with trajectories of a fixed integration time"
    if sampler.max_depth:
        return f"Hamiltonian Monte Carlo with trajectories of at most {2**sampler.max_depth - 1} steps"
    return "the No-U-Turn sampler" + f" in {sampler.library}" * bool(sampler.attached and sampler.library)


def _fit_sentence(measures: Measures) -> str:
    indices = [
        f"{LABELS[name]} {row['mean']:.3f} [{row['lower']:.3f}, {row['upper']:.3f}]"
        for name, row in measures.table.dropna(subset="mean").iterrows()
    ]
    if not indices or measures.df == 0:
        return measures.verdict
    return f"The posterior predictive p-value was {p_value(measures.ppp)}, with {listing(indices)}."


def methods(analysis: Analysis, interval: Interval) -> str:
    posterior, sampler = analysis.posterior, analysis.posterior.sampler
    state, (chains, draws) = posterior.convergence, posterior.values.shape[1:]
    rows = describe_data(replace(posterior.spec.table, categories={}), analysis.sample)
    checks = [
        f"the highest R-hat was {state.r_hat:.3f}",
        f"the lowest bulk effective sample size was {state.ess:,.0f}",
        # Another program's sampler may not count them.
        *[f"{counted(state.divergences, 'draw')} diverged"]
        * bool(analysis.given_seed is not None or state.divergences or (sampler and sampler.algorithm)),
    ]
    sentences = [
        f"We fitted a Bayesian structural equation model to {rows}, "
        f"using {(sampler and sampler.software) or 'bayessem'}.",
        *(f"We l{note[1:]}" for note in analysis.model.notes if re.match(r"Left out [\d,]+ rows? with", note)),
        _likelihood(analysis),
        _priors(analysis),
        f"We ran {counted(chains, 'chain')} of {_algorithm(sampler)}, and kept {counted(draws, 'draw')} from each.",
        "Draws in which a factor's sign had switched were turned to one orientation."
        * bool(np.any(posterior.statistics.get("relabelled", False))),
        f"The chains {'converged' if state.converged else 'did not converge'}: {listing(checks)}.",
        *(finding.statement for finding in analysis.verdicts if "converged" not in finding.kind),
        f"We report posterior means with {interval} intervals.",
        _fit_sentence(analysis.measures(interval)) if analysis.has_measures else "",
        influence(analysis),
    ]
    return " ".join(filter(None, sentences))


def for_authors(paragraph: str) -> Iterator[Part]:
    yield Paragraph(paragraph)
    yield Paragraph("Where this report meets the Bayesian analysis reporting guidelines (Kruschke 2021):", strong=True)
    yield Grid(["Step", "Where"], "<<", _GUIDELINES)
