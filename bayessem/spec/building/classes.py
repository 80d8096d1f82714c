"""Each block's indicators and predictors of the classes, and what classes cannot be combined with."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from bayessem.common.errors import BayesSEMError
from bayessem.spec.building.class_blocks import refuse_unsupported_levels
from bayessem.spec.building.class_statements import ClassStatements
from bayessem.spec.building.context import Context
from bayessem.spec.description import limits
from bayessem.spec.description.class_parts import class_parts, depends_on_classes
from bayessem.spec.description.class_variables import CLASS
from bayessem.spec.description.families import ZERO
from bayessem.spec.description.options import Options
from bayessem.spec.description.paths import reached
from bayessem.spec.description.table import Table

_WITHOUT = {
    "crossed": "A class is summed out of an independent unit, and crossed clusters leave none. Nest the clusters.",
    "sampling_cluster": "Leave it out.",
    "sampling_weights": "Leave them out.",
    "wiggle": "Hold the parameters equal, or free them.",
}


def refuse_unsupported_options(options: Options) -> None:
    for option, advice in _WITHOUT.items():
        if options.class_counts and getattr(options, option):
            name = option.replace("sampling_cluster", "cluster")
            raise BayesSEMError(f"classes= is not supported with {name}=. {advice}")


def with_classes(context: Context, statements: ClassStatements) -> Context:
    """Name the variables that differ by class, and count the predictors of the classes among the covariates."""
    if not statements.variables:
        return context
    block = context.block
    predictors = [effect.predictor for effect in statements.effects if effect.predictor and effect.level == block.level]
    outside = [variable for variable in predictors if variable.name not in (*block.observed, *block.latents)]
    for variable in outside:
        if variable.name in context.design.incomplete:
            raise variable.span.error(
                f"'{variable.name}' predicts the classes, so it is conditioned on, which needs complete covariates. "
                "Use missing='listwise', or leave out the rows that lack one, and keep fixed_x=True."
            )
    covariates = tuple(dict.fromkeys([*block.covariates, *(variable.name for variable in outside)]))
    indicators = _named_indicators(context, statements)
    if not statements.indicators and any((v.name, v.level) == (CLASS, block.level) for v in statements.variables):
        indicators = dict.fromkeys(_default_indicators(context, {variable.name for variable in predictors}), CLASS)
    return replace(context, block=replace(block, covariates=covariates), class_indicators=indicators)


def _named_indicators(context: Context, statements: ClassStatements) -> dict[str, str]:
    indicators: dict[str, str] = {}
    for relation in filter(context.section.has, statements.indicators):
        variable = relation.lhs.name
        for name in context.linear_predictors(relation.rhs.name):
            if indicators.setdefault(name, variable) != variable:
                raise relation.rhs.span.error(
                    f"'{relation.rhs.name}' is an indicator of both {indicators[name]} and {variable}. Keep one. For "
                    "an outcome of the whole path, fit the classes without it, and then use by_class()."
                )
    return indicators


def _default_indicators(context: Context, predictors: set[str]) -> Iterator[str]:
    """Yield the factors, and the observed variables that measure none. What predicts the classes does not differ."""
    relations, block = context.section.relations, context.block
    loadings = [(r.lhs.name, r.rhs.name) for r in relations if r.op == "=~"]
    measures = {name for _, indicator in loadings for name in (indicator, f"{ZERO}({indicator})")}
    factors = {factor for factor, indicator in loadings if factor != indicator}
    with_means = {r.lhs.name for r in relations if r.op == "~1"} | context.rv_effects
    causes: dict[str, list[str]] = defaultdict(list)
    for relation in (relation for relation in relations if relation.op in ("=~", "~")):
        effect, cause = (relation.rhs, relation.lhs) if relation.op == "=~" else (relation.lhs, relation.rhs)
        causes[effect.name] += [variable.name for variable in cause.variables]
    latent_predictors = predictors.intersection(block.latents)
    upstream = latent_predictors.union(*(reached(name, causes) for name in latent_predictors))
    for name in (name for name in block.observed if name not in upstream):
        if name not in measures and name not in block.modelled_covariates:
            yield name
    for name in (name for name in block.latents if name not in upstream):
        if context.options.growth or name in with_means or (name in factors and name not in measures):
            yield name


def refuse_unsupported(table: Table) -> None:
    if not table.classes:
        return
    if table.rotations:
        raise BayesSEMError("classes= is not supported with efa() blocks. Write out each factor's indicators.")
    for product, parts in table.products.items():
        if not (table.is_moderated or {product, *parts}.isdisjoint(table.blocks[0].observed)):
            raise BayesSEMError(
                f"With classes=, {product} has no normal distribution of its own. Use it only as a predictor, and keep "
                "fixed_x=True."
            )
    for inequality in table.inequalities if table.class_networks[0].predictors else ():
        if not table.shares.keys().isdisjoint(table.uses(inequality.margin)[1]):
            raise inequality.margin.span.error("a share has no bounds where the classes have predictors. Remove this.")
    is_membership = [p.kind == "memberships" for p in table.parameters]
    for row, rule in table.rules.items():
        if any(is_membership[term] != is_membership[row] for term in rule.terms):
            raise table.parameters[row].error("a coefficient of 'class' can equal only others of 'class'.")
    _refuse_idle_variables(table)
    refuse_unsupported_levels(table)
    for position in range(len(table.groups)):
        _refuse_entangled(table, position)


def _refuse_idle_variables(table: Table) -> None:
    in_use = {p.class_variable for p in table.parameters if p.kind != "memberships"}
    in_use |= set(table.class_networks[0].twins.values())
    in_use |= {CLASS, *(cause for variable in table.class_variables for cause in variable.causes)}
    for name in (variable.name for variable in table.class_variables if variable.name not in in_use):
        raise BayesSEMError(
            f"Nothing depends on the class variable '{name}'. Name its indicators, as in '{name} =~ a + b + c', or "
            "leave it out of classes=."
        )


def _refuse_entangled(table: Table, position: int) -> None:
    """Refuse a predictor of the classes that depends on them, and a sum with too many combinations of classes."""
    number = table.block_at(position, 1)
    dependent = {table.blocks[block].unit: depends_on_classes(table, block) for block in table.levels_of(number)}
    for _, parameter in table.of_kind("memberships"):
        if parameter.predictor in dependent[table.blocks[parameter.block].unit]:
            raise parameter.error(f"'{parameter.predictor}' depends on the classes, so it cannot predict them too.")
    scopes = [part.scope for part in class_parts(table, number).within if part.scope]
    limits.refuse_over(
        limits.MAX_COMBINATIONS,
        table.class_networks[position].most_cells(scopes),
        "combinations of classes that must be summed together",
        "Remove paths or covariances that join distant waves.",
    )
