"""What `Fit.classification()` returns."""

import pandas as pd

from bayessem.posterior.derived.classification import Assignment
from bayessem.show.document import Document, Grid, Paragraph, Shown
from bayessem.show.frames import grid_for


class Classification(Shown):
    """How well the data tell the classes of the cases.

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
        The relative entropy.

    Examples
    --------
    >>> table = bs.fit("x4 + x5 + x6 ~ 1", bs.datasets.holzinger(), classes=2, seed=1).classification()
    >>> int(table.counts["cases"].sum()), table.given_likeliest.shape
    (301, (2, 2))
    """

    def __init__(self, assignment: Assignment) -> None:
        self.counts, self.entropy = assignment.counts, assignment.entropy
        self.given_likeliest, self.given_class = assignment.given_likeliest, assignment.given_class

    def _document(self) -> Document:
        return [
            Paragraph(f"The relative entropy is {self.entropy:.2f}, where 1 would mean no doubt.", strong=True),
            grid_for(self.counts.rename(index=str)),
            Paragraph("The mean probability of each class, by the likeliest class:"),
            _square(self.given_likeliest),
            Paragraph("The chance of each likeliest class, by the true class:"),
            _square(self.given_class),
        ]


def _square(table: pd.DataFrame) -> Grid:
    return grid_for(table.rename(index=str, columns=lambda label: f"{table.columns.name} {label}"))
