"""Tables written as CSV, LaTeX and Word."""

import sys

import docx
import numpy as np
import pandas as pd
import pytest

import bayessem as bs
from bayessem.show.tables import write_table

NAMES = ["<b>", "a_b & c", "=1+1", "-2+3", "@SUM(A1)", "[größe]", r"\input{x}%", "ω"]
TABLE = pd.DataFrame(
    {
        "mean": [-0.5, 1.23456789, 2e-5, np.nan, -1e-9, 12345.6, 1, 1],
        "sd": [0.1, 0.1, 1e-5, np.nan, 1, 250, 1, 1],
        "ess_bulk": 1234.5678,
        "=label": pd.Categorical(NAMES),
        "n": range(8),
    },
    pd.Index(NAMES, name="name"),
)


def test_csv_keeps_every_digit_and_runs_no_formula(tmp_path):
    write_table(TABLE, tmp_path / "table.csv")
    back = pd.read_csv(tmp_path / "table.csv", index_col="name")
    assert list(back.index) == list(back["'=label"]) == [f"'{name}" if name[0] in "=-@" else name for name in NAMES]
    np.testing.assert_array_equal(back[["mean", "sd", "n"]], TABLE[["mean", "sd", "n"]])


def test_latex_escapes_names_and_rounds_to_the_sd(tmp_path):
    write_table(TABLE, tmp_path / "table.tex")
    lines = (tmp_path / "table.tex").read_text("utf-8").splitlines()
    assert lines[1:4] == [r"\begin{tabular}{lrrrlr}", r"\toprule", r" & mean & sd & ESS & =label & n \\"]
    cells = [line.split(" & ") for line in lines[5:-2]]
    assert [row[1] for row in cells[:6]] == ["$-0.500$", "1.235", "0.000020", "", "0.000", "12346"]
    assert [cells[row][0] for row in (0, 1, 5, 6, 7)] == [
        r"\textless{}b\textgreater{}",
        r"a\_b \& c",
        "{[}größe]",
        r"\textbackslash{}input\{x\}\%",
        r"$\omega$",
    ]


def test_word_holds_names_as_they_are(tmp_path):
    write_table(TABLE, tmp_path / "table.DOCX")
    rows = [[cell.text for cell in row.cells] for row in docx.Document(tmp_path / "table.DOCX").tables[0].rows]
    assert [row[0] for row in rows] == ["", *NAMES]
    assert rows[1] == ["<b>", "-0.500", "0.100", "1235", "<b>", "0"]


@pytest.mark.parametrize(
    ("table", "text"),
    [
        (pd.DataFrame({"a": [1]}), "a\n1\n"),
        (pd.Series({"x": 1.5}, name="r2"), ",r2\nx,1.5\n"),
        (
            pd.DataFrame({("f", "sd"): [2]}, pd.MultiIndex.from_tuples([(5, "=a")], names=["n", None])),
            "n,,f sd\n5,'=a,2\n",
        ),
    ],
)
def test_an_index_is_written_unless_it_counts_the_rows(table, text, tmp_path):
    write_table(table, tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_text("utf-8-sig") == text


@pytest.mark.parametrize(
    ("name", "mention"),
    [
        ("table.pdf", ".csv, .tex or .docx"),
        ("absent/table.csv", "Cannot write"),
        ("old.docx", "extra 'word'"),
        ("folder.csv", "no ordinary file"),
    ],
)
def test_a_table_that_cannot_be_written_loses_nothing(name, mention, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "docx", None)
    (tmp_path / "old.docx").write_text("old")
    (tmp_path / "folder.csv").mkdir()
    with pytest.raises(bs.BayesSEMError, match=mention):
        write_table(TABLE, tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir() if path.is_file()] == ["old"]


def test_the_document_is_in_apa_style_with_the_users_names(ridge_fit, abilities_fit, tmp_path):
    labels = {"visual": "Visual & spatial", "x2": "Cubes", "x1": "x2"}
    report = abilities_fit.report()
    report.write_document(tmp_path / "all.docx", labels)
    document = docx.Document(tmp_path / "all.docx")
    number, title, note = document.paragraphs[:3]
    assert (number.text, title.text) == ("Table 1", "Unstandardized Parameter Estimates")
    assert number.runs[0].bold and title.runs[0].italic and "CrI = equal-tailed credible interval" in note.text
    assert len(document.tables) == len(report.tables)
    tables = [[[cell.text for cell in row.cells] for row in table.rows] for table in document.tables]
    assert tables[0][0] == ["Parameter", "M", "SD", "95% CrI", "ESS", "R-hat", "Prior"]
    row = abilities_fit.summary().loc["visual=~x2"]
    assert tables[0][2][:2] == ["Visual & spatial → Cubes", f"{row['mean']:.3f}"]
    assert tables[0][2][3] == f"[{row['lower']:.3f}, {row['upper']:.3f}]"
    assert tables[1][2][0] == "Visual & spatial → x2"
    assert not any(sign in text for rows in tables for row in rows for text in (row[0], *rows[0]) for sign in "~_")
    assert ["Posterior predictive p", "< .01"] in [row[:2] for rows in tables for row in rows]

    ridge_fit.report().write_document(tmp_path / "ridge.tex", {"Y": "50% of $Y"}, ["estimates"])
    text = (tmp_path / "ridge.tex").read_text("utf-8")
    assert r"eta $\to$ 50\% of \$Y (a) †" in text and "Not identified" in text and text.count("begin{longtable}") == 1
    with pytest.raises(bs.BayesSEMError, match="Did you mean 'visual'"):
        report.write_document(tmp_path / "all.tex", {"visul": "Visual"})
