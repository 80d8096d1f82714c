"""Evidence from the draws on whether the prior or the likelihood determines each parameter."""

import numpy as np
import pandas as pd

from bayessem.kernels.threads import single_threaded_blas
from bayessem.posterior.draws import Posterior
from bayessem.spec.description.wording import reported_rows


@single_threaded_blas()
def rank_correlations(posterior: Posterior) -> pd.DataFrame:
    """Spearman's correlations, which detect a curved ridge. Parameters that are held equal count as uncorrelated."""
    table = posterior.spec.table
    ranks = pd.DataFrame({name: draws.ravel() for name, draws in posterior.reported.items()}).rank()
    matrix = np.nan_to_num(np.atleast_2d(np.corrcoef(ranks.fillna(ranks.mean()).to_numpy().T)))
    position = {row: place for place, row in enumerate(reported_rows(table))}
    np.fill_diagonal(matrix, 0.0)
    for rows in table.copies.values():
        places = [position[row] for row in rows if row in position]
        matrix[np.ix_(places, places)] = 0.0
    return pd.DataFrame(matrix, ranks.columns, ranks.columns)


def _iqrs(posterior: Posterior) -> pd.Series:
    """A heavy-tailed prior has no SD to compare with."""
    return pd.Series({name: np.ptp(np.nanquantile(draws, [0.25, 0.75])) for name, draws in posterior.reported.items()})


def evidence_of(
    posterior: Posterior, prior: Posterior, status: pd.Series, errors: pd.Series, sensitivity: pd.DataFrame
) -> pd.DataFrame:
    free = [posterior.spec.table.parameters[row].name for row in reported_rows(posterior.spec.table)]
    correlations = rank_correlations(posterior)[free]
    partners = correlations.abs().idxmax(axis=1)
    columns = {
        "status": status,
        "prior_sd": prior.sds,
        "posterior_sd": posterior.quantities.without_mean["sd"].combine_first(posterior.sds)[status.index],
        "iqr_ratio": _iqrs(posterior) / _iqrs(prior),
        "likelihood_se": errors.reindex(status.index).mask(status == "unidentified", np.inf),
        "partner": partners,
        "correlation": pd.Series({name: correlations.at[name, partner] for name, partner in partners.items()}),
        "prior_sensitivity": sensitivity["prior"],
        "likelihood_sensitivity": sensitivity["likelihood"],
    }
    return pd.DataFrame(columns).join(posterior.diagnostics).rename_axis("name")
