"""Looks after database and cache connections, as Django does around a request."""

from collections.abc import Iterator
from contextlib import contextmanager

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.core.cache import caches
from django.db import connections


@contextmanager
def as_in_a_request() -> Iterator[None]:
    # A worker that is called from inside a transaction, as in a TestCase, must not end it.
    callers = [one for one in connections.all(initialized_only=True) if one.in_atomic_block]
    for connection in connections.all(initialized_only=True):
        if connection not in callers:
            connection.queries_log.clear()
            connection.close_if_unusable_or_obsolete()
    try:
        with _own_database_thread():
            yield
    finally:
        for connection in connections.all(initialized_only=True):
            if connection in callers:
                continue
            connection.close_if_unusable_or_obsolete()
            if connection.in_atomic_block:  # a timeout has cut it short, and it would never open
                del connections[connection.alias]
        caches.close_all()


def close_before_fork() -> None:
    """Children that shared a connection would read each other's replies."""
    caches.close_all()
    for connection in connections.all(initialized_only=True):
        connection.close()
        if close_pool := getattr(connection, "close_pool", None):
            close_pool()


@contextmanager
def _own_database_thread() -> Iterator[None]:
    """For a coroutine on the child's loop, what ASGI gives a request. It starts on first use.

    Otherwise the queries of all such tasks would take turns on one connection that nobody renews.
    This is `async with ThreadSensitiveContext()`, which a plain handler could not afford.
    """
    token = SyncToAsync.thread_sensitive_context.set(context := ThreadSensitiveContext())
    try:
        yield
    finally:
        SyncToAsync.thread_sensitive_context.reset(token)
        if executor := SyncToAsync.context_to_thread_executor.pop(context, None):
            executor.submit(connections.close_all)
            executor.shutdown(wait=False)
