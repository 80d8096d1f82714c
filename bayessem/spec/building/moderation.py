"""A moderated model's products, log SDs and columns of coefficients in the table.

None of them has a variance or an intercept. A product is a source of paths and `sd(y)` a target. A path with
`column("t")` is fixed at 1, and starts from the product of its source and the covariate `column(t)`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

from bayessem.common.errors import BayesSEMError
from bayessem.spec.description.paths import loops_in_order
from bayessem.spec.description.table import Block, Node, Parameter, Table
from bayessem.spec.description.units import Scales
from bayessem.syntax.levels import random_effect_of
from bayessem.syntax.moderation import coefficient_column, columns_in, log_sd
from bayessem.syntax.statements import Relation

MODERATED = "a model with a latent product, sd() or column()"
LOG_SD_UNIT = 0.4  # under the default prior, one SD of a predictor multiplies a residual SD by about e or less


def computed_products(relations: Sequence[Relation]) -> dict[str, tuple[str, ...]]:
    found = {r.rhs.name: tuple(part.name for part in r.rhs.factors) for r in relations if r.rhs.is_computed}
    for r, name, _ in columns_in(relations):
        parts = (r.lhs if r.op == "=~" else r.rhs).name, coefficient_column(name)
        found[":".join(parts)] = parts
    return found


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
    return causes | {name: [*causes[name], log_sd(name)] for name in block.spreads}


def refuse_unsupported_moderation(table: Table) -> None:
    for number, block in enumerate(table.blocks):
        causes = causes_in(table, number)
        for loop in (loop for loop in loops_in_order(causes) if len(loop) > 1):
            for name in loop:
                row = table.variance_rows.get(Node(number, name))
                if row is None or name in block.spreads or table.constants.get(row) == 0:
                    why = "has a moderated SD" if name in block.spreads else "has no residual variance"
                    raise BayesSEMError(
                        f"{name} {'is' if row is None else why + ', and is'} in a feedback loop, which a model with "
                        "a latent product, sd() or column() does not support. Remove a path of the loop."
                    )
        for name in block.spreads:
            _refuse_spread(table, Node(number, name))
        for name in block.observed:
            _refuse_response(table, Node(number, name))
        exact_indicators(table, number)


def exact_indicators(table: Table, number: int) -> dict[str, str]:
    """Return the factors that an indicator measures without error, each with that indicator."""
    block, found = table.blocks[number], dict[str, str]()
    constant = {
        node.name for node, row in table.variance_rows.items() if node.block == number and table.constants.get(row) == 0
    }
    for name in (name for name in block.observed if name in constant and name not in table.outcome_of):
        if table.below(Node(number, name)):  # a cluster's part is not observed
            continue
        factor, *others = [path.source.name for _, path in table.paths_to[Node(number, name)]] or [""]
        if others or factor in found or factor in constant or factor not in block.latents:
            raise BayesSEMError(
                f"{name}~~{name} is fixed at 0. In {MODERATED}, that is supported only for the indicator of one "
                "factor, with no other path into it. Free it, or fix it at a small value."
            )
        found[factor] = name
    return found


def _refuse_response(table: Table, node: Node) -> None:
    outcome = table.outcome_at(node)
    if outcome and outcome.traits.is_latent_normal and table.constants.get(table.variance_rows[node]) == 0:
        raise BayesSEMError(
            f"'{node.name}' is {outcome.traits.title}, and in {MODERATED} needs a residual variance. Fix it at 1."
        )


def _refuse_spread(table: Table, node: Node) -> None:
    name, outcome = node.name, table.outcome_at(node)
    if outcome and outcome.traits.values in ("count", "nominal"):
        raise BayesSEMError(f"'{name}' is {outcome.traits.title}, and has no residual SD. Remove its sd() or rv().")
    if table.constants.get(table.variance_rows[node]) == 0:
        raise BayesSEMError(f"{name}~~{name} is fixed at 0, so {log_sd(name)} has no effect. Free it, or remove that.")


def linear_part(table: Table, scales: Scales) -> Table:
    """Return the same rows as a linear model, for the pilot estimate.

    A fixed multiple of a factor and a covariate becomes a path from the factor, at the covariate's typical value.
    The other moderating paths become zeros.
    """
    fixed: dict[int, tuple[str, str]] = {}
    for row, path in (item for item in table.paths if item[0] in table.constants):
        block = table.blocks[path.block]
        parts = sorted(table.products.get(path.source.name, ()), key=lambda name: name not in block.latents)
        is_factor_by_covariate = len(parts) == 2 and parts[0] in block.latents and parts[1] in block.covariates
        if is_factor_by_covariate and path.target in table.variance_rows:
            fixed[row] = parts[0], parts[1]
    sizes = {name: (scales.means.get(name, 0.0), scales.sds.get(name, 1.0)) for _, name in fixed.values()}
    placed = {factor for factor, name in fixed.values() if abs(sizes[name][0]) > sizes[name][1]}
    rows = [row for row, p in enumerate(table.parameters) if is_moderating(table, p) and row not in fixed]
    parameters = list((table := table.with_zeros(rows)).parameters)
    for row in rows:
        name = next(node.name for node in table.variance_rows if node.block == parameters[row].block)
        parameters[row] = Parameter(name, "=~", name, "loadings", parameters[row].block, fixed=0.0)
    for row, (factor, name) in fixed.items():
        p, (mean, sd) = parameters[row], sizes[name]
        value = table.constants[row] * (mean if factor in placed else (mean**2 + sd**2) ** 0.5)
        parameters[row] = Parameter(factor, "=~", p.target.name, "loadings", p.block, fixed=value)
    columns = {coefficient_column(p.column) for p in table.parameters if p.column}
    blocks = (
        replace(b, covariates=tuple(name for name in b.covariates if name not in columns), products=(), spreads=())
        for b in table.blocks
    )
    return replace(table, parameters=tuple(parameters), blocks=tuple(blocks), products={})


def is_moderating(table: Table, path: Parameter) -> bool:
    return path.is_path and (
        path.source.name in table.blocks[path.block].products or path.target not in table.variance_rows
    )


def with_terms(
    table: Table, sizes: Mapping[Node, float], columns: Mapping[str, float], log_sds: float
) -> dict[Node, float]:
    """Return means or SDs with those of the `columns` and the log SDs, and a product's as the product of its parts'."""
    found = dict(sizes)
    for number, block in enumerate(table.blocks):
        found |= {Node(number, name): columns[name] for name in block.covariates if name in columns}
        found |= {Node(number, log_sd(name)): log_sds for name in block.spreads}
        for name in block.products:
            found[Node(number, name)] = prod(found.get(part, 0.0) for part in table.multiplicands(Node(number, name)))
    return found
