"""What the tests need of a store that its contract does not give."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Literal, NoReturn

import pytest

from conqueue import Task


class Harness:
    """Each method is a *hook*. A test that calls one that is not overridden is skipped there."""

    takes_raw_pushes = False

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings = settings

    def close(self) -> None:
        """The test is over."""

    def expire_lease(self, lease: str) -> None:
        """Make it run out now, long after any outage."""
        self._lacks("expire_lease")

    def started_ago(self, seconds: float) -> AbstractContextManager[None]:
        """A worker that starts in the block counts as having started that much earlier."""
        self._lacks("started_ago")

    def backdate(
        self, task: Task[Any], moment: Literal["ended", "unhandled_since"], ms: int
    ) -> None:
        """Move back when a task failed, or when a worker first found no handler for it."""
        self._lacks("backdate")

    def kept_for_ms(self, task: Task[Any]) -> int | None:
        """How much longer a task that has ended is kept."""
        self._lacks("kept_for_ms")

    def lifetimes_ms(self, task_id: str) -> list[int | None]:
        """Of each thing that is stored for that task or group alone. None: it stays."""
        self._lacks("lifetimes_ms")

    def leftovers(self) -> list[str]:
        """What is stored, apart from the little that stays for good or expires by itself."""
        self._lacks("leftovers")

    def push_raw(self, queue: str, *items: str | bytes) -> None:
        """Add items as a program in another language would."""
        self._lacks("push_raw")

    def losing_a_reply(self) -> AbstractContextManager[None]:
        """The block's first call takes effect, and its reply never comes."""
        self._lacks("losing_a_reply")

    def resending(
        self, meanwhile: Callable[[], object] = lambda: None
    ) -> AbstractContextManager[None]:
        """The same, for a call that the store sends again by itself, after `meanwhile` has run."""
        self._lacks("resending")

    def dying_after_a_call(self) -> AbstractContextManager[None]:
        """The block's first call takes effect, and its caller gets no further."""
        self._lacks("dying_after_a_call")

    def losing_writes(self) -> AbstractContextManager[None]:
        """What the block writes is lost at its end, as in a failover."""
        self._lacks("losing_writes")

    def _lacks(self, hook: str) -> NoReturn:
        pytest.skip(f"The store's harness lacks the hook {hook}.")
