"""Keeps a TaskRow for each task, and none for a task that was never added."""

from django.db.models import Q

from conqueue import StoreError
from shop.models import TaskRow


def insert_rows(addition):
    """The rows come first, or a quick task could end before it had one."""
    planned = set(addition.ids)
    # A task_id may have been used before, and then it has its row.
    new = planned - set(TaskRow.objects.filter(id__in=planned).values_list("id", flat=True))
    rows = [TaskRow(id=task_id, name=addition.type) for task_id in new]
    TaskRow.objects.bulk_create(rows, ignore_conflicts=True)
    stored = []
    try:
        yield
        stored = addition.ids  # other ids, if `unique` has led to a task that was there
    except StoreError as error:
        stored = [*error.added, *error.unsure]
        raise
    finally:
        TaskRow.objects.filter(id__in=new - set(stored)).delete()


def record_ending(info):
    """An ending can come twice, or after a later one. A schedule's task has no row until now."""
    TaskRow.objects.get_or_create(id=info.id, defaults={"name": info.type})
    is_older = Q(ended_at=None) | Q(ended_at__lte=info.ended_at)
    TaskRow.objects.filter(is_older, id=info.id).update(status=info.status, ended_at=info.ended_at)
