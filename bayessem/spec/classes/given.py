"""The model of the clusters that are in given classes.

Once its class is given, a class variable is a nominal outcome of the clusters, whose linear predictors are its log
odds. So it may have any predictor that an outcome may: incomplete, latent, or a cluster's part of a variable.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from bayessem.spec.description.classes.network import ClassNetwork
from bayessem.spec.description.classes.variables import above_name, indicator_name
from bayessem.spec.description.families import Outcome
from bayessem.spec.description.linear import Linear
from bayessem.spec.description.table import Block, Parameter, Table

_CONSTANT = "(1)"  # a covariate, as the parents' classes add several intercepts

type Row = tuple[int | None, int, Parameter]  # its place in the whole table, the row that has its value, and itself


def network_of_clusters(table: Table, position: int) -> ClassNetwork:
    """Return the part of a group's network that classifies its clusters."""
    return table.class_networks[position].with_ancestors([variable.name for variable in table.classes_of_clusters])


def _as_outcomes(table: Table) -> dict[str, Outcome]:
    outcomes = {}
    for variable in (variable for variable in table.classes_of_clusters if variable.count > 1):
        predictors = tuple(indicator_name(((variable.name, k),)) for k in range(variable.count - 1))
        outcomes[variable.name] = Outcome("nominal", predictors, levels=tuple(range(variable.count)))
    return outcomes


def columns_given(table: Table, classes: Mapping[str, int]) -> dict[str, float]:
    """Return the data that `table_given` needs beside the sample's, which are the same in every row."""
    columns = {_CONSTANT: 1.0}
    for name, outcome in _as_outcomes(table).items():
        columns |= {predictor: float(k == classes[name]) for k, predictor in enumerate(outcome.predictors)}
    return columns


def table_given(table: Table, classes: Mapping[str, int]) -> tuple[Table, list[int]]:
    """Return the model as it is in these classes of all the clusters' variables, and its rows in `table`."""
    variables = tuple(
        replace(variable, parents=tuple(name for name in variable.parents if name not in classes))
        for variable in table.class_variables
        if variable.name not in classes
    )
    count = max((variable.count for variable in variables), default=0)
    numbers = [number for number, block in enumerate(table.blocks) if (block.latent_class or 1) <= max(count, 1)]
    all_rows = [*_within_classes(table, classes), *_of_outcomes(table, classes), *_of_cases_classes(table, classes)]
    places: dict[int | None, int] = {}
    sources, parameters, rules = list[int](), list[Parameter](), {}
    for row, source, parameter in (each for each in all_rows if each[-1].block in numbers):
        first = None if row is None else places.get(table.in_all_classes[row][0])
        if first is not None and source not in table.constants and table.forms[source] == table.forms[sources[first]]:
            rules[len(sources)] = Linear.of(first)
        places[row] = len(sources)
        sources.append(source)
        parameters.append(replace(parameter, block=numbers.index(parameter.block), fixed=table.constants.get(source)))
    mean_log_variances = {
        places[row]: {places[term]: weight for term, weight in weights.items()}
        for row, weights in table.mean_log_variances.items()
        if row in places
    }
    given = replace(
        table.as_groups,
        blocks=tuple(_block_given(table, number, has_classes=bool(variables)) for number in numbers),
        parameters=tuple(parameters),
        rules=rules,
        wiggles=(),
        outcomes={**table.outcomes, **_as_outcomes(table)},
        class_variables=variables,
        mean_log_variances=mean_log_variances,
    )
    return given, sources


def _block_given(table: Table, number: int, has_classes: bool) -> Block:
    """It hands down only what the classes of the cases take."""
    block, network = table.blocks[number], table.class_networks[table.group_of(number)]
    of_cases = tuple(variable for variable in network.variables if variable not in table.classes_of_clusters)
    taken = ClassNetwork(of_cases, {variable.name: network.terms[variable.name] for variable in of_cases}).predictors
    if (block.latent_class, block.level) == (1, table.depth):
        log_odds = (name for outcome in _as_outcomes(table).values() for name in outcome.predictors)
        block = replace(block, observed=(*block.observed, *log_odds), covariates=(*block.covariates, _CONSTANT))
    return replace(
        block,
        latent_class=block.latent_class if has_classes else None,
        for_classes=tuple(name for name in block.for_classes if above_name(name) in taken),
    )


def _within_classes(table: Table, classes: Mapping[str, int]) -> Iterator[Row]:
    for row, parameter in enumerate(table.parameters[: len(table.as_groups.parameters)]):
        if parameter.class_variable in classes:
            source = table.in_all_classes[row][classes[str(parameter.class_variable)]]
            yield row, source, replace(parameter, class_variable=None)
        else:
            yield row, row, parameter


def _acting(table: Table, classes: Mapping[str, int]) -> Iterator[tuple[int, Parameter]]:
    """Yield the coefficients of the log odds that act in these classes."""
    for row, parameter in table.of_kind("memberships"):
        if all(classes.get(name, k) == k for name, k in parameter.given):
            yield row, parameter


def _of_outcomes(table: Table, classes: Mapping[str, int]) -> Iterator[Row]:
    """An outcome's residual variance is 0, as the last class's intercept is."""
    outcomes = _as_outcomes(table)
    for row, p in (pair for pair in _acting(table, classes) if pair[1].class_variable in outcomes):
        names, top = outcomes[str(p.class_variable)].predictors, table.block_at(table.group_of(p.block), table.depth)
        if table.class_of(row) < len(names):
            name, predictor = names[table.class_of(row)], p.predictor or _CONSTANT
            yield None, row, Parameter(name, "~", predictor, "regressions", top, by_value=p.by_value)
        elif p.op == "~1":
            yield from ((None, row, Parameter(name, "~~", name, "variances", top)) for name in names)


def _of_cases_classes(table: Table, classes: Mapping[str, int]) -> Iterator[Row]:
    for row, p in (pair for pair in _acting(table, classes) if pair[1].class_variable not in classes):
        given = tuple(pair for pair in p.given if pair[0] not in classes)
        yield None, row, replace(p, given=given, rhs=":".join(filter(None, [indicator_name(given), p.predictor])))
