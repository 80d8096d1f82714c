import numpy as np
import pandas as pd
import pytest
from helpers import data, read_json
from teaching import BRUNNER, number_of, ram_moments, random_models, random_values

import bayessem as bs

LAVA = read_json("lava.json")


def rows(model):
    return model.parameters.set_index("name").sort_index()[["free", "value", "label"]]


@pytest.mark.parametrize("case", LAVA, ids=lambda case: case["text"])
def test_a_lava_model_has_lavas_parameters_and_likelihood(case, holzinger):
    model = bs.Model.from_lava(case["text"], holzinger, latent=case["latent"])
    table, values = model.record.spec.table, {}
    for row in case["rows"]:
        stem = f"{row['lhs']}{row['op']}{row['rhs']}"
        found = table.find(stem) if table.find(stem) is not None else table.find(f"{row['rhs']}=~{row['lhs']}")
        assert table.parameters[found].fixed == (None if row["free"] else row["value"]), stem
        values[table.parameters[found].name] = row["value"]
    assert model.identify().n_free == case["n_free"]
    assert set(table.blocks[0].covariates) == set(case["covariates"])
    assert model.loglik(values) == pytest.approx(case["loglik"], abs=1e-5)
    pd.testing.assert_frame_equal(bs.Model(model.syntax, holzinger).parameters, model.parameters)


@pytest.mark.parametrize(
    "text",
    [
        "Y ~ eta\nE ~ eta\neta[0:1] ~ X + Z",
        "lvm(c(Y, E) ~ eta,\n    eta[0:1] ~ X +\n Z)  # as in R",
        "\r\nY + E ~ eta;\r\n eta[0 : 1]~X\r\n  + Z,\r\n",
        "c(Y,\n E) ~ eta[0:1], eta ~ X, eta ~ Z",
    ],
)
def test_lava_formulas_may_be_laid_out_freely(text):
    expected = bs.Model("eta =~ NA*Y + E; eta ~~ 1*eta; eta ~ X + Z")
    pd.testing.assert_frame_equal(rows(bs.Model.from_lava(text, latent="eta")), rows(expected))


def test_a_stray_name_is_an_error_in_the_users_own_formula():
    with pytest.raises(bs.BayesSEMError, match=r"'Age' is neither.*latent=\.\n    Y~eta\+Age,E~eta.*\n {10}\^\^\^$"):
        bs.Model.from_lava("Y~eta+Age,E~eta,eta[0:1]~X", data("ozenne_2yx"), latent=["eta"])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("eta =~ Y + E", {}, "no '=~'"),
        ("Y ~ eta", {"latent": ["etta"]}, "in no formula. Did you mean 'eta'"),
        ("Y ~ 2*x, Y ~ 3*x", {}, "both 2.0 and 3.0"),
        ("Y ~ log(x)", {}, "a variable belongs here"),
        ("Y ~ x - z", {}, "negative weight"),
        ("Y[0:1:2] ~ x", {}, "an intercept and a variance"),
        ("Y[0:-1] ~ x", {}, "variance cannot be negative"),
        ("c(Y, E ~ x", {}, "never closed"),
        ("Y ~ Y", {}, "predict itself"),
        ("Y ~ eta", {"latent": "eta", "std_lv": True}, "takes no std_lv"),
        (" # nothing", {}, "empty"),
    ],
)
def test_lava_mistakes_are_refused(text, options, message):
    with pytest.raises(bs.BayesSEMError, match=message):
        bs.Model.from_lava(text, **options)


def test_a_default_that_undoes_a_label_is_noted():
    model = bs.Model.from_lava("Y ~ lambda*eta, E ~ lambda*eta", latent="eta")
    assert any("Y~eta (lambda)" in note for note in model.notes)


def test_lava_takes_groups_and_priors(holzinger):
    options = {"group": "school", "group_equal": "loadings", "priors": {"loadings": "normal(1, 0.5)"}}
    parameters = bs.Model.from_lava("c(x1, x2, x3) ~ f", holzinger, latent="f", **options).parameters.set_index("name")
    assert parameters.at["f=~x2[Grant-White]", "prior"] == "normal(1, 0.5)"
    assert parameters.at["x1~1[Grant-White]", "value"] == 0


def test_matrices_come_back_as_they_went_in():
    model = bs.Model.from_matrices(**BRUNNER)
    found = model.matrices()
    assert (found.x, found.y, found.d) == (["X"], ["Y1", "Y2"], ["W", "V1", "V2"])
    for key in found.sympy:
        given = np.array(BRUNNER[key], dtype=object)
        given = np.diag(given) if key in ("psi", "omega") else given
        assert list(map(str, found.sympy[key])) == list(map(str, given.flat))
    pd.testing.assert_frame_equal(bs.Model(model.syntax).parameters, model.parameters)


def test_any_model_goes_through_its_matrices_and_back():
    checked = 0
    for model in random_models(1, 60, groups=False):
        if any(not entry.is_Atom for matrix in model.matrices().sympy.values() for entry in matrix):
            continue
        other = bs.Model.from_matrices(**model.matrices().to_dict())
        numbers, values = random_values(model.matrices())
        names, mean, cov = ram_moments(model, values)
        theirs = ram_moments(other, {name: number_of(s, numbers) for name, s in other.matrices().symbols.items()})
        order = [theirs[0].index(name) for name in names]
        np.testing.assert_allclose(theirs[1][order], mean, atol=1e-12)
        np.testing.assert_allclose(theirs[2][np.ix_(order, order)], cov, atol=1e-12)
        checked += 1
    assert checked > 35


def test_observed_variables_may_stand_in_the_latent_model(holzinger):
    model = bs.Model.from_matrices(gamma=[["g"]], phi_x=["phi"], psi=["psi"], x="x1", y="x4", data=holzinger)
    reference = bs.Model("x4 ~ g*x1; x1 ~~ phi*x1; x4 ~~ psi*x4", holzinger)
    pd.testing.assert_frame_equal(rows(model), rows(reference))


def test_labelled_and_mixed_matrices_are_read_by_name():
    loadings = pd.DataFrame({"f": ["b", 1]}, index=["E", "Y"])
    model = bs.Model.from_matrices(
        lambda_=loadings, phi_x=pd.Series({"f": 2}), omega=pd.Series({"Y": "vy", "E": 0.5}), d=["Y", "E"]
    )
    other = bs.Model.from_matrices(lambda_=np.array([1, "b"]), phi_x=2, omega=["vy", "0.5"], x="f", d=["Y", "E"])
    assert model.syntax == other.syntax == "f =~ 1*Y + b*E\nf ~~ 2*f\nY ~~ vy*Y\nE ~~ 0.5*E"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gamma": [["a", "b"], ["c", "d"]]}, r"gamma must have 2 rows and 1 column"),
        ({"beta": [["b", 0], [0, 0]]}, "diagonal"),
        ({"beta": [[0, 0], ["b"]]}, "no matrix"),
        ({"psi": [["p", "c"], [0, "q"]]}, "symmetric"),
        ({"psi": None}, "needs psi"),
        ({"nu": ["a + b", 0, 0]}, r"nu\[W\] is 'a \+ b'"),
        ({"nu": [np.nan, 0, 0]}, r"nu\[W\] is nan"),
        ({"d": ["X", "V1", "V2"]}, "observed without error"),
        ({"y": ["X", "Y2"]}, "twice"),
        ({"growth": True}, "takes no growth"),
    ],
)
def test_mistakes_in_matrices_are_refused(change, message):
    with pytest.raises(bs.BayesSEMError, match=message):
        bs.Model.from_matrices(**BRUNNER | change)
