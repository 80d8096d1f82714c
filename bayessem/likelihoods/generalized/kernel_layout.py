"""The layout of the kernel's arguments and of its work space. A line holds one number for each of eight cases.

moments   a constant, the prior precision's lower triangle, each predictor's weights on the design, the loadings,
          the families' parameters, a zero, and perhaps an offset for each predictor and case
sizes     the `Header`, the tables of `Shape`, and for each batch the places of its observations' two parameters
data      for each batch: the cases' counts, their covariates, each predictor's site and its observations;
          and then any quadrature rule
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, inlined
from bayessem.kernels.lanes import Lanes, load8, store

CASES = 8
# A site is one observation's normal approximation. Its lines are the precision, and the linear term's constant and
# weights on the observation's two parameters.
PRECISION, CONSTANT, ON_FIRST, ON_SECOND = range(4)
SITE_LINES, OBSERVATION_LINES = 4, 2


class Task(IntEnum):
    """The first two give the log-density and its gradient. The others write to `gradient`, batch by batch."""

    SAMPLE = 0
    INTEGRATE = 1
    EACH_CASE = 2  # each case's log-likelihood
    EACH_GRADIENT = 3  # that, and the case's own gradient
    EACH_POINT = 4  # at each node: the log weight, the latent values, the shifts, and the derivatives by the predictors


class Header(NamedTuple):
    task: int
    columns: int  # of the design, the constant included
    dimensions: int  # of the latent values
    unbounded: int  # the first dimensions, which no observation bounds
    predictors: int  # those of the free outcomes, and then one for each bounded dimension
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
    """What the kernel's steps need of the header, and the tables that follow it."""

    columns: int
    dimensions: int
    unbounded: int
    predictors: int
    offsets_step: int
    weights_at: int  # among the moments
    loadings_at: int
    sources: Ints  # each dimension's line of u, or -1 where the weight does not depend on it
    ends: Ints  # where each predictor's loadings start, and the last one's end
    loaded: Ints  # each loading's dimension
    outcomes: Ints  # an `OutcomeEntry` for each


class Batch(NamedTuple):
    """Eight cases."""

    design: Floats  # the counts stand in the constant's line
    sites: Floats
    observations: Floats
    places: Ints  # among the moments, of each predictor's first parameters and then its second ones


class Work(NamedTuple):
    """Lines that serve all nodes of a batch. `by_x` is the derivative of the log-likelihood by x."""

    means: Floats  # of the predictors
    first: Floats  # the observations' two parameters
    second: Floats
    predictor_values: Floats  # at the current node
    linear: Floats  # each site's linear term
    factor: Floats  # H, and then C, with the reciprocals on its diagonal
    centre: Floats  # inverse(C) times the linear terms
    by_latent: Floats
    by_factor: Floats
    by_centre: Floats
    by_means: Floats
    by_first: Floats
    by_second: Floats
    by_moments: Floats


class Point(NamedTuple):
    """The lines that belong to one value of u."""

    log_weight: Floats
    latent: Floats
    shifts: Floats  # what the latent values add to each predictor
    truncation: Floats  # for each bounded dimension: its step, and five derivatives


@inlined
def entry(table: Ints, at: int) -> int:
    """An unsigned index needs no test for counting from the end."""
    return np.int64(table[np.uint64(at)])  # type: ignore[return-value]


@inlined
def loadings_of(shape: Shape, predictor: int) -> range:
    return range(entry(shape.ends, predictor), entry(shape.ends, predictor + 1))


@inlined
def line(lines: Floats, number: int) -> Lanes:
    return load8(lines, CASES * number)


@inlined
def set_line(lines: Floats, number: int, value: Lanes) -> None:
    store(lines, CASES * number, value)


@inlined
def add_to_line(lines: Floats, number: int, value: Lanes) -> None:
    store(lines, CASES * number, load8(lines, CASES * number) + value)


@inlined
def cell(i: int, j: int) -> int:
    """Return the place of row i and column j <= i in a lower triangle."""
    return (i * (i + 1) >> 1) + j
