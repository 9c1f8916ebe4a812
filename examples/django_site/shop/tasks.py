from datetime import timedelta

import structlog
from django.core.mail import send_mail
from django.tasks import task
from django.utils import timezone

from conqueue.contrib.django import options
from shop import payments
from shop.models import PRICES_IN_CENTS, Order

log = structlog.get_logger()


@task(retries=2, backoff=(1, 10), retry_on=ConnectionError, timeout=30)
def charge(number):
    order = Order.objects.get(pk=number)
    if order.status == "cancelled":
        return
    payments.charge(order.card, PRICES_IN_CENTS[order.item], idempotency_key=f"order {number}")
    Order.objects.filter(pk=number).update(status="paid")
    log.info("charged", order=number)
    # With an id of its own, the receipt is added once even if this task runs twice.
    options(send_receipt, task_id=f"receipt {number}").enqueue(number)


@task(queue_name="mail", retries=5)
def send_receipt(number):
    order = Order.objects.get(pk=number)
    send_mail(f"Order {number}", f"Your {order.item} is on its way.", None, [order.email])
    log.info("receipt sent", order=number)


@task(timeout=60)
def cancel_unpaid():
    old = Order.objects.filter(status="unpaid", placed_at__lt=timezone.now() - timedelta(days=1))
    return old.update(status="cancelled")
