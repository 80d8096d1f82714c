"""The methods of `Model` that write it in symbols, and that make its surrogates."""

from copy import copy
from typing import TYPE_CHECKING, Literal, Self

from bayessem.common.errors import BayesSEMError, seconds
from bayessem.identification.solutions import TIME_LIMIT
from bayessem.state.record import ModelRecord

if TYPE_CHECKING:
    from bayessem.symbolic.changes import Step
    from bayessem.symbolic.equations import Equations
    from bayessem.symbolic.implied import ImpliedMoments
    from bayessem.symbolic.matrices import Matrices
    from bayessem.symbolic.meaning import Meaning
    from bayessem.symbolic.notation import ByBlock
    from bayessem.symbolic.solution import Solution


class AlgebraMethods:
    record: ModelRecord

    def _surrogate(self, step: "Step") -> Self:
        model = copy(self)
        model.record = self.record.surrogate(step)
        return model

    def equations(self) -> "Equations | ByBlock[Equations]":
        """Return an equation for each endogenous variable, and which exogenous variables and errors covary.

        Like the other symbolic results, it is typeset in a notebook and has `latex` and `sympy`. A model with groups
        or levels gives a mapping of them.

        Examples
        --------
        >>> bs.Model("y ~ b*x + a*1").equations().sympy
        [Eq(y, a + b*x + epsilon_y)]
        """
        from bayessem.symbolic.equations import equations_of

        return equations_of(self.record.table_for("equations()"), self.record.centred)

    def matrices(self) -> "Matrices | ByBlock[Matrices]":
        """Return the model in Brunner's matrices, which `from_matrices` reads.

        Examples
        --------
        >>> bs.Model("f =~ x1 + b*x2").matrices().lambda_.tolist()
        [[1], [b]]
        """
        from bayessem.symbolic.matrices import matrices_of

        return matrices_of(self.record.table_for("matrices()"), self.record.centred)

    def implied(self, time_limit: float = TIME_LIMIT) -> "ImpliedMoments | ByBlock[ImpliedMoments]":
        """Return the implied means and covariances as formulas, or raise an error after `time_limit` seconds.

        Examples
        --------
        >>> bs.Model("eta =~ a*Y + b*E", std_lv=True).implied().sigma[0, 1]
        a*b
        """
        from bayessem.symbolic.implied import implied_of

        return implied_of(self.record.table_for("implied()"), self.record.centred, seconds(time_limit))

    def solve(self, time_limit: float = TIME_LIMIT) -> "Solution":
        """Return the parameters in terms of the moments, and the constraints on these, as far as `time_limit` allows.

        Examples
        --------
        >>> bs.Model("f =~ x1 + x2 + x3").solve().formulas["f=~x2"]
        sigma_x2_x3/sigma_x1_x3
        """
        from bayessem.symbolic.solution import solution_of

        return solution_of(
            self.record.table_for("solve()"),
            self.record.draft.null_space.moments,
            self.record.centred,
            seconds(time_limit),
        )

    def center(self) -> Self:
        """Return the surrogate in which no latent variable has an intercept, and the observed means are free.

        Examples
        --------
        >>> bs.Model("f =~ x1 + x2 + x3; f ~ 1").center().identify().identified
        True
        """
        return self._surrogate("center")

    def rescale(self, by: Literal["loadings", "variances"] = "loadings") -> Self:
        """Return the surrogate in which each factor has a first loading of 1, or a (residual) variance of 1.

        Examples
        --------
        >>> bs.Model("eta =~ NA*a*Y + b*E").rescale("loadings").meaning().formulas["eta=~E"]
        b/a
        """
        if by not in ("loadings", "variances"):
            raise BayesSEMError(f"rescale() takes 'loadings' or 'variances', not {by!r}.")
        return self._surrogate(by)

    def meaning(self) -> "Meaning":
        """Return what a surrogate's parameters mean in terms of the original model's, and which of those survive.

        Examples
        --------
        >>> bs.Model("f =~ x1 + x2; y ~ b*f").rescale("variances").meaning().survivors["y~f"]
        'sign'
        """
        from bayessem.symbolic.meaning import Meaning
        from bayessem.symbolic.surrogates import Lineage

        table = self.record.table_for("meaning()")
        return Meaning(table, self.record.lineage or Lineage.of(table, self.record.options))
