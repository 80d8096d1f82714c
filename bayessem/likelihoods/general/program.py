"""One case's log-density on a tape, sorted into what depends on the parameters, on the case and on the node."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bayessem.common.arrays import Floats
from bayessem.kernels.callback import compiled_kernel
from bayessem.kernels.parts import Part
from bayessem.kernels.program import Op, Program, Tape, Value, apply
from bayessem.likelihoods.general.kernel import FAMILY, HEADER, INSTRUCTION, WIDTH, moderated
from bayessem.likelihoods.general.rules import Rule
from bayessem.spec.description.table import Table

_LIST = 99  # on the tape only: joins the operands of a family's log-density
_CALL = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 6)
_PARAMETER, _CASE, _NODE = range(3)


class Recorder:
    """A tape whose inputs are the free parameters, columns of data, a node's coordinates and random numbers."""

    def __init__(self, table: Table, n: int) -> None:
        self._tape, self._n = Tape(), n
        self._rows = [row for row in range(len(table.parameters)) if row not in table.constants]
        self._kinds: list[str] = []
        inputs = {row: self._input("parameter") for row in self._rows}
        self.values = [inputs[row] if row in inputs else table.constants[row] for row in range(len(table.parameters))]
        self.is_adaptive = self._input("column")  # the rule decides this one
        self._columns: dict[bytes, Value] = {}

    def _input(self, kind: str) -> Value:
        self._kinds.append(kind)
        return self._tape.input()

    def column(self, entries: ArrayLike) -> Any:
        """A constant column is a plain number, so that complete data pay nothing for missing values."""
        array = np.broadcast_to(np.asarray(entries, dtype=float), self._n)
        if (array == array[0]).all():
            return float(array[0])
        if (key := array.tobytes()) not in self._columns:
            self._columns[key] = self._input("column")
        return self._columns[key]

    def coordinate(self) -> Value:
        return self._input("coordinate")

    def random(self) -> Value:
        return self._input("random")

    def family(self, number: int, operands: Sequence[Any]) -> Value:
        """Return a family's log-density, given the five operands of each linear predictor."""
        last, *others = map(self._tape.register, operands)
        for register in others:
            last = self._tape.register((_LIST, last, register, register))
        return Value(self._tape, self._tape.register((FAMILY + number, last, last, last)))

    def compiled(self, result: Any, outputs: Sequence[Any] = ()) -> "CaseProgram":
        program = self._tape.program([result, *outputs])
        first, code = program.inputs + len(program.constants), program.code.tolist()
        by_kind = {kind: [k for k, own in enumerate(self._kinds) if own == kind] for kind in _KINDS}
        levels = [_KINDS[kind] for kind in self._kinds] + [_PARAMETER] * len(program.constants)
        varies = [kind in ("parameter", "coordinate") for kind in self._kinds] + [False] * len(program.constants)

        def operands_of(register: int) -> list[int]:
            op, a, b, _ = code[register - first] if register >= first else (0, 0, 0, 0)
            return [*operands_of(a), b] if op == _LIST else [register]

        steps: list[tuple[int, int, list[int]]] = []
        for to, (op, *operands) in enumerate(code, first):
            levels.append(max(_CASE * (op >= _LIST), *(levels[k] for k in operands)))
            varies.append(any(varies[k] for k in operands))
            if levels[to] and op != _LIST:
                steps.append((op, to, operands_of(operands[0]) if op >= FAMILY else operands))
        steps.sort(key=lambda step: levels[step[1]])
        once, ends = sum(levels[to] == _CASE for _, to, _ in steps), program.outputs.tolist()
        used = [*ends, *(k for *_, operands in steps for k in operands)]
        parameters = list(dict.fromkeys(k for k in used if levels[k] == _PARAMETER))
        inputs = [*parameters, *by_kind["column"], *by_kind["coordinate"], *by_kind["random"]]
        places, size = {k: WIDTH * place for place, k in enumerate(inputs)}, len(inputs)
        lines: list[int] = []
        lists: list[int] = []
        for op, to, operands in steps:
            places[to], own, width = WIDTH * size, [places[k] for k in operands], len(operands) // 5
            if op >= FAMILY:
                lines += [FAMILY, places[to], op - FAMILY, INSTRUCTION * len(steps) + len(lists), width, 0]
                lists += own
            else:
                lines += [op, places[to], *own, sum(varies[k] << bit for bit, k in enumerate(operands))]
            size += 1 + 3 * width
        at_nodes = [ends[0], *(k for *_, operands in steps[once:] for k in operands if varies[k])]
        results = {to for _, to, _ in steps[once:]}
        shared = [places[k] for k in dict.fromkeys(at_nodes) if k not in results]
        counts = (len(by_kind[kind]) for kind in ("column", "coordinate", "random"))
        widest = max((len(operands) // 5 for *_, operands in steps), default=0)
        header = [0, 0, len(parameters), *counts, size, once, len(steps), places[ends[0]], widest + 1]
        header += [len(shared), len(outputs)]
        sizes = [*header, *[0] * (HEADER - len(header)), *shared, *(places[k] for k in ends[1:]), *lines, *lists]
        costs = [1 if op == Op.MULTIPLY_ADD else 4 * (1 + len(operands) // 5 * 3) for op, _, operands in steps]
        return CaseProgram(
            self._rows,
            Program(program.inputs, program.constants, program.code, np.array(parameters, dtype=np.uint32)),
            [(to, *line) for to, line in enumerate(code, first) if levels[to] == _PARAMETER],
            np.array(sizes, dtype=np.int32),
            np.array([np.zeros(self._n), *map(np.frombuffer, self._columns)]),
            (sum(costs[:once]), sum(costs[once:]) + 6),
        )


_KINDS = {"parameter": _PARAMETER, "column": _CASE, "random": _CASE, "coordinate": _NODE}


@dataclass(frozen=True)
class CaseProgram:
    rows: list[int]  # of the table, which are the first inputs
    whole: Program  # its outputs are the kernel's parameters
    prelude: list[tuple[int, ...]]  # the instructions that depend on the parameters alone
    sizes: NDArray[np.int32]
    columns: Floats  # (column, case)
    costs: tuple[int, int]  # for each case, and for each of its nodes

    @property
    def dimensions(self) -> int:
        return int(self.sizes[4])

    def parameters(self, values: Any) -> list[Any]:
        """Return the kernel's parameters, in the arithmetic of the rows' `values`."""
        registers = dict(enumerate(values[row] for row in self.rows))
        registers |= dict(enumerate(self.whole.constants.tolist(), self.whole.inputs))
        for to, op, a, b, c in self.prelude:
            registers[to] = apply(Op(op), registers[a]) if op else registers[a] * registers[b] + registers[c]
        return [registers[k] for k in self.whole.outputs.tolist()]

    def at(self, values: Floats) -> Floats:
        """Return the (draw, parameter) array."""
        with np.errstate(all="ignore"):
            return np.array(np.broadcast_arrays(values[0], *self.parameters(values))[1:], dtype=float).T.copy()

    def part(self, mode: int, cases: NDArray[np.intp], rules: Sequence[Rule], weights: Floats | None = None) -> Part:
        """Return the kernel for these cases, in this order, with one rule for each 32 of them."""
        padded = np.append(cases, np.repeat(cases[-1], -len(cases) % WIDTH))
        table = np.vstack([np.ones(len(padded)) if weights is None else weights[padded], self.columns[:, padded]])
        table[0, len(cases) :], table[1] = 0.0, np.repeat([rule.is_adaptive for rule in rules], WIDTH)
        distinct = list(dict.fromkeys(rules))
        data = [table.reshape(len(table), -1, WIDTH).swapaxes(0, 1).ravel(), *(rule.nodes.ravel() for rule in distinct)]
        starts = dict(zip(distinct, np.cumsum(list(map(len, data))).tolist(), strict=False))
        sizes = np.append(self.sizes, [(starts[rule], len(rule.nodes)) for rule in rules]).astype(np.int32)
        sizes[[0, 1, 13]] = mode, len(cases), len(self.sizes)
        cost = WIDTH * sum(self.costs[0] + self.costs[1] * len(rule.nodes) for rule in rules)
        return Part(moderated, lambda values, _: self.parameters(values), sizes, np.concatenate(data), cost=cost)


def each_case(part: Part, parameters: Floats, width: int = 1, randoms: Floats | None = None) -> Floats:
    """Call the kernel for each draw, and return the (draw, case, `width`) numbers that it writes."""
    call, found = _CALL(compiled_kernel(moderated).address), np.empty((len(parameters), part.sizes[1], width))
    u = found if randoms is None else np.ascontiguousarray(randoms)
    arrays = [(array.ctypes.data, array.strides[0]) for array in (parameters, u, found)]
    sizes, data = part.sizes.ctypes.data, part.data.ctypes.data
    for draw in range(len(parameters)):
        own, given, written = (address + draw * stride for address, stride in arrays)
        call(own, None, sizes, data, given, written)
    return found
