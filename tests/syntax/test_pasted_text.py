"""Texts pasted from R, Mplus and semopy, and R's habits in lavaan's notation."""

import pytest

import bayessem as bs
from bayessem.cli import main

TEXT = 'f =~ x1 + prior("normal(1, 2)")*x2 + x3'
ESCAPED = TEXT.replace('"', '\\"')


def refusal(text):
    with pytest.raises(bs.BayesSEMError) as caught:
        bs.Model(text, bs.datasets.holzinger())
    return str(caught.value)


def advised(text):
    """Return the lines that the message says to type."""
    said = refusal(text)
    assert "Mplus" in said
    return [line.strip() for line in said.splitlines() if line.startswith("    ")]


@pytest.mark.parametrize(
    "pasted",
    [
        f"my_model <- '\n {TEXT}\n'",
        f"'{TEXT}'",
        f"library(lavaan)\r\n# Ann's model\r\nHS.model = ' {TEXT} '; # it's done\r\n",
        f'm <-\n"{ESCAPED}"',
        f'desc = """\n{TEXT}\n"""',
        f"> m <- '\n+ {TEXT}\n+ '",
    ],
)
def test_quotes_and_an_assignment_change_nothing(pasted, tmp_path, capsys):
    model = bs.Model(pasted)
    assert model.parameters.equals(bs.Model(TEXT).parameters)
    assert model.syntax.strip() == TEXT
    (path := tmp_path / "model.R").write_text(pasted)
    assert main(["identify", str(path)]) == 0
    assert "is identified" in capsys.readouterr().out


def test_a_repair_of_a_quoted_text_and_a_spaced_definition_are_read():
    assert bs.Model(bs.Model("m <- 'f =~ x1 + x2'").identify().repairs[0].syntax).identify().identified
    assert bs.Model("x2 ~ a*x1\nx3 ~ b*x2\nthrough: = a*b").identify().defined == {"through": True}


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("# first\nm <- '\nf =~ x1 + xx2\n'", "line 3: 'xx2'"),
        ("m <- 'x1 ~ x2'\nfit <- sem(m, d, std.lv = TRUE)", "line 2: this follows the '"),
        ("m <- 'x1 ~ x2", "never closed"),
        ("d <- read.csv('a.csv')\nm <- 'x1 ~ x2'", "R code"),
        ("f =~ x1:x4", "x1 + x2 + x3 + x4"),
        ("f =~ x1:x2 + x3", "x1 + x2."),
        ("f =~ x1:4", "x1 + x2 + x3 + x4"),
        ("f =~ x1-x3 + x9", "x1 + x2 + x3"),
        ("f =~ ageyr:grade", "ageyr + ... + grade"),
        ("g =~ x1:x3 + x4; f =~ x1 + x2 + x3", "x1 + x2 + x3"),
        ("x9 ~ q08_a:q10_a", "q08_a + q09_a + q10_a"),
        ("x9 ~ x1 - x4", "negative weight"),
        ("f =~ x1@1 + x2", "1*x for x@1"),
        ("f =~ x1 + x2\nthe effect on x3", "has no operator"),
        ("f =~ x1 + x2 + x3\nx1, x2 is ordinal", "ordered=['x1', 'x2']"),
        ("f =~ x1 + x2 + x3\n DEFINE(ordinal) x1 x2 # items", "ordered=['x1', 'x2']"),
        ("DEFINE(latent) f\nx1 ~ f", "f =~ "),
        ("x1 ~ a*x2\nSTART(1.5) a", "start(1.5)*a*x"),
        ("x1 ~ a*x2\nBOUND(0, 2) a", "a > 0; a < 2"),
        ("x1 ~ a*x2 + b*x3\nCONSTRAINT(a + b = 1)", "'a + b == 1'"),
        ("x1, x2 ~ x3", "'x1 + x2'"),
    ],
)
def test_the_message_says_what_to_type(text, advice):
    assert advice in refusal(text)


@pytest.mark.parametrize(
    "text", ["x9 ~ x1 + x4 + x1:x4", "x9 ~ x1:x2", "f =~ x1 + x2; g =~ x4 + x5; fg =~ x1:x4 + x2:x5"]
)
def test_a_product_is_still_a_product(text):
    assert any(":" in name for name in bs.Model(text, bs.datasets.holzinger()).parameters["name"])


@pytest.mark.parametrize(
    ("mplus", "lines"),
    [
        ("f BY x1-x4;", ["f =~ x1 + x2 + x3 + x4"]),
        ("f by x1* x2*.5\n x3@-1; f@1; ! scale", ["f =~ NA*x1 + start(.5)*x2 + -1*x3", "f ~~ 1*f"]),
        ("MODEL: f BY x1\n x2-x3 (a2-a3);", ["f =~ x1 + a2*x2 + a3*x3"]),
        ("x1 x2 ON x3 (1);", ["x1 ~ equal1*x3", "x2 ~ equal1*x3"]),
        ("x1-x2 PWITH x4-x5", ["x1 ~~ x4", "x2 ~~ x5"]),
        ("x1-x3 WITH x1-x3@0;", ["x1 ~~ 0*x2 + 0*x3", "x2 ~~ 0*x3"]),
        ("[x1@0 x2]; [x3$1] (t);", ["x1 ~ 0*1", "x2 ~ 1", "x3 | t*t1"]),
        ("i s | x1@0 x2@2;", ["i =~ 1*x1 + 1*x2  # growth", "s =~ 0*x1 + 2*x2  # growth"]),
        ("f =~ x1 + x2 + x3\nf ON x4", ["f =~ x1 + x2 + x3", "f ~ x4"]),
        ("%WITHIN%\nx1 ON x2;\n%BETWEEN%\nx1;", ["level: 1", "x1 ~ x2", "level: 2", "x1 ~~ x1"]),
        ("s | x1 ON x2; fg | f XWITH g;", ['x1 ~ rv("s")*x2', "# no translation: fg | f XWITH g"]),
    ],
)
def test_mplus_statements_are_translated(mplus, lines):
    assert advised(mplus) == lines


def test_mplus_codes_of_single_variables_stay_theirs():
    said = refusal("VARIABLE: MISSING = x1-x2 (97-99) x3 (-9, .5);\nMODEL: x1 ON x2;")
    assert "na_values={'x1': [97, 98, 99], 'x2': [97, 98, 99], 'x3': [-9, 0.5]}" in said


def test_a_whole_mplus_input_gives_a_text_that_works_and_its_options():
    text = """TITLE: Ann's test of age on skill
    DATA: FILE IS pupils.dat;
    VARIABLE: NAMES ARE ageyr x1 x3 x2 x4; CATEGORICAL = x4;
      MISSING ARE ALL (-99);
    ANALYSIS: ESTIMATOR = BAYES;
    MODEL: f BY X1-X2; f ON ageyr (a);
      x4 ON f (b);
    MODEL INDIRECT: x4 IND ageyr;
    MODEL CONSTRAINT: NEW(ab); ab = a*b;
    MODEL PRIORS: a ~ N(0, 1);
    OUTPUT: STDYX;"""
    typed = bs.Model("\n".join(advised(text)))
    assert typed.parameters.equals(bs.Model("f =~ x1 + x3 + x2; f ~ a*ageyr; x4 ~ b*f; ab := a*b").parameters)
    for part in ("ab := a*b", "names=['ageyr', 'x1', 'x3', 'x2', 'x4'], ordered=['x4'], na_values=[-99]", "N(0, 1)"):
        assert part in refusal(text)


def test_a_label_that_is_a_column_gets_a_note(tmp_path):
    rows = bs.datasets.holzinger()
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    for given in ({"data": rows}, {"data": path}, {"sample_cov": rows[["x1", "x2", "x3"]].cov(), "n": 301}):
        assert "write x2 + x3 + x2:x3" in " ".join(bs.Model("x1 ~ x2*x3", **given).notes)
    assert "write x2 + x3." in " ".join(bs.Model("f =~ x1 + x2*x3 + x4", rows).notes)
    assert not bs.Model('x1 ~ b*x3 + label("x2")*x4', rows).notes


def test_the_command_knows_mplus_text_from_a_files_name(capsys):
    assert main(["identify", "f BY x1-x3;"]) == 1
    assert "f =~ x1 + x2 + x3" in capsys.readouterr().err
