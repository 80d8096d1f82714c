"""What a reader looks at once the classes are found: their comparison, classification, residuals and profiles."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import data, short_fit, with_missing
from scipy.special import expit
from scipy.stats import chi2_contingency

import bayessem as bs
from bayessem.posterior.checking.item_pairs import bivariate_residuals
from bayessem.posterior.derived.classification import Assignment
from bayessem.sampling.integrated_maximum import maximum_log_likelihood
from bayessem.spec.description.growth_curves import growth_curves


@pytest.fixture(scope="module")
def compared():
    text = "b1 + b2 + b3 + b4 + b5 + b6 | t1"
    return bs.compare_classes(text, data("aggression"), 2, link="logit", draws=200, seed=1)


@pytest.fixture(scope="module")
def planted():
    """Within each class, the answers to `a` and `b` depend on each other, and so do `x` and `y`."""
    rng = np.random.default_rng(0)
    side = rng.choice([-1.0, 1.0], 600)[:, None]
    noise = rng.normal(size=(600, 9))
    noise[:, [1, 6]] = 0.7 * noise[:, [0, 5]] + 0.7 * noise[:, [1, 6]]
    rows = pd.DataFrame(side + noise, columns=list("abcdexyzw"))
    rows[list("abc")] = 2 * np.digitize(rows[list("abc")], [-0.7, 0.7])
    rows[list("de")] = (rows[list("de")] > 0).astype(int)
    rows["w"] = np.array(["p", "q", "r"])[np.digitize(rows["w"], [-0.7, 0.7])]
    options = {"ordered": list("abcde"), "family": {"w": "nominal"}, "link": "logit", "classes": 2}
    return short_fit(bs.Model("a + b + c + d + e | t1\nx + y + z + w ~ 1", with_missing(rows, ["b"]), **options), 100)


def test_the_information_criteria_are_those_of_polca(compared):
    expected = [[6, -1212.231, 2436.462, 2458.997], [13, -1067.599, 2161.199, 2210.024]]
    np.testing.assert_allclose(compared.table[["parameters", "loglik", "aic", "bic"]], expected, atol=0.005)
    assert compared.table.at[2, "sabic"] == pytest.approx(2 * 1067.599 + 13 * np.log(318 / 24), abs=0.005)
    assert compared.table.at[2, "smallest_share"] == pytest.approx(0.4535, abs=0.02)
    assert "2210.0" in str(compared)


def test_the_maximum_is_also_found_with_no_compiled_gradient(compared):
    posterior, likelihood = compared.fits[2].analysis.posterior, compared.fits[2].analysis.likelihood
    assert maximum_log_likelihood(posterior.spec, likelihood, posterior.flat) == pytest.approx(-1067.599, abs=0.005)


def test_class_variables_are_compared_together_and_long_format_has_the_same_bic():
    visits = bs.datasets.liver().query("year < 2 and patient < 120").assign(y=lambda rows: np.log(rows["bilirubin"]))
    waves, sampling = visits.pivot(index="patient", columns="year", values="y"), {"draws": 50, "chains": 2, "seed": 1}
    text = "a =~ y0; b =~ y1; b ~ a"
    wide = bs.compare_classes(text, waves.add_prefix("y"), 2, classes=["a", "b"], invariant=True, **sampling)
    options = {"classes": {"c": None}, "time": "year", "cluster": "patient"}
    long = bs.compare_classes("c =~ y; c ~ lag(c)", visits, 2, **options, **sampling)
    assert wide.table["parameters"].tolist() == [2, 6]
    np.testing.assert_allclose(long.table["bic"], wide.table["bic"], atol=0.02)
    with pytest.raises(bs.BayesSEMError, match="sets the number of classes itself"):
        bs.compare_classes("y ~ 1", visits, classes=2)


def test_the_bic_of_latent_profiles_is_that_of_mclust():
    table = bs.compare_classes("x4 + x5 + x6 ~ 1", data("holzinger"), 2, draws=100, seed=1).table
    np.testing.assert_allclose(table["bic"], [2893.802, 2631.431], atol=0.005)  # of its model EEI


def test_the_classification_is_that_of_polca(compared):
    table = compared.fits[2].classification()
    np.testing.assert_allclose(table.given_likeliest, [[0.939, 0.061], [0.065, 0.935]], atol=0.01)
    assert table.counts["cases"].tolist() == [174, 142]
    assert table.entropy == compared.fits[2].entropy()
    assert "likeliest 2" in str(table)
    assert "<table>" in table._repr_html_()


def test_the_classification_of_three_weighted_cases():
    probabilities = pd.DataFrame([[0.8, 0.1, 0.1], [0.5, 0.3, 0.2], [0.1, 0.7, 0.2]], columns=[1, 2, 3])
    assignment = Assignment(probabilities, np.array([2.0, 1.0, 1.0]))
    joint = np.array([[2.1, 0.5, 0.4], [0.1, 0.7, 0.2], [0, 0, 0]])
    np.testing.assert_allclose(assignment.given_likeliest, joint / np.array([[3], [1], [np.nan]]))
    np.testing.assert_allclose(assignment.given_class, joint.T / np.array([[2.2], [1.2], [0.6]]))
    np.testing.assert_allclose(assignment.counts.T, [[0.55, 0.3, 0.15], [2.2, 1.2, 0.6], [2, 1, 0], [0.75, 0.25, 0]])


def test_against_independence_a_bivariate_residual_is_pearsons_chi_square():
    table, independent = np.array([[12.0, 5, 9], [7, 14, 3]]), np.outer([3, 4], [1, 2, 5])
    assert bivariate_residuals(np.array([table, independent]))[0] == pytest.approx(chi2_contingency(table)[0] / 2)


@pytest.mark.parametrize("pair", [("b1", "b2"), ("b1", "b4"), ("b3", "b6"), ("b2", "b5")])
def test_a_bivariate_residual_is_that_of_the_table_in_closed_form(compared, pair):
    fit, rows, expected = compared.fits[2], data("aggression"), 0
    for k in (1, 2):
        first, second = (expit(np.outer([1, -1], fit.draws(f"{item}|t1[{k}]"))) for item in pair)
        expected += len(rows) * first * fit.draws(f"share[{k}]").ravel() @ second.T / first.shape[1]
    observed = pd.crosstab(rows[pair[0]], rows[pair[1]]).to_numpy()
    found = fit.residuals().at["~~".join(pair), "bvr"]
    assert found**0.5 == pytest.approx(((observed - expected) ** 2 / expected).sum() ** 0.5, abs=0.3)  # 3 errors


def test_residuals_find_the_dependence_within_classes(planted):
    residuals = planted.residuals()
    assert set(residuals.index[:2]) == set(residuals.index[residuals["p"] < 0.01]) == {"a~~b", "x~~y"}
    assert residuals["bvr"].idxmax() == "a~~b"
    assert residuals["bvr"].count() == 20  # of five items and two levels of `w`, but for the pair of these two


def test_the_mean_answer_weighs_the_answers_by_their_probabilities(planted):
    above = sum(expit(-planted.draws(f"a|t{k}[2]")) for k in (1, 2))
    assert planted.profiles().at["a[2]", "mean"] == pytest.approx(2 * above.mean())


def test_each_kind_of_outcome_has_its_panel(planted):
    def names_by_title(figure):
        plt.close(figure)
        return {axes.get_ylabel(): [text.get_text() for text in axes.get_xticklabels()] for axes in figure.axes}

    panels = names_by_title(planted.plot_profiles())
    assert (panels["mean answer"], panels["probability of the answer 1"]) == (list("abc"), list("de"))
    assert panels["mean"] == list("xyz")
    figure = planted.plot_profiles(answers=True)
    assert "mean answer" not in names_by_title(figure)
    widths = [bar.get_width() for bar in figure.axes[2].patches]
    expected = [planted.profiles().at[f"{item} = {answer}[1]", "mean"] for answer in (0, 2, 4) for item in "abc"]
    np.testing.assert_allclose(widths, expected)


@pytest.mark.parametrize(
    ("slopes", "times"),
    [
        ("s =~ 0*a + 1*b + 4*c\nq =~ 0*a + 1*b + 16*c", [[0, 1, 4]]),
        ("s =~ 1*b + 3*c", [[0, 1, 3]]),
        ("s =~ 0*a + b + 1*c", [[0, 1, 2]]),
        ("f =~ d + e + g", []),
    ],
)
def test_a_growth_curves_times_are_its_slopes_loadings(slopes, times):
    table = bs.Model(f"i =~ 1*a + 1*b + 1*c\n{slopes}", growth=True, classes=2).record.table
    assert [list(curve.values()) for curve in growth_curves(table)] == times
