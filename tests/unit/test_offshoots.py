"""A stop that comes while an attempt is still starting a program."""

import subprocess
from contextlib import suppress

import pytest

from conqueue.worker.child.offshoots import Offshoots
from tests.support.process import is_alive
from tests.support.waiting import wait_until


@pytest.mark.parametrize("is_raised", [True, False], ids=["sync handler", "async handler"])
def test_what_the_program_has_started_ends_too(tmp_path, is_raised):
    offshoots, task, file, shells = Offshoots(), Offshoots, tmp_path / "pid", []
    offshoots.sole_task = lambda: task

    class StoppedAsItStarts(subprocess.Popen):
        def _execute_child(self, *arguments):
            super()._execute_child(*arguments)
            shells.append(self)
            wait_until(lambda: file.exists() and file.read_text())
            offshoots.note_stop(task)
            if is_raised:
                raise TimeoutError

    with offshoots.watched(), suppress(TimeoutError):
        StoppedAsItStarts("sleep 60 & echo $! > pid; wait", shell=True, cwd=tmp_path)
    shells[0].kill()  # as asyncio does when it is cancelled, which leaves the sleep with no parent
    shells[0].wait()
    offshoots.end(task)
    wait_until(lambda: not is_alive(int(file.read_text())))
