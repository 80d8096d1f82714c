"""What Graphviz does for us: rank a path model's variables, and turn placed shapes into SVG, PNG, PDF or DOT."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pygraphviz

from bayessem.diagrams.drawing import Arrow, Drawing, Shape
from bayessem.diagrams.geometry import POINTS_PER_INCH, Curve

HEAD = 7.0  # the length of an arrow's head
_FONT = "Helvetica,Arial,sans-serif"


@contextmanager
def _without_font_warnings() -> Iterator[None]:
    """The bundled Fontconfig complains of newer systems' settings, straight to the process's error stream."""
    kept = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)


def positions(
    halves: Mapping[str, complex],
    edges: Sequence[tuple[str, str]],
    first_column: Sequence[str],
    side_by_side: Sequence[Sequence[str]],
    gap: float,
) -> dict[str, complex]:
    """Place boxes in columns `gap` apart, causes on the left."""
    graph = pygraphviz.AGraph(directed=True, rankdir="LR", ranksep=gap / POINTS_PER_INCH, nodesep=0.35, splines="none")
    keys = {name: f"n{place}" for place, name in enumerate(halves)}
    for name, half in halves.items():
        graph.add_node(keys[name], shape="box", label="", **_size(half))
    graph.add_edges_from((keys[source], keys[target]) for source, target in edges)
    graph.add_subgraph([keys[name] for name in first_column], rank="min")
    for names in side_by_side:
        graph.add_subgraph([keys[name] for name in names], rank="same")
    with _without_font_warnings():
        graph.layout(prog="dot")
    return {name: complex(*map(float, graph.get_node(key).attr["pos"].split(","))) for name, key in keys.items()}


def _size(half: complex) -> dict[str, Any]:
    return {"fixedsize": "shape", "width": 2 * half.real / POINTS_PER_INCH, "height": 2 * half.imag / POINTS_PER_INCH}


def rendered(drawing: Drawing, form: str) -> bytes:
    graph = pygraphviz.AGraph(directed=True, strict=False, outputorder="edgesfirst", pad=0.15, bgcolor="white")
    graph.graph_attr.update({"dpi": 200} if form == "png" else {})
    for place, shape in enumerate(drawing.shapes):
        graph.add_node(f"n{place}", **_node(shape))
    for arrow in drawing.arrows:  # an edge's place comes from its curve alone, so all may hang on one node
        graph.add_edge("n0", "n0", **_edge(arrow))
    with _without_font_warnings():
        return bytes(graph.draw(format=form, prog="nop2"))


def as_dot(drawing: Drawing) -> str:
    """Return the variables at their places, and the arrows with their labels, for Graphviz to route."""
    graph = pygraphviz.AGraph(directed=True, strict=False, layout="neato", splines="true", inputscale=POINTS_PER_INCH)
    names = {shape.key: f"n{place}" for place, shape in enumerate(drawing.shapes) if shape.key}
    for key, shape in ((shape.key, shape) for shape in drawing.shapes if shape.key):
        graph.add_node(names[key], **(_node(shape) | {"pos": f"{_point(shape.box.centre)}!"}))
    for arrow in drawing.arrows:
        style = {key: value for key, value in _edge(arrow).items() if key != "pos"}
        style |= {"label": _literal(arrow.label), "fontname": _FONT, "fontsize": 9}
        if arrow.source == arrow.target:
            style["dir"] = "both"
        graph.add_edge(names[arrow.source], names[arrow.target], **style)
    return str(graph.string())


def _literal(line: str) -> str:
    """Graphviz reads backslashes and entities in a label, and a label within angle brackets as markup."""
    printable = "".join(c if c.isprintable() else " " for c in line)
    return printable.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\\", "&#92;&#92;")


def _node(shape: Shape) -> dict[str, Any]:
    return _size(shape.box.half) | {
        "pos": _point(shape.box.centre),
        "label": r"\n".join(map(_literal, shape.lines)),
        "shape": "hexagon" if shape.outline == "hexagon" else "ellipse" if shape.box.is_round else "box",
        "style": "filled,rounded" if shape.outline == "rounded" else "filled",
        "fillcolor": shape.colour if shape.outline == "dot" else "white",
        "penwidth": 0 if shape.outline == "none" else 1.1,
        "margin": 0,
        "fontname": _FONT,
        "fontsize": shape.size,
        "fontcolor": shape.colour,
    }


def _point(point: complex) -> str:
    return f"{point.real:.1f},{point.imag:.1f}"


def _edge(arrow: Arrow) -> dict[str, Any]:
    """Graphviz draws a head from the end of a curve to a given tip."""
    t = np.linspace(0, 1, 400)
    points = arrow.curve.at(t)
    ends = {"s": points[0], "e": points[-1]}  # Graphviz's letters for the start and the end
    heads = {end: ends[end] for end in ("", "e", "se")[arrow.heads]}
    clear = np.ones(len(t), dtype=bool)
    for tip in heads.values():
        clear &= np.abs(points - tip) >= HEAD
    shaft: Curve = arrow.curve.part(t[clear][0], t[clear][-1]) if clear.sum() > 1 else arrow.curve
    tips = [f"{end},{_point(tip)}" for end, tip in heads.items()]
    return {
        "pos": " ".join([*tips, *map(_point, shaft.controls)]),
        "dir": ("none", "forward", "both")[arrow.heads],
        "arrowsize": 0.6,
        "color": arrow.colour,
        "penwidth": 1.7 if arrow.is_heavy else 0.9,
        "style": "dashed" if arrow.is_dashed else "solid",
    }
