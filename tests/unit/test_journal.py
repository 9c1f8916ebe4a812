from conqueue.lib.outcomes import MARK, Outcome, Report
from conqueue.store.redis.layout import IdSource
from conqueue.worker.journal import POSITION, SIZE, Journal

ENTRIES = [MARK + task_id.encode() for task_id in IdSource(0).take(4)]


def begun():
    journal = Journal()
    journal.begin(Report(0, 7, 500), "jobs", b"".join(ENTRIES), 0)
    return journal


def test_it_names_the_finished_the_running_and_the_unstarted():
    journal = begun()
    line, failure = ENTRIES[0] + b"1700000000000null\n", Outcome(ENTRIES[1], "retry", 5, b"{}")
    journal.write_line(line)
    journal.write_outcome(failure)
    journal.words[POSITION] = 2
    [snapshot] = journal.read()
    assert snapshot.report == Report(0, 7, 500, [line], [failure])
    assert (snapshot.current, snapshot.unstarted) == (ENTRIES[2], ENTRIES[3:])


def test_a_task_with_an_outcome_is_not_blamed():
    journal = begun()
    journal.write_outcome(Outcome(ENTRIES[0], "succeed", 5, b"1"))
    assert journal.read()[0].current is None


def test_an_outcome_that_does_not_fit_is_left_out_whole():
    journal = begun()
    assert not journal.write_outcome(Outcome(ENTRIES[0], "succeed", 5, b"1" * SIZE))
    assert journal.read()[0].report.outcomes == []
