"""Names for a fit's classes, and another reference class."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import bayessem as bs

NAMES = ["calm", "tense", "very <anxious>"]
WAVES = "c1 =~ y1 + v1\nc2 =~ y2 + v2\nc2 ~ c1 + x"


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(1)
    x, first = rng.normal(size=300), rng.choice(3, 300, p=[0.55, 0.3, 0.15])
    chances = softmax(1.5 * np.eye(3)[first] + np.outer(x, [0.8, 0, -0.8]), axis=1)
    second = (chances.cumsum(axis=1) < rng.random((300, 1))).sum(axis=1)
    columns = {
        f"{name}{wave}": 4.0 * classes + rng.normal(size=300)
        for wave, classes in enumerate([first, second], 1)
        for name in "yv"
    }
    return pd.DataFrame({"x": x, **columns})


@pytest.fixture(scope="module")
def fit(rows):
    return bs.fit(WAVES, rows, classes={"c1": 3, "c2": 3}, invariant=True, seed=1, cores=1)


@pytest.fixture(scope="module")
def named(fit):
    return fit.with_classes(NAMES, reference="calm")


def test_each_class_keeps_its_draws_under_its_name(fit, named):
    for number, name in enumerate(NAMES, 1):
        for stem in ("share(c2)", "y2~1"):
            assert named.draws(f"{stem}[{name}]") == pytest.approx(fit.draws(f"{stem}[{number}]"))
    assert named.draws("transition(c1, c2)[calm,tense]") == pytest.approx(fit.draws("transition(c1, c2)[1,2]"))
    assert not any(name.endswith(("1]", "2]", "3]")) for name in named.summary().index)


def test_log_odds_are_against_the_reference(fit, named):
    assert named.draws("c2~x[tense]") == pytest.approx(fit.draws("`c2~x[2]` - `c2~x[1]`"))
    odds_ratio = "(`c2~c1(2)[2]` - `c2~c1(2)[1]`) - (`c2~c1(1)[2]` - `c2~c1(1)[1]`)"
    assert named.draws("c2~c1(tense)[tense]") == pytest.approx(fit.draws(odds_ratio))
    assert "c2~x[calm]" not in named.summary().index


def test_the_status_of_a_share_does_not_depend_on_the_reference(rows):
    """With so few cases the information rests on simulated data, and some transitions are rare."""
    few = bs.fit(WAVES, rows.head(50), classes={"c1": 3, "c2": 3}, invariant=True, seed=1, cores=1)
    first, *others = (few.with_classes(NAMES, reference=name) for name in NAMES)
    shares = [name for name in first.summary().index if name.startswith(("share", "transition"))]
    errors = [each.analysis.derived.errors.typical[shares] for each in (first, *others)]
    for other, its_errors in zip(others, errors[1:], strict=True):
        assert its_errors.to_numpy() == pytest.approx(errors[0].to_numpy(), rel=1e-3)
        assert other.summary()["status"][shares].equals(first.summary()["status"][shares])
    assert set(first.summary()["status"][shares]) == {"identified", "weak"}


def test_results_use_the_names(fit, named):
    before, after = fit.class_probabilities()["c1"], named.class_probabilities()["c1"]
    assert after["calm"].to_numpy() == pytest.approx(before[1].to_numpy())
    assert list(after["class"]) == [NAMES[number - 1] for number in before["class"]]
    assert "to tense" in str(named)
    assert "very <anxious>" in str(named.transitions())
    assert "y1[calm]" in named.profiles().index


@pytest.mark.slow
def test_it_saves_and_loads_whole(named, tmp_path):
    named.save(tmp_path / "fit.nc")
    loaded = bs.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.summary(), named.summary())
    again = loaded.with_classes(["b", "c", "a"], reference="b")
    assert again.draws("c2~x[a]") == pytest.approx(-named.draws("c2~x[tense]"))


def test_classes_with_no_names_keep_their_numbers_when_they_move(fit):
    assert fit.with_classes(reference=1).draws("share(c1)[class1]") == pytest.approx(fit.draws("share(c1)[1]"))


@pytest.mark.slow
def test_a_new_fit_has_numbers_again(named):
    assert "share(c1)[1]" in named.model.fit(seed=2, cores=1).summary().index


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Give names="),
        ({"names": ["a", "b"]}, "has 3 classes"),
        ({"names": "abc"}, "has 3 classes"),
        ({"names": ["a", "b", "a"]}, "Two classes"),
        ({"names": ["a", "b", "c,d"]}, "cannot name a class"),
        ({"names": ["2", "1", "3"]}, "cannot name a class"),
        ({"names": {"c3": NAMES}}, "no class variable"),
        ({"reference": 4}, "is no class of 'c1'"),
        ({"reference": {"c1": 1, "c2": 2}}, "are tied"),
    ],
)
def test_what_cannot_be_meant_is_refused(fit, arguments, message):
    with pytest.raises(bs.BayesSEMError, match=message):
        fit.with_classes(**arguments)


def test_a_definition_keeps_its_meaning_or_the_reference_is_refused(rows):
    fit = bs.fit("y1 + v1 ~ 1\ngap := `share[1]` - `share[2]`", rows, classes=3, seed=1, cores=1)
    assert fit.with_classes(NAMES).draws("gap") == pytest.approx(fit.draws("gap"))
    with pytest.raises(bs.BayesSEMError, match="on which gap may depend"):
        fit.with_classes(NAMES, reference="calm")


@pytest.mark.slow
def test_variables_that_mean_different_things_get_their_own_names(rows):
    fit = bs.fit("c1 =~ y1 + v1\nc2 =~ y2\nc2 ~ c1", rows, classes={"c1": 3, "c2": 3}, seed=1, cores=1)
    with pytest.raises(bs.BayesSEMError, match="mean different things"):
        fit.with_classes(NAMES)
    named = fit.with_classes({"c1": NAMES})
    assert named.draws("transition(c1, c2)[tense,1]") == pytest.approx(fit.draws("transition(c1, c2)[2,1]"))
    assert "c1(calm)" in str(named)
    assert "transition(c1, c2)[j,k]" in str(named.model)


def test_a_class_that_the_text_sets_apart_cannot_become_the_reference(rows):
    fit = bs.fit("y1 ~ c(0, NA, NA)*1\nv1 ~ 1", rows, classes=3, seed=1, cores=1)
    with pytest.raises(bs.BayesSEMError, match="the model tells class 1"):
        fit.with_classes(reference=1)
