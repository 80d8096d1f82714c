"""Whether the data or the prior decide each reported parameter.

A quantity is weak if the standard error that the likelihood alone gives it is far larger than its posterior SD.
"""

from collections.abc import Collection

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayessem.data.pilot_fits import separated_rows
from bayessem.posterior.identification.errors import TAIL_SHARE, VAGUE_VARIANCE, Formula, LikelihoodErrors

WEAK_RATIO, TAIL_RATIO = 2.5, 4.0
FIRST_RATIO = 2.0  # of a first screening, which nearly every ordinary fit passes
VAGUE_ROTATED = 0.25  # standardized; a rotation holds some loadings nearer to 0 than their errors would


def weak_among(errors: LikelihoodErrors, sds: pd.Series, floors: ArrayLike, formula: Formula | None = None) -> pd.Index:
    """Return the weak ones of the quantities in `sds`. Each step is taken only if the cheaper ones leave a doubt.

    Weak: the error exceeds 2.5 posterior SDs at half of the draws, or 4 at a tenth of them. The first means that the
    prior decides, and the second that the posterior reaches a point where the model is not identified. An error
    under its floor is never large.
    """

    def limits(ratio: float) -> pd.Series:
        return pd.Series(np.fmax(ratio * sds, floors), sds.index)

    def passes_screening(at_draws: pd.DataFrame) -> bool:
        return not (at_draws[sds.index].to_numpy() > limits(FIRST_RATIO).to_numpy()).any()

    def weak_in(at_draws: pd.DataFrame) -> pd.Index:
        names = at_draws.columns
        throughout = at_draws.median() > limits(WEAK_RATIO)[names]
        return names[throughout | (at_draws.quantile(1 - TAIL_SHARE) > limits(TAIL_RATIO)[names])]

    rough = errors.rough(formula)
    if rough is not None and passes_screening(rough.fillna(np.inf)):
        return sds.index[:0]
    first = errors.first(formula)
    if passes_screening(first):
        return sds.index[:0]
    at_draws = errors.with_further(first, formula)[sds.index]
    weak = weak_in(at_draws)
    return weak_in(errors.with_curvature(at_draws[weak], formula)) if len(weak) else weak


def statuses(errors: LikelihoodErrors, unidentified: Collection[str]) -> pd.Series:
    """Return the status of each reported parameter."""
    posterior, table = errors.posterior, errors.posterior.spec.table
    judged = [name for name in posterior.quantities.varying if name not in unidentified]
    floors = {p.name: VAGUE_VARIANCE * posterior.spec.unit(row) for row, p in table.of_kind("variances")}
    rotated = filter(table.is_rotated, table.free)
    floors |= {table.parameters[row].name: VAGUE_ROTATED * posterior.spec.unit(row) for row in rotated}
    weak = set(weak_among(errors, posterior.sds[judged], [floors.get(name, 0.0) for name in judged]))
    weak |= {table.parameters[row].name for row in separated_rows(errors.likelihood.data, table)}
    doubts = dict.fromkeys(weak.intersection(judged), "weak") | dict.fromkeys(unidentified, "unidentified")
    return pd.Series({name: doubts.get(name, "identified") for name in posterior.reported})
