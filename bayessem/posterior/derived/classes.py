"""The class variables as results name them, and their classes' sizes."""

import pandas as pd

from bayessem.common.errors import BayesSEMError, listing
from bayessem.posterior.draws import Posterior
from bayessem.spec.description.classes.shares import Share
from bayessem.spec.description.classes.variables import ClassVariable
from bayessem.spec.description.table import Table


def chosen_variables(table: Table, name: str | None = None) -> list[ClassVariable]:
    """Return the class variable of this name, or all of them."""
    variables = table.written_class_variables
    chosen = [variable for variable in variables if name in (None, variable.name)]
    if not chosen:
        names = listing([variable.name for variable in variables])
        raise BayesSEMError(f"{name!r} is no class variable of this model, which has {names}.")
    return chosen


def class_labels(variable: ClassVariable) -> pd.Index:
    return pd.Index(variable.names or range(1, variable.count + 1))


def class_title(label: object) -> str:
    """A class with no name is called by its number."""
    return label if isinstance(label, str) else f"class {label}"


def mean_shares(posterior: Posterior, variable: ClassVariable, group: str | None) -> list[float]:
    names = [Share.of(group, [variable], (number,)).name for number in range(variable.count)]
    return [float(posterior.reported[name].mean()) for name in names] if variable.count > 1 else [1.0]
