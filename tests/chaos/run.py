"""One run on one set-up: start a fleet, load it, harm it in spells, and gather the evidence."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress

from conqueue import BaseConfig, Conqueue, StoreError
from tests.chaos.batches.audit import read_results
from tests.chaos.batches.handlers import declare_batches
from tests.chaos.debounce.handlers import DOCUMENT_NOTES
from tests.chaos.debounce.load import Editor
from tests.chaos.durable.load import DurableProducer, read_streams
from tests.chaos.durable.notes import read_noted_runs
from tests.chaos.evidence import Evidence, Leftover, LostLease
from tests.chaos.faults import SPELL_SECONDS, Saboteur
from tests.chaos.fleet import FULL_POOL, Fleet
from tests.chaos.leases import LeaseWatch, supervisor_pid
from tests.chaos.load import Producer
from tests.chaos.machine import MachineWatch, read_stalls
from tests.chaos.marks import read_runs
from tests.chaos.outbox.database import Database
from tests.chaos.outbox.faults import OutboxFaults
from tests.chaos.outbox.handlers import ORDER_NOTES
from tests.chaos.outbox.shops import Shops
from tests.chaos.outbox.traps import Traps
from tests.chaos.sqlite.clerks import Clerks
from tests.chaos.sqlite.faults import FileFaults
from tests.chaos.timeline import BUSY_ALLOWANCE_SECONDS, RECOVERY_SECONDS

_WARM_UP_SECONDS = 3
_PAUSE_SECONDS = RECOVERY_SECONDS + BUSY_ALLOWANCE_SECONDS + 1
# A drain is given up when the count of tasks has not fallen for the first, or after the second.
_NO_PROGRESS_SECONDS, _DRAIN_SECONDS = 40, 120
_UNENDED = ("queued", "running", "scheduled", "waiting")


def gather_evidence(setup, folder, python_path, seconds, options):
    with setup(folder) as store, Database() as database, MachineWatch(folder) as machine:
        app = Conqueue(type("Configuration", (BaseConfig,), store.settings))
        declare_batches(app)
        client = app.client()
        capacity = store.capacity * options.pool / FULL_POOL
        producer = Producer(client, options.seed, options.rate, capacity)
        durable = DurableProducer(client, options.seed, producer.scale)
        leases = LeaseWatch(store)
        editor = Editor(client, options.seed)
        shops = Shops(store, database, folder, python_path, options.seed)
        outbox_faults = OutboxFaults(database, shops, Traps(folder))
        fleet = Fleet(store, database.outbox_url, folder, python_path, options.pool)
        clerks = Clerks(store, folder, python_path)
        file_faults = None if store.nodes else FileFaults(store, fleet, clerks)
        with fleet, _in_background(leases):
            saboteur = Saboteur(
                store,
                fleet,
                producer,
                leases,
                outbox_faults,
                file_faults,
                options.seed,
                options.only,
            )
            saboteur.start_fleet()
            with (
                _in_background(durable),
                _in_background(producer),
                _in_background(editor),
                shops,
                clerks if file_faults else nullcontext(),
            ):
                _cause_spells(saboteur, until=time.monotonic() + seconds)
            _wait_until_drained(client, database)
            saboteur.replace_workers_that_exited()
        leftovers = _list_leftovers(client)
        durable_runs = read_noted_runs(folder)
        streams = read_streams(client, durable_runs)
        results = read_results(client, producer.tasks)
        orders, outbox_rows = database.read_orders(), database.read_outbox()
        client.close()
        damage = store.find_damage()

    names = {worker.pid: worker.name for worker in fleet.workers}
    return Evidence(
        began=fleet.began,
        ended=time.monotonic(),
        tasks=dict(sorted((producer.tasks | clerks.read_tasks()).items())),
        runs=read_runs(folder),
        faults=[*saboteur.faults, *store.outages, *read_stalls(folder)],
        lost_leases=[LostLease(names[supervisor_pid(lost[0])], *lost) for lost in leases.lost],
        leftovers=leftovers,
        bandwidths={w.name: rate for w in fleet.workers if (rate := w.network.bytes_per_second)},
        busy_seconds=machine.busy_seconds,
        worker_problems=saboteur.problems + shops.problems + clerks.problems,
        damage=damage,
        durable=durable.tasks,
        durable_runs=durable_runs,
        messages=durable.messages,
        streams=streams,
        crawls=durable.crawls,
        results=results,
        orders=orders,
        order_runs=read_noted_runs(folder, ORDER_NOTES, ids_name_shards=False),
        transactions=shops.read_transactions(),
        outbox_rows=outbox_rows,
        edits=editor.edits,
        document_runs=read_noted_runs(folder, DOCUMENT_NOTES),
    )


@contextmanager
def _in_background(job):
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(job.run)
        try:
            yield
        finally:
            job.stop()
    running.result()


def _cause_spells(saboteur, until):
    """There is at least one, and none is cut short."""
    time.sleep(_WARM_UP_SECONDS)
    saboteur.cause_a_spell()
    while time.monotonic() + _PAUSE_SECONDS + SPELL_SECONDS < until:
        time.sleep(_PAUSE_SECONDS)
        saboteur.replace_workers_that_exited()
        saboteur.cause_a_spell()
    time.sleep(max(0, until - time.monotonic()))


def _wait_until_drained(client, database):
    began = progress_at = time.monotonic()
    fewest = None
    while time.monotonic() < min(progress_at + _NO_PROGRESS_SECONDS, began + _DRAIN_SECONDS):
        with suppress(StoreError):
            left = len(database.read_outbox())  # first, since a row goes after its task has come
            left += sum(getattr(stats, status) for stats in client.stats() for status in _UNENDED)
            if not left:
                return
            if fewest is None or left < fewest:
                fewest, progress_at = left, time.monotonic()
        time.sleep(0.25)


def _list_leftovers(client):
    """The workers are gone by now, so no task moves from one list to another meanwhile."""
    leftovers = {}
    for queue in client.queues():
        for status in _UNENDED:
            leftovers |= dict.fromkeys(queue.task_ids(status), Leftover(queue.name, status))
        for task in queue.tasks("failed"):
            errors = "; ".join(map(str, task.info().errors[-1:]))
            leftovers[task.id] = Leftover(queue.name, "failed", errors)
    return leftovers
