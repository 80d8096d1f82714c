"""A text names columns and parts of outcomes. The data need it by column, and the table by linear predictor."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import inf, isclose
from typing import Any

from bayessem.common.errors import BayesSEMError, listing, suggest
from bayessem.spec.building.dummies import column_behind, predictors_in
from bayessem.spec.building.products import dependents
from bayessem.spec.building.roles import Roles, roles_of
from bayessem.spec.description.families import FAMILIES, LOG_DF, ZERO, Outcome, Outcomes, by_predictor
from bayessem.spec.description.membership import CLASS
from bayessem.spec.description.options import EVERY_COLUMN, Options, as_label
from bayessem.spec.description.table import Parameter
from bayessem.syntax.r_formulas import formula_advice
from bayessem.syntax.statements import Relation, Statements, Variable

type Levels = Mapping[str, tuple[Any, ...]]


def outcomes_of(relations: Sequence[Relation], options: Options, categories: Levels, levels: Levels) -> Outcomes:
    """Return the outcomes that are not plain normal, given relations by column."""
    for name in options.link.keys() - {EVERY_COLUMN, *categories, *options.ordered}:
        raise BayesSEMError(f"link names '{name}', which is not an ordinal variable of the model. Add it to ordered=.")
    if options.link and not (categories or options.ordered):
        raise BayesSEMError("link is for binary and ordinal variables, and there are none. Name them with ordered=.")
    outcomes = {}
    for name in roles_of(relations).observed:
        if name in categories:
            link = options.link.get(name, options.link.get(EVERY_COLUMN, "probit"))
            outcomes[name] = Outcome(link, (name,), levels=categories[name])
        elif name in options.censored:
            low, high = options.censored[name]
            outcomes[name] = Outcome("censored", (name,), (-inf if low is None else low, inf if high is None else high))
        elif name in levels:
            predictors = tuple(f"{name}({as_label(level)})" for level in levels[name][:-1])
            outcomes[name] = Outcome("nominal", predictors, levels=levels[name])
        elif name in options.family:
            part = FAMILIES[options.family[name]].part
            outcomes[name] = Outcome(options.family[name], (name, f"{part}({name})") if part else (name,))
    return outcomes


def by_column(statements: Statements, options: Options) -> Statements:
    """Return the statements with `y` in place of `zero(y)`, `log_df(y)` and `y(level)`, and of `class`."""
    if options.classes:
        statements = replace(statements, relations=_without_class(statements.relations))
    parts = {f"{part}({name})": name for name, family in options.family.items() if (part := FAMILIES[family].part)}
    nominal = [name for name, family in options.family.items() if family == "nominal"]

    def column(variable: Variable, may_be_level: bool = False) -> Variable:
        if variable.spread_of or not variable.name.endswith(")"):
            return variable
        found = parts.get(variable.name) or next((n for n in nominal if variable.name.startswith(f"{n}(")), None)
        if not (found or may_be_level):
            refuse_unknown_part(variable)
        return replace(variable, name=found or variable.name)

    relations = tuple(
        replace(r, lhs=column(r.lhs), rhs=column(r.rhs, r.op == "~")) if ")" in r.lhs.name + r.rhs.name else r
        for r in statements.relations
    )
    return replace(statements, relations=relations)


def refuse_unknown_part(variable: Variable) -> None:
    """Refuse `a(b)`, once it is known to be neither a part of an outcome nor a level of a predictor."""
    if not (variable.name.endswith(")") and variable.span.text.endswith(")")):
        return
    head, _, inside = variable.name[:-1].partition("(")
    advice = {
        ZERO: f"It needs family={{'{inside}': 'zero_inflated_poisson'}}, or the negative binomial's like.",
        LOG_DF: f"It needs family={{'{inside}': 'student_t'}}.",
    }.get(head) or (
        f"Write a label as {inside}*{head}, and add a function of a variable to the data as a column. A nominal "
        f"outcome's level needs family={{'{head}': 'nominal'}}, and a predictor's needs dummy_code='{head}'."
    )
    unknown = variable.span.error(f"'{variable.name}' is not a part of any outcome. {advice}")
    raise formula_advice(variable.span) or unknown


def refuse_unknown_levels(relations: Sequence[Relation], levels: Mapping[str, Sequence[str]]) -> None:
    """Refuse a predictor `a(b)` where `a` is not categorical, given relations by column."""
    for name, variable in predictors_in(relations).items():
        if column_behind(name, levels) not in levels:
            refuse_unknown_part(variable)


def _without_class(relations: Sequence[Relation]) -> tuple[Relation, ...]:
    """To the data, a predictor of the classes is one of any outcome."""
    for r in (r for r in relations if r.rhs.name == CLASS or (r.lhs.name == CLASS and r.op not in ("~", "~1"))):
        raise (r.rhs if r.rhs.name == CLASS else r.lhs).span.error(
            "with classes=, 'class' is the latent class, which can only be predicted, as in 'class ~ x'. "
            "For an outcome that differs by class, write 'y ~ 1'. Rename a column of that name."
        )
    others = [r for r in relations if r.lhs.name != CLASS]
    roles = roles_of(others)
    names = set(roles.observed).difference(roles.covariates)
    if not (outcome := next((v for r in others for v in (r.lhs, r.rhs) if v.name in names), None)):
        raise BayesSEMError("The classes have no outcomes. Name them, as in 'a + b + c | t1' or 'x1 + x2 + x3 ~ 1'.")
    return (*others, *(replace(r, lhs=outcome) for r in relations if r.lhs.name == CLASS and r.op == "~"))


def refuse_misnamed(relations: Sequence[Relation], options: Options, columns: Sequence[str] = ()) -> None:
    """Refuse a family for what is no outcome. As in `ordered`, a column that the model does not use may be named."""
    roles = roles_of(relations)
    for name in (*options.family, *options.censored):
        option = "family" if name in options.family else "censored"
        if name in roles.covariates:
            raise BayesSEMError(
                f"{option} names '{name}', which is only a predictor, and so has no distribution. "
                "Leave it out to use its numbers, or name it in dummy_code= to compare its categories."
            )
        if name not in roles.observed and (name not in columns or name in roles.latents):
            advice = suggest(name, roles.observed)
            raise BayesSEMError(f"{option} names '{name}', which is not an observed variable.{advice}")


def by_linear_predictor(relations: Sequence[Relation], outcomes: Outcomes) -> tuple[Relation, ...]:
    """Return the relations with each nominal outcome's name replaced by its levels."""
    nominal = {name: outcome for name, outcome in outcomes.items() if outcome.family == "nominal"}

    def each(variable: Variable) -> list[Variable]:
        for name, outcome in nominal.items():
            if variable.name == name:
                return [replace(variable, name=level) for level in outcome.predictors]
            if variable.name.startswith(f"{name}(") and variable.name not in outcome.predictors:
                raise variable.span.error(
                    f"'{name}' has the parts {listing(outcome.predictors)}. Its last level, {outcome.levels[-1]}, is "
                    f"the reference. To choose another: family={{'{name}': {{'nominal': [...]}}}}."
                )
        return [variable]

    pairs = ((r, lhs, rhs) for r in relations for lhs, rhs in product(each(r.lhs), each(r.rhs)))
    return tuple(replace(r, lhs=lhs, rhs=rhs) for r, lhs, rhs in pairs) if nominal else tuple(relations)


def roles_with_parts(relations: Sequence[Relation], outcomes: Outcomes, is_between: bool) -> Roles:
    """Return the roles, with all linear predictors of each outcome that is named at all.

    Between clusters each predictor is a normal variable, and is there only if it is named.
    """
    roles = roles_of(relations)
    if is_between:
        return roles
    apart = {name: o for name, o in by_predictor(outcomes).items() if not o.traits.is_latent_normal}
    observed = (part for name in roles.observed for part in (apart[name].predictors if name in apart else (name,)))
    return replace(
        roles,
        observed=tuple(dict.fromkeys(observed)),
        covariates=tuple(name for name in roles.covariates if name not in apart),
        terminal_outcomes=tuple(name for name in roles.terminal_outcomes if name not in apart),
    )


def predicting_by_value(relations: Sequence[Relation], outcomes: Outcomes) -> Iterator[tuple[str, list[str]]]:
    """Yield each outcome whose observed value predicts others, with the columns that depend on it."""
    predictors = {r.rhs.name for r in relations if r.op == "~"}
    names = [name for name, outcome in outcomes.items() if name in predictors and not outcome.traits.is_latent_normal]
    for name, later in dependents(relations, names).items():
        if name in later:
            raise BayesSEMError(
                f"'{name}' is {outcomes[name].traits.title}, so it predicts by its observed value, which cannot also "
                "be among its own causes. Remove a path of this loop."
            )
        yield name, [other for other in roles_of(relations).observed if other in later]


def refuse_impossible_row(row: Parameter, outcomes: Mapping[str, Outcome]) -> None:
    """Refuse a written row that an outcome's family does not have. `outcomes` is by predictor."""
    for name in (name for name in (row.lhs, row.rhs) if name in outcomes):
        outcome, traits = outcomes[name], outcomes[name].traits
        if row.kind == "covariances" and row.fixed != 0 and not traits.is_latent_normal:
            raise row.error(
                f"'{name}' is {traits.title}, and has no normal residual that could covary. Let the two share a "
                f"factor instead: 'u =~ 1*{row.lhs} + 1*{row.rhs}', with 'u ~~ 0*f' for each other factor f."
            )
        if row.is_path and name not in outcome.own and (traits.part == LOG_DF or row.source.name == name):
            raise row.error(
                f"{name} has only an intercept, and no paths. Remove this term."
                if traits.part == LOG_DF
                else f"{name} is not observed, so it cannot predict. Use {outcome.own[0]}, or a factor on both."
            )
        value = outcome.fixed_variance(name)
        is_stated = value is None or (row.fixed is not None and isclose(row.fixed, value, rel_tol=1e-3))
        if row.kind == "variances" and not is_stated:
            advice = " For more spread, use a negative binomial." * (traits.values == "count" and name in outcome.own)
            raise row.error(f"'{name}' is {traits.title}, which fixes {row.stem} at {value:.3g}. Remove it.{advice}")
        if row.kind == "variances" and row.fixed == 0 and value is None and outcome.family != "probit":
            raise row.error(
                f"{row.stem} is the {traits.variance_is} of a {traits.title} outcome, and must be positive. "
                "Free it, or choose another family."
            )
