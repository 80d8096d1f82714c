"""The options of a model, checked, and the facts about its data that shape its table."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from bayessem.errors import BayesSEMError, listing, suggest

EQUALITY_KINDS = (
    "loadings",
    "intercepts",
    "means",
    "thresholds",
    "regressions",
    "residuals",
    "residual.covariances",
    "lv.variances",
    "lv.covariances",
)
WIGGLE_KINDS = ("loadings", "intercepts", "thresholds", "regressions")
MAX_CATEGORIES = 30
MAX_GROUPS = 200


@dataclass(frozen=True, slots=True)
class Options:
    std_lv: bool = False
    orthogonal: bool = False
    growth: bool = False
    fixed_x: bool = True
    effect_coding: bool = False
    group: str | None = None
    group_labels: tuple[str, ...] = ()
    group_equal: tuple[str, ...] = ()
    group_partial: tuple[str, ...] = ()
    wiggle: tuple[str, ...] = ()
    wiggle_sd: float = 0.1
    all_ordered: bool = False
    ordered: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)  # no categories: take them from the data
    cluster: str | None = None
    listwise: bool = False


@dataclass(frozen=True, slots=True)
class Design:
    """How the study was laid out."""

    groups: tuple[str, ...] = ()
    categories: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    incomplete: frozenset[str] = frozenset()
    has_means: bool = True


def read_options(
    switches: Mapping[str, object],
    *,
    group: object,
    group_equal: object,
    group_partial: object,
    wiggle: object,
    wiggle_sd: object,
    ordered: object,
    cluster: object,
    missing: object,
) -> Options:
    for name, value in switches.items():
        if not isinstance(value, bool | np.bool_):
            raise BayesSEMError(f"{name} must be True or False, not {value!r}.")
    if missing not in ("fiml", "listwise"):
        raise BayesSEMError(f"missing must be 'fiml' (use all that is observed) or 'listwise', not {missing!r}.")
    if isinstance(wiggle_sd, bool) or not isinstance(wiggle_sd, Real) or not 0 < float(wiggle_sd) < np.inf:
        raise BayesSEMError(f"wiggle_sd must be a positive number, such as 0.1, not {wiggle_sd!r}.")
    labels: tuple[str, ...] = ()
    if isinstance(group, Mapping) and len(group) == 1:
        ((group, declared),) = group.items()
        labels = tuple(map(str, _levels("group", declared)))
    options = Options(
        **{name: bool(value) for name, value in switches.items()},
        group=_column("group", group),
        group_labels=labels,
        group_equal=_kinds("group_equal", group_equal, EQUALITY_KINDS),
        group_partial=_names("group_partial", group_partial),
        wiggle=_kinds("wiggle", wiggle, WIGGLE_KINDS),
        wiggle_sd=float(wiggle_sd),
        all_ordered=ordered is True,
        ordered=_ordered(ordered),
        cluster=_column("cluster", cluster),
        listwise=missing == "listwise",
    )
    _refuse_conflicts(options)
    return options


def _refuse_conflicts(options: Options) -> None:
    if options.std_lv and options.effect_coding:
        raise BayesSEMError("std_lv and effect_coding both set the factors' scales. Choose one.")
    for name in ("group_equal", "group_partial", "wiggle"):
        if getattr(options, name) and options.group is None:
            raise BayesSEMError(f"{name} compares groups, and there are none. Name their column with group=.")
    if options.group_partial and not (options.group_equal or options.wiggle):
        raise BayesSEMError("group_partial lists exceptions to group_equal, which is empty. Give group_equal too.")
    if options.group is not None and options.group == options.cluster:
        raise BayesSEMError(f"'{options.group}' cannot be both the group and the cluster. Choose one.")


def _column(option: str, value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    raise BayesSEMError(f"{option} must be the name of one column, not {type(value).__name__}.")


def _names(option: str, value: object) -> tuple[str, ...]:
    items = [] if value is None else [value] if isinstance(value, str) or not isinstance(value, Iterable) else value
    names = tuple(items)
    if not all(isinstance(name, str) for name in names):
        raise BayesSEMError(f"{option} must be a name or a list of names, not {value!r}.")
    return tuple(map(str, names))


def _kinds(option: str, value: object, known: Collection[str]) -> tuple[str, ...]:
    kinds = tuple(name.replace("_", ".") for name in _names(option, value))
    for kind in kinds:
        if kind not in known:
            raise BayesSEMError(f"{option} has no kind '{kind}'.{suggest(kind, known)} It takes {listing(known, 9)}.")
    return kinds


def _ordered(value: object) -> dict[str, tuple[Any, ...]]:
    if isinstance(value, Mapping):
        return {str(name): _levels(f"ordered['{name}']", levels) for name, levels in value.items()}
    return {} if isinstance(value, bool) else dict.fromkeys(_names("ordered", value), ())


def _levels(option: str, value: object) -> tuple[Any, ...]:
    levels = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str | set) else ()
    if len(levels) < 2 or len(set(map(str, levels))) < len(levels):
        raise BayesSEMError(f"{option} must list two or more different values in order, not {value!r}.")
    return levels
