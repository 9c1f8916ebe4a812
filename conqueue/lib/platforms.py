"""What can run on which operating system."""

import sys

from conqueue.lib.exceptions import ConfigError


def check_can_run_tasks(what: str) -> None:
    """Call it before importing a worker's modules, which need POSIX."""
    if sys.platform == "win32":
        raise ConfigError(
            f"{what} needs Linux or macOS, and this is Windows. Run it in WSL or a container; "
            "adding tasks and reading results work here."
        )
