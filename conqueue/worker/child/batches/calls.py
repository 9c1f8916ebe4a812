"""Takes one claim through its batch handler: usually in one call, and after an error in several.

A runner makes a `Calls`, runs each attempt that `next_call` gives as it would run a task's, and
passes its end to `finish`. After each `next_call` it takes the outcomes with `collect`. All of that
happens on the child's main thread.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from contextvars import Context, copy_context
from typing import Any, NamedTuple

from msgspec import DecodeError

from conqueue.lib import codec, outcomes
from conqueue.lib.exceptions import Later, PayloadError, StepError, TaskInterrupted
from conqueue.lib.outcomes import MAX_LINE_BYTES, Outcome, Report, id_in
from conqueue.lib.payloads import DATA
from conqueue.lib.running import running
from conqueue.store.contract import Claimed
from conqueue.worker.child import calling
from conqueue.worker.child.attempt import FIRST_ATTEMPT
from conqueue.worker.child.batches.items import BatchCall, Item
from conqueue.worker.child.batches.search import Part, Search
from conqueue.worker.child.current import CurrentTask
from conqueue.worker.child.host import Host
from conqueue.worker.logs.defaults import log
from conqueue.worker.workload import Recipe, Workload

# What these say is about the call, so no item is looked for.
_ABOUT_ALL = (Later, StepError)


class Ending(NamedTuple):
    """An item's outcome, other than a result line. Its attempt may have task_failed hooks."""

    attempt: Item
    outcome: Outcome
    context: Context


class Calls:
    def __init__(self, workload: Workload, host: Host, batch: Claimed, heading: Report) -> None:
        self._workload, self._host, self._batch, self._heading = workload, host, batch, heading
        self._items: dict[int, Item] = {}  # only those that have needed an attempt
        self._lines: list[bytes] = []
        self._endings: list[Ending] = []
        self._part: Part = ()
        self._values: Any = None  # for the first call, by index
        self.count = 0  # of calls so far
        self._search = Search(self._read())

    @property
    def unsettled(self) -> list[str]:
        """The ids of the items that have no outcome yet."""
        return [*map(self.id_of, (*self._part, *self._search.rest))]

    def id_of(self, index: int) -> str:
        return id_in(self._batch.tickets[index])

    def task_of(self, index: int) -> CurrentTask:
        return self._item(index).task()

    def next_call(self) -> tuple[BatchCall, Context] | None:
        """None once every item has an outcome."""
        if self._host.stopping:
            self._end_all(self._search.give_up(), "interrupt" if self.count else "hand_back")
        if not (part := self._search.next_part()):
            return None
        self._part, values, self._values = part, self._values, None
        if values is None:  # the last call may have changed its items, so they are read again
            values = {index: self._fresh_value(index) for index in part}
        self.count += 1
        call = BatchCall(
            self._workload, self._host, self._batch, 0, FIRST_ATTEMPT, self._recipe_for(part),
            args=([values[index] for index in part],), calls=self, part=part,
        )  # fmt: skip
        (context := copy_context()).run(running.set, call.task)
        return call, context

    def finish(self, call: BatchCall, value: object, error: BaseException | None) -> None:
        part, self._part = self._part, ()
        if call._task:
            call._task._has_ended = True
        if call.stop_reason:
            self._host.offshoots.end(call.task())
        if error is not None:
            return self._note_error(call, part, calling.as_meant(error, call.stop_reason))
        self._search.go_to_the_end()  # since the fault is not every item's
        if value is None or (isinstance(value, list | tuple) and len(value) == len(part)):
            return self._note_values(part, value)
        return self._charge(part, _misfit(value, len(part)))

    def given_up(self, call: BatchCall) -> list[Outcome]:
        """The call could not be stopped. These count once its process is dead."""
        reason = call.stop_reason or TaskInterrupted()
        if isinstance(reason, TaskInterrupted):
            return [Outcome(self.id_of(index), "interrupt") for index in self._part]
        if len(self._part) == 1:
            (item := self._item(self._part[0])).stop_reason = reason
            return [item.given_up()]
        error = outcomes.describe_error(type(reason).__name__, str(reason))
        return [Outcome(self.id_of(i), "suspect", len(self._part), error) for i in self._part]

    def collect(self) -> tuple[list[bytes], list[Ending]]:
        """The result lines and the other outcomes since the last call of this."""
        lines, endings, self._lines, self._endings = self._lines, self._endings, [], []
        return lines, endings

    def _read(self) -> Part:
        """Returns the items that can be run. If all are plain JSON, none needs an attempt yet."""
        batch, signature = self._batch, self._workload.handlers[self._batch.queue].signature
        everything = range(len(batch.tickets))
        is_plain = batch.kinds.count(DATA) == len(everything) and not (
            (signature and signature.converts) or any(d.verdict for d in batch.details.values())
        )
        if is_plain:
            with suppress(DecodeError, ValueError, RecursionError):  # an attempt will say why
                self._values = [*map(codec.decode, batch.payloads)]
                return everything
        self._values = {}
        for index in everything:
            item = self._items[index] = self._new_item(index)
            if refusal := (context := copy_context()).run(item.prepare):
                self._endings.append(Ending(item, refusal, context))
            else:
                self._values[index] = item.args[0]
        return [*self._values]

    def _new_item(self, index: int) -> Item:
        details = self._batch.details.get(index, FIRST_ATTEMPT)
        return Item(self._workload, self._host, self._batch, index, details)

    def _item(self, index: int) -> Item:
        if index not in self._items:
            (item := self._new_item(index)).read()
            self._items.setdefault(index, item)  # the handler's thread may have been quicker
        return self._items[index]

    def _fresh_value(self, index: int) -> object:
        item = self._item(index)
        item._bind(item.read())
        return item.args[0]

    def _recipe_of(self, options: str | None) -> Recipe:
        workload, key = self._workload, (self._batch.queue, None, options)
        return workload.recipes.get(key) or workload.add_recipe(key, workload.handlers[key[0]])

    def _recipe_for(self, part: Part) -> Recipe:
        """That of the item with the shortest timeout."""
        details = self._batch.details
        every = {details.get(index, FIRST_ATTEMPT).options for index in part} if details else {None}
        return min(map(self._recipe_of, every), key=lambda recipe: recipe.timeout_ns or math.inf)

    def _note_error(self, call: BatchCall, part: Part, error: BaseException) -> None:
        self._host.note_error("", error)
        if call._is_interruption(error):
            if not isinstance(error, TaskInterrupted):
                log.warning("%s failed as it was interrupted, and runs again", call, exc_info=error)
            return self._end_all([*part, *self._search.give_up()], "interrupt")
        if isinstance(error, _ABOUT_ALL):
            return self._charge([*part, *self._search.give_up()], error)
        if self.count == 1 and len(part) > 1:
            calling.drop_our_frames(error)
            log.warning("%s failed, so they are tried in smaller calls", call, exc_info=error)
        # Not for a timeout: each further call could take as long again.
        if not call.stop_reason and not call.policy.is_worth_a_retry(error):
            self._search.go_to_the_end()
        return self._charge(self._search.note_failure(part), error)

    def _note_values(self, part: Part, values: Sequence[object] | None) -> None:
        """This is the hot path. An item that needs only a result line gets no attempt."""
        batch, recipe, keep = self._batch, self._recipe_of(None), self._lines.append
        tickets, details = batch.tickets, batch.details
        is_plain = not recipe.converts_result and not any(d.options for d in details.values())
        if values is None and is_plain:
            self._lines += [tickets[index] + b"null\n" for index in part]
            return
        max_bytes, reported = self._workload.settings.max_payload_bytes, set[object]()
        for index, value in zip(part, values or [None] * len(part), strict=True):
            if isinstance(value, BaseException):
                self._fail(index, value, reported)
                continue
            try:
                line = is_plain and b"%b%b\n" % (tickets[index], codec.encode(value, max_bytes))
            except Exception:
                line = b""  # its attempt will say why
            if not line or len(line) > MAX_LINE_BYTES:
                self._succeed(index, value)
            else:
                keep(line)

    def _succeed(self, index: int, value: object) -> None:
        item, context = self._in_context(index)
        ended = context.run(item.succeeded, value, self._heading)
        if isinstance(ended, bytes):
            self._lines.append(ended)
        else:
            self._endings.append(Ending(item, ended, context))

    def _charge(self, part: Part, error: BaseException) -> None:
        if len(part) > 1 and not isinstance(error, Later):
            error.add_note(f"It fails the attempts of {len(part):,} items.")
        reported = set[object]()
        for index in part:
            self._fail(index, error, reported)

    def _fail(self, index: int, error: BaseException, reported: set[object]) -> None:
        """One error is reported once for the items that retry, and once for those that do not."""
        item, context = self._in_context(index)
        news = id(error), item.task().will_retry(error), bool(item.details.failures)
        item.is_quiet = news in reported
        reported.add(news)
        self._endings.append(Ending(item, context.run(item.failed, error), context))

    def _end_all(self, part: Part, verb: outcomes.Verb) -> None:
        for index in part:
            item, context = self._in_context(index)
            self._endings.append(Ending(item, Outcome(item.id, verb), context))

    def _in_context(self, index: int) -> tuple[Item, Context]:
        item, context = self._item(index), copy_context()
        context.run(running.set, item.task)
        return item, context


def _misfit(value: object, count: int) -> PayloadError:
    got = f"a value of type {type(value).__name__}"
    if isinstance(value, list | tuple):
        got = f"a list of {len(value):,}"
    return PayloadError(
        f"The batch handler got {count:,} items and returned {got}. Return None, or a list of the "
        "same length, with a result or an exception for each item."
    )
