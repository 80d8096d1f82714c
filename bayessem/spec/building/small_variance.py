"""The cross-loadings and residual covariances that a text omits, freed under tight priors.

See Muthén and Asparouhov (2012), "Bayesian structural equation modeling".
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product

from bayessem.common.errors import BayesSEMError, counted
from bayessem.spec.description.distributions import Prior
from bayessem.spec.description.options import Options
from bayessem.spec.description.paths import reached
from bayessem.spec.description.table import Block, Kind, Parameter, Table

OPTION_KINDS: dict[Kind, str] = {"loadings": "loadings", "covariances": "residual.covariances"}
_NOUNS: dict[Kind, str] = {"loadings": "cross-loading", "covariances": "residual covariance"}


def omitted_rows(
    rows: Sequence[Parameter], number: int, block: Block, kinds: Collection[str], apart: Collection[str]
) -> Iterator[Parameter]:
    """Yield the rows that a block's `rows` omit, among its observed indicators and their factors.

    The variables that are `apart` have no normal residual.
    """
    loadings = [row for row in rows if row.op == "=~" and row.rhs in block.observed]
    factors, indicators = dict.fromkeys(row.lhs for row in loadings), dict.fromkeys(row.rhs for row in loadings)
    linked = {frozenset((row.lhs, row.rhs)) for row in rows}
    if "loadings" in kinds:
        parents = defaultdict(list)
        for row in rows:
            if row.is_path:
                parents[row.target.name].append(row.rhs if row.by_value else row.source.name)
        causes = {factor: reached(factor, parents) for factor in factors}  # a loading on one would close a loop
        for factor, name in product(factors, indicators):
            if {factor, name} not in linked and name not in causes[factor]:
                yield Parameter(factor, "=~", name, "loadings", number, block.suffix, start=0.0, small=True)
    if "residual.covariances" in kinds:
        exact = {row.lhs for row in rows if row.kind == "variances" and row.fixed == 0}.union(apart)
        for first, second in combinations((name for name in indicators if name not in exact), 2):
            if {first, second} not in linked:
                yield Parameter(first, "~~", second, "covariances", number, block.suffix, small=True)


def settled(rows: Sequence[Parameter], ties: Sequence[Sequence[int]]) -> list[Parameter]:
    """Return the rows, where one that is fixed, or tied to a written one, no longer counts as small."""
    written = {row for tie in ties if not all(rows[member].small for member in tie) for row in tie}
    return [
        replace(row, small=False) if row.small and (number in written or row.fixed is not None) else row
        for number, row in enumerate(rows)
    ]


def small_prior(kind: Kind, sd: float, unit: float) -> Prior:
    """Return a prior around zero with this SD in standardized units. A covariance's is on its correlation."""
    shape = (sd**-2 - 1) / 2
    return Prior("normal", (0.0, sd * unit)) if kind == "loadings" else Prior("beta", (shape, shape))


def small_variance_notes(table: Table, options: Options) -> list[str]:
    """Say what rests on these priors, and refuse an option that adds nothing."""
    kinds = [table.parameters[row].kind for row in table.small_rows if row in table.copies]
    if options.small_variance and not kinds:
        raise BayesSEMError(
            "small_variance finds nothing omitted. Cross-loadings need two factors with different observed "
            "indicators, and residual covariances two such indicators. Leave it out."
        )
    parts = [
        f"{counted(kinds.count(kind), noun)} (standardized SD {options.small_variance[OPTION_KINDS[kind]]:g})"
        for kind, noun in _NOUNS.items()
        if kind in kinds
    ]
    note = (
        f"Small-variance priors hold {' and '.join(parts)} near zero. These estimates rest on the prior, "
        "which can also hide misfit: compare with other SDs."
    )
    return [note] if parts else []
