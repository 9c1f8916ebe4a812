"""Runs everything that is stored, on the calling thread, with the clock pushed ahead."""

import os
from collections import Counter

from conqueue.lib import codec
from conqueue.lib.exceptions import ConfigError, ConqueueError, StoreError
from conqueue.lib.outcomes import Report
from conqueue.store import upkeep as store_upkeep
from conqueue.store.link import Link, raise_first
from conqueue.store.upkeep import Release, Upkeep
from conqueue.worker import hooks
from conqueue.worker.host import Host
from conqueue.worker.intake import Intake
from conqueue.worker.journal import Journal
from conqueue.worker.plan import Plan
from conqueue.worker.serial import SerialRunner
from conqueue.worker.troubles import Trouble
from conqueue.worker.wear import Wear

_MAX_PUT_OFF = 200


def drain_queues(plan: Plan, max_added: int) -> int:
    if not plan.topology.in_process:
        raise ConfigError(
            f"drain() would run delayed tasks early in Redis at {plan.topology.address}. "
            "Call it inside `with conqueue.testing.in_memory(app):`."
        )
    stored = sum(s.queued + s.scheduled + s.waiting for s in plan.client.stats())
    guard = _Guard(stored + max_added)
    worker = f"drain:{os.getpid()}:{os.urandom(4).hex()}"
    lease, link = f"{worker}.1", Link(plan.topology)

    # Order is kept. The other limits only make tasks wait, and nothing here waits.
    limits = {
        name: '{"ordered": true}' if queue.limits.get("ordered") else "{}"
        for name, queue in plan.settings.queues.items()
    }
    inputs = {
        "worker": worker,
        "leases": [lease],
        "lease_ms": 3_600_000,
        "names": plan.names,
        "takes": plan.takes,
        "about": "",
        "scan": plan.roster and plan.roster.queues,
        "declare": plan.declaration() | {"limits": limits, "age_ms": 0},
    }

    def upkeep(skip_ms: float = 0) -> Upkeep:
        found = store_upkeep.run(link, {0: inputs | {"skip_ms": skip_ms}})[0]
        if isinstance(found, StoreError):
            raise found
        inputs["declare"] = None
        return found

    def complain(trouble: Trouble | None) -> None:
        if trouble:
            raise StoreError(trouble.message)

    runner = SerialRunner(plan, Host(), Journal(), Wear(), batches=False)
    intake = Intake(plan, lease, runner, complain)
    try:
        with hooks.child_lifetime(plan, runner.loop):
            while (state := upkeep()).work_left or state.next_timer_ms is not None:
                if not state.work_left:
                    upkeep(skip_ms=state.next_timer_ms or 0)
                intake.look_everywhere()
                ran = guard.attempts
                while batch := intake.exchange(runner.room()):
                    runner.start(batch)
                    intake.report(report := runner.collect()[0])
                    guard.check(batch.entries[0], report)
                guard.check_progress(stuck=state.work_left and ran == guard.attempts)
    finally:
        intake.exchange(None)
        raise_first(
            link.run_many([store_upkeep.settling(0, [], [Release(lease), Release(worker)])])
        )
        for closable in (intake, runner, link):
            closable.close()
    return guard.attempts


class _Guard:
    """Notices a drain that would never end."""

    def __init__(self, max_tasks: int) -> None:
        self.attempts = 0
        self._max_tasks = max_tasks
        self._put_off: Counter[bytes] = Counter()
        self._stuck_rounds = 0

    def check(self, entry: bytes, report: Report) -> None:
        self.attempts += 1
        verb = report.outcomes[0].verb if report.outcomes else "succeed"
        self._put_off[entry] += verb.startswith("later")
        task = f"task {entry[1:].decode()}"
        if verb == "unhandled":
            cause = codec.decode(report.outcomes[0].body).get("cause")
            self._give_up(
                f"{task} cannot run: {cause}" if cause else f"{task} has no handler in this app"
            )
        if self._put_off[entry] > _MAX_PUT_OFF:
            self._give_up(f"{task} has raised Later {_MAX_PUT_OFF} times")
        if len(self._put_off) > self._max_tasks:
            self._give_up("tasks keep adding tasks; if they do stop, raise max_added")

    def check_progress(self, *, stuck: bool) -> None:
        self._stuck_rounds = self._stuck_rounds + 1 if stuck else 0
        if self._stuck_rounds > 1000:
            self._give_up("tasks are ready, but cannot be claimed")

    def _give_up(self, reason: str) -> None:
        raise ConqueueError(f"drain() would never end: {reason}.")
