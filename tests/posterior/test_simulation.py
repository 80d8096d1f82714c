import numpy as np
import pytest
from helpers import data

import bayessem as bs


def test_ozennes_second_example_has_its_closed_form_moments():
    values = {"eta=~Y": 1, "eta=~E": 3, "eta~X": 0.25, "Y~~Y": 0.5, "E~~E": 2, "Y~1": 0.5, "E~1": 1.25}
    rows = bs.Model("eta =~ Y + E\neta ~ X", std_lv=True).simulate(200_000, values, seed=1)[["Y", "E", "X"]]
    np.testing.assert_allclose(rows.mean(), [0.5, 1.25, 0], atol=0.03)
    np.testing.assert_allclose(
        rows.cov(), [[1.5625, 3.1875, 0.25], [3.1875, 11.5625, 0.75], [0.25, 0.75, 1]], rtol=0.03
    )


def test_a_loop_follows_its_reduced_form():
    rows = bs.Model("y ~ 0.5*z\nz ~ -0.8*y\ny ~~ 0.3*z").simulate(200_000, seed=1)
    total = np.linalg.inv([[1, -0.5], [0.8, 1]])
    np.testing.assert_allclose(rows[["y", "z"]].cov(), total @ [[1, 0.3], [0.3, 1]] @ total.T, atol=0.01)


def test_a_product_is_made_of_its_factors():
    rows = bs.Model("m ~ x\ny ~ m + z + 0.7*m:z + -0.4*x:z").simulate(50_000, seed=1)
    design = np.column_stack([rows["m"], rows["z"], rows["m"] * rows["z"], rows["x"] * rows["z"]])
    assert set(rows) == {"m", "y", "x", "z"}
    np.testing.assert_allclose(np.linalg.lstsq(design, rows["y"])[0], [0.3, 0.3, 0.7, -0.4], atol=0.02)


def test_sizes_of_groups_and_clusters():
    model = bs.Model("level: 1\ny ~ x\nlevel: 2\ny ~ w", group={"arm": ["a", "b"]}, cluster="class")
    rows = model.simulate({"a": 12, "b": 8}, cluster_size=4, seed=1)
    assert rows.groupby("arm")["class"].nunique().to_dict() == {"a": 3, "b": 2}
    assert (rows.groupby("class")["w"].nunique() == 1).all()
    assert model.simulate(21, seed=1).equals(model.simulate(21, seed=1))
    assert len(model.simulate(21)) == 21


def test_a_fit_simulates_from_its_posterior_with_the_datas_covariates():
    rows = data("holzinger")
    fit = bs.fit("x4 ~ ageyr", rows, seed=1)
    assert (fit.simulate(seed=1)["ageyr"] == rows["ageyr"]).all()
    means = [fit.simulate(5000, seed=seed)["x4"].mean() for seed in range(200)]
    assert np.mean(means) == pytest.approx(rows["x4"].mean(), abs=0.02)
    assert np.std(means) == pytest.approx(rows["x4"].sem(), rel=0.2)


@pytest.mark.parametrize(
    ("n", "values", "mention"),
    [
        (0, {}, "n must"),
        (9, {"z": 1}, "'z'"),
        (9, {"x~~x": -1}, "0 or more"),
        (9, {"x~~y": 2}, "smaller"),
        (9, {"y|t1": 9}, "rising"),
    ],
)
def test_impossible_values_are_refused(n, values, mention):
    with pytest.raises(bs.BayesSEMError, match=mention):
        bs.Model("x ~~ y", ordered="y").simulate(n, values)
