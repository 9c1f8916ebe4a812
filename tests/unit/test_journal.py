from conqueue.lib.outcomes import MARK, Outcome, Report
from conqueue.worker.journal import POSITION, SIZE, Journal

IDS = ["0" * 28, "order 7/ü", "c", "d"]


def begun():
    journal = Journal()
    journal.begin(Report("claim", "jobs", 500), b"".join(MARK + one.encode() for one in IDS), 0)
    return journal


def test_it_names_the_finished_the_running_and_the_unstarted():
    journal = begun()
    line, failure = MARK + IDS[0].encode() + b"\4stamp\4null\n", Outcome(IDS[1], "retry", 5, b"{}")
    journal.write_line(line)
    journal.write_outcome(failure)
    journal.words[POSITION] = 2
    [snapshot] = journal.read()
    assert snapshot.report == Report("claim", "jobs", 500, [line], [failure])
    assert (snapshot.current, snapshot.unstarted) == (IDS[2], IDS[3:])


def test_a_task_with_an_outcome_is_not_blamed():
    journal = begun()
    journal.write_outcome(Outcome(IDS[0], "succeed", 5, b"1"))
    assert journal.read()[0].current is None


def test_an_outcome_that_does_not_fit_is_left_out_whole():
    journal = begun()
    assert not journal.write_outcome(Outcome(IDS[0], "succeed", 5, b"1" * SIZE))
    assert journal.read()[0].report.outcomes == []
