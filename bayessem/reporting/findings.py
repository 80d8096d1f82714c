"""The report's sections on what the draws show."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from bayessem.common.errors import counted, listing
from bayessem.posterior.checking.predictive import REPLICATES, histograms_of, predictive_frame
from bayessem.posterior.derived import items, natural
from bayessem.posterior.derived.effects import links_of
from bayessem.posterior.derived.intraclass import with_intraclass_correlations
from bayessem.posterior.draws import MAX_DIVERGENT, MAX_R_HAT, MIN_ESS
from bayessem.posterior.effective_prior import effective_prior
from bayessem.posterior.identification.sensitivity import SENSITIVE
from bayessem.posterior.psis import FEWEST_DRAWS
from bayessem.posterior.quantities import Interval, Quantities
from bayessem.results.measures import LABELS, SELDOM
from bayessem.show.document import Bullets, Paragraph
from bayessem.show.fits import estimates_grid, undefined_notes
from bayessem.show.frames import grid_for, p_value
from bayessem.show.page import Callout, Exhibit, Part, picture_of
from bayessem.state.analysis import Analysis

MOST_ROWS = 10  # of a ranked table
MOST_TRACES = 4
_TRACES = (
    "Trace plots, with a colour for each chain. They start with the parameters that mixed worst. The chains should "
    "overlap, with no trend."
)
MOST_VALIDATED = 10_000  # values, above which cross-validation would cost many fits


def _exhibit(name: str, caption: str, frame: pd.DataFrame, interval: Interval | None = None) -> list[Part]:
    """A table with no rows is left out."""
    if frame.empty:
        return []
    shown = frame[frame["note"] == ""] if "note" in frame else frame
    notes = [
        f"Undefined for {key}: {frame.at[key, 'note']}." for key in frame.index.difference(shown.index, sort=False)
    ]
    shown = shown.drop(columns="undefined") if notes and not shown["undefined"].any() else shown
    grid = grid_for(shown.drop(columns="centre", errors="ignore"), interval)  # a note says which rows are medians
    exhibits = [Exhibit(name, caption, frame, grid)] if len(shown) else []
    return [*exhibits, Bullets(undefined_notes(shown) + notes)]


def _ranked(name: str, caption: str, frame: pd.DataFrame, key: pd.Series, interval: Interval | None = None) -> Exhibit:
    """The page shows the rows with the largest `key`, and the export has all."""
    shown = frame.loc[key.sort_values(ascending=False, kind="stable").index[:MOST_ROWS]]
    caption += f" Shown: {len(shown)} of {len(frame):,} rows." * (len(shown) < len(frame))
    return Exhibit(name, caption, frame, grid_for(shown, interval))


def influence(analysis: Analysis) -> str:
    """Power-scaling cannot see a prior that is flat along a ridge, so it speaks only for what is identified."""
    if not analysis.is_assessed:
        return "The influence of the priors was not assessed."
    is_identified = analysis.status == "identified"
    found = analysis.sensitivity["prior"][is_identified].sort_values(ascending=False)
    opening = "The priors" if is_identified.all() else "Among the parameters that the data determine, the priors"
    if not is_identified.any():
        return "The priors influence every parameter, as the data determine none."
    if found.isna().all():
        return "There are too few draws to judge the influence of the priors."
    if names := list(found.index[found > SENSITIVE]):
        return f"{opening} noticeably influence {listing(names, 5)} (power-scaling sensitivity over {SENSITIVE})."
    return f"{opening} have little influence: no power-scaling sensitivity exceeds {SENSITIVE}."


def verdict(analysis: Analysis, interval: Interval) -> list[Callout]:
    order = {"prior conflict": 0, "collapsed class": 0, "converged": 1, "not converged": 1}
    found = sorted(analysis.verdicts, key=lambda finding: order.get(finding.kind, 2))
    identified = (
        "The model is identified: the data determine every parameter."
        if analysis.is_assessed and analysis.is_unique
        else "The model is locally identified. No second solution was found, though none is ruled out."
    )
    measures = [analysis.measures(interval)] if analysis.has_measures else []
    return [
        *(Callout(finding.statement, finding.kind != "converged") for finding in found),
        *[Callout(identified)] * bool((analysis.status == "identified").all()),
        *(Callout(own.verdict, not own.ppp >= SELDOM) for own in measures),
        Callout(influence(analysis)),
        *(Callout(finding.statement) for finding in analysis.cautions),
    ]


def estimates(analysis: Analysis, interval: Interval) -> Iterator[Part]:
    spec, derived = analysis.posterior.spec, analysis.derived
    yield Paragraph(
        f"The tables give posterior means and SDs, and {interval} intervals. Every quantity is computed draw by draw. "
        "ESS is the bulk effective sample size. A name reads as in the model's text: =~ is a loading, ~ a regression, "
        "~~ a variance or covariance, ~1 an intercept and | a threshold."
        + " Level 1 is within clusters, and level 2 between them." * spec.table.has_levels
        + " Level 3 is between the outer clusters." * (spec.table.depth == 3)
        + "".join(
            f" {name}~~{name} is a {own.traits.variance_is}, and no variance."
            for name, own in spec.table.outcomes.items()
            if own.traits.variance_is != "residual variance"
        )
    )
    summary, standardized = analysis.summary(interval), analysis.summary(interval, standardized=True)
    priors = {p.name: spec.describe_prior(row, rounded=False) for row, p in enumerate(spec.table.parameters)}
    frame = summary.assign(prior=summary.index.map(priors))
    yield Exhibit("estimates", "Estimates in the data's units.", frame, estimates_grid(spec, summary, interval))
    yield Bullets(undefined_notes(summary))
    varying = standardized[standardized["r_hat"].notna() | standardized.index.isin(spec.table.definitions)]
    caption = "Standardized estimates. Covariances are correlations, and variances are shares of the whole."
    caption += (
        " A product's coefficient is for one SD of each part. A defined quantity that holds a moderator's raw value "
        "has no standardized form: see the standardized effects."
    ) * bool(spec.table.products)
    caption += (
        " A count or a nominal outcome has no SD, so its coefficients stay on the log or logit scale, for one SD of "
        "the predictor."
    ) * any(own.traits.values in ("count", "nominal") for own in spec.table.outcomes.values())
    if spec.table.slopes:
        caption += (
            " A random slope is in SDs of its outcome for one SD of its predictor. Its mean, its variance and the "
            "paths to it are in that unit."
        )
    yield Exhibit("standardized", caption, standardized, estimates_grid(spec, varying, interval, with_priors=False))
    links = [
        link
        for link in links_of(spec.table)
        if link.is_indirect or spec.table.products or spec.table.slopes or not link.is_linear
    ]
    products = [link for link in links if link.is_linear or (link.is_indirect and not link.has_observed_mediator)]
    scale = "link" if spec.table.has_levels else "outcome"
    for name, in_sds, words in (
        ("effects", False, "in the data's units"),
        ("standardized_effects", True, "standardized"),
    ):
        effects = derived.effects(products if in_sds else links, in_sds, scale=scale).summary(interval)
        caption = f"Direct, indirect and total effects, {words}. y~x is the effect of x on y."
        caption += " Effects through random slopes are averages over the clusters." * bool(spec.table.slopes)
        caption += " A moderated effect holds only at the moderators' values beside it." * ("moderators" in effects)
        if scale == "outcome" and not in_sds and "scale" in effects:
            caption += (
                " Those with a scale and a contrast are natural effects of that change, averaged over the sample by "
                f"simulation at {natural.DRAWS} draws. {natural.ASSUMPTIONS}"
            )
        yield from _exhibit(name, caption, effects, interval)
    if with_intraclass_correlations(spec.table):
        caption = "Intraclass correlations: the share of each variable's variance that lies at a higher level."
        yield from _exhibit("icc", caption, derived.intraclass_correlations.summary(interval), interval)
    caption = "Explained variance (R²)."
    if any(own.traits.values == "ordinal" or own.family == "censored" for own in spec.table.outcomes.values()):
        caption += " That of an ordinal or censored variable is of its latent response."
    yield from _exhibit("r_squared", caption, derived.r_squared.summary(interval), interval)
    caption = "Reliability (ω) of the sum of each factor's indicators, with negatively loading ones reversed."
    yield from _exhibit("reliability", caption, derived.reliability.summary(interval), interval)
    yield from _items(analysis, interval)


def _items(analysis: Analysis, interval: Interval) -> Iterator[Part]:
    from bayessem.show.items import MOST_PANELS, information_figure

    table = analysis.posterior.spec.table
    if not (chosen := items.items_of(table)):
        return
    found = analysis.derived.item_parameters(chosen)
    slopes = {item.parameters[0]: found.quantities.draws[item.parameters[0]] for item in chosen}
    caption = (
        "The items' discriminations, for one SD of the factor. One in the logit metric is about 1.7 times one in the "
        "probit metric. A negative one marks a reversed item."
    )
    frame = replace(found, quantities=Quantities(slopes)).summary(interval)
    yield from _exhibit("discriminations", caption, frame.rename(index=lambda name: name.rpartition(":")[0]), interval)
    information = items.information(table, chosen, found, None, interval)
    if information["factor"].nunique() <= MOST_PANELS:
        caption = "The information in each factor's ordinal items. A score's standard error is about 1/√information."
        yield picture_of(information_figure(information, interval, by_item=False), caption)
    yield Bullets(items.without_test(table, chosen))


def fit(analysis: Analysis, interval: Interval) -> Iterator[Part]:
    if analysis.has_measures:
        yield from _misfit(analysis, interval)
    else:
        yield Bullets([f"There are no fit indices for {analysis.likelihood.title}.", _cross_validation(analysis)])
    if analysis.likelihood.gives("simulate"):
        yield from _predictive(analysis, interval, prior=False)


def _misfit(analysis: Analysis, interval: Interval) -> Iterator[Part]:
    measures, checks = analysis.measures(interval), analysis.checks
    yield Paragraph(measures.verdict)
    if checks.has_reference:
        frame = pd.concat([pd.DataFrame({"mean": [measures.ppp]}, ["ppp"]), measures.table]).rename_axis("name")
        grid = grid_for(frame.dropna(subset="mean").rename(index=LABELS | {"ppp": "Posterior predictive p"}), interval)
        if measures.ppp >= 0:
            grid = replace(grid, rows=[[grid.rows[0][0], p_value(measures.ppp), *grid.rows[0][2:]], *grid.rows[1:]])
        caption = (
            "Global fit. By rules of thumb, BRMSEA and SRMR up to 0.05 and BCFI and BTLI from 0.95 show close fit."
        )
        yield Exhibit("fit", caption, frame, grid)
    yield Bullets([*measures.notes, _cross_validation(analysis)])
    if checks.has_reference and (measures.df or 0) > 0:
        caption = (
            "The largest residuals: observed minus implied moments, standardized so that an observed covariance is a "
            "correlation. Those beyond 0.1 deserve a look."
        )
        yield from _exhibit("residuals", caption, checks.residuals(interval, MOST_ROWS), interval)
        caption = (
            "The changes that would help most and leave the model identified, with the fall in chi-square and the "
            "parameter's change if each alone were freed. They come from these data, so they are hypotheses."
        )
        if analysis.identification.identified:  # else no further path can leave it so
            yield from _exhibit("omitted_paths", caption, checks.omitted_paths(MOST_ROWS // 2))


def _cross_validation(analysis: Analysis) -> str:
    unit = analysis.likelihood.unit
    if not analysis.likelihood.gives("casewise"):
        return f"There is no cross-validation for {analysis.likelihood.title}."
    if not analysis.sample.has_rows:
        return "There is no cross-validation, as published moments have no cases."
    if analysis.posterior.values[0].size < FEWEST_DRAWS:
        return "There are too few draws for cross-validation."
    if sum(analysis.sample.sizes) * len(analysis.posterior.spec.table.blocks[0].observed) > MOST_VALIDATED:
        return "For data of this size, cross-validation takes longer than the rest and is left to fit.loo()."
    loo = analysis.validation.result
    doubtful = int((loo.pareto_k > loo.good_k).sum())
    return (
        f"Leaving out one {unit} at a time, with any factors integrated out: elpd {loo.elpd:,.1f} (standard error "
        f"{loo.se:.1f}) and {loo.p:.1f} effective parameters. Pareto k exceeds {loo.good_k:.2g} for "
        + (f"{counted(doubtful, unit)}, so the estimate is unreliable." if doubtful else f"no {unit}.")
    )


def _predictive(analysis: Analysis, interval: Interval, prior: bool) -> Iterator[Part]:
    from bayessem.show.predictive import predictive_figure

    source, variables = "prior" if prior else "posterior", analysis.replicates(prior)
    frame = predictive_frame(variables, interval, prior)
    caption = (
        f"{source.capitalize()} predictive check: the statistics that lie farthest out among {REPLICATES} data sets "
        f"made from the {source}. p is the share of these that exceed the data."
    )
    caption += " Broad priors make data that vary far more than the real ones." * prior
    yield _ranked(f"{source}_predictive", caption, frame, (frame["p"] - 0.5).abs(), interval)
    if not prior and variables[0].values is not None:
        caption = "The outcomes' distributions in the data and in data made from the posterior."
        yield picture_of(predictive_figure(histograms_of(variables, None), prior), caption)


def priors(analysis: Analysis, interval: Interval) -> Iterator[Part]:
    if not analysis.likelihood.gives("priors"):
        yield Paragraph(f"The priors beside the estimates are those of the text. {influence(analysis)}")
        return
    spec = analysis.posterior.spec
    own = [spec.table.parameters[row].name for row, entry in spec.priors.items() if entry != spec.defaults[row]]
    yield Paragraph(
        "Each prior stands beside its estimate above. The defaults are weakly informative: they are scaled to the "
        "data, and allow any plausible standardized effect. "
        + (f"The analyst chose the priors of {listing(own)}." if own else "This model uses only the defaults.")
    )
    effective = effective_prior(analysis.prior, interval)
    cut = effective[effective["cut_by"] != ""]
    caption = "The effective priors, where the model's constraints cut the stated ones."
    if len(cut):
        yield _ranked("effective_prior", caption, effective, pd.Series(0, cut.index), interval)
    if analysis.likelihood.gives("simulate"):
        yield from _predictive(analysis, interval, prior=True)
    yield Paragraph(influence(analysis))
    if (sensitivity := analysis.sensitivity)["prior"].notna().any():
        caption = (
            "The parameters most sensitive to the priors, by power-scaling (Kallioinen et al. 2024): their means with "
            "all priors raised to the powers 0.5 (weaker) and 2 (stronger), and their sensitivities to the prior and "
            "the likelihood. A mean is left out where only a refit could tell."
        )
        yield _ranked(
            "sensitivity", caption, sensitivity, (sensitivity["prior"] + (analysis.status != "identified")).dropna()
        )


def diagnostics(analysis: Analysis) -> Iterator[Part]:
    from bayessem.show.traces import trace_figure

    posterior = analysis.posterior
    state, diagnostics, (chains, draws) = posterior.convergence, posterior.diagnostics, posterior.values.shape[1:]
    yield Bullets(
        [
            f"{counted(chains, 'chain')} of {counted(draws, 'draw')}, after warm-up.",
            f"The lowest bulk ESS is {state.ess:,.0f}, for {state.ess_of} (needed: {MIN_ESS}). The lowest tail ESS is "
            f"{diagnostics['ess_tail'].min():,.0f}.",
            f"The highest rank-normalized R-hat is {state.r_hat:.3f}, for {state.r_hat_of} (allowed: {MAX_R_HAT}).",
            f"{counted(state.divergences, 'draw')} diverged (allowed: {MAX_DIVERGENT:.1%}).",
        ]
    )
    yield picture_of(trace_figure({name: posterior.reported[name] for name in _traced(analysis)}), _TRACES)


def _traced(analysis: Analysis) -> list[str]:
    """The worst by each diagnostic, and then what is defined or labelled."""
    state, table = analysis.posterior.convergence, analysis.model.table
    names = [state.r_hat_of, state.ess_of, *table.definitions, *(p.name for p in table.parameters if p.label)]
    varying = analysis.posterior.diagnostics.dropna().sort_values("ess_bulk").index
    return list(dict.fromkeys([*names[:2], *(name for name in (*names, *varying) if name in varying)]))[:MOST_TRACES]
