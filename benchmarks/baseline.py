"""An earlier commit of conqueue, to measure beside the working tree."""

import compileall
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from systems import CHECKOUT, System


@contextmanager
def exported(commit):
    """The system that runs this commit's package under the working tree's workloads."""
    command = ["git", "-C", CHECKOUT, "archive", "--end-of-options", commit, "conqueue"]
    try:
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except FileNotFoundError:
        raise SystemExit("--baseline needs git on PATH.") from None
    except subprocess.CalledProcessError as error:
        raise SystemExit(
            f"--baseline needs a git history that holds {commit}, and {CHECKOUT} has none that "
            "does. Use a full clone, not a shallow one or a source archive.\n"
            f"git said: {error.stderr.decode().strip()}"
        ) from None
    with tempfile.TemporaryDirectory(prefix="conqueue-baseline-") as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        compileall.compile_dir(folder, quiet=1)
        yield System("conqueue", source=Path(folder))
