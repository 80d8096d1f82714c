"""Files, published tables and options, as people bring them."""

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import REFERENCES, short_fit

import bayessem as bs
from bayessem import cli
from bayessem.data import loading, wanted

TEXT, LEVELS = "f =~ q1 + q2 + q3", "level: 1\ny ~~ y\nlevel: 2\ny ~~ y"
RNG = np.random.default_rng(1)
ITEMS = pd.DataFrame(RNG.normal(size=(60, 1)) + RNG.normal(size=(60, 4)), columns=["q1", "q2", "q3", "q4"]).round(2)
NAMES, BODY = list(ITEMS), ITEMS.to_csv(index=False, header=False)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv", encoding="utf-8"):
        if isinstance(content, str):
            (tmp_path / name).write_bytes(content.encode(encoding))
        else:
            book = openpyxl.Workbook()
            for row in content:
                book.active.append(row)
            book.save(tmp_path / (name := "data.xlsx"))
        return tmp_path / name

    return save


def values_of(model):
    return model.record.sample.groups[0].values


def refusal(*arguments, **options):
    with pytest.raises(bs.BayesSEMError) as error:
        bs.Model(*arguments, **options)
    return str(error.value)


def column(*parts):
    return pd.DataFrame({"y": np.concatenate([np.atleast_1d(part) for part in parts])})


LIKERT, AGES, INCOMES = np.arange(200) % 5 + 1, np.arange(200) % 48 + 18, np.exp(RNG.normal(10, 1, 200)).round()


@pytest.mark.parametrize(
    ("others", "codes", "times"),
    [
        *((LIKERT, [code], 1) for code in (-9999, -999, -99, -9, 99, 999, 9999, 88, -99.9, 999999)),
        (LIKERT, [9], 10),
        (LIKERT, [8, 9], 10),
        (LIKERT, [98, 99], 2),
        (LIKERT, [-999, 999], 1),
        (LIKERT, [-9, -8], 3),
        (LIKERT % 2, [9], 1),
        (LIKERT, [-999], 1000),
        (AGES, [99], 5),
        (AGES, [-1], 5),
        (AGES, [999], 1),
        (INCOMES, [-99], 1),
        (INCOMES, [-9], 4),
        (INCOMES, [9999999], 3),
        (ITEMS["q1"], [-9], 4),
        (ITEMS["q1"] * 100, [-9999], 1),
    ],
)
def test_a_far_code_is_refused_until_it_is_declared_or_kept(others, codes, times):
    rows = column(others, np.repeat(codes, times))
    assert f"na_values={{'y': {codes}}}" in refusal("y ~ 1", rows)
    assert len(values_of(bs.Model("y ~ 1", rows, na_values={"y": codes}))) == len(others)
    assert len(values_of(bs.Model("y ~ 1", rows, keep_codes=["y"]))) == len(rows)


@pytest.mark.slow
def test_real_values_pass():
    rng = np.random.default_rng(2)
    columns = [[AGES, 99], [np.arange(200) % 70 + 20, [99] * 4], [[97, 98, 99] * 9], [[-9, 1, 1] * 9], [[-1, 1] * 9]]
    columns += [[[0, 1, 3, 9] * 30], [[19, 29, 49, 99] * 30], [np.arange(200) % 10 * 10, [99] * 20], [[1, 2, 9]]]
    for n in [20, 50, 200, 1000] * 5:
        columns += [
            [np.minimum(rng.integers(60, 105, n), 99)],
            [rng.normal(0, 4, n).round(), -9],
            [rng.lognormal(4, 1.2, n).round()],
            [rng.poisson(rng.uniform(0.5, 6), n)],
            [rng.negative_binomial(1, rng.uniform(0.05, 0.6), n)],
            [rng.integers(1, 10, n)],
            [rng.integers(0, 2, n)],
        ]
    for rows in (column(*parts) for parts in columns):
        assert len(values_of(bs.Model("y ~ 1", rows))) == len(rows)


def test_a_code_is_found_in_every_role_and_form(tmp_path, monkeypatch):
    rows = ITEMS.assign(item=LIKERT[:60], site=np.arange(60) % 4 + 1)
    rows.loc[[50, 51], ["q4", "item", "site"]] = -99
    assert "'q4' has -99 2 times" in refusal("q1 ~ q4", rows)
    assert "'q4' has -99" in refusal("q1 ~ q2 + q4:q2", rows)
    assert "'item' has -99" in refusal("item ~ q1", rows, ordered="item")
    assert "'item' has -99" in refusal("item ~ q1", rows.astype({"item": pd.CategoricalDtype(ordered=True)}))
    assert (
        bs.Model("item ~ q1", rows, ordered={"item": [-99, 1, 2, 3, 4, 5]}).record.design.categories["item"][0] == -99
    )
    assert "'site' has -99" in refusal("q1 ~ 1", rows, group="site")
    assert "'site' has -99" in refusal(LEVELS.replace("y", "q1"), rows, cluster="site")
    assert "'item' has -99" in refusal("q4 ~ item", rows, na_values={"q4": -99})
    assert "keep_codes names 'q44'" in refusal("q1 ~ q4", rows, keep_codes="q44")
    rows.replace(-99, -99.9).astype(np.float32).to_stata(path := tmp_path / "data.dta")
    assert "'q4' has -99.9 " in refusal("q1 ~ q4", path)
    small = refusal("q1 ~ q4", rows)
    monkeypatch.setattr(loading, "LARGE", 20)
    monkeypatch.setattr(wanted, "CELLS_AT_ONCE", 20)
    assert refusal("q1 ~ q4", rows) == small


@pytest.mark.filterwarnings("ignore:The sampler did not converge")
def test_new_rows_are_read_and_screened_as_the_fitted_ones(saved, tmp_path):
    bare = saved(BODY, "bare.dat")
    short_fit(bs.Model(TEXT, bare, names=NAMES, encoding="cp1251")).save(tmp_path / "fit.nc")
    fit = bs.load(tmp_path / "fit.nc")
    assert fit.model.record.keywords == {"names": NAMES, "encoding": "cp1251"}
    ITEMS.to_parquet(tmp_path / "rows.parquet")
    for rows in (bare, ITEMS.iloc[:, :3], saved(ITEMS.iloc[:, ::-1].to_csv()), tmp_path / "rows.parquet"):
        np.testing.assert_allclose(fit.scores(rows), fit.scores())
    published = short_fit(bs.Model(TEXT, sample_cov=ITEMS.cov(), sample_mean=ITEMS.mean(), n=60))
    for either in (fit, published):
        with pytest.raises(bs.BayesSEMError, match="'q2' has 99"):
            either.scores(ITEMS.head(1).assign(q2=99))


def test_a_study_takes_its_simulated_rows_as_they_are(saved):
    def spoil(rows, rng):
        return rows.assign(q1=rows["q1"].mask(rows.index == 0, -99))

    model = bs.Model("q1 ~ q2", saved(BODY), names=NAMES, encoding="cp1252")
    assert len(bs.study(model, n=[50], replications=1, gaps=spoil, seed=1, cores=1).fits) == 1


def test_a_matrix_is_not_taken_for_cases(saved):
    cov = ITEMS.cov()
    lower = cov.where(np.tri(4, dtype=bool))
    for data in (cov, cov.reset_index(drop=True), lower.reset_index(), pd.concat([cov, ITEMS.agg(["mean", "std"])])):
        assert "sample_cov" in refusal(TEXT, data)
    assert "sample_cov" in refusal(TEXT, pl.from_pandas(cov))
    for text in (cov.to_csv(), cov.to_csv(index=False, sep=";", decimal=","), lower.to_csv(index=False)):
        assert "sample_cov" in refusal(TEXT, saved(text))
    assert len(values_of(bs.Model(TEXT, ITEMS.abs().head(4)))) == 4


WORDING = '"I sleep well,\nmostly",1. I eat well,I feel rested,I wake early\n'
IMPORT_IDS = ",".join(f'"{{""ImportId"":""QID{k}""}}"' for k in range(4)) + "\n"
FIXED = "".join("".join(f"{value:12.6f}" for value in row) + "\r\n" for row in ITEMS.to_numpy())
CELLS = ITEMS.to_numpy().tolist()


@pytest.mark.parametrize(
    ("content", "names", "skipped"),
    [
        (FIXED, NAMES, 0),
        (FIXED + "\x1a", "q1 q2 q3 q4", 0),
        (BODY, NAMES, 0),
        (BODY.replace(",", ";").replace(".", ","), NAMES, 0),
        (BODY.replace(",", " ").replace(".", ","), NAMES, 0),
        (BODY.replace(",", " \t").replace("\n", "\t\n"), NAMES, 0),
        ("q1,q2,q3,q4\n" + BODY, NAMES, 0),
        ("A,B,C,D\n" + BODY, NAMES, 1),
        (CELLS, NAMES, 0),
        ("q1 q2 q3 q4\n" + BODY.replace(",", "\t"), None, 0),
        ("q1\tq2\tq3\tq4\n" + FIXED, None, 0),
        ('"q1" "q2" "q3" "q4"\n' + "".join(f'"{k}" {row}\n' for k, row in enumerate(FIXED.splitlines())), None, 0),
        (f"q1,q2,q3,q4\n{WORDING}{IMPORT_IDS}{BODY}", None, 2),
        (f"q1,q2,q3,q4\n{WORDING}{BODY}", None, 1),
        (f"q1,q2,q3,q4\nResponse,Response,,Open-Ended Response\n{BODY}", None, 1),
        ([NAMES, ["I sleep", "I eat", "I rest", "I wake"], *CELLS], None, 1),
    ],
    ids=lambda value: "",
)
def test_a_file_reads_like_a_clean_one(content, names, skipped, saved):
    model = bs.Model(TEXT, saved(content), names=names)
    np.testing.assert_array_equal(values_of(model), ITEMS.iloc[:, :3])
    assert [note[:14] for note in model.notes] == [f"Left out {skipped} row"] * bool(skipped)


@pytest.mark.parametrize(
    ("content", "options", "mention"),
    [
        (FIXED, {}, "names=[...]"),
        (CELLS, {}, "names=[...]"),
        ("q\x001\x00,\x00", {}, "no plain text"),
        (FIXED, {"names": NAMES[:3]}, "3 names, and the first row"),
        (FIXED, {"names": [*NAMES, "q5"]}, "has 4 values"),
        (FIXED, {"names": ["q1", "q2", "q3", "q1"]}, "'q1' twice"),
        (FIXED + "1 2 3\n", {"names": NAMES}, "Line 61"),
        ("q1 q2 q3 q4\n1  3 4\n" + FIXED, {}, "fewer values"),
        ("q2,q1,q3,q4\n" + BODY, {"names": NAMES}, "another order"),
        ("q1,q2,q3,q4\nrefused,refused,refused,4\n" + BODY, {}, "'refused' in line 2"),
        ("q1,q2,q3,q4\n<5,<5,<5,\n" + BODY, {}, "'<5' in line 2"),
        (f"q1,q2,q3,q4\n{WORDING}{IMPORT_IDS}1,x,3,4\n{BODY}", {}, "'x' in line 5"),
        ([NAMES, *CELLS, ["#REF!", 1, 1, 1]], {}, "'#REF!' in row 62"),
        ([NAMES, *CELLS, [1, 1, 1, "#DIV/0!"]], {"group": "q4"}, "'#DIV/0!' in row 62"),
        ([NAMES, *CELLS], {"encoding": "cp1252"}, "own encoding"),
        ("q1,q2,q3,größe\n" + BODY, {"encoding": "ascii"}, "Name its code page"),
        (BODY, {"encoding": "klingon"}, "must name a code page"),
    ],
    ids=lambda value: "",
)
def test_a_doubtful_file_is_refused(content, options, mention, saved):
    assert mention in refusal(TEXT, saved(content), **options)


def test_a_first_case_in_words_is_kept(saved):
    path = saved("a,b\nnever,never\n" + "often,always\nalways,often\noften,often\n" * 3)
    words = ["never", "often", "always"]
    assert len(values_of(bs.Model("a ~~ b", path, ordered={"a": words, "b": words}))) == 10


def test_a_cell_beside_tabs_may_be_empty_and_a_workbooks_na_is_missing(saved):
    rows = [["q1", "q2", "q3", "q4"], [1, "#N/A", 3, "#REF!"], *CELLS]
    for content in ("q1 q2 q3 q4\n1\t\t3\t4\n" + BODY.replace(",", "\t"), rows):
        np.testing.assert_array_equal(values_of(bs.Model(TEXT, saved(content)))[0], [1, np.nan, 3])


def test_names_and_encoding_are_honoured_or_refused_without_a_text_file():
    for rows in (ITEMS, ITEMS.to_numpy(), pd.DataFrame(CELLS)):
        np.testing.assert_array_equal(values_of(bs.Model(TEXT, rows, names=NAMES)), ITEMS.iloc[:, :3])
    assert "header=None" in refusal(TEXT, ITEMS.set_axis(list(map(str, CELLS[0])), axis=1), names=NAMES)
    assert "4 columns" in refusal(TEXT, ITEMS, names=NAMES[:3])
    assert "are a frame" in refusal(TEXT, ITEMS, encoding="cp1252")
    assert "there is none" in refusal(TEXT, names=NAMES)
    assert "own names" in refusal(TEXT, REFERENCES / "data" / "survey.rds", names=NAMES)


@pytest.mark.parametrize(
    ("label", "written", "given"),
    [
        ("Ü30", "cp1252", None),
        ("Ü30", "utf-16", None),
        ("한국 í", "utf-8-sig", None),
        ("Ü30", "utf-8-sig", "utf8"),
        ("Ü30", "utf-16-le", "utf-16-le"),
        ("Москва", "cp1251", "cp1251"),
    ],
)
def test_labels_are_decoded(label, written, given, saved):
    path = saved(ITEMS.assign(age=[label, "U30"] * 30).to_csv(index=False), encoding=written)
    assert bs.Model(TEXT, path, group="age", encoding=given).record.design.groups == (label, "U30")


def test_long_cluster_numbers_stay_apart_or_are_refused(saved, tmp_path):
    ids = [None] + [20240101000000001 + k // 6 for k in range(1, 60)]
    table = pa.table({"y": ITEMS["q1"], "c": pa.array(ids, pa.int64())})
    pyarrow.parquet.write_table(table, path := tmp_path / "ids.parquet")
    frame = pd.DataFrame({"y": ITEMS["q1"], "c": pd.array(ids, "Int64")})
    as_text = [["y", "c"], *([y, c and str(c)] for y, c in zip(ITEMS["q1"], ids, strict=True))]
    coded = frame.fillna(-99).astype({"c": int})
    for rows in (path, table, pl.from_arrow(table), frame, coded, saved(frame.to_csv()), saved(as_text)):
        clusters = bs.Model(LEVELS, rows, cluster="c", na_values=-99).record.sample.groups[0].clusters
        assert list(clusters) == list(map(str, ids[1:]))
    rounded = frame.astype(float)
    for rows in (rounded, saved(rounded.to_csv()), saved([["y", "c"], *rounded.dropna().to_numpy().tolist()])):
        assert "lost its last digits" in refusal(LEVELS, rows, cluster="c")


def test_parquets_ordered_numbers_and_statas_dates(tmp_path, monkeypatch):
    monkeypatch.setattr(wanted, "CELLS_AT_ONCE", 30)
    rows = ITEMS.round().clip(-1, 1).sort_values("q1").astype("Int64").astype(pd.CategoricalDtype(ordered=True))
    rows.iloc[3, 0] = None
    rows.to_parquet(path := tmp_path / "ordered.parquet")
    assert bs.Model(TEXT, path).record.design.categories == dict.fromkeys(NAMES[:3], (-1, 0, 1))
    np.testing.assert_array_equal(values_of(bs.Model(TEXT, path)), values_of(bs.Model(TEXT, rows)))
    dates = pd.DataFrame(
        {"year": pd.to_datetime(["2001", "2005"]), "day": pd.to_datetime(["1960-01-03", "1961-01-01"])}
    )
    dates.to_stata(path := tmp_path / "dates.dta", convert_dates={"year": "ty", "day": "td"})
    assert values_of(bs.Model("year ~~ day", path)).tolist() == [[2001, 2], [2005, 366]]


@pytest.mark.parametrize("name", ["survey.rds", "survey.RData"])
def test_rs_files(name):
    path, nan = REFERENCES / "data" / name, np.nan
    model = bs.Model("f =~ y + answer + count + day + coded", path, group="site")
    assert (model.record.design.groups, model.record.design.categories["answer"]) == (
        ("Zürich", "Bern"),
        ("never", "sometimes", "always"),
    )
    expected = [[nan, 0, 2, 5, 2], [3, 1, nan, 2, nan], [2, 0, 0, 3, 3]]
    np.testing.assert_array_equal(model.record.sample.groups[1].values, expected)
    assert bs.Model(LEVELS, path, cluster="id").record.sample.groups[0].codes.tolist() == [0, 1, 1, 1]


def test_one_object_of_an_r_workspace_must_stand_out():
    path = REFERENCES / "data" / "survey.RData"
    assert "'survey' and 'again'" in refusal("y ~ 1", path)
    assert bs.Model("a ~ b", sample_cov=path, n=50).record.sample.groups[0].cov.tolist() == [[2, 1], [1, 3]]


SDS, THREE = [2, 1.5, 3], ["q1", "q2", "q3"]
COVARIANCES = np.array([[1, 0.5, -0.3], [0.5, 1, 0.2], [-0.3, 0.2, 1]]) * np.outer(SDS, SDS)
JOURNAL = """Table 2. Means, SDs and correlations (N = 200)
Variable  M  SD  1  2  3
1. q1  4.1  2.0  —
2. q2  3.2  1.5  .50**  —
3. q3  5.0  3.0  −.30*  .20  —
Note. * p < .05. ** p < .01."""


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("4\n1.5 2.25\n-1.8 .9 9", {"names": THREE}),
        ("4 1.5 2.25 -1.8\n.9 9", {"names": THREE}),
        ("4 1.5 -1.8\n2.25 .9\n9", {"names": THREE}),
        (",q1,q2,q3\nq1,4,1.5,-1.8\nq2,,2.25,.9\nq3,,,9", {}),
        ("q1;q2;q3\n4;;\n1,5;2,25;\n-1,8;0,9;9", {}),
        ("1\n.5 1\n-.3 .2 1", {"names": THREE, "sample_sd": SDS}),
        (".5\n-.3 .2", {"names": THREE, "sample_sd": "2 1.5 3"}),
        ("q1 1\nq2 .5 1\nq3 -.3 .2 1", {"sample_sd": {"q3": 3, "q2": 1.5, "q1": 2}}),
        ("q1 q2 q3\nq1\nq2 .5\nq3 -.3 .2", {"sample_sd": "q3 q2 q1\n3 1.5 2"}),
        ("q1 q2\nq2 .5\nq3 -.3 .2", {"sample_sd": SDS}),
        ("q1 q2 q3\n1\n.5 1\n-.3 .2 1\nSD 2 1.5 3", {}),
        ("1 2 3\n1. Sleep quality (.81)\n2. Diet .5 (.77)\n3. Rest -.3 .2 (.9)\nSD 2 1.5 3", {"names": THREE}),
        ("q1 q2 q3 SD\nq1 1 2\nq2 .5 1 1.5\nq3 -.3 .2 1 3", {}),
        ("Variable SD 1 2\n1. q1 2\n2. q2 1.5 .5\n3. q3 3 -.3 .2", {}),
        ("1 2 3 SD\n1. q1 - 2\n2. q2 .5 - 1.5\n3. q3 -.3 .2 - 3", {}),
        (JOURNAL, {}),
    ],
    ids=lambda value: "",
)
def test_a_printed_triangle(text, options, saved):
    for given in (text, saved(text)):
        (moments,) = bs.Model(TEXT, sample_cov=given, n=200, **options).record.sample.groups
        np.testing.assert_allclose(moments.cov, COVARIANCES)
        assert (moments.mean is not None and moments.mean.tolist()) == (text == JOURNAL and [4.1, 3.2, 5])


@pytest.mark.parametrize(
    ("text", "options", "mention"),
    [
        ("1\n.5 1\n-.3 .2 1", {}, "names=[...]"),
        ("1\n.5 1\n-.3 1", {"names": THREE}, "rows have 1, 2 and 2 numbers"),
        ("1\n.5 1\n-.3 .2o 1", {"names": THREE}, "-.3 .2o 1"),
        ("4\n1.5 2.25\n-1.8 .9 9", {"names": THREE, "sample_sd": SDS}, "1 on its diagonal"),
        ("1\n.5 1\n-.3 .2 1", {"names": THREE, "sample_sd": [2, 1]}, "one number for each"),
        ("q2 1\nq1 .5 1\nq3 -.3 .2 1", {"names": THREE}, "another order"),
    ],
)
def test_a_doubtful_triangle_is_refused(text, options, mention):
    assert mention in refusal(TEXT, sample_cov=text, n=200, **options)


def test_the_command_line_takes_names_and_triangles(saved, capsys):
    triangle, rows = str(saved("1\n.5 1\n-.3 .2 1", "cor.txt")), str(saved(BODY + "1,2,-99,4\n"))
    words = ["--sample-cov", triangle, triangle, "--sample-sd", "2 1.5 3", "1 1 2", "--n", "90", "80"]
    assert cli.main(["identify", TEXT, *words, "--names", *THREE]) == 0
    words = ["identify", TEXT, rows, "--names", "q1,q2,q3,q4", "--encoding", "latin-1", "--missing", "ML"]
    assert (cli.main(words), cli.main([*words, "--keep-codes", "q3"])) == (1, 0)
    assert "'q3' has -99" in capsys.readouterr().err


def test_lavaans_spellings_mean_the_same():
    rows = ITEMS.assign(site=["a", "b"] * 30)
    for word in ("ml", "ML", "FIML", "direct", "ml.x"):
        assert bs.Model(TEXT, rows, missing=word).record.keywords == {}
    given = {"std.lv": True, "group.label": ["b", "a"], "group.equal": "Loadings", "group.partial": "", "std.ov": False}
    model = bs.Model(model=TEXT, data=rows, group="site", meanstructure=True, estimator="Bayes", **given)
    assert model.record.keywords == {"std_lv": True, "group": {"site": ["b", "a"]}, "group_equal": ["loadings"]}
    assert bs.Model(TEXT, **{"sample.cov": ITEMS.cov(), "sample.nobs": 60}).record.sample.sizes == [60]
    assert bs.fit("q1 ~ q2", rows, seed=1, **{"n.chains": 3, "sample": 900}).draws("q1~q2").size == 2700
    with pytest.raises(bs.BayesSEMError, match="takes no std_lv"):
        bs.Model.from_lava("y ~ x", **{"std.lv": True})


@pytest.mark.parametrize(
    ("options", "mention"),
    [
        ({"std_ov": True}, "standardized=True"),
        ({"meanstructure": False}, "Leave it out"),
        ({"estimator": "MLR"}, "full posterior"),
        ({"group_label": ["a", "b"]}, "group={"),
        ({"sample_nobs": 60}, "go with sample_cov"),
        ({"orthogonal.x": True}, "defaults="),
        ({"dp": {}}, "priors="),
        ({"n.chains": 2}, "fit("),
        ({"std.lv": True, "std_lv": False}, "twice"),
        ({"group.w.free": True}, "The options are"),
    ],
)
def test_other_keywords_of_lavaan_say_what_to_type(options, mention):
    assert mention in (said := refusal(TEXT, ITEMS, **options)) and "Did you mean" not in said
