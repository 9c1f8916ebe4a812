from django.db import models

PRICES_IN_CENTS = {"book": 1200, "lamp": 4500}


class Order(models.Model):
    email = models.EmailField()
    item = models.CharField(max_length=20, choices={item: item for item in PRICES_IN_CENTS})
    card = models.CharField(max_length=40)  # the payment provider's token for it
    status = models.CharField(max_length=10, default="unpaid")
    placed_at = models.DateTimeField(auto_now_add=True)


class TaskRow(models.Model):
    """One for each task, for longer than conqueue keeps it."""

    id = models.CharField(primary_key=True, max_length=256)
    name = models.TextField(null=True)
    status = models.CharField(max_length=10, default="added")
    ended_at = models.DateTimeField(null=True)
