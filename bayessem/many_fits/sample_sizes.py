"""How a posterior changes as the sample grows."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bayessem.api.model import Model, model_from, model_of
from bayessem.common.errors import BayesSEMError, BayesSEMWarning, whole_number
from bayessem.posterior.simulation import true_values
from bayessem.spec.description.functions import ON_ARRAYS
from bayessem.spec.description.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_sample_sizes(
    model: Model | str,
    values: Mapping[str, float] | None = None,
    n: Sequence[int] = (100, 1_000, 10_000),
    *,
    parameters: Sequence[str] | None = None,
    seed: int | None = None,
    **options: Any,
) -> "Figure":
    """Simulate and fit at each size. An identified posterior shrinks to a point, and an unidentified one to a curve.

    Parameters
    ----------
    model
        A `Model`, or a text to build one from with `options`.
    values
        The true values, as for `Model.simulate`.
    n
        The sample sizes.
    parameters
        Two names to plot. By default an unidentified pair, if there is one, above an identified pair.

    Examples
    --------
    >>> figure = bs.plot_sample_sizes("y ~ a*x + b*z", {"a": 0.5}, n=[50, 500], parameters=["a", "b"], seed=1)
    """
    from bayessem.posterior.identification.evidence import rank_correlations
    from bayessem.posterior.identification.plot_data import chosen_pairs, tightest_pair
    from bayessem.posterior.matching import at_rotation, facing_draws, matched_to
    from bayessem.show.plots import sample_sizes_figure
    from bayessem.state.plotted_draws import joint_draws

    model, sizes = model_of(model, options), sample_sizes(n)
    table = model.record.spec.table
    chosen = pair_of_names(table, parameters)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The model is not identified", BayesSEMWarning)  # the picture says so
        fits = [
            model_from(model.record.with_data(model.simulate(size, values, seed))).fit(seed=seed).analysis
            for size in sizes
        ]
    given = at_rotation(fits[-1].posterior.spec, fits[-1].sample, np.array(true_values(table, values)))
    fits = [replace(fit, posterior=matched_to(fit.posterior, fit.sample, given)) for fit in fits]
    last = fits[-1]
    pairs = [chosen] if chosen else chosen_pairs(last.posterior, last.identification.problems, last.status)[:1]
    if not parameters and not last.identification.identified:
        identified = list(last.status.index[last.status == "identified"])
        if len(identified) > 1:
            tightest = tightest_pair(last.posterior, rank_correlations(last.posterior), identified)
            pairs += [tightest] if tightest else []
    truth = facing_draws(last.posterior.spec, given, last.posterior.values)
    truths = [
        tuple(table.evaluate(table.expression(name), truth.__getitem__, ON_ARRAYS) for name in pair) for pair in pairs
    ]
    return sample_sizes_figure([[joint_draws(fit, *pair) for fit in fits] for pair in pairs], sizes, truths)


def sample_sizes(n: Any) -> list[int]:
    if np.ndim(n) != 1 or not 0 < len(n) <= 8:
        raise BayesSEMError("n takes one to eight sample sizes, such as [100, 1000].")
    return sorted(whole_number("n", size, 1) for size in n)


def pair_of_names(table: Table, parameters: Sequence[str] | None) -> tuple[str, str] | None:
    if parameters is None:
        return None
    if isinstance(parameters, str) or len(parameters) != 2:
        raise BayesSEMError("parameters takes two names, one for each axis.")
    for name in parameters:
        table.uses(table.expression(name))
    return parameters[0], parameters[1]
