"""The feed aggregator in examples/, as a user runs it."""

from tests.support.project import ROOT

DIGEST = ROOT / "examples/feeds/digest.py"


def test_the_samples_make_a_digest_and_leave_nothing_running(project, client):
    run = project.start_python(DIGEST)
    assert run.wait(timeout=60) == 0
    assert run.output.count("<https://garden.example/tomatoes>") == 1
    assert "Could not read sample:moved.html: GiveUp" in run.output
    assert (client.list_lengths(), run.family()) == ({"conqueue:feeds:failed": 1}, set())
