"""Changes to the text that make a model identified. Each is compiled and tested again, as many a fix fails there."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any, Literal, NamedTuple

from bayessem.common.errors import capitalized
from bayessem.identification.causes import problems_of, setting_rows
from bayessem.identification.changes import LAST_RESORT, Change, fix, names_of
from bayessem.identification.conventions import open_conventions
from bayessem.identification.drafts import Draft
from bayessem.identification.patterns import Patterns
from bayessem.identification.restrictions import as_for_lavaan, common_origins, restrictions, unasked_variation

MOST_REPAIRS = 4
MOST_TRIES = 12  # for one change


@dataclass(frozen=True, slots=True)
class Repair:
    """`syntax` is the whole repaired text, to be used with the same options but for any keywords in `options`.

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
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __str__(self) -> str:
        return f"{capitalized(self.description)}. {_VERDICTS[self.kind]}"


_VERDICTS = {
    "scale": "This only chooses a scale: the model claims what it did before.",
    "claim": "This changes what the model claims, so it needs a reason from theory.",
    "design": "This changes the study, and needs new data.",
}


class _Attempt(NamedTuple):
    """Some changes, and the identified model that they make."""

    changes: list[Change]
    repaired: Draft


def repairs_of(draft: Draft) -> list[Repair]:
    """Return verified repairs, the most customary first."""
    if not draft.deficiency:
        return []
    attempts = _attempts(draft)
    repairs: dict[frozenset[object], Repair] = {}
    for changes, repaired in [attempt for attempt in attempts if _is_customary(attempt.changes)] or attempts:
        effects = frozenset((change.names, change.value, change.ties, change.labels) for change in changes)
        if not any(effects >= earlier for earlier in repairs):
            kind: Literal["scale", "claim"] = "scale" if _only_scales(draft, repaired, changes) else "claim"
            repairs[effects] = Repair(repaired.statements.text, _description(changes), kind)
    return list(repairs.values())[:MOST_REPAIRS]


def _attempts(draft: Draft) -> list[_Attempt]:
    """Start with undoing what the defaults added, and with the usual origins."""
    origins, variation = common_origins(draft), unasked_variation(draft)
    if variation:
        scaled, _ = with_conventions(draft)
        moving = set(names_of(scaled.table, scaled.null_space.moving()))
        variation = [change for change in variation if moving.intersection(change.names)]
    attempts = [attempt for change in variation for attempt in _repairs_after(draft, [change, *origins])]
    if origins and not attempts:
        openings = [*([change, *origins] for change in as_for_lavaan(draft)), origins]
        attempts = [attempt for opening in openings for attempt in _repairs_after(draft, opening)]
    # In those designs, and in a growth model, any other repair would fix what the study is about.
    if not attempts or not (variation or Patterns(draft.table).slopes):
        attempts += _repairs_after(draft, [])
    return attempts


def _description(changes: Sequence[Change]) -> str:
    *first, last = (change.words for change in changes)
    if not first:
        return last
    if any(" and " in change.words for change in changes):
        return f"{'; '.join(first)}; and {last}"
    return f"{', '.join(first)} and {last}"


def _is_customary(changes: Sequence[Change]) -> bool:
    """No change is a last resort, and none that claims something fixes what another has just made equal."""
    tied = {name for change in changes for names in change.ties for name in names}
    return all(change.cost < LAST_RESORT and (not change.cost or tied.isdisjoint(change.names)) for change in changes)


def _only_scales(draft: Draft, after: Draft, changes: Sequence[Change]) -> bool:
    """Whether the changes use up just the flat directions, and those only change units, origins or a rotation."""
    has_no_spare = len(draft.table.independent) - len(after.table.independent) == draft.deficiency
    causes = (problem.cause for problem in problems_of(draft.null_space))
    is_arbitrary = has_no_spare and all(cause in ("no scale", "no origin", "rotation") for cause in causes)
    return not any(change.cost for change in changes) or (is_arbitrary and not any(change.ties for change in changes))


def _repairs_after(start: Draft, opening: Sequence[Change]) -> list[_Attempt]:
    """Take the opening changes, set the scales and origins, and then restrict what still moves, in several ways."""
    draft = start
    for change in opening:
        if (changed := change.applied(draft)) is None:
            return []
        draft = changed
    attempts = []
    for second_choice in (False,) if opening else (False, True):
        scaled, choices = with_conventions(draft, second_choice)
        tried: set[Change] = set()
        ways = MOST_REPAIRS - 1 if choices else MOST_REPAIRS  # which leaves room for the second choice
        for _ in range(1 if second_choice or opening else ways):
            repaired, claims = _completed(scaled, tried)
            if repaired.deficiency == 0:
                attempts.append(_Attempt([*opening, *choices, *claims], repaired))
            if not claims:
                break
            tried.add(claims[0])
    return sorted(attempts, key=lambda attempt: round(sum(change.cost for change in attempt.changes), 6))


def stepwise(
    draft: Draft, propose: Callable[[Draft], Sequence[Change]], most: float = inf
) -> tuple[Draft, list[Change]]:
    """Take the first proposed change that helps, again and again."""
    changes: list[Change] = []
    while draft.deficiency and len(changes) < most:
        for change in propose(draft):
            if (changed := change.applied(draft)) and changed.deficiency < draft.deficiency:
                break
        else:
            break
        draft = changed
        changes.append(change)
    return draft, changes


def with_conventions(draft: Draft, second_choice: bool = False) -> tuple[Draft, list[Change]]:
    """Set every open scale, by a loading or else a variance, and every origin, by a latent mean or an intercept."""

    def propose(draft: Draft) -> list[Change]:
        table = draft.table
        for convention in open_conventions(draft.null_space):
            rows = setting_rows(table, convention)
            first = table.parameters[rows[0]]
            is_wanted = first.kind == "means" and first.span is not None and len(draft.design.groups) < 2
            if second_choice != is_wanted:
                rows.sort(key=lambda row: table.parameters[row].kind not in ("variances", "intercepts"))
            return [fix(table, 0, [row], 1.0 if convention.kind == "scale" else 0.0) for row in rows[:MOST_TRIES]]
        return []

    return stepwise(draft, propose)


def _completed(draft: Draft, shunned: Collection[Change]) -> tuple[Draft, list[Change]]:
    """Try the cheapest changes, and last the dearest, which fix a value outright and seldom fail."""

    def propose(draft: Draft) -> list[Change]:
        changes = sorted(
            (change for change in restrictions(draft) if change not in shunned), key=lambda change: change.cost
        )
        return [*changes[:MOST_TRIES], *changes[MOST_TRIES:][-2:]]

    return stepwise(draft, propose)
