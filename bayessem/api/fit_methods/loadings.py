"""Loadings as a table of items by factors."""

from typing import TYPE_CHECKING

from bayessem.posterior.derived import loadings
from bayessem.posterior.quantities import Interval
from bayessem.results.loadings import Loadings
from bayessem.state.analysis import Analysis

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class LoadingMethods:
    analysis: Analysis

    def loadings(self, *, standardized: bool = True, ci_prob: float = 0.95, ci_kind: str = "eti") -> Loadings:
        """Return the loadings, which print as a table of items by factors.

        Examples
        --------
        >>> text = 'efa("e")*f1 + efa("e")*f2 =~ x1 + x2 + x3 + x4 + x5 + x6'
        >>> bs.fit(text, bs.datasets.holzinger(), seed=1).loadings().table.idxmax(axis=1).tolist()
        ['f2', 'f2', 'f2', 'f1', 'f1', 'f1']
        """
        interval, analysis = Interval(ci_prob, ci_kind), self.analysis.checked_for("loadings()")
        posterior = analysis.derived.standardized_posterior if standardized else analysis.posterior
        return Loadings(loadings.loadings_of(posterior, interval), interval, standardized)

    def plot_loadings(self, *, ci_prob: float = 0.95, ci_kind: str = "eti") -> "Figure":
        """Draw the standardized loadings as a heat map. Those whose intervals exclude 0 are in bold.

        Examples
        --------
        >>> figure = bs.fit("f =~ x4 + x5 + x6", bs.datasets.holzinger(), seed=1).plot_loadings()
        """
        from bayessem.show.heat_maps import loadings_figure

        return loadings_figure(self.loadings(ci_prob=ci_prob, ci_kind=ci_kind).long, Interval(ci_prob, ci_kind))
