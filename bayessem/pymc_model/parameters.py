"""The parameters of the PyMC model: random variables for the priors, and one named vector for each kind."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayessem.pymc_model.joint_priors import (
    beta_shapes,
    correlation_factor,
    definite_log_density,
    eta_of,
    ordered_normal,
    patterned_correlations,
)
from bayessem.pymc_model.priors import random_variable, started_normal
from bayessem.spec.description.covariances import covariance_sets
from bayessem.spec.description.distributions import POWER_OF_SD
from bayessem.spec.description.functions import functions_for
from bayessem.spec.description.table import Kind, Node
from bayessem.spec.specification import Specification
from bayessem.spec.variables import DIMENSIONS, Batch, batches_of, free_rows, labels_of

_ON_TENSORS: dict[str, Callable[..., Any]] = {
    "abs": pt.abs,
    "exp": pt.exp,
    "log": pt.log,
    "pnorm": pm.math.invprobit,
    "sqrt": pt.sqrt,
    "tanh": pt.tanh,
}
functions_for.register(pt.TensorVariable, lambda _: _ON_TENSORS)


class Parameters:
    """Adds its variables to the current model. A row's value is an entry of a vector, so that graphs stay small."""

    def __init__(self, spec: Specification) -> None:
        self.spec, self.table, self.model = spec, spec.table, pm.modelcontext(None)
        self._entries: dict[int, tuple[Any, int]] = {}
        self._quantities: dict[int, tuple[Any, int]] = {}
        batches = batches_of(spec)
        self.model.add_coords(labels_of(self.table, batches))
        for batch in batches:
            vector = self._prior(batch)
            self._quantities |= {row: (vector, place) for place, row in enumerate(batch.rows)}
        unscaled = spec.scaling.values_at(lambda row: self._quantities[row][0][self._quantities[row][1]], pt.sqrt)
        if unscaled:
            vector = pt.stack(list(unscaled.values()))
            self._quantities |= {row: (vector, place) for place, row in enumerate(unscaled)}
        for batch in batches:
            if scale := spec.priors[batch.rows[0]].prior.scale:
                self._store(batch.rows, self._gather(batch.rows, self._quantities) ** (2 / POWER_OF_SD[scale]))
        self._shifts: dict[int, Any] = {}
        for row in (row for row, entry in spec.priors.items() if entry.prior.scale and entry.offset.terms):
            self._store([row], pt.stack([self.value(row) * pt.exp(2 * spec.priors[row].offset.at(self.value))]))
        if spec.centring.stated:
            self._undo_centring()
        self._name("loadings", "regressions")
        self._shifts = spec.shifts(self.value)
        self._name("means", "intercepts", "thresholds", "memberships", "variances")  # one may follow from a mean
        if powers := {row: entry.power for row, entry in spec.priors.items() if entry.power}:
            pm.Potential("echelon_jacobian", pt.log(pt.abs(self.vector(list(powers)))) @ np.array([*powers.values()]))
        self._covariances()
        if self.table.definitions:
            defined = self.table.evaluate_definitions(self.value, _ON_TENSORS, _constant)
            pm.Deterministic(
                "defined", pt.stack([pt.as_tensor(value) for value in defined.values()]), dims="definition"
            )
        self._inequalities(batches)

    def _prior(self, batch: Batch) -> Any:
        priors = [self.spec.priors[row].prior for row in batch.rows]
        # A chain whose marker opposes the other loadings can stick there. These starts could break an inequality.
        if batch.name == "loadings_scaled_normal" and not self.table.inequalities:
            signs = np.copysign(1.0, [self.spec.pilot.values[row] for row in batch.rows])
            return started_normal(batch.name, priors, signs, batch.dimension)
        if batch.form == "scalar":
            return random_variable(batch.name, priors, batch.dimension)
        if batch.form == "ordered":
            item = self.table.threshold_rows[self.table.parameters[batch.rows[0]].target]
            shares = [(item.index(row) + 1) / (len(item) + 1) for row in batch.rows]
            return ordered_normal(batch.name, priors[0], shares, batch.dimension)
        if batch.members is None:
            paired = {
                row
                for members in covariance_sets(self.table)
                if len(members.nodes) == 2
                for row in members.cells.values()
            }
            etas = [eta_of([prior]) if row in paired else 1.0 for row, prior in zip(batch.rows, priors, strict=True)]
            return 2 * pm.Beta(batch.name, *beta_shapes(priors) * etas, dims=batch.dimension) - 1
        if batch.form == "pattern":
            return patterned_correlations(batch.name, batch.members, priors, batch.dimension)
        factor = correlation_factor(batch.name, len(batch.members.nodes), eta_of(priors), batch.dimension)
        return (factor @ factor.T)[tuple(np.array(list(batch.members.cells)).T)]

    def _store(self, rows: Sequence[int], vector: Any) -> None:
        self._entries |= {row: (vector, place) for place, row in enumerate(rows)}

    def _entry(self, row: int) -> tuple[Any, int]:
        if row not in self._entries:
            form, prior = self.table.forms[row], self.spec.priors.get(row)
            if prior is None:
                copied = form.copied_row
                self._entries[row] = (
                    (pt.stack([pt.as_tensor(form.at(self.value))]), 0) if copied is None else self._entry(copied)
                )
            elif prior.offset.terms or row in self.spec.shifted:
                vector, place = self._quantities[row]
                moved = self._shifts[row] if row in self.spec.shifted else prior.offset.at(self.value)
                self._entries[row] = pt.stack([vector[place] + moved]), 0
            else:
                self._entries[row] = self._quantities[row]
        return self._entries[row]

    def value(self, row: int) -> Any:
        if row in self.table.constants:
            return np.float64(self.table.constants[row])
        vector, place = self._entry(row)
        return vector[place]

    @staticmethod
    def _gather(rows: Sequence[int], entries: dict[int, tuple[Any, int]]) -> Any:
        vectors: dict[Any, int] = {}
        for row in rows:
            vectors[entries[row][0]] = max(vectors.get(entries[row][0], 0), entries[row][1] + 1)
        starts = dict(zip(vectors, np.cumsum([0, *vectors.values()]).tolist(), strict=False))
        pool = pt.concatenate([vector[:length] for vector, length in vectors.items()])
        return pool[[starts[entries[row][0]] + entries[row][1] for row in rows]]

    def vector(self, rows: Sequence[int]) -> Any:
        """Return the values of any rows."""
        places = [place for place, row in enumerate(rows) if row not in self.table.constants]
        constants = pt.as_tensor(np.array([self.table.constants.get(row, 0.0) for row in rows]))
        varying = [rows[place] for place in places]
        if not varying:
            return constants
        values = self._gather(varying, {row: self._entry(row) for row in varying})
        return values if len(places) == len(rows) else constants[places].set(values)

    def _name(self, *kinds: Kind) -> None:
        for kind in kinds:
            rows = free_rows(self.table, kind)
            if rows and kind not in self.model.named_vars:
                if kind == "variances" and "sds" not in self.model.named_vars:
                    pm.Deterministic("sds", pt.sqrt(self.vector(rows)), dims="variance")
                self._store(rows, pm.Deterministic(kind, self.vector(rows), dims=DIMENSIONS[kind]))

    def _spreads(self, rows: Sequence[int]) -> Any:
        """Return the product of the two SDs behind each covariance."""
        pairs = [self.table.parameters[row] for row in rows]
        sides = (
            [self.table.variance_rows[Node(p.block, name)] for p, name in zip(pairs, names, strict=True)]
            for names in zip(*((p.lhs, p.rhs) for p in pairs), strict=True)
        )
        first, second = map(self.vector, sides)
        return pt.sqrt(first * second)

    def _undo_centring(self) -> None:
        """Complete the centred model, which the priors describe, and then store the rows as the table states them."""
        self._shifts = self.spec.shifts(self.value)
        self._store_covariances()
        centred = {row: self.value(row) for row in self.table.independent}
        forms = self.spec.centring.stated
        self._store(list(forms), pt.stack([form.at(centred.__getitem__) for form in forms.values()]))

    def _store_covariances(self) -> None:
        rows = [r for r in free_rows(self.table, "covariances") if r in self.spec.priors and r not in self._entries]
        if rows:
            self._store(rows, self._gather(rows, self._quantities) * self._spreads(rows))

    def _covariances(self) -> None:
        rows = free_rows(self.table, "covariances")
        self._store_covariances()
        if rows:
            self._name("covariances")
            pm.Deterministic("correlations", self.vector(rows) / self._spreads(rows), dims="covariance")
        for number, members in enumerate(covariance_sets(self.table), 1):
            cells = list(members.cells.values())
            involved = [*cells, *(self.table.variance_rows[node] for node in members.nodes)]
            is_apart = any(row not in self.spec.priors or self.spec.priors[row].prior.within_one for row in cells)
            if is_apart and set(involved) - self.table.constants.keys():
                eta = eta_of([self.spec.priors[row].prior for row in cells if row in self.spec.priors])
                correlations = self.vector(cells) / self._spreads(cells)
                density = pm.Potential(f"valid_covariances_{number}", definite_log_density(members, correlations, eta))
                # Prior draws ignore a Potential, and must still give a covariance matrix.
                varying = [row for row in cells if row not in self.table.constants]
                self._store(varying, pt.switch(pt.isinf(density), 0.0, self.vector(varying)))

    def _inequalities(self, batches: Sequence[Batch]) -> None:
        margins = [
            self.table.evaluate(item.margin, self.value, _ON_TENSORS, _constant) for item in self.table.inequalities
        ]
        ordered = {frozenset(batch.rows) for batch in batches if batch.form == "ordered"}
        for rows in self.table.threshold_rows.values():
            if len(rows) > 1 and frozenset(self.table.forms[row].copied_row for row in rows) not in ordered:
                margins.append(pt.diff(self.vector(rows)).min())
        if margins:
            holds = pt.all(pt.stack([pt.as_tensor(margin) for margin in margins]) >= 0)
            pm.Potential("inequalities", pt.switch(holds, 0.0, -np.inf))


def _constant(value: Any) -> Any:
    return np.float64(value)
