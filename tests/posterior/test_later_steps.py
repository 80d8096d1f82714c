"""`by_class()` and `class_predictors()`, against StepMix, regressions on known classes, and simulation."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import data
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax

import bayessem as bs

ITEMS = ["a", "b", "d", "e", "g", "h"]
TEXT = " + ".join(ITEMS) + " | t1"
# StepMix's estimates, with errors from 400 bootstrap samples of all steps. Its BCH weights are of the likeliest class.
MEANS = {"y~1[1]": (-0.014814, 0.04547), "y~1[2]": (1.0954, 0.1202), "y~1[3]": (2.5963, 0.1439)}
LOG_ODDS = {
    "class~1[1]": (1.1478, 0.2245),
    "class~1[2]": (1.0721, 0.2714),
    "class~x[1]": (-1.0991, 0.1098),
    "class~x[2]": (-0.46664, 0.112),
    "class~z[1]": (0.85086, 0.1763),
    "class~z[2]": (-0.33744, 0.1991),
}


@pytest.fixture(scope="module")
def distal():
    return data("distal")


@pytest.fixture(scope="module")
def overlapping(distal):
    return bs.fit(TEXT, distal, classes=3, link="logit", seed=1)


@pytest.fixture(scope="module")
def people():
    """Two indicators leave no doubt about the classes. A few rows have neither, and the fit leaves those out."""
    rng, size = np.random.default_rng(3), 900
    x, arm = 50 + 10 * rng.normal(size=size), rng.choice(["diet", "drug", "none"], size)
    log_odds = np.column_stack([np.ones(size), x - 50, arm == "drug"]) @ [
        [1.2, 0.5, 0],
        [0.06, -0.03, 0],
        [-0.7, 0.4, 0],
    ]
    known = (softmax(log_odds, axis=1).cumsum(axis=1) < rng.random((size, 1))).sum(axis=1)
    rows = pd.DataFrame({"u": 20 * known + rng.normal(size=size), "v": rng.normal(size=size) - 9 * known})
    rows = rows.assign(known=known + 1, x=x, arm=arm, y=known + 0.1 * x + rng.exponential(size=size))
    rows["event"] = rng.random(size) < expit(known - 1 + 0.08 * (x - 50))
    rows["visits"] = rng.poisson(np.exp(0.4 * known + 0.03 * (x - 50)))
    rows["grade"] = pd.cut(rows["y"], [-np.inf, 6, 7.5, np.inf], labels=["low", "fair", "high"])
    rows.loc[[3, 10, 400], ["u", "v"]] = np.nan
    return rows.set_axis([f"p{number}" for number in range(size)])


@pytest.fixture(scope="module")
def certain(people):
    fit = bs.fit("u + v ~ 1", people, classes=3, seed=1)
    assert fit.class_probabilities()["class"].dropna().eq(people["known"]).dropna().all()
    return fit


@pytest.fixture(scope="module")
def kept(people):
    return people.dropna(subset="u")


def assert_near(result, expected, errors=None, within=0.1):
    """The Monte Carlo error of a mean is 0.02 SDs, and that of an SD is 1%."""
    summary = result.summary().loc[list(expected)]
    assert (np.abs(summary["mean"] - list(expected.values())) < within * summary["sd"]).all(), summary
    if errors is not None:
        np.testing.assert_allclose(summary["sd"], errors, rtol=0.08)


def by_number(stem, values):
    return {f"{stem}[{number}]": value for number, value in enumerate(values, 1)}


# Against other answers.


@pytest.mark.parametrize(
    ("method", "columns", "references"), [("by_class", "y", MEANS), ("class_predictors", ["x", "z"], LOG_ODDS)]
)
def test_both_steps_agree_with_stepmix(overlapping, distal, method, columns, references):
    result, (estimates, errors) = getattr(overlapping, method)(columns, distal), np.transpose([*references.values()])
    summary = result.summary()
    assert list(summary.index) == list(references)
    assert (np.abs(summary["mean"] - estimates) < 0.5 * errors).all()
    np.testing.assert_allclose(summary["sd"], errors, rtol=0.2)
    assert result.draws(summary.index[0]).shape == overlapping.draws("share[1]").shape


def test_certain_classes_have_their_sample_means(certain, people, kept):
    by_class = kept.groupby("known")
    result = certain.by_class(["y", "event", "visits", "grade"], people, family={"visits": "poisson"})
    for name in ("y", "event", "visits"):
        assert_near(result, by_number(f"{name}~1", by_class[name].mean()), by_class[name].sem())
    assert_near(result, by_number("grade(fair)~1", pd.crosstab(kept["known"], kept["grade"], normalize=0)["fair"]))

    risks, above = by_class["event"].mean(), by_class["grade"].apply(lambda grades: (grades > "low").mean())
    odds, ordinal_odds, ratios = risks / (1 - risks), above / (1 - above), result.odds_ratios(reference=1)
    assert ratios.at["event[3] / [1]", "odds_ratio"] == pytest.approx(odds[3] / odds[1], rel=0.03)
    assert ratios.at["grade(>low)[2] / [1]", "odds_ratio"] == pytest.approx(ordinal_odds[2] / ordinal_odds[1], rel=0.03)
    counts = by_class["visits"].mean()
    assert result.rate_ratios().at["visits[1] / [2]", "rate_ratio"] == pytest.approx(counts[1] / counts[2], rel=0.01)

    means, errors = by_class["y"].mean(), by_class["y"].sem()
    difference = result.differences().loc["y~1[1] - y~1[3]"]
    assert difference[["mean", "sd"]].tolist() == pytest.approx([means[1] - means[3], np.hypot(*errors[[1, 3]])], 0.05)
    chi_square = (((means - np.average(means, weights=errors**-2)) / errors) ** 2).sum()
    assert result.wald_tests().at["y", "chi_square"] == pytest.approx(chi_square, rel=0.1)
    assert result.wald_tests()["df"].to_dict() == {"y": 2, "event": 2, "visits": 2, "grade": 4}


def test_the_draws_of_several_outcomes_are_joint(certain, people, kept):
    later = people["y"] + 0.1 * np.sin(np.arange(len(people)))
    result = certain.by_class(["y", "later"], people.assign(later=later))
    change = (later - people["y"])[kept.index[kept["known"] == 1]]
    assert (result.draws("later~1[1]") - result.draws("y~1[1]")).std() == pytest.approx(change.sem(), rel=0.1)


@pytest.mark.parametrize(
    ("name", "mean_of", "cumulant"),
    [
        ("y", lambda linear: linear, lambda linear: linear**2 / 2),
        ("event", expit, lambda linear: np.logaddexp(0, linear)),
        ("visits", np.exp, np.exp),
    ],
)
def test_adjusted_means_are_those_of_a_regression_on_certain_classes(certain, people, kept, name, mean_of, cumulant):
    design, y = np.column_stack([np.eye(3)[kept["known"] - 1], kept["x"] - 50]), kept[name].to_numpy(float)
    *intercepts, slope = best = minimize(lambda b: np.mean(cumulant(design @ b) - y * (design @ b)), np.zeros(4)).x
    result = certain.by_class(name, people, covariates="x", family={name: "poisson"} if name == "visits" else None)
    assert_near(result, by_number(f"{name}~1", [mean_of(each + slope * design[:, 3]).mean() for each in intercepts]))

    linear = design @ best
    bread = np.linalg.inv(design.T * (mean_of(linear + 1e-6) - mean_of(linear)) / 1e-6 @ design)
    sandwich = bread @ (design.T * (y - mean_of(linear)) ** 2 @ design) @ bread
    assert_near(result, {f"{name}~x": slope}, sandwich[3, 3] ** 0.5)


def test_predictors_of_certain_classes_are_a_multinomial_regression(certain, people, kept):
    design = np.column_stack([np.ones(len(kept)), kept["x"] / 10, kept["arm"] == "drug", kept["arm"] == "none"])

    def loss(coefficients):
        log_odds = np.column_stack([design @ coefficients.reshape(4, 2), np.zeros(len(kept))])
        return -log_softmax(log_odds, axis=1)[np.arange(len(kept)), kept["known"] - 1].sum()

    best = minimize(loss, np.zeros(8)).x.reshape(4, 2) / [[1], [10], [1], [1]]
    result = certain.class_predictors(["x", "arm"], people)
    for term, coefficients in zip(["1", "x", "arm(drug)", "arm(none)"], best, strict=True):
        assert_near(result, by_number(f"class~{term}", coefficients), within=0.15)
    ratios = result.odds_ratios(reference=2)["odds_ratio"]
    assert ratios["class~arm(drug)[1] / [2]"] == pytest.approx(np.exp(best[2, 0] - best[2, 1]), rel=0.03)
    assert ratios["class~x[3] / [2]"] == pytest.approx(np.exp(-best[1, 1]), rel=0.002)
    assert result.wald_tests()["df"].to_dict() == {"x": 2, "arm": 4}


@pytest.mark.slow
def test_predictors_in_the_first_step_are_not_counted_twice(distal):
    fit = bs.fit(TEXT + "; class ~ x", distal, classes=3, link="logit", seed=1)
    for result, references in (
        (fit.by_class("y", distal), MEANS),
        (fit.class_predictors(["x", "z"], distal), LOG_ODDS),
    ):
        estimates, errors = np.transpose([*references.values()])
        assert (np.abs(result.summary()["mean"] - estimates) < 1.5 * errors).all()


def test_named_classes_and_another_reference_carry_over(certain, people):
    named = certain.with_classes(["low", "mid", "high"], reference="low")
    before, after = (fit.class_predictors("x", people) for fit in (certain, named))
    assert_near(after, {"class~x[high]": -before.summary().at["class~x[1]", "mean"]})
    before, after = (fit.by_class("y", people).differences(first) for fit, first in ((certain, 1), (named, "low")))
    assert after.at["y~1[high] - y~1[low]", "mean"] == pytest.approx(before.at["y~1[3] - y~1[1]", "mean"], abs=0.01)


# Missing values, and data that say little.


def test_a_predictor_that_is_missing_at_random_keeps_its_slope(overlapping, distal):
    """The gaps depend on an answer and on the other predictor, which distorts that one's slope in the complete rows."""
    is_missing = (distal["a"] == 1) & (distal["z"] == 1) & (np.random.default_rng(0).random(len(distal)) < 0.7)
    full = overlapping.class_predictors(["x", "z"], distal).summary()
    result = overlapping.class_predictors(["x", "z"], distal.assign(x=distal["x"].mask(is_missing)))
    assert_near(result, full["mean"].filter(like="~z").to_dict(), within=1)
    assert_near(result, {"class~x[1]": -1.1, "class~x[2]": -0.5}, within=3)  # the values that made the data
    assert (result.summary()["sd"] > full["sd"])[["class~x[1]", "class~x[2]"]].all()
    assert f"Imputed {is_missing.sum()} values of 'x' in 40 sets" in " ".join(result.notes)


def test_a_categorical_predictor_may_have_gaps(certain, people):
    full = certain.class_predictors("arm", people).summary()
    gaps = people.assign(arm=people["arm"].mask(np.arange(len(people)) % 5 == 0))
    assert_near(certain.class_predictors("arm", gaps), full["mean"].to_dict(), within=1.5)


def test_a_missing_outcome_leaves_its_row_out(certain, people, kept):
    gaps = people.assign(y=people["y"].mask((people["known"] == 1) & (people["x"] > 50), -999))
    with pytest.raises(bs.BayesSEMError, match="looks like a code for a missing value"):
        certain.by_class("y", gaps)
    observed = gaps.loc[kept.index].query("y != -999").groupby("known")["y"]
    assert_near(certain.by_class("y", gaps, na_values=-999), by_number("y~1", observed.mean()), observed.sem())


def test_the_fit_s_codes_for_missing_values_apply(certain, people):
    fit = bs.Model("u + v ~ 1", people, classes=3, na_values=[-999, "refused"]).attach(certain.idata)
    is_first = np.arange(len(people)) < 30
    coded = people.assign(y=people["y"].mask(is_first, -999), arm=people["arm"].mask(is_first, "refused"))
    blank = people.assign(y=people["y"].mask(is_first), arm=people["arm"].mask(is_first))
    assert fit.by_class(["y", "arm"], coded).summary().equals(fit.by_class(["y", "arm"], blank).summary())


@pytest.mark.parametrize("covariates", [None, "x"])
def test_a_probability_stays_above_zero_where_the_weights_would_take_it_below(overlapping, distal, covariates):
    rare = distal.assign(rare=(distal[ITEMS].sum(axis=1) == 6) & (distal["z"] == 1))
    result = overlapping.by_class("rare", rare, covariates=covariates)
    assert result.draws("rare~1[2]").min() > 0
    assert result.summary().at["rare~1[2]", "upper"] < 0.02 < result.summary().at["rare~1[3]", "lower"]
    assert np.isfinite(result.odds_ratios()).all(axis=None)


def test_an_event_that_a_class_never_has_keeps_an_interval(certain, people, kept):
    result = certain.by_class("event", people.assign(event=people["event"] & (people["known"] != 3)))
    assert 2 < result.summary().at["event~1[3]", "upper"] * (kept["known"] == 3).sum() < 4  # the rule of three


def test_separation_gives_finite_coefficients_and_a_warning(certain, people):
    with pytest.warns(bs.BayesSEMWarning, match="'flag' rest much on their prior"):
        result = certain.class_predictors(["x", "flag"], people.assign(flag=(people["known"] == 1) & people["event"]))
    summary = result.summary()
    assert 1 < summary.at["class~flag[1]", "lower"] < summary.at["class~flag[1]", "upper"] < 12
    assert summary.loc[["class~flag[1]", "class~x[1]"], "status"].tolist() == ["weak", "identified"]


def test_a_class_with_few_values_is_weak_and_one_with_none_is_refused(certain, people):
    place_in_class = people.groupby("known").cumcount()
    with pytest.warns(bs.BayesSEMWarning, match=r"Class \[3\] has only about 8 cases with 'y'"):
        result = certain.by_class("y", people.assign(y=people["y"].mask((people["known"] == 3) & (place_in_class > 7))))
    assert result.summary()["status"].tolist() == ["identified", "identified", "weak"]
    with pytest.raises(bs.BayesSEMError, match=r"Hardly any case of class \[3\] has a value of 'y'"):
        certain.by_class("y", people.assign(y=people["y"].mask(people["known"] == 3)))


@pytest.mark.slow
def test_classes_that_are_hard_to_tell_apart_get_a_warning():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 2)), columns=["u", "y"])
    fit = bs.fit("u ~ c(-0.3, 0.3)*1", rows, classes=2, seed=1)
    with pytest.warns(bs.BayesSEMWarning, match="hard to tell apart"):
        fit.class_predictors("y", rows)


# Finding the fitted rows.


@pytest.mark.parametrize(
    "changed",
    [
        lambda rows: rows.sample(frac=1, random_state=1),
        lambda rows: rows.sample(frac=1, random_state=1).reset_index(drop=True),
        lambda rows: rows.sample(frac=1, random_state=1).set_axis(["same"] * len(rows)),
        lambda rows: rows.dropna(subset="u").reset_index(),
        lambda rows: pd.concat([rows.head(50).rename(index=str.upper), rows]),
        lambda rows: rows[["y"]].iloc[::-1],
        lambda rows: pl.from_pandas(rows.iloc[::-1]),
    ],
    ids=["shuffled", "renumbered", "repeated labels", "without the dropped", "more rows", "labels alone", "polars"],
)
def test_the_rows_may_come_in_any_order(certain, people, changed):
    assert certain.by_class("y", changed(people)).summary().equals(certain.by_class("y", people).summary())


def test_rows_with_the_same_answers_are_interchangeable(overlapping, distal):
    shuffled = distal.sample(frac=1, random_state=1).reset_index(drop=True)
    pd.testing.assert_frame_equal(*(overlapping.by_class("y", rows).summary() for rows in (distal, shuffled)))


def test_a_saved_fit_takes_a_file(certain, people, tmp_path):
    certain.save(tmp_path / "fit.nc")
    people.iloc[::-1].to_csv(tmp_path / "people.csv", index=False, float_format="%.9g")
    again = bs.load(tmp_path / "fit.nc").class_predictors(["x", "arm"], tmp_path / "people.csv")
    pd.testing.assert_frame_equal(again.summary(), certain.class_predictors(["x", "arm"], people).summary(), rtol=1e-4)


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        (lambda rows: rows.head(800), "they give 797 cases, and the fit has 897"),
        (lambda rows: pd.concat([rows, rows.head(2)]), "they give 899 cases"),
        (lambda rows: rows.assign(v=rows["v"] + 1), "other values of 'v'"),
        (lambda rows: rows.dropna().assign(v=np.roll(rows["v"].dropna(), 1)), "in other combinations"),
        (lambda rows: rows[["y"]].reset_index(drop=True), "lack the model's u and v, and their labels do not say"),
        (lambda rows: rows[["u", "y"]].iloc[::-1].set_axis(rows.index), "'u' differs in"),
    ],
)
def test_other_rows_are_refused(certain, people, changed, cause):
    with pytest.raises(bs.BayesSEMError, match=cause):
        certain.by_class("y", changed(people))


def test_an_order_that_cannot_be_checked_gets_a_warning(overlapping, distal):
    with pytest.warns(bs.BayesSEMWarning, match="taken to be in the fitted order"):
        overlapping.by_class("y", distal[["y"]])


# Mistakes, and printing.


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit, rows: fit.by_class("u", rows), "'u' helps to form the classes"),
        (lambda fit, rows: fit.by_class("visit", rows), "Did you mean 'visits'"),
        (lambda fit, rows: fit.by_class(rows, "y"), "Give the names first"),
        (lambda fit, rows: fit.by_class([], rows), "outcomes is empty"),
        (lambda fit, rows: fit.by_class("y", rows, covariates="y"), "named twice"),
        (lambda fit, rows: fit.by_class("y", rows.assign(y=2)), "is constant"),
        (lambda fit, rows: fit.by_class("y", rows, family={"y": "poisson"}), "which is not a count"),
        (lambda fit, rows: fit.by_class("y", rows, family={"y": "student_t"}), "assumes no distribution"),
        (lambda fit, rows: fit.by_class("y", rows, ordered="grade"), "not among the outcomes"),
        (lambda fit, rows: fit.by_class("y", rows, variable="c2"), "no class variable of this model"),
        (lambda fit, rows: fit.by_class("y", rows).odds_ratios(), "No outcome is categorical"),
        (lambda fit, rows: fit.by_class("y", rows).differences(4), "from 1 to 3"),
        (lambda fit, rows: fit.by_class("y", rows).draws("y~1[4]"), "not among the estimates"),
        (lambda fit, rows: fit.class_predictors(["x", "w"], rows.assign(w=2 * rows["x"])), "'w' cannot be told"),
        (lambda fit, rows: fit.class_predictors("x", rows.assign(x=rows["x"].tail(9))), "only 9 values, too few"),
    ],
)
def test_mistakes_are_named(certain, people, call, message):
    with pytest.raises(bs.BayesSEMError, match=message):
        call(certain, people)


def test_the_results_print_with_the_user_s_text_as_text(certain, people):
    rows = people.assign(arm=people["arm"].replace("drug", "drug<b>"))
    for result in (certain.by_class(["y", "arm"], rows), certain.class_predictors("arm", rows)):
        assert all(words in repr(result) for words in ("Odds ratios", "Wald tests", "arm(drug<b>)[1] / [2]"))
        assert "drug&lt;b&gt;" in result._repr_html_() and "<b>" not in result._repr_html_()
