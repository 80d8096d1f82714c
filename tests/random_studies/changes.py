"""Other ways to write down the same study. Each returns None where it does not apply."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .plan import Study


class Change(NamedTuple):
    study: Study
    keeps: Callable[[str], bool]  # whether the parameter of this name must stay as it was
    standardized: bool = False  # whether it does so only when standardized
    same_prior: bool = True  # if not, the posteriors agree only as far as the data decide
    marker: str = ""  # the loading that is positive from now on


def rescaled(study: Study, unit=lambda values: 1.0, origin=lambda values: 0.0) -> Study:
    """Return the study with each continuous column as  unit * (value + origin).  Both are functions of its values."""
    rows, limits = study.rows.copy(), dict(study.options.get("censored", {}))
    for names in study.measures:
        factor, shift = float(unit(rows[names[0]])), float(origin(rows[names[0]]))
        rows[names] = factor * (rows[names] + shift)
        for name in limits.keys() & names:
            limits[name] = tuple(None if limit is None else factor * (limit + shift) for limit in limits[name])
    return replace(study, rows=rows, options=study.options | ({"censored": limits} if limits else {}))


def everything(name: str) -> bool:
    return True


def is_no_location(name: str) -> bool:
    return not re.search(r"~1(\[|$)|\|", name)


def other_units(study, rng):
    if not study.measures:
        return None
    return Change(rescaled(study, unit=lambda values: 10 ** rng.uniform(-3, 3)), everything, standardized=True)


def other_origins(study, rng):
    if not study.measures:
        return None
    moved = rescaled(study, origin=lambda values: rng.choice([-3, 50]) * values.std() - values.mean())
    if study.interactions:
        return Change(moved, lambda name: name.startswith(tuple(study.interactions)))
    return Change(moved, is_no_location)


def other_marker(study, rng):
    """The first two terms of a factor or a composite change places."""
    places = [k for k, s in enumerate(study.statements) if s.left in ("f", "c") and s.operator in ("=~", "<~")]
    if not places or study.statements[places[1]].modifier:
        return None
    statements, (first, second) = list(study.statements), places[:2]
    statements[first], statements[second] = statements[second], statements[first]
    marker = "".join(statements[first][:3])
    return Change(replace(study, statements=statements), is_no_location, standardized=True, marker=marker)


def other_order_of_rows(study, rng):
    """The groups are named, since they would otherwise follow the rows."""
    options = dict(study.options)
    if "group" in options:
        options["group"] = {options["group"]: study.rows[options["group"]].unique().tolist()}
    return Change(replace(study, rows=study.rows.sample(frac=1, random_state=rng), options=options), everything)


def other_order_of_terms(study, rng):
    """Each factor and composite keeps its first term, which sets its scale."""
    markers = {}
    for statement in study.statements:
        if statement.operator in ("=~", "<~") and "efa" not in statement.left:
            markers.setdefault((statement.left, statement.level), statement)
    others = [statement for statement in study.statements if statement not in markers.values()]
    if len(others) < 2:
        return None
    statements = [*markers.values(), *reversed(others)]
    return Change(replace(study, statements=statements, rows=study.rows.iloc[:, ::-1]), everything)


def other_order_of_groups(study, rng):
    """Under equalities the first group sets the factors' origins and scales, and so the meaning of their priors."""
    if "group" not in study.options:
        return None
    column = study.options["group"]
    options = study.options | {"group": {column: study.rows[column].unique().tolist()[::-1]}}
    return Change(replace(study, options=options), is_no_location, True, same_prior="group_equal" not in options)


def other_order_of_levels(study, rng):
    """The last level of a categorical predictor becomes its reference."""
    if "arm" not in study.rows:
        return None
    arm = study.rows["arm"].astype("category")
    rows = study.rows.assign(arm=arm.cat.reorder_categories(arm.cat.categories[::-1]))
    return Change(replace(study, rows=rows), lambda name: is_no_location(name) and "arm(" not in name, same_prior=False)


CHANGES = [
    other_units,
    other_origins,
    other_marker,
    other_order_of_rows,
    other_order_of_terms,
    other_order_of_groups,
    other_order_of_levels,
]


def some_change(study: Study, rng: np.random.Generator) -> tuple[str, Change]:
    made = {change.__name__: change(study, rng) for change in CHANGES}
    name = str(rng.choice([name for name, change in made.items() if change]))
    return name, made[name]
