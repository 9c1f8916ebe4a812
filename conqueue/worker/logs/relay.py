"""A child's logging: its own handlers, with the supervisor in place of their streams and files.

child/main.py makes one before any hook or task runs. From then on, whichever thread logs a record
also formats it and writes the line to the pipe, before its call returns.
"""

import io
import logging
import queue
import sys
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from logging.handlers import BufferingHandler, QueueListener, SocketHandler, SysLogHandler
from typing import Any

from conqueue.worker.logs import outputs, pipe
from conqueue.worker.logs.outputs import SetUp

Emit = Callable[[Any, logging.LogRecord], None]


class Relay:
    """Making one changes logging for the rest of the process.

    `listeners` are those that were running in the supervisor when this child was forked.
    """

    def __init__(self, descriptor: int, set_up: SetUp, listeners: Sequence[QueueListener]) -> None:
        self._pipe = pipe.Writer(descriptor)
        self._outputs = frozenset(set_up.outputs)
        # The classes, so that it also holds for the handlers that hooks and tasks make later.
        for writer in outputs.WRITERS:
            writer.emit = self._diverted(vars(writer)["emit"])  # type: ignore[method-assign, assignment]
        self._stand_in_for_missing_handlers(set_up)
        _drop_what_is_the_supervisors()
        self._listeners = [one for one in listeners if _is_in_memory(one.queue)]
        for listener in self._listeners:
            _restart(listener)

    def close(self) -> None:
        """What logging does when a process ends, apart from the supervisor's outputs."""
        for listener in self._listeners:
            if listener._thread:  # a hook may have stopped it
                listener.stop()
        own = [handler for handler in outputs.all_handlers() if not self._is_relayed(handler)]
        logging.shutdown([weakref.ref(handler) for handler in own])

    def _is_relayed(self, handler: logging.Handler) -> bool:
        is_writer = isinstance(handler, logging.StreamHandler)
        return is_writer and outputs.name_of(handler) in self._outputs  # type: ignore[arg-type]

    def _diverted(self, write_here: Emit) -> Emit:
        def emit(handler: "logging.StreamHandler[Any]", record: logging.LogRecord) -> None:
            if (name := outputs.name_of(handler)) in self._outputs:
                try:
                    line = str(handler.format(record))
                except Exception:
                    return handler.handleError(record)
                fields = {"name": record.name, "levelno": record.levelno, "finished_line": line}
                is_sent = self._pipe.send({"output": name, "record": fields})
                # A task may read back a stream in memory, such as a StringIO.
                if is_sent and not isinstance(handler.stream, io.StringIO):
                    return None
            return write_here(handler, record)

        return emit

    def _stand_in_for_missing_handlers(self, set_up: SetUp) -> None:
        """A fresh child has skipped whatever its script sets up under the `__main__` guard."""
        for name, level in set_up.levels.items():
            logging.getLogger(name).setLevel(level)
        for name in set_up.unpropagated:
            logging.getLogger(name).propagate = False
        here = [
            (logger.name, outputs.kind_of(handler))
            for logger in outputs.all_loggers()
            for handler in logger.handlers
        ]
        for name, kind, level, number in set_up.attachments:
            if (name, kind) in here:
                here.remove((name, kind))
            else:
                logging.getLogger(name).addHandler(_StandIn(level, number, self._pipe))


class _StandIn(logging.Handler):
    """For a handler that only the supervisor has. It gets the record as text."""

    def __init__(self, level: int, number: int, writer: pipe.Writer) -> None:
        super().__init__(level)
        self._number = number
        self._pipe = writer

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.format(record)  # fills in message and exc_text
            is_structured = isinstance(record.msg, dict) and not record.args
            message = record.msg if is_structured else record.message
            fields = {**vars(record), "msg": message, "args": None, "exc_info": None}
            if not self._pipe.send({"handler": self._number, "record": fields}):
                logging.StreamHandler().emit(record)
        except Exception:
            self.handleError(record)


def unlock_streams() -> None:
    """At the fork, the supervisor's log thread may have held a stream's lock, and half a line.

    Initializing a stream again replaces both, for whoever has a reference to it.
    """
    streams = [getattr(handler, "stream", None) for handler in outputs.all_handlers()]
    for stream in (sys.stdout, sys.stderr, *streams):
        if type(stream) is io.TextIOWrapper and type(buffer := stream.buffer) is io.BufferedWriter:
            with suppress(ValueError):  # it is closed
                io.BufferedWriter.__init__(buffer, buffer.raw)
                how = stream.encoding, stream.errors, None, stream.line_buffering
                io.TextIOWrapper.__init__(stream, buffer, *how)


def _drop_what_is_the_supervisors() -> None:
    """Records that it has yet to send, and connections that two processes cannot share."""
    for handler in outputs.all_handlers():
        if isinstance(handler, BufferingHandler):
            handler.buffer = []
        elif isinstance(handler, SocketHandler):
            handler.sock = None
        elif isinstance(handler, SysLogHandler):
            handler.socket = None  # type: ignore[attr-defined]


def _is_in_memory(waiting: object) -> bool:
    """Any other queue, such as multiprocessing's, still reaches the supervisor's listener."""
    return isinstance(waiting, queue.Queue | queue.SimpleQueue)


def _restart(listener: Any) -> None:
    """Its thread is gone, and its queue may be locked or hold the supervisor's records."""
    inherited, listener.queue = listener.queue, queue.Queue()
    for handler in outputs.all_handlers():
        if getattr(handler, "queue", None) is inherited:
            handler.queue = listener.queue  # type: ignore[attr-defined]
    listener._thread = None
    listener.start()
