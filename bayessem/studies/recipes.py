"""How each replication's data are made and fitted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayessem.common.errors import BayesSEMError, suggest, whole_number
from bayessem.data.new_clusters import rows_in_clusters
from bayessem.data.new_occasions import days_and_clusters
from bayessem.show.models import parameter_frame
from bayessem.state.record import ModelRecord
from bayessem.studies.runner import Sizes

type Gaps = float | Mapping[str, float] | Callable[[pd.DataFrame, np.random.Generator], pd.DataFrame] | None

_PROBE_ROWS, _PROBE_CLUSTERS = 500, 20


@dataclass(frozen=True)
class Recipe:
    """Data are simulated from `model`, and `gaps` says which values are then made missing."""

    model: ModelRecord
    cluster_size: int | Sequence[int] | None
    gaps: Gaps
    draws: int | None
    chains: int

    def __post_init__(self) -> None:
        whole_number("chains", self.chains, 1)
        if self.draws is not None:
            whole_number("draws", self.draws, 10)

    def data(self, values: Sequence[float], sizes: Sizes, rng: np.random.Generator) -> pd.DataFrame:
        n = sizes if self.model.design.groups else sizes[0]
        frame = self.model.simulated(values, n, self.cluster_size, rng)
        if not callable(self.gaps):
            for name, share in self._shares(list(frame.columns)).items():
                frame[name] = frame[name].mask(rng.random(len(frame)) < share)
            return frame
        changed = self.gaps(frame, rng)
        if not isinstance(changed, pd.DataFrame):
            raise BayesSEMError(f"The function in gaps must return the DataFrame, not {type(changed).__name__}.")
        return changed

    def probe(self, values: Sequence[float]) -> pd.DataFrame:
        """Return a large, fixed data set, which shows mistakes early and distinguishes one recipe from another."""
        groups = max(len(self.model.design.groups), 1)
        _, cluster_size = days_and_clusters(self.cluster_size, self.model.options)
        largest_cluster = max(rows_in_clusters(cluster_size, self.model.table))
        rows = max(_PROBE_ROWS, _PROBE_CLUSTERS * largest_cluster)
        return self.data(values, (rows,) * groups, np.random.default_rng(0))

    def identity(self, values: Sequence[float]) -> object:
        rows = self.probe(values).to_csv(float_format="%.5g", lineterminator="\n")
        shares = None if callable(self.gaps) else self.gaps
        return identity_of(self.model), rows, shares, self.cluster_size, self.draws, self.chains

    def _shares(self, columns: Sequence[str]) -> dict[str, float]:
        """Return the share of each column's values that goes missing, in the columns' order."""
        if self.gaps is None:
            return {}
        blocks = self.model.spec.table.blocks
        outcomes = {name for block in blocks for name in block.observed if name not in block.modelled_covariates}
        shares: Mapping[str, Any]
        if isinstance(self.gaps, Mapping):
            shares = self.gaps
        else:
            shares = {name: self.gaps for name in columns if name in outcomes}
        for name, share in shares.items():
            if name not in columns:
                raise BayesSEMError(f"gaps names '{name}', which is no column.{suggest(str(name), columns)}")
            if isinstance(share, bool) or not isinstance(share, Real) or not 0 <= float(share) < 1:
                raise BayesSEMError(f"gaps takes shares from 0 to below 1, such as 0.2, not {share!r}.")
        return {name: shares[name] for name in columns if name in shares}


def identity_of(model: ModelRecord) -> object:
    return model.statements.text, repr(model.options), parameter_frame(model.spec).to_csv(lineterminator="\n")
