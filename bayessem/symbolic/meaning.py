"""What `Model.meaning()` returns."""

from collections.abc import Iterator
from typing import Literal

import sympy

from bayessem.common.errors import listing
from bayessem.show.spelling import Spelling, named
from bayessem.show.typeset import Heading, Line, cut_short
from bayessem.spec.description.table import Table
from bayessem.symbolic.notation import Expr, Notation, Symbolic
from bayessem.symbolic.surrogates import Lineage, real_values, symbolic_value

_STEPS = {"center": "centring", "loadings": "setting a loading to 1", "variances": "setting variances to 1"}


class Meaning(Symbolic):
    """A surrogate model's parameters in terms of the original model's.

    Attributes
    ----------
    formulas, sympy
        Each free or defined parameter's SymPy formula, by name, in the original's `symbols`.
    survivors
        The original parameters of which the surrogate keeps the "value", or only the "sign".
    assuming
        What must be positive for these signs, and those of correlations, to be the original ones.

    Examples
    --------
    >>> meaning = bs.Model("eta =~ NA*a*Y + b*E").rescale("loadings").meaning()
    >>> meaning.sympy["eta=~E"], meaning.survivors["Y~~Y"]
    (b/a, 'value')
    """

    def __init__(self, table: Table, lineage: Lineage) -> None:
        super().__init__(Notation(lineage.original))
        self._table, self._lineage, self._new = table, lineage, Notation(table)
        values, original = lineage.values_for(table), lineage.original
        now = {table.parameters[row].name: values[row] for row in table.free if row not in table.constants}
        now |= {name: symbolic_value(table, table.expression(name), values) for name in table.definitions}
        self.formulas = self.sympy = {name: _plain(value) for name, value in now.items()}
        self.assuming = list(dict.fromkeys(_plain(base) for unit in lineage.units.values() for base in _signed(unit)))
        self.survivors: dict[str, Literal["value", "sign"]] = {}
        before = real_values(original)
        for name, value in now.items():
            row = original.find(name)
            if row is None and name not in original.definitions:
                continue
            old = symbolic_value(original, original.expression(name), before)
            ratio = sympy.factor_terms(value) / sympy.factor_terms(old) if old.free_symbols else None
            if ratio == 1:
                self.survivors[name] = "value"
            elif ratio is not None and not old.is_positive and set(map(_plain, _signed(ratio))) <= set(self.assuming):
                self.survivors[name] = "sign"

    def _spelled(self, name: str) -> Spelling:
        row = self._table.find(name)
        return named(name) if row is None else self._new.spellings.get(self._new.values[row], named(name))

    def sheet(self) -> Iterator[str | Heading | Line]:
        lineage, table = self._lineage, self._table
        if not lineage.steps:
            yield "This is an original model. center() and rescale() make surrogates of it."
            return
        yield Heading(f"A surrogate, made by {', then '.join(_STEPS[step] for step in lineage.steps)}")
        if variables := list(self._variables()):
            yield "A prime marks what is new. The latent variables are"
            yield from cut_short(variables, "formulas")
        leads = [*(table.parameters[row].name for row in table.independent), *table.definitions]
        if changed := [name for name in leads if self.survivors.get(name) != "value"]:
            yield Heading("The new parameters, in terms of the original ones")
            yield from cut_short([Line(self._spelled(n).primed(), "=", self.formulas[n]) for n in changed], "formulas")
        yield Heading("What survives")
        signs = ""
        if self.assuming:
            verb = "is" if len(self.assuming) == 1 else "are"
            signs = f", if {listing(sympy.sstr(self._texts(factor)) for factor in self.assuming)} {verb} positive"
        for kind, proviso in (("value", ""), ("sign", signs)):
            if names := [self._spelled(name).text for name in leads if self.survivors.get(name) == kind]:
                yield f"The {kind} of {listing(names, 20)}{proviso}."
        yield f"Every correlation and standardized path{signs}."
        yield "Every share of variance explained, so each indicator's reliability, and whether a path is zero."
        yield "Whether the data determine a survivor is another question, which identify() answers."

    def _texts(self, expression: Expr) -> Expr:
        return expression.xreplace({s: sympy.Symbol(self._spellings[s].text) for s in expression.free_symbols})

    def _variables(self) -> Iterator[Line]:
        for node, unit in self._lineage.units.items():
            variable, origin = self._notation.variable(node.name), _plain(self._lineage.origins[node])
            title = named(self._table.name_of(node)).primed()
            if (formula := sympy.Mul(_plain(unit), variable - origin)) != variable:
                yield Line(title, "=", formula)


def _plain(expression: Expr) -> Expr:
    """Return it in symbols with no assumptions, which equal those that a user makes."""
    return expression.xreplace({symbol: sympy.Symbol(symbol.name) for symbol in expression.free_symbols})


def _signed(product: Expr) -> Iterator[Expr]:
    """Yield the factors that could make a product negative."""
    for base, power in (factor.as_base_exp() for factor in sympy.Mul.make_args(product)):
        if not (base.is_nonnegative or power.is_even or not power.is_integer):
            yield base
