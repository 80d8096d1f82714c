"""The causes of a flat direction that only a model in time has."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import product

from bayessem.common.errors import counted, listing
from bayessem.identification.determined import null_space_of
from bayessem.identification.diagnosis_record import Diagnosis, named
from bayessem.identification.distances import distances_in, trends_in
from bayessem.identification.null_space import NullSpace
from bayessem.identification.patterns import Patterns
from bayessem.identification.series_rows import Schedule
from bayessem.identification.series_witnesses import distances_needed
from bayessem.spec.description.table import Node, Parameter, Table


def series_blocks(table: Table, moving: Sequence[Parameter]) -> list[int]:
    """Return the blocks of occasions in the groups of these parameters."""
    lowest = dict.fromkeys(table.levels_of(parameter.block)[0] for parameter in moving)
    return [block for block in lowest if table.blocks[block].lags]


def schedule_of(null_space: NullSpace, blocks: Sequence[int] = ()) -> Schedule:
    """Return complete series that offer as many distances as the data of the poorest of these blocks, or of all."""
    by_block = (distances_in(null_space.moments, block) for block in blocks or null_space.table.lowest_blocks)
    fewest = min(max(map(len, offered.values()), default=0) for offered in by_block)
    return Schedule(fewest + 1, trends_in(null_space.moments))


def fewest_occasions(table: Table, trends: tuple[str, ...]) -> int:
    """Return the length of the shortest complete series that determine as much as any longer ones do."""
    plenty = max(distances_needed(table, block) for block in table.lowest_blocks) + 1

    def deficiency(occasions: int) -> int:
        return null_space_of(table, None, Schedule(occasions, trends)).deficiency

    least = deficiency(plenty)
    return 2 + bisect_left(range(2, plenty), True, key=lambda occasions: deficiency(occasions) <= least)


def _moving_under(table: Table, schedule: Schedule | None, moving: Sequence[Parameter]) -> set[Parameter]:
    return {table.parameters[row] for row in null_space_of(table, None, schedule).moving()}.intersection(moving)


def too_few_occasions(null_space: NullSpace, moving: Sequence[Parameter]) -> Iterator[Diagnosis]:
    table = null_space.table
    for block in series_blocks(table, moving):
        schedule = schedule_of(null_space, [block])
        if schedule.occasions > distances_needed(table, block):
            continue
        if not (mended := _moving_under(table, schedule, moving) - _moving_under(table, None, moving)):
            continue
        distances = counted(schedule.occasions - 1, "distance")
        text = f"The series have too few occasions: they show covariances at {distances} in time."
        if any(parameter.block != block and parameter.op == "~~" for parameter in mended):
            text += (
                " Differences between persons and the carry-over both make one person's occasions alike. Only the way"
                " in which that likeness fades with the distance tells them apart."
            )
        enough = fewest_occasions(table, schedule.trends)
        yield Diagnosis("too few occasions", f"{text} It takes {enough} occasions in a row.")


def missing_distances(null_space: NullSpace, moving: Sequence[Parameter]) -> Iterator[Diagnosis]:
    """Apply where some variables lack distances that the series have."""
    table = null_space.table
    for block in series_blocks(table, moving):
        offered, schedule = distances_in(null_space.moments, block), schedule_of(null_space, [block])
        enough = min(schedule.occasions - 1, distances_needed(table, block))
        pairs = product(table.blocks[block].observed, table.blocks[block].observed)
        lacking = [pair for pair in pairs if len(offered.get(pair, ())) < enough]
        if lacking and len(_moving_under(table, None, moving)) < len(moving):
            names = (f"{named(table, [Node(block, later)])} after {earlier}" for later, earlier in lacking)
            text = f"The series show {listing(names, 4)} at too few distances in time, or at none."
            yield Diagnosis("too few distances", f"{text} Observe these variables at more of the occasions.")


def white_noise(null_space: NullSpace, moving: Sequence[Parameter]) -> Iterator[Diagnosis]:
    table, variances = null_space.table, {p.target: p for p in moving if p.kind == "variances"}
    blocks, sole = series_blocks(table, moving), Patterns(table).sole_indicators
    for factor, item in sole.items():
        if factor.block not in blocks or item not in variances or factor not in variances:
            continue
        if factor.name not in {
            lag.variable for lag in table.blocks[factor.block].lags if _acts(table, factor.block, lag.name)
        }:
            text = (
                f"Nothing of {named(table, [factor])} carries over to a later occasion, so its own part is white "
                f"noise. So is the measurement error of {item.name}, and only the sum of their variances shows."
            )
            yield Diagnosis("white noise", text, [factor], [variances[item]])


def _acts(table: Table, block: int, lag: str) -> bool:
    return bool(table.given_slopes.paths_from[Node(block, lag)])


def unmeasured_process(null_space: NullSpace, moving: Sequence[Parameter]) -> Iterator[Diagnosis]:
    table = null_space.table
    of_changes = [parameter for parameter in moving if parameter.is_of_change]
    ends = dict.fromkeys(end for p in of_changes for end in (p.target_variable, p.source_variable))
    if hidden := [node for node in ends if node in table.latents and not table.paths_from[node]]:
        text = (
            f"Nothing measures {named(table, hidden)}, which shows only in how the other processes move. Their series "
            "give the roots of the drift and a weight for each, which is less than the drift and the diffusion hold."
        )
        yield Diagnosis("unmeasured process", text, hidden)


def in_a_series(table: Table, node: Node) -> str:
    """Return what to add, for an occasion's variable, to the explanation of a path that lacks an instrument."""
    lags = table.blocks[node.block].lags
    if not any(lag.steps for lag in lags):
        return ""
    return (
        " The order in time does not help, as this path is simultaneous. A lag is an instrument only if the "
        "outcome's equation leaves it out."
    )
