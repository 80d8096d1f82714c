"""Changes to the study that would identify the model with no new assumption about what is there."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count

from bayessem.common.errors import listing
from bayessem.identification import class_diagnoses
from bayessem.identification.causes import problems_of
from bayessem.identification.changes import Change
from bayessem.identification.class_redesigns import class_redesigns
from bayessem.identification.drafts import Draft
from bayessem.identification.repairs import Repair, stepwise, with_conventions
from bayessem.identification.series_diagnoses import fewest_occasions, schedule_of, series_blocks
from bayessem.identification.series_rows import Schedule
from bayessem.spec.description.table import Node, Table
from bayessem.syntax.scanner import quote

MOST_ADDITIONS = 12
_MORE_DATA = {
    "too few rows": "collect more rows",
    "never observed together": "observe these variables together in some rows",
    "too few distances": "observe these variables at more of the occasions",
    "too few values": "collect rows at more values of the covariates",
    "small clusters": "collect more rows in each cluster, at more values of the covariates",
}

type Way = Callable[
    [Table, Node, str], Iterator[Change]
]  # yields the change, if any, that joins a new name to a variable


def redesigns_of(draft: Draft) -> list[Repair]:
    """Return one verified redesign for each way that works. New variables are called new1, new2 and so on."""
    if not draft.deficiency:
        return []
    causes = dict.fromkeys(problem.cause for problem in problems_of(draft.null_space))
    if not causes.keys().isdisjoint(class_diagnoses.CAUSES):
        return class_redesigns(draft)
    more = [_MORE_DATA[cause] for cause in causes if cause in _MORE_DATA]
    redesigns: dict[str, Repair] = {}
    for schedule in _schedules(draft, "too few occasions" in causes):
        scaled, choices = with_conventions(replace(draft, sample=None, schedule=schedule))
        for way in (_indicator, _second_measurement, _covariate):
            changed, changes = stepwise(scaled, partial(_additions, way), MOST_ADDITIONS)
            is_faint = changed.null_space.rests_on_shape and not draft.null_space.rests_on_shape
            if changed.deficiency or is_faint:
                continue
            if needs := [*_more_occasions(draft, changed), *more, *(change.words for change in changes)]:
                description = listing([*needs, *(choice.words for choice in choices)], 100)
                redesigns.setdefault(changed.statements.text, Repair(changed.statements.text, description, "design"))
    return list(redesigns.values())


def _schedules(draft: Draft, is_too_short: bool) -> list[Schedule | None]:
    """Return plenty of occasions. Where the data have too few, new variables may do with no more of them."""
    return [None, schedule_of(draft.null_space)] if is_too_short else [None]


def _more_occasions(draft: Draft, changed: Draft) -> Iterator[str]:
    """Yield how long the series must be for a changed model, unless the data's are."""
    if draft.sample and series_blocks(draft.table, draft.table.parameters):
        at_hand = schedule_of(draft.null_space)
        if (enough := fewest_occasions(changed.table, at_hand.trends)) > at_hand.occasions:
            yield f"collect {enough} or more occasions in a row"


def _additions(way: Way, draft: Draft) -> list[Change]:
    """Return the changes that join one new variable to a variable that a problem involves."""
    table, problems = draft.table, problems_of(draft.null_space)
    taken = {node.name for node in table.paths_to}
    new = next(f"new{k}" for k in count(1) if f"new{k}" not in taken)
    flat = [table.parameters[table.rows_by_name[name]] for problem in problems for name in problem.parameters]
    ends = [Node(p.block, name) for p in flat if not p.is_of_change for name in (p.lhs, p.rhs)]
    nodes = dict.fromkeys([*(node for problem in problems for node in problem.variables), *ends])
    variables = [node for node in nodes if node in table.variance_rows]
    return [change for node in variables for change in way(table, node, new)][:MOST_ADDITIONS]


def _indicator(table: Table, node: Node, new: str) -> Iterator[Change]:
    if node in table.latents:
        sets = (factors for rotation in table.rotations for factors in rotation.factors if node in factors)
        names = [factor.name for factor in next(sets, [node])]
        words = f"add one more indicator ({new}) of {listing(names)}"
        yield Change(0, words, line=f"{' + '.join(map(quote, names))} =~ {new}", block=node.block)


def _second_measurement(table: Table, node: Node, new: str) -> Iterator[Change]:
    loadings = [(row, p) for row, p in table.paths_from[node] if p.op == "=~"]
    for row, loading in loadings:
        if len(loadings) == 1 and row in table.constants:
            words = f"measure {node.name} a second time ({new}), in the same way as by {loading.rhs}"
            yield Change(0, words, line=f"{quote(node.name)} =~ {table.constants[row]:g}*{new}", block=node.block)


def _covariate(table: Table, node: Node, new: str) -> Iterator[Change]:
    if node in table.latents or not any(p.op == "=~" for _, p in table.paths_to[node]):
        words = f"measure a covariate ({new}) that affects {node.name} and nothing else directly"
        yield Change(0, words, line=f"{quote(node.name)} ~ {new}", block=node.block)
