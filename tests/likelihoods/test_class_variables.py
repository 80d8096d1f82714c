"""Several class variables: their likelihood and their posterior, against a sum over every path."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from class_points import NODES, WEIGHTS, Point, paths
from scipy.stats import multivariate_normal, poisson

import bayessem as bs
from bayessem.likelihoods.interface import Likelihood

N = 40
WAVES = "c1 =~ a1 + b1\nc2 =~ a2 + b2\nc3 =~ a3 + b3\n"
ITEMS = {"ordered": ["a1", "b1", "a2", "b2", "a3", "b3"], "link": "logit"}


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({name: rng.integers(2, size=N) * 1.0 for name in ITEMS["ordered"]})
    frame = frame.assign(**{name: rng.normal(size=N) for name in ["x", "y1", "y2", "y3", "v1", "v2", "v3"]})
    frame.loc[:4, ["a2", "b2", "y2"]] = np.nan
    return frame.assign(k=rng.poisson(2, N), g=["north", "south"] * (N // 2))


@pytest.fixture(scope="module")
def chain(rows):
    """Its variables differ in their numbers of classes. Returns the model, and each path's joint density."""
    text = WAVES + "c1 ~ x\nc2 ~ c1:x\nc3 ~ c2 + c1"
    p, x = Point(text, rows, classes={"c1": 3, "c2": 2, "c3": 3}, **ITEMS), rows["x"].to_numpy()
    prior, joint = np.zeros((2, N, 3, 2, 3))
    for i, j, k in paths(3, 2, 3):
        prior[:, i - 1, j - 1, k - 1] = (
            p.chance("c1", 3, i, {"x": x})
            * p.chance("c2", 2, j, {"x": x, f"c1({i})": 1, f"c1({i}):x": x})
            * p.chance("c3", 3, k, {f"c1({i})": 1, f"c2({j})": 1})
        )
        joint[:, i - 1, j - 1, k - 1] = p.answers(1, i) * p.answers(2, j) * p.answers(3, k)
    return p, prior, prior * joint


def test_the_likelihood_is_the_sum_over_all_paths(chain):
    p, _, joint = chain
    p.assert_likelihood(joint.sum(axis=(1, 2, 3)))


def test_shares_and_transitions_are_means_over_the_sample(chain):
    p, prior, _ = chain

    def value(name):
        return p.table.on_arrays(p.table.expression(name), p.values)[0]

    pairs = prior.mean(axis=0).sum(axis=1)
    assert value("share(c3)[2]") == pytest.approx(pairs[:, 1].sum())
    assert value("transition(c1, c3)[3,1]") == pytest.approx(pairs[2, 0] / pairs[2].sum())


def test_the_classes_posterior_and_its_joint_draws(chain):
    p, _, joint = chain
    joint, likelihood = joint / joint.sum(axis=(1, 2, 3), keepdims=True), p.model.record.likelihood
    scopes, values = [["c1", "c2"], ["c3"]], np.tile(p.values, 1500)
    pair, last = likelihood.classes_of(
        likelihood.layouts[0], likelihood.data.cases[0], scopes, values, np.random.default_rng(3)
    )
    assert pair.probabilities[0] == pytest.approx(joint.sum(axis=3))
    assert last.probabilities[0] == pytest.approx(joint.sum(axis=(1, 2)))
    drawn = np.einsum("dnij,dnk->nijk", pair.drawn, last.drawn) / 1500
    assert np.abs(drawn - joint).max() < 4.5 * 0.5 / 1500**0.5


def test_a_trait_is_integrated_over_the_whole_chain(rows):
    text = WAVES + "t =~ a1 + b1 + a2 + b2 + a3 + b3\nc2 ~ c1 + t\nc3 ~ c2"
    p = Point(text, rows, classes={"c1": 2, "c2": 2, "c3": 2}, invariant=True, std_lv=True, **ITEMS)
    total = sum(
        weight
        * p.chance("c1", 2, i)
        * p.chance("c2", 2, j, {f"c1({i})": 1, "t": t})
        * p.chance("c3", 2, k, {f"c2({j})": 1})
        * p.answers(1, i, t)
        * p.answers(2, j, t)
        * p.answers(3, k, t)
        for i, j, k in paths(2, 2, 2)
        for t, weight in zip(NODES, WEIGHTS, strict=True)
    )
    p.assert_likelihood(total, 1e-5)


def test_stayers_keep_their_first_class(rows):
    text = WAVES + "c2 ~ p*c1\nc3 ~ p*c2\nmover ~ x"
    p, x = Point(text, rows, classes={"c1": 3, "c2": 3, "c3": 3}, stayers=True, **ITEMS), rows["x"].to_numpy()
    total = 0.0
    for m, i, j, k in paths(2, 3, 3, 3):
        moves = p.chance("c2", 3, j, {f"c1({i})": 1}) * p.chance("c2", 3, k, {f"c1({j})": 1}) if m == 1 else i == j == k
        start = p.chance("mover", 2, m, {"x": x}) * p.chance("c1", 3, i, {f"mover({m})": 1})
        total += start * moves * p.answers(1, i) * p.answers(2, j) * p.answers(3, k)
    p.assert_likelihood(total)


def test_waves_that_a_covariance_joins_and_a_factor_within_a_wave(rows):
    text = "c1 =~ y1\nc2 =~ y3\nc3 =~ f + k\nf =~ v1 + v2\ny1 ~~ y3\nc2 ~ c1\nc3 ~ c2"
    p = Point(text, rows, classes={"c1": 2, "c2": 2, "c3": 2}, family={"k": "poisson"}, free_variances=True)
    total, loadings = 0.0, np.array([1, p["f=~v2[1]"]])
    for i, j, k in paths(2, 2, 2):
        cov = [[p[f"y1~~y1[{i}]"], p["y1~~y3[1]"]], [p["y1~~y3[1]"], p[f"y3~~y3[{j}]"]]]
        first = multivariate_normal([p[f"y1~1[{i}]"], p[f"y3~1[{j}]"]], cov).pdf(rows[["y1", "y3"]])
        cov = p[f"f~~f[{k}]"] * np.outer(loadings, loadings) + np.diag([p[f"v1~~v1[{k}]"], p[f"v2~~v2[{k}]"]])
        last = multivariate_normal([p["v1~1[1]"], p["v2~1[1]"]] + loadings * p[f"f~1[{k}]"], cov).pdf(
            rows[["v1", "v2"]]
        )
        chances = p.chance("c1", 2, i) * p.chance("c2", 2, j, {f"c1({i})": 1}) * p.chance("c3", 2, k, {f"c2({j})": 1})
        total += chances * first * last * poisson.pmf(rows["k"], np.exp(p[f"k~1[{k}]"]))
    p.assert_likelihood(total)


def test_a_factor_predicts_the_classes(rows):
    p = Point("y1 + y2 ~ 1\nf =~ v1 + v2 + v3\nclass ~ f", rows, classes=2)
    total = 0.0
    for k, (z, weight) in product((1, 2), zip(NODES, WEIGHTS, strict=True)):
        f = z * p["f~~f[1]"] ** 0.5
        term = weight * p.chance("class", 2, k, {"f": f})
        for v in ("v1", "v2", "v3"):
            term = term * p.density(v, p[f"{v}~1[1]"] + p[f"f=~{v}[1]"] * f, p[f"{v}~~{v}[1]"])
        total += (
            term * p.density("y1", p[f"y1~1[{k}]"], p["y1~~y1[1]"]) * p.density("y2", p[f"y2~1[{k}]"], p["y2~~y2[1]"])
        )
    p.assert_likelihood(total, 1e-5)


def test_each_group_has_its_own_chain(rows):
    text = "c1 =~ a1 + b1\nc2 =~ a2 + b2\nc2 ~ c1"
    p = Point(text, rows, classes={"c1": 2, "c2": 2}, group="g", group_equal="thresholds", **ITEMS)
    total = sum(
        (rows["g"] == g[:-1]).to_numpy()
        * p.chance("c1", 2, i, group=g)
        * p.chance("c2", 2, j, {f"c1({i})": 1}, g)
        * p.answers(1, i, group="north,")
        * p.answers(2, j, group="north,")
        for g in ("north,", "south,")
        for i, j in paths(2, 2)
    )
    p.assert_likelihood(total)


def test_the_work_is_linear_in_the_waves():
    def steps(waves):
        rng, numbers = np.random.default_rng(4), range(waves)
        frame = pd.DataFrame({f"y{t}": rng.normal(size=20) for t in numbers})
        text = "\n".join([*(f"c{t} =~ y{t}" for t in numbers), *(f"c{t} ~ c{t - 1}" for t in numbers[1:])])
        record = bs.Model(text, frame, classes={f"c{t}": 3 for t in numbers}).record
        (part,) = Likelihood(record.table, record.sample).kernel_parts(np.array(record.spec.pilot.values))
        return part.cost

    assert steps(24) < 4.4 * steps(6)
