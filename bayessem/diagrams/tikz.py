"""A drawing as a TikZ picture, which needs no library of TikZ."""

from collections.abc import Iterator

from bayessem.diagrams.drawing import Arrow, Drawing, Shape
from bayessem.show.spelling import latex_escaped


def as_tikz(drawing: Drawing) -> str:
    lines = [*map(_arrow, drawing.arrows), *(line for shape in drawing.shapes for line in _shape(shape))]
    opening = r"\begin{tikzpicture}[x=1pt, y=1pt, >=latex, every node/.style={align=center, inner sep=0.5pt}]"
    return "\n".join([r"% Needs \usepackage{tikz}", opening, *(f"  {line}" for line in lines), "\\end{tikzpicture}\n"])


def _point(point: complex) -> str:
    return f"({point.real:.1f}, {point.imag:.1f})"


def _colour(code: str) -> str:
    red, green, blue = bytes.fromhex(code[1:])
    return f"{{rgb,255:red,{red};green,{green};blue,{blue}}}"


def _arrow(arrow: Arrow) -> str:
    style = [("-", "->", "<->")[arrow.heads], f"draw={_colour(arrow.colour)}"]
    if arrow.is_dashed:
        style.append("dashed")
    if arrow.is_heavy:
        style.append("very thick")
    start, first, second, end = map(_point, arrow.curve.controls)
    return rf"\draw[{', '.join(style)}] {start} .. controls {first} and {second} .. {end};"


def _shape(shape: Shape) -> Iterator[str]:
    centre, half = shape.box.centre, shape.box.half
    if shape.outline == "hexagon":
        corners = [side * z for side in (1, -1) for z in (half.real, half - half.real / 2, half - 1.5 * half.real)]
        yield rf"\draw[fill=white] {' -- '.join(_point(centre + z) for z in corners)} -- cycle;"
    elif shape.box.is_round:
        fill = "black" if shape.outline == "dot" else "white"
        yield rf"\draw[fill={fill}] {_point(centre)} ellipse ({half.real:.1f} and {half.imag:.1f});"
    elif shape.outline != "none":
        corners_are = ", rounded corners" if shape.outline == "rounded" else ""
        yield rf"\draw[fill=white{corners_are}] {_point(centre - half)} rectangle {_point(centre + half)};"
    if shape.lines:
        font = rf"font=\fontsize{{{shape.size:g}}}{{{1.15 * shape.size:.1f}}}\selectfont"
        style = f"{font}, text={_colour(shape.colour)}"
        if shape.outline == "none":
            style += ", fill=white"
        text = r" \\ ".join(latex_escaped(" ".join(line.split())) for line in shape.lines)
        yield rf"\node[{style}] at {_point(centre)} {{{text}}};"
