"""Frames and files, clean and otherwise."""

import numpy as np
import pandas as pd
import pytest
from helpers import data, with_gaps

import bayessem as bs

TEXT = "f =~ x1 + x2 + x3"
LEVELS = "level: 1\ny1 ~ x1\nlevel: 2\ny1 ~ w1"


def changed(frame, column, row, value):
    return frame.assign(**{column: frame[column].astype(object).mask(frame.index == row, value)})


@pytest.mark.parametrize(
    ("damage", "options", "mention"),
    [
        (lambda d: changed(d, "x2", 7, "seven"), {}, "'x2' has 'seven' in row 7"),
        (lambda d: changed(d, "x2", 7, np.inf), {}, "'x2' has 'inf' in row 7"),
        (lambda d: d.assign(x2=pd.Timestamp("2020-01-01")), {}, "'x2'.*not a number"),
        (lambda d: pd.concat([d, d[["x2"]]], axis=1), {}, "2 columns called 'x2'"),
        (lambda d: d.head(0), {}, "no rows"),
        (lambda d: d.assign(x2=np.nan), {}, "'x2' has no values"),
        (lambda d: d.assign(x2=np.nan), {"missing": "listwise"}, "'x2' has the fewest"),
        (lambda d: d.assign(x2=0.1), {}, "'x2' is constant"),
        (lambda d: d.eval("x3 = 2*x1 - x2 + 5"), {}, "'x3' is collinear with 'x1' and 'x2'"),
        (lambda d: with_gaps(d.eval("x3 = 2*x1"), ["x1", "x2"]), {}, "'x3' is collinear with 'x1'"),
        (lambda d: d.assign(x2=d["x2"].mask(d["sex"] == 2, 1)), {"group": "sex"}, "'x2' is constant in group '2'"),
        (lambda d: d.assign(x1=np.where(d["x1"] > 5, "often", "never")), {"ordered": "x1"}, "ordered Categorical"),
        (lambda d: d.assign(x1=d["x1"].round()), {"ordered": {"x1": [3, 4, 5]}}, "not among 3, 4 and 5"),
        (lambda d: d.to_numpy(), {}, "DataFrame"),
    ],
)
def test_bad_data_are_named(damage, options, mention, holzinger):
    with pytest.raises(bs.BayesSEMError, match=mention):
        bs.Model(TEXT, damage(holzinger), **options)


@pytest.mark.parametrize(
    ("damage", "mention"),
    [
        (lambda d: d.assign(w1=d["w1"].mask(d.index == 7, 9)), "'w1' is used only at level 2.*cluster '2'"),
        (lambda d: d.assign(y1=d["w2"]), "'y1' varies within no cluster"),
        (lambda d: d.assign(cluster=1), "only one cluster"),
    ],
)
def test_a_variable_at_the_wrong_level_is_named(damage, mention):
    with pytest.raises(bs.BayesSEMError, match=mention):
        bs.Model(LEVELS, damage(data("twolevel")), cluster="cluster")


def test_fewer_rows_than_variables_still_fit(holzinger):
    fit = bs.fit("f =~ x4 + x5 + x6 + x1 + x2", holzinger.head(4), std_lv=True, seed=1)
    assert fit.converged


def test_column_types_do_not_matter_and_the_frame_is_left_alone(holzinger):
    plain = holzinger.assign(
        x3=(holzinger["x3"] > 2).astype(float), x2=holzinger["x2"].round().mask(holzinger.index == 3)
    )
    typed = plain.astype({"x1": str, "x2": "Int64", "x3": bool})
    before = typed.copy()
    np.testing.assert_array_equal(*(bs.Model(TEXT, rows)._sample.groups[0].values for rows in (plain, typed)))
    assert typed.equals(before)


def test_rows_that_are_left_out_are_counted(holzinger):
    holzinger.loc[:2, ["x1", "x2", "x3"]] = holzinger.loc[3:6, "x1"] = holzinger.loc[7, "school"] = np.nan
    assert bs.Model(TEXT, holzinger, group="school").notes == (
        "Left out 1 row with no value of 'school'.",
        "Left out 3 rows with nothing observed.",
        "Kept 4 incomplete rows, assuming that values are missing at random.",
    )
    assert "294 rows" in str(bs.Model(TEXT, holzinger, missing="listwise"))


SMALL = pd.DataFrame({"x1": [1.5, 2.25, 3, 4.5, 1], "größe": [2, 1.5, np.nan, 7, 3.125], "site": ["Zürich"] * 5})


@pytest.mark.parametrize(
    "saved",
    [
        lambda: SMALL.to_csv(index=False).encode("utf-8-sig"),
        lambda: SMALL.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n").encode("cp1252"),
        lambda: SMALL.to_csv(index=False, sep="\t").encode("utf-16"),
        lambda: SMALL.to_csv(index=False, decimal=",").encode(),
        lambda: SMALL.to_csv(index=False, na_rep="NA").replace(",", " , ").encode(),
        lambda: ('Wave "1, x1 only\n\n' + SMALL.to_csv(index=False).replace("\n", ",\n") + ",,,\n\n").encode(),
        lambda: SMALL.to_csv(sep=" ", na_rep=".", index=False).encode(),
    ],
    ids=["bom", "semicolons", "utf-16", "quoted-commas", "spaces", "title", "blanks"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(saved, tmp_path):
    (path := tmp_path / "data.csv").write_bytes(saved())
    model = bs.Model("größe ~~ x1", path, group="site")
    np.testing.assert_array_equal(model._sample.groups[0].values, SMALL[["größe", "x1"]])
    assert model.parameters["group"][0] == "Zürich"


@pytest.mark.parametrize(
    ("content", "mention"),
    [
        ("", "empty"),
        ("y,x\n", "no rows"),
        ("y,x,x\n1,2,3\n", "2 columns called 'x'"),
        ("y,x\n1,2\n\n3,oops\n", "'x' has 'oops' in line 4"),
        ("y,x\n1,2\n3,4,5\n", "Line 3"),
        ("y,x\n1,2\n3,4,5,6\n", "do not match"),
        ('y,x\n1,"1,234"\n2,5\n', "decimals or thousands"),
        ("y;x\n1,5;1.234\n2;5\n", "one decimal mark"),
        ("y,z\n1,2\n", "'x' is neither"),
    ],
)
def test_a_broken_or_ambiguous_file_is_named(content, mention, tmp_path):
    (path := tmp_path / "data.csv").write_text(content)
    with pytest.raises(bs.BayesSEMError, match=mention):
        bs.Model("y ~ x", path)


def test_a_group_may_be_called_none(tmp_path):
    (path := tmp_path / "data.csv").write_text("y,dose\n1,None\n2,None\n4,010\n3,010\n")
    assert list(bs.Model("y ~ 1", path, group="dose").parameters["group"].unique()) == ["None", "010"]
