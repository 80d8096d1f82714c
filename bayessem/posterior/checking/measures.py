"""Global fit: the posterior predictive p-value, the fit indices and the SRMR."""

from collections.abc import Sequence

import numpy as np

from bayessem.identification.null_space import NullSpace
from bayessem.likelihoods.discrepancy import INDICES, Discrepancy, GlobalFit
from bayessem.posterior.checking.residuals import Residuals

TOO_FEW = "There are too few rows or clusters to estimate unrestricted covariances, against which fit is judged."
_NO_PAIRS = "No two variables clearly vary there, so there is no correlation to reproduce."
_SRMR = {None: "srmr", 1: "srmr_within", 2: "srmr_between", 3: "srmr_between"}


def global_fit(
    groups: Sequence[Discrepancy], null_space: NullSpace, residuals: Sequence[Residuals], seed: int
) -> GlobalFit:
    """`groups` and `residuals` are at the same draws. There are no residuals if a saturated fit is lacking."""
    levels = {block.level: _SRMR[block.level] for block in null_space.table.blocks}
    if not residuals and not groups[0].no_reference:
        return GlobalFit(
            null_space.degrees_of_freedom, reasons=dict.fromkeys(["ppp", *INDICES, *levels.values()], TOO_FEW)
        )
    found = groups[0].global_fit(groups, null_space, np.random.default_rng(seed))
    for level, name in levels.items():
        blocks = [block for block in residuals if block.level == level]
        if any(block.counted for block in blocks):
            found.draws[name] = np.average([block.srmr for block in blocks], axis=0, weights=[g.n for g in groups])
        else:
            found.reasons[name] = groups[0].no_reference or _NO_PAIRS
    return found
