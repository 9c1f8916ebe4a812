"""The contract's `Steps`, on Redis. A handler's durable calls come here, one at a time.

A task's steps are one hash, and steps.lua is the twin of this file. By a step's id it has

    STATUS ORDER STARTED ENDED EMITS ABOUT VALUE

STATUS is a letter, EMITS the count of its scope's series when it was saved, and ABOUT a due time, a
child's id or "-". The fields that start with "#" are:

    calls           how many calls have written here
    bytes           of all values
    cursor, round   the cursor, and how often it has been saved
    emits SERIES    how many events that has stored; events, how many in all; streamed, their bytes
    ended, failed   how many children have ended, and how many of those gave no result
    own NAME        while the task waits, a long field of its own hash: see shelf.lua
    epoch           how often the task was retried from a step; respawns, as in lib/steps.py
"""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from conqueue.lib import codec
from conqueue.lib.exceptions import StoreError
from conqueue.lib.options import Options
from conqueue.lib.steps import History, Step, Wait, awaited
from conqueue.store.contract import ClaimLost, Steps, TooLarge
from conqueue.store.redis import adding, dependencies, layout, messages
from conqueue.store.redis.connection.link import REPLICA_WAIT_MS
from conqueue.store.redis.connection.pool import Links
from conqueue.store.redis.locating import likely_shard
from conqueue.store.redis.reading import read_step, read_steps


class RedisSteps(Steps):
    def __init__(self, links: Links, claim: str, task_id: str, queue: str) -> None:
        self._links = links
        self._shard, self._claim, _ = layout.read_claim(claim)
        self._id = task_id
        self._queue = queue
        self._calls = 0
        self._counters: Mapping[bytes, bytes] = {}  # as they were loaded

    def load(self) -> History:
        added, flat = self._run("load_steps")
        fields = dict(zip(flat[::2], flat[1::2], strict=True))
        self._counters = {name: one for name, one in fields.items() if name.startswith(b"#")}
        self._calls = self._count("calls")
        return History(
            {step.id: step for step in read_steps(flat)},
            seed=f"{int(added)} {self._count('epoch')}",
            round=self._count("round"),
            respawns=self._count("respawns"),
            emits={k[7:].decode(): int(n) for k, n in fields.items() if k.startswith(b"#emits ")},
        )

    def confirm(self) -> None:
        self._run("save_step", call=self._calls, wait_ms=0)

    def save(self, step: Step, took_ms: int, is_progress: bool = True) -> None:
        if step.status == "succeeded" and self._save_value(step, took_ms):
            return
        inputs = {
            "status": step.status[0],
            "took_ms": took_ms,
            "keeps_budgets": not is_progress or None,
        }
        self._write("save_step", step.value, step=step.id, **inputs)

    def wait(self, step_id: str, in_ms: int | None, at_ms: int | None) -> Step:
        return read_step(
            step_id, *self._write("await_step", step=step_id, in_ms=in_ms, at_ms=at_ms)
        )

    def cancel_wait(self, step_id: str) -> None:
        self._write("cancel_wait", step=step_id)

    def child_id(self, seed: str, options: Options | None) -> str:
        home = adding.home_shard(self._links.topology, options)
        shard = self._shard if home is None else home
        return f"{shard:02x}{hashlib.sha256(seed.encode()).hexdigest()[:26]}"

    def spawn(
        self, step: Step, queue: str, kind: int, payload: bytes, options: Options | None
    ) -> None:
        options = options or Options()
        target = likely_shard(self._links.topology, step.child or "")
        through = adding.counting_shard(self._links.topology, options, target)
        spec = {"queue": queue, "kind": chr(kind), "target": str(target), "own_id": True}
        inputs = {"spec": spec | options.fields, "through": str(through), "child": step.child}
        with self._links.link() as link:
            parents = dependencies.expect(link, options.parents) if options.parents else b""
            self._write("spawn", parents, payload, step=step.id, **inputs)
            with suppress(StoreError):  # the child is safe, and any worker can do the rest
                messages.hurry(link, self._shard, through)
                messages.hurry(link, through, target)
                if parents:
                    messages.run_deferred(link, target, len(options.parents))

    def emit(self, value: bytes, attempt: int, series: str | None, count: int) -> None:
        inputs = {"queue": self._queue, "attempt": attempt, "series": series, "count": count}
        self._write("emit", value, wait_ms=0, **inputs)

    def save_cursor(self, value: bytes, dropped: Sequence[str]) -> None:
        self._write("save_cursor", value, dropped=dropped)

    def describe(self, waits: Sequence[Wait]) -> bytes:
        ended, failed = self._count("ended"), self._count("failed")
        return codec.dump(awaited(waits, ended=ended, failed=failed, calls=self._calls))

    def _save_value(self, step: Step, took_ms: int) -> bool:
        arguments = self._id, self._claim, self._calls + 1, step.id, took_ms, step.value
        is_saved: int = self._links.run(
            self._shard, "save_value", *arguments, wait_ms=REPLICA_WAIT_MS
        )
        self._calls += is_saved
        return bool(is_saved)

    def _count(self, name: str) -> int:
        return int(self._counters.get(f"#{name}".encode(), 0))

    def _write(self, script: str, *arguments: bytes, **inputs: Any) -> list[Any]:
        """A call that fails keeps its number, so that its next try is known for a repeat."""
        reply = self._run(script, *arguments, call=self._calls + 1, **inputs)
        self._calls += 1
        return reply

    def _run(
        self, script: str, *arguments: bytes, wait_ms: int = REPLICA_WAIT_MS, **inputs: Any
    ) -> list[Any]:
        inputs.update(id=self._id, claim=self._claim)
        word, *rest = self._links.run(self._shard, script, *arguments, wait_ms=wait_ms, **inputs)
        if word in (b"lost", b"cancelled"):
            raise ClaimLost(is_cancelled=word == b"cancelled")
        if word == b"too large":
            raise TooLarge
        return list(rest)
