"""Default priors on a factor's own scale, so that they do not depend on its marker.

The paths out of a factor have their priors with its scale as 1. That scale is the length of the vector of its inputs:
its residual SD, the paths into it, and the SDs and means of factors with the same loadings, each over its prior's
width. The vector's direction is uniform, so each input, relative to those before it, has a Student t prior. A marker's
loading is a path like the others, and its prior stands in for that of the factor's variance.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bayessem.spec.description.paths import reached
from bayessem.spec.description.table import Node, Parameter, Table

type OfRow = Callable[[int], Any]
type Root = Callable[[Any], Any]


@dataclass(frozen=True, slots=True)
class FactorScale:
    """A scale that is a mere convention, and is shared by factors with equal loadings."""

    factors: tuple[Node, ...]
    variance: int  # that of the first factor, or a composite's fixed weight
    marker: int | None  # the loading that is fixed, or that follows from a fixed sum; None if the variance is fixed
    inputs: tuple[int, ...] = ()
    count: int = 1  # of the SDs among the inputs, with the first

    def is_composite(self, table: Table) -> bool:
        return table.parameters[self.variance].is_path


def factor_scales(table: Table) -> list[FactorScale]:
    """Return the scales that one marker, one sum of loadings or one variance sets, and nothing else restricts."""
    if table.nonlinear_rows:
        return []
    tied: dict[Node, set[Node]] = {node: set() for node in table.latents}
    for row, path in table.paths:
        for other in (table.parameters[term] for term in table.forms[row].terms):
            if path.op == other.op == "=~":
                tied[path.source].add(other.source)
                tied[other.source].add(path.source)
    sets = {node: frozenset(reached(node, tied)) for node in table.latents if tied[node]}
    below = {
        own: {sets[p.target] for n in own for _, p in table.paths_from[n] if p.op == "=~" and p.target in sets}
        for own in sets.values()
    }
    restricted = {own for own in below if own in reached(own, below) or own & table.exploratory}
    markers: dict[Node, list[int]] = {node: [] for node in sets}
    for row, (p, form) in enumerate(zip(table.parameters, table.forms, strict=True)):
        powers = _powers(p, sets)
        if form.constant and p.op == "=~" and p.source in sets:
            markers[p.source].append(row)
            if any(sets.get(table.parameters[term].source) != sets[p.source] for term in form.terms):
                restricted.add(sets[p.source])
        elif form.constant and (form.terms or p.kind != "variances"):
            restricted.update(powers)
        else:
            for others in (_powers(table.parameters[term], sets) for term in form.terms):
                restricted.update(own for own in powers | others if powers.get(own) != others.get(own))
    restricted.update(own for rows in table.wiggles for own in _powers(table.parameters[rows[0]], sets))
    scales = []
    for own in (own for own in below if own not in restricted):
        factors = sorted(own, key=lambda n: (not table.constants.get(table.variance_rows[n]), table.latents.index(n)))
        variance, counts = table.variance_rows[factors[0]], {len(markers[node]) for node in factors}
        if counts == {0} and table.constants.get(variance):
            scales.append(FactorScale(tuple(factors), variance, None))
        elif counts == {1} and variance in table.copies:
            scales.append(FactorScale(tuple(factors), variance, markers[factors[0]][0]))
    return scales


def _powers(p: Parameter, sets: Mapping[Node, frozenset[Node]]) -> dict[frozenset[Node], int]:
    """Return the power to which each scale enters a parameter."""
    powers = Counter({sets.get(p.target): 1})
    if p.is_path or p.op == "~~":
        powers[sets.get(p.source)] += -1 if p.is_path else 1
    return {own: power for own, power in powers.items() if own and power}


@dataclass(frozen=True)
class Scaling:
    """The rows whose priors are on the factors' own scales. `scales` are in causal order."""

    table: Table
    scales: Sequence[FactorScale]
    widths: Mapping[int, float]  # of those rows' priors

    @cached_property
    def _markers(self) -> dict[int, int]:
        """The markers, by the variances that hold their priors."""
        return {scale.variance: scale.marker for scale in self.scales if scale.marker is not None}

    @cached_property
    def _holders(self) -> dict[int, int]:
        return {marker: variance for variance, marker in self._markers.items()}

    @cached_property
    def _scale_of(self) -> dict[Node, FactorScale]:
        return {node: scale for scale in self.scales for node in scale.factors}

    def _length(self, row: int, lengths: Mapping[FactorScale | None, Any]) -> Any:
        """Return the scale of a path's source."""
        p = self.table.parameters[row]
        return lengths[self._scale_of.get(p.source)] if p.is_path else 1.0

    def _factor(self, row: int, lengths: Mapping[FactorScale | None, Any], earlier: Mapping[int, Any]) -> Any:
        target = self._scale_of.get(self.table.parameters[row].target)
        return self._length(row, lengths) / (earlier[row] if row in earlier else lengths[target])

    def quantities_at(self, value_of: OfRow, root: Root, signed: bool) -> dict[int, tuple[Any, Any]]:
        """Return what each prior is on, and its term of the Jacobian.

        `value_of` gives a variance's root, and any other row's value less its offset.
        If `signed`, each factor is turned so that its marker's loading is positive, as the priors have it.
        """
        lengths: dict[FactorScale | None, Any] = {None: 1.0}
        earlier = {}
        for scale in self.scales:
            total = value_of(scale.variance) * value_of(scale.variance)
            for place, row in enumerate(scale.inputs, 1):
                earlier[row] = root(total / place)
                size = value_of(row) * self._length(row, lengths) / self.widths[self._holders.get(row, row)]
                total = total + size * size
            lengths[scale] = root(total / scale.count)
        for scale in reversed(self.scales if signed else []):
            if scale.marker is not None:
                sign = 1 - 2 * (value_of(scale.marker) * self._factor(scale.marker, lengths, earlier) < 0)
                lengths[scale] = sign * lengths[scale]
                earlier |= {row: sign * earlier[row] for row in scale.inputs}
        found = {}
        for row in self.widths:
            path = self._markers.get(row, row)
            factor = self._factor(path, lengths, earlier)
            found[row] = value_of(path) * factor, factor if path == row else factor / value_of(row)
        return found

    def values_at(self, quantity_of: OfRow, root: Root) -> dict[int, Any]:
        """Undo `quantities_at`. A variance's root may have either sign."""
        lengths: dict[FactorScale | None, Any] = {None: 1.0}
        earlier: dict[int, Any] = {}
        sds = {}
        for scale in reversed(self.scales):
            total, shares = 1.0, {}
            for place, row in enumerate(scale.inputs, 1):
                shares[row], own = root(total / place), self._holders.get(row, row)
                size = quantity_of(own) / self.widths[own]
                total = total * (1 + size * size / place)
            share = root(total / scale.count)
            if scale.marker is None:
                fixed = self.table.constants[scale.variance]
                sd = abs(fixed) if scale.is_composite(self.table) else fixed**0.5
            else:
                form, lengths[scale] = self.table.forms[scale.marker], 1.0
                length = quantity_of(scale.variance) / self._factor(scale.marker, lengths, earlier)
                for term, weight in form.terms.items():
                    length = length - float(weight) * quantity_of(term) / self._factor(term, lengths, earlier)
                sd = sds[scale.variance] = length / (float(form.constant) * share)
            lengths[scale] = sd * share
            earlier |= {row: sd * own for row, own in shares.items()}
        return {r: sds[r] if r in sds else quantity_of(r) / self._factor(r, lengths, earlier) for r in self.widths}
