"""Writes the site's pages into build/docs: the manual with each example's output, the notebooks, and two samples.

python scripts/site_pages.py [PAGE ...]
"""

import ast
import re
import shutil
import sys
import tempfile
import textwrap
from base64 import b64decode
from concurrent.futures import ProcessPoolExecutor
from html import escape
from pathlib import Path

import nbformat
from notebook_runs import ROOT, executed

import bayessem as bs

TARGET = ROOT / "build" / "docs"
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```\n", re.DOTALL | re.MULTILINE)
SHOW = "def show(value): value is None or display(value)\n"
FILES = """
import pathlib, bayessem
text = "visual =~ x1 + x2 + x3; textual =~ x4 + x5 + x6; speed =~ x7 + x8 + x9"
_ = pathlib.Path("model.txt").write_text(text)
bayessem.datasets.holzinger().to_csv("data.csv", index=False)
bayessem.fit(text, "data.csv", seed=1).save("fit.nc")
"""
MEDIATION = """
ind60 =~ x1 + x2 + x3
dem60 =~ y1 + y2 + y3 + y4
dem65 =~ y5 + y6 + y7 + y8
dem60 ~ a*ind60
dem65 ~ b*dem60 + ind60
y1 ~~ y5; y2 ~~ y4 + y6; y3 ~~ y7; y8 ~~ y4 + y6
indirect := a*b
"""


def shown(outputs, stem, up=""):
    """Return a cell's outputs as Markdown. Pictures go into files of their own."""
    parts = []
    for place, output in enumerate(outputs):
        data = output.get("data", {"text/plain": output.get("text", "")})
        if kind := next((kind for kind in ("image/svg+xml", "image/png") if kind in data), None):
            name = f"pictures/{stem}-{place}.{kind[6:9]}"
            (TARGET / name).write_bytes(b64decode(data[kind]) if kind == "image/png" else data[kind].encode())
            what = "A plot" if kind == "image/png" else "A path diagram"
            parts.append(f"![{what}, made by the code above]({up}{name})")
        elif "text/html" in data:
            html = re.sub(r"<style.*?</style>", "", data["text/html"], flags=re.DOTALL)
            parts.append(f'<div class="output">{html}</div>')
        elif (text := data["text/plain"].rstrip()) and not re.fullmatch(r"<(Figure|\S+ (object )?at 0x).*>", text):
            text = text if "\n" in text else textwrap.fill(text, 100)
            parts.append(f'<div class="output"><pre>{escape(text)}</pre></div>')
    return "".join(f"\n{part}\n" for part in parts)


def as_cell(language, code):
    """Each expression on a line of its own is shown. A study takes minutes, and other programs are not run."""
    if language == "python":
        statements = ((type(node), ast.unparse(node)) for node in ast.parse(code).body)
        lines = [f"show(({line}))" if kind is ast.Expr else line for kind, line in statements]
    else:
        lines = [f"!{line} 2>/dev/null" for line in code.splitlines() if re.match(r"bayessem (?!study)", line)]
    return nbformat.v4.new_code_cell("\n".join(lines))


def write_page(path):
    text = path.read_text("utf-8")
    cells = [as_cell(*found.groups()) for found in EXAMPLE.finditer(text)]
    if any(cell.source for cell in cells):
        has_commands = any(cell.source.startswith("!") for cell in cells)
        with tempfile.TemporaryDirectory() as folder:
            setup = SHOW + f"import os; os.environ['PATH'] += ':{Path(sys.executable).parent}'" + FILES * has_commands
            cells = executed(nbformat.v4.new_notebook(cells=cells), folder, setup).cells
    outputs = (shown(cell.outputs, f"{path.stem}-{place}") for place, cell in enumerate(cells))
    (TARGET / path.name).write_text(EXAMPLE.sub(lambda found: found[0] + next(outputs), text), "utf-8")


def write_notebook(path):
    parts = [
        cell.source
        if cell.cell_type == "markdown"
        else f"```python\n{cell.source}\n```\n{shown(cell.outputs, f'notebook-{path.stem}-{place}', '../')}"
        for place, cell in enumerate(nbformat.read(path, as_version=4).cells)
    ]
    parts.insert(1, f"[Download this notebook]({path.name})")
    (TARGET / "notebooks" / f"{path.stem}.md").write_text("\n\n".join(parts), "utf-8")
    shutil.copy(path, TARGET / "notebooks")


def write_samples():
    fit = bs.fit(MEDIATION, bs.datasets.democracy(), seed=1)
    fit.report(TARGET / "sample-report.html", title="Industrialization and democracy")
    bs.explore("eta =~ a*Y + b*E", TARGET / "explorer.html", std_lv=True, seed=1)


def main():
    if not (pages := [Path(name) for name in sys.argv[1:]]):
        shutil.rmtree(TARGET, ignore_errors=True)
        shutil.copytree(ROOT / "docs", TARGET)
        for folder in ("pictures", "notebooks"):
            (TARGET / folder).mkdir()
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(write_page, pages or sorted(ROOT.glob("docs/*.md"))))
    for path in ROOT.glob("notebooks/*.ipynb"):
        write_notebook(path)
    write_samples()


if __name__ == "__main__":
    main()
