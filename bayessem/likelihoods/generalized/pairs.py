"""Moves between lanes and a table of pairs, such as the two thresholds around each answer.

A pair's two numbers are neighbours, so one instruction reads or writes both. Each lane has its own place in the table.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bayessem.kernels.lanes import address_in

_PAIR, _PLACE = ir.VectorType(ir.DoubleType(), 2), ir.IntType(32)


def _places(context: Any, builder: Any, signature: Any, arguments: Any, lanes: int) -> list[Any]:
    """Emit each lane's place. The arguments start with the table, the places and where the lanes' ones start."""
    places_type, (_, places, at, *_) = signature.args[1], arguments
    indices = [builder.add(at, at.type(lane)) for lane in range(lanes)]
    addresses = [address_in(context, builder, places_type, places, index, 1) for index in indices]
    return [builder.sext(builder.load(address), at.type) for address in addresses]


def _pair_address(context: Any, builder: Any, signature: Any, arguments: Any, place: Any) -> Any:
    return builder.bitcast(address_in(context, builder, signature.args[0], arguments[0], place, 2), _PAIR.as_pointer())


def _shuffled(builder: Any, left: Any, right: Any, places: Any) -> Any:
    """Emit the vector of some entries of two vectors, which are numbered on from the left one's."""
    return builder.shuffle_vector(left, right, ir.VectorType(_PLACE, len(places))(list(places)))


@intrinsic
def load_pairs(_: Any, table: Any, places: Any, at: Any, like: Any) -> Any:
    """Return the first and the second numbers of the pairs at `places[at:]`, in as many lanes as `like` has."""
    result = types.UniTuple(like, 2)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        call = context, builder, signature, arguments
        pieces = [builder.load(_pair_address(*call, place), align=8) for place in _places(*call, like.count)]
        while len(pieces) > 2:
            neighbours = zip(pieces[::2], pieces[1::2], strict=True)
            pieces = [_shuffled(builder, left, right, range(2 * len(left.type))) for left, right in neighbours]
        halves = [_shuffled(builder, pieces[0], pieces[1], range(start, 2 * like.count, 2)) for start in (0, 1)]
        return context.make_tuple(builder, result, halves)

    return result(table, places, types.intp, like), generate


@intrinsic
def add_to_pairs(_: Any, sums: Any, places: Any, at: Any, first: Any, second: Any) -> Any:
    """Add lanes to the sums for the pairs at `places[at:]`.

    Each pair has a sum for each lane, from its place times the number of lanes on. So no lane waits for another's.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call, lanes = (context, builder, signature, arguments), first.count
        for lane, place in enumerate(_places(*call, lanes)):
            address = _pair_address(*call, builder.add(builder.mul(place, place.type(lanes)), place.type(2 * lane)))
            pair = _shuffled(builder, arguments[3], arguments[4], [lane, lanes + lane])
            builder.store(builder.fadd(builder.load(address, align=8), pair), address, align=8)

    return types.void(sums, places, types.intp, first, second), generate


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Ask the processor to bring an entry into its cache. Nothing is read, so the entry may lie past the end."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start = context.make_array(array)(context, builder, arguments[0]).data
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _PLACE, _PLACE, _PLACE])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, second_level, of_data = _PLACE(0), _PLACE(2), _PLACE(1)
        address = builder.bitcast(builder.gep(start, [arguments[1]]), cgutils.voidptr_t)
        builder.call(function, [address, for_reading, second_level, of_data])

    return types.void(array, types.intp), generate
