"""The layout of the kernel's arguments and of its work space. A line holds one number for each of eight cases.

moments   the entries of four sparse matrices (see `Shape`), each predictor's weights on the design, a constant,
          the pairs of the families' parameters, and perhaps an offset for each predictor and case
sizes     the `Header`, the tables of `Shape`, and the place of each observation's pair, batch by batch
data      each batch's counts, covariates and sites; then each batch's observations; and then any quadrature rule
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, inlined
from bayessem.kernels.lanes import Lanes, load1
from bayessem.likelihoods.lines import add_to_line, line

SITE_LINES, OBSERVATION_LINES = 4, 2
NONE = -1  # in a table of places


class Task(IntEnum):
    """The first two give the log-density and its gradient."""

    SAMPLE = 0
    INTEGRATE = 1
    EACH_CASE = 2  # writes each case's log-likelihood to `gradient`
    EACH_GRADIENT = 3  # adds each case's own gradient to a row of `gradient`
    REFIT = 4  # improves the sites in `data`


class Header(NamedTuple):
    task: int
    has_gradient: int  # if not, the first two tasks stop at the log-density
    columns: int  # of the design, the constant included
    dimensions: int  # of the latent values
    cells: int  # of their precision
    updates: int  # of those cells, in an elimination
    free: int  # the predictors of the free outcomes
    predictors: int  # those, and then one for each bounded dimension
    outcomes: int  # that are free
    moments: int  # before the offsets
    batches: int
    nodes: int
    node_step: int  # from one node of u or of a rule to the next
    batch_step: int  # from one batch's nodes to the next one's, or 0 if they share them
    offsets_step: int  # from one predictor's offsets to the next one's, or 0 if there are none


class OutcomeEntry(NamedTuple):
    family: int
    first_predictor: int
    predictors: int


OUTCOME_LENGTH = len(OutcomeEntry._fields)


class Shape(NamedTuple):
    """What the kernel's steps need of the header, and the tables that follow it.

    A sparse matrix is given by where each row's entries start among the moments, and where the last row's end.
    """

    columns: int
    dimensions: int
    free: int
    predictors: int
    offsets_step: int
    cell_count: int
    weights_at: int  # among the moments
    constant_at: int
    cells: Ints  # the prior precision's upper triangle, with every cell that elimination fills. The diagonal leads.
    products: Ints  # (cell, predictor): the product of the predictor's loadings on the cell's two dimensions
    by_dimension: Ints  # (dimension, predictor) loadings
    by_predictor: Ints  # the same loadings, transposed. All of their derivative goes to `by_dimension`.
    entry_columns: Ints  # of each entry of those four
    bounds: Ints  # each dimension's predictor, or `NONE` where no observation bounds it
    outcomes: Ints  # an `OutcomeEntry` for each
    updates: Ints  # for each dimension, and each pair of its cells off the diagonal: the cell that they change
    sources: Ints  # each dimension's line of u, or `NONE` where the weight does not depend on it


class Batch(NamedTuple):
    """Eight cases. A site is one observation's normal approximation, and has a line in each of four fields."""

    design: Floats  # the counts stand in the constant's line
    precisions: Floats
    constants: Floats  # in the linear terms
    on_first: Floats  # the weights of the site's centre on the observation's two parameters
    on_second: Floats
    later: Floats  # the following batches' data
    observations: Floats
    places: Ints  # of each observation's pair, among the moments


class Work(NamedTuple):
    """Lines that serve all nodes of a batch. `by_x` is the derivative of the log-likelihood by x."""

    means: Floats  # of the predictors
    first: Floats  # the observations' two parameters
    second: Floats
    linear: Floats  # each site's linear term
    precision: Floats  # the cells of H, each as its dimension's elimination found it
    pulls: Floats  # r, likewise
    sds: Floats  # of each dimension, given the later ones and without its own site
    variances: Floats  # the same, squared and with that site
    origins: Floats  # its mean with that site, if the later ones are zero
    by_latent: Floats
    by_precision: Floats
    by_pulls: Floats
    by_linear: Floats
    by_means: Floats
    by_first: Floats
    by_second: Floats
    by_moments: Floats  # a line for each moment. A pair's two hold one lane's pair after another.


class Point(NamedTuple):
    """The lines that belong to one value of u."""

    log_weight: Floats
    latent: Floats
    centres: Floats  # each dimension's mean given the later ones, in its SDs
    truncation: Floats  # for each bounded dimension's predictor: its step, and five derivatives


@inlined
def entry(table: Ints, at: int) -> int:
    """An unsigned index needs no test for counting from the end."""
    return np.int64(table[np.uint64(at)])  # type: ignore[return-value]


@inlined
def plus_row_times(total: Lanes, shape: Shape, moments: Floats, matrix: Ints, row: int, lines: Floats) -> Lanes:
    """Return `total` plus the product of a sparse matrix's row and a vector of lines."""
    for place in range(entry(matrix, row), entry(matrix, row + 1)):
        total += load1(moments, place) * line(lines, entry(shape.entry_columns, place))
    return total


@inlined
def differentiate_row(by_total: Lanes, shape: Shape, by_moments: Floats, matrix: Ints, row: int, lines: Floats) -> None:
    """Carry the derivative by such a product back to the row's entries."""
    for place in range(entry(matrix, row), entry(matrix, row + 1)):
        add_to_line(by_moments, place, by_total * line(lines, entry(shape.entry_columns, place)))
