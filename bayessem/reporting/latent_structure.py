"""The report's parts on exploratory factors and latent classes."""

from collections.abc import Iterator

import numpy as np

from bayessem.posterior.derived import classes
from bayessem.posterior.derived.loadings import loadings_of
from bayessem.posterior.derived.profiles import profiles_of
from bayessem.posterior.quantities import Interval
from bayessem.show.frames import grid_for
from bayessem.show.loadings import loading_grids, loadings_caption
from bayessem.show.page import Exhibit, Part, picture_of
from bayessem.spec.description.growth_curves import growth_curves
from bayessem.state.analysis import Analysis


def loadings(analysis: Analysis, interval: Interval) -> Iterator[Part]:
    from bayessem.show.heat_maps import MOST_CELLS, loadings_figure

    if not analysis.model.table.has_dense_loadings:
        return
    long = loadings_of(analysis.derived.standardized_posterior, interval)
    if len(long) <= MOST_CELLS:
        yield picture_of(loadings_figure(long, interval), "The standardized loadings' posterior means.")
    yield from (Exhibit("loadings", loadings_caption(interval, True), long, grid) for grid in loading_grids(long))


def latent_classes(analysis: Analysis, interval: Interval) -> Iterator[Part]:
    from bayessem.show.profiles import profiles_figure

    if not analysis.model.allows("class_probabilities()"):
        return
    shares = classes.mean_shares(analysis.posterior)
    if len(shares) == 1:
        return
    assignment = classes.assignment_of(analysis.class_probabilities, analysis.sample)
    frame = assignment.counts[["share", "cases"]].assign(share=shares, certainty=np.diag(assignment.given_likeliest))
    frame = frame.rename(index="Class {}".format).rename_axis("name")
    caption = (
        "The classes' shares, the cases for which each is the likeliest, and their mean probability of being in it. "
        f"The relative entropy is {assignment.entropy:.2f}, where 1 would mean that no case is in doubt."
    )
    yield Exhibit("classes", caption, frame, grid_for(frame))
    profiles, curves = profiles_of(analysis.derived, interval), growth_curves(analysis.model.table)
    yield picture_of(profiles_figure(profiles, shares, curves, interval), "What each class is like.")
