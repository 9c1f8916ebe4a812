"""Stands in for a payment provider."""


def charge(card, cents, *, idempotency_key):
    """A real one charges once for each key, which matters because a task may run twice."""
    if card == "offline":
        raise ConnectionError("The payment provider does not answer.")
