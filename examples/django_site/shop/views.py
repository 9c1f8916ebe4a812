import structlog
from django.db import transaction
from django.forms import modelform_factory
from django.http import JsonResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_POST

from shop.models import Order, TaskRow
from shop.tasks import charge

log = structlog.get_logger()
OrderForm = modelform_factory(Order, fields=["email", "item", "card"])


@require_POST
@transaction.atomic
def place_order(request):
    form = OrderForm(request.POST)
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    order = form.save()
    charge.enqueue(order.pk)  # it commits with the order, or not at all
    log.info("ordered", order=order.pk)
    return JsonResponse({"order": order.pk}, status=201)


def show_order(request, number):
    order = get_object_or_404(Order, pk=number)
    return JsonResponse({"item": order.item, "status": order.status})


def list_tasks(request):
    latest = TaskRow.objects.order_by("-ended_at")[:100]
    return JsonResponse({"tasks": list(latest.values())})
