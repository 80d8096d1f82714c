import ast
import re
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pygraphviz
import pytest
from helpers import ABILITIES, CASES, build, data, short_fit
from teaching import random_models

import bayessem as bs

BIG_FIVE = "\n".join(f"f{c} =~ " + " + ".join(f"{c}{k}" for k in range(1, 6)) for c in "ACENO") + "\nN1 ~~ N2 + C4"


def texts(diagram):
    return [node.text for node in ElementTree.fromstring(diagram.svg).iter("{http://www.w3.org/2000/svg}text")]


def assert_legible(diagram):
    """No text covers other text, and no arrow runs through a variable."""
    shapes = diagram._drawing.shapes
    for one, other in combinations(shapes, 2):
        apart, reach = one.box.centre - other.box.centre, one.box.half + other.box.half
        assert abs(apart.real) >= reach.real - 1 or abs(apart.imag) >= reach.imag - 1, (one.lines, other.lines)
    for arrow in diagram._drawing.arrows:
        points = arrow.curve.at(np.linspace(0.05, 0.95, 40))
        assert not [shape.lines for shape in shapes if shape.outline != "none" and shape.box.holds(points, -1).any()]


@pytest.mark.parametrize(
    "case", ["sem_democracy", "groups_scalar", "twolevel_covariates", "cfa_second_order", "growth_covariates"]
)
def test_a_fitted_diagram_is_legible(case):
    assert_legible(short_fit(build(CASES[case])).diagram())


def test_twenty_five_indicators_are_legible():
    diagram = short_fit(bs.Model(BIG_FIVE, data("bfi").dropna())).diagram()
    assert_legible(diagram)
    assert len(diagram._drawing.arrows) == 25 + 25 + 5 + 10 + 2


def test_any_model_has_an_arrow_for_each_path_and_covariance():
    for model in random_models(5, 30):
        rows = model.parameters.query("op in ('=~', '~', '~~') and (free or value != 0)")
        drawn = model.diagram()._drawing.arrows
        assert len(drawn) == len(rows), model.syntax
        assert sum(arrow.is_dashed for arrow in drawn) == rows["value"].notna().sum()


def test_estimates_are_those_of_the_summary(abilities_fit):
    for options in ({}, {"standardized": True, "ci_prob": 0.8}):
        row = abilities_fit.summary(**options).loc["visual=~x2"]
        assert f"{row['mean']:.2f} [{row['lower']:.2f}, {row['upper']:.2f}]" in texts(abilities_fit.diagram(**options))


def test_what_is_unidentified_is_marked(ridge_fit):
    assert {"a †", "b †", "vy †"} <= set(texts(ridge_fit.model.diagram()))
    assert sum("†" in text for text in texts(ridge_fit.diagram())) == 4 + 1
    assert not any("†" in text for text in texts(bs.Model(ABILITIES).diagram()))


def test_what_is_weak_is_marked():
    model = bs.Model("eta =~ Y + E; eta ~ X", std_lv=True)
    fit = bs.fit(model.syntax, model.simulate(500, {"eta~X": 0}, seed=1), std_lv=True, seed=1)
    assert fit.summary().at["eta=~Y", "status"] == "weak"
    assert sum("‡" in text for text in texts(fit.diagram())) >= 3


def test_names_stay_text():
    names = ["<b>", "a_b & c", "&amp; \\N\\n", '"q"', "<<i>x</i>>", "--> ü"]
    assert set(names) <= set(texts(bs.Model("f =~ " + " + ".join(f"`{name}`" for name in names)).diagram()))


def test_each_format_is_written_and_nothing_is_printed(tmp_path, capfd):
    diagram = bs.Model(ABILITIES).diagram()
    for name, start in (("a.svg", b"<svg"), ("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF")):
        assert diagram.save(tmp_path / name).read_bytes().startswith(start)
    assert capfd.readouterr() == ("", "")
    with pytest.raises(bs.BayesSEMError, match=r"\.svg, \.png, \.pdf, \.tex or \.dot"):
        diagram.save(tmp_path / "a.jpg")


def test_one_group_can_be_drawn_alone(holzinger):
    model = bs.Model(ABILITIES, holzinger, group="school")
    assert {"Pasteur", "Grant-White"} <= set(texts(model.diagram()))
    assert "Grant-White" not in texts(model.diagram(group="Pasteur"))
    with pytest.raises(bs.BayesSEMError, match="Did you mean 'Pasteur'"):
        model.diagram(group="pasteur")


@pytest.fixture(scope="module")
def gallery():
    """The manual's diagrams, by their headings."""
    text, names, found = (Path(__file__).parents[2] / "docs" / "diagrams.md").read_text("utf-8"), {}, {}
    for heading, code in re.findall(r"^#+ ([^\n]+)\n[^#]*?```python\n(.*?)```", text, re.DOTALL | re.MULTILINE):
        *before, last = map(ast.unparse, ast.parse(code).body)
        exec("\n".join([*before, f"diagram = {last}"]), names)
        found[heading] = names["diagram"]
    return found


def test_the_gallery_is_legible_at_a_pages_width_and_in_the_textbooks_layouts(gallery):
    assert len(gallery) >= 12
    for diagram in gallery.values():
        assert_legible(diagram)
        assert 2 * diagram._drawing.extent.half.real < 660  # so 9 points shrink to no less than 6.5

    def along(heading, names, axis):
        return [gallery[heading].positions[name][axis] for name in names.split()]

    assert (np.diff(along("Latent growth curve", "t1 t2 t3 t4", 0)) > 0).all()
    assert along("Parallel growth curves", "x1 x2 x3 x4", 0) == along("Parallel growth curves", "y1 y2 y3 y4", 0)
    panel = "Random-intercept cross-lagged panel model"
    waves = [set(along(panel, f"x{k} wx{k} wy{k} y{k}", 0)) for k in (1, 2, 3)]
    assert list(map(len, waves)) == [1, 1, 1] and (np.diff([*map(min, waves)]) > 0).all()
    assert (np.diff(along(panel, "RIx x2 wx2 wy2 y2 RIy", 1)) < 0).all()
    assert (np.diff(along("Bifactor model", "g x5 textual", 0)) > 0).all()
    assert (np.diff(along("Multitrait-multimethod model", "mood m_peer peer", 0)) > 0).all()


@pytest.mark.parametrize("direction", ["right", "down", "left", "up"])
@pytest.mark.slow
def test_no_two_variables_of_a_random_model_overlap(direction):
    for model in random_models(6, 40):
        boxes = [shape.box for shape in model.diagram(direction=direction)._drawing.shapes if shape.key]
        for one, other in combinations(boxes, 2):
            apart, reach = one.centre - other.centre, one.half + other.half
            assert abs(apart.real) >= reach.real or abs(apart.imag) >= reach.imag, model.syntax


@pytest.mark.parametrize(("direction", "way"), [("right", 1), ("down", -1j), ("left", -1), ("up", 1j)])
def test_causes_run_in_the_chosen_direction(direction, way):
    places = bs.Model("f =~ a + b + c").diagram(direction=direction).positions
    step = complex(*places["b"]) - complex(*places["f"])
    assert step / abs(step) == pytest.approx(way)


def test_options_move_rename_and_hide(abilities_fit):
    before = abilities_fit.diagram().positions
    x, y = before["speed"]
    moved = abilities_fit.diagram(positions={"speed": (x + 1, y - 1)}, labels={"speed": "Mental speed"})
    assert np.subtract(moved.positions["x9"], before["x9"]) == pytest.approx([1, -1], abs=0.02)
    assert "Mental speed" in texts(moved) and "speed" not in texts(moved)
    bare = abilities_fit.diagram(indicators=False, variances=False, intervals=False)
    assert set(bare.positions) == {"visual", "textual", "speed"} and len(bare._drawing.arrows) == 3
    assert not any("[" in text for text in texts(bare))


def test_a_diagram_need_not_give_away_the_verdict(ridge_fit):
    for own in (ridge_fit, ridge_fit.model):
        svg = own.diagram(verdict=False).svg
        assert "†" not in svg and "dentif" not in svg and "#d55e00" not in svg.lower()


def test_labels_are_typeset_in_every_format():
    diagram = bs.Model("`a_b & 5%` ~ gamma12*x").diagram()
    assert "γ₁₂" in texts(diagram)
    assert r"$\gamma$$_1$$_2$" in diagram.tikz and r"a\_b \& 5\%" in diagram.tikz
    graph = pygraphviz.AGraph(diagram.dot)
    edges = {(edge[0].attr["label"], edge.attr["label"]) for edge in graph.edges() if edge[0] != edge[1]}
    assert edges == {("x", "γ₁₂")}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interval": False}, "Did you mean 'intervals'"),
        ({"direction": "LR"}, "direction must be 'right'"),
        ({"labels": {"visul": "V"}}, "Did you mean 'visual'"),
        ({"positions": {"visual": 3}}, r"must be \(x, y\) in inches"),
        ({"positions": {"visual": (0, 9), "speed": (0, 9)}}, "put 'visual' on top of 'speed'"),
    ],
)
def test_mistaken_options_are_refused(options, message):
    with pytest.raises(bs.BayesSEMError, match=message):
        bs.Model(ABILITIES).diagram(**options)
