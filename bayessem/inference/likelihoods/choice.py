"""The parts that a design's likelihood has."""

from bayessem.data.sample import Sample
from bayessem.inference.likelihoods.normal import normal_part
from bayessem.inference.likelihoods.ordinal import ordinal_parts
from bayessem.inference.likelihoods.parts import Part
from bayessem.inference.likelihoods.two_level import two_level_parts
from bayessem.spec.table import Table


def parts_of(table: Table, sample: Sample) -> list[Part]:
    if table.categories:
        return ordinal_parts(table, sample.cases)
    if table.has_levels:
        return [
            part
            for position, cases in enumerate(sample.cases)
            for part in two_level_parts(2 * position, table.blocks[2 * position], table.blocks[2 * position + 1], cases)
        ]
    return [normal_part(number, block, sample.groups[number]) for number, block in enumerate(table.blocks)]
