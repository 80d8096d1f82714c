"""Work space for kernels that take eight cases at once. A line holds one number for each of them."""

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import inlined
from bayessem.kernels.lanes import Lanes, load8, store

CASES = 8


@inlined
def line(lines: Floats, number: int) -> Lanes:
    return load8(lines, CASES * number)


@inlined
def set_line(lines: Floats, number: int, value: Lanes) -> None:
    store(lines, CASES * number, value)


@inlined
def add_to_line(lines: Floats, number: int, value: Lanes) -> None:
    store(lines, CASES * number, load8(lines, CASES * number) + value)
