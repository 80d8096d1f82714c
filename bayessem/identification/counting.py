"""The counting rule."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Literal

from bayessem.identification.classes import count_of_cells
from bayessem.identification.moments import Moment
from bayessem.spec.description.table import Table


@dataclass(frozen=True, slots=True)
class Counts:
    """Thresholds count with the means, and covariances with fixed covariates with the covariances.

    With latent classes of categorical outcomes, all counts with the means, and the `basis` is the table's cells.
    With cumulants or other classes the moments are only a selection from endlessly many, and no rule applies.
    """

    mean_parameters: int
    mean_moments: int
    covariance_parameters: int
    covariance_moments: int
    basis: Literal["moments", "cells", "cumulants", "classes"] = "moments"

    @property
    def parameters(self) -> int:
        return self.mean_parameters + self.covariance_parameters

    @property
    def moments(self) -> int:
        return self.mean_moments + self.covariance_moments

    @property
    def degrees_of_freedom(self) -> int:
        return self.moments - self.parameters

    @property
    def passes(self) -> bool:
        """Spare means may help the covariance parameters, but intercepts appear in the means alone."""
        return self.degrees_of_freedom >= 0 and self.mean_moments >= self.mean_parameters


def counts_of(table: Table, moments: Sequence[Moment]) -> Counts:
    """What a rotation decides counts neither as a parameter nor as a moment."""
    if table.classes:
        is_table = (cells := count_of_cells(table)) < inf and not table.blocks[0].covariates
        count = int(cells) - 1 if is_table else len(moments)
        return Counts(len(table.independent), count, 0, 0, "cells" if is_table else "classes")
    rows, turning = (table.parameters[row] for row in table.independent), sum(m.kind == "rotation" for m in moments)
    parameters = sum(p.op in ("~1", "|") and p.target not in table.slope_nodes for p in rows)  # a mean slope is a path
    means = sum(moment.kind == "mean" for moment in moments)
    rest = len(table.independent) - parameters - turning, len(moments) - means - turning
    return Counts(parameters, means, *rest, "cumulants" if table.is_moderated else "moments")
