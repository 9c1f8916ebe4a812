"""The supervisor's logging: it reads its children's pipes, and writes their lines and its own.

The worker's lifetime makes it, and any thread may use its `log`. A thread of its own reads the
pipes. Everything then passes through multiprocessing-logging's handler, whose thread is the only
one that waits for a stream or a file.
"""

import atexit
import logging
import multiprocessing
import os
import selectors
import sys
import threading
import time
from typing import Any

import multiprocessing_logging

from conqueue.worker.logs import defaults
from conqueue.worker.logs.outputs import Outputs
from conqueue.worker.logs.pipe import Reader
from conqueue.worker.signals import Bell

_MAX_BACKLOG = 10_000
_CLOSE_SECONDS = 5
_STUCK_SECONDS = 2


class _Dispatcher(logging.Handler):
    def __init__(self, outputs: Outputs) -> None:
        super().__init__()
        self.handled = 0
        self._outputs = outputs

    def emit(self, record: logging.LogRecord) -> None:
        try:
            match vars(record).pop("conqueue_route", None):
                case {"output": name}:
                    self._outputs.write(name, record)
                case {"handler": number}:
                    self._outputs.handle(number, record)
                case _:
                    defaults.log.handle(_as_the_application_makes_it(record))
        except Exception:
            self.handleError(record)
        self.handled += 1


class _OwnLogger(logging.Logger):
    """Its records reach the application only in _Dispatcher, through the usual logger.

    Otherwise a record factory could make them unfit to pickle, and Sentry would hear them twice.
    """

    def makeRecord(self, *fields: Any, **more: Any) -> logging.LogRecord:
        return logging.LogRecord(*fields[:8])

    def callHandlers(self, record: logging.LogRecord) -> None:
        self.handlers[0].handle(record)


def _as_the_application_makes_it(bare: logging.LogRecord) -> logging.LogRecord:
    place = bare.pathname, bare.lineno
    record = defaults.log.makeRecord(
        bare.name, bare.levelno, *place, bare.msg, (), None, bare.funcName
    )
    record.created, record.msecs = bare.created, bare.msecs
    return record


class Collector:
    """The supervisor's end of the pipes. `log` is its own logger, which never blocks."""

    def __init__(self) -> None:
        self.outputs = Outputs()
        self._dispatcher = _Dispatcher(self.outputs)
        self._handler = _queue_handler(self._dispatcher)
        self._handler.addFilter(self._count)
        self._accepted = 0
        self._counting = threading.Lock()
        self.log = _OwnLogger("conqueue", defaults.log.getEffectiveLevel())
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
                self._selector.register(self._new_pipes.pop(), selectors.EVENT_READ, Reader())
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

    def _read_pipe(self, pipe: int, reader: Reader) -> None:
        if not (data := os.read(pipe, 65536)):
            self._selector.unregister(pipe)
            os.close(pipe)
            return
        for message in reader.feed(data):
            # Not makeLogRecord: the application's record factory has run, in the child.
            record = logging.LogRecord("", logging.NOTSET, "", 0, "", None, None)
            vars(record).update(message.pop("record"), conqueue_route=message)
            self._handler.handle(record)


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
    defaults.print_promptly()  # it flushes these two before it runs any exit hook
    exiting = threading.Event()

    def wait_and_exit() -> None:
        exiting.wait()
        time.sleep(_STUCK_SECONDS)
        os._exit(status)

    threading.Thread(target=wait_and_exit, name="conqueue-exit", daemon=True).start()
    atexit.register(exiting.set)
