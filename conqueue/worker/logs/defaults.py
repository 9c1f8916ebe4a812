"""What a worker logs and prints when its script has not said, or has silenced it by accident."""

import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from conqueue.lib.text import printable

log = logging.getLogger("conqueue")
_FORMAT = "%(asctime)s %(levelname)s %(name)s[%(process)d] %(message)s"


class _PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


@contextmanager
def applied() -> Iterator[None]:
    """Records that meet no handler go to standard error, with our start and stop lines."""
    stay_enabled()
    if log.level == logging.NOTSET and not log.hasHandlers():
        log.setLevel(logging.INFO)
    before, logging.lastResort = logging.lastResort, logging.StreamHandler()
    logging.lastResort.setFormatter(_PlainFormatter(_FORMAT))
    try:
        yield
    finally:
        logging.lastResort = before


def stay_enabled() -> None:
    """By default, dictConfig disables each logger that it does not name. A level silences ours."""
    log.disabled = False


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):  # there is none, or it is closed
            stream.flush()


def print_promptly() -> None:
    """Give this process streams that flush each line, even into a pipe.

    They are new objects because another thread may be stuck in a write to the old ones.
    """
    for name in ("stdout", "stderr"):
        old = getattr(sys, name)
        if isinstance(old, io.TextIOWrapper):
            with suppress(OSError, ValueError):
                new = open(old.fileno(), "w", 1, old.encoding, old.errors, closefd=False)  # noqa: SIM115
                new.replaced = old  # type: ignore[attr-defined]  # finalizing it would flush it
                setattr(sys, name, new)
