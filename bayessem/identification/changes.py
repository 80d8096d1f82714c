"""One change to a model's text, with a cost that says how customary it is."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from bayessem.common.errors import BayesSEMError, listing
from bayessem.identification.drafts import Draft, Labelled
from bayessem.spec.description.table import Table

LAST_RESORT = 3.0  # a change of this cost is offered only where nothing else works
MOST_NAMES = 20


@dataclass(frozen=True, slots=True)
class Change:
    """Add a `line` to a block, write `labels`, make each of the `ties` equal, or else fix `names` at `value`.

    A value of None frees them. A `cost` of 0 only sets a scale or an origin. Undoing a default costs 0.5, and a
    familiar assumption about 1.
    """

    cost: float
    words: str
    names: tuple[str, ...] = ()
    value: float | None = None
    ties: tuple[tuple[str, ...], ...] = ()
    line: str = ""
    block: int = 0
    labels: tuple[Labelled, ...] = ()

    def applied(self, draft: Draft) -> Draft | None:
        """Return the changed draft, if it is a valid model."""
        try:
            if self.line:
                return draft.extended(self.block, [self.line])
            if self.labels:
                return draft.labelled(self.labels)
            return draft.tied(self.ties) if self.ties else draft.fixed(self.names, self.value)
        except BayesSEMError:
            return None


def names_of(table: Table, rows: Iterable[int]) -> tuple[str, ...]:
    return tuple(table.parameters[row].name for row in rows)


def listed(table: Table, rows: Sequence[int]) -> str:
    """A parameter that is meant in every group needs no group."""
    parameters = [table.parameters[row] for row in rows]
    counts = Counter(parameter.stem for parameter in parameters)
    names = (p.stem if counts[p.stem] == len(table.blocks) else p.name for p in parameters)
    return listing(dict.fromkeys(names), MOST_NAMES)


def fix(table: Table, cost: float, rows: Sequence[int], value: float, remark: str = "") -> Change:
    words = f"fix {listed(table, rows)} at {value:g}"
    return Change(cost, f"{words} ({remark})" if remark else words, names_of(table, rows), value)


def tie(table: Table, cost: float, sets: Iterable[Sequence[int]], words: str = "") -> Iterator[Change]:
    """Yield the change that makes each set's rows equal, unless they are so already or their fixed values differ."""
    sets = [rows for rows in sets if any(table.forms[row] != table.forms[rows[0]] for row in rows)]
    known = [row for rows in sets for row in rows if row in table.constants]
    free = [row for rows in sets for row in rows if row not in table.constants]
    values = {table.constants[row] for row in known}
    if free and len(values) == 1 and 0 not in values:
        yield fix(table, cost, free, values.pop(), f"equal to {listed(table, known)}")
    elif free and not known:
        firsts = listed(table, [rows[0] for rows in sets])
        others = listed(table, [row for rows in sets for row in rows[1:]])
        ties = tuple(names_of(table, rows) for rows in sets)
        yield Change(cost, words or f"make {others} equal to {firsts}", ties=ties)
