"""Effects coding: a factor's loadings average 1 and its indicators' intercepts average 0."""

from collections.abc import Sequence
from dataclasses import replace

from bayessem.common.errors import BayesSEMError
from bayessem.spec.building.constraints import Equation
from bayessem.spec.description.linear import Linear
from bayessem.spec.description.options import Options
from bayessem.spec.description.table import Block, Parameter


def effects_coded(
    written: Sequence[Parameter], blocks: Sequence[Block], ties: Sequence[Sequence[int]], options: Options
) -> tuple[list[Parameter], list[Equation]]:
    """Return the rows with the latent means freed, and the sums. As in lavaan, a fixed member cancels its sum."""
    rows = list(written)
    equations: list[Equation] = []
    intercepts = {(row.block, row.lhs): number for number, row in enumerate(rows) if row.op == "~1"}

    def follows_first(kind: str, block: Block) -> bool:
        return kind in (*options.group_equal, *options.wiggle) and block.population != blocks[0].population

    def constrain(members: list[int], total: float) -> bool:
        if any(rows[member].fixed is not None for member in members):
            return False
        equations.append((sum(map(Linear.of, members), Linear.number(-total)), _error))
        return True

    for number, block in enumerate(blocks):
        for latent in (name for name in block.latents if name not in {row.slope or row.log_variance for row in rows}):
            loadings = [
                n for n, row in enumerate(rows) if row.op == "=~" and row.source == (number, latent) and not row.small
            ]
            if not follows_first("loadings", block):
                constrain(loadings, len(loadings))
            own = [intercepts[rows[n].target] for n in loadings] if intercepts else []
            if follows_first("intercepts", block):  # the intercepts of latent indicators count, too
                first = [intercepts[(block.level or 1) - 1, rows[n].lhs] for n in own]
                pairs = [(a, b) for a, b in zip(first, own, strict=True) if rows[a].kind == "means"]
                equations += [(_form(rows, a) - _form(rows, b), _error) for a, b in pairs]
            elif own and constrain(own, 0) and rows[mean := intercepts[number, latent]].span is None:
                for row in next((tie for tie in ties if mean in tie), [mean]):
                    rows[row] = replace(rows[row], fixed=None)
    return rows, equations


def _form(rows: Sequence[Parameter], row: int) -> Linear:
    fixed = rows[row].fixed
    return Linear.of(row) if fixed is None else Linear.number(fixed)


def _error(message: str) -> BayesSEMError:
    return BayesSEMError(f"effect_coding: {message}")
