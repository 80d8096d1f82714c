"""A moderated model's products, log SDs and columns of coefficients in the table.

None of them has a variance or an intercept. A product is a source of paths and `sd(y)` a target. A path with
`column("t")` is fixed at 1, and starts from the product of its source and the covariate `column(t)`.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from bayessem.common.errors import BayesSEMError
from bayessem.spec.description.paths import loops_in_order
from bayessem.spec.description.table import Block, Node, Parameter, Table
from bayessem.spec.description.units import Scales
from bayessem.syntax.levels import random_effect_of
from bayessem.syntax.moderation import coefficient_column, columns_in, log_sd
from bayessem.syntax.statements import Lag, Relation

MODERATED = "a model with a latent product, sd() or column()"


def computed_products(relations: Sequence[Relation]) -> dict[str, tuple[str, ...]]:
    """Return the parts of each product that the likelihood computes, among them the sources of `column()` paths."""
    products = {r.rhs.name: tuple(part.name for part in r.rhs.factors) for r in relations if r.rhs.is_computed}
    for r, name, _ in columns_in(relations):
        parts = (r.lhs if r.op == "=~" else r.rhs).name, coefficient_column(name)
        products[":".join(parts)] = parts
    return products


def moderated_block(block: Block, relations: Sequence[Relation]) -> Block:
    columns = dict.fromkeys(coefficient_column(name) for _, name, _ in columns_in(relations))
    for _, name, span in columns_in(relations):
        if name in (*block.observed, *block.latents) and name not in block.modelled_covariates:
            raise span.error(
                f"'{name}' is modelled, and column() takes fixed values. Use a product with it, as f:{name}."
            )
    with_predictors = [r.lhs.spread_of.name for r in relations if r.lhs.spread_of]
    random = [r.lhs.name for r in relations if r.op == "~~" and random_effect_of(r)]
    return replace(
        block,
        covariates=(*block.covariates, *columns),
        products=tuple(computed_products(relations)),
        spreads=tuple(dict.fromkeys([*with_predictors, *random])),
    )


def causes_in(table: Table, number: int) -> dict[str, list[str]]:
    """Return what each of a block's variables, products and log SDs directly depends on."""
    block = table.blocks[number]
    causes = {n.name: [p.source.name for _, p in paths] for n, paths in table.paths_to.items() if n.block == number}
    causes |= {name: [part.name for part in table.multiplicands(Node(number, name))] for name in block.products}
    for _, path in table.slopes:
        if path.block == number:
            causes[path.target.name].append(path.source.name)
    for name in block.processes:
        causes[name].append(Lag(name, steps=0).name)
    return causes | {name: [*causes[name], log_sd(name)] for name in block.spreads}


def refuse_unsupported_moderation(table: Table) -> None:
    for number, block in enumerate(table.blocks):
        for loop in loops_in_order(causes_in(table, number)):
            if len(loop) > 1:
                _refuse_loop(table, number, loop)
        for name in block.spreads:
            _refuse_spread(table, Node(number, name))
        for name in block.observed:
            _refuse_response(table, Node(number, name))


def _refuse_loop(table: Table, number: int, loop: Sequence[str]) -> None:
    """A loop whose coefficients or SDs differ between cases need not have one solution, or any."""
    for name in loop:
        row = table.variance_rows.get(Node(number, name))
        if row is None:
            problem = "is"
        elif name in table.blocks[number].spreads:
            problem = "has a moderated SD, and is"
        elif table.constants.get(row) == 0:
            problem = "has no residual variance, and is"
        else:
            continue
        raise BayesSEMError(
            f"{name} {problem} in a feedback loop, which {MODERATED} does not support. Remove a path of the loop."
        )


def _refuse_response(table: Table, node: Node) -> None:
    """A process in continuous time can stand for the residual."""
    outcome, block = table.outcome_at(node), table.blocks[node.block]
    if not (outcome and outcome.traits.is_latent_normal) or node.name in block.processes:
        return
    if table.constants.get(table.variance_rows[node]) == 0:
        where = "a series" if block.lags else MODERATED
        raise BayesSEMError(
            f"'{node.name}' is {outcome.traits.title}, and in {where} needs a residual variance. Fix it at 1."
        )


def _refuse_spread(table: Table, node: Node) -> None:
    name, outcome = node.name, table.outcome_at(node)
    if outcome and outcome.traits.values in ("count", "nominal"):
        raise BayesSEMError(f"'{name}' is {outcome.traits.title}, and has no residual SD. Remove its sd() or rv().")
    if table.constants.get(table.variance_rows[node]) == 0:
        raise BayesSEMError(f"{name}~~{name} is fixed at 0, so {log_sd(name)} has no effect. Free it, or remove that.")


def is_moderating(table: Table, path: Parameter) -> bool:
    """Whether a row is a path from a computed product, or into a log SD."""
    return path.is_path and (
        path.source.name in table.blocks[path.block].products or path.target not in table.variance_rows
    )


class _FixedProduct(NamedTuple):
    """The source of a fixed path, such as a growth factor times the column of its occasions."""

    factor: str
    covariate: str


def linear_part(table: Table, scales: Scales) -> Table:
    """Return the same rows as a linear model.

    A fixed multiple of a factor and a covariate becomes a loading, at the covariate's typical value. The other
    moderating paths become zeros.
    """
    fixed_products = _fixed_products(table)
    moderating = [
        row for row, p in enumerate(table.parameters) if is_moderating(table, p) and row not in fixed_products
    ]
    table = table.with_zeros(moderating)
    parameters = list(table.parameters)
    for row in moderating:
        number = parameters[row].block
        anything = next(node.name for node in table.variance_rows if node.block == number)
        parameters[row] = Parameter(anything, "=~", anything, "loadings", number, fixed=0.0)  # a row that says nothing

    means = {covariate: scales.means.get(covariate, 0.0) for _, covariate in fixed_products.values()}
    sds = {covariate: scales.sds.get(covariate, 1.0) for covariate in means}
    off_centre = {factor for factor, covariate in fixed_products.values() if abs(means[covariate]) > sds[covariate]}
    for row, (factor, covariate) in fixed_products.items():
        path, mean, sd = parameters[row], means[covariate], sds[covariate]
        loading = table.constants[row] * (mean if factor in off_centre else (mean**2 + sd**2) ** 0.5)
        parameters[row] = Parameter(factor, "=~", path.target.name, "loadings", path.block, fixed=loading)

    blocks = []
    for block in table.blocks:
        covariates = tuple(name for name in block.covariates if name not in table.coefficient_columns)
        blocks.append(replace(block, covariates=covariates, products=(), spreads=()))
    return replace(table, parameters=tuple(parameters), blocks=tuple(blocks), products={})


def _fixed_products(table: Table) -> dict[int, _FixedProduct]:
    products = {}
    for row, path in table.paths:
        block, parts = table.blocks[path.block], table.products.get(path.source.name, ())
        if row in table.constants and len(parts) == 2 and path.target in table.variance_rows:
            factor, covariate = sorted(parts, key=lambda name: name not in block.latents)
            if factor in block.latents and covariate in block.covariates:
                products[row] = _FixedProduct(factor, covariate)
    return products
