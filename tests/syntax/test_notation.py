import random

import numpy as np
import pytest
from helpers import ABILITIES
from random_models import random_text

import bayessem as bs


def test_an_unknown_name_is_pointed_at(holzinger):
    with pytest.raises(bs.BayesSEMError) as refusal:
        bs.Model("# tests\n  f =~ x1 + x2 + x_3", holzinger)
    assert str(refusal.value).splitlines() == [
        "line 2: 'x_3' is neither a data column nor a latent variable. Did you mean 'x3'?",
        "    f =~ x1 + x2 + x_3",
        "                   ^^^",
    ]


@pytest.mark.parametrize(
    ("text", "mention"),
    [
        ('f =~ efa("e")*x1 + x2 + x3', "efa()"),
        ("f <~ x1 + x2\nf =~ x3", "<~"),
        ('x1 ~ rv("s")*x2', "level: 2"),
        ("x1 ~*~ x1", "~*~"),
        ("x1 ~ a*x2 + b*x3\na*b == 1", "non-linear"),
        ("x1 ~ a*x2 + b*x3\nab := a*b\nab == 1", "non-linear"),
        ("f =~ x1 + x2 + x3\nx4 ~~ f:x5", "only be a predictor"),
        ("x1 ~ x2 - x3", "-1*"),
        ("x1 ~ a*x2\nb := d\nd := b", "itself"),
        ("x1 ~ a*x2\na := 2", "already"),
        ("x1 ~ a*x2\nb := cube(a)", "cube()"),
        ('f =~ x1 + x2 + equal("f=~x9")*x3', "f=~x9"),
        ("f =~ a*x1 + x2\ng =~ 2*x3 + a*x3 + x4", "equal"),
        ("x1 ~ 1/0*x2", "finite"),
        ("x1 ~ a*x2\nb := " + "(" * 60 + "a" + ")" * 60, "nested"),
        ("x1 ~ a*x2\na == 1\na == 2", "line 3"),
        ("x1 ~ a*x2\na > 1\na < 0", "a < 0 contradicts"),
        ("x1 ~ a*x2 + b*x3\na == b\na > b + 1", "contradicts"),
        ("x1 ~ a*x2 + b*x3\na > b\nb > a", "contradicts"),
        ("x1 ~ a*x2\na^2 < -1", "contradicts"),
        ("x1 ~~ v*x1\nv < 0", "contradicts"),
        ('x1 ~ prior("uniform(0, 1)")*a*x2\na > 2', "contradicts"),
        ("x1 ~~ -1*x1", "negative"),
        ("x1 ~~ 1*x1 + 2*x2\nx2 ~~ 1*x2", "correlation of 2"),
        ("x1 ~~ 0*x1 + x2", "no variance"),
        ("x1 ~ 1*x2\nx2 ~ 1*x1", "multiply to 1"),
        ("x1 ~~ 0*x1\nx2 ~~ x2", "never positive definite"),
        ("f =~ x1 + x2 + x3\nx1 ~~ 0*x1\nx2 ~~ 0*x2", "never positive definite"),
    ],
)
def test_what_cannot_be_honoured_is_refused(text, mention, holzinger):
    with pytest.raises(bs.BayesSEMError) as refusal:
        bs.Model(text, holzinger)
    assert mention in str(refusal.value)


@pytest.mark.parametrize(
    ("options", "mention"),
    [
        ({"std_lv": "yes"}, "True or False"),
        ({"std_lv": True, "effect_coding": True}, "Choose one"),
        ({"missing": "pairwise"}, "fiml"),
        ({"group_equal": ["loadings"]}, "group="),
        ({"group": "school", "group_equal": ["loading"]}, "Did you mean 'loadings'"),
        ({"group": "school", "group_equal": "loadings", "group_partial": "visual =~ x22"}, "x22"),
        ({"cluster": "school"}, "too few to show how clusters differ"),
        ({"ordered": ["x11"]}, "x11"),
        ({"ordered": ["x1"]}, "categories"),
        ({"n": 10}, "sample_cov"),
        ({"stdlv": True}, "Did you mean 'std_lv'"),
    ],
)
def test_wrong_options_are_refused(options, mention, holzinger):
    with pytest.raises(bs.BayesSEMError, match=mention):
        bs.Model(ABILITIES, holzinger, **options)


def test_a_product_is_the_product_of_its_columns(holzinger):
    values = {"a": 0.3, "b": -0.1, "c": 0.05, "x1~1": 4.0, "x1~~x1": 1.2}
    written = bs.Model("x1 ~ a*x4 + b*x7 + c*x4:x7", holzinger)
    by_hand = bs.Model("x1 ~ a*x4 + b*x7 + c*both", holzinger.eval("both = x4 * x7"))
    assert written.loglik(values) == pytest.approx(by_hand.loglik(values))


def test_loglik_wants_values_that_fit_the_model(holzinger):
    model = bs.Model("x1 ~ a*x2 + b*x3\na == 2*b", holzinger)
    rest = {"x1~1": 0.0, "x1~~x1": 1.0}
    assert model.loglik({"a": 1.0, **rest}) == model.loglik({"b": 0.5, **rest})
    assert model.loglik({"a": 1.0, "x1~1": 0.0, "x1~~x1": -1.0}) == -np.inf
    for values, mention in [({"a": 1.0}, "No value"), ({"a": 1.0, "b": 1.0, **rest}, "make it 0.5"), ({"z": 1}, "'z'")]:
        with pytest.raises(bs.BayesSEMError, match=mention):
            model.loglik(values)


def test_a_default_covariance_of_a_constant_is_fixed():
    model = bs.Model("i =~ 1*t1 + 1*t2 + 1*t3\ns =~ 0*t1 + 1*t2 + 2*t3\ns ~~ 0*s", growth=True)
    assert model.parameters.set_index("name").at["i~~s", "value"] == 0
    assert "i~~s" in model.notes[-1]


@pytest.mark.slow
def test_damaged_text_gives_a_model_or_a_refusal(holzinger):
    rng, outcomes = random.Random(0), set()
    pieces = [*"~=*+-()?:;,|<>^/\n`\"'01.", "c(", "NA", ":=", "==", "group:", "level:", "prior(", "a", "x1", "1e999"]
    for _ in range(1500):
        text = random_text(rng, loops=True) + rng.choice(["", "\nd := a*b", "\na > b", "\na == 2*b"])
        for _ in range(rng.randint(0, 3)):
            place = rng.randrange(len(text) + 1)
            text = text[:place] + rng.choice(pieces) + text[place + rng.randint(0, 2) :]
        try:
            bs.Model(text)
            outcomes.add("model")
        except bs.BayesSEMError:
            outcomes.add("refusal")
    assert outcomes == {"model", "refusal"}


def test_a_long_chain_of_definitions_is_read_once():
    lines = ["y ~ d0*x", *(f"d{k + 1} := d{k} + d{k}" for k in range(400))]
    assert bs.Model("\n".join(lines)).identify().is_identified("d400")
