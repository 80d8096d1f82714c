"""Products of three or more variables, and powers."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import bayessem as bs
from bayessem.spec.description.products import multipliers_of

THREE_WAY = "y ~ x + w + z + x:w + x:z + w:z + x:w:z"
CUBIC = "y ~ x + x:x + x:x:x"


def three_way_rows(n=400):
    rng = np.random.default_rng(1)
    x, w, z = 2 + rng.normal(size=(3, n))
    return pd.DataFrame({"x": x, "w": w, "z": z, "y": 0.5 * x * w * z + 0.1 * x**3 + rng.normal(size=n)})


def least_squares(y, columns):
    """Return the estimates and their errors, the intercept first."""
    design = np.column_stack([np.ones(len(y)), *columns])
    estimates, (squares,), *_ = np.linalg.lstsq(design, y)
    return estimates, np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * squares / len(y))


def test_a_repeated_part_counts_each_time():
    assert list(multipliers_of(["x"], ["x", "x", "x"])) == [("x", "x")] * 3
    assert list(multipliers_of(["z", "x"], ["x", "w", "z"])) == [("w",)]
    assert not list(multipliers_of(["x", "w"], ["w", "x"]))


@pytest.mark.parametrize("text", [THREE_WAY, CUBIC])
def test_default_priors_do_not_depend_on_the_origins(text):
    rows = three_way_rows()
    moved = rows.assign(x=rows.x + 100, w=rows.w - 30, z=rows.z + 7)
    near, far = (bs.Model(text, data).record.spec for data in (rows, moved))
    for row, _ in near.table.paths:
        assert far.priors[row].prior.arguments == pytest.approx(near.priors[row].prior.arguments, rel=0.01)


def test_a_three_way_interaction_is_that_of_least_squares():
    rows = three_way_rows()
    fit = bs.fit(THREE_WAY, rows, seed=1)
    centred = rows[["x", "w", "z"]] - rows[["x", "w", "z"]].mean()
    terms = [centred[list(names)].prod(axis=1) for size in (1, 2, 3) for names in combinations("xwz", size)]
    estimates, errors = least_squares(rows.y, terms)
    assert fit.draws("y~x:w:z").mean() == pytest.approx(estimates[-1], abs=0.2 * errors[-1])
    assert fit.effects("x", "y").at["y~x: total", "mean"] == pytest.approx(estimates[1], abs=0.2 * errors[1])

    slope = fit.draws("y~x") + 3 * fit.draws("y~x:w") - fit.draws("y~x:z") - 3 * fit.draws("y~x:w:z")
    assert fit.effects("x", "y", at={"w": 3, "z": -1}).at["y~x: total", "mean"] == pytest.approx(slope.mean())
    in_sds = estimates[-1] * centred.std().prod() / rows.y.std()
    assert fit.summary(standardized=True).at["y~x:w:z", "mean"] == pytest.approx(in_sds, rel=0.03)


def test_the_slopes_of_a_quartic_are_its_derivatives():
    rows = three_way_rows()
    fit = bs.fit(f"{CUBIC} + x:x:x:x", rows, seed=1)
    curve = np.polynomial.Polynomial([fit.draws(f"y~{':'.join('x' * power) or 1}").mean() for power in range(5)])
    found = fit.conditional_effects("x", "y", at={"x": [1, 4]})["mean"]
    assert found.tolist() == pytest.approx([*curve.deriv()([1, 4]), curve.deriv(2)(rows.x.mean())], rel=1e-6)


def test_simulated_rows_follow_a_product_with_an_outcome_for_a_part():
    text = "m ~ x\ny ~ m + x + w + b*m:x:w"
    rows = bs.Model(text).simulate(4000, {"b": 0.7}, seed=1)
    estimates, errors = least_squares(rows.y, [rows.m, rows.x, rows.w, rows.m * rows.x * rows.w])
    assert estimates[-1] == pytest.approx(0.7, abs=4 * errors[-1])


def test_a_categorical_predictor_has_no_square_within_a_product():
    rows = three_way_rows().assign(arm=["a", "b"] * 200)
    assert "y~x:arm(b):w" in bs.Model("y ~ x + w + arm + x:arm:w", rows).parameters["name"].tolist()
    with pytest.raises(bs.BayesSEMError, match="no square"):
        bs.Model("y ~ arm:x:arm", rows)


@pytest.mark.slow
@pytest.mark.parametrize("term", ["f:g:x", "f:f:f"])
def test_a_product_of_latent_variables_is_recovered(term):
    rng = np.random.default_rng(2)
    parts = dict(zip("fgx", rng.normal(size=(3, 500)), strict=True))
    product = np.prod([parts[name] for name in term.split(":")], axis=0)
    rows = pd.DataFrame({f"{name}{k}": parts[name] + 0.5 * rng.normal(size=500) for name in "fg" for k in (1, 2, 3)})
    rows = rows.assign(x=parts["x"], y=0.3 * parts["f"] + 0.3 * product + rng.normal(size=500))
    fit = bs.fit(f"f =~ f1 + f2 + f3\ng =~ g1 + g2 + g3\ny ~ f + g + x + {term}", rows, seed=1)
    draws = fit.draws(f"y~{term}")
    assert fit.converged
    assert draws.std() < 0.08
    assert draws.mean() == pytest.approx(0.3, abs=3 * draws.std())
