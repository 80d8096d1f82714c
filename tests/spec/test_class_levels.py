"""What a text with classes and levels means, and what it may not say."""

import numpy as np
import pytest
from helpers import short_fit

import bayessem as bs

WITHIN = "y1 + y2 ~ 1"
SLOPE = 'y ~ rv("s")*t'
TWO = {"cw": 2, "cb": 2}


def model_of(*levels, classes=2, **options):
    text = "\n".join(f"level: {number}\n{block}" for number, block in enumerate(levels, 1))
    return bs.Model(text, classes=classes, cluster=["room", "school"][: len(levels) - 1], **options)


def estimated(model):
    table = model.record.table
    return {table.parameters[row].name for row in table.independent}


@pytest.mark.parametrize(
    ("levels", "level", "random_levels"),
    [
        ((WITHIN, "y1 ~~ y2"), 1, ()),
        ((WITHIN, "class ~ w"), 1, (2,)),
        ((WITHIN, "class ~ w\nclass ~~ 0*class"), 1, ()),
        ((WITHIN, "y1 ~~ y2\nclass ~~ class"), 1, (2,)),
        ((WITHIN, "y1 ~~ y2\nclass ~ w"), 2, ()),
        ((WITHIN + "\nclass ~ 1", "y1 ~~ y2\nclass ~ w"), 1, (2,)),
        ((WITHIN, "class =~ y1"), 2, ()),
        ((SLOPE, "class ~ w"), 2, ()),
        ((WITHIN + "\nclass ~ x", ""), 1, ()),
        ((WITHIN, "class ~ 1", "class ~ w"), 1, (2, 3)),
    ],
)
def test_the_text_decides_what_is_classified_and_a_note_says_so(levels, level, random_levels):
    model = model_of(*levels)
    (variable,) = model.record.table.class_variables
    assert (variable.level, variable.random_levels) == (level, random_levels)
    assert ("classifies the cases" if level == 1 else "classifies whole clusters") in " ".join(model.notes)


def test_random_log_odds_are_named_by_their_class_and_level():
    names = estimated(model_of(WITHIN + "\nclass ~ x", "class ~ w", classes=3))
    of_each = {
        f"class{row}[{k},{level}]" for k in (1, 2) for row, level in [("~1", 2), ("~x", 1), ("~w", 2), ("~~class", 2)]
    }
    assert {name for name in names if name.startswith("class")} == {*of_each, "class(1)~~class(2)[1,2]"}


def test_a_variance_of_the_log_odds_takes_a_value_or_a_prior_for_each():
    model = model_of(WITHIN, "class ~~ c(0.5, v)*class", classes=3, priors={"class~~class[2,2]": "normal(0, 3)[sd]"})
    table, spec = model.record.table, model.record.spec
    assert table.constants[table.find("class~~class[1,2]")] == 0.5
    assert spec.describe_prior(table.find("v")) == "normal(0, 3)[sd]"
    record = model_of(WITHIN, "class ~~ class").record
    assert record.spec.describe_prior(record.table.find("class~~class[1,2]")) == "normal(0, 4)[sd]"


def test_indicators_with_random_intercepts_stay_independent_within_the_classes():
    assert not any("y1~~y2" in name for name in estimated(model_of("class =~ y1 + y2", "y1 ~~ y1\ny2 ~~ y2")))
    assert "y~~s[1,2]" in estimated(model_of(SLOPE, "class =~ y + s"))


def test_the_class_of_a_cluster_may_change_a_slope_of_its_cases():
    names = estimated(model_of("cw =~ y1 + y2\ncw ~ cb:x", "cb ~ 1", classes=TWO))
    assert {"cw~1[1,2]", "cw~cb(1)[1,2]", "cw~x[1,1]", "cw~cb(1):x[1,1]", "cb~1[1,2]"} <= names


@pytest.mark.parametrize(("family", "name"), [("nominal", "y(2)~1[2,2]"), ("zero_inflated_poisson", "zero(y)~1[2,1]")])
def test_all_linear_predictors_of_an_indicator_differ_by_the_class_of_its_cluster(family, name):
    assert name in estimated(model_of("y ~ x", "c =~ y", classes={"c": 2}, family={"y": family}))


@pytest.mark.parametrize(
    ("levels", "classes", "message"),
    [
        ((WITHIN, "y1 ~~ c(a, b)*y1"), 2, "describes the clusters, each of which holds cases of every class"),
        (("cw =~ y1", "cw =~ y2"), {"cw": 2}, "its indicators belong there"),
        (("cw =~ y1 + y2", "cb =~ y1"), TWO, "indicator of both"),
        (("cw =~ y1\ncb =~ y2", "cw ~ cb"), TWO, "'cb' differs within a unit of level 2.*'cw ~~ cb'"),
        (("cw =~ y1", "cb =~ z\ncb ~ cw"), TWO, "'cw' differs within a unit of level 2"),
        ((WITHIN, "class ~~ 0*class + y1"), 2, "have no variance here"),
        ((WITHIN, "class(2) ~~ class(2)"), 2, "the last is the reference"),
        ((SLOPE, "class =~ y + s", "y ~~ y"), 2, "Only the cases and the outermost clusters"),
        (("f =~ y1 + y2\nclass ~ 1", "f =~ y1 + y2\nclass ~ f"), 2, "a name of its own"),
        ((WITHIN, "a =~ y1\nb =~ y2"), {"a": 11, "b": 10}, "more than 100 combinations"),
    ],
)
def test_what_cannot_be_meant_is_refused(levels, classes, message):
    with pytest.raises(bs.BayesSEMError, match=message):
        model_of(*levels, classes=classes)


@pytest.mark.slow
def test_the_intraclass_correlation_of_log_odds_is_against_the_logistic_variance():
    model = model_of(WITHIN, "class ~~ class")
    rows = model.simulate(120, {"y1~1[1,1]": 4.0}, seed=1, cluster_size=6)
    fit = short_fit(bs.Model("level: 1\ny1 + y2 ~ 1\nlevel: 2\nclass ~~ class", rows, classes=2, cluster="room"))
    variances = fit.draws("class~~class[1,2]")
    assert fit.icc().at["class[1,2]", "mean"] == pytest.approx((variances / (variances + np.pi**2 / 3)).mean())


def test_crossed_clusters_have_no_classes():
    text = "level: 1\ny ~ x\nlevel: person\nclass =~ y\nlevel: item\ny ~~ y"
    with pytest.raises(bs.BayesSEMError, match="crossed clusters leave none"):
        bs.Model(text, classes=2, cluster=["person", "item"], crossed=True)
