"""Installed outside the checkout, the package is whole and runs the README's scripts."""

import shutil
import sys

import pytest

from tests.support.building import copy_checkout, run, wheel_of
from tests.support.project import ROOT


def git_url_of(source):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "-c", "commit.gpgsign=false", "commit", "--message", "Copy the checkout")
    return f"git+{source.as_uri()}"


@pytest.mark.timeout(300)
@pytest.mark.parametrize("requirement_for", [wheel_of, git_url_of])
def test_an_installed_package_runs_the_readme(follow_page, tmp_path, requirement_for):
    source, venv = tmp_path / "source", tmp_path / "venv"
    copy_checkout(source)
    shipped = files_in(source / "conqueue")
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", venv, "install", requirement_for(source))
    shutil.rmtree(source)

    (installed,) = venv.glob("lib/python*/site-packages/conqueue")
    assert files_in(installed) == shipped
    assert {".py", ".lua", ".typed", ".html", ".css"} <= {path.suffix for path in shipped}
    done = follow_page(ROOT / "README.rst", python=venv / "bin/python")
    assert done.returncode == 0, done.stdout


def files_in(folder):
    paths = [path for path in folder.rglob("*") if path.parent.name != "__pycache__"]
    return {path.relative_to(folder) for path in paths if path.is_file()}
