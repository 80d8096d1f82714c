"""The later steps with groups, weights, clusters, levels and several class variables."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import bayessem as bs

QUICK = {"seed": 1, "cores": 1}


def measured(rng, classes, names, distance):
    """Return normal indicators whose means lie this far apart."""
    return {name: distance * classes + rng.normal(size=len(classes)) for name in names}


def errors_in_sds(result, expected):
    summary = result.summary().loc[list(expected)]
    return np.abs(summary["mean"] - list(expected.values())) / summary["sd"]


def cluster_error(values, clusters, weights=1.0):
    """Return the sandwich error of a weighted mean."""
    weights = pd.Series(weights, values.index)
    totals = (weights * (values - np.average(values, weights=weights))).groupby(clusters).sum()
    return np.sqrt((totals**2).sum() * len(totals) / (len(totals) - 1)) / weights.sum()


@pytest.mark.slow
def test_one_of_two_class_variables_is_related_to_columns_that_depend_on_both():
    """The first wave's indicators tell of the second's class, but they would also bring in the first's effects."""
    rng, size = np.random.default_rng(0), 1500
    x = rng.integers(0, 2, size)
    first = rng.random(size) < expit(-1.6 + 2 * x)
    second = rng.random(size) < np.where(first, 0.75, 0.15)
    rows = pd.DataFrame(measured(rng, first, ["a1", "b1"], 1.6) | measured(rng, second, ["a2", "b2"], 1.6))
    rows = rows.assign(x=x, y=4 * first + second + rng.normal(size=size))
    rows.loc[rng.random(size) < 0.4, ["a2", "b2", "y"]] = np.nan  # those who miss the wave lack the outcome too
    text = "c1 =~ a1 + b1; c2 =~ a2 + b2; c2 ~ c1"
    fit = bs.fit(text, rows, classes={"c1": 2, "c2": 2}, invariant=True, **QUICK)

    means = rows["y"].groupby(second).mean()
    assert (
        errors_in_sds(fit.by_class("y", rows, variable="c2"), {"y~1[1]": means[False], "y~1[2]": means[True]}).max() < 3
    )
    log_odds = logit(pd.Series(~second).groupby(x).mean())
    regression = fit.class_predictors("x", rows, variable="c2")
    assert errors_in_sds(regression, {"c2~1[1]": log_odds[0], "c2~x[1]": log_odds[1] - log_odds[0]}).max() < 3
    assert "not given c1" in " ".join(regression.notes)
    with pytest.raises(bs.BayesSEMError, match="Give variable='c1' or 'c2'"):
        fit.by_class("y", rows)
    with pytest.raises(bs.BayesSEMError, match="'a1' helps to form the classes"):
        fit.by_class("a1", rows, variable="c2")


@pytest.fixture(scope="module")
def pupils():
    """The indicators leave no doubt about the classes. Schools differ in these, and in the outcome."""
    rng, schools, size = np.random.default_rng(1), 60, 720
    school = np.arange(size) % schools
    x = rng.normal(size=size)
    known = (rng.random(size) < expit(-0.8 + x + rng.normal(size=schools)[school])).astype(int)
    rows = pd.DataFrame(measured(rng, known, ["u", "v"], 12)).assign(known=known + 1, x=x, school=school)
    rows["y"] = known + rng.normal(size=schools)[school] + rng.normal(size=size)
    rows["side"] = np.where(school % 2, "north", "south")
    return rows.assign(w=np.where(rows["y"] > 0, 1.0, 3.0), times=rng.integers(0, 4, size))


def test_each_group_has_its_own_results(pupils):
    fit = bs.fit("u + v ~ 1", pupils, classes=2, group="side", group_equal="intercepts", **QUICK)
    shuffled = pupils.sample(frac=1, random_state=0).reset_index(drop=True)
    result, cells = fit.by_class("y", shuffled), pupils.groupby(["side", "known"])["y"]
    expected = {f"y~1[{side},{k}]": mean for (side, k), mean in cells.mean().items()}
    assert errors_in_sds(result, expected).max() < 0.1
    np.testing.assert_allclose(result.summary().loc[list(expected), "sd"], cells.sem(), rtol=0.08)
    assert "y~1[north,2] - y~1[north,1]" in result.differences(reference=1).index
    assert set(fit.class_predictors("x", shuffled).wald_tests().index) == {"x[north]", "x[south]"}


def test_frequency_weights_give_the_result_of_the_rows_written_out(pupils):
    written_out = pupils.loc[pupils.index.repeat(pupils["times"])]
    cells = written_out.groupby("known")["y"]
    result = bs.fit("u + v ~ 1", pupils, classes=2, frequency_weights="times", **QUICK).by_class("y", pupils[::-1])
    assert errors_in_sds(result, {f"y~1[{k}]": mean for k, mean in cells.mean().items()}).max() < 0.1
    np.testing.assert_allclose(result.summary()["sd"], cells.sem(), rtol=0.08)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "options"),
    [("u + v ~ 1", {"sampling_weights": "w"}), ("level: 1\nu + v ~ 1\nlevel: 2\nclass ~ 1", {})],
    ids=["survey", "random log odds"],
)
def test_clusters_and_weights_give_a_sandwich(pupils, text, options):
    fit = bs.fit(text, pupils, classes=2, cluster="school", **options, **QUICK)
    result = fit.by_class("y", pupils.sample(frac=1, random_state=0).reset_index(drop=True))
    for k, rows in pupils.groupby("known"):
        weights = rows["w"] if options else np.ones(len(rows))
        assert errors_in_sds(result, {f"y~1[{k}]": np.average(rows["y"], weights=weights)}).max() < 0.1
        assert result.draws(f"y~1[{k}]").std() == pytest.approx(cluster_error(rows["y"], rows["school"], weights), 0.1)
    assert "in 60 clusters" in result.notes[-1]
    with pytest.raises(bs.BayesSEMError, match="not the rows that were fitted"):
        fit.by_class("y", pupils.assign(school=np.roll(pupils["school"], 1)))


def bootstrap_of_both_steps(answers, y, clusters, rng, samples=400):
    """Return two classes' BCH means in resampled clusters. The EM algorithm fits the classes to each sample."""
    patterns, kinds = np.unique(answers, axis=0, return_inverse=True)
    count = clusters.max() + 1
    times = rng.multinomial(count, np.full(count, 1 / count), samples)[:, clusters]
    cases, sums = times @ np.eye(len(patterns))[kinds], (times * y) @ np.eye(len(patterns))[kinds]
    shares, ones = np.full((samples, 2), 0.5), np.tile([[0.25], [0.75]], (samples, 1, answers.shape[1]))
    for _ in range(300):
        joint = np.exp(np.log(ones) @ patterns.T + np.log1p(-ones) @ (1 - patterns).T) * shares[..., None]
        posterior = joint / joint.sum(axis=1, keepdims=True)
        members = posterior * cases[:, None]
        shares, ones = members.sum(axis=2) / len(y), members @ patterns / members.sum(axis=2, keepdims=True)
    return np.linalg.solve(members @ posterior.mT, posterior @ sums[..., None])[..., 0]


@pytest.mark.slow
def test_the_errors_of_the_two_steps_offset_each_other_where_clusters_differ_in_their_classes():
    """Adding the two variances would make the SDs a fifth to a third too large."""
    rng, size = np.random.default_rng(4), 3000
    area = np.arange(size) % 60
    known = rng.random(size) < expit(-0.9 + 1.6 * rng.normal(size=60)[area])
    answers = (rng.random((size, 4)) < np.where(known, 0.75, 0.25)[:, None]).astype(int)
    rows = pd.DataFrame(answers, columns=list("abcd")).assign(area=area, y=2 * known + rng.normal(size=size))
    fit = bs.fit("a + b + c + d | t1", rows, classes=2, link="logit", cluster="area", **QUICK)
    resampled = bootstrap_of_both_steps(answers, rows["y"].to_numpy(), area, rng)
    np.testing.assert_allclose(fit.by_class("y", rows).summary()["sd"], resampled.std(axis=0), rtol=0.15)


@pytest.mark.slow
def test_classes_of_clusters_take_one_value_from_each():
    rng, persons, waves = np.random.default_rng(2), 150, 4
    known, person = (rng.random(persons) < 0.35).astype(int), np.repeat(np.arange(persons), waves)
    outcome = pd.Series(known + rng.normal(size=persons))
    score = (12 * known + rng.normal(size=persons))[person] + rng.normal(size=len(person))
    rows = pd.DataFrame({"person": person, "score": score, "wave": np.tile(np.arange(waves), persons)})
    rows["y"] = outcome[person].where(rows["wave"].to_numpy() == 2).to_numpy()
    text = "level: 1\nscore ~~ score\nlevel: 2\nkind =~ score"
    fit = bs.fit(text, rows, classes={"kind": 2}, cluster="person", **QUICK)
    result, cells = fit.by_class("y", rows[::-1]), outcome.groupby(known + 1)
    assert errors_in_sds(result, {f"y~1[{k}]": mean for k, mean in cells.mean().items()}).max() < 0.1
    np.testing.assert_allclose(result.summary()["sd"], cells.sem(), rtol=0.08)
    with pytest.raises(bs.BayesSEMError, match="'wave' varies within 150 clusters"):
        fit.class_predictors("wave", rows)


@pytest.mark.slow
def test_the_states_of_a_chain_are_compared_by_occasion():
    """The outcome depends on the earlier state too, of which the neighbouring occasions' indicators tell."""
    rng, persons, waves = np.random.default_rng(3), 400, 6
    states = np.zeros((persons, waves + 1), dtype=int)
    for wave in range(waves + 1):
        states[:, wave] = rng.random(persons) < (np.where(states[:, wave - 1], 0.8, 0.1) if wave else 1 / 3)
    now, before = states[:, 1:].ravel(), states[:, :-1].ravel()
    rows = pd.DataFrame(measured(rng, now, ["a", "b"], 1.8)).assign(y=now + 4 * before + rng.normal(size=len(now)))
    rows = rows.assign(person=np.repeat(np.arange(persons), waves), wave=np.tile(np.arange(waves), persons))
    fit = bs.fit("c =~ a + b; c ~ lag(c)", rows, classes={"c": 2}, time="wave", cluster="person", **QUICK)
    result = fit.by_class("y", rows.sample(frac=1, random_state=0).reset_index(drop=True))
    assert errors_in_sds(result, {f"y~1[{k}]": mean for k, mean in rows["y"].groupby(now + 1).mean().items()}).max() < 2
    assert "in 400 clusters" in result.notes[-1]
