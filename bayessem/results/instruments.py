"""What `Model.instruments()` returns."""

import numpy as np
import pandas as pd
from scipy.linalg import subspace_angles

from bayessem.data.sample import Cases, Sample, SampleMoments
from bayessem.identification.instruments import Equation, equations_with_instruments
from bayessem.identification.rules import scenes_of
from bayessem.spec.description.partition import with_random_covariates
from bayessem.spec.description.table import Table

WEAK = 10  # Staiger and Stock's rule for F


def instrument_frame(table: Table, sample: Sample | None) -> pd.DataFrame:
    rows = {}
    for scene in scenes_of(with_random_covariates(table)):
        for own in equations_with_instruments(scene):
            note = "" if own.is_solved else "needs another route" if own.outcome else "a factor has no marker"
            row: dict[str, object] = {"outcome": own.outcome or "", "predictors": list(own.predictors)}
            row |= {"instruments": list(own.instruments), "spare": len(own.instruments) - own.rank}
            if sample:
                is_measured = own.is_solved and not table.has_levels
                share, f = _strength(own, sample.groups[scene.number]) if is_measured else (np.nan, np.nan)
                row, note = row | {"r_squared": share, "f": f}, "weak" if f < WEAK else note
            rows[f"{own.name}{table.blocks[scene.number].suffix} ~ {' + '.join(own.causes)}"] = row | {"note": note}
    columns = ["outcome", "predictors", "instruments", "spare", *["r_squared", "f"] * bool(sample), "note"]
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="equation"), columns)


def _strength(equation: Equation, group: Cases | SampleMoments) -> tuple[float, float]:
    """Return the least squared canonical correlation of instruments and predictors, and Cragg and Donald's F.

    Both are given the predictors that are their own instruments. With one other, they are the first stage's R² and F.
    """
    own = [name for name in equation.predictors if name in equation.instruments]
    inside, outside = (
        [name for name in names if name not in own] for names in (equation.predictors, equation.instruments)
    )
    complete = [(n, root) for missing, n, root in group.roots([], [*own, *inside, *outside]) if not missing.any()]
    if not inside or not complete or (left := complete[0][0] - 1 - len(equation.instruments)) < 1:
        return np.nan, np.nan
    rest = complete[0][1][1 + len(own) :, 1 + len(own) :]
    share = float(np.cos(subspace_angles(rest[:, : len(inside)], rest[:, len(inside) :]).max()) ** 2)
    return share, share / max(1 - share, 1e-300) * left / len(outside)
