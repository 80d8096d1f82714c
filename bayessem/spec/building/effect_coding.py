"""Effects coding: a factor's loadings average 1 and its indicators' intercepts average 0."""

from collections.abc import Sequence
from dataclasses import replace

from bayessem.common.errors import BayesSEMError
from bayessem.spec.building.constraints import Equation
from bayessem.spec.description.linear import Linear
from bayessem.spec.description.options import Options
from bayessem.spec.description.table import Block, Node, Parameter


def effects_coded(
    written: Sequence[Parameter], blocks: Sequence[Block], ties: Sequence[Sequence[int]], options: Options
) -> tuple[list[Parameter], list[Equation]]:
    """Return the rows with the latent means freed, and the sums. As in lavaan, a fixed member cancels its sum."""
    rows = list(written)
    equations: list[Equation] = []
    intercepts = {row.target: number for number, row in enumerate(rows) if row.op == "~1"}

    def follows_first(kind: str, block: Block) -> bool:
        return kind in (*options.group_equal, *options.wiggle) and block.population != blocks[0].population

    def constrain(members: list[int], total: float) -> bool:
        if any(rows[member].fixed is not None for member in members):
            return False
        equations.append((sum(map(Linear.of, members), Linear.number(-total)), _error))
        return True

    rv_effects = {row.slope or row.log_variance for row in rows}
    for number, block in enumerate(blocks):
        first_group = next(k for k, other in enumerate(blocks) if other.unit == block.unit)
        for factor in (Node(number, name) for name in block.latents if name not in rv_effects):
            loadings = [n for n, row in enumerate(rows) if row.op == "=~" and row.source == factor and not row.small]
            if not follows_first("loadings", block):
                constrain(loadings, len(loadings))
            if not (intercepts and loadings):
                continue
            of_indicators = [intercepts[rows[loading].target] for loading in loadings]
            if follows_first("intercepts", block):
                for intercept in of_indicators:
                    in_first = intercepts[Node(first_group, rows[intercept].lhs)]
                    if rows[in_first].kind == "means":  # the intercepts of latent indicators are equal, too
                        equations.append((_form(rows, in_first) - _form(rows, intercept), _error))
            elif constrain(of_indicators, 0) and rows[intercepts[factor]].span is None:
                for mean in next((tie for tie in ties if intercepts[factor] in tie), [intercepts[factor]]):
                    rows[mean] = replace(rows[mean], fixed=None)
    return rows, equations


def _form(rows: Sequence[Parameter], row: int) -> Linear:
    fixed = rows[row].fixed
    return Linear.of(row) if fixed is None else Linear.number(fixed)


def _error(message: str) -> BayesSEMError:
    return BayesSEMError(f"effect_coding: {message}")
