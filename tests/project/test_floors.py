"""Every requirement says how old it may be, and `LOWEST=1 tools/test` installs exactly that."""

import runpy
import subprocess
import sys
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from tests.support.project import ROOT


@pytest.fixture
def declared(monkeypatch):
    """What setup.py passes to setuptools."""
    given = {}
    recorder = SimpleNamespace(setup=given.update, find_packages=lambda **_: [])
    monkeypatch.setitem(sys.modules, "setuptools", recorder)
    runpy.run_path(str(ROOT / "setup.py"))
    return given


def versions(lines, operator):
    return {
        (requirement.name, str(requirement.marker), specifier.version)
        for requirement in map(Requirement, lines)
        for specifier in requirement.specifier
        if specifier.operator == operator
    }


def test_every_requirement_has_a_floor(declared):
    groups = [declared["install_requires"], *declared["extras_require"].values()]
    assert [line for group in groups for line in group if not versions([line], ">=")] == []


def test_the_lowest_run_pins_every_runtime_dependency_to_its_floor(declared):
    printed = subprocess.check_output([sys.executable, ROOT / "tools/floors.py"], text=True)
    runtime = declared["install_requires"] + declared["extras_require"]["all"]
    assert versions(printed.splitlines(), "==") == versions(runtime, ">=")
