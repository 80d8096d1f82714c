"""The report's part on effects that depend on a moderator."""

from collections.abc import Iterator
from contextlib import suppress

from bayessem.common.errors import BayesSEMError
from bayessem.posterior.derived.moderation import conditional_effects, probes_of
from bayessem.posterior.derived.probes import NumericProbe
from bayessem.posterior.quantities import Interval
from bayessem.show.document import Paragraph
from bayessem.show.frames import grid_for
from bayessem.show.page import Exhibit, Part, picture_of
from bayessem.state.analysis import Analysis

MOST_PLOTTED = 9  # effects


def moderation(analysis: Analysis, interval: Interval) -> Iterator[Part]:
    from bayessem.show.moderation import regions_figure, slopes_figure

    probes = probes_of(analysis.derived)
    if not probes:
        return
    try:
        frame = conditional_effects(probes, False, interval)
    except BayesSEMError as error:  # published moments may not show where a moderator lies
        yield Paragraph(f"There are no conditional effects. {error}")
        return
    caption = (
        "Conditional effects, at the moderator's values in their names, and their change for one unit of the "
        "moderator, or from its reference level. For an indirect effect, that change is the index of moderated "
        "mediation."
    )
    yield Exhibit("conditional_effects", caption, frame, grid_for(frame.drop(columns="value"), interval))
    if sum(len(probe.moderated) for probe in probes) <= MOST_PLOTTED:
        with suppress(BayesSEMError):  # where the means are unknown, or a mediator is not linear
            caption = "Simple slopes. Each line's slope is the total effect at that value of the moderator."
            yield picture_of(slopes_figure(probes, interval), caption)
        if any(isinstance(probe, NumericProbe) for probe in probes):
            caption = "Johnson-Neyman regions. The band is coloured where the effect's interval excludes zero."
            yield picture_of(regions_figure(probes, interval), caption)
