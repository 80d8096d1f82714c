"""What a series shows about time: its networks, its effects by interval, its states and its future."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayessem.common.errors import whole_number
from bayessem.posterior.checking.autocorrelations import autocorrelations
from bayessem.posterior.derived.lagged_effects import lagged_effects
from bayessem.posterior.derived.networks import networks
from bayessem.posterior.quantities import Interval
from bayessem.state.analysis import Analysis

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from bayessem.posterior.scores.states import Series


class SeriesMethods:
    analysis: Analysis

    def networks(self, ci_prob: float = 0.95, ci_kind: str = "eti") -> pd.DataFrame:
        """Return the edges of the temporal, contemporaneous and between-person networks, laid out as `summary`.

        A temporal edge is a lagged effect, standardized within persons. The others are partial correlations: of what
        the past leaves unexplained, and of the persons' means. An edge that the model rules out has no row.

        Examples
        --------
        >>> rows = bs.datasets.emotions().query("person == 2")
        >>> fit = bs.fit("happy + sad ~ lag(happy) + lag(sad); happy ~~ sad", rows, time="beep", seed=1)
        >>> fit.networks().index[-1]
        'happy~~sad: contemporaneous'
        """
        return networks(self.analysis.checked_for("networks()").derived, Interval(ci_prob, ci_kind))

    def plot_networks(self, ci_prob: float = 0.95, ci_kind: str = "eti") -> "Figure":
        """Draw the networks side by side. An edge whose interval includes zero is grey, and has no number.

        Examples
        --------
        >>> rows = bs.datasets.emotions().query("person == 2")
        >>> figure = bs.fit("happy + sad ~ lag(happy) + lag(sad)", rows, time="beep", seed=1).plot_networks()
        """
        from bayessem.show.networks import networks_figure

        return networks_figure(self.networks(ci_prob, ci_kind), Interval(ci_prob, ci_kind))

    def lagged_effects(
        self,
        source: str | None = None,
        outcome: str | None = None,
        *,
        intervals: float | Sequence[float] | None = None,
        standardized: bool = False,
        ci_prob: float = 0.95,
        ci_kind: str = "eti",
    ) -> pd.DataFrame:
        """Return the total effect of a rise in one variable on another after each interval, laid out as `summary`.

        This is the impulse response. Where persons differ, it is the average of the stable persons' own effects.

        Parameters
        ----------
        source, outcome
            Variables' names. By default, every variable of a lagged path or a drift.
        intervals
            In the unit of the time column. With `lag()` they are multiples of its step. By default they run from 0
            until the effects have faded.
        standardized
            Whether the effects are in each person's own SDs.

        Examples
        --------
        >>> fit = bs.fit("sad ~ lag(sad)", bs.datasets.emotions().query("person == 2"), time="beep", seed=1)
        >>> list(fit.lagged_effects(intervals=[1, 2]).index)
        ['sad~sad: after 1', 'sad~sad: after 2']
        """
        derived = self.analysis.checked_for("lagged_effects()").derived
        return lagged_effects(derived, source, outcome, intervals, standardized, Interval(ci_prob, ci_kind))

    def plot_lagged_effects(
        self,
        source: str | None = None,
        outcome: str | None = None,
        *,
        intervals: float | Sequence[float] | None = None,
        standardized: bool = False,
        ci_prob: float = 0.95,
        ci_kind: str = "eti",
    ) -> "Figure":
        """Plot each effect of `lagged_effects` against the interval, with its band.

        Examples
        --------
        >>> fit = bs.fit("sad ~ lag(sad)", bs.datasets.emotions().query("person == 2"), time="beep", seed=1)
        >>> figure = fit.plot_lagged_effects()
        """
        from bayessem.show.series import lagged_effects_figure, unit_of_time

        frame = self.lagged_effects(
            source, outcome, intervals=intervals, standardized=standardized, ci_prob=ci_prob, ci_kind=ci_kind
        )
        model, interval = self.analysis.model, Interval(ci_prob, ci_kind)
        return lagged_effects_figure(
            frame, model.table, unit_of_time(model.design, model.options), standardized, interval
        )

    def states(self, data: Any = None, ci_prob: float = 0.95, seed: int | None = None) -> pd.DataFrame:
        """Return each factor and observed variable at every occasion, given the whole series, laid out as `scores`.

        The index is the cluster and the time. The column `absent` marks the occasions that have no row. There, a
        variable that depends on a covariate whose value is unknown is NaN. `data` and `seed` are as for `scores`.

        Examples
        --------
        >>> fit = bs.fit("sad ~ lag(sad)", bs.datasets.emotions().query("person == 2"), time="beep", seed=1)
        >>> list(fit.states())
        ['sad', 'sad_sd', 'sad_lower', 'sad_upper', 'absent']
        """
        return self._series("states()", data, ci_prob, seed).states()

    def forecast(
        self,
        steps: int = 10,
        future: Mapping[str, Any] | pd.DataFrame | None = None,
        *,
        data: Any = None,
        ci_prob: float = 0.95,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Return each variable at the next occasions of each series, laid out as `states`. Trends continue.

        The intervals are for the values to come, and allow for the unknown parameters and the person's own effects.
        Counts and answers are on their own scales.

        Parameters
        ----------
        steps
            The number of occasions. In continuous time they are the median interval apart.
        future
            The values to come of covariates that change: `{"dose": 2}`, or one for each step. A DataFrame with the
            clusters' column gives each person's own, with a row for each step. A normal variable that has a model
            may be given too, and is then taken as observed.
        data, seed
            As for `scores`. Other rows are continued in place of those that were fitted.

        Examples
        --------
        >>> fit = bs.fit("sad ~ lag(sad)", bs.datasets.emotions().query("person == 2"), time="beep", seed=1)
        >>> fit.forecast(3).shape
        (3, 4)
        """
        return self._series("forecast()", data, ci_prob, seed).forecast(whole_number("steps", steps, 1), future)

    def plot_series(
        self,
        names: str | Sequence[str] | None = None,
        *,
        cluster: Hashable = None,
        group: Hashable = None,
        steps: int = 0,
        future: Mapping[str, Any] | pd.DataFrame | None = None,
        data: Any = None,
        ci_prob: float = 0.95,
    ) -> "Figure":
        """Plot one series' data, its smoothed states and so many `steps` of its forecast. By default it is the first.

        An indicator's line in the past leaves out its measurement error. The other arguments are those of `forecast`.

        Examples
        --------
        >>> fit = bs.fit("sad ~ lag(sad)", bs.datasets.emotions().query("person == 2"), time="beep", seed=1)
        >>> figure = fit.plot_series(steps=5)
        """
        from bayessem.show.series import series_figure

        series, steps = self._series("states()", data, ci_prob, None), whole_number("steps", steps, 0)
        frames, title = series.for_plot([names] if isinstance(names, str) else names, cluster, group, steps, future)
        return series_figure(frames, title, Interval(ci_prob))

    def autocorrelations(
        self, names: str | Sequence[str] | None = None, *, lags: int = 10, ci_prob: float = 0.95, ci_kind: str = "eti"
    ) -> pd.DataFrame:
        """Return the outcomes' auto- and cross-correlations in the data and in 200 replicates, as `predictive_check`.

        They are taken within persons, at each lag up to `lags`. In continuous time a lag counts rows.

        Examples
        --------
        >>> fit = bs.fit("sad ~ lag(sad)", bs.datasets.emotions().query("person == 2"), time="beep", seed=1)
        >>> list(fit.autocorrelations(lags=2).index)
        ['sad~~lag(sad)', 'sad~~lag(sad,2)']
        """
        analysis, interval = self.analysis.checked_for("autocorrelations()"), Interval(ci_prob, ci_kind)
        names = [names] if isinstance(names, str) else names
        return autocorrelations(analysis.posterior, analysis.likelihood, names, lags, analysis.seed, interval)

    def plot_autocorrelations(
        self, names: str | Sequence[str] | None = None, *, lags: int = 10, ci_prob: float = 0.95, ci_kind: str = "eti"
    ) -> "Figure":
        """Plot `autocorrelations` against the replicates' band. With over four outcomes, only each one's own.

        Examples
        --------
        >>> fit = bs.fit("sad ~ lag(sad)", bs.datasets.emotions().query("person == 2"), time="beep", seed=1)
        >>> figure = fit.plot_autocorrelations()
        """
        from bayessem.show.series import autocorrelations_figure

        frame = self.autocorrelations(names, lags=lags, ci_prob=ci_prob, ci_kind=ci_kind)
        return autocorrelations_figure(frame, Interval(ci_prob, ci_kind))

    def _series(self, result: str, data: Any, ci_prob: float, seed: int | None) -> "Series":
        from bayessem.posterior.scores.states import Series

        analysis, sample = self.analysis, self.analysis.checked_for(result).sample_to_score(result, data)
        seed = analysis.seed if seed is None else seed
        return Series(analysis.posterior, analysis.likelihood, sample, analysis.model.options, ci_prob, seed)
