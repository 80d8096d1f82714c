"""Other studies, and fewer classes, with which a mixture would be identified."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count, islice
from typing import Any, NamedTuple

from bayessem.common.errors import BayesSEMError, counted, listing
from bayessem.identification.causes import problems_of
from bayessem.identification.class_diagnoses import size_at_hand, variables_in
from bayessem.identification.class_patterns.dependence import dependence_in
from bayessem.identification.class_restrictions import indicators_of, label_of
from bayessem.identification.classes.units import enough_rows
from bayessem.identification.classes.waves import chains_of, measurement_rows
from bayessem.identification.drafts import Draft
from bayessem.identification.repairs import Repair, with_conventions
from bayessem.identification.series_rows import Schedule
from bayessem.spec.description.classes.variables import CLASS, MOVER
from bayessem.spec.description.options import keywords_of
from bayessem.syntax.scanner import quote

MOST_ITEMS, MOST_WAVES = 3, 2  # that are added
_MORE_DATA = {
    "classes never observed together": "observe all the outcomes together in some cases",
    "too few values for the classes": "collect rows at more values of the covariates",
}


class _Study(NamedTuple):
    """A changed draft, with what was done in words, and the keywords of `Model` that must change with it."""

    draft: Draft
    words: str
    options: Mapping[str, Any] = {}


def class_redesigns(draft: Draft) -> list[Repair]:
    """Return one verified redesign for each way that works."""
    needs = [_MORE_DATA[p.cause] for p in problems_of(draft.null_space) if p.cause in _MORE_DATA]
    complete, choices = with_conventions(replace(draft, sample=None, schedule=Schedule(size_at_hand(draft.null_space))))
    ways: list[Callable[[Draft], Iterator[_Study]]] = [_larger_units, _more_items, _more_waves, _covariate, _group]
    found = (_first_identified(way(complete)) for way in ways) if complete.deficiency else [_Study(complete, "")]
    redesigns = []
    for study in filter(None, found):
        words = listing(filter(None, [*needs, study.words, *(choice.words for choice in choices)]), 100)
        redesigns.append(Repair(study.draft.statements.text, words, "design", dict(study.options)))
    return [redesign for redesign in redesigns if redesign.description]


def fewer_classes(draft: Draft) -> Repair | None:
    """Return the model with the most classes that the same data identify, if that has two or more."""
    study = _first_identified(_with_fewer_classes(draft)) if draft.deficiency else None
    return Repair(draft.statements.text, study.words, "claim", dict(study.options)) if study else None


def _first_identified(studies: Iterator[_Study]) -> _Study | None:
    """A change that makes no valid model ends the search."""
    with suppress(BayesSEMError):
        return next((study for study in studies if not study.draft.deficiency), None)
    return None


def _at_fault(draft: Draft) -> list[str]:
    table = draft.table
    moving = (
        [table.parameters[table.rows_by_name[name]] for name in p.parameters] for p in problems_of(draft.null_space)
    )
    names = (name for parameters in moving for name in variables_in(table, parameters))
    return list(dict.fromkeys(names))


def _with_their_waves(draft: Draft, names: Sequence[str]) -> list[str]:
    chains = ([wave.name for wave in chain] for chain in chains_of(draft.table))
    chosen = set(names).union(*(chain for chain in chains if not set(chain).isdisjoint(names)))
    return [name for name in draft.options.class_counts if name in chosen]


def _new_names(draft: Draft) -> Iterator[str]:
    return _unused_names("new", 1, {node.name for node in draft.table.paths_to})


def _unused_names(stem: str, first: int, taken: Collection[str]) -> Iterator[str]:
    return (name for name in (f"{stem}{k}" for k in count(first)) if name not in taken)


def _block_of(draft: Draft, name: str) -> int:
    return draft.table.block_at(0, draft.table.class_networks[0].by_name[name].level or 1)


def _with_counts(draft: Draft, counts: Mapping[str, int]) -> tuple[Draft, Any]:
    """Return the draft with these numbers of classes, still to be compiled, and the value of `classes=`."""
    options = draft.options.with_class_counts(counts)
    return replace(draft, options=options), keywords_of(options)["classes"]


def _with_fewer_classes(draft: Draft) -> Iterator[_Study]:
    counts = draft.options.class_counts
    at_fault = _at_fault(draft) if counts else []
    sets = [*(_with_their_waves(draft, [name]) for name in at_fault), _with_their_waves(draft, at_fault)]
    for fewer in range(1, max(counts.values(), default=0) - 1):
        for names in dict.fromkeys(map(tuple, sets)):
            if smaller := {name: counts[name] - fewer for name in names if counts[name] - fewer > 1}:
                changed, classes = _with_counts(draft, smaller)
                words = f"fit fewer classes, with classes={classes!r}"
                yield _Study(changed.rewritten(draft.statements.text), words, {"classes": classes})


def _larger_units(draft: Draft) -> Iterator[_Study]:
    rows = dependence_in(draft.table).rows_in_words
    for size in range(size_at_hand(draft.null_space) + 1, enough_rows(draft.table) + 1):
        yield _Study(replace(draft, schedule=Schedule(size)), f"collect {size} or more {rows}")


def _more_items(draft: Draft) -> Iterator[_Study]:
    names = [name for name in _at_fault(draft) if name != MOVER]
    if draft.options.invariant:
        names = [name for name in draft.options.class_counts if indicators_of(draft, name)]
    new, added = _new_names(draft), list[str]()
    for items in range(1, MOST_ITEMS + 1) if names else ():
        for block in dict.fromkeys(_block_of(draft, name) for name in names):
            lines = []
            for name in (name for name in names if _block_of(draft, name) == block):
                added.append(next(new))
                is_by_default = name == CLASS and measurement_rows(draft.table, name) and not indicators_of(draft, name)
                lines += [*([] if is_by_default else [f"{name} =~ {added[-1]}"]), f"{added[-1]} | t1"]
            draft = draft.extended(block, lines)
        how_many = "one more binary item" if items == 1 else f"{items} more binary items"
        owners = "" if names == [CLASS] else f" to {'each of ' if len(names) > 1 else ''}{listing(names, 4)}"
        yield _Study(draft, f"add {how_many} ({listing(added, 4)}){owners}")


def _more_waves(draft: Draft) -> Iterator[_Study]:
    """Each new wave is measured as the last is, and follows it as that follows the one before."""
    chains, new = chains_of(draft.table), _new_names(draft)
    if len(chains) != 1 or draft.table.paths:
        return
    *_, before, last = chains[0]
    step = next(r for r in draft.statements.relations if r.lhs.name == last.name and r.rhs.name.startswith(before.name))
    earlier, indicators = last.name, indicators_of(draft, last.name)
    new_waves = _unused_names("wave", len(chains[0]) + 1, draft.options.class_counts)
    for waves, wave in enumerate(islice(new_waves, MOST_WAVES), 1):
        items = {next(new): relation for relation in indicators}
        lines = [f"{wave} =~ {' + '.join(_labelled(label_of(r), name) for name, r in items.items())}"]
        categories = dict(draft.design.categories)
        for name, relation in items.items():
            if answers := categories.get(relation.rhs.name):
                categories[name] = answers
                lines.append(f"{name} | {' + '.join(f't{k}' for k in range(1, len(answers)))}")
        lines.append(f"{wave} ~ {_labelled(label_of(step), earlier)}")
        block = _block_of(draft, last.name)
        draft, classes = _with_counts(
            replace(draft, design=replace(draft.design, categories=categories)), {wave: last.count}
        )
        draft, earlier = draft.extended(block, lines), wave
        how_many = "one more wave" if waves == 1 else counted(waves, "more wave")
        yield _Study(
            draft, f"add {how_many} with the same indicators, and give classes={classes!r}", {"classes": classes}
        )


def _labelled(label: str | None, name: str) -> str:
    return f"{quote(label)}*{name}" if label else name


def _covariate(draft: Draft) -> Iterator[_Study]:
    at_fault, new = _at_fault(draft), next(_new_names(draft))
    for name in at_fault:
        draft = draft.extended(_block_of(draft, name), [f"{name} ~ {new}"])
    owners = "" if at_fault == [CLASS] else f" of {listing(at_fault, 4)}"
    if at_fault:
        yield _Study(draft, f"measure a covariate ({new}) that predicts the classes{owners}, and no outcome directly")


def _group(draft: Draft) -> Iterator[_Study]:
    """Two populations with different shares serve as a covariate does (Hui and Walter 1980)."""
    table, options = draft.table, draft.options
    is_plain = not (table.paths or options.equal_in_classes or options.freed_in_classes)
    if draft.design.groups or not is_plain:
        return
    kinds = {"thresholds": "thresholds", "intercepts": "intercepts", "variances": "residuals"}
    equal = tuple(
        dict.fromkeys(kinds[p.kind] for row in table.independent if (p := table.parameters[row]).kind in kinds)
    )
    column = next(_new_names(draft))
    grouped = replace(
        draft,
        options=replace(options, group=column, group_equal=equal),
        design=replace(draft.design, groups=("1", "2")),
    )
    words = (
        "sample a second population, with other shares of the classes and the same measurement, and give "
        f"group={column!r} and group_equal={list(equal)}"
    )
    yield _Study(grouped.rewritten(draft.statements.text), words, {"group": column, "group_equal": list(equal)})
