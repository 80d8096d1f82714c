"""Classes with levels: their likelihood and their posterior, against sums, quadrature and dense normals."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logsumexp, roots_hermitenorm, softmax
from scipy.stats import multivariate_normal, norm

import bayessem as bs
from bayessem.kernels.calls import call
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.pooled_clusters.fast_path import PooledClustersPath
from bayessem.spec.description.values import completed

SIZES = [5, 3, 1, 6, 4, 2, 5, 4]
ITEMS = {"ordered": ["a", "b", "d", "e"], "link": "logit"}
GROWTH = 'level: 1\ny ~ rv("s")*x\nlevel: 2\nc =~ y + s\nc ~ w\n'
KINDS = "level: 1\ncw =~ a + b\nlevel: 2\ncw ~ cb\n"
NODES, WEIGHTS = roots_hermitenorm(40)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


@pytest.fixture(scope="module")
def rows():
    rng, school = np.random.default_rng(1), np.repeat(np.arange(len(SIZES)), SIZES)
    frame = pd.DataFrame({name: rng.integers(2, size=len(school)) * 1.0 for name in ITEMS["ordered"]})
    frame = frame.assign(**{name: rng.normal(size=len(school)) for name in ["x", "y", "v"]})
    frame = frame.assign(**{name: rng.normal(size=len(SIZES))[school] for name in ["w", "z"]})
    frame.loc[[2, 9], ["b", "v"]] = np.nan
    return frame.assign(school=school, town=school // 2, g=np.where(school < 4, "north", "south"))


class Point:
    """A model at random values of its parameters, which are looked up by name."""

    def __init__(self, text, rows, cluster="school", **options):
        self.record = bs.Model(text, rows, cluster=cluster, **options).record
        self.table, rng = self.record.table, np.random.default_rng(2)
        values = np.zeros((len(self.table.parameters), 1))
        for row in self.table.independent:
            kind = self.table.parameters[row].kind
            spread = 0.15 if kind == "covariances" else 0.8
            values[row] = rng.uniform(0.5, 1.2) if kind == "variances" else rng.normal(0, spread)
        self.values = completed(self.table, values)
        self.general = Likelihood(self.table, self.record.sample)
        self.schools = [school for _, school in rows.groupby("school")]

    def __getitem__(self, name):
        return self.values[self.table.rows_by_name[name], 0] if name in self.table.rows_by_name else 0.0

    def answers(self, school, items, number, shift=0.0):
        chance = 1.0
        for item in items:
            yes, answer = expit(shift - self[f"{item}|t1[{number},1]"]), school[item].to_numpy()
            chance = chance * np.where(np.isnan(answer), 1.0, np.where(answer == 1, yes, 1 - yes))
        return chance

    def assert_likelihood(self, by_cluster, tolerance=1e-5):
        for likelihood in (self.general, self.record.likelihood):
            groups = zip(likelihood.layouts, likelihood.data.cases, strict=True)
            terms = np.hstack([likelihood.casewise(layout, cases, self.values)[0] for layout, cases in groups])
            np.testing.assert_allclose(terms, np.log(by_cluster), atol=tolerance)

    def share(self, name):
        return self.table.on_arrays(self.table.expression(name), self.values)[0]

    def classes_of(self, *scopes, draws=1):
        arguments = self.general.layouts[0], self.general.data.cases[0], scopes, np.tile(self.values, draws)
        return self.general.classes_of(*arguments, np.random.default_rng(3))


def chances(*log_odds):
    """Return those of all classes, on the first axis."""
    return softmax(np.broadcast_arrays(*log_odds, 0.0), axis=0)


def normal_nodes(covariance):
    """Return (dimension, node, 1) points of a product rule, and their weights."""
    covariance = np.atleast_2d(covariance)
    places = np.array(list(product(range(len(NODES)), repeat=len(covariance)))).T
    return (np.linalg.cholesky(covariance) @ NODES[places])[..., None], WEIGHTS[places].prod(axis=0)


# Classes of cases.


def test_random_log_odds_of_three_classes_covary(rows):
    at = Point(
        "level: 1\na + b | t1\nclass ~ x\nlevel: 2\nclass ~ w", rows, classes=3, ordered=["a", "b"], link="logit"
    )
    between = at["class(1)~~class(2)[1,2]"]
    effects, weights = normal_nodes([[at["class~~class[1,2]"], between], [between, at["class~~class[2,2]"]]])
    by_cluster, posteriors = [], []
    for school in at.schools:
        x, w = school.x.to_numpy(), school.w.to_numpy()
        fixed = [at[f"class~1[{k},2]"] + at[f"class~x[{k},1]"] * x + at[f"class~w[{k},2]"] * w for k in (1, 2)]
        joint = chances(*(effects + np.array(fixed)[:, None]))
        joint *= np.array([at.answers(school, "ab", k) for k in (1, 2, 3)])[:, None]
        at_nodes = joint.sum(axis=0).prod(axis=1) * weights
        by_cluster.append(at_nodes.sum())
        posteriors.append(np.einsum("n,kni->ik", at_nodes / at_nodes.sum(), joint / joint.sum(axis=0)))
    assert between != 0
    at.assert_likelihood(by_cluster)
    (posterior,) = at.classes_of(["class"], draws=400)
    np.testing.assert_allclose(posterior.probabilities.mean(axis=0), np.vstack(posteriors), atol=0.04)


def test_a_mean_that_differs_by_the_cases_classes_is_named_at_level_2(rows):
    at = Point("level: 1\ny ~ x\nlevel: 2\ny ~ c(m1, m2)*1\nclass ~~ class + y", rows, classes=2)
    assert (at["m1"], at["m2"]) == (at["y~1[1,2]"], at["y~1[2,2]"]) and at["m1"] != at["m2"]
    between = at["class~~y[1,2]"]
    (log_odds, intercepts), weights = normal_nodes([[at["class~~class[1,2]"], between], [between, at["y~~y[1,2]"]]])
    by_cluster = []
    for school in at.schools:
        residuals = (school.y - at["y~x[1,1]"] * school.x).to_numpy() - intercepts
        densities = [norm.pdf(residuals, at[mean], at["y~~y[1,1]"] ** 0.5) for mean in ("m1", "m2")]
        by_cluster.append((chances(at["class~1[1,2]"] + log_odds) * densities).sum(axis=0).prod(axis=1) @ weights)
    at.assert_likelihood(by_cluster, 1e-4)


def test_a_modelled_variable_of_the_clusters_predicts_the_transitions(rows):
    text = "level: 1\nc1 =~ a + b\nc2 =~ d + e\nc2 ~ c1\nlevel: 2\nf =~ 1*z\nz ~~ 0.5*z\nc2 ~ f\nc2 ~~ 0*c2"
    at = Point(text, rows, classes={"c1": 2, "c2": 2}, **ITEMS)
    (factor,), weights = normal_nodes(at["f~~f[1,2]"])
    by_cluster = []
    for school in at.schools:
        by_case = 0.0
        for first, second in product((1, 2), (1, 2)):
            log_odds = at["c2~1[1,1]"] + at["c2~c1(1)[1,1]"] * (first == 1) + at["c2~f[1,2]"] * factor
            path = chances(at["c1~1[1,1]"])[first - 1] * chances(log_odds)[second - 1]
            by_case = by_case + path * at.answers(school, "ab", first) * at.answers(school, "de", second)
        of_z = norm.pdf(school.z.iloc[0], at["z~1[1,2]"] + factor[:, 0], 0.5**0.5)
        by_cluster.append(by_case.prod(axis=1) * of_z @ weights)
    at.assert_likelihood(by_cluster)


def test_log_odds_vary_at_two_higher_levels(rows):
    text = "level: 1\na + b | t1\nlevel: 2\nclass ~~ class\nlevel: 3\nclass ~~ class"
    at = Point(text, rows, ["school", "town"], classes=2, ordered=["a", "b"], link="logit")
    of_school, of_town = (NODES * at[f"class~~class[1,{level}]"] ** 0.5 for level in (2, 3))
    shares = chances(at["class~1[1,3]"] + of_town[:, None, None] + of_school[:, None])
    given_town = [
        sum(share * at.answers(school, "ab", k) for k, share in enumerate(shares, 1)).prod(axis=2) @ WEIGHTS
        for school in at.schools
    ]
    at.assert_likelihood(np.reshape(given_town, (-1, 2, len(NODES))).prod(axis=1) @ WEIGHTS)


def test_log_odds_may_be_random_in_one_group_only(rows):
    blocks = {"north": "class ~~ class", "south": "class ~ w\nclass ~~ 0*class"}
    text = "".join(f"group: {g}\nlevel: 1\na | t1\nclass ~ 1\nlevel: 2\n{block}\n" for g, block in blocks.items())
    at, by_cluster = Point(text, rows, classes=2, group="g", ordered=["a"], link="logit"), []
    for school in at.schools:
        g = school.g.iloc[0]
        log_odds = at[f"class~1[{g},1,2]"] + at[f"class~w[{g},1,2]"] * school.w.iloc[0]
        shares = chances(log_odds + at[f"class~~class[{g},1,2]"] ** 0.5 * NODES[:, None])
        by_case = sum(share * at.answers(school, "a", f"{g},{k}") for k, share in enumerate(shares, 1))
        by_cluster.append(by_case.prod(axis=1) @ WEIGHTS)
    assert at["class~~class[north,1,2]"] > at["class~~class[south,1,2]"] == 0
    at.assert_likelihood(by_cluster)


# Classes of clusters.


def growth_terms(at, group=""):
    """Return the (cluster, class) joint densities."""
    joint = []
    for school in at.schools:
        prefix = f"{school.g.iloc[0]}," if group else ""
        design = np.column_stack([np.ones(len(school)), school.x])
        shares = chances(at[f"c~1[{prefix}1,2]"] + at[f"c~w[{prefix}1,2]"] * school.w.iloc[0])
        joint.append([])
        for k, share in enumerate(shares, 1):
            between = [[at[f"{a}~~{b}[{prefix}{k},2]"] for a in "ys"] for b in "ys"]
            covariance = design @ between @ design.T + at[f"y~~y[{prefix}{k},1]"] * np.eye(len(school))
            mean = design @ [at[f"y~1[{prefix}{k},2]"], at[f"s~1[{prefix}{k},2]"]]
            joint[-1].append(share * multivariate_normal(mean, covariance).pdf(school.y))
    return np.array(joint)


@pytest.mark.parametrize(
    ("more", "options"),
    [("", {"free_variances": True}), ("s ~~ c(0, NA)*s\ny ~~ 0*s", {}), ("", {"group": "g"})],
    ids=["free variances", "a class without random slopes", "groups"],
)
def test_a_growth_mixture_in_long_format_is_a_mixture_of_normals(rows, more, options):
    at = Point(GROWTH + more, rows, classes={"c": 2}, **options)
    assert isinstance(at.record.likelihood.fast_path, PooledClustersPath)
    joint = growth_terms(at, options.get("group"))
    at.assert_likelihood(joint.sum(axis=1), 1e-9)
    (posterior,) = at.classes_of(["c"])
    expected = joint / joint.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(posterior.probabilities[0], expected[: posterior.probabilities.shape[1]])


def test_pooled_rows_serve_for_factors_and_missing_values(rows):
    text = "level: 1\nf =~ y + v\nf ~ c(b1, b2)*x\nlevel: 2\nf =~ y + v + z\nc =~ f"
    at = Point(text, rows, classes={"c": 2})
    assert isinstance(at.record.likelihood.fast_path, PooledClustersPath)
    arguments = at.general.layouts[0], at.general.data.cases[0], at.values
    at.assert_likelihood(np.exp(at.general.casewise(*arguments)[0]), 1e-9)
    fast, general = (each.scores(*arguments, at.table.free) for each in (at.record.likelihood, at.general))
    np.testing.assert_allclose(fast, general, atol=1e-5)


def test_classes_of_clusters_predict_those_of_their_cases(rows):
    at = Point(KINDS + "cb ~ w", rows, classes={"cw": 3, "cb": 2}, ordered=["a", "b"], link="logit")
    by_cluster, of_clusters, of_cases = [], [], []
    for school in at.schools:
        answers = np.array([at.answers(school, "ab", k) for k in (1, 2, 3)]).T
        given = [
            chances(*(at[f"cw~1[{k},2]"] + at[f"cw~cb(1)[{k},2]"] * is_first for k in (1, 2))) for is_first in (1, 0)
        ]
        within = answers[:, None] * given  # (case, cb, cw)
        joint = chances(at["cb~1[1,2]"] + at["cb~w[1,2]"] * school.w.iloc[0]) * within.sum(axis=2).prod(axis=0)
        by_cluster.append(joint.sum())
        of_clusters.append(joint / joint.sum())
        of_cases.append(within / within.sum(axis=2, keepdims=True) * of_clusters[-1][:, None])
    at.assert_likelihood(by_cluster, 1e-9)
    clusters, both, cases = at.classes_of(["cb"], ["cb", "cw"], ["cw"], draws=300)
    np.testing.assert_allclose(clusters.probabilities[0], of_clusters)
    np.testing.assert_allclose(both.probabilities[0], np.vstack(of_cases))
    np.testing.assert_allclose(both.drawn.mean(axis=0), np.vstack(of_cases), atol=0.1)
    np.testing.assert_array_equal(both.drawn.sum(axis=2), cases.drawn)
    np.testing.assert_array_equal(both.drawn.sum(axis=3), clusters.drawn[:, rows.school])


def test_the_thresholds_of_an_item_with_a_random_intercept_differ_by_the_clusters_class(rows):
    at = Point("level: 1\na | t1\nlevel: 2\nc =~ a", rows, classes={"c": 2}, ordered=["a"], link="logit")
    (intercepts,), weights = normal_nodes(at["a~~a[1,2]"])
    within = [[at.answers(school, "a", k, intercepts).prod(axis=1) @ weights for k in (1, 2)] for school in at.schools]
    assert at["a|t1[1,1]"] != at["a|t1[2,1]"]
    at.assert_likelihood(within @ chances(at["c~1[1,2]"]))


def test_the_random_effects_posterior_is_the_mixture_of_those_in_the_classes(rows):
    at, draws = Point("level: 1\ny ~~ y\nlevel: 2\nc =~ y", rows, classes={"c": 2}), 500
    arguments = at.general.layouts[0], at.general.data.cases[0], [[], ["y"]], np.tile(at.values, draws)
    _, found = at.general.latent_values(*arguments, np.random.default_rng(0))
    means, within, between = np.array([at["y~1[1,2]"], at["y~1[2,2]"]]), at["y~~y[1,1]"], at["y~~y[1,2]"]
    for number, school in enumerate(at.schools):
        variance = between + within / len(school)
        weights = chances(at["c~1[1,2]"]) * norm.pdf(school.y.mean(), means, variance**0.5)
        expected = np.average(means + between / variance * (school.y.mean() - means), weights=weights)
        assert found.means[:, number, 0].mean() == pytest.approx(expected, abs=2 / draws)


def in_classes(at, school):
    """Return the density of a cluster's y in each class, where it has a random intercept."""
    covariance = at["y~~y[1,2]"] + at["y~~y[1,1]"] * np.eye(len(school))
    return np.array([multivariate_normal(cov=covariance).pdf(school.y - at[f"y~1[{k},2]"]) for k in (1, 2)])


def test_a_missing_predictor_of_the_clusters_classes_is_integrated_out(rows):
    with_gaps = rows.assign(w=rows.w.mask(rows.school.isin([1, 4])))
    at = Point("level: 1\ny ~~ y\nlevel: 2\nc =~ y\nc ~ w", with_gaps, classes={"c": 2})
    mean, sd, by_cluster = at["w~1[1,2]"], at["w~~w[1,2]"] ** 0.5, []
    for school in at.schools:
        recorded = school.w.to_numpy()[:1]
        w, weights = (mean + sd * NODES, WEIGHTS) if np.isnan(recorded) else (recorded, norm.pdf(recorded, mean, sd))
        by_cluster.append(in_classes(at, school) @ chances(at["c~1[1,2]"] + at["c~w[1,2]"] * w) @ weights)
    at.assert_likelihood(by_cluster)


def test_the_latent_mean_of_a_cluster_predicts_its_class(rows):
    at = Point("level: 1\ny ~~ y\nx ~~ x\nlevel: 2\nc =~ y\nx ~~ x\nc ~ x", rows, classes={"c": 2})
    means = at["x~1[1,2]"] + at["x~~x[1,2]"] ** 0.5 * NODES
    shares, by_cluster = chances(at["c~1[1,2]"] + at["c~x[1,2]"] * means), []
    for school in at.schools:
        of_x = norm.pdf(school.x.to_numpy()[:, None], means, at["x~~x[1,1]"] ** 0.5).prod(axis=0)
        by_cluster.append(in_classes(at, school) @ shares * of_x @ WEIGHTS)
    at.assert_likelihood(by_cluster, 1e-3)
    assert at.share("share(c)[1]") == pytest.approx(shares[0] @ WEIGHTS, abs=2e-3)


def test_each_cluster_counts_once_in_the_shares_of_its_classes_and_each_case_in_those_of_its_own(rows):
    at = Point(KINDS + "cb ~ w", rows, classes={"cw": 2, "cb": 2}, ordered=["a", "b"])
    of_clusters = chances(at["cb~1[1,2]"] + at["cb~w[1,2]"] * rows.groupby("school").w.first().to_numpy())
    given_cluster = expit(at["cw~1[1,2]"] + at["cw~cb(1)[1,2]"] * np.array([1, 0]))
    assert at.share("share(cb)[1]") == pytest.approx(of_clusters[0].mean())
    assert at.share("share(cw)[1]") == pytest.approx(np.average(given_cluster @ of_clusters, weights=SIZES))


def test_shares_average_over_random_log_odds_and_over_a_recorded_outcome_of_the_clusters(rows):
    text = "level: 1\na | t1\nlevel: 2\nz ~~ z\nclass ~ z\nclass ~~ class"
    at = Point(text, rows, classes=2, ordered=["a"])
    log_odds = at["class~1[1,2]"] + at["class~z[1,2]"] * rows.z.to_numpy()[:, None]
    expected = (expit(log_odds + at["class~~class[1,2]"] ** 0.5 * NODES) @ WEIGHTS).mean()
    assert at.share("share[1]") == pytest.approx(expected, abs=2e-3)


# What the sampler takes.

SAMPLED = {
    "no effects": (KINDS + "cb ~ w", {"classes": {"cw": 3, "cb": 2}, "ordered": ["a", "b"]}),
    "a spare coordinate": (GROWTH + "s ~~ c(0, NA)*s\ny ~~ 0*s", {"classes": {"c": 2}}),
    "random log odds": (KINDS + "cw ~ w", {"classes": {"cw": 2, "cb": 2}, "ordered": ["a", "b"]}),
    "a factor of items": (
        "level: 1\nf =~ a + b + d\nf ~ c(b1, b2)*x\nlevel: 2\nc =~ z",
        {"classes": {"c": 2}, "ordered": ["a", "b", "d"]},
    ),
    "a latent predictor": ("level: 1\ny ~ x\nlevel: 2\nc =~ y\nf =~ z\nz ~~ 0.5*z\nc ~ f", {"classes": {"c": 2}}),
    "three levels": (
        "level: 1\ny ~ x\nlevel: 2\ny ~~ y\nlevel: 3\nc =~ y",
        {"classes": {"c": 2}, "cluster": ["school", "town"]},
    ),
}


def kernel_at(part, values, coordinates):
    """Return the log-density, its derivatives by the kernel's inputs, and those by the sampled coordinates."""
    inputs = np.array(part.moments(list(values), []), dtype=float)
    by_inputs, by_coordinates = np.zeros(len(inputs)), np.zeros(part.auxiliary)
    total = call(part.kernel, inputs, by_inputs, part.sizes, part.data, coordinates, by_coordinates)
    return total, inputs, by_inputs, by_coordinates


@pytest.mark.parametrize("name", SAMPLED)
def test_the_sampled_density_integrates_to_the_likelihood_and_has_its_gradient(rows, name):
    text, options = SAMPLED[name]
    at, rng = Point(text, rows, **options), np.random.default_rng(4)
    values = at.values[:, 0]
    (part,) = at.general.kernel_parts(values)
    z, step, z_step = rng.normal(size=part.auxiliary), 1e-6 * rng.normal(size=len(values)), 1e-6 * rng.random()
    up, down = (kernel_at(part, values + sign * step, z + sign * z_step) for sign in (1, -1))
    _, _, by_inputs, by_z = kernel_at(part, values, z)
    assert up[0] - down[0] == pytest.approx(by_inputs @ (up[1] - down[1]) + 2 * z_step * by_z.sum(), rel=1e-5)

    one = at.general.with_data(replace(at.record.sample, groups=(at.general.data.cases[0].subset([0]),)))
    (part,) = one.kernel_parts(values)
    nodes, weights = roots_hermitenorm(9)
    points = product(zip(nodes, np.log(weights) + nodes**2 / 2, strict=True), repeat=part.auxiliary)
    terms = [kernel_at(part, values, np.array([z for z, _ in point]))[0] + sum(w for _, w in point) for point in points]
    assert logsumexp(terms) == pytest.approx(one.total(values), abs=2e-3)


@pytest.mark.parametrize("name", ["no effects", "a spare coordinate", "random log odds"])
def test_the_scores_are_the_derivatives_of_the_clusters_terms(rows, name):
    text, options = SAMPLED[name]
    at = Point(text, rows, **options)
    layout, cases, free = at.general.layouts[0], at.general.data.cases[0], list(at.table.free)
    step = np.zeros_like(at.values)
    step[free, 0] = 1e-5 * np.random.default_rng(5).normal(size=len(free))
    up, down = at.general.casewise(layout, cases, np.hstack([at.values + step, at.values - step]))
    for likelihood in (at.general, at.record.likelihood):
        scores = likelihood.scores(layout, cases, at.values, free)[0]
        np.testing.assert_allclose(scores @ step[free, 0], (up - down) / 2, atol=1e-7)
