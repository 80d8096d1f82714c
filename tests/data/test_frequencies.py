"""A table of counts gives what its rows written out give."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_posterior, short_fit

import bayessem as bs

ITEMS = "f =~ q1 + q2 + q3 + q4"


@pytest.fixture
def rows():
    rng = np.random.default_rng(1)
    answers = 1.0 * (1.5 * rng.normal(size=(1000, 1)) + rng.logistic(size=(1000, 4)) > 0)
    made = pd.DataFrame(answers, columns=["q1", "q2", "q3", "q4"])
    return made.assign(q4=made["q4"].mask(rng.random(1000) < 0.1), site=rng.choice(list("abcde"), 1000))


def tabulated(rows):
    return rows.value_counts(dropna=False).rename("times").reset_index()


def test_response_patterns_have_the_posterior_of_their_rows(rows):
    options = {"ordered": True, "std_lv": True, "seed": 1}
    table = tabulated(rows.drop(columns="site"))
    fit = bs.fit(ITEMS, table, frequency_weights="times", **options)
    assert_same_posterior(fit, bs.fit(ITEMS, rows, **options))
    assert fit.to_dict()["n"] == bs.fit(ITEMS, rows, **options).to_dict()["n"]
    assert fit.scores().index.equals(table.index)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (ITEMS, {}),
        (ITEMS, {"group": {"site": list("abcde")}, "missing": "listwise"}),
        ("q1 + q2 + q3 + q4 | t1; class ~ site", {"classes": 2}),
        ("level: 1\nq1 ~ q2\nlevel: 2\nq1 ~~ q1", {"cluster": "site", "ordered": "q1", "link": "logit"}),
        ("q1 ~ q2", {"cluster": "site", "family": {"q1": "poisson"}}),
    ],
)
def test_the_likelihood_is_that_of_the_rows(text, options, rows):
    whole, table = bs.Model(text, rows, **options), tabulated(rows)
    values = {name: 0.4 + k / 100 for k, name in enumerate(whole.parameters.query("free")["name"])}
    assert bs.Model(text, table, frequency_weights="times", **options).loglik(values) == pytest.approx(
        whole.loglik(values)
    )


def test_a_row_of_no_cases_adds_no_category_and_gets_no_score(rows):
    table = tabulated(rows)
    table.loc[len(table)] = [7, 0, 0, 0, "z", 0]
    fit = short_fit(bs.Model(ITEMS + "; f ~ site", table, frequency_weights="times", ordered=True))
    assert not {"q1|t2", "f~site(z)"} & set(fit.summary().index)
    assert fit.scores()["f"].isna().tolist() == [False] * (len(table) - 1) + [True]
    assert "Left out 1 row with a count of 0." in fit.model.notes
    assert (fit.simulate(seed=1)["times"] == 1).all()


@pytest.mark.parametrize(("count", "message"), [(1.5, "row 3"), (-1, "row 3"), (np.nan, "row 3"), (1e12, "from 1 to")])
def test_what_is_no_count_is_refused(count, message, rows):
    table = tabulated(rows).astype({"times": float})
    table.loc[3, "times"] = count
    with pytest.raises(bs.BayesSEMError, match=f"'times'.*{message}.*sampling_weights"):
        bs.Model(ITEMS, table, frequency_weights="times")
