"""Why parameters are unidentified, in words, with unrelated problems apart.

Open scales and origins are named first. Each group of the remaining flat directions then goes to `diagnoses.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from bayessem.identification import finite_field
from bayessem.identification.conventions import Convention, open_conventions
from bayessem.identification.diagnoses import diagnosis_of
from bayessem.identification.diagnosis_record import Diagnosis, named
from bayessem.identification.null_space import Direction, NullSpace, combinations, duals_along, rows_in, unrelated
from bayessem.spec.description.table import Node, Table

_SETTING_KINDS = {"scale": ["loadings", "variances", "regressions"], "origin": ["means", "intercepts", "thresholds"]}


@dataclass(frozen=True, slots=True)
class Problem:
    """One reason why the data cannot decide. `cause` is a short key, such as "no scale" or "two indicators"."""

    cause: str
    explanation: str
    parameters: tuple[str, ...]
    deficiency: int
    variables: tuple[Node, ...] = ()


def problems_of(null_space: NullSpace) -> list[Problem]:
    """Name the open scales and origins first. Then set them, and explain what still moves."""
    table, directions = null_space.table, null_space.directions
    problems: dict[str, Problem] = {}

    def add(diagnosis: Diagnosis, rows: Sequence[int], deficiency: int) -> None:
        same = problems.get(diagnosis.explanation, Problem(diagnosis.cause, diagnosis.explanation, (), 0))
        names = (table.parameters[row].name for row in rows if not table.parameters[row].is_copy)
        problems[diagnosis.explanation] = replace(
            same,
            parameters=tuple(dict.fromkeys([*same.parameters, *names])),
            deficiency=same.deficiency + deficiency,
            variables=tuple(dict.fromkeys([*same.variables, *diagnosis.variables])),
        )

    conventions = open_conventions(null_space) if directions else []
    unset, held_rows = [convention.direction for convention in conventions], []
    for convention in conventions:
        if not (moving := rows_in(unset)):
            break
        held_rows.append(next((row for row in setting_rows(table, convention) if row in moving), min(moving)))
        unset = _holding(unset, null_space, held_rows[-1:])
        add(_in_words(table, convention), null_space.moving([convention.direction]), 1)
    pending = unrelated(_holding(directions, null_space, held_rows))
    while pending:
        group = pending.pop(0)
        rows = null_space.moving(group)
        diagnosis = diagnosis_of(null_space, [table.parameters[row] for row in rows])
        culprits = [table.rows_by_name[parameter.name] for parameter in diagnosis.culprits]
        left = _holding(group, null_space, culprits) if culprits else []
        add(diagnosis, rows, len(group) - len(left))
        pending[:0] = unrelated(left)
    return list(problems.values())


def setting_rows(table: Table, convention: Convention) -> list[int]:
    """Return the rows that could be fixed to set a convention, the customary one first."""
    kinds = _SETTING_KINDS[convention.kind]
    rows = [row for row in convention.direction if table.parameters[row].kind in kinds] or list(convention.direction)

    def preference(row: int) -> tuple[bool, int]:
        parameter = table.parameters[row]
        is_about_it = convention.kind == "origin" or Node(parameter.block, parameter.lhs) in convention.nodes
        return not is_about_it, kinds.index(parameter.kind) if parameter.kind in kinds else 0

    return sorted(rows, key=preference)


def _holding(directions: list[Direction], null_space: NullSpace, held: Sequence[int]) -> list[Direction]:
    """Return the directions along which these rows stand still, in echelon form so that unrelated ones come apart."""
    duals, rows = duals_along(null_space.table, null_space.point, directions), null_space.table.independent
    if not (left := combinations(directions, [duals[row].slope.coeffs() for row in held])):
        return []
    matrix = finite_field.matrix_of([[direction.get(row, 0) for row in rows] for direction in left], len(rows))
    echelon, _ = matrix.rref()
    return [{row: amount for row, amount in zip(rows, line, strict=True) if amount != 0} for line in echelon.tolist()]


def _in_words(table: Table, convention: Convention) -> Diagnosis:
    nodes = [node for node in convention.nodes if node in table.latents] or list(convention.nodes)
    if convention.kind == "origin":
        nodes = [node for node in nodes if table.intercept_rows[node] not in table.constants] or nodes
    names = named(table, nodes)
    subject = f"{names} together have" if " and " in names else f"{names} has"
    if convention.kind == "scale":
        text = f"{subject} no scale. Nothing says what one unit is, so any change of unit can be undone by the paths."
        return Diagnosis("no scale", text, convention.nodes)
    means = "thresholds" if any(table.parameters[row].op == "|" for row in convention.direction) else "intercepts"
    text = f"{subject} no origin. Nothing says where zero is, so any shift can be undone by the {means}."
    if any(rows[0] in convention.direction or rows[-1] in convention.direction for rows in table.wiggles):
        text += " Only the small-variance prior of wiggle= holds it in place."
    return Diagnosis("no origin", text, convention.nodes)
