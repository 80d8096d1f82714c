"""A few long series of normal variables in continuous time, which `pieces.py` spreads over the lanes."""

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.intervals import intervals_after
from bayessem.data.sample import Cases, Sample
from bayessem.data.timeline import Timeline
from bayessem.kernels.parts import Part
from bayessem.likelihoods.fast_path import FastPath
from bayessem.likelihoods.general.recorder import Recorder
from bayessem.likelihoods.general.variables import Variables
from bayessem.likelihoods.series.linear_filter import LinearFilter
from bayessem.likelihoods.series.pieces import part_in_pieces, repays_cutting
from bayessem.likelihoods.series.segments import Slots
from bayessem.spec.description.table import Table


class ProcessPath(FastPath):
    @staticmethod
    def takes(table: Table, sample: Sample) -> bool:
        if table.has_levels or table.outcomes or not all(block.processes for block in table.blocks):
            return False
        return all(_takes_group(Variables(table, number), cases) for number, cases in enumerate(sample.cases))

    @property
    def is_exact(self) -> bool:
        return True

    def parts(self, near: Floats) -> list[Part]:
        return [_part(Variables(self.table, number), cases) for number, cases in enumerate(self.sample.cases)]


def _takes_group(variables: Variables, cases: Cases) -> bool:
    """A piece starts from a known state, which needs some time to gain a variance."""
    has_ties = (intervals_after(cases) == 0).any()
    is_linear = LinearFilter(variables, Recorder(variables.table, 1)).is_linear
    return is_linear and not has_ties and repays_cutting(Timeline.of(cases).lengths)


def _part(variables: Variables, cases: Cases) -> Part:
    timeline, linear = Timeline.of(cases), LinearFilter(variables, Recorder(variables.table, 1))
    intervals_before = np.roll(intervals_after(cases)[timeline.rows], 1)
    slots = Slots.of(cases, timeline, np.zeros_like(timeline.first_rows), linear)
    return part_in_pieces(variables, slots, intervals_before)
