import re
from types import SimpleNamespace

import pytest

from tests.chaos.audit import audit
from tests.chaos.faults import Fault
from tests.chaos.load import MARK


@pytest.mark.timeout(300)
def test_a_short_run_loses_nothing(project):
    run = project.start_python("-m", "tests.chaos", "--seconds", "16", "--rate", "1000")
    assert run.wait(timeout=280) == 0, run.output
    total = run.output.partition("In all")[2]
    assert re.search(r"accepted: \d+,\d+\n.*\n  lost: 0\n", total)
    assert "failover" in total and "Redis restarted" in total


def test_the_audit_notices_a_loss_and_a_repeat_with_no_fault(tmp_path):
    def write(pid, *runs):
        marks = [MARK.pack(n, ended, 0, at + ended / 10) for n, at in runs for ended in (0, 1)]
        (tmp_path / f"{pid}.marks").write_bytes(b"".join(marks))

    write(100, (1, 50), (4, 20))
    write(200, (1, 53), (2, 50), (2, 53), (4, 53))
    faults = [Fault("child killed", {100}, at=51, until=51), Fault("connections dropped", at=51)]
    producer = SimpleNamespace(accepted=[1, 2, 3, 4], refused=0, parents={})
    counts = audit(tmp_path, producer, faults, []).counts
    assert (counts["lost"], counts["repeated"], counts["repeated with no fault"]) == (1, 3, 2)
