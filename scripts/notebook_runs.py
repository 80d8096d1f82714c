"""Runs the notebooks. With --write, their outputs are kept.

python scripts/notebook_runs.py [--write] [NOTEBOOK ...]
"""

import argparse
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from traitlets.config import Config

ROOT = Path(__file__).resolve().parent.parent
# Only our own warnings show, and without the path of their file, so that outputs are the same everywhere.
SETUP = """
import warnings
import pandas
def show_warning(message, category, *_):
    if category.__name__ == "BayesSEMWarning":
        print(f"BayesSEMWarning: {message}")
warnings.showwarning = show_warning
pandas.set_option("display.precision", 3)
"""


def lasting(outputs):
    """Leave out progress bars, and the second copy that Jupyter shows of a figure that a cell returns."""
    pictures = set()
    for output in (own for own in outputs if own.get("name") != "stderr"):
        if "text" in output:
            output.text = re.sub(r"\r[^\r\n]*", "", output.text.replace("\r\n", "\n"))
        picture = output.get("data", {}).get("image/png")
        if output.get("text", "shown").strip() and picture not in pictures:
            yield output
        pictures |= {picture} - {None}


def executed(notebook, folder, setup=""):
    """Return the notebook with its outputs. An error in any cell is raised."""
    notebook.cells.insert(0, nbformat.v4.new_code_cell(SETUP + setup))
    config = Config({"KernelManager": {"transport": "ipc", "ip": f"{folder}/kernel"}})
    resources = {"metadata": {"path": folder}}
    NotebookClient(notebook, timeout=900, record_timing=False, resources=resources, config=config).execute()
    del notebook.cells[0]
    notebook.metadata = {"kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"}}
    for count, cell in enumerate((cell for cell in notebook.cells if cell.cell_type == "code"), 1):
        cell.outputs, cell.execution_count = list(lasting(cell.outputs)), count
        for output in (own for own in cell.outputs if "execution_count" in own):
            output.execution_count = count
    return notebook


def run(path):
    with tempfile.TemporaryDirectory() as folder:
        return executed(nbformat.read(path, as_version=4), folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, default=sorted(ROOT.glob("notebooks/*.ipynb")))
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    with ProcessPoolExecutor(2) as pool:
        for path, notebook in zip(arguments.notebooks, pool.map(run, arguments.notebooks), strict=True):
            print(path.name, flush=True)
            if arguments.write:
                nbformat.write(notebook, path)


if __name__ == "__main__":
    main()
