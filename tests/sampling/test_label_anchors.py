"""The anchors that keep classes under their labels, and leave the posterior of the classes as it is."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from scipy.stats import norm

import bayessem as bs
from bayessem.sampling import modes
from bayessem.sampling.label_anchors import anchors_at
from bayessem.spec.description.values import completed, generic_values


@pytest.mark.parametrize("text", ["a + b ~ 1\nclass ~ z", "f =~ a + b + c\nd ~ f\nd ~~ c(u, v, w, x)*d"])
def test_the_chances_of_all_orders_add_up_to_one(text):
    spec = bs.Model(text, bs.Model(text, classes=4).simulate(40, seed=1), classes=4).record.spec
    table, rng = spec.table, np.random.default_rng(1)
    mode, elsewhere = (np.array(generic_values(table, seed)) for seed in (1, 2))
    moves = completed(table, mode[:, None] + 0.01 * rng.normal(size=(len(mode), 20))) - mode[:, None]
    anchors, orders = anchors_at(spec, mode, moves), np.array(list(permutations(range(4))))
    (family,) = spec.class_families
    at_mode, at_another = (
        np.exp(anchors.log_chance(spec.class_rows.reordered(np.tile(values[:, None], 24), family.orders(orders))))
        for values in (mode, elsewhere)
    )
    assert [at_mode.sum(), at_another.sum()] == pytest.approx([1, 1])
    assert at_mode[0] > 0.95


def test_two_near_classes_keep_their_posterior(monkeypatch):
    """The gap between their means has the distribution that a grid over all three parameters gives."""
    made = []
    monkeypatch.setattr(modes, "anchors_at", lambda *arguments: made.append(anchors_at(*arguments)) or made[-1])
    y = np.random.default_rng(1).normal(size=40) + np.repeat([-0.6, 0.6], 20)
    priors = {"intercepts": "normal(0, 1)", "memberships": "normal(0, 1)"}
    fit = bs.fit("y ~ 1\ny ~~ 1*y", pd.DataFrame({"y": y}), classes=2, priors=priors, draws=2000, seed=1)
    first, second, odds = np.meshgrid(*[np.linspace(-4, 4, 49)] * 3, indexing="ij")
    by_case = expit(odds) * norm.pdf(y[:, None, None, None] - first) + expit(-odds) * norm.pdf(
        y[:, None, None, None] - second
    )
    weights = softmax(np.log(by_case).sum(axis=0) - (first**2 + second**2 + odds**2) / 2)
    assert made[-1] is not None
    squared_gap = (fit.draws("y~1[1]") - fit.draws("y~1[2]")) ** 2
    assert squared_gap.mean() == pytest.approx((weights * (first - second) ** 2).sum(), rel=0.08)
