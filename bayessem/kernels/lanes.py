"""SIMD vectors for numba: several floats, one in each lane, on which one instruction works at once.

The compiler seldom vectorizes loops as short as ours. `load4`, `load8` and `load16` read consecutive entries, and
`store` writes them. Like numba's own indexing, they check bounds only under NUMBA_BOUNDSCHECK=1.
Arithmetic is elementwise, and a float is broadcast to every lane.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

type Lanes = Any
_DOUBLE, _BITS, _PLACE = ir.DoubleType(), ir.IntType(64), ir.IntType(32)
_FRACTION_BITS, _BIAS = 52, 1023
_FUSED = ["contract"]  # a product and a sum may become one instruction, but nothing is reordered


class _LanesType(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"lanes{count}")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _LanesType) -> None:
        super().__init__(manager, kind, ir.VectorType(_DOUBLE, kind.count))


def _lanes_among(kinds: Sequence[Any]) -> _LanesType | None:
    return next((kind for kind in kinds if isinstance(kind, _LanesType)), None)


def _in_each_lane(instructions: Callable[..., Any]) -> Callable[..., Any]:
    """Return a code generator that broadcasts any float to the lanes, and then emits `instructions`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        count = signature.return_type.count
        empty, all_from_first = ir.VectorType(_DOUBLE, count)(ir.Undefined), ir.VectorType(_PLACE, count)(None)

        def spread(value: Any, kind: Any) -> Any:
            if isinstance(kind, _LanesType):
                return value
            number = context.cast(builder, value, kind, types.float64)
            return builder.shuffle_vector(builder.insert_element(empty, number, _PLACE(0)), empty, all_from_first)

        return instructions(builder, *map(spread, arguments, signature.args))

    return generate


def _define(operation: Any, instruction: str) -> None:
    """Teach numba an arithmetic operator on lanes."""
    type_callable(operation)(lambda _: lambda left, right: _lanes_among([left, right]))
    generate = _in_each_lane(lambda builder, *sides: getattr(builder, instruction)(*sides, flags=_FUSED))
    for sides in ((_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)):
        lower_builtin(operation, *sides)(generate)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), _instruction)
    _define(getattr(operator, f"i{_name}"), _instruction)


def address_in(context: Any, builder: Any, array_type: Any, array: Any, at: Any, count: int) -> Any:
    """Emit the address of an array's entry `at`. If bounds are checked, `count` entries from there must exist."""
    fields = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        for index in (at, builder.add(at, at.type(count - 1))):
            cgutils.do_boundscheck(context, builder, index, fields.nitems)
    return builder.gep(fields.data, [at])


def _lanes_address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
    (array, at, *_), count = arguments, kind.count if isinstance(kind, _LanesType) else 1
    address = address_in(context, builder, signature.args[0], array, at, count)
    return builder.bitcast(address, context.get_value_type(kind).as_pointer())


def _loader(result: Any) -> Any:
    @intrinsic
    def load(_: Any, array: Any, at: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.load(_lanes_address(context, builder, signature, arguments, result), align=8)

        return result(array, types.intp), generate

    return load


load1, load4, load8, load16 = map(_loader, (types.float64, _LanesType(4), _LanesType(8), _LanesType(16)))


@intrinsic
def store(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _lanes_address(context, builder, signature, arguments, lanes), align=8)

    return types.void(array, types.intp, lanes), generate


@intrinsic
def summed(_: Any, lanes: Any) -> Any:
    """The sum of the lanes, added in pairs."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        terms = [builder.extract_element(arguments[0], _PLACE(lane)) for lane in range(lanes.count)]
        while len(terms) > 1:
            half = len(terms) // 2
            terms = list(map(builder.fadd, terms[:half], terms[half:]))
        return terms[0]

    return types.float64(lanes), generate


@intrinsic
def if_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then if left < right else otherwise`."""
    result: Any = _lanes_among([left, right])
    choose = _in_each_lane(lambda builder, a, b, *options: builder.select(builder.fcmp_ordered("<", a, b), *options))
    return result(left, right, then, otherwise), choose


def _built_in(name: str) -> Any:
    """Return LLVM's function of this name, applied to each lane."""

    def call(builder: Any, x: Any) -> Any:
        kind = ir.FunctionType(x.type, [x.type])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{len(x.type)}f64"), [x])

    return intrinsic(lambda _, x: (x(x), _in_each_lane(call)))


root, magnitude, rounded = map(_built_in, ("sqrt", "fabs", "rint"))


@intrinsic
def power_of_two(_: Any, exponent: Any) -> Any:
    """Build 2^exponent from its bits. The exponents are whole, and within a float's range."""

    def assemble(builder: Any, x: Any) -> Any:
        bits = ir.VectorType(_BITS, len(x.type))
        biased = builder.bitcast(builder.fadd(x, x.type(2.0**_FRACTION_BITS + _BIAS)), bits)
        return builder.bitcast(builder.shl(biased, bits(_FRACTION_BITS)), x.type)

    return exponent(exponent), _in_each_lane(assemble)


@intrinsic
def exponent_of(_: Any, positive: Any) -> Any:
    """The binary logarithm, rounded down."""

    def extract(builder: Any, x: Any) -> Any:
        bits, large = ir.VectorType(_BITS, len(x.type)), x.type(2.0**_FRACTION_BITS)
        biased = builder.or_(builder.lshr(builder.bitcast(x, bits), bits(_FRACTION_BITS)), builder.bitcast(large, bits))
        return builder.fsub(builder.bitcast(biased, x.type), x.type(2.0**_FRACTION_BITS + _BIAS))

    return positive(positive), _in_each_lane(extract)


def polynomial(coefficients: Sequence[float]) -> Any:
    """Return the polynomial with these coefficients, the constant first, by Estrin's scheme.

    Its steps hardly wait for one another, as those of Horner's rule do.
    """

    def evaluate(builder: Any, x: Any) -> Any:
        terms = [x.type(float(coefficient)) for coefficient in coefficients]
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            sums = [builder.fadd(builder.fmul(b, x, flags=_FUSED), a, flags=_FUSED) for a, b in pairs]
            terms, x = sums + terms[2 * len(sums) :], builder.fmul(x, x)
        return terms[0]

    return intrinsic(lambda _, x: (x(x), _in_each_lane(evaluate)))
