"""The manual's code runs, and every public name is documented."""

import json
import re
import shlex
from importlib import import_module
from pathlib import Path

import pytest

import bayessem as bs
from bayessem import cli

ROOT = Path(__file__).parents[2]
SLOW = {"recipe.md", "pymc.md"}  # these compile a PyMC model of their own
SLOW |= {"multilevel.md", "exploratory.md", "checking.md", "diagrams.md", "interaction.md"}  # and these make many fits
SLOW |= {"time-results.md"}
NUMBER = r"-?\d[\d,]*\.?\d*"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("bayessem ")]


def pages(has_code):
    found = filter(has_code, (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))))
    return [pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name in SLOW)) for page in found]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.filterwarnings(
    "error", "ignore:The model is not identified", "ignore:The fit is ambiguous", "ignore::ResourceWarning"
)
@pytest.mark.parametrize("page", pages(lambda page: blocks(page, "python")))
def test_a_pages_examples_run_and_no_library_warns(page, capsys):
    names = {}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)
    printed = capsys.readouterr().out
    for shown in blocks(page, "text"):  # the last digits of a seed's draws depend on the processor
        assert re.sub(NUMBER, "", shown).split() == re.sub(NUMBER, "", printed).split()
        for ours, theirs in zip(*(re.findall(NUMBER, text) for text in (shown, printed)), strict=True):
            assert float(ours.replace(",", "")) == pytest.approx(float(theirs.replace(",", "")), abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("page", pages(commands))
def test_a_pages_commands_run(page, abilities_fit):
    Path("model.txt").write_text(abilities_fit.model.syntax)
    bs.datasets.holzinger().to_csv("data.csv", index=False)
    abilities_fit.save("fit.nc")
    for arguments in commands(page):
        assert cli.main(arguments + ["--replications", "4"] * (arguments[0] == "study")) == 0, arguments


def test_no_code_block_escapes_these_tests():
    languages = {
        name for page in pages(bool) for name in re.findall(r"^```(\w+)", page.values[0].read_text("utf-8"), re.M)
    }
    assert languages <= {"python", "sh", "text"}


def public_names():
    """Yield all that the API page shows: its entries, and their members that have a docstring or belong to `bs`."""
    for path in re.findall(r"^::: (\S+)", (ROOT / "docs" / "api.md").read_text("utf-8"), re.MULTILINE):
        owner, _, name = path.rpartition(".")
        yield name, (value := getattr(import_module(owner), name))
        bases = [own for own in getattr(value, "__mro__", ()) if own.__module__.startswith("bayessem")]
        members = [name for own in bases for name in vars(own)] or getattr(value, "__all__", ())
        for member, own in ((member, getattr(value, member)) for member in members if not member.startswith("_")):
            if own.__doc__ or name in bs.__all__:
                yield f"{name}.{member}", own


def test_every_public_name_has_a_docstring_with_an_example():
    assert [name for name, value in public_names() if ">>>" not in (value.__doc__ or "")] == []


def test_the_manual_lists_every_public_name_notebook_and_page():
    api, notebooks = ((ROOT / "docs" / name).read_text("utf-8") for name in ("api.md", "notebooks.md"))
    assert set(bs.__all__) <= set(re.findall(r"(\w+)$", api, re.MULTILINE))
    assert {path.stem for path in ROOT.glob("notebooks/*.ipynb")} == set(
        re.findall(r"^\| \[`(\w+)`", notebooks, re.MULTILINE)
    )
    listed = re.findall(r"- ([\w-]+\.md)", (ROOT / "mkdocs.yml").read_text("utf-8"))
    assert {path.name for path in ROOT.glob("docs/*.md")} == set(listed)


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_is_committed_with_its_outputs(path):
    cells = [cell for cell in json.loads(path.read_text("utf-8"))["cells"] if cell["cell_type"] == "code"]
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    assert sum(bool(cell["outputs"]) for cell in cells) > len(cells) / 2
