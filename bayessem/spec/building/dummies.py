"""Categorical predictors. `y ~ arm` stands for a 0/1 predictor `arm(level)` for each level but the first."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

from bayessem.common.errors import BayesSEMError, listing, suggest
from bayessem.spec.building.roles import roles_of
from bayessem.spec.description import limits
from bayessem.syntax.changes import processes_in
from bayessem.syntax.editing import spell
from bayessem.syntax.statements import Relation, Statements, Variable

type Levels = Mapping[str, Sequence[str]]  # of each categorical predictor, the reference first


def dummy_name(column: str, level: str) -> str:
    return f"{column}({level})"


def dummies_of(levels: Levels) -> dict[str, tuple[str, str]]:
    """Return the column and the level of every dummy that a text could name."""
    return {dummy_name(column, level): (column, level) for column in levels for level in levels[column]}


def column_behind(name: str, columns: Collection[str]) -> str:
    """Return `arm` for `arm(diet)`, if only that is a column. Any other name stands for itself."""
    if name in columns or not name.endswith(")"):
        return name
    heads = (name[:place] for place, character in enumerate(name) if character == "(")
    return next((head for head in heads if head in columns), name)


def predictors_in(relations: Sequence[Relation]) -> dict[str, Variable]:
    """Return the observed predictors, alone or in products, that the model gives no cause."""
    latents = roles_of(relations).latents
    caused = {r.rhs.name if r.op == "=~" else r.lhs.name for r in relations if r.op in ("=~", "~", "|")}
    caused |= processes_in(relations).keys()
    parts = (part for r in relations if r.op == "~" for part in r.rhs.parts)
    return {part.name: part for part in parts if part.name not in caused and part.name not in latents}


def refuse_misnamed_predictors(relations: Sequence[Relation], named: Collection[str], columns: Collection[str]) -> None:
    """Refuse `dummy_code=` for what is no predictor. As in `ordered`, a column that the model omits may be named."""
    roles = roles_of(relations)
    predictors = {column_behind(name, named) for name in predictors_in(relations)}
    for name in named:
        if name not in predictors:
            if name in (*roles.observed, *roles.latents):
                raise BayesSEMError(
                    f"dummy_code names '{name}', which is not only a predictor. Leave it out. "
                    f"For an outcome with unordered categories, use family={{'{name}': 'nominal'}}."
                )
            if name not in columns:
                raise BayesSEMError(f"dummy_code names '{name}', which is not a predictor.{suggest(name, predictors)}")


def dummy_coded(statements: Statements, levels: Levels) -> Statements:
    if not levels:
        return statements
    _refuse_cell_means(statements.relations, levels)
    relations: list[Relation] = []
    for relation in statements.relations:
        if relation.lhs.changing and relation.rhs.name in levels:
            raise relation.rhs.span.error(
                f"'{relation.rhs.name}' is categorical, and only a process can drive a change. For its effect on the "
                f"level, write '{relation.lhs.changing.name} ~ {relation.rhs.name}'."
            )
        relations += _coded(relation, levels)
        limits.refuse_over(limits.MAX_PARAMETERS, len(relations), "terms", "Merge a categorical predictor's levels.")
    return replace(statements, relations=tuple(relations))


def _refuse_cell_means(relations: Sequence[Relation], levels: Levels) -> None:
    """In R, `y ~ 0 + arm` gives each level a mean. Here it would hold the reference's at 0."""
    without_intercept = {r.statement for r in relations if r.op == "~1" and r.rhs.span.text == "0"}
    for term in (r.rhs for r in relations if r.statement in without_intercept and r.rhs.name in levels):
        raise term.span.error(
            f"beside a categorical predictor, 0 would fix the mean of '{levels[term.name][0]}' at 0. Leave it out, and "
            "the intercept is that level's mean. If you do mean to fix it, write 0*1."
        )


def _coded(relation: Relation, levels: Levels) -> Iterator[Relation]:
    for side in (relation.lhs,) if relation.op == "~" else (relation.lhs, relation.rhs):
        for part in side.factors or side.variables:
            if part.name in levels:
                raise part.span.error(
                    f"'{part.name}' is categorical, so it can only be a predictor. Remove this term. To use its codes "
                    "as numbers, store it as a column of numbers."
                )
    term = relation.rhs
    choices = [_dummies_for(part, levels) for part in term.parts]
    for name, count in Counter(part.name for part in term.factors).items():
        if count > 1 and name in levels:
            raise term.span.error(f"'{name}' is categorical, so it has no square. Remove this term.")
    terms = [
        replace(term, name=":".join(part.name for part in parts), factors=parts) if term.factors else parts[0]
        for parts in product(*choices)
    ]
    for modifier in relation.modifiers if len(terms) > 1 else ():
        if modifier.setting in ("label", "slope", "column"):
            raise modifier.span.error(
                f"'{term.name}' has {len(terms)} coefficients, and this would make them one. Write each level as a "
                f"term with its own: {listing(map(spell, terms))}."
            )
    return (replace(relation, rhs=coded) for coded in terms)


def _dummies_for(variable: Variable, levels: Levels) -> list[Variable]:
    column = column_behind(variable.name, levels)
    if column not in levels:
        return [variable]
    names = [dummy_name(column, level) for level in levels[column]]
    if variable.name == column:
        return [replace(variable, name=name) for name in names[1:]]
    if variable.name not in names:
        raise variable.span.error(f"'{column}' has no such level. Its levels are {listing(levels[column])}.")
    return [variable]
