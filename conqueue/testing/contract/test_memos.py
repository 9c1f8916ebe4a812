"""A memo changes only for a caller who knows what it is, and goes when its time is over."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from conqueue.testing.contract.driver import store_of
from conqueue.testing.contract.waiting import wait_until

HOUR_MS = 3_600_000


@pytest.fixture
@staticmethod
def store(app):
    return store_of(app)


def test_a_swap_needs_the_old_text(store):
    assert (store.memo("a"), store.swap_memo("a", "one", "two", HOUR_MS)) == (None, False)
    assert store.swap_memo("a", None, "one", HOUR_MS)
    for old, new in [(None, "two"), ("other", "two"), ("other", None), (None, None)]:
        assert (store.swap_memo("a", old, new, HOUR_MS), store.memo("a")) == (False, "one")
    assert (store.swap_memo("a", "one", "two", HOUR_MS), store.memo("a")) == (True, "two")
    assert (store.swap_memo("a", "two", None, 0), store.memo("a")) == (True, None)


def test_a_swap_can_be_repeated(store):
    for old, new in [(None, "one"), ("one", "two"), ("two", None)]:
        assert [store.swap_memo("a", old, new, HOUR_MS) for _ in range(2)] == [True, True]
        assert store.memo("a") == new


def test_any_text_is_kept_under_any_name(store):
    texts = ["", "a", "A", "a b", "{1}", "null", "0012", 'é\0"\n𝄞', "語" * 2000]
    for text in texts:
        assert store.swap_memo(text, None, text, HOUR_MS)
    assert [store.memo(text) for text in texts] == texts
    assert not store.swap_memo("", None, "an empty memo is still one", HOUR_MS)


def test_a_memo_lasts_as_long_as_its_last_swap_says(store):
    store.swap_memo("extended", None, "one", 200)
    store.swap_memo("extended", None, "one", HOUR_MS)
    store.swap_memo("shortened", None, "one", HOUR_MS)
    store.swap_memo("shortened", "one", "two", 201)
    wait_until(lambda: store.memo("shortened") is None)
    assert not store.swap_memo("shortened", "two", "three", HOUR_MS)
    assert store.swap_memo("shortened", None, "four", HOUR_MS)
    assert (store.memo("extended"), store.memo("shortened")) == ("one", "four")


def test_expired_memos_leave_nothing_behind(store, harness):
    for number in range(50):
        store.swap_memo(str(number), None, "brief", 200)
    wait_until(lambda: store.memo("49") is None)
    wait_until(lambda: store.swap_memo("other", None, None, 0) and not harness.leftovers())


def test_of_swaps_at_one_moment_one_wins(store):
    store.memo("a")  # a store that lacks the part skips the test here, and not in a thread
    with ThreadPoolExecutor(6) as pool:
        wins = [*pool.map(lambda text: store.swap_memo("a", None, text, HOUR_MS), "012345")]
    assert (wins.count(True), store.memo("a")) == (1, str(wins.index(True)))


def test_a_swap_that_is_sent_again_still_wins(store, harness):
    store.swap_memo("other", None, "one", HOUR_MS)
    with harness.resending():
        assert store.swap_memo("a", None, "one", HOUR_MS)
