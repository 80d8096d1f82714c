import json
import subprocess
import sys

import pytest
from helpers import ABILITIES, REFERENCES

from bayessem.cli import main

HOLZINGER = str(REFERENCES / "data" / "holzinger.csv")


def test_fit_gives_the_librarys_numbers_as_json(abilities_fit, tmp_path, capsys):
    (model := tmp_path / "model.txt").write_text(ABILITIES.replace("\n", "\r\n"), encoding="utf-8-sig")
    assert main(["fit", str(model), HOLZINGER, "--seed", "1", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["converged"], result["identified"], result["n"]) == (True, True, 301)
    assert [row["mean"] for row in result["parameters"]] == pytest.approx(abilities_fit.summary()["mean"].tolist())


def test_options_and_priors_reach_the_model(capsys):
    options = ["--std-lv", "--group", "school", "--group-equal", "loadings", "--prior", "loadings", "normal(0, 3)"]
    assert main(["fit", "f =~ x4 + x5 + x6", HOLZINGER, "--seed", "1", *options]) == 0
    output = capsys.readouterr().out
    assert output.count("normal(0, 3)") == 6
    assert output.count("f~~f") == 1


def test_a_fit_that_does_not_converge_exits_with_3(capsys):
    assert main(["fit", ABILITIES, HOLZINGER, "--draws", "20", "--seed", "1"]) == 3
    assert capsys.readouterr().out.startswith("The sampler did not converge")


@pytest.mark.parametrize(
    ("arguments", "mention"),
    [
        (["f =~ x1 + x22", HOLZINGER], "line 1: 'x22'"),
        (["x1 ~ x2", "absent.csv"], "absent.csv"),
        (["absent.txt", HOLZINGER], "absent.txt"),
    ],
)
def test_a_mistake_is_printed_without_a_traceback(arguments, mention, capsys):
    assert main(["fit", *arguments]) == 1
    output = capsys.readouterr()
    assert (output.out, mention in output.err) == ("", True)


def test_identify_needs_no_data_and_no_sampler():
    code = (
        "import sys; from bayessem.cli import main; main(['identify', 'eta =~ a*Y + b*E', '--std-lv', '--json'])\n"
        "assert not {'pymc', 'pytensor', 'arviz', 'numba', 'nutpie', 'matplotlib'} & set(sys.modules)"
    )
    result = json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    assert (result["deficiency"], result["functions"][0], result["solutions"]) == (1, "a*b", "infinite")


def test_the_demo_fits_shows_the_ridge_and_repairs_it(tmp_path, capsys):
    assert main(["demo", "--picture", str(tmp_path / "ridge.png")]) == 0
    output = capsys.readouterr().out
    assert output.count("The sampler converged") == 3
    assert "not identified" in output.partition("The first repair")[0]
    assert "not identified" not in output.partition("The first repair")[2]
    assert (tmp_path / "ridge.png").read_bytes().startswith(b"\x89PNG")
