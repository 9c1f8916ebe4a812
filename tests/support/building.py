"""Builds the package from a copy of the checkout."""

import shutil
import subprocess
import sys

from tests.support.project import ROOT


def wheel_of(source):
    # With no option, `build` makes the wheel from the source archive, which checks both.
    run(sys.executable, "-m", "build", source)
    (wheel,) = source.glob("dist/*.whl")
    return wheel


def copy_checkout(target):
    """Copy what a clone would hold if the work in progress were committed."""
    names = run("git", "-C", ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in names.split("\0"):
        if (ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
