"""What 10,000 schedules cost an idle worker, and how soon a tick's task starts."""

import json
import statistics
import time

import redis
from adapters import URL

from scenarios import make_app, worker

app = make_app()
app.worker().register_task("q", lambda _: time.time())
client = app.client()


def idle_commands_per_s():
    server = redis.Redis.from_url(URL)
    time.sleep(5)  # until the children's regular looks have begun
    before = server.info()["total_commands_processed"]
    time.sleep(10)
    return (server.info()["total_commands_processed"] - before - 1) / 10


def tick_delay_ms():
    client.add_schedule("soon", every=0.3, queue="q")
    due = client.schedules(limit=1)[0].next_run_at.timestamp()
    while not (task_id := client.schedules(limit=1)[0].last_task_id):
        time.sleep(0.05)
    client.remove_schedule("soon")
    return (client.get_task(task_id).result(timeout=10) - due) * 1000


if __name__ == "__main__":
    with worker("scenarios.schedules"):
        client.add_task("q").result(timeout=30)
        figures = {"idle_commands_per_s_with_none": idle_commands_per_s()}
        for number in range(10_000):
            client.add_schedule(f"user-{number}", every=3600, queue="q")
        figures["idle_commands_per_s_with_10k"] = idle_commands_per_s()
        figures["tick_to_start_ms"] = statistics.median(tick_delay_ms() for _ in range(5))
    print(json.dumps(figures))
