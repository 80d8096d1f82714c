"""The model of the clusters that are in given classes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from bayessem.spec.description.class_network import ClassNetwork
from bayessem.spec.description.class_variables import indicator_name
from bayessem.spec.description.linear import Linear
from bayessem.spec.description.table import Parameter, Table


def network_of_clusters(table: Table, position: int) -> ClassNetwork:
    """Return the part of a group's network that classifies its clusters."""
    return table.class_networks[position].with_ancestors([variable.name for variable in table.classes_of_clusters])


def table_given(table: Table, classes: Mapping[str, int]) -> tuple[Table, list[int]]:
    """Return the model without these class variables, as it is in these classes, and its rows in `table`."""
    variables = tuple(
        replace(variable, parents=tuple(name for name in variable.parents if name not in classes))
        for variable in table.class_variables
        if variable.name not in classes
    )
    count = max((variable.count for variable in variables), default=0)
    numbers = [number for number, block in enumerate(table.blocks) if (block.latent_class or 1) <= max(count, 1)]
    blocks = (table.blocks[number] for number in numbers)

    places: dict[int, int] = {}  # of the rows that these blocks have in `table`
    rows, parameters, rules = list[int](), list[Parameter](), {}
    for row, source, parameter in _rows_given(table, classes, numbers):
        first = places.get(table.in_all_classes[row][0])
        if first is not None and source not in table.constants and table.forms[source] == table.forms[rows[first]]:
            rules[len(rows)] = Linear.of(first)
        places[row] = len(rows)
        rows.append(source)
        parameters.append(replace(parameter, block=numbers.index(parameter.block), fixed=table.constants.get(source)))
    mean_log_variances = {
        places[row]: {places[term]: weight for term, weight in weights.items()}
        for row, weights in table.mean_log_variances.items()
        if row in places
    }
    given = replace(
        table.as_groups,
        blocks=tuple(block if count else replace(block, latent_class=None) for block in blocks),
        parameters=tuple(parameters),
        rules=rules,
        wiggles=(),
        class_variables=variables,
        mean_log_variances=mean_log_variances,
    )
    return given, rows


def _rows_given(table: Table, classes: Mapping[str, int], numbers: list[int]) -> Iterator[tuple[int, int, Parameter]]:
    """Yield each row of these blocks that remains, the row that has its value, and what it becomes."""
    for row, parameter in enumerate(table.parameters):
        number = classes.get(parameter.class_variable or "")
        if parameter.block not in numbers:
            continue
        if parameter.kind != "memberships":
            if number is None:
                yield row, row, parameter
            else:
                yield row, table.in_all_classes[row][number], replace(parameter, class_variable=None)
        elif number is None and all(classes.get(name, k) == k for name, k in parameter.given):
            given = tuple(pair for pair in parameter.given if pair[0] not in classes)
            rhs = ":".join(filter(None, [indicator_name(given), parameter.predictor]))
            yield row, row, replace(parameter, given=given, rhs=rhs)
