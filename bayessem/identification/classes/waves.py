"""Which class variables are the waves of one process, and what measures each."""

from bayessem.spec.description.classes.variables import ClassVariable
from bayessem.spec.description.linear import Linear
from bayessem.spec.description.table import Table


def measurement_rows(table: Table, name: str, group: int = 0) -> list[int]:
    """Return a group's rows that differ by this variable's classes, but for its log odds."""
    rows = (row for row, p in enumerate(table.parameters) if p.class_variable == name and p.kind != "memberships")
    own = (row for row in rows if not table.parameters[row].is_copy and row not in table.constants)
    return [row for row in own if table.group_of(table.parameters[row].block) == group]


def measurement_of(table: Table, name: str, group: int = 0) -> list[Linear]:
    """Two variables are measured alike if these are equal."""
    return [table.forms[row] for row in measurement_rows(table, name, group)]


def chains_of(table: Table) -> list[list[ClassVariable]]:
    """Return each process in wide format. A wave follows its first parent, if both are measured and of one size."""
    chains: list[list[ClassVariable]] = []
    for variable in (variable for variable in table.class_variables if measurement_rows(table, variable.name)):
        ends = {chain[-1].name: chain for chain in chains}
        chain = next((ends[parent] for parent in variable.parents if parent in ends), [])
        if chain and (chain[-1].count, chain[-1].level) == (variable.count, variable.level):
            chain.append(variable)
        else:
            chains.append([variable])
    return [chain for chain in chains if len(chain) > 1]
