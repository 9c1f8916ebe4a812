"""Installed outside the checkout, the package is whole and runs the README's scripts."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def wheel_of(source):
    # With no option, `build` makes the wheel from the source archive, which checks both.
    run(sys.executable, "-m", "build", source)
    (wheel,) = source.glob("dist/*.whl")
    return wheel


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
    run(sys.executable, "-m", "venv", venv)
    run(venv / "bin/pip", "install", "--no-compile", requirement_for(source))
    shutil.rmtree(source)

    (installed,) = venv.glob("lib/python*/site-packages/conqueue")
    assert files_in(installed) == shipped
    assert {".py", ".lua", ".typed"} <= {path.suffix for path in shipped}
    done = follow_page(ROOT / "README.rst", python=venv / "bin/python")
    assert done.returncode == 0, done.stdout


def copy_checkout(target):
    """Copy what a clone would hold if the work in progress were committed."""
    names = run("git", "-C", ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in names.split("\0"):
        if (ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
