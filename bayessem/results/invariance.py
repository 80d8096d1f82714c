"""What `bs.invariance()` returns."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import pandas as pd

from bayessem.common.errors import listing
from bayessem.show.document import Bullets, Document, Element, Paragraph, Shown
from bayessem.show.frames import grid_for

CLEAR_ERRORS, CLEAR_ELPD = 2.0, 4.0  # a loss in elpd is clear beyond so many standard errors, and this size
CLEAR_CFI = 0.01  # Cheung and Rensvold's rule
CLEAR_BIAS = 0.15  # in the item's SDs. For a typical logit item that is about 0.4 logits.


class Invariance(Shown):
    """The configural, metric and scalar models of one text. It prints its verdict first.

    Attributes
    ----------
    fits
        Each step's `Fit`.
    table
        Each step's fit and `elpd`. `elpd_diff`, its standard error `dse`, and `cfi_diff` are against the step before.
        `cfi` is BCFI at the mean chi-square, which suits differences better than its posterior mean.
    items
        Each equality that a step adds, by step and name. `difference` is how far that parameter would move from its
        equals if it were freed, in its own unit, with the standard error `se`. `bias` is how far that moves the
        `item`'s response, in the response's SDs. `chi2`, `df` and `p` test the equality, and `rejected` allows for the
        number of tests. The name `y|t` stands for all of an item's thresholds.
    level
        The last step that holds, along with all before it. A step fails if a rejected equality has a bias of 0.15 or
        more, or if it loses more than two standard errors and 4 units of elpd, or 0.01 of CFI with no gain in elpd.

    Examples
    --------
    >>> ladder = bs.invariance("f =~ x1 + x2 + x3", bs.datasets.holzinger(), group="school", seed=1)
    >>> ladder.level
    'metric'
    """

    def __init__(self, fits: Mapping[str, Any], table: pd.DataFrame, items: pd.DataFrame, notes: Sequence[str]) -> None:
        self.fits, self.table, self.items, self._notes = dict(fits), table, items, notes
        self._failed = next((step for step in list(fits)[1:] if self._losses(step) or len(self._biased(step))), None)
        self.level: str = next((a for a, b in pairwise(fits) if b == self._failed), list(fits)[-1])

    def _rejected(self, step: str | None) -> pd.DataFrame:
        is_chosen = self.items["rejected"] & (self.items.index.get_level_values("step") == step)
        return self.items[is_chosen].droplevel("step").drop(columns="rejected")

    def _biased(self, step: str | None) -> pd.DataFrame:
        rejected = self._rejected(step)
        return rejected[rejected["bias"] >= CLEAR_BIAS]

    def _losses(self, step: str) -> list[str]:
        row, losses = self.table.loc[step], []
        if -row["elpd_diff"] > max(CLEAR_ERRORS * row["dse"], CLEAR_ELPD):
            losses.append(f"{-row['elpd_diff']:.1f} in elpd (standard error {row['dse']:.1f})")
        if -row["cfi_diff"] > CLEAR_CFI and not row["elpd_diff"] >= 0:  # alone, it rejects too often in small samples
            losses.append(f"{-row['cfi_diff']:.3f} in CFI")
        return losses

    @property
    def strained(self) -> pd.DataFrame:
        """The failed step's equalities that the data reject, the worst first. `partial=` takes these names.

        The columns are those of `items`. Beside a bias that matters, those too small to matter are left out.

        Examples
        --------
        >>> ladder = bs.invariance("f =~ x1 + x2 + x3", bs.datasets.holzinger(), group="school", seed=1)
        >>> ladder.strained["item"].tolist()
        ['x3']
        """
        biased = self._biased(self._failed)
        return biased if len(biased) else self._rejected(self._failed)

    @property
    def verdict(self) -> str:
        """Which equalities the data allow, in plain sentences.

        Examples
        --------
        >>> ladder = bs.invariance("f =~ x1 + x2 + x3", bs.datasets.holzinger(), group="school", seed=1)
        >>> ladder.verdict[:40]
        'The data speak against scalar invariance'
        """
        if self._failed is None and self.table[["elpd_diff", "cfi_diff"]].isna().all(axis=None):
            return "The steps cannot be compared, as neither elpd nor CFI is defined. Judge each by its own fit."
        step = self._failed or self.level
        kind = f"approximate {step}" if self.fits[step].analysis.model.table.wiggles else step
        if self._failed is None:
            return (
                f"The data do not speak against {kind} invariance: no step fits clearly worse than the last, and no "
                f"item is shown to have a bias of {CLEAR_BIAS} SDs or more."
            )
        losses = self._losses(step)
        reason = f"it loses {listing(losses)}" if losses else "it fits about as well overall, but not for every item"
        text, strained = f"The data speak against {kind} invariance: {reason}.", self.strained
        if strained.empty:
            return f"{text} No single item stands out."
        biases = strained.groupby("item", sort=False)["bias"].max()
        sizes = listing(f"{item} (a bias of {bias:.2f} SDs)" for item, bias in biases.items())
        proviso = ", which may be too little to matter" if biases.max() < CLEAR_BIAS else ""
        return f"{text} The strain is on {sizes}{proviso}. To free {listing(strained.index)}, see partial=."

    def _document(self) -> Document:
        document: list[Element] = [Paragraph(self.verdict, strong=True), grid_for(self.table.dropna(axis=1, how="all"))]
        if len(self.strained):
            document.append(grid_for(self.strained))
        if len(self.items):
            largest = self.items.pivot_table("bias", "item", "step", "max")
            document.append(Paragraph("Each item's largest estimated bias, in its SDs. See items for the tests."))
            document.append(grid_for(largest))
        return [*document, Bullets(self._notes)]
