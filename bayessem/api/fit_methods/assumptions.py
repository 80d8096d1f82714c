"""Tests of a fit's assumptions and claims."""

from collections.abc import Sequence
from numbers import Real

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.identification.assumptions import assumption_named
from bayessem.kernels.threads import single_threaded_blas
from bayessem.posterior.quantities import Interval
from bayessem.posterior.savage_dickey import density_ratio
from bayessem.posterior.what_if import swept
from bayessem.results.bayes_factor import BayesFactor
from bayessem.results.implications import Implications
from bayessem.results.what_if import WhatIf
from bayessem.spec.description.table import Parameter
from bayessem.state.analysis import Analysis
from bayessem.state.claims import implications

MOST_VALUES = 200


class AssumptionMethods:
    analysis: Analysis

    def what_if(
        self,
        assumption: str,
        quantity: str,
        values: Sequence[float] | None = None,
        *,
        standardized: bool = False,
        ci_prob: float = 0.95,
        ci_kind: str = "eti",
    ) -> WhatIf:
        """Return a quantity's posterior at each value of a parameter that the data cannot test, and its tipping point.

        Parameters
        ----------
        assumption
            A parameter that is fixed, left out or unidentified, such as `"m ~~ y"`.
        quantity
            A parameter, a `:=` or an expression, such as `"a*b"`.
        values
            The assumption's standardized values: a correlation, a standardized path, or for a variance the share of
            error, which is 1 minus the reliability. By default, steps of 0.05.
        standardized
            Whether to standardize the quantity too.

        Examples
        --------
        >>> fit = bs.fit("x4 ~ a*x1; x5 ~ b*x4 + x1", bs.datasets.holzinger(), seed=1)
        >>> fit.what_if("x4 ~~ x5", "a*b", [0, 0.3]).table["mean"].round(1).tolist()
        [0.3, 0.2]
        """
        analysis, interval = self.analysis, Interval(ci_prob, ci_kind)
        table = analysis.model.table_for("what_if()")
        chosen, expression = assumption_named(analysis.model.draft, assumption), table.expression(quantity)
        table.uses(expression)
        parameter = chosen.parameter
        if chosen.is_testable:
            advice = (
                "Read its posterior"
                if table.find(assumption) in table.free
                else "Free it in the text and refit, or first add the omitted paths that let the data test it"
            )
            raise BayesSEMError(
                f"The data can determine {parameter.name}, so it is no untestable assumption. {advice}."
            )
        if chosen.freed.method in ("numerical", "upper bound"):
            raise BayesSEMError("what_if() needs an exact ridge, and this one is approximate. Use the probit link.")
        grid = None if values is None else _standardized_values(values, parameter)
        with single_threaded_blas():
            sweep = swept(chosen, expression, standardized, grid, analysis.posterior, analysis.sample)
        return WhatIf(sweep, parameter, table.find(assumption) not in table.free, quantity, interval)

    def bayes_factor(self, name: str, value: float = 0.0) -> BayesFactor:
        """Return the Savage-Dickey Bayes factor for a parameter against one value of it. Its prior must be your own.

        For a covariance, the value is a correlation.

        Examples
        --------
        >>> fit = bs.fit("x4 ~ b*x1", bs.datasets.holzinger(), priors={"b": "normal(0, 0.5)"}, seed=1)
        >>> fit.bayes_factor("b").bf10 > 1000
        True
        """
        analysis, table = self.analysis, self.analysis.model.table_for("bayes_factor()")
        if not isinstance(value, Real):
            raise BayesSEMError(f"The value to test must be a number, not {value!r}.")
        table.uses(table.expression(name))
        named_row = table.find(name)
        row = None if named_row is None else table.forms[named_row].copied_row
        if row is None:
            raise BayesSEMError(f"'{name}' has no prior of its own. Name a free parameter, or use probability().")
        analysis.model.require("bayes_factor()", rows=[row])
        status = analysis.status_of(name)
        if status in ("unidentified", "ambiguous"):
            raise BayesSEMError(f"{name} is {status}, so the priors would decide its Bayes factor. See identify().")
        ratio = density_ratio(analysis.posterior, row, float(value))
        return BayesFactor(name, float(value), str(analysis.posterior.spec.describe_prior(row)), ratio)

    def implications(self, ci_prob: float = 0.95, ci_kind: str = "eti") -> Implications:
        """Return the model's testable claims, each with its posterior under the saturated model, the worst first.

        Examples
        --------
        >>> bs.fit("x4 ~ x1; x5 ~ x4; x2 ~ x5", bs.datasets.holzinger(), seed=1).implications().table.index[0]
        'x2 and x1 are uncorrelated, given x5'
        """
        analysis = self.analysis.checked_for("implications()")
        return implications(analysis.model, (analysis.checks, Interval(ci_prob, ci_kind)))


def _standardized_values(values: Sequence[float], parameter: Parameter) -> Floats:
    """Return the values of an assumption in order, if they are valid for its kind of parameter."""
    try:
        grid = np.unique(np.asarray(values, dtype=float))
    except (TypeError, ValueError):
        grid = np.array([np.nan])
    if not (0 < len(grid) <= MOST_VALUES and np.isfinite(grid).all()):
        raise BayesSEMError(f"values must be a list of 1 to {MOST_VALUES} numbers, such as [0, 0.2, 0.4].")
    lowest, highest = grid.min(), grid.max()
    if parameter.kind == "variances" and (lowest < 0 or highest >= 1):
        meaning = "shares of error, from 0 to below 1"
    elif parameter.kind == "covariances" and (lowest <= -1 or highest >= 1):
        meaning = "correlations, above -1 and below 1"
    else:
        return grid
    raise BayesSEMError(f"The values of {parameter.name} are {meaning}. Give standardized values.")
