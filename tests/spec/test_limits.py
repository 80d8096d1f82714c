"""Input past a stated limit is refused by name, and input at it is not."""

import pytest

import bayessem as bs


def names(count, stem="x"):
    return " + ".join(f"{stem}{k}" for k in range(count))


@pytest.mark.parametrize(
    ("text", "options", "mention"),
    [
        ("y ~ x\n" * 200_000, {}, "characters, and the limit is 1,000,000"),
        (f"{names(300, 'y')} ~ {names(300)}", {}, "50,000 terms"),
        ("y ~ a*x; b := " + "(" * 500 + "a" + ")" * 500, {}, "more than 40 deep"),
        (f"f =~ {names(1000)}", {"data": "never opened.csv"}, "1,000 variables"),
        ("y ~ x", {"group": {"site": range(201)}}, "200 groups"),
        ("y ~ c(" + "1, " * 200 + "1)*x", {"group": "site"}, "200 groups"),
        ("y ~ x", {"ordered": {"y": range(31)}}, "30 categories of 'y'"),
        ("y ~ x; y | t9999", {}, "30 categories of 'y'"),
        (f"f =~ {names(900)}", {"small_variance": True}, "50,000 parameters"),
        (f"{names(150, 'y')} ~ x", {}, "10,000 free parameters"),
        ("y ~ a*x" + "; a > 0" * 2001, {}, "2,000 inequalities"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_input_past_a_limit_is_refused(text, options, mention):
    with pytest.raises(bs.BayesSEMError, match=mention):
        bs.Model(text, **options)


def test_input_at_a_limit_is_accepted():
    assert bs.Model(f"f =~ {names(999)}").parameters["free"].sum() == 3 * 999
    assert bs.Model("y ~ x", group={"site": range(200)}, ordered={"y": range(30)}).parameters["free"].sum() == 6000


def test_among_many_inequalities_the_first_that_contradicts_is_named():
    lines = ["y ~ a*x", *(f"a > -{k}" for k in range(1, 300)), "a < -5", "a < -6"]
    with pytest.raises(bs.BayesSEMError, match="line 301: a < -5 contradicts"):
        bs.Model("\n".join(lines))
