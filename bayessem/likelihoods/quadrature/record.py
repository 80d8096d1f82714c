"""What a fit records of its latent variables: how each was integrated out, and to what error."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

type Method = Literal["closed form", "summed", "quadrature", "quasi-Monte Carlo", "sampled"]


@dataclass(frozen=True, slots=True)
class Treatment:
    """How some latent variables were integrated out together. Units may differ in their number of nodes."""

    variables: tuple[str, ...]
    method: Method
    fewest_nodes: int | None = None
    most_nodes: int | None = None


@dataclass(frozen=True, slots=True)
class Integration:
    """`error` is the SD, over posterior draws, of the log-likelihood's difference from that of finer rules.

    To first order, no posterior mean is off by more than that many posterior SDs (see `choice.py`). It is 0 where no
    rule was used.
    """

    treatments: tuple[Treatment, ...]
    error: float = 0.0

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`, after JSON has turned the tuples into lists."""
        treatments = (Treatment(**{**saved, "variables": tuple(saved["variables"])}) for saved in fields["treatments"])
        return cls(tuple(treatments), fields["error"])
