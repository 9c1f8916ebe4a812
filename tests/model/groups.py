"""What should become of a group, worked out without a store."""

from collections import Counter
from dataclasses import dataclass, field

from conqueue.lib.records import ENDED, GroupStats


@dataclass(eq=False)
class Group:
    id: str
    runs_out: bool  # whether time that passes is enough to abandon it

    status: str = "waiting"
    is_open: bool = True
    stopped: str | None = None  # "cancelled" or "abandoned"
    unfinished: list[str] = field(default_factory=list)
    ended: Counter = field(default_factory=Counter)  # by status
    holders: dict = field(default_factory=dict)  # by key and unique string

    @property
    def takes_members(self):
        return self.status == "waiting" and self.stopped != "cancelled"

    @property
    def is_being_cancelled(self):
        return self.status == "waiting" and self.stopped == "cancelled"

    def stats(self):
        return GroupStats(
            status=self.status,
            added=len(self.unfinished) + self.ended.total(),
            unfinished=len(self.unfinished),
            **{status: self.ended[status] for status in ENDED},
        )

    def close(self, stopped=None):
        self.is_open, self.stopped = False, stopped or self.stopped
        self._end_if_done()

    def note_end(self, task_id, status):
        if task_id in self.unfinished:
            self.unfinished.remove(task_id)
            self.ended[status] += 1
            self._end_if_done()

    def note_retry(self, task_id):
        if self.takes_members:
            self.unfinished.append(task_id)
            self.ended["failed"] -= 1

    def _end_if_done(self):
        if self.is_open or self.unfinished or self.status != "waiting":
            return
        if self.stopped == "cancelled":
            self.status = "cancelled"
        elif self.stopped or self.ended["succeeded"] < self.ended.total():
            self.status = "failed"
        else:
            self.status = "succeeded"
