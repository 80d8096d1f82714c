"""The posterior probability of a claim such as `a*b > 0`."""

import operator
import re
from itertools import pairwise

import numpy as np

from bayessem.common.errors import BayesSEMError, warn
from bayessem.posterior.draws import Posterior

_COMPARISONS = {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge}


def _split(text: str, separator: str) -> tuple[list[str], list[str]]:
    """Return the pieces between separators outside back-quotes, and the separators."""
    marks = [match for match in re.finditer(f"`[^`]*`|({separator})", text) if match[1]]
    edges = [0, *(edge for match in marks for edge in match.span()), len(text)]
    return [text[a:b].strip() for a, b in zip(edges[::2], edges[1::2], strict=True)], [match[1] for match in marks]


def probability_of(posterior: Posterior, claim: str) -> float:
    """Return the share of draws in which the claim holds. A comparison does not hold where a side is undefined."""
    if not isinstance(claim, str):
        raise BayesSEMError(f"Give the claim as text, such as 'a*b > 0', not {claim!r}.")
    defined = np.ones(posterior.values.shape[1:], dtype=bool)
    alternatives = []
    for alternative in _split(claim, r"\sor\s")[0]:
        holds = []
        for condition in _split(alternative, r"\sand\s|&")[0]:
            sides, signs = _split(condition, "[<>=!]=|[<>]")
            if not signs or not all(sides) or not set(signs) <= set(_COMPARISONS):
                raise BayesSEMError(
                    f"'{condition}' must compare quantities by < or >, as in 'a*b > 0'. An exact equality has the "
                    "probability 0, so give a range, as in '-0.1 < a < 0.1'."
                )
            draws = [posterior.draws(side) for side in sides]
            defined &= ~np.isnan(draws).any(axis=0)
            holds += [_COMPARISONS[sign](*pair) for sign, pair in zip(signs, pairwise(draws), strict=True)]
        alternatives.append(np.all(holds, axis=0))
    if not defined.any():
        raise BayesSEMError(
            f"'{claim}' is undefined in every draw. Look for a root or a logarithm of a negative value, or for "
            "standardized coefficients beside a moderator's raw value."
        )
    if not defined.all():
        warn(f"'{claim}' is undefined in {1 - defined.mean():.1%} of the draws, where its comparison counts as false.")
    return float(np.any(alternatives, axis=0).mean())
