"""The search for a mixture's best mode, against EM from the right classes, and classes that collapse on ties."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import norm

import bayessem as bs
from bayessem.sampling.optimizer import Mode

ITEMS = "a + b + c + d + e | t1"
OWN_VARIANCES = {"classes": 2, "group_partial": [f"{name} ~~ {name}" for name in "abck"]}

pytestmark = pytest.mark.slow


def words_of(fit):
    return " ".join(str(fit).split())


def items_in_two_classes(rng, n):
    member = rng.random(n) < 0.3
    answers = rng.random((n, 5)) < np.where(member, 0.75, 0.25)[:, None]
    return member, pd.DataFrame(1 * answers, columns=list("abcde"))


def em(rows, labels):
    """Return the log-likelihood and the means of y that EM reaches, for binary items and y with one variance."""
    items, y = rows[list("abcde")].to_numpy(), rows["y"].to_numpy()[:, None]
    members = np.eye(labels.max() + 1)[labels]
    for _ in range(200):
        sizes = members.sum(axis=0)
        chances, means = (items.T @ members / sizes).clip(1e-9, 1 - 1e-9), (y * members).sum(axis=0) / sizes
        sd = np.sqrt((members * (y - means) ** 2).sum() / len(y))
        terms = np.log(sizes / len(y)) + items @ np.log(chances) + (1 - items) @ np.log1p(-chances)
        terms += norm.logpdf(y, means, sd)
        members = softmax(terms, axis=1)
    return logsumexp(terms, axis=1).sum(), means


@pytest.mark.parametrize("sign", [1, -1])
def test_the_tail_of_a_skewed_outcome_is_found_where_it_is_the_best_mode(sign):
    rng = np.random.default_rng(1)
    member, rows = items_in_two_classes(rng, 1000)
    rows["y"] = sign * (0.5 * member + rng.lognormal(0, 1, 1000))
    (of_truth, _), (of_tail, means) = em(rows, 1 * member), em(rows, 1 * (sign * rows["y"].to_numpy() > 8))
    assert of_tail > of_truth + 50
    fit = bs.fit(f"{ITEMS}\ny ~ 1", rows, classes=2, link="logit", seed=1)
    assert np.median(fit.draws("y~1[2]")) == pytest.approx(means[1], rel=0.05)


def test_two_clumps_of_outliers_are_found_beside_two_classes():
    rng = np.random.default_rng(2)
    rows = pd.DataFrame(rng.normal(size=(500, 6)) + 2 * (rng.random((500, 1)) < 0.4)).add_prefix("y")
    rows.loc[:3, "y3"] += 15
    rows.loc[4:9, "y1"] -= 12
    found = bs.fit(" + ".join(rows) + " ~ 1", rows, classes=4, seed=1).class_probabilities()["class"]
    assert found[:10].tolist() == [4] * 4 + [3] * 6
    assert found[10:].max() == 2


def test_a_small_class_of_a_regression_is_found_whatever_the_predictors_origin():
    rng = np.random.default_rng(3)
    x, member = rng.normal(size=600), rng.choice(3, 600, p=[0.6, 0.32, 0.08])
    rows = pd.DataFrame({"year": 2000 + 10 * x, "y": np.take([1, -1, 4], member) * x + 0.4 * rng.normal(size=600)})
    fit = bs.fit("y ~ c(u, v, w)*year", rows, classes=3, seed=1)
    assert [fit.draws(name).mean() for name in "uvw"] == pytest.approx([0.1, -0.1, 0.4], abs=0.02)


def test_a_tail_is_found_among_more_cases_than_the_starts_look_at():
    rng = np.random.default_rng(4)
    member, rows = items_in_two_classes(rng, 5000)
    rows["y"] = 0.5 * member + rng.lognormal(0, 1, 5000)
    best = max((em(rows, 1 * (rows["y"].to_numpy() > cut)) for cut in (2, 8, 20)), key=lambda end: end[0])
    fit = bs.fit(f"{ITEMS}\ny ~ 1", rows, classes=2, seed=1)
    assert np.median(fit.draws("y~1[2]")) == pytest.approx(best[1][1], rel=0.05)


def test_modes_of_no_measurable_mass_still_give_a_fit(monkeypatch):
    monkeypatch.setattr(Mode, "log_mass", -np.inf)
    fit = bs.fit("f =~ x1 + x2 + x3\nx2 ~~ v*x2\nv > 0.1", bs.datasets.holzinger(), seed=1)
    assert fit.draws("v").mean() == pytest.approx(1.07, abs=0.1)  # lavaan's estimate


def profiles_with(column):
    """Two classes, 2 apart on a, b and c. `column` makes k from a generator and the smaller class's members."""
    rng = np.random.default_rng(1)
    member = rng.random(600) < 0.35
    return pd.DataFrame(rng.normal(size=(600, 3)) + 2 * member[:, None], columns=list("abc")).assign(
        k=column(rng, member)
    )


@pytest.mark.parametrize(
    "column",
    [
        lambda rng, _: rng.poisson(0.4, 600),
        lambda rng, _: rng.choice(5, 600, p=[0.05, 0.05, 0.1, 0.2, 0.6]),
        lambda rng, _: rng.normal(size=600).clip(0),
    ],
    ids=["count", "likert", "floor"],
)
def test_ties_that_have_nothing_to_do_with_the_classes_are_passed_over(column):
    fit = bs.fit("a + b + c + k ~ 1", profiles_with(column), seed=1, **OWN_VARIANCES)
    assert fit.draws("a~1[2]").mean() - fit.draws("a~1[1]").mean() == pytest.approx(2, abs=0.25)
    assert "could collapse on such tied values" in words_of(fit)


def test_a_class_that_is_all_zeros_is_named_and_no_prior_is_blamed():
    rows = profiles_with(lambda rng, member: np.where(member, 0, rng.poisson(5, 600)))
    with pytest.warns(bs.BayesSEMWarning, match="Class 2 has collapsed on tied values: its cases have k = 0"):
        fit = bs.fit("a + b + c + k ~ 1", rows, seed=1, **OWN_VARIANCES)
    assert "censored=" in words_of(fit)
    assert "widen" not in words_of(fit)
    assert "collapsed on tied values" in fit.report().html


@pytest.mark.parametrize("decimals", [2, 12])
def test_a_tight_class_is_no_collapse_even_when_rounded(decimals):
    rows = profiles_with(lambda rng, member: (np.where(member, 0.02, 1) * rng.normal(size=600)).round(decimals))
    fit = bs.fit("a + b + c + k ~ 1", rows, seed=1, **OWN_VARIANCES)
    assert fit.draws("k~~k[2]").mean() == pytest.approx(0.02**2, rel=0.3)
    assert "has collapsed" not in words_of(fit)


def test_a_shared_variance_that_vanishes_is_refused():
    rows = profiles_with(lambda _, member: 1.0 * member)
    with pytest.raises(bs.BayesSEMError, match=r"collapses on the tied values k = .*ordered="):
        bs.fit("a + b + c + k ~ 1", rows, classes=2, seed=1)


def test_two_near_classes_stay_apart_beside_a_tight_one_far_away():
    rng, member = np.random.default_rng(5), np.repeat([0, 1, 2], [190, 110, 70])
    rows = pd.DataFrame({"y": np.take([0, 12, 10_000], member) + np.take([1, 1, 0.01], member) * rng.normal(size=370)})
    fit = bs.fit("y ~ 1", rows, classes=3, group_partial="y ~~ y", seed=1)
    assert [fit.draws(f"y~1[{k}]").mean() for k in (1, 2, 3)] == pytest.approx([0, 12, 10_000], abs=0.3)


@pytest.mark.filterwarnings("ignore:The sampler did not converge")
def test_classes_that_do_not_differ_can_be_sampled():
    rows = pd.DataFrame({"x": np.random.default_rng(1).normal(size=100)})
    fit = bs.fit("x ~ 1", rows, classes=2, draws=100, seed=1)
    overall = sum(fit.draws(f"share[{k}]") * fit.draws(f"x~1[{k}]") for k in (1, 2))
    assert overall.mean() == pytest.approx(rows["x"].mean(), abs=0.05)


def test_a_sampler_that_cannot_start_says_so(monkeypatch):
    monkeypatch.setattr(
        "bayessem.sampling.adaptation.probe", lambda target, *_: (np.full((1, target.dimension), np.nan), 0.0)
    )
    with pytest.raises(bs.BayesSEMError, match="could not start"):
        bs.fit("x1 ~ x2", bs.datasets.holzinger(), seed=1)
