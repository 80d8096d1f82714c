"""Surrogate models: the text that a change of variables leads to, and the record of what its parameters mean."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import count
from typing import Any

import sympy

from bayessem.common.errors import BayesSEMError, counted, listing
from bayessem.identification.drafts import Draft
from bayessem.identification.moments import observable_moments
from bayessem.identification.null_space import NullSpace
from bayessem.spec.building.build import build_table
from bayessem.spec.description.distributions import Prior
from bayessem.spec.description.linear import Linear, exact
from bayessem.spec.description.options import Options
from bayessem.spec.description.table import Node, Parameter, Table
from bayessem.spec.specification import Specification
from bayessem.symbolic import changes
from bayessem.symbolic.changes import ONE, ZERO, Leaders, Step
from bayessem.symbolic.notation import Expr, Notation, rational
from bayessem.syntax.expressions import Expression, names_in
from bayessem.syntax.lavaan import parse
from bayessem.syntax.scanner import quote
from bayessem.syntax.statements import Statements
from bayessem.translate.writing import PLAIN_DEFAULTS, Plan, text_of

_ON_SYMBOLS = {
    "abs": sympy.Abs,
    "exp": sympy.exp,
    "log": sympy.log,
    "pnorm": lambda x: (1 + sympy.erf(x / sympy.sqrt(2))) / 2,
    "sqrt": sympy.sqrt,
    "tanh": sympy.tanh,
}


@dataclass(frozen=True)
class Lineage:
    """In the symbols of the `original` table: each parameter by name, and F' = unit * (F - origin) for each factor."""

    original: Table
    options: Options  # of the original
    values: Mapping[str, Expr]
    units: Mapping[Node, Expr]
    origins: Mapping[Node, Expr]
    steps: tuple[Step, ...] = ()

    @staticmethod
    def of(table: Table, options: Options) -> "Lineage":
        units, origins = dict.fromkeys(table.latents, ONE), dict.fromkeys(table.latents, ZERO)
        return Lineage(table, options, _by_name(table, real_values(table)), units, origins)

    def values_for(self, table: Table) -> list[Expr]:
        return [self.values.get(p.name, ZERO) for p in table.parameters]

    def after(self, table: Table, step: Step, leaders: Leaders) -> "Lineage":
        values, units, origins = self.values_for(table), dict(self.units), dict(self.origins)
        if step == "center":
            origins = {node: origins[node] + by / units[node] for node, by in changes.origins_of(table, values).items()}
            values = changes.centred(table, values)[0]
        else:
            factors = changes.units_of(table, values, step, leaders)
            units = {node: unit * factors[node] for node, unit in units.items()}
            values = changes.rescaled(table, values, factors)
        return replace(self, values=_by_name(table, values), units=units, origins=origins, steps=(*self.steps, step))


@dataclass(frozen=True, slots=True)
class Surrogate:
    statements: Statements
    options: Options
    priors: dict[str, str | Prior]
    lineage: Lineage
    notes: tuple[str, ...]


def real_values(table: Table) -> list[Expr]:
    """Return the parameters' values in symbols that know that they are real, and that variances are positive."""
    leads = Notation(table).leads
    signs = {row: "positive" if table.parameters[row].kind == "variances" else "real" for row in table.independent}
    return table.complete({row: sympy.Symbol(leads[row].name, **{sign: True}) for row, sign in signs.items()}, rational)


def symbolic_value(table: Table, expression: Expression, values: Sequence[Expr]) -> Expr:
    return table.evaluate(expression, values.__getitem__, _ON_SYMBOLS, rational)


def _by_name(table: Table, values: Sequence[Expr]) -> dict[str, Expr]:
    return {stem + p.suffix: value for p, value in zip(table.parameters, values, strict=True) for stem in p.stems}


def _rank(table: Table) -> int:
    """Return the dimension of the set of distributions that a table allows."""
    return len(table.independent) - len(NullSpace(table, observable_moments(table)).directions)


def surrogate_of(spec: Specification, draft: Draft, lineage: Lineage | None, step: Step) -> Surrogate:
    """A rescaled model must allow exactly the distributions that this one does. The exact rank checks that."""
    table, call = spec.table, "center()" if step == "center" else f"rescale('{step}')"
    plain: dict[str, Any] = PLAIN_DEFAULTS | {"group_equal": (), "group_partial": ()}
    options = replace(draft.options, **plain, group_labels=draft.design.groups, ordered=draft.design.categories)
    present, rank = Lineage.of(table, draft.options), _rank(table)
    before = present.values_for(table)
    freed = changes.centred(table, before)[1] if step == "center" else []
    for leaders in changes.ways_to_share(table):
        after = present.after(table, step, leaders).values_for(table)
        changed = {row for row in table.free if after[row] != before[row]}
        lines = [f"{quote(name)} := {formula.span.text}" for name, formula in table.definitions.items()]
        lines += _inequalities(table, before, after, call)
        parameters, equalities = _constrained(table, after, set(freed), changed)
        plan = Plan(table.blocks, parameters, [*equalities, *lines], frozenset(spec.products))
        statements = parse(text_of(plan, options, draft.design))
        result = build_table(statements, options, draft.design)
        if (gained := _rank(result) - rank) == 0 or step == "center":
            priors, lost = _priors(spec, result, changed)
            notes = tuple(_notes(table, leaders, gained, lost))
            return Surrogate(statements, options, priors, (lineage or present).after(table, step, leaders), notes)
    raise BayesSEMError(
        f"{call} would turn this model's fixed values and equalities into non-linear constraints, which are not "
        "supported. Remove those that link a latent variable to another, or keep the present scaling."
    )


def _terms(value: Expr) -> Iterator[tuple[Fraction, Expr]]:
    """Yield each term of a sum as a number and a monomial."""
    for term in sympy.Add.make_args(sympy.expand_mul(value, deep=False)):
        weight, monomial = term.as_independent(*term.free_symbols, as_Add=False) if term.free_symbols else (term, ONE)
        yield Fraction(int(weight.p), int(weight.q)) if weight.is_Rational else exact(float(weight)), monomial


def _relations(values: Sequence[Expr], freed: Collection[int]) -> Iterator[Linear]:
    """Yield each parameter as a linear function of earlier ones, or as itself where it is no such function.

    This is Gaussian elimination, with each monomial of the values as one coordinate.
    """
    monomials: dict[Expr, int] = {}
    pivots: dict[int, tuple[Linear, Linear]] = {}  # a sum of monomials, and the same in terms of rows
    for row, value in enumerate(values):
        rest, known = Linear(), Linear()
        for weight, monomial in () if row in freed else _terms(value):
            if monomial == 1:
                rest += Linear({}, weight)
            else:
                rest += Linear({monomials.setdefault(monomial, len(monomials)): weight})
        while shared := rest.terms.keys() & pivots.keys():
            key = max(shared)
            vector, meaning = pivots[key]
            share = rest.terms[key] / vector.terms[key]
            rest, known = rest - vector.times(share), known + meaning.times(share)
        if rest.terms:
            pivots[max(rest.terms)] = rest, Linear.of(row) - known
        yield Linear.of(row) if rest.terms or row in freed else known + rest


def _constrained(
    table: Table, values: Sequence[Expr], freed: Collection[int], changed: Collection[int]
) -> tuple[list[Parameter], list[str]]:
    """Return the parameters with the fixed values and labels that these values call for, and any further equalities."""
    forms = list(_relations(values, freed))
    leads = [row if form.copied_row is None else form.copied_row for row, form in enumerate(forms)]
    labels: dict[int, str] = {}
    spare = (name for k in count(1) if (name := f"p{k}") not in {*table.rows_by_name, *table.definitions})
    aliases = []
    formulas = [*table.definitions.values(), *(inequality.margin for inequality in table.inequalities)]
    mentioned = {name.name for formula in formulas for name in names_in(formula)}
    for row, p in enumerate(table.parameters):
        if not p.label or {"~", "|"} & set(p.label) or table.rows_by_name[p.label] != row:
            continue
        if (forms[row].terms or p.label in mentioned) and labels.setdefault(leads[row], p.label) != p.label:
            aliases.append(f"{quote(p.label)} := {quote(labels[leads[row]])}")

    def label(row: int) -> str:
        return quote(labels.get(row) or labels.setdefault(row, next(spare)))

    equalities = []
    for row, form in enumerate(forms):
        if form.terms and form.copied_row is None:
            terms = [f"{weight}*{label(term)}".removeprefix("1*") for term, weight in form.terms.items()]
            if form.constant:
                terms.append(str(form.constant))
            right = " + ".join(terms).replace("+ -", "- ")
            equalities.append(f"{label(row)} == {right}")
        elif leads[row] != row:
            label(leads[row])
    parameters = [
        replace(
            p,
            fixed=None if form.terms else float(form.constant),
            label=labels.get(leads[row]),
            start=p.start if form.terms and row not in changed and p.fixed is None else None,
            prior=None,
        )
        for row, (p, form) in enumerate(zip(table.parameters, forms, strict=True))
    ]
    return parameters, [*equalities, *aliases]


def _inequalities(table: Table, before: Sequence[Expr], after: Sequence[Expr], call: str) -> Iterator[str]:
    """Keep those that say the same of the new parameters. One that a new fixed value satisfies only chose a sign."""
    for inequality in table.inequalities:
        old, new = (symbolic_value(table, inequality.margin, values) for values in (before, after))
        if new.is_number and new > 0:
            continue
        if old != new and not sympy.factor_terms(new / old).is_positive:
            raise inequality.margin.span.error(
                f"{inequality.text} would mean something else after {call}. Remove it, and add it to the new model."
            )
        name, _, bound = inequality.text.rpartition(" > " if " > " in inequality.text else " < ")
        yield inequality.text.replace(name, quote(name), 1) if name in table.rows_by_name and bound else inequality.text


def _priors(spec: Specification, result: Table, changed: Collection[int]) -> tuple[dict[str, str | Prior], list[str]]:
    """Return the user's priors on what keeps its meaning, and the names of the parameters that lose theirs."""
    kept: dict[str, str | Prior] = {}
    lost = []
    for row, given in spec.priors.items():
        if given == spec.defaults[row]:
            continue
        p = spec.table.parameters[row]
        same_meaning = row not in changed or (p.kind == "covariances" and given.prior.is_symmetric)
        if same_meaning and result.forms[result.rows_by_name[p.name]].copied_row is not None:
            kept[p.name] = given.prior
        else:
            lost.append(p.name)
    return kept, lost


def _notes(table: Table, leaders: Leaders, gained: int, lost: Sequence[str]) -> Iterator[str]:
    name = table.name_of
    if followers := [f"{name(node)} follows {name(lead)}" for node, lead in leaders.items() if lead != node]:
        yield f"So that equal parameters stay equal, some factors share a unit: {listing(followers)}."
    if gained > 0:
        yield f"Centring frees the means, and so drops {counted(gained, 'restriction')} that the model put on them."
    if lost:
        yield f"These changed their meaning, so they have default priors again: {listing(lost)}."
