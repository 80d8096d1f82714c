"""The blocks of a text whose clusters are crossed: the rows, and then one for each classification."""

from collections.abc import Sequence

from bayessem.common.errors import BayesSEMError, listing
from bayessem.spec.building.lags import with_covariate_models
from bayessem.spec.building.random_effects import Level, with_random_intercepts
from bayessem.spec.building.roles import observed_variables
from bayessem.spec.description.options import Options
from bayessem.spec.description.table import Table
from bayessem.syntax.levels import innermost_first, is_declaration, named_by, random_effect_of
from bayessem.syntax.statements import Relation


def crossed_levels(relations: Sequence[Relation], headings: Sequence[str], options: Options) -> list[Level]:
    """Return the relations of one group's rows, and then those of each classification."""
    in_order = _in_order(innermost_first(headings), options.crossed)
    rows, *classifications = (tuple(r for r in relations if r.level == heading) for heading in in_order)
    rows = with_covariate_models(rows, options)
    _refuse_unsupported(rows, classifications)
    classifications = _where_named(classifications)
    if options.defaults == "sem":
        classifications = [
            with_random_intercepts([rows, block], are_persons=not place)[1]
            for place, block in enumerate(classifications)
        ]
    return [rows, *classifications]


def _in_order(headings: Sequence[str], columns: Sequence[str]) -> list[str]:
    """A classification's block bears the name of its column, or else its number in cluster=, counted from 2."""
    if set(headings[1:]) == set(columns):
        return [headings[0], *columns]
    if list(headings) == [str(number) for number in range(1, len(columns) + 2)]:
        return list(headings)
    needed = listing(f"'level: {heading}'" for heading in ("1", *columns))
    found = listing(f"'level: {heading}'" for heading in headings)
    raise BayesSEMError(f"With crossed=True the text needs the blocks {needed}. It has {found or 'none'}.")


def _refuse_unsupported(rows: Level, classifications: Sequence[Level]) -> None:
    in_rows, earlier = observed_variables(rows), set[str]()
    for block in classifications:
        for effect in filter(None, map(random_effect_of, block)):
            raise effect.span.error(
                "rv() belongs at level 1, as a crossed classification has no clusters above it to vary between."
            )
        variables = observed_variables(block)
        for name in sorted(earlier.intersection(variables).difference(in_rows)):
            raise variables[name].span.error(
                f"'{name}' is in the blocks of two classifications, and not at level 1. If it describes the clusters "
                f"of one, keep it in that block alone. If it varies within both, add '{name} ~~ {name}' at level 1."
            )
        earlier.update(variables)


def refuse_unsupported_series(table: Table) -> None:
    """The first classification's clusters have the series. The others may move the means of normal variables."""
    if not (table.is_crossed and table.is_dynamic):
        return
    persons = table.blocks[1].unit.name
    for name, outcome in table.outcomes.items():
        raise BayesSEMError(
            f"'{name}' is {outcome.traits.title}, and in series with crossed clusters every outcome must be normal. "
            f"Keep only cluster='{persons}', and give each occasion a fixed effect, or treat '{name}' as a number."
        )
    for _, parameter in (*table.slopes, *table.random_variances):
        is_of_mean = parameter.slope and parameter.source.name in table.blocks[parameter.block].covariates
        units = (table.blocks[part.block].unit.name for part in table.rv_parts(parameter))
        for other in (unit for unit in units if unit != persons and not is_of_mean):
            raise parameter.error(
                f"this would make the dynamics differ by '{other}' within a series, which would then have no "
                f"stationary start. Name the effect at level {persons} alone. A covariate's slope may differ by "
                f"'{other}' if only its outcome's residual is lagged, as in lag(residual(y))."
            )


def _where_named(classifications: Sequence[Level]) -> list[Level]:
    """A random slope or variance varies between the clusters whose blocks name it. If none does, the first has it."""
    named = [{v.name for r in block if not is_declaration(r) for v in named_by(r)} for block in classifications]
    elsewhere = set[str]().union(*named[1:]) - named[0]
    first = tuple(r for r in classifications[0] if not (is_declaration(r) and r.lhs.name in elsewhere))
    return [first, *classifications[1:]]
