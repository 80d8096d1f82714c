"""Priors as plain records, in Stan's parameterization."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, cast

from bayessem.common.errors import BayesSEMError, listing, suggest
from bayessem.syntax.expressions import Call, constant, parse_expression

type Scale = Literal["sd", "var", "prec"]
POWER_OF_SD: dict[Scale, int] = {"sd": 1, "var": 2, "prec": -2}


@dataclass(frozen=True, slots=True)
class Family:
    arguments: tuple[str, ...]
    support: Callable[..., tuple[float, float]]
    is_located: bool = False  # symmetric about its argument `mu`


def _real(*_: float) -> tuple[float, float]:
    return -math.inf, math.inf


def _positive(*_: float) -> tuple[float, float]:
    return 0.0, math.inf


_ANY_SIGN = ("mu", "lower", "upper")
FAMILIES = {
    "normal": Family(("mu", "sigma"), _real, is_located=True),
    "student_t": Family(("nu", "mu", "sigma"), _real, is_located=True),
    "cauchy": Family(("mu", "sigma"), _real, is_located=True),
    "double_exponential": Family(("mu", "sigma"), _real, is_located=True),
    "logistic": Family(("mu", "sigma"), _real, is_located=True),
    "uniform": Family(("lower", "upper"), lambda lower, upper: (lower, upper)),
    "exponential": Family(("rate",), _positive),
    "gamma": Family(("shape", "rate"), _positive),
    "inv_gamma": Family(("shape", "scale"), _positive),
    "lognormal": Family(("mu", "sigma"), _positive),
    "beta": Family(("a", "b"), lambda *_: (0.0, 1.0)),
    "lkj": Family(("eta",), lambda _: (-1.0, 1.0)),
}


@dataclass(frozen=True, slots=True)
class Prior:
    """A distribution. On a variance, `scale` says what it describes. A `half` prior is cut at zero.

    One `within_one` is on a correlation, and so cut to (-1, 1).
    """

    family: str
    arguments: tuple[float, ...]
    scale: Scale | None = None
    half: bool = False
    within_one: bool = False

    def __str__(self) -> str:
        arguments = ", ".join(f"{value:.6g}" for value in self.arguments)
        return f"{self.family}({arguments})" + (f"[{self.scale}]" if self.scale else " T[0,]" if self.half else "")

    @property
    def rounded(self) -> "Prior":
        """With three digits of its scale, and its location to match."""
        if not FAMILIES[self.family].is_located:
            return self
        *others, location, scale = self.arguments
        decimals = 2 - math.floor(math.log10(scale))
        return replace(self, arguments=(*others, round(location, decimals) + 0.0, round(scale, decimals)))

    @property
    def support(self) -> tuple[float, float]:
        low, high = FAMILIES[self.family].support(*self.arguments)
        low, high = (max(low, -1.0), min(high, 1.0)) if self.within_one else (low, high)
        return max(low, 0.0) if self.scale or self.half else low, high

    @property
    def is_symmetric(self) -> bool:
        """Whether a value and its negative are equally likely. A beta counts as stretched to (-1, 1)."""
        if FAMILIES[self.family].is_located:
            return self.arguments[-2] == 0 and not self.half
        return self.support[0] == -self.support[1] or (self.family == "beta" and len(set(self.arguments)) == 1)


_SUFFIXES = re.compile(r"(.*?)(T\s*\[\s*0\s*,\s*\])?\s*(?:\[\s*(\w+)\s*\])?\s*", re.DOTALL)


def parse_prior(text: str) -> Prior:
    """Read text such as "normal(0, 1)" or "gamma(1, 0.5)[sd]"."""
    match = _SUFFIXES.fullmatch(" ".join(text.split())[:200])
    assert match
    body, cut, scale = match.groups()
    try:
        call = parse_expression(body)
        values = tuple(map(constant, call.arguments)) if isinstance(call, Call) else ()
    except BayesSEMError:
        values = ()
    if not values or not isinstance(call, Call):
        raise BayesSEMError(f"'{text}' is not a prior. Write one such as 'normal(0, 1)' or 'gamma(1, 0.5)[sd]'.")
    if scale is not None and scale not in POWER_OF_SD:
        raise BayesSEMError(f"'{text}' ends in [{scale}]. Write [sd], [var] or [prec].")
    family = "lkj" if call.function == "lkj_corr" else call.function
    return checked(Prior(family, values, cast("Scale | None", scale), half=bool(cut)))


def checked(prior: Prior) -> Prior:
    if prior.family not in FAMILIES:
        known = f"{suggest(prior.family, FAMILIES)} The families are {listing(FAMILIES, 20)}."
        raise BayesSEMError(f"'{prior.family}' is not a known family of priors.{known}")
    names = FAMILIES[prior.family].arguments
    if len(names) != len(prior.arguments):
        raise BayesSEMError(f"'{prior}' has the wrong number of arguments. Write {prior.family}({', '.join(names)}).")
    for name, value in zip(names, prior.arguments, strict=True):
        if not math.isfinite(value) or (value <= 0 and name not in _ANY_SIGN):
            raise BayesSEMError(
                f"'{prior}' needs a finite{'' if name in _ANY_SIGN else ', positive'} {name}. Change it."
            )
    if prior.support[0] >= prior.support[1]:
        raise BayesSEMError(f"'{prior}' has no mass on the values that its parameter can take. Change its bounds.")
    return prior
