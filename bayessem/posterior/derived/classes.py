"""Who is in which latent class."""

import numpy as np
import pandas as pd

from bayessem.data.sample import Sample
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.layout import in_chunks
from bayessem.posterior.derived.classification import Assignment
from bayessem.posterior.draws import Posterior
from bayessem.spec.description.class_variables import CLASS
from bayessem.spec.description.membership import share_name

DRAWS = 500


def mean_shares(posterior: Posterior) -> list[float]:
    count = posterior.spec.table.classes
    return [float(posterior.reported[share_name(k)].mean()) for k in range(count)] if count > 1 else [1.0]


def probabilities_of(posterior: Posterior, likelihood: Likelihood, sample: Sample) -> pd.DataFrame:
    """Rows that the sample left out are NaN."""
    (cases,), count, values = sample.cases, posterior.spec.table.classes, posterior.thinned(DRAWS)
    assert sample.index is not None and cases.positions is not None
    distinct, distinct_row = cases.distinct()
    chances = np.full((len(sample.index), count), np.nan)
    chunks = in_chunks(np.arange(distinct.n), values.shape[1] * count)
    if means := [likelihood.class_probabilities(distinct.subset(rows), values).mean(axis=0) for rows in chunks]:
        chances[cases.positions] = np.vstack(means)[distinct_row]
    likeliest = np.where(np.isnan(chances[:, 0]), np.nan, chances.argmax(axis=1) + 1)
    return pd.DataFrame(chances, sample.index, range(1, count + 1)).assign(**{CLASS: pd.array(likeliest, "Int64")})


def by_case(probabilities: pd.DataFrame, sample: Sample) -> pd.DataFrame:
    """Return a row for each fitted case. A row of the data repeats as often as its frequency weight says."""
    positions = sample.cases[0].positions
    assert positions is not None
    return probabilities.iloc[positions].reset_index(drop=True)


def assignment_of(probabilities: pd.DataFrame, sample: Sample) -> Assignment:
    """`probabilities` has a row for each row of the data."""
    return Assignment(by_case(probabilities, sample).drop(columns=CLASS), sample.cases[0].counts)
