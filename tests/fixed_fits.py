"""Fits made without sampling."""

import numpy as np
import pandas as pd

import bayessem as bs
from bayessem.posterior.draws import Posterior
from bayessem.state.analysis import Analysis


def fit_at(model, values, draws=4):
    """A fit whose draws all have these values, so that results can be set against closed forms."""
    table = model.record.table
    given = {table.find(name): value for name, value in values.items()}
    usual = {row: float(table.parameters[row].kind == "variances") for row in table.independent}
    array = np.tile(np.array(table.complete(usual | given))[:, None, None], (1, 1, draws))
    posterior = Posterior(model.record.spec, array, {"diverging": np.zeros((1, draws), dtype=bool)})
    analysis = Analysis(model.record, posterior, 1)
    vars(analysis).update(status=pd.Series("identified", list(posterior.reported)), ambiguity=None)
    return bs.Fit(model, analysis)
