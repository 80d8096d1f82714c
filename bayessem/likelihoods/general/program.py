"""A recorded log-density, and the arguments with which `kernel.py` runs it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.kernels.calls import NOTHING, call_for_each_draw
from bayessem.kernels.parts import Kernel
from bayessem.kernels.program import Op, apply, signed_sqrt, sqrt
from bayessem.likelihoods.general.instructions import WIDTH
from bayessem.likelihoods.general.kernel import Header, Task, unit_densities
from bayessem.likelihoods.quadrature.rules import Rule

type Indices = NDArray[np.intp]

RUNS = (32, 16, 8, 4, 2)  # the blocks in a row that share their parents, as far as the parents' sizes allow


class Input(StrEnum):
    """The numbers that a call may give each unit. Those that it does not give are 0."""

    ABOVE = "above"  # what its parent hands down
    SHIFT = "shift"  # its coordinates, or what is added to the nodes of a rule
    BELOW = "below"  # the normal approximation to its children's likelihood
    SEED = "seed"  # the derivatives of its children's log-likelihood by what it hands down
    RANDOM = "random"  # standard normal numbers, for a draw of what is eliminated
    UNIFORM = "uniform"  # for the draw of a node


class RowInput(StrEnum):
    """The numbers that differ between the occasions of a series."""

    COLUMN = "row column"
    MEAN = "carried mean"
    COVARIANCE = "carried covariance"
    PROBABILITY = "carried probability"
    GATHERED = "gathered"  # from the call's state, and with a derivative


@dataclass(frozen=True)
class Prelude:
    """The instructions that depend on the parameters alone. Their results are the kernel's parameters."""

    rows: list[int]  # of the table, which fill the first registers
    signs: Mapping[int, int]  # the registers that hold the sign of an SD, each with the variance's row
    first_constant: int
    constants: list[float]
    instructions: list[tuple[int, ...]]
    results: list[int]

    def run(self, values: Any) -> list[Any]:
        registers = dict(enumerate(values[row] for row in self.rows))
        registers |= {register: signed_sqrt(values[row]) / sqrt(values[row]) for register, row in self.signs.items()}
        registers |= dict(enumerate(self.constants, self.first_constant))
        for result, operation, a, b, c in self.instructions:
            if operation == Op.MULTIPLY_ADD:
                registers[result] = registers[a] * registers[b] + registers[c]
            else:
                registers[result] = apply(Op(operation), registers[a])
        return [registers[result] for result in self.results]


class Plan(NamedTuple):
    """The order in which a program's units are run, and a rule for each block of 32 of them."""

    order: Indices
    rules: Sequence[Rule]

    @classmethod
    def with_one_rule(cls, n: int, rule: Rule) -> "Plan":
        return cls(np.arange(n), [rule] * -(-n // WIDTH))

    @classmethod
    def by_parent(cls, parents: Indices, rule: Rule) -> "Plan":
        """Give each lane a run of units with one parent, so that several blocks in a row have the same inputs."""
        left, pieces = np.argsort(parents, kind="stable"), []
        for run in RUNS:
            _, firsts, sizes = np.unique(parents[left], return_index=True, return_counts=True)
            ends_of_runs = np.repeat(firsts + sizes - sizes % run, sizes)
            in_runs = np.flatnonzero(np.arange(len(left)) < ends_of_runs)
            in_runs = in_runs[: len(in_runs) - len(in_runs) % (WIDTH * run)]
            pieces.append(left[in_runs].reshape(-1, WIDTH, run).swapaxes(1, 2).ravel())
            left = np.delete(left, in_runs)
        return cls.with_one_rule(len(parents), rule)._replace(order=np.concatenate([*pieces, left]))


class Call(NamedTuple):
    sizes: NDArray[np.int32]
    data: Floats
    cost: int  # roughly the operations in it
    kernel: Kernel = unit_densities

    def run(self, parameters: Floats, state: Floats, written: Floats) -> None:
        """Call the kernel for each draw. The arrays are contiguous, and have the draws on their first axis."""
        call_for_each_draw(self.kernel, parameters, NOTHING, self.sizes, self.data, state, written)


@dataclass(frozen=True)
class Program:
    """A register is given by its place in the kernel's array of values."""

    prelude: Prelude
    columns: Floats  # (column, unit); the first says whether the unit's rule is adaptive
    summed: Floats  # (term, number), for the sum over the missing discrete values
    inputs: Mapping[Input, list[int]]
    row_inputs: Mapping[RowInput, list[int]]
    dimensions: int  # of the rule that it needs
    first_coordinate: int
    register_count: int
    code: list[int]
    unit_steps: int
    steps: int
    predictors: int
    result: int
    outputs: list[int]
    is_quadratic: bool  # in the values from above and the coordinates, with handed values that are linear
    shared: list[int]
    unit_cost: int
    node_cost: int
    coordinate_names: Sequence[str] = ()  # of the variables that the coordinates stand for
    summed_names: Sequence[str] = ()

    @property
    def parameter_count(self) -> int:
        return len(self.prelude.results)

    @property
    def row_coordinates(self) -> int:
        """Those that a series' occasions have, which a call finds at the start of its state."""
        return 0

    @property
    def parameter_registers(self) -> list[int]:
        return [WIDTH * k for k in range(self.parameter_count)]

    def parameters(self, values: Any) -> list[Any]:
        """Return the kernel's parameters, in the arithmetic of the rows' `values`."""
        return self.prelude.run(values)

    def in_rows(self, rows: Sequence[int]) -> "Program":
        """Return the program for a larger table, in which its own has these rows."""
        signs = {register: rows[row] for register, row in self.prelude.signs.items()}
        return replace(self, prelude=replace(self.prelude, rows=[rows[row] for row in self.prelude.rows], signs=signs))

    def at(self, values: Floats) -> Floats:
        """Return the kernel's (draw, parameter) array, for (row, draw) values."""
        parameters = np.empty((values.shape[1], self.parameter_count))
        with np.errstate(all="ignore"):
            for place, draws in enumerate(self.parameters(values)):
                parameters[:, place] = draws
        return parameters

    def call(
        self,
        task: Task,
        plan: Plan,
        addresses: Mapping[Input, Indices],
        targets: Indices | None = None,
        reported: Sequence[int] = (),
        weights: Floats | None = None,
    ) -> Call:
        """`addresses` are (unit, input) places in the state, and `targets` the rows that the units' results go to."""
        data, rules = self._data(plan, weights)
        kinds = [kind for kind in Input if kind in addresses]
        registers = {kind: self.inputs[kind] for kind in kinds}
        table = np.hstack(
            [np.empty((self.columns.shape[1], 0)), *(addresses[k][:, : len(registers[k])] for k in kinds)]
        )
        lists: dict[str, Any] = {
            "shared_at": self.shared,
            "reported_at": reported,
            "inputs_at": [register for kind in kinds for register in registers[kind]],
            "addresses_at": table[plan.order].ravel(),
            "targets_at": [] if targets is None else targets[plan.order],
            "rules_at": rules.ravel(),
            "continued_at": _is_continued(
                np.column_stack([table, *([] if targets is None else [targets])])[plan.order]
            ),
            "code_at": self.code,
        }
        starts = len(Header._fields) + np.cumsum([0, *map(len, lists.values())])
        header = Header(
            task=task,
            units=len(plan.order),
            parameters=self.parameter_count,
            columns=len(self.columns),
            coordinates=self.dimensions + self.summed.shape[1],
            first_coordinate=self.first_coordinate,
            registers=self.register_count,
            unit_steps=self.unit_steps,
            steps=self.steps,
            result=self.result,
            uniform=self.inputs[Input.UNIFORM][0],
            predictors=self.predictors,
            shared=len(self.shared),
            reported=len(reported),
            inputs=table.shape[1],
            differentiated=sum(len(registers.get(kind, ())) for kind in (Input.ABOVE, Input.SHIFT)),
            **dict(zip(lists, starts.tolist(), strict=False)),
        )
        sizes = np.concatenate([header, *lists.values()]).astype(np.int32)
        return Call(sizes, data, self.cost(plan))

    def cost(self, plan: Plan) -> int:
        nodes = len(self.summed) * sum(len(rule.nodes) for rule in plan.rules)
        return WIDTH * (self.unit_cost * len(plan.rules) + self.node_cost * nodes)

    def weight_places(self, plan: Plan) -> Indices:
        """Return where each unit's weight is in a call's data."""
        blocks, lanes = np.divmod(np.arange(len(plan.order)), WIDTH)
        return blocks * WIDTH * (1 + len(self.columns)) + lanes

    def _data(self, plan: Plan, weights: Floats | None) -> tuple[Floats, Indices]:
        """Return each block's weights and columns and then the nodes, and each block's first node and their number."""
        padded = np.pad(plan.order, (0, -len(plan.order) % WIDTH), mode="edge")
        table = np.vstack([np.ones(len(padded)) if weights is None else weights[padded], self.columns[:, padded]])
        table[0, len(plan.order) :] = 0.0
        table[1] = np.repeat([rule.is_adaptive for rule in plan.rules], WIDTH)
        pieces, extents, start = [table.reshape(len(table), -1, WIDTH).swapaxes(0, 1).ravel()], {}, table.size
        for rule in dict.fromkeys(plan.rules):
            terms = np.tile(self.summed, (len(rule.nodes), 1))
            nodes = np.hstack([np.repeat(rule.nodes, len(self.summed), axis=0), terms])
            pieces.append(nodes.ravel())
            extents[rule], start = (start, len(nodes)), start + nodes.size
        return np.concatenate(pieces), np.array([extents[rule] for rule in plan.rules])


def _is_continued(places: Floats) -> NDArray[np.bool_]:
    """Return, for each block of these (unit, place) rows, whether the next is full and has the same."""
    full = len(places) // WIDTH
    blocks = places[: full * WIDTH].reshape(full, WIDTH * places.shape[1])
    is_same = (blocks[:-1] == blocks[1:]).all(axis=1)
    return np.pad(is_same, (0, -(-len(places) // WIDTH) - len(is_same)))
