"""The graph of a PyMC model as a log-density for our sampler.

The parameters keep the sampler's own coordinates, and the graph is evaluated at the values that these give to its
random variables. Its other variables, such as factor scores, are auxiliary coordinates under PyMC's own transforms.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import NDArray
from pymc.model.transform.conditioning import remove_value_transforms
from pymc.model.transform.optimization import freeze_dims_and_data
from pytensor.graph import ancestors, graph_replace
from scipy.optimize import minimize

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, listing
from bayessem.kernels.calls import SIGNATURE
from bayessem.kernels.parts import Part
from bayessem.sampling.orientation import Orientation
from bayessem.spec.description.reflections import sign_changes
from bayessem.spec.description.table import Table
from bayessem.spec.specification import Specification
from bayessem.spec.variables import Batch, batches_of

_CONSTRAINTS = {"inequalities", "orientation"}  # the sampler imposes these Potentials itself, and more smoothly
_PROBES = 16


class GraphDensity:
    """The graph of `extended`, which a user built on `to_pymc()`, or else that of `to_pymc()` itself."""

    def __init__(self, spec: Specification, to_pymc: Callable[[bool], pm.Model], extended: Any = None) -> None:
        self._spec, batches = spec, batches_of(spec)
        plain = to_pymc(extended is not None and _has_scores(extended, spec.table))
        model = plain if extended is None else extended
        self._names, model = [variable.name for variable in model.unobserved_RVs], freeze_dims_and_data(model)
        _refuse_unfit(model, plain, batches, spec.table)
        self._plain, self.sampled = set(plain.named_vars), [variable.name for variable in model.free_RVs]
        with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
            initial_point = model.initial_point(0)
        for variable in model.free_RVs:  # PyMC copies no model that has initial values
            model.set_initval(variable, None)
        self._model = model = remove_value_transforms(model, [model[batch.name] for batch in batches])
        self._prior_quantities, self._auxiliary = pt.vector(), pt.vector()  # the inputs of every compiled function
        self._values: dict[Any, Any] = {}  # each of PyMC's value variables, in terms of those
        jacobian = self._map_parameters(batches)
        self._start, self._is_plain = self._map_others(initial_point)
        potentials = [potential for potential in model.potentials if potential.name not in _CONSTRAINTS & self._plain]
        (log_density,) = self._substituted([model.logp([*model.basic_RVs, *potentials])])
        log_density = log_density + jacobian
        gradients = pt.grad(log_density, [self._prior_quantities, self._auxiliary], disconnected_inputs="ignore")
        self._function = self._compiled([log_density, *gradients])
        self._kernel = _kernel_of(self._function.vm.jit_fn)

    def _map_parameters(self, batches: list[Batch]) -> Any:
        """Express the priors' variables in the sampler's quantities. Return the log Jacobian."""
        model, independent, jacobian = self._model, self._spec.table.independent, pt.constant(0.0)
        for batch in batches:
            value, term = _value_of(batch, self._prior_quantities[[independent.index(row) for row in batch.rows]])
            self._values[model.rvs_to_values[model[batch.name]]], jacobian = value, jacobian + term
        return jacobian

    def _map_others(self, initial_point: Mapping[str, Floats]) -> tuple[Floats, NDArray[np.bool_]]:
        """Express the other variables in auxiliary coordinates. Return their start, and which the user did not add."""
        model, first = self._model, 0
        starts, is_plain = [np.zeros(0)], [np.zeros(0, dtype=bool)]
        for variable in [variable for variable in model.value_vars if variable not in self._values]:
            start = initial_point[variable.name]
            self._values[variable] = self._auxiliary[first : first + start.size].reshape(start.shape)
            first += start.size
            starts.append(start.ravel())
            is_plain.append(np.full(start.size, model.values_to_rvs[variable].name in self._plain))
        return np.concatenate(starts), np.concatenate(is_plain)

    def _substituted(self, outputs: list[Any]) -> list[Any]:
        replacements = {variable: variable.type.filter_variable(value) for variable, value in self._values.items()}
        return graph_replace(outputs, replacements, strict=False)

    def _compiled(self, outputs: list[Any], mode: str = "NUMBA") -> Any:
        with pytensor.config.change_flags(cxx=""):
            return pm.compile([self._prior_quantities, self._auxiliary], outputs, mode=mode, on_unused_input="ignore")

    def _quantities(self, values: Any) -> list[Any]:
        quantities = self._spec.prior_quantities(values)
        return [quantities[row] for row in self._spec.table.independent]

    def oriented(self, orientation: Orientation) -> Orientation:
        """Turn each factor round whose loadings a user's Potential wants the other way, as a prior on them would."""
        model, values, sides = self._model, np.array(orientation.start), orientation.sides
        added = [potential.sum() for potential in model.potentials if potential.name not in self._plain]
        if not (sides and added):
            return orientation
        terms = self._substituted(model.replace_rvs_by_values(added))
        on_parameters = [term for term in terms if self._auxiliary not in ancestors([term])]
        function = self._compiled(on_parameters, "FAST_COMPILE")

        def log_density(turned: list[int]) -> float:
            signs = np.where(np.isin(range(len(values)), turned), -1, 1)
            return float(sum(function(self._quantities(signs * values), self._start)))

        for rows, loadings in sign_changes(self._spec.table, self._spec.symmetries):
            if min(log_density(loadings), log_density(rows)) > log_density([]) + 1e-6:
                values[rows] *= -1
                sides = [{row: -weight if row in rows else weight for row, weight in side.items()} for side in sides]
        return Orientation(values.tolist(), sides)

    def parts(self, near: Floats) -> list[Part]:
        """Centre and scale the auxiliary coordinates, given these parameters.

        The user's own variables stay at PyMC's starting point, as a joint mode with the scores may be degenerate.
        """
        quantities, centre = np.array(self._quantities(near), dtype=float), self._start.copy()
        rng = np.random.default_rng(0)

        def descent(latent: Floats) -> tuple[float, Floats]:
            centre[self._is_plain] = latent
            value, _, gradient = self._function(quantities, centre)
            return -float(value), -gradient[self._is_plain]

        if self._is_plain.any():
            centre[self._is_plain] = minimize(descent, centre[self._is_plain], jac=True, method="L-BFGS-B").x
        scales = np.full(len(centre), 0.01)
        for _ in range(2):
            gradients = []
            for z in rng.normal(size=(_PROBES, len(centre))):
                _, _, by_auxiliary = self._function(quantities, centre + scales * z)
                gradients.append(by_auxiliary)
            curvatures = np.nan_to_num(np.std(gradients, axis=0)) / scales
            scales = 1 / np.sqrt(np.where(curvatures > 0, curvatures, 1.0))
        self._centre, self._scales = centre, scales
        sizes, data = np.empty(0, dtype=np.int32), np.append(centre, scales)
        return [
            Part(self._kernel, lambda values, _: self._quantities(values), sizes, data, len(centre), is_pymc_graph=True)
        ]

    @cached_property
    def _others(self) -> tuple[list[Any], Any]:
        model = self._model
        named = [model[name] for name in self._names if name not in self._plain or "scores" in name]
        return named, named and self._compiled(self._substituted(model.replace_rvs_by_values(named)))

    def other_variables(self, values: Floats, auxiliary: Floats) -> dict[str, xr.DataArray]:
        """Return what the user added, with the attribute `added`, and the scores. `auxiliary` is (chain, draw, ...)."""
        model, (named, function) = self._model, self._others
        if not named:
            return {}
        quantities = np.reshape(self._quantities(values), (-1, values[0].size)).T.copy()
        others = self._centre + self._scales * auxiliary.reshape(len(quantities), -1)
        by_variable, variables = zip(*map(function, quantities, others), strict=True), {}
        for variable, draws in zip(named, map(np.array, by_variable), strict=True):
            given = model.named_vars_to_dims.get(variable.name) or [None] * (draws.ndim - 1)
            dims = [dim or f"{variable.name}_dim_{axis}" for axis, dim in enumerate(given)]
            coords = {
                dim: list(model.coords.get(dim) or range(n)) for dim, n in zip(dims, draws.shape[1:], strict=True)
            }
            shaped = draws.reshape(*values.shape[1:], *draws.shape[1:]).astype(float)
            attributes = {"added": int(variable.name not in self._plain)}
            variables[variable.name] = xr.DataArray(shaped, coords, ["chain", "draw", *dims], attrs=attributes)
        return variables


def _has_scores(model: Any, table: Table) -> bool:
    """Whether it was built with `latent_scores=True`. A user's own variable may be called `scores` too."""
    if not isinstance(model, pm.Model):
        raise BayesSEMError(f"pymc_model must be a PyMC model that was built on to_pymc(), not {type(model).__name__}.")
    latents = {node.name for node in table.latents}
    return any("latent" in dim and latents.intersection(labels or ()) for dim, labels in model.coords.items())


def _refuse_unfit(model: pm.Model, plain: pm.Model, batches: list[Batch], table: Table) -> None:
    free = {variable.name for variable in model.free_RVs}
    lacking = [
        batch.name
        for batch in batches
        if batch.name not in free or model.coords.get(batch.dimension) != plain.coords[batch.dimension]
    ]
    if lacking:
        raise BayesSEMError(
            f"pymc_model lacks this model's free {listing(lacking)}. Build on its own to_pymc() and keep its "
            "variables. To change a prior, use priors= or add a Potential."
        )
    ours, theirs = _data_in(plain), _data_in(model)
    if not all(np.array_equal(data, theirs.get(name, data)) for name, data in ours.items()):
        raise BayesSEMError("pymc_model holds other data than this model. Build on this model's own to_pymc().")
    added = {variable.name for variable in model.unobserved_RVs}.difference(plain.named_vars)
    if taken := sorted(added & {*table.rows_by_name, *table.definitions}):
        raise BayesSEMError(f"The model's text already uses the name {listing(taken)}. Rename it in pymc_model.")
    if discrete := [variable.name for variable in model.discrete_value_vars]:
        raise BayesSEMError(f"NUTS cannot sample the discrete {listing(discrete)}. Sum it out, or use pm.sample().")


def _data_in(model: pm.Model) -> dict[str, Any]:
    return {node.name: getattr(model.rvs_to_values[node], "data", 0) for node in model.observed_RVs}


def _value_of(batch: Batch, quantities: Any) -> tuple[Any, Any]:
    """Return a random variable's value, given what its priors are on, and the log Jacobian between the two."""
    if batch.form != "factor" or batch.members is None:
        return (quantities + 1) / 2 if batch.form == "stretched" else quantities, 0.0
    size, (i, j) = len(batch.members.nodes), np.array(list(batch.members.cells)).T
    lower = pt.zeros((size, size))[i, j].set(quantities)
    factor = pt.linalg.cholesky(lower + lower.T + pt.eye(size))
    return factor, -pt.log(pt.diagonal(factor)) @ np.arange(size - 1.0, -1, -1)


def _kernel_of(function: Any) -> Any:
    """A single C function, as numba would optimize the whole graph again for each layer around it."""

    @numba.cfunc(SIGNATURE, error_model="numpy")
    def kernel(
        moments: Any,
        parameters: int,
        gradient: Any,
        _gradient_length: int,
        _sizes: Any,
        _sizes_length: int,
        data: Any,
        _data_length: int,
        u: Any,
        auxiliary: int,
        by_u: Any,
        _by_u_length: int,
    ) -> float:
        """The data are the auxiliary coordinates' centres, and then their scales."""
        quantities, others = np.empty(parameters), np.empty(auxiliary)
        for j in range(parameters):
            quantities[j] = moments[j]
        for j in range(auxiliary):
            others[j] = data[j] + data[auxiliary + j] * u[j]
        try:
            value, by_quantities, by_others = function(quantities, others)
        except Exception:  # such as a matrix that is not positive definite
            return np.nan
        for j in range(parameters):
            gradient[j] += by_quantities[j]
        for j in range(auxiliary):
            by_u[j] = by_others[j] * data[auxiliary + j]
        return value.item()

    return kernel
