"""The lowest level of the fast path. A unit is a person's pooled segments, or a lane of the others.

The estimates of work here only choose between two exact ways. They count passes of one column through one occasion.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayessem.data.sample import Cases
from bayessem.data.timeline import Indices
from bayessem.likelihoods.general.instructions import WIDTH
from bayessem.likelihoods.general.level import Level
from bayessem.likelihoods.general.patterns import Pattern
from bayessem.likelihoods.general.program import Program
from bayessem.likelihoods.general.variables import Variables
from bayessem.likelihoods.series.filtered import filtered_program
from bayessem.likelihoods.series.pooled import entries_of, pooled_program
from bayessem.likelihoods.series.segments import Segments, Shape

LOOP_FACTOR = 2  # the loop runs each occasion forward twice, and masks what may be missing
START_OCCASIONS = 8  # a block of lanes costs about so many occasions more, for its inputs and its first state
MOST_RECORDED = 20_000  # columns times occasions times pairs of variables, which take about a second to record


@dataclass(frozen=True, kw_only=True)
class SegmentLevel(Level):
    """The programs hold all the data, so the units have no columns."""

    recorded: list[Pattern]

    @classmethod
    def of(cls, variables: Variables, segments: Segments) -> "SegmentLevel":
        shapes = _worth_pooling(segments)
        programs: list[tuple[Program, Indices]] = []
        for together in _by_program(segments, shapes):
            parents = np.unique(np.concatenate([segments.parents[shape.segments] for shape in together]))
            programs.append((pooled_program(variables, segments, together, parents), parents))
        is_left = np.ones(len(segments.starts), dtype=bool)
        for shape in shapes:
            is_left[shape.segments] = False
        if is_left.any():
            programs.append(filtered_program(variables, segments, np.flatnonzero(is_left)))

        parents = np.concatenate([of_program for _, of_program in programs])
        units = np.split(np.arange(len(parents)), np.cumsum([len(of_program) for _, of_program in programs]))
        patterns = [Pattern(members, program) for members, (program, _) in zip(units, programs, strict=False)]
        without_columns = Cases((), np.empty((len(parents), 0)), pd.RangeIndex(len(parents)))
        return cls(variables, without_columns, parents, recorded=patterns)

    @cached_property
    def patterns(self) -> list[Pattern]:
        return self.recorded


def _worth_pooling(segments: Segments) -> list[Shape]:
    """Take the shapes in the order of what pooling saves, as far as makes the total work least."""
    shapes, variance_work = segments.shapes(), 2 + len(segments.linear.lags)
    if not shapes:
        return []
    sizes = np.array([_size_of(segments, shape) for shape in shapes])
    persons, columns, occasions = sizes.T
    pooled = WIDTH * np.ceil(persons / WIDTH) * (columns + variance_work) * occasions
    for_occasion = LOOP_FACTOR * (1 + variance_work)
    looped = for_occasion * np.array([len(shape.segments) for shape in shapes]) * occasions
    order = np.argsort(pooled / looped, kind="stable")

    left = segments.lengths.sum() - np.cumsum([0, *(len(shapes[k].segments) * shapes[k].length for k in order)])
    work = np.cumsum([0, *(pooled - looped)[order]]) + (left > 0) * for_occasion * WIDTH * START_OCCASIONS
    recorded = np.cumsum([0, *(columns * occasions)[order]]) * len(segments.linear.deviations) * variance_work
    return [shapes[k] for k in order[: np.argmin(work[recorded <= MOST_RECORDED])]]


def _size_of(segments: Segments, shape: Shape) -> tuple[int, int, int]:
    """Return the persons who have a shape, the rows of their R, and its occasions with those that give its state."""
    counts = np.unique(segments.parents[shape.segments], return_counts=True)[1]
    columns = min(int(counts.max()), len(entries_of(shape, segments.linear)))
    return len(counts), columns, shape.length + (0 if shape.is_first else segments.reach)


def _by_program(segments: Segments, shapes: Sequence[Shape]) -> list[list[Shape]]:
    """The shapes that most persons have share one program, and so its inputs and its variances."""
    everyone = len(np.unique(segments.parents))
    common: list[Shape] = []
    rare = []
    for shape in shapes:
        persons = len(np.unique(segments.parents[shape.segments]))
        if 2 * np.ceil(persons / WIDTH) >= np.ceil(everyone / WIDTH):
            common.append(shape)
        else:
            rare.append([shape])
    return [common, *rare] if common else rare
