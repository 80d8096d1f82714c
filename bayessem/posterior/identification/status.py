"""Whether the data or the prior decide each reported parameter.

By the delta method, the likelihood alone gives a quantity with the gradient g the standard error sqrt(g' I⁻¹ g), where
I is the Fisher information. The quantity is weak if that is far larger than its posterior SD.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import iqr

from bayessem.common.arrays import Floats
from bayessem.data.pilot_fits import separated_rows
from bayessem.kernels.threads import single_threaded_blas
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.layout import central_draw
from bayessem.likelihoods.survey.design import Survey
from bayessem.posterior.draws import Posterior
from bayessem.spec.building.exploratory import with_rotation_held
from bayessem.spec.description.functions import ON_ARRAYS

WEAK_RATIO = 2.5
TAIL_RATIO, TAIL_SHARE = 4.0, 0.1
VAGUE_VARIANCE = 0.1  # of the variable's own; a variance with a smaller error is narrow only where zero cuts it off
VAGUE_ROTATED = 0.25  # standardized; a rotation holds some loadings nearer to 0 than their errors would
AT_ZERO = 0.1  # the 2.5% point of a variance that its bound cuts off, in its posterior SDs
DRAWS = 100
FIRST_DRAWS, FIRST_RATIO = 10, 2.0  # a first screening, which nearly every ordinary fit passes
CURVATURE_DRAWS = 20
STEADY_RATIO = 1.75  # of an error's ninth decile over the draws to its first. Towards a boundary it is 2.5 or more.
_NUMBERS_AT_ONCE = 2_000_000
_JITTER = 1e-11  # on the scaled information; it makes flat directions finite, and they are orthogonal to the identified

type Score = Callable[[Floats], Floats]  # from (row, ...) values to the log-likelihood's (draw, parameter) gradients
type Information = Callable[[Floats], Floats]  # from (row, draw) values to matrices on the independent parameters
type Formula = Callable[[Sequence[Floats]], Mapping[str, Floats]]  # from every parameter's draws to named quantities


@single_threaded_blas()
def likelihood_errors(
    posterior: Posterior, likelihood: Likelihood, count: int, formula: Formula | None = None, score: Score | None = None
) -> pd.DataFrame:
    """Return the standard error that the likelihood alone gives each quantity, at each of some draws.

    The quantities are those of `formula`, or else the reported parameters. The errors come from the Fisher information.
    Where that is an outer product of scores, it overstates them beside a parameter at a boundary, or for a variable
    that lacks the shape that the model gives it. So after the first screening, the derivative of any `score` is asked
    too. This observed curvature prevails for a quantity to which it gives a clearly smaller error, much the same at
    every draw. Along a ridge, and towards a boundary, it is not the same.
    """
    by_bounds = np.diag(_precisions_by_bounds(posterior)) if count >= DRAWS else 0.0

    def information(values: Floats) -> Floats:
        return likelihood.total_information(values) + by_bounds

    errors = _variances(posterior, likelihood, information, count, formula).abs() ** 0.5
    if count < DRAWS or score is None:
        return errors
    curvature = _observed_information(posterior, score)
    variances = _variances(posterior, likelihood, curvature, CURVATURE_DRAWS, formula)
    observed = variances.where(variances > 0, np.inf) ** 0.5
    low, high = observed.quantile([0.1, 0.9], interpolation="nearest").to_numpy()
    is_overstated = (high < STEADY_RATIO * low) & (errors.quantile(1 - TAIL_SHARE) > STEADY_RATIO * high)
    return errors.mask(np.broadcast_to(is_overstated, errors.shape), observed.median(), axis=1)


def _precisions_by_bounds(posterior: Posterior) -> Floats:
    """Return the precision that the bound at zero gives each independent parameter.

    If the data leave an observed variable next to no residual variance, then the bound holds that variance under any
    wide prior, and with it whatever could trade off against it.
    """
    spec = posterior.spec
    precisions = np.zeros(len(spec.table.independent))
    for place, row in enumerate(spec.table.independent):
        parameter, draws = spec.table.parameters[row], posterior.flat[row]
        is_residual = parameter.kind == "variances" and parameter.lhs in spec.table.blocks[parameter.block].observed
        if not is_residual or spec.priors[row] != spec.defaults[row]:
            continue
        low, high = np.quantile(draws, [0.025, 0.975])
        if low < AT_ZERO * draws.std() and high < VAGUE_VARIANCE * spec.unit(row):
            precisions[place] = 1 / draws.var()
    return precisions


def _observed_information(posterior: Posterior, score: Score) -> Information:
    """Return the function that gives minus the log-likelihood's second derivatives, by differences of its gradient."""
    table = posterior.spec.table
    rows = list(table.independent)
    steps = 1e-6 * iqr(posterior.flat[rows], axis=1) + 1e-300
    moves = np.zeros((len(table.parameters), 1 + len(rows)))
    moves[rows, 1:] = np.diag(steps)

    def information(values: Floats) -> Floats:
        gradients = score(values[:, :, None] + moves[:, None])
        gradients = gradients.reshape(values.shape[1], 1 + len(rows), len(rows))
        curvatures = np.nan_to_num((gradients[:, :1] - gradients[:, 1:]) / steps[:, None])
        return with_rotation_held(table, values, (curvatures + curvatures.mT) / 2)

    return information


def _variances(
    posterior: Posterior, likelihood: Likelihood, information: Information, count: int, formula: Formula | None
) -> pd.DataFrame:
    """Return the quantities' variances under this information, at each of some draws."""
    values, batches = posterior.thinned(count), []
    step = max(_NUMBERS_AT_ONCE // len(posterior.spec.table.free) ** 2, 1)
    for start in range(0, values.shape[1], step):
        delta = _delta_method(posterior, information, values[:, start : start + step], formula)
        batches.append(delta.variances)
    variances = np.vstack(batches)
    if likelihood.survey:
        variances *= _design_effects(posterior, likelihood.survey, information, formula)
    return pd.DataFrame(variances, columns=delta.names)


class _Delta(NamedTuple):
    """Some quantities' gradients g and their I⁻¹ g, as (draw, quantity, parameter)."""

    names: list[str]
    gradients: Floats
    responses: Floats

    @property
    def variances(self) -> Floats:
        return np.asarray((self.gradients * self.responses).sum(axis=2))


def _delta_method(posterior: Posterior, information: Information, values: Floats, formula: Formula | None) -> _Delta:
    matrices = information(values)
    scales = np.sqrt(np.abs(np.diagonal(matrices, axis1=1, axis2=2)).clip(1e-300))[:, None]
    inverse = np.linalg.inv(matrices / scales / scales.mT + _JITTER * np.eye(matrices.shape[1]))
    by_name = _gradients(posterior, values, formula)
    gradients = np.stack([np.broadcast_to(gradient, matrices.shape[:2]) for gradient in by_name.values()], axis=1)
    return _Delta(list(by_name), gradients, gradients / scales @ inverse / scales)


def _design_effects(posterior: Posterior, survey: Survey, information: Information, formula: Formula | None) -> Floats:
    """Return the ratio of each quantity's sandwich variance to its plain one, at a central draw."""
    table, centre = posterior.spec.table, central_draw(posterior.flat)
    steps = 1e-3 * iqr(posterior.flat[list(table.independent)], axis=1) + 1e-300
    moves = table.jacobian_at(centre[:, 0]) * steps
    scores = survey.unit_scores(centre + moves, centre - moves) / (2 * steps)
    delta = _delta_method(posterior, information, centre, formula)
    (responses,), (plain,) = delta.responses, delta.variances
    by_design = np.square(np.linalg.qr(scores, mode="r") @ responses.T).sum(axis=0)
    with np.errstate(all="ignore"):
        return np.nan_to_num(by_design / np.abs(plain), nan=1.0)


def _gradients(posterior: Posterior, values: Floats, formula: Formula | None) -> dict[str, Floats]:
    """Return each quantity's derivatives by the independent parameters, for each draw unless they are constant."""
    table = posterior.spec.table
    steps = 1e-5 * iqr(posterior.flat[list(table.independent)], axis=1) + 1e-300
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


def statuses(
    posterior: Posterior, likelihood: Likelihood, unidentified: Collection[str], score: Score | None
) -> pd.Series:
    """Return the status of each reported parameter."""
    table = posterior.spec.table
    judged = [name for name in posterior.quantities.varying if name not in unidentified]
    floors = {p.name: VAGUE_VARIANCE * posterior.spec.unit(row) for row, p in table.of_kind("variances")}
    rotated = filter(table.is_rotated, table.free)
    floors |= {table.parameters[row].name: VAGUE_ROTATED * posterior.spec.unit(row) for row in rotated}
    errors_at = partial(likelihood_errors, posterior, likelihood, score=score)
    weak = weak_among(errors_at, posterior.sds[judged], [floors.get(name, 0.0) for name in judged])
    weak[weak.index.isin(posterior.quantities.without_mean)] = True
    weak[weak.index.isin([table.parameters[row].name for row in separated_rows(likelihood.data, table)])] = True
    doubts = dict.fromkeys(weak.index[weak], "weak") | dict.fromkeys(unidentified, "unidentified")
    return pd.Series({name: doubts.get(name, "identified") for name in posterior.reported})
