"""Effects that depend on a moderator."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from bayessem.posterior.derived import moderation
from bayessem.posterior.derived.probes import Probe
from bayessem.posterior.quantities import Interval
from bayessem.state.analysis import Analysis

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ModerationMethods:
    analysis: Analysis

    def conditional_effects(
        self,
        source: str | None = None,
        outcome: str | None = None,
        moderator: str | None = None,
        *,
        at: moderation.At = None,
        standardized: bool = False,
        ci_prob: float = 0.95,
        ci_kind: str = "eti",
    ) -> pd.DataFrame:
        """Return each moderated effect at some values of its moderator, and its change per unit, laid out as `summary`.

        The change in an indirect effect is the index of moderated mediation. Where a link is not linear, the effects
        are on its linear predictor, as the column `scale` says.

        Parameters
        ----------
        source, outcome, moderator
            Variables' names. By default, every effect that the second part of a product moderates.
        at
            A list of values for a moderator: `{"w": [2, 4]}`. By default its mean and one SD to each side, or both of
            its values. One number holds a moderator there while another varies, and by default it is at its mean.
            A categorical moderator takes levels, by default all, and its changes are from the reference level.
        standardized
            Whether the effects are in SDs, and their changes are for one SD. `at` stays in the data's units.

        Examples
        --------
        >>> fit = bs.fit("x4 ~ x1; x5 ~ x4 + x7 + x4:x7", bs.datasets.holzinger(), seed=1)
        >>> fit.conditional_effects("x1", "x5")["meaning"].tolist()
        ['-1 SD', 'mean', '+1 SD', 'index of moderated mediation']
        """
        probes = self._probes(source, outcome, moderator, at)
        return moderation.conditional_effects(probes, standardized, Interval(ci_prob, ci_kind))

    def johnson_neyman(
        self,
        source: str | None = None,
        outcome: str | None = None,
        moderator: str | None = None,
        *,
        at: moderation.At = None,
        ci_prob: float = 0.95,
        ci_kind: str = "eti",
    ) -> pd.DataFrame:
        """Return the moderator's ranges in which each effect's interval is positive, negative or on both sides of zero.

        They cover its observed range, or 2.5 SDs around a factor's mean. The arguments are `conditional_effects`'s.

        Examples
        --------
        >>> fit = bs.fit("x4 ~ x1; x5 ~ x4 + x7 + x4:x7", bs.datasets.holzinger(), seed=1)
        >>> fit.johnson_neyman("x4", "x5")["effect"].tolist()
        ['positive']
        """
        return moderation.regions(self._probes(source, outcome, moderator, at), Interval(ci_prob, ci_kind))

    def plot_johnson_neyman(
        self,
        source: str | None = None,
        outcome: str | None = None,
        moderator: str | None = None,
        *,
        at: moderation.At = None,
        ci_prob: float = 0.95,
        ci_kind: str = "eti",
    ) -> "Figure":
        """Plot each effect across its moderator's range, with the regions of `johnson_neyman`.

        Examples
        --------
        >>> fit = bs.fit("x4 ~ x1; x5 ~ x4 + x7 + x4:x7", bs.datasets.holzinger(), seed=1)
        >>> len(fit.plot_johnson_neyman("x1", "x5").axes)
        1
        """
        from bayessem.show.moderation import regions_figure

        return regions_figure(self._probes(source, outcome, moderator, at), Interval(ci_prob, ci_kind))

    def plot_slopes(
        self,
        source: str | None = None,
        outcome: str | None = None,
        moderator: str | None = None,
        *,
        at: moderation.At = None,
        ci_prob: float = 0.95,
        ci_kind: str = "eti",
    ) -> "Figure":
        """Plot the predicted outcome against the source, with a line for each value of `conditional_effects`.

        Examples
        --------
        >>> fit = bs.fit("x4 ~ x1; x5 ~ x4 + x7 + x4:x7", bs.datasets.holzinger(), seed=1)
        >>> len(fit.plot_slopes("x4", "x5").axes[0].lines)
        3
        """
        from bayessem.show.moderation import slopes_figure

        return slopes_figure(self._probes(source, outcome, moderator, at), Interval(ci_prob, ci_kind))

    def _probes(self, *request: Any) -> list[Probe]:
        return moderation.required(moderation.probes_of(self.analysis.derived, *request))
