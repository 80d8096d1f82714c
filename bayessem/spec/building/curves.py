"""Where a series may have a product, or a predictor of an SD, that is unknown at some occasions.

Given that unknown, the outcome is one more term of the likelihood. It cannot be a part of the filter's normal state.
"""

from bayessem.spec.building.moderation import causes_in
from bayessem.spec.description.table import Node, Table
from bayessem.syntax.moderation import log_sd


def refuse_curves_within_series(table: Table) -> None:
    for number, block in enumerate(table.blocks):
        if not block.lags:
            continue
        for name in (*block.observed, *block.latents):
            in_mean, in_spread = (table.paths_to.get(Node(number, target), ()) for target in (name, log_sd(name)))
            curves = [path for _, path in in_mean if _unknown_parts(table, path.source) > 1]
            curves += [path for _, path in in_spread if _unknown_parts(table, path.source)]
            if curves and table.is_crossed:
                raise curves[0].error(
                    "in series with crossed clusters, every variable must be linear in the modelled ones. "
                    "Remove this term, or keep only the persons in cluster=."
                )
            if curves and not _is_end_point(table, Node(number, name)):
                raise curves[0].error(
                    "in a series, a product or an sd() of modelled variables needs an observed outcome with a residual "
                    f"of its own, which predicts nothing and covaries with nothing. '{name}' is not one. "
                    "Remove this term, or what else joins that outcome to others."
                )


def _unknown_parts(table: Table, node: Node) -> int:
    block = table.blocks[node.block]
    names = [part.name for part in table.multiplicands(node)] if node.name in block.products else [node.name]
    return sum(name not in block.covariates for name in names)


def _is_end_point(table: Table, node: Node) -> bool:
    outcome = table.outcome_at(node)
    if outcome and not outcome.traits.is_latent_normal:
        return True
    covariances = [p for row, p in table.of_kind("covariances") if table.constants.get(row) != 0]
    covaries = any(node in (p.source, p.target) for p in covariances)
    predicts = any(node.name in causes for causes in causes_in(table, node.block).values())
    is_lagged = any(lag.variable == node.name for lag in table.blocks[node.block].lags)
    has_residual = table.constants.get(table.variance_rows[node]) != 0
    return node not in table.latents and has_residual and not (covaries or predicts or is_lagged)
