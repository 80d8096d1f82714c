"""What `Fit.classification()` returns."""

from collections.abc import Mapping

import pandas as pd

from bayessem.common.errors import listing
from bayessem.posterior.derived.classification import Assignment, mean_entropy
from bayessem.show.document import Document, Grid, Paragraph, Shown
from bayessem.show.frames import grid_for


class Classification(Shown):
    """How well the data tell the classes of the cases. The tables of several class variables are stacked.

    Attributes
    ----------
    counts
        For each class, the sum of its probabilities (`expected`, and as a `share`), and the cases for which it is the
        likeliest (`cases`, and as an `assigned_share`).
    given_likeliest
        The mean probability of each class (columns), among the cases with each likeliest class (rows).
    given_class
        The chance that a member of each class (rows) has each likeliest class (columns).
    entropy
        The relative entropy, or its mean over the variables.

    Examples
    --------
    >>> table = bs.fit("x4 + x5 + x6 ~ 1", bs.datasets.holzinger(), classes=2, seed=1).classification()
    >>> int(table.counts["cases"].sum()), table.given_likeliest.shape
    (301, (2, 2))
    """

    def __init__(self, assignments: Mapping[str, Assignment]) -> None:
        self._assignments, self.entropy = assignments, mean_entropy(assignments.values())
        self.counts = _stacked({name: assignment.counts for name, assignment in assignments.items()})
        self.given_likeliest = _stacked({name: assignment.given_likeliest for name, assignment in assignments.items()})
        self.given_class = _stacked({name: assignment.given_class for name, assignment in assignments.items()})

    def _document(self) -> Document:
        entropies = [f"{assignment.entropy:.2f} for {name}" for name, assignment in self._assignments.items()]
        entropy = listing(entropies, len(entropies)) if len(entropies) > 1 else f"{self.entropy:.2f}"
        return [
            Paragraph(f"The relative entropy is {entropy}, where 1 would mean no doubt.", strong=True),
            grid_for(self.counts.rename(index=str)),
            Paragraph("The mean probability of each class, by the likeliest class:"),
            _square(self.given_likeliest),
            Paragraph("The chance of each likeliest class, by the true class:"),
            _square(self.given_class),
        ]


def _stacked(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, names=["variable"]) if len(tables) > 1 else next(iter(tables.values()))


def _square(table: pd.DataFrame) -> Grid:
    return grid_for(table.rename(index=str, columns=lambda label: f"{table.columns.name} {label}"))
