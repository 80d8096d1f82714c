"""The report's parts on a series: its networks, its effects by interval, and its autocorrelations."""

from collections.abc import Iterator
from contextlib import suppress

from bayessem.common.errors import BayesSEMError
from bayessem.posterior.checking.autocorrelations import autocorrelations
from bayessem.posterior.derived.lagged_effects import lagged_effects
from bayessem.posterior.derived.networks import networks
from bayessem.posterior.quantities import Interval
from bayessem.reporting.exhibits import table_with_notes
from bayessem.show.document import Paragraph
from bayessem.show.page import Part, picture_of
from bayessem.state.analysis import Analysis

MOST_VARIABLES = 4  # whose effects on each other are drawn
LAGS = 6


def dynamics(analysis: Analysis, interval: Interval) -> Iterator[Part]:
    from bayessem.show.networks import networks_figure
    from bayessem.show.series import lagged_effects_figure, unit_of_time

    model, derived = analysis.model, analysis.derived
    if not model.allows("networks()"):
        return
    groups = derived.solution.occasions.values()
    if any(occasions.recursion.has_random_dynamics for occasions in groups):
        yield Paragraph(
            "Standardized values, R² and the networks use each person's own stationary variances, and are averaged "
            "over the population's stable persons. fit.cluster_effects() gives each person's own effects, and the "
            "probability that the person is unstable."
        )
    edges, variables = networks(derived, interval), max(len(occasions.nodes) for occasions in groups)
    if variables > 1 and len(edges):
        caption = (
            "The networks. A temporal edge is a standardized effect over one step. The others are partial "
            "correlations: of what the past leaves unexplained, and of the persons' means."
        )
        shown = edges.drop(columns=["network", "source", "target", "lag", "group"], errors="ignore")
        yield from table_with_notes("networks", caption, shown, interval)
        with suppress(BayesSEMError):  # where they are too large to draw
            yield picture_of(networks_figure(edges, interval), "The same networks.")
    if variables <= MOST_VARIABLES:
        with suppress(BayesSEMError):  # where nothing carries over, or a feedback loop leaves no source
            effects = lagged_effects(derived, None, None, None, True, interval)
            figure = lagged_effects_figure(
                effects, model.table, unit_of_time(model.design, model.options), True, interval
            )
            yield picture_of(figure, "The total effect of a rise of one SD, as a function of the interval after it.")


def autocorrelation_check(analysis: Analysis, interval: Interval) -> Iterator[Part]:
    from bayessem.show.series import autocorrelations_figure

    if not analysis.model.allows("autocorrelations()"):
        return
    with suppress(BayesSEMError):  # where no rows are neighbours, or the outcomes are too many to draw
        frame = autocorrelations(analysis.posterior, analysis.likelihood, None, LAGS, analysis.seed, interval)
        caption = (
            "Correlations between occasions, within persons, in the data and in data made from the posterior. A run of "
            "points outside the band suggests a further lag, a trend or measurement error."
        )
        yield picture_of(autocorrelations_figure(frame, interval), caption)
