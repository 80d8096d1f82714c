"""A fit says first when a prior has pulled an estimate from where the data put it, and only then."""

import re
import warnings

import numpy as np
import pytest
from helpers import RIDGE, data, fit_unidentified, with_missing

import bayessem as bs


def conflict_of(text, rows, **options):
    with pytest.warns(bs.BayesSEMWarning) as caught:
        fit = bs.fit(text, rows, seed=1, **options)
    opening = str(fit).split("\n\n")[0].replace("\n", " ")
    assert opening.startswith("A prior has pulled")
    assert any("A prior has pulled" in str(warning.message) for warning in caught)
    return opening


@pytest.mark.parametrize("prior", ["normal(0, 0.05)", "normal(0, 0.0001)", "uniform(0, 0.5)", "normal(1, 0.06)"])
def test_the_data_alone_give_least_squares(prior, holzinger):
    said = conflict_of("x4 ~ x5", holzinger, priors={"x4~x5": prior})
    assert said.startswith("A prior has pulled x4~x5")
    slope = np.polyfit(holzinger["x5"], holzinger["x4"], 1)[0]
    assert float(re.search(r"near (\S+)", said)[1]) == pytest.approx(slope, abs=0.005)


@pytest.mark.parametrize(
    ("text", "rows", "options", "name", "prior"),
    [
        ("f =~ x4 + x5 + x6", "holzinger", {}, "x5~~x5", "gamma(400, 400)[sd]"),
        ("x4 ~~ x5", "holzinger", {}, "x4~~x5", "beta(100, 100)"),
        ("x4 ~ 1", "holzinger", {"group": "school"}, "x4~1[Pasteur]", "normal(0, 0.3)"),
        ("level: 1\ny1 ~ x1\nlevel: 2\ny1 ~ w1", "twolevel", {"cluster": "cluster"}, "y1~w1[2]", "normal(1, 0.1)"),
        ("f =~ o1 + o3 + o4", "items", {"ordered": True, "std_lv": True}, "f=~o3", "normal(0, 0.1)"),
        ("b1 + o1 ~ x1", "items", {"ordered": ["b1", "o1"]}, "b1~x1", "normal(-1, 0.1)"),
    ],
)
@pytest.mark.slow
def test_each_design_and_kind_of_parameter(text, rows, options, name, prior):
    rows = data(rows).head(300 if rows == "items" else None)
    assert f"pulled {name} to" in conflict_of(text, rows, priors={name: prior}, **options)


def test_on_a_ridge_a_prior_may_choose_a_place_and_may_not_leave_it():
    rows = data("ozenne_2y_matched")
    assert "pulled" not in str(fit_unidentified(RIDGE, rows, std_lv=True, priors={"a": "normal(0.9, 0.02)"}))
    assert "away from all the values" in conflict_of(RIDGE, rows, std_lv=True, priors={"loadings": "normal(0, 0.1)"})


@pytest.mark.parametrize(
    ("text", "rows", "priors"),
    [
        ("x4 ~ x5", 301, {"x4~x5": "normal(0.6, 0.1)"}),
        ("x4 ~ b*x5; b < 0.3", 301, {}),  # the model's own claim, and no prior's
        ("x4 ~ x1 + x2 + x3 + x5 + x6 + x7 + x8 + x9", 16, {}),  # skewed, far above its maximum likelihood
        ("f =~ x4 + x5 + x6; x4 ~~ 0.9*x4; f ~~ 0.4*f", 301, {}),
    ],
)
def test_no_false_alarm(text, rows, priors, holzinger):
    fit = bs.fit(text, with_missing(holzinger.head(rows), ["x4"], 0.05), priors=priors, seed=1)
    assert "pulled" not in str(fit)


@pytest.mark.parametrize("centre", [0.2, 2.8])
def test_an_ambiguous_parameter_is_held_against_the_nearer_solution(centre):
    text = "y1 ~ a*y3; y2 ~ b*y1; y3 ~ c*y2"
    rows = bs.Model(text).simulate(1000, {"a": 0.5, "b": 0.6, "c": 0.7}, seed=1)
    said = conflict_of(text, rows, priors={"a": f"normal({centre}, 0.01)"})
    assert said.startswith("A prior has pulled y1~y3")
    with pytest.warns(bs.BayesSEMWarning, match="ambiguous"):
        solutions = bs.fit(text, rows, seed=1).bounds("a")
    assert float(re.search(r"near (\S+)", said)[1]) == pytest.approx(tuple(solutions)[centre > 1], abs=0.01)


def test_an_unidentified_model_warns_once_and_before_sampling(holzinger, monkeypatch):
    with pytest.warns(bs.BayesSEMWarning, match="not identified") as caught:
        bs.fit("f =~ x4 + x5", holzinger, seed=1)
    assert [warning.filename for warning in caught] == [__file__]
    monkeypatch.delattr("nutpie.sample")
    with warnings.catch_warnings(action="error"), pytest.raises(bs.BayesSEMWarning, match="not identified"):
        bs.fit("f =~ x4 + x5", holzinger, seed=1)
