"""What latent classes cannot be combined with."""

from math import prod

from bayessem.common.errors import BayesSEMError
from bayessem.spec.classes.parts import class_parts, depends_on_classes
from bayessem.spec.description import limits
from bayessem.spec.description.blocks import Node
from bayessem.spec.description.classes.variables import CLASS
from bayessem.spec.description.options import Options
from bayessem.spec.description.table import Table


def refuse_crossed_classes(options: Options) -> None:
    if options.class_counts and options.crossed:
        raise BayesSEMError(
            "classes= is not supported with crossed=. A class is summed out of an independent unit, and crossed "
            "clusters leave none. Nest the clusters."
        )


def refuse_unsupported_classes(table: Table) -> None:
    if not table.classes:
        return
    if table.rotations:
        raise BayesSEMError("classes= is not supported with efa() blocks. Write out each factor's indicators.")
    outcomes = set(table.blocks[0].observed).difference(table.blocks[0].modelled_covariates)
    for product, parts in table.products.items():
        if not (table.is_moderated or outcomes.isdisjoint((product, *parts))):
            raise BayesSEMError(
                f"With classes=, {product} has no normal distribution of its own. Use it only as a predictor."
            )
    has_predictors = any(network.predictors for network in table.class_networks)
    for inequality in table.inequalities if has_predictors else ():
        if not table.shares.keys().isdisjoint(table.uses(inequality.margin)[1]):
            raise inequality.margin.span.error("a share has no bounds where the classes have predictors. Remove this.")
    is_membership = [p.kind == "memberships" for p in table.parameters]
    for row, rule in table.rules.items():
        if any(is_membership[term] != is_membership[row] for term in rule.terms):
            raise table.parameters[row].error("a coefficient of 'class' can equal only others of 'class'.")
    _refuse_idle_variables(table)
    _refuse_unsupported_levels(table)
    for position in range(len(table.groups)):
        _refuse_entangled(table, position)


def _refuse_idle_variables(table: Table) -> None:
    in_use = {*table.measured_class_variables, *table.class_networks[0].twins.values()}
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
    for parameter in (p for _, p in table.of_kind("memberships") if table.group_of(p.block) == position):
        if parameter.predictor in dependent[table.blocks[parameter.block].unit]:
            name = parameter.predictor
            raise parameter.error(
                f"'{name}' depends on the classes, so it cannot predict them too. Give it one distribution in all "
                f"classes, and write 'y ~ {name}' in place of a covariance with what differs by class."
            )
    scopes = [part.scope for part in class_parts(table, number).within if part.scope]
    limits.refuse_over(
        limits.MAX_COMBINATIONS,
        table.class_networks[position].most_cells(scopes),
        "combinations of classes that must be summed together",
        "Remove paths or covariances that join distant waves.",
    )


def _refuse_unsupported_levels(table: Table) -> None:
    for variable in table.classes_of_clusters if table.has_chains else ():
        raise BayesSEMError(
            f"'{variable.name}' would classify persons, and a chain in long format has classes only at level 1. "
            f"Write its effects there, as in 'c ~ lag(c):{variable.name}'. With no indicators, it lasts."
        )
    combinations = prod(variable.count for variable in table.classes_of_clusters)
    limits.refuse_over(limits.MAX_OF_CLUSTERS, combinations, "combinations of the clusters' classes", "Ask for fewer.")
    for variable in (variable for variable in table.classes_of_clusters if variable.level != table.depth):
        raise BayesSEMError(
            f"'{variable.name}' would classify the units of level {variable.level}, which share the effects of level "
            f"{table.depth}. Only the cases and the outermost clusters can have classes. For a growth mixture of "
            "persons in clusters, put the occasions in wide format, so that the persons are the cases."
        )
    for _, p in table.of_kind("memberships"):
        block, node = table.blocks[p.block], Node(p.block, p.predictor)
        if not p.predictor or p.predictor in block.covariates or block.level in (None, 1):
            continue
        others = [other for other in table.at_all_levels(node) if other != node]
        is_split_once = all(table.blocks[other.block].level == 1 and other in table.parts_of(node) for other in others)
        if not is_split_once:
            raise p.error(f"'{p.predictor}' names a variable of another level too. Give this one a name of its own.")
