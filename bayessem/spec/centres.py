"""Where each variable's mean lies, so that priors on intercepts follow the data's origin.

An intercept is a mean minus what the predictors contribute to it. Its default prior is on that mean, with the
predictors at their centres. A plain normal would be wildly wrong for a predictor such as the year of birth.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayessem.spec.moments import propagate, reduced_form
from bayessem.spec.reflections import reflections
from bayessem.spec.table import Node, Table
from bayessem.spec.units import Scales

DOUBTFUL_WEIGHT = 1e-3


@dataclass(frozen=True, slots=True)
class Centre:
    """A variable's mean is near `value`, plus `sign` times the mean of `reference`, give or take `spread`."""

    value: float
    spread: float
    reference: Node | None = None
    sign: int = 1


def centres_of(table: Table, scales: Scales, units: Mapping[Node, float]) -> dict[Node, Centre]:
    """Return the centre of each covariate, and of each variable whose intercept can vary."""
    centres = {}
    for number, block in enumerate(table.blocks):
        for name in (*block.observed, *block.covariates):
            node, within = Node(number, name), Node(number - 1, name)
            if table.intercept_rows.get(node) not in table.constants:
                split = block.level == 2 and within in table.intercept_rows
                reference = within if split else _counterpart(table, node) if name in table.categories else None
                mean = 0.0 if name in table.categories else scales.means.get(name, 0.0)
                if block.level == 1 and Node(number + 1, name) in table.intercept_rows:
                    mean = 0.0
                centres[node] = Centre(mean, units[node], reference, -1 if split else 1)
    return centres | _latent_centres(table, scales, units) if table.has_means else {}


def _counterpart(table: Table, node: Node) -> Node | None:
    """Return the variable with a fixed origin from which this one's mean is a difference."""
    first_group = Node(node.block % 2 if table.has_levels else 0, node.name)
    indicators = {path.target for _, path in table.paths_from[node]}
    twins = {table.parameters[row].target for own in indicators for row in table.equal_to(table.intercept_rows[own])}
    occasions = [
        path.source for twin in sorted(twins - indicators) for _, path in table.paths_to[twin] if path.op == "=~"
    ]
    return next((n for n in (first_group, *occasions) if table.intercept_rows.get(n) in table.constants), None)


def _latent_centres(table: Table, scales: Scales, units: Mapping[Node, float]) -> dict[Node, Centre]:
    """Solve the mean equations by least squares, with a guess for each free path."""
    wanted = [node for node in table.latents if table.intercept_rows[node] not in table.constants]
    if not wanted:
        return {}
    nodes = [node for node in table.intercept_rows if node.name not in table.categories]
    equation, column = ({node: place for place, node in enumerate(members)} for members in (nodes, list(units)))
    guesses = table.complete({row: _guess(table, row, units) for row in table.independent})
    summed = {row for lead, rule in table.rules.items() if rule.constant for row in (lead, *rule.terms)}
    system, slack = np.zeros((2, len(nodes), len(units)))
    system[range(len(nodes)), [column[node] for node in nodes]] = 1
    for row, path in table.paths:
        if path.target in equation:
            system[equation[path.target], column[path.source]] -= guesses[row]
            if row not in table.constants and not summed.intersection(table.forms[row].terms):
                slack[equation[path.target], column[path.source]] = units[path.target] / units[path.source]
    forms = [table.forms[table.intercept_rows[node]] for node in nodes]
    free = sorted({row for form in forms for row in form.terms})
    size = np.array([units[node] for node in nodes])
    weights = np.where(slack.any(axis=1), DOUBTFUL_WEIGHT, 1.0) / size
    absorbed = weights[:, None] * np.array([[float(form.terms.get(row, 0)) for row in free] for form in forms])
    basis = np.linalg.qr(absorbed)[0]
    remainder = (np.eye(len(nodes)) - basis @ basis.T) * weights

    within_part = {
        node for node in units if table.blocks[node.block].level == 1 and Node(node.block + 1, node.name) in units
    }
    hidden = {*table.latents, *within_part}
    means = np.array(
        [0.0 if node in hidden or node.name in table.categories else scales.means.get(node.name, 0.0) for node in units]
    )
    latent, latent_units = [column[node] for node in table.latents], np.array([units[node] for node in table.latents])
    left, values, right = np.linalg.svd(remainder @ system[:, latent] * latent_units, full_matrices=False)
    kept = values > 1e-11
    solver = latent_units[:, None] * (right[kept].T / values[kept]) @ left[:, kept].T @ remainder
    means[latent] = solver @ (np.array([float(form.constant) for form in forms]) - system @ means)
    spreads = dict(zip(table.latents, np.abs(solver) @ (slack @ np.abs(means)), strict=True))

    reflecting = {node for reflection in reflections(table) for node in reflection}
    centres = {}
    for node in wanted:
        reference = _counterpart(table, node)
        value = float(means[column[node]] - (means[column[reference]] if reference else 0.0))
        spread = units[node] + float(spreads[node])
        if node in reflecting or abs(value) < 1e-6 * spread:  # the prior must not favour one sign of the factor
            value, spread = 0.0, spread + abs(value)
        centres[node] = Centre(value, spread, reference)
    return centres


def _guess(table: Table, row: int, units: Mapping[Node, float]) -> float:
    parameter = table.parameters[row]
    return units[parameter.target] / units[parameter.source] if parameter.kind == "loadings" else 0.0


def origin_shifts(table: Table, centres: Mapping[Node, Centre], value_of: Callable[[int], Any]) -> dict[int, Any]:
    """Return what to subtract from each intercept and threshold to get the quantity that is near its centre.

    The shifts depend on the paths alone. Those that are always zero are left out.
    """
    if not table.has_means:
        return {}
    parents: dict[Node, dict[Node, Any]] = {node: {} for node in (*table.intercept_rows, *centres)}
    for row, path in table.paths:
        parents[path.target][path.source] = value_of(row) + parents[path.target].get(path.source, 0)
    references = {node: {c.reference: c.sign} if c.reference else {} for node, c in centres.items()}
    own = {
        node: centres[node].value if node in centres else table.constants[table.intercept_rows[node]]
        for node in parents
    }
    means = propagate(reduced_form(parents | references), {n: {None: v} if v else {} for n, v in own.items()})

    def total(weights: Mapping[Node, Any], sign: int) -> list[Any]:
        return [sign * weight * means[node][None] for node, weight in weights.items() if means[node]]

    terms = {
        row: total(references[node], 1) + total(parents[node], -1)
        for node, row in table.intercept_rows.items()
        if node in centres
    }
    terms |= {row: total({node: 1}, 1) for node, rows in table.threshold_rows.items() for row in rows}
    return {row: sum(parts[1:], parts[0]) for row, parts in terms.items() if parts}
