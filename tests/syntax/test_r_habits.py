"""R's formulas get advice that works, and R's files are read whatever else they hold."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import REFERENCES
from scipy import stats

import bayessem as bs
from bayessem.data import wanted
from bayessem.data.files import joined, read_chunks
from bayessem.data.wanted import Wanted


def refusal(*arguments, **options):
    with pytest.raises(bs.BayesSEMError) as caught:
        bs.Model(*arguments, **options)
    return str(caught.value)


def advised(formula):
    return "\n".join(line.strip() for line in refusal(formula).splitlines() if line.startswith("  "))


@pytest.mark.parametrize(
    ("formula", "text", "step"),
    [
        ("cbind(u1, u2, u3) ~ 1", "u1 + u2 + u3 ~ 1", "'u1 + u2 + u3 | t1', with classes="),
        ("cbind(u1,u2,u3)~age+sex", "u1 + u2 + u3 ~ age + sex", "| t1; class ~ age + sex'"),
        ("cbind(hits, n - hits) ~ x", "y ~ x", "a row for each trial"),
        ("mvbind(a, b) ~ x", "a + b ~ x", ""),
        ("y ~ factor(arm) + b*x", "y ~ arm + b + x + b:x", "dummy_code='arm'"),
        ("y ~ x*as.factor(arm)", "y ~ x + arm + x:arm", "R's x*z is x + z + x:z"),
        ("y ~ x + I(x^2) + I(x * z) + 0.5*w + -1*v", "y ~ x + x:x + x:z + 0.5*w + -1*v", ""),
        ("y ~ I(x^2 / 100)", "y ~ new_x_2_100", "data['new_x_2_100'] = data.eval('x**2 / 100')"),
        ("log(y) ~ sqrt(x + 1)", "log_y ~ sqrt_x_1", "data['log_y'] = np.log(data['y'])"),
        ("y ~ scale(x, scale = FALSE)", "y ~ centred_x", "data['x'] - data['x'].mean()"),
        ("y ~ poly(x, 3)", "y ~ x + x:x + x:x:x", "raw, not orthogonal"),
        ("y ~ x + offset(log(t))", "y ~ x + 1*log_t", "np.log(data['t'])"),
        ("y ~ (a + b + d)^2 - b:d", "y ~ a + b + d + a:b + a:d", ""),
        ("y ~ a/b", "y ~ a + a:b", ""),
        ("y ~ .", "y ~ ...", "Name each predictor"),
        ("y ~ x - 1", "y ~ x + 0*1", "categorical predictor"),
        ("y ~ -1 + x", "y ~ 0*1 + x", ""),
        ("y ~ s(x)", "y ~ x", "s() has no counterpart"),
        ("y | weights(w) ~ x", "y ~ x", "frequency_weights='w'"),
        ("y | se(e) ~ x", "y ~ x", "se(e) has no counterpart"),
        ("lm(y ~ x, data = d)", "y ~ x", ""),
    ],
)
def test_a_formula_is_rewritten(formula, text, step):
    assert advised(formula) == text
    assert step in refusal(formula)


@pytest.mark.parametrize(
    ("formula", "cluster", "free"),
    [
        ("y ~ 1 + (1 | g)", "g", "y~~y[2] y~1[2]"),
        ("m ~ x # first\ny ~ x +  # fixed\n (1|g)", "g", "y~x[1] y~~y[2] y~1[2]"),
        ("y ~ x + (x | g)", "g", "y~~y[2] y~1[2] s~~s[2] s~1[2] y~~s[2]"),
        ("lmer(y ~ 1 + (1 + x | g), data = d)", "g", "y~~y[2] y~1[2] s~~s[2] y~~s[2]"),
        ("y ~ x + (x || g)", "g", "y~~y[2] y~1[2] s~~s[2] s~1[2]"),
        ("y ~ x + (1 | g) + (0 + x | g)", "g", "y~~y[2] y~1[2] s~~s[2] s~1[2]"),
        ("y ~ x + (x - 1 | g)", "g", "y~1[2] s~~s[2] s~1[2]"),
        ("y ~ 0 + x + (1 | g)", "g", "y~x[1] y~~y[2]"),
        ("y ~ x + (1 | a/b)", ["b", "a"], "y~x[1] y~~y[2] y~~y[3] y~1[3]"),
        ("y ~ x + (x | a) + (1 | b:a)", ["b", "a"], "y~~y[2] y~~y[3] y~1[3] s~~s[3] s~1[3] y~~s[3]"),
    ],
)
def test_the_advice_for_random_effects_has_lme4s_parameters(formula, cluster, free):
    assert f"cluster={cluster!r}" in refusal(formula)
    names = bs.Model(advised(formula), cluster=cluster).parameters.query("free")["name"]
    assert {name.replace("y_on_x", "s") for name in names} == {"y~~y[1]", *free.split()}


def test_the_advice_for_polca_has_its_parameters():
    text = re.search("write '(.*?)'", refusal("cbind(u1, u2, u3) ~ x"))[1]
    rows = pd.DataFrame(np.random.default_rng(1).integers(1, 4, (80, 4)), columns=["u1", "u2", "u3", "x"])
    model = bs.Model(text, rows, classes=2, ordered=True, link="logit")
    assert model.parameters["free"].sum() == 2 * 3 * 2 + 2


@pytest.mark.parametrize(
    "text", ["y ~ x - z", "y ~ (x", "y ~ x z", "y ~ " + "*".join("abcdefghijklmnopqrstu") + " - 1"]
)
def test_other_mistakes_keep_their_own_message(text):
    assert "formula of R" not in refusal(text)


R_FILES = [REFERENCES / "data" / name for name in ("columns.rds", "columns.RData")]


def read(path, *names):
    return joined(list(read_chunks(path, Wanted(names))))


@pytest.mark.parametrize("path", R_FILES)
def test_columns_with_one_value_in_a_row_are_read(path):
    x, digits = np.array([1, 2, np.nan, 4, 5, 6]), [3, 1, 4, 1, 5, 9]
    scaled = stats.zscore(x, ddof=1, nan_policy="omit")
    expected = {"x": x, "scaled": scaled, "scaled_by_name": scaled, "whole": [1, np.nan, 3, 4, 5, 6]}
    expected |= {"named": digits, "tabled": digits, "series": digits, "answer": [1, 2, np.nan, 1, 3, 2]}
    expected |= {"time": range(1, 7), "span": range(1, 7), "countdown": range(6, 0, -1)}
    found = read(path, *expected)[list(expected)]
    np.testing.assert_allclose(found.to_numpy(float, na_value=np.nan), pd.DataFrame(expected))
    assert bs.Model("y ~ scaled", path).record.sample.groups[0].n == 6


@pytest.mark.parametrize(
    ("column", "kind"),
    [("powers", "matrix"), ("words", "matrix"), ("listed", "list"), ("nested", "data frame"), ("calendar", "list")],
)
def test_a_used_column_with_several_values_in_a_row_is_refused(column, kind):
    assert re.search(f"'{column}' in .* is a {kind}", refusal(f"y ~ {column}", R_FILES[0]))


@pytest.mark.parametrize("path", R_FILES)
def test_factors_keep_their_levels_in_order(path):
    found = read(path, "arm", "kept_na", "dose")
    arm = pd.Categorical(["placebo", "low", "high", None, "low", "placebo"], ["placebo", "unused", "low", "high"])
    assert found["arm"].array.equals(arm)
    assert found["kept_na"].array.equals(arm)
    assert list(found["dose"].cat.categories) == ["10", "2", "1"]


def test_parquet_keeps_unordered_categories_over_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(wanted, "CELLS_AT_ONCE", 4)
    words = pd.Categorical(["placebo", "low", "high", None, "low", "low"], ["placebo", "low", "high"])
    rows = pd.DataFrame({"word": words, "code": pd.Categorical([3, 3, 1, None, 2, 1])})
    rows.to_parquet(path := tmp_path / "arms.parquet", row_group_size=3)
    pd.testing.assert_frame_equal(read(path, "word", "code"), rows, check_index_type=False)
