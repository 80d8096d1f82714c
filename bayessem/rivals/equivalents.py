"""The models that are equivalent to a given one, as texts, and what they all agree on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from bayessem.common.errors import BayesSEMError, counted, listing, suggest
from bayessem.identification.drafts import Draft
from bayessem.identification.finite_field import Dual
from bayessem.identification.null_space import evaluated
from bayessem.identification.rules import Scene, is_unconstrained, scenes_of
from bayessem.rivals.rearranging import MOST_TRIES, Link, Rearranged, Rearranger
from bayessem.show.document import Document, Grid, Paragraph, Shown
from bayessem.spec.description.partition import with_random_covariates
from bayessem.spec.description.table import Parameter, Table
from bayessem.syntax.expressions import names_in
from bayessem.syntax.scanner import quote
from bayessem.translate.writing import Plan, row, text_of

MOST_ROWS = 20


@dataclass(frozen=True, slots=True)
class Equivalent:
    """A model's `syntax`, its `changes` in words, and the paths and `:=` whose values it `keeps`."""

    syntax: str
    changes: tuple[str, ...]
    keeps: tuple[str, ...]


class Equivalents(Shown, list[Equivalent]):
    """A list of models that fit any data exactly as well as this one. Each has `syntax`, `changes` and `keeps`.

    Attributes
    ----------
    shared
        The regressions and `:=` that have the same value in all of them.
    directions
        The regressions that point the same way in all of them, whatever their values.
    is_complete
        False if the list was cut short, so that other models may share less.

    Examples
    --------
    >>> found = bs.Model("m ~ x; y ~ m").equivalents()
    >>> found[0].changes, found.shared, found.directions, found.is_complete
    (('m → x in place of x → m',), [], [], True)
    """

    def __init__(
        self, models: Sequence[Equivalent], claims: Sequence[str], directions: Sequence[str], limit: str | None
    ) -> None:
        super().__init__(models)
        self._claims, self._limit, self.is_complete = claims, limit, limit is None
        self.shared = [name for name in claims if all(name in model.keeps for model in models)]
        self.directions = list(directions)

    def _document(self) -> Document:
        scope = (
            "Models that link other pairs, that change what an indicator measures, or that add a loop are not sought."
        )
        if not self:
            return [
                Paragraph("No other arrows among the same pairs imply the same distributions.", True),
                Paragraph(scope),
            ]
        headline, notes = f"{counted(len(self), 'other model')} would fit any data as well.", []
        if not self.is_complete:
            headline = f"At least {headline}"
            notes.append(f"The list was cut short at {self._limit}.")
        notes.append(f"The same value in all of them: {listing(self.shared, 20) if self.shared else 'nothing'}.")
        if more := [name for name in self.directions if name not in self.shared]:
            notes.append(f"The same direction, but another value: {listing(more, 20)}.")
        rows = [
            [str(place), "; ".join(model.changes), ", ".join(name for name in model.keeps if name not in self.shared)]
            for place, model in enumerate(self[:MOST_ROWS])
        ]
        rest = "The list has the others. " if len(self) > MOST_ROWS else ""
        return [
            Paragraph(headline, strong=True),
            Paragraph(" ".join(notes)),
            Grid(["", "changes", "also keeps"], "><<", rows),
            Paragraph(f"{rest}Each has its `syntax`. {scope}"),
        ]


def equivalents_of(draft: Draft, causes: Sequence[str], most: int) -> Equivalents:
    table = draft.table
    scene = next(scenes_of(with_random_covariates(table)))
    for name in (name for name in causes if name not in scene.graph.parents):
        advice = suggest(name, scene.graph.parents) or " Name one that is."
        raise BayesSEMError(f"causes= names '{name}', which is not a variable of this model.{advice}")
    search = Rearranger(scene, table.blocks[0].covariates, causes)
    rearranged = search.equivalents(most)
    paths = [p for _, p in table.paths if p.op == "~"]
    models = [_equivalent(draft, scene, search.links, other) for other in rearranged]
    directions = [p.label or p.name for p in paths if all(p.rhs in other.slopes[p.lhs] for other in rearranged)]
    limit = f"{most:,} models, which most= raises" if len(rearranged) == most else f"{MOST_TRIES:,} tries, the limit"
    claims = [*(p.label or p.name for p in paths), *table.definitions]
    return Equivalents(models, list(dict.fromkeys(claims)), directions, limit if search.is_cut else None)


def _equivalent(draft: Draft, scene: Scene, first: Sequence[Link], other: Rearranged) -> Equivalent:
    changes = [(old, new) for old, new in zip(first, other.links, strict=True) if old != new]
    words = [f"{' '.join(new)} in place of {' '.join(old)}" for old, new in changes]
    plan = _plan(draft, scene.table, changes)
    return Equivalent(text_of(plan, draft.options, draft.design), tuple(words), tuple(_kept(draft.table, scene, other)))


def _plan(draft: Draft, table: Table, changes: Sequence[tuple[Link, Link]]) -> Plan:
    """`table` models the covariates. Those that are still plain causes become covariates again."""
    block, pairs = table.blocks[0], {old.pair for old, _ in changes}
    rows = [p for p in table.parameters if frozenset((p.lhs, p.rhs)) not in pairs]
    rows = [p for p in rows if p.fixed != 0 or p.kind not in ("regressions", "covariances")]
    for _, (tail, arrow, head) in changes:
        rows.append(row(head, "~", tail, block.latents) if arrow == "→" else row(tail, "~~", head, block.latents))
    causes = {p.rhs for p in rows if p.op == "~"} - {p.target.name for p in rows if p.is_path} - {*block.latents}
    among = [p for p in rows if not p.is_path and causes & {p.lhs, p.rhs}]
    is_plain = all({p.lhs, p.rhs} <= {*causes, ""} and p.fixed is None and not (p.label or p.prior) for p in among)
    is_plain = is_plain and sum(p.kind == "covariances" for p in among) == len(causes) * (len(causes) - 1) // 2
    if is_plain and draft.options.fixed_x and causes.isdisjoint(table.outcomes):
        rows = [p for p in rows if p not in among]
        block = replace(block, observed=tuple(name for name in block.observed if name not in causes))
    lines = [*(constraint.span.text for constraint in draft.statements.constraints), *_definitions(table, rows)]
    return Plan([replace(block, modelled_covariates=())], rows, lines)


def _definitions(table: Table, rows: Sequence[Parameter]) -> Iterator[str]:
    known = {name for p in rows for name in (p.label, *p.stems)}
    for name, formula in table.definitions.items():
        if all(used.name in known for used in names_in(formula)):
            known.add(name)
            yield f"{quote(name)} := {formula.span.text}"


def _kept(table: Table, scene: Scene, other: Rearranged) -> Iterator[str]:
    """A parameter that the other model lacks is zero in it. Intercepts follow their equations' slopes."""

    def value(place: int, p: Parameter) -> Any:
        if p.is_path:
            return other.slopes[p.target.name].get(p.source.name, 0)
        if p.op == "~~":
            return other.covariances[frozenset((p.lhs, p.rhs))]
        slopes = {parent: scene.values[path] for parent, path in scene.graph.parents[p.lhs].items()}
        has_moved = other.slopes[p.lhs] != slopes and is_unconstrained(table, place)
        return scene.values[place] + 1 if has_moved else scene.values[place]  # any other value will do

    before = scene.values[: len(table.parameters)]
    after = [0 * before[place] + value(place, p) for place, p in enumerate(table.parameters)]
    paths = (p.label or p.name for place, p in table.paths if p.op == "~" and after[place] == before[place])
    yield from dict.fromkeys(paths)
    for name, formula in table.definitions.items():
        try:
            in_this, _ = evaluated(table, formula, list(map(Dual, before)))
            in_other, _ = evaluated(table, formula, list(map(Dual, after)))
        except ZeroDivisionError:
            continue
        if in_this.value == in_other.value:
            yield name
