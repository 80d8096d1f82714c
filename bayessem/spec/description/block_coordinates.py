"""A table's blocks by their group, their class and their level."""

from functools import cached_property

from bayessem.spec.description.blocks import Block


class BlockCoordinates:
    """What `Table` knows from its blocks alone. A block's `number` is its place in `blocks`."""

    blocks: tuple[Block, ...]

    @property
    def has_levels(self) -> bool:
        return self.blocks[0].level is not None

    @property
    def is_crossed(self) -> bool:
        """Whether the rows lie in several classifications, none of which holds another."""
        return len(self.blocks[0].unit.parents) > 1

    @property
    def depth(self) -> int:
        """The number of levels. Each crossed classification counts as one."""
        return len(self.levels_of(0))

    @cached_property
    def groups(self) -> tuple[str | None, ...]:
        """The groups' labels. A model without groups has one, which is None."""
        return tuple(dict.fromkeys(block.group for block in self.blocks))

    def group_of(self, block: int) -> int:
        """Return the position of a block's group. All classes are in one."""
        return self.groups.index(self.blocks[block].group)

    def blocks_of_group(self, position: int) -> list[int]:
        """Return a group's blocks: its levels from the lowest up, or its classes."""
        return [number for number, block in enumerate(self.blocks) if block.group == self.groups[position]]

    def block_at(self, group: int, level: int) -> int:
        """Return the block of the group at this position, at a level that counts from 1."""
        return self.levels_of(self.blocks_of_group(group)[0])[level - 1]

    @cached_property
    def lowest_blocks(self) -> tuple[int, ...]:
        """The block of the rows, in each group and class."""
        return tuple(number for number, levels in enumerate(self._levels) if number == levels[0])

    def levels_of(self, block: int) -> tuple[int, ...]:
        """Return the blocks of this one's group and class, from the lowest level up."""
        return self._levels[block]

    def blocks_above(self, block: int) -> tuple[int, ...]:
        """Return the blocks of the units in which this one's lie, from the nearest up."""
        return () if self.blocks[block].unit.is_crossed else self.blocks_after(block)

    def blocks_after(self, block: int) -> tuple[int, ...]:
        """Return those above it, or the later of the classifications that it is crossed with.

        Of the blocks that share a variable, the last has its mean.
        """
        levels = self.levels_of(block)
        return levels[levels.index(block) + 1 :]

    def block_below(self, block: int) -> int | None:
        """Return the block of the units that lie directly within this one's."""
        lower = (number for number in reversed(self.levels_of(block)) if block in self.blocks_above(number))
        return next(lower, None)

    @cached_property
    def _levels(self) -> list[tuple[int, ...]]:
        numbers = {(block.group, block.latent_class, block.unit): number for number, block in enumerate(self.blocks)}
        levels: dict[int, tuple[int, ...]] = {}
        for number, block in enumerate(self.blocks):  # a unit comes before its parent
            if number not in levels:
                chain = tuple(numbers[block.group, block.latent_class, unit] for unit in block.unit.and_ancestors)
                levels |= dict.fromkeys(chain, chain)
        return [levels[number] for number in range(len(self.blocks))]
