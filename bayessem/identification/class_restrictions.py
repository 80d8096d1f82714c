"""The restrictions that a teacher would suggest for latent classes: tie the measurement, or the transitions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from bayessem.common.errors import listing
from bayessem.identification.changes import Change, tie
from bayessem.identification.classes.waves import chains_of, measurement_rows
from bayessem.identification.drafts import Draft, Labelled
from bayessem.spec.description.classes.variables import ClassVariable
from bayessem.spec.description.table import Table
from bayessem.syntax.statements import Relation


def class_restrictions(draft: Draft, moving: set[int]) -> Iterator[Change]:
    table = draft.table
    flat = {table.parameters[row].class_variable for row in moving}
    for chain in (chain for chain in chains_of(table) if any(wave.name in flat for wave in chain)):
        yield from _invariant_waves(draft, chain)
        yield from _stationary(draft, chain)
    yield from _invariant_groups(table, moving)
    yield from _shared_thresholds(table, moving)


def indicators_of(draft: Draft, name: str) -> list[Relation]:
    relations = (r for r in draft.statements.relations if r.op == "=~" and r.lhs.name == name)
    return list({relation.rhs.name: relation for relation in relations}.values())


def label_of(relation: Relation) -> str | None:
    labels = (modifier.values for modifier in relation.modifiers if modifier.setting == "label")
    return next((str(values[0]) for values in labels if len(values) == 1), None)


def _with_one_label(draft: Draft, sets: Sequence[Sequence[Relation]]) -> tuple[Labelled, ...]:
    """Each set takes the first label that it has, or else a new one."""
    spare, labelled = draft.spare_labels(), []
    for relations in sets:
        label = next(filter(None, map(label_of, relations)), None) or next(spare)
        labelled += [Labelled((r.lhs.name, r.op, r.rhs.name), label) for r in relations if label_of(r) != label]
    return tuple(labelled)


def _in_all_groups(draft: Draft) -> str:
    """One label is one parameter in every group."""
    return ", and in every group" if draft.design.groups else ""


def _invariant_waves(draft: Draft, chain: Sequence[ClassVariable]) -> Iterator[Change]:
    indicators = [indicators_of(draft, wave.name) for wave in chain]
    if len(set(map(len, indicators))) == 1 and (labels := _with_one_label(draft, list(zip(*indicators, strict=True)))):
        words = f"tie the measurement of {listing(wave.name for wave in chain)}, so that each indicator is alike at "
        yield Change(0.8, f"{words}every wave{_in_all_groups(draft) or ' (as invariant=True does)'}", labels=labels)


def _stationary(draft: Draft, chain: Sequence[ClassVariable]) -> Iterator[Change]:
    steps = {(later.name, "~", earlier.name) for earlier, later in pairwise(chain)}
    relations = [r for r in draft.statements.relations if (r.lhs.name, r.op, r.rhs.name) in steps]
    if len(steps) > 1 and (labels := _with_one_label(draft, [relations])):
        words = f"make the chain from {chain[0].name} to {chain[-1].name} stationary, with one table of transitions"
        yield Change(1.0, f"{words} for every step{_in_all_groups(draft)}", labels=labels)


def _invariant_groups(table: Table, moving: set[int]) -> Iterator[Change]:
    across: dict[tuple[str, int], list[int]] = defaultdict(list)
    for variable in table.class_variables:
        by_group = [measurement_rows(table, variable.name, group) for group in range(len(table.groups))]
        if any(map(moving.intersection, by_group)):
            for row in (row for rows in by_group for row in rows):
                across[table.parameters[row].stem, table.class_of(row)].append(row)
    kinds = listing(sorted({table.parameters[rows[0]].kind for rows in across.values()}))
    words = f"hold the classes' {kinds} equal across groups, so that only their shares differ"
    yield from tie(table, 0.9, across.values(), words)


def _shared_thresholds(table: Table, moving: set[int]) -> Iterator[Change]:
    """Their locations are what tells the classes apart, so at most two share one."""
    lines = (table.in_all_classes[row] for row, _ in table.of_kind("thresholds"))
    for line in reversed(dict.fromkeys(lines)):
        flat = [row for row in line if row in moving and not table.parameters[row].is_copy]
        yield from tie(table, 1.25, [flat[-2:]])
