"""Equivalent and nested models."""

import random

import numpy as np
import pytest
from helpers import ABILITIES, read_json
from random_models import path_model

import bayessem as bs

LATENT = f"{ABILITIES}\ntextual ~ a*visual\nspeed ~ b*textual\nindirect := a*b"


def arrows(text):
    table = bs.Model(text, fixed_x=False).record.table
    covariances = [row for row, _ in table.of_kind("covariances") if table.constants.get(row) != 0]
    return None if covariances else frozenset(f"{p.rhs}>{p.lhs}" for _, p in table.paths)


@pytest.mark.slow
def test_dagitty_finds_the_same_acyclic_models():
    for case in read_json("dagitty.json"):
        if case["equivalents"]:
            found = bs.Model(case["syntax"]).equivalents(most=len(case["equivalents"]) + 5)
            ours = {arrows(text) for text in (case["syntax"], *(own.syntax for own in found))} - {None}
            assert ours == set(map(frozenset, case["equivalents"])), case["syntax"]


def test_three_linked_variables_have_every_arrangement_but_the_two_loops():
    assert len(bs.Model("m ~ x; y ~ m + x").equivalents()) == 3**3 - 2 - 1


@pytest.mark.parametrize("options", [{}, {"std_lv": True}, {"ordered": ["x1", "x2", "x3"]}])
def test_each_rival_of_a_latent_model_reproduces_its_moments(options):
    model = bs.Model(LATENT, **options)
    found = model.equivalents()
    assert len(found) == 4 and found.is_complete
    assert {model.nesting(own.syntax).relation for own in found} == {"equivalent"}


@pytest.mark.slow
def test_rivals_of_random_models_pass_the_numerical_test():
    rng, count = random.Random(2), 0
    for _ in range(120):
        try:
            model = bs.Model(path_model(rng))
        except bs.BayesSEMError:
            continue
        for own in model.equivalents(most=8)[::3]:
            assert model.nesting(own.syntax).relation == "equivalent", (model.syntax, own)
            count += 1
    assert count > 40


def test_a_rival_fits_the_data_as_well(holzinger):
    fits = [bs.fit(text, holzinger, seed=1) for text in (LATENT, bs.Model(LATENT).equivalents()[1].syntax)]
    implied = [fit.residuals()["implied"].sort_index() for fit in fits]
    assert np.abs(implied[0] - implied[1]).max() < 0.01


def test_shared_conclusions():
    text = "m ~ a*x; y ~ b*m + c*x; indirect := a*b; total := c + a*b"
    assert bs.Model(text).equivalents().shared == []
    found = bs.Model(text).equivalents(causes="x")
    assert (len(found), found.shared, found.directions) == (2, ["total"], ["a", "c"])
    assert bs.Model("y ~ x + z + w; v ~ b*y").equivalents(causes=["x", "z", "w"]).shared[-1] == "b"


def test_a_constrained_equation_stays_as_it_is():
    assert not bs.Model("m ~ a*x; y ~ a*m").equivalents()
    assert not bs.Model("m ~ a*x; a > 0").equivalents()


def test_a_cut_list_says_so():
    found = bs.Model("b ~ a; c ~ a + b; d ~ a + b + c").equivalents(most=10)
    assert len(found) == 10 and not found.is_complete and "cut short at 10 models" in " ".join(repr(found).split())


@pytest.mark.parametrize(
    ("first", "other", "relation", "difference"),
    [
        (ABILITIES, f"{ABILITIES}\ng =~ visual + textual + speed", "equivalent", 0),
        ("f =~ " + " + ".join(f"x{k}" for k in range(1, 10)), ABILITIES, "nested", 3),
        (ABILITIES, LATENT, "contains", -1),
        (f"{ABILITIES}\nx1 ~~ x4", f"{ABILITIES}\nx7 ~~ x8", "neither", 0),
        ("m ~ x; y ~ m", "m ~ x + y; x ~~ 0*y", "neither", 0),
        ("f =~ a + b + c + d; a ~~ b", "f =~ a + b; g =~ c + d", "equivalent", 0),
        ("f =~ 1*a + 1*b + 1*c + 1*d", "f =~ NA*a + b + c + d; f ~~ 1*f", "nested", 3),
    ],
)
def test_nesting(first, other, relation, difference):
    found = bs.Model(first).nesting(bs.Model(other))
    assert (found.relation, found.difference) == (relation, difference)


def test_published_covariances_have_no_means_to_match(holzinger):
    model = bs.Model("x4 ~ x1; x5 ~ x4", sample_cov=holzinger[["x1", "x4", "x5"]].cov(), n=301)
    assert model.nesting(model.equivalents()[0].syntax).relation == "equivalent"


def test_invariance_steps_are_nested():
    configural, metric = (bs.Model(ABILITIES, group="g", group_equal=kinds) for kinds in (None, "loadings"))
    assert metric.nesting(configural).relation == "nested"


def test_refusals():
    with pytest.raises(bs.BayesSEMError, match="differ in z"):
        bs.Model("y ~ x").nesting("y ~ x + z")
    with pytest.raises(bs.BayesSEMError, match="not supported with groups"):
        bs.Model("y ~ x", group="g").equivalents()
    with pytest.raises(bs.BayesSEMError, match="causes= names 'w'"):
        bs.Model("y ~ x").equivalents(causes="w")
