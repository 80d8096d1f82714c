"""The simulator of class variables, against the likelihood."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chisquare

import bayessem as bs
from bayessem.likelihoods.interface import Likelihood

WAVES = "c1 =~ a1 + b1\nc2 =~ a2 + b2\nc3 =~ a3 + b3\n"
ITEMS = ["a1", "b1", "a2", "b2", "a3", "b3"]
THREE = {"c1": 2, "c2": 2, "c3": 2}
PATTERNS = pd.DataFrame(product([0.0, 1.0], repeat=6), columns=ITEMS)


def random_values(model):
    rng, table = np.random.default_rng(1), model.record.table
    sizes = {"variances": (0.8, 1.5), "covariances": (-0.3, 0.3), "loadings": (0.7, 1.3)}
    rows = (table.parameters[row] for row in table.independent)
    return {p.name: rng.uniform(*sizes.get(p.kind, (-1.5, 1.5))) for p in rows}


def row_values(model, values):
    table = model.record.table
    return np.array(table.complete({row: values[table.parameters[row].name] for row in table.independent}))


def log_likelihoods(record, values):
    likelihood = Likelihood(record.table, record.sample)
    groups = zip(likelihood.layouts, record.sample.cases, strict=True)
    return np.hstack([likelihood.casewise(layout, cases, values) for layout, cases in groups])


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("c2 ~ c1\nc3 ~ c2 + c1", {"classes": {"c1": 3, "c2": 2, "c3": 3}}),
        ("c2 ~ p*c1\nc3 ~ p*c2", {"classes": THREE, "stayers": True, "invariant": True}),
        ("t =~ a1 + b1 + a2 + b2 + a3 + b3\nc2 ~ c1 + t\nc3 ~ c2", {"classes": THREE, "std_lv": True}),
        ("c2 ~ c1\nc3 ~ c2\nb2 ~ c(0, NA)*a2", {"classes": THREE}),
    ],
)
def test_answers_are_as_frequent_as_the_likelihood_says(text, options):
    model = bs.Model(WAVES + text, PATTERNS, ordered=ITEMS, link="logit", **options)
    values = random_values(model)
    chances = np.exp(log_likelihoods(model.record, row_values(model, values)[:, None])[0])
    counts = model.simulate(20_000, values, seed=1).value_counts(ITEMS).reindex(PATTERNS.pipe(pd.MultiIndex.from_frame))
    assert chisquare(counts.fillna(0), 20_000 * chances / chances.sum()).pvalue > 0.001


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (
            "c1 =~ y1\nc2 =~ f + k\nf =~ v1 + v2\nc2 ~ c1:x\ny1 ~~ f",
            {"family": {"k": "poisson"}, "free_variances": True},
        ),
        ("c1 =~ y1\nc2 =~ y2\nf =~ v1 + v2 + v3\nf ~ x\nc1 ~ f\nc2 ~ c1", {"group": "g"}),
    ],
)
def test_the_scores_of_simulated_rows_average_zero(text, options):
    rows = pd.DataFrame(np.random.default_rng(1).normal(size=(40, 6)), columns=["x", "y1", "y2", "v1", "v2", "v3"])
    model = bs.Model(text, rows.assign(k=range(40), g=["a", "b"] * 20), classes={"c1": 2, "c2": 3}, **options)
    values = random_values(model)
    made = bs.Model(text, model.simulate(3000, values, seed=2), classes={"c1": 2, "c2": 3}, **options).record
    table, at = made.table, row_values(model, values)
    steps = 1e-5 * np.linalg.qr(table.jacobian)[0]
    terms = log_likelihoods(made, np.hstack([at[:, None] + steps, at[:, None] - steps]))
    scores = np.subtract(*np.split(terms, 2))
    assert np.abs(scores.sum(axis=1) / np.linalg.norm(scores, axis=1)).max() < 3.8


def test_the_true_classes_come_as_columns():
    model = bs.Model("c1 =~ y1\nc2 =~ y2\nc2 ~ c1", classes={"c1": 2, "c2": 2}, stayers=True)
    rows = model.simulate(4000, {"y2~1[2]": 5, "mover~1[1]": 1}, seed=1)
    assert rows.groupby("c2")["y2"].mean().to_numpy() == pytest.approx([0, 5], abs=0.1)
    assert (rows["mover"] == 1).mean() == pytest.approx(0.731, abs=0.025)
    assert (rows["c1"] == rows["c2"]).groupby(rows["mover"]).mean().to_numpy() == pytest.approx([0.5, 1], abs=0.03)
