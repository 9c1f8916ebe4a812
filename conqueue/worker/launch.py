"""Starts the kind of worker that the settings ask for."""

from collections.abc import Callable
from functools import partial

from conqueue.store import scripts
from conqueue.worker import fresh
from conqueue.worker.cpus import usable_cpus
from conqueue.worker.inline import InlineWorker
from conqueue.worker.logs import defaults
from conqueue.worker.plan import Plan
from conqueue.worker.process import Forked, Starter
from conqueue.worker.supervisor import Supervisor


def launch(plan: Plan, plan_again: Callable[[], Plan], *, burst: bool) -> None:
    """`plan_again` is for a fresh child, which may have to build the plan from a pickle."""
    settings = plan.topology.settings
    scripts.load_all()
    if fresh.is_fresh_child():
        fresh.become_child(plan)
    with defaults.applied():
        if not plan.has_pool:
            return InlineWorker(plan, burst=burst).run()
        start: Starter = (
            partial(Forked, plan)
            if settings.start_method == "fork"
            else fresh.FreshStarter(plan_again, gevent=settings.pool == "gevent")
        )
        return Supervisor(plan, start, settings.pool_size or usable_cpus(), burst=burst).run()
