"""What a fit records of its latent variables: how each was integrated out, and to what error."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import pandas as pd

from bayessem.common.errors import listing

type Method = Literal["closed form", "summed", "quadrature", "quasi-Monte Carlo", "sampled"]

_PART_AT_A_LEVEL = re.compile(r"(.+)\[(\d)\]$")


@dataclass(frozen=True, slots=True)
class Treatment:
    """How some latent variables were integrated out together. Units may differ in their number of nodes."""

    variables: tuple[str, ...]
    method: Method
    fewest_nodes: int | None = None
    most_nodes: int | None = None

    @property
    def in_words(self) -> str:
        names = listing(_PART_AT_A_LEVEL.sub(r"the level-\2 part of \1", name) for name in self.variables)
        if self.method == "sampled":
            return f"We sampled {names} along with the parameters."
        if self.method == "summed":
            return f"We summed over the values of {names}."
        if self.method == "closed form":
            return f"We integrated {names} out in closed form."
        counts = " to ".join(f"{count:,}" for count in dict.fromkeys((self.fewest_nodes, self.most_nodes)))
        method = "adaptive quadrature" if self.method == "quadrature" else self.method
        return f"We integrated {names} out by {method}, with {counts} nodes."


@dataclass(frozen=True, slots=True)
class Integration:
    """`error` is the SD, over posterior draws, of the log-likelihood's difference from that of finer rules.

    To first order, no posterior mean is off by more than that many posterior SDs (see `choice.py`). It is 0 where no
    rule was used.
    """

    treatments: tuple[Treatment, ...]
    error: float = 0.0
    is_tolerable: bool = True

    def sentences(self) -> list[str]:
        sentences = [treatment.in_words for treatment in self.treatments]
        if any(treatment.most_nodes for treatment in self.treatments):
            size = "under 0.001" if self.error < 0.001 else f"at most about {self.error:.2g}"
            sentences.append(f"Measured against finer rules, that moves a posterior mean by {size} posterior SDs.")
        return sentences

    def frame(self) -> pd.DataFrame:
        """Return a row for each variable and method. The rules share one error."""
        rows = []
        for treatment in self.treatments:
            error = self.error if treatment.most_nodes else 0.0
            figures = treatment.method, treatment.fewest_nodes or 0, treatment.most_nodes or 0, error
            rows += [(name, *figures) for name in treatment.variables]
        columns = ["variable", "method", "fewest_nodes", "most_nodes", "error"]
        return pd.DataFrame(rows, columns=columns).set_index("variable")

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`, after JSON has turned the tuples into lists."""
        treatments = (Treatment(**{**saved, "variables": tuple(saved["variables"])}) for saved in fields["treatments"])
        return cls(tuple(treatments), fields["error"], fields["is_tolerable"])
