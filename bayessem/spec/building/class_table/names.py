"""Puts the names that a user gave to the classes in place of their numbers, in every name of the table."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from bayessem.spec.description.classes.variables import ClassVariable, as_first, classes_in, indicator_name
from bayessem.spec.description.table import Block, Parameter, Table
from bayessem.syntax.expressions import Call, Expression, Name


def with_class_names(table: Table, names: Mapping[str, Sequence[str]]) -> Table:
    """A row still answers to its numbered name, which the text and the priors use.

    A repair may change a variable's number of classes, and it then has no names.
    """
    if not names:
        return table
    variables = {}
    for variable in table.class_variables:
        given = tuple(names.get(variable.written_name, ()))
        variables[variable.name] = replace(variable, names=given if len(given) == variable.count else ())
    renaming = _Renaming(table, variables)
    named = replace(
        table,
        class_variables=tuple(variables.values()),
        blocks=tuple(map(renaming.block, table.blocks)),
        parameters=tuple(map(renaming.row, table.parameters)),
    )
    shares = dict(zip(table.shares, named.shares, strict=True))
    return replace(
        named,
        definitions={shares.get(name, name): _renamed(its, shares) for name, its in table.definitions.items()},
        inequalities=tuple(replace(its, margin=_renamed(its.margin, shares)) for its in table.inequalities),
    )


class _Renaming:
    def __init__(self, table: Table, variables: Mapping[str, ClassVariable]) -> None:
        self._variables, self._block_of = variables, {block.suffix: block for block in table.blocks}
        self._measured, self._random = table.measured_class_variables, table.random_log_odds
        self._indicators = {
            spelled(indicator_name(((variable.name, number),))): f"{spelled(variable.name)}({name})"
            for variable in variables.values()
            for number, name in enumerate(variable.names)
            for spelled in (str, as_first)
        }

    def block(self, block: Block) -> Block:
        """A block holds a class of every variable, so it has a name only if those with indicators agree on one."""
        names = {self._name(name, block) for name in self._variables if name in self._measured}
        return replace(block, class_name=names.pop()) if len(names) == 1 else block

    def _name(self, variable: str, block: Block) -> str | None:
        return dict(enumerate(self._variables[variable].names, 1)).get(block.latent_class or 0)

    def row(self, row: Parameter) -> Parameter:
        block, variable = self._block_of[row.suffix], row.class_variable
        if row.shown_as and not variable:  # as `c~~c[k]`, of a random log odds
            ((variable, _),) = classes_in(row.lhs if row.lhs in self._random else row.rhs)
        block = replace(block, class_name=self._name(variable, block)) if variable else self.block(block)
        terms = re.split(r"([~:]+)", row.shown_as or row.stem)
        stem = "".join(self._indicators.get(term, term) for term in terms)
        numbered = tuple(as_written + row.suffix for as_written in row.stems)
        return replace(row, suffix=block.suffix, shown_as=None if stem == row.stem else stem, numbered_names=numbered)


def _renamed(expression: Expression, names: Mapping[str, str]) -> Expression:
    if isinstance(expression, Call):
        return replace(expression, arguments=tuple(_renamed(argument, names) for argument in expression.arguments))
    if isinstance(expression, Name):
        return replace(expression, name=names.get(expression.name, expression.name))
    return expression
