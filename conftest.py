"""The docstrings' examples may use `bs`, and run in an empty folder."""

import sys

import matplotlib
import pytest

import bayessem

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _for_examples(request, doctest_namespace, monkeypatch):
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace["bs"] = bayessem
        monkeypatch.chdir(request.getfixturevalue("tmp_path"))


@pytest.fixture(autouse=True)
def close_figures():
    """Matplotlib warns once 20 figures are open, which would fail whichever test came next."""
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
