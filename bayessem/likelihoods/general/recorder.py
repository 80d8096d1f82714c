"""Records one unit's log-density on a tape, and sorts the instructions by how often they must run."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.kernels.program import Op, Tape, Value
from bayessem.kernels.program import Program as TapeProgram
from bayessem.likelihoods.general.instructions import (
    CHOICE,
    DERIVATIVES,
    FUNCTION,
    INSTRUCTION,
    OPERANDS,
    OPERATIONS,
    WIDTH,
)
from bayessem.likelihoods.general.program import Input, Prelude, Program, RowInput
from bayessem.spec.description.table import Table

_LIST = 50  # on the tape only: joins the operands of a function or a choice


class _Varies(IntEnum):
    """With what a value varies, and so when it is computed."""

    BY_PARAMETERS = 0
    BY_UNIT = 1
    BY_NODE = 2


class _Step(NamedTuple):
    """The operands of a MULTIPLY_ADD are the two factors of each of its products, and then the term they add to."""

    operation: int
    result: int
    operands: list[int]

    @property
    def predictors(self) -> int:
        """The linear predictors of a function. Other steps have none."""
        return len(self.operands) // OPERANDS if self.operation > CHOICE else 0

    @property
    def cost(self) -> int:
        """Roughly its operations for one unit."""
        return len(self.operands) // 2 if self.operation == Op.MULTIPLY_ADD else 4 + 12 * self.predictors


# The kinds of the tape's inputs, beside those of `Input`.
_PARAMETER, _COLUMN, _COORDINATE, _SUMMED = "parameter", "column", "coordinate", "summed"
_VARIES = {_PARAMETER: _Varies.BY_PARAMETERS, _COORDINATE: _Varies.BY_NODE, _SUMMED: _Varies.BY_NODE}
_VARIES |= dict.fromkeys(RowInput, _Varies.BY_NODE)
_LINEAR = (Input.ABOVE, Input.SHIFT, RowInput.MEAN, RowInput.GATHERED)  # in which a normal log-density is quadratic
_DIFFERENTIATED = (_PARAMETER, *_LINEAR, RowInput.COVARIANCE, RowInput.PROBABILITY)


@dataclass
class Coordinates:
    """Each input is a shift, with the node that is added to it. The terms of a sum can share one list of them."""

    inputs: list[tuple[Value, Any]]
    taken: int = 0

    @property
    def spare(self) -> list[Any]:
        """Those that only other terms have taken."""
        return [node + shift for shift, node in self.inputs[self.taken :]]


class Recorder:
    """A tape for `n` units. `values` holds each row of the table, as an input or a number."""

    def __init__(self, table: Table, n: int) -> None:
        self._tape, self._n = Tape(), n
        self._kinds: list[str] = []
        self._signs: dict[int, int] = {}  # each input that is the sign of an SD, with the variance's row
        self._rows = [row for row in range(len(table.parameters)) if row not in table.constants]
        free = {row: self.input(_PARAMETER) for row in self._rows}
        self.values = [free[row] if row in free else table.constants[row] for row in range(len(table.parameters))]
        self.is_adaptive = self.input(_COLUMN)  # 1 or 0, as each unit's rule decides
        self.input(Input.UNIFORM)
        self._columns: dict[bytes, Value] = {}
        self._summed: dict[bytes, Value] = {}
        self.table_rows: Sequence[int] = range(len(table.parameters))  # of the `values`
        self.coordinates = Coordinates([])

    def for_rows(self, rows: Sequence[int], coordinates: Coordinates) -> "Recorder":
        """Return a recorder on the same tape, for a table that has only these rows."""
        part = copy(self)
        part.values, part.table_rows, part.coordinates = [self.values[row] for row in rows], rows, coordinates
        return part

    def input(self, kind: str) -> Value:
        self._kinds.append(kind)
        return self._tape.input()

    def column(self, entries: ArrayLike) -> Any:
        """Return a number that differs by unit."""
        return self._varying(np.broadcast_to(np.asarray(entries, dtype=float), self._n), self._columns, _COLUMN)

    def summed(self, entries: Floats) -> Any:
        """Return a number that differs between the terms of the sum over the missing discrete values."""
        return self._varying(np.asarray(entries, dtype=float), self._summed, _SUMMED)

    def _varying(self, entries: Floats, known: dict[bytes, Value], kind: str) -> Any:
        """A constant is a plain number, so that complete data pay nothing for missing values."""
        if (entries == entries[0]).all():
            return float(entries[0])
        key = entries.tobytes()
        if key not in known:
            known[key] = self.input(kind)
        return known[key]

    def coordinate(self, has_nodes: bool, variance_row: int | None = None) -> Any:
        """Return a nearly standard normal coordinate: an input, which a rule's nodes may be added to."""
        coordinates = self.coordinates
        if coordinates.taken == len(coordinates.inputs):
            coordinates.inputs.append((self.input(Input.SHIFT), self.input(_COORDINATE) if has_nodes else 0.0))
        shift, node = coordinates.inputs[coordinates.taken]
        coordinates.taken += 1
        return node + self.signed(shift, variance_row)

    def signed(self, coordinate: Value, variance_row: int | None) -> Any:
        """Give it the sign of the SD that is sampled, so that the density is smooth where that SD passes zero."""
        if variance_row is None or self.table_rows[variance_row] not in self._rows:
            return coordinate
        sign = self.input(_PARAMETER)
        self._signs[len(self._kinds) - 1] = self.table_rows[variance_row]
        return coordinate * sign

    def varies_by_node(self, value: Any) -> bool:
        recorded = self._tape.program([value])
        return self._steps(recorded)[1][recorded.outputs[0]] == _Varies.BY_NODE

    def function(self, number: int, operands: Sequence[Any]) -> Value:
        """Return the result of one of the kernel's functions."""
        return self._with_list(FUNCTION + number, operands)

    def choice(self, position: Any, alternatives: Sequence[Any]) -> Value:
        """Return the alternative at a position that differs by unit."""
        return self._with_list(CHOICE, [position, *alternatives])

    def _with_list(self, operation: int, operands: Sequence[Any]) -> Value:
        listed, *others = map(self._tape.register, operands)
        for register in others:
            listed = self._tape.register((_LIST, listed, register, register))
        return Value(self._tape, self._tape.register((operation, listed, listed, listed)))

    def compiled(self, result: Any, handed: Sequence[Any], others: Sequence[Any]) -> Program:
        """The outputs are the values that are handed down, and then the others."""
        recorded = self._tape.program([result, *handed, *others])
        steps, varies, needs_derivative = self._steps(recorded)
        ends = recorded.outputs.tolist()
        steps = _with_sums_joined(steps, ends, varies)
        unit_steps = sum(varies[step.result] == _Varies.BY_UNIT for step in steps)

        by_kind = defaultdict(list)
        for register, kind in enumerate(self._kinds):
            by_kind[kind].append(register)
        used = [*ends, *(operand for step in steps for operand in step.operands)]
        parameters = [register for register in dict.fromkeys(used) if varies[register] == _Varies.BY_PARAMETERS]
        before_nodes = [*parameters, *by_kind[_COLUMN], *(register for kind in Input for register in by_kind[kind])]
        of_rows = [register for kind in RowInput for register in by_kind[kind]]
        first_registers = [*before_nodes, *by_kind[_COORDINATE], *by_kind[_SUMMED], *of_rows]
        places = {register: WIDTH * place for place, register in enumerate(first_registers)}
        code, register_count = _encoded(steps, places, needs_derivative)

        at_nodes = [operand for step in steps[unit_steps:] for operand in step.operands if needs_derivative[operand]]
        shared = [register for register in dict.fromkeys([ends[0], *at_nodes]) if varies[register] < _Varies.BY_NODE]
        costs = [step.cost for step in steps]
        first_result = recorded.inputs + len(recorded.constants)
        instructions = enumerate(recorded.code.tolist(), first_result)
        once = [(result, *line) for result, line in instructions if varies[result] == _Varies.BY_PARAMETERS]
        return Program(
            prelude=Prelude(self._rows, self._signs, recorded.inputs, recorded.constants.tolist(), once, parameters),
            columns=np.array([np.zeros(self._n), *map(np.frombuffer, self._columns)]),
            summed=np.array([*map(np.frombuffer, self._summed)]).T if self._summed else np.empty((1, 0)),
            inputs={kind: [places[register] for register in by_kind[kind]] for kind in Input},
            row_inputs={kind: [places[register] for register in by_kind[kind]] for kind in RowInput},
            dimensions=len(by_kind[_COORDINATE]),
            first_coordinate=WIDTH * len(before_nodes),
            register_count=register_count,
            code=code,
            unit_steps=unit_steps,
            steps=len(steps),
            predictors=max([1, *(step.predictors for step in steps)]),
            result=places[ends[0]],
            outputs=[places[register] for register in ends[1:]],
            is_quadratic=self._is_quadratic(recorded, len(handed)),
            shared=[places[register] for register in shared],
            unit_cost=sum(costs[:unit_steps]),
            node_cost=sum(costs[unit_steps:]) + 6,
        )

    def _is_quadratic(self, recorded: TapeProgram, handed: int) -> bool:
        of_result, *of_outputs = self._degrees(recorded)
        return of_result <= (0 if self._summed else 2) and max(of_outputs[:handed], default=0) <= 1

    def _degrees(self, recorded: TapeProgram) -> list[float]:
        """Return the degree of each output, as a polynomial in the inputs that may enter a normal density's mean."""
        degrees: list[float] = [kind in _LINEAR for kind in self._kinds]
        degrees += [0] * len(recorded.constants)
        for operation, a, b, c in recorded.code.tolist():
            if operation == Op.MULTIPLY_ADD:
                degrees.append(max(degrees[a] + degrees[b], degrees[c]))
            else:
                degrees.append(math.inf if degrees[a] or degrees[b] else 0)
        return [degrees[register] for register in recorded.outputs.tolist()]

    def _steps(self, recorded: TapeProgram) -> tuple[list[_Step], list[_Varies], list[bool]]:
        """Return the kernel's steps in order, and for each register what it varies by and if it has a derivative."""
        first_result, code = recorded.inputs + len(recorded.constants), recorded.code.tolist()
        varies = [_VARIES.get(kind, _Varies.BY_UNIT) for kind in self._kinds]
        varies += [_Varies.BY_PARAMETERS] * len(recorded.constants)
        needs_derivative = [kind in _DIFFERENTIATED for kind in self._kinds] + [False] * len(recorded.constants)

        def listed(register: int) -> list[int]:
            backwards = []
            while register >= first_result and code[register - first_result][0] == _LIST:
                _, register, last, _ = code[register - first_result]
                backwards.append(last)
            return [register, *reversed(backwards)]

        steps = []
        for result, (operation, *operands) in enumerate(code, first_result):
            earliest = _Varies.BY_UNIT if operation >= _LIST else _Varies.BY_PARAMETERS
            varies.append(max(earliest, *(varies[operand] for operand in operands)))
            needs_derivative.append(any(needs_derivative[operand] for operand in operands))
            if operation > _LIST:
                steps.append(_Step(operation, result, listed(operands[0])))
            elif operation != _LIST and varies[result] != _Varies.BY_PARAMETERS:
                steps.append(_Step(operation, result, operands))
        return sorted(steps, key=lambda step: varies[step.result]), varies, needs_derivative


def _with_sums_joined(steps: Sequence[_Step], outputs: Sequence[int], varies: Sequence[_Varies]) -> list[_Step]:
    """Join each partial sum to the only step that uses it, so that the kernel never stores it."""
    uses = Counter([*outputs, *(operand for step in steps for operand in step.operands)])
    joined: dict[int, _Step] = {}
    for step in steps:
        term = step.operands[-1]
        is_partial = term in joined and uses[term] == 1 and varies[term] == varies[step.result]
        if is_partial and step.operation == joined[term].operation == Op.MULTIPLY_ADD:
            *earlier, first_term = joined.pop(term).operands
            joined[step.result] = step._replace(operands=[*earlier, *step.operands[:-1], first_term])
        else:
            joined[step.result] = step
    return list(joined.values())


def _encoded(steps: Sequence[_Step], places: dict[int, int], needs_derivative: Sequence[bool]) -> tuple[list[int], int]:
    """Give each result its place. Return the code, followed by the lists of operands, and the registers' number."""
    register_count, instructions, lists = len(places), list[int](), list[int]()
    for step in steps:
        result = places[step.result] = WIDTH * register_count
        operands, listed_at = [places[operand] for operand in step.operands], INSTRUCTION * len(steps) + len(lists)
        if step.predictors:
            kinds = (step.operands[k::OPERANDS] for k in range(DERIVATIVES))
            needs = sum(any(needs_derivative[operand] for operand in kind) << bit for bit, kind in enumerate(kinds))
            instructions += [FUNCTION, result, step.operation - FUNCTION, listed_at, step.predictors, needs]
            lists += operands
        elif step.operation == CHOICE:
            instructions += [CHOICE, result, operands[0], listed_at, 0, 0]
            lists += operands[1:]
        elif step.operation == Op.MULTIPLY_ADD:
            *of_factors, of_term = (needs_derivative[operand] for operand in step.operands)
            instructions += [step.operation, result, operands[-1], listed_at, len(of_factors) // 2, of_term]
            for k in range(0, len(of_factors), 2):
                lists += [*operands[k : k + 2], of_factors[k] + 2 * of_factors[k + 1]]
        elif step.operation in OPERATIONS:
            instructions += [step.operation, result, operands[0], 0, 0, needs_derivative[step.operands[0]]]
        else:
            raise BayesSEMError(
                "A dispersion or a number of degrees of freedom would differ between cases, which is not supported. "
                "Give it no predictors and no part at a higher level."
            )
        register_count += 1 + DERIVATIVES * step.predictors
    return instructions + lists, register_count
