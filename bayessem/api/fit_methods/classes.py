"""Latent classes."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from bayessem.posterior.derived import classes
from bayessem.posterior.derived.profiles import profiles_of
from bayessem.posterior.quantities import Interval
from bayessem.results.classification import Classification
from bayessem.spec.description.growth_curves import growth_curves
from bayessem.state.analysis import Analysis

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ClassMethods:
    analysis: Analysis

    def class_probabilities(self, data: Any = None) -> pd.DataFrame:
        """Return each row's probability of each class, averaged over the posterior, and its likeliest `class`.

        `data` may give other rows, as for `scores`.

        Examples
        --------
        >>> fit = bs.fit("x4 + x5 + x6 ~ 1", bs.datasets.holzinger(), classes=2, seed=1)
        >>> list(fit.class_probabilities())
        [1, 2, 'class']
        """
        self.analysis.model.require("class_probabilities()")
        if data is None:
            return self.analysis.class_probabilities.copy()
        sample = self.analysis.model.rows_to_score(data)
        return classes.probabilities_of(self.analysis.posterior, self.analysis.likelihood, sample)

    def entropy(self) -> float:
        """Return the relative entropy: 1 if every row's class is certain, and 0 if all are equally likely.

        Examples
        --------
        >>> round(bs.fit("x4 + x5 + x6 ~ 1", bs.datasets.holzinger(), classes=2, seed=1).entropy(), 1)
        0.7
        """
        self.analysis.model.require("entropy()")
        return self.classification().entropy

    def classification(self) -> Classification:
        """Return the classes' sizes, and the tables of the likeliest class against the true one.

        Examples
        --------
        >>> fit = bs.fit("x4 + x5 + x6 ~ 1", bs.datasets.holzinger(), classes=2, seed=1)
        >>> fit.classification().given_likeliest.sum(axis=1).round(6).tolist()
        [1.0, 1.0]
        """
        analysis = self.analysis.checked_for("classification()")
        return Classification(classes.assignment_of(analysis.class_probabilities, analysis.sample))

    def profiles(self, ci_prob: float = 0.95, ci_kind: str = "eti") -> pd.DataFrame:
        """Return each outcome's mean, or each answer's probability, in each class, with an interval.

        An ordinal item also has its mean answer. Covariates count as they vary in the whole sample.

        Examples
        --------
        >>> fit = bs.fit("x4 + x5 + x6 ~ 1", bs.datasets.holzinger(), classes=2, seed=1)
        >>> list(fit.profiles().index[:2])
        ['x4[1]', 'x5[1]']
        """
        self.analysis.model.require("profiles()")
        return profiles_of(self.analysis.derived, Interval(ci_prob, ci_kind))

    def plot_profiles(self, *, answers: bool = False, ci_prob: float = 0.95, ci_kind: str = "eti") -> "Figure":
        """Plot `profiles`, with a line for each class. Means in unlike units are standardized.

        An ordinal item is drawn by its mean answer, or with `answers=True` as a bar of all its answers' probabilities.
        The outcomes of a growth curve are drawn over time.

        Examples
        --------
        >>> figure = bs.fit("x4 + x5 + x6 ~ 1", bs.datasets.holzinger(), classes=2, seed=1).plot_profiles()
        """
        from bayessem.show.profiles import profiles_figure

        frame, posterior = self.profiles(ci_prob, ci_kind), self.analysis.posterior
        curves = growth_curves(posterior.spec.table)
        return profiles_figure(frame, classes.mean_shares(posterior), curves, Interval(ci_prob, ci_kind), answers)
