"""Statements and options to the parameter table."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice, pairwise
from typing import Any

from bayessem.common.errors import BayesSEMError, listing
from bayessem.spec.building import classes, constraints, exploratory
from bayessem.spec.building.contexts import contexts_of
from bayessem.spec.building.defaults import Context, rows_of
from bayessem.spec.building.dummies import dummy_coded
from bayessem.spec.building.effect_coding import effects_coded
from bayessem.spec.building.growth import without_repeated_means
from bayessem.spec.building.moderation import computed_products, refuse_unsupported_moderation
from bayessem.spec.building.outcomes import by_column, by_linear_predictor, outcomes_of, predicting_by_value
from bayessem.spec.building.products import products_in
from bayessem.spec.building.random_variances import with_mean_log_variances
from bayessem.spec.building.roles import roles_of
from bayessem.spec.building.slopes import notes_on_slopes, refuse_unsupported_slopes
from bayessem.spec.building.small_variance import omitted_rows, settled, small_variance_notes
from bayessem.spec.building.ties import approximate_ties, find_ties, spread_fixed_values
from bayessem.spec.description import limits
from bayessem.spec.description.families import Outcomes
from bayessem.spec.description.linear import Linear
from bayessem.spec.description.options import Design, Options
from bayessem.spec.description.table import Node, Parameter, Table
from bayessem.syntax.moderation import with_computed
from bayessem.syntax.statements import Relation, Statements


def build_table(
    statements: Statements,
    options: Options,
    design: Design,
    prior_keys: Collection[str] = (),
    means: Mapping[str, float] = {},
) -> Table:
    """Compile a model. Parameters named in `prior_keys` are the last that an equality is solved for.

    The columns' `means` say where the covariance of a residual with a random variance is stated.
    """
    statements = dummy_coded(statements, design.dummy_coded)
    statements = with_computed(statements) if design.computes_products else statements
    columns = by_column(statements, options).relations
    outcomes = outcomes_of(columns, options, design.categories, design.levels)
    _refuse_unsupported(statements, options, design)
    _refuse_unsupported_outcomes(columns, options, outcomes)
    relations, membership = classes.apart_from_membership(statements.relations, options)
    relations = by_linear_predictor(relations, outcomes)
    contexts = list(contexts_of(relations, options, design, outcomes))
    contexts = classes.with_predictors(contexts, membership)
    blocks = tuple(context.block for context in contexts)
    entries = chain(_entries(contexts), classes.membership_rows(contexts, membership))
    rows, settings = zip(*islice(entries, limits.MAX_PARAMETERS + 1), strict=True)
    limits.refuse_over(limits.MAX_PARAMETERS, len(rows), "parameters, free or fixed", "Use fewer groups or variables.")
    rows = tuple(without_repeated_means(rows, blocks))
    ties = find_ties(rows, blocks, options)
    parameters, rotations = exploratory.with_rotations(rows, ties, [own.efa_blocks for own in contexts], options)
    parameters, zeroed = _without_impossible_covariances(spread_fixed_values(parameters, ties))
    parameters = settled(parameters, ties)
    parameters, sums = effects_coded(parameters, blocks, ties, options) if options.effect_coding else (parameters, [])
    table = Table(statements.text, blocks, tuple(parameters), categories=design.categories, has_means=design.has_means)
    table = replace(
        table, outcomes=outcomes, dummy_coded=design.dummy_coded, rotations=rotations, classes=options.classes
    )
    table = replace(table, products={**products_in(statements.relations), **computed_products(relations)})
    table = constraints.with_definitions(table, [*classes.share_definitions(table), *statements.definitions])

    equal = [(table.forms[a] - table.forms[b], parameters[b].error) for tie in ties for a, b in pairwise(tie)]
    equations = [*equal, *sums, *constraints.written_equations(table, statements.constraints)]
    with_priors = {row for row, p in enumerate(parameters) if p.prior or {p.label, p.stem, p.name} & set(prior_keys)}
    with_priors.update(row for tie in ties if with_priors.intersection(tie) for row in tie)
    formulas = list(constraints.nonlinear_equalities(table, statements.constraints))
    table = with_mean_log_variances(constraints.solved(table, equations, with_priors), means)
    table = constraints.with_formulas(table, formulas)
    refuse_unsupported_slopes(table)
    limits.refuse_over(limits.MAX_FREE, len(table.independent), "free parameters", "Fix some, or make them equal.")

    bounds = [
        constraints.bound(table, row, op, given[setting])
        for row, given in enumerate(settings)
        for setting, op in (("lower", ">"), ("upper", "<"))
        if setting in given
    ]
    inequalities = (*constraints.written_inequalities(statements.constraints), *bounds)
    limits.refuse_over(limits.MAX_INEQUALITIES, len(inequalities), "inequalities", "Use priors cut at zero instead.")
    wiggles = [
        [row for row in rows if table.forms[row] == Linear.of(row)]
        for rows in approximate_ties(parameters, blocks, options)
    ]
    table = replace(
        table,
        inequalities=(*inequalities, *constraints.implied_inequalities(table)),
        wiggles=tuple(tuple(rows) for rows in wiggles if len(rows) > 1),
        notes=(
            *dict.fromkeys(_notes(contexts, parameters, zeroed)),
            *small_variance_notes(table, options),
            *notes_on_slopes(table),
        ),
    )
    if table.is_moderated:
        refuse_unsupported_moderation(table)
    classes.refuse_unsupported(table)
    exploratory.refuse_unsupported(table)
    return table


def _entries(contexts: Sequence[Context]) -> Iterator[tuple[Parameter, dict[str, Any]]]:
    for context in contexts:
        own = []
        for row, settings in rows_of(context):
            own.append(row)
            yield row, settings
        if kinds := context.options.small_variance:
            apart = [name for name, outcome in context.outcomes.items() if not outcome.traits.is_latent_normal]
            yield from ((row, {}) for row in omitted_rows(own, context.number, context.block, kinds, apart))


def refuse_too_many_variables(statements: Statements) -> None:
    roles = roles_of(statements.relations)
    limits.refuse_over(limits.MAX_VARIABLES, len(roles.observed) + len(roles.latents), "variables", "Split it.")


def _refuse_unsupported(statements: Statements, options: Options, design: Design) -> None:
    refuse_too_many_variables(statements)
    limits.refuse_over(limits.MAX_GROUPS, len(design.groups), "groups", "Use cluster= for many small groups.")
    for name, categories in design.categories.items():
        limits.refuse_over(limits.MAX_CATEGORIES, len(categories), f"categories of '{name}'", "Treat it as a number.")
    if not roles_of(statements.relations).observed:
        raise BayesSEMError("The model has no observed variable. Give a factor indicators, as in 'f =~ x1 + x2 + x3'.")
    if design.categories and options.effect_coding:
        raise BayesSEMError("effect_coding is not supported with ordered variables. Use a marker, or std_lv=True.")
    if options.growth and not design.has_means:
        raise BayesSEMError("growth=True models the means. Give sample_mean too.")


def _refuse_unsupported_outcomes(relations: Sequence[Relation], options: Options, outcomes: Outcomes) -> None:
    predicting_by_value(relations, outcomes)  # which refuses a loop through one
    if options.effect_coding and (items := [r.rhs.name for r in relations if r.op == "=~" and r.rhs.name in outcomes]):
        raise BayesSEMError(
            f"effect_coding is not supported with a {outcomes[items[0]].traits.title} indicator, '{items[0]}'. "
            "Use a marker, or std_lv=True."
        )
    for name in products_in(relations):
        if name in outcomes and outcomes[name].family in ("censored", "nominal"):
            raise BayesSEMError(
                f"{name} is a product, and cannot be {outcomes[name].traits.title}. Add it as a column."
            )


def _without_impossible_covariances(rows: Sequence[Parameter]) -> tuple[list[Parameter], list[str]]:
    """Fix at zero the default covariances of a variable with no variance, which lavaan leaves free."""
    constant = {row.target for row in rows if row.kind == "variances" and row.fixed == 0}
    result, zeroed = list(rows), []
    for number, row in enumerate(rows):
        added = row.kind == "covariances" and row.span is None and row.fixed is None
        if added and constant & {row.target, Node(row.block, row.rhs)}:
            result[number] = replace(row, fixed=0.0)
            zeroed.append(row.stem)
    return result, list(dict.fromkeys(zeroed))


def _notes(contexts: Sequence[Context], rows: Sequence[Parameter], zeroed: Sequence[str]) -> Iterator[str]:
    """Yield what a reader of the text alone would not expect."""
    unwritten = [p.stem for p in rows if p.kind in ("variances", "intercepts") and p.span is None and p.fixed == 0]
    if unwritten and not contexts[0].automatic:
        yield f"Not written, and so 0 under defaults='lavaan': {listing(dict.fromkeys(unwritten))}."
    if zeroed:
        yield f"Fixed at 0, as a variable with no variance cannot covary: {listing(zeroed)}."
    if names := [str(p.composite) for p in rows if p.composite and p.op == "=~"]:
        yield (
            f"All that relates other variables to the indicators of {listing(dict.fromkeys(names))} passes through "
            "the composite. The loadings and residual covariances of its later indicators stand for their own moments."
        )
    for context in contexts:
        roles, options = context.roles, context.options
        if roles.made_random:
            yield (
                f"Named in '~~' or '~ 1', so modelled and not conditioned on: {listing(roles.made_random)}. "
                "As in lavaan, these covary only as written."
            )
        if options.fixed_x and context.block.modelled_covariates:
            incomplete = [name for name in roles.covariates if name in context.design.incomplete]
            both = [name for name in roles.covariates if name in context.split]
            reason = f"missing values in {listing(incomplete)}" if incomplete else f"{listing(both)} at both levels"
            how = "jointly" if context.block.shapes else "as jointly normal"
            yield f"With {reason}, the covariates are modelled {how} and not conditioned on."
        if options.growth and not options.fixed_x and roles.covariates:
            yield f"As in lavaan, growth=True fixes the means of {listing(roles.covariates)} at 0. '~ 1' frees one."
        shared = [
            str(modifier.values[0])
            for relation in context.section.relations
            for modifier in relation.modifiers
            if modifier.setting == "label" and len(modifier.values) == 1 and context.section.shared_by > 1
        ]
        if shared := [label for label in shared if label not in options.wiggle and not options.classes]:
            yield f"One label ties all groups: {listing(dict.fromkeys(shared))}. To let them differ, write c(a1, a2)*x."
