from datetime import timedelta

import structlog
from django.core.mail import send_mail
from django.db import OperationalError, transaction
from django.tasks import task
from django.utils import timezone

from shop import payments
from shop.models import PRICES_IN_CENTS, Order

log = structlog.get_logger()


@task(retries=2, backoff=(1, 10), retry_on=(ConnectionError, OperationalError), timeout=30)
def charge(number):
    order = Order.objects.get(pk=number)
    if order.status != "unpaid":
        return
    payments.charge(order.card, PRICES_IN_CENTS[order.item], idempotency_key=f"order {number}")
    # This task may run twice, even at once. Only the run that changes the status adds the receipt.
    with transaction.atomic():
        if Order.objects.filter(pk=number).exclude(status="paid").update(status="paid"):
            send_receipt.enqueue(number)
    log.info("charged", order=number)


@task(queue_name="mail", retries=5)
def send_receipt(number):
    order = Order.objects.get(pk=number)
    send_mail(f"Order {number}", f"Your {order.item} is on its way.", None, [order.email])
    log.info("receipt sent", order=number)


@task(timeout=60)
def cancel_unpaid():
    old = Order.objects.filter(status="unpaid", placed_at__lt=timezone.now() - timedelta(days=1))
    return old.update(status="cancelled")
