"""Lists the tasks that have succeeded, been cancelled or expired."""

from conqueue.lib.records import Status
from conqueue.store.contract import Scanned
from conqueue.store.transactional.work import Work


def scan(work: Work, queue: str, status: Status, cursor: str | None, most: int) -> Scanned:
    raise NotImplementedError
