"""The restrictions that a teacher would suggest, each with a cost that says how customary it is."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from bayessem.common.errors import BayesSEMError, listing
from bayessem.identification.conventions import open_conventions
from bayessem.identification.drafts import Draft
from bayessem.identification.null_space import unrelated
from bayessem.identification.patterns import Patterns, lacks_variance, without_digits
from bayessem.spec.building.build import build_table
from bayessem.spec.description.paths import loops_of
from bayessem.spec.description.table import Node, Parameter, Table
from bayessem.spec.description.units import Scales, units_of
from bayessem.spec.priors.feasibility import refuse_impossible

LAST_RESORT = 3.0  # a step of this cost is offered only where nothing else works
MOST_NAMES = 20
_STAND_IN = "a stand-in for a value known from elsewhere"


@dataclass(frozen=True, slots=True)
class Step:
    """Add a `line` to a block, make each of the `ties` equal, or else fix `names` at `value`, where None frees them."""

    cost: float
    words: str
    names: tuple[str, ...] = ()
    value: float | None = None
    ties: tuple[tuple[str, ...], ...] = ()
    line: str = ""
    block: int = 0

    def applied(self, draft: Draft) -> Draft | None:
        """Return the changed draft, if it is a valid model."""
        try:
            if self.line:
                return draft.extended(self.block, [self.line])
            return draft.tied(self.ties) if self.ties else draft.fixed(self.names, self.value)
        except BayesSEMError:
            return None


def _listed(table: Table, rows: Sequence[int]) -> str:
    """A parameter that is meant in every group needs no group."""
    parameters = [table.parameters[row] for row in rows]
    stems = [p.stem for p in parameters]
    everywhere = {stem for stem in stems if stems.count(stem) == len(table.blocks)}
    return listing(dict.fromkeys(p.stem if p.stem in everywhere else p.name for p in parameters), MOST_NAMES)


def fix(table: Table, cost: float, rows: Sequence[int], value: float, remark: str = "") -> Step:
    words = f"fix {_listed(table, rows)} at {value:g}" + (f" ({remark})" if remark else "")
    return Step(cost, words, tuple(table.parameters[row].name for row in rows), value)


def _tie(table: Table, cost: float, sets: Iterable[Sequence[int]], words: str = "") -> Iterator[Step]:
    """Yield the step that makes each set's rows equal, unless they are so already or their fixed values differ."""
    sets = [rows for rows in sets if any(table.forms[row] != table.forms[rows[0]] for row in rows)]
    known = [row for rows in sets for row in rows if row in table.constants]
    free = [row for rows in sets for row in rows if row not in table.constants]
    if known and free and len(values := {table.constants[row] for row in known}) == 1 and 0 not in values:
        yield fix(table, cost, free, values.pop(), f"equal to {_listed(table, known)}")
    elif free and not known:
        first, others = (
            _listed(table, [row for rows in sets for row in rows[part]]) for part in (slice(1), slice(1, None))
        )
        names = tuple(tuple(table.parameters[row].name for row in rows) for rows in sets)
        yield Step(cost, words or f"make {others} equal to {first}", ties=names)


def _zeroed(table: Table, rows: Iterable[int], remark: str = "") -> list[Step]:
    """Return the step, if any, that zeroes those of the rows that the defaults added as free."""
    added = sorted({row for row in rows if table.parameters[row].span is None and row not in table.constants})
    return [fix(table, 0.5, added, 0.0, f"added by default, and not written in the text{remark}")] if added else []


def unasked_variation(draft: Draft) -> list[Step]:
    """Return ways to zero the variances and covariances that the defaults added and such a design does not have."""
    table, patterns = draft.table, Patterns(draft.table)
    errors = [table.variance_rows[item] for item in patterns.sole_indicators.values()]
    ways = [[*errors, *patterns.crossed, *patterns.among_specifics], [*errors, *patterns.crossed]]
    steps: dict[tuple[str, ...], Step] = {}
    options = [*as_for_lavaan(draft), *(step for rows in ways for step in _zeroed(table, rows))]
    if any(table.parameters[row].span for row in patterns.crossed):  # the text asks for these, so they come last
        options.append(fix(table, 0.5, patterns.crossed, 0.0))
    for step in options:
        steps.setdefault(step.names, step)
    return list(steps.values())


def as_for_lavaan(draft: Draft) -> list[Step]:
    """If the text is a whole model under lavaan()'s defaults, zero the variances and covariances that sem() adds."""
    try:
        bare = build_table(draft.statements, replace(draft.options, defaults="lavaan"), draft.design)
        refuse_impossible(replace(bare, inequalities=()), {})
    except BayesSEMError:
        return []
    table, free = draft.table, {bare.parameters[row].name for row in bare.free}
    if any(table.parameters[row].name in free for row in table.constants):
        return []
    passed_on = {*table.latents, *Patterns(table).sole_indicators.values()}
    for node, row in bare.variance_rows.items():
        if bare.constants.get(row) == 0 and bare.parameters[row].span is None:
            is_measured = node not in passed_on and table.blocks[node.block].level in (None, 1)
            if is_measured or not bare.paths_to[node]:  # nobody means to leave out such a variance
                return []
    added = (row for row, p in table.of_kind("variances", "covariances") if p.name not in free)
    return _zeroed(table, added, "; defaults='lavaan' adds none")


def common_origins(draft: Draft) -> list[Step]:
    """Return the way, if any, in which latent means that lack an origin usually get one and stay free."""
    table, patterns = draft.table, Patterns(draft.table)
    origins = [c.direction for c in open_conventions(draft.null_space) if c.kind == "origin"]
    moving = set(draft.null_space.moving(origins))
    items = [item for f in patterns.levels for item in patterns.loadings[f]] if moving else []
    if steps := _zeroed(table, moving.intersection(table.intercept_rows[item] for item in items)):
        return steps

    def differ(rows: Sequence[int]) -> bool:
        return table.constants.keys().isdisjoint(rows) and any(table.forms[r] != table.forms[rows[0]] for r in rows)

    sets, items = [], []
    for same in patterns.repeated_items() if moving else ():
        own = (table.threshold_rows.get(item) or [table.intercept_rows[item]] for item in same)
        located = list(filter(differ, zip(*own, strict=True)))
        if any(map(moving.intersection, located)):
            loadings = ([patterns.loadings[f][item] for f in patterns.factors[item]] for item in same)
            sets += [*located, *filter(differ, zip(*loadings, strict=False))]
            items += same
    kinds = listing(sorted({table.parameters[rows[0]].kind for rows in sets}))
    names = dict.fromkeys(item.name for item in items)
    blocks = {item.block for item in items}
    across = ["times"] * any(len({table.parameters[row].stem for row in rows}) > 1 for rows in sets)
    across += ["groups"] * (len(set(map(table.group_of, blocks))) > 1)
    return list(
        _tie(table, 0.5, sets, f"make the {kinds} of {listing(names, MOST_NAMES)} equal across {listing(across)}")
    )


def restrictions(draft: Draft) -> Iterator[Step]:
    """Yield steps on what is unidentified. One step serves all the groups that need it."""
    table, patterns, null_space = draft.table, Patterns(draft.table), draft.null_space
    moving = set(null_space.moving())
    sources = dict.fromkeys(p.source for row, p in table.paths if row in moving)
    if constant := [table.variance_rows[node] for node in sources if lacks_variance(table, node)]:
        yield Step(0.5, f"free {_listed(table, constant)}", tuple(table.parameters[row].name for row in constant))
        return
    same: dict[tuple[str, int | None], list[int]] = {}
    for row, p in enumerate(table.parameters):
        same.setdefault((p.stem, table.blocks[p.block].level), []).append(row)
    families: dict[object, tuple[float, list[list[int]]]] = {}
    for cost, rows in _related(patterns):
        if moving.intersection(rows):
            key = tuple(table.parameters[row].stem for row in rows), table.blocks[table.parameters[rows[0]].block].level
            families.setdefault(key, (cost, []))[1].append(rows)
    for cost, sets in families.values():
        yield from _tie(table, cost, sets)
    units = units_of(table, draft.sample.scales if draft.sample else Scales())
    # An intercept of zero would identify a slope by the variables' arbitrary origins, so it mends only the means.
    parts = [null_space.moving(group) for group in unrelated(null_space.directions)]
    means = {row for rows in parts if all(table.parameters[row].op in ("~1", "|") for row in rows) for row in rows}
    blocks = "classes" if table.classes else "groups"
    for rows in reversed(same.values()):
        p = table.parameters[rows[0]]
        own = [row for row in rows if row in moving]
        if table.classes > 1 and p.op == "|" and len(own) > 1:
            yield from _tie(table, 1.25, [own[-2:]])
        if not own or (p.op in ("~1", "|") and (table.classes or not means.issuperset(own))):
            continue
        if len(rows) > 1 and p.op not in ("~1", "|"):
            yield from _tie(table, 1.25 if p.is_path else 1.6, [rows], f"make {p.stem} equal across {blocks}")
        shared = len(table.equal_to(own[0])) > len(own)  # fixing one would undo an equality that was just made
        for cost, value, remark in _values(patterns, table.parameters[own[0]], units):
            yield fix(table, cost + shared, own, value, remark)


def _related(patterns: Patterns) -> Iterator[tuple[float, list[int]]]:
    """Yield the only sets within a group whose equality is a familiar assumption."""
    table = patterns.table
    for factor, own in patterns.loadings.items():
        if len(own) < 2 or factor in patterns.slopes:
            continue
        alike = len(own) == 2 and len({len(patterns.factors[item]) for item in own}) == 1
        if factor not in patterns.general:
            yield (1.0 if alike else 1.45), list(own.values())
        parallel = alike and len({frozenset(p.source for _, p in table.paths_to[item]) for item in own}) == 1
        if (factor in patterns.levels or parallel) and own.keys().isdisjoint(patterns.loadings):
            yield (1.05 if factor in patterns.levels else 1.2), [table.variance_rows[item] for item in own]
    waves: dict[tuple[int, str], list[int]] = {}
    for item in dict.fromkeys(patterns.sole_indicators.values()):
        waves.setdefault((item.block, without_digits(item)), []).append(table.variance_rows[item])
    yield from ((1.05, rows) for rows in waves.values() if len(rows) > 2)
    for row, p in table.paths if table.has_levels else ():
        if table.blocks[p.block].level != table.depth and (
            between := table.find(p.stem + table.blocks[p.block + 1].suffix)
        ):
            yield 1.25, [row, between]


def _values(patterns: Patterns, p: Parameter, units: Mapping[Node, float]) -> Iterator[tuple[float, float, str]]:
    """Yield the cost, the value and a remark for each way to fix a parameter."""
    table = patterns.table
    if p.kind == "variances" and patterns.factors[p.target] and p.target not in patterns.loadings:
        cost = 2 if any(len(patterns.loadings[f]) < 3 for f in patterns.factors[p.target]) else LAST_RESORT
        cost = 1.15 if p.target in patterns.sole_indicators.values() else cost
        yield cost, 0.0, "no measurement error"
        yield cost * 1.1, float(f"{units[p.target] ** 2 / 5:.2g}"), _STAND_IN
    elif p.kind == "variances":
        is_last_slope = [f for f in table.latents if f in patterns.slopes and f.block == p.block][-1:] == [p.target]
        is_component = p.target in patterns.levels and p.target not in patterns.sole_indicators
        causes = {path.source for _, path in table.paths_to[p.target]}
        is_composite = p.target in patterns.loadings and len(causes) > 1 and causes.isdisjoint(table.variance_rows)
        yield (1.08 if is_last_slope else 2.2 if is_component or is_composite else 3.5), 0.0, ""
        yield LAST_RESORT, float(f"{units[p.target] ** 2:.2g}"), _STAND_IN
    elif p.kind == "covariances":
        yield (0.9 if table.rows_by_name[p.name] in patterns.crossed else 1.1) + 0.02 * bool(p.span), 0.0, ""
    elif p.kind == "regressions":
        looped = {node for loop in loops_of(table) for node in loop}
        makes_instrument = p.target in looped and p.source not in looped
        yield (1.0 if makes_instrument else 1.3) + 0.05 * bool(p.label), 0.0, ""
    elif p.kind != "loadings" or len(patterns.factors[p.target]) > 1:
        yield (3.5 if p.source in patterns.general else 1.4), 0.0, ""
    if p.is_path and {p.source, p.target} <= units.keys():
        yield 4, float(f"{units[p.target] / units[p.source] / 2:.2g}"), _STAND_IN
