"""Invariance judged item by item: a planted bias is found and measured, and chance and trifles are not."""

import numpy as np
import pandas as pd
import pytest

import bayessem as bs

pytestmark = pytest.mark.filterwarnings("ignore::bayessem.BayesSEMWarning")

LOGIT_SD = np.sqrt(1.7**2 + np.pi**2 / 3)
# The loading, the options, and the answers from the linear predictors.
KINDS = {
    "logit": (1.7, {"ordered": True, "link": "logit"}, lambda rng, m: np.digitize(rng.logistic(m), [-1.5, 0, 1.5])),
    "probit": (1.0, {"ordered": True}, lambda rng, m: np.digitize(rng.normal(m), [-1, 0, 1])),
    "binary": (1.0, {"ordered": True}, lambda rng, m: 1 * (rng.normal(m) > 0)),
    "normal": (1.0, {}, lambda rng, m: 100 * rng.normal(m)),
    "skewed": (1.0, {}, lambda rng, m: np.exp(0.4 * rng.normal(m))),
    "poisson": (0.5, {"family": {f"u{k}": "poisson" for k in range(5)}}, lambda rng, m: rng.poisson(np.exp(m + 0.5))),
}


def ladder_of(kind, items=10, groups=2, n=500, shift=0.0, stretch=0.0, seed=1):
    """Only the last group's u2 is biased."""
    (loading, options, answers), rng = KINDS[kind], np.random.default_rng(seed)
    group, factor = np.repeat(np.arange(groups), n), rng.normal(size=groups * n)
    predictors = np.outer(factor, np.full(items, loading))
    predictors[:, 2] += (group == groups - 1) * (shift + stretch * factor)
    rows = pd.DataFrame(answers(rng, predictors)).add_prefix("u")
    return bs.invariance("f =~ " + " + ".join(rows), rows.assign(g=group), "g", draws=60, chains=2, seed=1, **options)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("kind", "design", "name", "difference", "bias"),
    [
        ("logit", {"shift": 1.0}, "u2|t[1]", -1.0, 1 / LOGIT_SD),
        ("normal", {"shift": 0.5, "groups": 3}, "u2~1[2]", 50, 0.5 / np.sqrt(2)),
        ("normal", {"stretch": -0.5}, "f=~u2[1]", -0.5, 0.5 / np.sqrt(1.25)),
        slow("logit", {"stretch": -0.85}, "f=~u2[1]", -0.5, 0.85 / np.hypot(0.85, np.pi / np.sqrt(3))),
        slow("probit", {"shift": 0.5}, "u2~1[1]", 0.5, 0.5 / np.sqrt(2)),
        slow("binary", {"shift": 0.6}, "u2~1[1]", 0.6, 0.6 / np.sqrt(2)),
        slow("poisson", {"shift": 0.4, "items": 5}, "u2~1[1]", 0.4, 0.4 / np.sqrt(0.25 + np.log1p(np.exp(-1.025)))),
    ],
)
def test_one_biased_item_fails_its_step_and_is_measured(kind, design, name, difference, bias):
    ladder = ladder_of(kind, **design)
    found = ladder.strained.loc[name]
    assert ladder.level == ("metric" if "shift" in design else "configural")
    assert list(ladder.strained.index) == [name]
    assert found["difference"] == pytest.approx(difference, abs=2.5 * found["se"])
    assert found["bias"] / abs(found["difference"]) == pytest.approx(bias / abs(difference), rel=0.15)
    assert f"u2 (a bias of {found['bias']:.2f} SDs)" in ladder.verdict


@pytest.mark.parametrize("kind", ["normal", "skewed", slow("logit"), slow("binary")])
def test_invariant_items_are_all_tested_and_cleared(kind):
    ladder = ladder_of(kind)
    assert ladder.level == "scalar"
    assert ladder.strained.empty
    assert ladder.items.groupby("step")["item"].nunique().to_dict() == {"metric": 10, "scalar": 10}
    assert "u9" in str(ladder)


@pytest.mark.slow
def test_a_certain_but_trivial_bias_does_not_fail_a_step():
    ladder = ladder_of("normal", items=5, n=4000, shift=0.12)
    assert ladder.items.loc[("scalar", "u2~1[1]"), "rejected"]
    assert ladder.level == "scalar"


def test_a_weak_marker_casts_no_blame():
    rng = np.random.default_rng(4)
    rows = pd.DataFrame(rng.normal(size=(300, 1)) * [0.1, 1, 1, 1] + rng.normal(size=(300, 4)), columns=list("abcd"))
    ladder = bs.invariance("f =~ a + b + c + d", rows.assign(g=np.arange(300) % 2), "g", draws=99, seed=1)
    assert not ladder.items["rejected"].any()
