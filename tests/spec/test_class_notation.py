"""The text and the options of class variables: what is free, what is tied, and what is refused."""

import re

import numpy as np
import pytest

import bayessem as bs
from bayessem.studies.prior_draws import prior_draws

TWO = {"classes": {"c1": 2, "c2": 2}}
THREE = {"classes": {"c1": 3, "c2": 3, "c3": 3}}
PAIR = "c1 =~ a1 + b1\nc2 =~ a2 + b2\n"
WAVES = PAIR + "c3 =~ a3 + b3\n"


def independent(text, **options):
    table = bs.Model(text, **options).record.table
    return {table.parameters[row].name for row in table.independent}


def in_second_class(text, **options):
    return {name.removesuffix("[2]") for name in independent(text, **options) if name.endswith("[2]")}


def test_only_what_a_class_variable_names_differs():
    assert in_second_class(PAIR + "y ~ a1\nc2 ~ c1", **TWO) == {"a1~1", "b1~1", "a2~1", "b2~1"}


def test_invariance_ties_the_items_of_factors_too():
    text = "f1 =~ a1 + b1 + d1\nf2 =~ a2 + b2 + d2\nc1 =~ f1\nc2 =~ f2\nc2 ~ c1"
    of_second_wave = {name for name in independent(text, invariant=True, **TWO) if re.search("[abdf]2", name)}
    assert of_second_wave == {"f1~~f2[1]"}
    with pytest.raises(bs.BayesSEMError, match="f1 has 3 and f2 has 4"):
        bs.Model(text + "\nf2 =~ e2", invariant=True, **TWO)


def test_an_inequality_may_name_a_share():
    model = bs.Model(PAIR + "c2 ~ c1\n`share(c1)[1]` > 0.7", **TWO)
    assert (model.simulate(2000, {"share(c1)[1]": 0.8}, seed=1)["c1"] == 1).mean() == pytest.approx(0.8, abs=0.03)
    with pytest.raises(bs.BayesSEMError, match="contradicts"):
        bs.Model(PAIR + "c2 ~ c1\n`share(c1)[1]` > 1.5", model.simulate(50, seed=1), **TWO).fit()


def test_barring_one_move_leaves_the_others_priors_central():
    rows = bs.Model(PAIR, **TWO).simulate(50, seed=1)
    spec = bs.Model(PAIR + "c2 ~ c1 + -15*1", rows, **TWO).record.spec
    offset = spec.priors[spec.table.find("c2~c1(1)[1]")].offset
    assert (offset.terms, offset.constant) == ({}, 15)


def test_the_notes_say_what_is_not_tied_and_call_no_indicator_a_covariate():
    model = bs.Model(PAIR + "c2 ~ c1\na2 ~ a1", group={"g": ["u", "v"]}, group_equal="regressions", **TWO)
    assert "does not tie c2~c1(1)" in str(model)
    assert "not conditioned on" not in str(model)


def test_invariance_ties_means_and_variances_by_position():
    free = independent(PAIR + "c2 ~ c1", invariant=True, free_variances=True, **TWO)
    measurement = {f"{stem}[{k}]" for stem in ("a1~1", "b1~1", "a1~~a1", "b1~~b1") for k in (1, 2)}
    assert free == measurement | {"c1~1[1]", "c2~1[1]", "c2~c1(1)[1]"}


def test_a_label_ties_one_indicator():
    assert in_second_class("c1 =~ a*a1 + b1\nc2 =~ a*a2 + b2\nc2 ~ c1", **TWO) == {"a1~1", "b1~1", "b2~1"}


def test_labels_tie_a_table_and_a_slope_class_by_class():
    free = independent(WAVES + "c2 ~ p*c1 + b*x\nc3 ~ p*c2 + b*x", **THREE)
    assert not any(name.startswith("c3~") for name in free)
    assert sum(name.startswith("c2~") for name in free) == 3 * 2 + 2


def test_a_product_brings_its_parts():
    free = {name for name in independent(PAIR + "c2 ~ c1:x", **TWO) if name.startswith("c2~")}
    assert free == {"c2~1[1]", "c2~c1(1)[1]", "c2~x[1]", "c2~c1(1):x[1]"}


def test_one_effect_of_a_table_can_be_fixed():
    free = independent(WAVES + "c2 ~ c(0, NA)*c1(2)\nc3 ~ c2", **THREE)
    assert {"c2~c1(1)[1]", "c2~c1(2)[2]"} <= free
    assert "c2~c1(2)[1]" not in free


def test_one_option_frees_the_variances_and_one_the_covariances():
    text, means = "a + b ~ 1", {"a~1", "b~1"}
    assert in_second_class(text, classes=2, free_variances=True) == means | {"a~~a", "b~~b"}
    assert in_second_class(text, classes=2, free_covariances=True) == means | {"a~~b"}


def test_a_growth_mixture_can_free_only_the_factors_variances():
    text = "i =~ 1*t1 + 1*t2 + 1*t3\ns =~ 0*t1 + 1*t2 + 2*t3"
    options = {"growth": True, "classes": 2, "free_variances": True, "class_equal": "residuals"}
    assert in_second_class(text, **options) == {"i~1", "s~1", "i~~i", "s~~s"}


def test_each_row_of_a_transition_table_has_the_same_prior():
    spec = bs.Model(WAVES + "c2 ~ c1\nc3 ~ c2", **THREE).record.spec
    values = prior_draws(spec, 4000, np.random.default_rng(1))
    names = [f"transition(c1, c2)[{j},{k}]" for j in (1, 2, 3) for k in (1, 2, 3)]
    cells = [spec.table.on_arrays(spec.table.expression(name), values) for name in names]
    assert np.mean(cells, axis=1) == pytest.approx(1 / 3, abs=0.03)
    assert np.ptp(np.std(cells, axis=1)) < 0.02


@pytest.mark.parametrize(
    ("text", "options", "mention"),
    [
        (PAIR + "c1 ~~ c2", TWO, "'c2' is a class variable"),
        (PAIR + "y ~ c1", TWO, "Write 'c1 =~ y'"),
        (PAIR + "c1 ~ c2\nc2 ~ c1", TWO, "in a circle"),
        (PAIR + "c2 ~ c1(2)", TWO, "the last is the reference"),
        (PAIR + "c2 ~ a1", TWO, "depends on the classes"),
        (PAIR + "c2 =~ a1", TWO, "indicator of both c1 and c2"),
        (PAIR + "c1 =~ 1*y", TWO, "has no loading"),
        (PAIR + "y ~ c(1, 2)*x", TWO, "could each be meant"),
        (PAIR, THREE, "Nothing depends on the class variable 'c3'"),
        (PAIR + "c2 =~ y", {**TWO, "invariant": True}, "c1 has 2 and c2 has 3"),
        (PAIR, {"classes": {"c1": 2, "c2": 3}, "invariant": True}, "numbers of classes"),
        (PAIR, {**TWO, "invariant": True, "ordered": "a1"}, "not the same kind"),
        (PAIR, {**TWO, "invariant": True, "ordered": {"a1": [0, 1], "a2": [0, 1, 2]}}, "Code them alike"),
        (
            PAIR,
            {**TWO, "invariant": True, "family": {"a1": {"nominal": [1, 2, 3]}, "a2": {"nominal": [1, 3]}}},
            r"family=\{'a2': \{'nominal': \[1, 2, 3\]",
        ),
        (WAVES + "c2 ~ p*c1\nc3 ~ p*c2", {"classes": {"c1": 2, "c2": 2, "c3": 3}}, "label 'p' ties"),
        (PAIR, {**TWO, "stayers": True}, "needs a chain"),
        (PAIR + "c2 ~ c1*x", TWO, "write c1:x"),
        (PAIR + "c1 ~~ c2", TWO, "as in 'c2 ~ c1'"),
        (PAIR + "c2 ~ c1", {"classes": {"c1": 2}}, "add it to classes="),
        (PAIR + "c1 ~ c(0, NA)*1", TWO, "the last is the reference"),
        (PAIR + "c2 ~ c1; `transition(c1, c2)[2,1]` == 0", TWO, "follows from the log odds"),
        (PAIR + "c2 ~ p*c1; odds := exp(p)", TWO, "stands for several parameters"),
        (PAIR + "size := share(c1)[1]", TWO, "back-quotes"),
        (PAIR, {**TWO, "group_equal": "intercepts"}, "use invariant=True"),
        (PAIR, {"classes": ["c1", "c2"]}, "a dict of names"),
        (PAIR, {"classes": {"c1": ["low", "high"], "c2": 2}}, "with_classes"),
        ("a + b ~ 1", {"classes": 2, "invariant": True}, "several class variables"),
        ("a + b ~ 1", {"free_variances": True}, "there are none"),
        ("a + b ~ 1", {"classes": {"my class": 2}}, "a dict of names"),
        ("a ~ c(u, v)*x", {"classes": 2, "group": "g"}, "for the groups or for the classes"),
    ],
)
def test_mistakes_are_refused(text, options, mention):
    with pytest.raises(bs.BayesSEMError, match=mention):
        bs.Model(text, **options)


def test_waves_that_all_covary_are_refused_past_the_limit():
    waves = range(12)
    text = [*(f"c{t} =~ y{t}" for t in waves), *(f"y{t} ~~ y{t - 1}" for t in waves[1:])]
    with pytest.raises(bs.BayesSEMError, match="combinations of classes"):
        bs.Model("\n".join(text), classes={f"c{t}": 3 for t in waves})
