"""Latent classes: their rows, their identification, their labels, and what a fit says of each case."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_posterior, data, fit_unidentified, short_fit
from mixtures import GROWTH, MIXTURES, mixture_model
from scipy.special import expit, softmax
from scipy.stats import multivariate_normal, norm

import bayessem as bs
from bayessem.posterior.relabelling import relabelled
from bayessem.spec.class_order import in_orders
from bayessem.spec.description.values import generic_values

ITEMS = [f"b{k}" for k in range(1, 13)]


def of_items(items, classes, more="", **options):
    text = " + ".join(items) + " | t1" + more
    return bs.Model(text, data("aggression"), ordered=items, link="logit", classes=classes, **options)


@pytest.fixture(scope="module")
def two_classes():
    return of_items(ITEMS, 2).fit(seed=1)


def independent(model):
    table = model.record.table
    return {table.parameters[row].name for row in table.independent}


def test_locations_differ_by_class_and_the_rest_is_shared():
    model = bs.Model("f =~ a + b + c\ny ~ f + c(u, v)*x\nclass ~ z", classes=2)
    second = {name for name in independent(model) if name.endswith("[2]")}
    assert second == {"y~x[2]", "y~1[2]"}
    assert {"f~1[1]", "class~1[1]", "class~z[1]"} <= independent(model)
    freed = bs.Model(GROWTH, growth=True, classes=2, group_partial="s ~~ s")
    assert {name for name in independent(freed) if name.endswith("[2]")} == {"i~1[2]", "s~1[2]", "s~~s[2]"}


def test_the_likelihood_is_the_sum_over_the_classes():
    rows = data("holzinger")
    model = bs.Model("x4 ~ c(a, b)*x1\nx4 ~~ c(u, v)*x4\nclass ~ g*x2", rows, classes=2)
    values = {"a": 0.5, "b": -0.2, "u": 1.0, "v": 2.0, "x4~1[1]": 0.5, "x4~1[2]": 4.0, "g": 0.3, "class~1[1]": -1.0}
    share = expit(0.3 * rows["x2"] - 1)
    first, second = norm(0.5 + 0.5 * rows["x1"], 1), norm(4 - 0.2 * rows["x1"], 2**0.5)
    expected = np.log(share * first.pdf(rows["x4"]) + (1 - share) * second.pdf(rows["x4"])).sum()
    assert model.loglik(values) == pytest.approx(expected)


def test_two_classes_agree_with_polca(two_classes):
    summary = two_classes.summary()
    for name, estimate, error in (("share[1]", 0.540, 0.035), ("b2|t1[1]", -2.0, 0.286), ("b8|t1[2]", 1.746, 0.297)):
        assert summary.at[name, "mean"] == pytest.approx(estimate, abs=error / 2)
        assert 0.8 < summary.at[name, "sd"] / error < 1.5  # poLCA's come from the outer product of the gradients


def test_neither_the_seed_nor_the_order_of_the_items_matters():
    assert_same_posterior(of_items(ITEMS, 3).fit(seed=1), of_items(ITEMS[::-1], 3).fit(seed=2))


def test_class_probabilities_follow_bayes_rule(two_classes):
    answers, found = data("aggression")[ITEMS].to_numpy(), two_classes.class_probabilities()
    terms = []
    for k in (1, 2):
        chances = expit(-np.array([two_classes.draws(f"{item}|t1[{k}]").ravel() for item in ITEMS]))
        likelihood = answers @ np.log(chances) + (1 - answers) @ np.log1p(-chances)
        terms.append(np.log(two_classes.draws(f"share[{k}]").ravel()) + likelihood)
    expected = softmax(terms, axis=0).mean(axis=2).T
    np.testing.assert_allclose(found[[1, 2]], expected, atol=0.02)
    assert two_classes.entropy() == pytest.approx(1 + (expected * np.log2(expected)).sum(axis=1).mean(), abs=0.005)
    pd.testing.assert_frame_equal(two_classes.class_probabilities(data("aggression").tail(3)), found.tail(3))
    profile = two_classes.profiles().loc["b2 = 1[1]", "mean"]
    assert profile == pytest.approx(expit(-two_classes.draws("b2|t1[1]")).mean())


def test_a_share_is_the_mean_probability_over_the_sample():
    fit = of_items(ITEMS[:6], 2, "\nclass ~ anger + male").fit(seed=1)
    rows, (one, anger, male) = data("aggression"), (fit.draws(f"class~{x}[1]")[0, 0] for x in ("1", "anger", "male"))
    assert fit.draws("share[1]")[0, 0] == pytest.approx(expit(one + anger * rows["anger"] + male * rows["male"]).mean())
    assert fit.draws("share[1]").mean() > 0.5


@pytest.mark.parametrize(
    "text",
    ["f =~ a + b + c\ng =~ d + e + h\ng ~ f\ny ~ g\nclass ~ z", "f =~ a + b + c\nc | t1 + t2\ny ~~ c(u, v, w)*y"],
)
def test_another_order_of_the_classes_has_the_same_likelihood_and_is_undone(text):
    record = bs.Model(text, bs.Model(text, classes=3).simulate(30, seed=1), classes=3).record
    values = np.array(generic_values(record.table))[:, None]
    for rows in record.table.threshold_rows.values():
        values[rows] = np.sort(values[rows], axis=0)
    other = in_orders(record.spec, values, record.spec.class_families[0].orders(np.array([2, 0, 1])))
    assert not np.allclose(other, values)
    assert record.likelihood.total(other[:, 0]) == pytest.approx(record.likelihood.total(values[:, 0]))
    np.testing.assert_allclose(relabelled(record.spec, other, like=values).values, values, atol=1e-9)


def test_classes_that_the_text_tells_apart_keep_their_numbers():
    truth = {"y~1[2]": 5.0, "y~1[3]": -5.0, "class~1[1]": -1.0, "class~1[2]": -0.5}
    text = "y ~ c(0, NA, NA)*1"
    fit = bs.fit(text, bs.Model(text, classes=3).simulate(600, truth, seed=1), classes=3, seed=1)
    assert fit.summary()["mean"][["y~1[2]", "y~1[3]", "share[1]"]].tolist() == pytest.approx([-5, 5, 0.19], abs=0.2)


@pytest.mark.parametrize(
    ("text", "classes", "deficiency"),
    [
        ("a + b | t1", 2, 2),
        ("a + b + c | t1", 2, 0),
        ("a + b + c + d | t1", 3, 1),  # Goodman 1974
        ("a + b + c + d + e | t1", 3, 0),
        ("a + b | t1 + t2", 2, 2),  # a table of rank 2 has 7 dimensions, for 9 parameters
        ("a + b | t1\nclass ~ z", 2, 0),
        ("a + b + c | t1\na ~~ b", 2, 1),
        ("y ~ 1", 3, 0),
        ("f =~ y1 + y2", 2, 0),
        ("f =~ y1 + y2 + y3\ny1 + y2 + y3 ~ c(NA, NA)*1", 2, 1),
    ],
)
def test_the_deficiency_is_exact(text, classes, deficiency):
    assert bs.Model(text, classes=classes).identify().deficiency == deficiency


def test_items_never_seen_together_and_extra_zeros_cost_identification():
    rows = data("aggression")
    rows = rows.assign(b1=rows["b1"].mask(rows.index % 2 == 0), b2=rows["b2"].mask(rows.index % 2 == 1))
    assert bs.Model("b1 + b2 + b3 | t1", rows, classes=2).identify().deficiency == 2
    inflated = bs.Model("y ~ 1", family={"y": "zero_inflated_poisson"}, classes=2).identify()
    assert inflated.unidentified == ["zero(y)~1[1]", "zero(y)~1[2]", "class~1[1]"]


def test_goodmans_model_passes_the_count_and_has_a_ridge():
    counts = [42, 23, 6, 25, 6, 24, 7, 38, 1, 4, 1, 6, 2, 9, 2, 20]  # Stouffer and Toby, in Goodman (1974)
    rows = pd.DataFrame(np.repeat(list(product([1, 0], repeat=4)), counts, axis=0), columns=list("abcd"))
    model = bs.Model("a + b + c + d | t1", rows, classes=3, link="logit")
    found = model.identify()
    assert (found.n_free, found.n_moments, found.counts.passes, found.identified) == (14, 15, True, False)
    assert found.problems[0].cause == "too many classes"
    assert found.redesigns[0].description == "add one more binary item (new1)"
    for repair in found.repairs:
        assert bs.Model(repair.syntax, rows, **model.record.keywords).identify().identified
    fit = fit_unidentified(model.syntax, rows, **model.record.keywords)
    walk = fit.analysis.identified_set.walk(model.record.table.expression("share[1]"), np.linspace(0, 1, 21))
    assert np.ptp(model.record.likelihood.totals(walk)) < 1e-4
    assert np.ptp(walk[model.record.table.find("class~1[1]")]) > 0.3


def test_scores_mix_the_classes_posteriors():
    rows = bs.Model("f =~ 1*a + 1*b", classes=2).simulate(2000, {"f~1[1]": 4.0}, seed=1)
    fit = bs.fit("f =~ 1*a + 1*b", rows, classes=2, seed=1)
    mean, case = fit.summary()["mean"], rows.assign(gap=(rows["a"] + rows["b"] - 4).abs()).nsmallest(1, "gap")
    cov = mean["f~~f[1]"] + np.diag(mean[["a~~a[1]", "b~~b[1]"]])
    centred = case[["a", "b"]].to_numpy()[0] - mean[["a~1[1]", "b~1[1]"]].to_numpy()
    centres, shares = np.array([mean["f~1[1]"], 0.0]), mean[["share[1]", "share[2]"]].to_numpy()
    weights = shares * [multivariate_normal(cov=cov).pdf(centred - own) for own in centres]
    means = centres + mean["f~~f[1]"] * np.linalg.solve(cov, centred[:, None] - centres).sum(axis=0)
    assert fit.scores(case)["f"].item() == pytest.approx(np.average(means, weights=weights), abs=0.05)


def test_the_comparison_finds_the_number_of_classes_and_names_an_empty_one():
    rows = bs.Model("a + b ~ 1", classes=2).simulate(300, {"a~1[1]": 4.0, "b~1[1]": 3.0}, seed=1)
    found = bs.compare_classes("a + b ~ 1", rows, 2, seed=1)
    assert (found.suggested, found.table.at[2, "entropy"] > 0.9) == (2, True)
    rows.loc[:1, ["a", "b"]] = [[15.0, -9.0], [15.5, -9.5]]
    assert "Class 3 is nearly empty" in str(short_fit(bs.Model("a + b ~ 1", rows, classes=3), 300))


def test_rival_solutions_are_drawn_in_proportion_and_named():
    spread = np.random.default_rng(0).normal(size=40)
    rows = pd.DataFrame({"y": np.concatenate([centre + side * spread for centre in (-12, 0, 12) for side in (-1, 1)])})
    fit = bs.fit("y ~ 1\ny ~~ c(u, v)*y", rows, classes=2, seed=1)
    assert "rival solutions form the classes" in " ".join(str(fit).split())
    assert (fit.draws("y~1[2]") > 0).mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.filterwarnings("ignore::bayessem.BayesSEMWarning")
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n != "growth_mixture")) for n in MIXTURES]
)
def test_every_result_works(name, tmp_path):
    fit = short_fit(mixture_model(name, 120), draws=60)
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bs.load(tmp_path / "fit.nc").summary(), fit.summary())
    assert "relative entropy" in fit.report().html
    assert np.isfinite([fit.loo().elpd, fit.measures().ppp]).all()
    assert set(fit.simulate(seed=1)["class"]) == {1, 2}
    assert not fit.model.record.table.latents or fit.plausible_values(sets=2).notna().all(axis=None)


@pytest.mark.parametrize(
    ("text", "options", "mention"),
    [
        ("x1 ~ class", {}, "is a class variable"),
        ("class ~ x1", {}, "no outcomes"),
        ("class =~ x1 + x2\nclass ~ x1", {}, "depends on the classes"),
        ("x1 ~ c(a, b, c)*x2", {}, "3 values"),
        ("x1 ~ 1", {"classes": 21}, "the limit"),
        ("x1 ~ 1", {"classes": 1.5}, "classes"),
    ],
)
def test_mistakes_are_refused(text, options, mention):
    with pytest.raises(bs.BayesSEMError, match=mention):
        bs.Model(text, data("holzinger"), **{"classes": 2} | options)
