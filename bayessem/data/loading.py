"""Whatever a user passes as data, to a sample."""

import os
from typing import Any

import pandas as pd

from bayessem.data.files import read_table
from bayessem.data.frames import sample_from_frame
from bayessem.data.published import sample_from_moments
from bayessem.data.sample import Sample
from bayessem.errors import BayesSEMError
from bayessem.spec.options import Options
from bayessem.spec.roles import observed_variables
from bayessem.syntax.statements import Statements


def load_sample(data: Any, cov: Any, mean: Any, n: Any, statements: Statements, options: Options) -> Sample | None:
    if cov is not None:
        if data is not None:
            raise BayesSEMError("Both data and sample_cov were given. Give one.")
        return sample_from_moments(cov, mean, n, statements, options)
    if mean is not None or n is not None:
        raise BayesSEMError("sample_mean and n go with sample_cov. Give that too, or leave them out.")
    if isinstance(data, str | os.PathLike):
        variables = observed_variables(statements.relations).values()
        columns = {part.name for variable in variables for part in variable.factors or (variable,)}
        data = read_table(data, columns, [name for name in (options.group, options.cluster) if name])
    if data is None:
        return None
    if not isinstance(data, pd.DataFrame):
        raise BayesSEMError(f"data must be a pandas DataFrame or the path of a CSV file, not {type(data).__name__}.")
    return sample_from_frame(data, statements, options)
