"""A block's covariance matrix as L Psi L' + diag(theta), and its data laid out for `factor_kernel.py`.

An indicator has only latent causes, no effects and no residual covariance, and its equation gives its row of L. Any
other outcome is a factor itself, with the loading 1, and passes a little of its residual variance from Psi to theta.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bayessem.common.arrays import Floats
from bayessem.data.sample import Root
from bayessem.kernels.calls import address_of
from bayessem.kernels.parts import Part, by_column, lower_triangle, part_of
from bayessem.likelihoods.layout import Layout
from bayessem.likelihoods.lines import CASES
from bayessem.likelihoods.normal.factor_kernel import MISSING, Header, normal_factors
from bayessem.spec.description.table import Node
from bayessem.spec.traversal.moments import Implied, covariances

LEAST_GAIN = 20_000  # in operations; less would not repay the compiling of another kernel
PASSED_SHARE = 0.01  # so small that Psi stays positive definite


@dataclass(frozen=True, slots=True)
class FactorStructure:
    layout: Layout
    factors: list[str]
    is_loading: NDArray[np.bool_]  # (factor, outcome)
    indicators: frozenset[str]

    def moments(self, _: Sequence[Any], implied: Sequence[Implied]) -> list[Any]:
        names, block = self.layout.names, implied[self.layout.numbers[0]]
        among_factors = {name: equation for name, equation in block.form.items() if name not in self.indicators}
        cov = covariances(among_factors, block.residuals)
        variances = {name: block.residuals[name][name] for name in names}
        for name in names:
            if name not in self.indicators:
                variances[name] = PASSED_SHARE * variances[name]
                cov[name][name] = cov[name][name] - variances[name]
        loadings = [
            block.form[names[j]].parents[self.factors[k]] if names[j] in self.indicators else 1.0
            for k, j in np.argwhere(self.is_loading)
        ]
        factor_cov = lower_triangle([[cov[one].get(other, 0.0) for other in self.factors] for one in self.factors])
        return [*by_column(block.mean_rows(names, self.layout.covariates)), *variances.values(), *loadings, *factor_cov]


def by_factors(layout: Layout, roots: Sequence[Root], dense: Part) -> Part | None:
    """Return the same likelihood as `dense`, which is for the kernel `normal`, if the factors make it much cheaper."""
    structure = factor_structure(layout)
    if structure is None:
        return None
    # The recorded covariance matrix takes an instruction, of 12 operations, for each loading and every other outcome.
    dense_cost = dense.cost + 12 * int(structure.is_loading.sum()) * len(layout.names) // 2
    if dense_cost < LEAST_GAIN:
        return None
    part = factor_part(structure, roots, dense)
    return part if part.cost < 0.75 * dense_cost - LEAST_GAIN else None


def factor_structure(layout: Layout) -> FactorStructure | None:
    """Return None if there is no factor, or a variance that the kernel divides by may be fixed at zero."""
    table, (number,), (block,) = layout.table, layout.numbers, layout.blocks
    variables = {*block.observed, *block.latents}
    causes: dict[str, set[str]] = {name: set() for name in block.observed}
    entangled = set()
    for row, parameter in enumerate(table.parameters):
        if parameter.block != number:
            continue
        source, target = parameter.source.name, parameter.target.name
        if table.constants.get(row) == 0 or source not in variables:
            continue
        if parameter.is_path and source in causes:
            entangled |= {source, target}
        elif parameter.is_path and target in causes:
            causes[target].add(source)
        elif parameter.kind == "covariances":
            entangled |= {source, target}
    indicators = frozenset(causes.keys() - entangled)
    loaded = {name: causes[name] if name in indicators else {name} for name in layout.names}
    in_use = set().union(*loaded.values())
    factors = [name for name in (*block.latents, *block.observed) if name in in_use]
    variance_rows = [table.variance_rows.get(Node(number, name)) for name in (*factors, *layout.names)]
    if not factors or any(row is None or table.constants.get(row) == 0 for row in variance_rows):
        return None
    is_loading = np.array([[factor in loaded[name] for name in layout.names] for factor in factors])
    return FactorStructure(layout, factors, is_loading, indicators)


def factor_part(structure: FactorStructure, roots: Sequence[Root], dense: Part) -> Part:
    is_loading, design_columns = structure.is_loading, 1 + len(structure.layout.covariates)
    factor_of, outcome_of = np.nonzero(is_loading)
    loading_at = is_loading.cumsum().reshape(is_loading.shape) - 1
    one, other = np.tril_indices(len(is_loading))  # the factors of each cell
    is_pair = is_loading[one] & is_loading[other]
    cell_of, outcome_of_pair = np.nonzero(is_pair)
    batches, has_own_patterns = _batches(roots, design_columns)
    header = Header(is_loading.shape[1], design_columns, len(is_loading), len(factor_of), len(cell_of), len(batches))
    sizes: list[ArrayLike] = [header, 0, is_loading.sum(axis=1).cumsum(), outcome_of]
    sizes += [0, is_pair.sum(axis=1).cumsum(), outcome_of_pair, factor_of]
    sizes += [loading_at[one][is_pair], loading_at[other][is_pair], has_own_patterns, dense.sizes]
    counts = np.array([count for _, count, _ in roots])
    observed_counts = counts @ ~np.array([missing for missing, _, _ in roots])
    data = [address_of(dense.kernel), counts.sum(), observed_counts, batches, dense.data]
    part = part_of(normal_factors, structure.moments, sizes, data)
    return replace(part, cost=_cost(header, int(has_own_patterns.sum())))


def _batches(roots: Sequence[Root], design_columns: int) -> tuple[Floats, NDArray[np.bool_]]:
    """Return the (batch, column, row) data, and which batches have patterns of their own.

    A pattern with many rows fills whole batches, and the others share theirs.
    """
    tall = [root for root in roots if len(root.root) > CASES]
    short = [root for root in roots if len(root.root) <= CASES]
    batches, has_own_patterns = [], []
    for together in [*([root] for root in tall), *([short] if short else [])]:
        heights = np.array([len(root) for _, _, root in together])
        rows = np.vstack([root for _, _, root in together])
        cases = np.zeros(len(rows))
        cases[heights.cumsum() - heights] = [count for _, count, _ in together]
        rows = np.pad(np.column_stack([cases, rows]), [(0, -len(rows) % CASES), (0, 0)])
        heights[-1] += len(rows) - heights.sum()
        rows[:, 1 + design_columns :][np.repeat([missing for missing, _, _ in together], heights, axis=0)] = MISSING
        batches.append(rows.reshape(-1, CASES, rows.shape[1]).mT)
        has_own_patterns += [True] + [together is short] * (len(batches[-1]) - 1)
    return np.concatenate(batches), np.array(has_own_patterns)


def _cost(header: Header, own_patterns: int) -> int:
    p, m = header.outcomes, header.factors
    of_batch = 20 * p + 8 * p * header.design + 12 * header.loadings + 6 * m * m
    of_patterns = 8 * header.pairs + 2 * m**3 + 15 * m * m + 60 * m
    return 3000 + 80 * p + 20 * header.pairs + header.batches * of_batch + own_patterns * of_patterns
