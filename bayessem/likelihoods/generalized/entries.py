"""The kernel's four sparse matrices: their entries as moments, and their patterns as tables. `Shape` describes them."""

from collections.abc import Mapping, Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from bayessem.likelihoods.generalized.sparsity import Links


class Entries:
    """`loaded` has the dimensions on which each free predictor loads, in rising order."""

    def __init__(self, links: Links, loaded: Sequence[Sequence[int]]) -> None:
        self._loaded, self._by_row = loaded, [[i, *later] for i, later in enumerate(links)]
        self.cells = [(i, k) for i, row in enumerate(self._by_row) for k in row]
        places = {cell: place for place, cell in enumerate(self.cells)}
        self.updates = [places[pair] for later in links for pair in combinations_with_replacement(later, 2)]
        self._by_cell: list[list[int]] = [[] for _ in self.cells]
        for j, dimensions in enumerate(loaded):
            for pair in combinations_with_replacement(dimensions, 2):
                self._by_cell[places[pair]].append(j)
        self._by_dimension = [self._by_cell[places[i, i]] for i in range(len(links))]

    @property
    def _matrices(self) -> list[Sequence[Sequence[int]]]:
        """The columns of each row of each matrix."""
        return [self._by_row, self._by_cell, self._by_dimension, self._loaded]

    def __len__(self) -> int:
        return sum(len(row) for matrix in self._matrices for row in matrix)

    @property
    def tables(self) -> list[int]:
        """Where each matrix's rows start and end, and then each entry's column."""
        ends: list[int] = []
        for matrix in self._matrices:
            ends += np.cumsum([ends[-1] if ends else 0, *map(len, matrix)]).tolist()
        return [*ends, *(column for matrix in self._matrices for row in matrix for column in row)]

    def values(self, precision: Sequence[Sequence[Any]], loadings: Sequence[Mapping[int, Any]]) -> list[Any]:
        """`loadings` has each free predictor's, by dimension."""
        values = [precision[i][k] for i, k in self.cells]
        for (i, k), predictors in zip(self.cells, self._by_cell, strict=True):
            values += [loadings[j][i] * loadings[j][k] for j in predictors]
        for i, predictors in enumerate(self._by_dimension):
            values += [loadings[j][i] for j in predictors]
        for of_predictor, dimensions in zip(loadings, self._loaded, strict=True):
            values += [of_predictor[i] for i in dimensions]
        return values
