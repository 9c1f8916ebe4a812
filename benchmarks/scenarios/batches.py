"""No-op items through a batch handler of 500, against the same through a plain handler."""

import json
import sys

import probe

from scenarios import drain_rate, make_app, worker

TASKS, BATCH = 500_000, 50_000

app = make_app()
app.worker().register_task("plain", lambda payload: None)
client = app.client()


@app.batch(queue="batched", size=500)
def save(rows: list[dict]) -> None: ...


def rate(count, queue, add):
    def fill():
        for first in range(0, count, BATCH):
            add([probe.PAYLOAD] * min(BATCH, count - first))

    return drain_rate(client.queue(queue), fill)


if __name__ == "__main__":
    count = int(sys.argv[1]) or TASKS
    with worker("scenarios.batches"):
        client.add_task("plain").result(timeout=30)
        plain = rate(count, "plain", lambda payloads: client.add_tasks("plain", payloads))
        batched = rate(count, "batched", save.enqueue_many)
    figures = {"batch_plain_per_s": plain, "batch_handler_per_s": batched}
    print(json.dumps(figures | {"batch_handler_to_plain_ratio": batched / plain}))
