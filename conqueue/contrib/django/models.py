"""The outbox's table, with the columns that outbox/database.py describes."""

from django.db import models

from conqueue.outbox.database import TABLE_NAME


class OutboxRow(models.Model):
    seq = models.BigAutoField(primary_key=True)
    prefix = models.TextField()
    token = models.TextField()
    task_id = models.CharField(max_length=256)
    queue = models.TextField()
    kind = models.TextField()
    payload = models.TextField()
    options = models.TextField()
    size = models.IntegerField()
    added_ms = models.BigIntegerField()
    error = models.TextField(null=True)

    class Meta:
        db_table = TABLE_NAME
        default_permissions = ()
        indexes = (models.Index(fields=["task_id"], name="conqueue_outbox_task_id"),)
