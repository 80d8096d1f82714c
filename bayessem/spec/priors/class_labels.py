"""Orders of the classes that leave a model as it was.

Ties make class variables, or one variable's groups, switch their labels together. These form a family.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from bayessem.spec.classes.rows import Classifier, ClassRows, Orders, Rows
from bayessem.spec.description.paths import unrelated_sets
from bayessem.spec.description.table import Table
from bayessem.spec.description.values import completed, generic_values
from bayessem.spec.priors.default_priors import Assignment


@dataclass(frozen=True, slots=True, eq=False)
class ClassFamily:
    """`sets` holds the classes that no fixed value, equality, inequality or prior tells apart.

    `lines` has the (parameter, class) rows of its members that differ by class and mean the same in any order of any
    other variable. A parameter that several members share is there once.
    """

    members: Sequence[Classifier]
    sets: Sequence[Sequence[int]]
    lines: Rows
    measured: Sequence[Classifier]  # the members that have indicators

    @property
    def count(self) -> int:
        return self.lines.shape[1]

    @property
    def can_switch(self) -> bool:
        return len(self.sets) < self.count

    def orders(self, order: Orders) -> dict[Classifier, Orders]:
        return dict.fromkeys(self.members, np.atleast_2d(order))


def families_of(
    rows: ClassRows, priors: Mapping[int, Assignment], defaults: Mapping[int, Assignment]
) -> list[ClassFamily]:
    """Return them in the order of their first members."""
    stated = {row: prior for row, prior in priors.items() if prior != defaults[row]}
    return [
        ClassFamily(
            members,
            _exchangeable_sets(rows, members, stated),
            _own_lines(rows, members),
            [member for member in members if len(rows.lines[member])],
        )
        for members in _switching_together(rows)
    ]


def like_families(rows: ClassRows, families: Sequence[ClassFamily]) -> list[list[ClassFamily]]:
    """Return the families in sets that measure one thing without ties, at successive waves or in several groups."""
    links: list[set[object]] = []
    for family in families:
        links.append({family})
        for member in family.measured if len(family.sets) == 1 else ():
            indicators = _kinds_of_indicators(rows, family.measured[0])
            links[-1] |= {(name, indicators) for name in (member.variable, *rows.variable(member).parents)}
    return [[families[place] for place in places] for places in sorted(map(sorted, unrelated_sets(links)))]


def like_variables(rows: ClassRows, families: Sequence[ClassFamily]) -> list[list[str]]:
    """Return the sets of variables whose classes mean the same, since they are tied or have like indicators."""
    sets = [
        [rows.now(member).variable for family in alike for member in family.members if not rows.is_mover(member)]
        for alike in like_families(rows, families)
    ]
    joined = (
        dict.fromkeys(name for place in sorted(places) for name in sets[place]) for places in unrelated_sets(sets)
    )
    return [list(names) for names in joined if names]


def _kinds_of_indicators(rows: ClassRows, classifier: Classifier) -> tuple[object, ...]:
    table, lines = rows.table, rows.lines[classifier]
    parameters = [table.parameters[row] for row in lines[:, 0]]
    outcomes = (table.outcome_of.get(p.target.name) for p in parameters)
    return tuple(
        (lines.shape[1], p.kind, p.op == "|" and p.rhs, outcome and outcome.family)
        for p, outcome in zip(parameters, outcomes, strict=True)
    )


def _switching_together(rows: ClassRows) -> list[list[Classifier]]:
    table, classifiers = rows.table, list(rows.counts)
    links: dict[Classifier, set[object]] = {classifier: {classifier} for classifier in classifiers}
    alike = {row: wiggle[0] for wiggle in table.wiggles for row in wiggle}  # an approximate tie links them too
    for classifier in classifiers:
        for row in (*rows.lines[classifier].ravel().tolist(), *rows.log_odds[classifier].ravel().tolist()):
            parents = [classifier._replace(variable=parent) for parent, _ in table.parameters[row].given]
            for role, other in enumerate([classifier, *parents]):
                links[other] |= {(alike.get(lead, lead), role, rows.counts[other]) for lead in table.forms[row].terms}
        variable = rows.variable(classifier)
        links[classifier] |= {
            classifier._replace(variable=name) for name in (variable.kept_from, variable.lag_of) if name
        }
    sets = sorted(map(sorted, unrelated_sets(list(links.values()))))
    return [[classifiers[place] for place in places] for places in sets]


def _own_lines(rows: ClassRows, members: Sequence[Classifier]) -> Rows:
    table, lines = rows.table, dict[tuple[int, ...], Rows]()
    for member in members:
        has_parents = rows.variable(member).parents
        for line in (*rows.lines[member], *(() if has_parents else rows.log_odds[member])):
            if table.varies_with(line[0]):
                lines.setdefault(leads_of(table, line), line)
    return np.array(list(lines.values()), np.intp).reshape(-1, rows.counts[members[0]])


def leads_of(table: Table, line: Rows) -> tuple[int, ...]:
    """Return the independent rows on which a line rests. Tied lines have the same."""
    return tuple(dict.fromkeys(lead for row in line for lead in table.forms[row].terms))


def _exchangeable_sets(
    rows: ClassRows, members: Sequence[Classifier], stated: Mapping[int, Assignment]
) -> list[list[int]]:
    table, count = rows.table, rows.counts[members[0]]
    is_mover = any(map(rows.is_mover, members))
    values, first_of = np.array(generic_values(table))[:, None], list(range(count))
    for pair in () if is_mover else combinations(range(count), 2):
        order = np.arange(count)
        order[list(pair)] = pair[::-1]
        swapped = rows.reordered(values, dict.fromkeys(members, order[None]))
        if np.allclose(swapped, completed(table, swapped)) and all(
            _are_alike(table, [line[k] for k in pair], stated) for line in _lines_by_class(rows, members)
        ):
            first_of[pair[1]] = first_of[pair[0]]
    sets = defaultdict(list)
    for number, first in enumerate(first_of):
        sets[first].append(number)
    return list(sets.values())


def _lines_by_class(rows: ClassRows, members: Sequence[Classifier]) -> Iterator[Sequence[int | None]]:
    """Yield all that a new order moves. The last class has no row for its effects as a parent, nor a random one."""
    for member in members:
        yield from (*rows.lines[member].tolist(), *rows.log_odds[member].tolist())
        for against_last in (rows.effects[member].rows, *(its.with_others for its in rows.random_log_odds[member])):
            yield from ([*line, None] for line in against_last.tolist())


def _are_alike(table: Table, rows: Sequence[int | None], stated: Mapping[int, Assignment]) -> bool:
    leads = [None if row is None else table.forms[row].copied_row for row in rows]
    priors = {stated[lead].prior if lead in stated else None for lead in leads if lead is not None}
    is_lopsided = None in leads and any(prior and not prior.is_symmetric for prior in priors)
    return len(priors) < 2 and not is_lopsided and table.bounded_rows.isdisjoint(rows)
