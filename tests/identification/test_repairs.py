"""Causes and repairs, against what a teacher would say of each model."""

from functools import cache

import pytest
from numeric_rank import numeric_verdict
from unidentified import MODELS, TWO, bifactor, free_parameters, growth, panel

import bayessem as bs

ORTHOGONAL = "\ng ~~ 0*sa + 0*sb + 0*sc\nsa ~~ 0*sb + 0*sc\nsb ~~ 0*sc"
OVERLAP = "correlated overlapping factors"


@cache
def identification(name):
    text, options = MODELS[name]
    return bs.Model(text, **options).identify()


def structure(text, options):
    """Return which parameters are free, and how many are left after the equalities."""
    return free_parameters(text, **options), bs.Model(text, **options).identify().n_free


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_every_repair_works_and_only_a_missing_origin_is_mended_by_intercepts(name):
    (text, options), found = MODELS[name], identification(name)
    assert sum(problem.deficiency for problem in found.problems) == found.deficiency > 0
    assert numeric_verdict(bs.Model(found.repairs[0].syntax, **options))[0] == 0
    for repair in found.repairs:
        assert bs.Model(repair.syntax, **options).identify().identified
        if all(problem.cause != "no origin" for problem in found.problems):
            assert all(
                op != "~1" for op, *_ in free_parameters(text, **options) - free_parameters(repair.syntax, **options)
            )


@pytest.mark.parametrize(
    ("name", "addition"),
    [
        ("bifactor 3 3 3", ORTHOGONAL),
        ("bifactor 4 4 2", ORTHOGONAL + "\nsc =~ 1*c2"),
        ("bifactor with an outcome", ORTHOGONAL),
        ("bifactor in groups", ORTHOGONAL),
        ("bifactor, ordinal", ORTHOGONAL),
        ("traits and methods 2 3", "\nA + B ~~ 0*X + 0*Y + 0*Z\nX =~ 1*bx"),
        *((f"panel {waves}", panel(waves)[1]) for waves in (3, 4, 5)),
        ("panel 3 in groups", panel(3)[1]),
        ("panel, variances unwritten", panel(3)[1]),
        ("change score", "\ny2 ~ 0*1"),
        ("dual change", "\ny0 + y1 + y2 + y3 ~ 0*1\nd1 ~~ 0*d1\nd2 ~~ 0*d2\nd3 ~~ 0*d3"),
        ("simplex", "\ny0 ~~ e*y0\ny1 ~~ e*y1\ny2 ~~ e*y2\ny3 ~~ e*y3"),
        ("ordinal growth", "\ny0 + y1 + y2 + y3 | a*t1 + b*t2 + c*t3\ni ~ 0*1"),
        ("binary growth", "\ny0 + y1 + y2 + y3 | a*t1\ni ~ 0*1"),
        ("ordinal latent basis", "\ny0 + y1 + y2 + y3 | a*t1 + b*t2\ni ~ 0*1"),
        ("ordinal growth in groups", "\ny0 + y1 + y2 | a*t1 + b*t2\ni ~ c(0, NA)*1"),
        ("growth without growth=", "\ny0 + y1 + y2 + y3 ~ 0*1"),
        ("quadratic growth, three waves", "\nq ~~ 0*q"),
        ("second order", "\nh =~ 1*g"),
        ("state and trait", "\ntrait =~ 1*s2"),
        ("two indicators that covary", "\nx1 ~~ 0*x2"),
        ("mediation with single indicators", "\nx ~~ 0*x\nm ~~ 0*m\ny ~~ 0*y"),
        ("growth, two waves, errors unwritten", "\ny0 ~~ e*y0\ny1 ~~ e*y1\ni ~~ 0*s"),
        ("single indicator", "\nx ~~ 0*x"),
        ("confounded mediation", "\nm ~~ 0*y"),
        ("feedback, shared causes", "\ny1 ~ 0*x1\ny2 ~ 0*x2"),
        ("latent means in groups", "\nf + g ~ c(0, NA)*1"),
        ("latent means, free intercepts", "\nx1 ~ a*1\nx2 ~ b*1\nx3 ~ c*1"),
        ("equal loadings over time", "\na1 + a2 ~ p*1\nb1 + b2 ~ q*1\nc1 + c2 ~ r*1"),
        ("Rasch with a mean", "\nf ~ 0*1"),
    ],
)
def test_the_first_repair_is_the_customary_one(name, addition):
    text, options = MODELS[name]
    assert structure(identification(name).repairs[0].syntax, options) == structure(text + addition, options)


@pytest.mark.parametrize(
    ("name", "causes"),
    [
        ("bifactor 4 4 2", [OVERLAP]),
        ("bifactor 5 5 5 5", [OVERLAP]),
        ("bifactor, orthogonal", ["two indicators"]),
        ("panel 3", ["one indicator", OVERLAP]),
        ("structured residuals", ["no origin", "no origin", "one indicator", OVERLAP]),
        ("ordinal growth", ["no origin", "no origin"]),
        ("dual change", ["no origin", "no origin"]),
        ("growth, two waves", ["too many variance components"]),
        ("three indicators, two covary", ["correlated errors"]),
        ("latent confounder", ["confounding", "two indicators"]),
        ("every item on every factor", ["rotation"]),
        ("forgotten variance", ["no variance"]),
    ],
)
def test_the_causes_are_true(name, causes):
    assert [problem.cause for problem in identification(name).problems] == causes


@pytest.mark.parametrize("name", [name for name in MODELS if name.startswith("bifactor")])
def test_a_general_factors_loadings_are_left_alone(name):
    assert not [repair for repair in identification(name).repairs if "g=~" in repair.description]


@pytest.mark.parametrize(
    ("name", "foolish"),
    [
        ("confounded regression", "Y~1"),
        ("confounded mediation", "y~1"),
        ("second order", "x6~~x6"),
        ("two indicators, orthogonal", "x3~~x3"),
        ("single indicators", "equal"),
        ("two levels", "[1]"),
        ("ordinal growth", "s~1"),
    ],
)
def test_no_repair_is_foolish(name, foolish):
    assert not [repair for repair in identification(name).repairs if foolish in repair.description]


def test_a_general_factor_written_last_is_made_orthogonal():
    text = "calm =~ c1 + c2 + c3 + c4\ndrive =~ d1 + d2 + d3 + d4\ntrust =~ t1 + t2\n"
    found = bs.Model(text + "whole =~ c1 + c2 + c3 + c4 + d1 + d2 + d3 + d4 + t1 + t2").identify()
    assert "nothing else to relate to" not in str(found)
    assert not any(op == "~~" and a != b for op, a, b, _ in free_parameters(found.repairs[0].syntax))


def test_the_defaults_are_blamed_only_for_what_they_added():
    assert "does not ask for g~~sa" in identification("bifactor 3 3 3").problems[0].explanation
    written = bs.Model(bifactor(3, 3, 3) + "\ng ~~ sa + sb + sc").identify()
    assert "does not ask" not in written.problems[0].explanation
    assert written.repairs[-1].description == "fix g~~sa, g~~sb and g~~sc at 0"


def test_covariances_that_are_meant_are_kept():
    text = f"{bifactor(3, 3, 3)}\n{TWO.replace('g =~', 'h =~')}\n{growth(4)}"
    lost = free_parameters(text) - free_parameters(bs.Model(text).identify().repairs[0].syntax)
    assert lost == free_parameters(text) - free_parameters(text + ORTHOGONAL)


def test_what_is_identified_all_the_same_goes_by_its_label():
    found = identification("confounded mediation")
    assert found.still_identified == ["a", "m~~m", "m~1"]
    assert "Identified all the same: a, m~~m and m~1." in str(found)
