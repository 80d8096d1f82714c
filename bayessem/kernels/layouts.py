"""Named fields for the flat arrays that a kernel takes.

A layout is a NamedTuple of integers. Python writes it into an array as the sequence that it is, and compiled code reads
it back with `read_record`. Both sides use the one definition, so they cannot disagree on a position.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from bayessem.kernels.jit import Ints, inlined
from bayessem.kernels.lanes import address_in


@intrinsic
def read_record(_: Any, layout: Any, integers: Any) -> Any:
    """Return the first entries of an array as the NamedTuple `layout`, each widened to 64 bits."""
    count = len(layout.instance_class._fields)
    record = types.NamedUniTuple(types.int64, count, layout.instance_class)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        fields = []
        for place in range(count):
            address = address_in(context, builder, integers, arguments[1], context.get_constant(types.intp, place), 1)
            fields.append(context.cast(builder, builder.load(address), integers.dtype, types.int64))
        return context.make_tuple(builder, record, fields)

    return record(layout, integers), generate


@inlined
def split(array: Any, length: int) -> tuple[Any, Any]:
    """Return the first `length` entries, and the rest. Only a `leaf` may call this, as it returns arrays."""
    return array[:length], array[length:]


def with_header(sizes: Ints, header: Sequence[int]) -> Ints:
    """Return the sizes with another header of the same layout."""
    return np.concatenate([header, sizes[len(header) :]]).astype(np.int32)
