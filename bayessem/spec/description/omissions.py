"""What a model leaves out or holds equal, and the table that would result from freeing each."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from bayessem.spec.description.linear import Linear
from bayessem.spec.description.paths import descendants_of, through_observed_values
from bayessem.spec.description.table import Node, Parameter, Table
from bayessem.syntax.composites import is_auxiliary


def absent_paths(table: Table) -> list[Parameter]:
    """Return the loadings, regressions and covariances that are zero.

    None closes a new feedback loop, changes what a composite is, or sets one exploratory factor apart.
    A product can only be a predictor.
    """
    present = {
        stem + p.suffix for row, p in enumerate(table.parameters) if table.constants.get(row) != 0 for stem in p.stems
    }
    arrows = {(path.source, path.target) for _, path in (*table.paths, *table.slopes)}
    descendants = descendants_of(through_observed_values(table))
    sums = {path.target for _, path in table.paths if path.composite}

    def may_be_added(p: Parameter) -> bool:
        if p.name in present or not table.exploratory.isdisjoint((p.source, p.target)):
            return False
        if is_auxiliary(p.lhs) or is_auxiliary(p.rhs) or p.target in sums:
            return False
        modelled = [p.lhs] if p.op == "~" else [p.lhs, p.rhs]
        if not table.products.keys().isdisjoint(modelled) or p.lhs in table.products.get(p.rhs, ()):
            return False
        if not p.is_path:
            return True
        closes_loop = replace(p, by_value=False).source in descendants[p.target]
        return (p.source, p.target) not in arrows and not closes_loop

    return [p for number in range(len(table.blocks)) for p in _conceivable(table, number) if may_be_added(p)]


def _conceivable(table: Table, number: int) -> Iterator[Parameter]:
    block, paths = table.blocks[number], [path for _, path in table.paths if path.block == number]
    indicators = {path.rhs for path in paths if path.op == "=~"}
    regressed = {name for path in paths if path.op == "~" for name in (path.lhs, path.rhs)}
    predictors = [name for name in (*block.covariates, *block.modelled_covariates) if name not in table.observed_values]
    measured = [name for name in block.observed if name in indicators]
    structural = [*block.latents, *(n for n in block.observed if n not in indicators and n not in predictors)]
    outcomes = [
        name for name in (*structural, *measured) if table.paths_to[Node(number, name)] or name not in regressed
    ]
    explained = {path.lhs for path in paths if path.op == "~"}
    by_value = [name for copy, name in table.observed_values.items() if copy in block.covariates]
    for factor in block.latents:
        yield from (Parameter(factor, "=~", name, "loadings", number, block.suffix) for name in measured)
    for outcome in outcomes:
        sources = [*predictors, *(structural if outcome in explained and outcome not in measured else ())]
        sources += [name for name in by_value if name not in sources]
        for source in sources:
            if source != outcome:
                yield Parameter(outcome, "~", source, "regressions", number, block.suffix, by_value=source in by_value)
    for names in (measured, structural):
        varying = [name for name in names if table.constants.get(table.variance_rows[Node(number, name)]) != 0]
        yield from (Parameter(a, "~~", b, "covariances", number, block.suffix) for a, b in combinations(varying, 2))


def held_rows(table: Table) -> dict[int, str]:
    """Return the parameters that equal another, and the paths fixed away from zero, each with its kind.

    Of two equal parameters only the later counts, as freeing either is the same. So too for two groups' markers.
    """
    ties = [rows for rows in table.copies.values() if len(rows) > 1]
    held = {row: "equality" for rows in ties for row in (rows if len(rows) > 2 else rows[1:])}
    first = {(p.stem, p.fixed) for _, p in table.paths if table.group_of(p.block) == 0}
    for row, path in ((r, p) for r, p in table.paths if r in table.constants and not is_auxiliary(p.rhs)):
        if table.blocks[0].population is None or (path.stem, path.fixed) not in first:
            held[row] = "fixed value"
        elif table.group_of(path.block) > 0:
            held[row] = "equality"
    return {row: kind for row, kind in held.items() if not table.is_rotated(row)}


def released(table: Table, row: int) -> Table:
    """Return the table in which this parameter is neither fixed nor equal to others."""
    rules = {other: rule for other, rule in table.rules.items() if other != row}
    if row in table.copies:
        successor = table.copies[row][1]
        rules = {
            other: rule.substitute({row: Linear.of(successor)}) for other, rule in rules.items() if other != successor
        }
    parameters = (replace(p, fixed=None) if other == row else p for other, p in enumerate(table.parameters))
    return replace(table, parameters=tuple(parameters), rules=rules)
