"""A model in Brunner's matrices."""

from collections.abc import Iterator, Sequence
from typing import Any

import sympy

from bayessem.common.errors import listing
from bayessem.show.spelling import Spelling, indexed
from bayessem.show.typeset import Heading, Line, Sheet, Spellings, cut_short, fits_a_line
from bayessem.spec.description.table import Table
from bayessem.symbolic.notation import ByBlock, Expr, Notation, Role, Symbolic, for_each_block
from bayessem.translate.from_matrices import AXES, MEANS

_FORM = Spelling(
    "y = α + βy + Γx + ε,  F = (x, y),  d = ν + ΛF + e",
    r"y = \alpha + \beta y + \Gamma x + \epsilon, \quad F = \binom{x}{y}, \quad d = \nu + \Lambda F + e",
)
_CENTRED_FORM = Spelling(
    _FORM.text.replace("α + ", "").replace("ν + ", ""), _FORM.tex.replace(r"\alpha + ", "").replace(r"\nu + ", "")
)
_TITLES = {
    "beta": indexed("beta"),
    "gamma": indexed("Gamma"),
    "lambda_": indexed("Lambda"),
    "phi_x": Spelling("Φx", r"\Phi_x"),
    "psi": indexed("Psi"),
    "omega": indexed("Omega"),
    "alpha": indexed("alpha"),
    "nu": indexed("nu"),
    "mu_x": Spelling("μx", r"\mu_x"),
}


class Matrices(Symbolic):
    """What `Model.matrices()` returns: y = alpha + beta y + Gamma x + epsilon, and d = nu + Lambda F + e.

    Attributes
    ----------
    x, y, d
        The names of the exogenous, the endogenous and the observed variables. F is x followed by y.
    beta, gamma, lambda_, phi_x, psi, omega, alpha, nu, mu_x
        SymPy matrices. The last three are zero in a centred model.

    Examples
    --------
    >>> bs.Model("f =~ x1 + b*x2 + x3").matrices().d
    ['x1', 'x2', 'x3']
    """

    def __init__(self, notation: Notation, block: int, centred: bool) -> None:
        super().__init__(notation)
        table, partition = notation.table, notation.partitions[block]
        self._centred = centred or not table.has_means
        self.x, self.y, self.d = list(partition.x), list(partition.y), list(partition.d)
        self._axes = {"x": self.x, "y": self.y, "d": self.d, "F": self.x + self.y, "": [""]}
        cells: dict[str, dict[tuple[str, str], Expr]] = {key: {} for key in AXES}
        cells["lambda_"] = {(name, name): 1 for name in partition.factors}
        for row, p in enumerate(table.parameters):
            value = notation.values[row]
            if p.block != block or value == 0:
                continue
            role = notation.role(p.target)
            if p.is_path:
                structural = "gamma" if notation.role(p.source) is Role.EXOGENOUS else "beta"
                paths = cells["lambda_" if role is Role.INDICATOR else structural]
                paths[p.target.name, p.source.name] = value + paths.get((p.target.name, p.source.name), 0)
            elif p.op == "~~":
                cells[("phi_x", "psi", "omega")[role]] |= {(p.lhs, p.rhs): value, (p.rhs, p.lhs): value}
            elif p.op == "~1" and not self._centred:
                cells[MEANS[role]][p.lhs, ""] = value

        def matrix(key: str) -> Any:
            rows, columns = (self._axes[axis] for axis in AXES[key])
            return matrix_of(rows, columns, lambda a, b: cells[key].get((a, b), 0))

        self.beta, self.gamma, self.lambda_ = map(matrix, ("beta", "gamma", "lambda_"))
        self.phi_x, self.psi, self.omega = map(matrix, ("phi_x", "psi", "omega"))
        self.alpha, self.nu, self.mu_x = map(matrix, ("alpha", "nu", "mu_x"))

    @property
    def sympy(self) -> dict[str, Any]:
        """The matrices by name.

        Examples
        --------
        >>> bs.Model("f =~ x1 + b*x2 + x3").matrices().sympy["lambda_"][1]
        b
        """
        return {key: getattr(self, key) for key in _TITLES if not (self._centred and key in MEANS)}

    def to_dict(self) -> dict[str, Any]:
        """Return the matrices and the names, as the arguments of `Model.from_matrices`.

        Examples
        --------
        >>> bs.Model.from_matrices(**bs.Model("f =~ x1 + b*x2 + x3").matrices().to_dict()).identify().n_free
        9
        """
        return self.sympy | {"x": self.x, "y": self.y, "d": self.d}

    def sheet(self) -> Iterator[str | Heading | Line]:
        yield Heading("Matrix form")
        yield Line(_CENTRED_FORM if self._centred else _FORM)
        yield "; ".join(f"{axis} is {listing(self._axes[axis], 30) or 'empty'}" for axis in "xyd") + "."
        for key, matrix in self.sympy.items():
            rows, columns = (self._axes[axis] for axis in AXES[key])
            yield from shown_matrix(_TITLES[key], matrix, rows, columns, self._spellings, key)


def matrices_of(table: Table, centred: bool) -> Matrices | ByBlock[Matrices]:
    notation = Notation(table)
    return for_each_block(notation, lambda block: Matrices(notation, block, centred))


def matrix_of(rows: Sequence[str], columns: Sequence[str], entry: Any) -> Any:
    return sympy.ImmutableMatrix(len(rows), len(columns), [entry(a, b) for a in rows for b in columns])


def shown_matrix(
    title: Spelling, matrix: Any, rows: Sequence[str], columns: Sequence[str], spellings: Spellings, attribute: str
) -> Sheet:
    """Show a matrix whole or, if it is too wide for that, the entries that are not zero, each once."""
    if not rows or not columns:
        return []
    if not matrix.todok() or fits_a_line(matrix, spellings):
        return [Line(title, "=", matrix if matrix.todok() else sympy.Integer(0))]
    entries, lines = matrix.todok(), []
    for (i, j), value in sorted(entries.items()):
        if j >= i or rows != columns or entries.get((j, i)) != value:
            index = indexed("x", list(filter(None, [rows[i], columns[j]])))
            lines.append(Line(Spelling(title.text + index.text[1:], f"{{{title.tex}}}{index.tex[1:]}"), "=", value))
    return cut_short(lines, attribute)
