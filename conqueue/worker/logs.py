"""Carries every child's log records to the supervisor's handlers.

Each child writes to a pipe of its own, synchronously: a line that was logged survives a crash, and
a child that is killed in mid-line harms no other. In the supervisor the records pass through
multiprocessing-logging's handler, whose thread is the only one that waits for the user's handlers.
"""

import atexit
import io
import json
import logging
import multiprocessing
import os
import selectors
import sys
import threading
import time
from contextlib import suppress
from typing import Any

import multiprocessing_logging

from conqueue.lib.text import printable
from conqueue.worker.signals import Bell

_MAX_BACKLOG = 10_000
_CLOSE_SECONDS = 5
_STUCK_SECONDS = 2


class _PlainFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s[%(process)d] %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def stderr_handler() -> logging.Handler:
    """For a script that set up no logging."""
    handler = logging.StreamHandler()
    handler.setFormatter(_PlainFormatter())
    return handler


def show_own_lines() -> None:
    ours = logging.getLogger("conqueue")
    if ours.level == logging.NOTSET and not ours.hasHandlers():
        ours.setLevel(logging.INFO)


def levels() -> dict[str, int]:
    return {logger.name: logger.level for logger in _all_loggers() if logger.level}


class Sender(logging.Handler):
    """A child's only handler."""

    def __init__(self, pipe: int) -> None:
        super().__init__()
        self._pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.format(record)  # fills in message and exc_text
            fields = {k: v for k, v in vars(record).items() if k != "args"}
            fields.update(msg=record.message, exc_info=None)
            # The first newline ends any line that a timeout cut short.
            line = f"\n{json.dumps(fields, default=str, skipkeys=True)}\n".encode()
            while line:
                line = line[os.write(self._pipe, line) :]
        except Exception:
            self.handleError(record)

    def disconnect(self) -> None:
        logging.root.removeHandler(self)
        logging.root.addHandler(stderr_handler())


def send_to_supervisor(pipe: int, logger_levels: dict[str, int]) -> Sender:
    """The supervisor applies each logger's own handlers and `propagate`."""
    sender = Sender(pipe)
    sender.replaced = [logger.handlers for logger in _all_loggers()]  # type: ignore[attr-defined]
    for logger in _all_loggers():
        logger.handlers, logger.propagate = [], True
    for name, level in logger_levels.items():
        logging.getLogger(name).setLevel(level)
    logging.root.addHandler(sender)
    return sender


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):  # there is none, or it is closed
            stream.flush()


def print_promptly() -> None:
    """Give this process streams that flush each line, even into a pipe.

    They are new objects because another thread may have held the old ones' locks at a fork.
    """
    for name in ("stdout", "stderr"):
        old = getattr(sys, name)
        if isinstance(old, io.TextIOWrapper):
            with suppress(OSError, ValueError):
                new = open(old.fileno(), "w", 1, old.encoding, old.errors, closefd=False)  # noqa: SIM115
                new.replaced = old  # type: ignore[attr-defined]  # finalizing it would flush it
                setattr(sys, name, new)


class _Dispatcher(logging.Handler):
    """Hands a record to the handlers that it would have reached in this process."""

    def __init__(self) -> None:
        super().__init__()
        self.handled = 0
        self._fallback = stderr_handler()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            logger = logging.getLogger(record.name)
            if logger.hasHandlers():
                logger.callHandlers(record)
            else:
                self._fallback.handle(record)
        except Exception:
            self.handleError(record)
        self.handled += 1


class Collector:
    """The supervisor's end of the pipes. `log` is its own logger, which never blocks."""

    def __init__(self) -> None:
        self._dispatcher = _Dispatcher()
        self._handler = _queue_handler(self._dispatcher)
        self._handler.addFilter(self._count)
        self._accepted = 0
        self._counting = threading.Lock()
        self.log = logging.Logger("conqueue", logging.getLogger("conqueue").getEffectiveLevel())
        self.log.addHandler(self._handler)

        self._bell = Bell()
        self._closing = False
        self._new_pipes: list[int] = []
        self._selector = selectors.PollSelector()
        self._selector.register(self._bell.descriptor, selectors.EVENT_READ)
        self._thread = threading.Thread(target=self._read, name="conqueue-log-pipes", daemon=True)
        self._thread.start()

    def add(self, pipe: int) -> None:
        """Read the pipe to its end, and then close it."""
        self._new_pipes.append(pipe)
        self._bell.ring()

    def close(self) -> None:
        """Deliver what is left, unless a handler is stuck."""
        deadline = time.monotonic() + _CLOSE_SECONDS
        self._closing = True
        self._bell.ring()
        handled, stuck_at = -1, deadline
        while (self._backlog() or self._thread.is_alive()) and time.monotonic() < stuck_at:
            if handled != (handled := self._dispatcher.handled):
                stuck_at = min(deadline, time.monotonic() + _STUCK_SECONDS)
            time.sleep(0.002)
        self._handler.queue.cancel_join_thread()
        self._handler.queue.qsize = lambda: 0  # its thread asks, and macOS cannot say
        if self._backlog():
            self._handler._is_closed = True  # close() would wait for its thread
            _bound_the_exit(status=int(sys.exc_info()[1] is not None))
        self._handler.close()
        if not self._thread.is_alive():
            self._bell.close()

    def _count(self, record: logging.LogRecord) -> bool:
        with self._counting:
            self._accepted += 1
        return True

    def _backlog(self) -> int:
        return self._accepted - self._dispatcher.handled

    def _read(self) -> None:
        while True:
            closing = self._closing
            while self._new_pipes:
                self._selector.register(self._new_pipes.pop(), selectors.EVENT_READ, bytearray())
            ready = self._selector.select(0 if closing else None)
            if closing and not ready:
                return
            for key, _ in ready:
                if key.data is None:
                    self._bell.silence()
                else:
                    self._read_pipe(key.fd, key.data)
            while self._backlog() > _MAX_BACKLOG:
                time.sleep(0.01)  # children now wait, as they would for a slow handler of their own

    def _read_pipe(self, pipe: int, pending: bytearray) -> None:
        if not (data := os.read(pipe, 65536)):
            self._selector.unregister(pipe)
            os.close(pipe)
            return
        pending += data
        if b"\n" in data:
            *lines, pending[:] = pending.split(b"\n")
            for line in filter(None, lines):
                with suppress(ValueError):
                    self._handler.handle(logging.makeLogRecord(json.loads(line)))


def _queue_handler(dispatcher: _Dispatcher) -> Any:
    # Its queue comes from the default context. Under any but fork, as from Python 3.14, that would
    # start a process to track the queue's semaphores.
    multiprocessing_logging.multiprocessing = multiprocessing.get_context("fork")
    try:
        return multiprocessing_logging.MultiProcessingHandler("conqueue-logs", dispatcher)
    finally:
        multiprocessing_logging.multiprocessing = multiprocessing


def _bound_the_exit(status: int) -> None:
    """Python waits for every handler and stream as it exits, and one of them is stuck."""
    print_promptly()  # it flushes these two before it runs any exit hook
    exiting = threading.Event()

    def wait_and_exit() -> None:
        exiting.wait()
        time.sleep(_STUCK_SECONDS)
        os._exit(status)

    threading.Thread(target=wait_and_exit, name="conqueue-exit", daemon=True).start()
    atexit.register(exiting.set)


def _all_loggers() -> list[logging.Logger]:
    known: list[Any] = list(logging.root.manager.loggerDict.values())
    return [logging.root, *(logger for logger in known if isinstance(logger, logging.Logger))]
