"""How many sets of parameter values give the same moments."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from flint import nmod_mat

from bayessem.common.arrays import Floats
from bayessem.identification.alternatives import alternatives_to, is_proven_unique
from bayessem.identification.equations import equations_of
from bayessem.identification.null_space import NullSpace
from bayessem.identification.numeric import MomentMap
from bayessem.identification.shapes import variances_of_logits
from bayessem.spec.description.reflections import Reflection, flipped_rows, reflections
from bayessem.spec.description.table import Table
from bayessem.spec.specification import Specification

TIME_LIMIT = 10.0  # seconds
MOST_VARIABLES = 45  # the equations of a larger model take longer than that to write down

type Verdict = Literal["unique", "sign", "rotation", "labels", "several", "infinite", "unknown"]


@dataclass(frozen=True, slots=True)
class Solutions:
    """`example` holds two sets of values, by name, that give the same moments and are no mirror images."""

    verdict: Verdict
    example: tuple[Mapping[str, float], Mapping[str, float]] | None = None


def solutions_of(spec: Specification, null_space: NullSpace, time_limit: float = TIME_LIMIT) -> Solutions:
    """The rules or an exact count prove that there is no other solution, and a verified one that there is."""
    table, started = spec.table, time.monotonic()
    if null_space.directions:
        return Solutions("infinite")
    if not null_space.is_exact or table.is_moderated or table.slopes:
        return Solutions("unknown")
    is_proven = is_proven_unique(table, null_space.moments)
    if table.classes or table.rotations:
        return Solutions("unknown" if not is_proven else "labels" if table.classes else "rotation")
    if table.nonlinear_rows and not is_proven:
        return Solutions("unknown")
    if not is_proven and (
        max(len(block.observed) + len(block.latents) for block in table.blocks) > MOST_VARIABLES
        or len(table.independent) > 200
    ):
        return Solutions("unknown")
    # The equations do not know that a latent response has a positive SD, so its mirror images count too.
    mirror_images = 2 ** _effective(table, reflections(table, nodes=[*table.latents, *table.threshold_rows]))
    if not is_proven and (example := _second_solution(spec, null_space, started + min(time_limit * 0.1, 1))):
        return Solutions("several", example)
    if is_proven or _count(null_space, time_limit * 0.5) == mirror_images:
        used = (table.uses(inequality.margin)[0] for inequality in table.inequalities)
        bounded = [row for rows in used if len(rows) == 1 for row in rows]
        return Solutions("sign" if _effective(table, reflections(table, held=bounded)) else "unique")
    example = _second_solution(spec, null_space, started + time_limit, seed=1)
    return Solutions("several", example) if example else Solutions("unknown")


def _effective(table: Table, generators: Sequence[Reflection]) -> int:
    """Return how many of the reflections are independent in what they do to the parameters."""
    flips = [set(flipped_rows(table, reflection)) for reflection in generators]
    return int(nmod_mat([[int(row in rows) for row in table.independent] for rows in flips], 2).rank()) if flips else 0


def _count(null_space: NullSpace, seconds: float) -> int | None:
    equations = equations_of(null_space.table, null_space.moments)
    command = [sys.executable, "-P", str(Path(__file__).with_name("groebner.py"))]
    try:
        request = json.dumps([equations[0].context().nvars(), list(map(str, equations))])
        done = subprocess.run(command, input=request, capture_output=True, text=True, timeout=seconds, check=True)
    except subprocess.TimeoutExpired:
        return None
    return json.loads(done.stdout)


@np.errstate(all="ignore")
def _second_solution(
    spec: Specification, null_space: NullSpace, deadline: float, seed: int = 0
) -> tuple[dict[str, float], dict[str, float]] | None:
    table, rng = spec.table, np.random.default_rng(seed)
    moments = [*null_space.moments, *variances_of_logits(table)]
    mapping = MomentMap(spec, moments, table.independent, np.zeros(len(table.parameters)))
    kinds = np.array([table.parameters[row].kind for row in table.independent])

    def random_point(spread: float) -> Floats:
        x = rng.choice([-1, 1], len(kinds)) * rng.uniform(0.3, 0.9, len(kinds)) * spread
        x[kinds == "thresholds"] = [
            int(table.parameters[row].rhs[1:]) / 2 - 1 for row in np.array(table.independent)[kinds == "thresholds"]
        ]
        return np.where(kinds == "variances", np.abs(x), np.where(kinds == "covariances", x / 5, x))

    def starts(first: Floats) -> Iterator[Floats]:
        yield from map(mapping.point, alternatives_to(spec, moments, np.array(mapping.values(first))))
        yield from (random_point(float(rng.choice([1, 3]))) for _ in range(3))

    while time.monotonic() < deadline:
        first = random_point(1.0).round(2)
        for start in starts(first) if mapping.margins(first).min() >= 0 else ():
            second, error = mapping.solve(start, mapping.moments(first))
            # Where the Jacobian is nearly singular, a small error does not show that a solution is near.
            exact = error < 1e-11 and np.linalg.svd(mapping.jacobian(second), compute_uv=False)[-1] > 1e-5
            if exact and mapping.margins(second).min() >= 0 and np.abs(np.abs(second) - np.abs(first)).max() > 1e-3:
                one, other = (
                    {table.parameters[row].name: float(mapping.values(x)[row]) for row in table.free}
                    for x in (first, second)
                )
                return one, other
            if time.monotonic() > deadline:
                break
    return None
