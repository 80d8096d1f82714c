"""The short cuts for many groups and many rows give the rank that the whole Jacobian and all the rows do."""

import numpy as np
import pandas as pd
import pytest

import bayessem as bs
from bayessem.identification import finite_field, witness_rows
from bayessem.identification.null_space import axes, duals_along, slopes_of

ONE_FACTOR = "f =~ a + b + c"


@pytest.mark.parametrize(
    ("text", "equal", "deficiency"),
    [
        (ONE_FACTOR, [], 0),
        (ONE_FACTOR, ["loadings", "intercepts"], 0),
        ("f =~ a + b", [], 3),
        ("f =~ a + b", ["loadings"], 1),  # each group's own parameters follow from the shared one, which is open
        ("f =~ a + b", ["loadings", "intercepts"], 0),  # which only the groups' means together settle
        (f"{ONE_FACTOR}\na ~~ c(0, NA, 0)*b", [], 1),
        (f"{ONE_FACTOR}\na ~~ c(0, NA, 0)*b", ["loadings"], 0),
        ("f =~ a + c(k, l, m)*b\nk == 1\nm == l^2", [], 1),
    ],
)
def test_the_rank_by_groups_is_that_of_the_whole_jacobian(text, equal, deficiency):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 3)), columns=list("abc")).assign(g=[1, 2, 3] * 30)
    null_space = bs.Model(text, rows, group="g", group_equal=equal).record.draft.null_space
    table, size = null_space.table, len(null_space.table.independent)
    slopes = slopes_of(table, null_space.moments, duals_along(table, null_space.point, axes(table.independent)))
    assert size - finite_field.rank([slope.coeffs() for slope in slopes], size) == deficiency
    assert null_space._has_full_rank_by_groups == (deficiency == 0)
    assert null_space.deficiency == deficiency


@pytest.mark.parametrize(("values", "deficiency"), [([1, 1], 1), ([1, 2], 0)])
def test_a_single_row_beyond_the_first_batch_counts(monkeypatch, values, deficiency):
    """A dummy's square is the dummy. A third value, even in one row, tells the two slopes apart."""
    monkeypatch.setattr(witness_rows, "PAIRS_AT_ONCE", 20)
    rng = np.random.default_rng(0)
    x = np.zeros(200)
    x[[57, 133]] = values
    rows = pd.DataFrame({"x": x, "z": rng.normal(size=200), "y": rng.normal(size=200)})
    model = bs.Model("y ~ x + x:x\nsd(y) ~ z", rows)
    assert model.identify().deficiency == deficiency
