"""The size that each variable, latent ones included, can be expected to have."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from bayessem.spec.table import Node, Table

# A latent response has a residual SD of 1, and this total SD at a reliability of 0.56.
ORDINAL_UNIT = 1.5


@dataclass(frozen=True, slots=True)
class Scales:
    """Means and SDs of the columns over all groups. A variable that is absent has mean 0 and SD 1."""

    means: Mapping[str, float] = field(default_factory=dict)
    sds: Mapping[str, float] = field(default_factory=dict)
    order: tuple[str, ...] = ()
    correlations: NDArray[np.float64] = field(default_factory=lambda: np.zeros((0, 0)))  # in that order

    def correlation_of(self, names: list[str]) -> NDArray[np.float64]:
        known = [place for place, name in enumerate(names) if name in self.order]
        places = [self.order.index(names[place]) for place in known]
        result = np.eye(len(names))
        result[np.ix_(known, known)] = self.correlations[np.ix_(places, places)]
        return result


def units_of(table: Table, scales: Scales) -> dict[Node, float]:
    """Return a rough SD for every variable. A latent one takes it from whatever sets its scale."""
    units = {
        Node(number, name): ORDINAL_UNIT if name in table.categories else scales.sds.get(name, 1.0)
        for number, block in enumerate(table.blocks)
        for name in (*block.observed, *block.covariates)
    }
    caused = {parameter.target for _, parameter in table.paths}
    variances = {node: table.constants.get(table.variance_rows[node], 0.0) for node in table.latents}
    units |= {node: variance**0.5 for node, variance in variances.items() if variance > 0 and node not in caused}
    while unknown := [node for node in table.latents if node not in units]:
        units |= (
            _from_fixed_paths(table, units)
            or _from_constrained_paths(table, units)
            or {node: variances[node] ** 0.5 for node in unknown if variances[node] > 0}
            or _from_fixed_causes(table, units)
            or {unknown[0]: 1.0}
        )
    return units


def _from_fixed_paths(table: Table, units: Mapping[Node, float]) -> dict[Node, float]:
    """Bound the SD of the factor's least-squares score. This holds for growth factors with any coding of time."""
    paths = [(p, table.constants[row]) for row, p in table.paths if row in table.constants]
    paths = [(p, value) for p, value in paths if p.source not in units and p.target in units]
    found: dict[Node, float] = {}
    for block in dict.fromkeys(p.block for p, _ in paths):
        own = [(p, value) for p, value in paths if p.block == block]
        sources, targets = (
            list(dict.fromkeys(ends)) for ends in zip(*((p.source, p.target) for p, _ in own), strict=True)
        )
        loadings = np.zeros((len(targets), len(sources)))
        for p, value in own:
            loadings[targets.index(p.target), sources.index(p.source)] = value / units[p.target]
        norms = np.linalg.norm(loadings, axis=0)
        found |= dict(
            zip(sources, (np.abs(np.linalg.pinv(loadings / norms)).sum(axis=1) / norms).tolist(), strict=True)
        )
    return found


def _from_constrained_paths(table: Table, units: Mapping[Node, float]) -> dict[Node, float]:
    """Use loadings that sum to a constant, or that equal those of a factor with a known unit."""
    found = {}
    for row, path in table.paths:
        form = table.forms[row]
        members = [(path, 1.0), *((table.parameters[term], abs(float(w))) for term, w in form.terms.items())]
        if path.source in units or not all(p.is_path and p.target in units for p, _ in members):
            continue
        if form.constant and all(p.source == path.source for p, _ in members):
            found[path.source] = sum(weight * units[p.target] for p, weight in members) / abs(float(form.constant))
        twins = [*table.equal_to(row), *(r for rows in table.wiggles if row in rows for r in rows)]
        for twin in (table.parameters[other] for other in twins):
            if twin.is_path and twin.source in units and twin.target in units:
                found.setdefault(path.source, units[twin.source] * units[path.target] / units[twin.target])
    return found


def _from_fixed_causes(table: Table, units: Mapping[Node, float]) -> dict[Node, float]:
    found: dict[Node, float] = {}
    for row, path in table.paths:
        if row in table.constants and path.source in units and path.target not in units:
            found[path.target] = found.get(path.target, 0.0) + abs(table.constants[row]) * units[path.source]
    return found
