"""Simulation-based calibration (Talts et al. 2018): whether the sampler gives a model's true posterior.

If a true value is drawn from the prior and data from that value, its rank among the posterior's draws is uniform.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayessem.api.model import Model, model_of
from bayessem.common.errors import BayesSEMError, suggest
from bayessem.posterior.simulation import group_sizes, true_values
from bayessem.show.document import Document, Shown
from bayessem.show.frames import plain_records
from bayessem.show.studies import describe_calibration
from bayessem.studies.prior_draws import prior_draw
from bayessem.studies.ranks import Ranking, uniformity
from bayessem.studies.recipes import Gaps, Recipe
from bayessem.studies.runner import Outcome, run_replications

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ALPHA = 0.01  # the test's level, over all quantities together
DEFAULT_ROWS = 100
DEFAULT_PANELS, MOST_PANELS = 12, 40


class Calibration(Shown):
    """The result of `calibrate`. It prints its verdict, then each quantity's test.

    Attributes
    ----------
    ranks
        A row for each fit and a column for each quantity: the true value's rank among the draws, from 0 to 1.
    fits
        A row for each fit: `n`, `replication`, `converged`, and the `error` of one that failed.
    seed
        The seed that gives this result again.

    Examples
    --------
    >>> result = bs.calibrate("y ~ x", n=10, replications=3, seed=1, cores=1)
    >>> result.ranks.shape
    (3, 4)
    """

    def __init__(self, outcome: Outcome) -> None:
        self.seed, self.fits = outcome.seed, outcome.frame()
        ranks = {job.number: record["ranks"] for job, record in outcome.fitted.items()}
        self.ranks = pd.DataFrame.from_dict(ranks, orient="index").rename_axis("replication")
        self._redrawn = sum(record["redrawn"] for record in outcome.fitted.values())

    @property
    def passed(self) -> bool:
        """Whether every quantity's ranks are uniform, at a level of 1% over all of them.

        Examples
        --------
        >>> bs.calibrate("y ~ x", n=10, replications=3, seed=1, cores=1).passed
        True
        """
        return bool(self.summary()["p_adjusted"].min() >= ALPHA)

    def summary(self) -> pd.DataFrame:
        """Return a row for each quantity.

        `mean_rank` should be near 0.5, and `coverage`, of central 95% intervals, near 0.95. `p_value` is ArviZ's test
        that the ranks are uniform, and `p_adjusted` multiplies it by the number of quantities.

        Examples
        --------
        >>> result = bs.calibrate("y ~ x", n=10, replications=3, seed=1, cores=1)
        >>> list(result.summary())
        ['mean_rank', 'coverage', 'p_value', 'p_adjusted']
        """
        return uniformity(self.ranks)

    def plot(self, names: str | Sequence[str] | None = None) -> "Figure":
        """Plot the ranks' distribution function minus the uniform one. By default, the 12 least uniform quantities.

        Examples
        --------
        >>> result = bs.calibrate("y ~ x", n=10, replications=3, seed=1, cores=1)
        >>> result.plot("y~x").savefig("ranks.png")
        """
        from bayessem.show.study_plots import ranks_figure

        worst = self.summary()["p_value"].nsmallest(DEFAULT_PANELS).index
        wanted = worst if names is None else names
        chosen = [wanted] if isinstance(wanted, str) else list(dict.fromkeys(wanted))
        for name in chosen:
            if name not in self.ranks:
                raise BayesSEMError(f"'{name}' is not among the ranked quantities.{suggest(str(name), self.ranks)}")
        if not 0 < len(chosen) <= MOST_PANELS:
            raise BayesSEMError(f"A plot holds one to {MOST_PANELS} quantities. Make several.")
        return ranks_figure(self.ranks[chosen], self.summary()["p_adjusted"], ALPHA)

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict, the counts of fits and the summary, as plain data for JSON.

        Examples
        --------
        >>> result = bs.calibrate("y ~ x", n=10, replications=3, seed=1, cores=1)
        >>> result.to_dict()["fits"]
        3
        """
        return {
            "passed": self.passed,
            "seed": self.seed,
            "fits": len(self.ranks),
            "not_converged": len(self.ranks) - int(self.fits["converged"].sum()),
            "redrawn": self._redrawn,
            "errors": self.fits["error"].value_counts().to_dict(),
            "quantities": plain_records(self.summary()),
        }

    def _document(self) -> Document:
        return describe_calibration(self.summary(), self.fits, ALPHA, self._redrawn, self.seed)


def calibrate(
    model: Model | str,
    n: Any = None,
    replications: int = 500,
    *,
    cluster_size: int | Sequence[int] | None = None,
    gaps: Gaps = None,
    draws: int | None = None,
    chains: int = 4,
    seed: int | None = None,
    executor: Any = None,
    cores: int | None = None,
    path: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Calibration:
    """Draw true values from the prior, simulate, fit, and test that each true value ranks uniformly among its draws.

    The priors are frozen as `model` prints them, so the defaults do not follow the simulated data.

    Parameters
    ----------
    model
        A `Model`, or a text to build one from with `options`.
    n
        The size of each data set, as for `Model.simulate`. By default the data's, or 100.
    replications
        The number of data sets. Few can show only a gross fault.
    cluster_size, gaps, draws, chains, seed, executor, cores, path, progress
        As for `study`.

    Examples
    --------
    >>> import bayessem as bs
    >>> result = bs.calibrate("y ~ x", n=10, replications=3, seed=1, cores=1)
    >>> list(result.ranks)
    ['y~x', 'y~~y', 'y~1', 'log-likelihood']
    """
    model = model_of(model, options)
    if n is None and model.record.sample is not None:
        sizes = tuple(model.record.sample.sizes)
    else:
        sizes = tuple(group_sizes(DEFAULT_ROWS if n is None else n, model.record.design.groups, model.record.sample))
    ranking = Ranking(_for_simulated_rows(Recipe(model.record, cluster_size, gaps, draws, chains)))
    prior_draw(ranking.recipe.model.spec, np.random.default_rng(0))  # refuses at once a prior that cannot be drawn
    outcome = run_replications(
        ranking, [sizes], replications, seed=seed, executor=executor, cores=cores, path=path, progress=progress
    )
    return Calibration(outcome)


def _for_simulated_rows(recipe: Recipe) -> Recipe:
    """Draw from the model that will be fitted: it has means, and models covariates only if they have missing values."""
    table = recipe.model.spec.table
    for_rows = recipe.model.with_data(recipe.probe(true_values(table)), frozen=True)
    is_same = (for_rows.spec.table.blocks, for_rows.spec.table.has_means) == (table.blocks, table.has_means)
    return recipe if is_same else replace(recipe, model=for_rows)
