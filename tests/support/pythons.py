"""Finds a Python for Django 6, even when the suite runs on 3.11. tools/test runs this file too."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

FROM_TOOLS_TEST = Path(__file__).resolve().parents[2] / ".venv-python"
# Debian's Python makes no virtual environment until a second package is installed.
FITS = "import ensurepip, sys; sys.exit(sys.version_info < (3, 12))"


def python_for_django():
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    candidates = [
        sys.executable,
        *filter(None, map(shutil.which, ["python3.12", "python3.13", "python3.14"])),
        *sorted(pyenv.glob("versions/3.*/bin/python")),
        *FROM_TOOLS_TEST.glob("*/bin/python3"),
    ]
    for candidate in candidates:
        if subprocess.run([candidate, "-c", FITS], capture_output=True).returncode == 0:
            return candidate
    return None


if __name__ == "__main__":
    sys.exit(python_for_django() is None)
