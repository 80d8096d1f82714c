import random
import subprocess
from itertools import count
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import ABILITIES, RIDGE, build, data, read_json
from numeric_rank import numeric_verdict
from random_models import random_options, random_text

import bayessem as bs
from bayessem.identification import solutions

CATALOGUE = {case["name"]: case for case in read_json("identification.json")}


def unordered(names):
    return {"~~".join(sorted(name.split("~~"))) for name in names}


@pytest.mark.parametrize("name", CATALOGUE)
def test_the_catalogue(name):
    case = CATALOGUE[name]
    found = build(case).identify()
    assert (found.n_free, found.n_moments, found.deficiency) == (case["n_free"], case["n_moments"], case["deficiency"])
    assert unordered(found.unidentified) == unordered(case["unidentified"])
    assert all(map(found.is_identified, [*case.get("identified_functions", []), *found.functions]))
    assert not any(map(found.is_identified, case.get("unidentified_functions", [])))
    assert sum(problem.deficiency for problem in found.problems) == found.deficiency
    assert bool(found.repairs) == (not found.identified)
    for repair in (*found.repairs, *found.redesigns):
        assert build({**case, "syntax": repair.syntax}).identify().identified
    if "solutions" in case:
        assert found.solutions in {case["solutions"], "unknown" if case["n_free"] > 25 else None}
    assert str(found).startswith("The model is identified" if found.identified else "The model is not identified")


@pytest.mark.slow
def test_random_models_agree_with_a_numerical_rank_and_can_be_repaired():
    rng, verdicts = random.Random(2), []
    for _ in range(150):
        text, options = random_text(rng, loops=True), random_options(rng)
        try:
            model = bs.Model(text, **options)
        except bs.BayesSEMError:
            continue
        found = model.identify()
        assert (found.deficiency, set(found.unidentified)) == numeric_verdict(model), (text, options)
        if 0 < found.deficiency < 4:
            assert numeric_verdict(bs.Model(found.repairs[0].syntax, **options))[0] == 0, (text, options)
        verdicts.append(found.identified)
    assert min(verdicts.count(True), verdicts.count(False)) > 30


APART = data("holzinger").assign(x1=lambda d: d["x1"].mask(d.index < 150), x2=lambda d: d["x2"].mask(d.index >= 150))
ITEMS = {"data": data("items"), "ordered": True}
SCHOOLS = {"data": data("holzinger"), "group": "school"}
CLUSTERS = {"data": data("twolevel"), "cluster": "cluster"}
PUBLISHED = {"sample_cov": data("holzinger")[["x1", "x2", "x3"]].cov(), "n": 301}


@pytest.mark.parametrize(
    ("text", "options", "deficiency"),
    [
        ("f =~ x1 + x2 + x3", SCHOOLS | {"group_equal": ["loadings", "intercepts"], "std_lv": True}, 0),
        ("f =~ x1 + x2", SCHOOLS | {"group_equal": "loadings"}, 1),
        ("i =~ 1*x1 + 1*x2\ns =~ 0*x1 + 1*x2", SCHOOLS | {"growth": True}, 4),
        ("f =~ x1 + x2 + x3", SCHOOLS | {"wiggle": "intercepts"}, 1),
        ("f =~ x1 + x2 + x3 + x4", {"data": APART}, 0),
        ("f =~ x1 + x2 + x3", {"data": APART}, 1),
        ("f =~ o1 + o2 + b1\nf ~ x1", ITEMS, 0),
        ("f =~ o1 + o2 + b1\nb1 ~~ NA*b1\no1 ~ NA*1", ITEMS, 2),
        ("f =~ o1 + o2 + o3", ITEMS | {"group": "arm", "group_equal": ["loadings", "thresholds"]}, 0),
        ("level: 1\nw =~ y1 + a*y2\nw ~ x1\nlevel: 2\nb =~ y1 + a*y2", CLUSTERS, 0),
        ("level: 1\nw =~ y1 + y2 + y3\ny1 ~ NA*1\nlevel: 2\nb =~ y1 + y2", CLUSTERS, 2),
        ("f =~ x1 + x2 + x3", PUBLISHED, 0),
        ("f =~ NA*x1 + x2 + x3", PUBLISHED, 1),
    ],
)
def test_each_design_agrees_with_a_numerical_rank(text, options, deficiency):
    model = bs.Model(text, **options)
    found = model.identify()
    assert (deficiency, set(found.unidentified)) == numeric_verdict(
        model, [("x1", "x2")] * (options.get("data") is APART)
    )
    assert found.deficiency == deficiency
    assert bool(found.repairs) == bool(deficiency)
    assert all(bs.Model(repair.syntax, **options).identify().identified for repair in found.repairs)
    assert found.solutions in (("infinite",) if deficiency else ("unique", "sign"))


@pytest.mark.parametrize(
    ("text", "rows", "unidentified"),
    [
        ("Y ~ 1", 1, ["Y~~Y"]),
        ("Y ~ 1", 2, []),
        ("Y ~ 0*1", 1, []),
        ("Y ~ X", 1, ["Y~X", "Y~~Y", "Y~1"]),
        ("Y ~ X", 2, ["Y~~Y"]),
        ("Y ~ X", 3, []),
    ],
)
def test_ozennes_regressions_on_a_few_rows(text, rows, unidentified):
    found = bs.Model(text, pd.DataFrame({"Y": [0.02, -0.18, -1.37], "X": [1.1, 0.76, -0.24]}).head(rows)).identify()
    assert found.unidentified == unidentified
    assert [problem.cause for problem in found.problems] == ["too few rows"] * bool(unidentified)
    assert all("more rows" in repair.description for repair in found.redesigns)


@pytest.mark.parametrize(
    ("name", "causes"),
    [
        ("ozenne_two_indicators", ["two indicators"]),
        ("two_by_two_orthogonal", ["two indicators", "two indicators"]),
        ("missing_scale", ["no scale"]),
        ("missing_location", ["no origin"]),
        ("errors_in_variables", ["one indicator"]),
        ("bow_arc", ["confounding"]),
        ("feedback_order_fails", ["loop without an instrument"]),
        ("efa_rotation", ["rotation"]),
        ("brunner_centred", ["no scale", "no scale", "no scale", "one indicator"]),
    ],
)
def test_the_cause_is_named(name, causes):
    assert [problem.cause for problem in build(CATALOGUE[name]).identify().problems] == causes


def test_variables_never_observed_together_are_named():
    found = bs.Model("x1 ~~ x2 + x3\nx2 ~~ x3", APART).identify()
    assert found.unidentified == ["x1~~x2"]
    assert "No row has x1 with x2" in found.problems[0].explanation


def test_ozennes_first_example():
    found = bs.Model(RIDGE, std_lv=True).identify()
    assert found.functions[0] == "a*b"
    assert (found.counts.covariance_parameters, found.counts.covariance_moments, found.counts.passes) == (4, 3, False)
    assert {repair.kind for repair in found.repairs} == {"claim"}
    assert [repair.syntax.splitlines()[-1] for repair in found.redesigns] == ["eta =~ new1", "eta ~ new1"]
    assert "necessary, not sufficient" in str(found)


def test_both_scalings_are_offered_and_the_rest_of_the_text_is_kept():
    text = "  # mine\n  f =~ NA*x1 + x2 +\n    0.8?x3 + x4  # items\n  y ~ f"
    found = bs.Model(text).identify()
    assert found.counts.passes
    assert [repair.kind for repair in found.repairs] == ["scale", "scale"]
    assert found.repairs[0].syntax == "  # mine\n  f =~ 1*x1 + x2 + start(0.8)*x3 + x4  # items\n  y ~ f"
    assert found.repairs[1].syntax == text + "\n  f ~~ 1*f"


@pytest.mark.parametrize(
    ("expression", "identified"),
    [
        ("a*sqrt(v) / sqrt(a^2*v + e)", True),
        ("sqrt(a^2*v) * sqrt(v) * b", True),
        ("sqrt(v*a*b) + sqrt(a/b) + sqrt(e + a*a*v)", True),
        ("v^0.5 * abs(a)", True),
        ("(exp(log(v)) + v) * a^2", True),
        ("exp(2*log(a) + log(v)) + tanh(a/b) + pnorm(e)", True),
        ("(sqrt(v)*sqrt(v) + v) * a^2", True),
        ("(sqrt(v) + v) * a", False),
        ("exp(v) * a", False),
        ("std", True),
        ("raw", False),
    ],
)
def test_expressions_get_exact_verdicts(expression, identified):
    text = "f =~ NA*x1 + a*x1 + b*x2 + x3\nf ~~ v*f\nx1 ~~ e*x1\nstd := b*sqrt(v)\nraw := b*v"
    found = bs.Model(text).identify()
    assert found.is_identified(expression) == identified
    assert found.defined == {"std": True, "raw": False}


def test_a_second_solution_has_the_same_likelihood(holzinger):
    model = bs.Model("x2 ~ x1\nx3 ~ x2\nx1 ~ x3", holzinger)
    one, other = model.identify().second_solution
    assert model.loglik(one) == pytest.approx(model.loglik(other))
    assert not np.isclose(abs(one["x2~x1"]), abs(other["x2~x1"]))


def test_the_count_of_solutions_gives_up_honestly(monkeypatch):
    def out_of_time(command, timeout, **_):
        raise subprocess.TimeoutExpired(command, timeout)

    monkeypatch.setattr(subprocess, "run", out_of_time)
    monkeypatch.setattr(solutions, "time", SimpleNamespace(monotonic=count(step=10).__next__))
    assert bs.Model(ABILITIES).identify(time_limit=5).solutions == "unique"  # by the rules
    found = bs.Model("y1 ~ y3; y2 ~ y1; y3 ~ y2").identify(time_limit=5)
    assert found.solutions == "unknown"
    assert str(found).startswith("The model is identified locally.")


def test_the_count_of_solutions_heeds_a_constraint_that_settles_the_sign():
    assert bs.Model("f =~ a*x1 + x2 + x3\na > 0", std_lv=True).identify().solutions == "unique"
    assert bs.Model(ABILITIES, effect_coding=True).identify().solutions == "unique"


def test_no_repair_is_offered_twice():
    repairs = bs.Model("eta =~ a*Y + b*E", std_lv=True).identify().repairs
    assert len({repair.syntax for repair in repairs}) == len(repairs) > 2
