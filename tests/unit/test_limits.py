from collections import Counter

import pytest

from conqueue import ConfigError, Conqueue
from conqueue.lib.queues import read_rate
from conqueue.store.ordering import QueueOrder
from tests.support.settings import configuration


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("100/m", (100, 60_000)),
        ("100/min", (100, 60_000)),
        (" 100 Per  Minute\r\n", (100, 60_000)),
        ("5/10s", (5, 10_000)),
        ("5 per 10 seconds", (5, 10_000)),
        ("1,000 / h", (1000, 3_600_000)),
        ("1/0.5s", (1, 500)),
    ],
)
def test_rates_are_read_as_people_write_them(text, expected):
    assert read_rate("rate", text) == expected


@pytest.mark.parametrize(
    "text", ["100", 100, "0/s", "1.5/s", "-1/s", "5/0s", "5/month", "1,0/s", ""]
)
def test_anything_else_is_refused_with_an_example(text):
    with pytest.raises(ConfigError, match=r"QUEUES\['feeds'\].*such as \"100/m\""):
        Conqueue(configuration(QUEUES={"feeds": {"rate": text}}))


@pytest.mark.parametrize(
    ("limits", "complaint"),
    [
        ({"max_runing": 1}, "did you mean 'max_running'"),
        ({"max_running": 0}, "at least 1"),
        ({"weight": 0}, "a positive number"),
        ({"ordered": True, "max_running_per_key": 2}, "drop max_running_per_key"),
    ],
)
def test_a_wrong_limit_is_named(limits, complaint):
    with pytest.raises(ConfigError, match=complaint):
        Conqueue(configuration(QUEUES={"feeds": limits}))


def test_a_queue_that_was_empty_does_not_save_up_its_share():
    priority, served = QueueOrder(["a", "b"], {"a": 3}), Counter()
    for _ in range(1000):
        priority.note_claim("a", 1)
    for _ in range(100):
        served[priority.order[0]] += 1
        priority.note_claim(priority.order[0], 1)
    assert 24 <= served["b"] <= 26
