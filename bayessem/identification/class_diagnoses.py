"""Why the data cannot tell latent classes apart, or their errors from their change."""

from collections.abc import Iterator, Sequence

from bayessem.common.errors import counted, listing
from bayessem.identification.classes.units import columns_of, enough_rows
from bayessem.identification.classes.waves import chains_of, measurement_of, measurement_rows
from bayessem.identification.counting import counts_of
from bayessem.identification.determined import determined_moments
from bayessem.identification.diagnosis_record import Diagnosis, named
from bayessem.identification.null_space import NullSpace
from bayessem.identification.series_rows import Schedule
from bayessem.spec.classes.parts import class_parts
from bayessem.spec.description.classes.variables import CLASS
from bayessem.spec.description.table import Parameter, Table

CAUSES = (
    *("too many classes", "errors or change", "stayers or chance", "trait or staying", "free in each group"),
    *("short chains", "few cases per cluster", "classes never observed together", "too few values for the classes"),
)


def variables_in(table: Table, moving: Sequence[Parameter]) -> list[str]:
    """Return the class variables whose measurement moves. Else it is their log odds, best of those with none."""
    written = {variable.name: variable.written_name for variable in table.class_variables}
    measured = [written[p.class_variable] for p in moving if p.class_variable and p.kind != "memberships"]
    predicted = [written[p.class_variable] for p in moving if p.class_variable]
    unmeasured = [name for name in predicted if not measurement_rows(table, name)]
    return list(dict.fromkeys(measured or unmeasured or predicted))


def size_at_hand(null_space: NullSpace) -> int:
    """Return the most rows that a series or a cluster has, up to as many as can help."""
    return max(len(moment.unit) for moment in null_space.moments) or enough_rows(null_space.table)


def with_complete_rows(table: Table, size: int) -> NullSpace:
    return NullSpace(table, determined_moments(table, None, Schedule(size)))


def _lack_of_rows(null_space: NullSpace, moving: Sequence[Parameter]) -> Iterator[Diagnosis]:
    """Apply where complete rows, or more of them in each unit, would determine some of these parameters."""
    table, size = null_space.table, size_at_hand(null_space)

    def is_mended_at(rows: int) -> bool:
        return not {table.parameters[row] for row in with_complete_rows(table, rows).moving()}.issuperset(moving)

    if is_mended_at(size):
        yield _gaps_or_covariates(null_space)
    elif size < enough_rows(table) and is_mended_at(enough_rows(table)):
        if table.class_networks[0].twins:
            text = (
                f"No series has more than {counted(size, 'occasion')}, which are too few to tell errors of "
                "measurement, change and lasting differences apart."
            )
            yield Diagnosis("short chains", text)
        else:
            text = (
                f"No cluster has more than {counted(size, 'row')}. So few show that the cases of a cluster are alike, "
                "but not which shares and sizes of differences between clusters make them so."
            )
            yield Diagnosis("few cases per cluster", text)


def _gaps_or_covariates(null_space: NullSpace) -> Diagnosis:
    def has_gap(block: int) -> bool:
        units = [moment.unit for moment in null_space.moments if moment.node.block == block]
        observed, _ = columns_of(null_space.table, block)
        return not any(all(len(row.sds) == len(observed) for row in unit) for unit in units)

    if any(map(has_gap, {moment.node.block for moment in null_space.moments})):
        text = "No case has all the outcomes, and those that are observed together are too few to show the classes."
        return Diagnosis("classes never observed together", text)
    return few_values()


def few_values() -> Diagnosis:
    text = "The covariates take too few different values to determine the classes and their effects on them."
    return Diagnosis("too few values for the classes", text)


def _stable_trait(table: Table, moving: Sequence[Parameter]) -> Iterator[Diagnosis]:
    handed = class_parts(table, 0).handed
    traits = [p.source for p in moving if p.kind in ("loadings", "variances") and p.source.name in handed]
    if traits and chains_of(table):
        text = (
            f"The stable trait {named(table, traits)} cannot be told from staying in a class: both make a person's "
            "answers alike over the waves."
        )
        yield Diagnosis("trait or staying", text)


def _stayers(table: Table, moving: Sequence[Parameter]) -> Iterator[Diagnosis]:
    if all(p.kind == "memberships" for p in moving) and table.class_networks[0].mover in variables_in(table, moving):
        text = (
            "Stayers cannot be told from movers who happen to stay. Only a second step shows that those who stayed "
            "once stay again more often than the rest, so that takes three waves."
        )
        yield Diagnosis("stayers or chance", text)


def _errors_or_change(null_space: NullSpace, moving: Sequence[Parameter]) -> Iterator[Diagnosis]:
    table, flat = null_space.table, set(null_space.moving())
    measured = {p.class_variable for p in moving if p.kind != "memberships"}
    for chain in (chain for chain in chains_of(table) if not measured.isdisjoint(wave.name for wave in chain)):
        open_waves = [wave for wave in chain if flat.intersection(measurement_rows(table, wave.name))]
        ends = {"first": chain[0], "last": chain[-1]}
        if len(chain) > 2 and open_waves and set(open_waves) <= set(ends.values()):
            which = listing(word for word, wave in ends.items() if wave in open_waves)
            waves = "waves' errors" if len(open_waves) > 1 else "wave's errors"
            text = (
                f"The {which} {waves} of measurement cannot be told from change, in "
                f"{listing(wave.name for wave in open_waves)}. A wave between two others shows its errors as answers "
                "that disagree with both. At an end, fewer errors and more change give the same data."
            )
            yield Diagnosis("errors or change", text)
        elif len(chain) == 2:
            text = (
                f"Two waves, {chain[0].name} and {chain[1].name}, with so few indicators cannot tell errors of "
                "measurement from change: a different answer at the second may be either."
            )
            yield Diagnosis("errors or change", text)


def _too_many_classes(null_space: NullSpace, moving: Sequence[Parameter]) -> Diagnosis:
    table = null_space.table
    counts, names = counts_of(table, null_space.moments), variables_in(table, moving)
    sizes = {table.class_networks[0].by_name[name].count for name in names}
    classes = f"{sizes.pop()} classes" if len(sizes) == 1 else "the classes"
    owners = f" of {listing(names, 4)}" if set(names) - {CLASS} else ""
    text = f"The outcomes cannot tell {classes}{owners} apart: other shares and profiles give the same data."
    if counts.basis == "cells":
        text += f" There are {counts.parameters} parameters for {counts.moments} independent cells"
        text += ", but the cells respond to fewer combinations of them." if counts.passes else "."
    if any(measurement_of(table, name, g) != measurement_of(table, name) for name in names for g in _others(table)):
        return Diagnosis("free in each group", f"{text} Each group has its own profiles, so none helps another.")
    return Diagnosis(
        "too many classes", f"{text} Fit fewer classes, add an outcome, or add a predictor of the classes."
    )


def _others(table: Table) -> range:
    return range(1, len(table.groups))


def of_patterns(null_space: NullSpace, moving: Sequence[Parameter]) -> Iterator[Diagnosis]:
    """Yield the causes of a direction that known classes would close, the most specific first."""
    yield from _lack_of_rows(null_space, moving)
    yield from _stayers(null_space.table, moving)
    yield from _stable_trait(null_space.table, moving)
    yield from _errors_or_change(null_space, moving)
    yield _too_many_classes(null_space, moving)
