"""Times a serial child's tasks by function, at no cost for each task.

The tasks of a batch run one after another. So it is enough to note the time at which a *stretch*
of tasks of one function begins and ends. That takes in decoding their arguments and encoding their
results, and leaves out whatever follows an error.
"""

from conqueue.lib.outcomes import Report


class Stopwatch:
    __slots__ = ("_function", "_index", "_report", "_since")

    def __init__(self, report: Report) -> None:
        self._report = report
        self._function: str | None = None
        self._index, self._since = 0, 0.0

    def switch(self, function: str | None, index: int, now: float) -> str | None:
        """From that index in the batch on, the time is that function's. Returns the function."""
        if self._function is not None:
            ns = round((now - self._since) * 1e9)
            self._report.note_time(self._function, index - self._index, ns)
        self._function, self._index, self._since = function, index, now
        return function
