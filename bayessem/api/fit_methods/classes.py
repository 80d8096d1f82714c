"""Latent classes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayessem.common.errors import BayesSEMError, whole_number
from bayessem.posterior.derived.classes import chosen_variables
from bayessem.posterior.derived.profiles import profiles_of, time_of
from bayessem.posterior.quantities import Interval
from bayessem.posterior.scores.class_probabilities import assignments_of, probabilities_of, probability_frame
from bayessem.results.classification import Classification
from bayessem.results.transitions import Transitions
from bayessem.state.analysis import Analysis
from bayessem.state.transitions import moves_at, routes_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PATHS = 100


class ClassMethods:
    analysis: Analysis

    def class_probabilities(self, data: Any = None, *, variable: str | None = None) -> pd.DataFrame:
        """Return each row's probability of each class, averaged over the posterior, and its likeliest `class`.

        `data` may give other rows, as for `scores`. Several class variables stand side by side under their names,
        unless `variable` names one.

        Examples
        --------
        >>> fit = bs.fit("x4 + x5 + x6 ~ 1", bs.datasets.holzinger(), classes=2, seed=1)
        >>> list(fit.class_probabilities())
        [1, 2, 'class']
        """
        analysis = self.analysis.checked_for("class_probabilities()")
        variables = chosen_variables(analysis.model.table, variable)
        if data is None:
            return probability_frame(analysis.class_probabilities, variables, analysis.sample)
        sample = analysis.model.rows_to_score(data)
        probabilities = probabilities_of(analysis.posterior, analysis.likelihood, sample)
        return probability_frame(probabilities, variables, sample)

    def entropy(self, variable: str | None = None) -> float:
        """Return the relative entropy: 1 if every row's class is certain, and 0 if all are equally likely.

        It is that of one class `variable`, or the mean over all of them.

        Examples
        --------
        >>> round(bs.fit("x4 + x5 + x6 ~ 1", bs.datasets.holzinger(), classes=2, seed=1).entropy(), 1)
        0.7
        """
        self.analysis.model.require("entropy()")
        return self.classification(variable).entropy

    def classification(self, variable: str | None = None) -> Classification:
        """Return the classes' sizes, and the tables of the likeliest class against the true one.

        They are those of one class `variable`, or of all. Any groups are pooled.

        Examples
        --------
        >>> fit = bs.fit("x4 + x5 + x6 ~ 1", bs.datasets.holzinger(), classes=2, seed=1)
        >>> fit.classification().given_likeliest.sum(axis=1).round(6).tolist()
        [1.0, 1.0]
        """
        analysis, table = self.analysis, self.analysis.model.table_for("classification()")
        variables = chosen_variables(table, variable)
        return Classification(assignments_of(table, analysis.class_probabilities, variables, analysis.sample))

    def profiles(
        self, ci_prob: float = 0.95, ci_kind: str = "eti", *, variable: str | None = None, over: str | None = None
    ) -> pd.DataFrame:
        """Return each outcome's mean, or each answer's probability, in each class, with an interval.

        An ordinal item also has its mean answer. Covariates count as they vary in the whole sample.

        Parameters
        ----------
        variable
            A class variable. By default each of them.
        over
            A covariate, at each value of which the profiles are given, in the rows that have that value. Where the
            classes are of clusters, as in a growth mixture in long format, it is by default the first one of level 1.

        Examples
        --------
        >>> fit = bs.fit("x4 + x5 + x6 ~ 1", bs.datasets.holzinger(), classes=2, seed=1)
        >>> list(fit.profiles().index[:2])
        ['x4[1]', 'x5[1]']
        """
        table = self.analysis.model.table_for("profiles()")
        variables = chosen_variables(table, variable)
        over = over or time_of(table, variables)
        return profiles_of(self.analysis.derived, variables, over, Interval(ci_prob, ci_kind))

    def plot_profiles(
        self,
        *,
        variable: str | None = None,
        over: str | None = None,
        answers: bool = False,
        ci_prob: float = 0.95,
        ci_kind: str = "eti",
    ) -> "Figure":
        """Plot `profiles`, with a line for each class. Means in unlike units are standardized.

        An ordinal item is drawn by its mean answer, or with `answers=True` as a bar of all its answers' probabilities.
        The outcomes of a growth curve are drawn over time. Class variables with the same profiles are drawn once.

        Examples
        --------
        >>> figure = bs.fit("x4 + x5 + x6 ~ 1", bs.datasets.holzinger(), classes=2, seed=1).plot_profiles()
        """
        from bayessem.show.profiles import profiles_figure

        frame = self.profiles(ci_prob, ci_kind, variable=variable, over=over)
        return profiles_figure(frame, self.analysis.posterior, Interval(ci_prob, ci_kind), answers)

    def transitions(
        self,
        at: Mapping[str, Any] | None = None,
        *,
        waves: Sequence[str] | int | None = None,
        paths: int = 10,
        ci_prob: float = 0.95,
        ci_kind: str = "eti",
    ) -> Transitions:
        """Return the chances of moving between classes, with the commonest paths and a flow plot.

        Parameters
        ----------
        at
            One value for some predictors of the classes, which all cases are then given. The others vary as they do in
            the sample. It may also give a class of another class variable, such as `mover`, or a group by its column.
        waves
            The class variables through which the paths and the plot go. By default the longest chain of them. A number
            takes so many from the first, and in long format the default is 5 occasions.
        paths
            How many paths to list.

        Examples
        --------
        >>> visits = bs.datasets.liver().pivot(index="patient", columns="year", values="bilirubin").add_prefix("y")
        >>> logs = visits.transform("log")
        >>> fit = bs.fit("a =~ y0; b =~ y1; b ~ a", logs, classes={"a": 2, "b": 2}, invariant=True, seed=1)
        >>> fit.transitions().summary().index[1]
        'transition(a, b)[1,2]'
        """
        analysis, interval = self.analysis.checked_for("transitions()"), Interval(ci_prob, ci_kind)
        if whole_number("paths", paths, 1) > MOST_PATHS:
            raise BayesSEMError(f"At most {MOST_PATHS} paths are listed. Ask for fewer.")
        at = {} if at is None else at
        by_group, chains = moves_at(analysis, at), analysis.posterior.values.shape[1]
        routes = routes_of(analysis.model.table, by_group, waves)
        return Transitions(by_group, at, routes, paths, analysis.status, chains, interval)
