from django.apps import AppConfig
from django.tasks import task_backends

from conqueue.contrib.sentry import instrument


class ShopConfig(AppConfig):
    name = "shop"

    def ready(self):
        """Hooks go on here, since both the web process and the worker need them."""
        from shop import request_ids, task_table

        app = task_backends["default"].app
        instrument(app)
        app.around_add(request_ids.send_along)
        app.around_task(request_ids.take_up)
        app.around_add(task_table.insert_rows)
        app.on("task_ended")(task_table.record_ending)
