"""Products of observed variables, which are functions of their parts.

The table follows lavaan: a product with an outcome for a part gets a mean and a variance, and covaries with nothing.
Its own term then factors out of the likelihood, and what is left is the true likelihood of the other variables. So the
posterior is right, but the table's moments of the product are not. Results use `conditioned` or a projection instead.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from bayessem.common.errors import BayesSEMError, listing
from bayessem.spec.building.roles import observed_variables, roles_of
from bayessem.spec.description.paths import reached
from bayessem.spec.description.table import Table
from bayessem.syntax.statements import Relation

type Products = Mapping[str, tuple[str, ...]]  # each product's two parts


def products_in(relations: Sequence[Relation]) -> Products:
    variables = observed_variables(relations).values()
    return {v.name: tuple(part.name for part in v.factors) for v in variables if v.factors}


def _descendants(paths: Iterable[Sequence[str]], products: Products, names: Iterable[str]) -> Mapping[str, set[str]]:
    """Return what depends on each of `names`, in any group or level."""
    children = defaultdict(list)
    for source, target in (*paths, *((part, name) for name, parts in products.items() for part in parts)):
        children[source].append(target)
    return {name: reached(name, children) for name in names}


def dependents(relations: Sequence[Relation], names: Collection[str]) -> Mapping[str, set[str]]:
    ends = ((r.op, r.lhs.variables[0], rhs) for r in relations if r.op in ("=~", "~") for rhs in r.rhs.variables)
    paths = ((lhs.name, rhs.name)[:: 1 if op == "=~" else -1] for op, lhs, rhs in ends)
    return _descendants(paths, products_in(relations), names) if names else {}


def missing_with_products(relations: Sequence[Relation]) -> Iterator[tuple[str, str]]:
    """Yield each product that is not among the covariates with its parts, beside each variable that depends on it.

    Where the product is missing, that variable's distribution is not the table's, so its value must be left out.
    """
    if not (products := products_in(relations)):
        return
    roles = roles_of(relations)
    modelled = set(roles.observed).difference(roles.covariates)
    for name, later in dependents(relations, products).items():
        if modelled.intersection((name, *products[name])):
            yield from ((name, other) for other in roles.observed if other in later)


def _descendants_in(table: Table) -> Mapping[str, set[str]]:
    """A path that is fixed at zero counts, so that the checks test it."""
    paths = [(p.source.name, p.target.name) for p in table.parameters if p.is_path]
    paths += [(name, covariate) for covariate, name in table.observed_values.items()]
    paths += [(name, other) for name, outcome in table.outcome_of.items() for other in outcome.own if other != name]
    return _descendants(paths, table.products, table.products)


def _preceding(table: Table) -> dict[str, set[str]]:
    """Return, for each product that is not among the covariates with its parts, the variables that come before it.

    Variables are ordered by how many such products they depend on. So a product follows its parts.
    """
    if table.is_moderated:
        return {}
    modelled = {name for b in table.blocks for name in b.observed if name not in b.modelled_covariates}
    names = [name for name, parts in table.products.items() if modelled.intersection((name, *parts))]
    later = _descendants_in(table) if names else {}
    places = {
        name: (sum(name == p or name in later[p] for p in names), names.index(name) if name in names else len(names))
        for _, name in (table.paths_to if names else ())
    }
    return {p: {name for name in places if places[name] < places[p]} for p in sorted(names, key=places.__getitem__)}


def _is_split(table: Table, name: str) -> bool:
    return len({block.level for block in table.blocks if name in block.observed}) > 1


def _related(table: Table, name: str) -> set[str]:
    """Return the variables that predict a product or covary with it."""
    rows = (p for row, p in enumerate(table.parameters) if p.op != "~1" and table.constants.get(row) != 0)
    ends = ({p.lhs, p.rhs} for p in rows if p.op == "~~" or p.target.name == name)
    return {other for pair in ends if name in pair for other in pair} - {name}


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
    own = (row for row, p in enumerate(table.parameters) if not p.is_path and (p.lhs in names or p.rhs in names))
    return table.with_zeros(set(own)) if names else table


def conditioned(table: Table) -> Table:
    """Return the same rows with those products as covariates. This has the true likelihood of the other variables."""
    if not (names := upstream_of(table)):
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
    """Refuse the models whose likelihood would not be the true one."""
    for name, earlier in _preceding(table).items():
        parts, caused, related = table.products[name], _caused(table), _related(table, name)
        if name in _descendants_in(table)[name]:
            raise BayesSEMError(f"{name} predicts one of its own parts. A loop through a product is not supported.")
        if items := [part for part in parts if part in table.outcomes]:
            raise BayesSEMError(
                f"{name} would multiply the answers to '{items[0]}', while its paths use the latent response or the "
                f"category's position. Treat '{items[0]}' as a number."
            )
        if _is_split(table, name) and caused.intersection(parts):
            raise BayesSEMError(
                f"{name} is at both levels and has an outcome for a part, which is not supported. Keep it at one level."
            )
        indicators = {path.rhs for _, path in table.paths if path.op == "=~"}
        beside = {node.name for node in table.paths_to if node._replace(name=name) in table.paths_to}
        if caused & {name, *related} and (absent := earlier & beside - related - indicators):
            raise BayesSEMError(
                f"{name} is related to {listing(sorted(related))} but not to {listing(sorted(absent))}, which would "
                f"bias the estimates. Keep {name} only as a predictor: its dependence on its parts is allowed for."
            )


def notes_on_products(relations: Sequence[Relation], incomplete: Iterable[str]) -> Iterator[str]:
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
