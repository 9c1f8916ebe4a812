from datetime import timedelta

from django.core import mail
from django.db import transaction
from django.tasks import task_backends
from django.test import TestCase
from django.utils import timezone

from conqueue import TaskFailed
from conqueue.contrib.django import options
from conqueue.testing import drain, in_memory
from shop.models import Order, TaskRow
from shop.tasks import cancel_unpaid, charge

app = task_backends["default"].app


class ShopTests(TestCase):
    def setUp(self):
        self.enterContext(in_memory(app))

    def order(self, card):
        fields = {"email": "buyer@example.org", "item": "lamp", "card": card}
        return Order.objects.get(pk=self.client.post("/orders", fields).json()["order"])

    def test_an_order_is_charged_and_confirmed(self):
        order = self.order("good")
        charge.enqueue(order.pk)  # a second run must change nothing
        drain(app)
        order.refresh_from_db()
        self.assertEqual(order.status, "paid")
        self.assertEqual([message.to for message in mail.outbox], [["buyer@example.org"]])

    def test_the_admins_hear_of_a_charge_that_keeps_failing(self):
        self.order("offline")
        with self.assertRaisesMessage(TaskFailed, "does not answer"):
            drain(app)
        self.assertEqual([message.to for message in mail.outbox], [["ops@example.org"]])

    def test_only_old_orders_are_cancelled(self):
        Order.objects.create(item="book")
        Order.objects.update(placed_at=timezone.now() - timedelta(days=2))
        Order.objects.create(item="lamp")
        cancel_unpaid.enqueue()
        drain(app)
        self.assertEqual(Order.objects.get(status="cancelled").item, "book")

    def test_each_task_has_one_row(self):
        first = options(cancel_unpaid, unique="sweep").enqueue()
        options(cancel_unpaid, unique="sweep").enqueue()
        with transaction.atomic():
            cancel_unpaid.enqueue()
            transaction.set_rollback(True)
        dropped = options(cancel_unpaid, transaction=False).enqueue()
        app.client().get_task(dropped.id).cancel()
        drain(app)
        rows = dict(TaskRow.objects.values_list("id", "status"))
        self.assertEqual(rows, {first.id: "succeeded", dropped.id: "cancelled"})
