"""Effects coding: a factor's loadings average 1 and its indicators' intercepts average 0."""

from collections.abc import Sequence
from dataclasses import replace

from bayessem.errors import BayesSEMError
from bayessem.spec.constraints import Equation
from bayessem.spec.linear import Linear
from bayessem.spec.options import Options
from bayessem.spec.table import Block, Parameter


def effects_coded(
    written: Sequence[Parameter], blocks: Sequence[Block], options: Options
) -> tuple[list[Parameter], list[Equation]]:
    """Return the rows with the latent means freed, and the sums. As in lavaan, a fixed member cancels its sum."""
    rows = list(written)
    equations: list[Equation] = []
    intercepts = {(row.block, row.lhs): number for number, row in enumerate(rows) if row.op == "~1"}

    def constrain(kind: str, block: Block, members: list[int], total: float) -> bool:
        follows_first = kind in (*options.group_equal, *options.wiggle) and block.group != blocks[0].group
        if follows_first or not members or any(rows[member].fixed is not None for member in members):
            return False
        equation = sum(map(Linear.of, members), Linear.number(-total))
        equations.append((equation, lambda message: BayesSEMError(f"effect_coding: {message}")))
        return True

    for number, block in enumerate(blocks):
        for latent in block.latents:
            loadings = [n for n, row in enumerate(rows) if row.op == "=~" and row.source == (number, latent)]
            constrain("loadings", block, loadings, len(loadings))
            if intercepts and constrain("intercepts", block, [intercepts[rows[n].target] for n in loadings], 0):
                mean = intercepts[number, latent]
                if rows[mean].span is None:
                    rows[mean] = replace(rows[mean], fixed=None)
    return rows, equations
