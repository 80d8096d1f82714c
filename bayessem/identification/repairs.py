"""Changes to the text that make a model identified. Each is compiled and tested again, as many a fix fails there."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from math import inf
from typing import Literal

from bayessem.identification.causes import problems_of, setting_rows
from bayessem.identification.conventions import open_conventions
from bayessem.identification.drafts import Draft
from bayessem.identification.patterns import Patterns
from bayessem.identification.steps import (
    LAST_RESORT,
    Step,
    as_for_lavaan,
    common_origins,
    fix,
    restrictions,
    unasked_variation,
)

MOST_REPAIRS = 4
MOST_TRIES = 12  # for one step


@dataclass(frozen=True, slots=True)
class Repair:
    """`syntax` is the whole repaired text, to be used with the same options.

    Its `kind` is "scale" if it only chooses units, origins or a rotation, "claim" if it assumes something about the
    world, and "design" if it needs new data.

    Examples
    --------
    >>> bs.Model("f =~ NA*x1 + x2 + x3").identify().repairs[0].kind
    'scale'
    """

    syntax: str
    description: str
    kind: Literal["scale", "claim", "design"]

    def __str__(self) -> str:
        return f"{self.description[0].upper()}{self.description[1:]}. {_VERDICTS[self.kind]}"


_VERDICTS = {
    "scale": "This only chooses a scale: the model claims what it did before.",
    "claim": "This changes what the model claims, so it needs a reason from theory.",
    "design": "This changes the study, and needs new data.",
}


def repairs_of(draft: Draft) -> list[Repair]:
    """Return verified repairs, the most customary first. That starts with undoing what the defaults added."""
    if not draft.deficiency:
        return []
    origins = common_origins(draft)
    if variation := unasked_variation(draft):
        scaled = with_conventions(draft)[0]
        moving = {scaled.table.parameters[row].name for row in scaled.null_space.moving()}
        variation = [step for step in variation if moving.intersection(step.names)]
    found = [repair for step in variation for repair in _repairs_after(draft, [step, *origins])]
    if origins and not found:
        openings = [*([step, *origins] for step in as_for_lavaan(draft)), origins]
        found = [repair for opening in openings for repair in _repairs_after(draft, opening)]
    if not found or not (variation or Patterns(draft.table).slopes):  # else the rest would fix what the study is about
        found += _repairs_after(draft, [])
    customary = [(steps, after) for steps, after in found if _is_customary(steps)]
    repairs: dict[frozenset[object], Repair] = {}
    for steps, after in customary or found:
        changes = frozenset((step.names, step.value, step.ties) for step in steps)
        if any(changes >= earlier for earlier in repairs):
            continue
        *first, last = (step.words for step in steps)
        joint = "; " if any(" and " in step.words for step in steps) else ", "
        description = f"{joint.join(first)}{joint.strip(', ')} and {last}" if first else last
        repair = Repair(after.statements.text, description, "scale" if _only_scales(draft, after, steps) else "claim")
        repairs[changes] = repair
    return list(repairs.values())[:MOST_REPAIRS]


def _is_customary(steps: Sequence[Step]) -> bool:
    """No step is a last resort, and none that claims something fixes what another has just made equal."""
    tied = {name for step in steps for names in step.ties for name in names}
    return all(step.cost < LAST_RESORT and (not step.cost or tied.isdisjoint(step.names)) for step in steps)


def _only_scales(draft: Draft, after: Draft, steps: Sequence[Step]) -> bool:
    """Whether the steps use up just the flat directions, and those only change units, origins or a rotation."""
    exact = len(draft.table.independent) - len(after.table.independent) == draft.deficiency
    causes = (problem.cause for problem in problems_of(draft.null_space))
    arbitrary = exact and all(cause in ("no scale", "no origin", "rotation") for cause in causes)
    return not any(step.cost for step in steps) or (arbitrary and not any(step.ties for step in steps))


def _repairs_after(start: Draft, opening: Sequence[Step]) -> list[tuple[list[Step], Draft]]:
    """Take the opening steps, set the scales and origins, and then restrict what still moves, in several ways."""
    draft = start
    for step in opening:
        if (changed := step.applied(draft)) is None:
            return []
        draft = changed
    found = []
    for second_choice in (False,) if opening else (False, True):
        scaled, choices = with_conventions(draft, second_choice)
        tried: set[Step] = set()
        for _ in range(1 if second_choice or opening else MOST_REPAIRS - bool(choices)):
            repaired, claims = _completed(scaled, tried)
            if repaired.deficiency == 0:
                found.append(([*opening, *choices, *claims], repaired))
            if not claims:
                break
            tried.add(claims[0])
    return sorted(found, key=lambda entry: round(sum(step.cost for step in entry[0]), 6))


def stepwise(draft: Draft, propose: Callable[[Draft], Sequence[Step]], most: float = inf) -> tuple[Draft, list[Step]]:
    """Take the first proposed step that helps, again and again."""
    steps: list[Step] = []
    while draft.deficiency and len(steps) < most:
        for step in propose(draft):
            if (changed := step.applied(draft)) and changed.deficiency < draft.deficiency:
                break
        else:
            break
        draft = changed
        steps.append(step)
    return draft, steps


def with_conventions(draft: Draft, second_choice: bool = False) -> tuple[Draft, list[Step]]:
    """Set every open scale, by a loading or else a variance, and every origin, by a latent mean or an intercept."""

    def propose(draft: Draft) -> list[Step]:
        table = draft.table
        for convention in open_conventions(draft.null_space):
            rows = setting_rows(table, convention)
            first = table.parameters[rows[0]]
            is_wanted = first.kind == "means" and first.span is not None and len(draft.design.groups) < 2
            if second_choice != is_wanted:
                rows.sort(key=lambda row: table.parameters[row].kind not in ("variances", "intercepts"))
            return [fix(table, 0, [row], float(convention.kind == "scale")) for row in rows[:MOST_TRIES]]
        return []

    return stepwise(draft, propose)


def _completed(draft: Draft, shunned: Collection[Step]) -> tuple[Draft, list[Step]]:
    """Try the cheapest steps, and last the dearest, which fix a value outright and seldom fail."""

    def propose(draft: Draft) -> list[Step]:
        steps = sorted((step for step in restrictions(draft) if step not in shunned), key=lambda step: step.cost)
        return [*steps[:MOST_TRIES], *steps[MOST_TRIES:][-2:]]

    return stepwise(draft, propose)
