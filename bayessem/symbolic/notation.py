"""The SymPy symbol of each parameter and variable. A symbol is made from a name, and no text is ever parsed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import IntEnum
from fractions import Fraction
from typing import Any

import sympy

from bayessem.show.spelling import Spelling, indexed, named
from bayessem.show.typeset import Heading, Line, as_latex, as_text
from bayessem.spec.description.partition import partition_of, with_random_covariates
from bayessem.spec.description.table import Node, Table

type Expr = Any  # SymPy is untyped


class Role(IntEnum):
    """What a variable is in Brunner's matrices. These index the letters of its parameters."""

    EXOGENOUS = 0  # an x
    ENDOGENOUS = 1  # a y
    INDICATOR = 2


_SPREAD_LETTERS, _INTERCEPT_LETTERS = ("phi", "psi", "omega"), ("mu", "alpha", "nu")


def rational(value: Fraction) -> Expr:
    return sympy.Rational(value.numerator, value.denominator)


class Notation:
    """`table` treats covariates as random, as the textbooks do. Its first `model_rows` rows are the model's.

    A parameter's symbol is its label, or else Brunner's letter with its variables, such as `lambda_x2_visual`.
    """

    def __init__(self, table: Table) -> None:
        self.table, self.model_rows = with_random_covariates(table), len(table.parameters)
        self.partitions = [partition_of(self.table, number) for number in range(len(table.blocks))]
        self.spellings: dict[Expr, Spelling] = {}
        self._made: dict[Any, Expr] = {}
        labels = {lead: label for lead in self.table.independent if (label := self._label(lead))}
        labelled = {lead: self.symbol(("row", lead), label, named(label)) for lead, label in labels.items()}
        self.leads = {lead: labelled.get(lead) or self._lettered(lead) for lead in self.table.independent}
        self.values: list[Expr] = self.table.complete(self.leads, rational)

    def symbol(self, key: Any, name: str, spelling: Spelling) -> Expr:
        """Return the one symbol for `key`. Its name gains underscores until it is unique."""
        if key not in self._made:
            while sympy.Symbol(name) in self.spellings:
                name += "_"
            self._made[key] = sympy.Symbol(name)
            self.spellings[self._made[key]] = spelling
        return self._made[key]

    def letter(self, letter: str, names: Sequence[str], block: int) -> Expr:
        suffix = self.table.blocks[block].suffix
        name = "_".join(filter(None, [letter, *names, suffix[1:-1]]))
        return self.symbol((letter, *names, block), name, indexed(letter, names, suffix))

    def letter_of(self, symbol: Expr) -> str:
        return next(key[0] for key, made in self._made.items() if made == symbol)

    def variable(self, name: str) -> Expr:
        return self.symbol(("variable", name), name, named(name))

    def response(self, name: str) -> Expr:
        """Return a variable or, if it is ordinal or censored, the continuous response behind it."""
        if name not in self.table.outcomes:
            return self.variable(name)
        return self.symbol(("response", name), f"{name}_star", Spelling(f"{name}*", f"{{{named(name).tex}}}^{{*}}"))

    def disturbance(self, node: Node) -> Expr:
        """Return an x itself, the epsilon of a y, or the e of an indicator."""
        role = self.role(node)
        if role is Role.EXOGENOUS:
            return self.response(node.name)
        return self.letter("epsilon" if role is Role.ENDOGENOUS else "e", [node.name], node.block)

    def role(self, node: Node) -> Role:
        partition = self.partitions[node.block]
        if node.name in partition.x:
            return Role.EXOGENOUS
        return Role.ENDOGENOUS if node.name in partition.y else Role.INDICATOR

    def _label(self, lead: int) -> str | None:
        labels = (self.table.parameters[row].label for row in self.table.copies[lead])
        return next((label for label in labels if label and not {"~", "|"} & set(label)), None)

    def _lettered(self, row: int) -> Expr:
        p = self.table.parameters[row]
        role = self.role(p.target)
        if p.is_path and role is Role.INDICATOR:
            letter, names = "lambda", [p.target.name, p.source.name]
        elif p.is_path:
            letter = "gamma" if self.role(p.source) is Role.EXOGENOUS else "beta"
            names = [p.target.name, p.source.name]
        elif p.op == "~~":
            letter, names = _SPREAD_LETTERS[role], list(dict.fromkeys([p.lhs, p.rhs]))
        elif p.op == "|":
            letter, names = "tau", [p.lhs, p.rhs.removeprefix("t")]
        else:
            letter, names = _INTERCEPT_LETTERS[role], [p.lhs]
        if (letter, *names, p.block) in self._made:  # a regression beside a loading
            names.append("2")
        return self.letter(letter, names, p.block)


class Symbolic(ABC):
    """A result in the symbols of one model. It shows as mathematics in a notebook, and as plain text elsewhere."""

    def __init__(self, notation: Notation) -> None:
        self._notation, self._spellings = notation, notation.spellings

    @abstractmethod
    def sheet(self) -> Iterator[str | Heading | Line]: ...

    @property
    def symbols(self) -> dict[str, Expr]:
        """Each free parameter's SymPy symbol, by its name and by its label.

        Examples
        --------
        >>> bs.Model("y ~ b*x").equations().symbols["y~x"]
        b
        """
        table, values = self._notation.table, self._notation.values
        return {name: values[row] for name, row in table.rows_by_name.items() if row not in table.constants}

    @property
    def latex(self) -> str:
        """All of it as LaTeX, for a display in math mode. It needs amsmath.

        Examples
        --------
        >>> "epsilon" in bs.Model("y ~ x").equations().latex
        True
        """
        return as_latex(list(self.sheet()), self._spellings)

    def __repr__(self) -> str:
        return as_text(list(self.sheet()), self._spellings)

    def _repr_latex_(self) -> str:
        return f"$\\displaystyle {self.latex}$"


class ByBlock[T: Symbolic](Symbolic, Mapping[str, T]):
    """One result for each group or level, by the text that ends its parameters' names: "boys", "2" or "boys,2"."""

    def __init__(self, notation: Notation, results: Sequence[T]) -> None:
        super().__init__(notation)
        keys = (block.suffix[1:-1] for block in notation.table.blocks)
        self._results = dict(zip(keys, results, strict=True))

    def __getitem__(self, key: str | int) -> T:
        return self._results[str(key)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def sheet(self) -> Iterator[str | Heading | Line]:
        for block, result in zip(self._notation.table.blocks, self._results.values(), strict=True):
            yield Heading(f"{block.title}:")
            yield from result.sheet()


def for_each_block[T: Symbolic](notation: Notation, result_for: Callable[[int], T]) -> T | ByBlock[T]:
    blocks = notation.table.blocks
    return ByBlock(notation, list(map(result_for, range(len(blocks))))) if blocks[0].suffix else result_for(0)
