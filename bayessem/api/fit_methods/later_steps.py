"""The classes' outcomes and predictors, in a later step that leaves the classes as they are."""

from collections.abc import Mapping, Sequence
from typing import Any

from bayessem.data.loading import Data
from bayessem.results.later_steps import ByClass, ClassPredictors
from bayessem.state import later_steps
from bayessem.state.analysis import Analysis


class LaterStepMethods:
    analysis: Analysis

    def by_class(
        self,
        outcomes: str | Sequence[str],
        data: Data,
        *,
        covariates: str | Sequence[str] | None = None,
        variable: str | None = None,
        ordered: Any = None,
        family: Mapping[str, Any] | None = None,
        dummy_code: Any = None,
        na_values: Any = None,
        keep_codes: Any = False,
    ) -> ByClass:
        """Compare the classes on outcomes that did not help to form them, by BCH weights.

        Numbers get a mean in each class. Words, Categoricals and 0/1 columns get probabilities and odds ratios.

        Parameters
        ----------
        outcomes
            A column of `data`, or several.
        data
            The fitted rows in any order, as a frame or a file, with the model's columns and these.
        covariates
            Columns to adjust for. Their missing values are imputed.
        variable
            The class variable, if the model has several.
        ordered, family
            As for `Model`: the outcomes that are ordinal, `"nominal"`, or counts (`"poisson"`).
        dummy_code, na_values, keep_codes
            As for `Model`. The fit's own apply too.

        Examples
        --------
        >>> pupils = bs.datasets.holzinger()
        >>> fit = bs.fit("x4 + x5 + x6 ~ 1", pupils, classes=2, seed=1)
        >>> list(fit.by_class("x1", pupils).summary().index)
        ['x1~1[1]', 'x1~1[2]']
        """
        kinds = {"ordered": ordered, "family": family, "dummy_code": dummy_code}
        return later_steps.by_class(
            self.analysis, outcomes, covariates, data, variable, **kinds, na_values=na_values, keep_codes=keep_codes
        )

    def class_predictors(
        self,
        predictors: str | Sequence[str],
        data: Data,
        *,
        variable: str | None = None,
        dummy_code: Any = None,
        na_values: Any = None,
        keep_codes: Any = False,
    ) -> ClassPredictors:
        """Regress the classes on predictors, with their measurement held as it was fitted.

        The regression takes the place of any that the fit has. Words and Categoricals are dummy-coded, and missing
        values are imputed. The other arguments are those of `by_class`.

        Examples
        --------
        >>> pupils = bs.datasets.holzinger()
        >>> fit = bs.fit("x4 + x5 + x6 ~ 1", pupils, classes=2, seed=1)
        >>> list(fit.class_predictors("ageyr", pupils).summary().index)
        ['class~1[1]', 'class~ageyr[1]']
        """
        return later_steps.class_predictors(
            self.analysis, predictors, data, variable, dummy_code=dummy_code, na_values=na_values, keep_codes=keep_codes
        )
