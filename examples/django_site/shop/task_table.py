"""Keeps a TaskRow for each task, and none for a task that was never added."""

from contextlib import suppress

from django.db import transaction
from django.db.models import Q
from django.tasks import task_backends

from conqueue import TaskNotFound
from shop.models import TaskRow

# Looking for merged adds costs a call to the store for each unfinished task of the name.
ADDED_WITH_UNIQUE = {"shop.tasks.cancel_unpaid"}


def insert_rows(addition):
    """They commit with the outbox's rows, so no task lacks one, and a rollback leaves none."""
    with transaction.atomic():
        yield
        # A task_id may have been used before, and a task that skips the outbox may have ended.
        rows = [TaskRow(id=task_id, name=addition.type) for task_id in addition.ids]
        TaskRow.objects.bulk_create(rows, ignore_conflicts=True)


def record_ending(info):
    """An ending can come twice, or after a later one. A schedule's task has no row until now."""
    TaskRow.objects.get_or_create(id=info.id, defaults={"name": info.type})
    is_older = Q(ended_at=None) | Q(ended_at__lte=info.ended_at)
    TaskRow.objects.filter(is_older, id=info.id).update(status=info.status, ended_at=info.ended_at)
    if info.type in ADDED_WITH_UNIQUE:
        drop_merged_rows(info.type)


def drop_merged_rows(name):
    """Only the relay finds out that a `unique` is taken. That add's id then leads to the holder."""
    client = task_backends["default"].app.client()
    for row in TaskRow.objects.filter(name=name, status="added"):
        with suppress(TaskNotFound):  # it has ended, and its own hook is yet to run
            if client.handle(row.id).info().id != row.id:
                row.delete()
