"""Ends the copy of a process that a handler has forked, when it leaves the handler.

Otherwise the copy would go on as a second child, with the first one's lease and journal.
"""

import os
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

# How many forks lie behind this process. The hot loop reads it, which is quicker than getpid().
depth = 0


def _count_fork() -> None:
    global depth
    depth += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_count_fork)


def end_copy(error: BaseException | None) -> NoReturn:
    """Exit as a script would that had come to its end, or had raised `error`."""
    status = 1
    with suppress(Exception):  # whatever has become of the streams, this process must end
        if error is None or (isinstance(error, SystemExit) and error.code is None):
            status = 0
        elif isinstance(error, SystemExit) and isinstance(error.code, int):
            status = error.code & 0xFF
        else:
            traceback.print_exception(error)
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status)
