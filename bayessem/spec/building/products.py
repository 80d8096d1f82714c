"""Products of observed variables, which are functions of their parts.

A product is either computed by the likelihood, as one with a latent part always is, or a column of the sample. This
module says which, and handles the columns.

For a column the table follows lavaan: a product with an outcome for a part gets a mean and a variance, and covaries
with nothing. Its term then factors out of the likelihood, and what is left is the true likelihood of the other
variables. So the posterior is right, but the table's moments of the product are not. Results use `conditioned` or a
projection instead.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from bayessem.common.errors import BayesSEMError, listing
from bayessem.spec.building.roles import observed_variables, roles_of
from bayessem.spec.description.paths import reached
from bayessem.spec.description.table import Table
from bayessem.syntax.levels import innermost_first
from bayessem.syntax.moderation import misplaced_products
from bayessem.syntax.statements import Relation

type Products = Mapping[str, tuple[str, ...]]  # each product's parts
type Arrow = tuple[str, str]  # a cause and its effect


def products_in(relations: Sequence[Relation]) -> Products:
    """Return the products that are columns."""
    variables = observed_variables(relations).values()
    return {variable.name: tuple(part.name for part in variable.factors) for variable in variables if variable.factors}


def _arrows_in(relations: Sequence[Relation]) -> Iterator[Arrow]:
    for relation in relations:
        left = relation.lhs.variables[0].name
        for right in relation.rhs.variables:
            if relation.op == "=~":
                yield left, right.name
            elif relation.op == "~":
                yield right.name, left


def _descendants(arrows: Iterable[Arrow], products: Products, names: Iterable[str]) -> Mapping[str, set[str]]:
    children = defaultdict(list)
    for cause, effect in arrows:
        children[cause].append(effect)
    for product, parts in products.items():
        for part in parts:
            children[part].append(product)
    return {name: reached(name, children) for name in names}


def dependents(relations: Sequence[Relation], names: Collection[str]) -> Mapping[str, set[str]]:
    """Return what depends on each of `names`, in any group or level."""
    return _descendants(_arrows_in(relations), products_in(relations), names) if names else {}


def at_several_levels(relations: Sequence[Relation]) -> set[str]:
    """Return the variables and products that are named at more than one level, alone or as a part."""
    levels = defaultdict(set)
    for relation in relations:
        for variable in (relation.lhs, relation.rhs, *relation.rhs.factors):
            levels[variable.name].add(relation.level)
    return {name for name, named_at in levels.items() if len(named_at) > 1}


def can_be_computed(relations: Sequence[Relation]) -> bool:
    """Whether there are products, and they would mean the same if the likelihood computed them.

    A column multiplies whole values. So does the likelihood, where a product and all its parts are at level 1.
    """
    products, split = products_in(relations), at_several_levels(relations)
    if not products or misplaced_products(relations) or not split.isdisjoint(products):
        return False
    lowest = innermost_first(list(dict.fromkeys(r.level for r in relations if r.level)))[:1]
    in_rows = {side.name for r in relations if r.level in lowest for side in (r.lhs, r.rhs)}
    return all(
        in_rows >= {name, *split.intersection(parts)} for name, parts in products.items() if split.intersection(parts)
    )


def must_be_computed(relations: Sequence[Relation], not_normal: Collection[str], has_classes: bool) -> bool:
    """Whether no column could stand for some product, so that the likelihood computes them all.

    That is so where a part is an outcome that is not normal, whose paths do not use its recorded numbers. It is also so
    where a product with an outcome for a part is at several levels or in classes, where it would not be normal.
    """
    products = products_in(relations)
    if not products or misplaced_products(relations):
        return False
    caused, split = {effect for _, effect in _arrows_in(relations)}, at_several_levels(relations)
    outcomes = set(not_normal)
    return any(
        outcomes.intersection(parts) or ((has_classes or name in split) and caused.intersection(parts))
        for name, parts in products.items()
    )


def missing_with_products(relations: Sequence[Relation]) -> Iterator[tuple[str, str]]:
    """Yield each column that is not among the covariates with its parts, beside each variable that depends on it.

    Where the product is missing, that variable's distribution is not the table's, so its value must be left out.
    """
    products = products_in(relations)
    if not products:
        return
    roles = roles_of(relations)
    modelled = set(roles.observed).difference(roles.covariates)
    for name, later in dependents(relations, products).items():
        if modelled.intersection((name, *products[name])):
            yield from ((name, other) for other in roles.observed if other in later)


def _descendants_of_products(table: Table) -> Mapping[str, set[str]]:
    """A path that is fixed at zero counts, so that the checks test it."""
    arrows = [(path.source.name, path.target.name) for path in table.parameters if path.is_path]
    arrows += [(name, covariate) for covariate, name in table.observed_values.items()]
    for name, outcome in table.outcome_of.items():
        arrows += [(name, other) for other in outcome.main_predictors if other != name]
    return _descendants(arrows, table.products, table.products)


def _preceding(table: Table) -> dict[str, set[str]]:
    """Return, for each column that is not among the covariates with its parts, the variables that come before it.

    Variables are ordered by how many such products they depend on. So a product follows its parts.
    """
    modelled = {name for block in table.blocks for name in block.observed if name not in block.modelled_covariates}
    products = [name for name, parts in table.products.items() if modelled.intersection((name, *parts))]
    if table.is_moderated or not products:
        return {}
    later = _descendants_of_products(table)

    def place_of(name: str) -> tuple[int, int]:
        depth = sum(name == product or name in later[product] for product in products)
        return depth, products.index(name) if name in products else len(products)

    places = {node.name: place_of(node.name) for node in table.paths_to}
    return {
        product: {name for name, place in places.items() if place < places[product]}
        for product in sorted(products, key=places.__getitem__)
    }


def _is_split(table: Table, name: str) -> bool:
    return len({block.level for block in table.blocks if name in block.observed}) > 1


def _related(table: Table, product: str) -> set[str]:
    """Return the variables that predict a product or covary with it."""
    related = set()
    for row, parameter in enumerate(table.parameters):
        covaries = parameter.op == "~~" and product in (parameter.lhs, parameter.rhs)
        predicts = parameter.op != "~1" and parameter.target.name == product
        if (covaries or predicts) and table.constants.get(row) != 0:
            related |= {parameter.lhs, parameter.rhs}
    return related - {product}


def _caused(table: Table) -> set[str]:
    return {node.name for node, paths in table.paths_to.items() if paths or node in table.latents}


def upstream_of(table: Table) -> dict[str, set[str]]:
    """Return, in causal order, each product whose relations to earlier variables the table omits, and those variables.

    Nothing is omitted among covariates, or where the text relates a product to outcomes as an ordinary variable.
    """
    return {
        name: earlier
        for name, earlier in _preceding(table).items()
        if not _is_split(table, name) and _caused(table).isdisjoint({name, *_related(table, name)})
    }


def without_product_rows(table: Table) -> Table:
    """Return the table with the means, variances and covariances of the products of `upstream_of` fixed at 0."""
    names = upstream_of(table)
    rows = {row for row, p in enumerate(table.parameters) if not p.is_path and (p.lhs in names or p.rhs in names)}
    return table.with_zeros(rows) if names else table


def conditioned(table: Table) -> Table:
    """Return the same rows with those products as covariates. This has the true likelihood of the other variables."""
    names = upstream_of(table)
    if not names:
        return table
    blocks = (
        replace(
            block,
            observed=tuple(name for name in block.observed if name not in names),
            covariates=(*block.covariates, *(name for name in block.observed if name in names)),
            modelled_covariates=tuple(name for name in block.modelled_covariates if name not in names),
        )
        for block in table.blocks
    )
    return replace(without_product_rows(table), blocks=tuple(blocks))


def refuse_unsupported_products(table: Table) -> None:
    """Refuse the columns of products with which the likelihood would not be the true one."""
    for name, earlier in _preceding(table).items():
        parts, caused, related = table.products[name], _caused(table), _related(table, name)
        if name in _descendants_of_products(table)[name]:
            raise BayesSEMError(
                f"{name} predicts one of its own parts. A loop through a product may have no solution, or several. "
                "Remove a path of the loop."
            )
        if not table.outcomes.keys().isdisjoint(parts) or (_is_split(table, name) and caused.intersection(parts)):
            raise BayesSEMError(
                f"{name} must be computed from its parts, and cannot be while a product is an indicator, an outcome "
                "or has moments of its own. Keep each product only as a predictor."
            )
        indicators = {path.rhs for _, path in table.paths if path.op == "=~"}
        in_its_blocks = {node.name for node in table.paths_to if node._replace(name=name) in table.paths_to}
        unrelated = earlier & in_its_blocks - related - indicators
        if unrelated and caused & {name, *related}:
            raise BayesSEMError(
                f"{name} is related to {listing(sorted(related))} but not to {listing(sorted(unrelated))}, which would "
                f"bias the estimates. Keep {name} only as a predictor: its dependence on its parts is allowed for."
            )


def note_on_computing(relations: Sequence[Relation]) -> str:
    products = {relation.rhs.name for relation in relations if relation.rhs.factors}
    of_level = " at its own level" if products & at_several_levels(relations) else ""
    return (
        f"Each product is computed from its parts{of_level}, and missing ones are integrated out. "
        "So measures() gives a p-value and no fit indices."
    )


def notes_on_products(relations: Sequence[Relation], incomplete: Iterable[str]) -> Iterator[str]:
    """Say what becomes of the missing values in the columns of products."""
    for name in sorted(products_in(relations).keys() & incomplete):
        if lost := [other for product, other in missing_with_products(relations) if product == name]:
            yield (
                f"In rows where {name} is missing, what depends on it is left out too: {listing(lost)}. "
                "This assumes that the chance of its being missing does not depend on those."
            )
        else:
            yield (
                f"Where {name} is missing, it is modelled like any other covariate. This is approximate unless its "
                "parts are missing completely at random, so compare with missing='listwise'."
            )
