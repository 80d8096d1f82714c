"""pyproject.toml declares, with a lower bound, every package that bayessem imports."""

import ast
import sys
import tomllib
from functools import cache
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIRED = list(map(Requirement, PROJECT["dependencies"]))
EXTRAS = {name: list(map(Requirement, lines)) for name, lines in PROJECT["optional-dependencies"].items()}


@pytest.fixture(scope="module")
def nodes():
    return [node for path in (ROOT / "bayessem").rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))]


@cache
def providers():
    return packages_distributions()


def undeclared(modules, requirements):
    declared = {canonicalize_name(r.name) for r in requirements}
    packages = {module.partition(".")[0] for module in modules} - {*sys.stdlib_module_names, "bayessem"}
    return {name for name in packages if declared.isdisjoint(map(canonicalize_name, providers().get(name, [name])))}


def test_every_import_is_a_dependency(nodes):
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    modules |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    assert "pytensor" in undeclared(modules, [])
    assert undeclared(modules, REQUIRED) == set()


def test_every_optional_import_is_in_the_extra_that_its_error_names(nodes):
    calls = [node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == "from_extra"]
    imports = {(call.args[0].value, call.args[1].value) for call in calls}
    assert {extra for _, extra in imports} == EXTRAS.keys() - {"all"} == EXTRAS["all"][0].extras
    for module, extra in imports:
        assert undeclared([module], EXTRAS[extra]) == set()


def test_every_dependency_has_a_lower_bound():
    optional = [requirement for name, extra in EXTRAS.items() if name != "all" for requirement in extra]
    assert [r.name for r in (*REQUIRED, *optional) if not any(s.operator == ">=" for s in r.specifier)] == []
