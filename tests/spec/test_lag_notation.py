"""What `lag()` means for the parameter table, and where it is refused."""

import numpy as np
import pandas as pd
import pytest

import bayessem as bs

ROWS = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 4)), columns=list("wxyz"))
ROWS = ROWS.assign(t=np.arange(120), person=np.arange(120) // 12, n=np.arange(120) % 5)


def free(text, **options):
    parameters = bs.Model(text, ROWS, time="t", **options).parameters
    return set(parameters["name"][parameters["free"]])


def test_names_have_no_space_and_one_step_has_no_number():
    assert free("y ~ lag(y, 1) + lag( y , 3 ) + lag(residual(y), 2)") == {
        *("y~lag(y)", "y~lag(y,3)", "y~lag(residual(y),2)", "y~~y", "y~1")
    }


def test_the_innovations_of_outcomes_covary_unless_one_predicts_the_other_at_once():
    assert "x~~y" in free("x + y ~ lag(x) + lag(y)")
    assert "x~~y" not in free("x + y ~ lag(x) + lag(y); y ~ x")


def test_a_covariate_gets_a_model_only_if_it_carries_over():
    assert free("y ~ lag(y) + x + w + t") >= {"x~lag(x)", "w~lag(w)", "x~~w", "x~1"}
    assert "t~~t" not in free("y ~ lag(y) + x + w + t")
    assert free("y ~ lag(residual(y)) + x") == {"y~lag(residual(y))", "y~x", "y~~y", "y~1"}
    assert "x~lag(x)" not in free("y ~ lag(y); z ~ y + x")
    assert "x~lag(x)" not in free("y ~ lag(y) + x; x ~~ x")
    assert any("x ~ lag(x)" in note for note in bs.Model("y ~ lag(x)", ROWS, time="t").notes)


def test_a_trend_stays_fixed_beside_an_incomplete_covariate():
    rows = ROWS.assign(x=ROWS["x"].mask(ROWS["n"] == 0))
    (block,) = bs.Model("y ~ lag(y) + t; z ~ y + x", rows, time="t").record.table.blocks
    assert (block.covariates, block.modelled_covariates) == (("t",), ("x",))


def test_every_lagged_variable_has_a_mean_for_each_person():
    assert free("level: 1\n y ~ lag(x)\nlevel: 2\n y ~ 1", cluster="person") >= {"x~~x[2]", "x~1[2]"}
    assert "y~~y[2]" in free("level: 1\n f =~ x + y\n f ~ lag(f)\nlevel: 2\n", cluster="person")


def test_a_factors_lags_turn_with_it():
    from bayessem.spec.description.reflections import flipped_rows

    record = bs.Model("f =~ w + x + y; f + z ~ lag(f) + lag(z)", ROWS, time="t", std_lv=True).record
    (reflection,) = record.spec.symmetries
    turned = {record.table.parameters[row].name for row in flipped_rows(record.table, reflection)}
    assert {name for name in turned if "lag" in name} == {"f~lag(z)", "z~lag(f)"}


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("y ~ lag(y)", {"time": None}, "time='day'"),
        ("y ~ lag(y, 0)", {}, "whole number of steps"),
        ("y ~ lag(y, 1.5)", {}, "whole number of steps"),
        ("y ~ lag(y + x)", {}, "is written as lag"),
        ("y ~ lag(lag(y))", {}, "is written as lag"),
        ("y ~ lag(q)", {}, "'q'"),
        ("lag(y) ~ x", {}, "only be a predictor"),
        ("y ~~ lag(y)", {}, "only be a predictor"),
        ("f =~ y + lag(y)", {}, "only be a predictor"),
        ("y ~ x:lag(y)", {}, "part of a product"),
        ("y ~ lag(t)", {}, "is the time"),
        ("y ~ lag(residual(x))", {}, "has no residual"),
        ("y ~ lag(y); sd(y) ~ x", {}, "stationary start"),
        ("n ~ lag(n)", {"family": {"n": "poisson"}}, "latent process"),
        ("y ~ lag(y) + x; y ~~ y", {"defaults": "lavaan"}, "model of its own"),
        ("y ~ lag(y)", {"cluster": "person"}, "'level: 1'"),
        ("y ~ lag(y)", {"classes": 2}, "no exact filter"),
        ("level: 1\n y ~ x\nlevel: 2\n y ~ lag(y)", {"cluster": "person"}, "only occasions"),
    ],
)
def test_what_a_lag_cannot_mean_is_refused(text, options, words):
    with pytest.raises(bs.BayesSEMError, match=words):
        bs.Model(text, ROWS, **{"time": "t", **options})
