"""A series is drawn with its earlier values, and a process with its change."""

import re

import bayessem as bs


def arrows(text, **options):
    diagram = bs.Model(text, time="t").diagram(verdict=False, **options)
    return diagram, {(arrow.source[1], arrow.target[1]) for arrow in diagram._drawing.arrows}


def words(diagram):
    return re.findall(r"<text[^>]*>([^<]*)", diagram.svg)


def test_only_the_written_lags_are_drawn_and_take_their_variables_labels():
    diagram, drawn = arrows("f =~ a + b + c; f ~ lag(f, 3); a ~ lag(residual(a))", labels={"f": "Mood & co"})
    assert {("lag(f,3)", "f"), ("lag(residual(a))", "a")} <= drawn
    assert set(diagram.positions) == {"f", "a", "b", "c", "lag(f,3)", "lag(residual(a))"}
    assert words(diagram).count("Mood &amp; co") == 2
    assert {"at t − 3", "residual of a"} <= set(words(diagram))
    assert "at t $-$ 3" in diagram.tikz


def test_a_process_has_a_shape_of_its_own_only_where_it_differs_from_its_variable():
    diagram, drawn = arrows("change(x) + change(y) ~ x + y; y ~~ y")
    assert {("x", "change(y)"), ("process(y)", "change(x)"), ("process(y)", "y")} <= drawn
    assert "process(x)" not in diagram.positions
    assert {"change in x", "process of y"} <= set(words(diagram))
