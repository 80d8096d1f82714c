"""Divides a block's variables into parts that are independent, given the classes and a few common causes.

With the values u of the part that comes `before` the classes, a unit's density is

    p(u) * sum over the classes c of P(c | u) * product over the other parts j of p(part j | u, the classes of j).

In a transition model each wave is a part, and a trait that all waves measure comes before them.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from bayessem.spec.description.paths import reached, unrelated_sets
from bayessem.spec.description.table import Node, Parameter, Table
from bayessem.syntax.moderation import log_sd

FEW_COMBINATIONS = 32  # of classes, for which a closed form in each is cheaper than quadrature over a common cause

type Graph = dict[str, set[str]]


class ClassPart(NamedTuple):
    names: frozenset[str]  # of its variables, products and log SDs
    scope: tuple[str, ...]  # the class variables on which it depends


class ClassParts(NamedTuple):
    before: frozenset[str]
    handed: tuple[str, ...]  # those of `before` that the classes or the other parts take
    within: tuple[ClassPart, ...]


def causes_of(table: Table, number: int, by_covariances: bool = True) -> Graph:
    """Return what each variable's distribution rests on, but for the covariates.

    Variables whose residuals covary rest on each other, and so do the linear predictors of one outcome.
    """
    block = table.blocks[number]
    causes: Graph = defaultdict(set)
    for p in (p for row, p in enumerate(table.parameters) if p.block == number and _is_ever_used(table, row)):
        is_covariance = by_covariances and p.kind == "covariances"
        if p.is_path or is_covariance:
            causes[p.target.name].add(table.observed_values.get(p.source.name, p.source.name))
        if is_covariance:
            causes[p.source.name].add(p.target.name)
    for name in block.products:
        parts = table.multiplicands(Node(number, name))
        causes[name] |= {table.observed_values.get(part.name, part.name) for part in parts}
    together = [[name, log_sd(name)] for name in block.spreads] + [[*o.predictors] for o in table.outcomes.values()]
    for names in together:
        for name in names:
            causes[name] |= set(names)
    modelled = {*block.observed, *block.latents, *block.terms}
    return {name: causes[name] & modelled for name in (*block.observed, *block.latents, *block.terms)}


def _is_ever_used(table: Table, row: int) -> bool:
    return bool(table.parameters[row].slope) or any(table.constants.get(k) != 0 for k in table.in_all_classes[row])


def _own_scopes(table: Table, number: int) -> Graph:
    """Return the class variables on which each variable's own parameters depend."""
    scopes: Graph = defaultdict(set)
    for row, p in enumerate(table.parameters):
        if p.block == number and p.kind != "memberships" and (variable := table.varies_with(row)):
            scopes[p.target.name].add(variable)
    return scopes


def class_variables_behind(table: Table, number: int, by_covariances: bool = True) -> Graph:
    """Return the class variables on which each variable's distribution rests. `number` is the first class's block."""
    causes, own_scopes = causes_of(table, number, by_covariances), _own_scopes(table, number)
    return {name: own_scopes[name].union(*(own_scopes[cause] for cause in reached(name, causes))) for name in causes}


def depends_on_classes(table: Table, number: int) -> set[str]:
    """Return the variables whose distribution differs by class."""
    return {name for name, variables in class_variables_behind(table, number).items() if variables}


def repeated_nodes(table: Table) -> set[Node]:
    """Return the variables in the blocks of classes that they do not have, where they only repeat their last."""
    if not any(p.is_copy for p in table.parameters):
        return set()
    counts = {variable.name: variable.count for variable in table.class_variables}
    most_classes: dict[tuple[str | None, str], int] = defaultdict(int)
    for number, block in enumerate(table.blocks):
        behind = class_variables_behind(table, number, by_covariances=False) if block.latent_class == 1 else {}
        for name, variables in behind.items():
            for variable in variables:
                most_classes[block.group, name] = max(most_classes[block.group, name], counts[variable])
    return {
        Node(number, name)
        for number, block in enumerate(table.blocks)
        for (group, name), most in most_classes.items()
        if group == block.group and most < (block.latent_class or 1)
    }


def class_parts(table: Table, number: int) -> ClassParts:
    """`number` is the block of the first class."""
    causes, own_scopes = causes_of(table, number), _own_scopes(table, number)
    network, dependent = table.class_networks[table.group_of(number)], depends_on_classes(table, number)

    def with_causes(names: Collection[str]) -> set[str]:
        return set(names).union(*(reached(name, causes) for name in names))

    def parts_without(before: Collection[str]) -> list[ClassPart]:
        names = [name for name in causes if name not in before]
        linked = unrelated_sets([{name, *causes[name]}.difference(before) for name in names])
        by_scope: dict[tuple[str, ...], set[str]] = defaultdict(set)
        for members in ([names[place] for place in places] for places in linked):
            scope = {variable for name in members for variable in own_scopes[name]}
            by_scope[tuple(name for name in network.by_name if name in scope)].update(members)
        return [ClassPart(frozenset(members), scope) for scope, members in by_scope.items()]

    copies = table.observed_values
    before = with_causes([copies.get(name, name) for name in network.predictors if copies.get(name, name) in causes])
    for part in parts_without(before):
        is_closed_form = part.names.isdisjoint(table.outcome_of) and network.size(part.scope) <= FEW_COMBINATIONS
        if len(part.scope) > 1 and not is_closed_form:
            before |= _common_causes(part, causes, own_scopes, dependent)
    before = with_causes(before)
    if before:  # what does not depend on the classes, such as a predictor's indicators, helps to place it
        before |= causes.keys() - dependent - _only_within(causes, dependent, before)
    taken = {*network.predictors, *(cause for name in causes if name not in before for cause in causes[name])}
    as_used = {name: copy for copy, name in copies.items()}  # a mediator may act by its observed value
    handed = (as_used.get(name, name) for name in causes if name in before and taken & {name, as_used.get(name)})
    return ClassParts(frozenset(before), tuple(handed), tuple(parts_without(before)))


def _common_causes(part: ClassPart, causes: Graph, own_scopes: Graph, dependent: Collection[str]) -> set[str]:
    """Return the variables that are the same in all classes, and affect the indicators of several class variables."""
    affected: Graph = defaultdict(set)
    for name in part.names:
        for cause in reached(name, causes):
            affected[cause] |= own_scopes[name]
    return {name for name in part.names if name not in dependent and len(affected[name]) > 1}


def _only_within(causes: Graph, dependent: Collection[str], before: Collection[str]) -> set[str]:
    """Return the other causes of what depends on the classes, with their effects. Each can stay in its own part."""
    inner = {cause for name in dependent for cause in reached(name, causes)}.difference(before)
    return {name for name in causes if inner & {name, *reached(name, causes)}}


def table_of_part(
    table: Table, number: int, names: Collection[str], inputs: Collection[str], classes: Mapping[str, int]
) -> tuple[Table, list[int]]:
    """Return the model of these variables in these classes, with its `inputs` as covariates, and its rows in `table`.

    It has one block for the part, and then those of the higher levels.
    """
    block, numbers = table.blocks[number], [number, *table.blocks_above(number)]

    def kept(all_names: Collection[str]) -> tuple[str, ...]:
        return tuple(name for name in all_names if name in names)

    covariates = [name for name in block.covariates if table.observed_values.get(name, name) in {name, *names}]
    part = replace(
        block,
        observed=kept(block.observed),
        latents=kept(block.latents),
        covariates=(*covariates, *inputs),
        modelled_covariates=kept(block.modelled_covariates),
        products=kept(block.products),
        spreads=kept(block.spreads),
        shapes=tuple(shape for shape in block.shapes if shape.name in names),
    )

    def is_needed(p: Parameter) -> bool:
        if p.block != number:
            return p.block in numbers
        if p.lhs not in names and p.rhs not in names:  # as most rows of many waves are, and this test is quick
            return False
        sources = names if p.op == "~~" else {*names, *part.covariates}
        return p.target.name in names and (p.op in ("~1", "|") or p.source.name in sources)

    rows, parameters = [], []
    for first, p in enumerate(table.as_groups.parameters):
        if is_needed(p):
            rows.append(table.in_all_classes[first][classes.get(p.class_variable or "", 0)])
            parameters.append(replace(p, block=numbers.index(p.block), fixed=table.constants.get(rows[-1])))
    blocks = (part, *(table.blocks[higher] for higher in numbers[1:]))
    whole = replace(table.as_groups, rules={}, wiggles=(), mean_log_variances={})
    return replace(whole, blocks=blocks, parameters=tuple(parameters)), rows
