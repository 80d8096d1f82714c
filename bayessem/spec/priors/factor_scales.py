"""Default priors on a factor's own scale, so that they do not depend on its marker.

The paths out of a factor have their priors with its scale as 1. That scale is the length of the vector of its inputs:
its residual SD, the paths into it, and the SDs and means of factors with the same loadings, each over its prior's
width. The vector's direction is uniform, so each input, relative to those before it, has a Student t prior. A marker's
loading is a path like the others, and its prior stands in for that of the factor's variance. In continuous time the
diffusion takes the place of the residual variance.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bayessem.spec.description.paths import reached
from bayessem.spec.description.table import Node, Parameter, Table
from bayessem.syntax.statements import change_of

type Factors = frozenset[Node]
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
    sharing = _factors_that_share_a_scale(table)
    restricted = _restricted(table, sharing)
    markers: dict[Node, list[int]] = {node: [] for node in sharing}
    for row, p in enumerate(table.parameters):
        if table.forms[row].constant and p.op == "=~" and p.source in sharing:
            markers[p.source].append(row)

    def fixed_variance_first(node: Node) -> tuple[bool, int]:
        return not table.constants.get(table.variance_rows[innovation_of(table, node)]), table.latents.index(node)

    scales = []
    for members in dict.fromkeys(sharing.values()):
        if members in restricted:
            continue
        factors = tuple(sorted(members, key=fixed_variance_first))
        variance = table.variance_rows[innovation_of(table, factors[0])]
        marker_counts = {len(markers[node]) for node in factors}
        if marker_counts == {0} and table.constants.get(variance):
            scales.append(FactorScale(factors, variance, None))
        elif marker_counts == {1} and variance in table.copies:
            scales.append(FactorScale(factors, variance, markers[factors[0]][0]))
    return scales


def innovation_of(table: Table, factor: Node) -> Node:
    """Return what holds the variance that is new in a factor: its change if it has one, and otherwise itself."""
    return Node(factor.block, change_of(factor.name)) if factor.name in table.blocks[factor.block].processes else factor


def _factors_that_share_a_scale(table: Table) -> dict[Node, Factors]:
    """Return, for each factor with a free loading, those to which equal loadings tie it."""
    tied: dict[Node, set[Node]] = {node: set() for node in table.latents}
    for row, path in table.paths:
        for other in (table.parameters[term] for term in table.forms[row].terms):
            if path.op == other.op == "=~":
                tied[path.source].add(other.source)
                tied[other.source].add(path.source)
    return {node: frozenset(reached(node, tied)) for node in table.latents if tied[node]}


def _restricted(table: Table, sharing: Mapping[Node, Factors]) -> set[Factors]:
    """Return the sets of factors whose scale cannot change without breaking a fixed value or an equality."""
    lower_order: dict[Factors, set[Factors]] = {factors: set() for factors in sharing.values()}
    for _, path in table.paths:
        if path.op == "=~" and path.source in sharing and path.target in sharing:
            lower_order[sharing[path.source]].add(sharing[path.target])
    restricted = {factors for factors in lower_order if factors in reached(factors, lower_order)}
    restricted |= {factors for factors in lower_order if factors & table.exploratory}
    for p, form in zip(table.parameters, table.forms, strict=True):
        powers, leads = _powers(p, sharing), [table.parameters[term] for term in form.terms]
        if form.constant and p.op == "=~" and p.source in sharing:  # a marker
            if any(sharing.get(lead.source) != sharing[p.source] for lead in leads):
                restricted.add(sharing[p.source])
        elif form.constant and (leads or p.kind != "variances"):
            restricted.update(powers)
        else:
            for lead in leads:
                restricted.update(factors for factors, _ in powers.items() ^ _powers(lead, sharing).items())
    for _, variance in table.random_variances:  # its row is fixed, but sets no scale unless its log's mean is too
        if any(table.intercept_rows[part] not in table.constants for part in table.rv_parts(variance)):
            restricted.update(_powers(variance, sharing))
    for rows in table.wiggles:
        restricted.update(_powers(table.parameters[rows[0]], sharing))
    return restricted


def _powers(p: Parameter, sharing: Mapping[Node, Factors]) -> dict[Factors, int]:
    """Return the power to which each scale enters a parameter."""
    powers = Counter({sharing.get(p.target_variable): 1})
    if p.is_path or p.op == "~~":
        powers[sharing.get(p.source_variable)] += -1 if p.is_path else 1
    return {factors: power for factors, power in powers.items() if factors and power}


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
        """Return what multiplies a row to put it on the scales. An input is relative to the `earlier` ones' length."""
        target = self._scale_of.get(self.table.parameters[row].target_variable)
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
        quantities = {}
        for row in self.widths:
            path = self._markers.get(row, row)
            factor = self._factor(path, lengths, earlier)
            quantities[row] = value_of(path) * factor, factor if path == row else factor / value_of(row)
        return quantities

    def values_at(self, quantity_of: OfRow, root: Root) -> dict[int, Any]:
        """Undo `quantities_at`. A variance's root may have either sign."""
        lengths: dict[FactorScale | None, Any] = {None: 1.0}
        earlier: dict[int, Any] = {}
        sds = {}
        for scale in reversed(self.scales):
            total, shares = 1.0, {}
            for place, row in enumerate(scale.inputs, 1):
                shares[row], holder = root(total / place), self._holders.get(row, row)
                size = quantity_of(holder) / self.widths[holder]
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
            earlier |= {row: sd * fraction for row, fraction in shares.items()}
        return {r: sds[r] if r in sds else quantity_of(r) / self._factor(r, lengths, earlier) for r in self.widths}
