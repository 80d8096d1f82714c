"""Whether the data or the prior decide each reported parameter."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayessem.arrays import Floats
from bayessem.kernels.threads import single_threaded_blas
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.layout import central_draw
from bayessem.likelihoods.survey.design import Survey
from bayessem.posterior.draws import Posterior
from bayessem.spec.functions import ON_ARRAYS

WEAK_RATIO = 2.5
TAIL_RATIO, TAIL_SHARE = 4.0, 0.1
VAGUE_VARIANCE = 0.1  # of the variable's own; a variance with a smaller error is narrow only where zero cuts it off
VAGUE_ROTATED = 0.25  # standardized; a rotation holds some loadings nearer to 0 than their errors would
DRAWS = 100
FIRST_DRAWS, FIRST_RATIO = 10, 2.0  # a first screening, which nearly every ordinary fit passes
_NUMBERS_AT_ONCE = 2_000_000
_JITTER = 1e-11  # on the scaled information; it makes flat directions finite, and they are orthogonal to the identified

type Formula = Callable[[Sequence[Floats]], Mapping[str, Floats]]  # from every parameter's draws to named quantities


@single_threaded_blas()
def likelihood_errors(
    posterior: Posterior, likelihood: Likelihood, count: int, formula: Formula | None = None
) -> pd.DataFrame:
    """Return the standard error that the likelihood alone gives each quantity, at each of some draws.

    The quantities are those of `formula`, or else the reported parameters.
    """
    values = posterior.thinned(count)
    step = max(_NUMBERS_AT_ONCE // len(posterior.spec.table.free) ** 2, 1)
    starts = range(0, values.shape[1], step)
    batches = [_errors(posterior, likelihood, values[:, at : at + step], formula) for at in starts]
    errors = pd.concat(batches, ignore_index=True)
    if isinstance(likelihood, Survey):  # by the root of each one's design effect, at one draw
        centre = central_draw(posterior.flat)
        by_design, plain = (_errors(posterior, likelihood, centre, formula, own).iloc[0] for own in (likelihood, None))
        errors *= (by_design / plain).fillna(1.0)
    return errors


def _errors(
    posterior: Posterior, likelihood: Likelihood, values: Floats, formula: Formula | None, survey: Survey | None = None
) -> pd.DataFrame:
    """With a `survey`, the errors are those of the sandwich, and there is one draw."""
    matrices = likelihood.total_information(values)
    scales = np.sqrt(np.maximum(np.diagonal(matrices, axis1=1, axis2=2), 1e-300))[:, None]
    inverse = np.linalg.inv(matrices / scales / scales.mT + _JITTER * np.eye(matrices.shape[1]))
    if survey:
        table = posterior.spec.table
        steps = 1e-3 * posterior.values[list(table.independent)].std(axis=(1, 2)) + 1e-300
        moves = table.jacobian_at(values[:, 0]) * steps
        influences = survey.unit_scores(values + moves, values - moves) / (2 * steps * scales[0]) @ inverse[0]
    by_name = _gradients(posterior, values, formula)
    gradients = np.stack(np.broadcast_arrays(*by_name.values(), scales[:, 0])[:-1], axis=1) / scales
    if survey:
        return pd.DataFrame(
            [np.linalg.norm(np.linalg.qr(influences, mode="r") @ gradients[0].T, axis=0)], columns=list(by_name)
        )
    return pd.DataFrame(np.sqrt(np.abs((gradients @ inverse * gradients).sum(axis=2))), columns=list(by_name))


def _gradients(posterior: Posterior, values: Floats, formula: Formula | None) -> dict[str, Floats]:
    """Return each quantity's derivatives by the independent parameters, for each draw unless they are constant."""
    table = posterior.spec.table
    steps = 1e-5 * posterior.values[list(table.independent)].std(axis=(1, 2)) + 1e-300
    forms = np.moveaxis(table.jacobian_at(values), -2, 0)

    def moved(sign: int) -> Mapping[str, Floats]:
        def value_of(row: int) -> Floats:
            return values[row, :, None] + sign * steps * forms[row]

        if formula is None:
            return table.evaluate_definitions(value_of, ON_ARRAYS, np.float64)
        return formula([value_of(row) for row in range(len(values))])

    up, down = moved(1), moved(-1)
    linear = {} if formula else {table.parameters[row].name: forms[row] for row in table.free}
    return linear | {name: (up[name] - down[name]) / (2 * steps) for name in up}


def weak_among(errors_at: Callable[[int], pd.DataFrame], sds: pd.Series, floors: ArrayLike) -> pd.Series:
    """Return which quantities in `sds` are weak. `errors_at` gives their likelihood errors at a number of draws.

    Weak: the error exceeds 2.5 posterior SDs at half of the draws, or 4 at a tenth of them. The first means that the
    prior decides, and the second that the posterior reaches a point where the model is not identified. An error
    under its floor is never large.
    """
    names = list(sds.index)
    if not (errors_at(FIRST_DRAWS)[names] > np.fmax(FIRST_RATIO * sds, floors)).any(axis=None):
        return pd.Series(False, names)
    errors = errors_at(DRAWS)[names]
    throughout = errors.median() > np.fmax(WEAK_RATIO * sds, floors)
    return throughout | (errors.quantile(1 - TAIL_SHARE) > np.fmax(TAIL_RATIO * sds, floors))


def statuses(posterior: Posterior, likelihood: Likelihood, unidentified: Collection[str]) -> pd.Series:
    """Return the status of each reported parameter."""
    table = posterior.spec.table
    judged = [name for name in posterior.diagnostics.dropna(subset="ess_bulk").index if name not in unidentified]
    floors = {p.name: VAGUE_VARIANCE * posterior.spec.unit(row) for row, p in table.of_kind("variances")}
    rotated = filter(table.is_rotated, table.free)
    floors |= {table.parameters[row].name: VAGUE_ROTATED * posterior.spec.unit(row) for row in rotated}
    errors_at = partial(likelihood_errors, posterior, likelihood)
    weak = weak_among(errors_at, posterior.sds[judged], [floors.get(name, 0.0) for name in judged])
    names = list(posterior.reported)
    return pd.Series(
        ["unidentified" if n in unidentified else "weak" if weak.get(n) else "identified" for n in names], names
    )
