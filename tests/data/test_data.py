"""Frames and files, clean and otherwise."""

import sys

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from helpers import data, with_missing

import bayessem as bs
from bayessem.data import delimited, wanted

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
        (lambda d: with_missing(d.eval("x3 = 2*x1"), ["x1", "x2"]), {}, "'x3' is collinear with 'x1'"),
        (lambda d: d.assign(x1=np.where(d["x1"] > 5, "often", "never")), {"ordered": "x1"}, "ordered Categorical"),
        (lambda d: d.assign(x1=d["x1"].round()), {"ordered": {"x1": [3, 4, 5]}}, "not among 3, 4 and 5"),
        (lambda d: d.to_numpy(), {}, "DataFrame"),
        (lambda d: d, {"na_values": {"x11": -9}}, "na_values names 'x11'.*Did you mean 'x1'"),
        (lambda d: d, {"na_values": [None]}, "numbers and text"),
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
    np.testing.assert_array_equal(*(bs.Model(TEXT, rows).record.sample.groups[0].values for rows in (plain, typed)))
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
    np.testing.assert_array_equal(model.record.sample.groups[0].values, SMALL[["größe", "x1"]])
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
        ("id,y,x\n1,2,3\n2,2,5\n3,1,4\n4,2,4\nTotal,7,16\n", "line 6 are the sums"),
    ],
)
def test_a_broken_or_ambiguous_file_is_named(content, mention, tmp_path):
    (path := tmp_path / "data.csv").write_text(content)
    with pytest.raises(bs.BayesSEMError, match=mention):
        bs.Model("y ~ x", path)


@pytest.mark.parametrize("content", ['y,x\n"1,350.5",1\n"2,000,000",2\n3,4\n', "y;x\n1\xa0350,5;1\n2 000 000;2\n3;4\n"])
def test_thousands_that_can_be_nothing_else_are_read(content, tmp_path):
    (path := tmp_path / "data.csv").write_text(content, "utf-8")
    assert bs.Model("y ~ x", path).record.sample.groups[0].values[:, 0].tolist() == [1350.5, 2e6, 3]


def test_a_groups_code_reads_the_same_from_a_frame_and_from_its_file(holzinger, tmp_path):
    holzinger.to_csv(path := tmp_path / "data.csv")
    assert [bs.Model(TEXT, rows, group="grade").record.design.groups for rows in (holzinger, path)] == [("7", "8")] * 2


def test_a_no_break_space_makes_no_new_group():
    rows = pd.DataFrame({"y": [1, 2, 4], "site": ["New York", "New\xa0York", " New York"]})
    assert bs.Model("y ~ 1", rows, group="site").record.design.groups == ("New York",)


def test_a_group_may_be_called_none(tmp_path):
    (path := tmp_path / "data.csv").write_text("y,dose\n1,None\n2,None\n4,010\n3,010\n")
    assert list(bs.Model("y ~ 1", path, group="dose").parameters["group"].unique()) == ["None", "010"]


def test_a_line_is_named_exactly_and_commas_are_judged_over_all_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(wanted, "CELLS_AT_ONCE", 8)
    for content, mention in [
        ('Title\ny,x,note\n1,2,"two\nlines"\n\n2,3,\n3,oops,\n', "'oops' in line 7"),
        ("y;x\n1,5;2\n2;5\n3;4\n4;1.234\n", "'1.234' in line 5.*one decimal mark"),
        ("y,x\n1,2\n2,5\n3,4,5\n4,1\n", "Line 4"),
        ("y,x\n1,2\n2,5\n3,4,,6\n4,1\n", "do not match"),
    ]:
        (path := tmp_path / "data.csv").write_text(content)
        with pytest.raises(bs.BayesSEMError, match=mention):
            bs.Model("y ~ x", path)
    path.write_text("y\tx\n1,234\t2\n2\t5\n\t\n\t\n3\t4\n4,5\t1\n\t\n\t\n\t\n")
    model = bs.Model("y ~ x", path)
    assert model.record.sample.groups[0].values[:, 0].tolist() == [1.234, 2, 3, 4.5]
    assert model.notes == ("Left out 2 rows with nothing observed.",)


def test_an_accent_far_into_a_windows_file_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK", 200)
    rows = "".join(f"{k},{'Bern' if k < 90 else 'Zürich'}\n" for k in range(99))
    (path := tmp_path / "data.csv").write_text(f"y,site\n{rows}", "cp1252")
    assert bs.Model("y ~ 1", path, group="site").record.design.groups == ("Bern", "Zürich")


def write_workbook(frame, path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Codebook": ["x1", "x2"]}).to_excel(book, sheet_name="About")
        frame.to_excel(book, sheet_name="Wave 1", startrow=2, startcol=1, index=False, na_rep="NA")
        book.sheets["Wave 1"]["A1"] = "Mental abilities"


def write_spss(frame, path):
    labels = {"x3": {1: "low", 2: "middle"}, "sex": {1: "male", 2: "female"}}
    pyreadstat.write_sav(frame.fillna({"x1": -99}), path, variable_value_labels=labels, missing_ranges={"x1": [-99]})


WRITERS = {
    "tsv": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    "XLSX": lambda frame, path: (
        write_workbook(frame, path.with_suffix(".xlsx")) or path.with_suffix(".xlsx").rename(path)
    ),
    "sav": write_spss,
    "dta": lambda frame, path: frame.to_stata(path, write_index=False, value_labels={"x3": {1: "low", 2: "middle"}}),
    "parquet": lambda frame, path: frame.to_parquet(path),
}


@pytest.fixture
def survey(holzinger):
    return with_missing(holzinger.assign(x3=holzinger["x3"].round().astype(int)), ["x1"])


@pytest.mark.parametrize("suffix", [*WRITERS, "polars", "lazy polars"])
def test_every_format_gives_the_frames_model(suffix, survey, tmp_path, monkeypatch):
    monkeypatch.setattr(wanted, "CELLS_AT_ONCE", 500)
    if suffix in WRITERS:
        WRITERS[suffix](survey, source := tmp_path / f"data.{suffix}")
    else:
        source = pl.from_pandas(survey).lazy() if "lazy" in suffix else pl.from_pandas(survey)
    model, expected = (bs.Model(TEXT, rows, group="sex", ordered="x3") for rows in (source, survey))
    assert (str(model), model.record.design) == (str(expected), expected.record.design)
    for ours, theirs in zip(model.record.sample.groups, expected.record.sample.groups, strict=True):
        np.testing.assert_allclose(ours.values, theirs.values, rtol=1e-14)
        assert list(ours.index) == list(theirs.index)
    with pytest.raises(bs.BayesSEMError, match="Did you mean 'ageyr'"):
        bs.Model("x1 ~ ageyear", source)


@pytest.mark.parametrize(("suffix", "place"), [("XLSX", "row 4"), ("sav", "case 1"), ("dta", "observation 1")])
def test_a_bad_cell_is_named_as_its_program_numbers_it(suffix, place, survey, tmp_path):
    WRITERS[suffix](survey, path := tmp_path / f"data.{suffix}")
    with pytest.raises(bs.BayesSEMError, match=f"'Pasteur' in {place},"):
        bs.Model("school ~ x2", path)


@pytest.mark.parametrize("suffix", ["XLSX", "sav", "dta", "parquet"])
def test_a_damaged_file_is_named(suffix, survey, tmp_path):
    WRITERS[suffix](survey, path := tmp_path / f"data.{suffix}")
    for content in (path.read_bytes()[:-3000], b"x1,x2\n1,2\n", b""):
        path.write_bytes(content)
        with pytest.raises(bs.BayesSEMError, match=f"Cannot read.*data.{suffix}"):
            bs.Model(TEXT, path)


@pytest.mark.parametrize(
    ("suffix", "module", "extra"), [("XLSX", "python_calamine", "excel"), ("sav", "pyreadstat", "spss")]
)
def test_a_missing_extra_is_named(suffix, module, extra, survey, tmp_path, monkeypatch):
    WRITERS[suffix](survey, path := tmp_path / f"data.{suffix}")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(bs.BayesSEMError, match=f"extra '{extra}'"):
        bs.Model(TEXT, path)


def test_two_sheets_that_would_both_do_are_refused(survey, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "data.xlsx") as book:
        for title in ("raw", "cleaned"):
            survey.head(20).to_excel(book, sheet_name=title)
    with pytest.raises(bs.BayesSEMError, match="'raw' and 'cleaned'"):
        bs.Model(TEXT, path)


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(5, 607, 2, name="k"), pd.Index([f"p{k}" for k in range(301)], name="pupil")]
)
def test_parquet_and_polars_keep_the_order_of_categories_and_parquet_its_index(index, survey, tmp_path, monkeypatch):
    monkeypatch.setattr(wanted, "CELLS_AT_ONCE", 500)
    words = ("never", "sometimes", "always")
    rows = survey.assign(x3=pd.cut(survey["x3"], 3, labels=words)).set_axis(index)
    rows.to_parquet(path := tmp_path / "data.parquet", row_group_size=100)
    for source in (pl.from_pandas(rows).cast({"x3": pl.Enum(words)}), path):
        model = bs.Model(TEXT, source)
        assert model.record.design.categories == {"x3": words}
    pd.testing.assert_index_equal(model.record.sample.index, index)


@pytest.mark.parametrize(
    "saved",
    [
        lambda rows, _: rows,
        lambda rows, _: rows.astype(
            {"x1": np.float32, "x2": str, "x3": pd.CategoricalDtype(ordered=True), "sex": "Int64"}
        ),
        lambda rows, path: path.write_text(rows.to_csv(sep=";").replace(".", ",")) and path,
    ],
    ids=["frame", "other types", "file"],
)
def test_na_values_are_missing_however_they_are_stored(saved, survey, tmp_path):
    survey["x1"] = survey["x1"].round()
    rows = changed(survey.fillna({"x1": -99.9}), "x2", 7, " refused")
    rows.loc[3, "x3"] = rows.loc[4, "sex"] = 9
    survey.loc[7, "x2"] = survey.loc[4, "sex"] = np.nan
    expected = bs.Model(TEXT, survey.assign(x3=survey["x3"].mask(survey.index == 3)), group="sex", ordered="x3")
    marks = {"x1": -99.9, "x2": ["refused"], "x3": "9", "sex": [8, 9]}
    model = bs.Model(TEXT, saved(rows, tmp_path / "data.csv"), group="sex", ordered="x3", na_values=marks)
    assert model.notes[0] == f"na_values made {survey['x1'].isna().sum() + 3} values missing, in sex, x1, x2 and x3."
    assert (model.notes[1:], model.record.design) == (expected.notes, expected.record.design)
    assert model.parameters.equals(expected.parameters)


@pytest.mark.parametrize("slip", ["PASTEUR", "Pasteur.", "Ｐａｓｔｅｕｒ", "Pasteur\u200b"])
def test_a_label_typed_in_two_ways_splits_no_group_or_cluster(slip):
    rows = bs.datasets.holzinger().astype({"school": str})
    rows.loc[0, "school"] = slip
    with pytest.raises(bs.BayesSEMError, match=r"has both .* and 'Pasteur'"):
        bs.Model("x1 ~ 1", rows, group="school")
    with pytest.raises(bs.BayesSEMError, match="number the clusters"):
        bs.Model("level: 1\nx1 ~~ x1\nlevel: 2\nx1 ~~ x1", rows, cluster="school")


def test_labels_that_look_alike_may_be_declared_and_an_accent_has_one_spelling():
    rows = pd.DataFrame({"y": np.arange(12.0), "g": ["AA", "Aa", "aa"] * 4})
    assert bs.Model("y ~ 1", rows, group={"g": ["AA", "Aa", "aa"]}).parameters["group"].nunique() == 3
    accented = rows.assign(g=["Zo\u00eb", "Zoe\u0308", "Ann"] * 4)
    assert list(bs.Model("y ~ 1", accented, group="g").parameters["group"].unique()) == ["Zo\u00eb", "Ann"]
