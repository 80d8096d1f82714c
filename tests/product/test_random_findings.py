"""Faults that random studies found, each as a small case."""

import numpy as np
import pandas as pd
import pytest

import bayessem as bs


def test_standardizing_leaves_the_shares_alone_whatever_the_unit_of_their_predictor():
    rng = np.random.default_rng(1)
    member = rng.random(200) < 0.3
    rows = pd.DataFrame({"y": rng.normal(5 * member), "age": 10 * rng.normal(4 + member)})
    fit = bs.fit("y ~ 1; class ~ age", rows, classes=2, seed=1, cores=1)
    np.testing.assert_allclose(fit.draws("share[1]", standardized=True), fit.draws("share[1]"))
    assert fit.draws("class~age[1]", standardized=True) == pytest.approx(
        fit.draws("class~age[1]") * rows["age"].std(ddof=0), rel=0.01
    )
